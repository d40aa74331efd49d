"""A SymPy expression, read once into steps that build its graph for arguments of any shape.

Reading visits each distinct object once and never compares, prints or hashes a whole expression,
since SymPy does those recursively and without regard to sharing.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import BooleanAtom
from sympy.matrices.expressions.applyfunc import ElementwiseApplyFunction
from sympy.matrices.expressions.matexpr import MatrixElement

from derivant import tracing
from derivant.arrays.pairs import Complex, dropping_imaginary
from derivant.computations import build, delta, layout
from derivant.computations.nodes import Node, Tag
from derivant.expressions.errors import DerivantError
from derivant.expressions.interning import postorder
from derivant.symbolic import operations
from derivant.symbolic.namespaces import Namespace
from derivant.symbolic.operations import (
    HYPERGEOMETRIC,
    ON_COMPLEX,
    OPERATIONS,
    as_traced,
    as_value,
    by_numpy,
    integers,
    linearly,
)
from derivant.tensor import Tensor

_FLOAT = np.dtype(float)


class Scope(NamedTuple):
    """The values of symbols. Each SymPy `Sum` around a scalar adds a last axis for its index.

    `depth` counts those axes.
    """

    dtype: np.dtype
    # Each symbol's value, and the depth that it was bound at.
    values: Mapping[Any, tuple[Node, int]]
    depth: int = 0

    def read(self, symbol: Any) -> Node:
        node, depth = self.values[symbol]
        return node if isinstance(symbol, sympy.MatrixExpr) else _widened(node, self.depth - depth)

    def binding(self, symbol: Any, node: Node, deeper: int = 0) -> Scope:
        values = ChainMap({symbol: (node, self.depth + deeper)}, self.values)  # type: ignore[arg-type]
        return Scope(self.dtype, values, self.depth + deeper)


def _widened(node: Node, axes: int) -> Node:
    if not (node.shape and axes):
        return node
    return linearly(lambda x: layout.reshape(x, x.shape + (1,) * axes), node)


# (scope, operands...) -> result
Builder = Callable[..., Node]


class Vocabulary:
    """What an expression may mention, and what it turned out to need."""

    def __init__(self, symbols: Iterable[Any], namespace: Namespace, is_open: bool = False) -> None:
        # An open vocabulary accepts any free symbol, and adds it to `symbols`.
        self.is_open, self.symbols = is_open, dict.fromkeys(symbols)
        self.kinds = {type(symbol) for symbol in self.symbols}
        self.namespace = namespace


def describe(expression: Any) -> str:
    """The expression if it is short, or else its kind."""
    pending, seen = [expression], 0
    while pending and seen < 30:
        pending += getattr(pending.pop(), "args", ())
        seen += 1
    return f"{type(expression).__name__}(...)" if pending else str(expression)


def is_symbol(expression: Any) -> bool:
    if isinstance(expression, sympy.Derivative):
        return isinstance(expression.expr, AppliedUndef)
    return isinstance(expression, sympy.Symbol | sympy.MatrixSymbol | AppliedUndef)


class Recipe:
    def __init__(self, outputs: Sequence[Any], words: Vocabulary, bound: frozenset = frozenset()):
        self.words, self.bound = words, bound
        # The free symbols that it reads.
        self.symbols: set[Any] = set()
        objects = {id(x): x for x in outputs}
        meanings: dict[int, tuple[Any, list[int]]] = {}

        def operands(key: int) -> list[int]:
            meaning, parts = self._meaning(objects[key])
            objects.update({id(part): part for part in parts})
            meanings[key] = meaning, [*map(id, parts)]
            return meanings[key][1]

        slots: dict[int, int] = {}
        distinct: dict[tuple, int] = {}
        for key in postorder([*objects], operands):
            step, parts = meanings[key]
            entry = step, tuple([slots[part] for part in parts])
            slots[key] = distinct.setdefault(entry, len(distinct))
        self.steps = [*distinct]
        self.outputs = [slots[id(x)] for x in outputs]

    def __call__(self, scope: Scope) -> list[Node]:
        values: list[Node] = []
        for step, slots in self.steps:
            values.append(step(scope, *[values[slot] for slot in slots]))
        return [values[slot] for slot in self.outputs]

    def _inner(self, outputs: Sequence[Any], *bound: Any) -> Recipe:
        inner = Recipe(outputs, self.words, self.bound.union(bound))
        self.symbols |= inner.symbols
        return inner

    def _meaning(self, e: Any) -> tuple[Builder, Sequence[Any]]:
        """The step that computes an expression, and the expressions that are its operands."""
        kind, words = type(e), self.words
        if (kind in words.kinds and e in words.symbols) or (e.is_symbol and e in self.bound):
            return self._reading(e), ()
        if own := words.namespace.code_for(e):
            return _Plain(by_numpy(partial(tracing.call, own))), e.args
        if kind is sympy.Piecewise:
            return _Plain(OPERATIONS[kind]), [x for pair in e.args for x in pair.args]
        if kind in OPERATIONS:
            return _Plain(OPERATIONS[kind]), e.args
        if isinstance(e, BooleanAtom):
            return _Number(bool(e)), ()
        if e is sympy.I:
            return _Plain(_imaginary_unit), ()
        if kind is sympy.hyper and (len(e.ap), len(e.bq)) in HYPERGEOMETRIC:
            return _Plain(HYPERGEOMETRIC[len(e.ap), len(e.bq)]), [*e.ap, *e.bq, e.argument]
        if e.is_Number or e.is_NumberSymbol:
            return _Number(float(e)), ()
        if is_symbol(e) or isinstance(e, sympy.Idx):
            return self._reading(self._argument(e)), ()
        return self._structured(e)

    def _reading(self, symbol: Any) -> Builder:
        self.symbols |= {symbol} - self.bound
        return _Reading(symbol)

    def _argument(self, symbol: Any) -> Any:
        """The argument that a free symbol stands for."""
        words = self.words
        if isinstance(symbol, sympy.Idx | sympy.IndexedBase) and symbol.label in words.symbols:
            symbol = symbol.label
        elif not words.is_open and symbol not in words.symbols:
            way_out = "Add it to args, or substitute a value for it."
            if any(describe(other) == describe(symbol) for other in words.symbols):
                way_out = (
                    "An argument has that name, but other assumptions: use one symbol for both."
                )
            elif isinstance(symbol, AppliedUndef):
                way_out += f" To compute it, pass modules={{'{symbol.func}': a NumPy function}}."
            raise DerivantError(
                f"The expression depends on {describe(symbol)}, which is not among the arguments.",
                way_out,
            )
        words.symbols[symbol] = None
        return symbol

    def _structured(self, e: Any) -> tuple[Builder, Sequence[Any]]:
        match e:
            case sympy.Indexed():
                base = self._argument(e.base)
                return partial(_indexed, base, self._inner(e.indices)), ()
            case MatrixElement():
                return partial(_picked, self._inner(e.indices)), [e.parent]
            case sympy.Sum() | sympy.Product():
                indices = [limit[0] for limit in e.limits[::-1]]
                limits = [
                    (limit[0], self._inner(limit[1:], *indices[:k]))
                    for k, limit in enumerate(e.limits[::-1])
                ]
                fold = np.sum if isinstance(e, sympy.Sum) else np.prod
                own = 2 * isinstance(e.function, sympy.MatrixExpr)
                return partial(_series, fold, limits, self._inner([e.function], *indices), own), ()
            case sympy.Derivative() if all(x.is_Symbol for x in e.variables):
                body = self._inner([e.expr])
                if all(x.is_symbol for x in body.symbols):
                    return partial(_derivative, body, e.variables), e.variables
            case sympy.Subs():
                return partial(
                    _substituted, e.variables, self._inner([e.expr], *e.variables)
                ), e.point
            case sympy.Poly():
                return _Plain(by_numpy(np.positive)), [e.as_expr()]
            case sympy.MatMul():
                is_matrix = [x.is_Matrix for x in e.args]
                return _Plain(by_numpy(partial(operations.matrix_product, is_matrix))), e.args
            case sympy.MatrixBase():
                cells = e.todok()
                return partial(_explicit, [*cells], e.shape), [*cells.values()]
            case sympy.BlockMatrix():
                return _Plain(by_numpy(partial(_blocks, e.blockshape[1]))), [*e.blocks]
            case sympy.MatrixSlice():
                return _Plain(by_numpy(_sliced)), [e.parent, *e.rowslice, *e.colslice]
            case ElementwiseApplyFunction():
                (entry,) = e.function.variables
                return partial(_applied, entry, self._inner([e.function.expr], entry)), [e.expr]
        raise DerivantError(
            f"SymPy's {type(e).__name__} cannot be translated: {describe(e)}.",
            "It comes from a division by zero."
            if e is sympy.zoo
            else "Remove it with .doit() or .rewrite(...), or, for a function, "
            f"pass modules={{'{type(e).__name__}': a NumPy function}}.",
        )


# These steps are equal where their fields are, so that equal expressions are built once.


@dataclass(frozen=True)
class _Plain:
    operation: operations.Operation

    def __call__(self, scope: Scope, *operands: Node) -> Node:
        if Complex in map(type, operands):
            return ON_COMPLEX.get(self.operation, self.operation)(scope.dtype, *operands)
        return self.operation(scope.dtype, *operands)


@dataclass(frozen=True)
class _Reading:
    symbol: Any

    def __call__(self, scope: Scope) -> Node:
        return scope.read(self.symbol)


@dataclass(frozen=True)
class _Number:
    value: float

    def __call__(self, scope: Scope) -> Node:
        return build.literal(self.value, scope.dtype)


def _imaginary_unit(dtype: np.dtype) -> Any:
    return as_traced(as_value(1j), dtype)


def _picked(indices: Recipe, scope: Scope, array: Node) -> Node:
    """The entries at `indices` along the last axes. The other axes broadcast with the indices."""
    places = [
        integers(x, "An index") if x.is_static else Tensor(build.cast(x, np.dtype(np.int64)))
        for x in indices(scope._replace(dtype=_FLOAT))
    ]
    batch = np.ix_(*map(np.arange, array.shape[: -len(places)]))
    return as_value(as_traced(array)[(*batch, *places)])


def _indexed(base: Any, indices: Recipe, scope: Scope) -> Node:
    array, rank = scope.values[base][0], len(indices.outputs)
    if array.ndim < rank:
        raise DerivantError(
            f"{base} is read with {rank} indices, but its value has shape {array.shape}.",
            "Pass an array with an axis for each index.",
        )
    if array.ndim > rank:
        array = _widened(array, scope.depth)
        array = linearly(
            partial(layout.transpose, order=[*range(rank, array.ndim), *range(rank)]), array
        )
    return _picked(indices, scope, array)


def _series(fold: Callable, limits: list, body: Recipe, own: int, scope: Scope) -> Node:
    """A sum or product over a new axis for each index. A matrix has `own` axes after that one."""
    if not limits:
        return as_value(as_traced(body(scope)[0], scope.dtype))
    (symbol, bounds), *inner = limits
    what = f"A limit of {symbol}"
    low, high = (integers(x, what)[..., None] for x in bounds(scope._replace(dtype=_FLOAT)))
    steps = np.arange(low.min(), high.max() + 1) if low.size and high.size else np.arange(0)
    # Where limits differ from row to row, the index stays within them and the term is left out.
    index, inside = np.clip(steps, low, high), (low <= steps) & (steps <= high)
    terms = _series(fold, inner, body, own, scope.binding(symbol, build.constant(index), 1))
    if own and fold is np.prod:
        raise DerivantError(
            "A Product of matrices cannot be translated.", "Expand it with .doit()."
        )
    kept = np.where(inside[(..., *[None] * own)], as_traced(terms), int(fold is np.prod))
    return as_value(fold(kept, axis=-1 - own))


def _substituted(symbols: Sequence[Any], body: Recipe, scope: Scope, *values: Node) -> Node:
    for symbol, value in zip(symbols, values):
        scope = scope.binding(symbol, value)
    return body(scope)[0]


def _derivative(body: Recipe, symbols: Sequence[Any], scope: Scope, *values: Node) -> Node:
    if Complex in map(type, values):
        raise dropping_imaginary()
    points = {x: Tag((build.cast(v, scope.dtype),), object()) for x, v in zip(symbols, values)}
    result = _substituted([*points], body, scope, *points.values())
    for point in map(points.__getitem__, symbols):
        along: dict = {point: build.full(point.shape, 1, point.dtype)}
        result = linearly(partial(_tangent, along), result)
    return result


def _tangent(along: dict, node: Node) -> Node:
    return delta.tangents([node], along)[0]


def _explicit(places: list, shape: tuple[int, int], scope: Scope, *cells: Node) -> Node:
    return operations.filled(scope.dtype, dict(zip(places, cells)), shape, leading=False)


def _blocks(width: int, *blocks: Tensor) -> Any:
    rows: list = [np.concatenate(blocks[k : k + width], -1) for k in range(0, len(blocks), width)]
    return np.concatenate(rows, -2)


def _sliced(matrix: Tensor, *bounds: Tensor) -> Tensor:
    numbers = [int(integers(x.node, "A bound of a slice")) for x in bounds]
    return matrix[..., slice(*numbers[:3]), slice(*numbers[3:])]


def _applied(entry: Any, body: Recipe, scope: Scope, matrix: Node) -> Node:
    (result,) = body(scope.binding(entry, matrix, 2))
    return as_value(np.broadcast_to(as_traced(result, scope.dtype), matrix.shape))
