"""A graph as a textbook would state it: what is computed, without the method.

A solver's result becomes the equation that it solves, a loop shows its body, and the entries of a
small determinant are a determinant again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from derivant.computations import build, delta, layout, linear_algebra, terms
from derivant.computations.checkpoints import dependents
from derivant.computations.nodes import (
    UNBOUNDED,
    Call,
    Custom,
    Gather,
    Node,
    Part,
    Reduction,
    Scan,
    SolverRule,
    walk,
)
from derivant.computations.sparse_solves import SparseSolve
from derivant.computations.stopping import goes_on
from derivant.display import stand_in_routines as routines
from derivant.display.stand_in_routines import opaque
from derivant.expressions import functions as fn
from derivant.expressions import tables
from derivant.expressions.formula import BOOL, INDEX, Formula
from derivant.expressions.index import axes_of, fixed
from derivant.expressions.interning import postorder
from derivant.solvers.equation import Equation
from derivant.solvers.ode.sensitivities import Sensitive, Trajectory
from derivant.solvers.quadrature import Integral
from derivant.tensor import Tensor

# The most operations in a condition that is written after `while`. A longer one gets a name.
_LONGEST_CONDITION = 8

# The nodes that a node is restated in, and a function from their restatements to its own.
type Restatement = tuple[Sequence[Node], Callable[..., Node]]


def restated(roots: Sequence[Node], given: Mapping[Node, Node] = {}) -> list[Node]:
    """`given` has nodes that are restated already."""
    given = {**_shifts(roots), **given}
    done, plans = dict(given), dict[Node, Restatement]()

    def sources(node: Node) -> Sequence[Node]:
        return () if node in given else plans.setdefault(node, _plan(node))[0]

    order = [node for node in postorder(roots, sources) if node not in given]
    for node in order:
        operands = [done[x] for x in plans[node][0]]
        if isinstance(node, Scan):
            parts = [x for x in order if isinstance(x, Part) and x.scan is node]
            done |= _loop(node, operands, parts) | {node: node}
        elif node not in done:
            done[node] = plans[node][1](*operands)
    return [done[root] for root in roots]


def _plan(node: Node) -> Restatement:
    if node.function is goes_on:
        return node.operands, lambda flag: flag
    if isinstance(node, Custom):
        return _definition(node)
    if isinstance(node, Call) and isinstance(node.routine, SparseSolve) and node.ndim == 2:
        return node.operands, partial(_sparse_solution, node.routine)
    return (
        _verdict(node)
        or _determinant(node)
        or (node.operands, lambda *operands: build.rebuild(node, operands))
    )


def _bound(like: Node) -> Node:
    return build.placeholder(like.shape, like.dtype)


def _definition(node: Custom) -> Restatement:
    """The result of a solver by what defines it."""
    rule: Any = node.rule.rule if isinstance(node.rule, SolverRule) else node.rule

    def solution(*values: Node) -> Node:
        given = dict(zip(rule.parameters, values)) | {rule.unknown: (x := _bound(node))}
        return opaque(routines.SOLUTION, [x, *restated([rule.residual], given)], node)

    def integral(low: Node, high: Node, *values: Node) -> Node:
        given = dict(zip(rule.parameters, values)) | {rule.x: (x := _bound(rule.x))}
        (integrand,) = restated([rule.integrand], given)
        return opaque(routines.INTEGRAL, [x, integrand, low, high], node)

    if isinstance(rule, Equation):
        return node.operands[1:], solution
    if isinstance(rule, Integral):
        return (*node.operands[1:3], *node.operands[5:]), integral
    if isinstance(rule, Sensitive) and (path := rule.trajectory) and _is_statable(rule):
        return node.operands[1:], partial(_evolution, node, path, rule.order)
    return node.operands[:1], lambda value: value


def _sparse_solution(routine: SparseSolve, values: Node, columns: Node) -> Node:
    """With the matrix put together again, term by term, from its stored entries."""
    parts, shape = [], (columns.shape[0],) * 2
    for term in terms.terms_of(values):
        axes = axes_of(term.domain)
        slots = np.broadcast_to(tables.evaluate(term.index[0], axes), term.domain)
        index = tuple(tables.tabulate(own[slots], axes) for own in (routine.rows, routine.columns))
        parts.append(build.scatter(term.masked_value, index, shape))
    matrix = build.add_all(parts)
    if routine.is_transposed:
        return Call((matrix, columns), routines.TRANSPOSED_SOLVE, columns.shape, columns.dtype)
    return linear_algebra.solve(matrix, columns)


def _is_statable(rule: Sensitive) -> bool:
    """Whether it is the solution of an ODE, or its first derivative at times that stay fixed."""
    assert rule.trajectory is not None
    system, start, _, times = rule.trajectory
    return rule.order == 0 or (rule.order == 1 and system.placeholder not in walk([start, times]))


def _evolution(node: Node, path: Trajectory, order: int, parameters: Node) -> Node:
    """The vector of `Problem.at_times`, or its derivative by the sensitivity equation."""
    system, start, initial, times = path
    t, y, p = _bound(start), _bound(initial), system.placeholder
    states, initials, rates = [y], [initial], [system.rate(Tensor(t), Tensor(y)).node]
    if order:
        by_state, by_parameters = map(Tensor, delta.jacobians(rates[0], [y, p]))
        initials += delta.jacobians(initial, [p])
        states.append(_bound(initials[1]))
        rates.append((by_state @ Tensor(states[1]) + by_parameters).node)
    operands = restated([t, start, times, *states, *initials, *rates], {p: parameters})
    system_of_rates = Call(tuple(operands), routines.EVOLUTION, (), BOOL)
    shape = (*times.shape, *states[-1].shape)
    rows: Node = Call((system_of_rates,), routines.outcome(order), shape, y.dtype)
    rows = layout.transpose(rows, (2, 0, 1)) if order else rows
    flat = layout.reshape(rows, (*node.shape[:-1], node.shape[-1] - 2))
    # Before the rows come the status, which is 0 on success, and the number of steps.
    steps = build.zeros((), y.dtype) if order else build.placeholder((), y.dtype, "steps")
    counts = layout.stack([build.zeros((), y.dtype), steps], 0)
    return layout.concatenate(
        [layout.broadcast_to(counts, (*flat.shape[:-1], 2)), flat], flat.ndim - 1
    )


def _shifts(roots: Sequence[Node]) -> dict[Node, Node]:
    """0 for each number that was taken from an exponent only to keep a sum of exponentials finite.

    That is their maximum where it is finite, held constant.
    """
    found = {}
    for exponent in [node.operands[0] for node in walk(roots) if node.function is fn.exp]:
        while exponent.function is fn.subtract:
            exponent, shift = exponent.operands
            shift = shift.source if isinstance(shift, Gather) else shift
            inside = walk([shift], lambda x: isinstance(x, Reduction))
            is_peak = [x.combine for x in inside if isinstance(x, Reduction)] == [fn.maximum]
            if is_peak and {fn.stop_gradient, fn.where} <= {x.function for x in inside}:
                found[shift] = build.zeros(shift.shape, shift.dtype)
    return found


def _verdict(node: Node) -> Restatement | None:
    """A 0 or a 1 that is NaN if a solver has failed, as that number."""
    if node.function is not fn.where:
        return None
    numbers = [x.number for x in node.operands[1:] if x.number == x.number]
    if numbers in ([0], [1]) and any(map(_stops_by_itself, walk(node.operands[:1]))):
        return (), lambda: build.full(node.shape, numbers[0], node.dtype)
    return None


def _stops_by_itself(node: Node) -> bool:
    return isinstance(node, Scan) and node.length == UNBOUNDED


def _determinant(node: Node) -> Restatement | None:
    """A determinant, its logarithm or its cofactors, however the graph spells them."""
    if isinstance(node, Call) and node.routine.name == "cofactors":
        return node.operands, _cofactors
    if isinstance(node, Gather) and isinstance(both := node.source, Call):
        is_logarithm = both.routine.name == "slogdet" and node.index == (fixed(1),)
        return (both.operands, _log_size) if is_logarithm and not node.shape else None
    if node.function not in (fn.subtract, fn.multiply):
        return None
    # Small ones are products of the matrix's entries, or determinants of its minors.
    entries = [x for part in node.operands for x in part.operands if isinstance(x, Gather)]
    source = entries[-1].source if entries else node
    if source is node or source.ndim < 2 or source.shape[-1] != source.shape[-2]:
        return None
    for matrix in (source, layout.matrix_transpose(source)):
        if matrix.shape[-1] == 2 and node is linear_algebra.determinant(matrix):
            return [matrix], _size
        if node.shape == matrix.shape and node is linear_algebra.cofactors(matrix):
            return [matrix], _cofactors
    return None


def _size(matrix: Node) -> Node:
    if matrix.shape[-1] != 2:
        return linear_algebra.determinant(matrix)
    return Call((matrix,), routines.DETERMINANT, matrix.shape[:-2], matrix.dtype)


def _log_size(matrix: Node) -> Node:
    return fn.log(abs(Formula(_size(matrix)))).expression


def _cofactors(matrix: Node) -> Node:
    size = build.spread(_size(matrix), range(matrix.ndim - 2), matrix.shape)
    return build.apply(fn.multiply, size, layout.matrix_transpose(linear_algebra.inverse(matrix)))


def _loop(node: Scan, operands: Sequence[Node], parts: Sequence[Part]) -> dict[Node, Node]:
    """Each of the `parts`, from a loop that has only the carries that they need."""
    body, counter = node.body, build.placeholder((), INDEX)
    count, rows_end = body.carries, body.carries + body.sequences
    carries = [*map(_bound, body.inputs[:count])]
    rows = [
        opaque(routines.ROW, [sequence, counter], row)
        for sequence, row in zip(operands[count:], body.inputs[count:rows_end])
    ]
    given: dict[Node, Node] = dict(zip(body.inputs, [*carries, *rows, *operands[rows_end:]]))
    always = Node.literal(True, BOOL)
    marks = [x for x in walk(body.outputs) if x.function is goes_on]
    condition = always
    if len(marks) == 1 and not marks[0].shape:
        condition, given[marks[0]] = restated(marks, given)[0], always
    elif marks:  # the members of a batch stop one by one
        flags = [build.total(x, range(x.ndim)) for x in restated(marks, given)]
        condition = build.add_all(flags)
    outputs = restated(body.outputs, given)
    condition = _spelled_out(condition, carries, operands, outputs)

    def read(node: Node) -> list[Node]:
        return [outputs[carries.index(node)]] if node in carries else list(node.operands)

    stacked = [x.position for x in parts if x.position >= count]
    wanted = [carries[x.position] for x in parts if x.position < count]
    needed = set(postorder([condition, *wanted, *[outputs[k] for k in stacked]], read))
    kept = [k for k in range(count) if carries[k] in needed]
    length = None if _stops_by_itself(node) else node.length
    loop = Call(
        (
            counter,
            condition,
            *[group[k] for group in (carries, operands, outputs) for k in kept],
            *[outputs[k] for k in stacked],
        ),
        routines.repetition(len(kept), length, node.reverse),
        (),
        BOOL,
    )
    places = kept + stacked
    return {x: opaque(routines.outcome(places.index(x.position)), [loop], x) for x in parts}


def _spelled_out(
    flag: Node, carries: list[Node], starts: Sequence[Node], updates: Sequence[Node]
) -> Node:
    """The test whose result the carry `flag` holds, if that is short and reads only carries."""
    if flag not in carries:
        return flag
    k = carries.index(flag)
    fresh = {
        new: _bound(new)
        for new in updates[: len(carries)]
        if new.operands and new is not updates[k]
    }
    (test,) = build.rewrite([updates[k]], replaced=fresh)
    if not set(carries).isdisjoint(order := walk([test])):
        return flag
    moving = dependents(order, fresh.values())
    is_short = len(moving) <= _LONGEST_CONDITION and all(
        x.function or not x.operands or (isinstance(x, Gather | Reduction) and not x.shape)
        for x in moving
    )

    def at(values: Sequence[Node]) -> Node:
        pairs = zip(updates[: len(carries)], values)
        return build.rewrite([test], replaced={fresh[x]: y for x, y in pairs if x in fresh})[0]

    return at(carries) if is_short and at(starts) is starts[k] else flag
