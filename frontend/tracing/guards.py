"""Conditions under which a trace still stands, and their compilation into one expression."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

import numpy as np

_SCALARS = (float, int, str, np.generic)


class Guard(NamedTuple):
    """A Python expression in which {0}, {1}, ... stand for `values`."""

    condition: str
    values: tuple


class Source:
    """The text of a generated function, and the values that it refers to."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

    def name(self, value: Any) -> str:
        name = f"v{len(self.values)}"
        self.values[name] = value
        return name

    def conjunction(self, guards: Iterable[Guard]) -> str:
        parts = [guard.condition.format(*map(self.name, guard.values)) for guard in guards]
        return " and ".join(parts) or "True"

    def function(self, parameters: str, *lines: str) -> Callable[..., Any]:
        exec("\n ".join([f"def generated({parameters}):", *lines]), self.values)
        return self.values.pop("generated")


def checker(guards: Iterable[Guard]) -> Callable[[], bool]:
    """A function that tells whether all guards hold. What has been deleted has changed."""
    source = Source()
    condition = source.conjunction(guards)
    return source.function("", f"try: return {condition}", "except Exception: return False")


def same(a: Any, b: Any) -> bool:
    """Whether they are one object, or equal immutable values; 0.0 differs from -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return same_items(a, b)
    return issubclass(type(a), _SCALARS) and repr(a) == repr(b)


def same_items(a: Any, b: Sequence) -> bool:
    return len(a) == len(b) and (all(map(is_, a, b)) or all(map(same, a, b)))


def _all_same_items(lists: list, lengths: list[int], items: list) -> bool:
    def pairs(compare: Callable[[Any, Any], bool]) -> bool:
        return all(map(compare, chain.from_iterable(lists), items))

    return [*map(len, lists)] == lengths and (pairs(is_) or pairs(same))


def of_items(real: Any, items: list) -> Guard:
    return Guard("{0}({1}, {2})", (same_items, real, items))


def joined(guards: Sequence[Guard]) -> list[Guard]:
    """The same conditions, with one for all the lists: a table of many short ones is common."""
    lists = [guard.values[1:] for guard in guards if guard.values[0] is same_items]
    if len(lists) < 4:
        return list(guards)
    reals, befores = map(list, zip(*lists))
    values = _all_same_items, reals, [*map(len, befores)], [*chain.from_iterable(befores)]
    others = [guard for guard in guards if guard.values[0] is not same_items]
    return [*others, Guard("{0}({1}, {2}, {3})", values)]


def holding(place: str, values: tuple, expected: Any) -> Guard:
    """That the expression `place`, over `values`, still gives `expected`."""
    seen, equal = (f"{{{len(values) + k}}}" for k in range(2))
    if issubclass(type(expected), (*_SCALARS, tuple)):
        condition = f"((now := {place}) is {seen} or {equal}(now, {seen}))"
        return Guard(condition, (*values, expected, same))
    return Guard(f"{place} is {seen}", (*values, expected))


def of_array(array: np.ndarray) -> Guard:
    """That the array keeps its shape, dtype and bits."""
    layout = "{0}.shape == {1} and {0}.dtype is {2}"
    values = (array, array.shape, array.dtype)
    if array.dtype.kind in "biufc" and array.flags.forc and array.size:
        # A bytearray compares with any buffer by memcmp.
        memory = memoryview(array.reshape(-1, order="A").view(np.uint8).data)
        return Guard(layout + " and {3} == {4}", (*values, bytearray(memory), memory))
    return Guard(layout + " and {0}.tobytes() == {3}", (*values, array.tobytes()))
