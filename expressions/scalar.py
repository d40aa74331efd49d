"""Scalar expression trees: what a kernel computes at one point of its loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from derivant.expressions import functions as fn
from derivant.expressions.algebra import prune, without_sign
from derivant.expressions.formula import INDEX, Expression, Formula, ScalarFunction
from derivant.expressions.index import Axis, Index
from derivant.expressions.interning import Data, data, postorder


class Scalar(Expression):
    operands: tuple[Scalar, ...]
    # The loop variables that it depends on.
    axes: frozenset[Axis] = frozenset()
    # A hash of its structure alone, which orders the operands of commutative functions.
    weight: int

    @staticmethod
    def literal(value: Any, dtype: np.dtype) -> Scalar:
        return Literal(data(np.asarray(value).astype(dtype)))

    @staticmethod
    def apply(function: ScalarFunction, *operands: Any, dtype: np.dtype | None = None) -> Scalar:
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
        self.dtype, self.number, self.weight = value.array.dtype, value.array.item(), value.weight


class Position(Scalar):
    """The value of an index."""

    def __init__(self, index: Index) -> None:
        self.index, self.dtype, self.axes, self.weight = index, INDEX, index.axes, index.weight


class Load(Scalar):
    def __init__(self, buffer: Any, index: Index) -> None:
        self.buffer, self.index = buffer, index
        self.dtype, self.axes = buffer.dtype, index.axes
        self.weight = hash((buffer.weight, index.weight))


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
        self.weight = hash((function.weight, *[operand.weight for operand in operands]))


class Fold(Scalar):
    """`body` combined over a loop variable of its own."""

    def __init__(self, combine: ScalarFunction, axis: Axis, body: Scalar) -> None:
        self.combine, self.axis, self.body = combine, axis, body
        self.operands, self.dtype, self.axes = (body,), body.dtype, body.axes - {axis}
        self.weight = hash((combine.weight, axis.extent, body.weight))


def position(index: Index) -> Scalar:
    return Position(index) if index.terms else Scalar.literal(index.offset, INDEX)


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
    return postorder(roots, lambda scalar: scalar.operands)
