"""Rules that run before differentiation, where the chain rule would meet inf / inf or 0 * inf."""

import math

from derivant.computations import build
from derivant.computations.build import apply, is_total
from derivant.computations.nodes import Constant, Gather, Map, Node, Reduction, Scatter, Sum
from derivant.expressions import functions as fn
from derivant.expressions.algebra import without_sign
from derivant.expressions.formula import Formula
from derivant.expressions.interning import postorder
from derivant.expressions.rules import RuleSet

STABILITY = RuleSet()
rule = STABILITY.rule

# How many operations down a rule looks for the function that it is about.
_REACH = 4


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
    if pair is None:
        return None
    one, other = sorted(pair, key=lambda exponent: exponent.number != 0)
    size, is_negated = without_sign(other.expression)
    if one.number == 0 and is_negated and size.function is fn.absolute:
        return _even_softplus(Formula(size.operands[0])).expression
    return fn.logaddexp(*pair).expression


def _even_softplus(x: Formula) -> Formula:
    """log1p(exp(-abs(x))), with slope 0 at 0 and the curvature that it has on both sides."""
    size = x * fn.where(x < 0, x.lift(-1), x.lift(1))
    return fn.logaddexp(0, -size) + fn.where(x == 0, 0.5 * x, 0)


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


def _grows_exponentially(node: Node, reach: int = _REACH) -> bool:
    if node.is_static or not reach:
        return False
    if node.function in (fn.exp, fn.exp2, fn.expm1, fn.cosh, fn.sinh):
        return True
    if node.function is fn.power and node.operands[0].number is not None:
        return True
    passes = node.function in (fn.add, fn.subtract, fn.multiply, fn.negative, fn.power)
    return passes and any(_grows_exponentially(x, reach - 1) for x in node.operands)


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


@rule(fn.log)
def log_of_softmax(node: Map) -> Node | None:
    """log(exp(x) / sum(exp(x))) -> x - log(sum(exp(x)))"""
    if node.operands[0].function is not fn.divide:
        return None
    top, bottom = node.operands[0].operands
    total = _behind_gathers(bottom)
    if top.function is not fn.exp or not is_total(total) or total.operands[0] is not top:
        return None
    return apply(fn.subtract, top.operands[0], apply(fn.log, bottom))


@rule(fn.divide, fn.power)
def overflowing_divisor(node: Map) -> Node | None:
    """a / (b + c * exp(x)) -> the same, with no derivative through a divisor that has overflowed"""
    a, b = map(Formula, node.operands)
    divisor = b if node.function is fn.divide else a if (b.number or 0) < 0 else None
    if divisor is None or not _grows_exponentially(divisor.expression):
        return None
    held = fn.where(abs(divisor) != math.inf, divisor, fn.stop_gradient(divisor))
    return (a / held if node.function is fn.divide else held**b).expression


def _squared(node: Node) -> tuple[Node, float] | None:
    """(x, k), for x ** (2 k)."""
    if node.function is fn.multiply and node.operands[0] is node.operands[1]:
        return node.operands[0], 1
    if node.function is fn.power and (n := node.operands[1].number) and n % 2 == 0:
        return node.operands[0], n // 2
    return None


def _never_negative(root: Node) -> bool:
    """Whether it is made of squares and of constants that are not negative."""

    def parts(node: Node) -> tuple[Node, ...]:
        if _squared(node) or node.function is fn.absolute:
            return ()
        if isinstance(node, Gather | Scatter | Reduction):
            return node.operands[:1]
        if node.function is fn.where:
            return node.operands[1:]
        keeps_sign = isinstance(node, Sum) or node.function in (fn.add, fn.multiply, fn.divide)
        return node.operands if keeps_sign else ()

    return all(
        (node.array >= 0).all()
        if isinstance(node, Constant)
        else parts(node) or _squared(node) or node.function is fn.absolute
        for node in postorder([root], parts)
    )


def _has_positive_term(node: Node, reach: int = _REACH) -> bool:
    terms = node.operands if reach and node.function is fn.add else ()
    return any((x.number or 0) > 0 or _has_positive_term(x, reach - 1) for x in terms)


@rule(fn.sqrt, fn.power)
def norm(node: Map) -> Node | None:
    """sqrt(sum(x * x)) -> the same, with slope 0 where it is 0"""
    squares = node.operands[0]
    if node.function is fn.power and node.operands[1].number != 0.5:
        return None
    if _has_positive_term(squares) or not _never_negative(squares):
        return None
    return apply(fn.root_of_squares, squares)


def _square_of_norm(node: Node, reach: int = _REACH) -> Node | None:
    """The square of a norm, or of a multiple of one, with no root in it."""
    if node.function is fn.root_of_squares:
        return node.operands[0]
    if node.function in (fn.hypot, fn.absolute):
        squares = [apply(fn.multiply, x, x) for x in node.operands]
        return build.add_all([build.spread(x, range(x.ndim), node.shape) for x in squares])
    if reach and isinstance(node, Gather):
        square = _square_of_norm(node.source, reach - 1)
        return square and build.gather(square, node.index, node.shape)
    if reach and node.function in (fn.multiply, fn.divide):
        for root, scale in _orders(node):
            if square := _square_of_norm(root, reach - 1):
                return apply(node.function, apply(node.function, square, scale), scale)
    return None


def _orders(node: Node) -> list[tuple[Node, ...]]:
    return [node.operands, *[node.operands[::-1]] * (node.function is fn.multiply)]


@rule(fn.multiply, fn.power)
def squared_norm(node: Map) -> Node | None:
    """(c * norm(x)) ** 2 -> c * c * sum(x * x), and abs(x) ** 2 -> x * x"""
    if found := _squared(node):
        square = _square_of_norm(found[0])
        return square and (Formula(square) ** found[1]).expression
    for root, scaled in _orders(node) if node.function is fn.multiply else ():
        for factor, scale in _orders(scaled) if scaled.function is fn.multiply else ():
            if factor is root and (square := _square_of_norm(root)):
                return apply(fn.multiply, scale, square)
    return None


@rule(fn.power)
def high_power_of_norm(node: Map) -> Node | None:
    """norm(x) ** p -> the same, with slope and curvature 0 at 0, for p > 2"""
    root, power = map(Formula, node.operands)
    if root.expression.function is not fn.root_of_squares or not (power.number or 0) > 2:
        return None
    return (fn.where(root == 0, 0, root) ** power).expression
