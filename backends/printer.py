"""Printing a kernel as a function of memory blocks and a task number."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from derivant.backends.dialects import Dialect
from derivant.backends.stores import StorePrinter
from derivant.backends.values import Value, stored_dtype
from derivant.expressions import functions as fn
from derivant.expressions.formula import INDEX
from derivant.expressions.index import Axis, Index, Shape
from derivant.expressions.scalar import Fold, neutral
from derivant.optimize.schedule.cpu.lanes import keeps_lanes, lane_bytes, vectorise
from derivant.optimize.schedule.kernel import Address, Buffer, Kernel, Memory, Store
from derivant.optimize.schedule.nests import Block, Loop, nest
from derivant.optimize.schedule.target import Target

# A running sum restarts after this many steps, which keeps its error near that of pairwise sums.
_RUN = 512
_MAX_REPEATED_VALUES = 16


class Body(NamedTuple):
    pointers: list[str]
    declarations: list[str]
    lines: list[str]
    # Equal for kernels that differ only in where their pointers point.
    code: str


class KernelPrinter(StorePrinter):
    def __init__(
        self, kernel: Kernel, dialect: Dialect, addresses: Mapping[Memory, Address], target: Target
    ) -> None:
        self.kernel, self.addresses = kernel, addresses
        self.most_lanes, self.fuses = target.lanes, target.has_fma
        self.pointers: dict[Memory, str] = {}
        super().__init__(dialect, self._pointer, kernel.tasks)
        # The formula that turns a task's number into the start of its stretch.
        self.cuts = ""

    def _pointer(self, memory: Memory) -> str:
        return self.pointers.setdefault(memory, f"p{len(self.pointers)}")

    def function(self) -> Body:
        kernel = self.kernel
        self.origins = kernel.first_reads()
        for buffer, combine in kernel.private.items():
            start = self.literal(neutral(combine, buffer.dtype), buffer.dtype)
            with self._over_row(buffer) as (_, place):
                self.line(f"{self.pointer(buffer)}[{self.index(place)}] = {start.text};")
        if kernel.interior:
            self._nest(kernel.interior.domain, kernel.interior.stores, self.most_lanes)
        self._nest(kernel.domain, kernel.stores, 1 if kernel.interior else self.most_lanes)
        declarations = self.pointer_declarations()
        pointers = [declaration.partition(" = ")[0].strip() for declaration in declarations]
        return Body(pointers, declarations, self.lines, "\n".join(pointers + self.lines))

    def pointer_declarations(self) -> list[str]:
        written = {store.buffer for store in self.kernel.stores}
        declarations = []
        for memory, name in self.pointers.items():
            block, offset = self.addresses[memory]
            offset += self.origins.get(memory, 0) * memory.dtype.itemsize
            element = self.dialect.element(stored_dtype(memory.dtype))
            kind = f"{self.dialect.memory}{'const ' * (memory not in written)}{element} *"
            address = f"(b{block} + {offset})" if offset else f"b{block}"
            declarations.append(f"  {kind}restrict {name} = ({kind}){address};")
        return declarations

    @contextmanager
    def _over_row(self, buffer: Buffer) -> Iterator[tuple[str, Index]]:
        """A loop over this task's row of a private buffer."""
        axis, name = Axis(0, buffer.size // self.kernel.tasks), self.name("i")
        with self.braces(f"for ({self.long} {name} = 0; {name} < {axis.extent}; {name}++)"):
            self.known[axis] = name
            yield name, self.task.index * axis.extent + axis.index

    def _nest(self, domain: Shape, stores: Sequence[Store], most_lanes: int) -> None:
        block, size = nest(domain, stores), lane_bytes(stores)
        self.dialect.mask = np.dtype(f"i{size}")
        if most_lanes > 1:
            vectorise(self.kernel, block, most_lanes * 8 // size, self.kernel.tasks)
        loop = _vector_loop(block)
        with self.braces(""):
            for store in stores if loop else ():
                assert loop is not None
                kept = keeps_lanes(self.kernel, store) and loop.axis not in store.index.axes
                if kept and store.buffer not in self.lane_rows:
                    self._declare_lane_row(store.buffer, loop.lanes)
            self._block(block, domain is self.kernel.domain and self.kernel.interior is not None)
            rows, self.lane_rows = self.lane_rows, {}
            for buffer, row in rows.items():
                with self._over_row(buffer) as (name, place):
                    lanes = self.define(f"{row.text}[{name}]", row.dtype, row.lanes)
                    self._store_alike(buffer, place, lanes, self.kernel.private[buffer])

    def _declare_lane_row(self, buffer: Buffer, lanes: int) -> None:
        row = self.lane_rows[buffer] = Value(self.name("row"), buffer.dtype, lanes)
        start = self.literal(neutral(self.kernel.private[buffer], buffer.dtype), buffer.dtype)
        self.line(
            f"{self.dialect.type(row.dtype, lanes)} {row.text}[{buffer.size // self.kernel.tasks}];"
        )
        with self._over_row(buffer) as (name, _):
            self.line(f"{row.text}[{name}] = {self.widened(start, lanes)};")

    def _block(self, block: Block, skips_interior: bool = False) -> None:
        stores: list[Store] = []
        for item in block:
            if isinstance(item, Store):
                stores.append(item)
                continue
            self._stores(stores)
            stores = []
            if not isinstance(item, Loop):
                self.known[item] = self._evaluate(item)
            elif item.folds:
                self._fold(item)
            else:
                stretch = self._share(item, skips_interior) if item.axis.position == 0 else None
                with self._loop(item, stretch):
                    if skips_interior:
                        self._skip_interior(item.axis)
                    self._block(item.body, skips_interior)
        self._stores(stores)

    def _share(self, loop: Loop, is_boundary: bool) -> tuple[str, str] | None:
        """This task's stretch of the outermost loop, in whole vectors.

        The boundary is cut where the interior was, so that one task writes all of a row.
        """
        tasks, interior = self.kernel.tasks, self.kernel.interior
        if tasks == 1:
            return None
        if not is_boundary:
            self.cuts = f"* {loop.axis.extent // loop.lanes} / {tasks} * {loop.lanes}"
        start, stop = f"task {self.cuts}", f"(task + 1) {self.cuts}"
        if is_boundary and interior and (corner := interior.corner[0]):
            start, stop = f"task == 0 ? 0 : {start} + {corner}", f"{stop} + {corner}"
        stop = f"task == {tasks - 1} ? {loop.axis.extent} : {stop}"
        return self.define(start, INDEX, prefix="k").text, self.define(stop, INDEX, prefix="k").text

    def _skip_interior(self, axis: Axis) -> None:
        """In the innermost loop that the interior trims, jump over it."""
        assert self.kernel.interior is not None
        corner, inner, _ = self.kernel.interior
        trimmed = [k for k, extent in enumerate(self.kernel.domain) if inner[k] < extent]
        if axis.position == trimmed[-1]:
            names = {k: self.known[Axis(k, self.kernel.domain[k])] for k in trimmed}
            tests = [
                f"{i} >= {corner[k]} && {i} < {corner[k] + inner[k]}" for k, i in names.items()
            ]
            last = corner[axis.position] + inner[axis.position] - 1
            self.line(f"if ({' && '.join(tests)}) {{ {names[axis.position]} = {last}; continue; }}")

    @contextmanager
    def _loop(self, loop: Loop, stretch: tuple[str, str] | None = None) -> Iterator[str]:
        """A vector loop ends on a whole vector, which may overlap the one before."""
        (start, stop), lanes = stretch or ("0", str(loop.axis.extent)), loop.lanes
        name = self.name("i")
        holds_loops = any(isinstance(x, Loop) and not x.folds for x in loop.body)
        if self.dialect.outer_loop and holds_loops:
            self.line(self.dialect.outer_loop)
        with self.braces(f"for ({self.long} {name} = {start}; {name} < {stop}; {name} += {lanes})"):
            self.known[loop.axis] = name
            if lanes == 1:
                yield name
                return
            self.lane_axis, self.lanes = loop.axis, lanes
            if (int(stop) if stop.isdigit() else loop.axis.extent) % lanes:
                excess = f"{name} + {lanes} - {stop}"
                self.repeated = self.define(f"{excess} > 0 ? {excess} : 0", INDEX, prefix="k").text
                self.known[loop.axis] = self.define(
                    f"{name} - {self.repeated}", INDEX, prefix="i"
                ).text
            yield name
            self.lane_axis, self.lanes, self.repeated = None, 1, None

    def _fold(self, loop: Loop) -> None:
        totals, runs = [], []
        is_tile = self.fuses and loop.lanes == 1 < self.lanes and all(x.is_dot for x in loop.folds)
        is_long = loop.axis.extent > 4 * _RUN * loop.lanes and not (is_tile and loop.folds[4:])
        for fold in loop.folds:
            lanes = self.lanes if self.lane_axis in fold.axes else loop.lanes
            nothing = self.widened(
                self.literal(neutral(fold.combine, fold.dtype), fold.dtype), lanes
            )
            totals.append(self.define(nothing, fold.dtype, lanes, "sum"))
            restarts = is_long and fold.combine is fn.add and fold.dtype.kind == "f"
            runs.append(self.define(nothing, fold.dtype, lanes, "run") if restarts else totals[-1])
        is_flat = not any(isinstance(item, Loop) for item in loop.body)
        for stretch in _stretches(loop, is_flat):
            with self._loop(loop, stretch) as name:
                # A tile loads each factor just before its first use, to stay within the registers.
                if not (is_tile and is_flat):
                    self._block(loop.body)
                for fold, run in zip(loop.folds, runs):
                    self._add_term(fold, run, loop.lanes > 1, is_tile)
                if runs != totals:
                    with self.braces(f"if ({name} % {_RUN * loop.lanes} == 0)"):
                        self._end_runs(totals, runs)
        self._end_runs(totals, runs)
        for fold, total in zip(loop.folds, totals):
            self.known[fold] = self.across_lanes(fold.combine, total) if loop.lanes > 1 else total

    def _add_term(self, fold: Fold, run: Value, is_in_lanes: bool, may_fuse: bool) -> None:
        if may_fuse and run.lanes > 1:
            factors = [self.widened(self.value(x), run.lanes) for x in fold.body.operands]
            fused = self.dialect.call("fma", [*factors, run.text], run.dtype, run.lanes)
            self.line(f"{run.text} = {fused};")
        else:
            value = self.value(fold.body)
            self._update(
                run, fold.combine, self._counted_once(fold.combine, value) if is_in_lanes else value
            )

    def _end_runs(self, totals: Sequence[Value], runs: Sequence[Value]) -> None:
        for total, run in zip(totals, runs):
            if run is not total:
                self._update(total, fn.add, run)
                self.line(f"{run.text} = {self.widened(self.literal(0, run.dtype), run.lanes)};")


def _stretches(loop: Loop, is_flat: bool) -> list[tuple[str, str] | None]:
    """A short body is printed again for the last vector, so that only that one needs a mask."""
    whole = loop.axis.extent // loop.lanes * loop.lanes
    if whole == loop.axis.extent or not is_flat or len(loop.body) > _MAX_REPEATED_VALUES:
        return [None]
    return [("0", str(whole)), (str(whole), str(loop.axis.extent))]


def _vector_loop(block: Block) -> Loop | None:
    """The loop over one of the kernel's own axes that runs in lanes."""
    for item in block:
        if isinstance(item, Loop) and not item.folds:
            return item if item.lanes > 1 else _vector_loop(item.body)
    return None
