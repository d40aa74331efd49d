"""Named shared memory: NumPy arrays that unrelated processes of one user see without a copy.

A segment is a page of header, then the data. Each kind of system keeps segments in its own way.
"""

import json
import math
import mmap
import operator
import os
import re
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from derivant.backends.memory import providing
from derivant.expressions.errors import DerivantError

if sys.platform == "win32":
    from derivant.backends import windows_segments as segments
else:
    from derivant.backends import posix_segments as segments

FORMAT_VERSION = 1
_HEADER_BYTES = mmap.PAGESIZE


class _Segment(mmap.mmap):
    name: str
    remove: Any = None  # set in the creator alone


def _check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.\- ]{0,199}", name, re.ASCII):
        raise DerivantError(
            f"{name!r} cannot name a shared array: a name is not a path.",
            "Use up to 200 ASCII letters, digits, underscores, dots, hyphens and spaces, "
            "starting with a letter or a digit.",
        )


def _array(segment: _Segment, name: str, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    segment.name = name
    return np.ndarray(shape, dtype, segment, _HEADER_BYTES)


def _create(name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    # Unlike atexit, this also runs when a pool's worker ends, and never in a forked child.
    from multiprocessing.util import Finalize

    size = _HEADER_BYTES + math.prod(shape) * dtype.itemsize
    header = {"derivant": FORMAT_VERSION, "shape": shape, "dtype": dtype.str}
    try:
        segment, remove = segments.create(_Segment, name, size, json.dumps(header).encode() + b"\n")
    except FileExistsError:
        raise DerivantError(
            f"The name {name!r} is taken by a shared array that is still in use.",
            f"Open that one with dv.attach({name!r}), or choose another name.",
        ) from None
    except MemoryError as remedy:
        raise DerivantError(
            f"There is no room for the shared array {name!r} of {size:,} bytes.",
            f"Close other shared arrays, or {remedy}.",
        ) from None
    segment.remove = Finalize(segment, remove, exitpriority=0)
    return _array(segment, name, shape, dtype)


def shared_array(name: str, shape: int | Sequence[int], dtype: DTypeLike = float) -> np.ndarray:
    """A new array of zeros, which this user's other processes can `attach` by name.

    The name lasts until `close_shared`, until the array and its views are gone, or until this
    process ends.
    """
    _check_name(name)
    lengths = tuple(map(operator.index, np.atleast_1d(np.array(shape, object))))
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufc" or min(lengths, default=0) < 0:
        raise DerivantError(
            f"A shared array cannot have shape {lengths} and dtype {dtype}.",
            "Give lengths of 0 or more, and a numeric or boolean dtype.",
        )
    segments.reclaim_abandoned()
    return _create(name, lengths, dtype)


def _read_header(name: str, segment: _Segment) -> tuple[list[int], np.dtype]:
    header = json.loads(segment[:_HEADER_BYTES].partition(b"\n")[0])
    if header["derivant"] != FORMAT_VERSION:
        raise DerivantError(
            f"The shared array {name!r} has format {header['derivant']}, "
            f"but this version of Derivant reads format {FORMAT_VERSION}.",
            "Use the same version in both processes.",
        )
    shape, dtype = header["shape"], np.dtype(header["dtype"])
    if dtype.hasobject or len(segment) != _HEADER_BYTES + math.prod(shape) * dtype.itemsize:
        raise ValueError(header)
    return shape, dtype


def attach(name: str) -> np.ndarray:
    """The array that a running process made with `shared_array`. Attaching never removes it."""
    _check_name(name)
    try:
        if (segment := segments.find(_Segment, name)) is not None:
            return _array(segment, name, *_read_header(name, segment))
    except ValueError, KeyError, TypeError:
        raise DerivantError(
            f"The header of the shared array {name!r} is damaged.", "Create it again."
        ) from None
    raise DerivantError(
        f"There is no shared array named {name!r}.",
        "Its creator must be a running process of the same user that still holds the array.",
    )


def _segment_of(array: Any) -> _Segment:
    while isinstance(array, np.ndarray):
        array = array.base
    if not isinstance(array, _Segment):
        raise DerivantError(
            "This is not a shared array.",
            "Those come from dv.shared_array, dv.attach, or a call inside dv.shared_results().",
        )
    return array


def shared_name(array: np.ndarray) -> str:
    """The name under which other processes attach the shared array that `array` is, or views."""
    return _segment_of(array).name


def close_shared(array: np.ndarray) -> None:
    """Give up the name of an array that this process created. Arrays in use stay valid."""
    if remove := _segment_of(array).remove:
        remove()


class NamedMemory:
    """The provider that puts each result in a segment of its own, under a random name."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return _create(f"result-{os.urandom(12).hex()}", tuple(map(int, shape)), np.dtype(dtype))


def shared_results() -> AbstractContextManager:
    """A block in which compiled calls return shared arrays. `shared_name` gives their names."""
    segments.reclaim_abandoned()
    return providing(NamedMemory())
