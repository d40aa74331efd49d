"""The scatter normal form: a tensor as a sum of terms, and the linear maps that keep that form.

    for d in domain:   T[index(d)] += value(d)

A derivative's index is its row followed by its column. The functions here act on leading
dimensions and carry the rest along, so they serve derivatives and plain sparse tensors alike.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from derivant.computations import build
from derivant.computations.build import apply, gather
from derivant.computations.limits import PLANNING_BYTES, admit
from derivant.computations.nodes import Node, Scatter, Sum
from derivant.expressions import functions as fn
from derivant.expressions.equations import System, invert, join, preimage, solve
from derivant.expressions.index import (
    Axis,
    Index,
    IndexMap,
    Shape,
    axes_of,
    axes_read,
    compose,
    identity,
    in_order,
    renumbering,
    substitute,
)


class Term(NamedTuple):
    """Its domain is the shape of `value`. Where `mask` is false it is absent, even if NaN."""

    value: Node
    index: IndexMap  # type: ignore[assignment]
    mask: Node | None = None

    @property
    def domain(self) -> Shape:
        return self.value.shape

    @property
    def masked_value(self) -> Node:
        return self.value if self.mask is None else apply(fn.mask, self.mask, self.value)

    @property
    def is_static(self) -> bool:
        """Whether its positions are known at compile time."""
        return not any(entry.sources for entry in self.index)

    @property
    def is_invertible(self) -> bool:
        """Whether a formula gives the one point of the domain that a position comes from."""
        target = identity(tuple(entry.high + 1 for entry in self.index))
        return invert(self.index, self.domain, target) is not None


Terms = list[Term]


def entries(terms: Iterable[Term]) -> int:
    return sum(term.value.size for term in terms)


def _axis_order(index: IndexMap) -> list[Axis]:
    order: dict[Axis, None] = {}
    for entry in index:
        if len(entry.axes) > 1 and entry.is_affine:
            axes = sorted(in_order(entry.axes), key=lambda axis: -abs(entry.stride(axis) or 0))
        else:
            axes = in_order(entry.axes)
        order |= dict.fromkeys(axes)
    return list(order)


def reindexed(term: Term, point: IndexMap, index: IndexMap) -> Term:
    """The term whose value at `index` is that of `term` at `point`, both over any axes.

    In normal form: axes are numbered as the index first reads them, run forward and unrotated
    there, and are summed if it never does.
    """
    if not term.domain and not any([entry.terms for entry in index]):
        return Term(term.value, index, term.mask)
    seen: set[Axis] = set()
    for position in range(len(index)):
        entry = index[position]
        if len(entry.axes) == 1 and not entry.axes <= seen:
            (axis,) = entry.axes
            if entry.stride(axis) != 1 and entry.high - entry.low == axis.high:
                turn = preimage(entry, axis.index + entry.low) or {}
                point, index = substitute(point, turn), substitute(index, turn)
        seen |= entry.axes
    read = _axis_order(index)
    axes = read + in_order(axes_read(point).difference(read))
    numbers, domain = renumbering(axes), tuple(axis.extent for axis in axes)
    point, index = substitute(point, numbers), substitute(index, numbers)
    value, mask = gather(term.value, point, domain), term.mask and gather(term.mask, point, domain)
    summed = range(len(read), len(axes))
    if mask and not set(summed).isdisjoint(build.varying(mask)):
        value = apply(fn.mask, mask, value)
    return Term(build.total(value, summed), index, mask and build.total(mask, summed))


def moved(term: Term, index: IndexMap) -> Term:
    """The same values at other positions."""
    return reindexed(term, identity(term.domain), index)


def whole(node: Node) -> Terms:
    """A dense tensor, as at most one term."""
    return [] if node.number == 0 else [moved(Term(node, ()), identity(node.shape))]


def unit(shape: Shape, dtype: np.dtype) -> Terms:
    """The derivative of a tensor by itself."""
    ones = build.full(shape, 1, dtype)
    return [Term(term.value, term.index * 2) for term in whole(ones)]


def terms_of(node: Node) -> Terms:
    """The sums and scatters at the top of a graph, as terms."""
    found: Terms = []
    pending = [(node, identity(node.shape), True)]
    while pending:
        part, index, is_top = pending.pop()
        if isinstance(part, Scatter):
            pending.append((part.source, compose(index, part.shape, part.index), False))
        elif isinstance(part, Sum) and ((is_top and part is node) or _only_scatters(part)):
            pending += [(operand, index, is_top) for operand in part.operands[::-1]]
        elif part.number != 0:
            found.append(moved(Term(part, ()), index))
    return found


def _only_scatters(node: Sum) -> bool:
    """Whether it is a concatenation or a sparse sum, rather than overlapping layers."""
    sources = [part.source.size for part in node.operands if isinstance(part, Scatter)]
    return len(sources) == len(node.operands) and sum(sources) <= node.size


def assemble(terms: Terms, shape: Shape, dtype: np.dtype) -> Node:
    """The terms as an ordinary node."""
    parts = [build.scatter(term.masked_value, term.index, shape) for term in terms]
    return build.add_all(parts or [build.zeros(shape, dtype)])


def at_rows(node: Node, term: Term) -> Node:
    """The node, read at the leading dimensions of the term's index."""
    return gather(node, term.index[: node.ndim], term.domain) if node.shape or term.domain else node


