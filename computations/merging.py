"""Keeping the terms of the normal form few, by adding up those that have the same maps."""

import math
from collections.abc import Hashable

from derivant.computations import build, terms
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Node
from derivant.computations.terms import Term, Terms, entries, moved
from derivant.expressions.formula import BOOL
from derivant.expressions.index import (
    Axis,
    IndexMap,
    Shape,
    axes_of,
    axes_read,
    compose,
    identity,
    ravel,
)

# The largest static mask that is worked out at compile time.
_MAX_KNOWN_MASK = 2**28
_MAX_GRIDS = 64


def presence(parts: Terms, shape: Shape) -> Node | None:
    """Where at least one of the terms is present; None if that is everywhere."""
    masks = [Term(t.mask or build.full(t.domain, True, BOOL), t.index) for t in parts]
    mask = terms.assemble(masks, shape, BOOL)
    if mask.number is None and mask.is_static and mask.size <= _MAX_KNOWN_MASK:
        known = build.constant(evaluate(mask))
        boxes = all(t.mask is None and all(entry.is_affine for entry in t.index) for t in parts)
        mask = mask if boxes and known.number is None and len(parts) <= 8 else known
    return None if mask.number == 1 else mask


def overlaid(parts: Terms, domain: Shape, index: IndexMap) -> Term:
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
        return [overlaid([Term(t.value, own, t.mask) for t, _ in boxes], first.domain, first.index)]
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
    return [overlaid(parts, hull, compose(first.index, first.domain, point))]


def _on_common_grids(parts: Terms) -> Terms:
    """A term over a flat vector takes the domain of one that has the same entries over a grid."""
    grids = [term for term in parts if len(term.domain) > 1]

    def split(term: Term) -> Term:
        for other in grids if len(term.domain) == 1 else ():
            if other.value.size == term.value.size:
                point = (ravel(identity(other.domain), other.domain),)
                if compose(term.index, term.domain, point) == other.index:
                    return terms.reindexed(term, point, other.index)
        return term

    return [*map(split, parts)] if 0 < len(grids) <= _MAX_GRIDS else parts


def merge(parts: Terms) -> Terms:
    """Add up the terms that have the same maps."""
    if len(parts) < 2:
        return parts
    groups: dict[Hashable, list[tuple[Term, list[int]]]] = {}
    for term in _on_common_grids(parts):
        key, corner = _anchored(term)
        groups.setdefault(key, []).append((term, corner))
    merged = [t for g in groups.values() for t in (_merge_boxes(g) if g[1:] else [g[0][0]])]
    return [term for term in merged if term.value.number != 0]


def consolidate(parts: Terms, shape: Shape) -> Terms:
    """A tensor's terms as one dense term, unless they cover little of it."""
    few = len(parts) <= 8 and entries(parts) * 8 <= math.prod(shape)
    if few or not parts or (len(parts) == 1 and parts[0].is_invertible):
        return parts
    return [overlaid(parts, shape, identity(shape))]
