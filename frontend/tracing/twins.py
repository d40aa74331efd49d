"""Stand-ins for the user's functions, modules, classes and objects."""

import abc
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from derivant.arrays import frames
from derivant.tracing import arms, guards, libraries, merged_loops, ownership, raw_reads, sources
from derivant.tracing.array_subclasses import Subclassed
from derivant.tracing.branch_syntax import LOOPS, RUNTIME
from derivant.tracing.guards import Guard
from derivant.tracing.mirrors import MISSING, AttributeMirror, Mirror, SlotMirror, watched_dict
from derivant.tracing.trace import Trace
from derivant.tracing.wrappers import asked

# Methods of paths and dates that read a file or the clock. Code that calls one is always retraced.
_ASK_THE_WORLD = {"read_text", "read_bytes", "now", "utcnow", "today"}
_BUILTIN_CLASSES = {kind.__name__: kind for kind in (float, int, bool, complex, dict, object)}
# These methods of `SimpleNamespace` read all its attributes, in C.
_NAMESPACE_READERS = ("__eq__", "__ne__", "__repr__", "__replace__")
_KEPT_METHODS = {"__init_subclass__", "__getattribute__", "__del__"}


class Namespace(watched_dict(dict)):  # type: ignore[misc]
    """The globals of copied functions."""

    __new__ = dict.__new__  # type: ignore[assignment]

    def __init__(self, trace: Trace, real: dict) -> None:
        self.mirror = Mirror(trace, real, self)
        self.mirror.before.pop("__builtins__", None)
        self.mirror.hand("__builtins__", libraries.builtins_for(trace))

    def __getitem__(self, name: str) -> Any:
        if name in (RUNTIME, LOOPS):
            return arms if name == RUNTIME else merged_loops
        if self.mirror.trace.is_over and name != "__builtins__":  # a function that outlived it
            return self.mirror.real[name]
        if name in ("eval", "exec"):  # these read the dict's storage directly
            self.mirror.load_all()
        if name == "__builtins__":
            return self.get(name)
        is_builtin = name in _BUILTIN_CLASSES and name not in self
        value = _BUILTIN_CLASSES[name] if is_builtin else super().__getitem__(name)
        return libraries.as_loaded(self.mirror.trace, value, sys._getframe(1))

    def get(self, name: str, default: Any = None) -> Any:
        return dict.get(self, name, default) if name[:2] == "__" else super().get(name, default)


