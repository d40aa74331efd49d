"""Private copies of the mutable things that a traced function reaches.

A mirror hands out stand-ins for what is read, turns each read into a guard, and keeps writes to
itself until they are committed.
"""

import contextlib
import copy as copy_module
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from derivant.numpy_api.registry import is_known
from derivant.tensor import holds_tensor
from derivant.tracing.guards import Guard, holding, of_items, same, same_items

if TYPE_CHECKING:
    from derivant.tracing.trace import Trace

DICTS = (dict, OrderedDict, defaultdict, Counter)
MISSING: Any = object()


def _is_traced(value: Any) -> bool:
    return holds_tensor(value) and not is_known(value)


def _is_progress(old: Any, new: Any) -> bool:
    """Whether a write looks like a counter's or a log's, rather than a value put back in place."""
    if _is_traced(new):
        return True
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) != len(new)
    return isinstance(new, int | float | str | np.generic) and not same(old, new)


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

    def current(self) -> Mapping:
        return dict(dict.items(self.copy))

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
            if value is not MISSING:
                self.hand(key, self.trace.read(self.real, key, value))

    def load_all(self) -> None:
        if not self.is_read_whole:
            self.is_read_whole = True
            for key in self.before:
                self.load(key)

    def writes(self) -> dict:
        now = {**dict.fromkeys(self.handed, MISSING), **self.current()}
        return {key: new for key, new in now.items() if new is not self.handed.get(key, MISSING)}

    def has_feedback(self) -> bool:
        """Whether the function changed something that it had read."""
        writes = self.writes()
        return bool(writes) and (self.is_read_whole or not writes.keys().isdisjoint(self.read))

    def changes(self) -> Iterable[tuple[Any, Any, Any]]:
        """The key, the old value and the new one, for each place that was read and written."""
        return [(k, self.handed.get(k), new) for k, new in self.writes().items() if k in self.read]

    def commit(self) -> None:
        for key, value in self.writes().items():
            self.put(self.trace.original(key), self.trace.exported(value))

    def withdraw_tensors(self) -> None:
        for key, value in self.writes().items():
            if _is_traced(value):
                self.put(self.trace.original(key), self.before.get(key, MISSING))

    def guards(self, is_committed: bool) -> list[Guard]:
        writes, guards = self.writes(), []
        for key in self.read:
            old, where = self.before.get(key, MISSING), (self.real, self.trace.original(key))
            if key not in writes or not (is_committed or _is_progress(old, writes[key])):
                missing = old is MISSING
                guards.append(
                    Guard(self.absent, where) if missing else holding(self.place, where, old)
                )
        if self.is_read_whole and self.current().keys() == self.before.keys():
            guards += self.key_guards()
        return guards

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

    def _contents(self, owner: Any) -> dict:
        with contextlib.suppress(AttributeError, ValueError):  # it is empty
            return {self.name: object.__getattribute__(owner, self.name)}
        return {}

    def real_items(self) -> Iterable[tuple[Any, Any]]:
        return self._contents(self.real).items()

    def put(self, key: Any, value: Any) -> None:
        if value is not MISSING:
            object.__setattr__(self.real, key, value)

    def current(self) -> Mapping:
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

    def has_feedback(self) -> bool:
        return not same_items(self.copy, self.handed)

    def changes(self) -> Iterable[tuple[Any, Any, Any]]:
        is_record = isinstance(self.real, list) and len(self.copy) == len(self.handed)
        return zip(range(len(self.copy)), self.handed, self.copy) if is_record else ()

    def commit(self) -> None:
        if self.has_feedback():
            self._fill(self.real, map(self.trace.exported, self.copy))

    def withdraw_tensors(self) -> None:
        if len(self.copy) == len(self.before) and _is_traced(list(self.copy)):
            self._fill(self.real, self.before)

    def guards(self, is_committed: bool) -> list[Guard]:
        if not self.has_feedback():
            return [of_items(self.real, self.before)]
        if len(self.copy) != len(self.before) or isinstance(self.real, set):
            return []  # a log
        return [
            holding("{0}[{1}]", (self.real, k), old)
            for k, (old, handed, new) in enumerate(zip(self.before, self.handed, self.copy))
            if new is handed or not (is_committed or _is_progress(old, new))
        ]


_READ_ONE = "__getitem__ __contains__ get pop setdefault"
_READ_ALL = "__iter__ __len__ __eq__ __ne__ __or__ __ror__ __reversed__ keys values items popitem"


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

    methods = {
        name: reading(name, name in _READ_ONE.split())
        for name in f"{_READ_ONE} {_READ_ALL}".split()
    }
    extras = {"copy": copy, "__reduce_ex__": lambda self, _: (copy_module.copy, (copy(self),))}
    return type(kind.__name__, (kind,), {**methods, **extras, "_stands_for": kind})
