"""The scalar functions of scipy.special that no short composition gives accurately."""

import math
from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from derivant.expressions import functions as fn
from derivant.expressions import minimax
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import Formula, Masked, ScalarFunction
from derivant.expressions.functions import exp, from_scipy, log, where

_POSITIVE = (0.2, 3.0)
_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_TWO = math.sqrt(2)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# B2, B4, ...
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_POLYGAMMA_ORDERS = 9
# 1 / gamma(1 + z) for |z| <= 1/2, from a Chebyshev fit.
_RECIPROCAL_GAMMA = (
    1.0, 0.5772156649015329, -0.6558780715202536, -0.0420026350340953, 0.16653861138224896,
    -0.04219773455553454, -0.009621971526040088, 0.007218943246239921, -0.0011651676268270008,
    -0.00021524166605274466, 0.00012805062395872252, -2.0134933638703093e-05,
    -1.2522789061953959e-06, 1.1334404156830634e-06, -2.0089029426546426e-07, 5.012871942505546e-09,
)  # fmt: skip


def _special(name: str, *rules: object, **facts: object) -> ScalarFunction:
    return ScalarFunction(name, from_scipy(name), *rules, **facts)  # type: ignore[arg-type]


def series(coefficients: Sequence[float], x: Formula) -> Formula:
    """The polynomial with these coefficients, from the constant term up."""
    total = x.lift(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


# The error function and its relatives


def _erfcx(x: Formula) -> Formula:
    odd_products = [math.prod(range(1, 2 * k, 2)) for k in range(17)]
    asymptotic = series(odd_products, -0.5 / (x * x)) * (_ERF_SLOPE / 2) / x
    return where(x > 8, asymptotic, exp(x * x) * erfc(x))


def _erfcx_derivative(order: int, m: Any, x: Any) -> Any:
    """By f[n + 1] = 2 x f[n] + 2 n f[n - 1], which cancels for large x unless it runs backward."""
    forward = [m.erfcx(x)]
    forward.append(2 * x * forward[0] - _ERF_SLOPE)
    for n in range(1, order):
        forward.append(2 * x * forward[n] + 2 * n * forward[n - 1])
    turn, last = (2.5, 38 + order) if x.dtype.itemsize == 8 else (1.25, 20 + order)
    # The ratios f[n] / f[n - 1], from where they hardly change with n.
    ratio, backward = -2 * last / (x + m.hypot(x, math.sqrt(2 * last + 1))), forward[0]
    for n in range(last - 1, 0, -1):
        ratio = 2 * n / (ratio - 2 * x)
        backward = backward * ratio if n <= order else backward
    return m.where(x > turn, backward, forward[order])


@cache
def erfcx_derivative(order: int) -> ScalarFunction:
    def textbook(x: Formula) -> Formula:
        below = [erfcx_derivative(n)(x) if n else erfcx(x) for n in range(order)]
        return 2 * x * below[-1] + (2 * (order - 1) * below[-2] if order > 1 else -_ERF_SLOPE)

    on_arrays = SimpleNamespace(erfcx=from_scipy("erfcx"), hypot=np.hypot, where=np.where)
    on_formulas = SimpleNamespace(erfcx=erfcx, hypot=fn.hypot, where=where)
    return ScalarFunction(
        f"erfcx{order}",
        partial(_erfcx_derivative, order, on_arrays),
        partials=lambda y, x: [erfcx_derivative(order + 1)(x)],
        expand=partial(_erfcx_derivative, order, on_formulas),
        textbook=textbook,
    )


def _normal_quantile(tail: Formula, centre: Formula) -> Formula:
    """The z >= 0 with that probability above it, and `centre` = 0.5 - `tail` from 0 to it."""
    t = fn.sqrt(-2 * log(tail))
    # Abramowitz and Stegun 26.2.23 is within 5e-4, and each of Halley's steps cubes the error.
    above, below = (2.515517, 0.802853, 0.010328), (1, 1.432788, 0.189269, 0.001308)
    z = where(centre < 0.01, centre * _ROOT_TWO_PI, t - series(above, t) / series(below, t))
    for _ in range(2):
        u = z / _ROOT_TWO
        excess = where(centre < 0.25, 0.5 * erf(u) - centre, tail - 0.5 * erfc(u))
        step = excess * _ROOT_TWO_PI / exp(-0.5 * z * z)
        z = z - step / (1 + 0.5 * z * step)
    return where(tail == 0, math.inf, z)


erf = _special("erf", "erf", lambda y, x: [_ERF_SLOPE * exp(-x * x)])
erfc = _special("erfc", "erfc", lambda y, x: [-_ERF_SLOPE * exp(-x * x)])
erfcx: ScalarFunction = _special(
    "erfcx",
    None,
    lambda y, x: [erfcx_derivative(1)(x)],
    _erfcx,
    exact=lambda mp, x: mp.exp(x * x) * mp.erfc(x),
)
# The table is filled at import, so that a pickled graph finds its functions there.
_ERFCX_DERIVATIVES = [erfcx_derivative(order) for order in range(1, _POLYGAMMA_ORDERS)]
erfinv = _special(
    "erfinv",
    partials=lambda y, x: [exp(y * y) / _ERF_SLOPE],
    expand=lambda x: fn.copysign(_normal_quantile((1 - abs(x)) / 2, abs(x) / 2), x) / _ROOT_TWO,
    domain=(-0.9, 0.9),
)
ndtri = _special(
    "ndtri",
    partials=lambda y, p: [_ROOT_TWO_PI * exp(0.5 * y * y)],
    expand=lambda p: fn.copysign(_normal_quantile(fn.minimum(p, 1 - p), abs(p - 0.5)), p - 0.5),
    domain=(0.1, 0.9),
    exact=lambda mp, p: mp.sqrt(2) * mp.erfinv(2 * p - 1),
)

# The gamma function and its logarithmic derivatives


def _cotangent_derivative(order: int, x: Formula) -> Formula:
    """That derivative of pi * cot(pi * x), which is a polynomial in the cotangent."""
    coefficients = [0.0, math.pi]
    for _ in range(order):
        slope = [k * c for k, c in enumerate(coefficients)][1:]
        coefficients = [-math.pi * (a + b) for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    turn = x - fn.rint(x)
    return series(coefficients, fn.sin(math.pi * (0.5 - abs(turn))) / fn.sin(math.pi * turn))


def _positive_polygamma(order: int, x: Formula) -> Formula:
    """By the recurrence, up to where the asymptotic series is exact to rounding."""
    steps, factorial = 10 + order, math.factorial(order)
    r = 1 / (x + steps)
    weights = [
        b * math.gamma(2 * k + order) / math.gamma(2 * k + 1) for k, b in enumerate(_BERNOULLI, 1)
    ]
    total = r**order * (0.5 * factorial * r + r * r * series(weights, r * r))
    total = total + (math.gamma(order) * r**order if order else -log(x + steps))
    for k in range(steps)[::-1]:
        total = total + factorial * (1 / (x + k if k else x)) ** (order + 1)
    return total if order % 2 else -total


def _polygamma(order: int) -> ScalarFunction:
    def expand(x: Formula) -> Formula:
        positive = _positive_polygamma(order, where(x < 0, 1 - x, abs(x) if order else x))
        reflected = (-1) ** order * positive - _cotangent_derivative(order, x)
        pole = (-1) ** (order + 1) * math.inf if order else math.nan
        return where(x < 0, where(x == fn.floor(x), pole, reflected), positive)

    return ScalarFunction(
        f"polygamma{order}" if order else "digamma",
        (lambda x: from_scipy("polygamma")(order, x)) if order else from_scipy("digamma"),
        partials=lambda y, x: [polygamma(order + 1)(x)],
        expand=expand,
        exact=lambda mp, x: mp.psi(order, x),
        domain=_POSITIVE,
    )


_POLYGAMMAS = [_polygamma(order) for order in range(_POLYGAMMA_ORDERS)]


def polygamma(order: int) -> ScalarFunction:
    if not 0 <= order < _POLYGAMMA_ORDERS:
        raise DerivantError(
            f"This needs polygamma of order {order}; orders 0 to {_POLYGAMMA_ORDERS - 1} exist."
        )
    return _POLYGAMMAS[order]


def _gamma(x: Formula) -> Formula:
    """Without branches, so that it vectorises as C's does not. Exact factorials stay exact."""
    size = abs(x)
    whole = fn.rint(size)
    z, rising = size - whole, where(whole == 0, 1 / size, 1)
    for k in range(1, 23):
        rising = rising * where(whole > k, z + k, 1)
    weights = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:5], 1)]
    correction = _ROOT_TWO_PI * exp(series(weights, 1 / (size * size)) / size)
    half = size ** (0.5 * size - 0.25)
    stirling = where(half == math.inf, half, half * exp(-size) * correction * half)
    positive = where(whole <= 23, rising / series(_RECIPROCAL_GAMMA, z), stirling)
    sine = where(fn.floor(0.5 * whole) == 0.5 * whole, 1, x.lift(-1)) * fn.sin(math.pi * z)
    reflected = where(z == 0, math.nan, math.pi / (sine * positive) / x)
    return where(x < 0, reflected, where(x == 0, 1 / x, positive))


