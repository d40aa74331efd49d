"""Joining a schedule's kernels into entry points, and its steps into actions."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from derivant.backends.lowering.emitter import Emitter
from derivant.backends.lowering.instructions import BYTE, Access, Function, Instruction, Op
from derivant.backends.lowering.loop_nests import NestEmitter
from derivant.backends.lowering.stores import StoreEmitter
from derivant.backends.module import Action, BlockView, HostLoop, Launch, LibraryCall
from derivant.expressions import functions as fn
from derivant.expressions.formula import INDEX
from derivant.expressions.index import covering
from derivant.optimize.schedule.kernel import (
    BufferView,
    HostCall,
    Kernel,
    Repeat,
    Schedule,
    Step,
    leaves,
    loops,
    operations_of,
)
from derivant.optimize.schedule.target import Target

# Where a launch costs time, serial kernels share one, up to the length that slows compilers.
_MAX_LAUNCH_LENGTH = 2000
_MAX_INLINED_LENGTH = 600
_MIN_SHARED_LENGTH = 40
# A loop returns to the host after this many operations, so that Ctrl-C can stop it.
_MAX_UNINTERRUPTED = 2**29

# A loop that may end at any pass counts as work done, so its launches are far shorter.
_OPEN_OPERATIONS = 2**16

BlockPointer = Callable[[int], Instruction]


class Launcher:
    """`actions` fills `functions`, each after those that it calls."""

    def __init__(self, plan: Schedule, target: Target) -> None:
        self.plan, self.target = plan, target
        self.names = {
            step: f"{step.routine.name if isinstance(step, HostCall) else 'kernel'}_{k}"
            for k, step in enumerate(leaves(plan.steps))
        }
        self.functions: dict[Function, None] = {}
        # For each kernel: its function, how many tasks it has, and where its pointers point.
        self.bodies: dict[Kernel, Function] = {}
        self._tasks: dict[Kernel, int] = {}
        self._addresses: dict[Kernel, list[tuple[int, int]]] = {}
        for step in self.names:
            if isinstance(step, Kernel):
                self._lower(step)
        self._share_twins()
        self._recurrences: dict[int, Function] = {}

    def _body(self, kernel: Kernel) -> tuple[StoreEmitter, int, int]:
        """The kernel's instructions, its number of tasks, and the work-items of each."""
        emitter = NestEmitter(kernel, self.target)
        emitter.lower()
        return emitter, kernel.tasks, 1

    def _lower(self, kernel: Kernel) -> None:
        emitter, self._tasks[kernel], group_size = self._body(kernel)
        self._addresses[kernel] = [
            (block, offset + emitter.origins.get(memory, 0) * memory.dtype.itemsize)
            for memory in emitter.pointers
            for block, offset in [self.plan.addresses[memory]]
        ]
        self.bodies[kernel] = Function(
            self.names[kernel],
            [*emitter.pointers.values(), emitter.task_number],
            emitter.instructions,
            group_size=group_size,
            mask_bytes=emitter.mask_bytes,
            is_inlined=group_size > 1 or len(emitter.instructions) <= _MAX_INLINED_LENGTH,
        )

    def _share_twins(self) -> None:
        """Kernels that differ only in their buffers call one function, which is compiled once."""
        lengths = Counter(len(body.instructions) for body in self.bodies.values())
        first: dict[tuple, Function] = {}
        for kernel, body in self.bodies.items():
            length = len(body.instructions)
            if length > _MIN_SHARED_LENGTH and lengths[length] > 1 and body.group_size == 1:
                twin = self.bodies[kernel] = first.setdefault(body.text_key(), body)
                twin.is_inlined = twin.is_inlined and twin is body
        self._callers = Counter(self.bodies.values())

    def blocks(self, steps: Sequence[Step]) -> tuple[int, ...]:
        addresses = self.plan.addresses
        return tuple(sorted({addresses[x].block for s in leaves(steps) for x in s.memories()}))

    def _pointers(self, out: Emitter, kernel: Kernel, block: BlockPointer) -> list[Instruction]:
        return [
            out.pointer_into(block(k), offset, x.dtype, x.detail)
            for (k, offset), x in zip(self._addresses[kernel], self.bodies[kernel].parameters)
        ]

    def _call(self, out: Emitter, step: Step, block: BlockPointer, task: Instruction) -> None:
        if isinstance(step, Repeat):
            function = self._recurrence(step)
            arguments = [*map(block, self.blocks([step])), out.whole(step.count)]
        else:
            assert isinstance(step, Kernel)
            function = self.bodies[step]
            arguments = [*self._pointers(out, step, block), task]
        self.functions[function] = None
        out.emit(Op.CALL, arguments, function)

    @contextmanager
    def _passes(
        self, out: Emitter, loop: Repeat, most: Instruction, block: BlockPointer
    ) -> Iterator[None]:
        counter = out.emit(Op.LOOP, [out.whole(0), most], (1, True), out.index_dtype)
        with out.scope():
            if loop.condition:
                k, offset = self.plan.addresses[loop.condition]
                pointer = out.pointer_into(block(k), offset, BYTE, Access.READ)
                flag = out.emit(Op.LOAD, [pointer, out.whole(0)], 0, BYTE)
                with out.only_if(out.apply(fn.equal, flag, out.constant(0, BYTE))):
                    out.emit(Op.SKIP, [counter, most])
            yield
        out.emit(Op.END)

    def _recurrence(self, loop: Repeat) -> Function:
        """A function of the blocks and of how many passes to make."""
        if id(loop.steps) not in self._recurrences:
            out, name = Emitter(), f"loop_from_{self.names[next(leaves([loop]))]}"
            blocks = {
                k: out.detached(Op.PARAMETER, BYTE, Access.BLOCK) for k in self.blocks([loop])
            }
            passes = out.detached(Op.PARAMETER, INDEX)
            with self._passes(out, loop, passes, blocks.__getitem__):
                for step in loop.steps:
                    self._call(out, step, blocks.__getitem__, out.whole(0))
            self._recurrences[id(loop.steps)] = Function(
                f"{name}_{len(self._recurrences)}",
                [*blocks.values(), passes],
                out.instructions,
                is_inlined=True,
                is_recurrence=True,
            )
        return self._recurrences[id(loop.steps)]

    def _as_entry(self, kernel: Kernel, blocks: tuple[int, ...]) -> Function:
        """The kernel's own function, with its parameters turned into instructions."""
        body = self.bodies[kernel]
        given = {k: Instruction(Op.BLOCK, BYTE, 1, (), k, f"b{k}") for k in blocks}
        for pointer, (k, offset) in zip(body.parameters, self._addresses[kernel]):
            pointer.op, pointer.operands = Op.POINTER, [given[k]]
            pointer.detail = offset, pointer.detail
        body.parameters[-1].op = Op.TASK
        instructions = [*given.values(), *body.parameters, *body.instructions]
        self.bodies[kernel] = replace(body, parameters=(), instructions=instructions, blocks=blocks)
        return self.bodies[kernel]

    def _sequence(self, steps: Sequence[Step], name: str) -> Function:
        """An entry point that runs the steps one after the other."""
        out = Emitter()
        block = partial(out.once, Op.BLOCK, (), dtype=BYTE)
        task = out.emit(Op.TASK, dtype=INDEX)
        for step in steps:
            self._call(out, step, block, task)
        return Function(name, (), out.instructions, self.blocks(steps))

    def _launch(self, steps: Sequence[Step]) -> Launch:
        blocks, only = self.blocks(steps), steps[0] if len(steps) == 1 else None
        if isinstance(only, Kernel) and self._callers[self.bodies[only]] == 1:
            entry = self._as_entry(only, blocks)
        else:
            entry = self._sequence(steps, f"launch_{len(self.functions)}")
        self.functions[entry] = None
        first, *rest = [self.names[leaf] for leaf in leaves(steps)]
        label = f"{first} to {rest[-1]}" if rest else first
        tasks = self._tasks[only] if isinstance(only, Kernel) else 1
        return Launch(entry.name, tasks, blocks, label, entry.group_size, operations_of(steps))

    def _view(self, view: BufferView) -> BlockView:
        (block, offset), dtype = self.plan.addresses[view.memory], view.memory.dtype
        strides = tuple(stride * dtype.itemsize for stride in view.strides)
        start = offset + view.start * dtype.itemsize if math.prod(view.shape) else 0
        return BlockView(block, start, view.shape, dtype, strides)

    def _is_serial(self, step: Step) -> bool:
        """Whether one thread can run it."""
        return all(
            isinstance(x, Kernel) and self._tasks[x] == 1 and self.bodies[x].group_size == 1
            for x in leaves([step])
        )

    def _can_share(self, steps: Sequence[Step]) -> bool:
        """Whether one task can run them all."""
        return all(map(self._is_serial, steps))

    def _most_operations(self, loop: Repeat) -> int:
        return _MAX_UNINTERRUPTED

    def _own_actions(self, step: Step) -> list[Action]:
        """The actions of a step that cannot share a launch, if it is one."""
        if isinstance(step, HostCall):
            routine, operands = step.routine, tuple(map(self._view, step.operands))
            name, result = self.names[step], self._view(step.result)
            return [LibraryCall(name, routine.numpy, routine.writes_in_place, operands, result)]
        if isinstance(step, Kernel):
            return [] if self._can_share([step]) else [self._launch([step])]
        passes = self._most_operations(step) // max(operations_of(step.steps), 1)
        condition = self._view(BufferView(step.condition, 0, (), ())) if step.condition else None
        # Only from the host can a loop be interrupted while one inside it never ends.
        is_held_up = self.target.has_cheap_launches and any(x.condition for x in loops(step.steps))
        if not self._can_share([step]) or not passes or is_held_up:
            return [HostLoop(step.count, self.actions(step.steps), condition)]
        if condition:
            if self.target.has_cheap_launches:
                passes = covering(_OPEN_OPERATIONS, operations_of(step.steps))
            return [HostLoop(step.count, [self._launch([replace(step, count=passes)])], condition)]
        if passes >= step.count:
            return []
        rounds, rest = divmod(step.count, passes)
        whole = HostLoop(rounds, [self._launch([replace(step, count=passes)])])
        return [whole, self._launch([replace(step, count=rest)])]

    def actions(self, steps: Sequence[Step]) -> list[Action]:
        actions: list[Action] = []
        waiting: list[Step] = []
        length = 0
        for step in steps:
            own = self._own_actions(step)
            added = sum(
                len(self.bodies[x].instructions) for x in leaves([step]) if x in self.bodies
            )
            is_full = length + added > _MAX_LAUNCH_LENGTH or self.target.has_cheap_launches
            if waiting and (own or is_full or not self._can_share([*waiting, step])):
                actions.append(self._launch(waiting))
                waiting, length = [], 0
            actions += own
            if not own:
                waiting.append(step)
                length += added
        return actions + ([self._launch(waiting)] if waiting else [])
