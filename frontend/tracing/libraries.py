"""Stand-ins for NumPy, SciPy, `math` and the builtins."""

import builtins
import functools
import inspect
import math
import os
import sys
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import numpy_api, trees
from derivant.arrays import pairs
from derivant.arrays.records import Refusal
from derivant.arrays.storage import Storage
from derivant.arrays.surface import services
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.complex_functions import CMATH
from derivant.numpy_api.registry import is_known, run_in_numpy, unsupported
from derivant.tensor import Tensor, as_tensor, holds_tensor
from derivant.tracing import failures, handlers, randomness, raw_reads, scalars
from derivant.tracing.array_subclasses import CONVERTERS, Subclassed, converted
from derivant.tracing.guards import Guard
from derivant.tracing.ownership import is_users, is_users_class, package_of
from derivant.tracing.trace import Trace

_PROXIED = {"numpy", "scipy", "math", "random", "time", "datetime", "os", "secrets", "uuid"}
_PROXIED |= {"sys", "importlib", "pandas", "io", "timeit", "cmath"}
_PROXIED |= {"collections", "builtins", "inspect"}
_TYPE_TESTS = {"isscalar", "issparse", "isspmatrix"}
_CLOCKS = {"time", "perf_counter", "monotonic", "process_time", "thread_time"}
# Functions of NumPy, SciPy and pandas that read a file begin like this.
_READERS = ("load", "read_", "fromfile", "genfromtxt", "mmread", "open_memmap")
# These return tensors even for plain arguments, since traced values may be assigned to the result.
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
    if type(value) is np.ndarray and value.dtype.kind == "c" and value.itemsize <= 16:
        return pairs.paired(lift(value.real, is_outside), lift(value.imag, is_outside))
    return tuple(map(lift, value)) if type(value) is tuple else numpy_api.extended(value)


def _dotted_name(function: Any) -> str:
    home = getattr(function, "__module__", None) or ""
    public = home.partition("._")[0]
    return ".".join(filter(None, [public, getattr(function, "__name__", "This function")]))


class _Function:
    """A library function that also takes tensors where NumPy's protocols do not pass them on."""

    def __init__(self, trace: Trace, real: Any, on_tensors: Callable[..., Any] | None) -> None:
        self._trace, self._real, self._on_tensors = trace, real, on_tensors

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._trace.is_over:
            return self._real(*args, **kwargs)
        args = tuple([self._trace.original(x) if isinstance(x, type) else x for x in args])
        if args and isinstance(args[0], Subclassed) and self._real in CONVERTERS:
            return converted(self._real, *args, **kwargs)
        if holds_tensor((args, kwargs)) or self._real in _ALLOCATORS:
            if self._on_tensors and self._trace.path.has_handlers and self._may_raise():
                return handlers.attempt(self._real, self._on_tensors, *args, **kwargs)
            if self._on_tensors:
                return self._on_tensors(*args, **kwargs)
            if is_known((args, kwargs)):
                return self._lifted(run_in_numpy(self._real, args, kwargs))
        try:
            result = self._real(*args, **kwargs)
        except (DerivantError, ValueError, TypeError) as error:
            is_refused = failures.unknown_value(error) or not is_known((args, kwargs))
            if is_refused and failures.arose_in_library(error):
                raise unsupported(_dotted_name(self._real)) from error
            raise
        return self._lifted(result)

    def _may_raise(self) -> bool:
        home = getattr(self._real, "__module__", None) or ""
        is_ufunc = isinstance(self._real, np.ufunc)
        is_strict = home == "math" or "linalg" in home or (is_ufunc and handlers.numpy_raises())
        return is_strict and handlers.is_awaited()

    def _lifted(self, result: Any) -> Any:
        return lift(result) if self._trace.concessions.lifts_arrays else result

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if isinstance(self._real, np.ufunc) and name in ("reduce", "accumulate", "outer"):
            return _Function(
                self._trace,
                value,
                lambda *args, **kwargs: numpy_api.call_ufunc(self._real, name, args, kwargs),
            )
        return value


