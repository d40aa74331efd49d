"""The vector forms of the elementary functions, against mpmath."""

from dataclasses import dataclass

import numpy as np
import pytest
from ulps import arguments, inaccurate

from derivant.expressions.elementary import VECTOR_FORMULAS
from derivant.expressions.formula import Formula
from derivant.expressions.index import ZERO
from derivant.expressions.scalar import Load, walk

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


@each_function
@each_width
def test_error_in_units_of_the_last_place(function, dtype):
    arrays = arguments(function, dtype)
    value, is_ordinary = VECTOR_FORMULAS[function]
    ordinary = evaluate(is_ordinary, *arrays)
    arrays = [array[ordinary] for array in arrays]
    assert not inaccurate(function, arrays, evaluate(value, *arrays))


@each_function
@each_width
def test_common_arguments_stay_in_vectors(function, dtype):
    common = np.array([0, 1e-6, 0.3, 1, 7, 80], dtype)
    if function.name in ("exp", "tanh", "log", "log1p", "erf", "erfc"):
        common = np.array([*common, -1, -1e4, -np.inf, 1e30], dtype)
    operands = [common, np.full_like(common, 1.7)][: function.arity]
    assert evaluate(VECTOR_FORMULAS[function].is_ordinary, *operands).all()
