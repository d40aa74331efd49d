"""Lowering scalar expressions, in one lane or several."""

import numpy as np

from derivant.backends.lowering.instructions import Instruction
from derivant.backends.lowering.integers import IndexEmitter
from derivant.expressions import functions as fn
from derivant.expressions.formula import INDEX, ScalarFunction
from derivant.expressions.index import Index
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Apply, Indexed, IsZero, Literal, Load, Scalar, neutral
from derivant.optimize.schedule.kernel import Memory


class Lowered(Scalar):
    """An instruction, as an operand of a function that must be expanded."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction, self.dtype, self.weight = instruction, instruction.dtype, (0, 0)


class ValueEmitter(IndexEmitter):
    # For pointers that do not point at the start of their memory: the element that they do.
    origins: dict[Memory, int] | frozendict[Memory, int] = frozendict()

    def value(self, root: Scalar) -> Instruction:
        """The expression's value, defining whatever is not yet defined."""
        known = self.known
        if (found := known.get(root)) is not None:
            return found
        for x in postorder([root], lambda x: () if x in known else x.operands):
            if x not in known:
                known[x] = self.evaluate(x)
        return known[root]

    def evaluate(self, x: Scalar) -> Instruction:
        """The value of an expression whose operands are defined."""
        if isinstance(x, Apply):
            operands = [self.known[operand] for operand in x.operands]
            if x.function is fn.cast:
                return self.cast(operands[0], x.dtype)
            return self.apply(x.function, *operands)
        if isinstance(x, Literal):
            return self.constant(x.number, x.dtype)
        if isinstance(x, Load):
            index = x.index - self.origins[x.buffer] if x.buffer in self.origins else x.index
            return self.load(self.pointer(x.buffer), index, x.dtype)
        if isinstance(x, IsZero):
            return self.apply(fn.equal, self.position(x.index), self.whole(0))
        if isinstance(x, Indexed):
            return self.cast(self.position(x.index), INDEX)
        assert isinstance(x, Lowered)
        return x.instruction

    def combined(self, function: ScalarFunction, *operands: Instruction) -> Instruction:
        if function.expand is None:
            return self.apply(function, *operands)
        return self.value(Scalar.apply(function, *map(Lowered, operands)))

    def neutral(self, combine: ScalarFunction, dtype: np.dtype, lanes: int = 1) -> Instruction:
        return self.constant(neutral(combine, dtype), dtype, lanes)

    def update(self, total: Instruction, combine: ScalarFunction, value: Instruction) -> None:
        self.assign(total, self.combined(combine, value, self.read(total)))

    def across_lanes(self, function: ScalarFunction, value: Instruction) -> Instruction:
        """The lanes of a vector, combined by halves."""
        while (lanes := value.lanes) > 1:
            halves = range(lanes // 2), range(lanes // 2, lanes)
            value = self.combined(function, *[self.shuffle(value, half) for half in halves])
        return value

    def stride(self, index: Index) -> int | None:
        return index.stride(self.lane_axis) if self.lane_axis else 0

    def lane_numbers(self, dtype: np.dtype, step: int = 1) -> Instruction:
        return self.pack([self.constant(lane * step, dtype) for lane in range(self.lanes)])

    def position(self, index: Index) -> Instruction:
        if (stride := self.stride(index)) is None:
            return self.pack([self.integer(index, lane) for lane in range(self.lanes)])
        first = self.integer(index)
        return (
            self.apply(fn.add, first, self.lane_numbers(first.dtype, stride)) if stride else first
        )

    def load(self, pointer: Instruction, index: Index, dtype: np.dtype) -> Instruction:
        stride, lanes = self.stride(index), self.lanes
        if stride in (0, 1):
            value = self.load_at(pointer, self.split(index), lanes if stride else 1)
        elif stride == -1:
            backward = self.load_at(pointer, self.split(index, lanes - 1), lanes)
            value = self.shuffle(backward, range(lanes)[::-1])
        else:
            value = self.pack([self.load_at(pointer, self.split(index, k)) for k in range(lanes)])
        return self.cast(value, dtype)
