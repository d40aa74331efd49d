"""Differentiation: carrying terms through a graph, forward or backward."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from derivant.computations import build, layout, terms
from derivant.computations.collapsing import within_budget
from derivant.computations.merging import consolidate, merge
from derivant.computations.nodes import (
    Custom,
    Gather,
    Node,
    Part,
    Scan,
    Scatter,
    Tag,
    visiting,
    walk,
)
from derivant.computations.singular import MARKS, Hazards, Point, is_point, may_be_singular
from derivant.computations.strategies import STRATEGIES, ByFormula, Casting
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape, fixed
from derivant.expressions.interning import postorder

# Whether the graph being differentiated holds a derivative already.
_is_derived = ContextVar("is_derived", default=False)


def _reachable(outputs: Sequence[Node], stop: Callable[[Node], bool]) -> list[Node]:
    """As `walk`, without the values that no derivative passes through, such as a solver's loop."""

    def operands(node: Node) -> Sequence[Node]:
        if stop(node) or node.function is fn.stop_gradient:
            return ()
        return node.operands[1:] if isinstance(node, Custom) else node.operands

    return postorder(outputs, operands)


def active_nodes(outputs: Sequence[Node], inputs: Collection[Node]) -> dict[Node, None]:
    """The floating-point nodes between `inputs` and `outputs`, operands first."""
    return _active(_reachable(outputs, inputs.__contains__), inputs)


def _active(order: Sequence[Node], inputs: Collection[Node]) -> dict[Node, None]:
    active: dict[Node, None] = {}
    for node in order:
        if node in inputs or (node.dtype.kind == "f" and any([x in active for x in node.operands])):
            active[node] = None
    return active


def _tidy(delta: Terms, node: Node, tail: Shape) -> Terms:
    delta = merge(delta)
    return delta if tail or not node.shape else consolidate(delta, node.shape)


def _push(node: Node, deltas: list[Terms], tail: Shape, hazards: Hazards) -> Terms:
    # A loop has several results, so the terms of its delta start with a result's position.
    if isinstance(node, Scan):
        from derivant.computations.loop_delta import push

        return push(node, deltas, tail)
    if isinstance(node, Part):
        own = [t for t in deltas[0] if t.index[0].offset == node.position]
        return [term._replace(index=term.index[1:]) for term in own]
    result: Terms = []
    for k, delta in enumerate(deltas):
        if delta and (maps := STRATEGIES[type(node)](node, k, hazards)) is not None:
            for linear in maps:
                if isinstance(linear, ByFormula):
                    (delta,) = forward({linear.source: delta}, [linear.result], tail)
                else:
                    delta = linear.push(delta, tail)
            result += delta
    return _tidy(result, node, tail)


def _pull(
    node: Node, delta: Terms, wanted: list[bool], tail: Shape, hazards: Hazards
) -> list[Terms]:
    if isinstance(node, Scan):
        from derivant.computations.loop_delta import pull

        return pull(node, delta, wanted, tail)
    if isinstance(node, Part):
        return [[term._replace(index=(fixed(node.position), *term.index)) for term in delta]]
    # Terms are not merged at a broadcast: each is summed alone, and so stays a matrix product.
    if not (isinstance(node, Gather) and node.size > node.source.size):
        delta = _tidy(delta, node, tail)
    results: list[Terms] = [[] for _ in wanted]
    for k, is_wanted in enumerate(wanted):
        if is_wanted and (maps := STRATEGIES[type(node)](node, k, hazards)) is not None:
            results[k] = delta
            for linear in maps[::-1]:
                if isinstance(linear, ByFormula):
                    (results[k],) = backward([(linear.result, results[k])], [linear.source], tail)
                else:
                    results[k] = linear.pull(results[k], tail)
    return results


def _grids(nodes: Collection[Node], tail: Shape) -> list[Shape]:
    """The shapes in which the program sees as many numbers as the derivative has columns."""
    return list({node.shape: None for node in nodes if node.size == math.prod(tail)})


@contextmanager
def _survey(outputs: Sequence[Node], inputs: Collection[Node]) -> Iterator[tuple[dict, Hazards]]:
    """The active nodes and their hazards. Loops and rules differentiated inside share its order."""
    order = _reachable(outputs, lambda node: node in inputs or node.function in MARKS)
    active = _active(order, inputs)
    is_derived = _is_derived.get() or any([is_point(x) and x not in inputs for x in active])
    token = _is_derived.set(is_derived)
    try:
        yield active, Hazards(order, inputs, is_derived)
    finally:
        _is_derived.reset(token)


