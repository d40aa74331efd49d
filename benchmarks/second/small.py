"""Dense Jacobians of small systems."""

import numpy as np

from ..small import from_code
from ..workload import normal


def orbit(scale):
    """A satellite's motion about an oblate planet."""

    def rates(xp, state):
        x, y, z, vx, vy, vz = state
        r2 = x**2 + y**2 + z**2
        pull, bulge, polar = -1 / (r2 * xp.sqrt(r2)), 1.6e-3 / r2, 5 * z**2 / r2
        level = pull * (1 + bulge * (1 - polar))
        return [vx, vy, vz, level * x, level * y, pull * (1 + bulge * (3 - polar)) * z]

    return from_code(rates, np.array([1.1, 0.2, 0.3, 0.0, 0.9, 0.1]))


def arm(scale):
    """Where a seven-joint arm holds its hand."""

    def hand(xp, angles):
        x, y, z = 0.1, 0.0, 0.2
        for k in range(7):
            cos, sin = xp.cos(angles[k]), xp.sin(angles[k])
            x, y, z = z + 0.3 - 0.02 * k, cos * x - sin * y, sin * x + cos * y
        return [x, y, z]

    return from_code(hand, *normal(7))


WORKLOADS = [orbit, arm]
