"""Regions: the places of an array that a read or a write touches, as an index map."""

import math
from typing import NamedTuple

import numpy as np

from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions import tables
from derivant.expressions.index import (
    ZERO,
    IndexMap,
    Shape,
    axes_of,
    compose,
    fixed,
    identity,
    ravel,
    unravel,
)

# Beyond this many boxes along one axis, a table is the better description.
_MOST_BOXES = 4

Point = tuple[int, ...]


class Region(NamedTuple):
    """For each point of `shape`, a place in some array."""

    places: IndexMap
    shape: Shape

    @staticmethod
    def whole(shape: Shape) -> Region:
        return Region(identity(shape), shape)

    @staticmethod
    def at(point: Point) -> Region:
        return Region(tuple(map(fixed, point)), ())

    @staticmethod
    def listed(coordinates: tuple[np.ndarray, ...]) -> Region:
        """From one array of coordinates for each dimension, all of one rank."""
        shape = np.broadcast_shapes(*[array.shape for array in coordinates])
        return Region(tuple(tables.tabulate(c, axes_of(shape)) for c in coordinates), shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_static(self) -> bool:
        return not any([entry.sources for entry in self.places])

    @property
    def is_affine(self) -> bool:
        return all([entry.is_affine for entry in self.places])

    @property
    def is_box(self) -> bool:
        """Whether it is made of slices: each of its axes runs along one dimension of its own."""
        axes = [atom for entry in self.places for atom, _ in entry.terms]
        simple = self.is_affine and all([len(entry.terms) < 2 for entry in self.places])
        return simple and len(axes) == len(set(axes)) == sum([n > 1 for n in self.shape])

    def part(self, inner: Region) -> Region:
        """The places of `inner`, which is a region of this one's own shape."""
        return Region(compose(self.places, self.shape, inner.places), inner.shape)

    def point(self, inner: Point) -> Point:
        """The place of one point of an affine region."""
        return tuple(
            [
                entry.offset + sum([(entry.stride(a) or 0) * inner[a.position] for a in entry.axes])
                for entry in self.places
            ]
        )

    def within(self, box: Region) -> Region:
        """The same places, all of which lie in `box`, in that box's own coordinates."""
        places = [ZERO] * len(box.shape)
        for own, entry in zip(self.places, box.places):
            for axis in entry.axes:
                step = entry.stride(axis) or 1
                places[axis.position] = (own - entry.offset) * (step // abs(step)) // abs(step)
        return Region(tuple(places), self.shape)

    def reshaped(self, old: Shape, new: Shape) -> Region:
        """The same places, once the array has gone from one shape to another."""
        return Region(unravel(ravel(self.places, old), new), self.shape)

    def flat(self, shape: Shape) -> np.ndarray:
        """The positions in the flattened array."""
        positions = tables.evaluate(ravel(self.places, shape), axes_of(self.shape))
        return np.broadcast_to(positions, self.shape)

    def of(self, array: np.ndarray) -> np.ndarray:
        """That part of a contiguous array: a view where the region is affine."""
        if not self.is_affine:
            return array.ravel()[self.flat(array.shape)]
        position = ravel(self.places, array.shape) * array.itemsize
        strides = [position.stride(axis) or 0 for axis in axes_of(self.shape)]
        return np.ndarray(self.shape, array.dtype, array.data, position.offset, strides)

    def gather(self, node: Node) -> Node:
        return build.gather(node, self.places, self.shape)

    def scatter(self, node: Node, shape: Shape) -> Node:
        return build.scatter(node, self.places, shape)


def _progressions(positions: np.ndarray) -> list[np.ndarray]:
    """The sorted positions as a few evenly spaced groups, or else as one group."""
    gaps = np.diff(positions)
    if (gaps == gaps[:1]).all():
        return [positions]
    if len(breaks := np.flatnonzero(gaps != 1)) < _MOST_BOXES:
        return np.split(positions, breaks + 1)
    for period in range(2, _MOST_BOXES):
        if (gaps[period:] == gaps[:-period]).all():
            return [positions[phase::period] for phase in range(period)]
    return [positions]


def _grids(mask: np.ndarray) -> list[tuple[np.ndarray, ...]] | None:
    """A few outer products of positions that make up the mask, if there are such."""
    if not mask.ndim:
        return [()]
    rows = mask.reshape(len(mask), -1)
    left, found = rows.any(axis=1), []
    for _ in range(_MOST_BOXES):
        first = int(left.argmax())
        alike = (rows == rows[first]).all(axis=1)
        if (inner := _grids(mask[first, ...])) is None:
            return None
        found += [(p, *rest) for p in _progressions(np.flatnonzero(alike)) for rest in inner]
        left &= ~alike
        if not left.any():
            return found
    return None


def cover(mask: np.ndarray) -> list[Region]:
    """Disjoint regions that make up the true places of `mask`: boxes wherever a few will do."""
    if not mask.any():
        return []
    if mask.all():
        return [Region.whole(mask.shape)]
    grids = _grids(mask)
    listed = [np.nonzero(mask)] if grids is None else [np.ix_(*grid) for grid in grids]
    return [Region.listed(coordinates) for coordinates in listed]
