"""Plans for scatters: write each entry straight to its place, and accumulate only collisions."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from derivant.computations import build, merging, terms
from derivant.computations.nodes import Node, Scatter, Sum
from derivant.computations.patterns import positions
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.equations import invert, never_holds
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import (
    Index,
    IndexMap,
    Quotient,
    Shape,
    axes_of,
    clamp,
    compose,
    fixed,
    identity,
    ravel,
    renumbering,
    substitute,
)
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule.costs import Estimates, task_count
from derivant.optimize.schedule.kernel import Target

_LONGEST_UNROLLED = 7
# Up to this many pieces are told apart by their formulas, rather than by listing their entries.
_MAX_FORMULAS = 32
# Past both of these sizes there is a row for each core, rather than for each of many tasks.
_MAX_FINE_ROW, _MAX_FINE_ROWS = 2**10, 2**16


class Piece(NamedTuple):
    """For each point d of the domain, value[point(d)] goes to the flat position target(d)."""

    value: Node
    domain: Shape
    point: IndexMap
    target: Index


def short_axes(shape: Shape) -> list:
    return terms.short_axes(shape, _LONGEST_UNROLLED)


def pieces_of(value: Node, target: Index, order: Sequence[int] | None = None) -> list[Piece]:
    """The whole of `value`, with its short axes unrolled and the others looped over in `order`."""
    axes, short = axes_of(value.shape), short_axes(value.shape)
    looped = [
        axes[k] for k in (range(value.ndim) if order is None else order) if axes[k] not in short
    ]
    domain, numbers = tuple(axis.extent for axis in looped), renumbering(looped)
    pieces = []
    for case in itertools.product(*[range(axis.extent) for axis in short]):
        values = numbers | dict(zip(short, map(fixed, case)))
        point = substitute(identity(value.shape), values)
        pieces.append(Piece(value, domain, point, target.substitute(values)))
    return pieces


def _operands(pieces: Sequence[Piece]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(x for piece in pieces for x in (piece.value, *piece.target.sources)))


class Assembly(Node):
    """A buffer written in layers: pieces that are `stored`, then those `added` to them.

    Where the stored pieces leave gaps it is first `cleared`. `formulas` are the same entries as
    disjoint invertible terms, if they are known so; a reader can then do without the buffer.
    """

    def __init__(
        self,
        stored: tuple[Piece, ...],
        added: tuple[Piece, ...],
        cleared: bool,
        formulas: tuple[Term, ...],
        shape: Shape,
    ) -> None:
        super().__init__(_operands(stored + added), shape, (stored + added)[0].value.dtype)
        self.cleared, self.formulas = cleared, formulas
        zeros = pieces_of(build.zeros((self.size,), self.dtype), identity((self.size,))[0])
        adding = build.for_dtype(fn.add, self.dtype)
        self.layers = [(zeros if cleared else (), None), (stored, None), (added, adding)]
        self.operands += (zeros[0].value,) * cleared


class Partials(Node):
    """A row for each task, into which it accumulates its share of pieces of one domain."""

    def __init__(
        self, pieces: tuple[Piece, ...], combine: ScalarFunction, tasks: int, size: int
    ) -> None:
        super().__init__(_operands(pieces), (tasks, size), pieces[0].value.dtype)
        self.pieces, self.combine = pieces, combine


def accumulated(
    pieces: Sequence[Piece], combine: ScalarFunction, size: int, work: float, target: Target
) -> Node:
    """A vector of `size`, into which pieces of one domain are combined wherever they collide."""
    domain = pieces[0].domain
    # The rows must cost less to clear and add up than the entries do to compute.
    affordable = max(1, 2 * math.prod(domain) * len(pieces) // size)
    tasks = task_count(domain, work, target)
    if tasks * 32 > affordable or (size > _MAX_FINE_ROW and tasks * size > _MAX_FINE_ROWS):
        tasks = min(tasks, affordable, target.cores * max(target.group, 1))
    rows = Partials(tuple(pieces), combine, tasks, size)
    return build.reduce(combine, rows, [0])


def _flat_pieces(parts: Terms, shape: Shape) -> tuple[Piece, ...]:
    return tuple(piece for t in parts for piece in pieces_of(t.value, ravel(t.index, shape)))


def aligned(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Stored pieces of nearly one size share a domain, so one pass writes them all.

    The shorter ones store their last entries again.
    """
    domains = list(dict.fromkeys(piece.domain for piece in pieces))
    if not 1 < len(domains) <= _MAX_FORMULAS:
        return pieces

    def hull(domain: Shape) -> Shape:
        near = [
            d
            for d in domains
            if len(d) == len(domain) and all(abs(m - n) * 8 <= min(m, n) for m, n in zip(d, domain))
        ]
        return tuple(map(max, zip(*near)))

    hulls, found = {domain: hull(domain) for domain in domains}, []
    for value, domain, point, place in pieces:
        inside = [clamp(i, n) for i, n in zip(identity(hulls[domain]), domain)]
        *moved, place = compose((*point, place), domain, inside)
        found.append(Piece(value, hulls[domain], tuple(moved), place))
    return found


