"""The disk cache of plans, patterns and compiled code. Losing any of it costs only a recompile."""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from derivant.computations.nodes import Body, Node, Routine, Variable
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.interning import Data, Interned, postorder

MAX_BYTES = 2**30
_PREFIX = "derivant-"


def _parts(fields: tuple) -> list[Interned]:
    found: list[Interned] = []
    for field in fields:
        if isinstance(field, Interned):
            found.append(field)
        elif isinstance(field, tuple):
            found += _parts(field)
    return found


def _fields(item: Interned) -> tuple:
    # Variables are told apart by their order, so that their names do not matter.
    return (item.shape, item.dtype) if isinstance(item, Variable) else item.fields


def fingerprint(roots: Sequence[Node | Body], *context: Any) -> str:
    """A hash of what a graph computes, which is the same in every process."""
    numbers: dict[Interned, str] = {}

    def spelled(field: Any) -> str:
        if isinstance(field, Interned):
            return numbers[field]
        if isinstance(field, tuple):
            return f"({','.join(map(spelled, field))})"
        if isinstance(field, Data):
            return f"{field.dtype.str}{field.array.shape}{field.digest.hex()}"
        if isinstance(field, Routine):
            return field.name + pickle.dumps(field.numpy).hex()
        if isinstance(field, np.dtype):
            return field.str
        return field.name if isinstance(field, ScalarFunction) else repr(field)

    digest = hashlib.sha256(repr((_product_version(), context)).encode())
    items: list[Interned] = list(roots)
    for item in postorder(items, lambda item: _parts(_fields(item))):
        numbers[item] = f"#{len(numbers)}"
        digest.update(f"{type(item).__name__}{spelled(_fields(item))}".encode())
    digest.update(spelled(tuple(roots)).encode())
    return digest.hexdigest()


@cache
def _product_version() -> list:
    """The compiler's own source files, so that any change to them starts afresh."""
    layers = ("expressions", "computations", "optimize", "backends")
    files = [
        os.stat(os.path.join(folder, name))
        for layer in layers
        for folder, _, names in sorted(os.walk(sys.modules[f"derivant.{layer}"].__path__[0]))
        for name in sorted(names)
        if name.endswith(".py")
    ]
    return [np.__version__, *[(file.st_size, file.st_mtime_ns) for file in files]]


def _folder() -> Path:
    import platformdirs

    folder = Path(os.environ.get("DERIVANT_CACHE_DIR") or platformdirs.user_cache_dir("derivant"))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _is_private(status: os.stat_result) -> bool:
    """An entry is code, so one that another user could have written is never read."""
    return os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)


def read(key: str) -> Any:
    """What was written under the key, or None."""
    with contextlib.suppress(OSError), open(_folder() / (_PREFIX + key), "rb") as file:
        if _is_private(os.fstat(file.fileno())):
            stored = memoryview(file.read())
            if stored[:4] == _checksum(key, stored[4:]):
                with contextlib.suppress(OSError):
                    os.utime(file.name)
                return pickle.loads(stored[4:])
    return None


def write(key: str, value: Any) -> None:
    """Store the value whole or not at all, then drop the least recently used entries."""
    content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    if len(content) > MAX_BYTES // 4:
        return
    with contextlib.suppress(OSError):
        folder = _folder()
        with tempfile.NamedTemporaryFile(
            dir=folder, prefix=f"{_PREFIX}part-", delete=False
        ) as file:
            file.writelines([checksum := _checksum(key, content), content])
        os.replace(file.name, folder / (_PREFIX + key))
        # Listing the folder takes as long as a compile, so it is done about once for each 64th of
        # the limit that is written. The checksum stands in for a random number.
        if int.from_bytes(checksum) / 2**32 < 64 * _charge(len(content)) / MAX_BYTES:
            _trim(folder)


def _charge(size: int) -> int:
    """Counting small entries as larger bounds their number too."""
    return max(size, MAX_BYTES // 2048)


def _trim(folder: Path) -> None:
    entries = [(x.stat(), x.path) for x in os.scandir(folder) if x.name.startswith(_PREFIX)]
    kept = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        kept += _charge(status.st_size)
        if kept > MAX_BYTES:
            os.unlink(path)
