"""Running a graph on many inputs at once, along a new first axis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from derivant.computations import build, layout
from derivant.computations.nodes import (
    Call,
    Coordinate,
    Custom,
    Gather,
    Map,
    Node,
    Part,
    Reduction,
    Scan,
    Scatter,
    SolverRule,
    Sum,
    Tag,
    TangentRule,
    visiting,
    walk,
)
from derivant.expressions.index import (
    Axis,
    Compound,
    Index,
    IndexMap,
    Lookup,
    Shape,
    compose,
    identity,
    lookup,
)


def _shifted(index: IndexMap, domain: Shape, batched: Mapping[Node, Node], row: Index) -> IndexMap:
    """The index over a domain with a new first axis, looking up its own row of batched sources."""

    def change(atom: Compound, inner: Index) -> Index:
        if isinstance(atom, Lookup) and atom.source in batched:
            return lookup(batched[atom.source], row * atom.source.size + inner, atom.extent)
        return atom.of(inner)

    return tuple(entry.rewrite(change) for entry in compose(index, domain, identity(domain, 1)))


def _batched_rule(node: Custom, size: int) -> TangentRule:
    def rule(result: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        stacked = [result, *inputs, *tangents]
        rows = [build.placeholder(x.shape[1:], x.dtype) for x in stacked]
        tangent = node.rule(rows[0], rows[1 : 1 + len(inputs)], rows[1 + len(inputs) :])
        return batch([tangent], dict(zip(rows, stacked)), size)[0]

    return replace(node.rule, rule=rule) if isinstance(node.rule, SolverRule) else rule


def batch_node(node: Node, batched: Mapping[Node, Node], size: int) -> Node:
    """One node with a new first axis, which some of its operands have in `batched`."""

    def widened(operand: Node) -> Node:
        return batched.get(operand) or layout.broadcast_to(operand, (size, *operand.shape))

    row, shape = Axis(0, size).index, (size, *node.shape)
    match node:
        case Map():
            operands = [build.spread(x, range(x.ndim), shape) for x in map(widened, node.operands)]
            return build.apply(node.function, *operands, dtype=node.dtype)
        case Gather():
            index = _shifted(node.index, node.shape, batched, row)
            return build.gather(widened(node.source), (row, *index), shape)
        case Scatter():
            index = _shifted(node.index, node.source.shape, batched, row)
            return build.scatter(widened(node.source), (row, *index), shape)
        case Coordinate():
            return build.coordinate(_shifted(node.index, node.shape, batched, row)[0], shape)
        case Reduction():
            return build.reduce(node.combine, widened(node.source), [k + 1 for k in node.axes])
        case Call():
            return Call(tuple(map(widened, node.operands)), node.routine, shape, node.dtype)
        case Custom():
            return Custom(tuple(map(widened, node.operands)), _batched_rule(node, size))
        case Scan() | Part():
            from derivant.computations.loops import batch_loop

            return batch_loop(node, batched, size)
    assert isinstance(node, Sum | Tag)
    return build.rebuild(node, [widened(operand) for operand in node.operands])


def batch(outputs: Sequence[Node], stacked: Mapping[Node, Node], size: int) -> list[Node]:
    """The outputs with a new first axis, given nodes that hold `size` values of some inputs."""
    if not size:
        return [build.zeros((0, *y.shape), y.dtype) for y in outputs]
    batched = dict(stacked)
    for node in visiting(walk(outputs, stacked.__contains__)):
        if node not in stacked and any([operand in batched for operand in node.operands]):
            batched[node] = batch_node(node, batched, size)
    return [batched.get(y) or layout.broadcast_to(y, (size, *y.shape)) for y in outputs]
