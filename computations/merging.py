"""Keeping the terms of the normal form few: merging like terms, and collapsing past a budget."""

import math
from collections.abc import Hashable, Iterable

import numpy as np

from derivant.computations import build, terms
from derivant.computations.evaluate import evaluate
from derivant.computations.limits import PLANNING_BYTES, admit
from derivant.computations.nodes import Node
from derivant.computations.terms import Term, Terms, entries, moved
from derivant.expressions import tables
from derivant.expressions.formula import BOOL
from derivant.expressions.index import (
    Axis,
    IndexMap,
    Shape,
    axes_of,
    axes_read,
    compose,
    identity,
    in_order,
    ravel,
    unravel,
)

# How many terms may read each row before a gather, which multiplies them, collapses them.
_TERMS_PER_ROW = 48
_MAX_TERMS = 256
_MAX_DENSE_TERMS = 32
# The largest static mask that is worked out at compile time.
_MAX_KNOWN_MASK = 2**28


def presence(parts: Terms, shape: Shape) -> Node | None:
    """Where at least one of the terms is present; None if that is everywhere."""
    masks = [Term(t.mask or build.full(t.domain, True, BOOL), t.index) for t in parts]
    mask = terms.assemble(masks, shape, BOOL)
    if mask.number is None and mask.is_static and mask.size <= _MAX_KNOWN_MASK:
        known = build.constant(evaluate(mask))
        boxes = all(t.mask is None and all(entry.is_affine for entry in t.index) for t in parts)
        mask = mask if boxes and known.number is None and len(parts) <= 8 else known
    return None if mask.number == 1 else mask


def _overlaid(parts: Terms, domain: Shape, index: IndexMap) -> Term:
    """One term over `domain`, which the parts' own indices point into."""
    mask = parts[0].mask
    if all(t.mask is mask and t.domain == domain and t.index == identity(domain) for t in parts):
        value = build.add_all([term.value for term in parts])
    else:
        value, mask = terms.assemble(parts, domain, parts[0].value.dtype), presence(parts, domain)
    return moved(Term(value, (), mask), index)


def _anchored(term: Term) -> tuple[Hashable, list[int]]:
    """A key that terms share if they differ only in the box they cover, and that box's corner."""
    if not term.domain:
        return term.index, []
    pinned = axes_read(atom.inner for entry in term.index for atom in entry.compounds)
    corner: dict[object, int] = {}
    for entry in term.index:
        if len(entry.terms) == 1 and entry.terms[0][1] == 1 and entry.axes.isdisjoint(pinned):
            corner.setdefault(entry.terms[0][0], entry.offset)
    key = tuple(
        (
            entry.offset - sum(k * corner.get(atom, 0) for atom, k in entry.terms),
            *[(a.position if type(a) is Axis and a in corner else a, k) for a, k in entry.terms],
        )
        for entry in term.index
    )
    return key, [corner.get(axis, 0) for axis in axes_of(term.domain)]


def _merge_boxes(boxes: list[tuple[Term, list[int]]]) -> Terms:
    """Terms that overlap are padded to a common box."""
    first, first_corner = boxes[0]
    if all(term.domain == first.domain and corner == first_corner for term, corner in boxes):
        own = identity(first.domain)
        return [
            _overlaid([Term(t.value, own, t.mask) for t, _ in boxes], first.domain, first.index)
        ]
    rank = range(len(first.domain))
    low = [min(corner[k] for _, corner in boxes) for k in rank]
    hull = tuple(max(corner[k] + t.domain[k] for t, corner in boxes) - low[k] for k in rank)
    if math.prod(hull) >= entries(term for term, _ in boxes):
        same: dict[tuple, list] = {}
        for term, corner in boxes:
            same.setdefault((term.domain, *corner), []).append((term, corner))
        return [
            t
            for group in same.values()
            for t in (_merge_boxes(group) if group[1:] else [group[0][0]])
        ]
    parts = [
        t._replace(index=tuple(i + c - o for i, c, o in zip(identity(t.domain), corner, low)))
        for t, corner in boxes
    ]
    point = [i + o - c for i, o, c in zip(identity(hull), low, first_corner)]
    return [_overlaid(parts, hull, compose(first.index, first.domain, point))]


def merge(parts: Terms) -> Terms:
    """Add up the terms that have the same maps."""
    if len(parts) < 2:
        return parts
    groups: dict[Hashable, list[tuple[Term, list[int]]]] = {}
    for term in parts:
        key, corner = _anchored(term)
        groups.setdefault(key, []).append((term, corner))
    merged = [t for g in groups.values() for t in (_merge_boxes(g) if g[1:] else [g[0][0]])]
    return [term for term in merged if term.value.number != 0]


def consolidate(parts: Terms, shape: Shape) -> Terms:
    """A tensor's terms as one dense term, unless they cover little of it."""
    few = len(parts) <= 8 and entries(parts) * 8 <= math.prod(shape)
    if few or not parts or (len(parts) == 1 and parts[0].is_invertible):
        return parts
    return [_overlaid(parts, shape, identity(shape))]


def positions(term: Term, shape: Shape) -> np.ndarray:
    """The flat position of each of a static term's entries."""
    return tables.evaluate_flat(ravel(term.index, shape), axes_of(term.domain))


def distinct_positions(keys: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted positions that occur in `keys`, and each key's place among them."""
    distinct, slots = np.unique(np.concatenate([np.empty(0, int), *keys]), return_inverse=True)
    return distinct, np.split(slots, np.cumsum([len(own) for own in keys], dtype=int)[:-1])


def _as_table(parts: Terms, shape: Shape) -> Terms:
    """Static terms as one term that lists each position once."""
    admit(entries(parts), PLANNING_BYTES, "A sparse intermediate")
    distinct, pieces = distinct_positions([positions(term, shape) for term in parts])
    if len(distinct) == entries(parts) and len(parts) == 1:
        return parts
    placed = [
        term._replace(index=(tables.tabulate(piece.reshape(term.domain), axes_of(term.domain)),))
        for term, piece in zip(parts, pieces)
    ]
    domain = (len(distinct),)
    index = tuple(tables.tabulate(k, axes_of(domain)) for k in np.unravel_index(distinct, shape))
    return [_overlaid(placed, domain, index)]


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
    # Many small terms cost more to handle one by one than their structure saves.
    count, size = sum(multiplies or bool(term.domain) for term in parts), math.prod(shape + tail)
    is_crowded = (count > _MAX_TERMS and per_row > 4 and entries(parts) <= 256 * count) or (
        count > _MAX_DENSE_TERMS and entries(parts) * 8 >= size
    )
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
    return [_overlaid(parts, shape + tail, identity(shape + tail))]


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
