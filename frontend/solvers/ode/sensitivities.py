"""Giving the result of a long computation derivatives that travel forward through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from derivant.computations import build, delta
from derivant.computations.batching import batch
from derivant.computations.nodes import Custom, Node, SolverRule, TangentRule
from derivant.solvers.arithmetic import without_doubts
from derivant.solvers.ode.system import System
from derivant.tensor import Tensor

# With more parameters than this, reverse mode goes back through the steps.
_MOST_SENSITIVITIES = 40


class Trajectory(NamedTuple):
    """The solution of a system from an initial state, at some times. Only formulas read it."""

    system: System
    start: Node
    initial: Node
    times: Node


@dataclass(frozen=True, eq=False)
class Sensitive:
    """The rule of a result that is the derivative of this `order` of a trajectory, if it is one."""

    rule: TangentRule
    trajectory: Trajectory | None
    order: int

    def __call__(self, result: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        return self.rule(result, inputs, tangents)


def with_sensitivities(
    value: Node,
    differentiable: Callable[[], Node],
    placeholder: Node,
    parameters: Node,
    trajectory: Trajectory | None,
    order: int = 0,
) -> Node:
    """`value` at the `parameters`, for which `placeholder` stands, with the derivatives of a
    `differentiable` twin. That is made only if a derivative is asked for."""

    @cache
    def pushed() -> tuple[Node, Node]:
        along = build.placeholder(placeholder.shape, placeholder.dtype)
        tangents = delta.tangents([differentiable()], {placeholder: along})
        return along, without_doubts(tangents)[0]

    @cache
    def by_each() -> Node:
        along, tangent = pushed()
        return batch([tangent], {along: build.constant(np.eye(along.size))}, along.size)[0]

    def rule(_: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        if placeholder.size > _MOST_SENSITIVITIES:
            along, tangent = pushed()
            given = {placeholder: inputs[0], along: tangents[0]}
            return build.rewrite([tangent], replaced=given)[0]
        slopes = with_sensitivities(
            by_each(), by_each, placeholder, inputs[0], trajectory, order + 1
        )
        by_entry = Tensor(slopes).reshape(placeholder.size, -1)
        return (Tensor(tangents[0]) @ by_entry).reshape(value.shape).node

    (result,) = build.rewrite([value], replaced={placeholder: parameters})
    return (
        Custom((result, parameters), SolverRule(Sensitive(rule, trajectory, order)))
        if parameters.size
        else result
    )
