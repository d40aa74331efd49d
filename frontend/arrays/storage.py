"""The memory behind a tensor.

A write is kept as a layer over the old value. A read takes what it needs from the layers, so a
loop of element reads and writes never forms the whole array. That is formed on demand, as a sum of
scatters: what still shows of each layer.
"""

import copy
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
from derivant.expressions.formula import BOOL
from derivant.expressions.index import Shape, axes_of, ravel

# A larger array, such as a vast identity, stays a formula: its elements are never stored.
_LARGEST_TABULATED = 2**26
# A scattered write of this many elements at most is kept as single elements.
FEW = 32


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
        # How many writes in a row went to small parts of it through a reshape.
        self.small_writes = 0
        self._restart(node)

    @staticmethod
    def tiled(shape: Shape, dtype: np.dtype, tiles: Sequence[Layer]) -> Storage:
        """An array made of boxes that do not overlap."""
        storage = Storage(build.zeros(shape, dtype))
        storage._layers += [tile for tile in tiles if tile.value.size]
        storage._node, storage._tiles = None, len(storage._layers)
        return storage

    def copy(self) -> Storage:
        """With the same layers, so that a loop of copies and writes never forms the array."""
        twin = copy.copy(self)
        twin._layers = self._layers.copy()
        twin._owners = None if self._owners is None else self._owners.copy()
        return twin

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
        """Whether it is one node, with no writes layered over it."""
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
        if not 0 < len(numbers) <= FEW or not all(self._layers[k].region.is_box for k in numbers):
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
        elif region.size <= FEW and region.is_static:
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
