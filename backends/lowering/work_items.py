"""Lowering a kernel for a work-group, whose items share their work through local memory.

Every item reaches every barrier: past the end of the domain it repeats the last point, and only
its stores are skipped.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from derivant.backends.lowering.instructions import Instruction, Op, stored_dtype
from derivant.backends.lowering.stores import StoreEmitter
from derivant.expressions import functions as fn
from derivant.expressions.bits import fused_multiply_add
from derivant.expressions.formula import INDEX, ScalarFunction
from derivant.expressions.index import ZERO, Axis, Index, clamp, covering, fixed, unravel
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Fold, Load, Scalar, reindex
from derivant.optimize.schedule.gpu import work_groups
from derivant.optimize.schedule.gpu.atomic_sums import WORD
from derivant.optimize.schedule.gpu.work_groups import Side, Tiling, power_below
from derivant.optimize.schedule.kernel import Kernel, Store, indices
from derivant.optimize.schedule.nests import Block, Loop, define
from derivant.optimize.schedule.target import Target

# A work-item's running sum restarts after this many steps, to keep its error small.
_RUN = 64
_MAX_EXCHANGED = 8
# How many staged values a work-item fetches ahead.
_MAX_AHEAD = 8
# Axes that stand for a work-item's several points are numbered from here.
_FIRST_REGISTER_POSITION = 1000
_NARROW = np.dtype(np.int32)


class Total(NamedTuple):
    combine: ScalarFunction
    variable: Instruction


class Local(NamedTuple):
    """A stretch of the group's local memory."""

    array: Instruction
    start: int
    dtype: np.dtype


class Fetched(NamedTuple):
    """One value on its way to local memory, with its loads among what is `known`."""

    value: Scalar
    known: dict
    is_live: Instruction
    local: Local
    slot: Index


def _index_dtype(kernel: Kernel) -> np.dtype:
    """A GPU's integers have 32 bits, and wider arithmetic takes several instructions."""
    outer = indices(kernel.stores)
    every = outer + [atom.inner for index in outer for atom in index.compounds]
    reach = [abs(x.offset) + sum(abs(k) * (atom.high + 1) for atom, k in x.terms) for x in every]
    return _NARROW if max([math.prod(kernel.domain), *reach]) < 2**30 else INDEX


