"""`least_squares` and `curve_fit` as a compiled loop: Levenberg-Marquardt in a trust region.

An unknown that the gradient presses against its bound is held there. The loop goes on past the
user's tolerances, to rounding, since the derivative is that of the exact minimum.
"""

import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from derivant import tracing
from derivant.numpy_api.registry import np
from derivant.solvers.ode.system import real
from derivant.solvers.searching import (
    Residual,
    chosen,
    insist,
    norm,
    quiet_solver,
    refuse,
    unknowns,
)
from derivant.transforms.while_loops import traced_while

Function = Callable[..., Any]

_UNBOUNDED = (-np.inf, np.inf)


class _Point(NamedTuple):
    x: Any
    cost: Any
    gradient: Any
    gram: Any


class _Fit(NamedTuple):
    point: _Point
    scales: Any
    radius: Any
    calls: Any
    status: Any
    is_finished: Any


def _symmetric_solver(matrix: Any) -> Function:
    """The matrix is scaled to a unit diagonal, and kept just clear of singular."""
    size = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    solve = quiet_solver(matrix / size / size[:, None] + 1e-15 * len(size) * np.eye(len(size)))
    return lambda vector: solve(vector / size) / size


def _step_within(gram: Any, gradient: Any, radius: Any) -> Any:
    """The least damping that keeps the step within the radius, by Newton's method from 0."""

    def damped(state: tuple) -> tuple:
        _, damping, count = state
        solve = _symmetric_solver(gram + damping * np.eye(len(gram)))
        step = -solve(gradient)
        return (
            step,
            damping + (norm(step) / radius - 1) * (step @ step) / (step @ solve(step)),
            count + 1,
        )

    def is_long(state: tuple) -> Any:
        return (norm(state[0]) > 1.02 * radius) & (state[2] < 40)

    return traced_while(is_long, damped, (np.full_like(gradient, np.inf), 0.0, 0))[0]


