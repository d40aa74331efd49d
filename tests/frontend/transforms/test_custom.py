"""Custom derivatives, and the tools that check and debug derivatives."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv

X = np.array([0.5, 1.0, 2.0])


def test_stop_gradient(backend):
    def f(x):
        return np.sum(x * dv.stop_gradient({"y": x**2})["y"])

    value, gradient, H = dv.jit(lambda x: (*dv.value_and_grad(f)(x), dv.hessian(f)(x)))(X)
    assert value == f(X)
    assert_allclose(gradient, X**2)
    assert not H.any()


def test_a_rule_serves_every_mode_and_order(backend):
    # The code alone has a derivative of zero.
    grow = dv.custom_derivative(
        lambda x, k: np.exp(dv.stop_gradient(k * x)),
        lambda p, t: grow(*p) * (p[1] * t[0] + p[0] * t[1]),
    )

    def f(x):
        return np.sum(grow(x, 2.0))

    def derivatives(x):
        third = dv.vmap(dv.grad(dv.grad(dv.grad(f))))(x)
        by_k = dv.jacobian(grow, 1)(x, 2.0)
        return dv.grad(f)(x), dv.jvp(grow)(x, x, 2.0)[1], third, by_k, dv.hessian(f, sparse=True)(x)

    *found, H = dv.jit(derivatives)(X)
    y = np.exp(2 * X)
    assert_allclose(found, [2 * y, 2 * X * y, 8 * y, X * y])
    assert_allclose(H.data, 4 * y)


def test_rules_under_vmap_with_several_results(default_backend):
    f = dv.custom_derivative(
        lambda x, mode: (np.round(x), np.sum(x)),
        lambda p, t: (t[0] * (2 if p[1] == "double" else 1), math.cos(p[0][0]) * t[0][1]),
    )

    def loss(rows):
        rounded, sums = dv.vmap(f, (0, None))(rows, "double")
        return np.sum(rounded) + np.sum(sums)

    rows = np.stack([X, -2 * X])
    g = pickle.loads(pickle.dumps(dv.grad(loss)))
    assert_allclose(g(rows), 2 + np.cos(rows[:, :1]) * [0, 1, 0])


def test_rules_that_cannot_be_right(default_backend):
    with pytest.raises(dv.DerivantError, match="shape"):
        dv.jacobian(dv.custom_derivative(np.sin, lambda p, t: t[0][:2]))(X)
    with pytest.raises(dv.DerivantError, match="from outside"):
        dv.grad(lambda k: dv.custom_derivative(lambda x: k * x, lambda p, t: t[0])(k))(1.0)
    with pytest.raises(dv.DerivantError, match="linear"):
        dv.grad(dv.custom_derivative(np.sin, lambda p, t: t[0] ** 2))(1.0)


def test_check_derivatives(default_backend):
    def f(p, scale):
        return [np.sum(np.exp(p["x"] * scale)) * p["k"], 1e-9 * math.sin(1e6 * p["k"])]

    assert dv.check_derivatives(f, {"x": X, "k": 1e-6}, 2.0, argnums=(0, 1), order=3) < 1e-6
    wrong = dv.custom_derivative(np.sin, lambda p, t: 1.001 * np.cos(p[0]) * t[0])
    with pytest.raises(dv.DerivantError, match="order 1"):
        dv.check_derivatives(wrong, X)
    frozen = dv.custom_derivative(np.sin, lambda p, t: dv.stop_gradient(np.cos(p[0])) * t[0])
    dv.check_derivatives(frozen, X, order=1)
    with pytest.raises(dv.DerivantError, match="order 2"):
        dv.check_derivatives(frozen, X)


def test_debug_nans(backend):
    def f(x):
        harmless = np.where(x > 1, np.sqrt(x - 1), 0)
        logarithm = np.log(x - 0.75)
        return np.sum(harmless + 2 * logarithm)

    f = dv.jit(f)
    assert np.isnan(f(X))
    with dv.debug_nans():
        assert np.isfinite(f(X + 0.3))
        with pytest.raises(dv.DerivantError, match=r"log\(-0.25\).*\[0\].*\n.*logarithm = "):
            f(X)
        with pytest.raises(dv.DerivantError, match="argument"):
            f(X * np.nan)
    assert np.isnan(f(X))


@pytest.mark.parametrize("sparse", [False, True])
def test_debug_nans_in_a_derivative(sparse, default_backend):
    def f(x):
        root = np.sqrt(x)
        return root + 1

    with dv.debug_nans(), pytest.raises(dv.DerivantError, match=r"sqrt.*\n.*root = "):
        dv.jacobian(f, sparse=sparse)(-X)
