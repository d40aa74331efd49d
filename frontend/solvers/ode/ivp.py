"""`solve_ivp` and `odeint`, with SciPy's signatures and results."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, NoReturn

import numpy as np

from derivant import tracing
from derivant.arrays.assumptions import require
from derivant.arrays.records import Untraceable
from derivant.computations.nodes import Node
from derivant.numpy_api.signatures import unsupported
from derivant.solvers.ode.integration import Integration, Options
from derivant.solvers.ode.sensitivities import with_sensitivities
from derivant.solvers.ode.steppers import RODAS, Stepper, runge_kutta
from derivant.solvers.ode.system import System, real
from derivant.tensor import Tensor, as_tensor

Function = Callable[..., Any]

_MESSAGES = {
    -1: "Required step size is less than spacing between numbers.",
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}


def _insist(condition: Any, message: str) -> None:
    require(as_tensor(condition).node, ValueError(message))


def _stepper(method: Any) -> Stepper:
    from scipy import integrate

    name = method if isinstance(method, str) else method.__name__
    if name not in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"):
        if isinstance(method, str):
            raise ValueError(f"`method` must be one of SciPy's, not {method!r}.")
        raise unsupported(f"solve_ivp with the method {name}")
    if name in ("RK23", "RK45", "DOP853"):
        return runge_kutta(integrate.RK23 if name == "RK23" else integrate.RK45)
    return RODAS


class _Problem:
    """`functions` are the rate and the events, each of (t, y)."""

    def __init__(self, functions: Sequence[Function], options: Options, method: Any) -> None:
        if options.y0.ndim != 1:
            raise ValueError("`y0` must be 1-dimensional.")
        _insist(np.isfinite(options.y0), "All components of the initial state `y0` must be finite.")
        _insist(real(options.atol) >= 0, "`atol` must be positive.")
        _insist(real(options.max_step) > 0, "`max_step` must be positive.")
        least_rtol = 100 * np.finfo(float).eps
        self.options = options._replace(rtol=np.maximum(options.rtol, least_rtol))
        self.functions, self.size = functions, options.y0.size
        self.stepper = _stepper(method)

    def _solved(self, run: Callable[..., list], *settings: Any) -> Any:
        """What `run` makes of an integration and of the settings, as one vector."""
        system = System(self.functions, self.size, [*self.options, *settings])

        def vector(is_probed: bool) -> Node:
            own = system.settings[len(self.options) :]
            parts = run(Integration(system, self.stepper, is_probed), *own)
            return real(np.concatenate([real(part).ravel() for part in parts])).node

        twin = cache(lambda: vector(True))
        return Tensor(
            with_sensitivities(vector(False), twin, system.placeholder, system.parameters)
        )

    def at_times(self, times: Any) -> tuple[Any, Any, Any]:
        """The status, the number of trial steps, and the state in a column for each time."""

        def run(integration: Integration, times: Any) -> list:
            state, values = integration.at_times(times)
            return [np.where(integration.has_failed(state), -1, 0), state.trials, values]

        # A last row for the end, so that the status is that of the whole span.
        found = self._solved(run, np.append(real(times), real(self.options.end)))
        return found[0], found[1], found[2:].reshape(-1, self.size)[:-1].T

    def to_event(self, directions: dict[int, float]) -> tuple[Any, Any, Any, Any, Any]:
        """The status, the trial steps, the first of these events or -1, its time, and the state."""

        def run(integration: Integration) -> list:
            state, time, which = integration.to_event(directions)
            has_failed = integration.has_failed(state) & (which == -1)
            ending = np.append(time, integration.value_at(state, time))
            status = np.where(has_failed, -1, np.where(which == -1, 0, 1))
            return [status, state.trials, which, ending * np.where(has_failed, np.nan, 1)]

        found = self._solved(run)
        return found[0], found[1], found[2], found[3], found[4:]


class _Varying:
    """An array whose length along `axis` is known only at run time. `ends` gives some entries."""

    def __init__(
        self, name: str, axis: int, ends: dict[int, Callable[[], Any]], way_out: str
    ) -> None:
        self._name, self._axis, self._ends, self._way_out = name, axis, ends, way_out

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable(f"The length of {self._name} depends on the values.", self._way_out)

    __len__ = __iter__ = __array__ = _refuse
    shape = size = property(_refuse)

    @property
    def T(self) -> _Varying:
        return _Varying(self._name, 0, self._ends, self._way_out)

    def __getitem__(self, key: Any) -> Any:
        key = list(key) if type(key) is tuple else [key]
        if len(key) <= self._axis:
            ends: dict = {k: lambda end=end: end()[key[0]] for k, end in self._ends.items()}
            return _Varying(self._name, int(isinstance(key[0], slice)), ends, self._way_out)
        position = key.pop(self._axis)
        if type(position) is not int or position not in self._ends:
            self._refuse()
        return self._ends[position]()[tuple(key)]


class Solution:
    """What `solve_ivp` returns in a trace. Each part is integrated when it is first read."""

    def __init__(self, problem: _Problem, times: Any, events: list, is_dense: bool) -> None:
        self._problem, self._times = problem, times
        self._directions = [float(getattr(event, "direction", 0)) for event in events]
        counts = [getattr(event, "terminal", False) or 0 for event in events]
        self._terminal = {k: self._directions[k] for k, count in enumerate(counts) if count}
        if max(counts, default=0) > 1 or (self._terminal and times is not None):
            raise unsupported("solve_ivp with a terminal event and `t_eval`, or a count of events")
        self.sol = self._dense if is_dense else None
        self.t_events = [self._occurrences(k, 3) for k in range(len(events))] or None
        self.y_events = [self._occurrences(k, 4) for k in range(len(events))] or None

    @cached_property
    def _outcome(self) -> tuple:
        """The status, the trial steps, and the times and states: those asked for, or the last."""
        problem, times = self._problem, self._times
        if self._terminal:
            status, trials, _, time, y = problem.to_event(self._terminal)
            return status, trials, time, y
        status, trials, y = problem.at_times([problem.options.end] if times is None else times)
        return status, trials, *((problem.options.end, y[:, 0]) if times is None else (times, y))

    def _path(self, name: str, first: Any, place: int) -> Any:
        if self._times is not None:
            return self._outcome[place]
        ends = {0: lambda: first, -1: lambda: self._outcome[place]}
        way_out = "Pass t_eval, or read only the first or the last step."
        return _Varying(name, first.ndim, ends, way_out)

    def _occurrences(self, k: int, place: int) -> _Varying:
        def first() -> Any:
            found = self._problem.to_event(self._terminal | {k: self._directions[k]})
            require((found[2] == k).node, IndexError(f"event {k} does not occur"))
            return found[place]

        ends = dict.fromkeys([0, -1] if k in self._terminal else [0], first)
        way_out = "Read only its first occurrence; `status` is 1 if a terminal event occurred."
        return _Varying("an event's record", 0, ends, way_out)

    def _dense(self, times: Any) -> Any:
        flat, options = real(times).ravel(), self._problem.options
        order = np.argsort(flat * np.sign(options.end - options.start))
        y = self._problem.at_times(flat[order])[2][:, np.argsort(order)]
        return y.reshape(-1, *np.shape(times))

    t = property(lambda self: self._path("`t`", self._problem.options.start, 2))
    y = property(lambda self: self._path("`y`", self._problem.options.y0, 3))
    status = property(lambda self: self._outcome[0].astype(int).item())
    success = property(lambda self: self.status >= 0)
    message = property(lambda self: _MESSAGES[int(self.status)])
    _trials = property(lambda self: self._outcome[1].astype(int).item())
    nfev = property(lambda self: 2 + self._trials * self._problem.stepper.evaluations)
    njev = nlu = property(lambda self: self._trials * self._problem.stepper.is_stiff)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)


def _bound(function: Function, args: tuple, change: Function = lambda t, y: (t, y)) -> Function:
    return lambda t, y: tracing.call(function, *change(t, y), *args)


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = np.inf,
    first_step: Any = None,
    **options: Any,
) -> Solution:
    # These describe the Jacobian, which is derived.
    if unknown := options.keys() - {"jac", "jac_sparsity", "lband", "uband"}:
        raise unsupported(f"solve_ivp with `{min(unknown)}`")
    start, end = map(real, t_span)
    args = () if args is None else tuple(args)
    events = [] if events is None else [events] if callable(events) else list(events)
    rate = _bound(fun, args, lambda t, y: (t, y[:, None] if vectorized else y))
    first_step = 0.0 if first_step is None else first_step
    settings = Options(start, end, real(y0), rtol, atol, max_step, first_step)
    problem = _Problem([rate, *[_bound(event, args) for event in events]], settings, method)
    if t_eval is not None:
        t_eval = real(t_eval)
        if t_eval.ndim != 1:
            raise ValueError("`t_eval` must be 1-dimensional.")
        is_within = (t_eval >= np.minimum(start, end)) & (t_eval <= np.maximum(start, end))
        _insist(is_within, "Values in `t_eval` are not within `t_span`.")
        is_sorted = np.diff(t_eval) * np.sign(end - start) > 0
        _insist(is_sorted, "Values in `t_eval` are not properly sorted.")
    return Solution(problem, t_eval, events, dense_output)


def odeint(
    func: Function,
    y0: Any,
    t: Any,
    args: tuple = (),
    Dfun: Function | None = None,
    *,
    rtol: Any = None,
    atol: Any = None,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    tfirst: bool = False,
    **options: Any,
) -> Any:
    # These describe the Jacobian, or tune LSODA's own steps and messages.
    free = {"col_deriv", "ml", "mu", "mxstep", "mxhnil", "mxordn", "mxords", "printmessg", "ixpr"}
    for name in [name for name in options.keys() - free if options[name] not in (None, False)]:
        raise unsupported(f"odeint with `{name}`")
    times = real(t).ravel()
    is_monotonic = np.all(np.diff(times) >= 0) | np.all(np.diff(times) <= 0)
    _insist(is_monotonic, "The values in t must be monotonically increasing or decreasing.")
    rtol, atol = (1.49012e-8 if tolerance is None else tolerance for tolerance in (rtol, atol))
    max_step = np.where(real(hmax) > 0, hmax, np.inf)
    settings = Options(times[0], times[-1], np.atleast_1d(real(y0)), rtol, atol, max_step, abs(h0))
    args = args if isinstance(args, tuple) else (args,)
    rate = _bound(func, args, lambda t, y: (t, y) if tfirst else (y, t))
    return _Problem([rate], settings, "LSODA").at_times(times)[2].T
