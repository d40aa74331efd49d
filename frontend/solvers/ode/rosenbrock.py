"""Hairer and Wanner's Rodas: a stiffly accurate Rosenbrock method of order 4."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from derivant.solvers.ode.steppers import Stepper, Trial, combined

_GAMMA = 0.25
_NODES = (0.0, 0.386, 0.21, 0.63, 1.0, 1.0)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)
_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_POINTS = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _LAST,
    (*_LAST, 1.0),
)
_COUPLINGS = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054),
)  # fmt: skip
_DENSE = (
    (10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823,
     1.025137723295662),
    (-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386,
     -6.594389125716872),
)  # fmt: skip


def _padded(rows: Sequence[Sequence[float]]) -> np.ndarray:
    return np.array([[*row, *[0.0] * (len(rows) - 1 - len(row))] for row in rows])


class Rodas(Stepper):
    error_order, degree, evaluations, is_stiff = 3, 3, 6, True

    def begin(self, t: Any, y: Any, rate: Any) -> tuple[Sequence, Sequence]:
        return (), ()

    def step(self, t: Any, y: Any, history: Sequence, notes: Sequence, h: Any) -> Trial:
        system = self.system
        solve, drift = system.stage_solver(1 / (_GAMMA * h), t, y), h * system.drift(t, y)

        def stage(stages: list, node: Any, share: Any, point: Any, coupling: Any) -> Any:
            forcing = combined(coupling, stages) * (1 / h) + share * drift
            return solve(system.rate(t + node * h, y + combined(point, stages)) + forcing)

        tableau = [np.array(_NODES), np.array(_DRIFTS), _padded(_POINTS), _padded(_COUPLINGS)]
        stages = self.stages(stage, [], tableau)
        change = combined(_POINTS[-1], stages) + stages[-1]
        bow, skew = (combined(weights, stages) for weights in _DENSE)
        return Trial(y + change, (), [stages[-1]], [change + bow, skew - bow, -skew])
