"""The forms of sums, products and powers, with signs and numbers where a reader expects them."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from itertools import starmap

from derivant.display.forms import (
    ADD,
    BY_NAME,
    DIVIDE,
    DIVISORS,
    ENTRY_POWER,
    HADAMARD,
    NEGATIVE,
    POWER,
    SCALE,
    SUBTRACT,
    Form,
    Notation,
    Number,
    Word,
    form,
    negated,
    number,
)

_PI = Word("pi", r"{\pi}")
_CONSTANTS = {
    _PI: math.pi,
    form(BY_NAME["sqrt"], Number(2)): math.sqrt(2),
    form(BY_NAME["sqrt"], _PI): math.sqrt(math.pi),
    form(BY_NAME["sqrt"], form(SCALE, Number(2), _PI)): math.sqrt(2 * math.pi),
}
_LARGEST_DENOMINATOR = 64


def summed(terms: Sequence[Form], rank: int | None) -> Form:
    """The sum, starting with a positive term where there is one."""
    terms = [
        term if count == 1 else multiplied([number(count)], [term], rank)
        for term, count in Counter(terms).items()
    ]
    first = next((k for k, term in enumerate(terms) if term.notation is not NEGATIVE), 0)
    result = terms[first]
    for term in [*terms[:first], *terms[first + 1 :]]:
        minus = term.notation is NEGATIVE
        result = form(
            SUBTRACT if minus else ADD, result, negated(term) if minus else term, rank=rank
        )
    return result


def _is_short(value: float) -> bool:
    return math.isclose(float(f"{value:.7g}"), value, rel_tol=1e-13)


def _as_ratio(value: float) -> dict[bool, list[Form]]:
    """The factors of a positive number, by whether they stand above the line."""

    def ratio(above: float, below: float) -> dict[bool, list[Form]]:
        return {True: [number(above)] * (above != 1), False: [number(below)] * (below != 1)}

    def simple(x: float) -> Fraction | None:
        found = Fraction(x).limit_denominator(_LARGEST_DENOMINATOR) if 1e-6 < x < 1e6 else None
        return found if found and math.isclose(found, x, rel_tol=1e-13) else None

    plain = simple(value)
    # 0.3 and 2.5 are clearer as they are, and 1/2 and 3/4 as fractions.
    is_small = plain and plain.denominator in (2, 4, 8) and plain.numerator <= 3
    if _is_short(value) and not is_small:
        return ratio(value, 1)
    if plain:
        return ratio(*plain.as_integer_ratio())
    ways = [
        (rest, constant, is_above)
        for constant, size in _CONSTANTS.items()
        for is_above in (True, False)
        if (rest := simple(value / size if is_above else value * size))
    ]
    if not ways:
        return ratio(1, 1 / value) if _is_short(1 / value) else ratio(value, 1)
    rest, constant, is_above = min(ways, key=lambda way: way[0].numerator * way[0].denominator)
    factors = ratio(*rest.as_integer_ratio())
    factors[is_above].append(constant)
    return factors


def _can_fold(coefficient: float, value: float) -> bool:
    """Whether their product and their quotient are both far from 0 and from infinity."""
    return all(1e-150 < abs(x) < 1e150 for x in (coefficient, value))


def multiplied(scalars: Sequence[Form], tensors: Sequence[Form], rank: int | None) -> Form:
    """An elementwise product: one signed number, then scalars and tensors, over any divisors."""
    coefficient = 1.0
    # The factors with their powers, by whether they are above the line and are tensors.
    groups = {(above, kind): Counter[Form]() for above in (True, False) for kind in (False, True)}

    def take(factor: Form, is_above: bool, is_tensor: bool) -> None:
        nonlocal coefficient
        is_tensor = bool(factor.rank) or (is_tensor and factor.rank is None)
        if factor.notation is NEGATIVE:
            coefficient = -coefficient
            take(factor.parts[0], is_above, is_tensor)
        elif factor.notation in (SCALE, DIVISORS, DIVIDE):
            is_quotient = factor.notation is DIVIDE
            take(factor.parts[0], is_above, is_tensor and is_quotient)
            take(factor.parts[1], is_above != is_quotient, is_tensor)
        elif isinstance(factor, Number) and _can_fold(coefficient, factor.value):
            coefficient *= factor.value if is_above else 1 / factor.value
        elif factor in _CONSTANTS:
            coefficient *= _CONSTANTS[factor] if is_above else 1 / _CONSTANTS[factor]
        else:
            groups[is_above, is_tensor][factor] += 1

    for factor in scalars:
        take(factor, True, False)
    for factor in tensors:
        take(factor, True, True)
    numbers = _as_ratio(abs(coefficient))

    def side(is_above: bool, notation: Notation) -> list[Form]:
        """The product above or below the line, unless that is 1."""
        parts, arrays = (
            [*starmap(_repeated, groups[is_above, kind].items())] for kind in (False, True)
        )
        parts[:0] = numbers[is_above]
        parts += [reduce(partial(form, HADAMARD, rank=rank), arrays)] if arrays else []
        join = partial(form, notation, rank=rank if arrays else rank and 0)
        return [reduce(lambda rest, left: join(left, rest), parts[::-1])] if parts else []

    above = side(True, SCALE) or [number(1)]
    result = reduce(partial(form, DIVIDE, rank=rank), above + side(False, DIVISORS))
    return negated(result) if coefficient < 0 else result


def _repeated(factor: Form, count: int) -> Form:
    return factor if count == 1 else raised(factor, number(count), factor.rank)


def raised(base: Form, exponent: Form, rank: int | None) -> Form:
    """An elementwise power, which for a matrix must not look like a matrix power."""
    return form(ENTRY_POWER if rank == 2 else POWER, base, exponent, rank=rank)
