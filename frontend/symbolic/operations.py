"""What each kind of SymPy node does to the values of its arguments.

Values broadcast as in NumPy. The last two axes of a matrix are its own. A real value is a node, and
a complex one a pair of tensors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import sympy
from sympy.codegen import cfunctions, numpy_nodes
from sympy.matrices import expressions as matrices

from derivant.arrays.pairs import Complex, as_array
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.computations import build, layout
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions import special
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import Shape, fixed, identity
from derivant.tensor import Tensor

# (the floating-point dtype to compute in, operands...) -> result
Operation = Callable[..., Node]


def as_value(result: Any) -> Any:
    tensor = as_array(result)
    return tensor if isinstance(tensor, Complex) else tensor.node


def as_traced(value: Any, dtype: np.dtype | None = None) -> Tensor:
    """The value as a tensor, in the precision of `dtype`."""
    if isinstance(value, Complex):
        return value.each(lambda part: part.astype(dtype or part.dtype))
    return Tensor(build.cast(value, dtype or value.dtype))


def linearly(function: Callable[..., Node], *values: Any) -> Any:
    """A function of nodes that is linear in them all together, on values that may be complex."""
    if not any([isinstance(x, Complex) for x in values]):
        return function(*values)
    parts = zip(*[(as_traced(x).real.node, as_traced(x).imag.node) for x in values])
    return Complex(*[Tensor(function(*nodes)) for nodes in parts])


def broadcast(dtype: np.dtype, operands: Iterable[Node]) -> list[Node]:
    nodes = [build.cast(x, dtype) for x in operands]
    if not any([x.shape for x in nodes]):
        return nodes
    shape = np.broadcast_shapes(*{x.shape for x in nodes})
    return [layout.broadcast_to(x, shape) for x in nodes]


def integers(node: Node, what: str) -> np.ndarray:
    """The value of a node that must be known while compiling."""
    # Asking for the value makes the tracer compile for the integer arguments that it depends on.
    values = Tensor(node).value(what, "Substitute a number for it, or pass it as an int.")
    if not (np.isfinite(values) & (values == np.rint(values))).all():
        raise DerivantError(f"{what} is {values}, which is not a finite integer.")
    return values.astype(np.int64)


def filled(dtype: np.dtype, cells: dict[Shape, Node], shape: Shape, leading: bool) -> Node:
    """An array of these cells, with its own axes before or after those that they broadcast over."""
    return linearly(partial(_filled, dtype, [*cells], shape, leading), *cells.values())


def _filled(dtype: np.dtype, cells: list[Shape], shape: Shape, leading: bool, *nodes: Node) -> Node:
    values = broadcast(dtype, nodes)
    batch = values[0].shape if values else ()
    step = 1 if leading else -1
    whole: Shape = sum([shape, batch][::step], ())
    parts = [
        build.scatter(value, sum([tuple(map(fixed, place)), identity(batch)][::step], ()), whole)
        for place, value in zip(cells, values)
    ]
    return build.add_all(parts or [build.zeros(whole, dtype)])


def by_numpy(function: Callable[..., Any], conditions: slice = slice(0)) -> Operation:
    """NumPy code as an operation. The operands in `conditions` are truth values."""

    def operation(dtype: np.dtype, *operands: Node) -> Node:
        dtypes = [dtype] * len(operands)
        dtypes[conditions] = [np.dtype(bool)] * len(dtypes[conditions])
        return as_value(function(*map(as_traced, operands, dtypes)))

    return operation


def _mapped(function: ScalarFunction) -> Operation:
    return lambda dtype, *operands: build.apply(function, *broadcast(dtype, operands))


def _folded(function: ScalarFunction) -> Operation:
    return lambda dtype, *xs: reduce(partial(build.apply, function), broadcast(dtype, xs))


def _add(dtype: np.dtype, *terms: Node) -> Node:
    return build.add_all(broadcast(dtype, terms))


def _multiply(dtype: np.dtype, *factors: Node) -> Node:
    """Numbers come last, so that products that differ in them share the rest."""
    above, below = [], []
    for factor in sorted(factors, key=lambda factor: factor.number is not None):
        if factor.function is fn.divide and factor.operands[0].number == 1:
            below.append(factor.operands[1])
        else:
            above.append(factor)
    product = _folded(fn.multiply)(dtype, *above or [build.literal(1, dtype)])
    return _folded(fn.divide)(dtype, product, *below) if below else product


def _power(dtype: np.dtype, *operands: Node) -> Node:
    base, exponent = operands
    n = exponent.number
    if n is not None and n < 0:
        positive = _power(dtype, base, build.literal(-n, dtype))
        return _mapped(fn.divide)(dtype, build.literal(1, dtype), positive)
    return _mapped(fn.sqrt)(dtype, base) if n == 0.5 else _mapped(fn.power)(dtype, base, exponent)


def _piecewise(*pairs: Tensor) -> Any:
    result: Any = np.nan
    for value, condition in zip(pairs[-2::-2], pairs[::-2]):
        result = np.where(condition, value, result)
    return result


def _scalar_times(scalar: Tensor, matrix: Tensor) -> Tensor:
    return (scalar[..., None, None] if scalar.shape else scalar) * matrix


def matrix_product(is_matrix: Sequence[bool], *factors: Tensor) -> Tensor:
    product = reduce(np.matmul, [x for x, wanted in zip(factors, is_matrix) if wanted])
    scalars = [x for x, wanted in zip(factors, is_matrix) if not wanted]
    return reduce(lambda matrix, scalar: _scalar_times(scalar, matrix), scalars, product)


def _size(tensor: Tensor) -> int:
    return int(integers(tensor.node, "The size or the power of a matrix"))


def _polygamma(order: Tensor, x: Tensor) -> Tensor:
    count = int(integers(order.node, "The order of polygamma"))
    return Tensor(build.apply(special.polygamma(count), x.node))


def _special(name: str) -> Callable[..., Any]:
    # SciPy is imported by the first call.
    return lambda *operands: IMPLEMENTATIONS.by_name[f"scipy.special.{name}"](*operands)


def _beta_between(a: Tensor, b: Tensor, start: Tensor, end: Tensor) -> Tensor:
    below = _special("betainc")
    return below(a, b, end) - (0 if start.node.number == 0 else below(a, b, start))


# The hypergeometric functions, by their numbers of upper and lower parameters.
HYPERGEOMETRIC = {(p, 1): by_numpy(_special(f"hyp{p}f1")) for p in (0, 1, 2)}


def _constant_matrix(value: int) -> Callable[..., Any]:
    return lambda m, n: Tensor(build.full((_size(m), _size(n)), value, m.dtype))


# The functions that SymPy and the graph both have, by the graph's name for each.
SHARED: dict[str, Any] = {
    **{name: getattr(sympy, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sinh", "cosh", "tanh")},
    **{name: getattr(sympy, name) for name in ("exp", "log", "sign", "floor")},
    "ceil": sympy.ceiling,
    "absolute": sympy.Abs,
    "remainder": sympy.Mod,
    "less": sympy.Lt,
    "less_equal": sympy.Le,
    "equal": sympy.Eq,
    "not_equal": sympy.Ne,
}

_IN_NUMPY: dict[type, Callable[..., Any]] = {
    sympy.Gt: np.greater,
    sympy.Ge: np.greater_equal,
    sympy.sec: lambda x: 1 / np.cos(x),
    sympy.csc: lambda x: 1 / np.sin(x),
    sympy.cot: lambda x: 1 / np.tan(x),
    sympy.sech: lambda x: 1 / np.cosh(x),
    sympy.csch: lambda x: 1 / np.sinh(x),
    sympy.coth: lambda x: 1 / np.tanh(x),
    sympy.asec: lambda x: np.arccos(1 / x),
    sympy.acsc: lambda x: np.arcsin(1 / x),
    sympy.acot: lambda x: np.arctan2(np.where(x < 0, -1, 1).astype(x.dtype), abs(x)),
    sympy.asech: lambda x: np.arccosh(1 / x),
    sympy.acsch: lambda x: np.arcsinh(1 / x),
    sympy.acoth: lambda x: np.arctanh(1 / x),
    sympy.sinc: lambda x: np.sinc(x / np.pi),
    sympy.frac: lambda x: x - np.floor(x),
    sympy.Heaviside: lambda x, at_zero=0.5: np.where(x == 0, at_zero, (np.sign(x) + 1) / 2),
    # The derivative of a step is 0 here too, as it is when the graph differentiates one.
    sympy.DiracDelta: lambda x, order=0: np.zeros_like(x),
    sympy.KroneckerDelta: lambda i, j: (i == j).astype(i.dtype),
    sympy.re: np.real,
    sympy.im: np.imag,
    sympy.conjugate: np.conjugate,
    sympy.arg: np.angle,
    sympy.UnevaluatedExpr: np.positive,
    cfunctions.expm1: np.expm1,
    cfunctions.log1p: np.log1p,
    cfunctions.exp2: np.exp2,
    cfunctions.log2: np.log2,
    cfunctions.log10: np.log10,
    cfunctions.hypot: np.hypot,
    cfunctions.Sqrt: np.sqrt,
    cfunctions.Cbrt: np.cbrt,
    numpy_nodes.logaddexp: np.logaddexp,
    sympy.erf: fn.from_scipy("erf"),
    sympy.erfc: fn.from_scipy("erfc"),
    sympy.erfinv: fn.from_scipy("erfinv"),
    sympy.polygamma: _polygamma,
    sympy.gamma: fn.from_scipy("gamma"),
    sympy.loggamma: lambda x: _special("loggamma" if isinstance(x, Complex) else "gammaln")(x),
    sympy.besselj: _special("jv"),
    sympy.bessely: _special("yv"),
    sympy.besseli: _special("iv"),
    sympy.besselk: _special("kv"),
    sympy.hankel1: _special("hankel1"),
    sympy.hankel2: _special("hankel2"),
    sympy.jn: _special("spherical_jn"),
    sympy.yn: _special("spherical_yn"),
    sympy.lowergamma: lambda a, x: _special("gamma")(a) * _special("gammainc")(a, x),
    sympy.uppergamma: lambda a, x: _special("gamma")(a) * _special("gammaincc")(a, x),
    sympy.betainc: lambda a, b, *ends: _special("beta")(a, b) * _beta_between(a, b, *ends),
    sympy.betainc_regularized: _beta_between,
    sympy.LambertW: _special("lambertw"),
    sympy.erfi: _special("erfi"),
    sympy.Ei: _special("expi"),
    sympy.expint: lambda n, x: _special("expn")(integers(n.node, "The order of expint"), x),
    sympy.elliptic_k: _special("ellipk"),
    sympy.elliptic_f: _special("ellipkinc"),
    sympy.elliptic_e: lambda *x: _special("ellipe" if len(x) == 1 else "ellipeinc")(*x),
    sympy.factorial: lambda n: fn.from_scipy("gamma")(n + 1),
    sympy.beta: lambda a, b=None: fn.from_scipy("beta")(a, a if b is None else b),
    sympy.MatAdd: lambda *terms: reduce(np.add, terms),
    sympy.HadamardProduct: lambda *factors: reduce(np.multiply, factors),
    sympy.HadamardPower: np.power,
    sympy.KroneckerProduct: lambda *factors: reduce(np.kron, factors),
    sympy.Transpose: lambda A: A.mT,
    sympy.Adjoint: lambda A: A.mT.conj(),
    sympy.Inverse: lambda A, _=None: np.linalg.inv(A),
    sympy.MatPow: lambda A, n: np.linalg.matrix_power(A, _size(n)),
    sympy.Trace: lambda A: np.trace(A, axis1=-2, axis2=-1),
    sympy.Determinant: np.linalg.det,
    sympy.DiagMatrix: lambda v: np.diag(v.ravel()),
    matrices.DotProduct: lambda a, b: a.ravel() @ b.ravel(),
    sympy.Identity: lambda n: np.diag(Tensor(build.full((_size(n),), 1, n.dtype))),
    sympy.ZeroMatrix: _constant_matrix(0),
    sympy.OneMatrix: _constant_matrix(1),
}

OPERATIONS: dict[type, Operation] = {
    **{kind: _mapped(getattr(fn, name)) for name, kind in SHARED.items()},
    **{kind: by_numpy(function) for kind, function in _IN_NUMPY.items()},
    sympy.Add: _add,
    sympy.Mul: _multiply,
    sympy.Pow: _power,
    sympy.Max: _folded(fn.maximum),
    sympy.Min: _folded(fn.minimum),
    sympy.And: by_numpy(lambda *xs: reduce(np.logical_and, xs), slice(None)),
    sympy.Or: by_numpy(lambda *xs: reduce(np.logical_or, xs), slice(None)),
    sympy.Xor: by_numpy(lambda *xs: reduce(np.logical_xor, xs), slice(None)),
    sympy.Not: by_numpy(np.logical_not, slice(None)),
    sympy.ITE: by_numpy(np.where, slice(None)),
    sympy.Piecewise: by_numpy(_piecewise, slice(1, None, 2)),
}

# What stands for an operation on nodes when an operand is complex.
ON_COMPLEX: dict[Operation, Operation] = {
    **{OPERATIONS[kind]: by_numpy(getattr(np, name)) for name, kind in SHARED.items()},
    **{OPERATIONS[kind]: by_numpy(np.maximum) for kind in (sympy.Max, sympy.Min)},  # refuses
    _add: by_numpy(lambda *terms: reduce(np.add, terms)),
    _multiply: by_numpy(lambda *factors: reduce(np.multiply, factors)),
    _power: by_numpy(np.power),
}
