"""LAPACK's routines on stacks of square matrices, with their tangents as formulas."""

from collections.abc import Sequence

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Custom, Node, Routine
from derivant.computations.routines import call
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.index import fixed, identity

Nodes = Sequence[Node]


def _transposed(a: Node) -> Node:
    return layout.transpose(a, [*range(a.ndim - 2), a.ndim - 1, a.ndim - 2])


def _product(a: Node, b: Node) -> Node:
    batch = range(a.ndim - 2)
    return layout.einsum([(a, [*batch, "i", "k"]), (b, [*batch, "k", "j"])], [*batch, "i", "j"])


def _inner(a: Node, b: Node) -> Node:
    return build.total(build.apply(fn.multiply, a, b), [a.ndim - 2, a.ndim - 1])


def _negated(a: Node) -> Node:
    return build.apply(fn.negative, a)


def _entry(a: Node, row: int, column: int) -> Formula:
    batch = a.shape[:-2]
    return Formula(build.gather(a, (*identity(batch), fixed(row), fixed(column)), batch))


def _below_diagonal(a: Node) -> Formula:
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
    lambda x, inputs, tangents: solve(inputs[0], _negated(_product(tangents[0], x))),
    lambda a, b: solve(_transposed(a), b),
)
_INVERSE = Routine(
    "inv", np.linalg.inv, lambda y, _, tangents: _negated(_product(_product(y, tangents[0]), y))
)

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
    if a.shape[-1] <= 3:
        return _with_cofactor_signs(determinant(_minors(a)))
    return call(_COFACTORS, (a,), a.shape, a.dtype)


def _determinant_tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
    return _inner(cofactors(inputs[0]), tangents[0])


def _cofactors_tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
    return _with_cofactor_signs(_inner(cofactors(_minors(inputs[0])), _minors(tangents[0])))


def _pivoted_determinant(a: Node) -> Formula:
    """Of three rows, by one step of elimination: a plain expansion is less accurate than LAPACK."""
    rows = [[_entry(a, i, j) for j in range(3)] for i in range(3)]
    sizes = [abs(row[0]) for row in rows]
    is_first, is_second = (sizes[0] >= sizes[1]) & (sizes[0] >= sizes[2]), sizes[1] >= sizes[2]
    top, middle, bottom = (
        [fn.where(is_first, x, fn.where(is_second, y, z)) for x, y, z in zip(*rows[k:], *rows[:k])]
        for k in range(3)
    )
    pivot = fn.where(top[0] == 0, 1, top[0])
    (p, q), (r, s) = (
        [row[j] - row[0] / pivot * top[j] for j in (1, 2)] for row in (middle, bottom)
    )
    return top[0] * (p * s - q * r)


def determinant(a: Node) -> Node:
    """Up to three rows it is a formula, which fuses with the kernels around it."""
    match a.shape[-1]:
        case 0:
            return build.full(a.shape[:-2], 1, a.dtype)
        case 1:
            return _entry(a, 0, 0).expression
        case 2:
            (p, q), (r, s) = ([_entry(a, i, j) for j in range(2)] for i in range(2))
            return (p * s - q * r).expression
        case 3:
            value = fn.stop_gradient(_pivoted_determinant(a)).expression
            return Custom((value, a), _determinant_tangent)
    return call(_DETERMINANT, (a,), a.shape[:-2], a.dtype)


def _sign_and_log(a: np.ndarray) -> np.ndarray:
    return np.stack(np.linalg.slogdet(a), -1)


def _sign_and_log_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    slope = _inner(_transposed(inverse(inputs[0])), tangents[0])
    return build.scatter(slope, (*identity(slope.shape), fixed(1)), y.shape)


def sign_and_log_determinant(a: Node) -> Node:
    """The two along a last axis."""
    return call(_SLOGDET, (a,), (*a.shape[:-2], 2), a.dtype)


_DETERMINANT = Routine("det", np.linalg.det, _determinant_tangent)
_COFACTORS = Routine("cofactors", _cofactors, _cofactors_tangent)
_SLOGDET = Routine("slogdet", _sign_and_log, _sign_and_log_tangent)

# Symmetric matrices, of which LAPACK reads the lower triangle.


def _symmetric(a: Node) -> Node:
    return fn.where(_below_diagonal(a) >= 0, Formula(a), Formula(_transposed(a))).expression


def _cholesky_tangent(factor: Node, _: Nodes, tangents: Nodes) -> Node:
    inner = Formula(solve(factor, _transposed(solve(factor, _symmetric(tangents[0])))))
    depth = _below_diagonal(factor)
    lower = fn.where(depth > 0, inner, fn.where(depth == 0, 0.5 * inner, 0))
    return _product(factor, lower.expression)


def cholesky(a: Node) -> Node:
    return call(_CHOLESKY, (a,), a.shape, a.dtype)


def _eigh(a: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    shape, corner = inputs[0].shape, [0] * (y.ndim - 2)
    *batch, row, column = identity(shape)
    vectors = layout.block(y, [*corner, 1, 0], shape)
    turned = _product(_product(_transposed(vectors), _symmetric(tangents[0])), vectors)
    own, other = (Formula(build.gather(y, (*batch, fixed(0), k), shape)) for k in (column, row))
    mixing = fn.where(_below_diagonal(turned) == 0, 0, Formula(turned) / (own - other))
    slopes = build.gather(turned, (*batch, column, column), (*shape[:-2], 1, shape[-1]))
    return layout.concatenate([slopes, _product(vectors, mixing.expression)], y.ndim - 2)


def eigensystem(a: Node) -> Node:
    """A row of the eigenvalues, above the eigenvectors."""
    return call(_EIGH, (a,), (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]), a.dtype)


_CHOLESKY = Routine("cholesky", np.linalg.cholesky, _cholesky_tangent)
_EIGH = Routine("eigh", _eigh, _eigh_tangent)

# The pseudo-inverse, whose derivative holds wherever the rank stays as it is.


def _pinv(a: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(a, cutoff)


def _pinv_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    a, turned = inputs[0], _transposed(tangents[0])
    left = _product(y, _product(_transposed(y), turned))
    right = _product(_product(turned, _transposed(y)), y)
    leaving = [_product(_product(left, a), y), _product(y, _product(a, right))]
    leaving.append(_product(_product(y, tangents[0]), y))
    return build.add_all([left, right, *map(_negated, leaving)])


def pseudo_inverse(a: Node, cutoff: float) -> Node:
    cutoffs = build.full(a.shape[:-2], cutoff, a.dtype)
    return call(_PINV, (a, cutoffs), _transposed(a).shape, a.dtype)


_PINV = Routine("pinv", _pinv, _pinv_tangent)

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
