"""Factoring a polynomial with SymPy."""

from collections.abc import Sequence
from fractions import Fraction

lazy import sympy

from derivant.computations.nodes import Node
from derivant.display.deadlines import Deadline, OutOfTime
from derivant.display.monomials import UNIT, Polynomial, monomial


def factors_of(
    terms: Polynomial, bases: Sequence[Node], deadline: Deadline
) -> list[tuple[Polynomial, int]]:
    """Factors with their multiplicities, for whole powers of `bases` that are not negative."""
    with deadline.paused():  # the first use imports SymPy
        symbols = sympy.symbols(f"x:{len(bases)}")
    table = {
        tuple(int(dict(term).get(base, 0)) for base in bases): _rational(coefficient)
        for term, coefficient in terms.items()
    }
    try:
        with deadline.enforced():
            number, factors = sympy.Poly.from_dict(table, symbols, domain="QQ").factor_list()
    except OutOfTime:
        return [(terms, 1)]
    return [({UNIT: float(number)}, 1)] + [
        ({monomial(dict(zip(bases, powers))): float(c) for powers, c in factor.terms()}, n)
        for factor, n in factors
    ]


def _rational(value: float) -> object:
    simple = Fraction(value).limit_denominator(1000)
    return sympy.Rational(simple if float(simple) == value else Fraction(f"{value:.14g}"))
