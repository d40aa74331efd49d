"""Spans of time for the profiler. Nothing is measured unless someone is collecting."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from derivant.expressions.detours import detour


class Span(NamedTuple):
    """`kind` is "stage", "call", "kernel", "library" or "wait"; times are `time.perf_counter`'s.

    `subject` tells apart things of one name: spans of the same kernel have equal subjects.
    """

    id: int
    parent: int | None
    name: str
    kind: str
    subject: object
    start: float
    seconds: float
    thread: int


# Hot paths test this list, and take a slower path that measures only when it is not empty.
collectors: list[list[Span]] = []

_ids = itertools.count()
_parent: ContextVar[int | None] = ContextVar("parent", default=None)


@contextmanager
def collecting() -> Iterator[list[Span]]:
    """Gather the spans that end, in any thread, during the block."""
    spans: list[Span] = []
    collectors.append(spans)
    try:
        with detour():
            yield spans
    finally:
        collectors[:] = [other for other in collectors if other is not spans]


def record(
    name: str, kind: str, subject: object, start: float, seconds: float, id: int | None = None
) -> None:
    id = next(_ids) if id is None else id
    found = Span(id, _parent.get(), name, kind, subject, start, seconds, threading.get_ident())
    for spans in collectors:
        spans.append(found)


@contextmanager
def span(name: str, kind: str = "stage", subject: object = None) -> Iterator[None]:
    if not collectors:
        yield
        return
    id, start = next(_ids), time.perf_counter()
    token = _parent.set(id)
    try:
        yield
    finally:
        _parent.reset(token)
        record(name, kind, subject, start, time.perf_counter() - start, id)
