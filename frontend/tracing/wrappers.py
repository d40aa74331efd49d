"""Stand-ins for Python's own ways to hold a function."""

import functools
import types
from collections.abc import Callable
from typing import Any

from derivant.tensor import holds_tensor
from derivant.tracing import guards, scalars
from derivant.tracing.ownership import package_of
from derivant.tracing.trace import Trace

_OF_FUNCTOOLS = {"cache_parameters", "register", "dispatch", "registry", "_clear_cache"}


def asked(trace: Trace, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The stand-in of what a cheap look-up gives, which each call then repeats."""
    args = tuple(map(trace.original, args))
    kwargs = {name: trace.original(value) for name, value in kwargs.items()}
    answer = function(*args, **kwargs)
    trace.guards.append(guards.holding("{0}(*{1}, **{2})", (function, args, kwargs), answer))
    return trace.stand_in(answer)


def _with_attributes(trace: Trace, copy: Any, real: Any) -> Any:
    """The copy, with guarded stand-ins of the attributes that the user has set on `real`."""

    def pass_on(name: str) -> None:
        value = vars(real)[name]
        trace.guards.append(guards.holding("{0}.__dict__[{1}]", (real, name), value))
        vars(copy)[name] = trace.stand_in(value)

    for name in vars(real).keys() - _OF_FUNCTOOLS:
        if name[:2] != "__":
            trace.later(pass_on, name)
    return copy


def _of_cache(trace: Trace, cache: Any) -> Callable[..., Any]:
    @functools.wraps(cache)
    def cached(*args: Any, **kwargs: Any) -> Any:
        if holds_tensor((args, kwargs)) or any(map(_is_made_here, args)):
            return trace.stand_in(cache.__wrapped__)(*args, **kwargs)
        return asked(trace, cache, *args, **kwargs)

    def _is_made_here(value: Any) -> bool:
        return trace.is_stand_in(type(value)) and not trace.is_stand_in(value)

    vars(cached).update(cache_info=cache.cache_info, cache_clear=cache.cache_clear)
    return _with_attributes(trace, cached, cache)


def _of_dispatcher(trace: Trace, dispatcher: Any) -> Callable[..., Any]:
    def dispatch(first: Any, *args: Any, **kwargs: Any) -> Any:
        chosen = asked(trace, dispatcher.dispatch, type(scalars.example(first)))
        return chosen(first, *args, **kwargs)

    return _with_attributes(trace, functools.wraps(dispatcher)(dispatch), dispatcher)


def of_wrapper(trace: Trace, wrapper: Any) -> Any:
    """The stand-in of such a holder, or None if it is not one."""
    inner = trace.stand_in
    match wrapper:
        case types.MethodType():
            owner = inner(wrapper.__self__)
            if package_of(type(owner).__module__) == "derivant":  # it stands for a library's
                return getattr(owner, wrapper.__name__)
            return types.MethodType(inner(wrapper.__func__), owner)
        case functools.partial() | functools.partialmethod():
            function, args, keywords = inner((wrapper.func, wrapper.args, wrapper.keywords))
            copy: Any = type(wrapper)(function, *args, **keywords)
            is_function = isinstance(wrapper, functools.partial)
            return _with_attributes(trace, copy, wrapper) if is_function else copy
        case staticmethod() | classmethod():
            return type(wrapper)(inner(wrapper.__func__))
        case property() if type(wrapper) is property:
            return property(inner(wrapper.fget), inner(wrapper.fset), inner(wrapper.fdel))
        case functools.cached_property():
            copy = functools.cached_property(inner(wrapper.func))
            copy.attrname = wrapper.attrname
            return copy
        case functools._lru_cache_wrapper():
            return _of_cache(trace, wrapper)
        case types.FunctionType() if {"dispatch", "registry"} <= vars(wrapper).keys():
            return _of_dispatcher(trace, wrapper)
        case functools.singledispatchmethod():
            dispatcher = wrapper.dispatcher

            def method(self: Any, first: Any, *args: Any, **kwargs: Any) -> Any:
                chosen = asked(trace, dispatcher.dispatch, type(scalars.example(first)))
                return chosen.__get__(self, type(self))(first, *args, **kwargs)

            return method if isinstance(wrapper.func, types.FunctionType) else None
        case types.BuiltinMethodType() | types.MethodWrapperType():
            if isinstance(wrapper.__self__, types.ModuleType | type | None):
                return wrapper
            return getattr(inner(wrapper.__self__), wrapper.__name__)
    if package_of(type(wrapper).__module__) == "numba" and hasattr(wrapper, "py_func"):
        return inner(wrapper.py_func)
    return None
