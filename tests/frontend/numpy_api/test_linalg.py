"""Linear algebra at the sizes where its method changes."""

import numpy as np
import pytest
import scipy.linalg

import derivant as dv

la = np.linalg


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_derivatives(f, x):
    """Along one direction, against differences of the plain function."""
    u, h = normal(2, *x.shape)[0], 1e-4
    ahead, here, behind = f(x + h * u), f(x), f(x - h * u)
    slope = lambda x: np.sum(dv.grad(f)(x) * u)  # noqa: E731
    np.testing.assert_allclose(dv.jit(f)(x), here, 1e-11)
    np.testing.assert_allclose(slope(x), (ahead - behind) / (2 * h), 1e-5)
    curvature = (ahead - 2 * here + behind) / h**2
    np.testing.assert_allclose(np.sum(dv.grad(slope)(x) * u), curvature, 1e-4, 1e-4)


def small_results(A, b):
    return la.solve(A, b), la.solve(A, b[..., :1]), la.inv(A), la.det(A), *la.slogdet(A)


def test_small_matrices_pivot_as_lapack_does(backend):
    stacks = [normal(300, n, n) for n in (1, 2, 3, 4)]
    for A in stacks[1:]:
        A[:100, 0, 0], A[100:200, 0, 0], A[200:] = 0, 1e-18, A[200:] * 1e40

    def f(stacks):
        return [y for A in stacks for y in small_results(A, normal(300, A.shape[-1], 5))]

    for got, expected in zip(dv.jit(f)(stacks), f(stacks), strict=True):
        scale = abs(expected).max(axis=tuple(range(1, expected.ndim)), keepdims=True)
        np.testing.assert_allclose(got / scale, expected / scale, 0, 1e-10)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_a_small_singular_matrix_gives_no_finite_solution(default_backend, n):
    x, _, inverse, det, sign, size = dv.jit(small_results)(np.ones((n, n)), normal(n, 5))
    assert not np.isfinite(x).any() and not np.isfinite(inverse).all()
    assert (det, sign, size) == (0, 0, -np.inf)


@pytest.mark.parametrize("shape", [(6, 6), (70, 70), (9, 6, 6)])
@pytest.mark.parametrize("solve", [la.solve, scipy.linalg.solve_triangular])
def test_a_larger_singular_matrix_raises(default_backend, solve, shape):
    with pytest.raises(la.LinAlgError):
        dv.jit(lambda A, b: solve(A, b))(np.zeros(shape), np.ones((shape[-1], 1)))


@pytest.mark.parametrize("shape", [(3, 3), (6, 6), (70, 70), (9, 6, 6)])
def test_systems(default_backend, shape):
    def f(A):
        b = np.sin(A[..., :2])
        found = [la.solve(A, b), la.solve(A.mT, b), la.cholesky(A)[..., :2]]
        for lower, trans in np.ndindex(2, 2):
            found += [scipy.linalg.solve_triangular(A, c, trans, lower) for c in (b, b[..., :1])]
        return np.sum(np.cos(np.concatenate(found, -1) + 1))

    assert_derivatives(f, normal(*shape) / shape[-1] + 3 * np.eye(shape[-1]))


@pytest.mark.parametrize("shape", [(5, 5), (6, 3), (3, 6)])
def test_singular_values_and_least_squares(default_backend, shape):
    def f(A):
        return np.sum(np.sin(la.svdvals(A))) + np.sum(la.lstsq(A, np.cos(A[:, 0]))[0] ** 2)

    assert_derivatives(f, normal(*shape) + 3 * np.eye(*shape))


def test_spectra_with_repeated_values(default_backend):
    np.testing.assert_allclose(dv.grad(lambda A: la.norm(A, "nuc"))(np.eye(3, 4)), np.eye(3, 4))
    np.testing.assert_allclose(dv.grad(lambda A: la.eigvalsh(A).sum())(np.eye(3)), np.eye(3))
    assert not dv.grad(lambda A: la.norm(A, 2))(np.zeros((3, 2))).any()
    largest = lambda A: la.norm(A, 2)  # noqa: E731
    assert_derivatives(largest, np.diag([3.0, 1, 1, 0]))


@pytest.mark.parametrize("kth", [0, -1, 17, [3, 40]])
def test_partition(default_backend, kth):
    x = normal(50, 3)
    parted = dv.jit(lambda x: np.partition(x, kth, 0))(x)
    np.testing.assert_array_equal(parted[kth], np.sort(x, 0)[kth])
    np.testing.assert_array_equal(np.sort(parted, 0), np.sort(x, 0))
    for k in np.ravel(kth):
        assert (parted[:k] <= parted[k]).all() and (parted[k:] >= parted[k]).all()
    slope = dv.grad(lambda x: np.sum(np.partition(x, kth, 0)[:9] ** 2))(x)
    np.testing.assert_array_equal(slope, np.where(np.isin(x, parted[:9]), 2 * x, 0))


def test_partition_beyond_the_end_is_refused():
    with pytest.raises((ValueError, dv.DerivantError), match="kth"):
        dv.jit(lambda x: np.partition(x, 3))(np.ones(3))
