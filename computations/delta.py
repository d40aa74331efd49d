"""Differentiation: carrying terms through a graph, forward or backward."""

import math
from collections.abc import Collection, Mapping, Sequence

from derivant.computations import build, layout, terms
from derivant.computations.collapsing import within_budget
from derivant.computations.merging import consolidate, merge
from derivant.computations.nodes import (
    Gather,
    Node,
    Part,
    Scan,
    Scatter,
    origin,
    transforming,
    walk,
)
from derivant.computations.strategies import STRATEGIES, Casting
from derivant.computations.terms import Terms
from derivant.expressions.index import Shape, fixed


def active_nodes(outputs: Sequence[Node], inputs: Collection[Node]) -> dict[Node, None]:
    """The floating-point nodes between `inputs` and `outputs`, operands first."""
    active: dict[Node, None] = {}
    for node in walk(outputs, inputs.__contains__):
        if node in inputs or (node.dtype.kind == "f" and any([x in active for x in node.operands])):
            active[node] = None
    return active


def _tidy(delta: Terms, node: Node, tail: Shape) -> Terms:
    delta = merge(delta)
    return delta if tail or not node.shape else consolidate(delta, node.shape)


def _push(node: Node, deltas: list[Terms], tail: Shape) -> Terms:
    # A loop has several results, so the terms of its delta start with a result's position.
    if isinstance(node, Scan):
        from derivant.computations.loop_delta import push

        return push(node, deltas, tail)
    if isinstance(node, Part):
        own = [t for t in deltas[0] if t.index[0].offset == node.position]
        return [term._replace(index=term.index[1:]) for term in own]
    result: Terms = []
    for k, delta in enumerate(deltas):
        if delta and (maps := STRATEGIES[type(node)](node, k)) is not None:
            for linear in maps:
                delta = linear.push(delta, tail)
            result += delta
    return _tidy(result, node, tail)


def _pull(node: Node, delta: Terms, wanted: list[bool], tail: Shape) -> list[Terms]:
    if isinstance(node, Scan):
        from derivant.computations.loop_delta import pull

        return pull(node, delta, wanted, tail)
    if isinstance(node, Part):
        return [[term._replace(index=(fixed(node.position), *term.index)) for term in delta]]
    # Terms that meet at a broadcast are summed over it separately, which keeps them products.
    if not (isinstance(node, Gather) and node.size > node.source.size):
        delta = _tidy(delta, node, tail)
    results: list[Terms] = [[] for _ in wanted]
    for k, is_wanted in enumerate(wanted):
        if is_wanted and (maps := STRATEGIES[type(node)](node, k)) is not None:
            results[k] = delta
            for linear in maps[::-1]:
                results[k] = linear.pull(results[k], tail)
    return results


def _grids(nodes: Collection[Node], tail: Shape) -> list[Shape]:
    """The shapes in which the program sees as many numbers as the derivative has columns."""
    return list({node.shape: None for node in nodes if node.size == math.prod(tail)})


def forward(seeds: Mapping[Node, Terms], outputs: Sequence[Node], tail: Shape) -> list[Terms]:
    """The delta of each output, given those of some nodes. Each has shape node.shape + tail."""
    deltas, active = dict(seeds), active_nodes(outputs, seeds)
    grids = _grids(active, tail)
    with transforming():
        for node in active:
            if node not in seeds:
                origin.line = node.line
                if isinstance(node, Gather | Scatter) and (x := node.source) in deltas:
                    multiplies = isinstance(node, Gather)
                    deltas[x] = within_budget(deltas[x], x.shape, tail, grids, multiplies)
                deltas[node] = _push(node, [deltas.get(x, []) for x in node.operands], tail)
        return [within_budget(deltas.get(y, []), y.shape, tail, grids, False) for y in outputs]


def backward(
    seeds: Sequence[tuple[Node, Terms]], inputs: Sequence[Node], tail: Shape
) -> list[Terms]:
    """The cotangent of each input, given those of some nodes. Each has shape node.shape + tail."""
    ends = set(inputs)
    active = active_nodes([node for node, _ in seeds], ends)
    deltas: dict[Node, Terms] = {}
    grids = _grids(active, tail)
    for node, delta in seeds:
        deltas.setdefault(node, []).extend(delta)
    with transforming():
        for node in reversed(active):
            if node not in ends and (delta := deltas.pop(node, [])):
                origin.line = node.line
                if isinstance(node, Gather | Scatter) and delta[2:]:
                    delta = within_budget(merge(delta), node.shape, tail, grids) if tail else delta
                wanted = [operand in active for operand in node.operands]
                for operand, pulled in zip(node.operands, _pull(node, delta, wanted, tail)):
                    deltas.setdefault(operand, []).extend(pulled)
    return [merge(deltas.get(node, [])) for node in inputs]


def tangents(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    """The Jacobian times the given tangents of some nodes."""
    deltas = forward({node: terms.whole(tangent) for node, tangent in given.items()}, outputs, ())
    return [terms.assemble(delta, y.shape, y.dtype) for delta, y in zip(deltas, outputs)]


def cotangents(given: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """The given cotangents of some nodes, times the Jacobian."""
    deltas = backward([(node, terms.whole(cotangent)) for node, cotangent in given], inputs, ())
    return [terms.assemble(delta, x.shape, x.dtype) for delta, x in zip(deltas, inputs)]


def jacobians(y: Node, xs: Sequence[Node]) -> list[Node]:
    """The derivative of y by each x, of shape y.shape + x.shape and with x's dtype."""
    if y.dtype.kind != "f":
        return [build.zeros(y.shape + x.shape, x.dtype) for x in xs]
    if y.size == 1:
        gradients = cotangents([(y, build.full(y.shape, 1, y.dtype))], xs)
        return [layout.broadcast_to(g, y.shape + g.shape) for g in gradients]
    if y.size < sum(x.size for x in xs):
        pulled = backward([(y, terms.unit(y.shape, y.dtype))], xs, y.shape)
        deltas = [terms.swap(delta, x.ndim) for delta, x in zip(pulled, xs)]
    else:
        pushed = [forward({x: terms.unit(x.shape, x.dtype)}, [y], x.shape)[0] for x in xs]
        deltas = [Casting(y.dtype, x.dtype).push(delta, ()) for delta, x in zip(pushed, xs)]
    return [terms.assemble(delta, y.shape + x.shape, x.dtype) for delta, x in zip(deltas, xs)]
