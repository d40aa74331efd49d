"""NumPy's indexing: from what stands between the brackets to a region."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from derivant.arrays.records import INDICES
from derivant.arrays.regions import Point, Region
from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions import tables
from derivant.expressions.formula import INDEX
from derivant.expressions.index import ZERO, Axis, Index, Shape, axes_of, fixed, lookup, ravel

# One of: None, Ellipsis, a slice, an int, an array, or a node whose value comes at run time.
Entry = Any


def _out_of_range(index: int, axis: int, extent: int) -> IndexError:
    return IndexError(f"index {index} is out of bounds for axis {axis} with size {extent}")


def as_point(key: Any, shape: Shape) -> Point | None:
    """The element that the key names, if it is a plain integer for each axis."""
    key = key if type(key) is tuple else (key,)
    if len(key) != len(shape):
        return None
    point: list[int] = []
    for index, extent in zip(key, shape):
        if not (type(index) is int or isinstance(index, np.integer)):
            return None
        if not -extent <= index < extent:
            raise _out_of_range(int(index), len(point), extent)
        point.append(int(index) % extent)
    return tuple(point)


def is_array(entry: Entry) -> bool:
    return isinstance(entry, np.ndarray | Node)


def is_mask(entry: Entry) -> bool:
    return is_array(entry) and entry.dtype.kind == "b"


def dimensions_used(entry: Entry) -> int:
    return entry.ndim if is_mask(entry) else int(entry is not None and entry is not Ellipsis)


def spelled_out(key: Sequence[Entry], ndim: int) -> list[Entry]:
    """The key with an entry for every dimension. An ellipsis stays, as a mere separator."""
    missing = ndim - sum(map(dimensions_used, key))
    if missing < 0:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, "
            f"but {ndim - missing} were indexed"
        )
    dots = [position for position, entry in enumerate(key) if entry is Ellipsis]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    gap = dots[0] if dots else len(key)
    return [*key[:gap], *[slice(None)] * missing, *key[gap:]]


def check_mask(mask: Entry, extents: Shape) -> None:
    if mask.shape != extents:
        raise IndexError(f"a boolean index of shape {mask.shape} does not match axes of {extents}")


def _looked_up(entry: Entry, axis: int, extent: int, axes: Sequence[Axis]) -> Index:
    """An integer array's entries, over the axes that it is broadcast to."""
    axes = axes[len(axes) - entry.ndim :]
    if isinstance(entry, Node):
        if not extent:
            raise IndexError(f"cannot index axis {axis}, which has size 0")
        safe = build.apply(fn.wrap_index, build.cast(entry, INDEX), entry.literal(extent, INDEX))
        INDICES.add([safe])
        places = [ZERO if n == 1 else a.index for n, a in zip(entry.shape, axes)]
        return lookup(safe, ravel(places, entry.shape), extent)
    low, high = int(entry.min()), int(entry.max())
    if low < -extent or high >= extent:
        raise _out_of_range(high if high >= extent else low, axis, extent)
    entry = entry.astype(np.int64, copy=False)
    return tables.tabulate(entry % extent if low < 0 else entry, axes)


def select(key: Sequence[Entry], shape: Shape) -> Region:
    """The region of an array of that shape that the key picks."""
    key = spelled_out(key, len(shape))
    is_advanced = any(map(is_array, key))
    # What each dimension is indexed by, and the result's axes other than those of index arrays.
    arrays: dict[int, Entry] = {}
    places: dict[int, Index] = {}
    kept: list[tuple[int | None, range]] = []
    array_entries: list[int] = []
    array_shapes, start, axis = [], 0, 0
    for position, entry in enumerate(key):
        if entry is None:
            kept.append((None, range(1)))
        elif isinstance(entry, slice):
            kept.append((axis, range(*entry.indices(shape[axis]))))
        elif entry is not Ellipsis and is_advanced:
            start = start if array_entries else len(kept)
            array_entries.append(position)
            if is_mask(entry):
                check_mask(entry, shape[axis : axis + entry.ndim])
                array_shapes.append((np.count_nonzero(entry),))
                arrays |= enumerate(np.nonzero(entry) if entry.ndim else (), axis)
            else:
                arrays[axis] = entry if is_array(entry) else np.asarray(entry)
                array_shapes.append(arrays[axis].shape)
        elif entry is not Ellipsis:
            if not -shape[axis] <= entry < shape[axis]:
                raise _out_of_range(entry, axis, shape[axis])
            places[axis] = fixed(operator.index(entry) % shape[axis])
        axis += dimensions_used(entry)

    common: Shape = ()
    if is_advanced:
        try:
            common = np.broadcast_shapes(*array_shapes)
        except ValueError:
            raise IndexError(f"index arrays of shapes {array_shapes} do not broadcast") from None
        if array_entries[-1] - array_entries[0] >= len(array_entries):
            start = 0
    lengths = [len(steps) for _, steps in kept]
    result = (*lengths[:start], *common, *lengths[start:])
    axes = axes_of(result)
    for (source, steps), along in zip(kept, axes[:start] + axes[start + len(common) :]):
        if source is not None:
            places[source] = along.index * steps.step + steps.start
    for source, entry in arrays.items():
        along_arrays = axes[start : start + len(common)]
        empty = 0 in common
        places[source] = ZERO if empty else _looked_up(entry, source, shape[source], along_arrays)
    return Region(tuple(places[axis] for axis in range(len(shape))), result)
