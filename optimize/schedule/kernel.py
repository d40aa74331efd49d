"""What a schedule is made of: kernels, library calls, loops, and the memory between them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from derivant.computations.nodes import UNBOUNDED, Node, Routine
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import ZERO, Axis, Index, Lookup, Shape
from derivant.expressions.interning import Data
from derivant.expressions.scalar import Indexed, Load, Scalar, walk


@dataclass(frozen=True, eq=False)
class Buffer:
    size: int
    dtype: np.dtype
    # Its number, in order of creation.
    weight: int


Memory = Buffer | Data


class Location(NamedTuple):
    """Where a node is stored, in C order."""

    memory: Memory
    start: Index = ZERO


class Store(NamedTuple):
    """buffer[index] = value, or = combine(buffer[index], value).

    It is skipped unless the index is `within` a start and a stop, if it has those.
    """

    buffer: Buffer
    index: Index  # type: ignore[assignment]
    value: Scalar
    combine: ScalarFunction | None = None
    within: tuple[Index, ...] = ()


class Interior(NamedTuple):
    """A box of a kernel's domain, and simpler stores that hold in it, over its own axes."""

    corner: Shape
    domain: Shape
    stores: Sequence[Store]


def task_axis(tasks: int) -> Axis:
    return Axis(-1, tasks)


@dataclass(eq=False)
class Kernel:
    """Stores at each point of a domain, whose first axis is cut into independent tasks.

    Each buffer in `private` has a row for each task, which the task first fills with the neutral
    value of its function and then accumulates into. So no two tasks write to one place, and a call
    repeats bit for bit.
    """

    domain: Shape
    stores: Sequence[Store]
    tasks: int
    private: dict[Buffer, ScalarFunction]
    interior: Interior | None
    operations: int
    nodes: Sequence[Node]

    def memories(self) -> list[Memory]:
        return self._memories

    @cached_property
    def _accesses(self) -> tuple[list[Memory], list[Load], list[Lookup]]:
        """What it writes, what it loads, and the indices that it looks up."""
        stores = [*self.stores, *(self.interior.stores if self.interior else ())]
        loads = [x for x in walk(store.value for store in stores) if isinstance(x, Load)]
        atoms = [atom for index in indices(stores) for atom in index.compounds]
        return [x.buffer for x in stores], loads, [x for x in atoms if isinstance(x, Lookup)]

    @cached_property
    def _memories(self) -> list[Memory]:
        written, loads, lookups = self._accesses
        return list(
            dict.fromkeys([*written, *[x.buffer for x in loads], *[x.source for x in lookups]])
        )

    def reads(self) -> list[tuple[Memory, Index]]:
        """All that it loads, looks up, or adds to without having filled it first."""
        _, loads, lookups = self._accesses
        added = [x for x in self.stores if x.combine and x.buffer not in self.private]
        found = [(x.buffer, x.index) for x in (*loads, *added)]  # type: ignore[attr-defined]
        return found + [(x.source, x.inner) for x in lookups]

    def first_reads(self) -> dict[Memory, int]:
        """For memory that it only loads from, the least offset of a load, if that lies inside."""
        written, loads, lookups = self._accesses
        least = {x.buffer: x.index.offset for x in sorted(loads, key=lambda x: -x.index.offset)}
        others = {*written, *[x.source for x in lookups]}
        return {x: at for x, at in least.items() if 0 < at < x.size and x not in others}


def indices(stores: Sequence[Store]) -> list[Index]:
    scalars = walk(store.value for store in stores)
    found = [index for store in stores for index in (store.index, *store.within)]
    return list(dict.fromkeys(found + [x.index for x in scalars if isinstance(x, Indexed)]))


class BufferView(NamedTuple):
    """A strided array in a buffer; `start` and `strides` count elements."""

    memory: Memory
    start: int
    shape: Shape
    strides: Shape


@dataclass(eq=False)
class HostCall:
    routine: Routine
    operands: Sequence[BufferView]
    result: BufferView
    nodes: Sequence[Node]

    @property
    def operations(self) -> int:
        """Exact for a matrix product, and of the right order for a factorisation."""
        depth = self.operands[0].shape[-1] if len(self.operands) > 1 else 1
        return 2 * math.prod(self.result.shape) * depth

    def memories(self) -> list[Memory]:
        return list(dict.fromkeys(view.memory for view in (self.result, *self.operands)))


@dataclass(eq=False)
class Repeat:
    count: int
    # It holds how many passes have ended.
    counter: Buffer
    steps: Sequence[Step]
    # If it has one, the loop ends early when this boolean is false before a pass.
    condition: Buffer | None = None


Step = Kernel | HostCall | Repeat


def leaves(steps: Sequence[Step]) -> Iterator[Kernel | HostCall]:
    for step in steps:
        yield from leaves(step.steps) if isinstance(step, Repeat) else [step]


def loops(steps: Sequence[Step]) -> Iterator[Repeat]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from [step, *loops(step.steps)]


def operations_of(steps: Sequence[Step]) -> int:
    """A loop of unbounded length counts as one pass."""
    return sum(
        (1 if step.count == UNBOUNDED else step.count) * operations_of(step.steps)
        if isinstance(step, Repeat)
        else step.operations
        for step in steps
    )


class Address(NamedTuple):
    """A byte offset into a block. The blocks are the inputs, outputs, constants and workspace."""

    block: int
    offset: int


class Schedule(NamedTuple):
    steps: Sequence[Step]
    arguments: Sequence[Buffer]
    inputs: int
    addresses: dict[Memory, Address]
    constants: np.ndarray
    workspace_bytes: int
