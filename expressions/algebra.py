"""Identities that prune an elementwise expression as it is built, in graphs and kernels alike.

Each is exact, apart from the sign of a zero sum and from a known zero absorbing a factor.
"""

import math
from typing import Any

import numpy as np

from derivant.expressions import functions as fn
from derivant.expressions.formula import Expression
from derivant.expressions.rules import RuleSet

ALGEBRA = RuleSet()
rule = ALGEBRA.rule


def prune(e: Any) -> Any:
    assert e.function is not None
    if all(operand.number is not None for operand in e.operands):
        values = [np.asarray(operand.number, operand.dtype) for operand in e.operands]
        return e.literal(e.function.evaluate(e.dtype, *values), e.dtype)
    return ALGEBRA.rewrite(e.function, e)


def _beside(e: Expression, number: float) -> Expression | None:
    """The other operand, where one of the two is `number`."""
    a, b = e.operands
    return b if a.number == number else a if b.number == number else None


def without_sign(e: Any) -> tuple[Any, bool]:
    return (e.operands[0], True) if e.function is fn.negative else (e, False)


@rule(fn.add)
def drop_zero_term(e: Expression) -> Expression | None:
    """x + 0 -> x"""
    return _beside(e, 0)


@rule(fn.subtract)
def drop_zero_subtrahend(e: Expression) -> Expression | None:
    """x - 0 -> x"""
    return e.operands[0] if e.operands[1].number == 0 else None


@rule(fn.multiply)
def drop_zero_factor(e: Expression) -> Expression | None:
    """x * 0 -> 0"""
    return _beside(e, 0) and e.literal(0, e.dtype)


@rule(fn.multiply)
def drop_unit_factor(e: Expression) -> Expression | None:
    """x * 1 -> x, and x * -1 -> -x"""
    negated = _beside(e, -1)
    return e.apply(fn.negative, negated) if negated else _beside(e, 1)


@rule(fn.divide, fn.power)
def drop_unit_operand(e: Expression) -> Expression | None:
    """x / 1 -> x, and x ** 1 -> x"""
    return e.operands[0] if e.operands[1].number == 1 else None


@rule(fn.power)
def zeroth_power(e: Expression) -> Expression | None:
    """x ** 0 -> 1"""
    return e.literal(1, e.dtype) if e.operands[1].number == 0 else None


@rule(fn.divide)
def halve_by_product(e: Expression) -> Expression | None:
    """x / 2**k -> x * 2**-k"""
    x, divisor = e.operands
    fraction, exponent = math.frexp(divisor.number or 0)
    if abs(fraction) != 0.5 or abs(exponent) > 100:
        return None
    return e.apply(fn.multiply, e.literal(1 / divisor.number, e.dtype), x)


@rule(fn.multiply)
def gather_binary_factors(e: Expression) -> Expression | None:
    """a * (2**k * x) -> (a * 2**k) * x, for numbers a and small k"""
    for outer, inner in (e.operands, e.operands[::-1]):
        if outer.number is not None and inner.function is fn.multiply and e.dtype.kind == "f":
            for number, x in (inner.operands, inner.operands[::-1]):
                if number.number is not None and {outer.number, number.number} & {0.5, 2}:
                    return e.apply(fn.multiply, e.apply(fn.multiply, outer, number), x)
    return None


@rule(fn.negative, fn.logical_not)
def cancel_negations(e: Expression) -> Expression | None:
    """-(-x) -> x"""
    inner = e.operands[0]
    twice = inner.function is e.function and inner.operands[0].dtype == e.dtype
    return inner.operands[0] if twice else None


@rule(fn.multiply, fn.divide)
def move_sign_out(e: Expression) -> Expression | None:
    """(-a) * b -> -(a * b)"""
    (a, a_negated), (b, b_negated) = map(without_sign, e.operands)
    if e.function is None or not (a_negated or b_negated):
        return None
    result = e.apply(e.function, a, b)
    return result if a_negated == b_negated else e.apply(fn.negative, result)


@rule(fn.add, fn.subtract)
def absorb_sign(e: Expression) -> Expression | None:
    """a + (-b) -> a - b, and a - (-b) -> a + b"""
    a, (b, negated) = e.operands[0], without_sign(e.operands[1])
    return e.apply(fn.subtract if e.function is fn.add else fn.add, a, b) if negated else None


@rule(fn.absolute, fn.cos, fn.cosh)
def even_function(e: Expression) -> Expression | None:
    """f(-x) -> f(x), for even f"""
    x, negated = without_sign(e.operands[0])
    return e.apply(e.function, x) if negated and e.function and e.dtype.kind == "f" else None


@rule(fn.cast)
def drop_idle_cast(e: Expression) -> Expression | None:
    """A cast to the same dtype -> its operand"""
    return e.operands[0] if e.operands[0].dtype == e.dtype else None


@rule(fn.where)
def decide_branch(e: Expression) -> Expression | None:
    """where(True, a, b) -> a, and where(c, a, a) -> a"""
    condition, a, b = e.operands
    if condition.number is not None:
        return a if condition.number else b
    return a if a is b else None


@rule(fn.where)
def drop_boolean_branches(e: Expression) -> Expression | None:
    """where(c, True, False) -> c"""
    condition, a, b = e.operands
    return condition if e.dtype.kind == "b" and a.number == 1 and b.number == 0 else None


@rule(fn.mask)
def decide_mask(e: Expression) -> Expression | None:
    """mask(True, x) -> x, mask(False, x) -> 0, and mask(c, 0) -> 0"""
    condition, x = e.operands
    if condition.number == 0 or x.number == 0:
        return e.literal(0, e.dtype)
    return x if condition.number else None


@rule(fn.bitwise_and, fn.bitwise_or)
def decide_logic(e: Expression) -> Expression | None:
    """c & True -> c, c & False -> False, and c & c -> c; likewise for |"""
    if e.dtype.kind != "b":
        return None
    neutral = e.function is fn.bitwise_and
    if _beside(e, not neutral):
        return e.literal(not neutral, e.dtype)
    return e.operands[0] if e.operands[0] is e.operands[1] else _beside(e, neutral)


@rule(fn.bitwise_and, fn.bitwise_or)
def absorb_logic(e: Expression) -> Expression | None:
    """a & (a & b) -> a & b, and a & (a | b) -> a; likewise for |"""
    for a, other in (e.operands, e.operands[::-1]):
        if other.function in (fn.bitwise_and, fn.bitwise_or) and a in other.operands:
            return other if other.function is e.function else a
    return None
