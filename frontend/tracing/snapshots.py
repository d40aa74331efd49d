"""The present state of all that can be reached from some objects.

It looks into a short list of containers. Any other object is `opaque`: its state cannot be checked.
"""

import collections
import datetime
import enum
import functools
import gc
import io
import operator
import pickle
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from derivant.tensor import Tensor
from derivant.tracing import guards, ownership
from derivant.tracing.guards import Guard
from derivant.tracing.randomness import is_generator

IMMUTABLE = (
    *(float, int, str, complex, bytes, range, types.NoneType, types.EllipsisType, types.CodeType),
    *(np.number, np.bool_, np.datetime64, np.dtype, types.NotImplementedType),
)
_STATELESS = (
    *IMMUTABLE,
    *(datetime.date, datetime.time, datetime.timedelta, datetime.tzinfo, np.ufunc, np.finfo),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, types.GenericAlias),
    *(types.UnionType, type(np.sum), type(threading.Lock()), type(threading.RLock())),
)
# By package and name, since these may not be imported: what never changes, or only takes output.
_STATELESS_NAMES = frozenset(
    "decimal.Decimal re.Pattern pathlib.PurePath logging.Logger logging.LoggerAdapter "  # noqa: SIM905
    "loguru.Logger tqdm.tqdm rich.Console ipykernel.OutStream matplotlib.Artist sympy.Basic "
    "pandas.Index pandas.BlockValuesRefs pandas.ExtensionDtype pandas.NAType scipy.cKDTree "
    "builtins.SuperLU scipy.SuperLU collections._tuplegetter _abc._abc_data typing.TypeVar "
    "typing._Final _cython.cython_function_or_method builtins.fortran builtins.sentinel".split()
)
# `gc.get_referents` lists all the state of these, except for the keys of a dict.
_TRANSPARENT: tuple[type, ...] = (
    *(list, set, dict, collections.deque, collections.OrderedDict, collections.defaultdict),
    *(types.CellType, types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())),
    *(functools.partial, types.SimpleNamespace),
)
_FIXED = (
    tuple,
    frozenset,
    frozendict,
    slice,
    types.MethodType,
    property,
    staticmethod,
    classmethod,
    operator.itemgetter,
    operator.attrgetter,
)
# Comparing more holders than this on each call would cost about as much as tracing does.
_MAX_HOLDERS = 5000
_BOUNDARY = (object(),)


@functools.lru_cache(maxsize=1024)
def _is_stateless(kind: type) -> bool:
    homes = [(ownership.package_of(base.__module__), base.__name__) for base in kind.__mro__]
    if homes[0][0] == "derivant":
        return not (hasattr(kind, "state") or hasattr(kind, "program"))
    if issubclass(kind, enum.Enum):
        return not ownership.has_users_methods(kind)
    return (
        (issubclass(kind, _STATELESS) and not ownership.is_users_class(kind))
        or kind.__name__ == "cython_function_or_method"
        or any(f"{package}.{name}" in _STATELESS_NAMES for package, name in homes)
    )


def _changeable_attributes(ours: Any) -> list[str]:
    """Of a compiled function, those that the user has added; of a `Stateful`, its state too."""
    kind = type(ours)
    own = {name for base in kind.__mro__ for name in getattr(base, "__static_attributes__", ())}
    added = [x for x in vars(ours) if not (x in own or x[:2] == "__" or hasattr(kind, x))]
    return [*added, "_now"] if hasattr(kind, "state") else added


def _state_of(generator: Any) -> bytes:
    return pickle.dumps(generator)