def _vectorize(trace: Trace, pyfunc: Any = None, *options: Any, **named: Any) -> Any:
    if pyfunc is None:  # as a decorator with options
        return lambda function: _vectorize(trace, function, **named)
    real = np.vectorize(pyfunc, *options, **named)

    def on_tensors(*args: Any, **kwargs: Any) -> Any:
        given: dict = dict(enumerate(args)) | kwargs
        keys = [key for key in given if key not in real.excluded]
        arrays = np.broadcast_arrays(*[as_tensor(given[key]) for key in keys])

        def one(*row: Tensor) -> Any:
            values: dict = given | dict(zip(keys, [x.item() for x in row]))
            return pyfunc(*[values.pop(k) for k in range(len(args))], **values)

        leaves, form = trees.flatten(services.vmap(one)(*[x.ravel() for x in arrays]))
        dtypes = real.otypes or [y.dtype for y in leaves]
        shaped = [y.astype(dtype).reshape(arrays[0].shape) for y, dtype in zip(leaves, dtypes)]
        return trees.unflatten(form, shaped)

    return _Function(trace, real, None if real.signature else on_tensors)


def _ndenumerate(array: Any) -> Any:
    if not holds_tensor(array):
        return np.ndenumerate(array)
    return zip(np.ndindex(np.shape(as_tensor(array))), as_tensor(array).flat)


def as_loaded(trace: Trace, value: Any, frame: types.FrameType) -> Any:
    """What the frame gets for a name. A built-in class is replaced only for some of its uses."""
    if type(value) is not type:
        return value
    return raw_reads.when_loaded(trace, scalars.when_called(value, frame), frame)


def _library(trace: Trace, module: types.ModuleType) -> types.ModuleType:
    @functools.cache
    def attribute(name: str) -> Any:
        value = getattr(module, name)
        is_state = value is os.environ or value is sys.modules or value is sys.argv
        return trace.stand_in(value) if is_state or proxy(trace, value) is not None else value

    class Library(types.ModuleType):
        def __getattr__(self, name: str) -> Any:
            if module is sys and name.startswith("std"):  # these are often redirected
                return getattr(sys, name)
            return as_loaded(trace, attribute(name), sys._getframe(1))

        def __setattr__(self, name: str, value: Any) -> None:
            setattr(module, name, trace.original(value))

    return Library(module.__name__)


