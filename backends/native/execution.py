"""The native runtime, and its executables."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite
import numpy as np

from derivant.backends import memory
from derivant.backends.generation import Generated
from derivant.backends.lowering.instructions import BYTE, Op
from derivant.backends.module import (
    Action,
    HostLoop,
    Launch,
    LibraryCall,
    Module,
    every_action,
    launches,
    unrolled,
)
from derivant.backends.native import threads, vector_math
from derivant.backends.native.binding import binding
from derivant.backends.native.machine_code import Code, assemble
from derivant.backends.native.processor import native_target, processor
from derivant.backends.rendering.c99 import C
from derivant.backends.rendering.llvm_ir import LlvmIr
from derivant.expressions import timing

# Past this many instructions, choosing them well takes longer than their calls could repay.
_MAX_OPTIMISED_LENGTH = 50_000


def _is_compiled(action: Action) -> bool:
    return not any(isinstance(x, LibraryCall) for x in every_action([action]))


class NativeExecutable:
    def __init__(self, module: Module, code: Code) -> None:
        self.module, self.workspace_bytes, self._code = module, module.workspace_bytes, code
        self._entries = {x.name: code.address(x.name) for x in launches(module)}
        self._perform, self._steps = binding().perform, self._joined(module.actions)
        self.originals: Mapping[int, memory.Original] = {
            k: memory.Original(x) for k, x in module.patterns.items()
        }

    def direct(self, watched: Collection[int]) -> Callable[..., Any] | None:
        if not all(map(_is_compiled, self.module.actions)):
            return None
        return binding().direct(self.module, self._table(self.module.actions), self._code, watched)

    def _rows(self, actions: Sequence[Action]) -> Iterator[tuple[int, ...]]:
        for action in actions:
            if isinstance(action, Launch):
                yield self._entries[action.name], action.tasks, action.operations, 0, 0
            elif isinstance(action, HostLoop):
                body = list(self._rows(action.actions))
                condition = action.condition[:2] if action.condition else (-1, 0)
                yield from [(0, action.times, len(body), *condition), *body]

    def _table(self, actions: Sequence[Action]) -> np.ndarray:
        return np.array(list(self._rows(actions)), np.int64)

    def _joined(self, actions: Sequence[Action]) -> list:
        """The actions, with each run of those that need no Python as one table."""
        steps: list = []
        for is_compiled, run in itertools.groupby(actions, _is_compiled):
            if is_compiled:
                steps.append(self._table(list(run)))
            else:
                steps += [
                    x._replace(actions=self._joined(x.actions)) if isinstance(x, HostLoop) else x
                    for x in run
                ]
        return steps

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Collection[int]:
        for position, original in self.originals.items():
            if outputs[position].size:
                outputs[position][...] = original.array
        workspace = memory.POOL.empty((self.workspace_bytes,), BYTE)
        blocks = [*inputs, *outputs, self.module.constants, workspace]
        if not timing.collectors:
            self._run_steps(self._steps, blocks)
        else:
            self._run_timed(blocks)
        return self.module.sentinels and [
            position
            for position, totals in self.module.sentinels.items()
            if math.isfinite(sum([sum(view.of(blocks).tolist()) for view in totals]))
        ]

    def _run_timed(self, blocks: list[np.ndarray]) -> None:
        for action in unrolled(self.module.actions, lambda view: view.of(blocks)):
            if isinstance(action, Launch):
                table = self._table([action])
                with timing.span(action.label, "kernel", id(action)):
                    self._perform(table, *blocks)
            else:
                action(blocks)

    def _run_steps(self, steps: Sequence[Any], blocks: list[np.ndarray]) -> None:
        for step in steps:
            if type(step) is np.ndarray:
                self._perform(step, *blocks)
            elif type(step) is HostLoop:
                for _ in range(step.times):
                    if step.condition and not step.condition.of(blocks):
                        break
                    self._run_steps(step.actions, blocks)
            else:
                step(blocks)


class Native:
    name = "native"
    language = C

    def __init__(self) -> None:
        self.target = target = native_target()
        self.device = (
            f"{target.cores} {processor().name} cores with {64 * target.lanes}-bit vectors"
        )
        self.key: tuple = (target, processor(), llvmlite.__version__)

    def build(self, generated: Generated) -> tuple[NativeExecutable, bytes]:
        functions = generated.functions
        # The formulas are accurate only if a multiply-add rounds once.
        formulas = vector_math.by_formula if self.target.has_fma else vector_math.by_lanes
        is_long = sum(len(x.instructions) for x in functions) > _MAX_OPTIMISED_LENGTH
        # Only a recurrence has values to move from memory into registers.
        recurrent = [
            entry.name
            for entry in functions
            if entry.blocks is not None
            and any(x.op is Op.CALL and x.detail.is_recurrence for x in entry.instructions)
        ]
        source = LlvmIr(formulas).module(functions)
        binary = assemble(source, 0) if is_long else assemble(source, 2, recurrent)
        return self.load(generated.module, binary), binary

    def load(self, module: Module, binary: bytes) -> NativeExecutable:
        if any(launch.tasks > 1 for launch in launches(module)):
            binding().share_out.value = threads.sharer(self.target.cores)
        return NativeExecutable(module, Code(binary))


native = cache(Native)
