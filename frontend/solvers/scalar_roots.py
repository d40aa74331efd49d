"""SciPy's searches for the root of one unknown, as compiled loops.

They take SciPy's steps, so that among several roots they find the same one. The derivative comes
from the equation, and a search that fails gives NaN or SciPy's exception.
"""

import operator
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from derivant import tracing
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import chosen, real
from derivant.solvers.equation import traced_call
from derivant.solvers.searching import Residual, insist, insist_solved, refuse
from derivant.transforms.while_loops import traced_while

Function = Callable[..., Any]

_LEAST_RTOL = 4 * float(np.finfo(float).eps)
_ArrayResults = namedtuple("_ArrayResults", ["root", "converged", "zero_der"])


@dataclass
class RootResults:
    root: Any
    converged: Any
    iterations: Any
    function_calls: Any
    method: str

    @property
    def flag(self) -> str:
        return "converged" if self.converged else "convergence error"


def _reported(results: RootResults, full_output: bool, disp: bool) -> Any:
    if disp:
        insist_solved(results.converged, RuntimeError(f"{results.method} failed to converge."))
    return (results.root, results) if full_output else results.root


# In a bracket


def _brent(f: Residual, a: Any, b: Any, tolerance: Function, maxiter: int, method: str) -> tuple:
    """Each point is (x, f(x)). `best` and `far` bracket the root, and `last` was best before."""

    def ordered(last: Sequence, best: Sequence, far: Sequence, steps: Sequence) -> list:
        has_crossed = np.signbit(last[1]) != np.signbit(best[1])
        far = chosen(has_crossed, last, far)
        steps = chosen(has_crossed, [best[0] - last[0]] * 2, steps)
        is_better = abs(far[1]) < abs(best[1])
        pairs = (best, last), (far, best), (best, far)
        return [*[chosen(is_better, *pair) for pair in pairs], steps]

    def is_open(best: Sequence, far: Sequence) -> Any:
        return (abs(best[1]) > 0) & (abs(far[0] - best[0]) >= tolerance(best[0]))

    def step(state: list) -> list:
        (u, fu), (x, fx), (w, fw), (older, old), count = state
        least, half = tolerance(x) / 2, (w - x) / 2
        near, wide = (fu - fx) / (u - x), (fw - fx) / (w - x)
        if method == "brenth":
            curved = (fw - fu) / (fw * near - fu * wide)
        else:
            curved = (fw * wide - fu * near) / (wide * near * (fw - fu))
        trial = -fx * np.where(u == w, 1 / near, curved)
        is_short = 2 * abs(trial) < np.minimum(abs(older), 3 * abs(half) - least)
        is_trusted = (abs(older) > least) & (abs(fx) < abs(fu)) & is_short
        steps = chosen(is_trusted & (method != "bisect"), [old, trial], [half, half])
        new = x + np.where(abs(steps[1]) > least, steps[1], np.copysign(least, half))
        return [*ordered((x, fx), (new, f(new)), (w, fw), steps), count + 1]

    first, second = (a, f(a)), (b, f(b))
    _, best, far, _, count = traced_while(
        lambda state: is_open(*state[1:3]) & (state[-1] < maxiter),
        step,
        [*ordered(first, second, first, [b - a] * 2), 0],
    )
    return best, ~is_open(best, far), count


def _in_bracket(
    method: str,
    f: Function,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = _LEAST_RTOL,
    maxiter: int = 100,
) -> tuple[RootResults, Any]:
    """The results, and whether the function was a number at all points tried."""
    insist(xtol > 0, ValueError("xtol too small"))
    insist(rtol >= _LEAST_RTOL, ValueError("rtol too small"))
    a, b = real(a).reshape(()), real(b).reshape(())
    residual = Residual(f, a, args if isinstance(args, tuple) else (args,))
    ends = np.stack([residual(a), residual(b)])
    is_bracket = ~(np.prod(np.sign(ends)) > 0)
    insist_solved(is_bracket, ValueError("f(a) and f(b) must have different signs"))

    def tolerance(x: Any) -> Any:
        return xtol + rtol * abs(x)

    (x, error), is_closed, count = _brent(residual, a, b, tolerance, maxiter, method)
    is_number = ~np.isnan(error) & ~np.any(np.isnan(ends))
    # A bracket also closes on a jump, where the equation says nothing of the derivative.
    explained = 100 * abs(residual.slope(x)) * tolerance(x) + 1e-9 * np.min(abs(ends))
    is_found = is_closed & is_number & is_bracket
    root = residual.crossing(x, is_found, abs(error) <= explained)
    return RootResults(root, is_found, count + 1, count + 2, method), is_number


def bracketing(method: str) -> Function:
    """`brentq`, `brenth` or `bisect`."""

    def search(
        f: Function,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = 2e-12,
        rtol: Any = _LEAST_RTOL,
        maxiter: int = 100,
        full_output: bool = False,
        disp: bool = True,
    ) -> Any:
        results, is_number = _in_bracket(method, f, a, b, args, xtol, rtol, maxiter)
        insist_solved(is_number, ValueError("The function value is NaN; solver cannot continue."))
        return _reported(results, full_output, disp)

    return search


# From a guess. An array holds independent equations.