def _distrusted(trace: Trace, function: Callable[..., Any], reason: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        trace.path.distrust(reason)
        return function(*map(trace.original, args), **kwargs)

    return call


def _of_the_world(trace: Trace, value: Any, home: str, name: str) -> Any:
    """The stand-in of a function whose result depends on more than its arguments."""
    if home == "time" and name.removesuffix("_ns") in _CLOCKS:
        return functools.partial(trace.read_clock, value)
    if value is os.getenv:
        return lambda *args, **kwargs: trace.stand_in(os.environ).get(*args, **kwargs)
    if home.startswith("importlib") and name == "import_module":
        return lambda *args, **kwargs: trace.stand_in(value(*args, **kwargs))
    if name == "open" and home == "_io":
        reading = _distrusted(trace, value, "it reads a file")
        return lambda file, mode="r", *args, **kwargs: (
            reading if "r" in mode or "+" in mode else value
        )(file, mode, *args, **kwargs)
    if isinstance(value, type):
        return None
    if package_of(home) in ("numpy", "scipy", "pandas") and name.startswith(_READERS):
        return _distrusted(trace, value, "it reads a file")
    if home in ("time", "secrets", "uuid", os.name, "genericpath") and name != "sleep":
        return _distrusted(trace, value, f"it calls {name}")
    return None


def _has_own_meaning(kind: type) -> bool:
    return kind.__module__.startswith("scipy.sparse.")


def proxy(trace: Trace, value: Any) -> Any:
    """The stand-in of something that a library offers, or None if it needs none."""
    if type(value) in weakref.ProxyTypes:
        return None
    if isinstance(value, types.ModuleType):
        is_proxied = package_of(value.__name__) in _PROXIED and not is_users(vars(value))
        return _library(trace, value) if is_proxied else None
    if randomness.is_generator(value):
        return randomness.OutsideGenerator()
    if raw_reads.is_reader(value):
        return raw_reads.reporting(trace, value)
    if value is np.ndenumerate:
        return _ndenumerate
    if value is np.vectorize:
        return functools.partial(_vectorize, trace)
    if type(value) is np.vectorize:
        options = {name: getattr(value, name) for name in ("otypes", "excluded", "signature")}
        return _vectorize(trace, trace.stand_in(value.pyfunc), **options)
    if not isinstance(value, type | np.ufunc) and not inspect.isroutine(value):
        return numpy_api.stand_in_for(value)
    if isinstance(value, type) and is_users_class(value) and not _has_own_meaning(value):
        return None
    name, home = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
    if package_of(home) in ("numpy", "scipy") and name in _TYPE_TESTS:
        return lambda x: value(scalars.example(x))
    is_draw = randomness.is_generator(getattr(value, "__self__", None))
    if is_draw or (home, name) == ("numpy.random", "seed"):
        return randomness.refuse_draw
    if package_of(home) in ("numpy", "random") and name in ("default_rng", "RandomState", "Random"):
        return randomness.seeded_only(value, trace.generators)
    if (worldly := _of_the_world(trace, value, home, name)) is not None:
        return worldly
    if isinstance(value, type):
        is_extended = trace.concessions.lifts_arrays and not issubclass(value, np.generic)
        return numpy_api.extended_class(value) if is_extended else None
    if isinstance(value, types.MethodType):
        return None
    if home == "math" and value is getattr(math, name, None):
        return _Function(trace, value, scalars.math_function(name))
    if home == "cmath":
        return _Function(trace, value, CMATH.get(name))
    is_entered = type(value) is types.FunctionType and is_users(value.__globals__)
    if is_entered and value not in numpy_api.IMPLEMENTATIONS:
        return None
    if isinstance(value, np.ufunc) or package_of(home) in ("numpy", "scipy"):
        function = _Function(trace, value, numpy_api.IMPLEMENTATIONS.get(value))
        return services.routed(_dotted_name(value), function)
    return None


def _names_tensor(kind: Any) -> bool:
    return any(map(_names_tensor, kind)) if type(kind) is tuple else kind is Tensor


def builtins_for(trace: Trace) -> dict[str, Any]:
    """The builtins of copied functions."""
    stand_in, original = trace.stand_in, trace.original

    def real_class(kind: Any) -> Any:
        if type(kind) is tuple or isinstance(kind, types.UnionType):
            return tuple(map(real_class, typing.get_args(kind) or kind))  # type: ignore[arg-type]
        return type if kind is scalars.Type else original(kind)

    def is_instance(value: Any, kind: Any) -> bool:
        kind = real_class(kind)
        if not isinstance(value, Tensor):
            return isinstance(scalars.example(value), kind)
        if isinstance(value, Subclassed):
            return issubclass(original(type(value)), kind) or _names_tensor(kind)
        return isinstance(value.example(), kind) or _names_tensor(kind)

    def note_absence(owner: Any, name: str) -> None:
        """Guard that an attribute stays missing. Twins of objects and classes do so themselves."""
        real = original(owner)
        is_twinless = isinstance(real, types.ModuleType) or (
            callable(real) and not isinstance(real, type) and id(owner) not in trace.attributes
        )
        if is_twinless and trace.is_captured(owner) and not hasattr(real, name):
            trace.guards.append(Guard("not hasattr({0}, {1})", (real, name)))

    def get_attribute(owner: Any, name: str, *default: Any) -> Any:
        note_absence(owner, name)
        return getattr(owner, name, *default)

    def has_attribute(owner: Any, name: str) -> bool:
        note_absence(owner, name)
        return hasattr(owner if isinstance(owner, Subclassed) else scalars.example(owner), name)

    class Super(super):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            caller = sys._getframe(1)
            kind, instance = arguments or (
                caller.f_locals["__class__"],
                caller.f_locals[caller.f_code.co_varnames[0]],
            )
            owner = instance if isinstance(instance, type) else type(instance)
            # The twin of an array subclass does not derive from the class itself.
            is_twin = issubclass(owner, Subclassed) and issubclass(original(kind), np.ndarray)
            kind = stand_in(kind) if is_twin else original(kind)
            super(Super, Super).__init__(self, kind, instance)  # type: ignore[misc]

        def __getattribute__(self, name: str) -> Any:
            found = vars(super)["__getattribute__"](self, name)
            if name == "__getattribute__" and type(found) is types.MethodWrapperType:
                return raw_reads.reporting(trace, found, found.__self__)
            return found

    return {
        **vars(builtins),
        **scalars.BUILTINS,
        "getattr": get_attribute,
        "hasattr": has_attribute,
        "isinstance": is_instance,
        "issubclass": lambda kind, others: issubclass(original(kind), real_class(others)),
        "super": Super,
        "open": stand_in(open),
        "print": (lambda *_, **__: None) if trace.hidden else print,
        "__import__": lambda *args, **kwargs: stand_in(builtins.__import__(*args, **kwargs)),
    }
