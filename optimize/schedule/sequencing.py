"""Putting kernels, library calls and loops in order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count

import numpy as np

from derivant.computations import build
from derivant.computations.nodes import (
    UNBOUNDED,
    Call,
    Constant,
    Gather,
    Node,
    Part,
    Scan,
    Scatter,
    Tag,
    Variable,
    visiting,
)
from derivant.computations.stopping import is_running, while_running
from derivant.expressions.equations import invert
from derivant.expressions.formula import BOOL, INDEX, Formula
from derivant.expressions.index import (
    ZERO,
    Index,
    axes_of,
    compose,
    fixed,
    identity,
    lookup,
    ravel,
    strides_of,
)
from derivant.expressions.interning import postorder
from derivant.optimize.schedule.assembly import Tiles, unrolling_for
from derivant.optimize.schedule.cpu.cpu_plans import CpuPlanner
from derivant.optimize.schedule.fusion import Fusion
from derivant.optimize.schedule.gpu.gpu_plans import GpuFusion, GpuPlanner
from derivant.optimize.schedule.groups import onward
from derivant.optimize.schedule.kernel import Buffer, BufferView, HostCall, Location, Repeat, Step
from derivant.optimize.schedule.patches import patches_of, patching, with_direct_reads
from derivant.optimize.schedule.planning import Planner
from derivant.optimize.schedule.target import Target

# Inside a loop, launching tasks anew at every step must pay for more.
_LOOP_CAUTION = 4
_MIN_ALTERNATING = 2**11


@dataclass
class Context:
    target: Target
    # The bytes of the inputs and results, against which intermediates are measured.
    traffic_bytes: int
    # How many times as large one may be.
    headroom: float
    numbers: Iterator[int] = field(default_factory=count)

    def buffer(self, size: int, dtype: np.dtype) -> Buffer:
        return Buffer(size, dtype, next(self.numbers))


def _copy(node: Node) -> Node:
    return Tag((node,), object())


def _suits_blas(flat: Index, node: Node) -> bool:
    """Whether the last two axes are rows and columns of a matrix that does not overlap itself."""
    steps = sorted(
        (flat.stride(a) or 0, a.extent) for a in axes_of(node.shape)[-2:] if a.extent > 1
    )
    return len(steps) < 2 or (steps[0][0] == 1 and steps[1][0] >= steps[0][1])


def _viewed(node: Node, given: Mapping[Node, Location]) -> tuple[Node, Index]:
    """The node to store so that `node` is a strided view of it, and that view's flat index."""
    base, point = node, identity(node.shape)
    best = base, ravel(point, base.shape)
    while True:
        if isinstance(base, Gather):
            point, base = compose(base.index, base.shape, point), base.source
        elif isinstance(base, Scatter) and base.size == base.source.size:
            system = invert(base.index, base.source.shape, point)
            if system is None or system.equations:
                break
            base, point = base.source, system.unknowns
        else:
            break
        flat = ravel(point, base.shape)
        is_cheap = base.size <= node.size or isinstance(base, Variable | Constant | Call | Part)
        if flat.is_affine and is_cheap and _suits_blas(flat, node):
            best = base, flat
    moves = best[0] in given and given[best[0]].start.terms
    return (_copy(best[0]), best[1]) if moves else best


def _unshaped(node: Node, planner: Mapping[Node, Node]) -> Node:
    """The node of which this one is a mere reshape, as that can be stored in its place."""
    while isinstance(node, Gather) and node.size == node.source.size:
        if ravel(node.index, node.source.shape) is not ravel(identity(node.shape), node.shape):
            break
        node = planner[node.source]
    return node


def _host_call(node: Call, views: Sequence[tuple[Node, Index]], fusion: Fusion) -> list[Step]:
    operands = []
    for operand, (base, flat) in zip(node.operands, views):
        memory, start = fusion.place(base)
        strides = tuple(flat.stride(axis) or 0 for axis in axes_of(operand.shape))
        operands.append(BufferView(memory, start.offset + flat.offset, operand.shape, strides))
    memory, start = fusion.place(node)
    result = BufferView(memory, start.offset, node.shape, strides_of(node.shape))
    return [HostCall(node.routine, operands, result, [node])]


