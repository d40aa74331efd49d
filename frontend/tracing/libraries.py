"""What is the user's code, and the stand-ins for the libraries that it calls."""

from __future__ import annotations

import builtins
import functools
import inspect
import math
import random
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from derivant import numpy_api
from derivant.arrays.storage import Storage
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.registry import is_known, run_in_numpy
from derivant.tensor import Tensor, as_tensor
from derivant.tracing import scalars
from derivant.tracing.mirrors import holds_tensor

if TYPE_CHECKING:
    from derivant.tracing.trace import Trace

_LIBRARIES = {"derivant", "numpy", "scipy", "sympy", "mpmath", "pandas", "matplotlib", "dask"}
_PROXIED = {"numpy", "scipy", "math", "random", "time"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# What these return is there to be assigned to.
_ALLOCATORS = {
    getattr(np, name + suffix)
    for name in ("zeros", "ones", "empty", "full")
    for suffix in ("", "_like")
} | {np.eye, np.identity}


def _package(name: Any) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_users(scope: dict) -> bool:
    """Whether a module's code is traced into. An installed package's is, if it does numerics."""
    package, file = _package(scope.get("__name__")), scope.get("__file__")
    if package in _LIBRARIES:
        return False
    if package in sys.stdlib_module_names:
        return isinstance(file, str) and not file.startswith(_STANDARD_LIBRARY)
    if isinstance(file, str) and ("site-packages" in file or "dist-packages" in file):
        loaded = [m for name, m in list(sys.modules.items()) if _package(name) == package]
        return any(getattr(module, "__dict__", {}).get("np") is np for module in loaded)
    return True


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users(vars(module))


def wraps_users(function: types.FunctionType) -> bool:
    """Whether a library's decorator made it, from a function of the user's."""
    inner = vars(function).get("__wrapped__")
    return isinstance(inner, types.FunctionType) and (
        is_users(inner.__globals__) or wraps_users(inner)
    )


class _OutsideStorage(Storage):
    def write(self, *place_and_value: Any) -> None:
        raise DerivantError(
            "This writes into an array from outside the function, as a compiled call would not.",
            "Make the array inside the function (np.zeros_like, .copy()) and return it.",
        )

    write_point = write


def lift(value: Any, is_outside: bool = False) -> Any:
    """An array as a constant tensor, which traced values can index and fill."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.itemsize <= 8:
        tensor = as_tensor(value)
        return Tensor.over(_OutsideStorage(tensor.node), tensor.dtype) if is_outside else tensor
    return tuple(map(lift, value)) if type(value) is tuple else value


def global_seeds() -> tuple:
    """The states of the global random generators, which a library may draw from unseen."""
    legacy = sys.modules.get("numpy.random")
    _, key, *position = legacy.get_state() if legacy else (None, np.zeros(0))
    return random.getstate(), key.tobytes(), position


def _refuse_draw(*args: Any, **kwargs: Any) -> Any:
    raise DerivantError(
        "A random draw would be made once, while tracing, and repeated by every call.",
        "Draw outside the function and pass the numbers as an argument.",
    )


def _is_generator(value: Any) -> bool:
    numpy_random = sys.modules.get("numpy.random")
    kinds = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return isinstance(value, (random.Random, *kinds))


class _OutsideGenerator:
    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__":
            raise AttributeError(name)
        return _refuse_draw


class _Function:
    """A library function that also takes tensors where NumPy's protocols do not pass them on."""

    def __init__(self, trace: Trace, real: Any, on_tensors: Callable[..., Any] | None) -> None:
        self._trace, self._real, self._on_tensors = trace, real, on_tensors

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._trace.is_over:
            return self._real(*args, **kwargs)
        if holds_tensor((args, kwargs)) or self._real in _ALLOCATORS:
            if self._on_tensors:
                return self._on_tensors(*args, **kwargs)
            if is_known((args, kwargs)):
                return run_in_numpy(self._real, args, kwargs)
        result = self._real(*args, **kwargs)
        return lift(result) if self._trace.lifts_arrays else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


def _seeded_only(constructor: Callable[..., Any]) -> Callable[..., Any]:
    """A generator that the function seeds itself draws the same numbers on every call."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        seed = next(iter([*args, *kwargs.values()]), None)
        if isinstance(seed, _OutsideGenerator | None):
            _refuse_draw()
        return constructor(*args, **kwargs)

    return construct


def _library(trace: Trace, module: types.ModuleType) -> types.ModuleType:
    def attribute(name: str) -> Any:
        value = getattr(module, name)
        return trace.stand_in(value) if callable(value) or inspect.ismodule(value) else value

    stand_in = types.ModuleType(module.__name__)
    stand_in.__getattr__ = functools.cache(attribute)  # type: ignore[method-assign]
    return stand_in


def proxy(trace: Trace, value: Any) -> Any:
    """The stand-in of something that a library offers, or None if it needs none."""
    if isinstance(value, types.ModuleType):
        is_proxied = _package(value.__name__) in _PROXIED and not is_users(vars(value))
        return _library(trace, value) if is_proxied else None
    if _is_generator(value):
        return _OutsideGenerator()
    if not callable(value) or not (isinstance(value, type | np.ufunc) or "__name__" in dir(value)):
        return None
    name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
    if _is_generator(getattr(value, "__self__", None)) or (home, name) == ("numpy.random", "seed"):
        return _refuse_draw
    if _package(home) in ("numpy", "random") and name in ("default_rng", "RandomState", "Random"):
        return _seeded_only(value)
    if home == "time":
        trace.reads_the_world = True
    if isinstance(value, type | types.MethodType):
        return None
    if home == "math" and value is getattr(math, name, None):
        return _Function(trace, value, scalars.math_function(name))
    if isinstance(value, np.ufunc) or _package(home) in ("numpy", "scipy"):
        return _Function(trace, value, numpy_api.IMPLEMENTATIONS.get(value))
    return None


def builtins_for(stand_in: Callable[[Any], Any], original: Callable[[Any], Any]) -> dict[str, Any]:
    """The builtins of copied functions."""

    def real_class(kind: Any) -> Any:
        if type(kind) is tuple or isinstance(kind, types.UnionType):
            return tuple(map(real_class, getattr(kind, "__args__", kind)))
        return original(kind)

    def is_instance(value: Any, kind: Any) -> bool:
        kind = real_class(kind)
        if isinstance(value, Tensor) and isinstance(scalars.example(value), kind):
            return True
        return isinstance(value, kind)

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