def of_module(trace: Trace, module: types.ModuleType) -> Any:
    namespace = trace.once(vars(module), Namespace, "globals")

    class Module(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            return namespace[name] if name in namespace else trace.stand_in(getattr(module, name))

        __dict__ = property(lambda _: namespace)  # type: ignore[assignment]

        def __setattr__(self, name: str, value: Any) -> None:
            namespace[name] = value

    return Module(module.__name__)


def _of_cell(trace: Trace, cell: types.CellType) -> types.CellType:
    mirror = trace.once(cell, lambda *_: SlotMirror(trace, cell, types.CellType(), "cell_contents"))
    trace.later(mirror.load, "cell_contents")
    return trace.once(cell, lambda *_: mirror.twin, "cell")


def _prepare(trace: Trace, scope: Namespace, code: types.CodeType) -> None:
    for part in ownership.codes_in(code):
        is_named = not _ASK_THE_WORLD.isdisjoint(part.co_names)
        if is_named and (asking := _ASK_THE_WORLD & frames.methods_called(part)):
            trace.path.distrust(f"it may call {min(asking)}")
        trace.path.has_handlers |= bool(frames.handled_ranges(part))
        if not part.co_flags & inspect.CO_OPTIMIZED:  # a class body reads the dict's storage
            for name in part.co_names:
                trace.later(scope.mirror.load, name)


def of_function(trace: Trace, function: types.FunctionType) -> Callable[..., Any]:
    """A copy that reads its globals, closure and defaults through mirrors."""
    scope, code = function.__globals__, function.__code__
    if isinstance(scope, Namespace):
        if scope.mirror.trace is trace:
            return function
        scope = scope.mirror.real
    if ownership.is_users(scope):
        scope = trace.once(scope, Namespace, "globals")
        _prepare(trace, scope, code)
        code = sources.with_merged_branches(code) if trace.merges else code
    elif not ownership.wraps_users(function):
        return function
    cells = [
        # super() must go on from the real class, after which come the twins of its bases.
        cell if name == "__class__" else _of_cell(trace, cell)
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    ]
    copy = types.FunctionType(code, scope, function.__name__, None, tuple(cells))
    copy.__qualname__, copy.__annotate__ = function.__qualname__, function.__annotate__
    trace.guards.append(Guard("{0}.__code__ is {1}", (function, function.__code__)))
    for name in ("__defaults__", "__kwdefaults__"):
        if getattr(function, name):
            trace.later(SlotMirror(trace, function, copy, name).load, name)
    attributes = AttributeMirror(trace, function, vars(copy))
    for name in vars(function):
        trace.later(attributes.load, name)
    trace.later(_read_keyword_defaults, copy)
    return copy


def _read_keyword_defaults(function: types.FunctionType) -> None:
    # A call reads them without going through the methods of a dict.
    len(function.__kwdefaults__ or ())


class _ClassAttribute:
    """Stands in a twin class for what the real class holds under a name."""

    def __init__(self, mirror: Mirror, name: str) -> None:
        self.mirror, self.name = mirror, name

    @property
    def _value(self) -> Any:
        self.mirror.load(self.name)
        return self.mirror.copy[self.name]

    def __get__(self, instance: Any, owner: type) -> Any:
        bind = getattr(type(self._value), "__get__", None)
        return bind(self._value, instance, owner) if bind else self._value


class _DataAttribute(_ClassAttribute):
    def __set__(self, instance: Any, value: Any) -> None:
        self._value.__set__(instance, value)


class _ClassMirror(AttributeMirror):
    twin: type

    def real_items(self) -> Iterable[tuple[Any, Any]]:
        return [item for item in vars(self.real).items() if _is_mirrored(*item)]

    def put(self, key: Any, value: Any) -> None:
        delattr(self.real, key) if value is MISSING else setattr(self.real, key, value)

    def current(self) -> dict:
        own = {k: v for k, v in vars(self.twin).items() if not isinstance(v, _ClassAttribute)}
        return self.copy | {k: v for k, v in own.items() if _is_mirrored(k, v) and k[:2] != "__"}


def _is_mirrored(name: str, value: Any) -> bool:
    if name[:2] == name[-2:] == "__":
        function = value.__func__ if type(value) in (staticmethod, classmethod) else value
        return type(function) is types.FunctionType and name not in _KEPT_METHODS
    kind = type(value)
    is_field = hasattr(kind, "__set__") and ownership.is_native(kind) and kind is not property
    return not is_field and name not in ("_abc_impl", "_stands_for", "_is_protocol", "_fields")


def has_twin(kind: type) -> bool:
    """Whether a subclass can stand in for the class: its state must all be in attributes."""
    is_record = kind.__name__ in ("SimpleNamespace", "Namespace")
    meta = type(kind)
    return (
        (is_record or ownership.is_users_class(kind))
        and (meta.__module__ in (type.__module__, abc.__name__, "typing") or has_twin(meta))
        and ownership.native_base(kind) in (object, tuple, type, types.SimpleNamespace)
    )


def is_array_subclass(kind: type) -> bool:
    return issubclass(kind, np.ndarray) and ownership.is_users_class(kind)


def of_array(trace: Trace, real: np.ndarray) -> Any:
    """An instance of a subclass of `ndarray`, over a constant tensor."""
    trace.guards.append(guards.of_array(plain := np.asarray(real)))
    twin = trace.once(type(real), of_class)._over(libraries.lift(plain, is_outside=True))
    trace.later(Mirror.load_all, AttributeMirror(trace, real, vars(twin)))
    return twin


def _real_subclasses(kind: type) -> list[type]:
    found: list[type] = type.__subclasses__(kind)
    return [x for x in found if "_stands_for" not in vars(x)]


def of_class(trace: Trace, kind: type) -> type:
    """A subclass whose methods are copies, and which reports the attributes that are read."""
    mirror = _ClassMirror(trace, kind, {})

    has_own_look_up = isinstance(kind.__getattribute__, types.FunctionType)

    def __getattribute__(self: Any, name: str) -> Any:
        if attributes := trace.attributes.get(id(self)):
            if name in ("__dict__", "__reduce_ex__", "__getstate__"):
                attributes.load_all()
            elif name[:2] != "__" or attributes.has(name):
                attributes.load(name)
        inherited: Any = kind.__getattribute__
        return (trace.stand_in(inherited) if has_own_look_up else inherited)(self, name)

    members: dict[str, Any] = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__slots__": (),
        "__hash__": kind.__hash__,
        "__getattribute__": __getattribute__,
        "__del__": lambda self: None,
        "__subclasses__": lambda: [*asked(trace, lambda: tuple(_real_subclasses(kind)))],
        "_stands_for": kind,
    }
    if kind is types.SimpleNamespace:
        members |= {x: raw_reads.reporting(trace, vars(kind)[x]) for x in _NAMESPACE_READERS}
    for name, value in mirror.before.items():
        descriptor = _DataAttribute if hasattr(type(value), "__set__") else _ClassAttribute
        members[name] = descriptor(mirror, name)
    # An empty first base keeps the user's __init_subclass__ from running for the twin.
    quiet = type("Quiet", (), {"__slots__": (), "__init_subclass__": lambda _: None})
    bases = [trace.once(base, of_class) for base in kind.__bases__ if has_twin(base)]
    if issubclass(kind, np.ndarray):
        del members["__getattribute__"], members["__slots__"]
        own = [x for x in kind.__bases__ if has_twin(x) or is_array_subclass(x)]
        bases = [trace.once(base, of_class) for base in own]
        bases += [] if any(map(is_array_subclass, own)) else [Subclassed]
    else:
        bases = [kind, *bases]
    meta: Any = trace.once(type(kind), of_class) if has_twin(type(kind)) else type(kind)
    # The user's metaclass does not run either.
    create: Any = abc.ABCMeta.__new__ if issubclass(meta, abc.ABCMeta) else type.__new__
    mirror.twin = create(meta, kind.__name__, (quiet, *bases), members)
    type.__setattr__(mirror.twin, "__abstractmethods__", vars(kind).get("__abstractmethods__", ()))
    if not ownership.is_native(kind):
        # Guard against a new class attribute, which could hide an inherited one. It comes last.
        names = vars(kind)
        values = names, len(names), next(reversed(names))
        trace.guards.append(Guard("len({0}) == {1} and next(reversed({0})) == {2}", values))
    return mirror.twin


def of_object(trace: Trace, real: Any, kind: type) -> Any:
    base: Any = ownership.native_base(kind)
    items = [map(trace.stand_in, tuple.__iter__(real))] if base is tuple else []
    twin = base.__new__(trace.once(kind, of_class), *items)
    trace.guards.append(Guard("type({0}) is {1}", (real, type(real))))
    if kind.__dictoffset__:
        trace.attributes[id(twin)] = AttributeMirror(trace, real, vars(twin))
    for owner in kind.__mro__:
        for name, member in vars(owner).items():
            if isinstance(member, types.MemberDescriptorType) and name[:2] != "__":
                trace.later(SlotMirror(trace, real, twin, name).load, name)
    return twin
