"""Adaptive integration: steps under error control, and values between them.

Step sizes are chosen as in SciPy's explicit methods, and are constants to a derivative.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from derivant.computations import build, delta, loops
from derivant.computations.nodes import Node
from derivant.computations.open_loops import repeat_while
from derivant.expressions.formula import Formula
from derivant.solvers.arithmetic import chosen, frozen, is_finite, nodes_of, real, without_doubts
from derivant.solvers.ode.steppers import Stepper, Trial
from derivant.solvers.ode.system import System
from derivant.tensor import Tensor

_BISECTIONS = 50


class Options(NamedTuple):
    start: Any
    end: Any
    y0: Any
    rtol: Any
    atol: Any
    max_step: Any
    # 0 if it is to be estimated.
    first_step: Any


class State(NamedTuple):
    """After the accepted step of signed length `taken` from `t - taken` to `t`.

    After a rejected step that length is 0, and only the first row of the polynomial counts.
    """

    t: Any
    taken: Any
    # The state, then the rows of a `Trial`'s history.
    rows: Any
    # Its first row is the state before that step, and the others are a `Trial`'s.
    polynomial: Any
    next_size: Any
    was_rejected: Any
    trials: Any
    # The tangents of `rows` along one direction, if derivatives are controlled too.
    probe: Any
    notes: Sequence


def _packed(state: State) -> list[Node]:
    return nodes_of([*state[:-1], *state.notes])


def _state(nodes: Sequence[Node]) -> State:
    values: list[Any] = [*map(Tensor, nodes)]
    cut = len(State._fields) - 1
    return State._make([*values[:cut], values[cut:]])


def _norm(x: Any) -> Any:
    return np.sqrt(np.mean(x * x))


class Integration:
    """With `is_probed`, a tangent along a random direction of the parameters is integrated beside
    the state, and its error counts too. Otherwise a run that starts at rest would take one step."""

    def __init__(self, system: System, stepper: Stepper, is_probed: bool) -> None:
        self.system, self.stepper = system, stepper
        self.options = options = Options(*system.settings[: len(Options._fields)])
        self.sign = frozen(real(np.where(options.end < options.start, -1.0, 1.0)))
        self._direction: dict[Node, Node] = {}
        if is_probed:
            parameters: Any = frozen(Tensor(system.placeholder))
            weights = np.random.default_rng(0).uniform(0.5, 1.5, parameters.size)
            direction: Any = weights * np.where(parameters == 0, 1.0, parameters)
            self._direction = {system.placeholder: direction.node}

    def _along_probe(self, values: Sequence[Any], given: dict[Node, Node]) -> list[Any]:
        tangents = without_doubts(delta.tangents(nodes_of(values), self._direction | given))
        return [frozen(Tensor(tangent)) for tangent in tangents]

    def _first_size(self, rate: Any) -> Any:
        """Hairer, Norsett and Wanner's estimate, from the first two derivatives."""
        start, end, y0, rtol, atol, _, given = self.options
        scale, length = atol + rtol * abs(y0), abs(end - start)
        size, speed = _norm(y0 / scale), _norm(rate / scale)
        h = np.minimum(np.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), length)
        later = self.system.rate(start + h * self.sign, y0 + h * self.sign * rate)
        change = np.fmax(speed, _norm((later - rate) / scale) / h)
        power = 1 / (self.stepper.error_order + 1)
        second = np.where(change <= 1e-15, np.maximum(1e-6, 1e-3 * h), (0.01 / change) ** power)
        return frozen(np.where(given > 0, given, np.minimum(100 * h, second)))

    def first(self) -> State:
        start, y0 = self.options.start, self.options.y0
        rate = self.system.rate(start, y0)
        history, notes = self.stepper.begin(start, y0, rate)
        rows, polynomial = np.stack([y0, *history]), np.stack([y0, *[0 * y0] * self.stepper.degree])
        probe = self._along_probe([rows], {})[0] if self._direction else np.zeros(0)
        size = np.maximum(self._first_size(rate), self._least_size(start))
        return _state(_packed(State(start, 0.0, rows, polynomial, size, False, 0, probe, notes)))

    def _least_size(self, t: Any) -> Any:
        return frozen(10 * np.maximum(abs(t) * 2.0**-52, 1e-300))

    def has_failed(self, state: State) -> Any:
        return ~(state.next_size >= self._least_size(state.t))

    def _has_ended(self, state: State) -> Any:
        return self.sign * (self.options.end - state.t) <= 0

    def _error(self, error: Any, before: Any, after: Any) -> Any:
        scale = self.options.atol + self.options.rtol * np.maximum(abs(before), abs(after))
        return frozen(_norm(np.where(error == 0, 0.0, error / scale)))

    def _trial(self, state: State, h: Any) -> tuple[Trial, list, Any]:
        """The step, its errors relative to the tolerance, and the probe after it."""
        y, *history = state.rows
        trial = self.stepper.step(state.t, y, history, state.notes, h)
        errors = [self._error(error, y, trial.y) for error in trial.errors]
        if not self._direction:
            return trial, errors, state.probe
        given = {state.rows.node: state.probe.node}
        *deviations, probe = self._along_probe([*trial.errors, trial.rows], given)
        own = [self._error(deviation, state.probe[0], probe[0]) for deviation in deviations]
        return trial, [np.where(a > b, a, b) for a, b in zip(own, errors)], probe

    def _advanced(self, state: State) -> State:
        left = frozen(self.options.end - state.t)
        size = np.minimum(state.next_size, frozen(self.options.max_step))
        is_last = size >= abs(left)
        h = np.where(is_last, left, self.sign * size)
        trial, errors, probe = self._trial(state, h)
        is_accepted, factor, notes = self.stepper.judge(errors, trial.notes, state.was_rejected)
        # The last step lands on the end exactly, and its time keeps the derivative of the others'.
        t = np.where(is_last, frozen(self.options.end) + (state.t - frozen(state.t)), state.t + h)
        next_size = np.maximum(abs(h) * factor, np.where(is_accepted, self._least_size(t), 0.0))
        kept = state.t, 0.0, state.rows, state.probe
        t, taken, rows, probe = chosen(is_accepted, (t, h, trial.rows, probe), kept)
        polynomial, trials = np.stack([state.rows[0], *trial.polynomial]), state.trials + 1
        return State(t, taken, rows, polynomial, next_size, ~is_accepted, trials, probe, notes)

    def until(self, has_arrived: Callable[[State], Any], state: State) -> State:
        """Take steps, at least one, until that holds or the integration ends or fails."""

        def goes_on(nodes: list[Node]) -> Formula:
            state = _state(nodes)
            is_done = (state.taken != 0) & has_arrived(state)
            return Formula((~(is_done | self._has_ended(state) | self.has_failed(state))).node)

        return _state(
            repeat_while(goes_on, lambda x: _packed(self._advanced(_state(x))), _packed(state))
        )

    def value_at(self, state: State, time: Any) -> Any:
        """By the last step's interpolant."""
        fraction = np.where(state.taken == 0, 0.0, (time - state.t) / state.taken + 1)
        change = 0.0
        for row in state.polynomial[:0:-1]:
            change = (change + row) * fraction
        return state.polynomial[0] + np.where(state.taken == 0, 0.0, change)

    def unless(self, is_lost: Any, value: Any) -> Any:
        """The value; or NaN, which is then also its derivative by each parameter."""
        lost = np.nan * np.sum(np.append(Tensor(self.system.placeholder), 1.0))
        return value + np.where(is_lost, lost, 0.0)

    def at_times(self, times: Any) -> tuple[State, Any]:
        """The state at the end, and a row for each time. Past a failure the rows are NaN."""

        def reach(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
            time, target = map(Tensor, rows)
            state = self.until(lambda state: self.sign * (state.t - target) >= 0, _state(carries))
            is_lost = self.has_failed(state) & (self.sign * (state.t - time) < 0)
            return _packed(state), nodes_of([self.unless(is_lost, self.value_at(state, time))])

        stacks = nodes_of([times, frozen(real(np.append(times[:-1], self.options.end)))])
        *carries, values = loops.scan(reach, _packed(self.first()), stacks, len(times))
        return _state(carries), Tensor(values)

    def to_event(self, directions: dict[int, float], count: int) -> tuple[State, Any, Any]:
        """Up to the `count`-th zero of these events: the state, its time, and which event it is.

        If there is none, the time is the end and the event is -1.
        """

        def crosses(k: int, state: State) -> Any:
            before = self.system.event(k, state.t - state.taken, state.polynomial[0])
            after = self.system.event(k, state.t, state.rows[0])
            rises, falls = (before <= 0) & (after >= 0), (before >= 0) & (after <= 0)
            is_wanted = (rises & (directions[k] >= 0)) | (falls & (directions[k] <= 0))
            return is_wanted & (state.taken != 0)

        def to_next(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
            # A step of length 0 has no zero, and makes `until` take another.
            state = _state(carries)._replace(taken=real(0.0))
            state = self.until(lambda x: np.stack([crosses(k, x) for k in directions]).any(), state)
            return _packed(state), []

        state = _state(loops.scan(to_next, _packed(self.first()), [], count))
        time, which = self.options.end, -1
        for k in directions:
            zero = self._zero(k, state)
            is_first = crosses(k, state) & ((which == -1) | (self.sign * (time - zero) > 0))
            time, which = np.where(is_first, zero, time), np.where(is_first, k, which)
        return state, time, which

    def _zero(self, k: int, state: State) -> Any:
        """Bisection finds it. Newton's steps from there each double the orders that are exact."""

        def event(time: Any) -> Any:
            return self.system.event(k, time, self.value_at(state, time))

        def halve(carries: list[Node], _: list[Node]) -> tuple[list[Node], list[Node]]:
            low, width = Tensor(carries[0]), Tensor(carries[1]) / 2
            is_beyond = frozen(event(low + width) * np.sign(event(start))) > 0
            return nodes_of([np.where(is_beyond, low + width, low), width]), []

        start = frozen(state.t - state.taken)
        zero = frozen(Tensor(loops.scan(halve, nodes_of([start, state.taken]), [], _BISECTIONS)[0]))
        time = build.placeholder((), zero.dtype)
        value = event(Tensor(time)).node
        step = Tensor(value) / Tensor(
            without_doubts(delta.tangents([value], {time: real(1.0).node}))[0]
        )
        for _ in range(2):
            move = Tensor(build.rewrite([step.node], replaced={time: zero.node})[0])
            zero = zero - np.where(is_finite(move), move - frozen(move), 0.0)
        return zero
