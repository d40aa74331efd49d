"""NumPy's elementwise functions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from derivant.arrays import memory_order
from derivant.arrays.records import Untraceable
from derivant.computations import build
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, FUNCTIONS, Formula, ScalarFunction
from derivant.numpy_api.registry import Operand, Tensors, implements, is_known, np
from derivant.numpy_api.ufuncs import Meaning, broadcast, common_dtype, elementwise
from derivant.tensor import Tensor, as_tensor


def _truth(x: Formula) -> Formula:
    return x if x.dtype == BOOL else x != 0


def _rounding(function: ScalarFunction) -> Meaning:
    return lambda x: function(x) if x.is_float else x


def _only_floats(test: Meaning, otherwise: bool) -> Meaning:
    return lambda x: test(x) if x.is_float else Formula(x.expression.literal(otherwise, BOOL))


def _skipping_nan(function: ScalarFunction) -> Meaning:
    def meaning(a: Formula, b: Formula) -> Formula:
        if not a.is_float:
            return function(a, b)
        return function(fn.where(a != a, b, a), fn.where(b != b, a, b))

    return meaning


def _square(x: Formula) -> Formula:
    if x.expression.function is fn.hypot:  # as in abs(z)**2
        a, b = map(Formula, x.expression.operands)
        return a * a + b * b
    return x * x


def _power(x: Formula, exponent: Formula) -> Formula:
    if not x.is_float and (exponent.number or 0) < 0:
        raise Untraceable(
            "Integers to negative integer powers are not allowed.", "Make the base a float."
        )
    return _square(x) if exponent.number == 2 else fn.power(x, exponent)


def _ldexp(x: Formula, exponent: Formula) -> Formula:
    # In three steps, since a subnormal number takes an exponent twice the largest power of two.
    limit = 3 * (np.finfo(x.dtype).maxexp - 1)
    whole = fn.minimum(fn.maximum(exponent.astype(x.dtype), -limit), limit)
    third = fn.trunc(whole / 3)
    return x * fn.exp2(third) * fn.exp2(third) * fn.exp2(whole - 2 * third)


def _shift_factor(x: Formula, bits: Formula) -> tuple[Formula, Formula]:
    """2**bits, and whether it is a positive number of x's dtype."""
    fits = (bits >= 0) & (bits < 8 * x.dtype.itemsize - (x.dtype.kind == "i"))
    return fn.power(2, fn.where(fits, bits, 0)), fits


def _left_shift(x: Formula, bits: Formula) -> Formula:
    factor, fits = _shift_factor(x, fn.maximum(bits, 1) - 1)
    return fn.where(bits == 0, x, fn.where(fits & (bits > 0), x * factor * 2, 0))


def _right_shift(x: Formula, bits: Formula) -> Formula:
    factor, fits = _shift_factor(x, bits)
    return fn.where(fits, fn.floor_divide(x, factor), 0 - (x < 0).astype(x.dtype))


def _fraction(x: Formula) -> Formula:
    return fn.where(fn.is_infinite(x), 0, x - fn.trunc(x))


elementwise(
    "numpy",
    **{name: f for name, f in FUNCTIONS.items() if f.numpy is vars(np).get(name) is not np.where},
)
elementwise(
    "numpy",
    greater=lambda a, b: b < a,
    greater_equal=lambda a, b: b <= a,
    logical_not=lambda x: ~_truth(x),
    logical_and=lambda a, b: _truth(a) & _truth(b),
    logical_or=lambda a, b: _truth(a) | _truth(b),
    logical_xor=lambda a, b: _truth(a) != _truth(b),
    invert=lambda x: ~x if x.dtype == BOOL else fn.bitwise_xor(x, -1),
    left_shift=_left_shift,
    right_shift=_right_shift,
    isnan=_only_floats(lambda x: x != x, False),
    isinf=_only_floats(fn.is_infinite, False),
    isfinite=_only_floats(lambda x: abs(x) < math.inf, True),
    signbit=lambda x: fn.copysign(1, x) < 0,
    positive=lambda x: x,
    conjugate=lambda x: x,
    absolute=lambda x: x if x.dtype.kind in "bu" else abs(x),
    fabs=fn.absolute,
    square=_square,
    reciprocal=lambda x: 1 / x if x.is_float else fn.where(abs(x) == 1, x, 0),
    power=_power,
    float_power=_power,
    ldexp=_ldexp,
    floor=_rounding(fn.floor),
    ceil=_rounding(fn.ceil),
    trunc=_rounding(fn.trunc),
    divmod=lambda a, b: (fn.floor_divide(a, b), fn.remainder(a, b)),
    modf=lambda x: (_fraction(x), fn.trunc(x)),
    fmax=_skipping_nan(fn.maximum),
    fmin=_skipping_nan(fn.minimum),
    heaviside=lambda x, middle: fn.where(x == 0, middle, fn.maximum(fn.sign(x), 0)),
    logaddexp2=lambda a, b: fn.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    deg2rad=lambda x: x * (math.pi / 180),
    radians=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    degrees=lambda x: x * (180 / math.pi),
    spacing=lambda x: fn.stop_gradient(
        fn.nextafter(x, fn.where(x < 0, -math.inf, x.lift(math.inf))) - x
    ),
)


def floating(x: Tensor) -> Tensor:
    return x if x.dtype.kind in "fc" else x.astype(float)


def held_constant(x: Tensor) -> Tensor:
    """The same value, with no derivative."""
    return Tensor(build.apply(fn.stop_gradient, x.node))


