"""Compiled functions on Dask arrays, with threads and on a cluster of worker processes."""

import os
import runpy
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy.special import expit

import derivant as dv

pytestmark = pytest.mark.usefixtures("default_backend")

rng = np.random.default_rng(0)
X, w = rng.standard_normal((103, 3)), np.array([0.5, -1.0, 0.2])
labels = rng.random(103) < expit(X @ w)
example = runpy.run_path(Path(__file__).parents[3] / "examples" / "dask_newton.py")


def closed_form(w):
    p = expit(X @ w)
    value = -np.sum(np.log(np.where(labels, p, 1 - p)))
    return value, X.T @ (p - labels), X.T * p * (1 - p) @ X


def test_map_blocks_with_ragged_chunks():
    slopes = dv.vmap(dv.grad(lambda row, w, y: y * np.sin(row @ w)), (0, None, 0))
    result = dv.map_blocks(slopes, da.from_array(X, (10, 2)), w, da.from_array(labels, 7))
    assert (result.shape, result.dtype) == (X.shape, float)
    assert_allclose(result.compute(), np.outer(labels * np.cos(X @ w), w))


def test_sum_blocks_adds_trees_and_sparse_matrices():
    def parts(X):
        return {"n": np.sum(X > 0), "H": dv.hessian(lambda w: np.sum(X * w**2), sparse=True)(w)}

    total = dv.sum_blocks(parts, da.from_array(X, 5))
    assert total["n"] == np.sum(X > 0)
    assert_allclose(total["H"].toarray(), np.diag(2 * X.sum(axis=0)))


def test_what_does_not_fit_is_named():
    blocked = da.from_array(X, 10)
    for args in ([X], [blocked, blocked[1:]], [blocked[blocked[:, 0] > 0]]):
        with pytest.raises(dv.DerivantError, match="number of rows"):
            dv.sum_blocks(np.sum, *args)
    with pytest.raises(dv.DerivantError, match="sum_blocks"):
        dv.map_blocks(np.sum, blocked)


def test_newton_on_a_cluster_that_loses_a_worker(tmp_path):
    def kill_one_worker(block, block_id=None):
        if block_id == (5, 0) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    with example["local_cluster"]() as cluster, Client(cluster):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [x for process in processes for x in process.net_connections()]
        assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}
        rows, blocked_labels = da.from_array(X, (10, 3)), da.from_array(labels, 10)
        fatal = rows.map_blocks(kill_one_worker, meta=X[:0])
        found = dv.sum_derivatives(example["loss"], w, fatal, blocked_labels)
        best = example["newton"](rows, blocked_labels)
    assert (tmp_path / "killed").exists()
    for ours, expected in zip(found, closed_form(w)):
        assert_allclose(ours, expected, rtol=1e-12)
    assert_allclose(closed_form(best)[1], 0, atol=1e-10)


def test_dask_arrays_inside_containers_are_cut_into_blocks():
    def loss(w, data):
        return np.sum((data[0] @ w - data[1]["y"]) ** 2)

    data = da.from_array(X, (10, 3)), {"y": da.from_array(X[:, 0], 25)}
    assert_allclose(dv.sum_blocks(loss, w, data), loss(w, (X, {"y": X[:, 0]})))
    rows = dv.map_blocks(lambda pair: pair[0] @ pair[1], (data[0], w))
    assert_allclose(rows.compute(), X @ w)


def test_a_batch_of_solves_spreads_over_blocks():
    from scipy.integrate import solve_ivp

    def end(rate):
        return solve_ivp(lambda t, y: -rate * y, (0, 1), [1.0], rtol=1e-9, atol=1e-12).y[0, -1]

    rates = np.linspace(0.1, 2, 20)
    slopes = dv.map_blocks(dv.vmap(dv.grad(end)), da.from_array(rates, 10))
    assert_allclose(slopes.compute(), -np.exp(-rates), 1e-7)
