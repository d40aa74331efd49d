"""Dense Jacobians of small systems."""

import numpy as np

from ..small import from_code


def bicycle(scale):
    """A car whose tyres saturate."""

    def rates(xp, state):
        heading, speed, drift, spin, steer = state
        front, rear = (
            xp.tanh(9 * (steer - (drift + spin) / speed)),
            xp.tanh(9 * (spin - drift) / speed),
        )
        along = speed * xp.cos(heading) - drift * xp.sin(heading)
        side = front * xp.cos(steer)
        return [
            along,
            spin,
            drift * spin - front * xp.sin(steer),
            side + rear - speed * spin,
            side - rear,
        ]

    return from_code(rates, np.array([0.3, 9.0, 0.2, 0.1, 0.05]))


WORKLOADS = [bicycle]
