"""Differences, quadrature, convolution, polynomials and covariance."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from derivant.numpy_api.elementwise import floating, polynomial
from derivant.numpy_api.registry import Axes, Operand, implements, np, unsupported
from derivant.numpy_api.shapes import along, axes_in, sliding_window_view
from derivant.tensor import Tensor, as_tensor

_FEW_TAPS = 8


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
def simpson(y: Tensor, x: Tensor | None = None, *, dx: Tensor | None = None, axis: int = -1) -> Any:
    dx = as_tensor(1.0) if dx is None else dx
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


def _correlated(a: Tensor, kernel: Tensor, widths: Any, beyond: str, fill: Any) -> Tensor:
    """The kernel's product with each window of the padded array."""
    if a.ndim != kernel.ndim or not a.size * kernel.size:
        raise ValueError(f"the shapes {a.shape} and {kernel.shape} are empty or differ in rank")
    windows = sliding_window_view(np.pad(a, widths, beyond, constant_values=fill), kernel.shape)
    return np.tensordot(windows, kernel, kernel.ndim)


def _convolved(a: Tensor, v: Tensor, mode: str, beyond: str = "constant", fill: Any = 0) -> Tensor:
    if mode not in ("full", "same", "valid"):
        raise ValueError(f"the mode is 'full', 'same' or 'valid', not {mode!r}")
    a, v = (v, a) if mode == "valid" and v.size > a.size else (a, v)
    margins = [
        {"full": (m - 1, m - 1), "same": (m // 2, (m - 1) // 2), "valid": (0, 0)}[mode]
        for m in v.shape
    ]
    return _correlated(a, np.flip(v), np.maximum(margins, 0), beyond, fill)


@implements("convolve")
def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    a, v = sorted(np.atleast_1d(a, v), key=lambda x: -x.size)
    if a.ndim != 1:
        raise ValueError(f"it takes vectors, not the shape {a.shape}")
    if not 0 < len(v) <= _FEW_TAPS or mode not in ("full", "same"):
        return _convolved(a, v, mode)
    # A sum of shifted copies is a stencil, and never multiplies a tap by the padding.
    full = reduce(np.add, [np.pad(tap * a, (k, len(v) - 1 - k)) for k, tap in enumerate(v)])
    return full if mode == "full" else full[(len(v) - 1) // 2 :][: len(a)].copy()


@implements("correlate")
def correlate(a: Tensor, v: Tensor, mode: str = "valid") -> Tensor:
    return convolve(a, v[::-1], mode) if a.size >= v.size else correlate(v, a, mode)[::-1]


@implements("scipy.signal.convolve")
def signal_convolve(in1: Tensor, in2: Tensor, mode: str = "full", method: str = "auto") -> Tensor:
    return _convolved(in1, in2, mode)


@implements("scipy.signal.convolve2d")
def convolve2d(
    in1: Tensor, in2: Tensor, mode: str = "full", boundary: str = "fill", fillvalue: Operand = 0
) -> Tensor:
    modes = {"fill": "constant", "wrap": "wrap", "symm": "symmetric"}
    if boundary not in modes:
        raise ValueError(f"the boundary is one of {list(modes)}, not {boundary!r}")
    return _convolved(in1, in2, mode, modes[boundary], fillvalue)


_NDIMAGE_MODES = {
    "reflect": "symmetric",
    "mirror": "reflect",
    "nearest": "edge",
    "wrap": "wrap",
    "constant": "constant",
}


def _filtered(a: Tensor, kernel: Tensor, widths: Any, mode: str, cval: Any) -> Tensor:
    if not isinstance(mode, str) or mode not in _NDIMAGE_MODES:
        raise unsupported(f"A filter in mode {mode!r}")
    return _correlated(a, kernel, widths, _NDIMAGE_MODES[mode], cval).astype(a.dtype)


@implements("scipy.ndimage.correlate")
def filter_correlate(
    input: Tensor, weights: Tensor, *, mode: str = "reflect", cval: Operand = 0.0
) -> Tensor:
    return _filtered(input, weights, [(m // 2, (m - 1) // 2) for m in weights.shape], mode, cval)


@implements("scipy.ndimage.convolve")
def filter_convolve(
    input: Tensor, weights: Tensor, *, mode: str = "reflect", cval: Operand = 0.0
) -> Tensor:
    widths = [((m - 1) // 2, m // 2) for m in weights.shape]
    return _filtered(input, np.flip(weights), widths, mode, cval)


@implements("scipy.ndimage.laplace")
def laplace(input: Tensor, *, mode: str = "reflect", cval: Operand = 0.0) -> Tensor:
    stencils = [np.reshape([1, -2, 1], 1 + 2 * row) for row in np.eye(input.ndim, dtype=int)]
    return sum(
        filter_correlate(input, s.astype(input.dtype), mode=mode, cval=cval) for s in stencils
    )  # type: ignore[return-value]


@implements("polyval")
def polyval(p: Tensor, x: Tensor) -> Tensor:
    return polynomial(list(p), x.copy())


@implements("polynomial.polynomial.polyval")
def ascending_polyval(x: Tensor, c: Tensor, tensor: bool = True) -> Tensor:
    c = floating(np.atleast_1d(c))
    return polynomial(list(c[(slice(None, None, -1), ..., *[None] * (x.ndim * tensor))]), x)


@implements("polynomial.chebyshev.chebval")
def chebval(x: Tensor, c: Tensor) -> Tensor:
    return _orthogonal_series(x, c, lambda k: (2, 1) if k else (1, 0))


@implements("polynomial.legendre.legval")
def legval(x: Tensor, c: Tensor) -> Tensor:
    return _orthogonal_series(x, c, lambda k: ((2 * k + 1) / (k + 1), k / (k + 1)))


def _orthogonal_series(x: Tensor, c: Tensor, factors: Callable[[int], tuple]) -> Tensor:
    """By Clenshaw's recurrence, for P[k + 1] = a x P[k] - b P[k - 1] with (a, b) = factors(k)."""
    c = floating(np.atleast_1d(c))[(..., *[None] * x.ndim)]
    total = later = np.zeros_like(c[0] * x)
    for k in reversed(range(len(c))):
        total, later = c[k] + factors(k)[0] * x * total - factors(k + 1)[1] * later, total
    return total


@implements("polyder")
def polyder(p: Tensor, m: int = 1) -> Tensor:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("cov")
def cov(
    m: Tensor, y: Tensor | None = None, rowvar: bool = True, bias: bool = False, ddof: Any = None
) -> Tensor:
    blocks = [x.T if x.ndim == 2 and not rowvar else x for x in (m, y) if x is not None]
    rows = np.vstack(blocks, dtype=float)
    deviations = rows - np.mean(rows, 1, keepdims=True)
    freedom = max(rows.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return np.squeeze(deviations @ deviations.T / freedom)


@implements("corrcoef")
def corrcoef(x: Tensor, y: Tensor | None = None, rowvar: bool = True) -> Tensor:
    covariance = np.atleast_2d(cov(x, y, rowvar))
    deviations = np.sqrt(np.diagonal(covariance))
    return np.squeeze(covariance / deviations[:, None] / deviations)
