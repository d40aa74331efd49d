"""Sums, products and extrema over axes."""

import math
from collections.abc import Callable
from typing import Any

from derivant.arrays import memory_order
from derivant.computations import build
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.scalar import neutral
from derivant.numpy_api.elementwise import isclose
from derivant.numpy_api.elementwise import where as choose
from derivant.numpy_api.old_matrices import Matrix
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.numpy_api.shapes import axes_in
from derivant.tensor import Tensor, fitted

Combine = Callable[[Tensor, Tensor], Tensor]


def with_axes(result: Tensor, a: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """A reduction of `a`, with the reduced axes put back at length 1 if they are to be kept."""
    if a.is_spmatrix and result.ndim:
        return Matrix(np.expand_dims(result, axes_in(axis, 2)).node)
    return np.copy(np.expand_dims(result, axes_in(axis, a.ndim)), "K") if keepdims else result


def merged(a: Tensor, axis: Axes) -> Tensor:
    """The array with the axes to reduce as one axis, the first."""
    axes = sorted(axes_in(axis, a.ndim))
    a = np.moveaxis(a, axes, range(len(axes)))
    return a.reshape(math.prod(a.shape[: len(axes)]), *a.shape[len(axes) :])


def accumulating(a: Tensor, dtype: Any) -> Tensor:
    """The array in the dtype that NumPy sums it in."""
    widened = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(a.dtype.kind, a.dtype)
    return a.astype(widened if dtype is None else dtype)


def only_where(where: Any, a: Tensor, otherwise: Any) -> Tensor:
    return a if where is True else choose(where, a, np.asarray(otherwise, a.dtype))


def _reduced(combine: ScalarFunction, a: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    axes = axes_in(axis, a.ndim)
    result = Tensor(build.reduce(combine, a.node, axes))
    if result.ndim > 1:
        kept = [k for k in range(a.ndim) if k not in axes]
        order = [kept.index(k) for k in memory_order.order_of(a) if k in kept]
        result = memory_order.laid_out(result, order)
    return with_axes(result, a, axis, keepdims)


def _starting_from(initial: Any, combine: Combine, result: Tensor) -> Tensor:
    return result if initial is None else combine(result, Tensor(fitted(initial, (), result.dtype)))


def in_pairs(combine: Combine, a: Tensor) -> Tensor:
    """Combine along the first axis, which is not empty, in a logarithmic number of steps."""
    leftovers = []
    while len(a) > 1:
        half = len(a) // 2
        leftovers += [a[-1]] if len(a) % 2 else []
        a = combine(a[:half], a[half : 2 * half])
    result = a[0].copy()
    for leftover in leftovers:
        result = combine(result, leftover)
    return result


@implements("sum")
def sum_(
    a: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    out: Operand = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Tensor:
    total = _reduced(fn.add, only_where(where, accumulating(a, dtype), 0), axis, keepdims)
    return _starting_from(initial, np.add, total)


@implements("prod")
def prod(
    a: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    out: Operand = None,
    keepdims: bool = False,
    initial: Operand = None,
    where: Operand = True,
) -> Tensor:
    # Multiplying in pairs needs no division, so zeros give the right derivatives of any order.
    rows = merged(only_where(where, accumulating(a, dtype), 1), axis)
    result = in_pairs(np.multiply, rows) if len(rows) else np.ones_like(rows, shape=rows.shape[1:])
    return _starting_from(initial, np.multiply, with_axes(result, a, axis, keepdims))


def _extremum(combine: ScalarFunction) -> Callable[..., Tensor]:
    def extremum(
        a: Tensor,
        axis: Axes = None,
        out: Operand = None,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Tensor:
        is_empty = 0 in [a.shape[k] for k in axes_in(axis, a.ndim)]
        if initial is None and (is_empty or where is not True):
            raise ValueError("a selection that may be empty needs `initial`")
        loser = neutral(build.for_dtype(combine, a.dtype), a.dtype)
        result = _reduced(combine, only_where(where, a, loser), axis, keepdims)
        result = np.full_like(result, loser) if is_empty else result
        return _starting_from(initial, combine.numpy, result)

    return extremum


max_ = implements("max", "amax")(_extremum(fn.maximum))
min_ = implements("min", "amin")(_extremum(fn.minimum))


@implements("ptp")
def ptp(a: Tensor, axis: Axes = None, out: Operand = None, keepdims: bool = False) -> Tensor:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@implements("any")
def any_(
    a: Tensor,
    axis: Axes = None,
    out: Operand = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tensor:
    return _reduced(fn.maximum, only_where(where, a != 0, False), axis, keepdims)


@implements("all")
def all_(
    a: Tensor,
    axis: Axes = None,
    out: Operand = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tensor:
    return _reduced(fn.minimum, only_where(where, a != 0, True), axis, keepdims)


@implements("count_nonzero")
def count_nonzero(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return sum_(a != 0, axis, keepdims=keepdims)


@implements("allclose")
def allclose(a: Tensor, b: Tensor, **options: Operand) -> Tensor:
    return all_(isclose(a, b, **options))


@implements("array_equal")
def array_equal(a1: Tensor, a2: Tensor, equal_nan: bool = False) -> Any:
    return a1.shape == a2.shape and all_((a1 == a2) | (np.isnan(a1) & np.isnan(a2) & equal_nan))


def _extremum_of_numbers(extremum: Callable[..., Tensor], loser: float) -> Callable[..., Tensor]:
    def skipping(
        a: Tensor,
        axis: Axes = None,
        out: Operand = None,
        keepdims: bool = False,
        initial: Operand = None,
        where: Operand = True,
    ) -> Tensor:
        if a.dtype.kind != "f":
            return extremum(a, axis, keepdims=keepdims, initial=initial, where=where)
        numbers = choose(a == a, a, loser)
        best = extremum(numbers, axis, keepdims=keepdims, initial=initial, where=where)
        has_any = any_(a == a, axis, keepdims=keepdims) | (initial is not None)
        return choose(has_any, best, np.nan)

    return skipping


implements("nanmax")(_extremum_of_numbers(max_, -np.inf))
implements("nanmin")(_extremum_of_numbers(min_, np.inf))


@implements("trace")
def trace(
    a: Tensor,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: Any = None,
    out: Operand = None,
) -> Tensor:
    return sum_(np.diagonal(a, offset, axis1, axis2), -1, dtype)
