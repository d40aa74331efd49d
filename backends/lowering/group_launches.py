"""Launches on a GPU, where small steps and whole loops of them share one work-group.

A launch takes microseconds, and a barrier inside one a small part of that.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from derivant.backends.lowering.emitter import Emitter
from derivant.backends.lowering.instructions import BYTE, Function, Instruction, Op
from derivant.backends.lowering.launches import Launcher
from derivant.backends.lowering.stores import StoreEmitter
from derivant.backends.lowering.work_items import lower_for_groups
from derivant.expressions import functions as fn
from derivant.optimize.schedule.gpu.work_groups import Tiling, tile
from derivant.optimize.schedule.kernel import Kernel, Repeat, Step, leaves, loops

# One group does this many tiles in turn, or this many operations, in about the time of a launch.
_FEW_TILES, _FEW_OPERATIONS = 3, 2**16
# A work-item is slow, and a system with a screen stops a kernel that runs for seconds.
_MAX_UNINTERRUPTED = 2**24


def _tasks(kernel: Kernel, tiling: Tiling | None) -> int:
    return tiling.tiles if tiling and not kernel.private else kernel.tasks


class GroupLauncher(Launcher):
    @cached_property
    def _compact(self) -> dict[Kernel, Tiling | None]:
        """Tilings for the loops that one group runs sooner than the host launches their steps."""
        found: dict[Kernel, Tiling | None] = {}
        for loop in loops(self.plan.steps):
            steps = list(leaves([loop]))
            own = {x: tile(x, self.target, is_compact=True) for x in steps if isinstance(x, Kernel)}
            tiles, work = sum(map(_tasks, own, own.values())), sum(x.operations for x in own)
            if len(own) == len(steps) >= max(tiles / _FEW_TILES, work / _FEW_OPERATIONS):
                found |= own
        return found

    def _body(self, kernel: Kernel) -> tuple[StoreEmitter, int, int]:
        tiling = self._compact[kernel] if kernel in self._compact else tile(kernel, self.target)
        if tiling is None:
            return super()._body(kernel)
        emitter = lower_for_groups(kernel, self.target, tiling)
        return emitter, _tasks(kernel, tiling), self.target.group_size

    def _local_arrays(self, steps: Sequence[Step]) -> dict[np.dtype, int]:
        """The length of the local array of each dtype that serves all their kernels."""
        bodies = [self.bodies[x] for x in leaves(steps) if isinstance(x, Kernel)]
        arrays = [x for body in bodies for x in body.instructions if _is_local(x)]
        return {x.dtype: x.detail[0] for x in sorted(arrays, key=lambda x: x.detail)}

    def _is_small(self, step: Step) -> bool:
        if isinstance(step, Repeat):
            return all(x in self._compact for x in leaves([step]))
        if not isinstance(step, Kernel):
            return False
        is_light = self._tasks[step] == 1 or step.operations <= _FEW_OPERATIONS
        return self._tasks[step] < _FEW_TILES and is_light

    def _can_share(self, steps: Sequence[Step]) -> bool:
        local_bytes = sum(x.itemsize * length for x, length in self._local_arrays(steps).items())
        fits = all(map(self._is_small, steps)) and local_bytes <= self.target.local_bytes
        return fits or super()._can_share(steps)

    def _most_operations(self, loop: Repeat) -> int:
        return _MAX_UNINTERRUPTED * (1 if self._is_serial(loop) else 16)

    def _sequence(self, steps: Sequence[Step], name: str) -> Function:
        if all(map(self._is_serial, steps)):
            return super()._sequence(steps, name)
        out = Emitter(np.dtype(np.int32))
        arrays = {
            dtype: out.emit(Op.ARRAY, (), (length, True), dtype)
            for dtype, length in self._local_arrays(steps).items()
        }
        is_first = out.apply(fn.equal, out.emit(Op.ITEM, dtype=out.index_dtype), out.whole(0))
        self._in_turn(out, steps, arrays, is_first)
        return Function(name, (), out.instructions, self.blocks(steps), self.target.group_size)

    def _in_turn(
        self,
        out: Emitter,
        steps: Sequence[Step],
        arrays: dict[np.dtype, Instruction],
        is_first: Instruction,
    ) -> None:
        block = partial(out.once, Op.BLOCK, (), dtype=BYTE)
        for step in steps:
            if isinstance(step, Repeat) and not self._is_serial(step):
                with self._passes(out, step, out.whole(min(step.count, 2**30)), block):
                    self._in_turn(out, step.steps, arrays, is_first)
            elif isinstance(step, Kernel) and self.bodies[step].group_size > 1:
                pointers = self._pointers(out, step, block)
                with out.counting(0, self._tasks[step], nests=True) as task:
                    _inline(out, self.bodies[step], [*pointers, task], arrays)
            else:
                tasks = self._tasks[step] if isinstance(step, Kernel) else 1
                with out.only_if(is_first), out.counting(0, tasks) as task:
                    self._call(out, step, block, task)
            out.emit(Op.BARRIER, (), True)


def _is_local(x: Instruction) -> bool:
    return x.op is Op.ARRAY and x.detail[1]


def _inline(
    out: Emitter,
    function: Function,
    arguments: Sequence[Instruction],
    arrays: dict[np.dtype, Instruction],
) -> None:
    """Only an entry point may declare local memory, so a group's kernel cannot be called."""
    copies = dict(zip(function.parameters, arguments))
    copies[function.parameters[-1]] = out.cast(arguments[-1], function.parameters[-1].dtype)
    for x in function.instructions:
        operands = [copies.get(operand, operand) for operand in x.operands]
        is_shared = _is_local(x)
        copies[x] = (
            arrays[x.dtype] if is_shared else out.emit(x.op, operands, x.detail, x.dtype, x.lanes)
        )
