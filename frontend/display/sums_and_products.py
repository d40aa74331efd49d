"""The forms of sums, products and powers, with signs and numbers where a reader expects them."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce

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
_SIZES = {
    _PI: math.pi,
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


def _as_ratio(value: float) -> tuple[float, float, Form | None, bool]:
    """A numerator and a denominator, then any constant with pi, and whether that multiplies."""
    if not 1e-6 < value < 1e6:
        return value, 1, None, True
    constants = [(None, 1.0, True)] + [
        (*pair, is_above) for pair in _SIZES.items() for is_above in (True, False)
    ]
    for constant, size, is_above in constants:
        rest = value / size if is_above else value * size
        ratio = Fraction(rest).limit_denominator(_LARGEST_DENOMINATOR)
        if math.isclose(ratio, rest, rel_tol=1e-13):
            # 0.3 and 2.5 are clearer as they are, and 1/2 and 3/4 as fractions.
            is_small = ratio.denominator in (2, 4, 8) and ratio.numerator <= 3
            if constant or is_small or not _is_short(value):
                return ratio.numerator, ratio.denominator, constant, is_above
        if _is_short(value):
            break
    is_divisor = not _is_short(value) and _is_short(1 / value)
    return (1, 1 / value, None, True) if is_divisor else (value, 1, None, True)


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
        elif isinstance(factor, Number) and (is_above or factor.value):
            coefficient *= factor.value if is_above else 1 / factor.value
        elif factor in _SIZES:
            coefficient *= _SIZES[factor] if is_above else 1 / _SIZES[factor]
        else:
            groups[is_above, is_tensor][factor] += 1

    for factor in scalars:
        take(factor, True, False)
    for factor in tensors:
        take(factor, True, True)
    *numbers, constant, constant_is_above = _as_ratio(abs(coefficient))

    def side(is_above: bool, notation: Notation) -> list[Form]:
        own = [
            [
                x if n == 1 else raised(x, number(n), x.rank)
                for x, n in groups[is_above, kind].items()
            ]
            for kind in (False, True)
        ]
        own[0][:0] = [constant] if constant and constant_is_above == is_above else []
        own[0][:0] = [number(x) for x in [numbers[not is_above]] if x != 1]
        parts = own[0] + ([reduce(partial(form, HADAMARD, rank=rank), own[1])] if own[1] else [])
        own_rank = rank if own[1] else rank and 0
        if not parts:
            return []
        return [reduce(lambda rest, left: form(notation, left, rest, rank=own_rank), parts[::-1])]

    above = side(True, SCALE) or [number(1)]
    result = reduce(partial(form, DIVIDE, rank=rank), above + side(False, DIVISORS))
    return negated(result) if coefficient < 0 else result


def raised(base: Form, exponent: Form, rank: int | None) -> Form:
    """An elementwise power, which for a matrix must not look like a matrix power."""
    return form(ENTRY_POWER if rank == 2 else POWER, base, exponent, rank=rank)
