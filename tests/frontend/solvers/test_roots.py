"""Roots and fixed points, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv


def cube_root(a):
    return dv.root(lambda x: x**3 - a, 1.0)


def test_a_root_to_third_order(backend):
    def derivatives(a):
        slope = dv.grad(cube_root)
        return cube_root(a), slope(a), dv.grad(slope)(a), dv.grad(dv.grad(slope))(a)

    assert_allclose(dv.jit(derivatives)(8.0), [2, 1 / 12, -1 / 144, 5 / 3456])


def test_a_coupled_system(default_backend):
    def polar(point):
        return dv.root(
            lambda z, p: z[0] * np.array([np.cos(z[1]), np.sin(z[1])]) - p, [4, 1], point
        )

    point = np.array([3.0, 4.0])
    J = np.array([[0.6, 0.8], [-0.16, 0.12]])
    assert_allclose(polar(point), [5, np.arctan2(4, 3)])
    assert_allclose(dv.jacobian(polar)(point), J)
    assert_allclose(
        dv.hessian(lambda p: polar(p)[0])(point), (np.eye(2) - np.outer(J[0], J[0])) / 5
    )
    assert_allclose(dv.vmap(dv.jacobian(polar))(np.stack([point, 2 * point])), [J, J / [[1], [2]]])


def test_independent_equations_stay_diagonal(default_backend):
    def anomaly(mean):
        return dv.fixed_point(lambda E: mean + 0.3 * np.sin(E), mean, steps=40)

    E = np.linspace(0, 3, 100_000)
    J = dv.jacobian(anomaly, sparse=True)(E - 0.3 * np.sin(E))
    assert J.nnz == E.size
    assert_allclose(J.diagonal(), 1 / (1 - 0.3 * np.cos(E)))


def test_a_solution_found_elsewhere(default_backend):
    def solution(a, found):
        return dv.implicit(lambda x: x**2 - a, found)

    assert_allclose(dv.grad(solution, (0, 1))(9.0, -3.0), [-1 / 6, 0])


def test_implicit_euler_in_a_loop(default_backend):
    def decay(k):
        return dv.fori_loop(0, 5, lambda i, y: dv.root(lambda z: z - y + k * z, y, steps=2), 1.0)

    assert_allclose(dv.value_and_grad(decay)(0.5), [1.5**-5, -5 * 1.5**-6])
    assert_allclose(dv.hessian(decay)(0.5), 30 * 1.5**-7)


def test_no_convergence_gives_nan(default_backend):
    assert np.isnan(dv.root(lambda x: x**2 + 1, 0.7))
    assert np.isnan(dv.root(lambda x: np.array([x[0] - 1e12, x[1] ** 2 + 1]), [1, 0.7])).all()
    assert np.isnan(dv.fixed_point(lambda x: 2 * x + 1, 1.0))
    assert np.isnan(dv.fixed_point(np.cos, 1.0, steps=3))
    assert dv.root(lambda x: x**2, 0.0) == 0


def test_the_count_of_equations_is_checked(default_backend):
    with pytest.raises(dv.DerivantError, match="1 equations for 2 unknowns"):
        dv.root(np.sum, np.ones(2))


@pytest.mark.parametrize(
    ("residual", "guess"),
    [
        (lambda x: np.array([x[0] - 2.5e19, x[1] ** 2 + 1]), [1.0, 0.7]),
        (lambda x: np.array([x[0] - 1e-12, x[1] ** 2 + 1e-40]), [1.0, 0.7e-20]),
    ],
)
def test_neither_a_large_nor_a_small_scale_passes_for_a_root(backend, residual, guess):
    assert np.isnan(dv.root(residual, guess)).all()


def test_a_root_of_zero_is_found_beside_rounding_errors(default_backend):
    def residual(x):
        return np.array([x[0] ** 2 - 2e18, np.exp(x[1]) - 1 + x[1] + (x[0] ** 2 / 2e18 - 1)])

    np.testing.assert_allclose(dv.root(residual, [1e9, 0.3]), [2e18**0.5, 0], 1e-14, 1e-14)
    assert dv.fixed_point(lambda x: 0.5 * np.sin(x), 1.0) == pytest.approx(0)
    assert np.isnan(dv.fixed_point(lambda x: np.array([2.5e19, x[1] + 1]), [0.0, 0.0])).all()


def test_a_large_root_stays_sparse(native_backend):
    side = 120

    def residual(u, load):
        whole = np.pad(u, 1)
        around = whole[2:, 1:-1] + whole[:-2, 1:-1] + whole[1:-1, 2:] + whole[1:-1, :-2]
        return around - 4 * u + load * np.exp(u) / (side + 1) ** 2

    def solution(load):
        return dv.root(residual, np.zeros((side, side)), load)

    solve, slope = dv.jit(solution), dv.grad(lambda load: np.sum(solution(load)))
    assert abs(residual(solve(5.0), 5.0)).max() < 1e-13
    assert np.isclose(slope(5.0), np.sum(solve(5.0001) - solve(4.9999)) / 2e-4, 1e-6)
    assert slope.program(5.0).workspace_bytes < 1000 * side**2


def test_newtons_steps_are_damped_where_they_fail(backend):
    def residual(x, c):
        return np.array([np.arctan(x[0]) - c, np.log(x[1]) - c, np.exp(x[2]) - 1e3 * c])

    def coupled(x, c):
        return np.cumsum(residual(x, c))

    start, exact = np.array([9.0, 30.0, 0.0]), [np.tan(0.5), np.exp(0.5), np.log(500)]
    assert_allclose(dv.root(residual, start, 0.5), exact)
    assert_allclose(dv.root(coupled, [2.0, 6.0, 5.0], 0.5), exact)


@pytest.mark.parametrize("size", [6, 60])
def test_a_singular_member_spoils_only_itself(size, native_backend):
    A = np.eye(size) + 1

    def solution(c):
        return dv.root(lambda x: c * (A @ x) - 1, np.zeros(size))[0]

    assert_allclose(dv.vmap(solution)(np.array([0.0, 2.0])), [np.nan, 0.5 / (size + 1)])
