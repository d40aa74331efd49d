"""Nodes that exist only in a schedule: buffers that are written piece by piece."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from derivant.computations import build, terms
from derivant.computations.nodes import Map, Node, Reduction, Sum, walk
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import (
    Index,
    IndexMap,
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
from derivant.optimize.planes import LONGEST_UNROLLED
from derivant.optimize.schedule.costs import task_count
from derivant.optimize.schedule.target import Target

# How many points of a node may be unrolled: the first of these that keeps the code this short.
_UNROLLINGS, _MAX_UNROLLED_LENGTH = (81, 27, 9, 4), 5000
_MAX_ALIGNED = 32
# Past both of these sizes there is a row for each core, rather than for each of many tasks.
_MAX_FINE_ROW, _MAX_FINE_ROWS = 2**10, 2**16


class Piece(NamedTuple):
    """For each point d of the domain, value[point(d)] goes to the flat position target(d).

    It is skipped unless that position is `within` a start and a stop, if it has those.
    """

    value: Node
    domain: Shape
    point: IndexMap
    target: Index
    within: tuple[Index, ...] = ()


_most_unrolled = ContextVar("most_unrolled", default=_UNROLLINGS[0])


def short_axes(shape: Shape) -> list:
    return terms.short_axes(shape, LONGEST_UNROLLED, _most_unrolled.get())


def unrolling_for(outputs: Sequence[Node]) -> AbstractContextManager:
    """A block in which `short_axes` unrolls less, if this graph's code would be too long."""
    shapes = Counter([node.shape for node in walk(outputs) if isinstance(node, Map | Sum)])

    def length(most: int) -> int:
        axes = {shape: terms.short_axes(shape, LONGEST_UNROLLED, most) for shape in shapes}
        return sum(n * math.prod(x.extent for x in axes[shape]) for shape, n in shapes.items())

    limit = max(_MAX_UNROLLED_LENGTH, _UNROLLINGS[-1] * shapes.total())
    return _most_unrolled.set(next(most for most in _UNROLLINGS if length(most) <= limit))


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


class TileSum(Reduction):
    """A tile's sum of products, which accumulates in its own precision as BLAS does."""


class Tiles(Assembly):
    """Its pieces fill the registers, so they have a kernel to themselves."""


class PartialTiles(Partials):
    """Tiles that are added to a row for each task, likewise in a kernel to themselves."""


def accumulated(
    pieces: Sequence[Piece], combine: ScalarFunction, size: int, work: float, target: Target
) -> Node:
    """A vector of `size`, into which pieces of one domain are combined wherever they collide."""
    domain = pieces[0].domain
    # The rows must cost less to clear and add up than the entries do to compute.
    affordable = max(1, 2 * math.prod(domain) * len(pieces) // size)
    tasks = task_count(domain, work, target)
    if tasks * 32 > affordable or (size > _MAX_FINE_ROW and tasks * size > _MAX_FINE_ROWS):
        tasks = min(tasks, affordable, target.cores * target.group_size)
    rows = Partials(tuple(pieces), combine, tasks, size)
    return build.reduce(combine, rows, [0])


def flat_pieces(parts: Terms, shape: Shape) -> tuple[Piece, ...]:
    return tuple(piece for t in parts for piece in pieces_of(t.value, ravel(t.index, shape)))


def aligned(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """Stored pieces of nearly one size share a domain, so one pass writes them all.

    The shorter ones store their last entries again.
    """
    domains = list(dict.fromkeys(piece.domain for piece in pieces))
    if not 1 < len(domains) <= _MAX_ALIGNED:
        return pieces

    def hull(domain: Shape) -> Shape:
        near = [
            d
            for d in domains
            if len(d) == len(domain) and all(abs(m - n) * 8 <= min(m, n) for m, n in zip(d, domain))
        ]
        return tuple(map(max, zip(*near)))

    hulls, found = {domain: hull(domain) for domain in domains}, []
    for value, domain, point, place, _ in pieces:
        inside = [clamp(i, n) for i, n in zip(identity(hulls[domain]), domain)]
        *moved, place = compose((*point, place), domain, inside)
        found.append(Piece(value, hulls[domain], tuple(moved), place))
    return found