def _are_disjoint(parts: Terms) -> bool:
    for a, b in itertools.combinations(parts, 2):
        other = compose(b.index, b.domain, identity(b.domain, len(a.domain)))
        if not any(map(never_holds, zip(a.index, other))):
            return False
    return True


def _by_formulas(parts: Terms, shape: Shape) -> Assembly:
    cleared = terms.entries(parts) < math.prod(shape)
    return Assembly(_flat_pieces(parts, shape), (), cleared, tuple(parts), shape)


def _inverts_without_division(term: Term, shape: Shape) -> bool:
    system = invert(term.index, term.domain, identity(shape))
    atoms = [atom for entry in system.unknowns for atom in entry.compounds] if system else []
    return not any(isinstance(atom, Quotient) for atom in atoms)


def collided(parts: Terms, size: int, estimates: Estimates, target: Target) -> Node:
    """The sum of terms with flat indices that may collide."""
    groups: dict[Shape, list[Piece]] = {}
    for piece in _flat_pieces(parts, (size,)):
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
    for term in sorted(parts, key=lambda term: -term.value.size):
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


def _by_listing(parts: Terms, shape: Shape, summed: Callable[[Terms, int], Node]) -> Node:
    size, dtype = math.prod(shape), parts[0].value.dtype
    parts = merging.merge([p for t in parts for p in terms.unrolled(t, short_axes(t.domain))])
    if not parts:
        return build.zeros(shape, dtype)
    flat = [Term(t.masked_value, (ravel(t.index, shape),)) for t in parts]
    direct, rest, covered = _without_collisions(flat, size)
    stored = _flat_pieces(direct, (size,))
    if not rest:
        return Assembly(stored, (), not covered.all(), (), shape)
    if not all(term.is_static for term in rest) or terms.entries(rest) > 64 * size:
        everything = summed(flat, size)
        return build.gather(everything, (ravel(identity(shape), shape),), shape)
    # The collisions are summed in a vector of just their own positions.
    keys = [positions(term, (size,)) for term in rest]
    hit = np.zeros(size, bool)
    for own in keys:
        hit[own] = True
    places, slot = np.flatnonzero(hit), np.cumsum(hit) - 1
    compact = [
        Term(t.value, (tabulate(slot[own].reshape(t.domain), axes_of(t.domain)),))
        for t, own in zip(rest, keys)
    ]
    sums = summed(compact, len(places))
    if not direct and len(places) == size:
        return build.gather(sums, (ravel(identity(shape), shape),), shape)
    last = tuple(pieces_of(sums, tabulate(places, axes_of(places.shape))))
    if covered[places].any():
        return Assembly(stored, last, not covered.all(), (), shape)
    return Assembly(stored + last, (), not (covered | hit).all(), (), shape)


def plan_scatters(node: Node, summed: Callable[[Terms, int], Node]) -> Node:
    """A node with the value of a scatter, or of a sum with scatters in it.

    `summed` plans the terms that collide.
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
    return build.add_all([*dense, _by_listing(parts, node.shape, summed)])
