"""Turning what a Python loop unrolled back into operations on whole arrays."""

import math
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from derivant.computations import build, layout
from derivant.computations.batching import batch_node
from derivant.computations.nodes import (
    Constant,
    Gather,
    Node,
    Scatter,
    Tag,
    visiting,
    walk,
)
from derivant.computations.singular import is_point
from derivant.expressions import functions as fn
from derivant.expressions.index import IndexMap, Shape, axes_of, compose, fixed, identity
from derivant.expressions.tables import evaluate, tabulate
from derivant.optimize.families import MIN_MEMBERS, Addend, Families, is_placed
from derivant.optimize.ragged import with_ragged_joined
from derivant.optimize.recurrences import weight, with_one_loop

# An operation on arrays takes about as long to compile as this many on scalars.
_MIN_SHRINKAGE = 12
# Smaller graphs compile quickly as they are, and run faster unrolled. The limit is higher for a
# derivative, which is several times longer than a function that was too short to reroll.
_MIN_NODES, _MIN_DERIVED_NODES = 4000, 24_000
# A graph that is about to be differentiated will grow several times, so a smaller gain pays.
_MIN_TRACED_NODES, _MIN_TRACED_SHRINKAGE = 400, 5
# A column of a Hessian takes about this many times the operations of one of a Jacobian.
_SECOND_ORDER = 8


def _table(numbers: Sequence[int], lead: Shape) -> IndexMap:
    return (tabulate(np.reshape(numbers, lead), axes_of(lead)),)


def _index(nodes: Sequence[Gather | Scatter], domain: Shape, lead: Shape) -> IndexMap:
    """The index maps of the nodes as one, over new axes `lead` and then their own domain."""
    shared = compose(nodes[0].index, domain, identity(domain, len(lead)))
    index = []
    for entry, entries in zip(shared, zip(*[x.index for x in nodes])):
        if all([own.terms == entries[0].terms for own in entries]):
            index.append(
                entry + _table([own.offset - entries[0].offset for own in entries], lead)[0]
            )
        else:
            places = np.array([evaluate(own, axes_of(domain)) for own in entries])
            index.append(tabulate(places.reshape(lead + places.shape[1:]), axes_of(lead + domain)))
    return tuple(index)


