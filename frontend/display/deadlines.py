"""A limit on the processor time that tidying a formula may take."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

_CALLS_BETWEEN_LOOKS = 1024


class OutOfTime(BaseException):
    """Not an `Exception`, which SymPy would catch."""


class Deadline:
    """It counts this thread's own time, so that a busy machine prints the same formulas."""

    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds

    @property
    def has_passed(self) -> bool:
        return time.thread_time() > self._end

    @contextmanager
    def paused(self) -> Iterator[None]:
        start = time.thread_time()
        yield
        self._end += time.thread_time() - start

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """A block in which any code raises `OutOfTime` once the deadline has passed.

        SymPy has no way to be stopped, and signals reach only the main thread. A profile hook
        works in any thread and on every system.
        """
        calls, previous = count(), sys.getprofile()

        def look(*_: object) -> None:
            if next(calls) % _CALLS_BETWEEN_LOOKS == _CALLS_BETWEEN_LOOKS - 1 and self.has_passed:
                raise OutOfTime

        sys.setprofile(look)
        try:
            yield
        finally:
            sys.setprofile(previous)
