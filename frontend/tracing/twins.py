"""Stand-ins for the user's functions, modules, classes and objects."""

import abc
import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from derivant.tracing import libraries, ownership
from derivant.tracing.guards import Guard
from derivant.tracing.mirrors import (
    MISSING,
    AttributeMirror,
    Mirror,
    SlotMirror,
    watched_dict,
)

if TYPE_CHECKING:
    from derivant.tracing.trace import Trace

_HEAP_TYPE = 1 << 9
_KEPT_METHODS = {"__new__", "__init_subclass__", "__class_getitem__", "__getattribute__", "__del__"}


class Namespace(watched_dict(dict)):  # type: ignore[misc]
    """The globals of copied functions."""

    def __init__(self, trace: Trace, real: dict) -> None:
        self.mirror = Mirror(trace, real, self)
        self.mirror.before.pop("__builtins__", None)
        self.mirror.hand("__builtins__", libraries.builtins_for(trace.stand_in, trace.original))

    def __getitem__(self, name: str) -> Any:
        if self.mirror.trace.is_over and name != "__builtins__":  # a function that outlived it
            return self.mirror.real[name]
        if name in ("eval", "exec"):  # these read the dict's storage directly
            self.mirror.load_all()
        return self.get(name) if name == "__builtins__" else super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        return dict.get(self, name, default) if name[:2] == "__" else super().get(name, default)


