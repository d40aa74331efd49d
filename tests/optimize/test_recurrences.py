"""Recurrences in Python loops become compiled loops, with the same values and derivatives."""

import random

import numpy as np
import pytest

import derivant as dv
from derivant.computations.nodes import Scan
from derivant.computations.singular import with_steps


def series(n):
    return np.random.default_rng(0).normal(size=n)


def garch(p, n):
    errors, variance = series(n) - p[0], np.zeros(n)
    variance[0] = np.var(errors)
    for t in range(1, n):
        variance[t] = p[1] + p[2] * errors[t - 1] ** 2 + p[3] * variance[t - 1]
    return np.sum(np.log(variance) + errors**2 / variance)


def garch_by_items(p, n):
    variance, total = 1.0, 0.0
    for r in series(n):
        total += np.log(variance) + (r - p[0]) ** 2 / variance
        variance = p[1] + p[2] * (r - p[0]) ** 2 + p[3] * variance
    return total


def kalman(p, n):
    ys = series(n)
    ys[[5, 11, 12, n - 9]] = np.nan
    F, H = np.array([[1, p[0]], [0, p[3]]]), np.array([[1.0, 0]])
    x, P, total = np.zeros(2), np.eye(2), 0.0
    for y in ys:
        x = F @ x
        P = F @ P @ F.T + p[1] * np.eye(2)
        if np.isnan(y):
            continue
        S = H @ P @ H.T + p[2]
        K = P @ H.T @ np.linalg.inv(S)
        v = y - H @ x
        x = x + K @ v
        P = P - K @ H @ P
        total = total + np.log(S[0, 0]) + v[0] ** 2 / S[0, 0]
    return total


def two_lags(p, n):
    s = [p[0], p[1]]
    for t in range(3 * n):
        s.append(np.tanh(p[2] * s[-1] - p[3] * s[-2]) + 0.01 * t)
    return np.sum(np.array(s) ** 2)


def runge_kutta(p, n):
    def rate(y, t):
        return np.array([y[1], -p[2] * np.sin(y[0]) - p[3] * y[1] + np.cos(t)])

    y, h = p[:2], 0.05
    for t in h * np.arange(n):
        a = rate(y, t)
        b = rate(y + h / 2 * a, t + h / 2)
        c = rate(y + h / 2 * b, t + h / 2)
        y = y + h / 6 * (a + 2 * b + 2 * c + rate(y + h * c, t + h))
    return y @ y


def differences(f, p, h=1e-5):
    return np.array([f(p + e) - f(p - e) for e in h * np.eye(len(p))]) / (2 * h)


POINT = np.array([0.1, 0.2, 0.3, 0.6])
MODELS = [garch, garch_by_items, kalman, two_lags, runge_kutta]


@pytest.mark.parametrize("model", MODELS)
def test_the_graph_does_not_grow_with_the_passes(model):
    sizes = []
    for n in (90, 180):
        f = lambda p, n=n: model(p, n)  # noqa: E731
        both = dv.jit(dv.value_and_grad(f), "native" if n == 90 else "numpy")
        value, gradient = both(POINT)
        np.testing.assert_allclose(value, f(POINT), 1e-12)
        np.testing.assert_allclose(gradient, differences(f, POINT), 1e-6, 1e-8)
        sizes.append(len(with_steps(both.program(POINT).optimized)))
    assert sizes[1] < 1.2 * sizes[0]
    np.testing.assert_allclose(
        dv.jit(dv.hessian(f), "numpy")(POINT), differences(lambda p: both(p)[1], POINT), 1e-5, 1e-7
    )


def test_on_every_back_end(backend):
    f = lambda p: garch(p, 100)  # noqa: E731
    np.testing.assert_allclose(dv.grad(f)(POINT), differences(f, POINT), 1e-6)


def random_recurrence(seed):
    """With lags, data, passes that differ, and results that are read along the way."""
    rng = random.Random(seed)
    operations = [
        lambda a, b, c: np.sin(a) * c + 0.3 * b,
        lambda a, b, c: a / (2 + b * b) + c,
        lambda a, b, c: np.tanh(a - b * c),
        lambda a, b, c: np.sqrt(1 + a * a) * 0.5 - 0.2 * b * c,
    ]
    lines = [
        (rng.choice(operations), rng.randrange(3), rng.randrange(3), rng.choice([1, 1, 2, 3]))
        for _ in range(rng.randint(2, 5))
    ]
    skipped, data = set(rng.sample(range(60), rng.choice([0, 1, 9]))), series(60)
    start, is_summed = rng.choice([0.0, 1.0]), rng.random() < 0.5

    def f(p):
        history = [[p[0], start, p[1]]] * 3
        for t in range(60):
            state = list(history[-1])
            for k, (operation, i, j, lag) in enumerate(lines):
                if k or t not in skipped:
                    other = history[-lag][j]
                    state[i] = operation(state[i], other, p[2 + k % 2] * (data[t] if k % 3 else 1))
            history.append(state)
        return np.sum(np.array(history) ** 2) if is_summed else sum(history[-1]) + history[30][0]

    return f


def test_random_recurrences(seeds=range(25)):
    looped = 0
    for seed in seeds:
        f = random_recurrence(seed)
        both = dv.jit(dv.value_and_grad(f), "numpy")
        value, gradient = both(POINT)
        np.testing.assert_allclose(value, f(POINT), 1e-11, err_msg=str(seed))
        np.testing.assert_allclose(gradient, differences(f, POINT), 1e-5, 1e-7, err_msg=str(seed))
        looped += any(isinstance(x, Scan) for x in with_steps(both.program(POINT).optimized))
    assert looped > 0.7 * len(seeds)
