"""LAPACK's routines on stacks of square matrices, with their tangents as formulas."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from derivant.computations import build, elimination, layout
from derivant.computations.layout import matrix_transpose as _transposed
from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.index import fixed, identity

Nodes = Sequence[Node]


def product(a: Node, b: Node) -> Node:
    batch = range(a.ndim - 2)
    return layout.einsum([(a, [*batch, "i", "k"]), (b, [*batch, "k", "j"])], [*batch, "i", "j"])


def _inner(a: Node, b: Node) -> Node:
    return build.total(build.apply(fn.multiply, a, b), [a.ndim - 2, a.ndim - 1])


def negated(a: Node) -> Node:
    return build.apply(fn.negative, a)


def below_diagonal(a: Node) -> Formula:
    """How far below the diagonal each place is."""
    *_, row, column = identity(a.shape)
    return Formula(build.coordinate(row - column, a.shape))


# Systems


def solve(a: Node, b: Node) -> Node:
    return b if b.number == 0 else call(_SOLVE, (a, b), b.shape, b.dtype)


def inverse(a: Node) -> Node:
    return call(_INVERSE, (a,), a.shape, a.dtype)


_SOLVE = Routine(
    "solve",
    np.linalg.solve,
    lambda x, inputs, tangents: solve(inputs[0], negated(product(tangents[0], x))),
    lambda a, b: solve(_transposed(a), b),
    shortcut=lambda _, a, b: elimination.solve(a, b),
)
_INVERSE = Routine(
    "inv",
    np.linalg.inv,
    lambda y, _, tangents: negated(product(product(y, tangents[0]), y)),
    shortcut=lambda _, a: elimination.inverse(a),
)


def _substitute(lower: bool, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By halves. SciPy gets only a single column: its threads would compete with NumPy's."""
    if b.size == (n := a.shape[-1]):
        import scipy.linalg

        x = scipy.linalg.solve_triangular(a.reshape(n, n), b.ravel(), 0, lower, check_finite=False)
        return x.reshape(b.shape)
    x = np.array(b, order="C")
    _substitute_in_place(lower, a, x)
    return x


