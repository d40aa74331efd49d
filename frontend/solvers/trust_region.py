"""A least sum of squares as a compiled loop: Levenberg-Marquardt in a trust region.

An unknown that the gradient presses against its bound is held there. The loop goes on past the
user's tolerances, since the derivative is that of the exact minimum.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import chosen, is_finite, norm
from derivant.solvers.krylov import conjugate_gradients
from derivant.solvers.searching import Residual
from derivant.solvers.square_matrices import solver_of
from derivant.transforms.while_loops import traced_while

# With more unknowns, a sparse Jacobian is only multiplied by vectors.
_MOST_FACTORISED = 500


class Tolerances(NamedTuple):
    cost: Any
    x: Any
    gradient: Any


class _Point(NamedTuple):
    x: Any
    cost: Any
    gradient: Any
    # J.T @ J, or only its diagonal.
    gram: Any


class _Fit(NamedTuple):
    point: _Point
    scales: Any
    radius: Any
    # The share of the gradient that an iteration for the next step may leave.
    slack: Any
    calls: Any
    status: Any
    is_finished: Any


def symmetric_solver(matrix: Any) -> Callable[[Any], Any]:
    """The matrix is scaled to a unit diagonal, and kept just clear of singular."""
    size = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    solve = solver_of(matrix / size / size[:, None] + 1e-15 * len(size) * np.eye(len(size)))
    return lambda vector: solve(vector / size) / size


class _Factorised:
    """The quadratic model of the cost, with its matrix at hand."""

    is_exact = True

    def __init__(self, f: Residual) -> None:
        self.f = f

    def gram(self, J: Any) -> Any:
        return J.T @ J

    def diagonal(self, point: _Point) -> Any:
        return np.diag(point.gram)

    def times(self, point: _Point, vector: Any) -> Any:
        return point.gram @ vector

    def step(self, fit: _Fit, weights: Any) -> Any:
        """The least damping that keeps the step within the radius, by Newton's method from 0."""
        gram, gradient = fit.point.gram * weights * weights[:, None], fit.point.gradient * weights

        def damped(state: tuple) -> tuple:
            _, damping, count = state
            solve = symmetric_solver(gram + damping * np.eye(len(gram)))
            step = -solve(gradient)
            more = (norm(step) / fit.radius - 1) * (step @ step) / (step @ solve(step))
            return step, damping + more, count + 1

        def is_long(state: tuple) -> Any:
            return (norm(state[0]) > 1.02 * fit.radius) & (state[2] < 40)

        return traced_while(is_long, damped, (np.full_like(gradient, np.inf), 0.0, 0))[0] * weights


class _Iterated(_Factorised):
    """The same model, by products with the Jacobian alone."""

    is_exact = False

    def gram(self, J: Any) -> Any:
        return self.f.column_norms(J) ** 2

    def diagonal(self, point: _Point) -> Any:
        return point.gram

    def times(self, point: _Point, vector: Any) -> Any:
        J = self.f.jacobian(point.x)
        return (J @ vector) @ J

    def step(self, fit: _Fit, weights: Any) -> Any:
        """Steihaug's: conjugate gradients, cut off at the radius."""
        point = fit.point
        inverse = np.where((weights > 0) & (point.gram > 0), 1 / point.gram, 0)
        enough = fit.slack**2 * (point.gradient**2 @ inverse)

        def goes_on(state: Any) -> Any:
            is_inside = norm(state.x * fit.scales) < fit.radius
            return (
                is_inside & (state.error**2 @ inverse > enough) & (state.passes < 10 * len(inverse))
            )

        start = np.zeros_like(inverse), -point.gradient
        operators = lambda v: self.times(point, v), lambda v: v * inverse
        step = conjugate_gradients(*operators, *start, goes_on).x
        return step * np.minimum(1, fit.radius / norm(step * fit.scales))


def _minpack_radii(old: _Fit, move: Any, length: Any, gain: Any, ratio: Any) -> tuple:
    """After a poor step, towards the least of a parabola through the two costs; after another."""
    slope = move @ old.point.gradient
    share = np.where(gain >= 0, 0.5, slope / (slope + gain) / 2)
    share = np.where((share > 0.1) & (gain > -99 * old.point.cost), share, 0.1)
    radius = np.where(old.calls == 1, np.minimum(old.radius, length), old.radius)
    grows = (ratio > 0.75) | (length < 0.9 * radius)
    return share * np.minimum(radius, 10 * length), np.where(grows, 2 * length, radius)


