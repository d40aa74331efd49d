"""The fallback when terms multiply: collapsing them into one band, table or dense term."""

import math
from collections.abc import Iterable

import numpy as np

from derivant.computations import terms
from derivant.computations.limits import PLANNING_BYTES, admit
from derivant.computations.merging import overlaid, presence
from derivant.computations.patterns import pattern_of
from derivant.computations.terms import Term, Terms, entries, moved
from derivant.expressions import tables
from derivant.expressions.index import (
    IndexMap,
    Shape,
    axes_of,
    axes_read,
    identity,
    in_order,
    ravel,
    unravel,
)

# How many terms may read each row before they are collapsed.
_TERMS_PER_ROW = 48
# How many terms there may be if they are small, if they fill much of the tensor, and if both.
_MAX_TERMS, _MAX_DENSE_TERMS, _MAX_SMALL_DENSE_TERMS = 256, 32, 8
# A tensor with no more entries than this is computed in registers, so its terms cost nothing.
_MAX_UNROLLED = 256


def _repeats_no_position(term: Term, shape: Shape) -> bool:
    """The axes that it is broadcast along, as in a product of sparse matrices, are not listed."""
    listed = axes_read(entry for entry in term.index if not entry.axis)
    kept = [k for k, entry in enumerate(term.index) if entry.axes <= listed]
    admit(math.prod(axis.extent for axis in listed), PLANNING_BYTES, "A sparse intermediate")
    flat = ravel([term.index[k] for k in kept], tuple(shape[k] for k in kept))
    places = np.sort(tables.evaluate_flat(flat, in_order(listed)))
    return axes_read(term.index) == set(axes_of(term.domain)) and bool(np.diff(places).all())


def _as_table(parts: Terms, shape: Shape) -> Terms:
    """Static terms as one term that lists each position once."""
    if len(parts) == 1 and _repeats_no_position(parts[0], shape):
        return parts
    admit(entries(parts), PLANNING_BYTES, "A sparse intermediate")
    indptr, indices, placed = pattern_of(parts, shape)
    rows = np.repeat(np.arange(shape[0]), np.diff(indptr))
    others = np.unravel_index(indices, shape[1:]) if shape[1:] else ()
    domain = (len(indices),)
    index = tuple(tables.tabulate(places, axes_of(domain)) for places in (rows, *others))
    return [overlaid(placed, domain, index)]


def _as_band(parts: Terms, shape: Shape, tail: Shape, grid: Shape) -> Terms | None:
    """Stencil terms, whose column on `grid` is their row shifted, as one term over a window."""
    rank, shifts = len(shape), []
    for term in parts:
        rows, columns = term.index[:rank], unravel(ravel(term.index[rank:], tail), grid)
        gaps = [(column - row) % n for row, column, n in zip(rows, columns, grid)]
        window = in_order(axes_read(gaps))
        if not term.is_static or not axes_read(rows).isdisjoint(window):
            return None
        centred = [(tables.evaluate(g, window) + n // 2) % n - n // 2 for g, n in zip(gaps, grid)]
        shifts.append([tables.tabulate(np.asarray(values), window) for values in centred])
    low = [min(shift[k].low for shift in shifts) for k in range(rank)]
    widths = tuple(max(shift[k].high for shift in shifts) - low[k] + 1 for k in range(rank))
    if math.prod(shape + widths) > 16 * entries(parts):
        return None
    placed = [
        term._replace(index=(*term.index[:rank], *[s - o for s, o in zip(shift, low)]))
        for term, shift in zip(parts, shifts)
    ]
    rows, steps = identity(shape), identity(widths, rank)
    column = ravel([(i + s + o) % n for i, s, o, n in zip(rows, steps, low, grid)], grid)
    # The window's corners hold plain zeros: a mask for them would be as large as the values.
    value = terms.assemble(placed, shape + widths, parts[0].value.dtype)
    mask = (
        presence(placed, shape + widths)
        if any(t.mask and not t.mask.is_static for t in parts)
        else None
    )
    return [moved(Term(value, (), mask), rows + unravel(column, tail))]


def _reads_of_rows(term: Term, rank: int) -> int:
    """How many of its points differ in their row, or lie in the window of a band."""
    axes = axes_read(term.index[:rank])
    shifted = [a.inner for entry in term.index[rank:] for a in entry.compounds if a.inner.is_affine]
    axes = axes.union(*[inner.axes for inner in shifted if not inner.axes.isdisjoint(axes)])
    return math.prod(axis.extent for axis in axes)


def _is_crowded(count: int, filled: int, size: int, per_row: float) -> bool:
    """Whether handling that many terms one by one costs more than their structure saves."""
    if filled * 8 < size:
        return count > _MAX_TERMS and per_row > 4 and filled <= 256 * count
    is_small = _MAX_UNROLLED < size <= 4096 * count and per_row > 4
    return count > (_MAX_SMALL_DENSE_TERMS if is_small else _MAX_DENSE_TERMS)


def within_budget(
    parts: Terms, shape: Shape, tail: Shape, grids: Iterable[Shape] = (), multiplies: bool = True
) -> Terms:
    """The terms, collapsed into a band, a table or a dense term if too many read each row.

    A band needs the columns to lie on one of `grids`. The others are used only where the next
    operation `multiplies` terms, as they give up all structure.
    """
    if len(parts) <= 2:
        return parts
    per_row = sum(_reads_of_rows(term, len(shape)) for term in parts) / math.prod(shape)
    count, size = sum(multiplies or bool(term.domain) for term in parts), math.prod(shape + tail)
    is_crowded = _is_crowded(count, entries(parts), size, per_row)
    if per_row <= _TERMS_PER_ROW and not is_crowded:
        return parts
    for grid in dict.fromkeys([shape, tail, *grids]) if shape else ():
        fits = len(grid) == len(shape) and math.prod(grid) == math.prod(tail)
        if fits and per_row > _TERMS_PER_ROW and (band := _as_band(parts, shape, tail, grid)):
            return band
    has_tables = any(not entry.is_affine for term in parts for entry in term.index[: len(shape)])
    if not (is_crowded or (multiplies and (has_tables or per_row > 2 * _TERMS_PER_ROW))):
        return parts
    static = [term for term in parts if term.is_static]
    if static and entries(static) * 2 <= size:
        return _as_table(static, shape + tail) + [term for term in parts if not term.is_static]
    return [overlaid(parts, shape + tail, identity(shape + tail))]


def gather(parts: Terms, index: IndexMap, shape: Shape, source: Shape, tail: Shape) -> Terms:
    """Read the leading dimensions, of shape `source`, through `index`, into `shape`."""
    rank = len(source)
    found: Terms = []
    joined: Terms = []
    for term in parts:
        systems = list(terms.matches(term, index, shape))
        if term.is_static and any(map(terms.needs_join, systems)) and not term.is_invertible:
            joined.append(term)
        else:
            found += terms.gather_term(term, rank, systems)
    # Duplicates are summed first, or each join would multiply them.
    for term in _as_table(joined, source + tail) if joined else ():
        found += terms.gather_term(term, rank, terms.matches(term, index, shape))
    return found
