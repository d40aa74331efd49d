"""Choices as a reader expects them: one case for each condition, with no guard against 0 * inf."""

from collections.abc import Sequence
from functools import partial

from derivant.computations import build, layout
from derivant.computations.nodes import Gather, Map, Node, Sum, walk
from derivant.display.deadlines import Deadline
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL

_MOST_CONDITIONS = 4
_CHOICES = (fn.where, fn.mask)
_LOGIC = (fn.logical_not, fn.bitwise_and, fn.bitwise_or)
_JOINS = (*_CHOICES, None, fn.add, fn.subtract, fn.multiply)


def _is_elementwise(node: Node) -> bool:
    return isinstance(node, Map | Sum) or (isinstance(node, Gather) and not node.source.shape)


def _region(root: Node) -> list[Node]:
    """The nodes that the root depends on entry by entry."""
    return walk([root], lambda node: not _is_elementwise(node))


def _is_logic(node: Node) -> bool:
    is_join = node.function in _LOGIC or (node.function is None and _is_elementwise(node))
    return is_join and all(x.dtype == BOOL for x in node.operands)


def _conditions(root: Node) -> list[Node]:
    """The simple conditions that its choices are made of."""
    tests = [node.operands[0] for node in _region(root) if node.function in _CHOICES]
    parts = walk(tests, lambda node: not _is_logic(node))
    return [node for node in parts if not _is_logic(node) and node.number is None]


def _replaced(root: Node, replaced: dict[Node, Node]) -> Node:
    edge = {node: node for node in _region(root) if not _is_elementwise(node)}
    return build.rewrite([root], replaced=edge | replaced)[0]


def _given(root: Node, condition: Node, holds: bool) -> Node:
    """The root where the condition holds, or where it does not."""
    known = {condition: build.full(condition.shape, holds, BOOL)}
    if condition.function in (fn.less, fn.less_equal):
        low, high = condition.operands[:: 1 if holds else -1]
        for function, winner in ((fn.maximum, high), (fn.minimum, low)):
            for pair in ((low, high), (high, low)):
                known[build.apply(function, *pair)] = layout.broadcast_to(winner, condition.shape)
    return _replaced(root, known)


def _is_covered(condition: Node, special: Node, general: Node) -> bool:
    """Whether the case of x == number is what the general formula gives there."""
    if condition.function is not fn.equal:
        return False
    x, number = sorted(condition.operands, key=lambda node: node.number is not None)
    if number.number is None:
        return False
    point = {x: layout.broadcast_to(number, x.shape)}
    value = _replaced(special, point)
    return value is _replaced(general, point) and not any(
        node.function is fn.divide or node.number != node.number for node in _region(general)
    )


def _split(root: Node) -> Node:
    if not (conditions := _conditions(root)):
        return root
    first = conditions[0]
    yes, no = (_split(_given(root, first, holds)) for holds in (True, False))
    return no if _is_covered(first, yes, no) else build.apply(fn.where, first, yes, no)


def _clutter(root: Node) -> int:
    return sum(node.function in _CHOICES or _is_logic(node) for node in _region(root))


def _is_undefined_at_zero(value: Node, x: Node) -> bool:
    return any(
        (node.function is fn.divide and node.operands[1] is x)
        or (node.function is fn.log and node.operands[0] is x)
        or (node.function is fn.power and node.operands[0] is x and node.operands[1].number is None)
        for node in walk([value])
    )


def _unguarded(node: Node) -> Node:
    """mask(x != 0, log(x) * y) -> log(x) * y"""
    if node.function is not fn.mask:
        return node
    condition, value = node.operands
    tests = [x for x in walk([condition]) if x.function is fn.not_equal]
    guards = {
        test: build.full(test.shape, True, BOOL)
        for test in tests
        if test.operands[1].number == 0 and _is_undefined_at_zero(value, test.operands[0])
    }
    return build.rebuild(node, [*build.rewrite([condition], replaced=guards), value])


def _as_cases(deadline: Deadline, node: Node) -> Node:
    node = _unguarded(node)
    if node.dtype == BOOL or not _is_elementwise(node) or node.function not in _JOINS:
        return node
    if deadline.has_passed or not 0 < len(_conditions(node)) <= _MOST_CONDITIONS:
        return node
    cases = _split(node)
    is_better = _clutter(cases) < _clutter(node) and len(_region(cases)) < 2 * len(_region(node))
    return cases if is_better else node


def in_cases(roots: Sequence[Node], deadline: Deadline) -> list[Node]:
    return build.rewrite(roots, partial(_as_cases, deadline))
