"""Dense Hessians."""

import numpy as np

from ..dense import hessian_workload
from ..workload import normal


def poisson(scale):
    """A regression with exposures: float32, prime sizes."""
    n, d = round(20_011 * scale), 211

    def loss(xp, w, X, counts, exposure):
        z = X @ w
        return xp.mean(exposure * xp.exp(z) - counts * z)

    w, X, a, b = normal(d, (n, d), n, n, dtype=np.float32)
    return hessian_workload(loss, (w / d**0.5, X, np.rint(a**2), 1 + b**2), n * d * d)


def student(scale):
    """A robust regression, whose rows have weights of both signs."""
    n, d = round(5003 * scale), 307

    def loss(xp, w, X, y):
        return xp.sum(xp.log1p((X @ w - y) ** 2 / 3))

    w, X, y = normal(d, (n, d), n)
    return hessian_workload(loss, (w / d**0.5, X, y), n * d * d)


def perceptron(scale):
    """By all the weights of a small network, held in one vector."""
    n, d, hidden = round(1009 * scale), 11, 13

    def loss(xp, w, X, y):
        W, bias, v = w[: d * hidden].reshape(d, hidden), w[-2 * hidden : -hidden], w[-hidden:]
        return xp.mean((xp.tanh(X @ W + bias) @ v - y) ** 2)

    w, X, y = normal((d + 2) * hidden, (n, d), n)
    return hessian_workload(loss, (0.3 * w, X, y), n * w.size**2)


WORKLOADS = [poisson, student, perceptron]
