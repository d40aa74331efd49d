"""Constrained problems, in the real IPOPT and in trust-constr."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import derivant as dv
from derivant.expressions.timing import collecting

START = np.array([1.0, 5.0, 5.0, 1.0])


def cost(x, radius=40):
    """Hock and Schittkowski's problem 71."""
    return x[0] * x[3] * np.sum(x[:3]) + x[2]


def limits(x, radius=40):
    return np.prod(x), x @ x - radius


def test_hs71_in_ipopt(backend):
    pytest.importorskip("ipyopt")
    problem = dv.NonlinearProblem(cost, limits, START, args=(40.0,))
    solver = problem.ipyopt(1, 5, [25, 0], [np.inf, 0], print_level=0, sb="yes")
    x, value, status = solver.solve(START.copy())
    assert status == 0
    assert_allclose(value, 17.0140173, atol=2e-7)
    assert_allclose(x, [1, 4.7429996, 3.8211500, 1.3794083], atol=1e-6)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_hs71_in_trust_constr(is_sparse, default_backend):
    found = optimize.minimize(
        dv.jit(cost),
        START,
        method="trust-constr",
        jac=dv.grad(cost),
        hess=dv.hessian(cost),
        bounds=optimize.Bounds(1, 5),
        constraints=dv.constraint(limits, [25, 0], [np.inf, 0], args=(40,), sparse=is_sparse),
        options={"gtol": 1e-12, "barrier_tol": 1e-10},
    )
    assert_allclose(found.fun, 17.0140173, atol=1e-7)


def test_the_protocol_of_cyipopt(default_backend):
    problem = dv.NonlinearProblem(lambda x: x[0] * x[3] ** 2, lambda x: x[1:] * x[:-1], np.zeros(4))
    x = np.array([1.0, 2.0, 3.0, 4.0])
    assert (problem.n, problem.m, problem.objective(x)) == (4, 3, 16)
    assert_array_equal(problem.gradient(x), [16, 0, 0, 8])
    assert_array_equal(problem.constraints(x), [2, 6, 12])
    J = sparse.coo_array((problem.jacobian(x), problem.jacobianstructure()))
    assert_array_equal(J.toarray(), [[2, 1, 0, 0], [0, 3, 2, 0], [0, 0, 4, 3]])
    H = sparse.coo_array((problem.hessian(x, [5, 6, 7], 0.5), problem.hessianstructure()))
    assert_array_equal(H.toarray(), [[0, 0, 0, 0], [5, 0, 0, 0], [0, 6, 0, 0], [4, 0, 7, 1]])
    assert (J.nnz, H.nnz) == (6, 5)
    problem.jacobian(x)[:] = 0
    assert problem.jacobian(x).all()


def test_no_constraints(default_backend):
    pytest.importorskip("ipyopt")
    problem = dv.NonlinearProblem(lambda x: np.sum((x - [1, 2]) ** 2), None, [0, 0])
    assert_allclose(problem.ipyopt(print_level=0, sb="yes").solve(np.zeros(2))[0], [1, 2])


def test_callbacks_share_work_and_are_never_stale(default_backend):
    settings, shift, x = SimpleNamespace(scale=1.0), np.zeros(2), np.ones(2)
    problem = dv.NonlinearProblem(
        lambda x, s: x @ x, lambda x, s: settings.scale * x + s, x, [shift]
    )
    x[0] = 2
    with collecting() as spans:
        assert (problem.objective(x), problem.constraints(x)[0]) == (5, 2)
        assert (problem.gradient(x)[0], problem.jacobian(x)[0]) == (4, 1)
    assert sum(span.name == "call" for span in spans) == 2
    shift[0] = 10
    assert problem.constraints(x)[0] == 12
    settings.scale = 3.0
    assert (problem.constraints(x)[0], problem.jacobian(x)[0]) == (16, 3)


def test_a_pattern_that_changes_under_the_solver_is_refused(default_backend):
    A = np.eye(2)
    problem = dv.NonlinearProblem(np.sum, lambda x: A @ x, np.ones(2))
    problem.jacobianstructure()
    A[0, 1] = 5
    with pytest.raises(dv.DerivantError, match="pattern has changed"):
        problem.jacobian(np.ones(2))


def test_wrong_shapes_are_named(default_backend):
    with pytest.raises(dv.DerivantError, match="objective gives 2 numbers"):
        dv.NonlinearProblem(np.sin, None, np.ones(2))
    with pytest.raises(dv.DerivantError, match="one vector"):
        dv.NonlinearProblem(np.sum, None, np.ones((2, 2)))
    with pytest.raises(dv.DerivantError, match="Expected 2 variables"):
        dv.NonlinearProblem(np.sum, None, np.ones(2)).gradient(np.ones(3))
