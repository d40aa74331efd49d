"""Sorting the nodes of a graph into families: those that one line of a Python loop would make.

Members apply one operation to members of other families. They differ only in which members those
are, in the numbers that they use, and in where they read or write along long axes.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from derivant.computations.nodes import Call, Constant, Gather, Map, Node, Reduction, Scatter, Sum
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape, strides_of

# Fewer members than this are handled one by one.
MIN_MEMBERS = 8
# Along an axis this short, places have roles of their own, as x, y and z do.
_MAX_ROLES = 7
# Shorter chains of additions keep the user's order.
_MIN_ADDENDS = 4
# A larger constant, or array that a loop fills, is data rather than a value inside the loop.
_MAX_SMALL = 81
# Members that read up to this many entries may rotate or list them, each in its own way.
_MAX_LISTED = 1024
# Members must share the last operand of these, since a known exponent or length makes less code.
_WITH_SETTING = (fn.power, fn.wrap_index)


class Addend(NamedTuple):
    node: Node
    is_negated: bool


def _adds(node: Node) -> bool:
    if node.function in (fn.add, fn.subtract):
        return node.dtype.kind == "f" and node.operands[0].shape == node.operands[1].shape
    return isinstance(node, Sum)


def operation_of(node: Map | Reduction) -> Hashable:
    """Equal for nodes that one line makes, and that one array operation can compute."""
    if isinstance(node, Reduction):
        return node.combine, node.axes, node.line
    setting = node.operands[-1].number if node.function in _WITH_SETTING else None
    return node.function, node.dtype, node.line, setting


def is_placed(node: Node) -> TypeGuard[Scatter]:
    """Whether it is a scatter to places that are known."""
    return isinstance(node, Scatter) and len(node.operands) == 1


def _sums(order: Sequence[Node], roots: Sequence[Node]) -> tuple[dict[Node, list[Addend]], set]:
    """The sums with their addends, and the running totals and scatters that only they read.

    What is added to a running total stays whole, so a bracketed difference keeps its digits.
    """
    uses = Counter([*roots, *[operand for node in order for operand in node.operands]])
    counts: dict[Node, int] = {}
    running: dict[Node, Node] = {}
    for node in filter(_adds, order):
        added = node.operands[:1] if node.function is fn.subtract else node.operands
        totals = [x for x in added if x in counts and uses[x] == 1]
        counts[node] = len(node.operands)
        if totals:
            running[node] = max(totals, key=counts.__getitem__)
            counts[node] += counts[running[node]] - 1
    sums: dict[Node, list[Addend]] = {}
    inside: set[Node] = set()
    for node in reversed(order):
        if node in inside:
            continue
        if is_placed(node):
            sums[node] = [Addend(node, False)]
        elif isinstance(node, Sum) or counts.get(node, 0) >= _MIN_ADDENDS:
            addends, total = list[Addend](), node
            while True:
                last, earlier = len(total.operands) - 1, running.get(total)
                for k, x in enumerate(total.operands[::-1]):
                    if x is not earlier:
                        addends.append(Addend(x, total.function is fn.subtract and k < last))
                if earlier is None:
                    break
                inside.add(total := earlier)
            sums[node] = addends[::-1]
            inside.update(x for x, _ in addends if is_placed(x) and uses[x] == 1)
    return sums, inside


def _start(node: Gather) -> int:
    return sum(i.offset * stride for i, stride in zip(node.index, strides_of(node.source.shape)))


def _periods(families: Sequence[list[Node]], passes: int) -> dict[Shape, int]:
    """Where a family has several reads for each pass, the distance at which they repeat."""
    periods = {}
    for members in families:
        if passes and len(reads := [x for x in members if isinstance(x, Gather)]) >= 2 * passes:
            source, starts = reads[0].source, np.array([*map(_start, reads)])
            is_own = source is not reads[-1].source and source.size <= _MAX_SMALL
            for period in [source.size] if is_own else range(2, _MAX_SMALL + 1):
                is_even = {*np.bincount(starts % period).tolist()} <= {0, passes, passes + 1}
                if is_even and np.ptp(starts) < (passes + 1) * period:
                    periods[source.shape] = period
                    break
    return periods


class Families:
    """`members` lists each family's nodes, and every family after those that it reads."""

    def __init__(self, order: Sequence[Node], roots: Sequence[Node]) -> None:
        self.sums, inside = _sums(order, roots)
        order = [node for node in order if node not in inside]
        # For arrays of some shapes, how many places each pass has to itself, as in a packed state.
        self._periods: dict[Shape, int] = {}
        # And the numbers that all passes use. Both tell apart the operations of one line.
        self._shared: set[Node] = set()
        self._sort(order)
        sizes = Counter([len(members) for members in self.members if len(members) >= MIN_MEMBERS])
        passes = max(sizes, key=sizes.__getitem__, default=0)
        self._periods = _periods(self.members, passes)
        if self._periods:
            uses = Counter([x for node in order for x in node.operands])
            self._shared = {x for x, count in uses.items() if count >= passes}
            self._sort(order)

    def _sort(self, order: Sequence[Node]) -> None:
        self.members: list[list[Node]] = []
        self.number: dict[Node, int] = {}
        numbers: dict[Hashable, int] = {}
        # Where the first read under each node lies.
        self._anchors: dict[Node, Shape] = {}
        for node in order:
            number = self.number[node] = numbers.setdefault(self._key(node), len(numbers))
            if number == len(self.members):
                self.members.append([])
            self.members[number].append(node)
            self._anchors[node] = self._anchor(node)
        # Sorted by where they read, a stencil's members have an affine index, and need no table.
        for members in self.members:
            if len({self._anchors[node] for node in members}) == len(members):
                members.sort(key=self._anchors.__getitem__)

    def _anchor(self, node: Node) -> Shape:
        if isinstance(node, Gather) and any([n > _MAX_ROLES for n in node.source.shape]):
            if self._periods.get(node.source.shape) == node.source.size:
                return self._anchors.get(node.source, ())
            return tuple([entry.offset for entry in node.index])
        parts = [x for x, _ in self.sums[node]] if node in self.sums else node.operands
        return next(filter(None, map(self._anchors.get, parts)), ())

    def _access(self, node: Gather | Scatter, extents: Shape) -> Hashable:
        is_short = min(node.size, node.source.size) <= _MAX_LISTED
        index = [
            i if n <= _MAX_ROLES else i.axes if is_short and not i.is_affine else i.terms
            for i, n in zip(node.index, extents)
        ]
        return self.number[node.source], node.shape, *index

    def kind(self, addend: Addend) -> Hashable:
        """Equal for addends that one array operation can add."""
        node, is_negated = addend
        if is_placed(node):
            return is_negated, self._access(node, node.shape)
        return is_negated, self.number[node]

    def _key(self, node: Node) -> Hashable:
        if (addends := self.sums.get(node)) is not None:
            is_filled_array = node.shape and len(addends) >= MIN_MEMBERS and node.size > _MAX_SMALL
            return node if is_filled_array else frozenset(map(self.kind, addends))
        match node:
            case Map() | Reduction():
                return operation_of(node), *map(self.number.get, node.operands)
            case Gather() if len(node.operands) == 1:
                period = self._periods.get(node.source.shape)
                role = period and _start(node) % period
                return Gather, self._access(node, node.source.shape), role
            case Call():
                return node.routine, node.shape, node.line, *map(self.number.get, node.operands)
            case Constant() if node.size <= _MAX_SMALL and node not in self._shared:
                return Constant, node.shape, node.dtype
        return node
