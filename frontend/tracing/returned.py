"""Questions about what a traced function returned."""

from collections.abc import Iterable
from typing import Any

from derivant import trees
from derivant.computations.checkpoints import dependents
from derivant.computations.nodes import Node, Scan, Variable, walk
from derivant.expressions.errors import DerivantError, SourceLine
from derivant.expressions.interning import postorder
from derivant.tensor import Tensor, as_tensor


def results(value: Any, function: Any) -> tuple[list[Tensor], trees.Structure]:
    """The tensors in what `function` returned, and the structure around them."""
    leaves, structure = trees.flatten(value, opens_records=True)
    for static in trees.statics(structure):
        if not isinstance(static, trees.ATOMS):
            code = getattr(function, "__code__", None)
            raise DerivantError(
                f"The function returned a {type(static).__name__}, which cannot be compiled.",
                "Return its arrays: they may be nested in tuples, lists, dicts and dataclasses.",
                code and SourceLine(code.co_filename, code.co_firstlineno),
            )
    return [as_tensor(leaf) for leaf in leaves], structure


def variables(nodes: Iterable[Node]) -> set[Variable]:
    return {node for node in walk(nodes) if isinstance(node, Variable)}


def closed_over(nodes: list[Node], inputs: Iterable[Variable]) -> list[Node]:
    """Those of the nodes that depend on no other variables."""
    foreign = dependents(walk(nodes), variables(nodes).difference(inputs))
    return [node for node in nodes if node not in foreign]


def walk_with_loops(nodes: Iterable[Node]) -> list[Node]:
    return postorder(nodes, lambda x: x.operands + (x.body.outputs if isinstance(x, Scan) else ()))
