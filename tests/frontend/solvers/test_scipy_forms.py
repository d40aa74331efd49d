"""SciPy's solvers, called with our functions as they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import derivant as dv

pytestmark = pytest.mark.usefixtures("default_backend")


def residuals(x, a, b):
    return np.array([b * (x[1] - x[0] ** 2), a - x[0]])


def valley(x, a, b):
    return np.sum(residuals(x, a, b) ** 2)


@pytest.mark.parametrize(
    ("method", "second"),
    [
        ("BFGS", {}),
        ("L-BFGS-B", {}),
        ("SLSQP", {}),
        ("trust-exact", {"hess": dv.hessian(valley)}),
        ("trust-ncg", {"hessp": dv.hvp(valley)}),
        ("Newton-CG", {"hess": dv.hessian_operator(valley)}),
        ("trust-constr", {"hess": dv.hessian(valley, sparse=True)}),
    ],
)
def test_minimize(method, second):
    for fun, jac in ((dv.jit(valley), dv.grad(valley)), (dv.value_and_grad(valley), True)):
        found = optimize.minimize(fun, [0, 0], (2, 3.0), method, jac, tol=1e-10, **second)
        assert_allclose(found.x, [2, 4], rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "jac"),
    [
        ("lm", dv.jacobian(residuals)),
        ("trf", "2-point"),
        ("trf", dv.jacobian(residuals, sparse=True)),
        ("trf", dv.jacobian_operator(residuals)),
        ("dogbox", dv.jacobian(residuals)),
    ],
)
def test_least_squares(method, jac):
    fun = dv.jit(residuals)
    found = optimize.least_squares(fun, [2, 2], jac, method=method, args=(1,), kwargs={"b": 10})
    assert_allclose(found.x, [1, 1], rtol=1e-6)


@pytest.mark.parametrize("method", ["lm", "trf"])
def test_curve_fit_counts_the_parameters(method):
    def model(t, height, rate):
        return height * np.exp(-rate * t)

    t = np.linspace(0, 2, 20)
    jac = dv.curve_jacobian(model)
    found, _ = optimize.curve_fit(dv.jit(model), t, model(t, 2, 1.5), jac=jac, method=method)
    assert_allclose(found, [2, 1.5])
    assert_allclose(jac(t, 2, 1), np.stack([np.exp(-t), -2 * t * np.exp(-t)], axis=1))


@pytest.mark.parametrize("method", ["hybr", "lm"])
def test_root(method):
    found = optimize.root(dv.jit(residuals), [0, 0], (3.0, 1.0), method, dv.jacobian(residuals))
    assert_allclose(found.x, [3, 9])


@pytest.mark.parametrize(
    ("method", "sparse"),
    [("BDF", False), ("BDF", True), ("Radau", False), ("Radau", True), ("LSODA", False)],
)
def test_solve_ivp(method, sparse):
    def rate(t, y, k):
        return np.array([-k * (y[0] - np.cos(t)) - np.sin(t), y[0]])

    jac = dv.jacobian(rate, argnums=1, sparse=sparse)
    found = integrate.solve_ivp(
        dv.jit(rate), (0, 1), [1, 0], method, args=(1e5,), jac=jac, rtol=1e-7
    )
    assert found.njev
    assert_allclose(found.y[:, -1], [np.cos(1), np.sin(1)], rtol=1e-4)


def test_operators_stay_at_their_point():
    x, a = np.array([1.0, 2.0, 3.0]), np.array([1.0, 2.0])
    J = dv.jacobian_operator(lambda x, a: a * x[1:] * x[0])(x, a)
    H = dv.hessian_operator(np.prod)(x)
    x[:], a[:] = 0, 0
    assert_allclose(J @ np.eye(3), [[2, 1, 0], [6, 0, 2]])
    assert_allclose(J.T @ np.array([1, 1j]), [2 + 6j, 1, 2j])
    assert_allclose(H.T @ np.eye(3), [[0, 3, 2], [3, 0, 1], [2, 1, 0]])
