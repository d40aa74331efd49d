"""Differences and quadrature."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from derivant.numpy_api.elementwise import floating
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.numpy_api.shapes import along, axes_in
from derivant.tensor import Tensor, as_tensor


def _neighbours(a: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each entry but the last along an axis, and the next one."""
    axis = normalize_axis_index(axis, a.ndim)
    return a[along(axis, slice(None, -1))], a[along(axis, slice(1, None))]


@implements("diff")
def diff(
    a: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"the order is negative: {n}")
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [
            x if x.ndim else np.broadcast_to(x, edge) for x in (prepend, a, append) if x is not None
        ]
        a = np.concatenate(parts, axis)
    for _ in range(n):
        earlier, later = _neighbours(a, axis)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements("ediff1d")
def ediff1d(ary: Tensor, to_end: Tensor | None = None, to_begin: Tensor | None = None) -> Tensor:
    parts = [x for x in (to_begin, diff(ary.ravel()), to_end) if x is not None]
    return np.concatenate(parts, None, dtype=ary.dtype)


def _slopes(f: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """np.gradient along the last axis."""
    if f.shape[-1] <= edge_order or spacing.shape not in ((), f.shape[-1:]):
        raise ValueError(f"{f.shape[-1]} points are too few, or do not match their coordinates")
    steps = diff(floating(spacing)) if spacing.ndim else np.broadcast_to(spacing, f.shape[-1] - 1)
    chords, (behind, ahead) = diff(f) / steps, _neighbours(steps, 0)
    curvature = diff(chords) / (behind + ahead)
    result = np.empty_like(f)
    if spacing.ndim:
        result[..., 1:-1] = chords[..., :-1] + behind * curvature
    else:
        result[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2.0 * spacing)
    for end, outward in [(0, -1), (-1, 1)]:
        bend = outward * steps[end] * curvature[..., end] if edge_order == 2 else 0
        result[..., end] = chords[..., end] + bend
    return result


@implements("gradient")
def gradient(f: Tensor, *varargs: Tensor, axis: Axes = None, edge_order: int = 1) -> Any:
    axes = axes_in(axis, f.ndim)
    spacings = varargs or (as_tensor(1.0),)
    spacings = spacings * len(axes) if len(spacings) == 1 and not spacings[0].ndim else spacings
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError("it takes one spacing for each axis, and an edge_order of 1 or 2")
    results = tuple(
        np.moveaxis(_slopes(np.moveaxis(floating(f), k, -1), spacing, edge_order), -1, k)
        for k, spacing in zip(axes, spacings)
    )
    return results[0] if len(results) == 1 else results


def _trapezoids(y: Tensor, x: Tensor | None, dx: Tensor, axis: int) -> Tensor:
    if x is not None and x.ndim == 1:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - normalize_axis_index(axis, y.ndim)))]
    elif x is not None:
        dx = diff(x, axis=axis)
    earlier, later = _neighbours(y, axis)
    return dx * (later + earlier) / 2.0


@implements("trapezoid", "scipy.integrate.trapezoid")
def trapezoid(y: Tensor, x: Tensor | None = None, dx: Operand = 1.0, axis: int = -1) -> Tensor:
    return np.sum(_trapezoids(y, x, dx, axis), axis)


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Operand = 1.0, axis: int = -1, initial: Any = None
) -> Tensor:
    if initial not in (None, 0):
        raise ValueError("`initial` is None or 0")
    areas = _trapezoids(y, x, dx, axis)
    return np.cumulative_sum(areas, axis=axis, include_initial=initial is not None)


@implements("scipy.integrate.simpson")
def simpson(y: Tensor, x: Tensor | None = None, *, dx: Operand = 1.0, axis: int = -1) -> Any:
    dx = as_tensor(dx)
    y, x = np.moveaxis(y, axis, -1), x if x is None or x.ndim == 1 else np.moveaxis(x, axis, -1)
    n, total = y.shape[-1], trapezoid(y, x, dx)
    if n < 3:
        return total
    # A parabola's integral is its chord's, less a term in its curvature.
    steps = np.broadcast_to(dx, n - 1).astype(total.dtype) if x is None else diff(floating(x))
    behind, ahead = _neighbours(steps, -1)
    curvature = diff(diff(y) / steps) / (behind + ahead)
    excess = np.sum((curvature * (behind**3 + ahead**3))[..., ::2], -1)
    if n % 2 == 0:
        excess = excess + curvature[..., -1] * ahead[..., -1] ** 3
    return total - excess / 6


@implements("scipy.optimize.rosen")
def rosen(x: Tensor) -> Tensor:
    earlier, later = _neighbours(floating(x), 0)
    return np.sum(100 * (later - earlier**2) ** 2 + (1 - earlier) ** 2, 0)


@implements("unwrap")
def unwrap(p: Tensor, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Tensor:
    steps, half = diff(floating(p), axis=axis), period / 2
    turns = np.sign(steps) * np.ceil((abs(steps) - half) / period)
    turns = np.where(abs(steps) < (half if discont is None else discont), 0, turns)
    result = p - period * np.cumulative_sum(turns, axis=axis, include_initial=True)
    return result.astype(np.result_type(p, period))
