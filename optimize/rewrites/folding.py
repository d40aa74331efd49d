"""Rules for what is known at compile time: folding it, and finding the structure in it."""

import math

import numpy as np

from derivant.computations import build, layout
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Call, Constant, Gather, Map, Node, Reduction, walk
from derivant.expressions import functions as fn
from derivant.expressions.index import axes_of, identity
from derivant.expressions.rules import RuleSet
from derivant.expressions.tables import tabulate
from derivant.optimize.rewrites.structure import is_worth_listing

CONSTANTS = RuleSet()
rule = CONSTANTS.rule

# Past these sizes a formula of indices is cheaper to compute than to store.
_MAX_FOLDED = {"f": 2**23, "b": 2**12}
_MAX_FOLDED_WORK = 2**28
_MAX_DIAGONALS = 16


@rule(Map, Reduction, Call)
def fold_constants(node: Node) -> Node | None:
    """f(constants) -> its value"""
    if not node.is_static:
        return None
    parts = walk([node])
    stored = max([part.size for part in parts if isinstance(part, Constant)], default=0)
    if isinstance(node, Map) and node.size > max(stored, _MAX_FOLDED.get(node.dtype.kind, 2**16)):
        return None
    if max(part.size for part in parts) > _MAX_FOLDED_WORK:
        return None
    return build.constant(evaluate(node))


def _entries(array: np.ndarray, places: tuple[np.ndarray, ...]) -> Node:
    index = tuple(tabulate(place, axes_of(place.shape)) for place in places)
    return build.scatter(build.constant(array[places]), index, array.shape)


def _diagonals(matrix: np.ndarray, most: int) -> Node | None:
    """The matrix as up to `most` unbroken stretches of diagonals."""
    if matrix.ndim != 2 or not 0 < np.count_nonzero(matrix) <= most * min(matrix.shape):
        return None
    rows, columns = np.nonzero(matrix)
    offsets = np.unique(columns - rows)
    stretches = [rows[columns - rows == offset] for offset in offsets[: most + 1]]
    if len(offsets) > most or any(r[-1] - r[0] >= len(r) for r in stretches):
        return None
    return build.add_all([_entries(matrix, (r, r + k)) for r, k in zip(stretches, offsets)])


def _kronecker(matrix: np.ndarray) -> Node | None:
    """The matrix as I (x) A or A (x) I."""
    if matrix.ndim != 2:
        return None
    (m, n), count = matrix.shape, np.count_nonzero(matrix)
    common = math.gcd(m, n)
    for copies in [k for k in range(common, 1, -1) if common % k == 0 and count % k == 0]:
        block = (m // copies, n // copies)
        k, i, j = identity((copies, *block))
        for corner, index in (
            (matrix[: block[0], : block[1]], (k * block[0] + i, k * block[1] + j)),
            (matrix[::copies, ::copies], (i * copies + k, j * copies + k)),
        ):
            if np.count_nonzero(corner) * copies == count and count * 4 >= m * n // copies:
                blocks = layout.broadcast_to(build.constant(corner), (copies, *block))
                candidate = build.scatter(blocks, index, matrix.shape)
                if np.array_equal(evaluate(candidate), matrix):
                    return candidate
    return None


def _as_sparse(array: np.ndarray) -> Node | None:
    count = int(np.count_nonzero(array))
    if not count:  # Zeros of both signs.
        return build.zeros(array.shape, array.dtype)
    if array.ndim < 2 or count * 2 > array.size:
        return None
    return (
        _diagonals(array, _MAX_DIAGONALS)
        or _kronecker(array)
        or (_entries(array, np.nonzero(array)) if is_worth_listing(count, array.shape) else None)
    )


@rule(Constant)
def find_diagonal(node: Constant) -> Node | None:
    """A constant matrix with one diagonal -> diag(its entries)"""
    return _diagonals(node.array, 1) if node.dtype.kind == "f" else None


@rule(fn.multiply)
def find_sparse_factor(node: Map) -> Node | None:
    """A constant factor that is mostly zeros -> a scatter of the rest"""
    for k, operand in enumerate(node.operands):
        source = operand.source if isinstance(operand, Gather) else operand
        if not isinstance(source, Constant) or source.size > node.size:
            continue
        if sparse := _as_sparse(source.array):
            (factor,) = build.rewrite([operand], replaced={source: sparse})
            return build.apply(fn.multiply, factor, node.operands[1 - k])
    return None