def _trf_radii(old: _Fit, move: Any, length: Any, gain: Any, ratio: Any) -> tuple:
    grows = (ratio > 0.75) & (length > 0.95 * old.radius)
    return length / 4, np.where(grows, 2 * old.radius, old.radius)


def minimum(
    f: Residual,
    x0: Any,
    low: Any,
    high: Any,
    tolerances: Tolerances,
    scales: Any,
    most_calls: int,
    is_minpack: bool,
) -> tuple[Any, Any, Any, Any]:
    """x with its derivatives, the side of each bound that holds it, SciPy's status, and the calls.

    Without `scales`, the unknowns are scaled by the columns of the Jacobian.
    """
    model = (_Iterated if f.is_sparse and x0.size > _MOST_FACTORISED else _Factorised)(f)
    adapts, least_slack = scales is None, np.clip(np.sqrt(tolerances.cost), 1e-4, 0.03)

    def measured(x: Any) -> _Point:
        r, J = f(x), f.jacobian(x)
        return _Point(x, r @ r / 2, r @ J, model.gram(J))

    def free_at(point: _Point) -> Any:
        is_at_top = (point.x >= high) & (point.gradient < 0)
        return ~np.where(point.gradient > 0, point.x <= low, is_at_top)

    def is_stationary(point: _Point) -> Any:
        """A search can also stall at a kink or at the edge of the function's domain."""
        columns = np.sqrt(model.diagonal(point))
        noise = 1e-4 * np.sqrt(point.cost) + 1e-10 * norm(columns * point.x)
        return np.all(~free_at(point) | (abs(point.gradient) <= columns * noise))

    def step(old: _Fit) -> _Fit:
        here, is_free = old.point, free_at(old.point)
        wanted = here.x + model.step(old, np.where(is_free, 1 / old.scales, 0))
        there = measured(np.clip(wanted, low, high))
        move, length = there.x - here.x, norm((wanted - here.x) * old.scales)
        gain = here.cost - there.cost
        promise = -move @ (here.gradient + model.times(here, move) / 2)
        is_usable = (gain > 0) & np.all(is_finite(there.gram))
        ratio = np.where(is_usable & (promise > 0), gain / promise, 0)
        radii = (_minpack_radii if is_minpack else _trf_radii)(old, move, length, gain, ratio)
        point = _Point(*chosen(is_usable, there, here))

        # A step that was solved for loosely cannot show that the minimum is reached.
        is_sure = model.is_exact | (old.slack <= 3 * least_slack)
        is_level = is_sure & (gain < tolerances.cost * here.cost) & (ratio > 0.25)
        is_short = is_sure & (norm(wanted - here.x) < tolerances.x * (tolerances.x + norm(here.x)))
        is_flat = np.max(abs(np.where(is_free, here.gradient, 0))) < tolerances.gradient
        is_rounding = (length <= 1e-13 * norm(here.x * old.scales)) | (
            np.all(wanted == there.x) & (abs(promise) <= 1e-15 * here.cost)
        )
        status = np.select([is_flat, is_level, is_short | is_rounding], [1, 2, 3], 0)
        # Iterating down to rounding would take several times as long as the fit.
        is_enough = False if model.is_exact else (status > 0) & is_stationary(point)
        return _Fit(
            point,
            np.maximum(old.scales, np.sqrt(model.diagonal(point))) if adapts else old.scales,
            np.where(ratio < 0.25, *radii),
            np.where(is_usable, np.clip(gain / here.cost, least_slack, 0.1), old.slack),
            old.calls + 1,
            np.where(old.status == 0, status, old.status),
            is_rounding | is_enough | (length != length),
        )

    first = measured(x0)
    columns = np.sqrt(model.diagonal(first))
    scales = np.where(columns > 0, columns, 1.0) if adapts else scales + np.zeros(x0.shape)
    radius = np.where(norm(x0 * scales) == 0, 1, norm(x0 * scales)) * (100 if is_minpack else 1)
    end = traced_while(
        lambda fit: ~fit.is_finished & (fit.calls < most_calls),
        step,
        _Fit(first, scales, radius, 0.1, 1, 0, False),
    )
    last, is_free = end.point, free_at(end.point)
    status = np.where(is_finite(last.cost), end.status, 0)
    side = np.where(is_free, 0, np.where(last.gradient > 0, -1, 1))
    bound = np.where(side < 0, low, np.where(is_free, 0, high))
    x = f.minimum(last.x, status > 0, is_stationary(last), is_free, bound)
    return x, side, status, end.calls
