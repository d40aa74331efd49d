"""From an optimized graph to a module and its functions, and an account of each kernel."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from derivant.backends.lowering.group_launches import GroupLauncher
from derivant.backends.lowering.instructions import Function
from derivant.backends.lowering.launches import Launcher
from derivant.backends.module import BlockView, Module
from derivant.backends.rendering.c_family import CFamily
from derivant.computations import build
from derivant.computations.nodes import Constant, Node, Variable
from derivant.expressions.errors import SourceLine
from derivant.expressions.interning import Data
from derivant.expressions.timing import span
from derivant.optimize.schedule import schedule
from derivant.optimize.schedule.buffers import pack
from derivant.optimize.schedule.kernel import HostCall, Kernel, Memory, operations_of
from derivant.optimize.schedule.sentinels import with_sentinels
from derivant.optimize.schedule.target import Target

# A smaller array is copied in less time than it takes to map it and read its pages.
_MIN_MAPPED_BYTES = 2**19


class KernelInfo(NamedTuple):
    """One kernel or library call, with its work and memory traffic for one run of it."""

    name: str
    source: str
    operations: int
    bytes: int
    arguments: tuple[str, ...]
    lines: tuple[SourceLine, ...]
    nodes: tuple[Node, ...]


class Generated:
    """The `source` and the `kernels` are for people to read, and are made only on demand."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Node],
        target: Target,
        language: Callable[[], CFamily],
        watched: Collection[int] = (),
    ) -> None:
        """The `watched` outputs will be searched for NaN, unless sentinels show there is none."""
        patterns = {
            k: y.array
            for k, y in enumerate(outputs)
            if target.maps_patterns and isinstance(y, Constant) and y.dtype.kind == "i"
            if y.array.nbytes >= _MIN_MAPPED_BYTES
        }
        written = [
            build.zeros((0,), y.dtype) if k in patterns else y for k, y in enumerate(outputs)
        ]
        with span("schedule"):
            plan, sentinels = with_sentinels(schedule(inputs, written, target), watched, target)
            plan, packed = pack(plan, target.max_blocks)
        with span("lower"):
            self._launcher = (GroupLauncher if target.is_gpu else Launcher)(plan, target)
            self._language = language
            actions = self._launcher.actions(plan.steps)
        self.functions: list[Function] = list(self._launcher.functions)

        def view(x: Memory) -> BlockView:
            return BlockView(*plan.addresses[x], (x.size,), x.dtype, (x.dtype.itemsize,))

        self.module = Module(
            actions,
            [(node.shape, node.dtype) for node in inputs],
            [(node.shape, node.dtype) for node in outputs],
            plan.constants,
            plan.workspace_bytes,
            operations_of(plan.steps),
            packed,
            [view(x) for x in plan.addresses if isinstance(x, Data)],
            {position: [*map(view, totals)] for position, totals in sentinels.items()},
            patterns,
        )

    @cached_property
    def source(self) -> str:
        return self._language().module(self.functions)

    @cached_property
    def kernels(self) -> list[KernelInfo]:
        return [self._describe(step, name) for step, name in self._launcher.names.items()]

    def _describe(self, step: Kernel | HostCall, name: str) -> KernelInfo:
        blocks = [f"argument {k}" for k in range(len(self.module.inputs))]
        blocks += [f"result {k}" for k in range(len(self.module.outputs))]
        blocks += ["constants", "workspace"]
        arguments = tuple(blocks[k] for k in self._launcher.blocks([step]))
        traffic = sum(memory.size * memory.dtype.itemsize for memory in step.memories())
        # Constants are shared by all functions, and so are their lines.
        lines = tuple(
            sorted({node.line for node in step.nodes if node.line and not node.is_static})
        )
        if isinstance(step, HostCall):
            shapes = ", ".join(str(view.shape) for view in step.operands)
            source = f"// {step.routine.name}({shapes}), by the host's library"
        else:
            source = self._language().function(self._launcher.bodies[step])
        return KernelInfo(
            name, source, step.operations, traffic, arguments, lines, tuple(step.nodes)
        )