digamma = polygamma(0)
# C's function, which differs from SciPy's at minus infinity.
_lgamma = ScalarFunction(
    "lgamma", lambda x: gammaln.numpy(np.where(np.isinf(x), abs(x), x)), "lgamma"
)
gammaln: ScalarFunction = _special(
    "gammaln",
    partials=lambda y, x: [digamma(x)],
    expand=lambda x: where(x == -math.inf, x, _lgamma(x)),
    exact=lambda mp, x: mp.loggamma(x).real,
    domain=_POSITIVE,
)
gamma = _special("gamma", None, lambda y, x: [y * digamma(x)], _gamma, domain=_POSITIVE)

# Products that are 0 at x = 0. A `where` would lose their slope there.

xlogy = _special(
    "xlogy",
    partials=lambda _, x, y: [log(y), Masked((x != 0) | (y != 0), x / y)],
    expand=lambda x, y: where((x == 0) & (y == y), 0, x * log(y)),
    exact=lambda mp, x, y: x and x * mp.log(y),
    domain=_POSITIVE,
    arity=2,
)
xlog1py = _special(
    "xlog1py",
    partials=lambda _, x, y: [fn.log1p(y), Masked((x != 0) | (y != -1), x / (1 + y))],
    expand=lambda x, y: where((x == 0) & (y == y), 0, x * fn.log1p(y)),
    exact=lambda mp, x, y: x and x * mp.log1p(y),
    domain=_POSITIVE,
    arity=2,
)


def _tanh_by_exp(x: Formula) -> Formula:
    small = exp(-abs(2 * x))
    near_zero = x + x * (x * x) * series(minimax.TANH[x.dtype.itemsize], x * x)
    return where(abs(x) < 0.44, near_zero, fn.copysign((1 - small) * (1 / (1 + small)), x))


# tanh from the exponential and the quotient that `sech_squared` has, so that a kernel shares them.
tanh_by_exp = ScalarFunction("tanh_by_exp", np.tanh, expand=_tanh_by_exp, textbook=fn.tanh)
