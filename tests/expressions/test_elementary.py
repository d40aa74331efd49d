"""The vector forms of the elementary functions, against mpmath."""

import itertools
from dataclasses import dataclass

import mpmath
import numpy as np
import pytest

from derivant.expressions.elementary import VECTOR_FORMULAS
from derivant.expressions.formula import Formula
from derivant.expressions.index import ZERO
from derivant.expressions.scalar import Load, walk

MEANINGS = {
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
}
each_function = pytest.mark.parametrize("function", VECTOR_FORMULAS, ids=str)
each_width = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@dataclass(eq=False)
class Operand:
    values: np.ndarray
    dtype: np.dtype
    weight: int


def evaluate(make, *arrays):
    """A formula as kernels get it, after the simplifier, computed by NumPy."""
    formula = make(*[Formula(Load(Operand(a, a.dtype, k), ZERO)) for k, a in enumerate(arrays)])
    if formula is None:
        return np.ones(arrays[0].shape, bool)
    values = {}
    for x in walk([formula.expression]):
        if x.function:
            values[x] = x.function.evaluate(x.dtype, *[values[o] for o in x.operands])
        else:
            values[x] = x.buffer.values if isinstance(x, Load) else np.asarray(x.number, x.dtype)
    return values[formula.expression]


def edges(dtype):
    limits = np.finfo(dtype)
    ends = np.array([limits.max, limits.smallest_normal, limits.smallest_subnormal])
    near_one = np.nextafter(dtype(1), np.array([0, 2], dtype))
    sizes = np.array([0, 0.5, 1, 2, 3, np.inf, np.nan, *ends, *np.log(ends), *near_one], dtype)
    return np.concatenate([sizes, -sizes])


def spread(dtype, random, count=100):
    bits = np.frombuffer(random.bytes(count * dtype().itemsize), dtype)
    quarter_turns = np.rint(2 ** random.uniform(0, 45, count)) * (np.pi / 2)
    ranges = [1.2, 4, 30, 1.2 * np.log(np.finfo(dtype).max)]
    parts = [random.uniform(-limit, limit, count) for limit in ranges]
    parts += [np.exp(random.uniform(-30, 30, count)), quarter_turns, bits[np.isfinite(bits)]]
    return np.concatenate(parts, dtype=dtype)


def arguments(function, dtype):
    random = np.random.default_rng(0)
    listed = np.array(list(itertools.product(edges(dtype), repeat=function.arity))).T
    x = spread(dtype, random)
    if function.arity == 1:
        return [np.concatenate([listed[0], x])]
    # Powers from end to end of the range, which magnify any error in the logarithm.
    base = random.uniform(0.5, 2, 300)
    exponent = random.uniform(-1.05, 1.05, 300) * np.log(np.finfo(dtype).max) / np.log(base)
    return [
        np.concatenate([listed[0], x, x, base], dtype=dtype),
        np.concatenate([listed[1], np.roll(x, 1), random.permutation(x), exponent], dtype=dtype),
    ]


def ulps(function, point, got):
    """The error in units of the last place. NumPy says what happens at limits and poles."""
    limits = np.finfo(got.dtype)
    usual = function.evaluate(got.dtype, *point)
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


@each_function
@each_width
def test_error_in_units_of_the_last_place(function, dtype):
    arrays = arguments(function, dtype)
    value, is_ordinary = VECTOR_FORMULAS[function]
    ordinary = evaluate(is_ordinary, *arrays)
    arrays = [array[ordinary] for array in arrays]
    results = zip(zip(*arrays), evaluate(value, *arrays), strict=True)
    bound = 2 if function.name in ("exp", "log", "sin", "cos", "tanh", "power") else 4
    assert not [(point, got) for point, got in results if not ulps(function, point, got) <= bound]


@each_function
@each_width
def test_common_arguments_stay_in_vectors(function, dtype):
    common = np.array([0, 1e-6, 0.3, 1, 7, 80], dtype)
    if function.name in ("exp", "tanh", "log", "log1p", "erf", "erfc"):
        common = np.array([*common, -1, -1e4, -np.inf, 1e30], dtype)
    operands = [common, np.full_like(common, 1.7)][: function.arity]
    assert evaluate(VECTOR_FORMULAS[function].is_ordinary, *operands).all()
