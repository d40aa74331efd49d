"""The order of an array's axes in NumPy's memory.

Kernels choose their own layouts. The order is followed only because it decides whether a reshape
is a view, and so whether a write to it reaches the array.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from derivant.arrays import indexing
from derivant.arrays.regions import Region
from derivant.arrays.views import Window, strides_of
from derivant.computations import layout
from derivant.expressions.index import identity
from derivant.tensor import Tensor

# The axes, from the one with the longest stride.
Order = Sequence[int]


def _strides(array: Any) -> Sequence[int]:
    if isinstance(array, np.ndarray):
        return array.strides
    return strides_of(getattr(array, "parts", [array])[0].place)


def _may_be_turned(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return not array.flags.c_contiguous
    if not isinstance(array, Tensor) or array.ndim < 2:
        return False
    return hasattr(getattr(array, "parts", [array])[0]._place, "parent")


def is_contiguous(array: Any, order: str) -> bool:
    """Whether it fills a stretch of memory in the order "C" or "F"."""
    step = array.itemsize if isinstance(array, np.ndarray) else 1
    for extent, stride in list(zip(array.shape, _strides(array)))[:: -1 if order == "C" else 1]:
        if extent != 1 and stride != step:
            return 0 in array.shape
        step *= extent
    return True


def order_of(array: Any, order: str | None = "K") -> Order:
    """The order of a copy that is made with `order`."""
    axes, order = range(array.ndim), (order or "K").upper()
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"the order is 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "F":
        return axes[::-1]
    if order == "C" or not _may_be_turned(array) or is_contiguous(array, "C"):
        return axes
    if is_contiguous(array, "F"):
        return axes[::-1]
    strides = _strides(array)
    return sorted(axes, key=lambda k: -abs(strides[k])) if order == "K" else axes


def common_order(operands: Sequence[Any], ndim: int) -> Order:
    """The order of an elementwise result: two axes swap if all that vary along both agree."""
    if not any(map(_may_be_turned, operands)):
        return range(ndim)
    rows = [
        [0] * (ndim - x.ndim) + [abs(s) * (n != 1) for n, s in zip(x.shape, _strides(x))]
        for x in operands
        if isinstance(x, Tensor | np.ndarray) and 1 < x.ndim <= ndim
    ]
    inner_first: list[int] = []
    for axis in range(ndim)[::-1]:
        place = len(inner_first)
        for k in range(place)[::-1]:
            other = inner_first[k]
            votes = [row[axis] < row[other] for row in rows if row[axis] and row[other]]
            if votes and not all(votes):
                break
            place = k if votes else place
        inner_first.insert(place, axis)
    return inner_first[::-1]


def laid_out(tensor: Tensor, order: Order) -> Tensor:
    """The new tensor, in that order."""
    long = [k for k in order if tensor.shape[k] > 1]
    if long == sorted(long) or tensor.sparse:
        return tensor
    if hasattr(tensor, "parts"):
        return tensor.each(lambda part: laid_out(part, order))
    memory = Tensor(layout.transpose(tensor.node, order)).place
    region = Region(tuple(identity(tensor.shape)[k] for k in order), tensor.shape)
    return Tensor.over(Window(memory, region), tensor.dtype)


def like(result: Tensor, *operands: Any) -> Tensor:
    """The new tensor, in the order that NumPy gives an elementwise function of the operands."""
    return result if result.ndim < 2 else laid_out(result, common_order(operands, result.ndim))


def indexed(result: Tensor, key: Sequence[indexing.Entry], ndim: int) -> Tensor:
    """What index arrays picked from an array of that rank. NumPy puts their axes outermost."""
    if result.ndim < 2 or indexing.is_array(key[0]):
        return result
    key = indexing.spelled_out(key, ndim)
    is_plain = [entry is None or isinstance(entry, slice) for entry in key]
    picking = [k for k, entry in enumerate(key) if not is_plain[k] and entry is not ...]
    if not picking or picking[-1] - picking[0] >= len(picking):
        return result
    start, count = sum(is_plain[: picking[0]]), result.ndim - sum(is_plain)
    outer = range(start, start + count)
    return laid_out(result, [*outer, *[k for k in range(result.ndim) if k not in outer]])
