"""Loops that stop by themselves.

Such a loop is a `Scan` of `UNBOUNDED` length, whose step changes nothing once its condition fails.
Every pass over loops is therefore right for it as it stands. Only running it differs: that ends
when none of the step's `goes_on` marks holds, in any member of a batch.
"""

from collections.abc import Sequence
from functools import reduce

from derivant.computations import build
from derivant.computations.nodes import UNBOUNDED, Body, Node, Scan, walk
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, ScalarFunction

goes_on = ScalarFunction("goes_on", lambda x: x, expand=lambda x: x)


def is_running(step: Sequence[Node]) -> Node:
    """Whether an unbounded loop with these outputs would change its carries."""
    marks = [build.total(x, range(x.ndim)) for x in walk(step) if x.function is goes_on]
    either = fn.bitwise_or
    return reduce(lambda a, b: build.apply(either, a, b), marks, Node.literal(False, BOOL))


def unmarked_step(step: Sequence[Node]) -> list[Node]:
    """The same outputs, for use inside a loop that has a condition of its own."""
    return build.rewrite(step, lambda x: x.operands[0] if x.function is goes_on else x)


def only_where(holds: Node, roots: Sequence[Node], inside: set[Node]) -> list[Node]:
    """Equal nodes where the scalar `holds`. Elsewhere, no index check among those `inside` fails
    and no loop among them makes a pass, whatever their operands."""
    done: dict[Node, Node] = {}
    for node in build.visiting(walk(roots, lambda x: x not in inside)):
        operands = [done[x] for x in node.operands] if node in inside else list(node.operands)
        if node in inside and node.function is fn.wrap_index:
            zero = node.literal(0, operands[0].dtype)
            operands[0] = build.apply(fn.where, holds, operands[0], zero)
        if node in inside and isinstance(node, Scan):
            done[node] = _loop_only_where(holds, node, operands)
        else:
            done[node] = build.rebuild(node, operands)
    return [done[root] for root in roots]


def _loop_only_where(holds: Node, node: Scan, operands: list[Node]) -> Node:
    body = node.body
    if node.length == UNBOUNDED:
        flags = walk([is_running(body.outputs)])
        for k in [k for k in range(body.carries) if body.inputs[k] in flags]:
            operands[k] = build.apply(fn.bitwise_and, holds, operands[k])
        return build.rebuild(node, operands)
    given = build.placeholder((), BOOL)
    step = only_where(given, body.outputs, set(walk(body.outputs)))
    if step == list(body.outputs):
        return build.rebuild(node, operands)
    body = Body((*body.inputs, given), tuple(step), body.carries, body.sequences)
    return Scan((*operands, holds), body, node.length, node.reverse)


def while_running(step: Sequence[Node]) -> list[Node]:
    """The outputs in a pass that is known to run. In a batch, that says nothing of any member."""
    marks = [x for x in walk(step) if x.function is goes_on]
    if len(marks) != 1 or marks[0].shape:
        return list(step)
    return build.rewrite(step, replaced={marks[0]: Node.literal(True, BOOL)})
