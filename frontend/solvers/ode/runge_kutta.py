"""SciPy's explicit methods, read from its own classes."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import integrate

from derivant.solvers.ode.steppers import Stepper, Trial, combined
from derivant.solvers.ode.system import System


class RungeKutta(Stepper):
    """The stage after the method's own is the rate at the end, which starts the next step."""

    def __init__(self, system: System, method: Any) -> None:
        super().__init__(system)
        self.error_order, self.end = method.error_estimator_order, method.n_stages
        rows, nodes = [*method.A[1:], method.B], [*method.C[1:], 1.0]
        rows, nodes = (
            [*rows, *getattr(method, "A_EXTRA", ())],
            [*nodes, *getattr(method, "C_EXTRA", ())],
        )
        self.points = np.array([np.pad(row, (0, len(rows) + 1 - len(row))) for row in rows])
        self.nodes, self.evaluations = np.array(nodes), len(rows)
        self.estimates, self.interpolant = self._weights(method)
        self.degree = len(self.interpolant)

    def _weights(self, method: Any) -> tuple[list, np.ndarray]:
        """Of the stages: in each error estimate, and in each coefficient of the interpolant."""
        return [method.E], method.P.T

    def step(self, t: Any, y: Any, history: Sequence, notes: Sequence, h: Any) -> Trial:
        def stage(stages: list, point: Any, node: Any) -> Any:
            return self.system.rate(t + node * h, y + h * combined(point, stages))

        stages = self.stages(stage, list(history), [self.points, self.nodes])
        errors, polynomial = (
            [h * combined(row, stages) for row in rows]
            for rows in (self.estimates, self.interpolant)
        )
        end = y + h * combined(self.points[self.end - 1], stages)
        return Trial(end, [stages[self.end]], errors, polynomial)


class Dop853(RungeKutta):
    def __init__(self, system: System) -> None:
        super().__init__(system, integrate.DOP853)

    def _weights(self, method: Any) -> tuple[list, np.ndarray]:
        change, unit = self.points[self.end - 1], np.eye(self.evaluations + 1)
        rows = [change, unit[0] - change, 2 * change - unit[0] - unit[self.end], *method.D]
        # The interpolant has these rows under nested factors of s and 1 - s in turn.
        factors = accumulate([np.array([k % 2, (-1) ** k]) for k in range(len(rows))], np.convolve)
        powers = np.array([[*x[1:], *[0] * (len(rows) + 1 - len(x))] for x in factors])
        return [method.E5, method.E3], powers.T @ rows

    def judge(self, errors: Sequence, notes: Sequence, was_rejected: Any) -> tuple:
        fifth, third = errors
        error = np.where(fifth == 0, 0.0, fifth**2 / np.sqrt(fifth**2 + 0.01 * third**2))
        return super().judge([error], notes, was_rejected)
