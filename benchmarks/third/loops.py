"""Gradients through long recurrences."""

import numpy as np

from ..loops import loop_workload
from ..workload import normal


def smoothing(scale):
    """Holt's forecasts with a damped trend, by their three constants."""
    n = round(50_021 * scale)

    def step(xp, parameters, carry, seen):
        (p,), (state,) = parameters, carry
        forecast = state[0] + p[2] * state[1]
        error = seen[0] - forecast
        after = xp.stack([forecast + p[0] * error, p[2] * state[1] + p[1] * error])
        return (after,), xp.log(1 + error**2)

    args = np.array([0.4, 0.1, 0.9]), *normal((n, 1))
    return loop_workload(step, (np.zeros(2),), args, 40 * n, scalar=True)


WORKLOADS = [smoothing]
