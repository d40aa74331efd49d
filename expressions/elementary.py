"""Elementary functions without branches or tables, so that they run on vectors.

Each is within 2 ulp, in float64 and float32, provided that `fused_multiply_add` rounds once and
that nothing else is fused or reordered.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from derivant.expressions import functions as fn
from derivant.expressions import minimax
from derivant.expressions.bits import fused_multiply_add as fma
from derivant.expressions.bits import reinterpret, shift_left, shift_right
from derivant.expressions.formula import Formula, ScalarFunction
from derivant.expressions.functions import where

_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")
_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291049")


class VectorFormula(NamedTuple):
    """`value` is right where `is_ordinary` holds, or everywhere if that gives None."""

    value: Callable[..., Formula]
    is_ordinary: Callable[..., Formula | None] = lambda *operands: None


def _by_width(x: Formula, double: float, single: float) -> float:
    return double if x.dtype.itemsize == 8 else single


def _smallest_normal(x: Formula) -> float:
    return float(np.finfo(x.dtype).smallest_normal)


def _pieces(constant: Fraction, x: Formula, count: int) -> list[float]:
    """Floats like `x` whose sum is the constant, the largest first."""
    pieces = []
    for _ in range(count):
        pieces.append(float(x.dtype.type(constant)))
        constant -= Fraction(pieces[-1])
    return pieces


def _horner(coefficients: Sequence[float], x: Formula) -> Formula:
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _polynomial(fits: Mapping[int, Sequence[float]], x: Formula) -> Formula:
    """A long one is two chains, of odd and of even powers, which the processor overlaps."""
    coefficients = fits[x.dtype.itemsize]
    if len(coefficients) < 8:
        return _horner(coefficients, x)
    return fma(_horner(coefficients[1::2], x * x), x, _horner(coefficients[::2], x * x))


def _odd_series(fits: Mapping[int, Sequence[float]], x: Formula) -> Formula:
    return fma(x * x * x, _polynomial(fits, x * x), x)


def _at_most(x: Formula, limit: float) -> Formula:
    """NaN stays NaN."""
    return where(x > limit, limit, x)


def _nearest(x: Formula, step: Fraction, offset: int = 0) -> tuple[Formula, Formula]:
    """The whole number nearest to x / step, and an integer that ends in it plus `offset`."""
    # A sum of this size has no bits left for a fraction.
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + offset
    shifted = fma(x, float(1 / step), shifter)
    return shifted - shifter, reinterpret(shifted)


def _reduced(x: Formula, count: Formula, step: Fraction, pieces: int) -> Formula:
    """x - count * step"""
    for piece in _pieces(step, x, pieces):
        x = fma(count, -piece, x)
    return x


def _flip_sign(x: Formula, bits: Formula) -> Formula:
    """-x where the highest of the bits is set."""
    return reinterpret(fn.bitwise_xor(reinterpret(x), bits & np.iinfo(bits.dtype).min))


# Exponentials


def _bias(x: Formula) -> int:
    return np.finfo(x.dtype).maxexp - 1


def _small_exp(x: Formula) -> Formula:
    return fma(fma(_polynomial(minimax.EXP, x), x, 1), x, 1)


def _scaled(x: Formula, exponent: Formula) -> Formula:
    """x * 2 ** (exponent - 2 * bias), by two factors, so that it can overflow or be subnormal."""
    places = np.finfo(x.dtype).nmant
    half = shift_left(shift_right(exponent, 1), places)
    return x * reinterpret(half) * reinterpret(shift_left(exponent, places) - half)


def _exp(x: Formula) -> Formula:
    limit = _by_width(x, 1400, 170)
    x = _at_most(where(x < -limit, -limit, x), limit)
    count, exponent = _nearest(x, _LN2, 2 * _bias(x))
    return _scaled(_small_exp(_reduced(x, count, _LN2, 2)), exponent)


def _tanh(x: Formula) -> Formula:
    size = _at_most(abs(x), 20)
    count, exponent = _nearest(size, _LN2, (_bias(x) + 1) // 2)
    small = _odd_series(minimax.TANH, _reduced(size, count, _LN2, 2))
    # The addition theorem, with s = 2 * 4**count. Taking 1/2 out halves the quotient's error.
    s = reinterpret(shift_left(exponent, np.finfo(x.dtype).nmant + 1))
    large = fma(fma(s + 6, small, s - 6) / fma(s - 2, small, s + 2), 0.5, 0.5)
    return fn.copysign(where(count == 0, small, large), x)


# Logarithms and powers


def _split(x: Formula, is_scaled: Formula | None = None) -> tuple[Formula, Formula]:
    """The m between sqrt(1/2) and sqrt(2), and the e, of x = m * 2**e.

    A subnormal x must be scaled.
    """
    places = np.finfo(x.dtype).nmant
    one, lowest, shifter = (reinterpret(x.lift(v)) for v in (1, math.sqrt(0.5), 2.0**places))
    offset = x.lift(2.0**places + _bias(x))
    if is_scaled is not None:
        x, offset = where(is_scaled, x * 2.0**54, x), where(is_scaled, offset + 54, offset)
    bits = reinterpret(x) + (one - lowest)
    mantissa = reinterpret((bits & (2**places - 1)) + lowest)
    # Before AVX-512, x86 cannot convert a vector of 64-bit integers.
    return mantissa, reinterpret(shift_right(bits, places) | shifter) - offset


def _log(x: Formula) -> Formula:
    m, e = _split(x, x < _smallest_normal(x))
    f = m - 1
    s = f / (m + 1)
    # 2 s = f - s f, which leaves the rounding of s in a small term.
    y = fma(e, float(_LN2), fma(s, fma(s * s, _polynomial(minimax.LOG, s * s), -f), f))
    return where(x <= 0, where(x == 0, -math.inf, x.lift(math.nan)), where(x < math.inf, y, x))


def _long_log(x: Formula) -> tuple[Formula, Formula]:
    """log(x) as a sum of two floats, with a dozen more bits than one has."""
    m, e = _split(x)
    f, reciprocal = m - 1, 1 / fma(m, 0.5, 0.5)
    s = f * reciprocal
    s_error = fma(s, -0.5 * f, f - s) * reciprocal
    square = s * s
    cube = square * s
    cube_error = fma(fma(s, s, -square), s, fma(square, s, -cube))
    twelfth, twelfth_error = _pieces(Fraction(1, 12), x, 2)
    head = fma(cube, twelfth, s)
    tail = fma(cube_error, twelfth, fma(cube, twelfth, s - head))
    # The slope is 1 / (1 - square / 4), and this line is close enough to it.
    tail = fma(s_error, fma(square, 0.256, 1), tail)
    ln2, ln2_error = _pieces(_LN2, x, 2)
    total = fma(e, ln2, head)
    tail = fma(e, ln2_error, tail + (fma(e, ln2, -total) + head))
    return total, fma(cube, fma(square, _polynomial(minimax.LONG_LOG, square), twelfth_error), tail)


def _log_of_power(x: Formula, y: Formula) -> Formula:
    head, tail = _long_log(x)
    return y * (head + tail)


def _is_power_of_zero(x: Formula, y: Formula) -> Formula:
    return (reinterpret(x) == 0) & (y > 0)


def _power(x: Formula, y: Formula) -> Formula:
    head, tail = _long_log(x)
    count, exponent = _nearest(_log_of_power(x, y), _LN2, _bias(x))
    # So few bits that a product with the count is exact.
    short_ln2 = _LN2 - _LN2 % Fraction(_by_width(x, 2.0**-40, 2.0**-16))
    rest = fma(y, head, count * float(-short_ln2)) + fma(y, tail, count * float(short_ln2 - _LN2))
    scale = reinterpret(shift_left(exponent, np.finfo(x.dtype).nmant))
    return where(_is_power_of_zero(x, y), 0, _small_exp(rest) * scale)


def _power_is_ordinary(x: Formula, y: Formula) -> Formula:
    is_normal = (x >= _smallest_normal(x)) & (x < math.inf)
    is_in_range = abs(_log_of_power(x, y)) < _by_width(x, 708, 87)
    return is_normal & is_in_range | _is_power_of_zero(x, y)


# Trigonometry


def _quadrant(x: Formula) -> tuple[Formula, Formula]:
    """What is left of |x| after the nearest number of quarter turns, and that number."""
    count, turns = _nearest(abs(x), _HALF_PI)
    return _reduced(abs(x), count, _HALF_PI, 3), turns


def _is_reducible(x: Formula) -> Formula:
    return ~(abs(x) > _by_width(x, 2.0**40, 2.0**17))


def _sine_and_cosine(x: Formula) -> tuple[Formula, Formula]:
    rest, turns = _quadrant(x)
    sine = _odd_series(minimax.SIN, rest)
    cosine = fma(rest * rest, _polynomial(minimax.COS, rest * rest), 1)
    is_even, second_bit = (turns & 1) == 0, 8 * x.dtype.itemsize - 2
    sine_sign = fn.bitwise_xor(shift_left(turns, second_bit), reinterpret(x))
    return (
        _flip_sign(where(is_even, sine, cosine), sine_sign),
        _flip_sign(where(is_even, cosine, sine), shift_left(turns + 1, second_bit)),
    )


VECTOR_FORMULAS: dict[ScalarFunction, VectorFormula] = {
    fn.exp: VectorFormula(_exp),
    fn.tanh: VectorFormula(_tanh),
    fn.log: VectorFormula(_log),
    fn.power: VectorFormula(_power, _power_is_ordinary),
    fn.sin: VectorFormula(lambda x: _sine_and_cosine(x)[0], _is_reducible),
    fn.cos: VectorFormula(lambda x: _sine_and_cosine(x)[1], _is_reducible),
}
