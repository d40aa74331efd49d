"""Fit a logistic regression by Newton's method, with the rows spread over worker processes."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import derivant as dv


def loss(weights, X, labels):
    scores = X @ weights
    return np.sum(np.logaddexp(0, scores) - labels * scores)


def newton(X, labels, steps=20):
    weights = np.zeros(X.shape[1])
    for _ in range(steps):
        value, gradient, hessian = dv.sum_derivatives(loss, weights, X, labels)
        print(f"loss {value:.6f}")
        move = np.linalg.solve(hessian, gradient)
        weights = weights - move
        if np.abs(move).max() < 1e-8:
            break
    return weights


def local_cluster():
    """Two worker processes, reachable from this machine alone."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )


def main(rows=400_000, columns=20):
    rng = da.random.default_rng(0)
    truth = np.linspace(-1, 1, columns)
    with local_cluster() as cluster, Client(cluster):
        X = rng.standard_normal((rows, columns), chunks=(rows // 8, columns)).persist()
        chances = dv.map_blocks(lambda X: 1 / (1 + np.exp(-X @ truth)), X)
        labels = (rng.random(rows, chunks=rows // 8) < chances).persist()
        weights = newton(X, labels)
    print(f"largest error in a weight: {np.abs(weights - truth).max():.4f}")


if __name__ == "__main__":
    main()
