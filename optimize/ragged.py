"""Joining the passes of a Python loop whose slices differ in length, as `x[k + 1 :]` does.

Each length would need kernels of its own. Instead the arrays that one line makes are laid end to
end along the axis in which they differ, and tables say which pass and place each entry is from.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import (
    Constant,
    Gather,
    Map,
    Node,
    Reduction,
    Scatter,
    Sum,
    Tag,
    visiting,
)
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import Axis, Index, IndexMap, Shape, axes_of, fixed, identity
from derivant.expressions.tables import evaluate_flat, tabulate
from derivant.optimize.families import is_placed, operation_of

# An array, and the index at which it holds some node.
type _Place = tuple[Node, IndexMap]

# Fewer lengths than the first compile quickly one by one, and more than the second never do.
_MIN_LENGTHS, _MANY_LENGTHS = 16, 128
# Between those, slices that are this many times longer than their number run faster apart.
_MAX_ASPECT = 4
# A scatter adds in order, which would cost a longer sum in float32 its accuracy.
_MAX_LENGTH = 2**13


class _Ragged(NamedTuple):
    """Arrays laid end to end along `axis`, which make up one of `shape`."""

    axis: int
    shape: Shape
    starts: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(nodes: Sequence[Node]) -> _Ragged | None:
        """None unless their shapes differ in exactly one axis."""
        shapes, shape = np.array([node.shape for node in nodes]), nodes[0].shape
        if len(axes := np.flatnonzero(np.ptp(shapes, axis=0)).tolist()) != 1:
            return None
        axis, lengths = axes[0], shapes[:, axes[0]]
        shape = (*shape[:axis], int(lengths.sum()), *shape[axis + 1 :])
        return _Ragged(axis, shape, np.cumsum(lengths) - lengths, lengths)

    @property
    def owners(self) -> np.ndarray:
        """For each place along the axis, which array it belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def joined_map(self, maps: Sequence[IndexMap]) -> IndexMap | None:
        """A map for each array, as one over the whole. None if they differ along other axes."""
        joined = []
        axes = [Axis(self.axis, length) for length in self.lengths.tolist()]
        for entries in zip(*maps):
            rests = [_without(entry, axis) for entry, axis in zip(entries, axes)]
            if len(set(rests)) > 1:
                return None
            places = [evaluate_flat(i - rests[0], [axis]) for i, axis in zip(entries, axes)]
            along = axes_of(self.shape)[self.axis]
            joined.append(tabulate(np.concatenate(places), [along]) + rests[0])
        return tuple(joined)


def _without(entry: Index, axis: Axis) -> Index:
    """The terms of an index that read some other axis."""
    return Index(0, tuple([(atom, k) for atom, k in entry.terms if atom.axes != axis.axes]))


def _worth_joining(nodes: Sequence[Node]) -> _Ragged | None:
    count = len({node.shape for node in nodes})
    if count < _MIN_LENGTHS or not (ragged := _Ragged.of(nodes)):
        return None
    is_short = count > _MANY_LENGTHS or ragged.lengths.mean() <= _MAX_ASPECT * len(nodes)
    return ragged if is_short and ragged.lengths.max() <= _MAX_LENGTH else None


def _by_stretches(combine: ScalarFunction, whole: Node, ragged: _Ragged) -> Node | None:
    """The first axis of `whole`, combined over the stretch of each array."""
    count, longest, rest = len(ragged.lengths), int(ragged.lengths.max()), whole.shape[1:]
    if combine is fn.add:
        owner = tabulate(ragged.owners, axes_of(whole.shape[:1]))
        return build.scatter(whole, (owner, *identity(rest, 1)), (count, *rest))
    if whole.dtype.kind != "f":
        return None
    # No scatter takes maxima, so each stretch is padded to the longest with what never wins.
    shape, steps = (count, longest, *rest), np.arange(longest)
    is_inside = steps < ragged.lengths[:, None]
    place = tabulate(ragged.starts[:, None] + steps * is_inside, axes_of(shape[:2]))
    padded = build.apply(
        fn.where,
        build.spread(build.constant(is_inside), [0, 1], shape),
        build.gather(whole, (place, *identity(rest, 2)), shape),
        whole.literal(-np.inf if combine is fn.maximum else np.inf, whole.dtype),
    )
    return build.reduce(combine, padded, [1])


def _form(node: Gather | Scatter) -> Hashable:
    """Which axes each entry of its index reads."""
    return tuple([frozenset([axis.position for axis in entry.axes]) for entry in node.index])


def _is_read(node: Node) -> TypeGuard[Gather]:
    return isinstance(node, Gather) and len(node.operands) == 1


