"""SciPy's direct solvers for sparse and banded systems, with traced entries."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant.computations import build, sparse_solves, terms
from derivant.computations.nodes import Node, Tag, walk
from derivant.numpy_api import IMPLEMENTATIONS
from derivant.numpy_api.signatures import unsupported
from derivant.optimize.sparsity import compress, pattern_variables
from derivant.tensor import Tensor, as_tensor

# A matrix is factorised as sparse from this many rows, if at most one entry in so many is present.
_LEAST_SPARSE_ROWS, _SPARSITY = 49, 4


def is_sparse(matrix: Node) -> bool:
    """Whether its terms leave out enough of a large matrix, at places known while tracing."""
    parts = terms.terms_of(matrix)
    is_thin = _SPARSITY * terms.entries(parts) <= matrix.size
    return min(matrix.shape) >= _LEAST_SPARSE_ROWS and is_thin and all(x.is_static for x in parts)


class Factors:
    """What `splu` returns in a trace."""

    def __init__(self, matrix: Any) -> None:
        node = as_tensor(matrix).node
        if node.ndim != 2 or node.shape[0] != node.shape[1]:
            raise ValueError(f"matrix must be square (has shape {node.shape})")
        for variable in pattern_variables(node):
            Tensor(variable).value("The pattern of a sparse matrix")
        # Finding the pattern rewrites the graph, which must leave the points of derivatives alone.
        points = [x for x in walk([node], lambda x: isinstance(x, Tag)) if isinstance(x, Tag)]
        hidden = [build.placeholder(x.shape, x.dtype) for x in points]
        (opaque,) = build.rewrite([node], replaced=dict(zip(points, hidden)))
        *self._pattern, values = compress(opaque, keeps_marks=True)
        (self._values,) = build.rewrite([values], replaced=dict(zip(hidden, points)))
        self.shape = node.shape

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        rhs = as_tensor(rhs)
        if rhs.shape[:1] != self.shape[:1] or rhs.ndim > 2:
            raise ValueError(f"matrix - rhs dimension mismatch ({self.shape} - {rhs.shape})")
        dtype = np.result_type(self._values.dtype, rhs.dtype, np.float32)
        columns = build.cast(rhs.reshape(len(rhs), -1).node, dtype)
        indptr, indices = self._pattern
        values = build.cast(self._values, dtype)
        found = sparse_solves.solve(indptr, indices, values, columns, trans != "N")
        return Tensor(found).reshape(rhs.shape)

    def __getattr__(self, name: str) -> Any:
        if name in ("L", "U", "perm_r", "perm_c", "nnz"):
            raise unsupported(f"`{name}` of a factorisation")
        raise AttributeError(name)


def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    b = as_tensor(b)
    x = Factors(A).solve(b.toarray())
    return x[:, 0] if b.shape[1:] == (1,) else x.sparse_like(b)


def splu(A: Any, *tuning: Any, **named_tuning: Any) -> Factors:
    """Its other arguments only tune the algorithm."""
    return Factors(A)


def factorized(A: Any) -> Callable[[Any], Any]:
    return Factors(A).solve


def solve_banded(l_and_u: tuple[int, int], ab: Any, b: Any, *permissions: Any, **named: Any) -> Any:
    (lower, upper), ab = l_and_u, as_tensor(ab)
    if ab.ndim != 2 or len(ab) != lower + upper + 1:
        raise ValueError("invalid values for the number of lower and upper diagonals")
    size, offsets = ab.shape[1], [k for k in range(-lower, upper + 1) if abs(k) < ab.shape[1]]
    if ab.node.is_static:
        from scipy.sparse import dia_array

        rows = dia_array((np.asarray(ab), range(upper, -lower - 1, -1)), (size, size))
        return Factors(rows).solve(b)
    diagonals = [ab[upper - k, max(k, 0) : size + min(k, 0)] for k in offsets]
    diags_array = IMPLEMENTATIONS.by_name["scipy.sparse.diags_array"]
    return Factors(diags_array(diagonals, offsets=offsets, shape=(size, size))).solve(b)
