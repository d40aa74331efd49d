"""Dense Hessians."""

from ..dense import hessian_workload
from ..workload import logsumexp, normal


def choices(scale):
    """A conditional logit: each person picks one of several alternatives, by their features."""
    n, options, d = round(3011 * scale), 9, 67

    def loss(xp, w, X):
        utility = X @ w
        return xp.sum(logsumexp(xp, utility) - utility[:, 0])

    w, X = normal(d, (n, options, d))
    return hessian_workload(loss, (w / d**0.5, X), n * options * d * d)


WORKLOADS = [choices]
