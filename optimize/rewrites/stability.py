"""Rules that run before differentiation, where the chain rule would meet inf / inf or 0 * inf."""

from collections.abc import Sequence

from derivant.computations import build
from derivant.computations.build import apply, is_total
from derivant.computations.nodes import Gather, Map, Node, Reduction, Sum
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.rules import RuleSet

STABILITY = RuleSet()
rule = STABILITY.rule


def _exponent(node: Node) -> Formula | None:
    """x, for exp(x); 0, for 1."""
    if node.function is fn.exp:
        return Formula(node.operands[0])
    return Formula(node).lift(0) if node.number == 1 and node.dtype.kind == "f" else None


def _exponents(node: Node) -> tuple[Formula, Formula] | None:
    """(a, b), for exp(a) + exp(b)."""
    if node.function is not fn.add:
        return None
    a, b = map(_exponent, node.operands)
    return None if a is None or b is None else (a, b)


@rule(fn.log, fn.log1p)
def softplus(node: Map) -> Node | None:
    """log(1 + exp(x)) -> logaddexp(0, x)"""
    (inner,) = node.operands
    pair = _exponents(inner if node.function is fn.log else (1 + Formula(inner)).expression)
    if pair is None or _never_positive(pair[1].expression):
        return None
    return fn.logaddexp(*pair).expression


def _never_positive(node: Node) -> bool:
    return node.function is fn.negative and node.operands[0].function is fn.absolute


@rule(fn.divide, fn.power)
def sigmoid(node: Map) -> Node | None:
    """c / (1 + exp(x)) -> c * expit(-x), and exp(x) / (1 + exp(x)) -> expit(x)"""
    top, bottom = node.operands
    if node.function is fn.power:
        if bottom.number != -1:
            return None
        top, bottom = node.literal(1, node.dtype), top
    pair = _exponents(bottom)
    if pair is None:
        return None
    for own, other, (a, b) in zip(bottom.operands, bottom.operands[::-1], (pair, pair[::-1])):
        if own is top or (own.number == 1 and other is not top):
            share = fn.expit(-b if a.number == 0 else a - b)
            return (share if own is top else Formula(top) * share).expression
    return None


@rule(fn.subtract)
def complement_of_sigmoid(node: Map) -> Node | None:
    """1 - expit(x) -> expit(-x)"""
    one, share = node.operands
    if one.number != 1 or share.function is not fn.expit:
        return None
    return fn.expit(-Formula(share.operands[0])).expression


@rule(fn.log)
def log_of_sigmoid(node: Map) -> Node | None:
    """log(expit(x)) -> -logaddexp(0, -x)"""
    if node.operands[0].function is not fn.expit:
        return None
    return (-fn.logaddexp(0, -Formula(node.operands[0].operands[0]))).expression


def _kept(total: Reduction) -> list[int]:
    return [k for k in range(total.source.ndim) if k not in total.axes]


def _shifted(total: Node) -> tuple[Node, Node] | None:
    """For sum(exp(x)): exp(x - s), whose shift s has no derivative, and that s."""
    if not (isinstance(total, Reduction) and is_total(total) and total.source.function is fn.exp):
        return None
    x, kept, given = total.source.operands[0], _kept(total), None
    if x.function is fn.subtract and set(build.varying(x.operands[1])).isdisjoint(total.axes):
        given = build.spread(x.operands[1], range(x.operands[1].ndim), x.shape)
        given, x = build.keep_axes(given, kept), x.operands[0]
        core = _behind_gathers(given)
        if core.function is fn.stop_gradient:
            return None
        if not (isinstance(core, Reduction) and core.combine is fn.maximum and core.source is x):
            given, x = None, total.source.operands[0]
    peak = Formula(build.reduce(fn.maximum, x, total.axes))
    shift = fn.stop_gradient(fn.where(fn.is_infinite(peak), 0, peak)).expression
    terms = apply(fn.exp, apply(fn.subtract, x, build.spread(shift, kept, x.shape)))
    return terms, shift if given is None else apply(fn.subtract, shift, given)


def _behind_gathers(node: Node) -> Node:
    while isinstance(node, Gather):
        node = node.source
    return node


@rule(fn.log)
def log_sum_exp(node: Map) -> Node | None:
    """log(sum(exp(x))) -> s + log(sum(exp(x - s))), where s = max(x) has no derivative"""
    total = node.operands[0]
    if (found := _shifted(total)) is None:
        return None
    assert isinstance(total, Reduction)
    return apply(fn.add, found[1], apply(fn.log, build.total(found[0], total.axes)))


@rule(fn.divide)
def softmax(node: Map) -> Node | None:
    """exp(x) / sum(exp(x)) -> the same of x - s, where s = max(x) has no derivative"""
    top, bottom = node.operands
    total = _behind_gathers(bottom)
    if not isinstance(total, Reduction) or total.source is not top:
        return None
    aligned = not total.shape or bottom is build.spread(total, _kept(total), top.shape)
    if not aligned or (found := _shifted(total)) is None:
        return None
    shifted_total = build.spread(build.total(found[0], total.axes), _kept(total), top.shape)
    return apply(fn.divide, found[0], shifted_total)


def _all_squares(nodes: Sequence[Node]) -> bool:
    """Whether each is a sum of squares, and so never negative."""
    pending, seen = list(nodes), set()
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, Gather | Reduction):
            pending.append(node.source)
        elif isinstance(node, Sum) or node.function is fn.add:
            pending += node.operands
        elif not (_squared(node) or (node.number is not None and node.number >= 0)):
            return False
    return True


def _squared(node: Node) -> tuple[Node, float] | None:
    """(x, k), for x ** (2 k)."""
    if node.function is fn.multiply and node.operands[0] is node.operands[1]:
        return node.operands[0], 1
    if node.function is fn.power and (n := node.operands[1].number) and n % 2 == 0:
        return node.operands[0], n // 2
    return None


@rule(fn.multiply, fn.power)
def squared_norm(node: Map) -> Node | None:
    """norm(x) ** 2 -> sum(x * x), and abs(x) ** 2 -> x * x"""
    root, count = _squared(node) or (node, 0)
    if root.function in (fn.hypot, fn.absolute):
        square = build.add_all(
            [
                build.spread(apply(fn.multiply, x, x), range(x.ndim), node.shape)
                for x in root.operands
            ]
        )
    elif root.function is fn.sqrt and _all_squares(root.operands):
        square = root.operands[0]
    else:
        return None
    return (Formula(square) ** count).expression
