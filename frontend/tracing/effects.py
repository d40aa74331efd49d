"""Side effects happen while tracing. If they can change a result, every call must trace."""

from collections.abc import Callable, Sequence
from typing import Any

from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError
from derivant.tracing import guards, returned
from derivant.tracing.guards import Guard
from derivant.tracing.stand_ins import Tracer
from derivant.tracing.tallies import CLOCK, Looked
from derivant.tracing.trace import Apart

# Runs the function in a trace, and gives the graph that it made over inputs of fixed names.
Rerun = Callable[[Tracer], Sequence[Node]]


def _repeats(trace: Tracer, hidden: set, graph: Sequence[Node], rerun: Rerun) -> bool:
    """Whether a run whose writes are dropped gives the graph again, without the `hidden` places."""
    again = Tracer(trace.concessions, hidden)
    try:
        second = rerun(again)
    except Exception, Looked, Apart:
        return False
    if leaked := returned.variables(second) - returned.variables(graph):
        nodes = returned.walk_with_loops(second)
        uses = returned.dependents(nodes, leaked) - leaked
        raise _keeps_traced_state(next((x.line for x in nodes if x in uses), None))
    return list(second) == list(graph) and not again.tally.is_used


def _keeps_traced_state(line: Any) -> DerivantError:
    return DerivantError(
        "The result depends on a traced value that an earlier call stored.",
        "Pass that value as an argument, and return its new value.",
        line,
    )


def settle(trace: Tracer, graph: Callable[[], Sequence[Node]], rerun: Rerun) -> list[Guard]:
    """Commit the writes of a trace, and give the guards of its graph.

    A function that changes something it has read may only be counting its calls. If a second run
    with the counters hidden gives the same graph, the trace is reused. Otherwise every call traces.
    """
    changes = [change for mirror in trace.mirrors for change in mirror.changes()]
    hidden: set = {change.place for change in changes if change.is_count}
    hidden |= {CLOCK} if trace.reads_the_clock else set()
    found = [guard for mirror in trace.mirrors for guard in mirror.guards(hidden)]
    stores = [change for change in changes if change.is_traced]
    others = [change for change in changes if not (change.is_count or change.is_traced)]
    trace.commit()
    try:
        must_ask = stores or (hidden and not others and not trace.path.doubt)
        repeats = must_ask and _repeats(trace, hidden, graph(), rerun)
        if stores and not repeats:
            # The counters or the stored tensors changed the graph. Hide only the latter to tell.
            counted = {change.place for change in stores if change.is_count}
            if hidden == counted or not _repeats(trace, counted, graph(), rerun):
                raise _keeps_traced_state(None)
    finally:
        trace.withdraw_tensors()
    if hidden and must_ask and not repeats and trace.written_once:
        raise trace.written_once
    if others or (hidden and not repeats):
        names = [f"changes {change.name}" for change in others or changes]
        trace.path.distrust(
            f"it {names[0]}, which it also reads" if names else "it reads the clock"
        )
    distinct = {(g.condition, *map(id, g.values)): g for g in found + trace.guards}
    return guards.joined(list(distinct.values())) + trace.watching()
