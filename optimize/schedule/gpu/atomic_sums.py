"""Sums at colliding places through atomic operations, with a result that repeats bit for bit.

The order of atomic operations varies, so they work on integers only, where it makes no difference.
A first pass finds each place's largest magnitude. A second adds the values in fixed point, in two
words below that magnitude, which is more precise than any order of floating-point additions.
"""

from collections.abc import Sequence

import numpy as np

from derivant.computations import build, terms
from derivant.computations.nodes import Node
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.bits import reinterpret
from derivant.expressions.formula import Formula, ScalarFunction
from derivant.optimize.schedule.assembly import Assembly, Piece, pieces_of
from derivant.optimize.schedule.reshaping import materialised

WORD = np.dtype(np.int64)


class AtomicAssembly(Assembly):
    """Zeros, into which all work-items combine pieces of words at once."""

    def __init__(self, pieces: tuple[Piece, ...], combine: ScalarFunction, size: int) -> None:
        super().__init__((), pieces, True, (), (size,))
        self.layers[-1] = pieces, combine


def atomic_sums(parts: Terms, size: int) -> Node:
    """The sum of terms with flat indices."""

    def combined(combine: ScalarFunction, values: Sequence[Formula]) -> Formula:
        words = [value.astype(WORD).expression for value in values]
        pieces = [x for word, term in zip(words, parts) for x in pieces_of(word, term.index[0])]
        return Formula(AtomicAssembly(tuple(pieces), combine, size))

    dtype = parts[0].value.dtype
    if dtype.kind != "f":
        return combined(fn.add, [Formula(term.value) for term in parts]).astype(dtype).expression
    values = [Formula(materialised(term.value)) for term in parts]
    info, bits = np.finfo(dtype), np.dtype(f"i{dtype.itemsize}")
    # The bits of magnitudes are ordered as their values are, with infinity and NaN on top.
    exponents = [reinterpret(x) & int(np.array(np.inf, dtype).view(bits)) for x in values]
    largest = fn.maximum(combined(fn.maximum, exponents), 1 << info.nmant)
    unit = reinterpret(largest.astype(bits))
    # A value is less than two units, and no sum of them may overflow.
    shift = 2.0 ** (62 - terms.entries(parts).bit_length())
    highs, lows = [], []
    for x, term in zip(values, parts):
        own = Formula(build.gather(unit.expression, term.index, term.domain))
        scaled, is_finite = x / own * shift, own < np.inf
        rest = (scaled - fn.trunc(scaled)) * shift
        # Where a value is not finite, the words count the infinities of each sign. NaN is both.
        highs.append(fn.where(is_finite, scaled, (~(x < np.inf)).astype(dtype)))
        lows.append(fn.where(is_finite, rest, (~(x > -np.inf)).astype(dtype)))
    high, low = (combined(fn.add, words).astype(dtype) for words in (highs, lows))
    above, below = (fn.where(count > 0, count.lift(np.inf), 0) for count in (high, low))
    return fn.where(unit < np.inf, (high + low / shift) / shift * unit, above - below).expression
