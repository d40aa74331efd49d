"""The steps that the vector functions share: argument reduction, polynomials and scaling."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from derivant.expressions.bits import fused_multiply_add as fma
from derivant.expressions.bits import reinterpret, shift_left
from derivant.expressions.formula import Formula
from derivant.expressions.functions import where

type Fits = Mapping[int, Sequence[float]]

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412")


def by_width(x: Formula, double: float, single: float) -> float:
    return double if x.dtype.itemsize == 8 else single


def smallest_normal(x: Formula) -> float:
    return float(np.finfo(x.dtype).smallest_normal)


def bias(x: Formula) -> int:
    return np.finfo(x.dtype).maxexp - 1


def pieces(constant: Fraction, x: Formula, count: int) -> list[float]:
    """Floats like `x` whose sum is the constant, the largest first."""
    found = []
    for _ in range(count):
        found.append(float(x.dtype.type(constant)))
        constant -= Fraction(found[-1])
    return found


def horner(coefficients: Sequence[float], x: Formula) -> Formula:
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def polynomial(fits: Fits, x: Formula) -> Formula:
    """A long one is two chains, of odd and of even powers, which the processor overlaps.

    The constant term comes last, so that the chains' rounding errors are scaled down by x.
    """
    first, *rest = fits[x.dtype.itemsize]
    if len(rest) < 7:
        return horner([first, *rest], x)
    return fma(fma(horner(rest[1::2], x * x), x, horner(rest[::2], x * x)), x, first)


def odd_series(fits: Fits, x: Formula) -> Formula:
    return fma(x * x * x, polynomial(fits, x * x), x)


def at_most(x: Formula, limit: float) -> Formula:
    """NaN stays NaN."""
    return where(x > limit, limit, x)


def at_least(x: Formula, limit: float) -> Formula:
    return where(x < limit, limit, x)


def nearest(x: Formula, step: Fraction | int, offset: int = 0) -> tuple[Formula, Formula]:
    """The whole number nearest to x / step, and an integer that ends in it plus `offset`."""
    # A sum of this size has no bits left for a fraction.
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + offset
    shifted = fma(x, float(1 / step), shifter)
    return shifted - shifter, reinterpret(shifted)


def reduced(x: Formula, count: Formula, step: Fraction, piece_count: int) -> Formula:
    """x - count * step"""
    for piece in pieces(step, x, piece_count):
        x = fma(count, -piece, x)
    return x


def in_exponent_field(n: Formula) -> Formula:
    return shift_left(n, np.finfo(reinterpret(n).dtype).nmant)


def power_of_two(biased: Formula) -> Formula:
    return reinterpret(in_exponent_field(biased))
