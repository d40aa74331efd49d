"""Sums of products of powers, whose bases are nodes that the arithmetic does not look into.

A sum keeps its terms in the order in which they came, which is the order that the user wrote.
"""

import math
from collections.abc import Iterable, Mapping
from fractions import Fraction

from derivant.computations.nodes import Node

type Exponent = int | Fraction
type Monomial = frozenset[tuple[Node, Exponent]]
type Polynomial = dict[Monomial, float]

UNIT: Monomial = frozenset()
# What is left of two coefficients that cancel but for rounding, relative to either.
_ROUNDING = 1e-15


def monomial(powers: Mapping[Node, Exponent]) -> Monomial:
    return frozenset((base, n) for base, n in powers.items() if n)


def added(parts: Iterable[Polynomial]) -> Polynomial:
    result: Polynomial = {}
    for part in parts:
        for term, coefficient in part.items():
            result[term] = total = result.get(term, 0) + coefficient
            if not math.isfinite(total):
                raise OverflowError
            if abs(total) <= _ROUNDING * abs(coefficient):
                del result[term]
    return result


def _product(a: Monomial, b: Monomial) -> Monomial:
    powers = dict(a)
    return monomial(powers | {base: powers.get(base, 0) + n for base, n in b})


def times(a: Polynomial, b: Polynomial) -> Polynomial:
    products = [(_product(x, y), c * d) for x, c in a.items() for y, d in b.items()]
    if not all(coefficient for _, coefficient in products):
        raise FloatingPointError  # an underflow
    return added({term: coefficient} for term, coefficient in products)


def scaled(a: Polynomial, factor: float) -> Polynomial:
    return times(a, {UNIT: factor})


def to_the(single: Polynomial, exponent: Exponent) -> Polynomial:
    """A power of one term."""
    ((term, coefficient),) = single.items()
    powers = monomial({base: n * exponent for base, n in term})
    return scaled({powers: 1}, coefficient**exponent)


def split(term: Monomial) -> tuple[Monomial, Monomial]:
    """Its scalar factors, and the others."""
    scalars = frozenset((base, n) for base, n in term if not base.shape)
    return scalars, term - scalars


def common_factor(terms: Polynomial) -> Polynomial:
    """The powers that all terms have, with the number and sign that all share."""
    first, *others = map(dict, terms)
    powers: dict[Node, Exponent] = {}
    for base, n in first.items():
        exponents = [n, *[other.get(base, 0) for other in others]]
        if all(n * other > 0 for other in exponents):
            powers[base] = min(exponents) if n > 0 else max(exponents)
    sizes = [abs(coefficient) for coefficient in terms.values()]
    size = min(sizes)
    if all(x == round(x) for x in sizes):
        size = math.gcd(*map(round, sizes))
    elif 1 in sizes or not all(
        math.isclose(x / size, round(x / size), rel_tol=1e-14) for x in sizes
    ):
        size = 1
    return {monomial(powers): -size if max(terms.values()) < 0 else size}


def common_denominator(terms: Polynomial) -> Polynomial:
    """Each base to the lowest power that it has in any term, where an absent one has 0."""
    each = [*map(dict, terms)]
    bases = {base for powers in each for base in powers}
    return {monomial({base: min(x.get(base, 0) for x in each) for base in bases}): 1}
