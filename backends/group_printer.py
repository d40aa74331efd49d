"""Printing a kernel for a work-group, whose items share their work through local memory.

Every item reaches every barrier: past the end of the domain it repeats the last point, and only
its stores are skipped.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from derivant.backends.dialects import Dialect
from derivant.backends.printer import KernelPrinter
from derivant.backends.values import Value, stored_dtype
from derivant.expressions.formula import INDEX, ScalarFunction
from derivant.expressions.index import Axis, Index, unravel
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Fold, Scalar, neutral, reindex
from derivant.optimize.schedule.gpu import work_groups
from derivant.optimize.schedule.gpu.work_groups import Side, Tiling, power_below
from derivant.optimize.schedule.kernel import Address, Kernel, Memory, Store
from derivant.optimize.schedule.nests import Block, Loop, define
from derivant.optimize.schedule.target import Target

_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"
# A work-item's running sum restarts after this many steps, to keep its error small.
_RUN = 64
_MAX_EXCHANGED = 8
# Axes that stand for a work-item's several points are numbered from here.
_FIRST_REGISTER_POSITION = 1000

Total = tuple[ScalarFunction, Value]


class GroupPrinter(KernelPrinter):
    """`room` is how many bytes of local memory it may use at a time."""

    def __init__(
        self,
        kernel: Kernel,
        dialect: Dialect,
        addresses: Mapping[Memory, Address],
        tiling: Tiling,
        room: int,
    ) -> None:
        super().__init__(kernel, dialect, addresses, Target(cores=1, lanes=1, parallel_work=0))
        self.tiling, self.room = tiling, room
        self.group = tiling.width * math.prod(side.items for side in tiling.sides)
        # The length of the local array for each dtype.
        self.scratch: dict[np.dtype, int] = {}
        # For the axis of each of a work-item's points: its side, and its place in the tile.
        self.registers: dict[Axis, tuple[Side, str]] = {}
        self.corners: dict[Side, str] = {}

    @property
    def local_bytes(self) -> int:
        return sum(length * dtype.itemsize for dtype, length in self.scratch.items())

    def body(self) -> list[str]:
        kernel = self.kernel
        self.line(f"const {self.long} task = get_group_id(0);")
        self.line("const int item = get_local_id(0);")
        totals = {
            (store.buffer, store.index): self._total(store.combine, store.buffer.dtype)
            for store in kernel.stores
            if store.combine and store.buffer in kernel.private
        }
        step = kernel.tasks if totals else self.tiling.tiles
        with self.braces(
            f"for ({self.long} tile = task; tile < {self.tiling.tiles}; tile += {step})"
        ):
            points = self._points()
            values = [store.value for _, stores in points for store in stores]
            bound = frozenset(key for key in self.known if isinstance(key, Axis))
            self._together(define(values, bound, set()))
            for is_live, stores in points:
                self._write(is_live, stores, totals)
        self._reduce(list(totals.values()), self.group)
        for (buffer, index), (_, total) in totals.items():
            with self.braces("if (item == 0)"):
                self._store_alike(buffer, index, total, None)
        element = self.dialect.element
        local = [f"  __local {element(x)} local_{x}[{n}];" for x, n in self.scratch.items()]
        return local + self.pointer_declarations() + self.lines

    def _integer(self, text: str) -> str:
        return self.define(text, INDEX, prefix="i").text

    def _bind(self, axes: Sequence[Axis], flat: str) -> None:
        """Give the axes the values of a flat position, or of the last one if it lies beyond."""
        shape = tuple(axis.extent for axis in axes)
        whole = Axis(-2, math.prod(shape))
        self.known[whole] = self._integer(f"min({flat}, {whole.extent - 1}L)")
        for axis, index in zip(axes, unravel(whole.index, shape)):
            self.known[axis] = self._integer(self.index(index))

    def _points(self) -> list[tuple[str, list[Store]]]:
        """For each of this item's points in the tile: when it is to be stored, and its stores."""
        width, positions = self.tiling.width, itertools.count(_FIRST_REGISTER_POSITION)
        items, count = width, 1
        choices: list[list[tuple[str, dict[Axis, Index]]]] = []
        for side in [side for side in self.tiling.sides if side.axes]:
            corner = self._integer(f"tile / {count} % {side.tiles} * {side.span}")
            own = self._integer(f"item / {items} % {side.items}")
            items, count, self.corners[side] = items * side.items, count * side.tiles, corner
            choices.append([])
            for register in range(side.registers):
                place, axes = f"{own} + {register * side.items}", side.axes
                if self.tiling.stages and side.span > 1:
                    axes = (Axis(next(positions), side.extent),)
                    self.registers[axes[0]] = side, place
                self._bind(axes, f"{corner} + {place}")
                renamed = {old: new.index for old, new in zip(side.axes, axes) if old is not new}
                choices[-1].append((f"{corner} + {place} < {side.extent}", renamed))
        points = []
        for choice in itertools.product(*choices):
            tests = [test for test, _ in choice] or ["item == 0"]
            tests += [f"item % {width} == 0"] * (width > 1)
            renamed = {old: new for _, part in choice for old, new in part.items()}
            values = _renamed([store.value for store in self.kernel.stores], renamed)
            stores = [
                store._replace(index=store.index.substitute(renamed), value=value)
                for store, value in zip(self.kernel.stores, values)
            ]
            points.append((" && ".join(tests), stores))
        return points

    def _local(self, wanted: Sequence[tuple[np.dtype, int]]) -> list[str]:
        """Local arrays of these dtypes and lengths, which last until the next are asked for."""
        used: dict[np.dtype, int] = {}
        names = []
        for dtype, length in [(stored_dtype(dtype), length) for dtype, length in wanted]:
            names.append(f"(local_{dtype} + {used.setdefault(dtype, 0)})")
            used[dtype] += length
            self.scratch[dtype] = max(self.scratch.get(dtype, 0), used[dtype])
        return names

    def _total(self, combine: ScalarFunction, dtype: np.dtype) -> Total:
        nothing = self.literal(neutral(combine, dtype), dtype)
        return combine, self.define(nothing.text, dtype, prefix="sum")

    def _reduce(self, totals: Sequence[Total], width: int) -> None:
        """Combine each total over `width` neighbouring items, by halves, for them all."""
        most = max(self.room // (8 * self.group), 1)
        for some in [totals[k : k + most] for k in range(0, len(totals), most)]:
            arrays = self._local([(total.dtype, self.group) for _, total in some])
            self._then_wait(f"{x}[item] = {total.text};" for x, (_, total) in zip(arrays, some))
            with self.braces(f"for (int gap = {width // 2}; gap > 0; gap /= 2)"):
                with self.braces(f"if (item % {width} < gap)"):
                    for x, (combine, total) in zip(arrays, some):
                        own, other = (Value(f"{x}[item{k}]", total.dtype) for k in ("", " + gap"))
                        self._update(own, combine, other)
                self.line(_BARRIER)
            first = f"item - item % {width}"
            self._then_wait(f"{total.text} = {x}[{first}];" for x, (_, total) in zip(arrays, some))

    def _then_wait(self, statements: Iterator[str]) -> None:
        for statement in [*statements, _BARRIER]:
            self.line(statement)

    def _together(self, block: Block, is_alone: bool = False) -> None:
        """Print a block that all items run alike, or, inside a shared fold, each `is_alone`."""
        for item in block:
            if isinstance(item, Loop):
                self._group_fold(item, is_alone)
            elif not isinstance(item, Store):
                self.value(item)

    def _group_fold(self, loop: Loop, is_alone: bool) -> None:
        is_shared, extent = not is_alone and work_groups.is_shared(loop), loop.axis.extent
        width = self.tiling.width if is_shared else 1
        stages, depth = self._stages(loop) if is_shared and self.tiling.stages else ({}, 0)
        stretch = depth if stages else _RUN * width
        totals = [self._total(fold.combine, fold.dtype) for fold in loop.folds]
        with self._counting("0", str(extent), stretch) as start:
            stop = self._integer(f"min({start} + {stretch}, {extent}L)")
            places = self._stage(stages, loop.axis, start, depth)
            # A product's tile has no registers to spare, and is as accurate as BLAS without.
            is_product = len(stages) > 1 and all(s.registers > 1 for s in self.tiling.sides[:2])
            restarts = extent > stretch and not is_product
            runs = [self._total(f, x.dtype) for f, x in totals] if restarts else totals
            with self._counting(f"{start} + item % {width}", stop, width) as k:
                self.known[loop.axis] = k
                for x, (array, row, place) in places.items():
                    self.known[x] = self.define(
                        f"{array}[({k} - {start}) * {row} + {place}]", x.dtype
                    )
                bodies = [fold.body for fold in loop.folds]
                needed = set(postorder(bodies, lambda x: () if x in places else x.operands))
                block: Block = [x for x in loop.body if isinstance(x, Loop) or x in needed]
                self._together(block, is_alone or is_shared)
                for fold, (_, run) in zip(loop.folds, runs):
                    self._accumulate(fold, run, fuses=bool(stages) and fold.body not in places)
            for (combine, total), (_, run) in zip(totals, runs) if restarts else ():
                self._update(total, combine, run)
            if stages:
                self.line(_BARRIER)
        if width > 1:
            self._reduce(totals, width)
        self.known.update({fold: total for fold, (_, total) in zip(loop.folds, totals)})

    @contextmanager
    def _counting(self, start: str, stop: str, step: int) -> Iterator[str]:
        k = self.name("k")
        with self.braces(f"for ({self.long} {k} = {start}; {k} < {stop}; {k} += {step})"):
            yield k

    def _accumulate(self, fold: Fold, run: Value, fuses: bool) -> None:
        if fuses and fold.is_dot:
            a, b = [self.value(operand).text for operand in fold.body.operands]
            self.line(f"{run.text} = fma({a}, {b}, {run.text});")
        else:
            self._update(run, fold.combine, self.value(fold.body))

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
        return stages, min(power_below(self.room // step_bytes), self.group, loop.axis.extent)

    def _row(self, x: Scalar) -> int:
        """The length of one step's row in local memory: odd, so that columns spread over banks."""
        return math.prod(side.span for side in self._sides_of(x)) | 1

    def _stage(
        self, stages: Mapping[Scalar, list[Scalar]], axis: Axis, start: str, depth: int
    ) -> dict[Scalar, tuple[str, int, str]]:
        """Evaluate them for `depth` steps. Each copy is then in an array, of rows, at a place."""
        places = {}
        for x, array in zip(stages, self._local([(x.dtype, depth * self._row(x)) for x in stages])):
            sides = self._sides_of(x)
            span = sides[0].span if sides else 1
            # Neighbouring items go whichever way the loads do.
            is_deep = not sides or work_groups.runs_along([x], axis, sides[0].axes)
            with self._counting("item", str(depth * span), self.group) as slot:
                step = f"{slot} % {depth}" if is_deep else f"{slot} / {span}"
                place = f"{slot} / {depth}" if is_deep else f"{slot} % {span}"
                self._bind([axis], f"{start} + {step}")
                for side in sides:
                    self._bind(side.axes, f"{self.corners[side]} + {place}")
                self.line(f"{array}[{step} * {self._row(x)} + {place}] = {self.value(x).text};")
            for copy in stages[x]:
                own = [self.registers[a][1] for a in copy.axes if a in self.registers]
                places[copy] = array, self._row(x), own[0] if own else "0"
        if stages:
            self.line(_BARRIER)
        return places

    def _write(self, is_live: str, stores: Sequence[Store], totals: Mapping[tuple, Total]) -> None:
        most = min(_MAX_EXCHANGED, self.room // (12 * self.group))
        may_exchange = most > 1 and self.tiling.width == 1 and not self.tiling.stages
        direct = []
        for run in work_groups.adjacent(stores) if may_exchange else [[store] for store in stores]:
            if len(run) == 1 or run[0].buffer.size >= 2**31:
                direct += run
            else:
                for k in range(0, len(run), most):
                    self._exchange(is_live, run[k : k + most])
        with self.braces(f"if ({is_live})"):
            for buffer, index, value, combine, _ in direct:
                if (buffer, index) in totals:
                    combine, total = totals[buffer, index]
                    self._update(total, combine, self.value(value))
                else:
                    self._store_alike(buffer, index, self.value(value), combine)

    def _exchange(self, is_live: str, stores: Sequence[Store]) -> None:
        """Pass each point's stores on, so that neighbouring items write neighbouring places."""
        buffer, count = stores[0].buffer, len(stores)
        kinds = (buffer.dtype, np.dtype(np.int32))
        values, places = self._local([(dtype, count * self.group) for dtype in kinds])
        for k, store in enumerate(stores):
            slot, place = f"item * {count} + {k}", self.index(store.index)
            self.line(f"{values}[{slot}] = {self.value(store.value).text};")
            self.line(f"{places}[{slot}] = {is_live} ? {place} : -1;")
        self.line(_BARRIER)
        with self._counting("item", str(count * self.group), self.group) as slot:
            target = f"{self.pointer(buffer)}[{places}[{slot}]]"
            self.line(f"if ({places}[{slot}] >= 0) {target} = {values}[{slot}];")
        self.line(_BARRIER)


def _renamed(values: Sequence[Scalar], axes: Mapping[Axis, Index]) -> list[Scalar]:
    return reindex(values, lambda index: index.substitute(axes)) if axes else list(values)
