"""Lowering a kernel to a nest of loops that one thread runs for each task."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from derivant.backends.lowering.instructions import Instruction, Op
from derivant.backends.lowering.stores import StoreEmitter
from derivant.expressions import functions as fn
from derivant.expressions.algebra import without_sign
from derivant.expressions.bits import fused_multiply_add
from derivant.expressions.index import Axis, Shape
from derivant.expressions.scalar import Fold, Load, Scalar
from derivant.optimize.schedule.cpu.lanes import keeps_lanes, lane_bytes, pair_vectors, vectorise
from derivant.optimize.schedule.kernel import Buffer, Store
from derivant.optimize.schedule.nests import Block, Loop, nest

# A running sum restarts after this many steps, which keeps its error near that of pairwise sums.
_RUN = 512
_MAX_REPEATED_VALUES = 16
_FAR_BYTES = 512
# Less work would not repay compiling each vector instruction twice.
_MIN_PAIRED_WORK = 2**22

Stretch = tuple[int | Instruction, int | Instruction]


class NestEmitter(StoreEmitter):
    def lower(self) -> None:
        kernel = self.kernel
        self.origins = kernel.first_reads()
        for buffer, combine in kernel.private.items():
            with self.over(length := self._row_length(buffer)) as k:
                place = self.split(self.task.index * length + k)
                self.store_at(self.pointer(buffer), place, self.neutral(combine, buffer.dtype))
        if kernel.interior:
            self._nest(kernel.interior.domain, kernel.interior.stores, self.target.lanes)
        self._nest(kernel.domain, kernel.stores, 1 if kernel.interior else self.target.lanes)

    def _row_length(self, buffer: Buffer) -> int:
        return buffer.size // self.kernel.tasks

    def _nest(self, domain: Shape, stores: Sequence[Store], most_lanes: int) -> None:
        block, kernel = nest(domain, stores), self.kernel
        if most_lanes > 1:
            self.mask_bytes = lane_bytes(stores)
            vectorise(kernel, block, most_lanes * 8 // self.mask_bytes, kernel.tasks)
            if self.target.pairs_vectors and kernel.operations >= _MIN_PAIRED_WORK:
                pair_vectors(block, kernel.tasks)
        loop = _vector_loop(block)
        lanes = loop.lanes if loop else 1
        for store in stores:
            is_kept = loop and keeps_lanes(kernel, store) and loop.axis not in store.index.axes
            if is_kept and store.buffer not in self.lane_rows:
                self._declare_lane_row(store.buffer, lanes)
        with self.scope():
            self._block(block, stores is kernel.stores and kernel.interior is not None)
        rows, self.lane_rows = self.lane_rows, {}
        for buffer, row in rows.items():
            with self.over(length := self._row_length(buffer)) as k:
                totals = self.cast(self.load_at(row, self.split(k * lanes), lanes), buffer.dtype)
                self.store_alike(
                    buffer, self.task.index * length + k, totals, kernel.private[buffer]
                )

    def _declare_lane_row(self, buffer: Buffer, lanes: int) -> None:
        row = self.lane_rows[buffer] = self.array(buffer.dtype, self._row_length(buffer) * lanes)
        nothing = self.neutral(self.kernel.private[buffer], buffer.dtype, lanes)
        with self.over(self._row_length(buffer)) as k:
            self.store_at(row, self.split(k * lanes), nothing)

    def _block(self, block: Block, is_boundary: bool = False) -> None:
        stores: list[Store] = []
        for item in block:
            if isinstance(item, Store):
                stores.append(item)
                continue
            if stores:
                self.stores(stores)
                stores = []
            if not isinstance(item, Loop):
                self.known[item] = self.evaluate(item)
            elif item.folds:
                self._fold(item)
            else:
                stretch = self._share(item, is_boundary)
                with self.only_if(*self._gates(item)), self._loop(item, stretch) as counter:
                    if is_boundary:
                        self._skip_interior(item.axis, counter)
                    self._block(item.body, is_boundary)
        self.stores(stores)

    def _gates(self, loop: Loop) -> list[Instruction]:
        """A condition without which the loop adds only zeros, as it does for all but a maximum."""
        conditions = {_condition_of(store) for store in _stores_in(loop)}
        known = self.known.get(conditions.pop()) if len(conditions) == 1 else None
        return [known] if known and known.lanes == 1 else []

    def _share(self, loop: Loop, is_boundary: bool) -> Stretch:
        """This task's stretch of a loop: of the outermost one, some whole vectors.

        The boundary is cut where the interior was, so that one task writes all of a row.
        """
        tasks, interior, task = self.kernel.tasks, self.kernel.interior, self.task.index
        if tasks == 1 or loop.axis.position:
            return 0, loop.axis.extent
        if not is_boundary:
            vectors = loop.axis.extent // loop.lanes
            self._cuts = [k * vectors // tasks * loop.lanes for k in (task, task + 1)]
        corner = interior.corner[0] if is_boundary and interior else 0
        start, stop = (self.integer(cut + corner) for cut in self._cuts)
        if corner:
            start = self.apply(fn.where, self.is_below(task, 1), self.whole(0), start)
        is_inner = self.is_below(task, tasks - 1)
        return start, self.apply(fn.where, is_inner, stop, self.whole(loop.axis.extent))

    def _skip_interior(self, axis: Axis, counter: Instruction) -> None:
        """In the innermost loop that the interior trims, jump over it."""
        assert self.kernel.interior is not None
        (corner, inner, _), domain = self.kernel.interior, self.kernel.domain
        trimmed = [k for k, extent in enumerate(domain) if inner[k] < extent]
        if axis.position == trimmed[-1]:
            offsets = [(Axis(k, domain[k]).index - corner[k], inner[k]) for k in trimmed]
            tests = [self.is_below(*x) for i, n in offsets for x in ((i * -1, 1), (i, n))]
            with self.only_if(*tests):
                last = corner[axis.position] + inner[axis.position] - 1
                self.emit(Op.SKIP, [counter, self.whole(last)])

    @contextmanager
    def _loop(self, loop: Loop, stretch: Stretch) -> Iterator[Instruction]:
        """A vector loop ends on a whole vector, which may overlap the one before."""
        (start, stop), lanes = stretch, loop.lanes
        nests = any(isinstance(x, Loop) and not x.folds for x in loop.body)
        with self.counting(start, stop, lanes, nests) as counter:
            self.known[loop.axis] = counter
            if lanes == 1:
                yield counter
                return
            self.lane_axis, self.lanes = loop.axis, lanes
            if (stop if isinstance(stop, int) else loop.axis.extent) % lanes:
                last = self.affine([(self.whole(stop), 1)], -lanes)
                first = self.known[loop.axis] = self.smaller(counter, last)
                self.repeated = self.affine([(counter, 1), (first, -1)])
            yield counter
            self.lane_axis, self.lanes, self.repeated = None, 1, None

    def _fold(self, loop: Loop) -> None:
        totals, runs = [], []
        is_tile = loop.lanes == 1 < self.lanes and all(fold.is_dot for fold in loop.folds)
        is_tile = is_tile and self.target.has_fma
        is_long = loop.axis.extent > 4 * _RUN * loop.lanes and not (is_tile and loop.folds[4:])
        for fold in loop.folds:
            lanes = self.lanes if self.lane_axis in fold.axes else loop.lanes
            nothing = self.neutral(fold.combine, fold.dtype, lanes)
            totals.append(self.variable(nothing))
            restarts = is_long and fold.combine is fn.add and fold.dtype.kind == "f"
            runs.append(self.variable(nothing) if restarts else totals[-1])
        is_flat = not any(isinstance(item, Loop) for item in loop.body)
        for stretch in _stretches(loop, is_flat):
            with self._loop(loop, stretch) as counter:
                # A tile loads each factor just before its first use, to stay within the registers.
                if not (is_tile and is_flat):
                    self._block(loop.body)
                if is_tile and is_flat:
                    self._prefetch_rows(loop)
                for fold, run in zip(loop.folds, runs):
                    self._add_term(fold, run, loop.lanes > 1, is_tile)
                if runs != totals:
                    phase = self.as_index(counter, loop.axis.extent) % (_RUN * loop.lanes)
                    with self.only_if(self.is_below(phase, 1)):
                        self._end_runs(totals, runs)
        self._end_runs(totals, runs)
        for fold, total in zip(loop.folds, map(self.read, totals)):
            self.known[fold] = self.across_lanes(fold.combine, total) if loop.lanes > 1 else total

    def _prefetch_rows(self, loop: Loop) -> None:
        """A tile reads a little of more rows than the processor can follow; the next reads on."""
        loads = [x for x in loop.body if isinstance(x, Load) and self.stride(x.index) == 1]
        for x in {(x.buffer, x.index.terms): x for x in loads}.values():
            if abs(x.index.stride(loop.axis) or 0) * x.dtype.itemsize > _FAR_BYTES:
                self.prefetch_beyond(x.buffer, x.index - self.origins.get(x.buffer, 0))

    def _add_term(self, fold: Fold, run: Instruction, is_in_lanes: bool, may_fuse: bool) -> None:
        if may_fuse and run.lanes > 1:
            a, b = map(self.value, fold.body.operands)
            self.assign(run, self.apply(fused_multiply_add, a, b, self.read(run)))
        else:
            value = self.value(fold.body)
            value = self.counted_once(fold.combine, value) if is_in_lanes else value
            self.update(run, fold.combine, value)

    def _end_runs(self, totals: Sequence[Instruction], runs: Sequence[Instruction]) -> None:
        for total, run in zip(totals, runs):
            if run is not total:
                self.update(total, fn.add, self.read(run))
                self.assign(run, self.constant(0, run.dtype))


def _stores_in(loop: Loop) -> Iterator[Store]:
    for item in loop.body:
        if isinstance(item, Store | Loop):
            yield from _stores_in(item) if isinstance(item, Loop) else [item]


def _condition_of(store: Store) -> Scalar | None:
    """c, for a store that adds where(c, x, 0)."""
    value, _ = without_sign(store.value)
    is_masked = store.combine is fn.add and value.function is fn.where
    return value.operands[0] if is_masked and value.operands[2].number == 0 else None


def _stretches(loop: Loop, is_flat: bool) -> list[Stretch]:
    """A short body is lowered again for the last vector, so that only that one needs a mask."""
    extent = loop.axis.extent
    whole = extent // loop.lanes * loop.lanes
    if whole == extent or not is_flat or len(loop.body) > _MAX_REPEATED_VALUES:
        return [(0, extent)]
    return [(0, whole), (whole, extent)]


def _vector_loop(block: Block) -> Loop | None:
    """The loop over one of the kernel's own axes that runs in lanes."""
    for item in block:
        if isinstance(item, Loop) and not item.folds:
            return item if item.lanes > 1 else _vector_loop(item.body)
    return None