def _loop(scan: Scan, fusion: Fusion, context: Context) -> list[Step]:
    """A counter in memory picks the rows.

    A carry lives in its result's buffer, to which each step copies what it has changed. If that is
    all of a large one, it alternates between the halves of a buffer of its own instead.
    """
    body, sources = scan.body, [fusion.place(operand) for operand in scan.operands]
    parts = [fusion.place(Part((scan,), k)) for k in range(len(body.outputs))]
    step = while_running(body.outputs) if scan.length == UNBOUNDED else body.outputs
    carries, outputs = body.inputs[: body.carries], with_direct_reads(step)
    patches = {x: patches_of(y, x) for x, y in zip(carries, outputs)}
    counter, counting = build.placeholder((), INDEX), context.buffer(1, INDEX)
    counted, done = Location(counting), lookup(counting, ZERO, max(scan.length, 1))
    large = [x for x in carries if x.size >= _MIN_ALTERNATING and not patches[x]]
    halved = {x: context.buffer(2 * x.size, x.dtype) for x in large}
    patient = context.target.parallel_work * _LOOP_CAUTION
    inner = replace(context, target=context.target._replace(parallel_work=patient))

    def state(steps: Index) -> dict[Variable, Location]:
        """Where the carries are after that many steps."""
        return {
            x: Location(halved[x], steps % 2 * x.size) if x in halved else part
            for x, part in zip(carries, parts)
        }

    def rows(nodes: Sequence[Node], places: Sequence[Location]) -> list[Location]:
        step = fixed(scan.length - 1) - done if scan.reverse else done
        return [
            Location(memory, start + step * x.size) for x, (memory, start) in zip(nodes, places)
        ]

    def one_pass(given: dict[Variable, Location]) -> list[Step]:
        after, held = state(done + 1), dict[Node, Location]()
        writes, copies = [], []
        for x, y in zip(carries, outputs):
            if x in halved:
                writes.append((y, after[x]))
                continue
            stand_ins, copy = patching(patches[x], x) if patches[x] else ({y: x}, x)
            for value, stand_in in stand_ins.items():
                held[stand_in] = Location(context.buffer(value.size, value.dtype))
                writes.append((value, held[stand_in]))
            copies.append((copy, after[x]))
        writes += list(zip(outputs, rows(outputs, parts)))[body.carries :]
        copies.append(((Formula(counter) + 1).expression, counted))
        return lower(given, writes, inner) + lower({**held, counter: counted}, copies, inner)

    start = [*state(ZERO).items(), (counter.literal(0, INDEX), counted)]
    steps, last = lower(dict(zip(carries, sources)), start, context), fixed(scan.length)
    if scan.length:
        fixed_from = body.carries + body.sequences
        reads = rows(body.inputs[body.carries : fixed_from], sources[body.carries :])
        given = dict(zip(body.inputs, [*state(done).values(), *reads, *sources[fixed_from:]]))
        repeated, condition = one_pass(given), None
        if scan.length == UNBOUNDED:
            condition, last = context.buffer(1, BOOL), done
            test = [(is_running(body.outputs), Location(condition))]
            steps += lower(given | state(ZERO), test, inner)
            repeated += lower(given, test, inner)
        steps.append(Repeat(scan.length, counting, repeated, condition))
    results = [(x, part) for x, part in zip(carries, parts) if x in halved]
    return steps + lower(state(last), results, context)


def lower(
    given: Mapping[Node, Location] | Mapping[Variable, Location],
    outputs: Sequence[tuple[Node, Location]],
    context: Context,
) -> list[Step]:
    """Steps that write each output to its place, from the places of the variables."""
    with unrolling_for([output for output, _ in outputs]):
        return _lowered(given, outputs, context)


def _lowered(
    given: Mapping[Node, Location] | Mapping[Variable, Location],
    outputs: Sequence[tuple[Node, Location]],
    context: Context,
) -> list[Step]:
    target, places = context.target, dict[Node, Location](given.items())
    kind = GpuPlanner if target.is_gpu else CpuPlanner if target.has_libraries else Planner
    planner = kind(target)

    @cache
    def views(node: Call) -> list[tuple[Node, Index]]:
        return [_viewed(operand, places) for operand in node.operands]

    def operands(node: Node) -> list[Node]:
        needed = [base for base, _ in views(node)] if isinstance(node, Call) else node.operands
        return [planner[operand] for operand in needed]

    roots = []
    for output, place in outputs:
        node = _unshaped(planner[output], planner)
        if node in places or isinstance(node, Constant) or place.start.terms:
            node = _copy(node)
        if node.size:
            roots.append(node)
            places[node] = place
    order = postorder(roots, operands)
    held = [x for x in order if isinstance(x, Variable | Constant | Call | Part | Tiles)]
    largest = max([context.traffic_bytes, *[x.size * x.dtype.itemsize for x in held]])
    room = context.headroom * largest
    fusion = (GpuFusion if target.is_gpu else Fusion)(planner, context.buffer, places, room)
    for node in visiting(reversed(order)):
        if isinstance(node, Part):
            fusion.demands[node.scan] += fusion.readers(node)
        elif isinstance(node, Call | Scan):

            def make(node: Node = node) -> list[Step]:
                if isinstance(node, Scan):
                    return _loop(node, fusion, context)
                assert isinstance(node, Call)
                return _host_call(node, views(node), fusion)

            group = fusion.groups.new(None, make)
            fusion.groups.precede(group, onward(fusion.readers(node)))
            for operand in operands(node):
                fusion.demand(operand, group)
        else:
            fusion.visit(node)
    fusion.compute_values()
    groups = fusion.groups.in_order()
    return [step for g in groups for step in (g.make() if g.make else [fusion.kernel(g)])]
