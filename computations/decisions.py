"""Noticing when a program decides something by a derivative that is NaN.

A comparison turns the NaN of a singular point into a plain False, and no result would show it.
"""

from collections.abc import Iterable, Sequence

from derivant.computations import build
from derivant.computations.loops import Loop
from derivant.computations.nodes import Node, Part, Scan, walk
from derivant.computations.singular import MARKS
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, Formula


def _uncertain(roots: Sequence[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and what is computed from them or from a mark."""
    found = set(sources)
    results: dict[Node, list[bool]] = {}
    for node in walk(roots):
        if isinstance(node, Scan):
            inside = _in_step(node, found)
            results[node] = [y in inside for y in node.body.outputs]
        elif isinstance(node, Part):
            found.update([node] * results[node.scan][node.position])
        elif node.function in MARKS or not found.isdisjoint(node.operands):
            found.add(node)
    return found


def _in_step(node: Scan, outside: set[Node]) -> set[Node]:
    body = node.body
    inputs: set[Node] = {x for x, operand in zip(body.inputs, node.operands) if operand in outside}
    while True:
        found = _uncertain(body.outputs, inputs)
        carries = {x for x, y in zip(body.inputs[: body.carries], body.outputs) if y in found}
        if carries <= inputs:
            return found
        inputs |= carries


def decides_by_nan(roots: Sequence[Node], sources: Iterable[Node] = ()) -> Node:
    """Whether a comparison, a rounding or a search anywhere in the graph meets such a NaN."""
    uncertain, alarms = _uncertain(roots, sources), [Node.literal(False, BOOL)]
    for node in walk(roots):
        if isinstance(node, Scan):
            alarms.append(_in_loop(node, _in_step(node, uncertain)))
        elif node.dtype.kind != "f":
            read = [Formula(x) for x in node.operands if x in uncertain and x.dtype.kind == "f"]
            alarms += [build.total((x != x).expression, range(x.expression.ndim)) for x in read]
    return build.add_all(alarms)


def _in_loop(node: Scan, uncertain: set[Node]) -> Node:
    alarm = decides_by_nan(node.body.outputs, uncertain.intersection(node.body.inputs))
    if alarm.number is not None:
        return alarm
    loop = Loop(node.length, node.reverse)
    inputs, _ = loop.include(node)
    (alarm,) = build.rewrite([alarm], replaced=dict(zip(node.body.inputs, inputs)))
    seen = loop.carry(Node.literal(False, BOOL))
    loop.updates[seen] = build.apply(fn.bitwise_or, seen, alarm)
    return loop.close([seen], [])[0]
