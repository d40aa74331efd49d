"""The machine operations that elementary functions are made of: fused products, and bits."""

import math
from collections.abc import Sequence

import numpy as np

from derivant.expressions.formula import Expression, ScalarFunction


def _fused(a: float, b: float, c: float) -> float:
    try:
        return math.fma(a, b, c)
    except ValueError, OverflowError:
        return a * b + c


def _fused_multiply_add(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a * b + c, rounded once."""
    if a.dtype == np.float64:
        return np.frompyfunc(_fused, 3, 1)(a, b, c)
    product = a.astype(np.float64) * b
    total = product + c
    error = (product - (total - (total - product))) + (c - (total - product))
    # An odd last bit keeps the second rounding, to float32, from seeing a false tie.
    needs_step = (abs(error) > 0) & (total.view(np.int64) % 2 == 0)
    return np.where(needs_step, np.nextafter(total, error * np.inf), total)


def _same_width(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"{'i' if dtype.kind == 'f' else 'f'}{dtype.itemsize}")


def _shift_right(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    unsigned = f"u{x.dtype.itemsize}"
    return x.astype(unsigned) >> count.astype(unsigned)


class _Reinterpretation(ScalarFunction):
    def result_dtype(self, operands: Sequence[Expression]) -> np.dtype:
        return _same_width(operands[0].dtype)


fused_multiply_add = ScalarFunction(
    "fused_multiply_add", _fused_multiply_add, "fma", arity=3, cost=1
)
# A float's bits as a signed integer, and back.
reinterpret = _Reinterpretation("reinterpret", lambda x: x.view(_same_width(x.dtype)))
# Both shifts bring in zeros. The count is less than the width.
shift_left = ScalarFunction("shift_left", np.left_shift)
shift_right = ScalarFunction("shift_right", _shift_right, arity=2)
