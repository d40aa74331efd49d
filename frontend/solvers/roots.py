"""Solutions of equations, differentiated by the implicit function theorem."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import tracing
from derivant.computations import build
from derivant.solvers.equation import Equation, as_solution, traced_equation
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.control_flow import step_count
from derivant.transforms.derivatives import floating, reused
from derivant.transforms.while_loops import traced_while

Function = Callable[..., Any]


def _implicit(residual: Function, _: None, solution: Any, *args: Any) -> Tensor:
    x = floating(solution)
    return as_solution(x, *traced_equation(residual, x, args))


def implicit(residual: Function, solution: Any, *args: Any) -> Any:
    """`solution`, with the derivatives that `residual(solution, *args) == 0` implies.

    However it was found, by a loop or by a solver outside, that way is not differentiated.
    """
    return reused(_implicit, residual, None)(solution, *args)


def _verified(x: Any, step: Any, tolerance: float | None, equation: Equation, values: list) -> Any:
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

    equation, values = traced_equation(f if is_newton else moved, floating(guess), args)
    change = equation.correction(equation.residual) if is_newton else equation.residual

    # Newton's next step would be about the square of the last.
    eps = float(np.finfo(change.dtype).eps)
    negligible = min(eps**0.75 if is_newton else eps, np.inf if tolerance is None else tolerance)

    def goes_on(carry: tuple) -> Any:
        x, move, count = carry
        return (count < steps) & np.any(abs(move) > negligible * abs(x))

    def step(carry: tuple) -> tuple:
        x, _, count = carry
        error, move = (Tensor(equation.at(y, x.node, values)) for y in (equation.residual, change))
        move = np.where(np.all(error == 0), 0, move)  # type: ignore[assignment]
        return x + move, move, count + 1

    start: Any = Tensor(build.cast(floating(guess), change.dtype))
    x, last, _ = traced_while(goes_on, step, (start, start + np.inf, 0))
    found = _verified(x, abs(last), tolerance, equation, values)
    return as_solution(found.node, equation, values)


def root(
    residual: Function, guess: Any, *args: Any, steps: int = 30, tolerance: float | None = None
) -> Any:
    """The x near `guess` with `residual(x, *args) == 0`, by up to `steps` Newton steps.

    It is NaN unless the last step is within the relative `tolerance` (by default, half the digits).
    """
    return reused(_solve, residual, (True, step_count(steps, "steps"), tolerance))(guess, *args)


def fixed_point(
    f: Function, guess: Any, *args: Any, steps: int = 200, tolerance: float | None = None
) -> Any:
    """The x with `f(x, *args) == x`, by applying f up to `steps` times; NaN as for `root`."""
    return reused(_solve, f, (False, step_count(steps, "steps"), tolerance))(guess, *args)
