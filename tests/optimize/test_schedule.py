"""Plans that only large inputs reach: their values, and the memory that they take."""

import numpy as np
import pytest
import scipy.sparse as sp

import derivant as dv
from derivant.backends.native.execution import native

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_tall_regression_is_added_up_in_slabs(compiled_backend, dtype):
    X, w = RNG.standard_normal((40_009, 61)).astype(dtype), np.full(61, 0.1, dtype)
    hessian = dv.hessian(lambda w, X: np.sum(np.log1p((X @ w) ** 2)))
    z = X.astype(float) @ w
    expected = X.T @ ((2 * (1 - z**2) / (1 + z**2) ** 2)[:, None] * X)
    H = hessian(w, X)
    np.testing.assert_allclose(H, expected, atol=100 * np.finfo(dtype).eps * expected.max())
    np.testing.assert_array_equal(H, H.T)


def test_slabs_need_no_copy_of_the_rows(native_backend):
    X, Y = RNG.standard_normal((2, 60_001, 37))
    product = dv.jit(lambda X, Y: X.T @ Y[:, :29])
    np.testing.assert_allclose(product(X, Y), X.T @ Y[:, :29], atol=1e-10)
    program = dv.hessian(lambda w, X: np.sum(np.exp(X @ w))).program(X[0], X)
    # Without FMA there are no register tiles, and BLAS needs the weighted rows in memory.
    assert program.workspace_bytes < X.nbytes * (0.25 if native().target.has_fma else 2.5)


