"""How the factors of a product lie in memory."""

import math

from derivant.computations import build
from derivant.computations.nodes import Gather, Node
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    IndexMap,
    Shape,
    axes_of,
    compose,
    identity,
    ravel,
)


def strides_in_memory(factor: Node) -> list[int]:
    """How far apart its elements lie in the array that it gathers from."""
    base: Node = factor
    point = identity(factor.shape)
    while isinstance(base, Gather):
        point = compose(base.index, base.shape, point)
        base = base.source
    steps = map(ravel(point, base.shape).stride, axes_of(factor.shape))
    return [base.size if step is None else abs(step) for step in steps]


def distinct_size(factor: Node) -> int:
    return math.prod(factor.shape[k] for k in build.varying(factor))


def scaled_in_place(factor: Node, point: IndexMap, domain: Shape) -> Node:
    """The factor at those points. If it is a matrix with scaled rows, the tile scales them."""
    read = build.gather(factor, point, domain)
    if isinstance(read, Gather) and read.source.function is fn.multiply:
        small, large = sorted(read.source.operands, key=distinct_size)
        if small.shape and distinct_size(small) < read.source.size and is_stored(large):
            parts = [build.gather(x, read.index, domain) for x in (small, large)]
            return build.apply(fn.multiply, *parts)
    return read


def is_stored(node: Node) -> bool:
    """Whether it is a strided view of something that will be in memory in any case."""
    while isinstance(node, Gather) and all(entry.is_affine for entry in node.index):
        node = node.source
    return node.function is None and not isinstance(node, Gather)
