"""Keeping short axes outermost, so that SIMD lanes along a long axis read consecutive numbers."""

import math
from collections.abc import Sequence

import numpy as np

from derivant.computations import layout, terms
from derivant.computations.loops import Loop
from derivant.computations.nodes import Gather, Node, Scatter, walk
from derivant.expressions.index import Lookup, Shape

# Kernels unroll axes up to this long.
LONGEST_UNROLLED = 7


def planar_order(shape: Shape) -> list[int]:
    """The axes, with those that a kernel would unroll first."""
    short = [axis.position for axis in terms.short_axes(shape, LONGEST_UNROLLED)]
    is_mixed = 1 < math.prod(shape[k] for k in short) < math.prod(shape)
    return (
        short + [k for k in range(len(shape)) if k not in short]
        if is_mixed
        else [*range(len(shape))]
    )


def _reads_tables(node: Node) -> bool:
    if not isinstance(node, Gather | Scatter):
        return False
    return any(isinstance(atom, Lookup) for entry in node.index for atom in entry.compounds)


def close_planar(loop: Loop, finals: Sequence[Node], stacked: Sequence[Node]) -> list[Node]:
    """As `Loop.close`, with the carries in planar order inside the loop."""
    orders = {x: order for x in loop.starts if (order := planar_order(x.shape)) != sorted(order)}
    if not orders or any(map(_reads_tables, walk(loop.updates.values()))):
        return loop.close(finals, stacked)

    def turned_back(value: Node, carry: Node) -> Node:
        return (
            layout.transpose(value, np.argsort(orders[carry]).tolist())
            if carry in orders
            else value
        )

    turned = {x: loop.carry(layout.transpose(loop.starts[x], orders[x])) for x in orders}
    loop.updates |= {turned[x]: layout.transpose(loop.updates[x], orders[x]) for x in orders}
    stacked = loop.substitute({x: turned_back(turned[x], x) for x in orders}, stacked)
    closed = loop.close([turned.get(x, x) for x in finals], stacked)
    return [*map(turned_back, closed, finals), *closed[len(finals) :]]
