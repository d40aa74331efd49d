"""Adding a mesh's elements straight into the result, of which each core owns a stretch.

A core takes every element that reaches its stretch, and skips the entries that lie outside. In a
mesh whose numbering follows space, few elements are thus computed twice.
"""

import numpy as np

from derivant.computations.patterns import positions
from derivant.computations.terms import Terms, entries
from derivant.expressions.index import Shape, axes_of, compose, identity
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule.assembly import Piece
from derivant.optimize.schedule.costs import MAX_REPETITION

_MIN_ELEMENTS_PER_CORE = 256
# One core may add the entries of small kinds alone, up to one in this many.
_MAX_SERIAL_SHARE = 8


def by_owners(parts: Terms, size: int, cores: int) -> list[Piece] | None:
    """Pieces to add, from static terms with flat indices. Each domain lists one kind of element."""
    kinds: dict[Shape, Terms] = {}
    for term in parts:
        kinds.setdefault(term.domain, []).append(term)
    found: dict[Shape, list[Piece]] = {}
    few = entries(parts) // _MAX_SERIAL_SHARE
    for own in kinds.values():
        pieces = _shared_out(own, size, cores)
        # Kinds in one kernel would run at the same time, with different owners.
        if pieces is None or (cores > 1 and pieces[0].domain in found):
            pieces, few = _on_one_core(own), few - entries(own)
        if few < 0:
            return None
        found.setdefault(pieces[0].domain, []).extend(pieces)
    return [piece for pieces in found.values() for piece in pieces]


def _on_one_core(parts: Terms) -> list[Piece]:
    domain = parts[0].domain
    point = identity(domain, 1)
    return [Piece(t.value, (1, *domain), point, compose(t.index, domain, point)[0]) for t in parts]


def _shared_out(parts: Terms, size: int, cores: int) -> list[Piece] | None:
    domain = parts[0].domain
    if domain[:1] < (_MIN_ELEMENTS_PER_CORE * cores,):
        return None
    count = domain[0]
    low, high = np.full(count, size), np.zeros(count, int)
    for term in parts:
        places = positions(term, (size,)).reshape(count, -1)
        np.minimum(low, places.min(axis=1), out=low)
        np.maximum(high, places.max(axis=1), out=high)
    bounds = np.array([0, *np.quantile((low + high) / 2, np.arange(1, cores) / cores), size], int)
    reaches = (low < bounds[1:, None]) & (high >= bounds[:-1, None])
    share = reaches.sum(axis=1).max()
    if share * cores > MAX_REPETITION * count:
        return None
    # Shorter lists are filled up with foreign elements, of which every entry is skipped.
    chosen = np.argsort(~reaches, axis=1, kind="stable")[:, :share]
    loops = (*chosen.shape, *domain[1:])
    point = (tabulate(chosen, axes_of(chosen.shape)), *identity(loops)[2:])
    within = tuple(tabulate(ends, axes_of((cores,))) for ends in (bounds[:-1], bounds[1:]))
    return [Piece(t.value, loops, point, compose(t.index, domain, point)[0], within) for t in parts]
