"""Running sums and products."""

import math
from collections.abc import Callable
from typing import Any

from derivant.arrays import memory_order
from derivant.computations import routines
from derivant.numpy_api.reductions import Combine, accumulating, only_where
from derivant.numpy_api.registry import Operand, implements, np
from derivant.numpy_api.shapes import one_axis
from derivant.tensor import Tensor

_ONE_BY_ONE = 8


def running(combine: Combine, a: Tensor, axis: int, is_associative: bool = True) -> Tensor:
    """The running combination along an axis, with work in proportion to its length."""
    a = np.moveaxis(a, axis, 0)
    result = a.copy()
    if len(a) <= _ONE_BY_ONE or not is_associative:
        for k in range(1, len(a)):
            result[k] = combine(result[k - 1], a[k])
    else:
        result[1::2] = pairs = running(combine, combine(a[:-1:2], a[1::2]), 0)
        result[2::2] = combine(pairs[: (len(a) - 1) // 2], a[2::2])
    return memory_order.like(np.copy(np.moveaxis(result, 0, axis), "C"), np.moveaxis(a, 0, axis))


@implements("cumsum")
def cumsum(a: Tensor, axis: int | None = None, dtype: Any = None, out: Operand = None) -> Tensor:
    a, axis = one_axis(np.atleast_1d(accumulating(a, dtype)), axis)
    if a.shape[axis] <= _ONE_BY_ONE:
        return running(np.add, a, axis)
    columns = a.reshape(*a.shape[: axis + 1], math.prod(a.shape[axis + 1 :]))
    return memory_order.like(Tensor(routines.cumulative_sum(columns.node)).reshape(a.shape), a)


@implements("cumprod")
def cumprod(a: Tensor, axis: int | None = None, dtype: Any = None, out: Operand = None) -> Tensor:
    return running(np.multiply, *one_axis(np.atleast_1d(accumulating(a, dtype)), axis))


def _cumulative(function: Callable[..., Tensor], start: int) -> Callable[..., Tensor]:
    def cumulative(
        x: Tensor,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Operand = None,
        include_initial: bool = False,
    ) -> Tensor:
        if axis is None and x.ndim > 1:
            raise ValueError("an array of several dimensions needs an axis")
        result, axis = one_axis(function(x, axis, dtype), axis)
        widths = [(include_initial * (k == axis), 0) for k in range(result.ndim)]
        return np.pad(result, widths, constant_values=start)

    return cumulative


implements("cumulative_sum")(_cumulative(cumsum, 0))
implements("cumulative_prod")(_cumulative(cumprod, 1))


@implements("nancumsum")
def nancumsum(a: Tensor, axis: int | None = None, dtype: Any = None, out: Operand = None) -> Tensor:
    return cumsum(only_where(a == a, a, 0), axis, dtype)
