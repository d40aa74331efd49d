"""Dense Hessians, by the first argument."""

from functools import partial

import numpy as np

from .workload import Contender, Workload, jax_contender, logsumexp, normal


def jax_hessian(model, args, outer) -> Contender:
    import jax

    return jax_contender(getattr(jax, outer)(jax.grad(partial(model, jax.numpy))), args)


def torch_hessian(model, args, outer) -> Contender:
    import torch

    fn = getattr(torch.func, outer)(torch.func.grad(partial(model, torch)))
    return Contender(fn, tuple(map(torch.from_numpy, args)))


def hessian_workload(model, args, operations=0) -> Workload:
    """Each peer runs both forward over reverse and reverse over reverse."""
    peers = {
        f"{library}-{outer}": partial(build, model, args, outer)
        for library, build in [("jax", jax_hessian), ("torch", torch_hessian)]
        for outer in ("jacfwd", "jacrev")
    }
    return Workload(args, lambda dv: dv.hessian(partial(model, np)), peers, operations)


def logistic(scale):
    n, d = round(8000 * scale), 500

    def loss(xp, w, X, y):
        return xp.sum(xp.log1p(xp.exp(-y * (X @ w)))) + 0.5 * xp.sum(w**2)

    w, X, y = normal(d, (n, d), n)
    return hessian_workload(loss, (w / d**0.5, X, np.sign(y)), n * d * d)


def softmax(scale):
    n, d, classes = round(4000 * scale), 50, 10

    def loss(xp, W, X, onehot):
        z = X @ W
        return xp.sum(logsumexp(xp, z)) - xp.sum(onehot * z)

    W, X, scores = normal((d, classes), (n, d), (n, classes))
    onehot = np.eye(classes)[scores.argmax(1)]
    return hessian_workload(loss, (W / d**0.5, X, onehot), n * (d * classes) ** 2 / 2)


def factorization(scale):
    n, m, rank = round(300 * scale**0.5), 200, 8

    def loss(xp, U, V, T):
        return xp.sum((T - U @ V.T) ** 2)

    return hessian_workload(loss, tuple(normal((n, rank), (m, rank), (n, m))))


WORKLOADS = [logistic, softmax, factorization]
