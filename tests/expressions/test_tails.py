"""Three derivatives of every smooth function, to relative accuracy over its whole range."""

import functools

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp

import derivant as dv

TINY = [1e-100, 1e-30, 1e-9, 1e-4]
HUGE = [1e4, 1e8, 1e18, 1e60, 1e140]
MIDDLE = [0.1, 0.9, 1.2, 1.3, 2.9, 3.1, 5.5, 9, 20, 40, 85, 300]
POSITIVE = TINY + MIDDLE + HUGE
UNIT = [*TINY, 0.1, 0.45, 0.9, 1 - 1e-4, 1 - 1e-7, 1 - 1e-15]


def both(points):
    return [*points, *[-x for x in points]]


MODERATE, ALL = both(TINY + MIDDLE), both(POSITIVE)
BESIDE_POLES = [*TINY, *MIDDLE[:9], -1e-9, -0.3, -1.001, -7.7]


def erfcx(x):
    return mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 1e3 else mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    u = x / mp.sqrt(2)
    return mp.log(erfcx(-u) / 2) - u * u if x < 0 else mp.log1p(-mp.erfc(u) / 2)


def softplus(x):
    return max(x, 0) + mp.log1p(mp.exp(-abs(x)))


FUNCTIONS = {
    "sqrt": (np.sqrt, mp.sqrt, POSITIVE),
    "cbrt": (np.cbrt, mp.cbrt, POSITIVE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, ALL),
    "power": (lambda x: x**1.75, lambda x: x**1.75, POSITIVE),
    "exponent": (lambda x: 3**x, lambda x: 3**x, MODERATE),
    "hypot": (lambda x: np.hypot(x, 2), lambda x: mp.hypot(x, 2), ALL),
    "exp": (np.exp, mp.exp, MODERATE),
    "exp2": (np.exp2, lambda x: 2**x, MODERATE),
    "expm1": (np.expm1, mp.expm1, MODERATE),
    "log": (np.log, mp.log, POSITIVE),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "log1p": (np.log1p, mp.log1p, POSITIVE + [-x for x in UNIT]),
    "logaddexp": (lambda x: np.logaddexp(0, x), softplus, MODERATE),
    "sin": (np.sin, mp.sin, both([*TINY, *MIDDLE, 1e4])),
    "cos": (np.cos, mp.cos, both([*TINY, *MIDDLE, 1e4])),
    "tan": (np.tan, mp.tan, both([*TINY, *MIDDLE, 1.5707])),
    "arcsin": (np.arcsin, mp.asin, both(UNIT)),
    "arccos": (np.arccos, mp.acos, both(UNIT)),
    "arctan": (np.arctan, mp.atan, ALL),
    "arctan2": (lambda x: np.arctan2(x, 3), lambda x: mp.atan2(x, 3), ALL),
    "far arctan2": (
        lambda x: np.arctan2(2.0**100, x),
        lambda x: mp.atan2(2**100, x),
        both(HUGE[2:]),
    ),
    "sinh": (np.sinh, mp.sinh, MODERATE),
    "cosh": (np.cosh, mp.cosh, MODERATE),
    "tanh": (np.tanh, mp.tanh, MODERATE),
    "arcsinh": (np.arcsinh, mp.asinh, ALL),
    "arccosh": (np.arccosh, mp.acosh, [1 + x for x in POSITIVE[2:]] + [1e200]),
    "arctanh": (np.arctanh, mp.atanh, both(UNIT)),
    "expit": (sp.expit, mp.sigmoid, MODERATE),
    "log_expit": (sp.log_expit, lambda x: -softplus(-x), MODERATE),
    "logit": (sp.logit, lambda p: mp.log(p / (1 - p)), [*UNIT, 0.5 + 1e-6]),
    "erf": (sp.erf, mp.erf, MODERATE),
    "erfc": (sp.erfc, mp.erfc, MODERATE),
    "erfcx": (sp.erfcx, erfcx, MODERATE + HUGE),
    "erfinv": (sp.erfinv, mp.erfinv, both(UNIT[1:])),
    "ndtr": (sp.ndtr, mp.ncdf, MODERATE),
    "log_ndtr": (sp.log_ndtr, log_ndtr, MODERATE + [-x for x in HUGE[:-1]]),
    "ndtri": (sp.ndtri, lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), UNIT[1:]),
    "gamma": (sp.gamma, mp.gamma, BESIDE_POLES),
    "gammaln": (sp.gammaln, lambda x: mp.loggamma(x).real, BESIDE_POLES + HUGE),
    "digamma": (sp.digamma, mp.digamma, BESIDE_POLES + HUGE),
    "entr": (sp.entr, lambda x: -x * mp.log(x), POSITIVE),
    "pseudo_huber": (lambda x: sp.pseudo_huber(2, x), lambda x: 2 * mp.hypot(x, 2) - 4, ALL),
    "xlog1py": (lambda x: sp.xlog1py(2, x), lambda x: 2 * mp.log1p(x), POSITIVE),
    "exprel": (sp.exprel, lambda x: mp.expm1(x) / x, MODERATE),
    "cosm1": (sp.cosm1, lambda x: mp.cos(x) - 1, MODERATE),
    "sinc": (np.sinc, mp.sincpi, both([*TINY, 0.1, 0.3, 0.35, 1.2, 5.3])),
}


@functools.cache
def derivatives(name, x):
    """The first four, by differences in enough digits for whatever cancels."""
    digits = 130 + int(5 * abs(np.log10(abs(x)))) + int(min(x * x / 2, 300) * (abs(x) < 1e3))
    with mp.workdps(digits):
        h = mp.mpf(abs(x)) * 1e-14 * min(1, abs(abs(x) - 1)) ** (abs(x) < 2)
        a, b, c, d, e = (FUNCTIONS[name][1](x + k * h) for k in range(-2, 3))
        differences = [(d - b) / 2, b - 2 * c + d, (e - a) / 2 + b - d, a + e - 4 * (b + d) + 6 * c]
        return [float(y / h**k) for k, y in enumerate(differences, 1)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("target", ["numpy", "native"])
def test_three_derivatives(target, dtype):
    limits, symbols, outputs, arrays = np.finfo(dtype), [], [], []
    for name, (f, _, points) in FUNCTIONS.items():
        x = np.array([x for x in points if float(limits.tiny) < abs(x) < float(limits.max)], dtype)
        arrays.append(x[abs(x) != 1])
        symbols.append(dv.variable(name, arrays[-1].shape, dtype))
        y = dv.jit(f)(symbols[-1])
        outputs.append([y := np.sum(y).delta(symbols[-1]) for _ in range(3)])
    wrong = []
    for name, x, found in zip(
        FUNCTIONS, arrays, dv.compile(symbols, outputs, backend=target)(*arrays)
    ):
        exact = np.transpose([derivatives(name, point) for point in x.tolist()])
        for order, (got, y, slope) in enumerate(zip(found, exact, exact[1:]), 1):
            # Rounding the argument itself may move a result by this much, though not at an edge.
            with np.errstate(all="ignore"):
                spread = np.fmin(abs(x * slope), 1000 * abs(y))
                is_right = abs(got - y) <= float(limits.eps) * (2000 * abs(y) + 8 * spread)
            is_normal = (abs(y) > 1e3 * float(limits.tiny)) & (abs(y) < 1e-3 * float(limits.max))
            wrong += [
                f"{name}, derivative {order} at {x[k]}: {got[k]}, not {y[k]}"
                for k in np.flatnonzero(is_normal & ~is_right)
            ]
    assert not wrong, "\n".join(wrong)
