"""The ufuncs on complex values, with NumPy's branch cuts; `cmath` and `np.emath`.

Each formula takes and gives real and imaginary parts. Every branch of a `where` is smooth up to its
edge, so that derivatives are right on the axes too.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from derivant.arrays.pairs import Complex, as_array, parts_of
from derivant.arrays.records import Untraceable
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api.elementwise import held_constant
from derivant.numpy_api.registry import implements, is_known, np, store, unsupported
from derivant.numpy_api.ufuncs import Elementwise, common_shape, promotes_as
from derivant.tensor import Tensor

Pair = tuple[Any, Any]


def _is_zero(x: Tensor) -> bool:
    return x.node.number == 0


def _dot(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """a b + c d. The missing part of a real or an imaginary factor costs nothing."""
    terms = [p * q for p, q in ((a, b), (c, d)) if not (_is_zero(p) or _is_zero(q))]
    return reduce(np.add, terms) if terms else np.zeros_like(a, shape=())


def _multiply(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Pair:
    return _dot(a, c, -b, d), _dot(a, d, b, c)


def _divide(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Pair:
    if _is_zero(d):
        return a / c, b if _is_zero(b) else b / c
    if _is_zero(c):
        return b if _is_zero(b) else b / d, a if _is_zero(a) else -a / d
    # The scale cancels, and keeps the squares from overflowing.
    scale = 1 / np.maximum(abs(held_constant(c)), abs(held_constant(d)))
    p, q = c * scale, d * scale
    size = p * c + q * d
    return _dot(a, p, b, q) / size, _dot(b, p, -a, q) / size


def _reciprocal(x: Tensor, y: Tensor) -> Pair:
    return _divide(np.ones_like(x, shape=()), np.zeros_like(x, shape=()), x, y)


def _unsigned(x: Tensor) -> Tensor:
    """abs, with the slope of the right side at 0."""
    return np.where(x < 0, -x, x)


def _exp(x: Tensor, y: Tensor) -> Pair:
    size = np.exp(x)
    return size * np.cos(y), y if _is_zero(y) else size * np.sin(y)


def _log(x: Tensor, y: Tensor, base: float = math.e) -> Pair:
    return np.log(np.hypot(x, y)) / math.log(base), np.arctan2(y, x) / math.log(base)


def _log1p(x: Tensor, y: Tensor) -> Pair:
    far, angle = _log(1 + x, y)
    return np.where(abs(x) + abs(y) < 0.5, 0.5 * np.log1p(x * (2 + x) + y * y), far), angle


def _sqrt(x: Tensor, y: Tensor) -> Pair:
    large = np.sqrt(0.5 * np.hypot(x, y) + 0.5 * _unsigned(x))
    small, side = y / np.where(large == 0, 1, 2 * large), np.copysign(1, y)
    return np.where(x < 0, side * small, large), np.where(x < 0, side * large, small)


def _whole_power(x: Tensor, y: Tensor, n: int) -> Pair:
    if n < 0:
        return _reciprocal(*_whole_power(x, y, -n))
    if n < 2:
        return (x, y) if n else (np.ones_like(x), np.zeros_like(y))
    a, b = _whole_power(x, y, n // 2)
    square = a * a - b * b, 2 * a * b
    return _multiply(*square, x, y) if n % 2 else square


def _power(x: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Pair:
    if _is_zero(b) and (n := a.node.number) is not None:
        if n == 0.5:
            return _sqrt(x, y)
        if abs(n) < 100 and n == int(n):
            return _whole_power(x, y, int(n))
    real, imaginary = _exp(*_multiply(*_log(x, y), a, b))
    is_origin, is_one = (x == 0) & (y == 0), (a == 0) & (b == 0)
    # At the origin the slope is 0 only for an exponent above 1. Other slopes are left undefined.
    edge = np.where(a > 1, 0, np.sqrt(abs(x) + abs(y)))
    edge = np.where(is_one, 0, np.where(a > 0, edge, np.nan))
    return np.where(is_origin, edge + is_one, real), np.where(is_origin, edge, imaginary)


def _tanh(x: Tensor, y: Tensor) -> Pair:
    t, sine, cosine, fall = np.tanh(x), np.sin(y), np.cos(y), np.exp(-2 * _unsigned(x))
    size = cosine * cosine + (t * sine) ** 2
    return t / size, sine * cosine * (4 * fall / (1 + fall) ** 2) / size


# The inverse functions follow Kahan's "Branch cuts for complex elementary functions".


def _arcsin(x: Tensor, y: Tensor) -> Pair:
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return np.arctan2(x, a * c - b * d), np.arcsinh(a * d - b * c)


def _arccos(x: Tensor, y: Tensor) -> Pair:
    (a, b), (c, d) = _sqrt(1 - x, -y), _sqrt(1 + x, y)
    return 2 * np.arctan2(a, c), np.arcsinh(b * c - a * d)


def _arccosh(x: Tensor, y: Tensor) -> Pair:
    (a, b), (c, d) = _sqrt(x - 1, y), _sqrt(x + 1, y)
    return np.arcsinh(a * c + b * d), 2 * np.arctan2(b, c)


def _arctanh(x: Tensor, y: Tensor) -> Pair:
    real = np.log1p(4 * x / ((1 - x) ** 2 + y * y)) / 4
    return real, np.arctan2(2 * y, (1 - x) * (1 + x) - y * y) / 2


def _swapped(function: Callable[..., Pair]) -> Callable[..., Pair]:
    """From an odd circular function to its hyperbolic one, or back."""
    return lambda x, y: function(y, x)[::-1]


def _sign(x: Tensor, y: Tensor) -> Pair:
    size = np.hypot(x, y)
    return np.where(size == 0, 0, x / size), np.where(size == 0, 0, y / size)


def _precedes(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """NumPy orders by the real parts, then by the imaginary ones."""
    return ((a < c) & (b == b) & (d == d)) | ((a == c) & (b < d))


FORMULAS: dict[Any, Callable[..., Any]] = {
    np.add: lambda a, b, c, d: (a + c, b + d),
    np.subtract: lambda a, b, c, d: (a - c, b - d),
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.float_power: _power,
    np.negative: lambda x, y: (-x, -y),
    np.positive: lambda x, y: (x, y),
    np.conjugate: lambda x, y: (x, -y),
    np.absolute: np.hypot,
    np.sign: _sign,
    np.square: partial(_whole_power, n=2),
    np.reciprocal: _reciprocal,
    np.rint: lambda x, y: (np.rint(x), np.rint(y)),
    np.sqrt: _sqrt,
    np.exp: _exp,
    np.exp2: lambda x, y: (np.exp2(x) * np.cos(a := math.log(2) * y), np.exp2(x) * np.sin(a)),
    np.expm1: lambda x, y: (np.expm1(x) * np.cos(y) - 2 * np.sin(y / 2) ** 2, _exp(x, y)[1]),
    np.log: _log,
    np.log2: partial(_log, base=2),
    np.log10: partial(_log, base=10),
    np.log1p: _log1p,
    np.sin: lambda x, y: (np.sin(x) * np.cosh(y), np.cos(x) * np.sinh(y)),
    np.cos: lambda x, y: (np.cos(x) * np.cosh(y), -np.sin(x) * np.sinh(y)),
    np.tan: _swapped(_tanh),
    np.sinh: lambda x, y: (np.sinh(x) * np.cos(y), np.cosh(x) * np.sin(y)),
    np.cosh: lambda x, y: (np.cosh(x) * np.cos(y), np.sinh(x) * np.sin(y)),
    np.tanh: _tanh,
    np.arcsin: _arcsin,
    np.arccos: _arccos,
    np.arctan: _swapped(_arctanh),
    np.arcsinh: _swapped(_arcsin),
    np.arccosh: _arccosh,
    np.arctanh: _arctanh,
    np.equal: lambda a, b, c, d: (a == c) & (b == d),
    np.not_equal: lambda a, b, c, d: (a != c) | (b != d),
    np.less: _precedes,
    np.greater: lambda a, b, c, d: _precedes(c, d, a, b),
    np.less_equal: lambda a, b, c, d: _precedes(a, b, c, d) | ((a == c) & (b == d)),
    np.greater_equal: lambda a, b, c, d: _precedes(c, d, a, b) | ((a == c) & (b == d)),
    np.isnan: lambda x, y: np.isnan(x) | np.isnan(y),
    np.isinf: lambda x, y: np.isinf(x) | np.isinf(y),
    np.isfinite: lambda x, y: np.isfinite(x) & np.isfinite(y),
}
# Other ufuncs, by name, as functions of whole complex tensors.
ON_COMPLEX: dict[str, Callable[..., Tensor]] = {}
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.negative, np.conjugate}


def real_dtype(dtype: Any) -> np.dtype:
    return np.finfo(dtype).dtype


def _applied(ufunc: Any, operands: Sequence[Tensor], dtype: Any) -> Tensor:
    kinds = [promotes_as(x) for x in operands]
    is_weak = all(isinstance(kind, type) for kind in kinds)
    kinds = [np.dtype(kind) for kind in kinds] if is_weak else kinds
    precision = real_dtype(dtype or ufunc.resolve_dtypes((*kinds, None))[0])
    parts = [
        part.astype(precision, copy=False)
        for x in operands
        for part in (x.parts if isinstance(x, Complex) else (x, np.zeros_like(x, shape=())))
    ]
    found, shape = FORMULAS[ufunc](*parts), common_shape([x.shape for x in operands])
    if not isinstance(found, tuple):
        return np.copy(np.broadcast_to(found, shape), "K") if found.shape != shape else found
    stored = [y for y in map(as_array, found) if not _is_zero(y)]
    results = [
        np.copy(np.broadcast_to(as_array(y), shape).astype(precision, copy=False), "K")
        for y in found
    ]
    for y in results:
        y.sparse_like(*stored or operands)
        y.weak, y.is_allocated = is_weak and ufunc in _OPERATORS, False
    return Complex(*results)


def _method(ufunc: Any, method: str, operands: tuple, options: dict) -> Any:
    if method == "outer" and not options:
        a, b = map(as_array, operands)
        return ufunc(a[(..., *[None] * b.ndim)], b)
    if method == "at" and ufunc in (np.add, np.subtract) and isinstance(operands[0], Complex):
        for part, values in zip(operands[0].parts, parts_of(operands[2])):
            ufunc.at(part, operands[1], values)
        return None
    names = {"reduce": ("sum", "prod"), "accumulate": ("cumsum", "cumprod")}.get(method)
    if not names or ufunc not in (np.add, np.multiply):
        raise unsupported(f"{ufunc.__name__}.{method} of complex values")
    options = options if len(operands) > 1 else {"axis": 0} | options
    return IMPLEMENTATIONS.by_name[f"numpy.{names[ufunc is np.multiply]}"](*operands, **options)


def complex_ufunc(ufunc: Any, method: str, operands: tuple, options: dict) -> Any:
    if method != "__call__":
        return _method(ufunc, method, operands, options)
    options = dict(options)
    out = options.pop("out", operands[ufunc.nin :])
    out = next(iter(out), None) if isinstance(out, tuple) else out
    where, casting = options.pop("where", True), options.pop("casting", "same_kind")
    operands, implementation = operands[: ufunc.nin], IMPLEMENTATIONS.get(ufunc)
    given = [*map(as_array, operands)] if not ufunc.signature else []
    if given and not options and not any(isinstance(x, Complex) for x in given):
        result = ufunc(*given)  # Only `out` is complex.
    elif implementation and not isinstance(implementation, Elementwise):
        result = implementation(*operands, **options)
    elif ufunc in FORMULAS:
        dtype = options.pop("dtype", None)
        if options or (dtype is not None and np.dtype(dtype).kind != "c"):
            raise unsupported(f"{ufunc.__name__} of complex values with these options")
        result = _applied(ufunc, given, dtype)
    elif ufunc.__name__ in ON_COMPLEX and not options:
        result = ON_COMPLEX[ufunc.__name__](*given)
    else:
        raise unsupported(f"{ufunc.__name__} of complex values")
    if out is not None:
        return store(result, out, where, casting)
    return result if where is True else np.where(where, result, 0)


def as_complex(x: Any) -> Tensor:
    x = as_array(x)
    if isinstance(x, Complex):
        return x
    return x.astype(np.complex64 if x.dtype == np.float32 else complex)


def _widening(ufunc: Any) -> Callable[[Tensor], Tensor]:
    """A function of `np.emath`. A program's dtypes cannot depend on values, so it is complex."""

    def widening(x: Tensor) -> Tensor:
        if is_known(x):
            raise Untraceable("NumPy chooses the dtype of a constant.")
        return ufunc(as_complex(x))

    return widening


for _ufunc in (np.sqrt, np.log, np.log2, np.log10, np.arcsin, np.arccos, np.arctanh):
    implements(f"lib.scimath.{_ufunc.__name__}")(_widening(_ufunc))


@implements("lib.scimath.power")
def widening_power(x: Tensor, p: Tensor) -> Tensor:
    return as_complex(x) ** p


@implements("lib.scimath.logn")
def logn(n: Tensor, x: Tensor) -> Tensor:
    return np.log(as_complex(x)) / np.log(as_complex(n))


def _on_complex(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(as_complex, values))


_SAME_NAME = "sqrt exp log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"

# What the functions of `cmath` mean on tensors.
CMATH: dict[str, Callable[..., Any]] = {
    **{x: _on_complex(getattr(np, x)) for x in (*_SAME_NAME.split(), "isnan", "isinf", "isfinite")},
    "log": _on_complex(
        lambda z, base=None: np.log(z) if base is None else np.log(z) / np.log(base)
    ),
    "phase": _on_complex(np.angle),
    "polar": _on_complex(lambda z: (abs(z), np.angle(z))),
    "rect": lambda r, phi: r * np.exp(1j * phi),
}
