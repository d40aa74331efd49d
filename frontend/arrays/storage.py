"""The memory behind a tensor, and the views of it.

A write is kept as a layer over the old value. A read takes what it needs from the layers, so a
loop of element reads and writes never forms the whole array. That is formed on demand, as a sum of
scatters: what still shows of each layer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from derivant.arrays.regions import Point, Region, cover
from derivant.computations import build, layout, routines
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions import tables
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import BOOL
from derivant.expressions.index import Shape, axes_of, ravel

# A larger array is never tabulated while tracing: it can only exist as a structure.
_LARGEST_TABULATED = 2**26
# A scattered write of this many elements at most is kept as single elements.
_FEW = 32


class Layer(NamedTuple):
    region: Region
    value: Node


_values: WeakKeyDictionary[Node, np.ndarray] = WeakKeyDictionary()


def _element(node: Node, point: Point) -> Node:
    if node.is_static and node.size <= _LARGEST_TABULATED and node.number is None:
        if node not in _values:
            _values[node] = evaluate(node)
        return node.literal(_values[node][point], node.dtype)
    return Region.at(point).gather(node)


def _last_writes(layer: Layer, shape: Shape) -> Layer:
    """The layer without the writes that a later one of its own replaces."""
    region, value = layer
    if region.is_static:
        shows = routines.is_last(region.flat(shape).ravel())
        if shows.all():
            return layer
        kept = Region.listed(np.nonzero(shows.reshape(region.shape)))
        return Layer(region.part(kept), kept.gather(value))
    looked_up = [entry for entry in region.places if entry.sources]
    if not any(entry.axes for entry in looked_up):
        return layer
    positions = build.coordinate(ravel(region.places, shape), region.shape)
    last = routines.last_occurrences(layout.reshape(positions, (region.size,)))
    nothing = value.literal(0, value.dtype)
    return Layer(region, build.apply(fn.where, layout.reshape(last, region.shape), value, nothing))


class Storage:
    """An array's value, as the base and the layers that were written over it, oldest first."""

    def __init__(self, node: Node) -> None:
        self.shape, self.dtype = node.shape, node.dtype
        self._restart(node)

    @staticmethod
    def tiled(shape: Shape, dtype: np.dtype, tiles: Sequence[Layer]) -> Storage:
        """An array made of boxes that do not overlap."""
        storage = Storage(build.zeros(shape, dtype))
        storage._layers += [tile for tile in tiles if tile.value.size]
        storage._node, storage._tiles = None, len(storage._layers)
        return storage

    def _restart(self, node: Node) -> None:
        self._layers = [Layer(Region.whole(self.shape), node)]
        self._node: Node | None = node
        # Which layer shows at each place, for the first `_painted` layers.
        self._owners: np.ndarray | None = None
        self._painted = self._tiles = 1

    def _paint(self) -> np.ndarray:
        if self._owners is None:
            self._owners = np.zeros(self.shape, np.int32)
        for number in range(self._painted, len(self._layers)):
            region = self._layers[number].region
            if not region.shape:
                self._owners[tuple([entry.offset for entry in region.places])] = number
            elif region.is_affine:
                region.of(self._owners)[...] = number
            else:
                self._owners.ravel()[region.flat(self.shape)] = number
        self._painted = len(self._layers)
        return self._owners

    @property
    def is_plain(self) -> bool:
        """Whether its whole value is at hand, with no layers to read from instead."""
        return len(self._layers) == 1

    @property
    def _is_vast(self) -> bool:
        return self._layers[0].value.size > _LARGEST_TABULATED

    @property
    def node(self) -> Node:
        if self._node is None:
            pieces = [region.scatter(value, self.shape) for region, value in self._showing()]
            self._node = build.add_all(pieces or [build.zeros(self.shape, self.dtype)])
        return self._node

    def _showing(self) -> list[Layer]:
        if self._tiles == len(self._layers):
            return self._layers
        owners, pieces = self._paint(), []
        counts = np.bincount(owners.ravel(), minlength=len(self._layers)).tolist()
        for number, (region, value) in enumerate(self._layers):
            if counts[number] == value.size:
                pieces.append(Layer(region, value))
            elif counts[number] and value.number != 0:
                parts = cover(region.of(owners) == number)
                pieces += [Layer(region.part(part), part.gather(value)) for part in parts]
        return pieces

    def read_point(self, point: Point) -> Node:
        if len(self._layers) == 1 or self._is_vast:
            return _element(self.node, point)
        number = self._paint()[point]
        region, value = self._layers[number]
        if not region.shape:
            return value
        return self.read(Region.at(point)) if number else _element(value, point)

    def read(self, region: Region) -> Node:
        size = self._layers[0].value.size
        layered = len(self._layers) > 1 and not self._is_vast
        if not (layered and 0 < region.size < size and region.is_static):
            return region.gather(self.node)
        owners = region.of(self._paint())
        numbers = [int(owners.min())]
        if numbers[0] != owners.max():
            numbers = np.unique(owners).tolist() if 4 * region.size <= size else []
        if not 0 < len(numbers) <= _FEW or not all(self._layers[k].region.is_box for k in numbers):
            return region.gather(self.node)
        pieces = []
        for number in numbers:
            box, value = self._layers[number]
            for part in cover(owners == number):
                pieces.append(part.scatter(_part_of(value, box, region.part(part)), region.shape))
        return build.add_all(pieces)

    def write_point(self, point: Point, value: Node) -> None:
        self._add(Layer(Region.at(point), value))

    def write(self, region: Region, value: Node) -> None:
        if not region.size:
            return
        if region.is_box:
            self._add(Layer(region, value))
        elif region.size <= _FEW and region.is_static:
            points = zip(*np.unravel_index(region.flat(self.shape).ravel(), self.shape))
            for point, inner in zip(points, np.ndindex(region.shape)):
                self.write_point(point, _element(value, inner))
        else:
            self._add(_last_writes(Layer(region, value), self.shape))

    def _add(self, layer: Layer) -> None:
        region, value = layer
        if self._is_vast or not region.is_static:
            written, old = region.scatter(value, self.shape), self.node
            if old.number != 0:
                hit = region.scatter(build.full(region.shape, True, BOOL), self.shape)
                written = build.apply(fn.where, hit, written, old)
            self._restart(written)
        elif value.size == self._layers[0].value.size:
            self._restart(region.scatter(value, self.shape))
        else:
            if self._node is not None and len(self._layers) > 1:
                self._restart(self._node)
            self._layers.append(layer)
            self._node = None


