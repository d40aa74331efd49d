"""The one thing that a repeated call tests before it takes its shortcut."""

from collections.abc import Iterator
from contextlib import contextmanager

# One item for each open `detour` block, in any thread.
detours: list[None] = []


@contextmanager
def detour() -> Iterator[None]:
    """Calls take the long way in this block, where they see traces, profilers and providers."""
    detours.append(None)
    try:
        yield
    finally:
        detours.pop()