def scale(terms: Terms, factor: Node, condition: Node | None = None) -> Terms:
    """Multiply elementwise, keeping only where `condition` holds."""
    scaled = []
    for term in terms:
        value, mask = term.value, term.mask
        if factor.number != 1:
            value = apply(fn.multiply, at_rows(factor, term), value)
        if condition is not None and condition.number != 1:
            holds = at_rows(condition, term)
            mask = holds if mask is None else apply(fn.bitwise_and, mask, holds)
        if value.number != 0 and (mask is None or mask.number != 0):
            scaled.append(Term(value, term.index, mask))
    return scaled


def scatter(terms: Terms, index: IndexMap, domain: Shape) -> Terms:
    """Send the leading dimensions, of shape `domain`, through `index`."""
    rank = len(domain)
    return [moved(t, compose(index, domain, t.index[:rank]) + t.index[rank:]) for t in terms]


def _solved(term: Term, rank: int, system: System) -> Term:
    """The term at a system's solutions; equations that are left become a mask."""
    point, rows = system.unknowns[: len(term.domain)], system.unknowns[len(term.domain) :]
    index = rows + compose(term.index[rank:], term.domain, point)
    if not system.equations:
        return reindexed(term, point, index)
    axes = in_order(axes_read(system.unknowns))
    spanned = reindexed(term, point, tuple(axis.index for axis in axes))
    for left, right in system.equations:
        gap = build.coordinate((left - right).substitute(renumbering(axes)), spanned.domain)
        holds = apply(fn.equal, gap, gap.literal(0, gap.dtype))
        (spanned,) = scale([spanned], gap.literal(1, term.value.dtype), holds)
    return moved(spanned, substitute(index, renumbering(axes)))


def matches(term: Term, index: IndexMap, shape: Shape) -> Iterator[System]:
    """Where the term's leading dimensions meet a gather: its points, then the gather's."""
    own, other = identity(term.domain), identity(shape, len(term.domain))
    equations = tuple(zip(term.index, compose(index, shape, other)))
    direct: dict[Axis, Index] = {}
    for row, wanted in equations:
        if not row.terms and not wanted.terms:
            if row is not wanted:
                return iter(())
        elif (axis := row.axis) and axis not in direct and wanted.high <= axis.high:
            direct[axis] = wanted
        else:
            return solve(System(own + other, equations))
    return iter([System(substitute(own, direct) + other, ())])


def needs_join(system: System) -> bool:
    sides = [side for equation in system.equations for side in equation]
    return bool(sides) and not any(side.sources for side in sides)


def gather_term(term: Term, rank: int, systems: Iterable[System]) -> Terms:
    """One term of a gather's result for each of the `matches`."""

    def count(points: int) -> None:
        admit(points, PLANNING_BYTES, "A sparse intermediate")

    solved = [join(system, count) if needs_join(system) else system for system in systems]
    found = [_solved(term, rank, system) for system in solved if system]
    return [term for term in found if term.value.number != 0]


def swap(terms: Terms, rank: int) -> Terms:
    """Move the first `rank` dimensions to the end."""
    return [moved(term, term.index[rank:] + term.index[:rank]) for term in terms]


def unrolled(term: Term, axes: Sequence[Axis]) -> Terms:
    """The term, as one term for each point of `axes`."""
    points = [identity(term.domain)]
    for axis in axes:
        cases = [{axis: Index(k, ())} for k in range(axis.extent)]
        points = [substitute(point, case) for point in points for case in cases]
    found = [reindexed(term, p, compose(term.index, term.domain, p)) for p in points]
    return [term for term in found if term.value.number != 0]


def short_axes(domain: Shape, longest: int = 8, most: int = 81) -> list[Axis]:
    """The axes worth unrolling: the shortest ones, up to `most` points in all."""
    chosen, points = [], 1
    for axis in sorted(axes_of(domain)[::-1], key=lambda axis: axis.extent):
        points *= axis.extent
        if axis.extent <= longest and points <= most:
            chosen.append(axis)
    return in_order(chosen)
