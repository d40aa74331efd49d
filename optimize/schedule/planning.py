"""How each node is carried out: sums by accumulation, scatters by assembly."""

import math

import numpy as np

from derivant.computations import build
from derivant.computations.nodes import Call, Node, Reduction, Scatter, Sum, attributed
from derivant.computations.routines import CUMSUM, CUMSUM_FROM_END
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.index import axes_of, identity, ravel
from derivant.optimize.gram import GRAM, as_plain_product, with_signs
from derivant.optimize.schedule.assembly import (
    Partials,
    Piece,
    TileSum,
    accumulated,
    pieces_of,
    short_axes,
)
from derivant.optimize.schedule.costs import Estimates
from derivant.optimize.schedule.prefix_sums import running_sum
from derivant.optimize.schedule.scatters import collided, plan_scatters
from derivant.optimize.schedule.target import Target

# Smaller sums stay inside the kernel that reads them.
_MIN_ACCUMULATED = 2**11
_MAX_INNER_POINTS = 2**12
_MIN_PAIRS_RESULTS = 64
_MAX_PAIRED = 2**17


def accumulator_dtype(node: Reduction, target: Target) -> np.dtype:
    """float32 is summed in float64, which is at least as accurate as NumPy's pairwise sum."""
    widens = node.combine is fn.add and node.dtype == np.float32 and target.has_float64
    widens = widens and not target.is_gpu  # A GPU adds in short runs instead.
    return np.dtype(np.float64) if widens and type(node) is not TileSum else node.dtype


class Planner(dict[Node, Node]):
    """Maps each node to the one that is scheduled in its place, using no library."""

    def __init__(self, target: Target) -> None:
        self.target, self.estimates = target, Estimates()
        self.originals: dict[Node, Node] = {}

    def __missing__(self, node: Node) -> Node:
        with attributed(node.line):
            planned = self._planned(node)
        self[node] = node if planned is node else self[planned]
        self.originals[self[node]] = node
        return self[node]

    def _planned(self, node: Node) -> Node:
        if type(node) is Reduction and not isinstance(node.source, Partials):
            return self._as_product(node) or self._by_accumulation(node) or node
        if isinstance(node, Scatter) or (
            isinstance(node, Sum) and any(isinstance(x, Scatter) for x in node.operands)
        ):
            return plan_scatters(node, self.collided, self._in_stretches)
        return self._routine(node) if isinstance(node, Call) else node

    def collided(self, parts: Terms, size: int) -> Node:
        return collided(parts, size, self.estimates, self.target)

    def _in_stretches(self, parts: Terms, size: int) -> list[Piece] | None:
        return None

    def _as_product(self, node: Reduction) -> Node | None:
        return None

    def _routine(self, node: Call) -> Node:
        if node.routine in (CUMSUM, CUMSUM_FROM_END):
            return running_sum(node.operands[0], node.ndim - 2, node.routine is CUMSUM_FROM_END)
        return as_plain_product(with_signs(node)) if node.routine is GRAM else node

    def _by_accumulation(self, node: Reduction) -> Node | None:
        """A sum along the slowest axis streams through memory once, in a row for each task."""
        source, axes = node.source, axes_of(node.source.shape)
        short = [axis.position for axis in short_axes(source.shape)]
        looped = [k for k in self.estimates.memory_order(source) if k not in short]
        if source.size < _MIN_ACCUMULATED or not looped or looped[0] not in node.axes:
            return None
        # All pairs of a small array stream nothing, and many results are enough to share out.
        held = self.estimates[source].source_size
        is_pairs = held <= min(_MAX_PAIRED, source.size // _MIN_PAIRS_RESULTS)
        if is_pairs and node.size >= _MIN_PAIRS_RESULTS * len(node.shape) > 0:
            return None
        folded = [k for k in node.axes if k != looped[0]]
        inner_points = math.prod(source.shape[k] for k in folded if k in looped)
        if (inner_points <= _MAX_INNER_POINTS and not is_pairs) or self.target.is_gpu:
            folded = [k for k in folded if k in short]
        inner = build.reduce(node.combine, source, folded)
        if folded:
            self[inner] = inner
        remaining = [k for k in range(source.ndim) if k not in folded]
        # Unrolled axes come first in a row, so that the loops run along it.
        result_axes = [k for k in short + looped if k not in node.axes]
        row_shape = tuple(axes[k].extent for k in result_axes)
        target = ravel([identity(inner.shape)[remaining.index(k)] for k in result_axes], row_shape)
        order = [remaining.index(k) for k in short + looped if k in remaining]
        pieces = pieces_of(build.cast(inner, accumulator_dtype(node, self.target)), target, order)
        work = source.size * (self.estimates[source].work + 1)
        row = accumulated(pieces, node.combine, node.size, work, self.target)
        kept = [k for k in range(source.ndim) if k not in node.axes]
        place = ravel([identity(node.shape)[kept.index(k)] for k in result_axes], row_shape)
        return build.gather(build.cast(row, node.dtype), (place,), node.shape)
