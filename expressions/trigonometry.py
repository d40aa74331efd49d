"""Vector forms of the circular functions and their inverses."""

import math
from fractions import Fraction

import numpy as np

from derivant.expressions import minimax
from derivant.expressions.approximation import (
    by_width,
    nearest,
    odd_series,
    pieces,
    polynomial,
    reduced,
    smallest_normal,
)
from derivant.expressions.bits import fused_multiply_add as fma
from derivant.expressions.bits import reinterpret, shift_left
from derivant.expressions.formula import Formula
from derivant.expressions.functions import bitwise_xor, copysign, sqrt, where

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291049")


def _flip_sign(x: Formula, bits: Formula) -> Formula:
    """-x where the highest of the bits is set."""
    return reinterpret(bitwise_xor(reinterpret(x), bits & np.iinfo(bits.dtype).min))


def is_reducible(x: Formula) -> Formula:
    return ~(abs(x) > by_width(x, 2.0**40, 2.0**17))


def sine_and_cosine(x: Formula) -> tuple[Formula, Formula]:
    count, turns = nearest(abs(x), _HALF_PI)
    rest = reduced(abs(x), count, _HALF_PI, 3)
    sine = odd_series(minimax.SIN, rest)
    cosine = fma(rest * rest, polynomial(minimax.COS, rest * rest), 1)
    is_even, second_bit = (turns & 1) == 0, 8 * x.dtype.itemsize - 2
    sine_sign = bitwise_xor(shift_left(turns, second_bit), reinterpret(x))
    return (
        _flip_sign(where(is_even, sine, cosine), sine_sign),
        _flip_sign(where(is_even, cosine, sine), shift_left(turns + 1, second_bit)),
    )


def tan(x: Formula) -> Formula:
    sine, cosine = sine_and_cosine(x)
    return sine / cosine


def _turned(quarters: Formula, angle: Formula) -> Formula:
    high, low = pieces(_HALF_PI, angle, 2)
    return fma(quarters, high, fma(quarters, low, angle))


def arctan(x: Formula) -> Formula:
    is_steep = abs(x) > 1
    angle = odd_series(minimax.ARCTAN, where(is_steep, -1 / abs(x), abs(x)))
    return copysign(_turned(where(is_steep, 1, x.lift(0)), angle), x)


def arctan2(y: Formula, x: Formula) -> Formula:
    up, across = abs(y), abs(x)
    is_steep = up > across
    slope = where(is_steep, -across, up) / where(is_steep, up, across)
    # Two zeros or two infinities have no quotient.
    slope = where(up == across, where(up == 0, 0, x.lift(1)), slope)
    quarters = where(is_steep, 1, 1 - copysign(1, x))
    return copysign(
        _turned(quarters, _flip_sign(odd_series(minimax.ARCTAN, slope), reinterpret(x))), y
    )


def _folded_arcsin(x: Formula) -> tuple[Formula, Formula]:
    """Whether |x| > 1/2, and then arccos|x|, or else arcsin|x|."""
    is_large = abs(x) > 0.5
    square = where(is_large, fma(abs(x), -0.5, 0.5), x * x)
    root = where(is_large, 2 * sqrt(square), abs(x))
    return is_large, fma(root * square, polynomial(minimax.ARCSIN, square), root)


def arcsin(x: Formula) -> Formula:
    is_large, angle = _folded_arcsin(x)
    return copysign(where(is_large, _turned(x.lift(1), -angle), angle), x)


def arccos(x: Formula) -> Formula:
    is_large, angle = _folded_arcsin(x)
    signed = copysign(angle, x)
    return _turned(where(is_large, 1 - copysign(1, x), 1), where(is_large, signed, -signed))


def hypot(a: Formula, b: Formula) -> Formula:
    return sqrt(fma(a, a, b * b))


def is_ordinary_hypot(a: Formula, b: Formula) -> Formula:
    total = fma(a, a, b * b)
    return (total > 16 * smallest_normal(a)) & (total < math.inf) | (a == 0) & (b == 0)
