"""Vector forms of the exponential, and of the hyperbolic and error functions made from it."""

from fractions import Fraction

from derivant.expressions import minimax
from derivant.expressions.approximation import (
    LN2,
    at_least,
    at_most,
    bias,
    by_width,
    horner,
    in_exponent_field,
    nearest,
    odd_series,
    pieces,
    polynomial,
    power_of_two,
    reduced,
)
from derivant.expressions.bits import fused_multiply_add as fma
from derivant.expressions.bits import reinterpret, shift_right
from derivant.expressions.formula import Formula
from derivant.expressions.functions import copysign, where


def small_exp(x: Formula) -> Formula:
    """For |x| up to log(2) / 2."""
    return fma(fma(polynomial(minimax.EXP, x), x, 1), x, 1)


def short_multiple(count: Formula) -> tuple[Formula, float]:
    """-count * log(2) as an exact product, and what it lacks for each unit of the count."""
    short = LN2 - LN2 % Fraction(by_width(count, 2.0**-40, 2.0**-16))
    return count * float(-short), float(short - LN2)


def _scaled(x: Formula, exponent: Formula) -> Formula:
    """x * 2 ** (exponent - 2 * bias), by two factors, so that it can overflow or be subnormal."""
    half = in_exponent_field(shift_right(exponent, 1))
    return x * reinterpret(half) * reinterpret(in_exponent_field(exponent) - half)


def _clipped(x: Formula, limit: float) -> Formula:
    return at_most(at_least(x, -limit), limit)


def exp(x: Formula) -> Formula:
    x = _clipped(x, by_width(x, 1400, 170))
    count, exponent = nearest(x, LN2, 2 * bias(x))
    return _scaled(small_exp(reduced(x, count, LN2, 2)), exponent)


def exp2(x: Formula) -> Formula:
    x = _clipped(x, by_width(x, 2000, 250))
    count, exponent = nearest(x, 1, 2 * bias(x))
    return _scaled(small_exp((x - count) * float(LN2)), exponent)


def largest_exponent(x: Formula) -> float:
    """Up to this size, exp(x) / 2 and exp(-x) / 2 are normal numbers."""
    return by_width(x, 707, 86)


def _remainder(x: Formula, offset: int) -> tuple[Formula, Formula, Formula]:
    """x as k * log(2) + head + tail. The first result ends in k + `offset`."""
    count, exponent = nearest(x, LN2, offset)
    high, low = pieces(LN2, x, 2)
    return exponent, fma(count, -high, x), count * -low


def expm1(x: Formula) -> Formula:
    exponent, head, tail = _remainder(at_least(x, -40), bias(x))
    r, scale = head + tail, power_of_two(exponent)
    tail = fma(r * r, polynomial(minimax.EXPM1, r), tail)
    return copysign(fma(scale, tail, fma(scale, head, scale - 1)), x)


def sinh_and_cosh(x: Formula) -> tuple[Formula, Formula]:
    """By the addition theorems, which need no division."""
    exponent, head, tail = _remainder(abs(x), bias(x) - 1)
    up = power_of_two(exponent)
    down = reinterpret(reinterpret(x.lift(0.5)) - reinterpret(up) + reinterpret(x.lift(0.5)))
    r, coefficients = head + tail, minimax.EXPM1[x.dtype.itemsize]
    even = r * r * horner(coefficients[::2], r * r)
    odd = fma(r * r * r, horner(coefficients[1::2], r * r), tail)
    sinh, cosh = up - down, up + down
    return (
        copysign(fma(cosh, head, sinh) + fma(cosh, odd, sinh * even), x),
        up + fma(sinh, head, fma(sinh, odd, fma(cosh, even, down))),
    )


def tanh(x: Formula) -> Formula:
    size = at_most(abs(x), 20)
    # The polynomial alone goes past log(2) / 2, where the quotient would cancel too much.
    count, exponent = nearest(size - 0.1, LN2, (bias(x) + 1) // 2)
    small = odd_series(minimax.TANH, reduced(size, count, LN2, 2))
    # The addition theorem, with s = 2 * 4**count. Taking 1/2 out halves the quotient's error.
    s = power_of_two(exponent + exponent)
    large = fma(fma(s + 6, small, s - 6) / fma(s - 2, small, s + 2), 0.5, 0.5)
    return copysign(where(count == 0, small, large), x)


def erf(x: Formula) -> Formula:
    size = at_most(abs(x), by_width(x, 6, 4))
    small = fma(size, polynomial(minimax.ERF, size * size), size)
    logarithm = polynomial(minimax.LOG_ERFC, size - 1)
    count, exponent = nearest(logarithm, LN2, bias(x))
    large = fma(small_exp(reduced(logarithm, count, LN2, 1)), -power_of_two(exponent), 1)
    return copysign(where(size > 1, large, small), x)


def erfc(x: Formula) -> Formula:
    size = at_most(abs(x), by_width(x, 28, 11))
    count, exponent = nearest(size * size, -LN2, 2 * bias(x))
    multiple, lack = short_multiple(count)
    bell = small_exp(fma(count, lack, fma(size, -size, multiple)))
    ratio = size / (size + 3)
    excess = ratio * polynomial(minimax.ERFC, fma(ratio, 2, -1))
    tail = _scaled(fma(excess, bell, bell) / fma(size, 2, 1), exponent)
    return where(x < 0, 2 - tail, tail)
