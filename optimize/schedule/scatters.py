"""Plans for scatters: write each entry straight to its place, and accumulate only collisions."""

import itertools
import math
from collections import Counter
from collections.abc import Callable

import numpy as np

from derivant.computations import build, merging, terms
from derivant.computations.nodes import Node, Scatter, Sum
from derivant.computations.patterns import positions
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.equations import invert, never_holds
from derivant.expressions.index import (
    Quotient,
    Shape,
    axes_of,
    compose,
    identity,
    ravel,
)
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule.assembly import (
    Assembly,
    Piece,
    accumulated,
    flat_pieces,
    pieces_of,
    short_axes,
)
from derivant.optimize.schedule.costs import Estimates
from derivant.optimize.schedule.reshaping import buffered
from derivant.optimize.schedule.target import Target

# Up to this many pieces are told apart by their formulas, rather than by listing their entries.
_MAX_FORMULAS = 32
# Rows of each task's own cost little if they are short, or if each place is hit this often.
_MIN_OWNED_SIZE, _MAX_OWNED_HITS = 2**15, 8

# The entries in a cache line, and in a term that several cores write.
_LINE, _MIN_STREWN = 8, 2**14
Summer = Callable[[Terms, int], Node]
Sharer = Callable[[Terms, int], list[Piece] | None]


def _are_disjoint(parts: Terms) -> bool:
    for a, b in itertools.combinations(parts, 2):
        other = compose(b.index, b.domain, identity(b.domain, len(a.domain)))
        if not any(map(never_holds, zip(a.index, other))):
            return False
    return True


def _by_formulas(parts: Terms, shape: Shape) -> Assembly:
    cleared = terms.entries(parts) < math.prod(shape)
    return Assembly(flat_pieces(parts, shape), (), cleared, tuple(parts), shape)


def _inverts_without_division(term: Term, shape: Shape) -> bool:
    system = invert(term.index, term.domain, identity(shape))
    atoms = [atom for entry in system.unknowns for atom in entry.compounds] if system else []
    return not any(isinstance(atom, Quotient) for atom in atoms)


def _loop_order(term: Term, is_cached: bool) -> list[int]:
    """The windows of a convolution overlap, so a store would wait on the one before it."""
    axes, (index,) = axes_of(term.domain), term.index
    sliding = [axis for axis in axes if index.is_affine and index.stride(axis) in (1, -1)]
    order = list(range(len(axes)))
    if len(sliding) == 2 and is_cached:
        order.sort(key=lambda k: (axes[k] in sliding, axes[k] in sliding and term.domain[k]))
    return order


def collided(parts: Terms, size: int, estimates: Estimates, target: Target) -> Node:
    """The sum of terms with flat indices that may collide."""
    groups: dict[Shape, list[Piece]] = {}
    # A window's offsets can pass over the row in turn only if it stays in the cache.
    is_cached = size * parts[0].value.dtype.itemsize <= target.cached_bytes
    for term in parts:
        for piece in pieces_of(term.value, term.index[0], _loop_order(term, is_cached)):
            groups.setdefault(piece.domain, []).append(piece)
    combine, sums = build.for_dtype(fn.add, parts[0].value.dtype), []
    for domain, pieces in groups.items():
        work = math.prod(domain) * sum(estimates[piece.value].work + 16 for piece in pieces)
        sums.append(accumulated(pieces, combine, size, work, target))
    return build.add_all(sums)


def _without_collisions(parts: Terms, size: int) -> tuple[Terms, Terms, np.ndarray]:
    """Terms that can be stored as they are, the rest, and the positions that the former cover."""
    covered, stamps = np.zeros(size, bool), np.empty(size, np.int32 if size < 2**31 else np.int64)
    direct, rest = [], []
    # Terms of one domain tend to share their work, so the largest such group stays together.
    siblings = Counter(term.domain for term in parts)
    for term in sorted(parts, key=lambda term: -term.value.size * siblings[term.domain]):
        if term.is_static and term.value.size <= size:
            places = positions(term, (size,))
            ordinals = np.arange(len(places), dtype=stamps.dtype)
            stamps[places] = ordinals
            if not covered[places].any() and (stamps[places] == ordinals).all():
                covered[places] = True
                direct.append(term)
                continue
        rest.append(term)
    return direct, rest, covered


