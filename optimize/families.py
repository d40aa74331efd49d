"""Sorting the nodes of a graph into families: those that one line of a Python loop would make.

Members apply one operation to members of other families. They differ only in which members those
are, in the numbers that they use, and in where they read or write along long axes.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from derivant.computations.nodes import Constant, Gather, Map, Node, Reduction, Scatter, Sum
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape

# Fewer members than this are handled one by one.
MIN_MEMBERS = 8
# Along an axis this short, places have roles of their own, as x, y and z do.
_MAX_ROLES = 7
# Shorter chains of additions keep the user's order.
_MIN_ADDENDS = 4
# A larger constant, or array that a loop fills, is data rather than a value inside the loop.
_MAX_SMALL = 81
# Their last operand must stay a number, for their formula to stay simple.
_WITH_SETTING = (fn.power, fn.wrap_index)


class Addend(NamedTuple):
    node: Node
    is_negated: bool


def _adds(node: Node) -> bool:
    if node.function in (fn.add, fn.subtract):
        return node.dtype.kind == "f" and node.operands[0].shape == node.operands[1].shape
    return isinstance(node, Sum)


def is_placed(node: Node) -> bool:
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


class Families:
    """`members` lists each family's nodes, and every family after those that it reads."""

    def __init__(self, order: Sequence[Node], roots: Sequence[Node]) -> None:
        self.sums, inside = _sums(order, roots)
        self.members: list[list[Node]] = []
        self.number: dict[Node, int] = {}
        numbers: dict[Hashable, int] = {}
        # Where the first read under each node lies.
        self._anchors: dict[Node, Shape] = {}
        for node in order:
            if node not in inside:
                number = self.number[node] = numbers.setdefault(self._key(node), len(numbers))
                if number == len(self.members):
                    self.members.append([])
                self.members[number].append(node)
                self._anchors[node] = self._anchor(node)
        # In the order of what they read, a stencil's members are a fixed step apart.
        for members in self.members:
            if len({self._anchors[node] for node in members}) == len(members):
                members.sort(key=self._anchors.__getitem__)

    def _anchor(self, node: Node) -> Shape:
        if isinstance(node, Gather) and any([n > _MAX_ROLES for n in node.source.shape]):
            return tuple([entry.offset for entry in node.index])
        parts = [x for x, _ in self.sums[node]] if node in self.sums else node.operands
        return next(filter(None, map(self._anchors.get, parts)), ())

    def _access(self, node: Gather | Scatter, extents: Shape) -> Hashable:
        index = [i if n <= _MAX_ROLES else i.terms for i, n in zip(node.index, extents)]
        return self.number[node.source], node.shape, *index

    def kind(self, addend: Addend) -> Hashable:
        """Equal for addends that one array operation can add."""
        node, is_negated = addend
        if isinstance(node, Scatter) and is_placed(node):
            return is_negated, self._access(node, node.shape)
        return is_negated, self.number[node]

    def _key(self, node: Node) -> Hashable:
        if (addends := self.sums.get(node)) is not None:
            is_filled_array = node.shape and len(addends) >= MIN_MEMBERS and node.size > _MAX_SMALL
            return node if is_filled_array else frozenset(map(self.kind, addends))
        match node:
            case Map():
                last = node.operands[-1].number if node.function in _WITH_SETTING else None
                return (
                    node.function,
                    node.dtype,
                    node.line,
                    last,
                    *map(self.number.get, node.operands),
                )
            case Gather() if len(node.operands) == 1:
                return Gather, self._access(node, node.source.shape)
            case Reduction():
                return node.combine, node.axes, node.line, self.number[node.source]
            case Constant() if node.size <= _MAX_SMALL:
                return Constant, node.shape, node.dtype
        return node
