"""What `solve_ivp` returns in a trace."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from derivant.arrays.records import Untraceable
from derivant.numpy_api.signatures import unsupported
from derivant.solvers.arithmetic import real
from derivant.solvers.ode.problem import Problem
from derivant.solvers.searching import insist_solved

_MESSAGES = {
    -1: "Required step size is less than spacing between numbers.",
    0: "The solver successfully reached the end of the integration interval.",
    1: "A termination event occurred.",
}


class _Varying:
    """An array whose length along `axis` is known only at run time.

    `entry` gives what lies at a position along that axis, and `length` the length; or None.
    """

    def __init__(
        self,
        name: str,
        axis: int,
        entry: Callable[[int], Any],
        way_out: str,
        length: Callable[[], int | None] = lambda: None,
    ) -> None:
        self._name, self._axis, self._entry = name, axis, entry
        self._way_out, self._length = way_out, length

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable(f"The length of {self._name} depends on the values.", self._way_out)

    def __len__(self) -> int:
        return self._refuse() if (length := self._length()) is None else length

    __iter__ = __array__ = _refuse
    shape = property(_refuse)

    @property
    def size(self) -> int:
        return len(self) and len(self) * self[0].size

    @property
    def T(self) -> _Varying:
        return _Varying(self._name, 0, self._entry, self._way_out)

    def __getitem__(self, key: Any) -> Any:
        key = list(key) if type(key) is tuple else [key]
        if len(key) <= self._axis:
            axis = int(isinstance(key[0], slice))
            return _Varying(self._name, axis, lambda k: self[key[0], k], self._way_out)
        position = key.pop(self._axis)
        found = self._entry(position) if type(position) is int else None
        return self._refuse() if found is None else found[tuple(key)]


class Solution:
    """Each part is integrated when it is first read."""

    def __init__(self, problem: Problem, times: Any, events: list, is_dense: bool) -> None:
        self._problem, self._times = problem, times
        self._directions = [float(getattr(event, "direction", 0)) for event in events]
        counts = [int(getattr(event, "terminal", False) or 0) for event in events]
        self._terminal = {k: self._directions[k] for k, count in enumerate(counts) if count}
        self._count = max(counts, default=0)
        if self._count > 1 and len(self._terminal) > 1:
            raise unsupported("solve_ivp with a counted terminal event beside another")
        self.sol = self._dense if is_dense else None
        self.t_events = [self._occurrences(k, 3) for k in range(len(events))] or None
        self.y_events = [self._occurrences(k, 4) for k in range(len(events))] or None

    @cached_property
    def _ending(self) -> tuple:
        """The status, the trial steps, the terminal event, and the last time and state."""
        problem, end = self._problem, self._problem.options.end
        if self._terminal:
            return problem.to_event(self._terminal, self._count, False)
        status, trials, y = self._sampled if self._times is not None else problem.at_times([end])
        return status, trials, -1, end, y[:, -1] if self._times is None else None

    def _before_ending(self) -> Problem:
        return self._problem.ending_at(self._ending[3]) if self._terminal else self._problem

    @cached_property
    def _reached_times(self) -> Any:
        if not self._terminal:
            return self._times
        start, end = self._problem.options[:2]
        # This ties the program to one count of columns.
        return self._times[: int(np.sum((self._ending[3] - self._times) * (end - start) >= 0))]

    @cached_property
    def _sampled(self) -> tuple:
        return self._before_ending().at_times(self._reached_times)

    def _ends(self, name: str, first: Any, place: int) -> _Varying:
        def entry(position: int) -> Any:
            return first if position == 0 else self._ending[place] if position == -1 else None

        way_out = "Pass t_eval, or read only the first or the last step."
        return _Varying(name, first.ndim, entry, way_out)

    @property
    def t(self) -> Any:
        start = self._problem.options.start
        return self._ends("`t`", start, 3) if self._times is None else self._reached_times

    @property
    def y(self) -> Any:
        y0 = self._problem.options.y0
        return self._ends("`y`", y0, 4) if self._times is None else self._sampled[2]

    def _occurrences(self, k: int, place: int) -> _Varying:
        def entry(position: int) -> Any:
            if k in self._terminal and position in (-1, self._count - 1):
                found = self._problem.to_event(self._terminal, self._count, True)
            elif position >= 0:
                found = self._before_ending().to_event({k: self._directions[k]}, position + 1, True)
            else:
                return None
            insist_solved(found[2] == k, IndexError(f"event {k} does not occur that often"))
            return found[place] * np.where(found[2] == k, 1.0, np.nan)

        def length() -> int | None:
            return int(self._ending[2] == k) if k in self._terminal and self._count == 1 else None

        way_out = "Read its occurrences by number; `status` is 1 if a terminal event occurred."
        return _Varying("an event's record", 0, entry, way_out, length)

    def _dense(self, times: Any) -> Any:
        flat, options = real(times).ravel(), self._problem.options
        order = np.argsort(flat * np.sign(options.end - options.start))
        y = self._problem.at_times(flat[order])[2][:, np.argsort(order)]
        return y.reshape(-1, *np.shape(times))

    status = property(lambda self: self._ending[0].astype(int).item())
    success = property(lambda self: self.status >= 0)
    message = property(lambda self: _MESSAGES[int(self.status)])
    _trials = property(lambda self: self._ending[1].astype(int).item())
    nfev = property(lambda self: 2 + self._trials * self._problem.stepper.evaluations)
    njev = nlu = property(lambda self: self._trials * self._problem.stepper.is_stiff)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)
