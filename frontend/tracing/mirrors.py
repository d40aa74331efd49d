"""Private copies of the mutable things that a traced function reaches.

A mirror hands out stand-ins for what is read, turns each read into a guard, and keeps writes to
itself until they are committed.
"""

import contextlib
import copy as copy_module
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import cache
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from derivant.numpy_api.registry import is_known
from derivant.tensor import Tensor, holds_tensor
from derivant.tracing.guards import Guard, holding, of_items, same, same_items
from derivant.tracing.trace import Trace

DICTS = (dict, OrderedDict, defaultdict, Counter)
MISSING: Any = object()


_NUMBERS = (int, float, np.number)


def is_traced(value: Any) -> bool:
    return holds_tensor(value) and not is_known(value)


class Change(NamedTuple):
    """A write to a place that was also read. The key of a whole log is None."""

    place: tuple[int, Any]
    name: str
    is_count: bool
    is_traced: bool


def _change(holder: Any, key: Any, name: str, old: Any, new: Any) -> Change:
    is_number = isinstance(new, _NUMBERS) or (isinstance(new, Tensor) and not new.shape)
    is_count = is_number and (old is MISSING or isinstance(old, _NUMBERS))
    return Change((id(holder), key), name, is_count and type(old) is not bool, is_traced(new))


def _still_a_number(place: str, values: tuple) -> Guard:
    return Guard(f"isinstance({place}, {{{len(values)}}})", (*values, _NUMBERS))


class Mirror:
    """The items of a dict. `copy` starts with the real values and gains stand-ins as it is read."""

    place = "{0}[{1}]"
    absent = "{1} not in {0}"

    def __init__(self, trace: Trace, real: Any, copy: dict) -> None:
        self.trace, self.real, self.copy = trace, real, copy
        self.before = {trace.stand_in(key): value for key, value in self.real_items()}
        self.handed = dict(self.before)
        self.read: dict[Any, None] = {}
        self.is_read_whole = False
        for key, value in self.before.items():
            self.hand(key, value)
        trace.mirrors.append(self)

    def real_items(self) -> Iterable[tuple[Any, Any]]:
        return list(self.real.items())

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            self.real.pop(key, None)
        else:
            self.real[key] = value

    def current(self) -> dict:
        return self.copy

    def hand(self, key: Any, value: Any) -> None:
        self.handed[key] = value
        (OrderedDict if isinstance(self.copy, OrderedDict) else dict).__setitem__(
            self.copy, key, value
        )

    def load(self, key: Any) -> None:
        """Note a read, unless the function has put a value of its own there."""
        value = self.before.get(key, MISSING)
        if key not in self.read and dict.get(self.copy, key, MISSING) is value:
            self.read[key] = None
            if type(value) is types.LazyImportType:
                value = self.real[key] = self.before[key] = value.resolve()
            if value is not MISSING:
                self.hand(key, self.trace.read(self.real, key, value))

    def load_all(self) -> None:
        if not self.is_read_whole:
            self.is_read_whole = True
            for key in self.before:
                self.load(key)

    def has(self, key: Any) -> bool:
        return key in self.before

    def writes(self) -> dict:
        current = self.current()
        if dict.__len__(current) == len(self.handed) and all(
            map(is_, dict.values(current), self.handed.values())
        ):
            return {}
        now = {**dict.fromkeys(self.handed, MISSING), **dict(dict.items(current))}
        return {key: new for key, new in now.items() if new is not self.handed.get(key, MISSING)}

    def changes(self) -> list[Change]:
        return [
            _change(self.real, key, self.name_of(key), old, new)
            for key, new in self.writes().items()
            if key in self.read or self.is_read_whole
            if not same(old := self.handed.get(key, MISSING), new)
        ]

    def name_of(self, key: Any) -> str:
        return repr(key) if isinstance(key, str) else "an item"

    def commit(self) -> None:
        for key, value in self.writes().items():
            self.put(self.trace.original(key), self.trace.exported(value))

    def withdraw_tensors(self) -> None:
        for key, value in self.writes().items():
            if is_traced(value):
                self.put(self.trace.original(key), self.before.get(key, MISSING))

    def guards(self, hidden: set) -> list[Guard]:
        guards = []
        for key in self.read:
            old, where = self.before.get(key, MISSING), (self.real, self.trace.original(key))
            if (id(self.real), key) in hidden:
                guards += [] if old is MISSING else [_still_a_number(self.place, where)]
            elif old is MISSING:
                guards.append(Guard(self.absent, where))
            else:
                guards.append(holding(self.place, where, old))
        return guards + self.key_guards() if self.is_read_whole else guards

    def key_guards(self) -> list[Guard]:
        keys = tuple(map(self.trace.original, self.before))
        return [Guard("tuple({0}) == {1}" if keys else "not {0}", (self.real, keys))]