@implements("where")
def where(condition: Tensor, x: Tensor | None = None, y: Tensor | None = None) -> Any:
    if x is None and y is None:
        return np.nonzero(condition)
    if x is None or y is None:
        raise ValueError("give both branches or neither")
    dtype = common_dtype(x, y)
    holds = _truth(Formula(condition.node)).expression
    nodes = broadcast([holds, build.cast(x.node, dtype), build.cast(y.node, dtype)])
    result = memory_order.like(Tensor(build.apply(fn.where, *nodes)), condition, x, y)
    result.is_allocated = True
    return result


@implements("select")
def select(condlist: Tensors, choicelist: Tensors, default: Tensor = 0) -> Tensor:  # type: ignore[assignment]
    if len(condlist) != len(choicelist) or not condlist:
        raise ValueError("there must be one choice for each condition, and at least one")
    result = as_tensor(default).astype(common_dtype(*choicelist, default))
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        result = where(condition, choice, result)
    return result


@implements("piecewise")
def piecewise(
    x: Tensor, condlist: Operand, funclist: Operand, *args: Operand, **kw: Operand
) -> Tensor:
    is_listed = isinstance(condlist, list | tuple)
    is_one = (
        np.ndim(condlist[0]) < min(x.ndim, 1) if is_listed else np.ndim(condlist) <= min(x.ndim, 1)
    )
    conditions = [as_tensor(c) != 0 for c in ([condlist] if is_one else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(np.logical_or, conditions))
    elif len(funclist) != len(conditions):
        raise ValueError("there must be one function for each condition, and at most one more")
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist):
        if not callable(piece):
            result[condition] = piece
        elif not is_known(condition) or condition.any():
            result[condition] = piece(x[condition], *args, **kw)
    return result


@implements("clip")
def clip(
    a: Tensor,
    a_min: Tensor | None = None,
    a_max: Tensor | None = None,
    out: Operand = None,
    *,
    min: Tensor | None = None,
    max: Tensor | None = None,
    casting: str = "same_kind",
    dtype: Any = None,
) -> Tensor:
    result = np.copy(a, "K")
    for bound, limit in [
        (a_min, np.maximum),
        (min, np.maximum),
        (a_max, np.minimum),
        (max, np.minimum),
    ]:
        result = result if bound is None else limit(result, bound, casting=casting, dtype=dtype)
    return result


@implements("round", "around")
def round_(a: Tensor, decimals: int = 0, out: Operand = None) -> Tensor:
    if a.dtype.kind != "f" and decimals >= 0:
        return a.copy()
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale
    return rounded.astype(a.dtype)


@implements("fix")
def fix(x: Tensor, out: Operand = None) -> Tensor:
    return np.trunc(x)


def polynomial(coefficients: Sequence[Any], x: Tensor) -> Tensor:
    """By Horner's rule, from the highest power down."""
    result = np.zeros_like(x)
    for k, coefficient in enumerate(coefficients):
        result = (result * x if k else result) + coefficient
    return result


@implements("sinc")
def sinc(x: Tensor) -> Tensor:
    # Near 0 the quotient's derivatives cancel badly, and the series has all of them right.
    angle = np.pi * floating(x)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(12)]
    return where(abs(angle) < 1, polynomial(series[::-1], angle * angle), np.sin(angle) / angle)


@implements("nan_to_num")
def nan_to_num(
    x: Tensor, copy: bool = True, nan: Operand = 0.0, posinf: Operand = None, neginf: Operand = None
) -> Tensor:
    result = np.copy(x, "K") if copy else x
    if x.dtype.kind == "f":
        high = np.finfo(x.dtype).max if posinf is None else posinf
        low = np.finfo(x.dtype).min if neginf is None else neginf
        result[...] = select([x != x, x == np.inf, x == -np.inf], [nan, high, low], x)
    return result


@implements("isclose")
def isclose(
    a: Tensor, b: Tensor, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False
) -> Tensor:
    b = floating(b)
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements("isposinf")
def isposinf(x: Tensor, out: Operand = None) -> Tensor:
    return x == np.inf


@implements("isneginf")
def isneginf(x: Tensor, out: Operand = None) -> Tensor:
    return x == -np.inf


@implements("real")
def real(val: Tensor) -> Tensor:
    return val


@implements("real_if_close", ignoring=["tol"])
def real_if_close(a: Tensor) -> Tensor:
    return a


@implements("angle")
def angle(z: Tensor, deg: bool = False) -> Tensor:
    radians = np.arctan2(z.imag, z.real)
    return np.rad2deg(radians) if deg else radians


@implements("isreal")
def isreal(x: Tensor) -> Tensor:
    return x.imag == 0


@implements("iscomplex")
def iscomplex(x: Tensor) -> Tensor:
    return x.imag != 0


@implements("imag")
def imag(val: Tensor) -> Tensor:
    return np.zeros_like(val)


@implements("iscomplexobj")
def iscomplexobj(x: Tensor) -> bool:
    return x.dtype.kind == "c"


@implements("isrealobj")
def isrealobj(x: Tensor) -> bool:
    return x.dtype.kind != "c"


@implements("common_type")
def common_type(*arrays: Tensor) -> type:
    return np.common_type(*[np.zeros((), x.dtype) for x in arrays])


@implements("result_type")
def result_type(*arrays_and_dtypes: Operand) -> np.dtype:
    def stand_in(x: Tensor) -> Any:
        return x.dtype.type(0).item() if x.weak else x.dtype

    return np.result_type(*[stand_in(x) if isinstance(x, Tensor) else x for x in arrays_and_dtypes])
