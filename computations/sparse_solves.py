"""Solving with a sparse matrix whose pattern is known at compile time, by LAPACK or SuperLU."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from derivant.computations import build
from derivant.computations.nodes import Call, Node, Routine
from derivant.expressions import functions as fn
from derivant.expressions.index import axes_of, identity
from derivant.expressions.interning import Data, data
from derivant.expressions.tables import tabulate

# (columns, "N" or "T") -> the solution with the matrix, or with its transpose
Solver = Callable[[np.ndarray, str], np.ndarray]
# The values of a matrix -> its solver, or None if it is singular
Factorisation = Callable[[np.ndarray], Solver | None]

# A band is factorised as such if at least one in this many of its entries is present.
_MOST_BAND_WASTE = 8


def _by_bands(rows: np.ndarray, columns: np.ndarray, size: int) -> Factorisation | None:
    from scipy.linalg.blas import dtbsv
    from scipy.linalg.lapack import dgbtrf, dgbtrs

    lower, upper = int(np.max(rows - columns, initial=0)), int(np.max(columns - rows, initial=0))
    if (lower + upper + 1) * size > _MOST_BAND_WASTE * len(rows):
        return None
    height = 2 * lower + upper + 1
    places = columns.astype(np.intp) * height + (lower + upper + rows - columns)
    unexchanged = np.arange(size)

    def factorise(values: np.ndarray) -> Solver | None:
        bands = np.zeros(size * height)
        bands[places] = values
        factors, pivots, failure = dgbtrf(
            bands.reshape(size, -1).T, lower, upper, overwrite_ab=True
        )
        if failure:
            return None
        # Without exchanges of rows the factors are two plain triangles, which BLAS solves faster.
        is_plain = np.array_equal(pivots, unexchanged)
        below, above = (np.asfortranarray(x) for x in (factors[lower + upper :], factors[lower:]))

        def solve(b: np.ndarray, mode: str) -> np.ndarray:
            if not is_plain or mode == "T" or b.shape[1] != 1:
                return dgbtrs(factors, lower, upper, b, pivots, trans=mode == "T")[0]
            half = dtbsv(lower, below, b[:, 0], lower=True, diag=True)
            return dtbsv(upper, above, half, overwrite_x=True)[:, None]

        return solve

    return factorise


def _by_reordered_bands(rows: np.ndarray, columns: np.ndarray, size: int) -> Factorisation | None:
    """Fields that are stored one after the other make a band once they are interleaved."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    order = reverse_cuthill_mckee(csr_array((np.ones(len(rows)), (rows, columns)), (size, size)))
    back = np.argsort(order)
    banded = _by_bands(back[rows], back[columns], size)
    return banded and (lambda values: _reordered(banded(values), order, back))


def _reordered(solve: Solver | None, order: np.ndarray, back: np.ndarray) -> Solver | None:
    return solve and (lambda b, mode: solve(b[order], mode)[back])


def _as_dense(rows: np.ndarray, columns: np.ndarray, size: int) -> Factorisation | None:
    from scipy.linalg.lapack import dgetrf, dgetrs

    def factorise(values: np.ndarray) -> Solver | None:
        matrix = np.zeros((size, size), order="F")
        matrix[rows, columns] = values
        factors, pivots, failure = dgetrf(matrix, overwrite_a=True)
        return None if failure else lambda b, mode: dgetrs(factors, pivots, b, mode == "T")[0]

    return factorise if 4 * len(rows) > size * size else None


