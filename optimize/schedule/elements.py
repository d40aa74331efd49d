"""One element of a node, as a scalar expression of elements of its operands."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from derivant.computations.build import for_dtype
from derivant.computations.nodes import Coordinate, Gather, Map, Node, Reduction, Sum
from derivant.computations.terms import Term
from derivant.expressions import functions as fn
from derivant.expressions.equations import System, invert, never_holds
from derivant.expressions.formula import BOOL
from derivant.expressions.index import Axis, Index, IndexMap, axes_read, compose, fixed
from derivant.expressions.scalar import Fold, Scalar, fold_all, is_zero, position, signed_sum
from derivant.optimize.schedule.assembly import Assembly, TileSum, short_axes
from derivant.optimize.schedule.planning import Planner, accumulator_dtype

# The loops around an element, outermost first.
Scope = tuple[Axis, ...]
# Puts an index in terms of buffers, once it is known where its run-time sources are stored.
Resolve = Callable[[Index], Index]

_FIRST_FOLD_POSITION = 100


class Read(NamedTuple):
    node: Node
    point: IndexMap
    scope: Scope


class Element(NamedTuple):
    reads: Sequence[Read]
    combine: Callable[[list[Scalar], Resolve], Scalar]


def enclosing(point: IndexMap, scope: Scope) -> Scope:
    """The loops that an element stays inside when it is moved as far out as it can go."""
    axes = axes_read(point) if scope else ()
    while scope and scope[-1] not in axes:
        scope = scope[:-1]
    return scope


def live_formulas(node: Assembly, point: IndexMap) -> list[tuple[Term, System]]:
    """The pieces that may hold the element, each with where and when it does."""
    systems = [invert(term.index, term.domain, point) for term in node.formulas]
    return [
        (term, system)
        for term, system in zip(node.formulas, systems)
        if system and not any(map(never_holds, system.equations))
    ]


def _assembled(node: Assembly, point: IndexMap, scope: Scope) -> Element:
    live = live_formulas(node, point)

    def choose(values: list[Scalar], resolve: Resolve) -> Scalar:
        result = Scalar.literal(0, node.dtype)
        for count, (value, (_, system)) in enumerate(zip(values, live)):
            tests = [is_zero(resolve(a - b)) for a, b in system.equations if count or node.cleared]
            holds = fold_all(fn.bitwise_and, tests or [Scalar.literal(True, BOOL)])
            result = Scalar.apply(fn.where, holds, value, result)
        return result

    return Element([Read(term.value, system.unknowns, scope) for term, system in live], choose)


def _reduced(node: Reduction, point: IndexMap, scope: Scope, planner: Planner) -> Element:
    extents = tuple(node.source.shape[k] for k in node.axes)
    short = [node.axes[axis.position] for axis in short_axes(extents)]
    kept = [k for k in range(node.source.ndim) if k not in node.axes]
    places = [dict(zip(kept, point))]
    loops: list[Axis] = []
    order = planner.estimates.memory_order(node.source)
    if isinstance(node, TileSum):  # Its innermost loop holds nothing but multiply-adds.
        short, order = [], sorted(order, key=node.source.shape.__getitem__)
    for k in order:
        if k in node.axes and k not in short:
            loops.append(Axis(_FIRST_FOLD_POSITION + len(scope) + len(loops), node.source.shape[k]))
            places[0][k] = loops[-1].index
    for k in short:
        places = [place | {k: fixed(i)} for place in places for i in range(node.source.shape[k])]

    def fold(values: list[Scalar], _: Resolve) -> Scalar:
        body = fold_all(node.combine, values)
        if loops:
            body = Scalar.apply(fn.cast, body, dtype=accumulator_dtype(node, planner.target))
        folded = reduce(lambda body, axis: Fold(node.combine, axis, body), loops[::-1], body)
        return Scalar.apply(fn.cast, folded, dtype=node.dtype)

    points = [tuple(place[k] for k in range(node.source.ndim)) for place in places]
    return Element([Read(node.source, own, (*scope, *loops)) for own in points], fold)


def element(node: Node, point: IndexMap, scope: Scope, planner: Planner) -> Element:
    match node:
        case Gather():
            inner = compose(node.index, node.shape, point)
            return Element([Read(node.source, inner, scope)], lambda values, _: values[0])
        case Coordinate():
            (index,) = compose(node.index, node.shape, point)
            return Element([], lambda _, resolve: position(resolve(index)))
        case Reduction():
            return _reduced(node, point, scope, planner)
        case Assembly():
            return _assembled(node, point, scope)
    reads = [Read(x, point, scope) if x.shape else Read(x, (), ()) for x in node.operands]
    if isinstance(node, Map):
        function, dtype = node.function, node.dtype
        return Element(reads, lambda values, _: Scalar.apply(function, *values, dtype=dtype))
    if isinstance(node, Sum) and node.dtype != BOOL:
        return Element(reads, lambda values, _: signed_sum(values))
    return Element(reads, lambda values, _: fold_all(for_dtype(fn.add, node.dtype), values))
