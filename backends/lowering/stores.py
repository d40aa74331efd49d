"""Lowering a kernel's stores: in vectors, into rows of vectors, or lane by lane."""

from collections.abc import Sequence

import numpy as np

from derivant.backends.lowering.instructions import Instruction, Op, stored_dtype
from derivant.backends.lowering.values import ValueEmitter
from derivant.expressions import functions as fn
from derivant.expressions.formula import INDEX, ScalarFunction
from derivant.expressions.index import Index, clamp, fixed
from derivant.optimize.schedule.assembly import TileSum
from derivant.optimize.schedule.kernel import Buffer, Kernel, Memory, Store, task_axis
from derivant.optimize.schedule.target import Target

# How many points ahead a scattered place is prefetched.
_AHEAD = 24
_AHEAD_BYTES = 128


class StoreEmitter(ValueEmitter):
    def __init__(self, kernel: Kernel, target: Target, index_dtype: np.dtype = INDEX) -> None:
        super().__init__(index_dtype, [store.buffer for store in kernel.stores])
        self.kernel, self.target, self.task = kernel, target, task_axis(kernel.tasks)
        self.task_number = self.known[self.task] = self.detached(Op.PARAMETER, index_dtype)
        self.mask_bytes = 8
        self._is_tiled = any(isinstance(x, TileSum) for x in kernel.nodes)
        # Private rows that are kept as arrays with a vector for each element.
        self.lane_rows: dict[Buffer, Instruction] = {}
        # In a vector loop whose last pass overlaps the one before: how many lanes it repeats.
        self.repeated: Instruction | None = None

    def array(self, dtype: np.dtype, length: int) -> Instruction:
        return self.emit(Op.ARRAY, (), (length, False), stored_dtype(dtype))

    def counted_once(self, combine: ScalarFunction, value: Instruction) -> Instruction:
        """The value in all lanes, and neutral in those that the pass before has covered."""
        value = self.widened(value, self.lanes)
        if self.repeated is None:
            return value
        if (key := ("is fresh", self.repeated)) not in self.known:
            dtype = np.dtype(f"i{self.mask_bytes}")
            repeated = self.cast(self.repeated, dtype)
            self.known[key] = self.apply(fn.less_equal, repeated, self.lane_numbers(dtype))
        return self.apply(fn.where, self.known[key], value, self.neutral(combine, value.dtype))

    def stores(self, stores: Sequence[Store]) -> None:
        scattered = []
        for store in stores:
            value, stride = self.value(store.value), self.stride(store.index)
            if store.within or stride not in (0, 1):
                scattered.append((store, value))
                continue
            if store.combine and self.lanes > 1:
                value = self.counted_once(store.combine, value)
            if store.buffer in self.lane_rows and store.combine and not stride:
                row = self.lane_rows[store.buffer]
                place = self.split(store.index.substitute({self.task: fixed(0)}) * self.lanes)
                total = self.cast(self.load_at(row, place, self.lanes), value.dtype)
                self.store_at(row, place, self.combined(store.combine, value, total))
            else:
                self.store_alike(store.buffer, store.index, value, store.combine)
                if self._is_tiled:
                    self.prefetch_beyond(store.buffer, store.index)
        if scattered:
            self._store_by_lane(scattered)

    def store_alike(
        self, buffer: Buffer, index: Index, value: Instruction, combine: ScalarFunction | None
    ) -> None:
        """Store to consecutive places, or combine all lanes into one."""
        pointer, lanes = self.pointer(buffer), self.lanes if self.stride(index) else 1
        if combine:
            value = self.across_lanes(combine, value) if lanes == 1 else value
            value = self.combined(combine, self.load(pointer, index, buffer.dtype), value)
        self.store_at(pointer, self.split(index), self.widened(value, lanes))

    def _store_by_lane(self, stores: Sequence[tuple[Store, Instruction]]) -> None:
        """One loop makes all the stores of a lane, as they tend to lie together."""
        spilled = {}
        for value in dict.fromkeys(value for _, value in stores if value.lanes > 1):
            spilled[value] = self.array(value.dtype, value.lanes)
            self.store_at(spilled[value], (self.whole(0), 0), value)
        adds = any(store.combine for store, _ in stores)
        with self.counting((adds and self.repeated) or 0, self.lanes) as lane:
            self._prefetch([store for store, _ in stores], lane)
            for store, value in stores:
                pointer, place = self.pointer(store.buffer), self.split(store.index, lane)
                with self.only_if(*self._bounds_tests(store, lane)):
                    if value in spilled:
                        value = self.cast(self.load_at(spilled[value], (lane, 0)), value.dtype)
                    if store.combine:
                        total = self.cast(self.load_at(pointer, place), value.dtype)
                        value = self.combined(store.combine, total, value)
                    self.store_at(pointer, place, value)

    def _bounds_tests(self, store: Store, lane: Instruction) -> list[Instruction]:
        if not store.within:
            return []
        index, start, stop = (self.integer(x, lane) for x in (store.index, *store.within))
        return [self.apply(fn.less_equal, start, index), self.apply(fn.less, index, stop)]

    def prefetch_beyond(self, memory: Memory, index: Index) -> None:
        """Ask for what lies a few cache lines further on."""
        if memory.size * memory.dtype.itemsize > self.target.core_cache_bytes:
            base, offset = self.split(index)
            ahead = _AHEAD_BYTES // memory.dtype.itemsize
            self.emit(Op.PREFETCH, [self.pointer(memory), base], offset + ahead)

    def _prefetch(self, stores: Sequence[Store], lane: Instruction) -> None:
        """The processor cannot foresee places that come from a table, so ask for them early."""
        if self.lane_axis is None:
            return
        ahead = {self.lane_axis: clamp(self.lane_axis.index + _AHEAD, self.lane_axis.extent)}
        for store in {(store.buffer, store.index.terms): store for store in stores}.values():
            is_large = store.buffer.size * store.buffer.dtype.itemsize > self.target.cached_bytes
            if is_large and not store.index.is_affine:
                base, offset = self.split(store.index.substitute(ahead), lane)
                self.emit(Op.PREFETCH, [self.pointer(store.buffer), base], offset)
