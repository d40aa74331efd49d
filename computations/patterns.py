"""Listing where the entries of static terms lie."""

import math
from typing import NamedTuple

import numpy as np

from derivant.computations.terms import Term, Terms, entries
from derivant.expressions import tables
from derivant.expressions.index import Shape, axes_of, ravel


class Pattern(NamedTuple):
    """The distinct positions as sorted CSR, and the terms pointed at their slots in its values."""

    indptr: np.ndarray
    indices: np.ndarray
    placed: Terms


def positions(term: Term, shape: Shape) -> np.ndarray:
    """The flat position of each of the term's entries."""
    return tables.evaluate_flat(ravel(term.index, shape), axes_of(term.domain))


def pattern_of(parts: Terms, shape: Shape) -> Pattern:
    """The first axis gives the rows, and all the others the columns."""
    from scipy.sparse import csc_array, csr_array

    count, height, width = entries(parts), shape[0], math.prod(shape[1:])
    dtype = np.int32 if max(count, height, width) < 2**31 else np.int64
    ends = np.cumsum([0, *[term.value.size for term in parts]])

    def by_term(array: np.ndarray) -> list[np.ndarray]:
        return [array[a:b].reshape(term.domain) for term, a, b in zip(parts, ends, ends[1:])]

    rows, columns = np.empty((2, count), dtype)
    for term, own_rows, own_columns in zip(parts, by_term(rows), by_term(columns)):
        axes = axes_of(term.domain)
        own_rows[...] = tables.evaluate(term.index[0], axes)
        own_columns[...] = tables.evaluate(ravel(term.index[1:], shape[1:]), axes)
    # SciPy sorts by counting. With a column for each entry, it finds no duplicates to add up.
    ordinals = np.arange(count + 1, dtype=dtype)
    by_row = csc_array((columns, rows, ordinals), (height, count)).tocsr()
    ordered = csr_array((by_row.indices, by_row.data, by_row.indptr), (height, width))
    ordered.sort_indices()
    indptr, indices, is_new = ordered.indptr, ordered.indices, np.ones(count + 1, bool)
    np.not_equal(indices[1:], indices[:-1], out=is_new[1:count])
    is_new[indptr] = True
    if not is_new.all():
        ordinals = is_new.cumsum(dtype=dtype, out=ordinals) - 1
        indptr, indices = ordinals[indptr], indices[is_new[:count]]
    slots = rows
    slots[ordered.data] = ordinals[:count]
    placed = [
        term._replace(index=(tables.tabulate(own, axes_of(term.domain)),))
        for term, own in zip(parts, by_term(slots))
    ]
    return Pattern(indptr.astype(dtype, copy=False), indices.astype(dtype, copy=False), placed)
