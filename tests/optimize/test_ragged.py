"""Python loops over slices of many lengths become a few array operations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv
from derivant.computations.nodes import walk

DATA = np.random.default_rng(0).uniform(0.2, 1, (64, 3))


def pairs(x):
    points = x.reshape(-1, 3)
    gaps = [points[k + 1 :] - points[k] for k in range(len(points) - 1)]
    return np.array([np.sum(np.sum(gap**2, axis=1) ** -0.5) for gap in gaps])


def distances(x):
    rows = x.reshape(3, -1)
    count = rows.shape[1]
    return np.concatenate([np.sum((rows[:, :k] - rows[:, [k]]) ** 2, 0) for k in range(count)])


def risk_sets(x):
    return np.array([np.log(np.sum(np.exp(x[k::3]))) - x[k] for k in range(len(x))])


def shares(x):
    """Each pass reads a total of its own, and its own captured rows."""
    found = []
    for k in range(1, len(x) // 3):
        scores = np.exp(DATA[:k] @ x[3 * k : 3 * k + 3])
        found.append((scores / scores.sum()) @ DATA[k:0:-1] * np.sqrt(k))
    return np.concatenate(found)


def extremes(x):
    rows = np.sin(x.reshape(-1, 3))
    return np.ravel([rows[: k + 1].max(0) - (rows[k:] ** 3).min() for k in range(len(rows))])


def triangle(x):
    n = len(x) // 3
    L = np.zeros((n, n))
    for k in range(n):
        L[k, : k + 1] = np.sin(k * x[k : 2 * k + 1]) + x[: k + 1][::-1]
    return L @ x[-n:]


def choices(x):
    tails = [x[k:] for k in range(0, len(x), 3)]
    return np.array([np.where(y > y[0], y**2, np.sum(y > y[-1]) * y).mean() for y in tails])


def neighbours(x):
    lists = [np.random.default_rng(k).integers(len(x), size=k) for k in range(1, len(x) // 3)]
    return np.array(
        [np.sum(np.sin(x[own] - x[k]) * np.roll(x[own], 1)) for k, own in enumerate(lists)]
    )


def strides(x):
    """Slices that step differently along their other axis are joined only after they are read."""
    rows = np.outer(x[: len(x) // 3], x[:8])
    return np.array([np.sum(np.sin(rows[k:, :: 1 + k % 2][:, :4])) for k in range(len(rows))])


def blocks(x):
    """Shapes that differ in two axes cannot be joined, though what is made of them can."""
    sums = [np.sum(np.sin(x[:k, None] * x[:k]), 1) for k in range(2, len(x) // 3)]
    return np.array([np.sum(np.cos(own) * x[-len(own) :]) for own in sums])


LOOPS = [pairs, distances, risk_sets, shares, extremes, triangle, choices, neighbours]


def point(passes):
    return np.random.default_rng(passes).uniform(0.2, 1, 3 * passes)


def differences(f, x, h=1e-6):
    return np.transpose([(f(x + h * step) - f(x - h * step)) / (2 * h) for step in np.eye(len(x))])


@pytest.mark.parametrize("f", [*LOOPS, strides, blocks])
def test_values_and_jacobians(f, native_backend):
    x = point(20)
    value, jacobian = dv.jit(lambda x: (f(x), dv.jacobian(f, sparse=True)(x)))(x)
    assert_allclose(value, f(x), 1e-12, 1e-13)
    assert_allclose(jacobian.toarray(), differences(f, x), 1e-5, 1e-6)


def test_second_derivatives_on_every_back_end(backend):
    def energy(x):
        return np.sum(pairs(x) * risk_sets(x)[:19])

    x, v = point(20), np.cos(np.arange(60))
    along = [energy(x + h * v) for h in (-1e-4, 0, 1e-4)]
    assert_allclose(v @ dv.hvp(energy, x, v), np.diff(along, 2)[0] / 1e-8, 1e-4)


@pytest.mark.parametrize("f", LOOPS)
def test_the_shapes_to_compile_do_not_grow_with_the_passes(f):
    def shapes(passes):
        gradient = dv.grad(lambda x: np.sum(f(x) ** 2))(dv.variable("x", (3 * passes,)))
        return len({node.shape for node in walk([gradient.node])})

    assert shapes(48) <= shapes(24) + 3
