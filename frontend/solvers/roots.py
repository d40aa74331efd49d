"""Solutions of equations, differentiated by the implicit function theorem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from derivant import optimize, tracing
from derivant.computations import build, delta, layout
from derivant.computations.checkpoints import captured
from derivant.computations.nodes import Custom, Map, Node, Reduction, Sum
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import identity
from derivant.optimize.sparsity import is_diagonal
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.control_flow import step_count, traced_scan
from derivant.transforms.derivatives import floating, reused

Function = Callable[..., Any]


@dataclass(frozen=True)
class _Equation:
    """residual = 0, as a closed graph of the unknown and the parameters."""

    residual: Node
    unknown: Node
    parameters: tuple[Node, ...]

    def correction(self, error: Node) -> Node:
        """The change of the unknown that cancels `error` in the residual, to first order."""
        x = self.unknown
        (slope,) = delta.jacobians(self.residual, [x])
        if is_diagonal(slope):
            return (
                -Tensor(error) / Tensor(build.gather(slope, identity(x.shape) * 2, x.shape))
            ).node
        matrix, vector = layout.reshape(slope, (x.size, x.size)), layout.reshape(error, (x.size,))
        solved: Any = np.linalg.solve(Tensor(matrix), -Tensor(vector))  # type: ignore[call-overload]
        return layout.reshape(solved.node, x.shape)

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


def _equation(residual: Function, like: Node, args: Sequence) -> tuple[_Equation, list[Node]]:
    """The equation, and the values of its parameters: all that the residual reads."""
    x = build.placeholder(like.shape, like.dtype)
    error = as_tensor(tracing.call(residual, Tensor(x), *args)).node
    if error.size != x.size:
        raise DerivantError(
            f"There are {error.size} equations for {x.size} unknowns.",
            "Return one residual for each unknown.",
        )
    if error.dtype.itemsize > x.dtype.itemsize:
        return _equation(residual, build.cast(like, error.dtype), args)
    error = layout.reshape(build.cast(error, x.dtype), x.shape)
    values = captured([error], [x])
    parameters = tuple(build.placeholder(value.shape, value.dtype) for value in values)
    (error,) = optimize.stabilise(build.rewrite([error], replaced=dict(zip(values, parameters))))
    return _Equation(error, x, parameters), values


def _as_solution(x: Node, equation: _Equation, values: Sequence[Node]) -> Tensor:
    x = build.apply(fn.stop_gradient, build.cast(x, equation.unknown.dtype))
    return Tensor(Custom((x, *values), equation))


def _implicit(residual: Function, _: None, solution: Any, *args: Any) -> Tensor:
    x = floating(solution)
    return _as_solution(x, *_equation(residual, x, args))


def implicit(residual: Function, solution: Any, *args: Any) -> Any:
    """`solution`, with the derivatives that `residual(solution, *args) == 0` implies.

    However it was found, by a loop or by a solver outside, that way is not differentiated.
    """
    return reused(_implicit, residual, None)(solution, *args)


def _verified(x: Any, step: Any, tolerance: float | None, equation: _Equation, values: list) -> Any:
    """x, or NaN unless it solves the equation, given the size of the last step.

    An entry whose solution is 0 never settles relative to its size. Then each equation must hold
    to its own rounding errors, so that a large unknown cannot hide another's failure.
    """
    eps = float(np.finfo(x.dtype).eps)
    limit = (eps**0.5 if tolerance is None else tolerance) * abs(x)
    is_settled = step <= limit + 16 * eps * abs(x)
    is_quiet = np.isfinite(x) & (step <= limit + 16 * eps * (1 + np.max(abs(x), initial=0)))
    margin = eps**0.6
    moves = abs(x) + np.where(is_settled, step, 0) / eps**0.75
    noise = equation.sensitivity(moves.node)

    def holds(point: Any) -> Any:
        error, scale = (
            Tensor(equation.at(y, point.node, values)) for y in (equation.residual, noise)
        )
        return np.all((error == 0) | (abs(error) <= margin * abs(scale)))

    rounded = np.where(is_settled, x, 0)
    found = np.where(np.all(is_settled) | holds(x), x, np.where(holds(rounded), rounded, np.nan))
    return np.where(np.all(is_quiet), found, np.nan)


def _solve(f: Function, settings: tuple[bool, int, float | None], guess: Any, *args: Any) -> Tensor:
    is_newton, steps, tolerance = settings

    def moved(x: Tensor, *args: Any) -> Any:
        return as_tensor(tracing.call(f, Tensor(x.node), *args)) - x

    equation, values = _equation(f if is_newton else moved, floating(guess), args)
    change = equation.correction(equation.residual) if is_newton else equation.residual

    def step(carry: tuple[Tensor, Tensor], _: None) -> tuple:
        x = carry[0]
        error, move = (Tensor(equation.at(y, x.node, values)) for y in (equation.residual, change))
        move = np.where(np.all(error == 0), 0, move)  # type: ignore[assignment]
        return (x + move, move), None

    start: Any = Tensor(build.cast(floating(guess), change.dtype))
    (x, last), _ = traced_scan(step, (start, start + np.inf), None, steps, False)
    found = _verified(x, abs(last), tolerance, equation, values)
    return _as_solution(found.node, equation, values)


def root(
    residual: Function, guess: Any, *args: Any, steps: int = 30, tolerance: float | None = None
) -> Any:
    """The x near `guess` with `residual(x, *args) == 0`, by `steps` steps of Newton's method.

    It is NaN unless the last step is within the relative `tolerance` (by default, half the digits).
    """
    return reused(_solve, residual, (True, step_count(steps, "steps"), tolerance))(guess, *args)


def fixed_point(
    f: Function, guess: Any, *args: Any, steps: int = 200, tolerance: float | None = None
) -> Any:
    """The x with `f(x, *args) == x`, by applying f `steps` times; NaN as for `root`."""
    return reused(_solve, f, (False, step_count(steps, "steps"), tolerance))(guess, *args)
