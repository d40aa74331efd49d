"""Matrix products on a CPU as ordinary kernels, with a tile of the result held in registers.

Unlike a BLAS call, such a kernel reads strided operands in place, runs on the threads that the
other kernels use, and can sit inside a compiled loop.
"""

import math

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Node, Reduction
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.index import (
    Index,
    Shape,
    axes_of,
    clamp,
    covering,
    fixed,
    identity,
    ravel,
    unravel,
)
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule.assembly import (
    Assembly,
    PartialTiles,
    Piece,
    Tiles,
    TileSum,
    pieces_of,
)
from derivant.optimize.schedule.cpu.factors import distinct_size, scaled_in_place, strides_in_memory
from derivant.optimize.schedule.cpu.tile_shapes import Tile, best_tile
from derivant.optimize.schedule.target import Target

# Beyond this, BLAS's blocking for every level of cache wins, unless the result itself is cached.
_MAX_WORK = 2**31
_MIN_DEPTH, _MIN_SLABS_PER_CORE = 96, 4
# Rows further apart than this fall into few cache sets, and defeat the prefetcher.
_MAX_STRIDE_BYTES, _MIN_WASTEFUL_STRIDE = 512, 4


def tile_start(number: Index, step: int, extent: int) -> Index:
    """Where a tile starts. The last one ends at the edge, and may overlap the one before."""
    return clamp(number * step, extent - step + 1)


def _packed(factor: Node, axis: int, step: int, summed: Shape) -> tuple[Node, list[int]]:
    """A copy in the order that tiles read it, and which of the factor's axes lead in it."""
    kept = [k for k in sorted(build.varying(factor)) if k not in summed]
    order = kept + list(summed)
    extents = [covering(n, step) if k == axis else n for k, n in enumerate(factor.shape)]
    shape = (*[extents[k] for k in order], step)
    places = dict(zip(order, identity(shape)))
    places[axis] = tile_start(places[axis], step, factor.shape[axis]) + identity(shape)[-1]
    copy = build.gather(factor, tuple(places.get(k, fixed(0)) for k in range(factor.ndim)), shape)
    pieces = pieces_of(copy, ravel(identity(shape), shape))
    return Assembly(tuple(pieces), (), False, (), shape), order


