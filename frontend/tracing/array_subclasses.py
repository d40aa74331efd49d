"""The user's subclasses of `ndarray`, on tensors.

The twin of such a class derives from `Subclassed` in place of `ndarray`, which then does for the
user's methods what NumPy would: views, `__array_finalize__`, and the two dispatch protocols.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import numpy_api, trees
from derivant.numpy_api.registry import RULES, Rules, real_function, replaced, unsupported
from derivant.tensor import Tensor

CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
_REDUCTIONS = {np.sum: np.add, np.prod: np.multiply, np.max: np.maximum, np.min: np.minimum}


def _plain(value: Any) -> Any:
    return replaced(value, Subclassed, lambda x: Tensor.over(x.place, x.dtype))


def _first(*values: Any) -> Any:
    for value in values:
        if isinstance(value, Subclassed):
            return value
        if type(value) in (list, tuple) and (found := _first(*value)) is not None:
            return found
    return None


class _Probe(np.ndarray):
    """Shows what NumPy does with a subclass in some function."""


class _UfuncProbe(np.ndarray):
    def __array_ufunc__(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError


def _probed(kind: type, function: Callable[..., Any], arguments: tuple, options: dict) -> Any:
    """Call NumPy's function on dummy arrays, with `kind` in place of the user's subclass."""

    def example(value: Tensor) -> Any:
        array = (
            np.asarray(_plain(value)) if value.node.is_static else np.ones(value.shape, value.dtype)
        )
        return array.copy().view(kind) if isinstance(value, Subclassed) else array.copy()

    with np.errstate(all="ignore"):
        arguments, options = replaced((arguments, options), Tensor, example)
        return function(*arguments, **options)


class Subclassed(Tensor):
    def __new__(cls, shape: Any, dtype: Any = float, buffer: Any = None) -> Any:
        if buffer is None:
            return cls._viewing(numpy_api.call_function(np.zeros, (shape, dtype), {}), None)
        if not (isinstance(buffer, Tensor) and buffer.dtype == dtype and buffer.flags.forc):
            raise unsupported("An array subclass over bytes, or over an array of another dtype,")
        memory = (_plain(buffer) if buffer.flags.c_contiguous else _plain(buffer).T).ravel()
        return cls._viewing(memory[: np.prod(shape, dtype=int)].reshape(shape), None)

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    @classmethod
    def _over(cls, tensor: Tensor) -> Any:
        view = object.__new__(cls)
        view._place, view._shape, view.dtype = tensor.place, tensor.shape, tensor.dtype
        view.sparse = view.weak = view.is_spmatrix = view.is_list = False
        view.is_allocated = True
        return view

    @classmethod
    def _viewing(cls, tensor: Any, parent: Any) -> Any:
        if type(tensor) is not Tensor:
            raise unsupported(f"This value as a {cls.__name__}")
        view = cls._over(tensor)
        view.__array_finalize__(parent)
        return view

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(Subclassed, name)

    __class__ = property(type)  # type: ignore[assignment]

    def __array_finalize__(self, parent: Any) -> None:
        pass

    def __array_wrap__(self, array: Any, *_: Any) -> Any:
        return self._viewing(_plain(array), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        result = numpy_api.call_ufunc(ufunc, method, _plain(operands), _plain(options))
        if options.get("out") is not None:
            out = options["out"]
            return out[0] if type(out) is tuple and len(out) == 1 else out
        if (first := _first(*operands)) is None:
            return result
        if first._overrides("__array_wrap__"):
            raise unsupported(f"{type(first).__name__}.__array_wrap__")
        return trees.map_leaves(first.__array_wrap__, result)

    def __array_function__(self, function: Any, _: Any, arguments: tuple, options: dict) -> Any:
        if _first(*arguments, *options.values()) is None:
            return function(*arguments, **options)
        if self._overrides("__array_ufunc__"):
            if function in _REDUCTIONS:
                options = {"axis": None} | options if len(arguments) == 1 else options
                return _ufunc(_REDUCTIONS[function], "reduce", arguments, options)
            try:
                _probed(_UfuncProbe, function, arguments, options)
            except NotImplementedError:
                raise unsupported(f"{function.__name__} of a {type(self).__name__}") from None
        result = numpy_api.call_function(function, _plain(arguments), _plain(options))
        try:
            expected = _probed(_Probe, function, arguments, options)
        except np.linalg.LinAlgError:  # a matrix of ones is singular
            return result
        return self._viewing(result, self) if isinstance(expected, _Probe) else result

    def __getitem__(self, key: Any) -> Any:
        result = _plain(self)[_plain(key)]
        return self._viewing(result, self) if result.shape or result.is_allocated else result

    def __setitem__(self, key: Any, value: Any) -> None:
        _plain(self)[_plain(key)] = _plain(value)

    def view(self, dtype: Any = None, type: Any = None) -> Any:
        kind = type or dtype or self.__class__
        return (
            kind._viewing(_plain(self), self)
            if hasattr(kind, "_viewing")
            else _plain(self).view(kind)
        )

    def astype(self, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        return self._viewing(_plain(self).astype(*arguments, **options), self)

    def like(self, node: Any) -> Tensor:
        return self._viewing(Tensor(node), self)

    def example(self) -> Any:
        return np.empty((0,) * self.ndim)

    def __bool__(self) -> bool:
        return bool(_plain(self))

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        return _plain(self).__array__(*arguments, **options)


def converted(function: Any, array: Subclassed, *arguments: Any, **options: Any) -> Any:
    """`np.array` and its relatives, which do not dispatch through `__array_function__`."""
    keeps = options.pop("subok", function is np.asanyarray)
    result = numpy_api.call_function(function, (_plain(array), *arguments), options)
    return array._viewing(result, array) if keeps else result


def _ufunc(ufunc: Any, method: str, operands: tuple, options: dict) -> Any:
    if not isinstance(options.get("out", ()), tuple):
        options = options | {"out": (options["out"],)}
    for operand in (*operands, *options.get("out", ())):
        if isinstance(operand, Subclassed):
            result = operand.__array_ufunc__(ufunc, method, *operands, **options)
            if result is not NotImplemented:
                return result
    raise unsupported(f"{ufunc.__name__} of these array subclasses")


def _function(name: str, _: Any, arguments: tuple, options: dict) -> Any:
    first = _first(*arguments, *options.values())
    result = first.__array_function__(real_function(name), (type(first),), arguments, options)
    if result is NotImplemented:
        raise unsupported(f"{name} of a {type(first).__name__}")
    return result


RULES.insert(0, Rules(lambda value: _first(value) is not None, _function, _ufunc))