def _substitute_in_place(lower: bool, a: np.ndarray, x: np.ndarray) -> None:
    if (n := a.shape[-1]) <= 32:
        # An upper triangle is its own LU factor, so that no rows are exchanged.
        order = slice(None, None, -1 if lower else 1)
        upper = np.triu(a[..., order, order])
        if x.shape[-1] > 8 * n:  # LAPACK is slow on a thin block with many columns.
            x[...] = np.linalg.inv(upper)[..., order, order] @ x
        else:
            x[..., order, :] = np.linalg.solve(upper, x[..., order, :])
        return
    first, second = [slice(n // 2), slice(n // 2, n)][:: 1 if lower else -1]
    _substitute_in_place(lower, a[..., first, first], x[..., first, :])
    x[..., second, :] -= a[..., second, first] @ x[..., first, :]
    _substitute_in_place(lower, a[..., second, second], x[..., second, :])


def solve_triangular(a: Node, b: Node, lower: bool) -> Node:
    """It reads one triangle only."""
    return b if b.number == 0 else call(_TRIANGULAR[lower], (a, b), b.shape, b.dtype)


def _triangular(lower: bool) -> Routine:
    direction = 1 if lower else -1

    def tangent(x: Node, inputs: Nodes, tangents: Nodes) -> Node:
        step = fn.where(below_diagonal(inputs[0]) * direction >= 0, Formula(tangents[0]), 0)
        return solve_triangular(inputs[0], negated(product(step.expression, x)), lower)

    return Routine(
        "solve_lower" if lower else "solve_upper",
        partial(_substitute, lower),
        tangent,
        lambda a, b: solve_triangular(_transposed(a), b, not lower),
        shortcut=lambda _, a, b: elimination.solve(a, b, direction),
    )


_TRIANGULAR = [_triangular(False), _triangular(True)]

# Determinants. Their derivatives are cofactors, which exist at singular matrices too.


def _cofactors_by_svd(a: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(a).all(axis=(-2, -1), keepdims=True)
    u, s, vt = np.linalg.svd(np.where(is_finite, a, 0))
    others = np.prod(np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]), axis=-1)
    others *= np.sign(np.linalg.det(u @ vt))[..., None]
    return np.where(is_finite, (u * others[..., None, :]) @ vt, np.nan)


def _cofactors(a: np.ndarray) -> np.ndarray:
    determinant = np.linalg.det(a)[..., None, None]
    if not (np.isfinite(determinant) & (abs(determinant) > np.finfo(a.dtype).tiny)).all():
        return _cofactors_by_svd(a)
    return determinant * np.linalg.inv(a).mT


def _minors(a: Node) -> Node:
    """result[..., i, j, :, :] is the matrix without row i and column j, in cyclic order."""
    n, shape = a.shape[-1], (*a.shape, a.shape[-1] - 1, a.shape[-1] - 1)
    *batch, i, j, row, column = identity(shape)
    return build.gather(a, (*batch, (i + row + 1) % n, (j + column + 1) % n), shape)


def _with_cofactor_signs(minors: Node) -> Node:
    """Cyclic order has the sign in it already when the size is odd."""
    if (n := minors.shape[-1]) % 2:
        return minors
    signs = build.constant((-1.0) ** np.add.outer(range(n), range(n)))
    signs = layout.broadcast_to(build.cast(signs, minors.dtype), minors.shape)
    return build.apply(fn.multiply, signs, minors)


def cofactors(a: Node) -> Node:
    if a.shape[-1] <= elimination.MOST_ROWS:
        return _with_cofactor_signs(determinant(_minors(a)))
    return call(_COFACTORS, (a,), a.shape, a.dtype)


def _determinant_tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
    return _inner(cofactors(inputs[0]), tangents[0])


def _cofactors_tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
    return _with_cofactor_signs(_inner(cofactors(_minors(inputs[0])), _minors(tangents[0])))


def determinant(a: Node) -> Node:
    match a.shape[-1]:
        case 0:
            return build.full(a.shape[:-2], 1, a.dtype)
        case 1:
            return elimination.entries(a)[0][0].expression
        case 2:
            (p, q), (r, s) = elimination.entries(a)
            return (p * s - q * r).expression
    return call(_DETERMINANT, (a,), a.shape[:-2], a.dtype)


def _sign_and_log(a: np.ndarray) -> np.ndarray:
    return np.stack(np.linalg.slogdet(a), -1)


def _sign_and_log_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    slope = _inner(_transposed(inverse(inputs[0])), tangents[0])
    return build.scatter(slope, (*identity(slope.shape), fixed(1)), y.shape)


def sign_and_log_determinant(a: Node) -> Node:
    """The two along a last axis."""
    return call(_SLOGDET, (a,), (*a.shape[:-2], 2), a.dtype)


_DETERMINANT = Routine(
    "det", np.linalg.det, _determinant_tangent, shortcut=lambda _, a: elimination.determinant(a)
)
_COFACTORS = Routine("cofactors", _cofactors, _cofactors_tangent)
_SLOGDET = Routine(
    "slogdet",
    _sign_and_log,
    _sign_and_log_tangent,
    shortcut=lambda _, a: elimination.sign_and_log_determinant(a),
)

# Symmetric matrices, of which LAPACK reads the lower triangle.


def symmetric(a: Node) -> Node:
    return fn.where(below_diagonal(a) >= 0, Formula(a), Formula(_transposed(a))).expression


def _cholesky_tangent(factor: Node, _: Nodes, tangents: Nodes) -> Node:
    half = solve_triangular(factor, symmetric(tangents[0]), True)
    inner = Formula(solve_triangular(factor, _transposed(half), True))
    depth = below_diagonal(factor)
    lower = fn.where(depth > 0, inner, fn.where(depth == 0, 0.5 * inner, 0))
    return product(factor, lower.expression)


def cholesky(a: Node) -> Node:
    return call(_CHOLESKY, (a,), a.shape, a.dtype)


_CHOLESKY = Routine("cholesky", np.linalg.cholesky, _cholesky_tangent)

# The exponential. exp([[A, E], [0, A]]) has its derivative along E in the upper right corner.


def _expm(a: np.ndarray) -> np.ndarray:
    import scipy.linalg

    return scipy.linalg.expm(a)


def _frechet(a: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The derivative along each column, which is a flattened matrix."""
    n = a.shape[-1]
    scale = np.maximum(abs(columns).max(axis=-2, keepdims=True), np.finfo(a.dtype).tiny)
    steps = (columns / scale).mT.reshape(*a.shape[:-2], -1, n, n)
    each = np.broadcast_to(a[..., None, :, :], steps.shape)
    corner = _expm(np.block([[each, steps], [np.zeros_like(steps), each]]))[..., :n, n:]
    return corner.reshape(*steps.shape[:-2], n * n).mT * scale


def _along(a: Node, step: Node) -> Node:
    column = layout.reshape(step, (*a.shape[:-2], a.shape[-1] ** 2, 1))
    return layout.reshape(call(_FRECHET, (a, column), column.shape, a.dtype), a.shape)


def _frechet_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    *batch, n, _ = inputs[0].shape
    shape, corner = (*batch, y.shape[-1], n, n), [0] * (len(batch) + 1)
    doubled = (*shape[:-2], 2 * n, 2 * n)

    def twice(a: Node) -> Node:
        each = build.spread(a, [*range(len(batch)), len(batch) + 1, len(batch) + 2], shape)
        return build.add_all([layout.place(each, [*corner, k, k], doubled) for k in (0, n)])

    steps = layout.place(layout.reshape(_transposed(inputs[1]), shape), [*corner, 0, n], doubled)
    second = _along(build.add_all([twice(inputs[0]), steps]), twice(tangents[0]))
    rows = layout.reshape(layout.block(second, [*corner, 0, n], shape), (*shape[:-2], n * n))
    return _transposed(rows)


def exponential(a: Node) -> Node:
    return call(_EXPM, (a,), a.shape, a.dtype)


_EXPM = Routine("expm", _expm, lambda _, inputs, tangents: _along(inputs[0], tangents[0]))
_FRECHET: Routine = Routine(
    "expm_frechet",
    _frechet,
    _frechet_tangent,
    lambda a, columns: call(_FRECHET, (_transposed(a), columns), columns.shape, a.dtype),
)
