"""Solutions of equations, differentiated by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import tracing
from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.solvers.arithmetic import chosen, is_finite, norm
from derivant.solvers.equation import Equation, as_solution, traced_equation
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.control_flow import step_count
from derivant.transforms.derivatives import floating, reused
from derivant.transforms.while_loops import traced_while

Function = Callable[..., Any]

_LEAST_SHARE = 2.0**-40


def _implicit(residual: Function, _: None, solution: Any, *args: Any) -> Tensor:
    x = floating(solution)
    return as_solution(x, *traced_equation(residual, x, args))


def implicit(residual: Function, solution: Any, *args: Any) -> Any:
    """`solution`, with the derivatives that `residual(solution, *args) == 0` implies.

    However it was found, by a loop or by a solver outside, that way is not differentiated.
    """
    return reused(_implicit, residual, None)(solution, *args)


def _is_small(step: Any, x: Any, tolerance: float | None, scale: Any) -> Any:
    """Whether it is within the tolerance of x, or the rounding errors of `scale`."""
    eps = float(np.finfo(x.dtype).eps)
    return step <= (eps**0.5 if tolerance is None else tolerance) * abs(x) + 16 * eps * scale


def _is_quiet(x: Any, step: Any, tolerance: float | None) -> Any:
    return is_finite(x) & _is_small(step, x, tolerance, 1 + np.max(abs(x), initial=0))


def _verified(x: Any, step: Any, tolerance: float | None, equation: Equation, values: list) -> Any:
    """x, or NaN unless it solves the equation, given the size of the last step.

    An entry whose solution is 0 never settles relative to its size. Then each equation must hold
    to its own rounding errors, so that a large unknown cannot hide another's failure.
    """
    eps = float(np.finfo(x.dtype).eps)
    is_settled = _is_small(step, x, tolerance, abs(x))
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
    return np.where(np.all(_is_quiet(x, step, tolerance)), found, np.nan)


class _Iteration:
    """Moving x by `change` until that is `negligible`. Each way gives x and the last move."""

    def __init__(
        self, equation: Equation, values: list, change: Node, steps: int, negligible: float
    ) -> None:
        self.equation, self.values, self.change = equation, values, change
        self.steps, self.negligible = steps, negligible

    def _at(self, x: Any) -> tuple[Any, Any]:
        """The residual, and the move."""
        nodes = self.equation.residual, self.change
        error, move = (Tensor(self.equation.at(y, x.node, self.values)) for y in nodes)
        return error, np.where(np.all(error == 0), 0, move)

    def plain(self, start: Any) -> tuple:
        def goes_on(carry: tuple) -> Any:
            x, move, count = carry
            return (count < self.steps) & np.any(abs(move) > self.negligible * abs(x))

        def step(carry: tuple) -> tuple:
            move = self._at(carry[0])[1]
            return carry[0] + move, move, carry[2] + 1

        return traced_while(goes_on, step, (start, start + np.inf, 0))[:2]

    def damped(self, start: Any, is_wanted: Any) -> tuple:
        """Each move is halved until the residual falls; entry by entry, if they are independent."""
        size = abs if self.equation.is_elementwise else norm

        def goes_on(carry: list) -> Any:
            x, move, error, share, count = carry
            is_moving = (abs(move) > self.negligible * abs(x)) | (error == np.inf)
            return is_wanted & np.any(is_moving & (count < self.steps) & (share > _LEAST_SHARE))

        def step(carry: list) -> list:
            x, move, before, share, count = carry
            error, onward = self._at(trial := x + share * move)
            taken = trial, onward, size(error), np.ones_like(share), count + 1
            return chosen(size(error) < before, taken, (x, move, before, share / 2, count))

        zeros = np.zeros_like(size(start))
        first = [start, np.zeros_like(start), zeros + np.inf, zeros + 1, zeros]
        x, move, error, *_ = traced_while(goes_on, step, first)
        return np.where(error < np.inf, x + move, np.nan), move


def _solve(f: Function, settings: tuple[bool, int, float | None], guess: Any, *args: Any) -> Tensor:
    is_newton, steps, tolerance = settings

    def moved(x: Tensor, *args: Any) -> Any:
        return as_tensor(tracing.call(f, Tensor(x.node), *args)) - x

    equation, values = traced_equation(f if is_newton else moved, floating(guess), args)
    change = equation.correction(equation.residual) if is_newton else equation.residual

    # Newton's next step would be about the square of the last.
    eps = float(np.finfo(change.dtype).eps)
    negligible = min(eps**0.75 if is_newton else eps, np.inf if tolerance is None else tolerance)
    iteration = _Iteration(equation, values, change, steps, negligible)
    start = Tensor(build.cast(floating(guess), change.dtype))
    x, last = iteration.plain(start)
    if is_newton:
        # Full steps come first, as they also cross a local minimum of the residual.
        is_lost = ~(_is_quiet(x, abs(last), tolerance) & is_finite(np.max(abs(x), initial=0)))
        is_lost = is_lost if equation.is_elementwise else np.any(is_lost)
        x, last = chosen(is_lost, iteration.damped(start, np.any(is_lost)), (x, last))
    found = _verified(x, abs(last), tolerance, equation, values)
    return as_solution(found.node, equation, values)


def root(
    residual: Function, guess: Any, *args: Any, steps: int = 30, tolerance: float | None = None
) -> Any:
    """The x near `guess` with `residual(x, *args) == 0`, by up to `steps` Newton steps.

    If those fail, it starts again with damped ones. It is NaN unless the last step is within the
    relative `tolerance` (by default, half the digits).
    """
    return reused(_solve, residual, (True, step_count(steps, "steps"), tolerance))(guess, *args)


def fixed_point(
    f: Function, guess: Any, *args: Any, steps: int = 200, tolerance: float | None = None
) -> Any:
    """The x with `f(x, *args) == x`, by applying f up to `steps` times; NaN as for `root`."""
    return reused(_solve, f, (False, step_count(steps, "steps"), tolerance))(guess, *args)