def _part_of(value: Node, box: Region, region: Region) -> Node:
    """What was written to `box`, at a region inside it."""
    return value if region == box else _inside(region, box).gather(value)


def _inside(region: Region, box: Region) -> Region:
    if region.is_affine:
        return region.within(box)
    # A table's bounds may reach outside the box, though its entries here do not.
    axes = axes_of(region.shape)
    return Region.listed(
        tuple(tables.evaluate(entry, axes) for entry in region.within(box).places)
    )._replace(shape=region.shape)


class Window:
    """An affine region of another array."""

    def __init__(self, parent: Place, region: Region, is_writeable: bool = True) -> None:
        if isinstance(parent, Window):
            region, is_writeable = parent.region.part(region), is_writeable and parent.is_writeable
            parent = parent.parent
        self.parent: Storage | Reshaped = parent
        self.region: Region = region
        self.shape = region.shape
        self.is_writeable: bool = is_writeable

    @property
    def node(self) -> Node:
        return self.parent.read(self.region)

    def read_point(self, point: Point) -> Node:
        return self.parent.read_point(self.region.point(point))

    def read(self, region: Region) -> Node:
        return self.parent.read(self.region.part(region))

    def write_point(self, point: Point, value: Node) -> None:
        self._writeable_parent().write_point(self.region.point(point), value)

    def write(self, region: Region, value: Node) -> None:
        self._writeable_parent().write(self.region.part(region), value)

    def _writeable_parent(self) -> Storage | Reshaped:
        if not self.is_writeable:
            raise DerivantError("This view is read-only, as it is in NumPy.", "Write to a .copy().")
        return self.parent


class Reshaped:
    """Another array in a different shape."""

    def __init__(self, parent: Place, shape: Shape) -> None:
        self.parent: Storage | Window = parent.parent if isinstance(parent, Reshaped) else parent
        self.shape = shape
        self._last: tuple[Node, Node] | None = None

    @property
    def node(self) -> Node:
        whole = self.parent.node
        if self._last is None or self._last[0] is not whole:
            self._last = whole, layout.reshape(whole, self.shape)
        return self._last[1]

    def _in_parent(self, point: Point) -> Point:
        flat, place = 0, []
        for position, extent in zip(point, self.shape):
            flat = flat * extent + position
        for extent in self.parent.shape[::-1]:
            flat, position = divmod(flat, extent)
            place.append(position)
        return tuple(place[::-1])

    def _as_small_part(self, region: Region) -> Region | None:
        """The region in the parent, if it is the kind of part that loops go over."""
        if not region.size or 4 * region.size > math.prod(self.shape):
            return None
        outer = region.reshaped(self.shape, self.parent.shape)
        return outer if outer.is_box or outer.size <= _FEW else None

    def read_point(self, point: Point) -> Node:
        return self.parent.read_point(self._in_parent(point))

    def read(self, region: Region) -> Node:
        outer = None if self.is_plain else self._as_small_part(region)
        return self.parent.read(outer) if outer else region.gather(self.node)

    def write_point(self, point: Point, value: Node) -> None:
        self.parent.write_point(self._in_parent(point), value)

    def write(self, region: Region, value: Node) -> None:
        if outer := self._as_small_part(region):
            return self.parent.write(outer, value)
        # In this shape the rest is a few boxes, where in the parent's it would be a table.
        own = Storage(self.node)
        own.write(region, value)
        whole = layout.reshape(own.node, self.parent.shape)
        self.parent.write(Region.whole(whole.shape), whole)
        self._last = self.parent.node, own.node

    @property
    def is_plain(self) -> bool:
        parent = self.parent
        return (parent.parent if isinstance(parent, Window) else parent).is_plain


Place = Storage | Window | Reshaped


def reshapes_in_place(place: Place, shape: Shape, contiguous: bool) -> bool:
    """Whether NumPy would give a view of that shape. `ravel` wants it contiguous too."""
    if not isinstance(place, Window) or 0 in shape:
        return True
    region = place.region.part(Region.whole(shape).reshaped(shape, place.shape))
    position = ravel(region.places, place.parent.shape)
    return position.is_affine and not (contiguous and any(k != 1 for _, k in position.terms))
