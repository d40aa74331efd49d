"""Named segments of memory on Windows.

Windows keeps a mapping's name until its last user closes it. So the data has a random name, and
the user's name belongs to a small record of it, which only the creator keeps open.
"""

import mmap
import os
import struct
import sys
from collections.abc import Callable
from contextlib import closing
lazy from multiprocessing.shared_memory import SharedMemory

assert sys.platform == "win32"

# The data's size and random name.
_RECORD = struct.Struct("Q16s")


def reclaim_abandoned() -> None:
    """Windows frees what a process leaves, however it ends."""


def _map[M: mmap.mmap](kind: type[M], size: int, token: bytes) -> M:
    return kind(-1, size, tagname=f"derivant-data-{token.hex()}")


def create[M: mmap.mmap](
    kind: type[M], name: str, size: int, header: bytes
) -> tuple[M, Callable[[], None]]:
    """A new segment, and what removes its name. Raises FileExistsError or MemoryError."""
    token = os.urandom(16)
    try:
        segment = _map(kind, size, token)
    except OSError:
        raise MemoryError("enlarge the paging file") from None
    segment[: len(header)] = header
    record = SharedMemory(f"derivant-name-{name}", create=True, size=_RECORD.size)
    _RECORD.pack_into(record.buf, 0, size, token)
    return segment, record.close


def find[M: mmap.mmap](kind: type[M], name: str) -> M | None:
    try:
        with closing(SharedMemory(f"derivant-name-{name}")) as record:
            size, token = _RECORD.unpack_from(record.buf)
    except FileNotFoundError:
        return None
    # The record is blank while it is being made, and the data if its creator has just ended.
    segment = _map(kind, size, token) if size else None
    return segment if segment is not None and segment[0] else None
