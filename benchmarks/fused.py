"""Values and gradients of elementwise chains that end in a sum.

The stated operations count `exp`, `log` and division as one each, so these floors are low.
"""

from functools import partial

import numpy as np

from .workload import gradient_workload, logsumexp, normal

fused_workload = partial(gradient_workload, value=True)


def cross_entropy(scale):
    n = round(4e6 * scale)

    def loss(xp, logits, labels):
        valid = labels != -1
        each = xp.where(logits > 0, logits, 0.0) - logits * labels
        each = each + xp.log1p(xp.exp(-xp.abs(logits)))
        return xp.sum(xp.where(valid, each, 0.0)) / xp.sum(valid)

    labels = np.random.default_rng(1).choice([-1.0, 0.0, 1.0], n, p=[0.1, 0.45, 0.45])
    return fused_workload(loss, (*normal(n), labels))


def lennard_jones(scale):
    n = round(2000 * scale**0.5)

    def potential(xp, r2):
        own = xp.eye(n, dtype=bool)
        inverse6 = 1 / xp.where(own, 1.0, r2) ** 3
        return 2 * xp.sum(xp.where(own, 0.0, inverse6**2 - inverse6))

    def energy(xp, x):
        return potential(xp, xp.sum((x[:, None] - x[None, :]) ** 2, axis=-1))

    def planar(xp, x):
        """A coordinate at a time, which spares the peers an innermost axis of 3."""
        return potential(xp, sum((x[:, k, None] - x[None, :, k]) ** 2 for k in range(3)))

    lattice = np.argwhere(np.ones([int(n ** (1 / 3)) + 1] * 3))[:n]
    x = 1.1 * lattice + 0.05 * normal((n, 3))[0]
    return fused_workload(energy, (x,), operations=12 * n * n, jax_planar=planar, torch=planar)


def mixture(scale):
    """Gaussians with diagonal covariances, by their weights, means and scales."""
    n, d, parts = round(50_000 * scale), 8, 16

    def total(xp, logits, log_scales, distance2):
        log_weights = logits - logsumexp(xp, logits)
        return xp.sum(logsumexp(xp, log_weights - xp.sum(log_scales, axis=1) - 0.5 * distance2))

    def likelihood(xp, logits, means, log_scales, X):
        z = (X[:, None, :] - means) * xp.exp(-log_scales)
        return total(xp, logits, log_scales, xp.sum(z**2, axis=-1))

    def expanded(xp, logits, means, log_scales, X):
        """The square multiplied out into matrix products."""
        p = xp.exp(-2 * log_scales)
        distance2 = X**2 @ p.T - 2 * X @ (means * p).T + xp.sum(means**2 * p, axis=1)
        return total(xp, logits, log_scales, distance2)

    logits, means, log_scales, X = normal(parts, (parts, d), (parts, d), (n, d))
    args = logits, means, 0.1 * log_scales, X
    return fused_workload(
        likelihood, args, (0, 1, 2), operations=8 * n * d * parts, jax_expanded=expanded
    )


WORKLOADS = [cross_entropy, lennard_jones, mixture]
