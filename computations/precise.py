"""Evaluating a graph with hundreds of digits, so that a point can be approached very closely.

Numbers are `Decimal`s, which have infinities and NaN as floats do, and never underflow.
"""

import decimal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from derivant.computations import routines
from derivant.computations.evaluate import Evaluator, Read
from derivant.computations.nodes import Call, Constant, Gather, Map, Node, Reduction, Scan, walk
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction

DIGITS = 250
_CONTEXT = decimal.Context(DIGITS, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
_OBJECT = np.dtype(object)
_NAN = Decimal("nan")
# How many additions a transcendental function takes as long as.
_TRANSCENDENTAL_COST = 300


@cache
def _mp() -> Any:
    import mpmath

    context = mpmath.mp.clone()
    context.dps = DIGITS
    return context


def _each(function: Callable[..., Any], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _decimals(array: Any) -> np.ndarray:
    return _each(Decimal, np.asarray(array).astype(object))


def _to_mp(x: Decimal | int) -> Any:
    return _mp().mpf(str(x))


def _from_mp(x: Any) -> Decimal:
    return Decimal(str(x))


def _by_mpmath(function: ScalarFunction, exact: Callable[..., Any], *values: Decimal) -> Decimal:
    """mpmath's value. At poles, infinities and outside the domain it is that of floats."""
    if all(x.is_finite() and x.adjusted() < 400 for x in values):
        try:
            y = exact(_mp(), *map(_to_mp, values))
        except ArithmeticError, ValueError:
            pass
        else:
            if y.imag or not _mp().isfinite(y) or abs(_mp().mag(y or 1)) < 10**15:
                return _NAN if y.imag else _from_mp(y.real)
    return Decimal(function.evaluate(np.dtype(float), *map(np.float64, values)).item())


def _power(x: Decimal, n: Decimal) -> Decimal:
    if x and n == n.to_integral_value() and n.is_finite():
        return x**n
    return x.sqrt() if n == 0.5 else _by_mpmath(fn.power, lambda mp, x, n: x**n, x, n)


def _rounding(mode: str) -> Callable[[Decimal], Decimal]:
    return lambda x: x.to_integral_value(mode)


_ON_DECIMALS: dict[str, Callable[..., Decimal]] = {
    "sqrt": Decimal.sqrt,
    "root_of_squares": Decimal.sqrt,
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "power": _power,
    "sign": lambda x: x.compare(0),
    "copysign": Decimal.copy_sign,
    "maximum": lambda a, b: a if a > b or a != a else b,
    "minimum": lambda a, b: a if a < b or a != a else b,
    "reciprocal_or_zero": lambda x: 1 / x if x else x,
    "floor": _rounding(decimal.ROUND_FLOOR),
    "ceil": _rounding(decimal.ROUND_CEILING),
    "trunc": _rounding(decimal.ROUND_DOWN),
    "rint": _rounding(decimal.ROUND_HALF_EVEN),
    "fmod": Decimal.__mod__,
    "remainder": lambda a, b: a - b * (a / b).to_integral_value(decimal.ROUND_FLOOR),
    "floor_divide": lambda a, b: (a / b).to_integral_value(decimal.ROUND_FLOOR),
}
# NumPy applies these to any numbers.
_ON_OBJECTS = {fn.add, fn.subtract, fn.multiply, fn.divide, fn.negative, fn.absolute, fn.where}
_ON_OBJECTS |= {fn.mask, fn.stop_gradient}


def _exact(function: ScalarFunction) -> Callable[..., Any] | None:
    """Its meaning in mpmath: as its record states, or the function of the same name."""
    name = function.name.replace("arc", "a")
    return function.exact or (
        (lambda mp, *values: getattr(mp, name)(*values)) if hasattr(_mp(), name) else None
    )


def _map(node: Map, operands: Sequence[np.ndarray]) -> np.ndarray:
    function = node.function
    if function is fn.cast:
        return _decimals(operands[0]) if node.dtype.kind == "f" else operands[0].astype(node.dtype)
    if function.is_predicate:
        return np.asarray(function.numpy(*operands))
    # Sums and masks start from the integer 0, which Python does not divide by.
    if function is fn.divide:
        return _each(_CONTEXT.divide, *operands)
    if function in _ON_OBJECTS:
        return np.asarray(function.numpy(*operands), object)
    one = _ON_DECIMALS.get(function.name) or partial(_by_mpmath, function, _exact(function))  # type: ignore[arg-type]
    return _each(lru_cache(None)(one), *map(_decimals, operands))


def _like(columns: np.ndarray, model: np.ndarray) -> np.ndarray:
    """The signs that turn each column as LAPACK has it."""
    return np.where(np.sum(columns.astype(float) * model, 0) < 0, -1, 1).astype(object)


def _array(matrix: Any) -> np.ndarray:
    return np.array(matrix.tolist(), object)


def _lower(a: np.ndarray) -> Any:
    return _mp().matrix((np.tril(a) + np.tril(a, -1).T).tolist())


def _eigh(a: np.ndarray) -> np.ndarray:
    values, vectors = map(_array, _mp().eigsy(_lower(a)))
    return np.vstack([values.T, vectors * _like(vectors, np.linalg.eigh(a.astype(float))[1])])


def _svd(a: np.ndarray) -> np.ndarray:
    u, values, vt = map(_array, _mp().svd_r(_mp().matrix(a.tolist())))
    signs = _like(u, np.linalg.svd(a.astype(float), full_matrices=False)[0])
    return np.vstack([values.T, u * signs, vt.T * signs])


def _inverse(a: np.ndarray) -> np.ndarray:
    return _array(_mp().inverse(a.tolist()))


def _determinant(a: np.ndarray) -> Any:
    return _mp().det(a.tolist())


# Library routines on one matrix of mpmath's numbers.
_ON_MATRICES: dict[str, Callable[..., Any]] = {
    "eigh": _eigh,
    "eigvalsh": lambda a: _eigh(a)[0],
    "svd": _svd,
    "svdvals": lambda a: _svd(a)[0],
    "inv": _inverse,
    "solve": lambda a, b: _inverse(a) @ b,
    "solve_lower": lambda a, b: _inverse(np.tril(a)) @ b,
    "solve_upper": lambda a, b: _inverse(np.triu(a)) @ b,
    "det": _determinant,
    "cofactors": lambda a: _inverse(a).T * _determinant(a),
    "slogdet": lambda a: [_mp().sign(d := _determinant(a)), _mp().log(abs(d))],
    "cholesky": lambda a: _array(_mp().cholesky(_lower(a))),
    "expm": lambda a: _array(_mp().expm(_mp().matrix(a.tolist()))),
}


def _call(node: Call, operands: Sequence[np.ndarray]) -> np.ndarray:
    if node.routine in routines.ON_ANY_NUMBERS:
        return node.routine.numpy(*operands)
    result = np.full(node.shape, _NAN)
    for k in np.ndindex(operands[0].shape[:-2]):
        matrices = [_decimals(x[k]) for x in operands]
        if all(x.is_finite() for matrix in matrices for x in matrix.flat):
            with suppress(ArithmeticError, ValueError):  # It is singular, or not definite.
                found = _ON_MATRICES[node.routine.name](*[_each(_to_mp, x) for x in matrices])
                result[(*k, ...)] = _each(_from_mp, found)
    return result


def cost(roots: Sequence[Node]) -> float:
    """About how many additions an evaluation takes as long as; infinite if there can be none."""
    total = 0.0
    for node in walk(roots):
        if isinstance(node, Scan):
            total += node.likely_length * cost(node.body.outputs)
        elif isinstance(node, Call) and node.routine not in routines.ON_ANY_NUMBERS:
            if node.routine.name not in _ON_MATRICES:
                return np.inf
            total += 4 * _TRANSCENDENTAL_COST * node.operands[0].size * node.operands[0].shape[-1]
        elif isinstance(node, Map) and node.dtype.kind == "f" and node.function is not fn.cast:
            is_plain = node.function in _ON_OBJECTS or node.function.name in _ON_DECIMALS
            if not (is_plain or _exact(node.function)):
                return np.inf
            total += 20 + node.size * (1 if is_plain else _TRANSCENDENTAL_COST)
        elif not isinstance(node, Gather):
            total += 20 + node.size
    return total


class PreciseEvaluator(Evaluator):
    @staticmethod
    def storage(node: Node) -> np.dtype:
        return _OBJECT if node.dtype.kind == "f" else node.dtype

    @classmethod
    def compute(cls, node: Node, read: Read) -> Any:
        if not any([x.dtype.kind == "f" for x in (node, *node.operands)]):
            return super().compute(node, read)
        match node:
            case Constant():
                return _decimals(node.array)
            case Map():
                return _map(node, [*map(read, node.operands)])
            case Call():
                return _call(node, [*map(read, node.operands)])
            case Reduction() if node.combine is not fn.add:
                combine = np.frompyfunc(_ON_DECIMALS[node.combine.name], 2, 1, identity=None)
                return np.asarray(combine.reduce(read(node.source), node.axes), object)
        return super().compute(node, read)

    def rounded(self, given: Mapping[Any, np.ndarray]) -> list[np.ndarray]:
        """The results as float64, from inputs that are floats."""
        with decimal.localcontext(_CONTEXT):
            exact = {x: _decimals(y) if x.dtype.kind == "f" else y for x, y in given.items()}
            return [np.asarray(y).astype(float) for y in self(exact)]
