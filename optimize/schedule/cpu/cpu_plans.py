"""Plans for a CPU: products in register tiles or BLAS, and meshes in stretches."""

import math

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Call, Gather, Node, Reduction, Routine
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape
from derivant.optimize.gram import GRAM, as_plain_product, with_signs
from derivant.optimize.schedule.assembly import (
    Piece,
)
from derivant.optimize.schedule.cpu.registers import by_registers
from derivant.optimize.schedule.cpu.stretches import by_owners
from derivant.optimize.schedule.cpu.strips import by_strips
from derivant.optimize.schedule.planning import Planner

MATMUL = Routine("matmul", np.matmul, writes_in_place=True)

# BLAS pays when no side of the product is thinner than this, and a product is this large.
_MIN_BLAS_SIDE = 9
_MIN_BLAS_WORK = 2**15
_MIN_TILED_SIDE = 8


class CpuPlanner(Planner):
    def _in_stretches(self, parts: Terms, size: int) -> list[Piece] | None:
        return by_owners(parts, size, self.target.cores)

    def _routine(self, node: Call) -> Node:
        if node.routine is not GRAM:
            return node
        return by_registers(as_plain_product(node), self.target, True) or with_signs(node)

    def _as_product(self, node: Reduction) -> Node | None:
        return self._as_matrices(node) or by_strips(node, self.target)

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
