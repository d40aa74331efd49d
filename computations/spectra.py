"""Eigenvalues, singular values and least squares, with their tangents as formulas."""

from collections.abc import Callable, Collection

import numpy as np

from derivant.computations import build, layout
from derivant.computations.layout import matrix_transpose as _transposed
from derivant.computations.linear_algebra import Nodes, below_diagonal, negated, product, symmetric
from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.computations.singular import nan_where
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula, ScalarFunction
from derivant.expressions.index import fixed, identity


def _rows(y: Node, start: int, count: int) -> Node:
    return layout.block(y, [0] * (y.ndim - 2) + [start, 0], (*y.shape[:-2], count, y.shape[-1]))


def _first_row(y: Node) -> Node:
    *batch, column = identity(shape := (*y.shape[:-2], y.shape[-1]))
    return build.gather(y, (*batch, fixed(0), column), shape)


def _first_row_by_column_and_row(y: Node) -> list[Formula]:
    *batch, row, column = identity(shape := (*y.shape[:-2], y.shape[-1], y.shape[-1]))
    return [Formula(build.gather(y, (*batch, fixed(0), k), shape)) for k in (column, row)]


def _diagonal_as_row(a: Node) -> Node:
    *batch, _, column = identity(shape := (*a.shape[:-2], 1, a.shape[-1]))
    return build.gather(a, (*batch, column, column), shape)


def _unless_noise(gap: Formula, size: Formula, power: int) -> Formula:
    """1, or NaN where dividing by that power of the gap would magnify rounding too much."""
    eps = float(np.finfo(gap.dtype).eps)
    # In float32 the first bound alone would take in the ordinary gaps of a large matrix.
    noisy, lost = min(eps ** (1 / (power + 1)), 3e-5 ** (1 / power)), (100 * eps) ** (1 / power)
    return nan_where(fn.unresolved(abs(gap) <= noisy * size, abs(gap) <= lost * size), gap)


inverse_gap = ScalarFunction(
    "inverse_gap",
    lambda gap, size: 1 / gap,
    partials=lambda y, gap, size: [-(_unless_noise(gap, size, 2) * y * y), None],
    expand=lambda gap, size: 1 / gap,
    arity=2,
    textbook=lambda gap, size: 1 / gap,
)


def over_gap(gap: Formula, size: Formula) -> Formula:
    """1 / gap, left to the slow path if it is too small beside values of that size."""
    return _unless_noise(gap, size, 1) * inverse_gap(gap, size)


def _over(x: Formula, gap: Formula, y: Node) -> Formula:
    """x / gap, or NaN if the gap is so small beside the values in y that this is noise."""
    values = abs(Formula(_first_row(y))).expression
    largest = build.reduce(fn.maximum, values, [values.ndim - 1])
    size = Formula(build.spread(largest, range(largest.ndim), x.expression.shape))
    return x * over_gap(gap, size)


# The symmetric eigenproblem


def _eigh(a: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], -2)


def _eigh_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    vectors = _rows(y, 1, y.shape[-1])
    turned = product(product(_transposed(vectors), symmetric(tangents[0])), vectors)
    own, other = _first_row_by_column_and_row(y)
    mixing = fn.where(below_diagonal(turned) == 0, 0, _over(Formula(turned), own - other, y))
    slopes = _diagonal_as_row(turned)
    return layout.concatenate([slopes, product(vectors, mixing.expression)], y.ndim - 2)


def eigensystem(a: Node) -> Node:
    """A row of the eigenvalues, above the eigenvectors."""
    return call(_EIGH, (a,), (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]), a.dtype)


_EIGH = Routine("eigh", _eigh, _eigh_tangent)

# The singular value decomposition


def _svd(a: np.ndarray) -> np.ndarray:
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vt.mT], -2)


