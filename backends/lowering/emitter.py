"""Appending instructions to a function, each pure one only once in its scope."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from derivant.backends.lowering.instructions import BYTE, Access, Instruction, Op
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX, ScalarFunction

_ON_BOOLEANS = {fn.where, fn.equal, fn.not_equal, fn.bitwise_and, fn.bitwise_or, fn.bitwise_xor}


class Emitter:
    def __init__(self, index_dtype: np.dtype = INDEX) -> None:
        self.index_dtype = index_dtype
        self.instructions: list[Instruction] = []
        # What is defined in the present scope, by whatever it stands for.
        self.known: dict[Any, Instruction] = {}
        self._constants: dict[tuple, Instruction] = {}
        self._labels = itertools.count()

    def detached(self, op: Op, dtype: np.dtype, detail: Any = None, lanes: int = 1) -> Instruction:
        """An instruction that is not appended."""
        return Instruction(op, dtype, lanes, (), detail, next(self._labels))

    def emit(
        self,
        op: Op,
        operands: Sequence[Instruction] = (),
        detail: Any = None,
        dtype: np.dtype = BYTE,
        lanes: int = 1,
    ) -> Instruction:
        instruction = Instruction(op, dtype, lanes, operands, detail, next(self._labels))
        self.instructions.append(instruction)
        return instruction

    def once(
        self, op: Op, operands: Sequence[Instruction], detail: Any, dtype: np.dtype, lanes: int = 1
    ) -> Instruction:
        key = (op, detail, dtype, lanes, *operands)
        if (found := self.known.get(key)) is None:
            found = self.known[key] = self.emit(op, operands, detail, dtype, lanes)
        return found

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Instruction:
        number = float(number) if dtype.kind == "f" else int(number)
        key = (repr(number), dtype, lanes)  # 0.0 and -0.0 compare alike
        if (found := self._constants.get(key)) is None:
            found = self._constants[key] = Instruction(Op.CONSTANT, dtype, lanes, (), number, key)
        return found

    def whole(self, number: int | Instruction) -> Instruction:
        """An index."""
        return number if type(number) is Instruction else self.constant(number, self.index_dtype)

    def pointer_into(
        self, block: Instruction, offset: int, dtype: np.dtype, access: Access
    ) -> Instruction:
        return self.once(Op.POINTER, [block], (offset, access), dtype)

    # Control

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer, self.known = self.known, self.known.copy()
        yield
        self.known = outer

    @contextmanager
    def counting(
        self, start: int | Instruction, stop: int | Instruction, step: int = 1, nests: bool = False
    ) -> Iterator[Instruction]:
        """A loop, unless it has just one pass."""
        first, end = self.whole(start), self.whole(stop)
        with self.scope():
            if first.op is end.op is Op.CONSTANT and 0 < end.detail - first.detail <= step:
                yield first
            else:
                yield self.emit(Op.LOOP, [first, end], (step, nests), self.index_dtype)
                self.emit(Op.END)

    @contextmanager
    def only_if(self, *conditions: Instruction) -> Iterator[None]:
        condition = self.all_of(*conditions)
        if condition.op is Op.CONSTANT and condition.detail:
            yield
            return
        self.emit(Op.IF, [condition])
        with self.scope():
            yield
        self.emit(Op.END)

    def variable(self, first: Instruction) -> Instruction:
        return self.emit(Op.VARIABLE, [first], None, first.dtype, first.lanes)

    def read(self, variable: Instruction) -> Instruction:
        return self.emit(Op.READ, [variable], None, variable.dtype, variable.lanes)

    def assign(self, variable: Instruction, value: Instruction) -> None:
        self.emit(Op.ASSIGN, [variable, self.widened(value, variable.lanes)])

    # Arithmetic

    def widened(self, value: Instruction, lanes: int) -> Instruction:
        if value.lanes == lanes:
            return value
        if value.op is Op.CONSTANT:
            return self.constant(value.detail, value.dtype, lanes)
        return self.once(Op.SPLAT, [value], None, value.dtype, lanes)

    def pack(self, values: Sequence[Instruction]) -> Instruction:
        return self.emit(Op.PACK, values, None, values[0].dtype, len(values))

    def shuffle(self, vector: Instruction, lanes: range) -> Instruction:
        return self.emit(Op.SHUFFLE, [vector], lanes, vector.dtype, len(lanes))

    def apply(self, function: ScalarFunction, *operands: Instruction) -> Instruction:
        """A function that renderers spell as it is. Only a condition may stay a scalar."""
        if operands[-1].dtype == BOOL and function not in _ON_BOOLEANS:
            result = self.apply(function, *[self.cast(x, BYTE) for x in operands])
            return self.cast(result, BOOL)
        lanes = max([x.lanes for x in operands])
        if lanes > 1:
            kept = function is fn.where
            operands = (*operands[:kept], *[self.widened(x, lanes) for x in operands[kept:]])
        dtype = function.result_dtype(operands)  # type: ignore[arg-type]
        return self.emit(Op.APPLY, operands, function, dtype, lanes)

    def cast(self, value: Instruction, dtype: np.dtype) -> Instruction:
        if value.dtype == dtype:
            return value
        if dtype == BOOL:
            return self.apply(fn.not_equal, value, self.constant(0, value.dtype))
        return self.once(Op.CAST, [value], None, dtype, value.lanes)

    def all_of(self, *conditions: Instruction) -> Instruction:
        result, *rest = [x for x in conditions if x.op is not Op.CONSTANT or not x.detail] or [
            self.constant(True, BOOL)
        ]
        for condition in rest:
            result = self.apply(fn.bitwise_and, result, condition)
        return result