def forward(seeds: Mapping[Node, Terms], outputs: Sequence[Node], tail: Shape) -> list[Terms]:
    """The delta of each output, given those of some nodes. Each has shape node.shape + tail."""
    deltas = dict(seeds)
    with _survey(outputs, seeds) as (active, hazards):
        grids = _grids(active, tail)
        for node in visiting(active):
            if node not in seeds:
                if isinstance(node, Gather | Scatter) and (x := node.source) in deltas:
                    multiplies = isinstance(node, Gather)
                    deltas[x] = within_budget(deltas[x], x.shape, tail, grids, multiplies)
                given = [deltas.get(x, []) for x in node.operands]
                deltas[node] = _push(node, given, tail, hazards)
    return [
        within_budget(deltas.get(y, []), y.shape, tail, grids, False) for y in visiting(outputs)
    ]


def backward(
    seeds: Sequence[tuple[Node, Terms]], inputs: Sequence[Node], tail: Shape
) -> list[Terms]:
    """The cotangent of each input, given those of some nodes. Each has shape node.shape + tail."""
    ends = set(inputs)
    deltas: dict[Node, Terms] = {}
    for node, delta in seeds:
        deltas.setdefault(node, []).extend(delta)
    with _survey(list(deltas), ends) as (active, hazards):
        grids = _grids(active, tail)
        for node in visiting(reversed(active)):
            if node not in ends and (delta := deltas.pop(node, [])):
                if isinstance(node, Gather | Scatter) and delta[2:]:
                    delta = within_budget(merge(delta), node.shape, tail, grids) if tail else delta
                wanted = [operand in active for operand in node.operands]
                for x, pulled in zip(node.operands, _pull(node, delta, wanted, tail, hazards)):
                    deltas.setdefault(x, []).extend(pulled)
    return [merge(deltas.get(node, [])) for node in inputs]


def _at_points(outputs: Sequence[Node], xs: Collection[Node]) -> tuple[list[Node], list[Node]]:
    """The outputs in terms of a tagged point for each x, if a limit may need one; and those."""
    if all(map(is_point, xs)) or not any(map(may_be_singular, walk(outputs, xs.__contains__))):
        return list(outputs), list(xs)
    points = {x: x if is_point(x) else Tag((x,), Point()) for x in xs}
    return build.rewrite(outputs, replaced=points), list(points.values())


def pushed(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    """As `tangents`, by nodes that move only because other points do."""
    deltas = forward({node: terms.whole(tangent) for node, tangent in given.items()}, outputs, ())
    return [terms.assemble(delta, y.shape, y.dtype) for delta, y in zip(deltas, outputs)]


def tangents(outputs: Sequence[Node], given: Mapping[Node, Node]) -> list[Node]:
    """The Jacobian times the given tangents of some nodes."""
    outputs, points = _at_points(outputs, given)
    return pushed(outputs, dict(zip(points, given.values())))


def cotangents(given: Sequence[tuple[Node, Node]], inputs: Sequence[Node]) -> list[Node]:
    """The given cotangents of some nodes, times the Jacobian."""
    outputs, inputs = _at_points([y for y, _ in given], inputs)
    deltas = backward([(y, terms.whole(c)) for y, (_, c) in zip(outputs, given)], inputs, ())
    return [terms.assemble(delta, x.shape, x.dtype) for delta, x in zip(deltas, inputs)]


def jacobians(y: Node, xs: Sequence[Node]) -> list[Node]:
    """The derivative of y by each x, of shape y.shape + x.shape and with x's dtype."""
    if y.dtype.kind != "f":
        return [build.zeros(y.shape + x.shape, x.dtype) for x in xs]
    (y,), xs = _at_points([y], xs)
    if y.size == 1:
        gradients = cotangents([(y, build.full(y.shape, 1, y.dtype))], xs)
        return [layout.broadcast_to(g, y.shape + g.shape) for g in gradients]
    if y.size < sum(x.size for x in xs):
        pulled = backward([(y, terms.unit(y.shape, y.dtype))], xs, y.shape)
        deltas = [terms.swap(delta, x.ndim) for delta, x in zip(pulled, xs)]
    else:
        columns = [forward({x: terms.unit(x.shape, x.dtype)}, [y], x.shape)[0] for x in xs]
        deltas = [Casting(y.dtype, x.dtype).push(delta, ()) for delta, x in zip(columns, xs)]
    return [terms.assemble(delta, y.shape + x.shape, x.dtype) for delta, x in zip(deltas, xs)]