def _svd_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    step, (m, n) = tangents[0], inputs[0].shape[-2:]
    u, v = _rows(y, 1, m), _rows(y, 1 + m, n)
    turned = product(product(_transposed(u), step), v)
    own, other = _first_row_by_column_and_row(y)
    # A singular value of 0 has slope 0, as an absolute value has.
    parts = [_diagonal_as_row((fn.sign(own) * Formula(turned)).expression)]
    for basis, inside, moved in (
        (u, turned, product(step, v)),
        (v, _transposed(turned), product(_transposed(step), u)),
    ):
        p, q = Formula(inside), Formula(_transposed(inside))
        mixing = (_over(p + q, own - other, y) + _over(p - q, own + other, y)) / 2
        change = product(basis, fn.where(below_diagonal(inside) == 0, 0, mixing).expression)
        if basis.shape != turned.shape:
            outside = Formula(moved) - Formula(product(basis, inside))
            sizes = Formula(layout.broadcast_to(_rows(y, 0, 1), basis.shape))
            change = build.add_all([change, _over(outside, sizes, y).expression])
        parts.append(change)
    return layout.concatenate(parts, y.ndim - 2)


def _singular_system(a: Node) -> Node:
    """A row of the singular values, above the left vectors, above the right ones."""
    *batch, m, n = a.shape
    return call(_SVD, (a,), (*batch, 1 + m + n, min(m, n)), a.dtype)


_SVD = Routine("svd", _svd, _svd_tangent)

# The values alone are cheaper, unless a derivative needs the vectors anyway.


def _values_of(whole: Routine, system: Callable[[Node], Node], numpy: Callable) -> Routine:
    def tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
        assert whole.tangent is not None
        return _first_row(whole.tangent(system(inputs[0]), inputs, tangents))

    def shortcut(routines: Collection[Routine], a: Node) -> Node | None:
        return _first_row(system(a)) if whole in routines else None

    return Routine(numpy.__name__, numpy, tangent, shortcut=shortcut)


def eigenvalues(a: Node) -> Node:
    return call(_EIGVALSH, (a,), a.shape[:-1], a.dtype)


def singular_values(a: Node) -> Node:
    return call(_SVDVALS, (a,), (*a.shape[:-2], min(a.shape[-2:])), a.dtype)


_EIGVALSH = _values_of(_EIGH, eigensystem, np.linalg.eigvalsh)
_SVDVALS = _values_of(_SVD, _singular_system, np.linalg.svdvals)
DECOMPOSITIONS = (_EIGH, _SVD, _EIGVALSH, _SVDVALS)

# The pseudo-inverse, whose derivative holds wherever the rank stays as it is.


def _pinv(a: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(a, cutoff)


def _pinv_tangent(y: Node, inputs: Nodes, tangents: Nodes) -> Node:
    a, turned = inputs[0], _transposed(tangents[0])
    left = product(y, product(_transposed(y), turned))
    right = product(product(turned, _transposed(y)), y)
    leaving = [product(product(left, a), y), product(y, product(a, right))]
    leaving.append(product(product(y, tangents[0]), y))
    return build.add_all([left, right, *map(negated, leaving)])


def pseudo_inverse(a: Node, cutoff: float) -> Node:
    cutoffs = build.full(a.shape[:-2], cutoff, a.dtype)
    return call(_PINV, (a, cutoffs), _transposed(a).shape, a.dtype)


_PINV = Routine("pinv", _pinv, _pinv_tangent)


def _lstsq(a: np.ndarray, b: np.ndarray, cutoff: np.ndarray) -> np.ndarray:
    x = np.empty((*a.shape[:-2], a.shape[-1], b.shape[-1]), a.dtype)
    for k in np.ndindex(cutoff.shape):
        x[k] = np.linalg.lstsq(a[k], b[k], float(cutoff[k]))[0]
    return x


def _by_pinv(a: Node, b: Node, cutoffs: Node) -> Node:
    return product(call(_PINV, (a, cutoffs), _transposed(a).shape, a.dtype), b)


def _lstsq_tangent(_: Node, inputs: Nodes, tangents: Nodes) -> Node:
    a, b, cutoffs = inputs
    y = call(_PINV, (a, cutoffs), _transposed(a).shape, a.dtype)
    return build.add_all([product(_pinv_tangent(y, inputs, tangents), b), product(y, tangents[1])])


def least_squares(a: Node, b: Node, cutoff: float) -> Node:
    operands = a, b, build.full(a.shape[:-2], cutoff, a.dtype)
    if a.is_static or not a.size:
        return _by_pinv(*operands)
    return call(_LSTSQ, operands, (*a.shape[:-2], a.shape[-1], b.shape[-1]), a.dtype)


_LSTSQ = Routine(
    "lstsq",
    _lstsq,
    _lstsq_tangent,
    shortcut=lambda routines, *operands: _by_pinv(*operands) if _PINV in routines else None,
)
