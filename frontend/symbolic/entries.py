"""A graph as SymPy expressions, entry by entry."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import sympy

from derivant import optimize
from derivant.computations.build import for_dtype
from derivant.computations.nodes import (
    Call,
    Constant,
    Coordinate,
    Custom,
    Gather,
    Map,
    Node,
    Reduction,
    Scatter,
    Sum,
    Tag,
    Variable,
    walk,
)
from derivant.expressions import functions as fn
from derivant.expressions import special, tables
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import IndexMap, Shape, axes_of, ravel
from derivant.symbolic.operations import SHARED
from derivant.tensor import as_tensor

_MOST_ENTRIES = 10**6


def _choice(condition: Any, a: Any, b: Any = 0) -> Any:
    return sympy.Piecewise((a, condition), (b, True))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **SHARED,
    **{name: getattr(sympy, name) for name in ("sqrt", "erf", "erfc", "erfinv", "gamma")},
    **{special.polygamma(n).name: partial(sympy.polygamma, n) for n in range(4)},
    "gammaln": sympy.loggamma,
    "add": sympy.Add,
    "subtract": lambda a, b: a - b,
    "multiply": sympy.Mul,
    "divide": lambda a, b: a / b,
    "negative": lambda x: -x,
    "power": sympy.Pow,
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "where": _choice,
    "mask": _choice,
    "logical_not": sympy.Not,
    "bitwise_and": sympy.And,
    "bitwise_or": sympy.Or,
    "bitwise_xor": sympy.Xor,
    "stop_gradient": lambda x: x,
    "floor_divide": lambda a, b: sympy.floor(a / b),
    "trunc": lambda x: sympy.sign(x) * sympy.floor(abs(x)),
    "cbrt": lambda x: sympy.real_root(x, 3),
    "root_of_squares": sympy.sqrt,
    "reciprocal_or_zero": lambda x: 1 / x,
    "hypot": lambda a, b: sympy.sqrt(a**2 + b**2),
    "exp2": lambda x: 2**x,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "log1p": lambda x: sympy.log(1 + x),
    "logaddexp": lambda a, b: sympy.log(sympy.exp(a) + sympy.exp(b)),
    "expit": lambda x: 1 / (1 + sympy.exp(-x)),
}
_ROUTINES: dict[str, Callable[..., Any]] = {
    "solve": lambda A, B: A.LUsolve(B),
    "solve_lower": lambda A, B: A.lower_triangular().LUsolve(B),
    "solve_upper": lambda A, B: A.upper_triangular().LUsolve(B),
    "inv": lambda A: A.inv("LU"),
    "cofactors": lambda A: A.cofactor_matrix(),
    "det": lambda A: A.det(method="berkowitz"),
    "cholesky": lambda A: A.cholesky(hermitian=False),
}


def _number(value: float) -> Any:
    """A simple fraction where one rounds to the value, and else a Float with all its bits."""
    if isinstance(value, float) and abs(value) < 2**53:
        fraction = Fraction(value).limit_denominator(1000)
        return sympy.Rational(fraction) if float(fraction) == value else sympy.Float(value)
    return sympy.sympify(value)


def _each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _refusal(what: str, node: Node) -> DerivantError:
    way_out = "Convert the parts before and after it, or compile it with dv.compile."
    return DerivantError(f"SymPy has no expression for {what}.", way_out, node.line)


def _entries(node: Variable, symbols: Mapping[str, Any]) -> np.ndarray:
    symbol: Any = node.token if isinstance(node.token, sympy.Basic) else None
    if node.name in symbols:
        symbol = symbols[node.name]
    elif symbol is None:
        symbol = (
            sympy.IndexedBase(sympy.Symbol(node.name), node.shape)
            if node.shape
            else sympy.Symbol(node.name)
        )
    if isinstance(symbol, sympy.IndexedBase | sympy.MatrixSymbol):
        symbol = [symbol[place] for place in np.ndindex(node.shape)]
    entries = np.array(symbol, object)
    if entries.size != node.size:
        raise DerivantError(f"{node.name} has {node.size} entries, but {entries.size} were given.")
    return _each(sympy.sympify, entries.reshape(node.shape))


def _places(node: Node, index: IndexMap, domain: Shape, shape: Shape) -> np.ndarray:
    if any(entry.sources for entry in index):
        raise _refusal("an index that is only known at run time", node)
    return np.broadcast_to(tables.evaluate(ravel(index, shape), axes_of(domain)), domain)


def _cast(node: Map, value: np.ndarray) -> np.ndarray:
    source, target = node.operands[0].dtype.kind, node.dtype.kind
    if target == "b":
        return _each(lambda x: sympy.Ne(x, 0), value)
    if source == "b":
        return _each(lambda x: _choice(x, 1), value)
    return _each(_FUNCTIONS["trunc"], value) if source == "f" and target != "f" else value


def _value(node: Node, operands: list[np.ndarray]) -> Any:
    match node:
        case Constant():
            return _each(_number, node.array)
        case Coordinate():
            return _each(_number, _places(node, node.index, node.shape, (node.index[0].high + 1,)))
        case Gather():
            return operands[0].ravel()[_places(node, node.index, node.shape, node.source.shape)]
        case Scatter():
            is_truth = node.dtype.kind == "b"
            result = np.full(node.size, sympy.false if is_truth else sympy.S.Zero, object)
            places = _places(node, node.index, node.source.shape, node.shape)
            (np.bitwise_or if is_truth else np.add).at(result, places.ravel(), operands[0].ravel())
            return result.reshape(node.shape)
        case Sum():
            return _fold(node, fn.add, np.stack(operands, -1))
        case Reduction():
            moved = np.moveaxis(operands[0], node.axes, range(-len(node.axes), 0))
            return _fold(node, node.combine, moved)
        case Map() if node.function is fn.cast:
            return _cast(node, operands[0])
        case Map():
            name = node.function.name
            if name not in _FUNCTIONS or (name.startswith("bitwise") and node.dtype.kind != "b"):
                raise _refusal(name, node)
            return _each(_FUNCTIONS[name], *operands)
        case Call() if node.routine.name in _ROUTINES and operands[0].ndim == 2:
            result = _ROUTINES[node.routine.name](*map(sympy.Matrix, operands))
            return np.array(result, object).reshape(node.shape)
        case Custom() | Tag():
            return operands[0]
    raise _refusal(node.routine.name if isinstance(node, Call) else "a loop", node)


def _fold(node: Node, combine: Any, stacked: np.ndarray) -> np.ndarray:
    """The node's entries, each combined from its part of `stacked` in one step."""
    function = _FUNCTIONS[for_dtype(combine, node.dtype).name]
    rows = stacked.reshape(node.size, -1)
    return np.array([function(*row) for row in rows], object).reshape(node.shape)


def to_sympy(tensor: Any, symbols: Mapping[str, Any] | None = None) -> Any:
    """A scalar as an expression, a vector or a matrix as a `Matrix`, and any other as an `Array`.

    A scalar variable becomes a `Symbol` and an array an `IndexedBase`, unless it came from SymPy
    or `symbols` maps its name to other entries.
    """
    (root,) = optimize.simplify(optimize.textbook([as_tensor(tensor).node]))
    values: dict[Node, np.ndarray] = {}
    nodes = walk([root])
    if (largest := max(node.size for node in nodes)) > _MOST_ENTRIES:
        raise DerivantError(
            f"Writing this out takes {largest:,} SymPy expressions.",
            "Convert it at a smaller size, or print it as a matrix formula.",
        )
    for node in nodes:
        if isinstance(node, Variable):
            values[node] = _entries(node, symbols or {})
        else:
            values[node] = np.asarray(_value(node, [values[x] for x in node.operands]), object)
    entries = values[root]
    if root.ndim in (1, 2) and root.dtype.kind != "b":
        return sympy.Matrix(*(*root.shape, 1)[:2], entries.ravel().tolist())
    return sympy.Array(entries.ravel().tolist(), root.shape) if root.shape else entries.item()
