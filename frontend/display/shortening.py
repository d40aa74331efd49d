"""The shortest of the ways to write a polynomial: multiplied out, grouped or in factors."""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Node, Variable
from derivant.display.deadlines import Deadline
from derivant.display.factoring import factors_of
from derivant.display.monomials import (
    UNIT,
    Exponent,
    Monomial,
    Polynomial,
    added,
    common_denominator,
    common_factor,
    monomial,
    scaled,
    split,
    times,
    to_the,
)
from derivant.display.stand_in_routines import NORM, opaque
from derivant.expressions import functions as fn

# How far sums are multiplied out: to so many terms, and through so many levels of parentheses.
_MOST_TERMS, _LEVELS = 40, 3
# The sums that SymPy is asked to factor: how many terms they have, and their highest power.
_FACTORED, _HIGHEST = range(3, 13), 30

# base**n = the polynomial
type Identities = dict[Node, tuple[int, Polynomial]]


class Shortener:
    """The polynomials of one dtype. A sum that is a factor is one base, so sharing is kept."""

    def __init__(self, dtype: np.dtype, deadline: Deadline) -> None:
        self.number = partial(Node.literal, dtype=dtype)
        self.deadline = deadline
        self.sums: Identities = {}
        self.identities: Identities = {}
        self._positions: dict[Node, int] = {}
        # Each sum that is a base, by its terms with the first coefficient scaled to 1.
        self._known: dict[frozenset, tuple[Node, float]] = {}
        self._shortest: dict[tuple, Polynomial] = {}

    def base(self, node: Node) -> Polynomial:
        if node.number is not None and math.isfinite(node.number):
            return added([{UNIT: _as_meant(node.dtype.type(node.number))}])
        self._positions.setdefault(node, len(self._positions))
        return {monomial({node: 1}): 1}

    # Choosing

    def shortest(self, terms: Polynomial) -> Polynomial:
        if not terms or len(terms) > _MOST_TERMS:
            return terms
        key = tuple(terms.items())
        if key not in self._shortest and not self.deadline.has_passed:
            self._shortest[key] = terms  # the ways of writing it may lead back to it
            self._shortest[key] = min(self._ways(terms), key=self._length)
        return self._shortest.get(key, terms)

    def as_one_term(self, terms: Polynomial) -> Polynomial:
        return self._bracketed(self.shortest(terms))

    def _ways(self, terms: Polynomial) -> Iterator[Polynomial]:
        for way in [terms, *self._expansions(terms)]:
            yield way
            if len(way) > 1:
                yield self._bracketed(way)
                yield self._grouped(way, lambda term: split(term)[1])
                yield self._grouped(way, self._divisors)
        if len(terms) > 1:
            denominator = common_denominator(terms)
            numerator = times(terms, to_the(denominator, -1))
            ways = [numerator, *self._expansions(numerator)]
            for way in [
                *map(self._bracketed, ways),
                self._factored(min(ways[1:] or ways, key=len)),
            ]:
                yield times(way, denominator)

    def _length(self, terms: Polynomial, seen: set[Node] | None = None) -> float:
        """About the number of symbols. A sum that comes again counts as its name would."""
        seen, length = set() if seen is None else seen, 0.0
        for term, coefficient in terms.items():
            length += not (term and math.isclose(abs(coefficient), 1))
            for base, n in term:
                is_new_sum = base in self.sums and base not in seen
                seen.add(base)
                length += 0.25 + self._length(self.sums[base][1], seen) if is_new_sum else 1
                length += 0.5 * (abs(n) != 1)
        return length

    # The ways

    def _expansions(self, terms: Polynomial) -> Iterator[Polynomial]:
        """With one more level of parentheses multiplied out each time, and with identities used."""
        for _ in range(_LEVELS):
            if (other := _substituted(terms, self.identities)) != terms:
                yield other
            if (other := _substituted(terms, self.sums)) == terms:
                return
            yield (terms := other)

    def _bracketed(self, terms: Polynomial) -> Polynomial:
        """One term: the common factor, times the rest as one base."""
        if len(terms) < 2:
            return terms
        factor = common_factor(terms)
        rest = times(terms, to_the(factor, -1))
        first = rest[min(rest, key=lambda term: sorted((self._positions[x], n) for x, n in term))]
        key = frozenset((term, f"{c / first:.14g}") for term, c in rest.items())
        if key not in self._known:
            self._known[key] = (node := self._written(rest)), first
            self.sums[node] = 1, rest
        node, known_first = self._known[key]
        return times(factor, scaled(self.base(node), first / known_first))

    def _divisors(self, term: Monomial) -> Monomial:
        return frozenset((base, n) for base, n in term if n < 0 and base in self.sums)

    def _grouped(self, terms: Polynomial, part: Callable[[Monomial], Monomial]) -> Polynomial:
        """a * v + b * v -> (a + b) * v, where v is that `part` of each term"""
        groups: dict[Monomial, Polynomial] = {}
        for term, coefficient in terms.items():
            groups.setdefault(shared := part(term), {})[term - shared] = coefficient
        return added(
            times(self.as_one_term(group), {shared: 1}) if shared else group
            for shared, group in groups.items()
        )

    def _factored(self, terms: Polynomial) -> Polynomial:
        powers = {pair for term in terms for pair in term}
        if len(terms) not in _FACTORED or any(n % 1 or not 0 < n <= _HIGHEST for _, n in powers):
            return self._bracketed(terms)
        bases = sorted({base for base, _ in powers}, key=self._place)
        factors = factors_of(terms, bases, self.deadline)
        return reduce(times, [to_the(self._bracketed(factor), n) for factor, n in factors])

    # Writing

    def written(self, terms: Polynomial, shape: tuple[int, ...] = ()) -> Node:
        node = self._written(self.shortest(terms))
        return layout.broadcast_to(node, shape) if shape else node

    def _written(self, terms: Polynomial) -> Node:
        nodes = [self._term(*item) for item in terms.items()] or [self.number(0)]
        shape = max(node.shape for node in nodes)
        return build.add_all([layout.broadcast_to(node, shape) for node in nodes])

    def _place(self, base: Node, n: Exponent = 1) -> tuple:
        """Variables come first in a product, then sums, then all else."""
        kind = 0 if isinstance(base, Variable) else 1 if base in self.sums else 2
        return kind, abs(n) != 1, self._positions[base]

    def _term(self, term: Monomial, coefficient: float) -> Node:
        scalars, tensors = split(term)
        parts = self._quotient(scalars, abs(coefficient)), self._quotient(tensors, 1)
        node = build.apply(fn.multiply, *parts)
        return build.apply(fn.negative, node) if coefficient < 0 else node

    def _quotient(self, term: Monomial, coefficient: float) -> Node:
        powers = dict(sorted(term, key=lambda pair: self._place(*pair)))
        for base in [x for x in powers if x.function is fn.power and powers[x] == 1]:
            x, exponent = base.operands
            if x in powers:  # x**a / x -> x**(a - 1)
                exponent = build.apply(fn.add, exponent, self.number(float(powers.pop(x))))
                del powers[base]
                powers[build.apply(fn.power, x, exponent)] = 1
        above = [self._power(base, n) for base, n in powers.items() if n > 0]
        below = [self._power(base, -n) for base, n in powers.items() if n < 0]
        product = partial(reduce, partial(build.apply, fn.multiply))
        return build.apply(
            fn.divide, product(above, self.number(coefficient)), product(below, self.number(1))
        )

    def _power(self, base: Node, n: Exponent) -> Node:
        if n % 1 == Fraction(1, 2) and not base.shape and (vector := _squared_in(base)):
            base, n = opaque(NORM, [vector], base), 2 * n
        if n == Fraction(1, 2):
            return build.apply(fn.sqrt, base)
        return build.apply(fn.power, base, self.number(float(n)))


def _as_meant(number: np.floating) -> float:
    """The simple fraction or the short decimal that was rounded to this number."""
    simple = float(Fraction(float(number)).limit_denominator(12))
    return simple if type(number)(simple) == number else float(str(number))


def _squared_in(node: Node) -> Node | None:
    """v, if the node is the sum of the squares of its entries."""
    if build.is_total(node) and (square := node.operands[0]).function is fn.power:
        return square.operands[0] if square.operands[1].number == 2 else None
    return None


def _substituted(terms: Polynomial, identities: Identities) -> Polynomial:
    """With each base replaced as often as its power allows, unless that makes too many terms."""
    parts = []
    for term, coefficient in terms.items():
        part = {term: coefficient}
        powers = dict(term)
        for base in filter(powers.__contains__, identities):
            power, value = identities[base]
            for _ in range(powers[base] // power):
                part = times(times(part, {monomial({base: -power}): 1}), value)
                if len(part) > _MOST_TERMS:
                    return terms
        parts.append(part)
    result = added(parts)
    return result if len(result) <= _MOST_TERMS else terms
