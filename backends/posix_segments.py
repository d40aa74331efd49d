"""Named segments of memory on Linux and macOS.

A segment is a file in a folder private to the user. Its creator holds a lock on it, which the
system drops however the process ends, so a segment without a lock is abandoned.
"""

import errno
import fcntl
import hashlib
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from derivant.expressions.errors import DerivantError

IS_LINUX = sys.platform == "linux"
# macOS can neither list nor lock its own shared memory, whose names have at most 31 characters.
# The root ignores TMPDIR, which differs between one user's processes.
ROOT = "/dev/shm" if IS_LINUX else "/tmp"

# What holds the lock on each of this process's segments, and the segment's path.
_locks: dict[mmap.mmap, str] = {}


def _drop_inherited_locks() -> None:
    while _locks:
        _locks.popitem()[0].close()


def _is_abandoned(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _path(folder: str, name: str) -> str:
    # File names on macOS ignore case.
    return os.path.join(folder, name if IS_LINUX else hashlib.sha256(name.encode()).hexdigest())


@contextmanager
def _folder() -> Iterator[str]:
    """This user's folder, locked, so that no one sees a segment half made."""
    if not os.path.isdir(ROOT):
        raise DerivantError(f"Shared arrays need {ROOT}, which this system does not have.")
    path = os.path.join(ROOT, f"derivant-{os.geteuid()}")
    with suppress(FileExistsError):
        os.mkdir(path, 0o700)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise DerivantError(f"{path} is not a folder private to this user.", "Remove it.")
    try:
        with ExitStack() as cleanup:
            descriptor = os.open(path, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)
            # Closing alone would leave the lock with a child that another thread has forked.
            cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield path
    except OSError as error:
        if error.errno != errno.EMFILE:
            raise
        raise DerivantError(
            "This process has too many open files to open a shared array.",
            "Close files or other shared arrays, or raise the limit (ulimit -n).",
        ) from None


def reclaim_abandoned() -> None:
    with _folder() as folder:
        for path in {entry.path for entry in os.scandir(folder)} - set(_locks.copy().values()):
            with suppress(FileNotFoundError), open(path, "rb") as file:
                if _is_abandoned(file.fileno()):
                    os.unlink(path)


def _remove(lock: mmap.mmap, made: os.stat_result) -> None:
    path = _locks.pop(lock)
    with suppress(FileNotFoundError):
        if os.path.samestat(os.stat(path), made):
            os.unlink(path)
    lock.close()


def _reserve(descriptor: int, size: int) -> None:
    """Claim every page now: touching one that the system cannot supply kills the process."""
    space = os.fstatvfs(descriptor)
    if space.f_blocks and size > space.f_bavail * space.f_frsize:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    if IS_LINUX:
        os.posix_fallocate(descriptor, 0, size)
        return
    written = 0
    while written < size:
        written += os.pwrite(descriptor, bytes(min(size - written, 2**20)), written)


def create[M: mmap.mmap](
    kind: type[M], name: str, size: int, header: bytes
) -> tuple[M, Callable[[], None]]:
    """A new segment, and what removes its name. Raises FileExistsError or MemoryError."""
    with _folder() as folder:
        path = _path(folder, name)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            _reserve(descriptor, size)
            os.write(descriptor, header)
            # The data's mapping has an opening of its own, since forked children keep it.
            with open(path, "r+b") as file:
                segment = kind(file.fileno(), size, trackfd=False)
            # On Linux a mapping keeps a lock, and does not count as an open file.
            lock = mmap.mmap(descriptor, 1, trackfd=not IS_LINUX)
            _locks[lock] = path
            return segment, partial(_remove, lock, os.fstat(descriptor))
        except BaseException as error:
            os.unlink(path)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM):
                raise MemoryError(f"enlarge {ROOT} (in Docker: --shm-size)") from None
            raise
        finally:
            os.close(descriptor)


def find[M: mmap.mmap](kind: type[M], name: str) -> M | None:
    with _folder() as folder, suppress(FileNotFoundError), open(_path(folder, name), "r+b") as file:
        if not _is_abandoned(file.fileno()):
            return kind(file.fileno(), 0, trackfd=False)
    return None


os.register_at_fork(after_in_child=_drop_inherited_locks)