class AttributeMirror(Mirror):
    """The attributes that an object keeps in its __dict__."""

    place = "{0}.__dict__[{1}]"
    absent = "{1} not in {0}.__dict__"

    def real_items(self) -> Iterable[tuple[Any, Any]]:
        return list(vars(self.real).items())

    def put(self, key: Any, value: Any) -> None:
        if value is MISSING:
            vars(self.real).pop(key, None)
        else:
            vars(self.real)[key] = value

    def key_guards(self) -> list[Guard]:
        return [Guard("tuple({0}.__dict__) == {1}", (self.real, tuple(self.before)))]


class SlotMirror(Mirror):
    """One attribute that is kept in a slot, such as the contents of a closure's cell."""

    def __init__(self, trace: Trace, real: Any, twin: Any, name: str) -> None:
        self.twin, self.name = twin, name
        self.place, self.absent = "{0}." + name, "not hasattr({0}, {1})"
        super().__init__(trace, real, {})

    def name_of(self, key: Any) -> str:
        return "a variable of its closure" if key == "cell_contents" else repr(key)

    def _contents(self, owner: Any) -> dict:
        with contextlib.suppress(AttributeError, ValueError):  # it is empty
            return {self.name: object.__getattribute__(owner, self.name)}
        return {}

    def real_items(self) -> Iterable[tuple[Any, Any]]:
        return self._contents(self.real).items()

    def put(self, key: Any, value: Any) -> None:
        if value is not MISSING:
            object.__setattr__(self.real, key, value)

    def current(self) -> dict:
        return self._contents(self.twin)

    def hand(self, key: Any, value: Any) -> None:
        super().hand(key, value)
        object.__setattr__(self.twin, key, value)


class SequenceMirror:
    """A list, deque or set, all of which counts as read."""

    def __init__(self, trace: Trace, real: list | deque | set, copy: Any) -> None:
        self.trace, self.real, self.copy, self.before = trace, real, copy, list(real)
        self._fill(copy, [trace.read(real, k, x) for k, x in enumerate(self.before)])
        self.handed = list(copy)
        trace.mirrors.append(self)

    @staticmethod
    def _fill(target: Any, items: Iterable) -> None:
        target.clear()
        (target.update if isinstance(target, set) else target.extend)(items)

    def has(self, key: int) -> bool:
        return key < len(self.before)

    def writes(self) -> dict:
        if same_items(self.copy, self.handed):
            return {}
        old, new = dict(enumerate(self.handed)), dict(enumerate(self.copy))
        pairs = {k: (old.get(k, MISSING), new.get(k, MISSING)) for k in old | new}
        return {k: after for k, (before, after) in pairs.items() if not same(before, after)}

    def changes(self) -> list[Change]:
        if not (writes := self.writes()):
            return []
        name = f"a {type(self.real).__name__}"
        if isinstance(self.real, list) and len(self.copy) == len(self.handed):
            return [_change(self.real, k, name, self.handed[k], x) for k, x in writes.items()]
        return [Change((id(self.real), None), name, True, is_traced([*writes.values()]))]

    def commit(self) -> None:
        if self.writes():
            self._fill(self.real, map(self.trace.exported, self.copy))

    def withdraw_tensors(self) -> None:
        if len(self.copy) == len(self.before) and is_traced(list(self.copy)):
            self._fill(self.real, self.before)

    def guards(self, hidden: set) -> list[Guard]:
        if (id(self.real), None) in hidden:
            return []
        if not self.writes() or not isinstance(self.real, list):
            return [of_items(self.real, self.before)]
        return [Guard("len({0}) == {1}", (self.real, len(self.before)))] + [
            _still_a_number("{0}[{1}]", (self.real, k))
            if (id(self.real), k) in hidden
            else holding("{0}[{1}]", (self.real, k), old)
            for k, old in enumerate(self.before)
        ]


# The methods of a dict that read one item, and those that read them all.
READ_ONE = ("__getitem__", "__contains__", "get", "pop", "setdefault")
READ_ALL = (
    *("__iter__", "__len__", "__eq__", "__ne__", "__or__", "__ror__", "__reversed__", "__repr__"),
    *("keys", "values", "items", "popitem"),
)


@cache
def watched_dict(kind: type) -> type:
    """A subclass of a kind of dict that tells its `mirror` what is read."""

    def reading(name: str, is_one: bool) -> Callable[..., Any]:
        def method(self: Any, *arguments: Any) -> Any:
            self.mirror.load(arguments[0]) if is_one else self.mirror.load_all()
            return getattr(kind, name)(self, *arguments)

        return method

    def copy(self: Any) -> dict:
        plain = kind(self.default_factory) if kind is defaultdict else kind()
        plain.update(dict(self.items()))
        return plain

    methods = {name: reading(name, name in READ_ONE) for name in READ_ONE + READ_ALL}
    # `type(d)(...)` makes a plain dict, which has no mirror.
    methods["__new__"] = lambda _, /, *args, **kwargs: kind(*args, **kwargs)
    extras = {"copy": copy, "__reduce_ex__": lambda self, _: (copy_module.copy, (copy(self),))}
    return type(kind.__name__, (kind,), {**methods, **extras, "_stands_for": kind})
