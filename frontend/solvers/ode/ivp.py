"""`solve_ivp` and `odeint`, with SciPy's signatures and results."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import tracing
from derivant.numpy_api.signatures import unsupported
from derivant.solvers.arithmetic import real
from derivant.solvers.ode.integration import Options
from derivant.solvers.ode.problem import Problem
from derivant.solvers.ode.solution import Solution
from derivant.solvers.searching import insist

Function = Callable[..., Any]


def _insist(condition: Any, message: str) -> None:
    insist(condition, ValueError(message))


def _bound(function: Function, args: tuple, change: Function = lambda t, y: (t, y)) -> Function:
    return lambda t, y: tracing.call(function, *change(t, y), *args)


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    **options: Any,
) -> Solution:
    # These describe the Jacobian, which is derived.
    if unknown := options.keys() - {"jac", "jac_sparsity", "lband", "uband"}:
        raise unsupported(f"solve_ivp with `{min(unknown)}`")
    start, end = map(real, t_span)
    args = () if args is None else tuple(args)
    events = [] if events is None else [events] if callable(events) else list(events)
    rate = _bound(fun, args, lambda t, y: (t, y[:, None] if vectorized else y))
    first_step = 0.0 if first_step is None else first_step
    settings = Options(start, end, real(y0), rtol, atol, max_step, first_step)
    problem = Problem([rate, *[_bound(event, args) for event in events]], settings, method)
    if t_eval is not None:
        t_eval = real(t_eval)
        if t_eval.ndim != 1:
            raise ValueError("`t_eval` must be 1-dimensional.")
        is_within = (t_eval >= np.minimum(start, end)) & (t_eval <= np.maximum(start, end))
        _insist(is_within, "Values in `t_eval` are not within `t_span`.")
        is_sorted = np.diff(t_eval) * np.sign(end - start) > 0
        _insist(is_sorted, "Values in `t_eval` are not properly sorted.")
    return Solution(problem, t_eval, events, dense_output)


def odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: tuple = (),
    Dfun: Function | None = None,
    *,
    rtol: Any = None,
    atol: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    # These describe the Jacobian, or tune LSODA's own steps and messages.
    free = {"col_deriv", "ml", "mu", "mxstep", "mxhnil", "mxordn", "mxords", "printmessg", "ixpr"}
    for name in [name for name in options.keys() - free if options[name] not in (None, False)]:
        raise unsupported(f"odeint with `{name}`")
    times = real(t).ravel()
    is_monotonic = np.all(np.diff(times) >= 0) | np.all(np.diff(times) <= 0)
    _insist(is_monotonic, "The values in t must be monotonically increasing or decreasing.")
    rtol, atol = (1.49012e-8 if tolerance is None else tolerance for tolerance in (rtol, atol))
    max_step = np.where(real(hmax) > 0, hmax, np.inf)
    settings = Options(times[0], times[-1], np.atleast_1d(real(y0)), rtol, atol, max_step, abs(h0))
    args = args if isinstance(args, tuple) else (args,)
    rate = _bound(func, args, lambda t, y: (t, y) if tfirst else (y, t))
    return Problem([rate], settings, "LSODA").at_times(times)[2].T
