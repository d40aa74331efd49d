"""Refusals and run-time indices, which a trace collects even if its result does not use them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from derivant.arrays import frames
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError

_FOR_A_LIBRARY = (
    "Write it with the functions listed in docs/numpy.md, or wrap the call in dv.external with a "
    "derivative rule. For a root, use dv.root."
)


class Record[T]:
    """Items go to the innermost block that collects them, if there is one."""

    def __init__(self, name: str) -> None:
        self._items: ContextVar[list[T] | None] = ContextVar(name, default=None)

    def add(self, items: Iterable[T]) -> None:
        if (collected := self._items.get()) is not None:
            collected.extend(items)

    @contextmanager
    def collecting(self) -> Iterator[list[T]]:
        items: list[T] = []
        token = self._items.set(items)
        try:
            yield items
        finally:
            self._items.reset(token)


REFUSALS: Record[Refusal] = Record("refusals")
# Graphs whose indices must be in range, although simplifying or differentiating may drop the read.
INDICES: Record[Node] = Record("indices")
# Whether the code being traced stands for each member of a batch.
in_batch = ContextVar("in_batch", default=False)


class Refusal(DerivantError):
    """An error that the code would not meet on plain arrays, so its handlers must not take it."""

    def __init__(self, problem: str, way_out: str = "") -> None:
        super().__init__(problem, way_out)
        REFUSALS.add([self])


class Untraceable(Refusal):
    """NumPy can do this, but only on values that are known while tracing."""


class UnknownValue(Refusal):
    """Python or NumPy asked to see the value of `node`."""

    def __init__(self, node: Node, need: str, way_out: str) -> None:
        if library := frames.library_at_work():
            need, way_out = library, _FOR_A_LIBRARY
        super().__init__(f"{need} needs a value that is not known while tracing.", way_out)
        self.node = node
