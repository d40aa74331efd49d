"""Ordinary spellings cost about what the plainest one does, and give its result."""

import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import derivant as dv
from derivant.computations import loop_columns
from derivant.computations.nodes import Call, Reduction, Scatter, walk
from derivant.optimize import optimize


def noise(*shape):
    return np.random.default_rng(shape).uniform(0.2, 1, shape)


def graph(f, *shape):
    return walk(optimize([dv.jit(f)(dv.variable("x", shape)).node]))


def has_tables_in_products(nodes, size):
    """Whether anything larger than `size` is read or written through a table."""
    indexed = [x for x in nodes if hasattr(x, "index") and not all(i.is_affine for i in x.index)]
    return any(max(x.size, x.operands[0].size) > size for x in indexed)


def test_a_triangle_filled_by_index_is_multiplied_as_a_dense_matrix(backend):
    X, places = noise(100, 24) / 24, np.tril_indices(24)

    def factor(p):
        L = np.zeros((24, 24))
        L[places] = p
        return L

    gradient, p = dv.grad(lambda p: np.sum(np.tanh(X @ factor(p).T))), noise(300)
    assert_allclose(gradient(p), (np.cosh(X @ factor(p).T).T ** -2 @ X)[places], 1e-12)
    assert not has_tables_in_products(walk(gradient.program(p).optimized), 24 * 24)


def test_a_few_entries_filled_by_index_stay_sparse():
    X, places = noise(100, 200), tuple(np.random.default_rng(0).integers(200, size=(2, 500)))

    def loss(p):
        A = np.zeros((200, 200))
        np.add.at(A, places, p)
        return np.sum(np.tanh(X @ A))

    assert max(x.size for x in graph(dv.grad(loss), 500)) <= 100 * 500


def test_one_zero_weight_leaves_a_hessian_its_dense_product(default_backend):
    A, x, t = noise(40, 40) / 40, noise(40), np.arange(40) / 40
    hessian = dv.hessian(lambda x: np.sum((x + A @ (t * x**3)) ** 2), sparse=True)
    J = np.eye(40) + A * 3 * t * x**2
    expected = 2 * J.T @ J + np.diag(12 * t * x * ((x + A @ (t * x**3)) @ A))
    assert_allclose(hessian(x).toarray(), expected, 1e-12)
    assert not has_tables_in_products(walk(hessian.program(x).optimized), 40 * 40)


@pytest.mark.parametrize("last", [20, 49])
def test_one_running_total_needs_no_running_sum_of_a_matrix(last, backend):
    hessian, x = dv.hessian(lambda x: np.cumsum(x)[last] ** 5), noise(50)
    is_read = np.arange(50) <= last
    assert_allclose(hessian(x), 20 * x[is_read].sum() ** 3 * np.outer(is_read, is_read), 1e-12)
    assert all(y.size <= 50 for y in walk(hessian.program(x).optimized) if isinstance(y, Call))


def chain(angles):
    pose, poses = np.eye(4), []
    for own in angles:
        pose = pose @ noise(4, 4) @ np.sin(np.outer(own, own) + np.eye(4)) / 4
        poses.append(pose)
    return np.stack(poses)


def hidden_markov(steps):
    def likelihood(moves):
        p = noise(4)
        for emitted in noise(steps, 4):
            p = p @ moves * emitted
        return np.log(np.sum(p))

    return likelihood


def rotations(c):
    return np.sum(np.sin(np.stack([np.roll(c, k) for k in range(len(c))]) @ noise(len(c))))


def rows_of_factor(n):
    def loss(p):
        L = np.zeros((n, n))
        L[np.tril_indices(n)] = p
        return sum(np.log1p((row @ noise(n)) ** 2) for row in L)

    return graph(dv.grad(loss), n * (n + 1) // 2)


# From a size to a derivative's graph, a size, and how many nodes that may have.
SIZED = {
    "chain": (lambda n: graph(dv.jacobian(chain), n, 4), 22, 300),
    "hidden Markov": (lambda n: graph(dv.hessian(hidden_markov(n)), 4, 4), 24, 300),
    "Python's product": (lambda n: graph(dv.hessian(math.prod), n), 100, 100),
    "rotations": (lambda n: graph(dv.grad(rotations), n), 210, 100),
    "rows of a factor": (rows_of_factor, 100, 100),
}


@pytest.mark.parametrize("name", SIZED)
def test_the_graph_is_short_at_any_size(name):
    derive, size, most = SIZED[name]
    assert len(derive(size)) < most and len(derive(2 * size)) < most


def test_rolled_derivatives_are_right(native_backend):
    x = 0.9 + noise(100) / 6
    assert_allclose(dv.hessian(math.prod)(x), x.prod() * (1 - np.eye(100)) / np.outer(x, x), 1e-12)
    for f, x in (chain, noise(22, 4)), (rotations, noise(210) / 100):
        v = np.cos(np.arange(x.size)).reshape(x.shape)
        found = np.tensordot(dv.jacobian(f)(x), v, x.ndim)
        assert_allclose(found, f(x + 1e-30j * v).imag * 1e30, 1e-9, 1e-13)


def test_the_hessian_of_running_products_is_short(native_backend):
    hessian, x = dv.hessian(lambda x: np.cumprod(x)[-1]), 0.9 + noise(100) / 6
    assert len(walk(hessian.program(x).optimized)) < 1000
    assert_allclose(hessian(x), x.prod() * (1 - np.eye(100)) / np.outer(x, x), 1e-12)


@pytest.mark.parametrize("steps", [1, 4, 9, 40])
def test_a_loop_pattern_spreads_alike_as_bits(steps, monkeypatch):
    monkeypatch.setattr(loop_columns, "_BLOCK_WORDS", 1)
    flow = sp.random_array((150, 150), density=0.01, rng=steps).tocsr().astype(bool)
    expected = np.eye(150, 140, dtype=bool)
    found = loop_columns._spread(sp.csr_array(expected), flow, steps)
    for _ in range(steps):
        expected = expected | (flow.toarray() @ expected)
    assert_array_equal(found.toarray(), expected)


def uneven_matrix(rows=500):
    """Some rows are empty, one is full, and column 0 has one entry."""
    A = sp.random_array((rows, 400), density=0.03, rng=0).toarray()
    A[::50], A[-1], A[7], A[:, 0] = 0, 0, 1, np.arange(rows) == 3
    return A


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_sparse_matrix_times_a_vector_is_summed_by_rows(has_weights, backend):
    A = sp.csr_array(uneven_matrix() if has_weights else 1.0 * (uneven_matrix() > 0))
    products, x, y = dv.jit(lambda x, y: (A @ x, y @ A)), noise(400), noise(500)
    x[0], y[0] = np.inf, np.nan
    for found, expected in zip(products(x, y), (A @ x, y @ A)):
        assert_allclose(found, expected, 1e-13)
    nodes = walk(products.program(x, y).optimized)
    assert sum(isinstance(node, Reduction) for node in nodes) == 2
    assert sum(node.source.size for node in nodes if isinstance(node, Scatter)) < A.nnz / 2


def test_a_mesh_is_planned_in_memory_that_follows_its_entries(native_backend):
    def peak(n):
        i, j = np.tile(np.arange(n), 3), (np.arange(n) + np.array([[1], [7], [40]])).ravel() % n
        energy = dv.hessian(
            lambda p: np.sum((np.linalg.norm(p[i] - p[j], axis=1) - 1) ** 2), sparse=True
        )
        tracemalloc.start()
        program = energy.program(noise(n, 2))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used, len(program.source)

    memory, source = np.divide(peak(20_000), peak(2000))
    assert memory < 11 and source < 2
