"""Immutable values that exist once, so that equality is identity."""

import gc
import hashlib
import os
import threading
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np


class _Entry(weakref.ref):
    __slots__ = ("key",)
    key: tuple


# A weak table, spelled out because every operation of the compiler goes through it.
_table: dict[tuple, _Entry] = {}
_lock = threading.RLock()


def _forget(entry: _Entry, table: dict = _table, remove: Any = _remove_dead_weakref) -> None:
    remove(table, entry.key)


def _find(key: tuple) -> Any:
    entry = _table.get(key)
    return None if entry is None else entry()


def _insert(key: tuple, value: Any) -> Any:
    """The value now in the table: this one, unless another thread was first."""
    entry = _Entry(value, _forget)
    entry.key = key
    if _table.setdefault(key, entry) is entry:
        return value
    with _lock:
        if (found := _find(key)) is not None:
            return found
        _table[key] = entry
        return value


class Interning(type):
    """Calling the class again with equal fields gives the same object."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        entry = _table.get(key)
        if entry is not None and (found := entry()) is not None:
            return found
        built = type.__call__(cls, *fields)
        built.fields = fields
        return _insert(key, built)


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
    key = (array.dtype, array.shape, digest)
    return _find(key) or _insert(key, Data(array, digest))


def number(value: Any, dtype: np.dtype) -> Data:
    # Zeros and NaNs that differ in their bits compare alike, or unlike themselves.
    is_plain = type(value) in (int, bool) or (type(value) is float and value == value != 0)
    return (_number if is_plain else _number.__wrapped__)(value, dtype)


@lru_cache(maxsize=1024, typed=True)
def _number(value: Any, dtype: np.dtype) -> Data:
    return data(np.asarray(value).astype(dtype))


# The threads that are to turn the collector on again.
_pausers: set[int] = set()


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause the cycle collector, whose scans of a growing graph cost as much as building it."""
    if not gc.isenabled():
        yield
        return
    try:
        _pausers.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.discard(threading.get_ident())


def _forget_other_threads() -> None:
    """In a forked child they are gone, and would never release the lock or end their pause."""
    global _lock
    _lock = threading.RLock()
    if gone := _pausers - {threading.get_ident()}:
        _pausers.difference_update(gone)
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def postorder[T](roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything reachable from `roots`, once each, children first, without recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[T, Iterator[T]]] = []
    siblings = iter(roots)
    while True:
        for item in siblings:
            if item not in seen:
                seen.add(item)
                if below := children(item):
                    stack.append((item, siblings))
                    siblings = iter(below)
                    break
                order.append(item)
        else:
            if not stack:
                return order
            item, siblings = stack.pop()
            order.append(item)
