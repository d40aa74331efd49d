"""Sparse and banded solves, against complex steps through SciPy's own."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.linalg import solve_banded
from scipy.sparse.linalg import factorized, splu, spsolve

import derivant as dv

N = 23
STEPS = sp.eye_array(N + 1, N) - sp.eye_array(N + 1, N, k=-1)
LOAD = np.cos(np.arange(N))
K = 1 + np.arange(N + 1) / 7


def diffusion(k):
    return spsolve((STEPS.T @ sp.diags_array(k) @ STEPS).tocsc(), LOAD * k[0])


def unsymmetric(k):
    """Its diagonal is empty."""
    rows = np.tile(np.arange(N), 2)
    columns = np.concatenate([np.roll(np.arange(N), 1), np.roll(np.arange(N), 5)])
    matrix = sp.csc_array((np.concatenate([3 * k[1:], np.sin(k[1:])]), (rows, columns)), (N, N))
    factors = splu(matrix)
    return factors.solve(factorized(matrix)(LOAD + 0 * k[0]), "T")


def banded(k):
    bands = np.stack([np.sin(k[1:]), 5 * k[1:], k[:-1], np.cos(k[1:])])
    return solve_banded((2, 1), bands, np.stack([LOAD, k[1:]], 1))[:, 1]


def constant_matrix(k):
    return spsolve((STEPS.T @ STEPS).tocsc(), k[1:] ** 2)


def by_complex_step(f, x):
    return np.stack([f(x + 1e-30j * e).imag * 1e30 for e in np.eye(len(x))], -1)


@pytest.mark.parametrize("f", [diffusion, unsymmetric, banded, constant_matrix])
def test_values_both_modes_and_batches(native_backend, f):
    J = by_complex_step(f, K)
    assert_allclose(dv.vmap(f)(np.stack([K, K + 1])), [f(K), f(K + 1)], 1e-9)
    assert_allclose(dv.jvp(f, K, K**2)[1], J @ K**2, 1e-9, 1e-11)
    assert_allclose(dv.jacobian(f)(K), J, 1e-9, 1e-11)


def test_second_derivatives(backend):
    def misfit(k):
        return np.sum(diffusion(k) ** 2)

    steps = 1e-5 * np.eye(N + 1)[:3]
    expected = [by_complex_step(misfit, K + e) - by_complex_step(misfit, K - e) for e in steps]
    assert_allclose(dv.hessian(misfit)(K)[:3], np.divide(expected, 2e-5), 1e-5, 1e-7)


def test_a_gradient_takes_one_factorisation_and_no_dense_matrix(native_backend, monkeypatch):
    steps, calls = sp.eye_array(101, 100) - sp.eye_array(101, 100, k=-1), []
    edges = sp.vstack(
        [sp.kron(steps, sp.eye_array(100)), sp.kron(sp.eye_array(100), steps)]
    ).tocsr()
    load, k = np.ones(100**2), 2 + np.cos(np.arange(edges.shape[0]))

    def field(k):
        return spsolve((edges.T @ sp.diags_array(k) @ edges).tocsc(), load)

    monkeypatch.setattr(sp.linalg, "splu", lambda *a, **k: calls.append(a) or splu(*a, **k))
    gradient = dv.value_and_grad(lambda k: load @ field(k))
    gradient(k + 1)
    calls.clear()
    assert_allclose(gradient(k)[1], -((edges @ field(k)) ** 2), 1e-8, 1e-10)
    assert len(calls) == 1 and gradient.program(k).workspace_bytes < 20 * k.nbytes


def test_a_singular_matrix_spoils_only_its_own_member(native_backend):
    x = dv.vmap(diffusion)(np.stack([0 * K, K]))
    assert np.isnan(x[0]).all()
    assert_allclose(x[1], diffusion(K))


@pytest.mark.parametrize("form", ["sparse", "operator"])
def test_conjugate_gradients_to_second_order(form, native_backend):
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import LinearOperator, cg

    size = 30
    K = diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    k, load = 1 + np.sin(np.arange(size)) ** 2, np.cos(np.arange(size))

    def solution(k, **options):
        operator = LinearOperator(K.shape, lambda x: K @ x + k * x)
        A = K + diags_array(k) if form == "sparse" else operator
        return cg(A, load, rtol=1e-12, M=diags_array(1 / (2 + k)), **options)

    def everything(k):
        J, H = dv.jacobian(lambda k: solution(k)[0]), dv.hessian(lambda k: load @ solution(k)[0])
        return *solution(k), J(k), H(k), *solution(k, maxiter=2)

    x, info, J, H, unfinished, passes = dv.jit(everything)(k)
    inverse = np.linalg.inv(K.toarray() + np.diag(k))
    np.testing.assert_allclose(x, inverse @ load)
    np.testing.assert_allclose(J, -inverse * x, atol=1e-10)
    np.testing.assert_allclose(H, 2 * inverse * np.outer(x, x), atol=1e-10)
    assert (info, passes) == (0, 2) and np.isnan(unfinished).all()
