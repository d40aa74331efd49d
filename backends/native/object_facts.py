"""Statements about Python objects, as rows that a gate checks without entering the interpreter.

A row holds no reference, so whoever uses it keeps its objects alive. Rows are checked in order: one
may point into memory that only those before it show to be still there.
"""

import ctypes
import types
from typing import Any

import numpy as np

from derivant.backends.native.layouts import ArrayLayout, ObjectLayout

type Fact = tuple[int, int, int]

_WORD = 8
# What `of_item` expects under a key that the dict must not have.
ABSENT: Any = object()


def _word(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def _offset(sample: Any, word: int) -> int:
    """Where objects like `sample` keep what it has as `word`. The header is not searched."""
    offsets = range(object.__basicsize__, type(sample).__basicsize__, _WORD)
    return next(offset for offset in offsets if _word(id(sample) + offset) == word)


def _sample(first: int = 0, *, second: int = 0) -> None:
    """A function that has each attribute of interest."""


# As in CPython's headers, both a list and a dict begin with their length, and a list goes on with
# the address of its items.
LENGTH = object.__basicsize__
ITEMS = LENGTH + _WORD
_SLOTS = {
    (type(sample), name): _offset(sample, id(getattr(sample, name)))
    for sample, name in [
        (_sample, "__code__"),
        (_sample, "__defaults__"),
        (_sample, "__kwdefaults__"),
        (types.CellType(ABSENT), "cell_contents"),
    ]
}
SLOT_NAMES = [name for _, name in _SLOTS]


def _stays(address: int) -> Fact:
    return 0, address, _word(address)


def of_item(holder: Any, key: Any, expected: Any) -> list[Fact] | None:
    """`holder[key] is expected`. Like the others, it gives None for what rows cannot say."""
    if type(holder) is not dict or type(key) is not str:
        return None
    return [(id(holder), id(key), 0 if expected is ABSENT else id(expected))]


def of_slot(holder: Any, name: str, expected: Any) -> list[Fact] | None:
    offset = _SLOTS.get((type(holder), name))
    return None if offset is None else [(0, id(holder) + offset, id(expected))]


def of_type(value: Any, kind: type) -> list[Fact]:
    return [(0, id(value) + ObjectLayout.type.offset, id(kind))]


def of_length(holder: Any, length: int) -> list[Fact] | None:
    return [(0, id(holder) + LENGTH, length)] if type(holder) in (dict, list) else None


def of_list(holder: Any, items: list, most: int) -> list[Fact] | None:
    if type(holder) is not list or len(holder) != len(items) or len(items) > most:
        return None
    storage = _stays(id(holder) + ITEMS)
    entries = [(0, storage[2] + _WORD * k, id(x)) for k, x in enumerate(items)]
    return [(0, id(holder) + LENGTH, len(items)), storage, *entries]


def of_array(
    array: np.ndarray,
    shape: tuple,
    dtype: np.dtype,
    saved: bytearray,
    memory: memoryview,
    most: int,
) -> list[Fact] | None:
    """The array has that shape and dtype, and its `memory` has the `saved` bytes."""
    if array.shape != shape or len(saved) % _WORD or len(saved) > _WORD * most:
        return None
    rank, extents = (_stays(id(array) + x.offset) for x in (ArrayLayout.rank, ArrayLayout.shape))
    start = np.frombuffer(memory, np.uint8).ctypes.data
    return [
        (0, id(array) + ArrayLayout.dtype.offset, id(dtype)),
        rank,
        extents,
        *[(0, extents[2] + _WORD * k, extent) for k, extent in enumerate(shape)],
        *[(0, start + _WORD * k, x) for k, x in enumerate(np.frombuffer(saved, np.int64).tolist())],
    ]
