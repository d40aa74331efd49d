"""Gradients whose cost is matrix products."""

import numpy as np

from ..blas import blas_workload
from ..workload import logsumexp, normal


def autoencoder(scale):
    """Tied weights and a ReLU: float32, prime sizes."""
    n, d, hidden = round(2003 * scale), 509, 127

    def loss(xp, W, b, X):
        z = X @ W + b
        return xp.mean((xp.where(z > 0, z, 0) @ W.T - X) ** 2)

    W, b, X = normal((d, hidden), hidden, (n, d), dtype=np.float32)
    return blas_workload(loss, (W / d**0.5, b, X), (0, 1), operations=10 * n * d * hidden)


def wide_network(scale):
    """Two ReLU layers and a softmax, with ten times the work and prime sizes."""
    n, d, hidden, out = round(2003 * scale), 1021, 1031, 101

    def loss(xp, W1, W2, W3, X, Y):
        for W in (W1, W2):
            X = X @ W
            X = xp.where(X > 0, X, 0)
        return xp.mean(logsumexp(xp, X @ W3) - xp.sum(Y * (X @ W3), axis=1))

    *weights, X, Y = normal((d, hidden), (hidden, hidden), (hidden, out), (n, d), (n, out))
    args = *[W / len(W) ** 0.5 for W in weights], X, Y**2 / out
    operations = n * hidden * (4 * d + 6 * hidden + 6 * out)
    return blas_workload(loss, args, (0, 1, 2), operations=operations)


def tensor_factors(scale):
    """A three-way array's misfit to a sum of outer products."""
    shape, rank = (round(101 * scale), 103, 107), 31

    def loss(xp, A, B, C, T):
        return xp.sum((xp.einsum("ir,jr,kr->ijk", A, B, C) - T) ** 2)

    args = tuple(normal(*[(n, rank) for n in shape], shape))
    return blas_workload(loss, args, (0, 1, 2), operations=6 * rank * int(np.prod(shape)))


def contrastive(scale):
    """Two projections, normalised and compared in all pairs: float32."""
    n, d, width = round(1009 * scale**0.5), 383, 127

    def loss(xp, U, V, X, Y):
        a, b = (z / xp.sqrt(xp.sum(z**2, axis=1, keepdims=True)) for z in (X @ U, Y @ V))
        return xp.mean(logsumexp(xp, 10 * a @ b.T) - 10 * xp.sum(a * b, axis=1))

    args = tuple(normal((d, width), (d, width), (n, d), (n, d), dtype=np.float32))
    return blas_workload(loss, args, (0, 1), operations=n * width * (8 * d + 6 * n))


def gaussian_process(scale):
    """The evidence for a squared-exponential kernel, by its lengths, height and noise."""
    n, d = round(701 * scale ** (1 / 3)), 5

    def evidence(xp, p, X, y):
        Z = X * xp.exp(-p[:d])
        K = xp.exp(p[d] - 0.5 * xp.sum((Z[:, None] - Z) ** 2, axis=-1))
        K = K + xp.exp(p[d + 1]) * xp.eye(n, dtype=X.dtype)
        return y @ xp.linalg.solve(K, y) / 2 + xp.sum(xp.log(xp.diag(xp.linalg.cholesky(K))))

    p, X, y = normal(d + 2, (n, d), n)
    return blas_workload(evidence, (0.1 * p, X, y), operations=n**3)


WORKLOADS = [autoencoder, wide_network, tensor_factors, contrastive, gaussian_process]