def of_module(trace: Trace, module: types.ModuleType) -> Any:
    namespace = trace.once(vars(module), Namespace, "globals")

    class Module(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            return namespace[name] if name in namespace else trace.stand_in(getattr(module, name))

        def __setattr__(self, name: str, value: Any) -> None:
            namespace[name] = value

    return Module(module.__name__)


def _of_cell(trace: Trace, cell: types.CellType) -> types.CellType:
    mirror = trace.once(cell, lambda *_: SlotMirror(trace, cell, types.CellType(), "cell_contents"))
    trace.later(mirror.load, "cell_contents")
    return mirror.twin


def of_function(trace: Trace, function: types.FunctionType) -> Callable[..., Any]:
    """A copy that reads its globals, closure and defaults through mirrors."""
    scope, code = function.__globals__, function.__code__
    if isinstance(scope, Namespace):
        if scope.mirror.trace is trace:
            return function
        scope = scope.mirror.real
    if ownership.is_users(scope):
        scope = trace.once(scope, Namespace, "globals")
    elif not ownership.wraps_users(function):
        return function
    cells = [
        # super() must go on from the real class, after which come the twins of its bases.
        cell if name == "__class__" else _of_cell(trace, cell)
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    ]
    copy = types.FunctionType(code, scope, function.__name__, None, tuple(cells))
    copy.__qualname__ = function.__qualname__
    trace.guards.append(Guard("{0}.__code__ is {1}", (function, code)))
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
        for kind in owner.__mro__:  # a class on the way here could gain the name
            if (mirror := self.mirror.trace.attributes.get(id(kind))) is self.mirror:
                break
            if mirror and self.name not in vars(mirror.real):
                mirror.load(self.name)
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

    def current(self) -> Mapping:
        own = {k: v for k, v in vars(self.twin).items() if not isinstance(v, _ClassAttribute)}
        return self.copy | {k: v for k, v in own.items() if _is_mirrored(k, v) and k[:2] != "__"}


def _is_mirrored(name: str, value: Any) -> bool:
    if name[:2] == name[-2:] == "__":
        return isinstance(value, types.FunctionType) and name not in _KEPT_METHODS
    is_field = hasattr(value, "__set__") and not type(value).__flags__ & _HEAP_TYPE
    is_field = (is_field or type(value).__name__ == "_tuplegetter") and type(value) is not property
    return not is_field and name not in ("_abc_impl", "_stands_for", "_is_protocol", "_fields")


def _native_base(kind: type) -> type:
    return next(base for base in kind.__mro__ if not base.__flags__ & _HEAP_TYPE)


def has_twin(kind: type) -> bool:
    """Whether a subclass can stand in for the class: its state must all be in attributes."""
    is_record = kind.__name__ in ("SimpleNamespace", "Namespace")
    return (
        (is_record or ownership.is_users_class(kind))
        and type(kind).__module__ in (type.__module__, abc.__name__, "typing")
        and _native_base(kind) in (object, tuple, types.SimpleNamespace)
    )


def of_class(trace: Trace, kind: type) -> type:
    """A subclass whose methods are copies, and which reports the attributes that are read."""
    mirror = _ClassMirror(trace, kind, {})

    def __getattribute__(self: Any, name: str) -> Any:
        if attributes := trace.attributes.get(id(self)):
            if name in ("__dict__", "__reduce_ex__", "__getstate__"):
                attributes.load_all()
            elif name[:2] != "__":
                attributes.load(name)
        return kind.__getattribute__(self, name)  # type: ignore[call-arg]

    members: dict[str, Any] = {
        "__module__": kind.__module__,
        "__qualname__": kind.__qualname__,
        "__slots__": (),
        "__hash__": kind.__hash__,
        "__getattribute__": __getattribute__,
        "__del__": lambda self: None,
        "_stands_for": kind,
    }
    for name, value in mirror.before.items():
        descriptor = _DataAttribute if hasattr(value, "__set__") else _ClassAttribute
        members[name] = descriptor(mirror, name)
    # A first base keeps the user's __init_subclass__ from hearing of the twin.
    quiet = type("Quiet", (), {"__slots__": (), "__init_subclass__": lambda _: None})
    bases = [trace.once(base, of_class) for base in kind.__bases__ if has_twin(base)]
    mirror.twin = type(kind)(kind.__name__, (quiet, kind, *bases), members)
    mirror.twin.__abstractmethods__ = getattr(kind, "__abstractmethods__", frozenset())  # type: ignore[attr-defined]
    trace.attributes[id(mirror.twin)] = mirror
    return mirror.twin


def of_object(trace: Trace, real: Any, kind: type) -> Any:
    base: Any = _native_base(kind)
    items = [map(trace.stand_in, tuple.__iter__(real))] if base is tuple else []
    twin = base.__new__(trace.once(kind, of_class), *items)
    if kind.__dictoffset__:
        trace.attributes[id(twin)] = AttributeMirror(trace, real, vars(twin))
    for owner in kind.__mro__:
        for name, member in vars(owner).items():
            if isinstance(member, types.MemberDescriptorType) and name[:2] != "__":
                trace.later(SlotMirror(trace, real, twin, name).load, name)
    return twin


def of_wrapper(trace: Trace, wrapper: Any) -> Any:
    """The stand-in of one of Python's own ways to hold a function, or None if it is not one."""
    inner = trace.stand_in
    match wrapper:
        case types.MethodType():
            return types.MethodType(inner(wrapper.__func__), inner(wrapper.__self__))
        case functools.partial() | functools.partialmethod():
            function, args, keywords = inner((wrapper.func, wrapper.args, wrapper.keywords))
            return type(wrapper)(function, *args, **keywords)
        case staticmethod() | classmethod():
            return type(wrapper)(inner(wrapper.__func__))
        case property():
            return property(inner(wrapper.fget), inner(wrapper.fset), inner(wrapper.fdel))
        case functools.cached_property():
            copy = functools.cached_property(inner(wrapper.func))
            copy.attrname = wrapper.attrname
            return copy
        case functools._lru_cache_wrapper():
            return lambda *args, **kwargs: inner(wrapper(*map(trace.original, args), **kwargs))
        case types.BuiltinMethodType() | types.MethodWrapperType():
            if isinstance(wrapper.__self__, types.ModuleType | type | None):
                return wrapper
            return getattr(inner(wrapper.__self__), wrapper.__name__)
    return None
