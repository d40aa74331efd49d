"""Scalar expression trees: what a kernel computes at one point of its loops."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

import numpy as np

from derivant.expressions import functions as fn
from derivant.expressions.algebra import prune, without_sign
from derivant.expressions.equations import never_holds
from derivant.expressions.formula import BOOL, INDEX, Expression, Formula, ScalarFunction
from derivant.expressions.index import ZERO, Axis, Index
from derivant.expressions.interning import Data, data, number, postorder


class Scalar(Expression):
    operands: tuple[Scalar, ...]
    # The loop variables that it depends on.
    axes: frozenset[Axis] = frozenset()
    # Hashes that order the operands of commutative functions. The first ignores where in memory
    # reads start, so that kernels which differ only in that have one text.
    weight: tuple[int, int]

    @staticmethod
    def literal(value: Any, dtype: np.dtype) -> Scalar:
        return Literal(number(value, dtype))

    @staticmethod
    def apply(function: ScalarFunction, *operands: Any, dtype: np.dtype | None = None) -> Scalar:
        if function is fn.multiply and operands[0] is operands[1]:
            operands = (_in_order(operands[0]),) * 2
        if function.is_commutative and operands[0].weight > operands[1].weight:
            operands = operands[::-1]
        scalar = Apply(
            function, operands, function.result_dtype(operands) if dtype is None else dtype
        )
        pruned = prune(scalar)
        if pruned is scalar and function.expand is not None:
            expanded = function.expand(*map(Formula, operands))
            return scalar if expanded is None else expanded.expression
        return pruned


class Literal(Scalar):
    def __init__(self, value: Data) -> None:
        self.dtype, self.number = value.array.dtype, value.array.item()
        self.weight = value.weight, 0


class Indexed(Scalar):
    """A leaf that depends on the loop variables through an index."""

    def __init__(self, index: Index, dtype: np.dtype, kind: int, buffer: int = 0) -> None:
        self.index, self.dtype, self.axes = index, dtype, index.axes
        self.weight = hash((kind, index.form)), hash((index.offset, buffer))

    def at(self, index: Index) -> Scalar:
        raise NotImplementedError


class Position(Indexed):
    """The value of an index."""

    def __init__(self, index: Index) -> None:
        super().__init__(index, INDEX, -3)

    def at(self, index: Index) -> Scalar:
        return position(index)


class IsZero(Indexed):
    def __init__(self, index: Index) -> None:
        super().__init__(index, BOOL, -4)

    def at(self, index: Index) -> Scalar:
        return is_zero(index)


class Load(Indexed):
    def __init__(self, buffer: Any, index: Index) -> None:
        super().__init__(index, buffer.dtype, -2, buffer.weight)
        self.buffer = buffer

    def at(self, index: Index) -> Scalar:
        return load(self.buffer, index)


class Apply(Scalar):
    function: ScalarFunction

    def __init__(
        self, function: ScalarFunction, operands: tuple[Scalar, ...], dtype: np.dtype
    ) -> None:
        self.function, self.operands, self.dtype = function, operands, dtype
        self.axes = operands[0].axes
        for operand in operands[1:]:
            if not operand.axes <= self.axes:
                self.axes = self.axes | operand.axes
        forms, buffers = zip(*[operand.weight for operand in operands])
        self.weight = hash((function.weight, forms)), hash(buffers)


class Fold(Scalar):
    """`body` combined over a loop variable of its own."""

    def __init__(self, combine: ScalarFunction, axis: Axis, body: Scalar) -> None:
        self.combine, self.axis, self.body = combine, axis, body
        self.operands, self.dtype, self.axes = (body,), body.dtype, body.axes - {axis}
        self.weight = hash((combine.weight, axis.extent, body.weight[0])), body.weight[1]

    @property
    def is_dot(self) -> bool:
        """Whether each step can be one fused multiply-add."""
        is_sum = self.combine is fn.add and self.dtype.kind == "f"
        return is_sum and self.body.function is fn.multiply


def _in_order(x: Scalar) -> Scalar:
    """b - a for a - b, where that is canonical: their squares are then one expression."""
    if x.function is fn.subtract and x.operands[0].weight > x.operands[1].weight:
        return Apply(fn.subtract, x.operands[::-1], x.dtype)
    return x


def position(index: Index) -> Scalar:
    return Position(index) if index.terms else Scalar.literal(index.offset, INDEX)


def is_zero(index: Index) -> Scalar:
    if never_holds((index, ZERO)) or not index.terms:
        return Scalar.literal(index is ZERO, BOOL)
    return IsZero(index if index.terms[0][1] > 0 else index * -1)


def load(buffer: Any, index: Index) -> Scalar:
    if isinstance(buffer, Data) and not index.terms:
        return Literal(buffer if not buffer.array.shape else data(buffer.array.flat[index.offset]))
    return Load(buffer, index)


def reindex(roots: Sequence[Scalar], change: Callable[[Index], Index]) -> list[Scalar]:
    """The same expressions with every index changed, and pruned again."""
    done: dict[Scalar, Scalar] = {}
    for x in walk(roots):
        operands = tuple([done[operand] for operand in x.operands])
        if isinstance(x, Indexed):
            done[x] = x.at(change(x.index))
        elif operands == x.operands:
            done[x] = x
        elif isinstance(x, Fold):
            done[x] = Fold(x.combine, x.axis, operands[0])
        elif isinstance(x, Apply):
            done[x] = Scalar.apply(x.function, *operands, dtype=x.dtype)
    return [done[root] for root in roots]


def neutral(combine: ScalarFunction, dtype: np.dtype) -> Any:
    """The value that `combine` leaves any other unchanged by."""
    if combine in (fn.maximum, fn.minimum):
        low, high = (
            (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
        return low if combine is fn.maximum else high
    return int(combine is fn.bitwise_and)


def fold_all(combine: ScalarFunction, parts: Sequence[Scalar]) -> Scalar:
    """Combine in pairs, which is both accurate and short in depth."""
    while len(parts) > 1:
        pairs = [parts[k : k + 2] for k in range(0, len(parts), 2)]
        parts = [reduce(lambda a, b: Scalar.apply(combine, a, b), pair) for pair in pairs]
    return parts[0]


def signed_sum(terms: Sequence[Scalar]) -> Scalar:
    """A sum in a canonical order and sign, so that it shares its work with its own negation."""
    signed = sorted(map(without_sign, terms), key=lambda term: term[0].weight)
    flip = signed[0][1]
    parts = [term if sign == flip else Scalar.apply(fn.negative, term) for term, sign in signed]
    total = fold_all(fn.add, parts)
    return Scalar.apply(fn.negative, total) if flip else total


def walk(roots: Iterable[Scalar]) -> list[Scalar]:
    return postorder(roots, attrgetter("operands"))
