"""Checking a schedule before it runs: nothing is read before it is written, and results are whole.

It follows which elements of each buffer hold a value. Nearly all buffers are written whole by one
kernel, and only for the others are elements listed.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from derivant.expressions.errors import DerivantError
from derivant.expressions.index import (
    Axis,
    Compound,
    Index,
    Lookup,
    combine,
    fixed,
    identity,
    in_order,
)
from derivant.expressions.tables import evaluate
from derivant.optimize.schedule.kernel import (
    Address,
    Buffer,
    BufferView,
    HostCall,
    Memory,
    Repeat,
    Schedule,
    Step,
)

# For each enclosing loop's counter: the pass, or an axis that stands for all of them.
Passes = Mapping[Buffer, Index]
_FIRST_PASS_POSITION = 2000


def _fault(what: str) -> DerivantError:
    return DerivantError(
        f"Derivant planned a program that {what}, and will not run it. The fault is Derivant's.",
        'Please report it. Meanwhile backend="numpy" computes the same result without a plan.',
    )


def _flat(view: BufferView) -> Index:
    return combine(zip(identity(view.shape), view.strides), view.start)


def _at_passes(index: Index, passes: Passes) -> Index:
    def change(atom: Compound, inner: Index) -> Index:
        is_counter = isinstance(atom, Lookup) and atom.source in passes
        return passes[atom.source] if is_counter else atom.of(inner)  # type: ignore[attr-defined]

    return index.rewrite(change) if passes and index.sources else index


def _is_run(index: Index) -> bool:
    """Whether it takes every value from its lowest to its highest."""
    reach = 0
    for axis, step in sorted(index.terms, key=lambda term: abs(term[1])):
        if not isinstance(axis, Axis) or abs(step) > reach + 1:
            return False
        reach += abs(step) * axis.high
    return True


def _elements(flags: np.ndarray, index: Index) -> tuple[np.ndarray, object]:
    """An array and a key that select the flags at all values of a static index."""
    if index.is_affine:
        shape, strides = [axis.high + 1 for axis, _ in index.terms], [k for _, k in index.terms]
        return np.ndarray(shape, bool, flags, index.offset, strides), ...
    return flags, evaluate(index, in_order(index.axes))


class _Verifier:
    def __init__(self, plan: Schedule) -> None:
        self.addresses = plan.addresses
        self.whole: set[Memory] = set(plan.arguments[: plan.inputs])
        self.partial: dict[Memory, np.ndarray] = {}
        # Buffers take turns in the workspace, and a write ends the life of the one before.
        self.tenants: dict[Address, Memory] = {}

    def is_whole(self, memory: Memory) -> bool:
        if memory in self.partial and self.partial[memory].all():
            del self.partial[memory]
            self.whole.add(memory)
        return memory in self.whole or not isinstance(memory, Buffer) or not memory.size

    def read(self, reads: Iterable[tuple[Memory, Index]], passes: Passes) -> None:
        is_whole: dict[Memory, bool] = {}
        for memory, index in reads:
            if memory not in is_whole:
                is_whole[memory] = self.is_whole(memory)
            if is_whole[memory]:
                continue
            index, flags = _at_passes(index, passes), self.partial.get(memory)
            if flags is not None:
                # An index that comes at run time may be anything within its bounds.
                anywhere = flags, slice(index.low, index.high + 1)
                array, key = anywhere if index.sources else _elements(flags, index)
                if array[key].all():  # type: ignore[call-overload]
                    continue
            raise _fault("reads memory before writing it")

    def claim(self, memory: Memory) -> None:
        if (before := self.tenants.get(address := self.addresses[memory])) is not memory:
            self.whole.discard(before)  # type: ignore[arg-type]
            self.partial.pop(before, None)  # type: ignore[arg-type]
            self.tenants[address] = memory

    def write(self, memory: Memory, index: Index, passes: Passes) -> None:
        if memory in self.whole or (index := _at_passes(index, passes)).sources:
            return
        if index.is_affine and (index.low < 0 or index.high >= memory.size):
            raise _fault("writes outside a buffer")
        if (index.low, index.high + 1) == (0, memory.size) and _is_run(index):
            self.partial.pop(memory, None)
            self.whole.add(memory)
            return
        if memory not in self.partial:
            self.partial[memory] = np.zeros(memory.size, bool)
        array, key = _elements(self.partial[memory], index)
        array[key] = True  # type: ignore[call-overload]

    def follow(self, steps: Sequence[Step], passes: Passes, checks: bool = True) -> None:
        for step in steps:
            if isinstance(step, Repeat):
                self.read([(step.condition, fixed(0))] if step.condition and checks else [], passes)
                # The second pass shows what the first leaves for it. Later ones only fill rows.
                for number in range(min(step.count, 2) if checks else 0):
                    self.follow(step.steps, {**passes, step.counter: fixed(number)})
                every = Axis(
                    _FIRST_PASS_POSITION + len(passes), 2 if step.condition else step.count
                ).index
                self.follow(step.steps, {**passes, step.counter: every}, checks=False)
                continue
            if isinstance(step, HostCall):
                reads = [(x.memory, _flat(x)) for x in step.operands if math.prod(x.shape)]
                writes = [(step.result.memory, _flat(step.result))] * all(step.result.shape)
            else:
                reads = step.reads()
                writes = [(x.buffer, x.index) for x in step.stores if not (x.combine or x.within)]
                writes += [(x, identity((x.size,))[0]) for x in step.private]
            if checks:
                for memory in dict.fromkeys(memory for memory, _ in writes):
                    self.claim(memory)
                self.read(reads, passes)
            for memory, index in writes:
                if self.tenants.get(self.addresses[memory]) is memory:
                    self.write(memory, index, passes)


def verify(plan: Schedule) -> Schedule:
    verifier = _Verifier(plan)
    verifier.follow(plan.steps, {})
    if not all(map(verifier.is_whole, plan.arguments)):
        raise _fault("leaves part of a result unwritten")
    return plan
