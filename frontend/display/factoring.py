"""Factoring a polynomial with SymPy, and a limit on the time that tidying may take."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from itertools import count

lazy import sympy

from derivant.computations.nodes import Node
from derivant.display.monomials import Polynomial, monomial

_CALLS_BETWEEN_LOOKS = 4096


class OutOfTime(BaseException):
    """Not an `Exception`, which SymPy would catch."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """A block that raises `OutOfTime` once this thread has worked in it for so long.

    SymPy has no way to be stopped, and signals reach only the main thread. A profile hook works
    in any thread and on every system.
    """
    deadline, calls = time.thread_time() + seconds, count()

    def look(*_: object) -> None:
        if next(calls) % _CALLS_BETWEEN_LOOKS == 0 and time.thread_time() > deadline:
            raise OutOfTime

    previous = sys.getprofile()
    sys.setprofile(look)
    try:
        yield
    finally:
        sys.setprofile(previous)


class Factoriser:
    """All its calls together take at most `seconds`. After that, it finds no factors."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def __call__(self, terms: Polynomial, bases: Sequence[Node]) -> list[tuple[Polynomial, int]]:
        """Factors with their multiplicities, for whole powers of `bases` that are not negative."""
        table = {
            tuple(int(dict(term).get(base, 0)) for base in bases): _rational(coefficient)
            for term, coefficient in terms.items()
        }
        symbols = sympy.symbols(
            f"x:{len(bases)}"
        )  # the first use imports SymPy, which is not timed
        start = time.thread_time()
        try:
            with time_limit(self.seconds):
                number, factors = sympy.Poly.from_dict(table, symbols, domain="QQ").factor_list()
        except OutOfTime:
            return [(terms, 1)]
        finally:
            self.seconds -= time.thread_time() - start
        return [({monomial({}): float(number)}, 1)] + [
            ({monomial(dict(zip(bases, powers))): float(c) for powers, c in factor.terms()}, n)
            for factor, n in factors
        ]


def _rational(value: float) -> object:
    simple = Fraction(value).limit_denominator(1000)
    return sympy.Rational(simple if float(simple) == value else Fraction(f"{value:.14g}"))
