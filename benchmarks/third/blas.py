"""Gradients whose cost is matrix products."""

from ..blas import blas_workload
from ..workload import normal


def gated_layer(scale):
    """Two projections, one gating the other, and a third back."""
    n, d, hidden = round(811 * scale), 191, 487

    def loss(xp, U, V, W, X):
        gate = X @ U
        return xp.mean((gate / (1 + xp.exp(-gate)) * (X @ V) @ W - X) ** 2)

    *weights, X = normal((d, hidden), (d, hidden), (hidden, d), (n, d))
    args = *[W / len(W) ** 0.5 for W in weights], X
    return blas_workload(loss, args, (0, 1, 2), operations=14 * n * d * hidden)


def completion(scale):
    """The weighted misfit of a matrix to one of low rank."""
    n, m, rank = round(1511 * scale), 907, 41

    def loss(xp, U, V, T, weights):
        return xp.sum(weights * (U @ V.T - T) ** 2)

    args = tuple(normal((n, rank), (m, rank), (n, m), (n, m)))
    return blas_workload(loss, args, (0, 1), operations=6 * n * m * rank)


WORKLOADS = [gated_layer, completion]
