"""Solving many times with one matrix inside a solver's loop: in the kernel if it is small."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant.computations import build, elimination, loops
from derivant.computations.nodes import Custom, Node
from derivant.solvers.arithmetic import frozen, nodes_of
from derivant.solvers.linear_systems import Factors
from derivant.tensor import Tensor

# Up to this many rows, a loop of rank-one updates takes less time than a call of LAPACK.
MOST_ROWS_IN_KERNEL = 48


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
        row = np.append(row[1:], table.dtype.type(-1)) / row[0]
        rest = np.pad(table[:, 1:], ((0, 0), (0, 1))) - column[:, None] * row
        table = np.where(is_pivot[:, None], -row, rest)
        return [table.node, (is_used | is_pivot).node], [is_pivot.astype(table.dtype).node]

    starts = [matrix.node, build.zeros((size,), np.dtype(bool))]
    table, _, pivots = map(Tensor, loops.scan(exchange, starts, [], size))
    return pivots @ table @ pivots


def _inverse_tangent(inverse: Node, _: Sequence[Node], tangents: Sequence[Node]) -> Node:
    return (-Tensor(inverse) @ Tensor(tangents[0]) @ Tensor(inverse)).node


def _solution_tangent(solution: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    """By products with vectors alone. Only a second derivative needs the inverse's own."""
    return (Tensor(inputs[0]) @ (Tensor(tangents[2]) - Tensor(tangents[1]) @ Tensor(solution))).node


def _inverse(matrix: Any) -> Any:
    known = frozen(matrix)
    value = _by_exchanges(known) if len(matrix) > elimination.MOST_ROWS else np.linalg.inv(known)
    return Tensor(Custom((value.node, matrix.node), _inverse_tangent))


def solver_of(matrix: Any) -> Callable[[Any], Any]:
    """From b to the x with matrix @ x == b, which is not finite if the matrix is singular."""
    if len(matrix) > MOST_ROWS_IN_KERNEL:
        return Factors(matrix).solve
    return _inverse(matrix).__matmul__


def differentiated_solver_of(matrix: Any) -> Callable[[Any], Any]:
    """The same with cheaper derivatives by the matrix, for use outside the rule of a derivative."""
    if len(matrix) > MOST_ROWS_IN_KERNEL:
        return solver_of(matrix)
    inverse = _inverse(matrix)
    return lambda b: Tensor(
        Custom(tuple(nodes_of([inverse @ b, inverse, matrix, b])), _solution_tangent)
    )
