"""Memory providers, which own every array that a compiled call returns or works in."""

import math
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import IO, Protocol

import numpy as np

from derivant.expressions.detours import detour
from derivant.expressions.index import Shape

ALIGNMENT = 64
# The allocator reuses smaller blocks by itself; larger ones it maps afresh, page by page.
_MIN_POOLED_BYTES = 2**16
_MAX_POOL_BYTES = 2**30


class Provider(Protocol):
    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        """An uninitialised C-contiguous array that nothing else refers to."""


class Pool:
    """Host memory, which CPU devices share without a copy.

    A block is handed out again only when no array refers to it any more.
    """

    def __init__(self, limit: int = _MAX_POOL_BYTES) -> None:
        self.limit, self.held = limit, 0
        # By size, least recently used first.
        self._blocks: dict[int, list[tuple[np.ndarray, int]]] = {}
        self._lock = threading.Lock()

    def empty(self, shape: Shape, dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        if size < _MIN_POOLED_BYTES:
            return np.empty(shape, dtype)
        with self._lock:
            blocks = self._blocks[size] = self._blocks.pop(size, [])
            for entry in blocks:
                if sys.getrefcount(entry[0]) == _UNSHARED:
                    return np.ndarray(shape, dtype, *entry)
            block = np.empty(size + ALIGNMENT, np.uint8)
            entry = block, -block.ctypes.data % ALIGNMENT
            # Results that the caller keeps are forgotten, oldest first.
            if len(blocks) >= 8:
                self._forget(size)
            self._blocks.setdefault(size, []).append(entry)
            self.held += size
            while self.held > self.limit:
                self._forget(next(iter(self._blocks)))
            return np.ndarray(shape, dtype, *entry)

    def _forget(self, size: int) -> None:
        del self._blocks[size][0]
        self.held -= size
        if not self._blocks[size]:
            del self._blocks[size]


class Original:
    """A large array, of which each `copy` shares the pages until someone writes to it."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        file.write(self.array.data)
        file.flush()
        return file

    def copy(self) -> np.ndarray:
        try:
            pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY, trackfd=False)
        except OSError:  # A result must not depend on a disk with room.
            return self.array.copy()
        return np.ndarray(self.array.shape, self.array.dtype, pages)


def _count_when_unshared() -> int:
    entry = (np.empty(0), 0)
    return sys.getrefcount(entry[0])


_UNSHARED = _count_when_unshared()

POOL = Pool()
results: ContextVar[Provider] = ContextVar("results", default=POOL)
# Another thread may hold the lock at the moment of a fork.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(POOL, "_lock", threading.Lock()))


@contextmanager
def providing(provider: Provider) -> Iterator[None]:
    """Make `provider` the source of all results in the block."""
    token = results.set(provider)
    try:
        with detour():
            yield
    finally:
        results.reset(token)
