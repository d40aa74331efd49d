"""Solving many times with one matrix, without leaving the compiled loop if it is small."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant.arrays.records import Untraceable
from derivant.computations import build, elimination, loops, terms
from derivant.computations.nodes import Custom, Node
from derivant.expressions import functions as fn
from derivant.solvers.linear_systems import Factors, is_sparse
from derivant.tensor import Tensor, as_tensor

# Up to this many rows, a loop of rank-one updates takes less time than a call of LAPACK.
_MOST_ROWS_IN_KERNEL = 48
# With more rows, inverting a dense matrix would take seconds for each step.
_MOST_DENSE_ROWS = 2000


def _by_exchanges(matrix: Any) -> Any:
    """The inverse, by Gauss-Jordan elimination with partial pivoting.

    The columns rotate, so that the next is always the first, and a mask picks the pivot's row.
    """
    size = len(matrix)
    numbers = np.arange(size)

    def exchange(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
        table: Any = Tensor(carries[0])
        is_used: Any = Tensor(carries[1])
        column = table[:, 0]
        height = np.where(is_used, -1.0, abs(column))
        is_pivot: Any = numbers == np.min(np.where(height == np.max(height), numbers, size))
        row: Any = np.sum(np.where(is_pivot[:, None], table, 0), axis=0)
        row = np.append(row[1:], -1.0) / row[0]
        rest = np.pad(table[:, 1:], ((0, 0), (0, 1))) - column[:, None] * row
        table = np.where(is_pivot[:, None], -row, rest)
        return [table.node, (is_used | is_pivot).node], [is_pivot.astype(float).node]

    starts = [matrix.node, build.zeros((size,), np.dtype(bool))]
    table, _, pivots = map(Tensor, loops.scan(exchange, starts, [], size))
    return pivots @ table @ pivots


def _inverse_tangent(inverse: Node, _: Sequence[Node], tangents: Sequence[Node]) -> Node:
    return (-Tensor(inverse) @ Tensor(tangents[0]) @ Tensor(inverse)).node


def _solution_tangent(solution: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    """By products with vectors alone. Only a second derivative needs the inverse's own."""
    return (Tensor(inputs[0]) @ (Tensor(tangents[2]) - Tensor(tangents[1]) @ Tensor(solution))).node


def solver_of(matrix: Any) -> Callable[[Any], Any]:
    """From b to the x with matrix @ x == b."""
    frozen: Any = Tensor(build.apply(fn.stop_gradient, matrix.node))
    in_kernel = elimination.MOST_ROWS < len(matrix) <= _MOST_ROWS_IN_KERNEL
    value: Any = _by_exchanges(frozen) if in_kernel else np.linalg.inv(frozen)
    inverse = Custom((value.node, matrix.node), _inverse_tangent)

    def solve(vector: Any) -> Any:
        return Tensor(
            Custom(((value @ vector).node, inverse, matrix.node, vector.node), _solution_tangent)
        )

    return solve


def _finite(slopes: Node) -> Node:
    """Where a root starts from 0, a short step gets away without its slope."""
    values: Any = Tensor(slopes)
    return as_tensor(np.where(np.isfinite(values), values, 0.0)).node


def stage_solver(shift: Any, jacobian: Tensor) -> Callable[[Any], Any]:
    """From b to the x with shift * x - jacobian @ x == b."""
    node, size = jacobian.node, len(jacobian)
    if is_sparse(node):
        parts = [terms.Term(_finite(x.masked_value), x.index) for x in terms.terms_of(node)]
        finite = Tensor(terms.assemble(parts, node.shape, node.dtype))
        return Factors(np.diag(shift * np.ones(size)) - finite).solve
    if size > _MOST_DENSE_ROWS:
        raise Untraceable(
            f"A stiff system with a dense Jacobian is compiled for up to {_MOST_DENSE_ROWS} "
            f"unknowns, not {size}.",
            "Call SciPy's solver outside, with jac=dv.jacobian(f, argnums=1).",
        )
    return solver_of(shift * np.eye(size) - Tensor(_finite(node)))
