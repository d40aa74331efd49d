"""How the work-items of a group share a kernel's points, its folds, and what those read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from derivant.expressions.index import Axis, Index, axes_of, covering, fixed
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Apply, Fold, Load, Scalar, walk
from derivant.optimize.schedule.kernel import Kernel, Store, task_axis
from derivant.optimize.schedule.nests import Block, Loop, define
from derivant.optimize.schedule.target import Target

# Shorter folds are not worth a barrier.
MIN_SHARED_FOLD = 16
# This many neighbouring work-items read memory together, and this many waste none of a transfer.
_WARP, _SECTOR = 32, 8
# A compute unit needs this many groups at once to hide the latency of memory.
_RESIDENT_GROUPS = 4
# Work-items that share a fold each take at least this many of its steps, if there is other work.
_MIN_STEPS = 4
# A work-item's points may hold this many totals, and their fold this many scalars.
_MAX_TOTALS, _MAX_FOLD_LENGTH = 32, 320
# The code after a fold is repeated for each point, up to this many scalars in all.
_MAX_LENGTH = 1600


class Side(NamedTuple):
    """Some of the domain's axes, flattened, of which a tile spans `items * registers` points."""

    axes: tuple[Axis, ...]
    items: int = 1
    registers: int = 1

    @property
    def extent(self) -> int:
        return math.prod(axis.extent for axis in self.axes)

    @property
    def span(self) -> int:
        return self.items * self.registers

    @property
    def tiles(self) -> int:
        return covering(self.extent, self.span)


class Tiling(NamedTuple):
    """`width` work-items share each point's folds; `sides` go from fast to slow.

    Those work-items are neighbours, unless it `is_interleaved`: then neighbours have neighbouring
    points. If it `stages`, the first sides are the columns and rows, each of one axis.
    """

    sides: tuple[Side, ...]
    width: int = 1
    stages: bool = False
    is_interleaved: bool = False

    @property
    def tiles(self) -> int:
        return math.prod(side.tiles for side in self.sides)


def power_below(n: int) -> int:
    return 1 << max(n.bit_length() - 1, 0)


