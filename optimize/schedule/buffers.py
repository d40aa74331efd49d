"""Addresses: constants in one block, and intermediates in a workspace reused by liveness."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from derivant.computations.limits import admit
from derivant.expressions.interning import Data
from derivant.optimize.schedule.kernel import Address, Buffer, Memory, Repeat, Schedule, Step

_CACHE_LINE = 64


def _padded_bytes(memory: Memory) -> int:
    size = max(memory.size, 1) * memory.dtype.itemsize
    return size + -size % (_CACHE_LINE if size >= _CACHE_LINE else 8)


def _lifetimes(steps: Sequence[Step]) -> dict[Memory, list[int]]:
    """The first and last moment at which each memory holds something."""
    spans: dict[Memory, list[int]] = {}
    loops: list[tuple[int, int, set[Memory]]] = []

    def visit(steps: Sequence[Step], moment: int, touched: set[Memory]) -> int:
        for step in steps:
            if isinstance(step, Repeat):
                inside: set[Memory] = set()
                start, moment = moment, visit(step.steps, moment, inside)
                loops.append((start, moment - 1, inside))
                touched |= inside
            else:
                for memory in step.memories():
                    spans.setdefault(memory, [moment, moment])[1] = moment
                    touched.add(memory)
                moment += 1
        return moment

    visit(steps, 0, set())
    # What a loop shares with the outside lives through all of the loop.
    for start, end, inside in loops:
        for span in [spans[memory] for memory in inside]:
            if span[0] < start or span[1] > end:
                span[:] = min(span[0], start), max(span[1], end)
    return spans


def _append(end: int, size: int) -> tuple[int, int]:
    """The offset of a new slot, and the new end."""
    offset = end + (-end % _CACHE_LINE if size >= _CACHE_LINE else 0)
    return offset, offset + size


def _share_workspace(spans: dict[Buffer, list[int]]) -> tuple[dict[Buffer, int], int]:
    starting, ending = defaultdict(list), defaultdict(list)
    for buffer, (first, last) in spans.items():
        starting[first].append(buffer)
        ending[last].append(buffer)
    sizes: list[int] = []
    slots: dict[Buffer, int] = {}
    # A slot keeps its dtype, as compilers may reorder accesses of different types.
    freed: dict[np.dtype, list[tuple[int, int]]] = defaultdict(list)
    for moment in sorted({*starting, *ending}):
        for buffer in sorted(starting[moment], key=lambda buffer: -buffer.size):
            size, free = _padded_bytes(buffer), freed[buffer.dtype]
            # The smallest free slot that fits; else the largest, which then grows.
            fit = min(bisect.bisect_left(free, (size, 0)), len(free) - 1)
            if not free or free[fit][0] > 4 * size:
                free.insert(fit := 0, (size, len(sizes)))
                sizes.append(size)
            slot = slots[buffer] = free.pop(fit)[1]
            sizes[slot] = max(sizes[slot], size)
        for buffer in ending[moment]:
            bisect.insort(freed[buffer.dtype], (sizes[slots[buffer]], slots[buffer]))
    offsets, end = [], 0
    for size in sizes:
        offset, end = _append(end, size)
        offsets.append(offset)
    return {buffer: offsets[slot] for buffer, slot in slots.items()}, end


def lay_out(steps: Sequence[Step], arguments: Sequence[Buffer], inputs: int) -> Schedule:
    addresses: dict[Memory, Address] = {x: Address(k, 0) for k, x in enumerate(arguments)}
    spans, end = _lifetimes(steps), 0
    tables = [memory for memory in spans if isinstance(memory, Data)]
    for table in tables:
        offset, end = _append(end, _padded_bytes(table))
        addresses[table] = Address(len(arguments), offset)
    constants = np.zeros(end, np.uint8)
    for table in tables:
        np.ndarray(table.array.shape, table.dtype, constants, addresses[table].offset)[...] = (
            table.array
        )
    own = {x: span for x, span in spans.items() if isinstance(x, Buffer) and x not in addresses}
    offsets, workspace_bytes = _share_workspace(own)
    admit(workspace_bytes // 8, 8, "The workspace")
    addresses |= {buffer: Address(len(arguments) + 1, at) for buffer, at in offsets.items()}
    return Schedule(steps, arguments, inputs, addresses, constants, workspace_bytes)


def pack(plan: Schedule, max_blocks: int | None) -> tuple[Schedule, dict[int, int]]:
    """If there are too many blocks, move the smallest arguments to offsets in the workspace."""
    excess = len(plan.arguments) + 2 - max_blocks if max_blocks else 0
    addresses, end, packed = dict(plan.addresses), plan.workspace_bytes, {}
    for buffer in sorted(plan.arguments, key=_padded_bytes)[: max(excess, 0)]:
        offset, end = _append(end, _padded_bytes(buffer))
        packed[addresses[buffer].block] = offset
        addresses[buffer] = Address(len(plan.arguments) + 1, offset)
    return plan._replace(addresses=addresses, workspace_bytes=end), packed
