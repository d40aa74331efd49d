"""Elementary functions without branches or tables, so that they run on vectors.

In float64 and float32, exp, log, sin, cos, tanh and power are within 2 ulp and the rest within 4,
provided that `fused_multiply_add` rounds once and that nothing else is fused or reordered.
"""

from collections.abc import Callable
from typing import NamedTuple

from derivant.expressions import exponentials, logarithms, special, trigonometry
from derivant.expressions import functions as fn
from derivant.expressions.exponentials import largest_exponent, sinh_and_cosh
from derivant.expressions.formula import Formula, ScalarFunction
from derivant.expressions.trigonometry import is_reducible, sine_and_cosine


class VectorFormula(NamedTuple):
    """`value` is right where `is_ordinary` holds, or everywhere if that gives None."""

    value: Callable[..., Formula]
    is_ordinary: Callable[..., Formula | None] = lambda *operands: None


def _is_exp_normal(x: Formula) -> Formula:
    return ~(abs(x) > largest_exponent(x))


VECTOR_FORMULAS: dict[ScalarFunction, VectorFormula] = {
    fn.exp: VectorFormula(exponentials.exp),
    fn.exp2: VectorFormula(exponentials.exp2),
    fn.expm1: VectorFormula(exponentials.expm1, lambda x: ~(x > largest_exponent(x))),
    fn.sinh: VectorFormula(lambda x: sinh_and_cosh(x)[0], _is_exp_normal),
    fn.cosh: VectorFormula(lambda x: sinh_and_cosh(x)[1], _is_exp_normal),
    fn.tanh: VectorFormula(exponentials.tanh),
    special.erf: VectorFormula(exponentials.erf),
    special.erfc: VectorFormula(exponentials.erfc),
    fn.log: VectorFormula(logarithms.log),
    fn.log2: VectorFormula(logarithms.log2),
    fn.log10: VectorFormula(logarithms.log10),
    fn.log1p: VectorFormula(logarithms.log1p, logarithms.is_reciprocal_normal),
    fn.arcsinh: VectorFormula(logarithms.arcsinh, logarithms.is_square_finite),
    fn.arccosh: VectorFormula(logarithms.arccosh, logarithms.is_square_finite),
    fn.arctanh: VectorFormula(logarithms.arctanh),
    fn.power: VectorFormula(logarithms.power, logarithms.is_ordinary_power),
    fn.cbrt: VectorFormula(logarithms.cbrt),
    fn.sin: VectorFormula(lambda x: sine_and_cosine(x)[0], is_reducible),
    fn.cos: VectorFormula(lambda x: sine_and_cosine(x)[1], is_reducible),
    fn.tan: VectorFormula(trigonometry.tan, is_reducible),
    fn.arcsin: VectorFormula(trigonometry.arcsin),
    fn.arccos: VectorFormula(trigonometry.arccos),
    fn.arctan: VectorFormula(trigonometry.arctan),
    fn.arctan2: VectorFormula(trigonometry.arctan2),
    fn.hypot: VectorFormula(trigonometry.hypot, trigonometry.is_ordinary_hypot),
}
