"""What a job is."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

# From a tolerance to a function of no arguments that does the job, and returns an array.
Entry = Callable[[float], Callable]


class Job(NamedTuple):
    """The first peer gives the reference.

    A peer that loops over a batch in Python may return only the first members. Its time is then
    scaled to the whole batch, which has that many `members`.
    """

    ours: Entry
    peers: dict[str, Entry]
    members: int = 0


def with_tolerance(function: Callable, *args) -> Entry:
    """An entry whose `function` takes the tolerance last, so that it compiles just once."""
    return lambda tolerance: lambda: function(*args, tolerance)


def by_jax(transform, *args):
    """`transform` takes the jax module, and gives a function of `args` and the tolerance."""

    @cache
    def compiled():
        import jax

        return jax.jit(transform(jax))

    return lambda tolerance: lambda: compiled()(*args, tolerance).block_until_ready()
