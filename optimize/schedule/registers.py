"""Matrix products on a CPU as ordinary kernels, with a tile of the result held in registers.

Unlike a BLAS call, such a kernel reads strided operands in place, runs on the threads that the
other kernels use, and can sit inside a compiled loop.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Gather, Node, Reduction
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.index import (
    Index,
    Shape,
    axes_of,
    clamp,
    compose,
    fixed,
    identity,
    ravel,
    unravel,
)
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule.assembly import Assembly, Piece, pieces_of
from derivant.optimize.schedule.kernel import Target

_MAX_ROWS = 12
# Moving an element to another layout takes as long as this many multiply-adds.
_COPY_COST = 128
# The part of the vector operand that a row of tiles shares should stay in the second-level cache.
_PANEL_BYTES = 2**19
_MAX_SLAB_BYTES = 2**24
# Rows further apart than this fall into few cache sets, and defeat the prefetcher.
_MAX_STRIDE_BYTES = 512


class Tile(NamedTuple):
    """`rows` values of one factor, times `width` values of the other in vector lanes."""

    row_axis: int
    rows: int
    lane_axis: int
    width: int
    # The share of the processor's peak that it should reach.
    efficiency: float


def _count(extent: int, step: int) -> int:
    return -(-extent // step)


def strides_in_memory(factor: Node) -> list[int]:
    """How far apart its elements lie in the array that it gathers from."""
    base: Node = factor
    point = identity(factor.shape)
    while isinstance(base, Gather):
        point = compose(base.index, base.shape, point)
        base = base.source
    steps = map(ravel(point, base.shape).stride, axes_of(factor.shape))
    return [base.size if step is None else abs(step) for step in steps]


def _best_tile(node: Reduction, lanes: int, registers: int) -> Tile | None:
    shape, depth, tiles = node.source.shape, node.source.size // node.size, []
    last = max([k for k, n in enumerate(shape) if k not in node.axes and n >= lanes], default=0)
    for a, b in itertools.permutations(node.source.operands):
        assert isinstance(a, Gather) and isinstance(b, Gather)
        for i, j in itertools.product(sorted(a.read - b.read), sorted(b.read - a.read)):
            # Turning the result or the vector operand costs a pass over it.
            reuse = math.prod(shape[k] for k in a.read - b.read)
            turning = _COPY_COST * ((j != last) / depth + (strides_in_memory(b)[j] != 1) / reuse)
            for vectors in range(1, min(4, shape[j] // lanes) + 1):
                most = min(_MAX_ROWS, shape[i], (registers - vectors - 2) // vectors)
                for rows in range((most + 1) // 2, most + 1):
                    width, products = vectors * lanes, rows * vectors
                    padded = _count(shape[i], rows) * rows * _count(shape[j], width) * width
                    busy = products / max(8, products + (rows + 3 * vectors) / 4)
                    efficiency = shape[i] * shape[j] / padded * busy / (1 + turning)
                    tiles.append(Tile(i, rows, j, width, efficiency))
    return max(tiles, key=lambda tile: tile.efficiency, default=None)


def tile_start(number: Index, step: int, extent: int) -> Index:
    """Where a tile starts. The last one ends at the edge, and may overlap the one before."""
    return clamp(number * step, extent - step + 1)


def _packed(factor: Node, axis: int, step: int, summed: Shape) -> tuple[Node, list[int]]:
    """A copy in the order that tiles read it, and which of the factor's axes lead in it."""
    kept = [k for k in sorted(build.varying(factor)) if k not in summed]
    order = kept + list(summed)
    extents = [_count(n, step) if k == axis else n for k, n in enumerate(factor.shape)]
    shape = (*[extents[k] for k in order], step)
    places = dict(zip(order, identity(shape)))
    places[axis] = tile_start(places[axis], step, factor.shape[axis]) + identity(shape)[-1]
    copy = build.gather(factor, tuple(places.get(k, fixed(0)) for k in range(factor.ndim)), shape)
    pieces = pieces_of(copy, ravel(identity(shape), shape))
    return Assembly(tuple(pieces), (), False, (), shape), order


class TileSum(Reduction):
    """A tile's sum of products, which accumulates in its own precision as BLAS does."""


class Tiles(Assembly):
    """Its pieces fill the registers, so they have a kernel to themselves."""


