"""`least_squares` and `curve_fit`, with SciPy's signatures and results."""

import inspect
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from derivant import tracing
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import is_finite, real
from derivant.solvers.searching import (
    Residual,
    insist,
    insist_solved,
    refuse,
)
from derivant.solvers.trust_region import Tolerances, minimum, symmetric_solver
from derivant.tensor import Tensor
from derivant.transforms.derivatives import vmap

Function = Callable[..., Any]

_UNBOUNDED = (-np.inf, np.inf)


def _logarithmic(z: Any) -> Any:
    return np.where(z < 1e-4, 1 - z / 2 + z * z / 3 - z**3 / 4, np.log1p(z) / np.maximum(z, 1e-5))


def _angular(z: Any) -> Any:
    return np.where(z < 1e-4, 1 - z * z / 3, np.arctan(z) / np.maximum(z, 1e-5))


# For SciPy's rho(z) of a squared residual z: rho / z, and the curvature of rho / 2 by the residual.
_LOSSES: dict[str, tuple[Function, Function]] = {
    "soft_l1": (lambda z: 2 / (np.sqrt(1 + z) + 1), lambda z: (1 + z) ** -1.5),
    "huber": (lambda z: 1 - (1 - np.maximum(z, 1) ** -0.5) ** 2, lambda z: 1.0 * (z <= 1)),
    "cauchy": (_logarithmic, lambda z: (1 - z) / (1 + z) ** 2),
    "arctan": (_angular, lambda z: (1 - 3 * z * z) / (1 + z * z) ** 2),
}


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
    is_lm, is_robust = method == "lm", loss in _LOSSES
    refuse("optimize.least_squares", method=method not in ("trf", "lm"), verbose=verbose)
    refuse("optimize.least_squares", loss=not is_robust and loss != "linear", callback=callback)
    if is_lm and is_robust:
        raise ValueError("method='lm' supports only 'linear' loss function.")
    x0 = real(x0).ravel()
    low, high = (np.broadcast_to(limit, x0.shape) for limit in _limits(bounds))
    insist(low < high, ValueError("Each lower bound must be strictly less than each upper bound."))
    is_inside = np.all((low <= x0) & (x0 <= high))
    insist_solved(is_inside, ValueError("Initial guess is outside of provided bounds"))
    if is_lm:
        insist(np.isinf(low) & np.isinf(high), ValueError("Method 'lm' doesn't support bounds."))
    plain = Residual(lambda x: tracing.call(fun, x, *args, **kwargs or {}), x0, (), is_square=False)

    def tempered(x: Any) -> Any:
        """Residuals whose sum of squares is the robust cost."""
        return plain(x) * np.sqrt(_LOSSES[loss][0]((plain(x) / f_scale) ** 2))

    f = Residual(tempered, x0, (), is_square=False) if is_robust else plain
    adapts = isinstance(x_scale, str) or (x_scale is None and is_lm)
    tolerances = Tolerances(*[0 if tol is None else tol for tol in (ftol, xtol, gtol)])
    x, side, status, calls = minimum(
        *(f, np.where(is_inside, x0, np.nan), low, high, tolerances),
        scales=None if adapts else 1 / real(1 if x_scale is None else x_scale),
        most_calls=max_nfev or 200 * (x0.size + 1),
        is_minpack=is_lm,
    )
    J, gradient = plain.jacobian(x), f(x) @ f.jacobian(x)
    if is_robust:
        curvature = _LOSSES[loss][1]((plain(x) / f_scale) ** 2)
        J = np.sqrt(np.maximum(curvature, np.finfo(float).eps))[:, None] * J
    return SimpleNamespace(
        x=x,
        cost=f(x) @ f(x) / 2,
        fun=plain(x),
        jac=Tensor(J.node, sparse=jac_sparsity is not None),
        grad=gradient,
        optimality=np.max(abs(np.where(side == 0, gradient, 0))),
        active_mask=side,
        nfev=calls,
        njev=calls,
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
            insist_solved(is_finite(data), ValueError("array must not contain infs or NaNs"))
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
    insist_solved(found.success, RuntimeError("Optimal parameters not found."))
    (rows, count), gram = found.jac.shape, found.jac.toarray().T @ found.jac.toarray()
    covariance = vmap(symmetric_solver(gram))(real(np.eye(count)))
    # SciPy reports a covariance that the data do not determine as infinite.
    is_known = np.all((np.diag(covariance) * np.diag(gram) < 1e13) & (np.diag(gram) > 0))
    if not absolute_sigma:
        covariance, is_known = (
            covariance * 2 * found.cost / max(rows - count, 1),
            is_known & (rows > count),
        )
    return found.x, np.where(is_known | ~found.success, covariance, np.inf)
