"""How each node is carried out: sums by tiles, BLAS or accumulation, scatters by assembly."""

import math

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Call, Gather, Node, Reduction, Routine, Scatter, Sum, origin
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape, axes_of, identity, ravel
from derivant.optimize.gram import GRAM, as_plain_product, with_signs
from derivant.optimize.schedule.assembly import (
    Partials,
    accumulated,
    pieces_of,
    short_axes,
)
from derivant.optimize.schedule.costs import Estimates
from derivant.optimize.schedule.kernel import Target
from derivant.optimize.schedule.registers import TileSum, by_registers
from derivant.optimize.schedule.scatters import collided, plan_scatters
from derivant.optimize.schedule.strips import by_strips

MATMUL = Routine("matmul", np.matmul, writes_in_place=True)

# BLAS pays when no side of the product is thinner than this, and a product is this large.
_MIN_BLAS_SIDE = 9
_MIN_BLAS_WORK = 2**15
_MIN_TILED_SIDE = 8
# Smaller sums stay inside the kernel that reads them.
_MIN_ACCUMULATED = 2**11
_MAX_INNER_POINTS = 2**12
_MIN_PAIRS_RESULTS = 64
_MAX_PAIRED = 2**17


def accumulator_dtype(node: Reduction, target: Target) -> np.dtype:
    """float32 is summed in float64, which is at least as accurate as NumPy's pairwise sum."""
    widens = node.combine is fn.add and node.dtype == np.float32 and target.has_float64
    widens = widens and not target.group  # A GPU adds in short runs instead.
    return np.dtype(np.float64) if widens and type(node) is not TileSum else node.dtype


class Planner(dict[Node, Node]):
    """Maps each node to the one that is scheduled in its place."""

    def __init__(self, target: Target) -> None:
        self.target, self.estimates = target, Estimates()
        self.originals: dict[Node, Node] = {}

    def __missing__(self, node: Node) -> Node:
        planned, origin.line = node, node.line
        if type(node) is Reduction and not isinstance(node.source, Partials):
            as_product = self._as_matrices(node) or by_strips(node, self.target)
            planned = as_product or self._by_accumulation(node) or node
        elif isinstance(node, Scatter) or (
            isinstance(node, Sum) and any(isinstance(x, Scatter) for x in node.operands)
        ):
            planned = plan_scatters(
                node, self.collided, 0 if self.target.group else self.target.cores
            )
        elif isinstance(node, Call) and node.routine is GRAM:
            planned = by_registers(as_plain_product(node), self.target, True) or with_signs(node)
        self[node] = node if planned is node else self[planned]
        self.originals[self[node]] = node
        return self[node]

    def collided(self, parts: Terms, size: int) -> Node:
        return collided(parts, size, self.estimates, self.target)

    def _as_matrices(self, node: Reduction) -> Node | None:
        product = node.source
        if node.combine is not fn.add or product.function is not fn.multiply:
            return None
        a, b = product.operands
        if not (isinstance(a, Gather) and isinstance(b, Gather) and node.dtype.kind == "f"):
            return None
        kept = [k for k in range(product.ndim) if k not in node.axes]
        if min(b.read - a.read, default=0) < min(a.read - b.read, default=0):
            a, b = b, a
        batch = [k for k in kept if k in a.read and k in b.read]
        rows, columns = [k for k in kept if k not in b.read], [k for k in kept if k not in a.read]

        def extents(axes: list[int]) -> Shape:
            return tuple(product.shape[k] for k in axes)

        inner = list(node.axes)
        m, n, depth = (math.prod(extents(axes)) for axes in (rows, columns, inner))
        side, work = min(m, n, depth), m * n * depth
        # Unlike a call of BLAS, a tile costs nothing to start, so a stack of small products counts.
        suits_tiles = side >= _MIN_TILED_SIDE and product.size >= _MIN_BLAS_WORK
        if suits_tiles and (tiled := by_registers(node, self.target)):
            return tiled
        if side < _MIN_BLAS_SIDE or work < _MIN_BLAS_WORK:
            return None

        def matrix(factor: Node, first: list[int], second: list[int]) -> Node:
            """The factor as matrices, stored with its fastest axis last."""
            order = [k for k in self.estimates.memory_order(factor) if k in first + second]
            long = [k for k in order if product.shape[k] >= _MIN_BLAS_SIDE] or order
            if long[-1] in first:
                turned = stacked(factor, second, first)
                return layout.transpose(turned, [*range(len(batch)), len(batch) + 1, len(batch)])
            return stacked(factor, first, second)

        def stacked(factor: Node, first: list[int], second: list[int]) -> Node:
            shape = (*extents(batch), math.prod(extents(first)), math.prod(extents(second)))
            return layout.reshape(build.keep_axes(factor, batch + first + second), shape)

        operands = (matrix(a, rows, inner), matrix(b, inner, columns))
        result = Call(operands, MATMUL, (*extents(batch), m, n), node.dtype)
        order = batch + rows + columns
        return build.spread(
            layout.reshape(result, extents(order)), [kept.index(k) for k in order], node.shape
        )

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
        if inner_points <= _MAX_INNER_POINTS and not is_pairs:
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