def _is_strewn(parts: Terms, size: int) -> bool:
    """Whether tasks far apart in these terms would write to the same cache lines."""
    listed = [t for t in parts if not t.index[0].is_affine and t.value.size >= _MIN_STREWN]
    if not listed or terms.entries(parts) * 2 < size:
        return False
    halves = np.zeros((2, size // _LINE + 1), bool)
    for term in listed:
        for half, places in zip(halves, np.array_split(positions(term, (size,)), 2)):
            half[places // _LINE] = True
    return 4 * int(np.count_nonzero(halves.all(0))) > halves.shape[1]


def _by_reading(parts: Terms, shape: Shape) -> Node:
    """Disjoint terms are stored in their own order, and each place then reads its entry."""
    zero = build.zeros((1,), parts[0].value.dtype)
    values = list(dict.fromkeys([zero, *[term.value for term in parts]]))
    starts = dict(zip(values, itertools.accumulate([x.size for x in values], initial=0)))
    sources = np.zeros(math.prod(shape), int)
    for term in parts:
        sources[positions(term, sources.shape)] = starts[term.value] + np.arange(term.value.size)
    return build.gather(
        buffered(*values), (tabulate(sources.reshape(shape), axes_of(shape)),), shape
    )


def _by_listing(parts: Terms, shape: Shape, summed: Summer, owned: Sharer) -> Node:
    size, dtype = math.prod(shape), parts[0].value.dtype
    apart = [p for t in parts for p in terms.unrolled(t, short_axes(t.domain))]
    parts = merging.merge(apart)
    if not parts:
        return build.zeros(shape, dtype)
    if len(parts) == 1 and parts[0].value.size >= size > min(t.value.size for t in apart):
        # Padded to one box, the terms are the very sum being planned, which must not read itself.
        middle = len(apart) // 2
        halves = [terms.assemble(x, shape, dtype) for x in (apart[:middle], apart[middle:])]
        return build.add_all([plan_scatters(half, summed, owned) for half in halves])
    flat = [Term(t.masked_value, (ravel(t.index, shape),)) for t in parts]
    direct, rest, covered = _without_collisions(flat, size)
    stored = flat_pieces(direct, (size,))
    is_strewn = _is_strewn(direct, size)
    if not rest and is_strewn:
        return _by_reading(direct, shape)
    if not rest:
        return Assembly(stored, (), not covered.all(), (), shape)
    if not all(term.is_static for term in rest) or terms.entries(rest) > 64 * size:
        everything = summed(flat, size)
        return build.gather(everything, (ravel(identity(shape), shape),), shape)
    keys = [positions(term, (size,)) for term in rest]
    hit = np.zeros(size, bool)
    for own in keys:
        hit[own] = True
    is_widespread = _MIN_OWNED_SIZE <= size <= 2 * np.count_nonzero(hit)
    suits_owners = is_widespread and terms.entries(rest) <= _MAX_OWNED_HITS * size
    if suits_owners and (added := owned(flat, size)):
        return Assembly((), tuple(added), True, (), shape)
    # The collisions are summed in a vector of just their own positions.
    places, slot = np.flatnonzero(hit), np.cumsum(hit) - 1
    compact = [
        Term(t.value, (tabulate(slot[own].reshape(t.domain), axes_of(t.domain)),))
        for t, own in zip(rest, keys)
    ]
    sums = summed(compact, len(places))
    if not direct and len(places) == size:
        return build.gather(sums, (ravel(identity(shape), shape),), shape)
    summed_term = Term(sums, (tabulate(places, axes_of(places.shape)),))
    last = flat_pieces([summed_term], (size,))
    if covered[places].any():
        return Assembly(stored, last, not covered.all(), (), shape)
    if is_strewn:
        return _by_reading([*direct, summed_term], shape)
    return Assembly(stored + last, (), not (covered | hit).all(), (), shape)


def plan_scatters(node: Node, summed: Summer, owned: Sharer) -> Node:
    """A node with the value of a scatter, or of a sum with scatters in it.

    Terms that collide are `summed`, unless each core can add to a stretch that it has `owned`.
    """
    operands = node.operands if isinstance(node, Sum) else [node]
    dense = [operand for operand in operands if not isinstance(operand, Scatter)]
    parts = [t for x in operands if isinstance(x, Scatter) for t in terms.terms_of(x)]
    if not parts:
        return build.add_all(dense or [build.zeros(node.shape, node.dtype)])
    formulas = parts if len(parts) <= _MAX_FORMULAS else []
    formulas = [
        p
        for t in formulas
        for p in ([t] if t.is_invertible else terms.unrolled(t, short_axes(t.domain)))
    ]
    if 0 < len(formulas) <= _MAX_FORMULAS and all(
        t.is_static and t.is_invertible for t in formulas
    ):
        if _are_disjoint(formulas):
            return build.add_all([*dense, _by_formulas(formulas, node.shape)])
        if (dense or terms.entries(formulas) * 2 >= node.size) and all(
            _inverts_without_division(term, node.shape) for term in formulas
        ):
            return build.add_all([*dense, *[_by_formulas([t], node.shape) for t in formulas]])
    return build.add_all([*dense, _by_listing(parts, node.shape, summed, owned)])
