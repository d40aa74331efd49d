"""An equation as a closed graph, and the derivative that it implies for its solution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from derivant import optimize, tracing
from derivant.arrays.records import INDICES
from derivant.computations import build, delta, layout
from derivant.computations.checkpoints import captured
from derivant.computations.nodes import Custom, Map, Node, Reduction, Sum
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import identity
from derivant.optimize.sparsity import is_diagonal
from derivant.solvers.square_matrices import solver_of
from derivant.tensor import Tensor, as_tensor

Function = Callable[..., Any]


@dataclass(frozen=True)
class Equation:
    """residual = 0, as a closed graph of the unknown and the parameters."""

    residual: Node
    unknown: Node
    parameters: tuple[Node, ...]

    @cached_property
    def _slope(self) -> Node:
        return delta.jacobians(self.residual, [self.unknown])[0]

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether each entry of the residual depends only on that of the unknown."""
        return is_diagonal(self._slope)

    def correction(self, error: Node) -> Node:
        """The change of the unknown that cancels `error` in the residual, to first order."""
        x, slope = self.unknown, self._slope
        if self.is_elementwise:
            return (
                -Tensor(error) / Tensor(build.gather(slope, identity(x.shape) * 2, x.shape))
            ).node
        matrix, vector = layout.reshape(slope, (x.size, x.size)), layout.reshape(error, (x.size,))
        return layout.reshape(solver_of(Tensor(matrix))(-Tensor(vector)).node, x.shape)

    def sensitivity(self, moves: Node) -> Node:
        """How far the residual goes if the unknown makes `moves` and each operation errs by 1.

        The errors are relative, with arbitrary weights, so that they do not cancel.
        """
        x, weights = self.unknown, np.random.default_rng(0)
        size = build.placeholder((), x.dtype)

        def disturbed(node: Node) -> Node:
            if node.dtype != x.dtype or not isinstance(node, Map | Sum | Reduction):
                return node
            return (Tensor(node) * (1 + weights.uniform(0.5, 1.5) * Tensor(size))).node

        moves = (Tensor(moves) * weights.uniform(0.5, 1.5, x.shape).astype(x.dtype)).node
        along = {x: moves, size: build.literal(1, x.dtype)}
        change = delta.tangents(build.rewrite([self.residual], disturbed), along)
        return build.rewrite(change, replaced={size: build.literal(0, x.dtype)})[0]

    def at(self, node: Node, x: Node, values: Sequence[Node]) -> Node:
        given = dict(zip(self.parameters, values)) | {self.unknown: x}
        return build.rewrite([node], replaced=given)[0]

    def __call__(self, solution: Node, values: Sequence[Node], tangents: Sequence[Node]) -> Node:
        """The tangent of the solution, given those of the parameters."""
        moved = {p: t for p, t in zip(self.parameters, tangents) if t.number != 0}
        (error,) = delta.tangents([self.residual], moved)
        return self.at(self.correction(error), solution, values)


def traced_call(function: Function, *args: Any) -> Any:
    """What a function returns, as a graph that a solver's loop may evaluate again and again."""
    with tracing.repeated(function), INDICES.collecting() as indices:
        result: Any = as_tensor(tracing.call(function, *args))
    # No checked index is negative. Reading them keeps their checks in the loop.
    for index in indices:
        result = np.where(np.any(Tensor(index) < 0), np.nan, result)  # type: ignore[call-overload]
    return result


def closed_equation(residual: Function, like: Node, args: Sequence) -> tuple[Equation, list[Node]]:
    """With any number of residuals, and the values of its parameters: all that it reads."""
    x = build.placeholder(like.shape, like.dtype)
    error = traced_call(residual, Tensor(x), *args).node
    if error.dtype.itemsize > x.dtype.itemsize:
        return closed_equation(residual, build.cast(like, error.dtype), args)
    error = layout.reshape(
        build.cast(error, x.dtype), x.shape if error.size == x.size else (error.size,)
    )
    values = captured([error], [x])
    parameters = tuple(build.placeholder(value.shape, value.dtype) for value in values)
    (error,) = optimize.stabilise(build.rewrite([error], replaced=dict(zip(values, parameters))))
    return Equation(error, x, parameters), values


def traced_equation(residual: Function, like: Node, args: Sequence) -> tuple[Equation, list[Node]]:
    """Likewise, with one residual for each unknown."""
    equation, values = closed_equation(residual, like, args)
    if equation.residual.size != like.size:
        raise DerivantError(
            f"There are {equation.residual.size} equations for {like.size} unknowns.",
            "Return one residual for each unknown.",
        )
    return equation, values


def as_solution(x: Node, equation: Equation, values: Sequence[Node]) -> Tensor:
    x = build.apply(fn.stop_gradient, build.cast(x, equation.unknown.dtype))
    return Tensor(Custom((x, *values), equation))
