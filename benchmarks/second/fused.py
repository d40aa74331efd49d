"""Values and gradients of elementwise chains that end in a sum."""

import numpy as np

from ..fused import fused_workload
from ..workload import logsumexp, normal


def gelu_huber(scale):
    """A robust loss after an activation: float32, a large prime size."""

    def loss(xp, x, y):
        error = 0.5 * x * (1 + xp.tanh(0.7978846 * (x + 0.044715 * x**3))) - y
        return xp.mean(xp.where(xp.abs(error) < 1, 0.5 * error**2, xp.abs(error) - 0.5))

    n = round(10_000_019 * scale)
    return fused_workload(loss, tuple(normal(n, n, dtype=np.float32)))


def kernel_density(scale):
    """The likelihood of points in a plane under a Cauchy kernel, by the kernel's centres."""
    n, m = round(3001 * scale), 997

    def likelihood(xp, centres, points):
        r2 = xp.sum((points[:, None] - centres) ** 2, axis=-1)
        return xp.sum(xp.log(xp.mean(1 / (1 + r2), axis=1)))

    return fused_workload(likelihood, tuple(normal((m, 2), (n, 2))), operations=14 * n * m)


def classifier(scale):
    """Softmax cross-entropy with soft labels, by the logits: float32, long prime rows."""
    shape = round(4099 * scale), 1009

    def loss(xp, logits, labels):
        return xp.mean(logsumexp(xp, logits) - xp.sum(labels * logits, axis=1))

    logits, labels = normal(shape, shape, dtype=np.float32)
    return fused_workload(loss, (logits, labels**2 / shape[1]))


def layer_norm(scale):
    """Normalised rows, by the input, the gain and the bias."""
    n, d = round(2003 * scale), 769

    def loss(xp, x, gain, bias, y):
        centred = x - xp.mean(x, axis=1, keepdims=True)
        unit = centred / xp.sqrt(xp.mean(centred**2, axis=1, keepdims=True) + 1e-5)
        return xp.sum((unit * gain + bias - y) ** 2)

    return fused_workload(loss, tuple(normal((n, d), d, d, (n, d))), (0, 1, 2))


def gravity(scale):
    """The softened potential of bodies with masses."""
    n = round(3001 * scale**0.5)

    def potential(xp, r2, mass):
        return -0.5 * xp.sum(mass[:, None] * mass / xp.sqrt(r2 + 0.01))

    def energy(xp, x, mass):
        return potential(xp, xp.sum((x[:, None] - x) ** 2, axis=-1), mass)

    def planar(xp, x, mass):
        return potential(xp, sum((x[:, k, None] - x[:, k]) ** 2 for k in range(3)), mass)

    x, mass = normal((n, 3), n)
    return fused_workload(
        energy, (x, mass**2), operations=10 * n * n, jax_planar=planar, torch=planar
    )


def ringdown(scale):
    """The misfit of a damped oscillation, by its five parameters, on ten million samples."""
    n = round(10_000_019 * scale)

    def loss(xp, p, t, y):
        return xp.sum((p[0] * xp.exp(-p[1] * t) * xp.sin(p[2] * t + p[3]) + p[4] - y) ** 2)

    args = np.array([2.0, 0.3, 7.0, 0.5, 0.1]), np.linspace(0, 10, n), *normal(n)
    return fused_workload(loss, args)


def survival(scale):
    """A Weibull likelihood with censoring, on so few cases that the cost is that of the call."""
    n = round(101 * scale)

    def loss(xp, p, time, seen):
        log_ratio = xp.log(time) - p[1]
        return xp.sum(xp.exp(p[0] * log_ratio) - seen * (xp.log(p[0]) + p[0] * log_ratio))

    a, b = normal(n, n)
    return fused_workload(loss, (np.array([1.5, 0.2]), np.exp(a), 1.0 * (b > -1)))


def centroids(scale):
    """The spread of points about their nearest centroid, by the centroids."""
    n, count, d = round(50_021 * scale), 31, 11

    def spread(xp, centres, X):
        return xp.sum(xp.amin(xp.sum((X[:, None] - centres) ** 2, axis=-1), axis=1))

    return fused_workload(spread, tuple(normal((count, d), (n, d))), operations=3 * n * count * d)


WORKLOADS = [
    gelu_huber,
    kernel_density,
    classifier,
    layer_norm,
    gravity,
    ringdown,
    survival,
    centroids,
]
