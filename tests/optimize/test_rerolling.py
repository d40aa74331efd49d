"""Python loops over elements become array operations, with the same values and derivatives."""

import itertools
import math

import numpy as np
import pytest

import derivant as dv
from derivant.computations.nodes import walk
from derivant.optimize import rerolling


def links(n, width, count):
    picks = np.random.default_rng(0).random((count, n)).argsort()
    return picks[:, :width].tolist()


def rosenbrock(x):
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def lines(x):
    rate = np.zeros_like(x)
    for i in range(len(x)):
        left, right = x[i - 1] if i else 1.0, x[i + 1] if i < len(x) - 1 else 0.0
        rate[i] = left - 2 * x[i] + right - np.sin(x[i]) * (np.exp(right) - np.exp(left)) + i * x[i]
    return rate


def plate(x):
    u = x.reshape(-1, 12)
    rate = np.zeros_like(u)
    for i in range(1, len(u) - 1):
        for j in range(1, 11):
            rate[i, j] = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - np.exp(u[i, j])
    return rate.ravel()


def forces(x):
    points = x.reshape(-1, 3)
    force = np.zeros_like(points)
    for a, b in links(len(points), 2, len(x)):
        gap = points[a] - points[b]
        pull = gap / np.sqrt(gap @ gap + 1)
        force[a] += pull
        force[b] -= pull
    return force.ravel()


def kinetics(x):
    rates = [0.0] * len(x)
    for k, (a, b, c) in enumerate(links(len(x), 3, 3 * len(x))):
        flux = math.cos(k) * x[a] * x[b] ** (1 + k % 2)
        rates[a], rates[b], rates[c] = rates[a] - flux, flux + rates[b], rates[c] + flux
    return np.array(rates)


def rows(x):
    A = x.reshape(-1, 12)
    return np.array([np.tanh(np.mean(A[i] * A[i - 1])) * A[i, 3] for i in range(len(A))])


def recurrence(x):
    state = x[0]
    for i in range(20):
        state = 0.9 * state + np.tanh(x[i] * x[i - 1])
    return state


def steps(x):
    u = list(x)
    for _ in range(3):
        u = [u[i] + 0.1 * (u[i - 1] - u[i] * u[(i + 1) % len(u)]) for i in range(len(u))]
    return np.array(u)


MODELS = [rosenbrock, lines, plate, forces, kinetics, rows, recurrence, steps]


def point(n):
    return np.random.default_rng(1).uniform(0.5, 1.5, n)


def by_complex_steps(f, x):
    return np.array([f(x + 1e-30j * step).imag * 1e30 for step in np.eye(len(x))]).T


@pytest.fixture
def always(monkeypatch):
    for limit in ("_MIN_NODES", "_MIN_DERIVED_NODES", "_MIN_SHRINKAGE"):
        monkeypatch.setattr(rerolling, limit, 0)


@pytest.mark.parametrize("model", MODELS)
def test_values_and_two_derivatives(model, always, native_backend):
    x = point(120)
    np.testing.assert_allclose(dv.jit(model)(x), model(x), rtol=1e-12, atol=1e-12)
    expected = by_complex_steps(model, x).reshape(-1, len(x))
    J = dv.jacobian(model, sparse=True)(x)
    np.testing.assert_allclose(J.toarray(), expected, atol=1e-10)
    assert J.nnz == np.count_nonzero(expected)

    def energy(x):
        return np.sum(np.sin(model(x) / 1000))

    v = np.cos(np.arange(len(x)))
    ahead, behind = (by_complex_steps(energy, x + h * v) for h in (1e-5, -1e-5))
    curved = (ahead - behind) / 2e-5
    np.testing.assert_allclose(dv.hessian(energy)(x) @ v, curved, atol=1e-6 * abs(curved).max())


@pytest.mark.parametrize("model", [rosenbrock, lines, plate, kinetics])
def test_the_kernels_do_not_grow_with_the_loop(model, native_backend):
    short, long = (dv.jacobian(model, sparse=True).program(point(n)).source for n in (720, 1440))
    assert len(long) < 1.5 * len(short) and long.count("\n") < 4000


def test_an_untaken_branch_leaks_no_nan(always, backend):
    def roots(x):
        return sum(np.where(x[i] > 0, np.sqrt(x[i]), 0.0) for i in range(1, len(x)))

    x = np.tile([-1.0, 4.0], 20)
    np.testing.assert_array_equal(dv.grad(roots)(x), np.tile([0, 0.25], 20))


def test_a_bracketed_difference_keeps_its_digits(always):
    def lost(x):
        errors = []
        for a, b in zip(x[:20], x[20:]):
            total = a + b
            part = total - a
            errors.append((a - (total - part)) + (b - part))
        return np.array(errors)

    x = point(40) * np.repeat([1e10, 1e-10], 20)
    np.testing.assert_array_equal(dv.jit(lost)(x), lost(x))


def test_a_loop_inside_a_derivative_inside_a_loop(always):
    def inner(x):
        squares = np.array([x[i] ** 2 for i in range(len(x))])
        return sum(g * g for g in dv.grad(lambda y: sum(v**3 for v in y))(squares))

    x = point(20)
    np.testing.assert_allclose(dv.grad(inner)(x), 72 * x**7)


def test_a_captured_table_of_lists_is_watched():
    pairs = links(10, 2, 30)
    total = dv.jit(lambda x: sum(x[a] * x[b] for a, b in pairs))
    x = point(10)
    for change in (lambda: None, lambda: pairs[7].__setitem__(0, pairs[7][1]), pairs.pop):
        change()
        np.testing.assert_allclose(total(x), sum(x[a] * x[b] for a, b in pairs))


def test_passes_over_packed_states_become_plain_array_operations():
    def rate(s):
        return np.array([s[(k + 1) % 9] * s[(k + 4) % 9] - s[k] for k in range(9)])

    def defects(z):
        total, states = 0, z.reshape(-1, 9)
        for s, after in itertools.pairwise(states):
            total += np.sum((s + 0.1 * rate(s + 0.05 * rate(s)) - after) ** 2)
        return total

    z = dv.variable("z", (9 * 21,))
    (rerolled,) = rerolling.reroll([dv.jit(defects)(z).node], [z.node])
    graph, point = walk([rerolled]), np.random.default_rng(0).normal(size=z.shape)
    assert len(graph) < 120
    assert all(entry.is_affine for node in graph for entry in getattr(node, "index", ()))
    assert dv.compile([z], dv.Tensor(rerolled))(point) == pytest.approx(defects(point))
