"""Hard arguments for the elementary functions, and their errors against mpmath."""

import itertools

import mpmath
import numpy as np

MEANINGS = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
}


def edges(dtype):
    limits = np.finfo(dtype)
    ends = np.array([limits.max, limits.smallest_normal, limits.smallest_subnormal])
    near_one = np.nextafter(dtype(1), np.array([0, 2], dtype))
    sizes = np.array([0, 0.5, 1, 2, 3, np.inf, np.nan, *ends, *np.log(ends), *near_one], dtype)
    return np.concatenate([sizes, -sizes])


def spread(dtype, random, count):
    bits = np.frombuffer(random.bytes(count * dtype().itemsize), dtype)
    quarter_turns = np.rint(2 ** random.uniform(0, 45, count)) * (np.pi / 2)
    ranges = [1.2, 4, 30, 1.2 * np.log(np.finfo(dtype).max)]
    parts = [random.uniform(-limit, limit, count) for limit in ranges]
    parts += [np.exp(random.uniform(-30, 30, count)), quarter_turns, bits[np.isfinite(bits)]]
    return np.concatenate(parts, dtype=dtype)


def arguments(function, dtype, count=100):
    random = np.random.default_rng(0)
    listed = np.array(list(itertools.product(edges(dtype), repeat=function.arity))).T
    x = spread(dtype, random, count)
    if function.arity == 1:
        return [np.concatenate([listed[0], x])]
    # Powers from end to end of the range, which magnify any error in the logarithm.
    base = random.uniform(0.5, 2, 3 * count)
    exponent = random.uniform(-1.05, 1.05, 3 * count) * np.log(np.finfo(dtype).max) / np.log(base)
    return [
        np.concatenate([listed[0], x, x, base], dtype=dtype),
        np.concatenate([listed[1], np.roll(x, 1), random.permutation(x), exponent], dtype=dtype),
    ]


def ulps(function, point, got):
    """The error in units of the last place. NumPy says what happens at limits and poles."""
    limits = np.finfo(got.dtype)
    # On a scalar exponent of 0.5, NumPy's power is sqrt.
    usual = function.evaluate(got.dtype, *[np.full(2, x) for x in point])[0]
    if np.isnan(usual):
        return 0 if np.isnan(got) else np.inf
    if np.isnan(got) or np.signbit(got) != np.signbit(usual):
        return np.inf
    if not np.isfinite([*point, usual, got]).all() or not all(point) or usual == got == 0:
        return 0 if got == usual else abs(got - usual) / np.spacing(abs(usual))
    with mpmath.workprec(90):
        meaning = MEANINGS.get(function.name) or getattr(mpmath, function.name.replace("arc", "a"))
        exact = mpmath.re(meaning(*[mpmath.mpf(float(x)) for x in point]))
        exponent = max(mpmath.frexp(exact)[1] - 1, limits.minexp)
        return float(mpmath.ldexp(abs(exact - float(got)), int(limits.nmant - exponent)))


def inaccurate(function, arrays, values):
    """The points, with their values, where the error is above the documented bound."""
    bound = 2 if function.name in ("exp", "log", "sin", "cos", "tanh", "power") else 4
    results = zip(zip(*arrays), values, strict=True)
    return [(point, got) for point, got in results if not ulps(function, point, got) <= bound]
