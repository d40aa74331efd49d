"""Collecting like terms and powers in a graph, and moving scalars out of sums and products.

The result equals the graph in exact arithmetic, wherever both are defined. It is only for reading.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from derivant.computations import build, layout, linear_algebra
from derivant.computations.nodes import Call, Gather, Node, Reduction, Scatter, Sum, walk
from derivant.display.deadlines import Deadline
from derivant.display.monomials import (
    UNIT,
    Monomial,
    Polynomial,
    added,
    monomial,
    scaled,
    split,
    times,
    to_the,
)
from derivant.display.shortening import Shortener
from derivant.display.stand_in_routines import DETERMINANT, opaque
from derivant.expressions import functions as fn
from derivant.expressions.algebra import without_sign
from derivant.expressions.index import fixed

_LARGEST_EXPONENT = 100
_FLOATS: list[np.dtype] = [np.dtype(np.float32), np.dtype(np.float64)]


class _Collector:
    def __init__(self, deadline: Deadline) -> None:
        self._values: dict[Node, Polynomial] = {}
        # The rebuilt nodes that hold integers or truth values.
        self._others: dict[Node, Node] = {}
        self._by_dtype = {dtype: Shortener(dtype, deadline) for dtype in _FLOATS}

    def visit(self, node: Node) -> None:
        if node.dtype in self._by_dtype and node.size:
            self._algebra = self._by_dtype[node.dtype]
            self._values[node] = self._polynomial(node)
        else:
            self._others[node] = self._rebuilt(node)

    def written(self, node: Node) -> Node:
        if node in self._others:
            return self._others[node]
        return self._by_dtype[node.dtype].written(self._values[node], node.shape)

    def _rebuilt(self, node: Node) -> Node:
        return build.rebuild(node, [*map(self.written, node.operands)])

    def _one_term(self, node: Node) -> Polynomial:
        return self._algebra.as_one_term(self._values[node])

    def _polynomial(self, node: Node) -> Polynomial:
        x, values = node.operands, self._values
        match node:
            case Sum() if any(isinstance(part, Scatter) for part in x):
                return self._assembled(node)
            case Sum():
                return added(values[part] for part in x)
            case Gather():
                return self._linear(node, 0, self._one_term(x[0])) if x[0].shape else values[x[0]]
            case Reduction() if node.combine is fn.add:
                return self._linear(node, 0, self._summands(x[0]))
            case Call() if node.routine.transposed:
                return self._linear(node, len(x) - 1, self._one_term(x[-1]))
        match node.function:
            case fn.add:
                return added(values[part] for part in x)
            case fn.subtract:
                return added([values[x[0]], scaled(values[x[1]], -1)])
            case fn.negative:
                return scaled(values[x[0]], -1)
            case fn.multiply:
                return times(*map(self._one_term, x))
            case fn.divide if self._one_term(x[1]):
                return times(self._one_term(x[0]), self._power(x[1], -1))
            case fn.reciprocal_or_zero if self._one_term(x[0]):
                return self._power(x[0], -1)
            case fn.sqrt if self._one_term(x[0]):
                return self._power(x[0], Fraction(1, 2))
            case fn.power if self._one_term(x[0]):
                return self._any_power(node)
        return self._function(self._rebuilt(node))

    def _function(self, node: Node) -> Polynomial:
        """A base, with the identity that may shorten a sum in which it stands."""
        algebra, one = self._algebra, {UNIT: 1.0}
        if node.function in (fn.cos, fn.cosh):
            partner, sign = (fn.sin, -1) if node.function is fn.cos else (fn.sinh, 1)
            other = algebra.base(build.apply(partner, *node.operands))
            algebra.identities[node] = 2, added([one, scaled(times(other, other), sign)])
        elif node.function is fn.expit and node.operands[0].function is fn.negative:
            other = algebra.base(build.apply(fn.expit, *node.operands[0].operands))
            algebra.identities[node] = 1, added([one, scaled(other, -1)])
        return algebra.base(node)

    def _power(self, node: Node, exponent: int | Fraction) -> Polynomial:
        single = self._one_term(node)
        ((term, coefficient),) = single.items()
        # sqrt(x**2) is not x, and sqrt(x * y) exists where sqrt(x) does not.
        is_safe = coefficient == 1 and all(n % 1 or (n == 1 == len(term)) for _, n in term)
        if exponent % 1 and not is_safe:
            single = self._algebra.base(self._algebra.written(single))
            if UNIT in single and coefficient < 0:
                raise FloatingPointError
        return to_the(single, exponent)

    def _any_power(self, node: Node) -> Polynomial:
        """x**(a + 2) -> x**a * x**2"""
        algebra, (x, exponent) = self._algebra, node.operands
        rest, base = dict(self._values[exponent]), self.written(x)
        number = rest.pop(UNIT, 0)
        simple = Fraction(number).limit_denominator(12)
        if not math.isclose(simple, number, rel_tol=1e-14) or abs(number) > _LARGEST_EXPONENT:
            return algebra.base(self._rebuilt(node))
        if not rest:
            return self._power(x, simple)
        if base.number is not None or self._one_term(x) != algebra.base(base):
            return algebra.base(self._rebuilt(node))
        symbolic = algebra.base(build.apply(fn.power, base, algebra.written(rest)))
        return times(symbolic, self._power(x, simple))

    def _linear(self, node: Node, position: int, value: Polynomial) -> Polynomial:
        """f(a * u + b * v) -> a * f(u) + b * f(v), for scalars a and b in one operand's value"""
        operands, parts = [*map(self.written, node.operands)], []
        for term, coefficient in value.items():
            scalars, tensors = split(term)
            operands[position] = self._algebra.written({tensors: 1}, operands[position].shape)
            result, is_negated = without_sign(build.rebuild(node, operands))
            factor = {scalars: -coefficient if is_negated else coefficient}
            parts.append(times(factor, self._algebra.base(result)))
        return added(parts)

    def _summands(self, node: Node) -> Polynomial:
        """Its terms apart if a scalar can then leave one of them, and else as one term."""
        value = self._algebra.shortest(self._values[node])
        return value if any(all(split(term)) for term in value) else self._one_term(node)

    def _assembled(self, node: Sum) -> Polynomial:
        """Scatters stay together, since they are shown as one array."""
        pieces = [x for x in node.operands if isinstance(x, Scatter)]
        dense = [self._values[x] for x in node.operands if x not in pieces]
        array = self._cofactors(pieces) or self._algebra.base(
            build.add_all([*map(self.written, pieces)])
        )
        return added([*dense, array])

    def _cofactors(self, pieces: Sequence[Scatter]) -> Polynomial | None:
        """a * [[s, -r], [-q, p]] -> a * det(M) * inv(M).T, for M = [[p, q], [r, s]]"""
        if len(pieces) != 4 or any(x.shape != (2, 2) or x.source.shape for x in pieces):
            return None
        algebra = self._algebra
        entries = {x.index: self._one_term(x.source) for x in pieces}
        corner: list[Monomial] = [*entries.get((fixed(0), fixed(0)), {})]
        for base, _ in [pair for term in corner for pair in term]:
            if not isinstance(base, Gather) or (matrix := base.source).shape != (2, 2):
                continue
            first, *others = (
                times(
                    entries.get((fixed(i), fixed(j)), {}),
                    {monomial({_entry(matrix, 1 - i, 1 - j): -1}): (-1) ** (i + j)},
                )
                for i, j in np.ndindex(2, 2)
            )
            if all(other == first for other in others):
                size = algebra.base(opaque(DETERMINANT, [matrix], base))
                turned = algebra.base(layout.matrix_transpose(linear_algebra.inverse(matrix)))
                return times(first, times(size, turned))
        return None


def _entry(matrix: Node, row: int, column: int) -> Node:
    return build.gather(matrix, (fixed(row), fixed(column)), ())


def collected(roots: Sequence[Node], deadline: Deadline) -> list[Node]:
    """After the deadline, terms are still collected, but no shorter way to write them is sought."""
    collector = _Collector(deadline)
    try:
        for node in walk(roots):
            collector.visit(node)
        return [*map(collector.written, roots)]
    except ArithmeticError:  # a coefficient has left the range of floats
        return list(roots)
