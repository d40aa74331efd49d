"""Every scalar function as each back end spells it, at its edges, on short and long arrays."""

import itertools

import numpy as np
import pytest

import derivant as dv
from derivant.computations import build
from derivant.expressions.formula import FUNCTIONS

FLOATS = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -3, 0.1, 0.9, 2.5, -7.25, 30, -30, 1e-9, 1e4, -800]
FLOATS += [np.inf, -np.inf, np.nan]
# These take a condition or an extent first, or do nothing alone; whole programs cover them.
SKIPPED = {"where", "mask", "cast", "wrap_index", "truncating_divide", "goes_on"}
# Only the vector functions use these.
SKIPPED |= {"fused_multiply_add", "reinterpret", "shift_left", "shift_right"}
# One formula gives every order, and the lower ones stand for these.
SKIPPED |= {f"polygamma{order}" for order in range(3, 9)}
SKIPPED |= {f"erfcx{order}" for order in range(2, 9)}
# Only derivatives hold these, and their tests cover them.
SKIPPED |= {"moving", "doubtful", "unresolved", "outside", "over_hypot", "inverse_gap"}
ON_INTEGERS = "add subtract multiply negative maximum minimum absolute sign fmod remainder".split()  # noqa: SIM905
ON_INTEGERS += ["floor_divide", "power"]


def takes(function, dtype):
    is_bitwise = function.name.startswith("bitwise")
    if dtype.kind == "f":
        return not is_bitwise and function.name not in SKIPPED
    return is_bitwise or function.is_predicate or function.name in ON_INTEGERS


def edges(dtype):
    if dtype.kind == "f":
        return FLOATS
    limits = np.iinfo(dtype)
    return [n for n in [0, 1, -1, 2, -3, 7, -10, 10, limits.min, limits.max] if n >= limits.min]


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "int8", "uint32"])
def test_edge_values(backend, dtype):
    dtype = np.dtype(dtype)
    functions = [f for f in FUNCTIONS.values() if takes(f, dtype)]
    long = np.array(list(itertools.product(edges(dtype), repeat=2)), dtype).T
    arrays = [*long, *long[:, [3, 14, 25]]]
    symbols = [dv.variable(f"x{k}", array.shape, dtype) for k, array in enumerate(arrays)]
    uses = [(f, first) for f in functions for first in (0, 2)]

    def operands(function, pair):
        is_counted = function.name == "power" and dtype.kind != "f"
        return [pair[0], pair[1] & 7] if is_counted else pair[: function.arity]

    outputs = [
        dv.Tensor(build.apply(f, *[x.node for x in operands(f, symbols[k : k + 2])]))
        for f, k in uses
    ]
    tolerance = 1e-12 if dtype.itemsize == 8 else 3e-5
    wrong = []
    for (f, k), got in zip(uses, dv.compile(symbols, outputs)(*arrays), strict=True):
        expected = f.evaluate(got.dtype, *operands(f, arrays[k : k + 2]))
        agrees = got == expected
        if got.dtype.kind == "f":
            agrees = np.isclose(got, expected, tolerance, np.finfo(dtype).tiny, equal_nan=True)
        for at in np.flatnonzero(~agrees)[:1]:
            wrong.append(
                f"{f}({arrays[k][at]}, {arrays[k + 1][at]}) = {got[at]}, not {expected[at]}"
            )
    assert not wrong, "\n".join(wrong)
