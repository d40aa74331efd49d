"""Immutable values that exist once, so that equality is identity."""

import hashlib
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_table: weakref.WeakValueDictionary[tuple, Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()


def _intern(key: tuple, build: Callable[..., T], *arguments: Any) -> T:
    with _lock:
        found = _table.get(key)
        if found is None:
            found = _table[key] = build(*arguments)
        return found


class Interning(type):
    """Calling the class again with equal fields gives the same object."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        found = _table.get(key)
        if found is None:
            found = _intern(key, super().__call__, *fields)
            found.fields = fields
        return found


class Interned(metaclass=Interning):
    fields: tuple

    def __reduce__(self) -> tuple:
        return type(self), self.fields


class Data:
    """A read-only array, interned by dtype, shape and bits. Make one with `data`."""

    def __init__(self, array: np.ndarray, digest: bytes) -> None:
        self.array = np.array(array, order="C")
        self.array.flags.writeable = False
        self.dtype, self.size, self.digest = array.dtype, array.size, digest
        self.weight = int.from_bytes(hashlib.sha256(digest).digest()[:7])

    def __reduce__(self) -> tuple:
        return data, (self.array,)


def data(array: np.ndarray | np.generic) -> Data:
    array = np.asarray(array, order="C")
    digest = array.tobytes() if array.nbytes <= 32 else hashlib.sha256(array.data).digest()
    return _intern((array.dtype, array.shape, digest), Data, array, digest)


def postorder(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything reachable from `roots`, once each, children first, without recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        item, expanded = stack.pop()
        if expanded:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            stack.append((item, True))
            stack += [(child, False) for child in children(item)[::-1] if child not in seen]
    return order
