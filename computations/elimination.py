"""Gaussian elimination written out entry by entry, so that small matrices fuse into kernels.

It pivots as LAPACK does. Each function gives a routine's value, or None if the matrix is too large.
"""

import operator
from functools import reduce

from derivant.computations import build, layout
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.index import fixed, identity

# The code grows with the cube of this.
MOST_ROWS = 4

Rows = list[list[Formula]]


def entries(a: Node) -> Rows:
    batch, (rows, columns) = a.shape[:-2], map(range, a.shape[-2:])
    return [
        [Formula(build.gather(a, (*identity(batch), fixed(i), fixed(j)), batch)) for j in columns]
        for i in rows
    ]


def _eliminate(rows: Rows) -> Formula:
    """Leave U on and above the diagonal, and return the sign of the permutation."""
    sign = rows[0][0].lift(1)
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            swap = abs(row[k]) > abs(top[k])
            sign = fn.where(swap, -sign, sign)
            for j in range(k, len(row)):
                top[j], row[j] = fn.where(swap, row[j], top[j]), fn.where(swap, top[j], row[j])
        for row in rows[k + 1 :]:
            factor = row[k] / fn.where(top[k] == 0, 1, top[k])
            row[k + 1 :] = [x - factor * y for x, y in zip(row[k + 1 :], top[k + 1 :])]
    return sign


def _substitute(rows: Rows, order: range) -> Rows:
    """Solve a triangle for the columns to its right, one row after another."""
    found: dict[int, list[Formula]] = {}
    for i in order:
        rest = rows[i][len(rows) :]
        for j, known in found.items():
            rest = [x - rows[i][j] * y for x, y in zip(rest, known)]
        found[i] = [x / rows[i][i] for x in rest]
    return [found[i] for i in range(len(rows))]


def solve(a: Node, b: Node, direction: int = 0) -> Node | None:
    """`direction` is 1 for a lower triangle, -1 for an upper one, and 0 for a full matrix."""
    *batch, n, columns = b.shape
    if n > MOST_ROWS:
        return None
    if columns > MOST_ROWS:
        # Each column becomes a system of its own. The work on `a` alone is still done once.
        each = build.spread(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim], (*batch, columns, n, n))
        x = solve(
            each, layout.reshape(layout.matrix_transpose(b), (*batch, columns, n, 1)), direction
        )
        return x and layout.matrix_transpose(layout.reshape(x, (*batch, columns, n)))
    rows = [left + right for left, right in zip(entries(a), entries(b))]
    if not direction:
        _eliminate(rows)
    rows = _substitute(rows, range(n)[:: direction or -1])
    lines = [layout.stack([x.expression for x in row], len(batch)) for row in rows]
    return layout.stack(lines, len(batch))


def inverse(a: Node) -> Node | None:
    *_, row, column = identity(a.shape)
    unit = Formula(build.coordinate(row - column, a.shape)) == 0
    return solve(a, unit.astype(a.dtype).expression)


def _pivots(a: Node) -> tuple[Formula, list[Formula]]:
    sign = _eliminate(rows := entries(a))
    return sign, [row[k] for k, row in enumerate(rows)]


def determinant(a: Node) -> Node | None:
    if a.shape[-1] > MOST_ROWS:
        return None
    sign, pivots = _pivots(a)
    return reduce(operator.mul, pivots, sign).expression


def sign_and_log_determinant(a: Node) -> Node | None:
    if not 0 < a.shape[-1] <= MOST_ROWS:
        return None
    sign, pivots = _pivots(a)
    sign = reduce(operator.mul, map(fn.sign, pivots), sign)
    size = reduce(operator.add, [fn.log(abs(pivot)) for pivot in pivots])
    return layout.stack([sign.expression, size.expression], a.ndim - 2)
