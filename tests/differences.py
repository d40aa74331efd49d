"""Checks of a case, given as source text, against the plain function and its differences."""

import numpy as np
import scipy

import derivant as dv

POINT = np.array([0.7, 1.3, 0.45, 1.8])
_A, _B = np.random.default_rng(2).normal(size=(2, 4, 4))


def split_cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(";")]


def check_case(case, **names):
    """The case may use a vector x, a matrix A, a positive definite S, and complex z, W and H.

    It checks the graph, which is interpreted, since building kernels would take most of the time.
    """
    scope = {"__name__": __name__, "np": np, "scipy": scipy} | names
    body = eval(f"lambda x, z, A, S, W, H: {case}", scope)

    def f(x):
        A = _A + x[:, None] * _B + np.diag(x)
        W = A + 1j * (_B * x)
        return body(x, x + 1j * (x[::-1] - 1), A, A @ A.T + np.eye(4), W, W + W.conj().T)

    u, h = np.array([0.6, -0.3, 0.2, 0.5]), 1e-3

    def with_derivatives(x):
        def slope(x):
            return dv.jvp(f, (x,), (u,))[1]

        weighted = dv.grad(lambda x: np.sum(np.real(f(x) * (1 + 2j))))
        return f(x), *dv.jvp(slope, (x,), (u,)), weighted(x) @ u

    a, b, wanted, c, d = (np.asarray(f(POINT + k * h * u)) for k in range(-2, 3))
    value, first, second, pulled = dv.jit(with_derivatives, backend="numpy")(POINT)
    size = np.max(abs(wanted), initial=1)
    np.testing.assert_allclose(value, wanted, 1e-10, 1e-12 * size, strict=True)
    slope = (a - 8 * b + 8 * c - d) / (12 * h)
    np.testing.assert_allclose(first, slope, 1e-7, 1e-8 * size)
    np.testing.assert_allclose(pulled, np.sum(np.real(slope * (1 + 2j))), 1e-7, 1e-7 * size)
    curvature = (16 * (b + c) - 30 * wanted - a - d) / (12 * h * h)
    np.testing.assert_allclose(second, curvature, 1e-5, 1e-6 * size)
