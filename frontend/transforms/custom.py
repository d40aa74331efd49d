"""Changing what a derivative is."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from derivant import optimize, tracing, trees
from derivant.calling.compiled import Compiled
from derivant.computations import build, layout
from derivant.computations.nodes import Custom, Node, walk
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor, as_tensor, holds_tensor
from derivant.transforms import derivatives

Function = Callable[..., Any]

_LINEAR = (None, fn.add, fn.subtract, fn.negative, fn.cast, fn.where, fn.mask)


def stop_gradient(value: Any) -> Any:
    """The same value, or nest of values, with a derivative of zero."""

    def stopped(leaf: Any) -> Any:
        if not holds_tensor(leaf):
            return leaf
        tensor = as_tensor(leaf)
        return Tensor(build.apply(fn.stop_gradient, tensor.node), tensor.sparse, tensor.weak)

    return trees.map_leaves(stopped, value)


def require_closed(outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
    if not tracing.variables(outputs) <= set(inputs):
        raise DerivantError(
            "A function with a custom derivative, or its rule, uses a traced value from outside.",
            "Pass that value as an argument, so that the rule can account for it.",
        )


def require_linear(result: Node, tangents: Sequence[Node]) -> None:
    active = set(tangents)
    for node in walk([result]):
        varies = [operand in active for operand in node.operands]
        if not any(varies):
            continue
        active.add(node)
        if node.function is fn.multiply:
            is_linear = not all(varies)
        elif node.function is fn.divide:
            is_linear = not varies[1]
        else:
            is_linear = node.function in _LINEAR and getattr(node, "combine", fn.add) is fn.add
        if not is_linear:
            raise DerivantError(
                "The rule of a custom derivative must be linear in the tangents.",
                "Only add, select and rearrange them, and scale them by functions of the primals.",
                node.line,
            )


class _Rule:
    """The user's rule, as the tangent of one result in terms of the traced leaves."""

    def __init__(self, rule: Function, arguments: Function, form: trees.Structure, k: int) -> None:
        self.rule, self.arguments, self.form, self.k = rule, arguments, form, k

    def __call__(self, result: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        # On placeholders, so that the rule's own formula is stabilised and nothing else.
        given: dict[Node, Node] = {
            build.placeholder(x.shape, x.dtype): x for x in (*inputs, *tangents)
        }
        points, along = list(given)[: len(inputs)], list(given)[len(inputs) :]
        found = tracing.call(self.rule, self.arguments(points), self.arguments(along, zeros=True))
        node = as_tensor(trees.leaves_like(self.form, found, "the rule's result")[self.k]).node
        if node.shape != result.shape and node.number != 0:
            raise DerivantError(
                f"The rule gave a tangent of shape {node.shape} for a result of {result.shape}.",
                "Return only the tangent of the result, in its shape.",
                node.line,
            )
        require_closed([node], list(given))
        require_linear(node, along)
        node = layout.broadcast_to(build.cast(node, result.dtype), result.shape)
        return build.rewrite(optimize.stabilise([node]), replaced=given)[0]


def _arguments(
    form: trees.Structure, known: list, nodes: Sequence[Node], zeros: bool = False
) -> tuple:
    """The arguments, with `nodes` for the leaves that are None in `known`."""
    rest = map(Tensor, nodes)
    leaves = [next(rest) if x is None else 0.0 * x if zeros else x for x in known]
    return trees.unflatten(form, leaves, tracing.stand_in)


def _with_rule(f: Function, rule: Function, /, *args: Any) -> Any:
    leaves, form = trees.flatten(args)
    known = [leaf if isinstance(leaf, int | float) else None for leaf in leaves]
    inputs = [as_tensor(leaf).node for leaf, number in zip(leaves, known) if number is None]
    points = [build.placeholder(x.shape, x.dtype) for x in inputs]
    arguments = partial(_arguments, form, known)
    outputs, result_form = tracing.results(tracing.call(f, *arguments(points)), f)
    nodes = [y.node for y in outputs]
    require_closed(nodes, points)
    values = build.rewrite(nodes, replaced=dict(zip(points, inputs)))
    rules = [_Rule(rule, arguments, result_form, k) for k in range(len(values))]
    return derivatives.tensors(
        result_form, [Custom((y, *inputs), r) for y, r in zip(values, rules)]
    )


def custom_derivative(f: Function, jvp: Function) -> Compiled:
    """`f`, differentiated by the rule `jvp(primals, tangents)` instead of through its code.

    Both are tuples with an item for each argument of `f`. The rule returns the tangent of the
    result and must be linear in `tangents`. It serves both modes, and is itself differentiated
    for higher orders; it may call the function that this returns.
    """
    return Compiled(partial(_with_rule, f, jvp), f)
