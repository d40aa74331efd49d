"""Printing a kernel's stores: in vectors, into rows kept in registers, or lane by lane."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from derivant.backends.dialects import Dialect
from derivant.backends.values import Value, ValuePrinter, stored_dtype
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX, ScalarFunction
from derivant.expressions.index import Index, clamp, fixed
from derivant.expressions.scalar import neutral
from derivant.optimize.schedule.kernel import (
    Buffer,
    Memory,
    Store,
    task_axis,
)

_AHEAD = 24
_CACHE_BYTES = 2**23


class StorePrinter(ValuePrinter):
    def __init__(self, dialect: Dialect, pointer: Callable[[Memory], str], tasks: int) -> None:
        super().__init__(dialect, pointer)
        self.task, self.long = task_axis(tasks), dialect.element(INDEX)
        self.known[self.task] = "task"
        # Private rows that are kept as arrays of vectors.
        self.lane_rows: dict[Buffer, Value] = {}
        # In a vector loop whose last pass overlaps the one before: how many lanes it repeats.
        self.repeated: str | None = None

    def _counted_once(self, combine: ScalarFunction, value: Value) -> Value:
        """The value in all lanes, and neutral in those that the pass before has covered."""
        value = Value(self.widened(value, self.lanes), value.dtype, self.lanes)
        if self.repeated is None:
            return value
        if "fresh" not in self.known:
            mask = self.dialect.mask
            steps = self.dialect.pack([str(lane) for lane in range(self.lanes)], mask)
            repeated = self.widened(self.cast(Value(self.repeated, INDEX), mask), self.lanes)
            self.known["fresh"] = self.define(f"{steps} >= {repeated}", BOOL, self.lanes)
        nothing = self.literal(neutral(combine, value.dtype), value.dtype)
        return self.combined(fn.where, self.known["fresh"], value, nothing)

    def _update(self, total: Value, combine: ScalarFunction, value: Value) -> None:
        self.line(f"{total.text} = {self.combined(combine, value, total).text};")

    def _stores(self, stores: Sequence[Store]) -> None:
        scattered = []
        for store in stores:
            value = self.value(store.value)
            if store.within or self.stride(store.index) not in (0, 1):
                scattered.append((store, value))
                continue
            if store.combine and self.lanes > 1:
                value = self._counted_once(store.combine, value)
            if store.buffer in self.lane_rows and store.combine and not self.stride(store.index):
                row, slot = (
                    self.lane_rows[store.buffer],
                    store.index.substitute({self.task: fixed(0)}),
                )
                self._update(
                    row._replace(text=f"{row.text}[{self.index(slot)}]"), store.combine, value
                )
            else:
                self._store_alike(store.buffer, store.index, value, store.combine)
        if scattered:
            self._store_by_lane(scattered)

    def _store_alike(
        self, buffer: Buffer, index: Index, value: Value, combine: ScalarFunction | None
    ) -> None:
        """Store to consecutive places, or combine all lanes into one."""
        pointer, lanes = self.pointer(buffer), self.lanes if self.stride(index) else 1
        if combine:
            value = self.across_lanes(combine, value) if lanes == 1 else value
            value = self.combined(combine, self.load(pointer, index, buffer.dtype), value)
        value = self.cast(value, stored_dtype(buffer.dtype))
        if lanes == 1:
            self.line(f"{pointer}[{self.index(index)}] = {value.text};")
        else:
            address = f"{pointer} + {self.index(index)}"
            self.line(self.dialect.store(address, self.widened(value, lanes), value.dtype, lanes))

    def _store_by_lane(self, stores: Sequence[tuple[Store, Value]]) -> None:
        """One loop makes all the stores of a lane, as they tend to lie together."""
        spilled = {value: value for _, value in stores}
        for value in [value for value in spilled if value.lanes > 1]:
            stored, name = self.cast(value, stored_dtype(value.dtype)), self.name("lanes")
            self.line(f"{self.dialect.element(stored.dtype)} {name}[{value.lanes}];")
            self.line(self.dialect.store(name, stored.text, stored.dtype, value.lanes))
            spilled[value] = Value(f"{name}[lane]", value.dtype)
        first = self.repeated if self.repeated and any(s.combine for s, _ in stores) else "0"
        with self.braces(f"for ({self.long} lane = {first}; lane < {self.lanes}; lane++)"):
            self._prefetch([store for store, _ in stores])
            for store, value in stores:
                index = self.index(store.index, "lane")
                place, value = f"{self.pointer(store.buffer)}[{index}]", spilled[value]
                with self._only_within(index, store.within):
                    if store.combine:
                        value = self.combined(store.combine, Value(place, value.dtype), value)
                    self.line(f"{place} = {value.text};")

    def _only_within(self, index: str, within: Sequence[Index]) -> AbstractContextManager:
        if not within:
            return nullcontext()
        start, stop = (self.index(bound, "lane") for bound in within)
        return self.braces(f"if ({index} >= {start} && {index} < {stop})")

    def _prefetch(self, stores: Sequence[Store]) -> None:
        """The processor cannot foresee places that come from a table, so ask for them early."""
        if self.lane_axis is None:
            return
        ahead = {self.lane_axis: clamp(self.lane_axis.index + _AHEAD, self.lane_axis.extent)}
        for store in {(store.buffer, store.index.terms): store for store in stores}.values():
            is_large = store.buffer.size * store.buffer.dtype.itemsize > _CACHE_BYTES
            if is_large and not store.index.is_affine:
                place = self.index(store.index.substitute(ahead), "lane")
                address = f"(void *)(intptr_t)({self.pointer(store.buffer)} + {place})"
                self.line(f"__builtin_prefetch({address}, 1);")