def _by_superlu(rows: np.ndarray, columns: np.ndarray, size: int) -> Factorisation:
    from scipy.sparse import csc_array, eye_array
    from scipy.sparse.linalg import splu

    numbered = csc_array((np.arange(1, len(rows) + 1), (rows, columns)), (size, size))
    present = numbered.astype(bool)
    is_symmetric = 2 * (present != present.T).nnz <= present.nnz
    options: dict = {"diag_pivot_thresh": 0.1, "options": {"SymmetricMode": True}}
    options, ordering = (options, "MMD_AT_PLUS_A") if is_symmetric else ({}, "COLAMD")
    # Only the pattern matters to the order, so a matrix that is surely regular stands in.
    regular = (present + 2.0 * size * eye_array(size)).tocsc()
    order = np.argsort(splu(regular, ordering, **options).perm_c)
    reordered, back = numbered[order][:, order].tocsc(), np.argsort(order)
    reordered.sort_indices()
    places = reordered.data - 1

    def factorise(values: np.ndarray) -> Solver | None:
        matrix = csc_array((values[places], reordered.indices, reordered.indptr), (size, size))
        try:
            # Narrow panels suit the thin factors of meshes, and save a third of the time.
            factors = splu(matrix, "NATURAL", panel_size=4, **options)
        except RuntimeError:
            return None
        return _reordered(factors.solve, order, back)

    return factorise


class _Factoriser:
    """It analyses the pattern once, and keeps the last factors for the adjoint and for tangents."""

    def __init__(self, indptr: Data, indices: Data) -> None:
        self.pattern, self.size, self.columns = (indptr, indices), indptr.size - 1, indices.array
        self.rows = np.repeat(np.arange(self.size), np.diff(indptr.array))
        self._last: tuple[bytes, Solver | None] | None = None

    def __reduce__(self) -> tuple:
        return _Factoriser, self.pattern

    @cached_property
    def _factorise(self) -> Factorisation:
        pattern = self.rows, self.columns, self.size
        found = _as_dense(*pattern) or _by_bands(*pattern) or _by_reordered_bands(*pattern)
        return found or _by_superlu(*pattern)

    def solve(self, mode: str, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if values.ndim > 1:
            return np.array([self.solve(mode, *member) for member in zip(values, columns)])
        key = values.tobytes()
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, self._factorise(values.astype(float))
        return last[1](np.asarray(columns, float), mode) if last[1] else columns * np.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseSolve(Routine):
    """Its first operand holds the entries at these rows and columns. Only formulas ask for them."""

    rows: np.ndarray
    columns: np.ndarray
    is_transposed: bool


class _Solves:
    """The routines for one pattern: with the matrix, and with its transpose."""

    def __init__(self, indptr: Data, indices: Data) -> None:
        factoriser = _Factoriser(indptr, indices)
        self._rows, self._columns = factoriser.rows, factoriser.columns
        self._routines = {
            mode: SparseSolve(
                "spsolve",
                partial(factoriser.solve, mode),
                partial(self._tangent, mode),
                partial(self.call, opposite),
                rows=self._rows,
                columns=self._columns,
                is_transposed=mode == "T",
            )
            for mode, opposite in ("NT", "TN")
        }

    def call(self, mode: str, values: Node, columns: Node) -> Node:
        if columns.number == 0:
            return columns
        return Call((values, columns), self._routines[mode], columns.shape, columns.dtype)

    def _tangent(
        self, mode: str, x: Node, inputs: Sequence[Node], tangents: Sequence[Node]
    ) -> Node:
        """dx = -A^-1 dA x"""
        domain = (*tangents[0].shape, x.shape[-1])
        (*batch, _, column), entry = identity(domain), axes_of(domain)[-2:-1]
        written, read = (tabulate(own, entry) for own in (self._rows, self._columns))
        written, read = (written, read) if mode == "N" else (read, written)
        change = build.spread(tangents[0], range(tangents[0].ndim), domain)
        products = build.apply(fn.multiply, change, build.gather(x, (*batch, read, column), domain))
        error = build.scatter(products, (*batch, written, column), x.shape)
        return build.apply(fn.negative, self.call(mode, inputs[0], error))


_solves: weakref.WeakValueDictionary[tuple[Data, Data], _Solves] = weakref.WeakValueDictionary()


def solve(
    indptr: np.ndarray, indices: np.ndarray, values: Node, columns: Node, is_transposed: bool
) -> Node:
    """The solution for each column, given a CSR matrix. It is NaN if that is singular."""
    pattern = data(indptr), data(indices)
    solves = _solves.get(pattern) or _solves.setdefault(pattern, _Solves(*pattern))
    return solves.call("T" if is_transposed else "N", values, columns)