def _power_above(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def is_shared(loop: Loop) -> bool:
    """Whether a group takes on this fold together: it is long, and holds no other long one."""
    return loop.axis.extent >= MIN_SHARED_FOLD and not any(_shared_loops(loop.body))


def _shared_loops(block: Block) -> Iterator[Loop]:
    for loop in block:
        if isinstance(loop, Loop):
            yield from [loop] if is_shared(loop) else _shared_loops(loop.body)


def staged(loop: Loop, sides: Sequence[frozenset[Axis]]) -> tuple[list[Scalar], list[Load]]:
    """The largest parts of a fold that read memory and are alike along a side; and other loads."""
    bodies, reads, folds = [fold.body for fold in loop.folds], set[Scalar](), set[Scalar]()
    inner = {x.axis for x in walk(bodies) if isinstance(x, Fold)} - {loop.axis}
    for x in walk(bodies):
        if (isinstance(x, Load) and loop.axis in x.axes) or not reads.isdisjoint(x.operands):
            reads.add(x)
        if isinstance(x, Fold) or not folds.isdisjoint(x.operands):
            folds.add(x)

    def suits(x: Scalar) -> bool:
        is_alike = any(x.axes.isdisjoint(side) for side in sides)
        return is_alike and x not in folds and x.axes.isdisjoint(inner)

    def changes(x: Scalar) -> bool:
        return x in reads and loop.axis in x.axes

    reached = postorder(bodies, lambda x: x.operands if changes(x) and not suits(x) else ())
    reached = [x for x in reached if changes(x)]
    loads = [x for x in reached if isinstance(x, Load) and not suits(x)]
    return [x for x in reached if suits(x)], loads


def _middle(index: Index) -> dict[Axis, Index]:
    return {axis: fixed(axis.extent // 2) for axis in index.axes}


def runs_along(values: Sequence[Scalar], axis: Axis, others: Sequence[Axis]) -> bool:
    """Whether some load's addresses lie closer together along `axis` than along the others."""

    def step(index: Index, along: Axis) -> float:
        stride = index.stride(along)
        if stride is None and not index.sources:
            here = _middle(index)
            gap = index.substitute(here) - index.substitute(here | {along: here[along] - 1})
            stride = gap.offset
        return abs(stride or 0) or math.inf

    indices = [x.index for x in walk(values) if isinstance(x, Load)]
    return any(step(i, axis) < min([step(i, a) for a in others], default=math.inf) for i in indices)


def adjacent(stores: Sequence[Store]) -> list[list[Store]]:
    """Runs of stores that lie side by side for one point, and so apart for neighbouring points."""
    runs: list[list[Store]] = []
    places = [(store, store.index.substitute(_middle(store.index))) for store in stores]
    last: tuple = ()
    for store, place in sorted(places, key=lambda pair: (pair[0].buffer.weight, pair[1].offset)):
        is_plain = not store.combine and not place.terms
        if is_plain and last == (store.buffer, place.offset - 1):
            runs[-1].append(store)
        else:
            runs.append([store])
        last = (store.buffer, place.offset) if is_plain else ()
    return runs


def _staging(kernel: Kernel, loop: Loop, target: Target) -> Tiling | None:
    *others, column = axes_of(kernel.domain)
    choices = []
    for axes in [[column, row] for row in others[::-1]] or [[column]]:
        shared, loads = staged(loop, [frozenset([axis]) for axis in axes])
        alike = [sum(axis not in x.axes for x in shared) for axis in axes]
        if shared and not runs_along(loads, loop.axis, [column]):
            choices.append((all(alike), axes[-1].extent, axes, alike))
    if not choices:
        return None
    is_product, _, axes, alike = max(choices, key=lambda choice: choice[:2])
    rows = _power_above(axes[1].extent) if others else 1
    if not alike[0]:
        rows = min(rows, max(target.group_size // _WARP, 1))
    elif others:
        rows = min(rows, power_below(math.isqrt(target.group_size))) if is_product else 1
    columns = min(_power_above(column.extent), target.group_size // rows)
    if columns * math.prod(axis.extent for axis in axes[1:]) * 4 < target.group_size:
        return None
    items = [columns, target.group_size // columns] if others else [target.group_size]
    batch = Side(tuple(axis for axis in others if axis not in axes))
    most = min(
        _MAX_TOTALS // len(loop.folds),
        _MAX_FOLD_LENGTH // len(walk(loop.folds)),
        _MAX_LENGTH // len(walk(store.value for store in kernel.stores)),
    )
    options = [
        [Side((axis,), n, k) for k in (1, 2, 4) if k == 1 or (reuse and n * k < 2 * axis.extent)]
        for axis, n, reuse in zip(axes, items, alike)
    ]
    tilings = [
        Tiling((*sides, batch), stages=True)
        for sides in itertools.product(*options)
        if math.prod(side.registers for side in sides) <= max(most, 1)
    ]
    return min(tilings, key=lambda tiling: _duration(tiling, loop, target))


def _duration(tiling: Tiling, loop: Loop, target: Target) -> float:
    """For one step of the fold: a compute unit's tiles, by their arithmetic and their reads."""
    counts = [side.registers for side in tiling.sides[:-1]]
    arithmetic = sum(isinstance(x, Apply) for x in walk(loop.folds)) / len(loop.folds)
    return covering(tiling.tiles, target.cores) * (math.prod(counts) * arithmetic + 4 * sum(counts))


def is_scattered(kernel: Kernel) -> bool:
    """Whether it accumulates at places that vary, which takes a row for each work-item."""
    task = {task_axis(kernel.tasks)}
    stores = [store for store in kernel.stores if store.buffer in kernel.private]
    return any(store.index.axes - task or store.index.sources for store in stores)


def tile(kernel: Kernel, target: Target, is_compact: bool = False) -> Tiling | None:
    """None if each task is for a lone work-item. A compact tiling is for one group to run."""
    if is_scattered(kernel) or (kernel.operations < target.parallel_work and kernel.tasks == 1):
        return None
    axes, points = axes_of(kernel.domain), math.prod(kernel.domain)
    loops = _shared_loops(define([store.value for store in kernel.stores], frozenset(axes), set()))
    longest, width = max(loops, key=lambda loop: loop.axis.extent, default=None), 1
    is_interleaved = False
    if longest:
        if axes and (
            tiling := _staging(kernel, longest, target._replace(cores=1) if is_compact else target)
        ):
            return tiling
        steps, size = longest.axis.extent, target.group_size
        is_interleaved = points > 1 and not runs_along(longest.folds, longest.axis, axes[-1:])
        spare = size * (1 if is_compact else _RESIDENT_GROUPS * target.cores) // points
        if is_interleaved:
            width = min(spare, size // min(_power_above(points), _SECTOR))
        else:
            width = min(spare if is_compact else max(spare, _WARP), size)
        width = power_below(min(width, steps // _MIN_STEPS))
    if points * width == 1 and kernel.tasks == 1:
        return None
    return Tiling((Side(axes, target.group_size // width),), width, is_interleaved=is_interleaved)
