"""Compiling and simplifying graphs that were built by hand, from variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from derivant import optimize, tracing, trees
from derivant.calling.compiled import Compiled
from derivant.computations import build
from derivant.computations.nodes import Node, Variable
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor, as_tensor
from derivant.tracing.returned import walk_with_loops


class Graph:
    """Outputs as a function of the variables in them."""

    def __init__(self, inputs: Sequence[Variable], outputs: Any) -> None:
        leaves, self.form = _results(outputs)
        self.outputs, self.sparse = [y.node for y in leaves], [y.sparse for y in leaves]
        self.inputs = inputs

    def __call__(self, *values: Any) -> Any:
        if len(values) != len(self.inputs):
            raise DerivantError(
                f"Expected {len(self.inputs)} arguments, but got {len(values)}.",
                f"Pass {', '.join(x.name for x in self.inputs)}, in that order.",
            )
        given: dict[Node, Node] = {
            x: _argument(x, as_tensor(value).node) for x, value in zip(self.inputs, values)
        }
        nodes = build.rewrite(self.outputs, replaced=given)
        return trees.unflatten(self.form, map(Tensor, nodes, self.sparse))

    def __getstate__(self) -> dict:
        # With operands first, pickle finds each node's operands done and never goes deep.
        return {"nodes": walk_with_loops(self.outputs), **vars(self)}


def _results(outputs: Any) -> tuple[list[Tensor], trees.Structure]:
    """Here a list is always several results, even when each is a scalar."""
    if type(outputs) is not list:
        return tracing.results(outputs, None)
    leaves, form = tracing.results(tuple(outputs), None)
    assert isinstance(form, trees.Branch)
    return leaves, form._replace(kind=list)


def _argument(variable: Variable, node: Node) -> Node:
    fits = node.dtype.kind in "iu" and variable.dtype.kind in "iu"
    if node.shape != variable.shape or not (
        fits or np.can_cast(node.dtype, variable.dtype, "same_kind")
    ):
        raise DerivantError(
            f"The variable {variable.name!r} has shape {variable.shape} and dtype "
            f"{variable.dtype}, but was given {node.shape} and {node.dtype}.",
            "Pass an array that fits, or declare the variable otherwise.",
        )
    return build.cast(node, variable.dtype)


def compile(
    inputs: Tensor | Sequence[Tensor], outputs: Any, backend: str | None = None
) -> Compiled:
    """A function from arrays for the variables `inputs` to `outputs`, nested as they are given."""
    nodes = [as_tensor(x).node for x in ([inputs] if isinstance(inputs, Tensor) else inputs)]
    variables = [node for node in nodes if isinstance(node, Variable)]
    if len(set(variables)) < len(nodes):
        raise DerivantError("The inputs must be distinct variables.", "Make each with dv.variable.")
    graph = Graph(variables, outputs)
    if missing := tracing.variables(graph.outputs).difference(variables):
        names = ", ".join(sorted(repr(variable.name) for variable in missing))
        raise DerivantError(f"The outputs depend on {names} as well.", "List it among the inputs.")
    return Compiled(graph, backend=backend, same_arguments=False)


def simplify(outputs: Any) -> Any:
    """The same tensor, or nest of tensors, after the optimizer's rewrites."""
    leaves, form = _results(outputs)
    nodes = optimize.simplify([y.node for y in leaves])
    return trees.unflatten(form, map(Tensor, nodes, [y.sparse for y in leaves]))
