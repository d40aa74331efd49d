"""np.pad, in its usual modes."""

from typing import Any

from derivant.arrays.memory_order import is_contiguous
from derivant.numpy_api.creation import asarray
from derivant.numpy_api.joining import concatenate
from derivant.numpy_api.registry import Operand, implements, np, unsupported
from derivant.tensor import Tensor, as_tensor

_PAD_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


def _margins(a: Tensor, widths: Any, mode: str, ends: Tensor, reflect_type: str) -> list[Tensor]:
    """What goes before and after the first axis."""
    n, (before, after) = len(a), widths
    shapes = [(width, *a.shape[1:]) for width in widths]
    if mode in ("constant", "empty"):
        return [np.full_like(a, end, shape=shape) for end, shape in zip(ends, shapes)]
    if not n:
        raise ValueError(f"an empty axis cannot be padded in mode {mode!r}")
    if mode in _PAD_STATISTICS:
        statistic = _PAD_STATISTICS[mode](a, axis=0)
        statistic = statistic if a.dtype.kind == "f" else np.rint(statistic)
        return [np.full_like(a, statistic, shape=shape) for shape in shapes]
    if mode == "linear_ramp":
        low, high = (
            np.linspace(end, edge, width, endpoint=False, dtype=a.dtype)
            for end, edge, width in zip(ends, (a[0], a[-1]), widths)
        )
        return [low, high[::-1]]
    is_odd = reflect_type == "odd"
    if mode not in ("edge", "wrap", "reflect", "symmetric") or (is_odd and max(widths) >= n):
        raise unsupported(f"np.pad in mode {mode!r} with these widths")
    order = np.pad(np.arange(n), widths, mode)
    low, high = a[order[:before]], a[order[before + n : before + n + after]]
    return [2 * a[0] - low, 2 * a[-1] - high] if is_odd else [low, high]


@implements("pad")
def pad(
    array: Tensor,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Operand = 0,
    end_values: Operand = 0,
    reflect_type: str = "even",
) -> Tensor:
    if isinstance(pad_width, dict):
        given = {axis % array.ndim: width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("the widths must be integers that are not negative")
    values = as_tensor(end_values if mode == "linear_ramp" else constant_values)
    order = "F" if is_contiguous(array, "F") and not is_contiguous(array, "C") else "C"
    values, array = np.broadcast_to(values, widths.shape), array.copy()
    for axis, pair in enumerate(widths.tolist()):
        if any(pair):
            margins = _margins(np.moveaxis(array, axis, 0), pair, mode, values[axis], reflect_type)
            low, high = (np.moveaxis(as_tensor(margin), 0, axis) for margin in margins)
            array = concatenate([low, array, high], axis)
    return asarray(array, order=order)
