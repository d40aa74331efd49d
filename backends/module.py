"""What a runtime does on each call, and on what memory. It is plain data, for the disk cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from derivant.expressions.index import Shape
from derivant.expressions.timing import collectors, span


class Launch(NamedTuple):
    """Run the entry point `name` on some memory blocks, once for each task."""

    name: str
    tasks: int
    blocks: tuple[int, ...]
    # The names of the kernels that it runs.
    label: str
    # The work-items of each task.
    group_size: int = 1
    # The work of all its tasks.
    operations: int = 0


class BlockView(NamedTuple):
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
    operands: tuple[BlockView, ...]
    result: BlockView

    def __call__(self, blocks: Sequence[np.ndarray]) -> None:
        operands, result = [view.of(blocks) for view in self.operands], self.result.of(blocks)
        if collectors:
            with span(self.name, "library", id(self)):
                return self._run(operands, result)
        return self._run(operands, result)

    @np.errstate(all="ignore")
    def _run(self, operands: list[np.ndarray], result: np.ndarray) -> None:
        if self.writes_in_place:
            self.function(*operands, out=result)
        else:
            result[...] = self.function(*operands)


class HostLoop(NamedTuple):
    times: int
    actions: Sequence[Action]
    # If it has one, the loop ends early when this byte is 0 before a pass.
    condition: BlockView | None = None


Action = Launch | LibraryCall | HostLoop


def every_action(actions: Sequence[Action]) -> Iterator[Action]:
    """Each just once, loops included."""
    for action in actions:
        yield action
        if isinstance(action, HostLoop):
            yield from every_action(action.actions)


def unrolled(
    actions: Sequence[Action], holds: Callable[[BlockView], object]
) -> Iterator[Launch | LibraryCall]:
    """The actions in the order they run. `holds` reads a condition, once all before it is done."""
    for action in actions:
        if not isinstance(action, HostLoop):
            yield action
            continue
        for _ in range(action.times):
            if action.condition and not holds(action.condition):
                break
            yield from unrolled(action.actions, holds)


class Module(NamedTuple):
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
    tables: Sequence[BlockView] = ()
    # For some outputs, by position: totals in the workspace that are finite only if it is.
    sentinels: Mapping[int, Sequence[BlockView]] = frozendict()
    # Outputs that no action writes, by position, as they are always this array.
    patterns: Mapping[int, np.ndarray] = frozendict()


def launches(module: Module) -> list[Launch]:
    return [x for x in every_action(module.actions) if isinstance(x, Launch)]
