"""Side effects happen once, while tracing. They may neither change a result nor spoil a guard."""

from collections.abc import Callable, Sequence
from typing import Any

from derivant.computations.nodes import Constant, Gather, Node, Scatter
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor
from derivant.tracing import guards, returned
from derivant.tracing.guards import Guard
from derivant.tracing.trace import Trace

_CALLS_AHEAD = 10**5


def _mark(node: Node) -> Any:
    """What two runs of a pure function, on variables of their own, agree on."""
    if isinstance(node, Gather | Scatter) and len(node.operands) == 1:
        return node.index, node.shape
    return node if isinstance(node, Constant) else (type(node), node.function, node.shape)


def _require_same(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    old, new = (returned.walk_with_loops([y.node for y in outputs]) for outputs in (first, second))
    marks, earlier = set(map(_mark, old)), set(old)
    leaked = returned.variables(y.node for y in first)
    changed = {x for x in new if _mark(x) not in marks or x in leaked}
    if changed or not marks.issubset(map(_mark, new)):
        for node in new:  # what the first run computed from them is as foreign
            if node in earlier and not changed.isdisjoint(node.operands):
                changed.add(node)
        uses = [x for x in new if x not in earlier and not changed.isdisjoint(x.operands)]
        raise DerivantError(
            "Two runs of the function on the same arguments differ: the result depends on state "
            "that the function changes, on the clock or on a random draw.",
            "Pass that value as an argument, and return its new value if it has one.",
            uses[0].line if uses else None,
        )


def _look_ahead(trace: Trace, body: Callable[[], list[Tensor]], outputs: list[Tensor]) -> None:
    """Require the same graph with the counters as they would stand many calls later."""
    later = {place: now + _CALLS_AHEAD * step for place, (now, step) in trace.counters().items()}
    if not later:
        return
    try:
        outputs_then = Trace(trace.lifts_arrays, later).run(body)
    except Exception:  # such as a limit on the number of calls
        return
    _require_same(outputs, outputs_then)


def settle(trace: Trace, body: Callable[[], list[Tensor]], outputs: list[Tensor]) -> list[Guard]:
    """Commit the writes of the trace that ran `body`, and give the guards of its graph.

    A function that changed something it had read is traced once more, and those writes are dropped.
    With a counter, a log or a cache the graph is the same again; if not, it cannot be compiled.
    """
    found = trace.conditions(is_committed=True)
    exposed = [guard for _, guard in trace.exposed]
    is_suspect = trace.may_be_impure()
    trace.commit()
    try:
        if is_suspect:
            again = Trace(trace.lifts_arrays)
            _require_same(outputs, again.run(body))
            _look_ahead(again, body, outputs)
            found += again.conditions(is_committed=False)
            objects = {id(value): value for value, _ in trace.exposed + again.exposed}
            exposed = [*map(guards.of_state, objects.values())]
    finally:
        trace.withdraw_tensors()
    distinct = {(guard.condition, *map(id, guard.values)): guard for guard in found}
    standing = [g for g in distinct.values() if not is_suspect or guards.checker([g])()]
    return guards.joined(standing) + exposed
