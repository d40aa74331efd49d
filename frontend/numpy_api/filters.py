"""Convolution and correlation."""

from functools import reduce
from typing import Any

lazy import scipy.ndimage

from derivant.numpy_api.registry import Operand, implements, np, unsupported
from derivant.numpy_api.shapes import sliding_window_view
from derivant.tensor import Tensor

_FEW_TAPS = 8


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


@implements("scipy.signal.convolve", ignoring=["method"])
def signal_convolve(in1: Tensor, in2: Tensor, mode: str = "full") -> Tensor:
    return _convolved(in1, in2, mode)


@implements("scipy.signal.correlate", ignoring=["method"])
def signal_correlate(in1: Tensor, in2: Tensor, mode: str = "full") -> Tensor:
    return _convolved(in1, np.flip(in2), mode)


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


def _along_axis(a: Tensor, taps: Any, axis: int, mode: str, cval: Any) -> Tensor:
    shape = [-1 if k == axis % a.ndim else 1 for k in range(a.ndim)]
    return filter_correlate(a, np.reshape(taps, shape), mode=mode, cval=cval)


@implements("scipy.ndimage.correlate1d")
def correlate1d(
    input: Tensor, weights: Tensor, axis: int = -1, *, mode: str = "reflect", cval: Operand = 0.0
) -> Tensor:
    return _along_axis(input, weights, axis, mode, cval)


@implements("scipy.ndimage.convolve1d")
def convolve1d(input: Tensor, weights: Tensor, **options: Operand) -> Tensor:
    # An even number of weights has its centre one further on than in a correlation.
    return correlate1d(input, np.pad(weights[::-1], (1 - len(weights) % 2, 0)), **options)


@implements("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Tensor,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    mode: str = "reflect",
    cval: Operand = 0.0,
    truncate: float = 4.0,
) -> Tensor:
    radius = int(truncate * float(sigma) + 0.5)
    impulse = np.arange(-radius, radius + 1) == 0
    response = scipy.ndimage.gaussian_filter1d(
        impulse.astype(float), sigma, order=order, mode="constant", truncate=truncate
    )
    return _along_axis(input, response[::-1], axis, mode, cval)


@implements("scipy.ndimage.gaussian_filter")
def gaussian_filter(input: Tensor, sigma: Any, order: Any = 0, **options: Operand) -> Tensor:
    result = input.copy()
    for axis, width, n in np.broadcast(range(input.ndim), sigma, order):
        result = gaussian_filter1d(result, width, axis, n, **options) if width > 1e-15 else result
    return result