class Snapshot:
    """It does not look into a value for which `stops` holds."""

    def __init__(
        self,
        roots: Iterable,
        stops: Callable[[Any], bool] = lambda _: False,
        is_whole: bool = False,
    ) -> None:
        self.holders: list = []
        self.tensors: list[Tensor] = []
        self.opaque: list = []
        self.names: dict[int, str] = {}  # of cells, by their ids
        self._arrays: list[Guard] = []
        self._lookups: list[Guard] = []
        self._generators: list[tuple[Any, bytes]] = []
        pending, seen = list(roots), {}
        while pending:
            kind: Any = type(value := pending.pop())
            if issubclass(kind, Tensor):
                self.tensors.append(value)
            elif not (_is_stateless(kind) or id(value) in seen or stops(value)):
                seen[id(value)] = value
                pending += self._enter(value)
                if len(self.holders) > _MAX_HOLDERS and not is_whole:
                    self.opaque, self.holders = [next(iter(seen.values()))], []
                    break

    def _enter(self, value: Any) -> Iterable:
        """Note its state, and give what it holds."""
        kind = type(value)
        base = ownership.native_base(kind)
        if kind is types.FunctionType:
            return self._enter_function(value)
        if kind is types.BuiltinFunctionType or kind is types.MethodWrapperType:
            return [value.__self__]
        if issubclass(kind, types.ModuleType):
            own = dict.items(vars(value)) if ownership.is_users(vars(value)) else ()
            return [self._look_up(vars(value), name) for name, _ in own if name[:2] != "__"]
        if issubclass(kind, type):
            is_users = ownership.is_users_class(value)
            return [*gc.get_referents(vars(value)), *value.__bases__, kind] if is_users else ()
        if is_generator(value):
            self._generators.append((value, _state_of(value)))
            return ()
        if kind is weakref.ref:
            return [value()]
        if issubclass(kind, io.IOBase) and (value.closed or not value.readable()):
            return ()
        if kind.__module__.startswith("derivant."):
            return [self._look_up(vars(value), name) for name in _changeable_attributes(value)]
        # Asking for __dict__ moves inline attributes into a dict, so their names are guarded too.
        attributes = [object.__getattribute__(value, "__dict__")] if kind.__dictoffset__ else []
        if base is np.ndarray:
            self._arrays.append(guards.of_array(np.asarray(value)))
            return [*attributes, kind, *(np.asarray(value).flat if value.dtype == object else ())]
        is_python = base is object or issubclass(base, IMMUTABLE)
        if is_python or base in _TRANSPARENT or base.__module__.startswith("pandas._libs."):
            self.holders.append(value)
        elif base not in _FIXED:
            self.opaque.append(value)
            return ()
        return [*attributes, *gc.get_referents(value)]

    def _look_up(self, scope: dict, name: str) -> Any:
        value = dict.get(scope, name)
        self._lookups.append(Guard("{0}({1}, {2}) is {3}", (dict.get, scope, name, value)))
        return value

    def _enter_function(self, function: types.FunctionType) -> list:
        held = [function.__closure__, function.__defaults__, function.__kwdefaults__]
        self.names |= zip(map(id, function.__closure__ or ()), function.__code__.co_freevars)
        scope = function.__globals__
        if type(scope) is not dict or not ownership.is_users(scope):
            return [*held, vars(function)] if type(scope) is not dict else held
        names = {name for code in ownership.codes_in(function.__code__) for name in code.co_names}
        scopes, held = [scope], [*held, vars(function)]
        for scope in scopes:  # of a module, only the attributes that the function names
            for value in [self._look_up(scope, name) for name in names if name in scope]:
                if not issubclass(type(value), types.ModuleType):
                    held.append(value)
                elif value.__name__ in ("time", "os", "datetime"):
                    self.opaque.append(value)
                elif ownership.is_users(vars(value)) and not any(x is vars(value) for x in scopes):
                    scopes.append(vars(value))
        return held

    def guards(self) -> list[Guard]:
        """That nothing has changed. Random generators do not count."""
        if not self.holders:
            return self.other_guards()
        # One call lists the contents of all holders. A marker after each shows if an item moves.
        parted = tuple([x for holder in self.holders for x in (holder, _BOUNDARY)])
        keyed = [holder for holder in self.holders if issubclass(type(holder), dict)]
        values = guards.same_items, gc.get_referents, parted, gc.get_referents(*parted)
        keys = [guards.of_items(holder, list(holder)) for holder in keyed]
        return [Guard("{0}({1}(*{2}), {3})", values), *guards.joined(keys), *self.other_guards()]

    def other_guards(self) -> list[Guard]:
        """Those on arrays and global variables."""
        return self._arrays + self._lookups

    def has_drawn(self) -> bool:
        return any(_state_of(generator) != state for generator, state in self._generators)
