"""An initial value problem, and the integrations that answer questions about it."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import integrate

from derivant.computations.nodes import Node
from derivant.numpy_api.signatures import unsupported
from derivant.solvers.arithmetic import frozen, is_finite, real
from derivant.solvers.ode.bdf import Bdf
from derivant.solvers.ode.integration import Integration, Options
from derivant.solvers.ode.rosenbrock import Rodas
from derivant.solvers.ode.runge_kutta import Dop853, RungeKutta
from derivant.solvers.ode.sensitivities import Trajectory, with_sensitivities
from derivant.solvers.ode.steppers import Stepper
from derivant.solvers.ode.system import System
from derivant.solvers.searching import insist, insist_solved
from derivant.solvers.square_matrices import MOST_ROWS_IN_KERNEL
from derivant.tensor import Tensor

Function = Callable[..., Any]


def _stepper(method: Any, system: System) -> Stepper:
    match name := method if isinstance(method, str) else method.__name__:
        case "RK23" | "RK45":
            return RungeKutta(system, getattr(integrate, name))
        case "DOP853":
            return Dop853(system)
        case "BDF" | "LSODA" if system.size > MOST_ROWS_IN_KERNEL:
            return Bdf(system)
        case "Radau" | "BDF" | "LSODA":
            return Rodas(system)
    if isinstance(method, str):
        raise ValueError(f"`method` must be one of SciPy's, not {method!r}.")
    raise unsupported(f"solve_ivp with the method {name}")


class Problem:
    """`functions` are the rate and the events, each of (t, y)."""

    def __init__(self, functions: Sequence[Function], options: Options, method: Any) -> None:
        if options.y0.ndim != 1:
            raise ValueError("`y0` must be 1-dimensional.")
        message = "All components of the initial state `y0` must be finite."
        insist_solved(is_finite(options.y0), ValueError(message))
        insist(real(options.atol) >= 0, ValueError("`atol` must be positive."))
        insist(real(options.max_step) > 0, ValueError("`max_step` must be positive."))
        least_rtol = 100 * np.finfo(float).eps
        self.options = options._replace(rtol=np.maximum(options.rtol, least_rtol))
        self.functions, self.size, self.method = functions, options.y0.size, method

    def ending_at(self, end: Any) -> Problem:
        shorter = copy.copy(self)
        shorter.options = self.options._replace(end=frozen(end))
        return shorter

    def _solved(self, run: Callable[..., list], *times: Any) -> Any:
        """What `run` makes of an integration and of any vector of times, as one vector."""
        system = System(self.functions, self.size, [*self.options, *times])
        stepper = self.stepper = _stepper(self.method, system)

        def vector(is_probed: bool) -> Node:
            own = system.settings[len(self.options) :]
            parts = run(Integration(system, stepper, is_probed), *own)
            return real(np.concatenate([real(part).ravel() for part in parts])).node

        start, _, y0, *rest = [setting.node for setting in system.settings]
        path = Trajectory(system, start, y0, rest[-1]) if times else None
        twin = cache(lambda: vector(True))
        return Tensor(
            with_sensitivities(vector(False), twin, system.placeholder, system.parameters, path)
        )

    def at_times(self, times: Any) -> tuple[Any, Any, Any]:
        """The status, the number of trial steps, and the state in a column for each time."""

        def run(integration: Integration, times: Any) -> list:
            state, values = integration.at_times(times)
            return [np.where(integration.has_failed(state), -1, 0), state.trials, values]

        # A last row for the end, so that the status is that of the whole span.
        found = self._solved(run, np.append(real(times), real(self.options.end)))
        return found[0], found[1], found[2:].reshape(-1, self.size)[:-1].T

    def to_event(
        self, directions: dict[int, float], count: int, is_needed: bool
    ) -> tuple[Any, ...]:
        """The status, the trial steps, the event that is met or -1, its time, and the state.

        If none is met those are the end's, or NaN if one `is_needed`.
        """

        def run(integration: Integration) -> list:
            state, time, which = integration.to_event(directions, count)
            has_failed = integration.has_failed(state) & (which == -1)
            ending = np.append(time, integration.value_at(state, time))
            status = np.where(has_failed, -1, np.where(which == -1, 0, 1))
            return [
                status,
                state.trials,
                which,
                integration.unless(has_failed | (is_needed & (which == -1)), ending),
            ]

        found = self._solved(run)
        return found[0], found[1], found[2], found[3], found[4:]
