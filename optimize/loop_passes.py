"""Passes over all the loops of a graph: dropping what is not read, and merging twins."""

from collections.abc import Callable, Hashable, Iterable, Sequence

from derivant.computations import build
from derivant.computations.loops import Loop
from derivant.computations.nodes import UNBOUNDED, Node, Part, Scan, Variable, attributed, walk
from derivant.optimize.loop_motion import close_lean, count_steps, hoist
from derivant.optimize.pipeline import simplify, values_only
from derivant.optimize.planes import close_planar

Pass = Callable[[Sequence[Node]], Sequence[Node]]
# Closes a loop: (loop, final carries, stacked results) -> a node for each.
Closer = Callable[[Loop, Sequence[Node], Sequence[Node]], list[Node]]


def _readers(roots: Sequence[Node]) -> dict[Scan, list[Part]]:
    """The loops of a graph, earlier ones first, with the results that are read of each."""
    found: dict[Scan, list[Part]] = {}
    for node in walk(roots):
        if isinstance(node, Scan):
            found[node] = []
        elif isinstance(node, Part):
            found[node.scan].append(node)
    return found


def _unchanging(loop: Loop) -> dict[Node, Node]:
    """The carries that keep their first value."""
    values = {
        carry: start
        for carry, start in loop.starts.items()
        if start.number is not None or loop.updates[carry] in (carry, start)
    }
    while values:
        after = build.rewrite([loop.updates[carry] for carry in values], replaced=values)
        kept = {carry: start for (carry, start), y in zip(values.items(), after) if y is start}
        if len(kept) == len(values):
            break
        values = kept
    return values


def _first_alike(keys: Iterable[tuple[Node, Hashable]]) -> dict[Node, Node]:
    first: dict[Hashable, Node] = {}
    return {carry: first.setdefault(key, carry) for carry, key in keys}


def _repeated(loop: Loop) -> dict[Node, Node]:
    """The carries that always equal an earlier one: assume it of equal starts, until it holds."""
    alike = _first_alike(loop.starts.items())
    while True:
        after = build.rewrite([loop.updates[carry] for carry in alike], replaced=alike)
        refined = _first_alike((carry, (alike[carry], y)) for carry, y in zip(alike, after))
        if refined == alike:
            return {carry: first for carry, first in alike.items() if first is not carry}
        alike = refined


def _remade(read: Sequence[Part], close: Closer) -> dict[Node, Node]:
    """The given results, from one loop that computes no more than they need."""
    loops = list(dict.fromkeys(part.scan for part in read))
    loop = Loop(loops[0].length, loops[0].reverse)
    steps = {node: loop.include(node) for node in loops}
    finals = [part for part in read if part.position < part.scan.body.carries]
    stacked = [part for part in read if part not in finals]
    roots = [steps[x.scan][0][x.position] for x in finals]
    roots += [steps[x.scan][1][x.position] for x in stacked]
    loop.starts = {carry: loop.starts[carry] for carry in loop.needed(roots)}
    roots = loop.substitute(_unchanging(loop), roots)
    roots = loop.substitute(_repeated(loop), roots)
    remade: dict[Node, Node] = dict(zip(finals, roots))
    finals = [part for part in finals if remade[part] in loop.starts]
    closed = close(loop, [remade[part] for part in finals], roots[len(remade) :])
    return remade | dict(zip(finals + stacked, closed))


def _replace(roots: Sequence[Node], read: Sequence[Part], close: Closer) -> list[Node]:
    with attributed(read[0].scan.line):
        return build.rewrite(roots, replaced=_remade(read, close))


def _remake_each(roots: Sequence[Node], close: Closer) -> list[Node]:
    """Later loops go first, so that what they stop reading is dropped from earlier ones."""
    for node in reversed(_readers(roots)):
        if read := _readers(roots).get(node):
            roots = _replace(roots, read, close)
    return list(roots)


def _signatures(node: Scan) -> set[Hashable]:
    """A key for each carry, which loops share if their first steps compute it alike."""
    body = node.body
    # Each input is named by its operand, so that equal steps on equal operands are one node.
    names = [Variable((), "", x.shape, x.dtype, y) for x, y in zip(body.inputs, node.operands)]
    updates = build.rewrite(body.outputs[: body.carries], replaced=dict(zip(body.inputs, names)))
    return {(node.length, node.reverse, *pair) for pair in zip(names, updates)}


def _merge_twins(roots: Sequence[Node]) -> list[Node]:
    """Loops that share a carry run as one, unless one needs the other's results."""
    signatures: dict[Scan, set[Hashable]] = {}
    while True:
        readers, owners = _readers(roots), dict[Hashable, list[Scan]]()
        for node in readers:
            keys = signatures[node] = signatures.get(node) or _signatures(node)
            twins = {twin for key in keys for twin in owners.get(key, ())}
            if twins and (twins := twins.difference(walk([node]))):
                twin = next(other for other in readers if other in twins)
                roots = _replace(roots, readers[twin] + readers[node], Loop.close)
                break
            for key in keys:
                owners.setdefault(key, []).append(node)
        else:
            return list(roots)


def _close_with_motion(loop: Loop, finals: Sequence[Node], stacked: Sequence[Node]) -> list[Node]:
    if loop.length == UNBOUNDED:  # It has no rows to move work into.
        return close_planar(loop, finals, stacked)
    return close_lean(loop, finals, count_steps(loop, hoist(loop, stacked)))


def _map_bodies(roots: Sequence[Node], change: Pass) -> list[Node]:
    """Apply a pass to the step of each outermost loop."""

    def changed(node: Node) -> Node:
        return node.with_step(change(node.body.outputs)) if isinstance(node, Scan) else node

    return build.rewrite(roots, changed)


def optimize_loops(nodes: Sequence[Node], optimize_body: Pass) -> list[Node]:
    """The same values from fewer and leaner loops. What moves out of them is not yet simplified."""
    nodes = _merge_twins(_remake_each(nodes, Loop.close))
    nodes = _map_bodies(nodes, lambda step: simplify(values_only(step)))
    return _map_bodies(_remake_each(nodes, _close_with_motion), optimize_body)
