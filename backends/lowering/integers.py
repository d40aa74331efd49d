"""Lowering indices, in one lane at a time."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from derivant.backends.lowering.emitter import Emitter
from derivant.backends.lowering.instructions import Access, Instruction, Op, stored_dtype
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX
from derivant.expressions.index import Axis, Clamp, Compound, Index, Lookup, Quotient, Remainder
from derivant.optimize.schedule.kernel import Memory

# A lane's number, known now or counted by a loop.
Lane = int | Instruction
# An index as a load or a store takes it: a part that varies, and a constant.
Split = tuple[Instruction, int]

_UNSIGNED_32, _UNSIGNED_64 = np.dtype(np.uint32), np.dtype(np.uint64)


class IndexEmitter(Emitter):
    def __init__(self, index_dtype: np.dtype = INDEX, written: Iterable[Memory] = ()) -> None:
        super().__init__(index_dtype)
        self.pointers: dict[Memory, Instruction] = {}
        self._written = set(written)
        # The loop that runs in lanes, if one is open. Its axis stands for the first lane's value.
        self.lane_axis: Axis | None = None
        self.lanes = 1
        self._own_positions = itertools.count(-2, -1)

    def pointer(self, memory: Memory) -> Instruction:
        if memory not in self.pointers:
            access = Access.WRITE if memory in self._written else Access.READ
            self.pointers[memory] = self.detached(Op.PARAMETER, stored_dtype(memory.dtype), access)
        return self.pointers[memory]

    def as_index(self, value: Instruction, extent: int) -> Index:
        """A value in range(extent), to compute with as with any axis."""
        axis = Axis(next(self._own_positions), extent)
        self.known[axis] = value
        return axis.index

    @contextmanager
    def over(self, extent: int) -> Iterator[Index]:
        with self.counting(0, extent) as counter:
            yield self.as_index(counter, extent)

    def affine(self, terms: Iterable[tuple[Instruction, int]], offset: int = 0) -> Instruction:
        base, constant = self._split_terms(terms, offset)
        if base.op is Op.CONSTANT:
            return self.whole(constant)
        return self.once(Op.AFFINE, [base], ((1,), constant), base.dtype) if constant else base

    def _split_terms(self, terms: Iterable[tuple[Instruction, int]], offset: int) -> Split:
        operands, coefficients = [], []
        for value, coefficient in terms:
            if value.op is Op.CONSTANT:
                offset += value.detail * coefficient
            else:
                operands.append(value)
                coefficients.append(coefficient)
        if not operands:
            return self.whole(0), offset
        if coefficients == [1]:
            return operands[0], offset
        return self.once(Op.AFFINE, operands, (tuple(coefficients), 0), self.index_dtype), offset

    def split(self, index: Index, lane: Lane = 0) -> Split:
        terms = []
        for atom, k in index.terms:
            if isinstance(atom, Compound):
                terms.append((self._compound(atom, lane if self.lane_axis in atom.axes else 0), k))
            else:
                terms.append((self.known[atom], k))
                if lane and atom is self.lane_axis:
                    terms.append((self.whole(lane), k))
        return self._split_terms(terms, index.offset)

    def integer(self, index: Index, lane: Lane = 0) -> Instruction:
        base, offset = self.split(index, lane)
        return self.affine([(base, 1)], offset)

    def is_below(self, index: Index, stop: int) -> Instruction:
        if index.high < stop or index.low >= stop:
            return self.constant(index.high < stop, BOOL)
        return self.apply(fn.less, self.integer(index), self.whole(stop))

    def smaller(self, a: Instruction, b: Instruction) -> Instruction:
        if a.op is b.op is Op.CONSTANT:
            return self.whole(min(a.detail, b.detail))
        return self.apply(fn.where, self.apply(fn.less, a, b), a, b)

    def _compound(self, atom: Compound, lane: Lane) -> Instruction:
        key = (atom, lane, *[self.known[axis] for axis in atom.axes])
        if (found := self.known.get(key)) is None:
            found = self.known[key] = self._evaluate_atom(atom, lane)
        return found

    def _evaluate_atom(self, atom: Compound, lane: Lane) -> Instruction:
        inner = atom.inner
        if isinstance(atom, Lookup):
            entry = self.load_at(self.pointer(atom.source), self.split(inner, lane))
            return self.cast(entry, self.index_dtype)
        x, zero = self.integer(inner, lane), self.whole(0)
        if isinstance(atom, Clamp):
            if inner.low < 0:
                x = self.apply(fn.where, self.apply(fn.less, x, zero), zero, x)
            return self.smaller(x, self.whole(atom.extent - 1)) if inner.high >= atom.extent else x
        assert isinstance(atom, Quotient | Remainder)
        if isinstance(atom, Remainder) and inner.high < 2 * atom.divisor:
            is_first_turn = self.apply(fn.less, x, self.whole(atom.divisor))
            return self.apply(fn.where, is_first_turn, x, self.affine([(x, 1)], -atom.divisor))
        op = Op.QUOTIENT if isinstance(atom, Quotient) else Op.REMAINDER
        unsigned = _UNSIGNED_32 if inner.high < 2**32 else _UNSIGNED_64
        return self.emit(op, [x], (atom.divisor, unsigned), self.index_dtype)

    def load_at(self, pointer: Instruction, place: Split, lanes: int = 1) -> Instruction:
        return self.emit(Op.LOAD, [pointer, place[0]], place[1], pointer.dtype, lanes)

    def store_at(self, pointer: Instruction, place: Split, value: Instruction) -> None:
        self.emit(Op.STORE, [pointer, place[0], self.cast(value, pointer.dtype)], place[1])
