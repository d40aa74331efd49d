"""The table of scalar functions: NumPy meaning, C function, partials and test domain."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from derivant.expressions.formula import Formula, Masked, ScalarFunction

_POSITIVE = (0.2, 3.0)
_UNIT = (-0.9, 0.9)
_MAX_MULTIPLIED_POWER = 16


def _ufunc(ufunc: np.ufunc, c: str | None = None, *rules: Any, **facts: Any) -> ScalarFunction:
    return ScalarFunction(ufunc.__name__, ufunc, c, *rules, **facts)


def from_scipy(name: str) -> Callable[..., Any]:
    """A function of scipy.special, which is imported only when it is called."""

    def call(*values: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*values)

    return call


def is_infinite(x: Formula) -> Formula:
    return abs(x) == math.inf


# Selection and conversion

where = ScalarFunction("where", np.where, None, lambda y, c, a, b: [None, Masked(c), Masked(~c)])
where.arity = 3
# where(c, x, 0) as differentiation makes it: a factor moves inside, so 0 * inf cannot arise.
mask = ScalarFunction(
    "mask",
    lambda c, x: np.where(c, x, np.zeros((), x.dtype)),
    partials=lambda y, c, x: [None, Masked(c)],
    expand=lambda c, x: where(c, x, 0),
    arity=2,
)
cast = ScalarFunction("cast", lambda x: x, partials=lambda y, x: [1])
stop_gradient = ScalarFunction("stop_gradient", lambda x: x, expand=lambda x: x)
# Marks in a derivative, which `computations.singular` explains and removes before any kernel is
# made. `moving` is a factor of 1 beside a partial, unless that is infinite and the value fixed.
moving = ScalarFunction(
    "moving", lambda partial, y: np.ones_like(partial + y), expand=lambda _, y: y.lift(1), arity=2
)
# Where a derivative follows a convention that may be wrong.
doubtful = ScalarFunction("doubtful", np.zeros_like, expand=lambda c: c.lift(0))
# Where a formula loses many digits to rounding, and where it loses all of them.
unresolved = ScalarFunction(
    "unresolved", lambda _, lost: lost, expand=lambda _, lost: lost, arity=2
)
# Where a function is NaN by its own choice, which is no side to take a limit from.
outside = ScalarFunction("outside", np.zeros_like, expand=lambda c: c.lift(0))
# A run-time index into an axis of length n, made safe to read. Compiled calls check its operand.
wrap_index = ScalarFunction(
    "wrap_index",
    lambda i, n: np.clip(np.where(i < 0, i + n, i), 0, n - 1),
    expand=lambda i, n: minimum(maximum(where(i < 0, i + n, i), 0), n - 1),
    arity=2,
)

# Comparisons and logic

less = _ufunc(np.less, is_predicate=True)
less_equal = _ufunc(np.less_equal, is_predicate=True)
equal = _ufunc(np.equal, is_predicate=True, is_commutative=True)
not_equal = _ufunc(np.not_equal, is_predicate=True, is_commutative=True)
logical_not = _ufunc(np.logical_not, expand=lambda x: x == 0, is_predicate=True)
bitwise_and = _ufunc(np.bitwise_and, is_commutative=True)
bitwise_or = _ufunc(np.bitwise_or, is_commutative=True)
bitwise_xor = _ufunc(np.bitwise_xor, is_commutative=True)

# Arithmetic

add = _ufunc(np.add, None, lambda y, a, b: [1, 1], is_commutative=True)
subtract = _ufunc(np.subtract, None, lambda y, a, b: [1, -1])
multiply = _ufunc(np.multiply, None, lambda y, a, b: [b, a], is_commutative=True)
divide = _ufunc(np.divide, None, lambda y, a, b: [1 / b, -(y * (1 / b))], domain=_POSITIVE, cost=5)
negative = _ufunc(np.negative, None, lambda y, x: [-1])


def _extremum_partials(a_loses: Formula, b_loses: Formula, tie: Formula, y: Formula) -> list:
    share = where(tie, y.lift(0.5), y.lift(1))
    return [Masked(~a_loses, share), Masked(~b_loses, share)]


maximum: ScalarFunction = _ufunc(
    np.maximum,
    partials=lambda y, a, b: _extremum_partials(a < b, b < a, a == b, y),
    expand=lambda a, b: where((a > b) | (a != a), a, b),
)
minimum: ScalarFunction = _ufunc(
    np.minimum,
    partials=lambda y, a, b: _extremum_partials(a > b, b > a, a == b, y),
    expand=lambda a, b: where((a < b) | (a != a), a, b),
)
absolute = _ufunc(
    np.absolute,
    "fabs",
    lambda y, x: [sign(x)],
    lambda x: None if x.is_float else where(x < 0, -x, x),
    cost=1,
)
sign: ScalarFunction = _ufunc(
    np.sign, expand=lambda x: where(x == x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), x)
)
copysign: ScalarFunction = _ufunc(
    np.copysign, "copysign", lambda y, a, b: [sign(a) * copysign(1, b), None], cost=1
)
nextafter = _ufunc(np.nextafter, "nextafter", lambda y, a, b: [1, None])
floor = _ufunc(np.floor, "floor", cost=1)
ceil = _ufunc(np.ceil, "ceil", cost=1)
trunc = _ufunc(np.trunc, "trunc", cost=1)
rint = _ufunc(np.rint, "rint", cost=1)

# C's integer division: it truncates, and traps on 0 and on the lowest value over -1.
truncating_divide = ScalarFunction(
    "truncating_divide", lambda a, b: (a - np.fmod(a, b)) // b, arity=2, cost=5
)


def _integer_quotient(a: Formula, b: Formula) -> Formula:
    if a.dtype.kind == "u":
        return where(b == 0, 0, truncating_divide(a, where(b == 0, 1, b)))
    traps = (b == 0) | (b == -1)
    return where(traps, a * b, truncating_divide(a, where(traps, 1, b)))


def _overshoots(a: Formula, b: Formula) -> Formula:
    """Whether truncation gave a quotient one above the floor."""
    rest = fmod(a, b)
    return (rest != 0) & ((rest < 0) != (b < 0))


def _remainder(a: Formula, b: Formula) -> Formula:
    rest = where(_overshoots(a, b), fmod(a, b) + b, fmod(a, b))
    return copysign(rest, b) if a.is_float else rest


def _floor_divide(a: Formula, b: Formula) -> Formula:
    step = _overshoots(a, b).astype(a.dtype)
    if a.is_float:
        return where(b == 0, a / b, rint((a - fmod(a, b)) / b - step))
    return _integer_quotient(a, b) - step


fmod = _ufunc(
    np.fmod,
    "fmod",
    lambda y, a, b: [1, rint((y - a) / b)],
    lambda a, b: None if a.is_float else where(b == 0, 0, a - _integer_quotient(a, b) * b),
    cost=60,
)
remainder = _ufunc(np.remainder, None, lambda y, a, b: [1, -floor_divide(a, b)], _remainder)
floor_divide: ScalarFunction = _ufunc(np.floor_divide, expand=_floor_divide)

# Powers and logarithms


def _repeated_product(x: Formula, count: int) -> Formula:
    if count <= 1:
        return x if count else x.lift(1)
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def _power(x: Formula, exponent: Formula) -> Formula | None:
    n = exponent.number
    if not x.is_float:
        if n is not None:
            return _repeated_product(x, int(n))
        result = x.lift(1)
        for bit in range(8 * x.dtype.itemsize - (x.dtype.kind == "i")):
            result, x = where((exponent & (1 << bit)) != 0, result * x, result), x * x
        return result
    if n is None or not abs(n) <= _MAX_MULTIPLIED_POWER or 2 * n != int(2 * n):
        return None
    base = x if n >= 0 else 1 / x
    whole = _repeated_product(base, int(abs(n)))
    if n == int(n):
        return whole
    # NumPy takes x ** 0.5 as sqrt(x), and gives other powers of -inf as it does those of inf.
    root = sqrt(x if n == 0.5 else where(x == -math.inf, math.inf, x))
    return _repeated_product(abs(base), int(abs(n))) * (root if n > 0 else 1 / root)


def _power_partials(y: Formula, x: Formula, n: Formula) -> list:
    # The masks leave out only 0 * inf, at a zero base.
    return [Masked((n != 0) | (x != 0), n * x ** (n - 1)), Masked(x != 0, y * log(x))]


def _gap(a: Formula, b: Formula) -> Formula:
    if a.number == 0:
        return -b
    return where(is_infinite(a) & is_infinite(b) & (a == b), 0, a - b)


def _expit(x: Formula) -> Formula:
    small = exp(-abs(x))
    return where(x >= 0, 1, small) * (1 / (1 + small))


power = _ufunc(np.power, "pow", _power_partials, _power, domain=_POSITIVE, cost=60)
sqrt = _ufunc(np.sqrt, "sqrt", lambda y, x: [0.5 * (1 / y)], domain=_POSITIVE, cost=7)
# The square root of a sum of squares, which has a kink at 0. The slope is 0 there. The curvature
# stays undefined, so that a smooth function of it can never lose its own unnoticed.
root_of_squares = ScalarFunction(
    "root_of_squares",
    np.sqrt,
    "sqrt",
    lambda y, x: [0.5 * reciprocal_or_zero(y)],
    domain=_POSITIVE,
    cost=7,
)
reciprocal_or_zero: ScalarFunction = ScalarFunction(
    "reciprocal_or_zero",
    lambda x: np.where(x == 0, 0, 1 / x),
    partials=lambda y, x: [-(1 / x) * (1 / x)],
    expand=lambda x: where(x == 0, 0, 1 / x),
    domain=_POSITIVE,
)
cbrt = _ufunc(
    np.cbrt,
    "cbrt",
    lambda y, x: [1 / (3 * y * y)],
    domain=_POSITIVE,
    exact=lambda mp, x: mp.sign(x) * mp.cbrt(abs(x)),
)
hypot: ScalarFunction = _ufunc(
    np.hypot,
    "hypot",
    lambda y, a, b: [Masked(y != 0, over_hypot(a, b, y)), Masked(y != 0, over_hypot(b, a, y))],
)
exp = _ufunc(np.exp, "exp", lambda y, x: [y])
exp2 = _ufunc(np.exp2, "exp2", lambda y, x: [math.log(2) * y], exact=lambda mp, x: 2**x)
expm1 = _ufunc(np.expm1, "expm1", lambda y, x: [exp(x)])
log = _ufunc(np.log, "log", lambda y, x: [1 / x], domain=_POSITIVE)
log2 = _ufunc(
    np.log2,
    "log2",
    lambda y, x: [1 / math.log(2) / x],
    domain=_POSITIVE,
    exact=lambda mp, x: mp.log(x, 2),
)
log10 = _ufunc(np.log10, "log10", lambda y, x: [1 / math.log(10) / x], domain=_POSITIVE)
log1p = _ufunc(np.log1p, "log1p", lambda y, x: [1 / (1 + x)], domain=_POSITIVE)
logaddexp = _ufunc(
    np.logaddexp,
    partials=lambda y, a, b: [expit(_gap(a, b)), expit(-_gap(a, b))],
    expand=lambda a, b: maximum(a, b) + log1p(exp(-abs(_gap(a, b)))),
    exact=lambda mp, a, b: max(a, b) + mp.log1p(mp.exp(-abs(a - b))),
)
expit: ScalarFunction = ScalarFunction(
    "expit",
    from_scipy("expit"),
    None,
    lambda y, x: [logistic_density(x)],
    _expit,
    exact=lambda mp, x: mp.sigmoid(x),
)

# Trigonometry

sin = _ufunc(np.sin, "sin", lambda y, x: [cos(x)])
cos: ScalarFunction = _ufunc(np.cos, "cos", lambda y, x: [-sin(x)])
tan = _ufunc(np.tan, "tan", lambda y, x: [1 + y * y], domain=_UNIT)
arcsin = _ufunc(np.arcsin, "asin", lambda y, x: [1 / sqrt(one_minus_square(x))], domain=_UNIT)
arccos = _ufunc(np.arccos, "acos", lambda y, x: [-1 / sqrt(one_minus_square(x))], domain=_UNIT)
arctan = _ufunc(np.arctan, "atan", lambda y, x: [over_squares(1, x)])
arctan2 = _ufunc(np.arctan2, "atan2", lambda y, a, b: [over_squares(b, a), -over_squares(a, b)])
sinh = _ufunc(np.sinh, "sinh", lambda y, x: [cosh(x)])
cosh: ScalarFunction = _ufunc(np.cosh, "cosh", lambda y, x: [sinh(x)])
tanh: ScalarFunction = _ufunc(np.tanh, "tanh", lambda y, x: [sech_squared(x)])
arcsinh = _ufunc(np.arcsinh, "asinh", lambda y, x: [1 / hypot(x, 1)])
arccosh = _ufunc(
    np.arccosh, "acosh", lambda y, x: [1 / (sqrt(x - 1) * sqrt(x + 1))], domain=(1.1, 3)
)
arctanh = _ufunc(np.arctanh, "atanh", lambda y, x: [1 / one_minus_square(x)], domain=_UNIT)

# Slopes whose textbook formulas cancel or overflow, in their values or in their own derivatives.
# `m` is NumPy, or this module for a kernel.


def _slope(
    name: str, value: Callable[..., Any], partials: Any, textbook: Any, arity: int = 1
) -> ScalarFunction:
    return ScalarFunction(
        name,
        partial(value, np),
        partials=partials,
        expand=partial(value, sys.modules[__name__]),
        arity=arity,
        textbook=textbook,
    )


def _logistic_density(m: Any, x: Any) -> Any:
    small = m.exp(-abs(x))
    share = 1 / (1 + small)
    return small * share * share


def _over_squares(m: Any, a: Any, b: Any) -> Any:
    if getattr(a, "number", None) == 1:
        return 1 / (1 + b * b)
    scale = 1 / m.maximum(abs(a), abs(b))
    a, b = m.where(scale == 0, m.sign(a), a * scale), m.where(scale == 0, 1, b * scale)
    return a / (a * a + b * b) * scale


def _over_squares_partials(y: Formula, a: Formula, b: Formula) -> list:
    other = over_squares(b, a)
    return [(other - y) * (other + y), -2 * y * other]


def _over_hypot_partials(y: Formula, a: Formula, b: Formula, length: Formula) -> list:
    other = over_hypot(b, a, length)
    return [other * (other / length), -y * (other / length), None]


logistic_density: ScalarFunction = _slope(
    "logistic_density",
    _logistic_density,
    lambda y, x: [-y * tanh(0.5 * x)],
    lambda x: expit(x) * expit(-x),
)
sech_squared: ScalarFunction = _slope(
    "sech_squared",
    lambda m, x: 4 * _logistic_density(m, 2 * x),
    lambda y, x: [-2 * y * tanh(x)],
    lambda x: 1 - tanh(x) * tanh(x),
)
one_minus_square: ScalarFunction = _slope(
    "one_minus_square", lambda m, x: (1 - x) * (1 + x), lambda y, x: [-2 * x], lambda x: 1 - x * x
)
over_squares: ScalarFunction = _slope(
    "over_squares", _over_squares, _over_squares_partials, lambda a, b: a / (a * a + b * b), 2
)
# The last operand is hypot(a, b), which the partials by the other two account for.
over_hypot: ScalarFunction = _slope(
    "over_hypot",
    lambda m, a, b, length: a / length,
    _over_hypot_partials,
    lambda a, b, length: a / length,
    3,
)
