"""Views: arrays that read and write another array's storage."""

import math

from derivant.arrays.regions import Point, Region
from derivant.arrays.storage import FEW, Storage
from derivant.computations import layout
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import Shape, axes_of

# In an array of this size at most, tables cost next to nothing.
_SMALL = 4096


def _storage_of(place: Place) -> Storage:
    return place if isinstance(place, Storage) else place.storage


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
        self.storage: Storage = _storage_of(parent)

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
    """Another array in a different shape.

    A write is made in this shape, because a block of a grid is a slice here but would need an index
    table in a flat parent. That rebuilds the whole array, so many small writes in a row go to the
    parent instead.
    """

    def __init__(self, parent: Place, shape: Shape) -> None:
        self.parent: Storage | Window = parent.parent if isinstance(parent, Reshaped) else parent
        self.shape, self.size = shape, math.prod(shape)
        self.storage: Storage = _storage_of(parent)
        self._last: tuple[Node, Node] | None = None

    @property
    def node(self) -> Node:
        whole = self.parent.node
        if self._last is None or self._last[0] is not whole:
            self._last = whole, layout.reshape(whole, self.shape)
        return self._last[1]

    @property
    def _is_in_loop(self) -> bool:
        return self.size <= _SMALL or self.storage.small_writes > FEW

    def _in_parent(self, point: Point) -> Point:
        flat, place = 0, []
        for position, extent in zip(point, self.shape):
            flat = flat * extent + position
        for extent in self.parent.shape[::-1]:
            flat, position = divmod(flat, extent)
            place.append(position)
        return tuple(place[::-1])

    def _is_small(self, region: Region) -> bool:
        return 0 < 4 * region.size <= self.size

    def _for_parent(self, region: Region) -> Region | None:
        if not (self._is_in_loop and self._is_small(region)):
            return None
        outer = region.reshaped(self.shape, self.parent.shape)
        return outer if outer.is_box or outer.size <= FEW else None

    def read_point(self, point: Point) -> Node:
        return self.parent.read_point(self._in_parent(point))

    def read(self, region: Region) -> Node:
        outer = None if self.storage.is_plain else self._for_parent(region)
        return self.parent.read(outer) if outer else region.gather(self.node)

    def write_point(self, point: Point, value: Node) -> None:
        if self._is_in_loop:
            self.parent.write_point(self._in_parent(point), value)
        else:
            self.write(Region.at(point), value)

    def write(self, region: Region, value: Node) -> None:
        self.storage.small_writes = self.storage.small_writes + 1 if self._is_small(region) else 0
        if outer := self._for_parent(region):
            return self.parent.write(outer, value)
        own = Storage(self.node)
        own.write(region, value)
        whole = layout.reshape(own.node, self.parent.shape)
        self.parent.write(Region.whole(whole.shape), whole)
        self._last = self.parent.node, own.node


Place = Storage | Window | Reshaped


def _strides_in(shape: Shape, parent: Place) -> list[int] | None:
    """The strides of `parent` in another shape, unless that takes a copy."""
    old = [(n, stride) for n, stride in zip(parent.shape, strides_of(parent)) if n != 1]
    strides, left, step = [], 1, 1
    for extent in shape[::-1]:
        if left == 1 and extent != 1:
            left, step = old.pop()
        while left % extent:
            outer, stride = old.pop()
            if stride != left * step:
                return None
            left *= outer
        strides.append(step)
        left, step = left // extent, step * extent
    return strides[::-1]


def strides_of(place: Place) -> list[int]:
    """NumPy's strides, in elements."""
    if isinstance(place, Window):
        outer = list(zip(place.region.places, strides_of(place.parent)))
        return [
            sum([(entry.stride(axis) or 0) * stride for entry, stride in outer])
            for axis in axes_of(place.shape)
        ]
    if (
        isinstance(place, Reshaped)
        and place.size
        and (own := _strides_in(place.shape, place.parent))
    ):
        return own
    return [math.prod(place.shape[k + 1 :]) for k in range(len(place.shape))]


def reshapes_in_place(place: Place, shape: Shape, contiguous: bool) -> bool:
    """Whether NumPy would give a view of that shape. `ravel` wants it contiguous too."""
    if isinstance(place, Storage) or math.prod(shape) < 2:
        return True
    strides = _strides_in(shape, place)
    return strides is not None and not (contiguous and strides != [1])