def _limits(bounds: Any) -> list:
    return [real(x) for x in ((bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds)]


def least_squares(
    fun: Function,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = _UNBOUNDED,
    method: str = "trf",
    ftol: Any = 1e-8,
    xtol: Any = 1e-8,
    gtol: Any = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: dict | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Sequence = (),
    kwargs: dict | None = None,
    callback: Function | None = None,
    workers: Any = None,
) -> SimpleNamespace:
    """The exact Jacobian replaces `jac`, and the options for differences and for linear algebra."""
    unknown_method, is_lm = method not in ("trf", "lm"), method == "lm"
    refuse("optimize.least_squares", method=unknown_method, loss=loss != "linear")
    refuse("optimize.least_squares", verbose=verbose, callback=callback)
    x0 = unknowns(x0)
    low, high = (np.broadcast_to(limit, x0.shape) for limit in _limits(bounds))
    insist(low < high, ValueError("Each lower bound must be strictly less than each upper bound."))
    insist((low <= x0) & (x0 <= high), ValueError("Initial guess is outside of provided bounds"))
    if is_lm:
        insist(np.isinf(low) & np.isinf(high), ValueError("Method 'lm' doesn't support bounds."))
    f = Residual(lambda x: tracing.call(fun, x, *args, **kwargs or {}), x0, (), is_square=False)
    ftol, xtol, gtol = (0 if tol is None else tol for tol in (ftol, xtol, gtol))
    adapts = isinstance(x_scale, str) or (x_scale is None and is_lm)

    def measured(x: Any) -> _Point:
        r, J = f(x), f.jacobian(x)
        return _Point(x, r @ r / 2, r @ J, J.T @ J)

    def free_at(point: _Point) -> Any:
        return ~np.where(
            point.gradient > 0, point.x <= low, (point.x >= high) & (point.gradient < 0)
        )

    def step(old: _Fit) -> _Fit:
        here, is_free = old.point, free_at(old.point)
        weights = np.where(is_free, 1 / old.scales, 0)
        gram, gradient = here.gram * weights * weights[:, None], here.gradient * weights
        wanted = here.x + _step_within(gram, gradient, old.radius) * weights
        there = measured(np.clip(wanted, low, high))
        move, length = there.x - here.x, norm((wanted - here.x) * old.scales)
        gain, promise = here.cost - there.cost, -move @ (here.gradient + here.gram @ move / 2)
        is_usable = (gain > 0) & np.all(np.isfinite(there.gram))
        ratio = np.where(is_usable & (promise > 0), gain / promise, 0)
        if is_lm:
            slope = move @ here.gradient
            # MINPACK's rule: towards the least of a parabola through the two costs.
            share = np.where(gain >= 0, 0.5, slope / (slope + gain) / 2)
            share = np.where((share > 0.1) & (gain > -99 * here.cost), share, 0.1)
            radius = np.where(old.calls == 1, np.minimum(old.radius, length), old.radius)
            shrunk = share * np.minimum(radius, 10 * length)
            radius = np.where((ratio > 0.75) | (length < 0.9 * radius), 2 * length, radius)
        else:
            shrunk, grows = length / 4, (ratio > 0.75) & (length > 0.95 * old.radius)
            radius = np.where(grows, 2 * old.radius, old.radius)
        point = _Point(*chosen(is_usable, there, here))
        is_level = (gain < ftol * here.cost) & (ratio > 0.25)
        is_short = norm(wanted - here.x) < xtol * (xtol + norm(here.x))
        is_flat = np.max(abs(np.where(is_free, here.gradient, 0))) < gtol
        is_finished = (length <= 1e-13 * norm(here.x * old.scales)) | (
            np.all(wanted == there.x) & (abs(promise) <= 1e-15 * here.cost)
        )
        status = np.select([is_flat, is_level, is_short | is_finished], [1, 2, 3], 0)
        return _Fit(
            point,
            np.maximum(old.scales, np.sqrt(np.diag(point.gram))) if adapts else old.scales,
            np.where(ratio < 0.25, shrunk, radius),
            old.calls + 1,
            np.where(old.status == 0, status, old.status),
            is_finished | np.isnan(length),
        )

    first = measured(x0)
    columns = np.sqrt(np.diag(first.gram))
    scales = 1 / real(1 if x_scale is None or adapts else x_scale) + np.zeros(x0.shape)
    scales = np.where(adapts & (columns > 0), columns, scales)
    radius = np.where(norm(x0 * scales) == 0, 1, norm(x0 * scales)) * (100 if is_lm else 1)
    most_calls = max_nfev or 200 * (x0.size + 1)
    end = traced_while(
        lambda fit: ~fit.is_finished & (fit.calls < most_calls),
        step,
        _Fit(first, scales, radius, 1, 0, False),
    )
    last, is_free = end.point, free_at(end.point)
    status = np.where(np.isfinite(last.cost), end.status, 0)
    # A search can also stall at a kink or at the edge of the function's domain.
    columns = np.sqrt(np.diag(last.gram))
    noise = 1e-4 * np.sqrt(last.cost) + 1e-10 * norm(columns * last.x)
    is_stationary = np.all(~is_free | (abs(last.gradient) <= columns * noise))
    side = np.where(is_free, 0, np.where(last.gradient > 0, -1, 1))
    x = f.minimum(
        last.x,
        status > 0,
        is_stationary,
        is_free,
        np.where(side < 0, low, np.where(is_free, 0, high)),
    )
    r, J = f(x), f.jacobian(x)
    return SimpleNamespace(
        x=x,
        cost=r @ r / 2,
        fun=r,
        jac=J,
        grad=r @ J,
        optimality=np.max(abs(np.where(is_free, r @ J, 0))),
        active_mask=side,
        nfev=end.calls,
        njev=end.calls,
        status=status,
        success=status > 0,
    )


def _feasible_start(count: int, low: Any, high: Any) -> Any:
    """SciPy's: the middle of a finite range, 1 inside a single bound, or else 1."""
    one_sided = np.where(np.isfinite(low), low + 1, np.where(np.isfinite(high), high - 1, 1))
    return np.where(np.isfinite(high - low), (low + high) / 2, one_sided) + np.zeros(count)


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = _UNBOUNDED,
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **options: Any,
) -> tuple[Any, Any]:
    refuse("optimize.curve_fit", full_output=full_output, nan_policy=nan_policy)
    (low, high), ydata, sigma = _limits(bounds), real(ydata), real(1 if sigma is None else sigma)
    is_array = isinstance(xdata, list | tuple) or hasattr(xdata, "dtype")
    xdata = real(xdata) if is_array else xdata
    if check_finite is None or check_finite:
        for data in (ydata, xdata)[: 1 + is_array]:
            insist(np.isfinite(data), ValueError("array must not contain infs or NaNs"))
    if p0 is None:
        kinds = [p.kind for p in inspect.signature(f).parameters.values()]
        count = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds) - 1
        if count < 1:
            raise ValueError("Unable to determine number of fit parameters.")
        p0 = _feasible_start(count, low, high)
    lower = np.linalg.cholesky(sigma) if sigma.ndim == 2 and sigma.size > 1 else None

    def misfit(p: Any) -> Any:
        errors = tracing.call(f, xdata, *p) - ydata
        return errors / sigma if lower is None else np.linalg.solve(lower, errors)

    if "maxfev" in options:
        options["max_nfev"] = options.pop("maxfev")
    is_open = all(x.node.is_static and np.isinf(x.value("bounds")).all() for x in (low, high))
    found = least_squares(
        misfit, p0, bounds=bounds, method=method or ("lm" if is_open else "trf"), **options
    )
    insist(found.success, RuntimeError("Optimal parameters not found."))
    (rows, count), gram = found.jac.shape, found.jac.T @ found.jac
    solve = _symmetric_solver(gram)
    covariance = np.stack([solve(real(column)) for column in np.eye(count)])
    # SciPy reports a covariance that the data do not determine as infinite.
    is_known = np.all((np.diag(covariance) * np.diag(gram) < 1e13) & (np.diag(gram) > 0))
    if not absolute_sigma:
        covariance, is_known = (
            covariance * 2 * found.cost / max(rows - count, 1),
            is_known & (rows > count),
        )
    return found.x, np.where(is_known, covariance, np.inf)
