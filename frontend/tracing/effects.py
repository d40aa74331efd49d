"""Side effects happen once, while tracing. They must not change the result, nor spoil the guards."""

from collections.abc import Callable, Sequence

from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor
from derivant.tracing import graphs, guards
from derivant.tracing.guards import Guard
from derivant.tracing.trace import Trace


def _require_same(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    old, new = (graphs.fingerprint([y.node for y in outputs]) for outputs in (first, second))
    if old.keys() != new.keys():
        lines = [line for mark, line in (old | new).items() if (mark in old) != (mark in new)]
        raise DerivantError(
            "Two runs of the function on the same arguments differ: the result depends on state "
            "that the function changes, on the clock or on a random draw.",
            "Pass that value as an argument, and return its new value if it has one.",
            next(filter(None, lines), None),
        )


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
            found += again.conditions(is_committed=False)
            objects = {id(value): value for value, _ in trace.exposed + again.exposed}
            exposed = [*map(guards.of_state, objects.values())]
    finally:
        trace.withdraw_tensors()
    distinct = {(guard.condition, *map(id, guard.values)): guard for guard in found}
    return [*distinct.values(), *exposed]