def _iterated(advance: Function, start: list, is_close: Function, maxiter: int) -> list:
    """x, whether it converged, whether the slope was 0, and the number of steps.

    The point is the first of a list. `advance` gives the next list, the residual and the slope.
    """

    def is_running(state: list) -> Any:
        points, converged, is_flat, _ = state
        return ~converged & ~is_flat & ~np.isnan(points[0])

    def step(state: list) -> list:
        points, converged, is_flat, count = state
        moved, error, slope = advance(*points)
        runs = is_running(state) & (error != 0)
        is_flat, moves = is_flat | runs & (slope == 0), runs & (slope != 0)
        converged = converged | (error == 0) | moves & is_close(moved[0], points[0])
        return [chosen(moves, moved, points), converged, is_flat, count + 1]

    no = np.zeros_like(start[0], bool)
    points, *rest = traced_while(
        lambda state: np.any(is_running(state)) & (state[-1] < maxiter), step, [start, no, no, 0]
    )
    return [points[0], *rest]


def _by_secants(f: Residual, x0: Any, x1: Any) -> tuple[Function, list]:
    def advance(x: Any, fx: Any, u: Any, fu: Any) -> tuple:
        new = x - fx * ((x - u) / (fx - fu))
        return [new, f(new), x, fx], fx, fx - fu

    if x1 is None or x0.size > 1:
        nudge = np.finfo(float).eps ** 0.33 if x0.size > 1 else 1e-4
        x1 = x0 * (1 + nudge) + np.where(x0 >= 0, nudge, -nudge)
    x1 = real(x1).reshape(x0.shape)
    insist(x1 != x0, ValueError("x1 and x0 must be different"))
    first, second = [x0, f(x0)], [x1, f(x1)]
    swaps = (abs(second[1]) < abs(first[1])) & (x0.size == 1)
    return advance, chosen(swaps, first + second, second + first)


def _by_tangents(f: Residual, slope: Function, curvature: Function | None) -> Function:
    def advance(x: Any) -> tuple:
        move = f(x) / slope(x)
        if curvature:  # Halley's step. For one unknown, SciPy takes it only if it points downhill.
            bend = move * curvature(x) / slope(x) / 2
            move = np.where((abs(bend) < 1) | (x.size > 1), move / (1 - bend), move)
        return [x - move], f(x), slope(x)

    return advance


def _exact_slope() -> None:
    """As `fprime`, it asks for the derivative of the function itself."""


def newton(
    func: Function,
    x0: Any,
    fprime: Function | None = None,
    args: Sequence = (),
    tol: Any = 1.48e-8,
    maxiter: int = 50,
    fprime2: Function | None = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    insist(tol > 0, ValueError("tol too small"))
    if operator.index(maxiter) < 1:
        raise ValueError("maxiter must be greater than 0")
    x0 = real(x0)
    f, is_many = Residual(func, x0, args), x0.size > 1

    def traced(derivative: Function) -> Residual:
        return Residual(lambda x: traced_call(derivative, x, *args) + np.zeros(x0.shape), x0, ())

    def is_close(new: Any, old: Any) -> Any:
        return abs(new - old) <= (tol if is_many else tol + rtol * abs(old))

    if fprime is None:
        method, (advance, start) = "secant", _by_secants(f, x0, x1)
    else:
        slope = f.slope if fprime is _exact_slope else traced(fprime)
        advance = _by_tangents(f, slope, traced(fprime2) if fprime2 else None)
        method, start = "halley" if fprime2 else "newton", [x0]
    x, converged, is_flat, count = _iterated(advance, start, is_close, maxiter)
    root = f.root(x, converged)
    if is_many:
        insist_solved(np.any(converged | is_flat), RuntimeError("all failed to converge"))
        return _ArrayResults(root, converged, is_flat) if full_output else root
    calls = {"secant": count + 1, "newton": 2 * count, "halley": 3 * count}[method]
    return _reported(RootResults(root, converged, count, calls, method), full_output, disp)


def root_scalar(
    f: Function,
    args: Any = (),
    method: str | None = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: int | None = None,
    options: dict | None = None,
) -> RootResults:
    def part(k: int, *point: Any, together: Function = f) -> Any:
        return tracing.call(together, *point)[k]

    args = args if isinstance(args, tuple) else (args,)
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    given = {name: value for name, value in given.items() if value is not None} | (options or {})
    # With True for a derivative, f returns it too.
    if fprime2 and not callable(fprime2):
        fprime, fprime2 = True, partial(part, 2)
    if fprime and not callable(fprime):
        f, fprime = partial(part, 0), partial(part, 1)
    if not method and bracket is None and x0 is None:
        raise ValueError("Unable to select a solver without a bracket or a starting point.")
    from_guess = "halley" if fprime and fprime2 else "newton" if fprime or x1 is None else "secant"
    method = (method or (from_guess if bracket is None else "brentq")).lower()
    if method in ("brentq", "brenth", "bisect"):
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        return _in_bracket(method, f, bracket[0], bracket[1], args, **given)[0]
    derivatives = {
        "secant": {"x1": x1},
        "newton": {"fprime": fprime or _exact_slope},
        "halley": {"fprime": fprime, "fprime2": fprime2},
    }
    refuse("optimize.root_scalar", method=method not in derivatives)
    if x0 is None or (method == "halley" and not (fprime and fprime2)):
        raise ValueError(f"x0, and any derivatives that it uses, must be specified for {method}")
    given = {"tol" if name == "xtol" else name: value for name, value in given.items()}
    return newton(f, x0, args=args, full_output=True, disp=False, **given, **derivatives[method])[1]
