"""Rearrangements and products, as compositions of gathers, scatters and sums."""

import math
from collections.abc import Hashable, Sequence
from functools import reduce

from derivant.computations.build import (
    add_all,
    apply,
    gather,
    scatter,
    spread,
    total,
    zeros,
)
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions.index import ZERO, Index, Shape, identity, ravel


def broadcast_to(node: Node, shape: Shape) -> Node:
    places = identity(shape)[len(shape) - node.ndim :]
    return gather(node, tuple(ZERO if n == 1 else i for n, i in zip(node.shape, places)), shape)


def transpose(node: Node, order: Sequence[int]) -> Node:
    shape = tuple(node.shape[k] for k in order)
    return spread(node, [list(order).index(k) for k in range(node.ndim)], shape)


def matrix_transpose(node: Node) -> Node:
    return transpose(node, [*range(node.ndim - 2), node.ndim - 1, node.ndim - 2])


def _blocks(old: Shape, new: Shape) -> list[tuple[Shape, Shape]]:
    """Both shapes, cut wherever the axes before the cut have the same size in each."""
    blocks, i, j = [], 0, 0
    while i < len(old) or j < len(new):
        a, b = min(i + 1, len(old)), min(j + 1, len(new))
        while (gap := math.prod(old[i:a]) - math.prod(new[j:b])) != 0:
            a, b = (a + 1, b) if gap < 0 else (a, b + 1)
        blocks.append((old[i:a], new[j:b]))
        i, j = a, b
    return blocks


def reshape(node: Node, shape: Shape) -> Node:
    """Merging axes is a scatter and splitting them a gather, so that every index stays affine."""
    if not node.size:
        return zeros(shape, node.dtype)
    if node.number is not None:
        return broadcast_to(node.literal(node.number, node.dtype), shape)
    merged: list[Index] = []
    split: list[Index] = []
    sizes, i, j = [], 0, 0
    for old, new in _blocks(node.shape, shape):
        merged.append(ravel(identity(old, i), old))
        split.append(ravel(identity(new, j), new))
        sizes.append(math.prod(old))
        i, j = i + len(old), j + len(new)
    return gather(scatter(node, tuple(merged), tuple(sizes)), tuple(split), shape)


def place(node: Node, corner: Sequence[int], shape: Shape) -> Node:
    """Zeros of `shape`, with the node as the block that starts at `corner`."""
    return scatter(node, tuple(i + start for i, start in zip(identity(node.shape), corner)), shape)


def block(node: Node, corner: Sequence[int], shape: Shape) -> Node:
    return gather(node, tuple(i + start for i, start in zip(identity(shape), corner)), shape)


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    first = nodes[0].shape
    shape = (*first[:axis], sum(node.shape[axis] for node in nodes), *first[axis + 1 :])
    corner, pieces = [0] * len(shape), []
    for node in nodes:
        pieces.append(place(node, corner, shape))
        corner[axis] += node.shape[axis]
    return add_all(pieces)


def stack(nodes: Sequence[Node], axis: int) -> Node:
    first, places = nodes[0].shape, identity(nodes[0].shape)
    shape = (*first[:axis], len(nodes), *first[axis:])
    return add_all(
        [scatter(x, (*places[:axis], ZERO + k, *places[axis:]), shape) for k, x in enumerate(nodes)]
    )


def einsum(factors: Sequence[tuple[Node, Sequence[Hashable]]], output: Sequence[Hashable]) -> Node:
    """The product of labelled factors, summed over labels not in `output`. Length 1 broadcasts."""
    extents: dict[Hashable, int] = dict.fromkeys(output, 1)
    for node, labels in factors:
        for label, n in zip(labels, node.shape):
            extents[label] = n if n != 1 else extents.get(label, 1)
    domain = tuple(extents.values())
    places = dict(zip(extents, identity(domain)))
    parts = [
        gather(
            node, tuple(ZERO if n == 1 else places[k] for k, n in zip(labels, node.shape)), domain
        )
        for node, labels in factors
    ]
    product = reduce(lambda a, b: apply(fn.multiply, a, b), parts)
    return total(product, range(len(output), len(domain)))
