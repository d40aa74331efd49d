"""`fsolve` and `root` as a compiled loop: Powell's hybrid method.

It has MINPACK's rules for the trust region and for Broyden's updates, so that it ends at the root
that SciPy's does, and starts from the exact Jacobian. Those updates would fill a sparse Jacobian,
which instead keeps its factors for as long as they bring the residual down fast.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from derivant import tracing
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import chosen, is_finite, norm, real
from derivant.solvers.searching import Residual, refuse
from derivant.solvers.square_matrices import solver_of
from derivant.transforms.while_loops import traced_while

Function = Callable[..., Any]

# Sparse factors are renewed after a step that leaves more than this share of the residual.
_SLOWEST_CONTRACTION = 0.3


class _Search(NamedTuple):
    x: Any
    error: Any
    # The estimate of the Jacobian; for a sparse one, the point at which it is exact.
    model: Any
    scales: Any
    radius: Any
    has_moved: Any = False
    calls: Any = 1
    # Runs of good steps and of bad ones; of steps, and of exact Jacobians, that gained little.
    successes: Any = 0
    failures: Any = 0
    slow_steps: Any = 0
    slow_jacobians: Any = 0
    is_exact: Any = True


def _dogleg(state: _Search, J: Any) -> Any:
    """The step to the region's edge along the path through the Cauchy point to Newton's."""
    radius, scales = state.radius, state.scales
    newton, gradient = -solver_of(J)(state.error) * scales, state.error @ J / scales
    downhill = -gradient / norm(gradient)
    reach = norm(gradient) / norm(J @ (downhill / scales)) ** 2
    cauchy = np.minimum(reach, radius) * downhill
    onward = (newton - cauchy) / norm(newton - cauchy)
    along = cauchy @ onward
    bent = cauchy + (np.sqrt(along**2 + radius**2 - reach**2) - along) * onward
    edge = np.where((reach < radius) & np.all(is_finite(bent)), bent, cauchy)
    return np.where(norm(newton) <= radius, newton, edge) / scales


def _hybrid(
    f: Function,
    x0: Any,
    args: Any,
    xtol: Any = 1.49012e-8,
    maxfev: int = 0,
    factor: Any = 100,
    diag: Any = None,
    **_differences: Any,
) -> SimpleNamespace:
    x0 = real(x0).ravel()
    residual, most_calls = Residual(f, x0, args), maxfev or 200 * (x0.size + 1)

    def estimate(state: _Search) -> Any:
        return residual.jacobian(state.model) if residual.is_sparse else state.model

    def step(old: _Search) -> _Search:
        move = _dogleg(old, J := estimate(old))
        length, error = norm(old.scales * move), residual(old.x + move)
        radius = np.where(old.has_moved, old.radius, np.minimum(old.radius, length))
        before, expected = norm(old.error), old.error + J @ move
        gain = np.where(norm(error) < before, 1 - (norm(error) / before) ** 2, -1)
        promise = 1 - (norm(expected) / before) ** 2
        ratio = np.where(promise > 0, gain / promise, 0)
        is_poor, is_kept = ratio < 0.1, ratio >= 1e-4
        grows = (ratio >= 0.5) | (old.successes > 0)
        wider = np.where(grows, np.maximum(radius, 2 * length), radius)
        wider = np.where(abs(ratio - 1) <= 0.1, 2 * length, wider)
        failures = np.where(is_poor, old.failures + 1, 0)
        surprise = error - expected
        x, error = chosen(is_kept, (old.x + move, error), (old.x, old.error))
        exact = residual.jacobian(x)
        if residual.is_sparse:
            is_exact = gain < 1 - _SLOWEST_CONTRACTION**2
            model = np.where(is_exact, x, old.model)
        else:
            broyden = J + np.outer(surprise, old.scales**2 * move / length**2)
            is_exact = (failures == 2) | ~np.all(is_finite(broyden))
            model = np.where(is_exact, exact, broyden)
        grown = np.maximum(old.scales, residual.column_norms(exact))
        return _Search(
            x,
            error,
            model,
            np.where(is_exact & (diag is None), grown, old.scales),
            np.where(is_poor, radius / 2, wider),
            old.has_moved | is_kept,
            old.calls + 1,
            np.where(is_poor, 0, old.successes + 1),
            failures,
            np.where(gain >= 1e-3, 0, old.slow_steps + 1),
            np.where(
                gain >= 0.1, 0, old.slow_jacobians + (old.is_exact & (not residual.is_sparse))
            ),
            is_exact,
        )

    def is_settled(state: _Search) -> Any:
        return (state.radius <= xtol * norm(state.scales * state.x)) | np.all(state.error == 0)

    def holds(state: _Search, jacobian: Any, tolerance: Any) -> Any:
        """Each equation on its own scale, so that a large unknown cannot hide a failure."""
        leeway = np.where(is_settled(state), tolerance, 1e-10) * abs(state.x)
        leeway = leeway + 1e-10 * np.maximum(abs(x0), np.minimum(np.max(abs(state.x)), 1))
        allowed = residual.entrywise(abs, jacobian) @ leeway
        return np.all((abs(state.error) <= allowed) & is_finite(state.error))

    def goes_on(state: _Search) -> Any:
        is_gaining = (state.slow_steps < 10) & (state.slow_jacobians < 5)
        is_done = is_settled(state) & holds(state, estimate(state), xtol)
        return ~is_done & is_gaining & (state.calls < most_calls)

    J = residual.jacobian(x0)
    columns, model = residual.column_norms(J), x0 if residual.is_sparse else J
    scales = np.where(columns == 0, 1, columns) if diag is None else real(diag).ravel()
    size = norm(scales * x0)
    start = _Search(x0, residual(x0), model, scales, factor * np.where(size == 0, 1, size))
    end = traced_while(goes_on, step, start)
    success = holds(end, residual.jacobian(end.x), np.maximum(100 * xtol, 1e-6))
    x = residual.root(end.x, success)
    status = np.where(success, 1, np.where(end.calls < most_calls, 5, 2))
    return SimpleNamespace(x=x, fun=residual(x), success=success, status=status, nfev=end.calls)


def fsolve(
    func: Function,
    x0: Any,
    args: Any = (),
    fprime: Function | None = None,
    full_output: bool = False,
    col_deriv: bool = False,
    xtol: Any = 1.49012e-8,
    maxfev: int = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    """The exact Jacobian replaces `fprime` and the options for differences."""
    args = args if isinstance(args, tuple) else (args,)
    found = _hybrid(func, x0, args, xtol, maxfev, factor, diag)
    if not full_output:
        return found.x
    details = {"fvec": found.fun, "nfev": found.nfev}
    return found.x, details, found.status, "The solution converged if ier is 1."


def root(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Function | None = None,
    options: dict | None = None,
) -> SimpleNamespace:
    def alone(*point: Any) -> Any:
        return tracing.call(fun, *point)[0]

    refuse("optimize.root", method=method.lower() != "hybr", callback=callback)
    options = ({} if tol is None else {"xtol": tol}) | (options or {})
    args = args if isinstance(args, tuple) else (args,)
    return _hybrid(alone if jac and not callable(jac) else fun, x0, args, **options)
