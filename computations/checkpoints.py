"""Which values of a step are worth keeping: what they cost to store, and to compute again."""

import math
from collections.abc import Collection, Iterable, Sequence

from derivant.computations.nodes import (
    Call,
    Constant,
    Coordinate,
    Gather,
    Map,
    Node,
    Reduction,
    Scatter,
    Sum,
    walk,
)
from derivant.expressions import functions as fn

# What one loop may store, over all its steps, for its derivative or to save time.
BUDGET_BYTES = 2**28

# Below these sizes a value lives in registers, whatever its structure.
_SMALL_ARRAY = 64
_SMALL_SUM = 16

_MULTILINEAR = {fn.multiply, fn.negative, fn.mask, fn.bitwise_and}
_CHEAP = {fn.where, fn.mask, fn.cast, fn.stop_gradient, fn.wrap_index, fn.logical_not}
_CHEAP |= {fn.maximum, fn.minimum, fn.absolute, fn.sign, fn.floor, fn.ceil}


def total_bytes(nodes: Iterable[Node]) -> int:
    return sum(node.size * node.dtype.itemsize for node in nodes)


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes in `order` (operands first) that are computed from them."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.operands):
            found.add(node)
    return found


def unstored(order: Iterable[Node]) -> set[Node]:
    """The nodes far larger than what they are made from, and views: never store these.

    They are gathers, outer products and sparse matrices. `order` has operands first.
    """
    found: set[Node] = set()
    density: dict[Node, float] = {}
    for node in order:
        parts = [density.get(x, 1.0) for x in node.operands if x.shape] or [1.0]
        if isinstance(node, Gather):
            found.add(node)
            distinct = math.prod(node.shape[k] for k in node.read)
            density[node] = density.get(node.source, 1.0) * distinct / max(node.size, 1)
        elif isinstance(node, Scatter | Sum | Map):
            if isinstance(node, Scatter):
                share = density.get(node.source, 1.0) * node.source.size / node.size
            else:
                share = sum(parts) if isinstance(node, Sum) else max(parts)
            factored = node.function in _MULTILINEAR or not isinstance(node, Map)
            large = factored or total_bytes([node]) > BUDGET_BYTES
            if large and share < 1 / 4 and node.size > _SMALL_ARRAY:
                found.add(node)
                density[node] = share
    return found


def is_costly(node: Node) -> bool:
    """Whether computing it takes much longer than reading it from memory."""
    if isinstance(node, Reduction):
        return node.source.size > _SMALL_SUM
    if isinstance(node, Map):
        if node.function is fn.power:
            return node.operands[1].number not in (2, 3, 4)
        return node.function not in _CHEAP and bool(node.function.c or node.function.expand)
    return isinstance(node, Call)


def is_pick(node: Node) -> bool:
    """Whether it reads a few entries at a run-time index: storing it spares storing its source."""
    return (
        isinstance(node, Gather) and bool(node.operands[1:]) and node.size * 8 <= node.source.size
    )


def captured(outputs: Sequence[Node], variables: Collection[Node]) -> list[Node]:
    """The values from outside that a function of `variables` reads, to be computed once.

    Constants, and what is not worth storing, count as part of the function.
    """
    order = walk(outputs)
    inside = dependents(order, variables) | unstored(order)
    inside.update(node for node in order if isinstance(node, Constant | Coordinate))
    return [node for node in walk(outputs, lambda x: x not in inside) if node not in inside]
