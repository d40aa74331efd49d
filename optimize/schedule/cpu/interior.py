"""Finding the box of a kernel's domain in which no boundary is in reach.

There, wrap-arounds, clamps, guards and tables of CSR slots all become affine.
"""

import math
from collections.abc import Sequence

import numpy as np

from derivant.expressions.index import (
    Axis,
    Compound,
    Index,
    Lookup,
    Shape,
    axes_of,
    fixed,
    in_order,
)
from derivant.expressions.interning import Data
from derivant.expressions.scalar import IsZero, reindex, walk
from derivant.expressions.tables import evaluate, tabulate
from derivant.optimize.schedule.kernel import Interior, Store, indices

_MIN_POINTS = 64
# A boundary runs as scalar code, so it may take no more than this share of an axis on each side.
_THINNESS = 8

Box = dict[Axis, range]


def _thick_run(holds: np.ndarray) -> range | None:
    """The stretch of true values around the middle, if it leaves only thin edges."""
    failing, middle = np.flatnonzero(~holds), len(holds) // 2
    start, stop = (
        failing[failing <= middle].max(initial=-1) + 1,
        failing[failing >= middle].min(initial=len(holds)),
    )
    return range(start, stop) if max(start, len(holds) - stop) <= len(holds) // _THINNESS else None


def _regular_box(values: np.ndarray, axes: Sequence[Axis]) -> Box | None:
    """A thick box in which the values are affine."""
    middle, box = [axis.extent // 2 for axis in axes], {}
    for k, axis in enumerate(axes):
        line = values[(*middle[:k], slice(None), *middle[k + 1 :])]  # type: ignore[index]
        slope = line[middle[k]] - line[middle[k] - 1]
        run = _thick_run(line == line[middle[k]] + slope * (np.arange(axis.extent) - middle[k]))
        if run is None:
            return None
        box[axis] = run
    inside = values[tuple(slice(run.start, run.stop) for run in box.values())]
    return box if tabulate(inside, axes_of(inside.shape)).is_affine else None


def _is_known(index: Index, axes: Sequence[Axis]) -> bool:
    """Whether it can be listed over the kernel's own axes."""
    return bool(index.axes) and index.axes <= set(axes) and not index.sources


def _looks_affine(index: Index) -> bool:
    """A glance at a few points around the middle, which spares listing a long irregular table."""
    middle = {axis: fixed(axis.extent // 2) for axis in index.axes}
    for axis in index.axes:
        steps = [k for k in (-1, 0, 1, axis.extent // 4) if axis.extent // 2 + k < axis.extent]
        values = [index.substitute(middle | {axis: middle[axis] + k}).offset for k in steps]
        if any(v != values[1] + k * (values[1] - values[0]) for k, v in zip(steps, values)):
            return False
    return True


def _boxes(axes: Sequence[Axis], stores: Sequence[Store]) -> list[Box]:
    boxes: list[Box | None] = []
    for atom in dict.fromkeys(atom for index in indices(stores) for atom in index.compounds):
        index, own = Index(0, ((atom, 1),)), in_order(atom.axes)
        is_simple = len(own) == 1 or isinstance(atom, Lookup)
        if is_simple and _is_known(index, axes) and _looks_affine(index):
            boxes.append(_regular_box(evaluate(index, own), own))
    for guard in walk(store.value for store in stores):
        if isinstance(guard, IsZero) and len(guard.axes) == 1 and _is_known(guard.index, axes):
            (axis,) = guard.axes
            holds = evaluate(guard.index, [axis]) == 0
            run = _thick_run(holds == holds[axis.extent // 2])
            boxes.append({axis: run} if run else None)
    return [box for box in boxes if box]


def find_interior(domain: Shape, stores: Sequence[Store]) -> Interior | None:
    if math.prod(domain) < _MIN_POINTS or any(store.within for store in stores):
        return None
    axes = axes_of(domain)
    boxes = _boxes(axes, stores)
    corner = tuple(int(max([box[a].start for box in boxes if a in box], default=0)) for a in axes)
    stops = [int(min([box[a].stop for box in boxes if a in box], default=a.extent)) for a in axes]
    inner = tuple(stop - start for start, stop in zip(corner, stops))
    if inner == domain:
        return None
    inner_axes = axes_of(inner)
    shift = {axis: own.index + start for axis, own, start in zip(axes, inner_axes, corner)}
    straightened: dict[Index, Index] = {}

    def straighten(atom: Compound, argument: Index) -> Index:
        index = atom.of(argument)
        if index not in straightened:
            straightened[index] = index
            is_table = isinstance(atom, Lookup) and isinstance(atom.source, Data)
            if is_table and _is_known(index, inner_axes) and _looks_affine(index):
                own = in_order(index.axes)
                formula = tabulate(evaluate(index, own), own)
                straightened[index] = formula if formula.is_affine else index
        return straightened[index]

    def change(index: Index) -> Index:
        return index.substitute(shift).rewrite(straighten)

    values = reindex([store.value for store in stores], change)
    simpler = [s._replace(index=change(s.index), value=value) for s, value in zip(stores, values)]
    return Interior(corner, inner, simpler)
