"""A schedule as source text plus a list of actions: plain data, which a runtime loads and runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from derivant.backends.c_dialect import C
from derivant.backends.dialects import Dialect
from derivant.backends.printer import Body, KernelPrinter
from derivant.computations.nodes import Node, Variable
from derivant.expressions.errors import SourceLine
from derivant.expressions.formula import INDEX
from derivant.expressions.index import Shape
from derivant.expressions.interning import Data
from derivant.expressions.timing import span
from derivant.optimize.schedule import schedule
from derivant.optimize.schedule.buffers import pack
from derivant.optimize.schedule.kernel import (
    HostCall,
    Kernel,
    Repeat,
    Schedule,
    Step,
    View,
    leaves,
    operations_of,
)
from derivant.optimize.schedule.target import Target

# Where a launch costs time, serial kernels share one, up to the length that slows compilers.
_MAX_LAUNCH_LINES = 1500
_MAX_INLINED_LINES = 400
_MIN_SHARED_LINES = 30


class KernelInfo(NamedTuple):
    """One kernel or library call, with its work and memory traffic for one run of it."""

    name: str
    source: str
    operations: int
    bytes: int
    arguments: tuple[str, ...]
    lines: tuple[SourceLine, ...]
    nodes: tuple[Node, ...]


class Launch(NamedTuple):
    """Run the entry point `name` on some memory blocks, once for each task."""

    name: str
    tasks: int
    blocks: tuple[int, ...]
    # The names of the kernels that it runs.
    label: str
    # The work-items of each task.
    group_size: int = 1
    # The length of its kernels, as a measure of the time to compile them.
    lines: int = 0


class Window(NamedTuple):
    """A strided array in a memory block; `offset` and `strides` count bytes."""

    block: int
    offset: int
    shape: Shape
    dtype: np.dtype
    strides: Shape

    def of(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, blocks[self.block], self.offset, self.strides)


class LibraryCall(NamedTuple):
    name: str
    function: Callable[..., np.ndarray]
    writes_in_place: bool
    operands: tuple[Window, ...]
    result: Window

    def __call__(self, blocks: Sequence[np.ndarray]) -> None:
        operands, result = [window.of(blocks) for window in self.operands], self.result.of(blocks)
        with np.errstate(all="ignore"), span(self.name, "library", id(self)):
            if self.writes_in_place:
                self.function(*operands, out=result)
            else:
                result[...] = self.function(*operands)


class HostLoop(NamedTuple):
    times: int
    actions: Sequence[Action]


Action = Launch | LibraryCall | HostLoop


def unrolled(actions: Sequence[Action], once: bool = False) -> Iterator[Launch | LibraryCall]:
    """The actions in the order they run; or each just `once`."""
    for action in actions:
        if isinstance(action, HostLoop):
            for _ in range(1 if once else action.times):
                yield from unrolled(action.actions, once)
        else:
            yield action


class Module(NamedTuple):
    source: str
    actions: Sequence[Action]
    inputs: Sequence[tuple[Shape, np.dtype]]
    outputs: Sequence[tuple[Shape, np.dtype]]
    constants: np.ndarray
    workspace_bytes: int
    # The work of one call, in operations.
    operations: int
    # For arguments and results that kernels find in the workspace instead: where, by block.
    packed: dict[int, int]
    # The arrays that `constants` is made of.
    tables: Sequence[Window] = ()


def launches(module: Module) -> list[Launch]:
    return [x for x in unrolled(module.actions, once=True) if isinstance(x, Launch)]


def _function(name: str, parameters: Sequence[str], lines: Sequence[str], apart: bool) -> str:
    head = f"{'__attribute__((noinline)) ' * apart}static void {name}({', '.join(parameters)}) {{"
    return "\n".join([head, *lines, "}"])


class ModulePrinter:
    def __init__(self, plan: Schedule, dialect: Dialect, target: Target) -> None:
        self.schedule, self.dialect, self.target = plan, dialect, target
        self.numbers = {step: k for k, step in enumerate(leaves(plan.steps))}
        self.shared: dict[str, tuple[str, str]] = {}
        self.kernels = [self._describe(step) for step in self.numbers]
        self.entries: list[str] = []

    def _blocks(self, steps: Sequence[Step]) -> tuple[int, ...]:
        addresses = self.schedule.addresses
        return tuple(sorted({addresses[x].block for s in leaves(steps) for x in s.memories()}))

    def _parameters(self, blocks: Sequence[int]) -> list[str]:
        return [f"{self.dialect.memory}char *b{block}" for block in blocks]

    def _describe(self, step: Kernel | HostCall) -> KernelInfo:
        blocks, inputs = self._blocks([step]), self.schedule.inputs
        names = [f"argument {k}" for k in range(inputs)]
        names += [f"result {k}" for k in range(len(self.schedule.arguments) - inputs)]
        arguments = tuple([*names, "constants", "workspace"][block] for block in blocks)
        traffic = sum(memory.size * memory.dtype.itemsize for memory in step.memories())
        lines = tuple(sorted({node.line for node in step.nodes if node.line}))
        if isinstance(step, HostCall):
            name = f"{step.routine.name}_{self.numbers[step]}"
            shapes = ", ".join(str(view.shape) for view in step.operands)
            source = f"// {step.routine.name}({shapes}), by the host's library"
        else:
            name = f"kernel_{self.numbers[step]}"
            source = self._source(step, name, blocks)
        return KernelInfo(
            name, source, step.operations, traffic, arguments, lines, tuple(step.nodes)
        )

    def _source(self, kernel: Kernel, name: str, blocks: Sequence[int]) -> str:
        parameters = [*self._parameters(blocks), f"{self.dialect.element(INDEX)} task"]
        body = self.bodies[kernel]
        if self.repeats[body.code] > 1:
            body = body._replace(lines=[f"  {self._shared(body)}"])
        return _function(
            name, parameters, body.declarations + body.lines, len(body.lines) > _MAX_INLINED_LINES
        )

    @cached_property
    def bodies(self) -> dict[Kernel, Body]:
        return {
            step: KernelPrinter(step, self.dialect, self.schedule.addresses, self.target).function()
            for step in self.numbers
            if isinstance(step, Kernel) and not self._has_own_printer(step)
        }

    @cached_property
    def repeats(self) -> Counter[str]:
        return Counter(
            body.code for body in self.bodies.values() if len(body.lines) > _MIN_SHARED_LINES
        )

    def _has_own_printer(self, kernel: Kernel) -> bool:
        return False

    def _shared(self, body: Body) -> str:
        """Kernels that differ only in their buffers call one function, which is compiled once."""
        if body.code not in self.shared:
            name, task = f"shared_{len(self.shared)}", f"{self.dialect.element(INDEX)} task"
            self.shared[body.code] = name, _function(name, [*body.pointers, task], body.lines, True)
        names = [pointer.split()[-1] for pointer in body.pointers]
        return f"{self.shared[body.code][0]}({', '.join([*names, 'task'])});"

    def _call(self, kernel: Kernel, task: str) -> str:
        arguments = [f"b{block}" for block in self._blocks([kernel])]
        return f"{self.kernels[self.numbers[kernel]].name}({', '.join([*arguments, task])});"

    def _in_sequence(self, steps: Sequence[Step], depth: int = 1) -> Iterator[str]:
        indent, long = "  " * depth, self.dialect.element(INDEX)
        for step in steps:
            if isinstance(step, Repeat):
                t = f"step{depth}"
                yield f"{indent}for ({long} {t} = 0; {t} < {step.count}; {t}++) {{"
                yield from self._in_sequence(step.steps, depth + 1)
                yield f"{indent}}}"
            elif isinstance(step, Kernel) and step.tasks > 1:
                assert isinstance(self.dialect, C)
                name = f"tasks_{self.numbers[step]}"
                head = self.dialect.entry(name, self._blocks([step]), f"{long} task")
                self.entries.append("\n".join([*head, f"  {self._call(step, 'task')}", "}"]))
                yield f"{indent}spread({name}, blocks, {step.tasks});"
            elif isinstance(step, Kernel):
                yield indent + self._call(step, "0")

    def _is_parallel(self, step: Step) -> bool:
        return any(isinstance(leaf, Kernel) and leaf.tasks > 1 for leaf in leaves([step]))

    def _launch(self, steps: Sequence[Step], tasks: int = 1) -> Launch:
        name, blocks = f"launch_{len(self.entries)}", self._blocks(steps)
        if isinstance(steps[0], Kernel) and tasks > 1:
            body = [f"  {self._call(steps[0], self.dialect.task)}"]
        else:
            body = list(self._in_sequence(steps))
        self.entries.append("\n".join([*self.dialect.entry(name, blocks), *body, "}"]))
        first, *rest = [self.kernels[self.numbers[leaf]].name for leaf in leaves(steps)]
        label = f"{first} to {rest[-1]}" if rest else first
        return Launch(name, tasks, blocks, label, lines=self._length(steps))

    def _length(self, steps: Sequence[Step]) -> int:
        return sum(self.kernels[self.numbers[x]].source.count("\n") for x in leaves(steps))

    def _window(self, view: View) -> Window:
        (block, offset), dtype = self.schedule.addresses[view.memory], view.memory.dtype
        strides = tuple(stride * dtype.itemsize for stride in view.strides)
        start = offset + view.start * dtype.itemsize if math.prod(view.shape) else 0
        return Window(block, start, view.shape, dtype, strides)

    def _own_action(self, step: Step) -> Action | None:
        """The action for a step that cannot run in sequence with others inside one launch."""
        if isinstance(step, HostCall):
            routine, operands = step.routine, tuple(map(self._window, step.operands))
            return LibraryCall(
                self.kernels[self.numbers[step]].name,
                routine.numpy,
                routine.writes_in_place,
                operands,
                self._window(step.result),
            )
        needs_tasks = self._is_parallel(step) and not self.dialect.spreads_tasks
        if isinstance(step, Kernel):
            return self._launch([step], step.tasks) if needs_tasks else None
        if needs_tasks or any(isinstance(leaf, HostCall) for leaf in leaves(step.steps)):
            return HostLoop(step.count, self.actions(step.steps))
        return None

    def actions(self, steps: Sequence[Step]) -> list[Action]:
        actions: list[Action] = []
        waiting: list[Step] = []
        lines = 0
        for step in steps:
            own, length = self._own_action(step), self._length([step])
            is_long = lines + length > _MAX_LAUNCH_LINES or self.dialect.spreads_tasks
            if waiting and (own or is_long):
                actions.append(self._launch(waiting))
                waiting, lines = [], 0
            if own:
                actions.append(own)
            else:
                waiting.append(step)
                lines += length
        return actions + ([self._launch(waiting)] if waiting else [])


def generate(
    inputs: Sequence[Variable], outputs: Sequence[Node], dialect: Dialect, target: Target
) -> tuple[Module, list[KernelInfo]]:
    with span("schedule"):
        plan, packed = pack(schedule(inputs, outputs, target), target.max_blocks)
    with span("print"):
        from derivant.backends.group_module import GroupModulePrinter

        printer = (GroupModulePrinter if target.is_gpu else ModulePrinter)(plan, dialect, target)
        actions = printer.actions(plan.steps)
    functions = [text for _, text in printer.shared.values()] + [
        info.source for info, s in zip(printer.kernels, printer.numbers) if type(s) is Kernel
    ]
    source = "\n\n".join(["\n".join(dialect.declarations), *functions, *printer.entries]) + "\n"
    module = Module(
        source,
        actions,
        [(node.shape, node.dtype) for node in inputs],
        [(node.shape, node.dtype) for node in outputs],
        plan.constants,
        plan.workspace_bytes,
        operations_of(plan.steps),
        packed,
        [
            Window(*address, (x.size,), x.dtype, (x.dtype.itemsize,))
            for x, address in plan.addresses.items()
            if isinstance(x, Data)
        ],
    )
    return module, printer.kernels
