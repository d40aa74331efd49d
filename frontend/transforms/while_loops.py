"""`while_loop`: a compiled loop that runs for as long as a condition holds."""

from collections.abc import Callable
from typing import Any

from derivant import optimize, tracing, trees
from derivant.arrays.assumptions import if_live
from derivant.arrays.records import INDICES
from derivant.computations import build
from derivant.computations.nodes import UNBOUNDED, Node
from derivant.computations.open_loops import stop_when_false
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import BOOL, INDEX
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.control_flow import TracedStep, flatten_carry
from derivant.transforms.derivatives import reused

Function = Callable[..., Any]


def _truth(condition: Function, carry: Any) -> Node:
    leaves, form = flatten_carry(carry)
    handles = [Tensor(x.node, weak=x.weak) for x in map(as_tensor, leaves)]
    holds = as_tensor(tracing.call(condition, trees.unflatten(form, handles, tracing.stand_in)))
    if holds.size != 1:
        raise DerivantError(
            f"The condition of a while_loop must be one truth value, not the shape {holds.shape}.",
            "Combine its entries with np.any or np.all, or run each alone with dv.vmap.",
        )
    return build.cast(holds.reshape(()).node, BOOL)


def traced_while(condition: Function, body: Function, init: Any) -> Any:
    """`while_loop` inside a trace."""

    def step(carry: Any, _: None) -> tuple:
        carry = tracing.call(body, carry)
        return carry, _truth(condition, carry)

    traced, at_start = TracedStep(step, init, None, UNBOUNDED), _truth(condition, init)
    if traced.result.number:
        raise DerivantError(
            "The condition of this while_loop is always true.", "Compute it from the carry."
        )
    # A carry that reads every run-time index keeps their checks in the loop.
    loop, totals = traced.loop, [build.total(x, range(x.ndim)) for x in traced.indices]
    indexed = loop.carry(Node.literal(0, INDEX))
    loop.updates[indexed] = build.add_all([indexed, *[build.cast(x, INDEX) for x in totals]])
    at_start = if_live(at_start, Node.literal(False, BOOL))  # an arm that is not taken may not end
    stop_when_false(loop, at_start, traced.result)
    if totals:
        INDICES.add(loop.close([indexed], [], optimize.stabilise))
    return traced.carry_of(loop.close(traced.carries, [], optimize.stabilise))


def while_loop(condition: Function, body: Function, init: Any) -> Any:
    """The last carry of `while condition(carry): carry = body(carry)`."""
    return reused(traced_while, condition, body)(init)
