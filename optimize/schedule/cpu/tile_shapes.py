"""Choosing the tile of a product's result that a CPU holds in its registers."""

import itertools
import math
from typing import NamedTuple

from derivant.computations.nodes import Gather, Reduction
from derivant.expressions.index import covering
from derivant.optimize.schedule.cpu.factors import strides_in_memory

_MAX_ROWS = 12
# Moving an element to another layout takes as long as this many multiply-adds.
_COPY_COST = 128


class Tile(NamedTuple):
    """`rows` values of one factor, times `width` values of the other in vector lanes."""

    row_axis: int
    rows: int
    lane_axis: int
    width: int
    # The share of the processor's peak that it should reach.
    efficiency: float


def best_tile(node: Reduction, lanes: int, registers: int) -> Tile | None:
    shape, depth, tiles = node.source.shape, node.source.size // node.size, []
    last = max([k for k, n in enumerate(shape) if k not in node.axes and n >= lanes], default=0)
    for a, b in itertools.permutations(node.source.operands):
        assert isinstance(a, Gather) and isinstance(b, Gather)
        reuse, strides = math.prod(shape[k] for k in a.read - b.read), strides_in_memory(b)
        for i, j in itertools.product(sorted(a.read - b.read), sorted(b.read - a.read)):
            # Turning the result or the vector operand costs a pass over it.
            turning = _COPY_COST * ((j != last) / depth + (strides[j] != 1) / reuse)
            for vectors in range(1, min(4, shape[j] // lanes) + 1):
                most = min(_MAX_ROWS, shape[i], (registers - vectors - 2) // vectors)
                for rows in range((most + 1) // 2, most + 1):
                    width, products = vectors * lanes, rows * vectors
                    padded = covering(shape[i], rows) * rows * covering(shape[j], width) * width
                    busy = products / max(8, products + (rows + 3 * vectors) / 4)
                    efficiency = shape[i] * shape[j] / padded * busy / (1 + turning)
                    tiles.append(Tile(i, rows, j, width, efficiency))
    return max(tiles, key=lambda tile: tile.efficiency, default=None)
