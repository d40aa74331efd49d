"""The callable that every transform returns: it traces, compiles, caches and calls."""

import copy
import functools
import importlib
import inspect
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from derivant import tracing, trees
from derivant.backends import Program
from derivant.calling import nans, programs
from derivant.calling.arguments import clean, container
from derivant.calling.shortcuts import Shortcuts
from derivant.calling.specialisation import Specialisation
from derivant.calling.traced import Traced
from derivant.expressions.detours import detours
from derivant.expressions.errors import DerivantError
from derivant.expressions.timing import collectors, span
from derivant.tensor import Tensor, as_tensor, holds_tensor
from derivant.tracing.trace import Concessions
lazy from derivant.backends.native.binding import Route, binding

_FEW_PATHS = 3
_UNWATCHED = nullcontext()
# What a compiled function looks up in the one that it stands for, besides public attributes.
_BORROWED = frozenset({"__name__", "__qualname__", "__annotate__", "__type_params__"})


def _fresh(leaf: Any) -> Any:
    """A handle that the function may write to without changing its caller's value."""
    if isinstance(leaf, int | float | np.generic):
        return leaf
    return as_tensor(leaf).as_list() if type(leaf) is list else copy.copy(as_tensor(leaf))


# Does something with a specialisation. If told to check its path, it may give NotImplemented.
type _Use = Callable[[Specialisation, bool], Any]


def _call(arrays: list, out: Any, found: Specialisation, checks_path: bool) -> Any:
    if checks_path and (nans.watchers or out is not None):  # these must not see a wrong path
        if _probe(arrays, found, True) is NotImplemented:
            return NotImplemented
        checks_path = False
    arrays = [arrays[k] for k in found.free]
    if nans.watchers:
        nans.inspect(found.program, arrays)
    return found.run(arrays, out, checks_path)


def _probe(arrays: list, found: Specialisation, checks_path: bool) -> Any:
    if not found.may_diverge:
        return None
    return found.run([arrays[k].copy() for k in found.free], None, checks_path)


def _tentatively(use: _Use, found: Specialisation) -> Any:
    try:
        return use(found, True)
    except Exception:
        if not found.may_diverge:
            raise
        return NotImplemented  # a new trace raises it, if Python would


