"""Backward differentiation formulas of orders 1 to 5, for large stiff systems.

The history is the backward differences of y. Two passes of a simplified Newton iteration correct
each prediction. Their matrix is built from a point in the notes that is seldom renewed, so the
sparse solver sees the same entries for many steps and keeps its factors.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from derivant.solvers.arithmetic import chosen, frozen
from derivant.solvers.ode.steppers import LEAST_FACTOR, MOST_FACTOR, Stepper, Trial, combined

_TOP = 5
_ORDERS = np.arange(1, _TOP + 1)
_HARMONIC = np.cumsum(1 / _ORDERS)
# The matrix is renewed after this many steps, or once its shift is off by this share.
_LIFETIME, _MOST_MISMATCH = 20, 0.25
_SAFETY, _LEAST_GROWTH = 0.8, 1.3
# The weight of each difference in the coefficients of s, s**2, ... of the interpolant.
_POWERS = np.transpose(
    [
        np.pad(polynomial.polyfromroots(1 - np.arange(j))[1:], (0, _TOP - j)) / math.factorial(j)
        for j in range(1, _TOP + 1)
    ]
)


class _Notes(NamedTuple):
    order: Any
    # The step that the differences are over, and how many steps have had that size and order.
    spacing: Any
    run: Any
    # The last trial's step.
    tried: Any
    # What the matrix was built from, and how many trials ago.
    shift: Any
    t: Any
    y: Any
    age: Any


def _rescaling(ratio: Any) -> Any:
    """Row i, column j: the weight of the difference i + 1 in the value j + 1 new steps back."""
    rows = [-ratio * _ORDERS]
    for k in _ORDERS[1:]:
        rows.append(rows[-1] * (k - 1 - ratio * _ORDERS) / k)
    return np.stack(rows)


class Bdf(Stepper):
    error_order, degree, evaluations, is_stiff = 1, _TOP, 2, True

    def begin(self, t: Any, y: Any, rate: Any) -> tuple[Sequence, Sequence]:
        return [rate, *[np.zeros(y.shape)] * (_TOP - 1)], _Notes(
            1, 1.0, 0, 1.0, np.inf, frozen(t), frozen(y), 0
        )

    def step(self, t: Any, y: Any, history: Sequence, notes: Sequence, h: Any) -> Trial:
        old = _Notes(*notes)
        is_used, is_top, is_next = (
            old.order >= _ORDERS,
            old.order == _ORDERS,
            old.order + 1 == _ORDERS,
        )
        weights = np.where(is_used[:, None], _rescaling(h / old.spacing) @ _rescaling(1.0), 0.0)
        differences = [combined(weights[j:, j], history[j:]) for j in range(_TOP)]
        harmonic = np.sum(np.where(is_top, _HARMONIC, 0.0))
        shift = harmonic / h
        is_stale = (old.age >= _LIFETIME) | ~(abs(shift / old.shift - 1) <= _MOST_MISMATCH)
        built = chosen(is_stale, (shift, frozen(t), frozen(y), 0), old[4:])
        solve = self.system.stage_solver(built[0], built[1], built[2], frozen)

        predicted, lag = y + sum(differences), combined(_HARMONIC, differences) / h
        # Halfway between the factors that would suit the stiffest modes and the slowest.
        damping, correction = 2 / (1 + shift / built[0]), 0.0
        for _ in range(self.evaluations):
            defect = self.system.rate(t + h, predicted + correction) - lag - shift * correction
            correction = correction + (last := damping * solve(defect))

        after = [sum(differences[j:]) + correction for j in range(_TOP)]
        errors = [
            combined(1.0 * is_top, after),
            correction,
            correction - combined(1.0 * is_next, history),
            last,
        ]
        interpolated = [np.where(is_used[j], after[j], 0.0) for j in range(_TOP)]
        return Trial(
            predicted + correction,
            after,
            errors,
            [combined(row, interpolated) for row in _POWERS],
            _Notes(old.order, old.spacing, old.run, h, *built),
        )

    def judge(self, errors: Sequence, notes: Sequence, was_rejected: Any) -> tuple:
        """Size and order change only after as many equal steps as the formula looks back."""
        old, (*estimates, last) = _Notes(*notes), errors
        order, has_converged = old.order, last * np.fmin(1, 2 * last / estimates[1]) < 0.2
        lower, same, higher = (
            _SAFETY * (size / (order + k)) ** (-1 / (order + k)) for k, size in enumerate(estimates)
        )
        is_accepted = has_converged & (estimates[1] < order + 1)
        lower, higher = np.where(order > 1, lower, 0.0), np.where(order < _TOP, higher, 0.0)
        best = np.maximum(same, np.maximum(lower, higher))
        changes = is_accepted & (old.run >= order) & ((best > _LEAST_GROWTH) | (same < 0.9))
        grown = np.where(changes, np.minimum(best, MOST_FACTOR), 1.0)
        # An old matrix gets the blame before the step does.
        retried = np.where(old.age > 0, 1.0, 0.25)
        shrunk = np.where(has_converged, np.fmax(same, LEAST_FACTOR), retried)
        new = old._replace(
            order=order + np.where(changes & (best > same), np.where(higher > lower, 1, -1), 0),
            spacing=np.where(is_accepted, old.tried, old.spacing),
            run=np.where(is_accepted & ~changes, old.run + 1, 0),
            age=np.where(has_converged, old.age + 1, _LIFETIME),
        )
        return is_accepted, np.where(is_accepted, grown, shrunk), new
