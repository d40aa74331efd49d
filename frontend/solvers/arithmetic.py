"""Small operations on traced values that the solvers share."""

from collections.abc import Callable, Sequence
from typing import Any

from derivant.computations import build, singular, terms
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.numpy_api.registry import np
from derivant.tensor import Tensor, as_tensor

FLOAT = np.dtype(np.float64)


def real(value: Any) -> Any:
    return Tensor(build.cast(as_tensor(value).node, FLOAT))


def frozen(value: Any) -> Any:
    """The value, as a constant to every derivative."""
    return Tensor(build.apply(fn.stop_gradient, value.node))


def is_finite(x: Any) -> Any:
    """`np.isfinite` would compute x a second time, without pruning its known zeros."""
    return abs(x) < np.inf


def norm(x: Any, axis: int | None = None) -> Any:
    return np.sqrt(np.sum(x * x, axis))


def chosen(condition: Any, if_true: Sequence, if_false: Sequence) -> list:
    return [np.where(condition, a, b) for a, b in zip(if_true, if_false, strict=True)]


def nodes_of(values: Sequence[Any]) -> list[Node]:
    return [as_tensor(value).node for value in values]


def without_doubts(derivatives: Sequence[Node]) -> list[Node]:
    """A kink that a solver meets on its way does not change the derivative of its result."""
    return singular.unmarked(derivatives)


def termwise(function: Callable[[Any], Any], matrix: Any) -> Any:
    """The function of each term of a sparse matrix, which keeps it sparse."""
    parts = [
        terms.Term(function(Tensor(term.masked_value)).node, term.index)
        for term in terms.terms_of(matrix.node)
    ]
    return Tensor(terms.assemble(parts, matrix.shape, matrix.dtype))