class _Joined:
    def __init__(self, order: Sequence[Node]) -> None:
        self.number: dict[Node, int] = {}
        families: dict[Hashable, tuple[int, list[Node]]] = {}
        for node in order:
            self.number[node], members = families.setdefault(self._key(node), (len(families), []))
            members.append(node)
        self.values: dict[Node, Node] = {}
        self.places: dict[Node, _Place] = {}
        self.has_joined_pieces = False
        by_first = {members[0]: members for _, members in families.values()}
        for members in map(by_first.__getitem__, visiting(by_first)):
            self.places |= self._join(members)
            self.values |= {node: self._value(node) for node in members}

    def _key(self, node: Node) -> Hashable:
        """As for `Families`, but for the lengths. So a family comes after those that it reads."""
        match node:
            case Map() | Reduction():
                return operation_of(node), node.ndim, *map(self.number.get, node.operands)
            case Gather() if _is_read(node):
                return Gather, node.ndim, self.number[node.source], _form(node)
            case Constant():
                return Constant, node.ndim, node.dtype
        return node

    def _join(self, members: list) -> dict[Node, _Place]:
        """The members' places in one array that computes them all, if that is worth having."""
        first = members[0]
        if isinstance(first, Map) and (ragged := _worth_joining(members)):
            operands = [self._laid_out(own, ragged) for own in zip(*[x.operands for x in members])]
            whole = build.apply(first.function, *operands, dtype=first.dtype)
            return _stretches(members, whole, ragged.axis, ragged.starts)
        if isinstance(first, Reduction) and (ragged := _worth_joining([x.source for x in members])):
            source = self._laid_out([x.source for x in members], ragged)
            whole = build.reduce(first.combine, source, set(first.axes) - {ragged.axis})
            axis = ragged.axis - sum(k < ragged.axis for k in first.axes)
            if ragged.axis not in first.axes:
                return _stretches(members, whole, axis, ragged.starts)
            whole = layout.transpose(whole, sorted(range(whole.ndim), key=lambda k: k != axis))
            if combined := _by_stretches(first.combine, whole, ragged):
                return _rows(members, combined)
        return {}

    def _value(self, node: Node) -> Node:
        if node in self.places:
            return build.gather(*self.places[node], node.shape)
        if isinstance(node, Sum):
            return self._sum(node)
        if isinstance(node, Tag):
            return node
        return build.rebuild(node, [self.values[x] for x in node.operands])

    def _sum(self, node: Sum) -> Node:
        """Slices that are put in their places, as by `concatenate`, are put there together."""
        kinds: dict[Hashable, list] = {}
        for x in node.operands:
            kind = (self.number[x.source], _form(x)) if is_placed(x) else x
            kinds.setdefault(kind, []).append(x)
        parts = []
        for pieces in kinds.values():
            sources = [x.source for x in pieces if isinstance(x, Scatter)]
            ragged = _worth_joining(sources)
            if ragged and (index := ragged.joined_map([x.index for x in pieces])):
                parts.append(build.scatter(self._laid_out(sources, ragged), index, node.shape))
                self.has_joined_pieces = True
            else:
                parts += [self.values[x] for x in pieces]
        return build.add_all(parts)

    def _laid_out(self, nodes: Sequence, ragged: _Ragged) -> Node:
        """Members of one family end to end. A scalar is repeated along its stretch."""
        reads = [(x.source, x.index) if _is_read(x) else (x, identity(x.shape)) for x in nodes]
        if places := self._gathered([source for source, _ in reads]):
            maps = [_within(places[source][1], index) for source, index in reads]
            if (index := ragged.joined_map(maps)) is not None:
                return build.gather(places[reads[0][0]][0], index, ragged.shape)
        return layout.concatenate([self.values[x] for x in nodes], ragged.axis)

    def _gathered(self, nodes: Sequence[Node]) -> dict[Node, _Place] | None:
        """Places for members of one family, all in one array. None if their shapes do not allow."""
        if nodes[0] in self.places:
            return self.places
        nodes = list(dict.fromkeys(nodes))
        values = [self.values[x] for x in nodes]
        if len(nodes) == 1:
            return {nodes[0]: (values[0], identity(nodes[0].shape))}
        arrays = [x.array for x in nodes if isinstance(x, Constant)]
        if len({x.shape for x in nodes}) == 1:
            whole = build.constant(np.stack(arrays)) if arrays else layout.stack(values, 0)
            return _rows(nodes, whole)
        if not (ragged := _Ragged.of(nodes)):
            return None
        axis = ragged.axis
        whole = (
            build.constant(np.concatenate(arrays, axis))
            if arrays
            else layout.concatenate(values, axis)
        )
        return _stretches(nodes, whole, axis, ragged.starts)


def _within(place: IndexMap, index: IndexMap) -> IndexMap:
    """An index into a node, as one into the array that holds the node at `place`."""
    lead = len(place) - len(index)
    return (*place[:lead], *[i + corner.offset for i, corner in zip(index, place[lead:])])


def _rows(nodes: Sequence[Node], whole: Node) -> dict[Node, _Place]:
    return {x: (whole, (fixed(k), *identity(x.shape))) for k, x in enumerate(nodes)}


def _stretches(
    nodes: Sequence[Node], whole: Node, axis: int, starts: np.ndarray
) -> dict[Node, _Place]:
    return {
        x: (whole, tuple(i + start * (k == axis) for k, i in enumerate(identity(x.shape))))
        for x, start in zip(nodes, starts.tolist())
    }


def with_ragged_joined(roots: Sequence[Node], order: Sequence[Node]) -> list[Node] | None:
    """Equal nodes in which slices of many lengths are joined, if their graph `order` has any."""
    if len({node.shape for node in order}) < _MIN_LENGTHS:
        return None
    joined = _Joined(order)
    is_changed = joined.places or joined.has_joined_pieces
    return [joined.values[root] for root in roots] if is_changed else None
