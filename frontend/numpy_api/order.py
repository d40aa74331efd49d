"""Sorting and searching, and what follows from them: interpolation and quantiles."""

from typing import Any

from derivant.arrays import memory_order
from derivant.arrays.records import Untraceable
from derivant.computations import routines
from derivant.computations.nodes import Routine
from derivant.expressions.formula import INDEX
from derivant.numpy_api.creation import counting
from derivant.numpy_api.elementwise import floating, select
from derivant.numpy_api.reductions import merged, with_axes
from derivant.numpy_api.registry import (
    Axes,
    Operand,
    implements,
    is_known,
    np,
    unsupported,
)
from derivant.numpy_api.shapes import one_axis
from derivant.tensor import Tensor

_LONG = 1024


def _reversing(a: Tensor) -> Tensor:
    """Keys in the opposite order. NaN stays last."""
    return -a if a.dtype.kind == "f" else ~a


# The order is always stable, which every kind of sort allows.
@implements("argsort", ignoring=["kind", "stable"])
def argsort(a: Tensor, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    a, axis = one_axis(_reversing(a) if descending else a, axis)
    return np.moveaxis(Tensor(routines.argsort(np.moveaxis(a, axis, -1).node)), -1, axis)


@implements("sort", ignoring=["kind", "stable"])
def sort(a: Tensor, axis: int | None = -1, *, descending: bool = False) -> Tensor:
    if descending:
        return _reversing(sort(_reversing(a), axis))
    a, axis = one_axis(a, axis)
    ordered = np.moveaxis(Tensor(routines.sort(np.moveaxis(a, axis, -1).node)), -1, axis)
    return memory_order.like(Tensor(ordered.node), a)


@implements("partition", ignoring=["kind"])
def partition(a: Tensor, kth: Any, axis: int | None = -1, descending: bool = False) -> Tensor:
    a, axis = one_axis(a, axis)
    return np.take_along_axis(a, argpartition(_reversing(a) if descending else a, kth, axis), axis)


@implements("argpartition", ignoring=["kind"])
def argpartition(a: Tensor, kth: Any, axis: int | None = -1, descending: bool = False) -> Tensor:
    a = _reversing(a) if descending else a
    if not is_known((kth,)):
        return argsort(a, axis)
    a, axis = one_axis(a, axis)
    rows, places = np.moveaxis(a, axis, -1), np.ravel(np.asarray(kth))
    if rows.size and (
        places.dtype.kind not in "iu"
        or not all(-a.shape[axis] <= k < a.shape[axis] for k in places.tolist())
    ):
        raise ValueError(f"kth must be integers within the length {a.shape[axis]}, not {kth}")
    return np.moveaxis(Tensor(routines.argpartition(rows.node, places)), -1, axis)


def _position_of(extremum: Any, routine: Routine) -> Any:
    def position(
        a: Tensor, axis: int | None = None, out: Operand = None, *, keepdims: bool = False
    ) -> Tensor:
        rows = np.moveaxis(merged(a, axis), 0, -1)
        if rows.ndim == 1 and len(rows) > _LONG:
            return with_axes(
                Tensor(routines.call(routine, (rows.node,), (), INDEX)), a, axis, keepdims
            )
        # A formula fuses with what makes the rows, which then need not be stored.
        wins = (rows == extremum(rows, -1, keepdims=True)) | np.isnan(rows)
        first = np.min(np.where(wins, counting(rows.shape[-1]), rows.shape[-1]), -1)
        return with_axes(first, a, axis, keepdims)

    return position


implements("argmax")(_position_of(np.max, routines.ARGMAX))
implements("argmin")(_position_of(np.min, routines.ARGMIN))


@implements("searchsorted")
def searchsorted(a: Tensor, v: Tensor, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    if a.ndim != 1 or side not in ("left", "right"):
        raise ValueError("it searches a vector, from the side 'left' or 'right'")
    a = a if sorter is None else a[sorter]
    return Tensor(routines.searchsorted(a.node, v.ravel().node, side)).reshape(v.shape)


@implements("digitize")
def digitize(x: Tensor, bins: Tensor, right: bool = False) -> Tensor:
    side = "left" if right else "right"
    if len(bins) < 2:
        return searchsorted(bins, x, side)
    falling = len(bins) - searchsorted(bins[::-1], x, side)
    return np.where(bins[0] <= bins[-1], searchsorted(bins, x, side), falling)


def _on_segment(x: Tensor, xp: Tensor, fp: Tensor, k: Tensor) -> Tensor:
    slope = (np.diff(fp) / np.diff(xp))[k]
    (x0, x1), (f0, f1) = ((table[:-1][k], table[1:][k]) for table in (xp, fp))
    value = f0 + slope * (x - x0)
    if is_known((xp, fp)) and np.isfinite(np.asarray(xp + fp)).all():
        return value
    # An infinite end gives NaN, which NumPy tries to avoid in this order.
    tries = [value, f0, f1 + slope * (x - x1), f0]
    return select([~np.isnan(value) | np.isnan(x), x == x0, f0 != f1, True], tries)


@implements("interp")
def interp(
    x: Tensor,
    xp: Tensor,
    fp: Tensor,
    left: Tensor | None = None,
    right: Tensor | None = None,
    period: Tensor | None = None,
) -> Tensor:
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    x, xp, fp = (values.astype(float) for values in (x, xp, fp))
    if period is not None:
        x, xp, period = x % abs(period), xp % abs(period), abs(period)
        xp, fp = xp[argsort(xp)], fp[argsort(xp)]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    inside = fp[0]
    if len(xp) > 1:
        inside = _on_segment(x, xp, fp, searchsorted(xp[1:-1], x, "right"))
    outside = [fp[0] if left is None else left, fp[-1] if right is None else right, fp[-1]]
    return select([x < xp[0], x > xp[-1], x == xp[-1]], outside, inside)


@implements("quantile")
def quantile(
    a: Tensor,
    q: Any,
    axis: Axes = None,
    out: Operand = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    if method != "linear":
        raise unsupported(f"A quantile by the method {method!r}")
    if not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= 1)):
        raise ValueError("a quantile lies between 0 and 1")
    rows = sort(floating(merged(a, axis)), 0)

    def at(fraction: float) -> Tensor:
        if not len(rows):
            return with_axes(np.mean(rows, 0), a, axis, keepdims)
        whole, rest = divmod(float(fraction) * (len(rows) - 1), 1)
        value = rows[int(whole)]
        value = (1 - rest) * value + rest * rows[int(whole) + 1] if rest else value
        return with_axes(np.where(np.isnan(rows[-1]), np.nan, value), a, axis, keepdims)

    results = np.stack([at(fraction) for fraction in np.ravel(q)])
    results = (
        results if type(q) in (int, float) else results.astype(np.result_type(rows, np.asarray(q)))
    )
    return results.reshape(np.shape(q) + results.shape[1:])


@implements("percentile")
def percentile(a: Tensor, q: Any, axis: Axes = None, out: Operand = None, **options: Any) -> Tensor:
    return quantile(a, q / 100 if np.isscalar(q) else np.divide(q, 100), axis, **options)


@implements("median")
def median(a: Tensor, axis: Axes = None, out: Operand = None, keepdims: bool = False) -> Tensor:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@implements("isin", ignoring=["kind"])
def isin(element: Tensor, test_elements: Tensor, *, invert: bool = False) -> Tensor:
    if is_known((element, test_elements)):
        raise Untraceable("NumPy compares constants faster.")
    return np.any(element[..., None] == test_elements.ravel(), -1) != invert
