"""Stand-ins for NumPy, SciPy, `math` and the builtins."""

import builtins
import functools
import inspect
import math
import sys
import types
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from derivant import numpy_api, trees
from derivant.arrays.records import Refusal
from derivant.arrays.storage import Storage
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.registry import is_known, run_in_numpy, unsupported
from derivant.tensor import Tensor, as_tensor, holds_tensor
from derivant.tracing import failures, randomness, scalars
from derivant.tracing.ownership import is_users, package_of

if TYPE_CHECKING:
    from derivant.tracing.trace import Trace

_PROXIED = {"numpy", "scipy", "math", "random", "time", "datetime", "os", "secrets", "uuid"}
_TYPE_TESTS = {"isscalar", "issparse", "isspmatrix"}
# What these return is there to be assigned to.
_ALLOCATORS = {
    getattr(np, name + suffix)
    for name in ("zeros", "ones", "empty", "full")
    for suffix in ("", "_like")
} | {np.eye, np.identity, np.fromiter}


class _OutsideStorage(Storage):
    def write(self, *place_and_value: Any) -> None:
        raise Refusal(
            "This writes into an array from outside the function, as a compiled call would not.",
            "Make the array inside the function (np.zeros_like, .copy()) and return it.",
        )

    def write_point(self, *place_and_value: Any) -> None:
        self.write()


def lift(value: Any, is_outside: bool = False) -> Any:
    """An array as a constant tensor, which traced values can index and fill; likewise objects."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8:
        tensor = as_tensor(value)
        return Tensor.over(_OutsideStorage(tensor.node), tensor.dtype) if is_outside else tensor
    return tuple(map(lift, value)) if type(value) is tuple else numpy_api.extended(value)


class _Function:
    """A library function that also takes tensors where NumPy's protocols do not pass them on."""

    def __init__(self, trace: Trace, real: Any, on_tensors: Callable[..., Any] | None) -> None:
        self._trace, self._real, self._on_tensors = trace, real, on_tensors

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._trace.is_over:
            return self._real(*args, **kwargs)
        args = tuple([self._trace.original(x) if isinstance(x, type) else x for x in args])
        if holds_tensor((args, kwargs)) or self._real in _ALLOCATORS:
            if self._on_tensors:
                return self._on_tensors(*args, **kwargs)
            if is_known((args, kwargs)):
                return self._lifted(run_in_numpy(self._real, args, kwargs))
        try:
            result = self._real(*args, **kwargs)
        except DerivantError as error:
            if holds_tensor(args) and failures.needs_lifting(error):
                raise unsupported(getattr(self._real, "__name__", "This function")) from None
            raise
        return self._lifted(result)

    def _lifted(self, result: Any) -> Any:
        return lift(result) if self._trace.lifts_arrays else result

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if isinstance(self._real, np.ufunc) and name in ("reduce", "accumulate", "outer"):
            return _Function(
                self._trace,
                value,
                lambda *args, **kwargs: numpy_api.call_ufunc(self._real, name, args, kwargs),
            )
        return value


def _vectorize(trace: Trace, pyfunc: Callable[..., Any], *options: Any, **named: Any) -> Any:
    def on_tensors(*args: Any) -> Any:
        from derivant.transforms.derivatives import vmap

        arrays = np.broadcast_arrays(*map(as_tensor, args))
        results = vmap(pyfunc)(*[x.ravel() for x in arrays])
        return trees.map_leaves(lambda y: y.reshape(arrays[0].shape), results)

    real = np.vectorize(pyfunc, *options, **named)
    is_plain = not (real.signature or real.excluded or set(real.otypes or "") - {"d"})
    return _Function(trace, real, on_tensors if is_plain else None)


def _ndenumerate(array: Any) -> Any:
    if not holds_tensor(array):
        return np.ndenumerate(array)
    return zip(np.ndindex(np.shape(as_tensor(array))), as_tensor(array).flat)


def _library(trace: Trace, module: types.ModuleType) -> types.ModuleType:
    def attribute(name: str) -> Any:
        value = getattr(module, name)
        return value if proxy(trace, value) is None else trace.stand_in(value)

    stand_in = types.ModuleType(module.__name__)
    stand_in.__getattr__ = functools.cache(attribute)  # type: ignore[method-assign]
    return stand_in


def proxy(trace: Trace, value: Any) -> Any:
    """The stand-in of something that a library offers, or None if it needs none."""
    if isinstance(value, types.ModuleType):
        is_proxied = package_of(value.__name__) in _PROXIED and not is_users(vars(value))
        return _library(trace, value) if is_proxied else None
    if randomness.is_generator(value):
        return randomness.OutsideGenerator()
    if value is np.ndenumerate:
        return _ndenumerate
    if value is np.vectorize:
        return functools.partial(_vectorize, trace)
    if type(value) is np.vectorize:
        options = {name: getattr(value, name) for name in ("otypes", "excluded", "signature")}
        return _vectorize(trace, trace.stand_in(value.pyfunc), **options)
    if not isinstance(value, type | np.ufunc) and not inspect.isroutine(value):
        return numpy_api.stand_in_for(value)
    name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
    if package_of(home) in ("numpy", "scipy") and name in _TYPE_TESTS:
        return lambda x: value(scalars.example(x))
    is_draw = randomness.is_generator(getattr(value, "__self__", None))
    if is_draw or (home, name) == ("numpy.random", "seed"):
        return randomness.refuse_draw
    if package_of(home) in ("numpy", "random") and name in ("default_rng", "RandomState", "Random"):
        return randomness.seeded_only(value)
    if home in ("time", "datetime", "secrets", "uuid") or name == "urandom":
        trace.reads_the_world = True
    if isinstance(value, type):
        return numpy_api.extended_class(value) if trace.lifts_arrays else None
    if isinstance(value, types.MethodType):
        return None
    if home == "math" and value is getattr(math, name, None):
        return _Function(trace, value, scalars.math_function(name))
    if isinstance(value, np.ufunc) or package_of(home) in ("numpy", "scipy"):
        return _Function(trace, value, numpy_api.IMPLEMENTATIONS.get(value))
    return None


def builtins_for(stand_in: Callable[[Any], Any], original: Callable[[Any], Any]) -> dict[str, Any]:
    """The builtins of copied functions."""

    def real_class(kind: Any) -> Any:
        if type(kind) is tuple or isinstance(kind, types.UnionType):
            return tuple(map(real_class, typing.get_args(kind) or kind))  # type: ignore[arg-type]
        return type if kind is scalars.Type else original(kind)

    def is_instance(value: Any, kind: Any) -> bool:
        kind = real_class(kind)
        return isinstance(scalars.example(value), kind) or isinstance(value, kind)

    class Super(super):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            caller = sys._getframe(1)
            kind, instance = arguments or (
                caller.f_locals["__class__"],
                caller.f_locals[caller.f_code.co_varnames[0]],
            )
            super(Super, Super).__init__(self, original(kind), instance)  # type: ignore[misc]

    return {
        **vars(builtins),
        **scalars.BUILTINS,
        "isinstance": is_instance,
        "super": Super,
        "__import__": lambda *args, **kwargs: stand_in(builtins.__import__(*args, **kwargs)),
    }
