"""Vector forms of the logarithms, and of the powers and inverse functions made from them."""

import math
from fractions import Fraction

import numpy as np

from derivant.expressions import minimax
from derivant.expressions.approximation import (
    LN2,
    bias,
    by_width,
    horner,
    nearest,
    pieces,
    polynomial,
    power_of_two,
    smallest_normal,
)
from derivant.expressions.bits import fused_multiply_add as fma
from derivant.expressions.bits import reinterpret, shift_right
from derivant.expressions.exponentials import largest_exponent, short_multiple, small_exp
from derivant.expressions.formula import Formula
from derivant.expressions.functions import copysign, sqrt, where

_LN10 = Fraction("2.302585092994045684017991454684364207601")


def _split(x: Formula, may_be_subnormal: bool = False) -> tuple[Formula, Formula]:
    """The m between sqrt(1/2) and sqrt(2), and the e, of x = m * 2**e."""
    places = np.finfo(x.dtype).nmant
    one, lowest, shifter = (reinterpret(x.lift(v)) for v in (1, math.sqrt(0.5), 2.0**places))
    offset = x.lift(2.0**places + bias(x))
    if may_be_subnormal:
        is_tiny = x < smallest_normal(x)
        x, offset = where(is_tiny, x * 2.0**54, x), where(is_tiny, offset + 54, offset)
    bits = reinterpret(x) + (one - lowest)
    mantissa = reinterpret((bits & (2**places - 1)) + lowest)
    # Before AVX-512, x86 cannot convert a vector of 64-bit integers.
    return mantissa, reinterpret(shift_right(bits, places) | shifter) - offset


def _correction(f: Formula) -> tuple[Formula, Formula]:
    """Two factors whose product is log(1 + f) - f."""
    s = f / (f + 2)
    # 2 s = f - s f, which leaves the rounding of s in a small term.
    return s, fma(s * s, polynomial(minimax.LOG, s * s), -f)


def _natural(f: Formula, e: Formula) -> Formula:
    """log((1 + f) * 2**e)"""
    return fma(e, float(LN2), fma(*_correction(f), f))


def _with_limits(x: Formula, y: Formula) -> Formula:
    """A logarithm of x, given as y where x is positive and finite."""
    return where(x <= 0, where(x == 0, -math.inf, x.lift(math.nan)), where(x < math.inf, y, x))


def log(x: Formula) -> Formula:
    m, e = _split(x, may_be_subnormal=True)
    return _with_limits(x, _natural(m - 1, e))


def _in_base(m: Formula, log_of_base: Fraction) -> Formula:
    f, (high, low) = m - 1, pieces(1 / log_of_base, m, 2)
    a, b = _correction(f)
    return fma(f, high, fma(a * high, b, f * low))


def log2(x: Formula) -> Formula:
    m, e = _split(x, may_be_subnormal=True)
    return _with_limits(x, e + _in_base(m, LN2))


def log10(x: Formula) -> Formula:
    m, e = _split(x, may_be_subnormal=True)
    high, low = pieces(LN2 / _LN10, x, 2)
    return _with_limits(x, fma(e, high, fma(e, low, _in_base(m, _LN10))))


def is_square_finite(x: Formula) -> Formula:
    return ~(abs(x) > by_width(x, 1e150, 1e18))


def is_reciprocal_normal(x: Formula) -> Formula:
    return ~(x > 0.5 / smallest_normal(x))


def log1p(x: Formula) -> Formula:
    m, e = _split(x + 1)
    # m - 1 again, from x itself, since x + 1 has lost bits.
    scale = reinterpret(reinterpret(m) - reinterpret(x + 1) + reinterpret(x.lift(1)))
    return _with_limits(x + 1, copysign(_natural(fma(x, scale, scale - 1), e), x))


def arcsinh(x: Formula) -> Formula:
    return copysign(log1p(fma(x, x / (1 + sqrt(fma(x, x, 1))), abs(x))), x)


def arccosh(x: Formula) -> Formula:
    return where(x < 1, math.nan, log1p(x - 1 + sqrt(fma(x, x, -1))))


def arctanh(x: Formula) -> Formula:
    return copysign(0.5 * log1p((abs(x) + abs(x)) / (1 - abs(x))), x)


def _long_log(x: Formula) -> tuple[Formula, Formula]:
    """log(x) as a sum of two floats, with a dozen more bits than one has."""
    m, e = _split(x)
    f, reciprocal = m - 1, 1 / fma(m, 0.5, 0.5)
    s = f * reciprocal
    s_error = fma(s, -0.5 * f, f - s) * reciprocal
    square = s * s
    cube = square * s
    cube_error = fma(fma(s, s, -square), s, fma(square, s, -cube))
    twelfth, twelfth_error = pieces(Fraction(1, 12), x, 2)
    head = fma(cube, twelfth, s)
    tail = fma(cube_error, twelfth, fma(cube, twelfth, s - head))
    # The slope is 1 / (1 - square / 4), and this line is close enough to it.
    tail = fma(s_error, fma(square, 0.256, 1), tail)
    ln2, ln2_error = pieces(LN2, x, 2)
    total = fma(e, ln2, head)
    tail = fma(e, ln2_error, tail + (fma(e, ln2, -total) + head))
    return total, fma(cube, fma(square, polynomial(minimax.LONG_LOG, square), twelfth_error), tail)


def _log_of_power(x: Formula, y: Formula) -> Formula:
    head, tail = _long_log(x)
    return y * (head + tail)


def _is_power_of_zero(x: Formula, y: Formula) -> Formula:
    return (reinterpret(x) == 0) & (y > 0)


def power(x: Formula, y: Formula) -> Formula:
    head, tail = _long_log(x)
    count, exponent = nearest(_log_of_power(x, y), LN2, bias(x))
    multiple, lack = short_multiple(count)
    rest = fma(y, head, multiple) + fma(y, tail, count * lack)
    return where(_is_power_of_zero(x, y), 0, small_exp(rest) * power_of_two(exponent))


def is_ordinary_power(x: Formula, y: Formula) -> Formula:
    is_normal = (x >= smallest_normal(x)) & (x < math.inf)
    is_in_range = abs(_log_of_power(x, y)) < largest_exponent(x)
    return is_normal & is_in_range | _is_power_of_zero(x, y)


def cbrt(x: Formula) -> Formula:
    m, e = _split(abs(x), may_be_subnormal=True)
    count, exponent = nearest(e, 3, bias(x))
    left_over = fma(count, -3, e)

    def times_power(base: float, y: Formula) -> Formula:
        """y * base ** left_over, by the parabola through -1, 0 and 1."""
        return y * horner([1, (base - 1 / base) / 2, (base + 1 / base) / 2 - 1], left_over)

    cube, y = times_power(2, m), times_power(math.cbrt(2), polynomial(minimax.CBRT, m))
    # One step of Halley's method.
    y = fma(y, fma(y * y, -y, cube) / fma(y * y, y + y, cube), y)
    return where((x != 0) & (abs(x) < math.inf), copysign(y * power_of_two(exponent), x), x)
