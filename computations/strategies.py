"""Delta strategies: how a derivative passes through each kind of producer.

A strategy states the linear map from each operand's delta to the result's. Forward mode pushes
terms through it and reverse mode pulls them through its transpose, so no rule is written twice.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from derivant.computations import build, collapsing, layout, terms
from derivant.computations.batching import batch
from derivant.computations.nodes import (
    Call,
    Custom,
    Gather,
    Map,
    Node,
    Reduction,
    Scatter,
    SolverRule,
    Sum,
    Tag,
    TangentRule,
)
from derivant.computations.singular import Hazards, nan_where
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, Formula, Masked
from derivant.expressions.index import (
    IndexMap,
    Shape,
    axes_read,
    identity,
    in_order,
    ravel,
    renumbering,
    substitute,
)


class Linear(Protocol):
    """A linear map on the leading dimensions of terms. `tail` is the shape of the others."""

    def push(self, delta: Terms, tail: Shape) -> Terms: ...
    def pull(self, delta: Terms, tail: Shape) -> Terms: ...


class Scaling(NamedTuple):
    factor: Node
    condition: Node | None = None

    def push(self, delta: Terms, tail: Shape) -> Terms:
        return terms.scale(delta, self.factor, self.condition)

    def pull(self, delta: Terms, tail: Shape) -> Terms:
        return self.push(delta, tail)


class Casting(NamedTuple):
    source: Any
    target: Any

    def push(self, delta: Terms, tail: Shape) -> Terms:
        return [term._replace(value=build.cast(term.value, self.target)) for term in delta]

    def pull(self, delta: Terms, tail: Shape) -> Terms:
        return Casting(self.target, self.source).push(delta, tail)


class Reading(NamedTuple):
    """A gather from `source` into `shape`."""

    index: IndexMap  # type: ignore[assignment]
    shape: Shape
    source: Shape

    def push(self, delta: Terms, tail: Shape) -> Terms:
        return collapsing.gather(delta, self.index, self.shape, self.source, tail)

    def pull(self, delta: Terms, tail: Shape) -> Terms:
        return terms.scatter(delta, self.index, self.shape)


class Transposed:
    def __init__(self, linear: Linear) -> None:
        self.push, self.pull = linear.pull, linear.push


def _reached(given: Node, direction: int) -> Node:
    """The rows of each column that a routine carries the `given` ones to."""
    axis, shape = given.ndim - 2, given.shape
    kept = [k for k in range(given.ndim) if k != axis]
    if not direction:
        return build.spread(build.total(given, [axis]), kept, shape)
    row = Formula(build.coordinate(identity(shape)[axis] * direction, shape))
    first = build.reduce(fn.minimum, fn.where(Formula(given), row, shape[axis]).expression, [axis])
    return (row >= Formula(build.spread(first, kept, shape))).expression


class AlongRows(NamedTuple):
    """A library routine on its last operand: dense along the rows, and structured elsewhere."""

    node: Call

    def push(self, delta: Terms, tail: Shape) -> Terms:
        def call(*operands: Node) -> Node:
            return Call(operands, self.node.routine, operands[-1].shape, self.node.dtype)

        return [self._apply(call, self.node.routine.direction, term, tail) for term in delta]

    def pull(self, delta: Terms, tail: Shape) -> Terms:
        assert self.node.routine.transposed is not None
        call, direction = self.node.routine.transposed, -self.node.routine.direction
        return [self._apply(call, direction, term, tail) for term in delta]

    def _apply(self, call: Callable[..., Node], direction: int, term: Term, tail: Shape) -> Term:
        rank, rows = self.node.ndim - 2, self.node.shape[-2]
        batch, rest = term.index[:rank], term.index[rank + 1 :]
        outer = in_order(axes_read(batch))
        inner = in_order(axes_read(rest).difference(outer))
        before, after = (tuple(axis.extent for axis in axes) for axes in (outer, inner))
        column = ravel([axis.index for axis in inner], after)
        places = (*[axis.index for axis in outer], term.index[rank], column)
        dense = build.scatter(term.masked_value, places, (*before, rows, math.prod(after)))
        mask = None
        if term.mask or (direction and not tail and term.value.size < dense.size):
            given = term.mask or build.full(term.domain, True, BOOL)
            mask = _reached(build.scatter(given, places, dense.shape), direction)
            mask = layout.reshape(mask, (*before, rows, *after))
        batch = substitute(batch, renumbering(outer))
        others = [
            build.gather(x, batch + identity(x.shape[rank:], len(outer)), before + x.shape[rank:])
            for x in self.node.operands[:-1]
        ]
        value = layout.reshape(call(*others, dense), (*before, rows, *after))
        rest = substitute(rest, renumbering(outer) | renumbering(inner, len(outer) + 1))
        return terms.moved(Term(value, (), mask), batch + identity((rows,), len(outer)) + rest)


class ByFormula:
    """The linear map that a tangent rule states as a graph, from `source` to `result`.

    It is applied by differentiating that graph.
    """

    def __init__(self, rule: TangentRule, node: Node, inputs: Sequence[Node], which: int) -> None:
        tangents = [build.zeros(x.shape, x.dtype) for x in inputs]
        self.source = tangents[which] = build.placeholder(inputs[which].shape, inputs[which].dtype)
        self.result = rule(node, inputs, tangents)


class EitherWay(NamedTuple):
    """A formula that is its own transpose, and is evaluated for each column."""

    formula: ByFormula

    def push(self, delta: Terms, tail: Shape) -> Terms:
        source, count = self.formula.source, math.prod(tail)
        columns = terms.assemble(terms.swap(delta, source.ndim), tail + source.shape, source.dtype)
        given: dict[Node, Node] = {source: layout.reshape(columns, (count, *source.shape))}
        (found,) = batch([self.formula.result], given, count)
        return terms.swap(terms.whole(layout.reshape(found, columns.shape)), len(tail))

    def pull(self, delta: Terms, tail: Shape) -> Terms:
        return self.push(delta, tail)


# A strategy gives the maps from the delta of operand k to that of the node, in order, or None
# where that operand has no effect. A producer with no strategy is constant.
type Maps = Sequence[Linear | ByFormula] | None
Strategy = Callable[[Any, int, Hazards], Maps]


def additive(node: Node, k: int, hazards: Hazards) -> Maps:
    """The producer is linear, so the delta passes through it."""
    match node:
        case Gather():
            return [Reading(node.index, node.shape, node.source.shape)]
        case Scatter():
            return [Transposed(Reading(node.index, node.source.shape, node.shape))]
        case Reduction():
            shape = node.source.shape
            kept = tuple(
                i for position, i in enumerate(identity(shape)) if position not in node.axes
            )
            return [Transposed(Reading(kept, shape, node.shape))]
    return []


def chain(node: Map, k: int, hazards: Hazards) -> Maps:
    """Elementwise: scale by the partial. For a product, that is the other factor."""
    operand = node.operands[k]
    if node.function is fn.cast:
        return [Casting(operand.dtype, node.dtype)]
    if node.function.partials is None:
        return None
    result = Formula(node)
    partial = node.function.partials(result, *map(Formula, node.operands))[k]
    if partial is None:
        return None
    condition = None
    if isinstance(partial, Masked):
        condition, partial = partial
    partial = result.lift(partial)
    if gate := hazards.gate(node, k, partial):
        partial = gate * partial
    if doubt := hazards.doubt(node):
        partial, condition = nan_where(doubt, result) * partial, condition and condition | doubt
    scaling = Scaling(partial.expression, None if condition is None else condition.expression)
    return [scaling] if operand.shape == node.shape else [Reading((), node.shape, ()), scaling]


def selecting(node: Reduction, k: int, hazards: Hazards) -> Maps:
    """A maximum or minimum is the mean of the entries that reach it."""
    summing = additive(node, k, hazards) or []
    if node.combine is fn.add:
        return summing
    kept = [position for position in range(node.source.ndim) if position not in node.axes]
    x, best = Formula(node.source), Formula(build.spread(node, kept, node.source.shape))
    wins = ~(x < best if node.combine is fn.maximum else x > best)
    share = 1 / Formula(build.total(wins.astype(node.dtype).expression, node.axes))
    if hazards.is_in_doubt(node):
        share = nan_where(fn.doubtful(share < 1), share) * share
    return [
        Scaling(node.literal(1, node.dtype), wins.expression),
        *summing,
        Scaling(share.expression),
    ]


def _by_rule(rule: TangentRule, node: Node, inputs: Sequence[Node], k: int) -> Maps:
    """A rule may have infinite factors anywhere, so it lies between two marks."""
    before, after = (fn.moving(Formula(x), Formula(x)).expression for x in (inputs[k], node))
    return [Scaling(before), ByFormula(rule, node, inputs, k), Scaling(after)]


def library(node: Call, k: int, hazards: Hazards) -> Maps:
    """A routine is linear in its last operand, or states its tangent as a formula."""
    if node.routine.transposed and k == len(node.operands) - 1:
        return [AlongRows(node)]
    return node.routine.tangent and _by_rule(node.routine.tangent, node, node.operands, k)


def custom(node: Custom, k: int, hazards: Hazards) -> Maps:
    rule, inputs = node.rule, node.operands[1:]
    if k and isinstance(rule, SolverRule):
        formula = ByFormula(rule, node, inputs, k - 1)
        return [EitherWay(formula) if rule.is_symmetric and k == len(inputs) else formula]
    return _by_rule(rule, node, inputs, k - 1) if k else None


STRATEGIES: dict[type, Strategy] = {
    Gather: additive,
    Scatter: additive,
    Sum: additive,
    Tag: additive,
    Map: chain,
    Reduction: selecting,
    Call: library,
    Custom: custom,
}
