"""Matrix products on a CPU as ordinary kernels, with a tile of the result held in registers.

Unlike a BLAS call, such a kernel reads strided operands in place, runs on the threads that the
other kernels use, and can sit inside a compiled loop.
"""

import itertools
import math
from typing import NamedTuple

from derivant.computations import build
from derivant.computations.nodes import Gather, Node, Reduction
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    Index,
    Shape,
    axes_of,
    clamp,
    fixed,
    identity,
    ravel,
    unravel,
)
from derivant.optimize.schedule.assembly import Assembly, Piece, pieces_of
from derivant.optimize.schedule.costs import Estimates
from derivant.optimize.schedule.kernel import Target

_MAX_ROWS = 12
# The part of the vector operand that a row of tiles shares should stay in the second-level cache.
_PANEL_BYTES = 2**19
# Rows further apart than this fall into few cache sets, and defeat the prefetcher.
_MAX_STRIDE_BYTES = 1024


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


def _best_tile(node: Reduction, lanes: int, registers: int, estimates: Estimates) -> Tile | None:
    shape, depth, tiles = node.source.shape, node.source.size // node.size, []
    last = max(k for k, n in enumerate(shape) if k not in node.axes and n > 1)
    for a, b in itertools.permutations(node.source.operands):
        assert isinstance(a, Gather) and isinstance(b, Gather)
        for i, j in itertools.product(sorted(a.read - b.read), sorted(b.read - a.read)):
            # Turning the result or the vector operand costs a pass over it.
            reuse = math.prod(shape[k] for k in a.read - b.read)
            turning = 48 / depth * (j != last) + 48 / reuse * (estimates[b].strides[j] != 1)
            for vectors in range(1, min(4, shape[j] // lanes) + 1):
                most = min(_MAX_ROWS, shape[i], (registers - vectors - 2) // vectors)
                for rows in range((most + 1) // 2, most + 1):
                    width, products = vectors * lanes, rows * vectors
                    padded = _count(shape[i], rows) * rows * _count(shape[j], width) * width
                    busy = products / max(8, products + (rows + 3 * vectors) / 4)
                    efficiency = shape[i] * shape[j] / padded * busy / (1 + turning)
                    tiles.append(Tile(i, rows, j, width, efficiency))
    return max(tiles, key=lambda tile: tile.efficiency, default=None)


def _start(number: Index, step: int, extent: int) -> Index:
    """Where a tile starts. The last one ends at the edge, and may overlap the one before."""
    return clamp(number * step, extent - step + 1)


def _packed(factor: Node, axis: int, step: int, summed: Shape) -> tuple[Node, list[int]]:
    """A copy in the order that tiles read it, and which of the factor's axes lead in it."""
    kept = [k for k in sorted(build.varying(factor)) if k not in summed]
    order = kept + list(summed)
    extents = [_count(n, step) if k == axis else n for k, n in enumerate(factor.shape)]
    shape = (*[extents[k] for k in order], step)
    places = dict(zip(order, identity(shape)))
    places[axis] = _start(places[axis], step, factor.shape[axis]) + identity(shape)[-1]
    copy = build.gather(factor, tuple(places.get(k, fixed(0)) for k in range(factor.ndim)), shape)
    pieces = pieces_of(copy, ravel(identity(shape), shape))
    return Assembly(tuple(pieces), (), False, (), shape), order


def _slabs(node: Reduction, tile: Tile) -> int:
    """How many parts to cut the first summed axis into, so that a panel fits the cache."""
    extent, depth = node.source.shape[node.axes[0]], node.source.size // node.size
    needed = _count(depth * tile.width * node.dtype.itemsize, _PANEL_BYTES)
    fitting = [k for k in range(needed, min(8 * needed, extent) + 1) if extent % k == 0]
    return fitting[0] if fitting else 1


class TileSum(Reduction):
    """A tile's sum of products, which accumulates in its own precision as BLAS does."""


def by_registers(node: Reduction, target: Target, estimates: Estimates) -> Node | None:
    """The product of two gathers, summed over axes that both read, as a tiled kernel."""
    lanes, shape = target.lanes * 8 // node.dtype.itemsize, node.source.shape
    tile = _best_tile(node, lanes, target.registers, estimates)
    if tile is None:
        return None
    i, j, slabs = tile.row_axis, tile.lane_axis, _slabs(node, tile)
    a, b = sorted(node.source.operands, key=lambda factor: j in build.varying(factor))
    kept = [k for k in range(len(shape)) if k not in node.axes]
    counts = {k: shape[k] for k in kept} | {
        i: _count(shape[i], tile.rows),
        j: _count(shape[j], tile.width),
    }
    # Tiles that share a panel of the vector operand follow each other.
    order = sorted(kept, key=lambda k: (k not in build.varying(b), k in (i, j)))
    grid = (slabs, *[counts[k] for k in order])
    depths = (shape[node.axes[0]] // slabs, *[shape[k] for k in node.axes[1:]])
    domain = (math.prod(grid), tile.rows, tile.width, *depths)

    def places(number: Index, steps: list[Index]) -> tuple[Index, dict[int, Index]]:
        slab, *tiles = unravel(number, grid)
        found = dict(zip([*order, *node.axes], tiles + steps))
        return slab, found | {k: found[k] + slab * depths[0] for k in node.axes[:1] if steps}

    number, row, column, *steps = identity(domain)
    at = places(number, steps)[1]

    def operand(factor: Node, axis: int, step: int, within: Index, reuse: int) -> Node:
        strides = estimates[factor].strides
        along = min(strides[k] for k in node.axes if shape[k] > 1) * node.dtype.itemsize
        is_spread = along > _MAX_STRIDE_BYTES and (along % 512 == 0 or math.prod(depths) > 128)
        if (axis == j and strides[j] != 1) or (is_spread and reuse >= 4):
            copy, leading = _packed(factor, axis, step, node.axes)
            return build.gather(copy, (*[at[k] for k in leading], within), domain)
        point = at | {axis: _start(at[axis], step, shape[axis]) + within}
        return build.gather(factor, tuple(point[k] for k in range(len(shape))), domain)

    def reuse(factor: Node) -> int:
        return math.prod(counts[k] for k in kept if k not in build.varying(factor))

    factors = operand(a, i, tile.rows, row, reuse(a)), operand(b, j, tile.width, column, reuse(b))
    sums = TileSum((build.apply(fn.multiply, *factors),), fn.add, tuple(range(3, len(domain))))
    layout = [k for k in kept if k != j] + [j]
    stored = (slabs, *[shape[k] for k in layout])
    loops = (domain[0], lanes)[domain[0] == 1 :]
    number, lane = (fixed(0), *[axis.index for axis in axes_of(loops)])[-2:]
    slab, corner = places(number, [])
    pieces = []
    for r, first in itertools.product(range(tile.rows), range(0, tile.width, lanes)):
        place = corner | {
            i: _start(corner[i], tile.rows, shape[i]) + r,
            j: _start(corner[j], tile.width, shape[j]) + lane + first,
        }
        flat = ravel([slab, *[place[k] for k in layout]], stored)
        pieces.append(Piece(sums, loops, (number, fixed(r), lane + first), flat))
    result = build.total(Tiles(tuple(pieces), (), False, (), stored), [0])
    return build.spread(result, [kept.index(k) for k in layout], node.shape)


class Tiles(Assembly):
    """Its pieces fill the registers, so they have a kernel to themselves."""
