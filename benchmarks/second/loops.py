"""Gradients through long recurrences."""

import numpy as np

from ..loops import loop_workload
from ..workload import normal


def garch(scale):
    """The likelihood of a volatility model: a long loop with very little in a step."""
    n = round(100_003 * scale)

    def step(xp, parameters, carry, change):
        (p,), (variance,) = parameters, carry
        cost = xp.sum(xp.log(variance) + change**2 / variance)
        return (p[0] + p[1] * change**2 + p[2] * variance,), cost

    args = np.array([0.1, 0.1, 0.7]), *normal((n, 1))
    return loop_workload(step, (np.ones(1),), args, 20 * n, scalar=True)


def conduction(scale):
    """Heat in a rod, by each cell's conductivity, from a thermometer at one end."""
    n, cells = round(2003 * scale), 211

    def step(xp, parameters, carry, seen):
        (conductivity,), (u,) = parameters, carry
        flow = conductivity * (u[1:] - u[:-1])
        u = u + 0.2 * xp.concatenate([flow[:1], flow[1:] - flow[:-1], -flow[-1:]])
        return (u,), (u[0] - seen[0]) ** 2

    noise, start, seen = normal(cells - 1, cells, (n, 1))
    return loop_workload(step, (start,), (1 + 0.1 * noise, seen), 15 * n * cells, scalar=False)


def reservoir(scale):
    """A plain recurrent network of prime width."""
    n, d, m = round(503 * scale), 5, 131

    def step(xp, parameters, carry, x):
        (W, U, v), (h,) = parameters, carry
        h = 0.5 * h + 0.5 * xp.tanh(W @ x[1:] + U @ h)
        return (h,), (xp.sum(v * h) - x[0]) ** 2

    W, U, v, xs = normal((m, d), (m, m), m, (n, d + 1))
    return loop_workload(step, (np.zeros(m),), (W, U / m**0.5, v, xs), 6 * n * m * m, scalar=False)


WORKLOADS = [garch, conduction, reservoir]
