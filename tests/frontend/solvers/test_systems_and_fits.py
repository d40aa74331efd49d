"""fsolve, root, least_squares and curve_fit inside traced functions, against SciPy's own."""

import numpy as np
import pytest
import test_nist
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from scipy.sparse.linalg import spsolve

import derivant as dv

TIMES = np.linspace(0, 4, 15)
DATA = 2.5 * np.exp(-1.3 * TIMES) + 0.5 + 0.05 * np.sin(7 * TIMES)


def differences(f, x, h=1e-4):
    return np.transpose([(f(x + move) - f(x - move)) / (2 * h) for move in h * np.eye(len(x))])


def helix(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + np.where(x[0] < 0, 0.5, 0)
    return [10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]]


# From Moré, Garbow and Hillstrom's test set, with their starts.
SYSTEMS = {
    "rosenbrock": (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),
    "powell_scaled": (lambda x: [1e4 * x[0] * x[1] - 1, np.sum(np.exp(-x)) - 1.0001], [0, 1]),
    "helix": (helix, [-1, 0, 0]),
    "brown": (lambda x: np.append((x + np.sum(x) - 11)[:-1], np.prod(x) - 1), [0.5] * 10),
    "broyden": (
        lambda x: (3 - 2 * x) * x - np.r_[0, x[:-1]] - 2 * np.r_[x[1:], 0] + 1,
        [-1] * 10,
    ),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_ends_at_scipys_root(name, native_backend):
    f, start = SYSTEMS[name]
    solve = dv.jit(lambda x0: optimize.fsolve(f, x0))
    for x0 in np.multiply.outer([1.0, 10.0], start):
        assert_allclose(solve(x0), optimize.fsolve(f, x0), 1e-5, 1e-8)


def test_a_roots_derivatives_and_failures(native_backend):
    def solve(c):
        found = optimize.root(lambda x, c: [x[0] ** 2 - c, x[1] - 2.5e19], [1, 1e19], c)
        return found.success, found.x[0]

    def everything(c):
        return *solve(c), dv.grad(dv.grad(lambda c: solve(c)[1]))(c)

    found = dv.vmap(everything)(np.array([4.0, -1.0]))
    assert_allclose(found, [[1, 0], [2, np.nan], [-1 / 32, np.nan]], 1e-6)


HARD = {"BoxBOD", "MGH09", "MGH10", "Thurber"}


@pytest.mark.parametrize("method", ["lm", "trf"])
@pytest.mark.parametrize("name", sorted(HARD.intersection(test_nist.NAMES)))
def test_a_fit_reaches_the_certified_values_if_scipys_does(name, method, native_backend):
    residual, data, (*starts, certified, _) = test_nist.read(name)

    def fit(start):
        return optimize.least_squares(residual, start, method=method, args=data).x

    compiled = dv.jit(fit)
    for start in starts:
        with np.errstate(all="ignore"):
            if np.allclose(fit(start), certified, 1e-2, 0):
                assert_allclose(compiled(start), certified, 1e-5)


def decay(t, a, rate, floor):
    return a * np.exp(-rate * t) + floor


@pytest.mark.parametrize(
    "options",
    [{}, {"sigma": 1 + TIMES, "absolute_sigma": True}, {"bounds": (0, [9, 1, np.inf])}],
    ids=["plain", "weighted", "bounded"],
)
def test_a_curve_and_its_derivatives_by_the_data(options, native_backend):
    def fit(y):
        tight = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-14)
        best, covariance = optimize.curve_fit(decay, TIMES, y, **options, **tight)
        return np.append(best, np.diag(covariance))

    value, J = dv.jit(lambda y: (fit(y), dv.jacobian(fit)(y)))(DATA)
    assert_allclose(value, fit(DATA), 1e-6)
    assert_allclose(J, differences(fit, DATA, 1e-3), 1e-2, 1e-4)


def test_a_batch_of_fits_with_a_failure(backend):
    def rate(y):
        return optimize.curve_fit(lambda t, a, b: decay(t, a, b, 0), TIMES, y)[0][1]

    batch = np.exp(-np.multiply.outer([0.5, np.nan, 2], TIMES))
    assert_allclose(dv.vmap(rate)(batch), [0.5, np.nan, 2])


def test_options_that_are_not_honoured_are_refused():
    with pytest.raises(dv.DerivantError, match="loss"):
        dv.jit(lambda c: optimize.least_squares(lambda p: p - c, [1.0], loss=np.sqrt).x)(np.ones(1))
    with pytest.raises(dv.DerivantError, match="method"):
        dv.jit(lambda c: optimize.root(lambda p: p - c, [1.0], method="krylov").x)(np.ones(1))


@pytest.mark.parametrize("loss", ["soft_l1", "huber", "cauchy", "arctan"])
def test_a_robust_fit(loss, native_backend):
    def fit(y):
        options = dict.fromkeys(["xtol", "ftol", "gtol"], 1e-14) | {"loss": loss, "f_scale": 0.1}
        found = optimize.least_squares(lambda p: decay(TIMES, *p) - y, [2.4, 1.2, 0.5], **options)
        return np.concatenate([found.x, [found.cost], found.fun, found.jac.ravel()])

    y = DATA + 3 * (np.arange(15) == 5)
    assert_allclose(dv.jit(fit)(y), fit(y), 1e-5, 1e-7)
    if loss == "cauchy":
        J = dv.jacobian(lambda y: fit(y)[:3])(y)
        assert_allclose(J, differences(lambda y: fit(y)[:3], y, 1e-3), 1e-2, 1e-4)


def test_a_large_system_stays_sparse(native_backend):
    size = 5000
    x = np.linspace(0, 1, size + 2)[1:-1]

    def solution(load):
        def bratu(u):
            return np.diff(np.pad(u, 1), 2) + load * np.exp(u) / (size + 1) ** 2

        return optimize.fsolve(bratu, np.zeros(size))

    def exact(c):
        return 2 * np.log(np.cosh(c / 4) / np.cosh(c * (x - 0.5) / 2)), c**2 / 2 / np.cosh(
            c / 4
        ) ** 2

    both, (u, load), (v, more) = dv.jvp(solution), exact(3), exact(3 + 1e-6)
    assert_allclose(both(load, 1.0), [u, (v - u) / (more - load)], 1e-4)
    assert both.program(load, 1.0).workspace_bytes < 1000 * size


def test_a_large_fit_stays_sparse(native_backend):
    size = 3000
    y, steps = np.sin(np.arange(size)), sparse.eye(size - 1, size, 1) - sparse.eye(size - 1, size)

    def smoothed(y):
        def misfit(x):
            return np.concatenate([np.sinh(x) - y, 3 * np.diff(np.sinh(x))])

        return np.sinh(optimize.least_squares(misfit, np.zeros(size)).x)

    both, exact = dv.jvp(smoothed), spsolve((sparse.eye(size) + 9 * steps.T @ steps).tocsc(), y)
    assert_allclose(both(y, y), [exact, exact], atol=1e-4)
    assert both.program(y, y).workspace_bytes < 1000 * size
