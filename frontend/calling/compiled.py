"""The callable that every transform returns: it traces, compiles, caches and calls."""

import copy
import functools
import importlib
import inspect
import pickle
import sys
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from derivant import tracing, trees
from derivant.backends import Program, memory
from derivant.calling import nans, programs
from derivant.calling.shortcuts import clean, mismatch
from derivant.calling.specialisation import Specialisation
from derivant.expressions.errors import DerivantError
from derivant.expressions.timing import collectors, span
from derivant.tensor import Tensor, as_tensor, holds_tensor
from derivant.tracing import running


def _fresh(leaf: Any) -> Any:
    """A handle that the function may write to without changing its caller's value."""
    return leaf if isinstance(leaf, int | float | np.generic) else copy.copy(as_tensor(leaf))


def _made_of(value: Any) -> Hashable:
    """Equal for functions that were made in the same way from the very same mutable things."""
    if isinstance(value, Compiled):
        return _made_of(value._function), value._backend, frozenset(value._static)
    if type(value) is tuple:
        return tuple(map(_made_of, value))
    if type(value) is functools.partial and not value.keywords:
        return functools.partial, _made_of((value.func, *value.args))
    is_plain = type(value) is types.FunctionType and not (
        value.__defaults__ or value.__kwdefaults__
    )
    if is_plain or isinstance(value, (*trees.ATOMS, float, types.MethodType)):
        return trees.static_key(value)
    return trees.Identity(value)


class Compiled:
    """A function that compiles on its first call with arrays, and composes when given tensors.

    It takes its name and signature from `like`, and if that is compiled, its settings as well.
    """

    _backend: str | None
    _static: set[int]

    def __init__(
        self,
        function: Callable[..., Any],
        like: Any = None,
        backend: str | None = None,
        static_argnums: int | Sequence[int] = (),
        same_arguments: bool = True,
    ) -> None:
        like = function if like is None else like
        if not callable(like):
            raise DerivantError(
                f"Expected a function, but got a {type(like).__name__}.",
                "Transform the function and then call it, as in dv.grad(f)(x).",
            )
        static = {static_argnums} if isinstance(static_argnums, int) else set(static_argnums)
        if isinstance(like, Compiled):
            backend = backend or like._backend
            static |= like._static if same_arguments else set()
        if same_arguments:
            functools.update_wrapper(self, like, updated=())
        self._recipe = (function, like, backend, tuple(static), same_arguments)
        self._function, self._backend, self._static = function, backend, static
        self._to_result: Callable[..., Any] = mismatch
        self._last: Specialisation | None = None
        self._programs = programs.Programs()
        self._lock = threading.RLock()

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if not (kwargs or running or collectors or nans.watchers or memory.providers):
            if out is None and (result := self._to_result(*args)) is not NotImplemented:
                return result
            if (last := self._last) and (arrays := last.to_arrays(*args)) is not NotImplemented:
                return last.run(arrays, out)
        leaves, form = self._flatten(args, kwargs)
        if (running and tracing.current()) or any(map(_is_traced, leaves)):
            return self._inline(leaves, form, out)
        if collectors:
            with span(self._label, "function", self):
                return self._run(leaves, form, out)
        return self._run(leaves, form, out)

    @functools.cached_property
    def _label(self) -> str:
        """What a profile calls it, such as grad(energy)."""
        function, like = self._recipe[:2]
        name = like._label if isinstance(like, Compiled) else getattr(like, "__name__", "compiled")
        if function is not like and isinstance(function, functools.partial):
            return f"{getattr(function.func, '__name__', '').strip('_')}({name})"
        return name

    def _run(self, leaves: list, form: trees.Structure, out: Any) -> Any:
        if _has_remote(leaves):
            return _submission().call(self, leaves, form, out)
        arrays = [*map(clean, leaves)]
        found = self._specialise(form, leaves, arrays)
        self._last, self._to_result = found, found.to_result
        arrays = [arrays[k] for k in found.free]
        if nans.watchers:
            nans.inspect(found.program, arrays)
        return found.run(arrays, out)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that these arguments would run: its kernels, source and workspace."""
        leaves, form = self._flatten(args, kwargs)
        if _has_remote(leaves):
            return _submission().specialise(self, leaves, form)[0].explained
        return self._specialise(form, leaves, [*map(clean, leaves)]).explained

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start a call, and return a handle with `done()`, `result()` and `on_device()`."""
        leaves, form = self._flatten(args, kwargs)
        if (running and tracing.current()) or any(map(_is_traced, leaves)):
            raise DerivantError("submit is for calls on arrays.", "While tracing, just call it.")
        return _submission().submit(self, leaves, form)

    def _flatten(self, args: tuple, kwargs: dict) -> tuple[list, trees.Structure]:
        if self._static:
            static = {k + len(args) * (k < 0) for k in self._static}
            args = tuple(_static(x) if k in static else x for k, x in enumerate(args))
            if kwargs:
                names = {x for k, x in enumerate(inspect.signature(self).parameters) if k in static}
                kwargs = {name: _static(x) if name in names else x for name, x in kwargs.items()}
        return trees.flatten((args, kwargs))

    def _inline(self, leaves: list, form: trees.Structure, out: Any) -> Any:
        if out is not None:
            raise DerivantError("out= is for calls on arrays.", "While tracing, assign the result.")
        args, kwargs = trees.unflatten(form, map(_fresh, leaves), tracing.stand_in)
        outputs, form = tracing.results(
            tracing.call(self._function, *args, **kwargs), self._function
        )
        return trees.unflatten(form, outputs, tracing.stand_in)

    def _specialise(self, form: trees.Structure, leaves: list, arrays: list) -> Specialisation:
        kinds = [
            type(x) if type(x) in (float, int) else (y.shape, y.dtype)
            for x, y in zip(leaves, arrays)
        ]
        signature: Any = (form, *kinds)
        if found := self._programs.find(signature, arrays):
            return found
        # Solvers pass the time now as a Python float and now as a NumPy one.
        alike: Any = (form, *[float if kind == ((), np.float64) else kind for kind in kinds])
        if (found := self._programs.find(alike, arrays)) and found.is_double:
            return found
        with self._lock:
            own, shared = self._programs, programs.shared(_made_of(self))
            if not (found := own.find(signature, arrays) or shared.find(signature, arrays)):
                pinned = own.pinned.get(signature) or shared.pinned.get(signature, [])
                found = Specialisation(self._function, form, leaves, arrays, pinned, self._backend)
                shared.add(signature, arrays, found)
            own.add(signature, arrays, found)
            return found

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', 'function')}>"

    def __reduce__(self) -> str | tuple:
        module = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        if getattr(module, getattr(self, "__qualname__", ""), None) is self:
            return self.__qualname__
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self._recipe),)


def recent(function: Callable[..., Any], like: Any) -> Compiled:
    """`function` compiled: if it can be, the very object of last time, which is fastest to call."""
    shared = programs.shared(_made_of(function))
    shared.caller = shared.caller or Compiled(function, like, same_arguments=False)
    return shared.caller


def _unpickled(recipe: bytes) -> Compiled:
    return Compiled(*pickle.loads(recipe))


def _submission() -> Any:
    return importlib.import_module("derivant.calling.submission")


def _has_remote(leaves: list) -> bool:
    return any([type(x) is not np.ndarray and trees.is_remote(x) for x in leaves])


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) or (type(leaf) is list and holds_tensor(leaf))


def _static(value: Any) -> Any:
    return value if _is_traced(value) else trees.Static(value)