class Compiled:
    """A function that compiles on its first call with arrays, and composes when given tensors.

    It takes its name and signature from `like`, and if that is compiled, its settings as well.
    The arguments in `points` are differentiated by, so their dataclasses hold run-time values.
    """

    # Python finds `__call__` in this slot, so a call goes straight to whatever is fastest by now.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    _covers = False
    _last: Specialisation | None = None
    _shared: programs.Programs | None = None

    def __init__(
        self,
        function: Callable[..., Any],
        like: Any = None,
        backend: str | None = None,
        static_argnums: int | Sequence[int] = (),
        same_arguments: bool = True,
        points: int | Sequence[int] = (),
    ) -> None:
        like = function if like is None else like
        if not callable(like):
            raise DerivantError(
                f"Expected a function, but got a {type(like).__name__}.",
                "Transform the function and then call it, as in dv.grad(f)(x).",
            )
        static = (static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums)
        self._points: set[int] = {points} if isinstance(points, int) else set(points)
        self._origin: Any = like  # the user's function, under all transforms
        if isinstance(like, Compiled):
            backend, self._origin = backend or like._backend, like._origin
            if same_arguments:
                static += like._static
                self._points |= like._points
        if same_arguments:
            self.__doc__, self.__wrapped__ = like.__doc__, like
            self.__module__ = getattr(like, "__module__", __name__)
        self._recipe = (function, like, backend, static, same_arguments, points)
        self._function, self._like, self._same_arguments = function, like, same_arguments
        self._backend: str | None = backend
        self._static: tuple[int, ...] = static
        # By process, since a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.RLock] = {}
        self.__call__ = self._call_first

    @functools.cached_property
    def _programs(self) -> programs.Programs:
        return programs.Programs()

    @functools.cached_property
    def _records(self) -> dict[int, Hashable]:
        """The first dataclass that came at each position."""
        return {}

    def _compiled_from(self) -> tuple:
        """All that decides its programs, besides the arguments and the captures."""
        return self._function, self._backend, self._covers, *self._static

    def _call_first(self, /, *args: Any, **kwargs: Any) -> Any:
        """A function that is made anew for each call takes the shortcuts of those before it."""
        if detours or self._shared:
            return self._call_by_shortcuts(*args, **kwargs)
        shared = self._shared = programs.shared(self._compiled_from(), self._origin)
        for shortcut in shared.shortcuts:
            if (result := shortcut(*args, **kwargs)) is not NotImplemented:
                return result
        result = self._call_fully(*args, **kwargs)
        if self._last:
            shared.prefer(self._last.shortcuts)
        return result

    def _call_by_shortcuts(self, /, *args: Any, **kwargs: Any) -> Any:
        for shortcut in () if detours else self._programs.shortcuts:
            if (result := shortcut(*args, **kwargs)) is not NotImplemented:
                return result
        return self._call_fully(*args, **kwargs)

    def _prefer(self, shortcuts: Shortcuts) -> None:
        """Have the next call try these shortcuts first."""
        own = self._programs
        if not own.prefer(shortcuts):
            return
        if own.bare or any(x.direct for x in own.preferred):
            routes = [*own.bare, *map(Route, own.shortcuts)]
            self.__call__ = binding().gate(routes, self._call_fully, detours)
        else:
            self.__call__ = self._call_by_shortcuts

    def _call_fully(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        leaves, form = self._flatten(args, kwargs)
        if tracing.current() or any(map(_is_traced, leaves)):
            return self._inline(leaves, form, out)
        if changing := self._changing_records(args):
            self._points |= changing
            try:
                return self(*args, out=out, **kwargs)
            except Exception:  # It may need the fields as constants.
                self._points -= changing
        if _has_remote(leaves):
            with self._span():
                return _submission().call(self, leaves, form, out)
        return self._run(leaves, form, out)[1]

    def _changing_records(self, args: tuple) -> set[int]:
        """The positions where a second dataclass has come, whose fields had better be inputs."""
        found = set()
        for k, x in enumerate(args):
            if trees.is_record(type(x)) and k not in self._points and x.__dataclass_params__.eq:
                first = self._records.setdefault(k, key := trees.static_key(x))
                if first is not None and first != key and self._last and self._last.only_computes:
                    found.add(k)
                    self._records[k] = None
        return found

    @functools.cached_property
    def _label(self) -> str:
        """What a profile calls it, such as grad(energy)."""
        function, like = self._function, self._like
        name = like._label if isinstance(like, Compiled) else getattr(like, "__name__", "compiled")
        if function is not like and isinstance(function, functools.partial):
            return f"{getattr(function.func, '__name__', '').strip('_')}({name})"
        return name

    def _span(self) -> AbstractContextManager:
        return span(self._label, "function", self) if collectors else _UNWATCHED

    def _run(self, leaves: list, form: trees.Structure, out: Any) -> tuple[Specialisation, Any]:
        with self._span():
            arrays = [*map(clean, leaves)]
            use = functools.partial(_call, arrays, out)
            found, result = self._select(form, leaves, arrays, use)
        self._last = found
        self._prefer(found.shortcuts)
        return found, result

    def _served(self, args: tuple) -> tuple[Specialisation, Any]:
        """The result of a call on arrays, after the specialisation that gave it."""
        for ways in () if detours else self._programs.preferred:
            for shortcut in (ways.direct, ways.general):
                if shortcut and (result := shortcut(*args)) is not NotImplemented:
                    return ways.owner, result
        leaves, form = self._flatten(args, {})
        if _has_remote(leaves):
            return self._specialised(args, {}), self(*args)
        return self._run(leaves, form, None)

    def _specialised(self, args: tuple, kwargs: dict) -> Specialisation:
        known = [self._last, *[x.owner for x in self._programs.preferred if not x.on_device]]
        for found in () if detours else filter(None, known):
            if not found.may_diverge and found.to_arrays(*args, **kwargs) is not NotImplemented:
                return found
        leaves, form = self._flatten(args, kwargs)
        if _has_remote(leaves):
            return _submission().specialise(self, leaves, form)[0]
        arrays = [*map(clean, leaves)]
        found, _ = self._select(form, leaves, arrays, functools.partial(_probe, arrays))
        self._last = found
        return found

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that these arguments would run: its kernels, source and workspace."""
        return self._specialised(args, kwargs).built.explained

    def whole_program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The same, if it serves all arguments of these shapes with no help from Python."""
        whole = Compiled(*self._recipe)
        whole._covers = True
        found = whole._specialised(args, kwargs)
        found.require_whole("An export")
        return found.built.explained

    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start a call, and return a handle with `done()`, `result()` and `on_device()`."""
        leaves, form = self._flatten(args, kwargs)
        if tracing.current() or any(map(_is_traced, leaves)):
            raise DerivantError("submit is for calls on arrays.", "While tracing, just call it.")
        return _submission().submit(self, leaves, form)

    def _flatten(self, args: tuple, kwargs: dict) -> tuple[list, trees.Structure]:
        if self._static:
            static = {k + len(args) * (k < 0) for k in self._static}
            args = tuple(_static(x) if k in static else x for k, x in enumerate(args))
            if kwargs:
                names = {x for k, x in enumerate(inspect.signature(self).parameters) if k in static}
                kwargs = {name: _static(x) if name in names else x for name, x in kwargs.items()}
        if self._points:
            points = {k + len(args) * (k < 0) for k in self._points}
            args = tuple([trees.Point(x) if k in points else x for k, x in enumerate(args)])
        return trees.flatten((args, kwargs))

    def _inline(self, leaves: list, form: trees.Structure, out: Any) -> Any:
        if out is not None:
            raise DerivantError("out= is for calls on arrays.", "While tracing, assign the result.")
        args, kwargs = trees.unflatten(form, map(_fresh, leaves), tracing.stand_in)
        outputs, form = tracing.results(
            tracing.call(self._function, *args, **kwargs), self._function
        )
        return trees.unflatten(form, outputs, tracing.stand_in)

    def _select(
        self, form: trees.Structure, leaves: list, arrays: list, use: _Use
    ) -> tuple[Specialisation, Any]:
        """The specialisation that suits a call, and what `use` makes of it."""
        kinds = [
            type(x) if type(x) in (float, int) else (y.shape, y.dtype, container(x, y))
            for x, y in zip(leaves, arrays)
        ]
        signature: Any = (form, *kinds)
        own, tried = self._programs, set[Specialisation]()

        def first_of(versions: Iterable[Specialisation]) -> tuple[Specialisation, Any] | None:
            for found in versions:
                if found not in tried and found.holds():
                    tried.add(found)
                    if (result := _tentatively(use, found)) is not NotImplemented:
                        return found, result
            return None

        if chosen := first_of(own.versions(signature, arrays)):
            return chosen
        # Solvers pass the time now as a Python float and now as a NumPy one.
        alike: Any = (form, *[float if x == ((), np.float64, None) else x for x in kinds])
        if chosen := first_of(x for x in own.versions(alike, arrays) if x.is_double):
            return chosen
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            shared = self._shared = programs.shared(
                self._compiled_from(), self._origin, self._shared
            )
            known = [*own.versions(signature, arrays), *shared.versions(signature, arrays)]
            if chosen := first_of(known):
                own.add(signature, arrays, chosen[0])
                return chosen
            pinned = own.pinned.get(signature) or shared.pinned.get(signature, [])
            # A `for` loop that keeps ending at another pass is unrolled to its end.
            unrolls = sum(bool(x.assumed) for x in {*known}) >= _FEW_PATHS
            # What the last trace needed, this one most likely needs too.
            last = known[0].granted if known else Concessions()
            granted = copy.replace(
                last,
                may_merge=True,
                unrolls=unrolls,
                covers=self._covers or last.covers,
                apart=set(last.apart),
            )
            traced = Traced(self._function, form, leaves, arrays, pinned, granted)
            found = self._compile(traced, signature, arrays, [own, shared])
        try:
            return found, use(found, False)
        except Exception:
            traced.raise_unmet()
            if not traced.has_merged:
                raise
        # A library may have refused the values of an arm that is not taken.
        traced = Traced(
            self._function, form, leaves, arrays, pinned, copy.replace(granted, may_merge=False)
        )
        found = self._compile(traced, signature, arrays, [own, shared])
        return found, use(found, False)

    def _compile(
        self, traced: Traced, signature: Hashable, arrays: list, caches: list[programs.Programs]
    ) -> Specialisation:
        for cache in caches:
            cache.pin(signature, traced.pinned)
        known = {x: None for cache in caches for x in cache.versions(signature, arrays)}
        is_crowded = sum(x.is_one_of_many() for x in known) >= programs.MAX_PATHS
        found = Specialisation(traced, self._backend, list(known), is_crowded)
        for cache in caches:
            cache.add(signature, arrays, found)
        return found

    def __getattr__(self, name: str) -> Any:
        """Such as its name, or the `terminal` of an event of solve_ivp."""
        is_borrowed = name in _BORROWED or not name.startswith("_")
        if is_borrowed and self._same_arguments:
            return getattr(self._like, name)
        if name == "__signature__" and not self._same_arguments:
            return inspect.signature(self._call_fully)
        raise AttributeError(f"a compiled function has no attribute {name!r}")

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', 'function')}>"

    def __reduce__(self) -> str | tuple:
        module = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        if getattr(module, getattr(self, "__qualname__", ""), None) is self:
            return self.__qualname__
        import cloudpickle

        attributes = {name: x for name, x in vars(self).items() if not name.startswith("_")}
        return _unpickled, (cloudpickle.dumps(self._recipe),), attributes


def recent(product: Callable[..., Any], f: Any, option: Any) -> Compiled:
    """`partial(product, f, option)` compiled: if it can be, the very object of last time."""
    shared = programs.shared((id(product), f, option), f)
    shared.caller = shared.caller or Compiled(
        functools.partial(product, f, option), f, same_arguments=False, points=range(2)
    )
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
