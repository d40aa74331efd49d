"""Leaving in a loop only its recurrence. The rest runs before or after, for all steps at once."""

from collections import Counter
from collections.abc import Sequence

from derivant.computations import build, terms
from derivant.computations.batching import batch
from derivant.computations.checkpoints import (
    BUDGET_BYTES,
    dependents,
    is_costly,
    is_pick,
    total_bytes,
    unstored,
)
from derivant.computations.loops import Loop
from derivant.computations.nodes import Coordinate, Gather, Node, Scan, Sum, walk
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import identity
from derivant.optimize.planes import close_planar

_ASSOCIATIVE = (fn.add, fn.bitwise_or, fn.maximum, fn.minimum)
_MAX_STORED_RANGE = 2**20


class _Step:
    """What is known about the nodes of one step."""

    def __init__(self, loop: Loop, stacked: Sequence[Node]) -> None:
        self.loop = loop
        self.roots = [*loop.updates.values(), *stacked]
        self.order = walk(self.roots)
        self.carried = dependents(self.order, loop.starts)
        self.varying = dependents(self.order, [*loop.starts, *loop.stacks])
        self.unstored = unstored(self.order)

    def work(self, root: Node, known: set[Node]) -> list[Node]:
        """What each step computes for `root`, beyond the `known` nodes."""

        def is_given(node: Node) -> bool:
            return node in known or node not in self.varying

        return [node for node in walk([root], is_given) if not is_given(node)]

    def fits(self, nodes: Sequence[Node]) -> bool:
        """Whether each can be computed for all steps at once."""
        stored = [x for x in nodes if x not in self.unstored and x not in self.loop.stacks]
        largest = max([total_bytes([node]) for node in stored], default=0)
        nested = any(isinstance(node, Scan) for node in nodes)
        return not nested and largest * self.loop.length <= BUDGET_BYTES // 4


def hoist(loop: Loop, stacked: Sequence[Node]) -> list[Node]:
    """Compute before the loop what is costly and depends on no carry. Returns the new `stacked`."""
    step = _Step(loop, stacked)
    free = step.varying - step.carried - step.unstored
    movable = {x for x in free if is_costly(x) and step.fits(step.work(x, set()))}
    moved = [node for node in walk(step.roots, movable.__contains__) if node in movable]
    while total_bytes(moved) * loop.length > BUDGET_BYTES:
        moved.pop()
    rows = map(loop.row, batch(moved, loop.stacks, loop.length))
    return loop.substitute(dict(zip(moved, rows)), stacked)


def count_steps(loop: Loop, stacked: Sequence[Node]) -> list[Node]:
    """The rows of a long range come from a counter, so that it is never stored."""
    counters = {}
    for row, stack in loop.stacks.items():
        is_range = isinstance(stack, Coordinate) and stack.index == identity((loop.length,))
        if is_range and stack.ndim == 1 and loop.length > _MAX_STORED_RANGE:
            first, stride = (loop.length - 1, -1) if loop.reverse else (0, 1)
            counter = counters[row] = loop.carry(row.literal(first, row.dtype))
            loop.updates[counter] = build.apply(fn.add, counter, row.literal(stride, row.dtype))
    return loop.substitute(counters, stacked)


def _accumulators(step: _Step) -> dict[Node, tuple[ScalarFunction, Node]]:
    """The carries that only collect something from each step: how, and what."""
    readers = Counter(step.roots + [x for node in step.order for x in node.operands])
    found = {}
    for carry, update in step.loop.updates.items():
        if readers[carry] == 1 and readers[update] == 1 and carry in update.operands:
            others = [x for x in update.operands if x is not carry]
            if isinstance(update, Sum):
                found[carry] = fn.add, build.add_all(others)
            elif update.function is fn.subtract and update.operands[0] is carry:
                found[carry] = fn.add, build.apply(fn.negative, others[0])
            elif update.function in _ASSOCIATIVE:
                found[carry] = update.function, others[0]
    return {
        carry: (combine, build.spread(x, range(x.ndim), carry.shape))
        for carry, (combine, x) in found.items()
        if combine is not fn.bitwise_or or carry.dtype.kind == "b"
    }


def _over_steps(combine: ScalarFunction, stack: Node) -> Node:
    """A sum goes inside each term, so that outer products become one contraction."""
    if combine in (fn.maximum, fn.minimum):
        return build.reduce(combine, stack, [0])
    summed = terms.scatter(terms.terms_of(stack), identity(stack.shape)[1:], stack.shape)
    return terms.assemble(summed, stack.shape[1:], stack.dtype)


def close_lean(loop: Loop, finals: Sequence[Node], stacked: Sequence[Node]) -> list[Node]:
    """As `Loop.close`, but costly results that no later step reads are computed after the loop."""
    totals = _accumulators(_Step(loop, stacked))
    step = _Step(loop, [*stacked, *[increment for _, increment in totals.values()]])
    recurrence = [update for carry, update in loop.updates.items() if carry not in totals]
    storable = {x for x in walk(recurrence) if x not in step.unstored and not isinstance(x, Scan)}
    known = storable.union(loop.starts, filter(is_pick, step.order)) & step.carried
    taken: dict[Node, None] = {}  # what the loop stacks for the work after it

    def sinks(result: Node, is_inexact: bool = False) -> bool:
        work = step.work(result, known)
        reads = [x for x in walk([result], known.__contains__) if x in known]
        factored = any(x in step.unstored and not isinstance(x, Gather) for x in work)
        gains = is_inexact or factored or not reads or any(map(is_costly, work))
        room = total_bytes({*taken, *reads}) * loop.length <= BUDGET_BYTES
        if gains and room and step.fits(work):
            taken.update(dict.fromkeys(reads))
            return True
        return False

    late_rows = [y for y in dict.fromkeys(stacked) if sinks(y)]
    # A long running sum of float32 loses digits that a sum in blocks keeps.
    late_totals = [x for x in finals if x in totals and sinks(totals[x][1], x.dtype == "f4")]
    own_finals = [x for x in finals if x not in late_totals]
    own_rows = [*[y for y in stacked if y not in late_rows], *taken]
    starts = dict(loop.starts)
    closed = close_planar(loop, own_finals, own_rows)
    final, stack = dict(zip(own_finals, closed)), dict(zip(own_rows, closed[len(own_finals) :]))
    late = late_rows + [totals[carry][1] for carry in late_totals]
    stack.update(zip(late, batch(late, loop.stacks | {x: stack[x] for x in taken}, loop.length)))
    for carry in late_totals:
        combine, increment = totals[carry]
        collected = _over_steps(combine, stack[increment])
        final[carry] = build.apply(combine, starts[carry], collected)
    return [final[carry] for carry in finals] + [stack[y] for y in stacked]