class GroupEmitter(StoreEmitter):
    """`room` is how many bytes of local memory it may use at a time."""

    def __init__(self, kernel: Kernel, target: Target, tiling: Tiling, room: int) -> None:
        super().__init__(kernel, target, _index_dtype(kernel))
        self.tiling, self.room = tiling, room
        self.group_size = tiling.width * math.prod(side.items for side in tiling.sides)
        self.item = self.as_index(self.emit(Op.ITEM, dtype=self.index_dtype), self.group_size)
        # The work-items that share a point are this far apart, and this one is such in their order.
        self.gap = self.group_size // tiling.width if tiling.is_interleaved else 1
        self.share = self.item // self.gap % tiling.width
        # The local array for each dtype.
        self.scratch: dict[np.dtype, Instruction] = {}
        # For the axis of each of a work-item's points: its side, and its place in the tile.
        self.registers: dict[Axis, tuple[Side, Index]] = {}
        self.corners: dict[Side, Index] = {}

    @property
    def local_bytes(self) -> int:
        return sum(array.detail[0] * dtype.itemsize for dtype, array in self.scratch.items())

    def lower(self) -> None:
        kernel = self.kernel
        totals = {
            (store.buffer, store.index): self._total(store.combine, store.buffer.dtype)
            for store in kernel.stores
            if store.combine and store.buffer in kernel.private
        }
        with self._own_tiles() as tile:
            points = self._points(self.as_index(tile, self.tiling.tiles))
            values = [store.value for _, stores in points for store in stores]
            bound = frozenset(key for key in self.known if isinstance(key, Axis))
            self._together(define(values, bound, set()))
            for is_live, stores in points:
                self._write(is_live, stores, totals)
        self._reduce(list(totals.values()), self.group_size, 1)
        for (buffer, index), total in totals.items():
            with self.only_if(self.is_below(self.item, 1)):
                self.store_alike(buffer, index, self.read(total.variable), None)
        self.instructions[:0] = self.scratch.values()

    @contextmanager
    def _own_tiles(self) -> Iterator[Instruction]:
        """A group that keeps totals takes several tiles; any other has just one."""
        if not self.kernel.private:
            yield self.task_number
            return
        with self.counting(self.task_number, self.tiling.tiles, self.kernel.tasks) as tile:
            yield tile

    @contextmanager
    def _stepping(self, start: Index, stop: Index, step: int) -> Iterator[Index]:
        with self.counting(self.integer(start), self.integer(stop), step) as counter:
            yield self.as_index(counter, stop.high)

    def _barrier(self) -> None:
        self.emit(Op.BARRIER)

    def _bind(self, axes: Sequence[Axis], flat: Index) -> None:
        """Give the axes the values of a flat position, or of the last one if it lies beyond."""
        shape = tuple(axis.extent for axis in axes)
        whole = self.as_index(self.integer(clamp(flat, math.prod(shape))), math.prod(shape))
        for axis, index in zip(axes, unravel(whole, shape)):
            self.known[axis] = self.integer(index)

    def _points(self, tile: Index) -> list[tuple[Instruction, list[Store]]]:
        """For each of this item's points in the tile: when it is to be stored, and its stores."""
        width, positions = self.tiling.width, itertools.count(_FIRST_REGISTER_POSITION)
        items, count = 1 if self.tiling.is_interleaved else width, 1
        choices: list[list[tuple[Instruction, dict[Axis, Index]]]] = []
        for side in [side for side in self.tiling.sides if side.axes]:
            corner, own = tile // count % side.tiles * side.span, self.item // items % side.items
            items, count, self.corners[side] = items * side.items, count * side.tiles, corner
            choices.append([])
            for register in range(side.registers):
                place, axes = own + register * side.items, side.axes
                if self.tiling.stages and side.span > 1:
                    axes = (Axis(next(positions), side.extent),)
                    self.registers[axes[0]] = side, place
                self._bind(axes, corner + place)
                renamed = {old: new.index for old, new in zip(side.axes, axes) if old is not new}
                choices[-1].append((self.is_below(corner + place, side.extent), renamed))
        is_first = self.is_below(self.share if choices else self.item, 1)
        points = []
        for choice in itertools.product(*choices):
            renamed = {old: new for _, part in choice for old, new in part.items()}
            values = _renamed([store.value for store in self.kernel.stores], renamed)
            stores = [
                store._replace(index=store.index.substitute(renamed), value=value)
                for store, value in zip(self.kernel.stores, values)
            ]
            points.append((self.all_of(is_first, *[test for test, _ in choice]), stores))
        return points

    def _locals(self, wanted: Sequence[tuple[np.dtype, int]]) -> list[Local]:
        """Local arrays of these dtypes and lengths, which last until the next are asked for."""
        used: dict[np.dtype, int] = {}
        found = []
        for dtype, length in wanted:
            stored = stored_dtype(dtype)
            if stored not in self.scratch:
                self.scratch[stored] = self.detached(Op.ARRAY, stored, (0, True))
            array, start = self.scratch[stored], used.get(stored, 0)
            used[stored] = start + length
            array.detail = max(array.detail[0], start + length), True
            found.append(Local(array, start, dtype))
        return found

    def _get(self, local: Local, index: Index) -> Instruction:
        return self.cast(self.load_at(local.array, self.split(index + local.start)), local.dtype)

    def _put(self, local: Local, index: Index, value: Instruction) -> None:
        self.store_at(local.array, self.split(index + local.start), value)

    def _total(self, combine: ScalarFunction, dtype: np.dtype) -> Total:
        return Total(combine, self.variable(self.neutral(combine, dtype)))

    def _reduce(self, totals: Sequence[Total], width: int, gap: int) -> None:
        """Combine each total over `width` items that are `gap` apart, by halves, for them all."""
        item, share = self.item, self.item // gap % width
        for some in itertools.batched(totals, max(self.room // (8 * self.group_size), 1)):
            arrays = self._locals([(total.variable.dtype, self.group_size) for total in some])
            for local, total in zip(arrays, some):
                self._put(local, item, self.read(total.variable))
            self._barrier()
            span, own = self.variable(self.whole(width)), self.integer(share)
            with self.counting(0, width.bit_length() - 1):
                reach = self.as_index(self.read(span), width + 1) // 2
                with self.only_if(self.apply(fn.less, own, half := self.integer(reach))):
                    for local, total in zip(arrays, some):
                        pair = self._get(local, item + reach * gap), self._get(local, item)
                        self._put(local, item, self.combined(total.combine, *pair))
                self._barrier()
                self.assign(span, half)
            for local, total in zip(arrays, some):
                self.assign(total.variable, self._get(local, item - share * gap))
            self._barrier()

    def _together(self, block: Block, is_alone: bool = False) -> None:
        """Lower a block that all items run alike, or, inside a shared fold, each `is_alone`."""
        for item in block:
            if isinstance(item, Loop):
                self._group_fold(item, is_alone)
            elif not isinstance(item, Store):
                self.value(item)

    def _group_fold(self, loop: Loop, is_alone: bool) -> None:
        is_shared, extent = not is_alone and work_groups.is_shared(loop), loop.axis.extent
        width = self.tiling.width if is_shared else 1
        stages, depth = self._stages(loop) if is_shared and self.tiling.stages else ({}, 0)
        stretch = min(depth if stages else _RUN * width, extent)
        totals = [self._total(fold.combine, fold.dtype) for fold in loop.folds]
        with self._stretches(stages, loop.axis, stretch) as (start, places):
            # A product's tile has no registers to spare, and is as accurate as BLAS without.
            is_product = len(stages) > 1 and all(s.registers > 1 for s in self.tiling.sides[:2])
            restarts = extent > stretch and not is_product
            runs = [self._total(f, x.dtype) for f, x in totals] if restarts else totals
            length = (
                clamp(fixed(extent) - start, stretch + 1) if extent % stretch else fixed(stretch)
            )
            with self._stepping(self.share if width > 1 else ZERO, length, width) as k:
                self.known[loop.axis] = self.integer(start + k)
                for x, (local, row, place) in places.items():
                    self.known[x] = self._get(local, k * row + place)
                bodies = [fold.body for fold in loop.folds]
                needed = set(postorder(bodies, lambda x: () if x in places else x.operands))
                block: Block = [x for x in loop.body if isinstance(x, Loop) or x in needed]
                self._together(block, is_alone or is_shared)
                for fold, (_, run) in zip(loop.folds, runs):
                    self._accumulate(fold, run, fuses=bool(stages) and fold.body not in places)
            for (combine, total), (_, run) in zip(totals, runs) if restarts else ():
                self.update(total, combine, self.read(run))
        if width > 1:
            self._reduce(totals, width, self.gap)
        self.known.update({fold: self.read(x) for fold, (_, x) in zip(loop.folds, totals)})

    def _accumulate(self, fold: Fold, run: Instruction, fuses: bool) -> None:
        if fuses and fold.is_dot:
            a, b = map(self.value, fold.body.operands)
            self.assign(run, self.apply(fused_multiply_add, a, b, self.read(run)))
        else:
            self.update(run, fold.combine, self.value(fold.body))

    def _sides_of(self, x: Scalar) -> list[Side]:
        return [side for side in self.corners if side.span > 1 and side.axes[0] in x.axes]

    def _stages(self, loop: Loop) -> tuple[dict[Scalar, list[Scalar]], int]:
        """What to stage, each with its copies for this item's points, and for how many steps."""
        sides = [side for side in self.corners if side.span > 1]
        own = [frozenset(a for a, (s, _) in self.registers.items() if s is side) for side in sides]
        copies, _ = work_groups.staged(loop, own)
        back = {axis: side.axes[0].index for axis, (side, _) in self.registers.items()}
        stages: dict[Scalar, list[Scalar]] = {}
        for copy, x in zip(copies, _renamed(copies, back)):
            stages.setdefault(x, []).append(copy)
        step_bytes = sum(self._row(x) * x.dtype.itemsize for x in stages)
        if not 0 < step_bytes <= self.room:
            return {}, 0
        ahead = _MAX_AHEAD * self.group_size // sum(map(self._span, stages))
        depth = min(self.room // step_bytes, max(ahead, _MAX_AHEAD), self.group_size)
        return stages, min(power_below(depth), loop.axis.extent)

    def _span(self, x: Scalar) -> int:
        return math.prod(side.span for side in self._sides_of(x))

    def _row(self, x: Scalar) -> int:
        """The length of one step's row in local memory: odd, so that columns spread over banks."""
        return self._span(x) | 1

    @contextmanager
    def _stretches(
        self, stages: Mapping[Scalar, list[Scalar]], axis: Axis, depth: int
    ) -> Iterator[tuple[Index, dict[Scalar, tuple[Local, int, Index]]]]:
        """Loop over a fold in stretches of `depth` steps, with the stages in local memory.

        It gives a stretch's start, and for each copy of a stage an array, its row and a place.
        Each pass asks for the next stretch's loads first, so that they arrive while it computes.
        """
        count = covering(axis.extent, depth)
        if not stages:
            with self.over(count) as number:
                yield number * depth, {}
            return
        arrays = dict(zip(stages, self._locals([(x.dtype, depth * self._row(x)) for x in stages])))
        places = {}
        for x, copies in stages.items():
            for copy in copies:
                own = [self.registers[a][1] for a in copy.axes if a in self.registers]
                places[copy] = arrays[x], self._row(x), own[0] if own else ZERO
        if count == 1:
            self._stage(self._fetch(arrays, axis, ZERO, depth))
            yield ZERO, places
            self._barrier()
            return
        with self.over(count + 1) as number:
            fetched = self._fetch(arrays, axis, number * depth, depth)
            with self.only_if(self.apply(fn.less, self.whole(0), self.integer(number))):
                yield self.as_index(self.integer(number - 1), count) * depth, places
            self._barrier()
            self._stage(fetched)

    def _fetch(
        self, arrays: Mapping[Scalar, Local], axis: Axis, start: Index, depth: int
    ) -> list[Fetched]:
        """Load what this item's share of a stretch's stages is made from."""
        fetched = []
        for x, local in arrays.items():
            sides, span = self._sides_of(x), self._span(x)
            parts = postorder([x], lambda y: () if y in self.known else y.operands)
            # Neighbouring items go whichever way the loads do.
            is_deep = not sides or work_groups.runs_along([x], axis, sides[0].axes)
            for first in range(0, depth * span, self.group_size):
                with self.scope():
                    k = self.item + first
                    step, place = (k % depth, k // depth) if is_deep else (k // span, k % span)
                    self._bind([axis], start + step)
                    for side in sides:
                        self._bind(side.axes, self.corners[side] + place)
                    for part in parts:
                        if isinstance(part, Load):
                            self.value(part)
                    is_live, slot = self.is_below(k, depth * span), step * self._row(x) + place
                    fetched.append(Fetched(x, self.known, is_live, local, slot))
        return fetched

    def _stage(self, fetched: Sequence[Fetched]) -> None:
        for x, known, is_live, local, slot in fetched:
            with self.scope():
                self.known = known
                with self.only_if(is_live):
                    self._put(local, slot, self.value(x))
        self._barrier()

    def _write(
        self, is_live: Instruction, stores: Sequence[Store], totals: Mapping[tuple, Total]
    ) -> None:
        most = min(_MAX_EXCHANGED, self.room // (12 * self.group_size))
        may_exchange = most > 1 and self.tiling.width == 1 and not self.tiling.stages
        direct = []
        for run in work_groups.adjacent(stores) if may_exchange else [[x] for x in stores]:
            if len(run) == 1 or run[0].buffer.size >= 2**31:
                direct += run
            else:
                for some in itertools.batched(run, most):
                    self._exchange(is_live, some)
        with self.only_if(is_live):
            for buffer, index, value, combine, _ in direct:
                if (total := totals.get((buffer, index))) is not None:
                    self.update(total.variable, total.combine, self.value(value))
                elif combine and buffer.dtype == WORD and self.target.has_atomics:
                    operands = self.pointer(buffer), self.integer(index), self.value(value)
                    self.emit(Op.ATOMIC, operands, combine)
                else:
                    self.store_alike(buffer, index, self.value(value), combine)

    def _exchange(self, is_live: Instruction, stores: Sequence[Store]) -> None:
        """Pass each point's stores on, so that neighbouring items write neighbouring places."""
        buffer, slots = stores[0].buffer, len(stores) * self.group_size
        values, places = self._locals([(buffer.dtype, slots), (_NARROW, slots)])
        for k, store in enumerate(stores):
            slot, place = self.item * len(stores) + k, self.integer(store.index)
            self._put(values, slot, self.value(store.value))
            self._put(places, slot, self.apply(fn.where, is_live, place, self.whole(-1)))
        self._barrier()
        with self._stepping(self.item, fixed(slots), self.group_size) as slot:
            place = self.cast(self._get(places, slot), self.index_dtype)
            with self.only_if(self.apply(fn.less_equal, self.whole(0), place)):
                self.store_at(self.pointer(buffer), (place, 0), self._get(values, slot))
        self._barrier()


def _renamed(values: Sequence[Scalar], axes: Mapping[Axis, Index]) -> list[Scalar]:
    return reindex(values, lambda index: index.substitute(axes)) if axes else list(values)


def lower_for_groups(kernel: Kernel, target: Target, tiling: Tiling) -> GroupEmitter:
    """With less local memory at a time, if its arrays of several dtypes would not fit."""
    room = target.local_bytes * 2 // 3
    while True:
        emitter = GroupEmitter(kernel, target, tiling, room)
        emitter.lower()
        if emitter.local_bytes <= target.local_bytes or not room:
            return emitter
        room //= 2
