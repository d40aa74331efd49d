"""One step of an explicit and of a stiff method, each with an error estimate and an interpolant."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from derivant.solvers.ode.stage_matrix import stage_solver
from derivant.solvers.ode.system import System


class Trial(NamedTuple):
    y: Any
    rate: Any
    error: Any
    # The coefficients of s, s**2, ... in y(t + s * h) - y(t).
    polynomial: list


class Stepper(NamedTuple):
    # (system, t, y, rate, h) -> the step from t to t + h
    step: Callable[[System, Any, Any, Any, Any], Trial]
    error_order: int
    degree: int
    evaluations: int
    is_stiff: bool = False


def _combined(weights: Sequence[float], stages: Sequence[Any]) -> Any:
    return reduce(add, [w * k for w, k in zip(map(float, weights), stages) if w])


def runge_kutta(tableau: Any) -> Stepper:
    """The method of one of SciPy's classes."""

    def step(system: System, t: Any, y: Any, rate: Any, h: Any) -> Trial:
        stages = [rate]
        for row, node in zip(tableau.A[1:], tableau.C[1:]):
            stages.append(system.rate(t + node * h, y + h * _combined(row, stages)))
        end = y + h * _combined(tableau.B, stages)
        stages.append(system.rate(t + h, end))
        polynomial = [h * _combined(column, stages) for column in tableau.P.T]
        return Trial(end, stages[-1], h * _combined(tableau.E, stages), polynomial)

    return Stepper(step, tableau.error_estimator_order, tableau.P.shape[1], tableau.n_stages)


# Hairer and Wanner's Rodas: a stiffly accurate Rosenbrock method of order 4.
_GAMMA = 0.25
_NODES = (0.386, 0.21, 0.63, 1.0, 1.0)
_DRIFTS = (0.25, -0.1043, 0.1035, -0.0362, 0.0, 0.0)
_LAST = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895)
_POINTS = (
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _LAST,
    (*_LAST, 1.0),
)
_COUPLINGS = (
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


def _rodas_step(system: System, t: Any, y: Any, rate: Any, h: Any) -> Trial:
    by_time, jacobian = system.slopes(t, y)
    solve = stage_solver(1 / (_GAMMA * h), jacobian)
    stages = [solve(rate + _DRIFTS[0] * h * by_time)]
    for node, drift, point, coupling in zip(_NODES, _DRIFTS[1:], _POINTS, _COUPLINGS):
        forcing = _combined(coupling, stages) * (1 / h) + drift * h * by_time
        stages.append(solve(system.rate(t + node * h, y + _combined(point, stages)) + forcing))
    change = _combined(_POINTS[-1], stages) + stages[-1]
    bow, skew = (_combined(weights, stages) for weights in _DENSE)
    end = y + change
    return Trial(end, system.rate(t + h, end), stages[-1], [change + bow, skew - bow, -skew])


RODAS = Stepper(_rodas_step, error_order=3, degree=3, evaluations=6, is_stiff=True)
