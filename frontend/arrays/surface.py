"""The operators, methods and protocols of an array, each handed to the function that it means."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from derivant.expressions.index import Shape

Method = Callable[..., Any]


# Higher layers that tensors call but cannot import. The package fills this in when imported.
services = SimpleNamespace()


def numpy_api() -> Any:
    return services.numpy_api


def _binary(ufunc: np.ufunc) -> tuple[Method, Method, Method]:
    def forward(self: ArraySurface, other: Any) -> Any:
        return self._operate(ufunc, self, other)

    def reflected(self: ArraySurface, other: Any) -> Any:
        return self._operate(ufunc, other, self)

    def in_place(self: ArraySurface, other: Any) -> Any:
        # An element is a number, which `+=` replaces, not an array that it changes.
        is_array = (self.shape or self.is_allocated) and not (
            type(other) is list and getattr(self, "is_list", False)
        )
        return ufunc(self, other, out=self) if is_array else self._operate(ufunc, self, other)

    return forward, reflected, in_place


def _unary(ufunc: np.ufunc) -> Method:
    return lambda self: self._operate(ufunc, self)


def _method(function: Method) -> Method:
    def method(self: ArraySurface, *arguments: Any, **options: Any) -> Any:
        return function(self, *arguments, **options)

    return method


def _one_tuple(arguments: tuple) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


class ArraySurface:
    __slots__ = ()
    # Above that of pandas, so that `column * tensor` is traced.
    __array_priority__ = __pandas_priority__ = 5000

    shape: Shape
    dtype: np.dtype
    # Whether it was made as an array, although it may have no axes.
    is_allocated: bool

    @staticmethod
    def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
        return services.operate(ufunc, *operands)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return numpy_api().call_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Method, _: Any, arguments: tuple, options: dict) -> Any:
        return numpy_api().call_function(function, arguments, options)

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __divmod__, __rdivmod__ = _binary(np.divmod)[:2]
    __lt__, __gt__ = _binary(np.less)[:2]
    __le__, __ge__ = _binary(np.less_equal)[:2]
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __floor__, __ceil__, __trunc__ = _unary(np.floor), _unary(np.ceil), _unary(np.trunc)

    def __eq__(self, other: object) -> Any:
        is_word = other is None or isinstance(other, str)
        return NotImplemented if is_word else self._operate(np.equal, self, other)

    def __ne__(self, other: object) -> Any:
        is_word = other is None or isinstance(other, str)
        return NotImplemented if is_word else self._operate(np.not_equal, self, other)

    def __round__(self, ndigits: int | None = None) -> Any:
        return self.round().astype(int).item() if ndigits is None else self.round(ndigits)

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    all, any = _method(np.all), _method(np.any)
    argmax, argmin, argsort = _method(np.argmax), _method(np.argmin), _method(np.argsort)
    sum, prod, mean = _method(np.sum), _method(np.prod), _method(np.mean)
    max, min, std, var = _method(np.max), _method(np.min), _method(np.std), _method(np.var)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    choose, nonzero, put = _method(np.choose), _method(np.nonzero), _method(np.put)
    conj = conjugate = _method(np.conjugate)
    diagonal, dot = _method(np.diagonal), _method(np.dot)
    ravel, repeat, round = _method(np.ravel), _method(np.repeat), _method(np.round)
    searchsorted, squeeze = _method(np.searchsorted), _method(np.squeeze)
    swapaxes, take, trace = _method(np.swapaxes), _method(np.take), _method(np.trace)

    T = property(_method(np.transpose))
    mT = property(_method(np.matrix_transpose))
    real, imag = property(_method(np.real)), property(_method(np.imag))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flat(self) -> Any:
        return numpy_api().shapes.flat(self)

    def copy(self: Any, order: Any = "C") -> Any:
        return np.copy(self, order)

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: str = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        return numpy_api().creation.converted(self, dtype, order, casting, copy)

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
        return numpy_api().call_function(np.clip, (self, min, max), {"out": out, **options})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return numpy_api().call_function(np.reshape, (self, _one_tuple(shape)), options)

    def transpose(self, *axes: Any) -> Any:
        return numpy_api().call_function(np.transpose, (self, _one_tuple(axes or (None,))), {})

    def flatten(self, order: str = "C") -> Any:
        return self.ravel(order).copy()

    def fill(self: Any, value: Any) -> None:
        self[...] = value

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        self[...] = np.sort(self, axis, **options)