class _Rerolled:
    def __init__(self, families: Families) -> None:
        self.families = families
        self.rows = {x: k for members in families.members for k, x in enumerate(members)}
        # A large family's members along a new first axis; a small one's, each by itself.
        self.stacks: dict[int, Node] = {}
        self.singles: dict[Node, Node] = {}
        for number, first in enumerate(visiting(members[0] for members in families.members)):
            members = families.members[number]
            if len(members) < MIN_MEMBERS:
                self.singles |= {node: self._single(node) for node in members}
            elif not isinstance(first, Gather | Constant):
                self.stacks[number] = self._together(members)

    def value(self, node: Node) -> Node:
        if node in self.singles:
            return self.singles[node]
        if (stack := self.stacks.get(self.families.number[node])) is None:
            return self._single(node)
        return build.gather(stack, (fixed(self.rows[node]), *identity(node.shape)), node.shape)

    def _single(self, node: Node) -> Node:
        if node in self.families.sums:
            return self._sum([node], ())
        return (
            node
            if isinstance(node, Tag)
            else build.rebuild(node, [*map(self.value, node.operands)])
        )

    def _together(self, members: list[Node]) -> Node:
        first, count = members[0], len(members)
        if first in self.families.sums:
            return self._sum(members, (count,))
        operands = [self._stacked(own, (count,)) for own in zip(*[x.operands for x in members])]
        standins = [build.placeholder(x.shape, x.dtype) for x in first.operands]
        model = type(first)(tuple(standins), *first.fields[1:])
        return batch_node(model, dict(zip(standins, operands)), count)

    def _stacked(self, nodes: Sequence, lead: Shape) -> Node:
        """Members of one family, laid out along new axes `lead`."""
        first, shape = nodes[0], lead + nodes[0].shape
        if isinstance(first, Constant) and len(set(nodes)) > 1:
            return build.constant(np.reshape([x.array for x in nodes], shape))
        if isinstance(first, Gather) and len(first.operands) == 1:
            return self._read(
                [x.source for x in nodes], _index(nodes, first.shape, lead), lead, shape
            )
        return self._read(nodes, identity(first.shape, len(lead)), lead, shape)

    def _read(self, sources: Sequence[Node], index: IndexMap, lead: Shape, shape: Shape) -> Node:
        if len(distinct := [*dict.fromkeys(sources)]) == 1:
            return build.gather(self.value(sources[0]), index, shape)
        rows, stack = self.rows, self.stacks.get(self.families.number[sources[0]])
        if stack is None:
            rows = {node: k for k, node in enumerate(distinct)}
            if sources[0] in self.singles:
                stack = layout.stack([*map(self.value, distinct)], 0)
            else:
                stack = self._stacked(distinct, (len(distinct),))
        return build.gather(stack, _table([rows[x] for x in sources], lead) + index, shape)

    def _sum(self, members: list[Node], lead: Shape) -> Node:
        kinds: dict[Hashable, list[tuple[int, Addend]]] = {}
        for row, member in enumerate(members):
            for addend in self.families.sums[member]:
                kinds.setdefault(self.families.kind(addend), []).append((row, addend))
        parts = []
        for found in kinds.values():
            rows, nodes = [row for row, _ in found], [addend.node for _, addend in found]
            if lead or len(nodes) >= MIN_MEMBERS:
                own = [self._added(nodes, rows, lead)]
            else:
                own = [*map(self._addend, nodes)]
            parts += [build.apply(fn.negative, x) if found[0][1].is_negated else x for x in own]
        return build.add_all(parts)

    def _addend(self, node: Node) -> Node:
        return (
            build.rebuild(node, [self.value(node.operands[0])])
            if is_placed(node)
            else self.value(node)
        )

    def _added(self, nodes: list, rows: list[int], lead: Shape) -> Node:
        """Addends of one kind, each added to its row of the result."""
        first, count = nodes[0], math.prod(lead)
        is_even = len(set(np.bincount(rows))) == 1
        grid = (*lead, len(nodes) // count) if is_even else (len(nodes),)
        if is_placed(first):
            values = self._stacked([x.source for x in nodes], grid)
            index = _index(nodes, first.source.shape, grid)
        else:
            values, index = self._stacked(nodes, grid), identity(first.shape, len(grid))
        return build.scatter(values, _table(rows, grid)[: len(lead)] + index, lead + first.shape)


def reroll(roots: Sequence[Node], points: Collection[Node] = ()) -> list[Node]:
    """Equal nodes, with equal derivatives by every tag, from a far smaller graph if there is one.

    `points` are the tags that have yet to be differentiated by.
    """
    order = _graph(roots)
    is_derived = not points and any([isinstance(node, Tag) for node in order])
    least = _MIN_TRACED_NODES if points else _MIN_DERIVED_NODES if is_derived else _MIN_NODES
    if joined := with_ragged_joined(roots, order):
        roots, order, least = joined, _graph(joined), 0
    growth = _growth(roots, points)
    if (size := weight(order, growth)) < least:
        return list(roots)
    rolled, count = roots, len(order)
    while not is_derived and (looped := with_one_loop(rolled, order, growth)):
        rolled, order = looped, _graph(looped)
    # Without a recurrence each operation sees few columns, so its derivative does not grow.
    if rolled is roots and (size := count) < least:
        return list(roots)
    families = Families(order, rolled)
    remaining = sum(len(x) if len(x) < MIN_MEMBERS else 1 for x in families.members)
    if remaining * (_MIN_TRACED_SHRINKAGE if points else _MIN_SHRINKAGE) > size:
        return list(roots)
    return [*map(_Rerolled(families).value, visiting(rolled))]


def _growth(roots: Sequence[Node], points: Collection[Node]) -> int:
    """About how many times longer than a gradient the derivative that is being taken will be."""
    columns = sum(point.size for point in points)
    if any(is_point(x) for point in points for x in point.operands):
        return _SECOND_ORDER * columns
    return min(columns, sum(root.size for root in roots))


def _graph(roots: Sequence[Node]) -> list[Node]:
    return walk(roots, lambda node: isinstance(node, Tag))