def _panels(size_bytes: int, target: Target) -> int:
    """How many parts that much must be cut into, for each to stay in a core's cache."""
    return covering(size_bytes, target.core_cache_bytes // 2)


def _thin_slabs(node: Reduction, is_symmetric: bool, target: Target) -> int:
    """How many slabs keep both factors in the cache, if a small result lets them be that thin."""
    if node.ndim > 2 or node.size * node.dtype.itemsize > 2.5 * target.core_cache_bytes:
        return 0
    sizes = list(map(distinct_size, node.source.operands))[is_symmetric:]
    wanted = _panels(sum(sizes) * node.dtype.itemsize, target)
    depth = node.source.size // node.size
    return min(wanted, depth // _MIN_DEPTH, node.source.shape[node.axes[0]])


class _Tiling:
    """The tiles of a product, numbered so that those which share a panel follow each other.

    The first summed axis is cut into slabs, each with a result of its own, so that a panel fits
    the cache; or, if it `accumulates`, so that both factors do. Of a symmetric result, only tiles
    that reach the upper triangle are numbered.
    """

    def __init__(self, node: Reduction, tile: Tile, is_symmetric: bool, target: Target) -> None:
        self.node, self.shape, self.cores = node, node.source.shape, target.cores
        self.steps = {tile.row_axis: tile.rows, tile.lane_axis: tile.width}
        self.kept = [k for k in range(node.source.ndim) if k not in node.axes]
        self.counts = {k: covering(self.shape[k], self.steps.get(k, 1)) for k in self.kept}
        panel_bytes = node.source.size // node.size * tile.width * node.dtype.itemsize
        affordable = max(1, 2 * target.cached_bytes // (node.size * node.dtype.itemsize))
        extent = self.shape[node.axes[0]]
        least = min(_panels(panel_bytes, target), affordable, extent)
        thin = _thin_slabs(node, is_symmetric, target)
        self.accumulates = thin >= _MIN_SLABS_PER_CORE * self.cores
        least = thin if self.accumulates else least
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
                along % 512 == 0 or (math.prod(self.depths) > 128 and not self.accumulates)
            )
            # A slice such as W[:, :, 0] uses little of each cache line.
            is_spread = (
                is_spread or min(strides[k] for k in (axis, *node.axes)) >= _MIN_WASTEFUL_STRIDE
            )
            if (within is column and strides[axis] != 1) or (is_spread and reuse >= 4):
                copy, leading = _packed(factor, axis, self.steps[axis], node.axes)
                reads.append(build.gather(copy, (*[at[k] for k in leading], within), domain))
            else:
                places = at | {axis: self.start(at, axis) + within}
                point = tuple(places[k] for k in range(factor.ndim))
                read = scaled_in_place if within is column else build.gather
                reads.append(read(factor, point, domain))
        return TileSum((build.apply(fn.multiply, *reads),), fn.add, tuple(range(3, len(domain))))

    def rest(self) -> Node:
        """The terms that the slabs leave over."""
        corner, shape, axis = [0] * len(self.shape), list(self.shape), self.node.axes[0]
        corner[axis] = self.slabs * self.depths[0]
        shape[axis] -= corner[axis]
        parts = [layout.block(factor, corner, tuple(shape)) for factor in self.factors]
        return build.total(build.apply(fn.multiply, *parts), self.node.axes)


def _vectors(tiling: _Tiling, lane: Index, lanes: int) -> list[tuple[Index, Index]]:
    """The row and column in a tile of one lane of each of its vectors."""
    rows, width = tiling.steps.values()
    return [(fixed(row), lane + first) for row in range(rows) for first in range(0, width, lanes)]


def _stored(tiling: _Tiling, order: list[int], lanes: int) -> Node:
    """Each slab writes a result of its own."""
    sums, shape = tiling.sums(), (tiling.slabs, *[tiling.shape[k] for k in order])
    loops = (sums.shape[0], lanes)[sums.shape[0] == 1 :]
    number, lane = (fixed(0), *identity(loops))[-2:]
    slab, corner = tiling.corner(number)
    pieces = []
    for within in _vectors(tiling, lane, lanes):
        place = corner | {k: tiling.start(corner, k) + i for k, i in zip(tiling.steps, within)}
        flat = ravel([slab, *[place[k] for k in order]], shape)
        pieces.append(Piece(sums, loops, (number, *within), flat))
    # The tiles of a triangle leave gaps, which the sum over the slabs reads.
    return build.total(Tiles(tuple(pieces), (), bool(tiling.pairs), (), shape), [0])


def _accumulated(tiling: _Tiling, order: list[int], lanes: int) -> Node:
    """Each core adds its slabs to one result, which is padded so that no tiles overlap in it."""
    sums, steps = tiling.sums(), tiling.steps
    padded = tuple(tiling.counts[k] * steps[k] for k in order)
    loops = (sums.shape[0], lanes)
    number, lane = identity(loops)
    corner, pieces = tiling.corner(number)[1], []
    for within in _vectors(tiling, lane, lanes):
        place = {k: corner[k] * steps[k] + i for k, i in zip(steps, within)}
        flat = ravel([place[k] for k in order], padded)
        pieces.append(Piece(sums, loops, (number, *within), flat))
    rows = PartialTiles(tuple(pieces), fn.add, tiling.cores, math.prod(padded))
    shape = tuple(tiling.shape[k] for k in order)
    places = [
        i + clamp(i - (room - steps[k] - 1), 2) * (room - n)
        for k, i, n, room in zip(order, identity(shape), shape, padded)
    ]
    return build.gather(build.total(rows, [0]), (ravel(places, padded),), shape)


def by_registers(node: Node, target: Target, is_symmetric: bool = False) -> Node | None:
    """The product of two gathers, summed over axes that both read, as a tiled kernel.

    A result that `is_symmetric` is a stack of matrices, whose other axes both gathers read.
    """
    if type(node) is not Reduction or not target.has_fma:
        return None
    lanes = target.lanes_of(node.dtype)
    tile = best_tile(node, lanes, target.registers)
    if tile is None:
        return None
    tiling = _Tiling(node, tile, is_symmetric, target)
    a, b = map(build.varying, node.source.operands)
    matrices = math.prod(tiling.shape[k] for k in tiling.kept if k in a and k in b)
    if node.source.size > (1 + is_symmetric) * matrices * _MAX_WORK and not tiling.accumulates:
        return None
    order = sorted(tiling.kept, key=lambda k: (k == tile.lane_axis, tiling.shape[k] >= lanes))
    result = (_accumulated if tiling.accumulates else _stored)(tiling, order, lanes)
    result = build.spread(result, [tiling.kept.index(k) for k in order], node.shape)
    result = build.add_all([result, tiling.rest()])
    if not is_symmetric:
        return result
    *batch, rows, columns = identity(node.shape)
    unwritten = rows - columns if tile.row_axis < tile.lane_axis else columns - rows
    is_unwritten = Formula(build.coordinate(unwritten, node.shape)) > 0
    mirrored = build.gather(result, (*batch, columns, rows), node.shape)
    return build.apply(fn.where, is_unwritten.expression, mirrored, result)
