"""The order in which the passes run."""

import weakref
from collections.abc import Collection, Sequence

from derivant.computations import build, singular
from derivant.computations.nodes import Call, Custom, Node, Scan, Tag, walk
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula
from derivant.expressions.rules import is_recording
from derivant.expressions.special import tanh_by_exp
from derivant.optimize.contraction import order_contractions
from derivant.optimize.rewrites import fixed_point
from derivant.optimize.rewrites.folding import CONSTANTS
from derivant.optimize.rewrites.stability import STABILITY
from derivant.optimize.rewrites.structure import STRUCTURE
from derivant.optimize.sparse_products import with_products_by_rows

# Both sides are weak: a result is remembered for as long as some program holds it.
_optimized: weakref.WeakValueDictionary[tuple, Node] = weakref.WeakValueDictionary()


def simplify(nodes: Sequence[Node]) -> list[Node]:
    """Equal nodes, with equal derivatives, in which no structure is left hidden."""
    return fixed_point(nodes, [STRUCTURE, CONSTANTS])


def stabilise(nodes: Sequence[Node], keep: Collection[Node] = ()) -> list[Node]:
    """Equal nodes whose derivatives neither overflow nor divide 0 by 0 needlessly.

    The nodes in `keep`, which are the points to differentiate at, stay as they are.
    """
    return fixed_point(nodes, [STABILITY, STRUCTURE, CONSTANTS], keep)


def values_only(nodes: Sequence[Node]) -> list[Node]:
    """Equal nodes without the marks that only differentiation reads."""

    def unmarked(node: Node) -> Node:
        if node.function is fn.root_of_squares:
            return build.apply(fn.sqrt, *node.operands)
        is_mark = isinstance(node, Tag | Custom) or node.function is fn.stop_gradient
        return node.operands[0] if is_mark else node

    return build.rewrite(singular.unmarked(nodes), unmarked)


def textbook(nodes: Sequence[Node]) -> list[Node]:
    """Equal values in familiar functions only, for a reader or for exact arithmetic."""

    def familiar(node: Node) -> Node:
        if isinstance(node, Scan):
            return node.with_step(textbook(node.body.outputs))
        if not (node.function and node.function.textbook):
            return node
        formula = node.function.textbook(*map(Formula, node.operands)).expression
        return build.rewrite([formula], familiar, {x: x for x in node.operands})[0]

    return build.rewrite(values_only(nodes), familiar)


def _with_shortcuts(nodes: Sequence[Node]) -> list[Node]:
    """Faster equal nodes, which share work with what else the graph computes."""
    order = walk(nodes)
    routines = {node.routine for node in order if isinstance(node, Call)}
    sloped = {node.operands for node in order if node.function is fn.sech_squared}

    def faster(node: Node) -> Node:
        if node.function is fn.tanh and node.operands in sloped:
            return build.apply(tanh_by_exp, *node.operands)
        shortcut = node.routine.shortcut if isinstance(node, Call) else None
        return (shortcut and shortcut(routines, *node.operands)) or node

    return build.rewrite(nodes, faster) if routines or sloped else list(nodes)


def optimize(nodes: Sequence[Node]) -> list[Node]:
    """The graph to run."""
    key = tuple(map(weakref.ref, nodes))
    known = [_optimized.get((key, k)) for k in range(len(nodes))]
    if all(known) and not is_recording():
        return [node for node in known if node]
    nodes = _with_shortcuts(values_only(nodes))
    if any(isinstance(node, Scan) for node in walk(nodes)):
        from derivant.optimize.loop_passes import optimize_loops

        nodes = optimize_loops(simplify(nodes), optimize)
    nodes = with_products_by_rows(order_contractions(simplify(nodes)))
    _optimized.update({(key, k): node for k, node in enumerate(nodes)})
    return nodes
