"""B.T @ diag(w) @ B as one routine, of which only a triangle need be computed."""

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Call, Node, Routine
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula


def _signed(rows: np.ndarray, signs: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    # NumPy computes one triangle of an array times its transpose.
    if (signs >= 0).all():
        return np.matmul(rows.mT, rows, out=out)
    if (signs <= 0).all():
        return np.negative(np.matmul(rows.mT, rows), out=out)
    return np.matmul(rows.mT, signs[..., None] * rows, out=out)


def _weighted(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _signed(np.sqrt(abs(weights))[..., None] * rows, np.sign(weights))


GRAM = Routine("gram", _weighted)
_SIGNED_GRAM = Routine("gram", _signed, writes_in_place=True)


def _scaled(rows: Node, weights: Node) -> Node:
    return build.apply(fn.multiply, build.spread(weights, range(weights.ndim), rows.shape), rows)


def with_signs(gram: Node) -> Call:
    """The form for BLAS, in which each factor has taken the root of the weights."""
    rows, weights = gram.operands[0], Formula(gram.operands[1])
    operands = _scaled(rows, fn.sqrt(abs(weights)).expression), fn.sign(weights).expression
    return Call(operands, _SIGNED_GRAM, gram.shape, gram.dtype)


def as_plain_product(gram: Node) -> Node:
    (rows, weights), batch = gram.operands, list(range(gram.ndim - 2))
    factors = [(rows, [*batch, "k", "i"]), (_scaled(rows, weights), [*batch, "k", "j"])]
    return layout.einsum(factors, [*batch, "i", "j"])
