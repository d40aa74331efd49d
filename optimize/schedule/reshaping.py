"""Small building blocks of plans: forcing a node into memory, and cutting an axis."""

from collections.abc import Callable

from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    Index,
    Shape,
    identity,
    ravel,
)
from derivant.optimize.schedule.assembly import Assembly, pieces_of


def buffered(*nodes: Node) -> Node:
    """The nodes' entries, one after the other, in a buffer."""
    pieces, size = [], 0
    for node in nodes:
        pieces += pieces_of(node, ravel(identity(node.shape), node.shape) + size)
        size += node.size
    return Assembly(tuple(pieces), (), False, (), (size,))


def materialised(node: Node) -> Node:
    return build.gather(buffered(node), (ravel(identity(node.shape), node.shape),), node.shape)


def resplit(node: Node, axis: int, extents: Shape, position: Callable[..., Index]) -> Node:
    """The node with one axis replaced by some others, whose indices give the `position` on it."""
    shape, end = (*node.shape[:axis], *extents, *node.shape[axis + 1 :]), axis + len(extents)
    point = identity(shape)
    return build.gather(node, (*point[:axis], position(*point[axis:end]), *point[end:]), shape)


def only_below(left: Index, right: Index, values: Node) -> Node:
    """The values where left < right, and zero elsewhere."""
    gap = build.coordinate(left - right, values.shape)
    holds = build.apply(fn.less, gap, gap.literal(0, gap.dtype))
    return build.apply(fn.where, holds, values, values.literal(0, values.dtype))
