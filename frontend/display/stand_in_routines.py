"""Calls that exist only to be read. Every pass over a graph takes them for library routines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from derivant.computations import linear_algebra
from derivant.computations.nodes import Call, Node, Routine

DETERMINANT = Routine("det", np.linalg.det)
# simplify would write a transposed sparse matrix out a second time.
TRANSPOSED_SOLVE = Routine(
    "transposed_solve", lambda a, b: np.linalg.solve(a.T, b), transposed=linear_algebra.solve
)
NORM = Routine("norm", np.linalg.norm)


def _never_run(*_: np.ndarray) -> np.ndarray:
    raise AssertionError("a call that reads a bound variable is not folded")


# (sequence, counter): one row.
ROW = Routine("row", _never_run)
# (unknown, residual): the value of the unknown that makes the residual 0.
SOLUTION = Routine("solution", _never_run)
# (variable, integrand, lower limit, upper limit)
INTEGRAL = Routine("integral", _never_run)
# (time, start, times, states..., their initial values..., their rates...), whose outcomes are the
# states at the times.
EVOLUTION = Routine("evolution", _never_run)


@dataclass(frozen=True, eq=False)
class Repetition(Routine):
    """(counter, condition, carries..., their first values..., their next values..., rows...)

    The rows are stacked. A loop with no `length` runs while the condition holds.
    """

    carries: int = 0
    length: int | None = None
    reverse: bool = False


@dataclass(frozen=True, eq=False)
class Outcome(Routine):
    """One result of an evolution, or of a repetition: its last carries, then its stacks."""

    position: int = 0


def repetition(carries: int, length: int | None, reverse: bool) -> Repetition:
    return Repetition("loop", _never_run, carries=carries, length=length, reverse=reverse)


def outcome(position: int) -> Outcome:
    return Outcome("outcome", _never_run, position=position)


def opaque(routine: Routine, operands: Sequence[Node], like: Node) -> Node:
    return Call(tuple(operands), routine, like.shape, like.dtype)
