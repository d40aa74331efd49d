"""What `integration` asks of a method, and the loop over the stages of one step."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from derivant.computations import loops
from derivant.computations.nodes import Node
from derivant.solvers.arithmetic import nodes_of
from derivant.solvers.ode.system import System
from derivant.tensor import Tensor

SAFETY, LEAST_FACTOR, MOST_FACTOR = 0.9, 0.2, 10.0
# Explicit stages are written out if their rates have at most this many nodes in all. They then run
# faster, but a loop compiles sooner.
_MOST_UNROLLED_NODES = 200


class Trial(NamedTuple):
    """A step from t to t + h, which may yet be rejected."""

    y: Any
    # The rows, each like y, that the next step starts from.
    history: Sequence
    # Vectors like y, which are measured against the tolerances.
    errors: Sequence
    # The coefficients of s, s**2, ... in y(t + s * h) - y(t).
    polynomial: Sequence
    # What the method remembers from trial to trial, and no derivative passes through.
    notes: Sequence = ()

    @property
    def rows(self) -> Any:
        return np.stack([self.y, *self.history])


class Stepper:
    """A one-step method, unless `begin` and `judge` are replaced."""

    error_order: int
    degree: int
    evaluations: int
    is_stiff = False

    def __init__(self, system: System) -> None:
        self.system = system

    def begin(self, t: Any, y: Any, rate: Any) -> tuple[Sequence, Sequence]:
        """The first history and notes."""
        return [rate], ()

    def step(self, t: Any, y: Any, history: Sequence, notes: Sequence, h: Any) -> Trial:
        raise NotImplementedError

    def judge(self, errors: Sequence, notes: Sequence, was_rejected: Any) -> tuple:
        """Whether the trial is accepted, the next step's size over its own, and the next notes."""
        (error,) = errors
        ideal = SAFETY * error ** (-1 / (self.error_order + 1))
        growth = np.minimum(ideal, np.where(was_rejected, 1.0, MOST_FACTOR))
        return error < 1, np.where(error < 1, growth, np.fmax(ideal, LEAST_FACTOR)), notes

    def stages(self, stage: Callable[..., Any], known: list, tableau: Sequence[np.ndarray]) -> list:
        """The `known` stages, then `stage(those before, *a row of each table)` for each row."""
        count, stages = len(tableau[0]), list(known)
        if count * self.system.length <= _MOST_UNROLLED_NODES and not self.is_stiff:
            for rows in zip(*tableau):
                stages.append(stage(stages, *rows))
            return stages

        def next_stage(carries: list[Node], rows: list[Node]) -> tuple[list[Node], list[Node]]:
            *given, is_next = map(Tensor, rows)
            found = stage([*known, *map(Tensor, carries[:-1])], *given)
            return nodes_of(
                [np.where(*x) for x in zip(is_next, [found] * count, map(Tensor, carries))]
            ), []

        starts = nodes_of([np.zeros(self.system.size)] * count)
        stacks = nodes_of([*tableau, np.eye(count, dtype=bool)])
        return [*known, *map(Tensor, loops.scan(next_stage, starts, stacks, count))]


def combined(weights: Any, stages: Sequence[Any]) -> Any:
    """The weighted sum, without the terms whose weight is known to be 0."""
    pairs = [(w, k) for w, k in zip(weights, stages) if isinstance(w, Tensor) or w]
    return reduce(add, [w * k for w, k in pairs]) if pairs else 0.0