@pytest.mark.parametrize("shape", [(131, 131), (9, 70), (70, 9), (32, 128), (8, 64), (301, 17)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_matrix_in_cache_times_a_vector(native_backend, shape, dtype):
    A, x, y = (RNG.standard_normal(s).astype(dtype) for s in (shape, shape[1], shape[0]))

    def products(A, x, y):
        return np.tanh(A @ x), y @ A, (A[::-1] @ x)[1:], np.sum(A.T * y, axis=1)

    for result, expected in zip(dv.jit(products)(A, x, y), products(A, x, y)):
        np.testing.assert_allclose(result, expected, atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("side", [8, 11, 16])
def test_a_stack_of_small_products(compiled_backend, side):
    A, B = RNG.standard_normal((2, 101, side, side))
    np.testing.assert_allclose(dv.jit(np.matmul)(A, B), A @ B, atol=1e-13)


def triangles(side):
    grid = np.arange(side * side).reshape(side, side)
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:], grid[1:, 1:]
    return np.concatenate([np.stack(t, -1).reshape(-1, 3) for t in [(a, b, c), (d, c, b)]])


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_mesh_is_assembled_however_it_is_numbered(compiled_backend, is_shuffled):
    cells, n = triangles(101), 101**2
    cells = RNG.permutation(n)[cells] if is_shuffled else cells
    x, weights = RNG.random(n), RNG.random(len(cells))
    hessian = dv.hessian(lambda x, w: w @ np.exp(x[cells] @ [1.0, 2.0, -1.0]), sparse=True)
    rows = np.repeat(np.arange(len(cells)), 3)
    B = sp.csr_array((np.tile([1.0, 2.0, -1.0], len(cells)), (rows, cells.ravel())))
    expected = B.T @ sp.diags_array(weights * np.exp(B @ x)) @ B
    assert abs(hessian(x, weights) - expected).max() < 1e-12


def test_several_kinds_of_element_share_one_matrix(compiled_backend):
    cells, n = triangles(101), 101**2
    kinds = [cells, cells[::2, :2], cells[1::2, 1:], np.arange(n)[:, None], cells[:9], cells[:1]]
    hessian = dv.hessian(lambda x: sum(np.exp(x[k].sum(1)).sum() for k in kinds), sparse=True)
    x, expected = RNG.random(n), sp.csr_array((n, n))
    for k in kinds:
        rows = np.repeat(np.arange(len(k)), k.shape[1])
        B = sp.csr_array((np.ones(k.size), (rows, k.ravel())), (len(k), n))
        expected += B.T @ sp.diags_array(np.exp(B @ x)) @ B
    assert abs(hessian(x) - expected).max() < 1e-12


def test_an_orderly_mesh_needs_no_private_rows(native_backend):
    cells = triangles(301)
    hessian = dv.hessian(lambda x: np.sum(np.exp(np.sum(x[cells] ** 2, axis=1))), sparse=True)
    x = RNG.random(301**2)
    assert hessian.program(x).workspace_bytes < hessian(x).data.nbytes


@pytest.mark.parametrize("steps", [0, 1, 6, 7])
def test_large_carries_alternate(compiled_backend, steps):
    def step(state, push):
        now, before = state
        return (np.sin(now + np.roll(now, 1, 0) - before) + push, now), now[3, 5]

    def run(u, pushes):
        return dv.scan(step, (u, 2 * u), pushes)

    def unrolled(u, pushes):
        state, seen = (u, 2 * u), []
        for push in pushes:
            state, probe = step(state, push)
            seen.append(probe)
        return state, np.array(seen)

    u, pushes, v = RNG.random((47, 53)), RNG.random(steps), RNG.random((47, 53))
    for result, expected in zip(dv.jit(run)(u, pushes), unrolled(u, pushes)):
        np.testing.assert_allclose(result, expected, atol=1e-13)
    slope = dv.grad(lambda u: np.sum(run(u, pushes)[0][0]))(u)
    expected = np.sum(unrolled(u + 1e-30j * v, pushes)[0][0]).imag * 1e30
    np.testing.assert_allclose(np.sum(slope * v), expected)


def test_a_mixture_recomputes_rather_than_outgrow_its_data(native_backend):
    def likelihood(means, scales, X):
        distances = np.sum(((X[:, None] - means) * scales) ** 2, axis=-1)
        return np.sum(np.log(np.sum(np.exp(-distances), axis=1)))

    arguments = RNG.random((16, 8)), RNG.random((16, 8)), RNG.random((60_000, 8))
    both = dv.value_and_grad(likelihood, (0, 1))
    assert both.program(*arguments).workspace_bytes <= 3 * arguments[2].nbytes
    np.testing.assert_allclose(both(*arguments)[0], likelihood(*arguments))


def test_a_long_filter_spreads_its_gradient(compiled_backend):
    x, taps, weights = RNG.random(5000), RNG.random(70), RNG.random(4931)
    slope = dv.grad(lambda x, taps: weights @ np.convolve(x, taps, "valid"))(x, taps)
    np.testing.assert_allclose(slope, np.convolve(weights, taps[::-1]))


def test_a_flat_term_merges_with_those_of_a_grid(native_backend):
    def energy(x):
        u = x.reshape(150, 140)
        return np.sum(x**4) + np.sum((u[1:, :-1] - u[:-1, :-1]) ** 2 * u[:-1, 1:])

    x = RNG.random(150 * 140)
    program = dv.hessian(energy, sparse=True).program(x)
    assert program.workspace_bytes <= 3 * x.nbytes
    dv.check_derivatives(energy, x)


@pytest.mark.parametrize(("taps", "stride"), [(33, 1), (39, 1), (35, 2)])
def test_a_sum_of_many_overlapping_slices_does_not_read_itself(backend, taps, stride):
    size = (taps - 1) * stride + 28
    starts = range(0, taps * stride, stride)
    window = sum(np.eye(size)[k : k + 28] for k in starts)
    x = np.linspace(0.1, 1, size)

    def energy(x):
        return np.sum(sum(x[k : k + 28] for k in starts) ** 2)

    np.testing.assert_allclose(dv.grad(energy)(x), 2 * window.T @ window @ x)
    np.testing.assert_allclose(dv.hessian(energy)(x), 2 * window.T @ window)


def test_entries_that_are_strewn_over_a_result_are_read_into_it(backend):
    size, rng = 40_000, np.random.default_rng(0)
    places, others, x = (
        rng.permutation(size + 9)[:size],
        rng.integers(0, size, 99),
        rng.random(size),
    )

    def moved(x):
        return np.bincount(places, np.sin(x), 2 * size) + np.bincount(
            others + size + 9, x[:99], 2 * size
        )

    np.testing.assert_allclose(dv.jit(moved)(x), moved(x))


def test_the_short_axes_of_a_long_graph_stay_loops(native_backend):
    def power(steps):
        def product(A):
            B = A
            for k in range(steps):
                B = np.sin(B) + np.cos(k + B) * A
            return B

        program = dv.jit(product).program(A)
        np.testing.assert_allclose(program([A])[0], product(A))
        return len(program.source)

    A = np.random.default_rng(0).random((3, 3, 3, 3)) / 9
    assert power(40) < 2 * power(10)