class _Tiling:
    """The tiles of a product, numbered so that those which share a panel follow each other.

    The first summed axis is cut into slabs, each with a result of its own, so that a panel fits
    the cache. Of a symmetric result, only tiles that reach the upper triangle are numbered.
    """

    def __init__(self, node: Reduction, tile: Tile, is_symmetric: bool) -> None:
        self.node, self.shape = node, node.source.shape
        self.steps = {tile.row_axis: tile.rows, tile.lane_axis: tile.width}
        self.kept = [k for k in range(node.source.ndim) if k not in node.axes]
        self.counts = {k: _count(self.shape[k], self.steps.get(k, 1)) for k in self.kept}
        panel_bytes = node.source.size // node.size * tile.width * node.dtype.itemsize
        affordable = max(1, _MAX_SLAB_BYTES // (node.size * node.dtype.itemsize))
        extent = self.shape[node.axes[0]]
        least = min(_count(panel_bytes, _PANEL_BYTES), affordable, extent)
        self.slabs = min(range(least, min(2 * least, extent + 1)), key=lambda k: extent % k)
        self.depths = (extent // self.slabs, *[self.shape[k] for k in node.axes[1:]])
        # The tiles along the two tiled axes, as lists where only some pairs are needed.
        self.pairs = None
        if is_symmetric:
            first, last = (
                np.minimum(np.arange(self.counts[k]) * step, self.shape[k] - step)
                for k, step in self.steps.items()
            )
            self.pairs = np.nonzero(first < last[:, None] + tile.width)
        outer = [k for k in self.kept if k not in self.steps]
        self.factors = sorted(
            node.source.operands, key=lambda x: tile.lane_axis in build.varying(x)
        )
        shared = [k for k in outer if k in build.varying(self.factors[1])]
        self.order = [
            *shared,
            tile.lane_axis,
            *[k for k in outer if k not in shared],
            tile.row_axis,
        ]
        self.grid = (self.slabs, *[self.counts[k] for k in self.order])
        if self.pairs:
            self.grid = (*self.grid[:-2], len(self.pairs[0]))

    def corner(self, number: Index) -> tuple[Index, dict[int, Index]]:
        """A tile's slab, and its number along each axis of the result."""
        slab, *tiles = unravel(number, self.grid)
        if self.pairs:
            listed, pair = axes_of(self.grid[-1:]), tiles.pop()
            tiles += [tabulate(own, listed).substitute({listed[0]: pair}) for own in self.pairs]
        return slab, dict(zip(self.order, tiles))

    def start(self, corner: dict[int, Index], axis: int) -> Index:
        return tile_start(corner[axis], self.steps[axis], self.shape[axis])

    def sums(self) -> Node:
        """The result, by tile and by row and column in it."""
        node, domain = self.node, (math.prod(self.grid), *self.steps.values(), *self.depths)
        number, row, column, *inner = identity(domain)
        slab, at = self.corner(number)
        at |= zip(node.axes, [inner[0] + slab * self.depths[0], *inner[1:]])
        reads = []
        for factor, axis, within in zip(self.factors, self.steps, (row, column)):
            strides = strides_in_memory(factor)
            along = min(strides[k] for k in node.axes) * node.dtype.itemsize
            reuse = math.prod(self.counts[k] for k in self.kept if k not in build.varying(factor))
            is_spread = along > _MAX_STRIDE_BYTES and (
                along % 512 == 0 or math.prod(self.depths) > 128
            )
            if (within is column and strides[axis] != 1) or (is_spread and reuse >= 4):
                copy, leading = _packed(factor, axis, self.steps[axis], node.axes)
                reads.append(build.gather(copy, (*[at[k] for k in leading], within), domain))
            else:
                point = at | {axis: self.start(at, axis) + within}
                reads.append(
                    build.gather(factor, tuple(map(point.__getitem__, range(factor.ndim))), domain)
                )
        return TileSum((build.apply(fn.multiply, *reads),), fn.add, tuple(range(3, len(domain))))

    def rest(self) -> Node:
        """The terms that the slabs leave over."""
        corner, shape, axis = [0] * len(self.shape), list(self.shape), self.node.axes[0]
        corner[axis] = self.slabs * self.depths[0]
        shape[axis] -= corner[axis]
        parts = [layout.block(factor, corner, tuple(shape)) for factor in self.factors]
        return build.total(build.apply(fn.multiply, *parts), self.node.axes)


def by_registers(node: Reduction, target: Target, is_symmetric: bool = False) -> Node | None:
    """The product of two gathers, summed over axes that both read, as a tiled kernel.

    A result that `is_symmetric` is a stack of matrices, whose other axes both gathers read.
    """
    lanes = target.lanes * 8 // node.dtype.itemsize
    tile = _best_tile(node, lanes, target.registers)
    if tile is None:
        return None
    tiling, i, j = _Tiling(node, tile, is_symmetric), tile.row_axis, tile.lane_axis
    sums, order = (
        tiling.sums(),
        sorted(tiling.kept, key=lambda k: (k == j, tiling.shape[k] >= lanes)),
    )
    stored = (tiling.slabs, *[tiling.shape[k] for k in order])
    loops = (sums.shape[0], lanes)[sums.shape[0] == 1 :]
    number, lane = (fixed(0), *identity(loops))[-2:]
    slab, corner = tiling.corner(number)
    pieces = []
    for row, first in itertools.product(range(tile.rows), range(0, tile.width, lanes)):
        place = corner | {
            i: tiling.start(corner, i) + row,
            j: tiling.start(corner, j) + lane + first,
        }
        flat = ravel([slab, *[place[k] for k in order]], stored)
        pieces.append(Piece(sums, loops, (number, fixed(row), lane + first), flat))
    result = build.total(Tiles(tuple(pieces), (), False, (), stored), [0])
    if is_symmetric:
        *batch, rows, columns = identity(result.shape)
        below = Formula(build.coordinate(rows - columns, result.shape)) > 0
        mirrored = build.gather(result, (*batch, columns, rows), result.shape)
        result = build.apply(fn.where, below.expression, mirrored, result)
    result = build.spread(result, [tiling.kept.index(k) for k in order], node.shape)
    return build.add_all([result, tiling.rest()])
