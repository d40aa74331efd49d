"""Checking derivatives against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant import tracing, trees
from derivant.expressions.errors import DerivantError
from derivant.transforms import derivatives

Function = Callable[..., Any]

_STEPS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7)


def _vector(value: Any) -> np.ndarray:
    return np.concatenate([np.asarray(x, float) for x in trees.flatten(value)[0]], axis=None)


def _difference(along: Callable[[float], np.ndarray], slope: np.ndarray) -> float:
    """How far `slope` is from that of `along` at 0, each entry at the step that suits it best."""
    errors, scale = [], np.abs(slope).max(initial=0)
    for h in _STEPS:
        with np.errstate(all="ignore"):
            near, far = ((along(t) - along(-t)) / (2 * t) for t in (h, 2 * h))
            estimate = (4 * near - far) / 3
            rounding = 16 * np.finfo(float).eps * np.abs(along(0)) / _STEPS[1]
            size = np.maximum(np.abs(slope), np.abs(estimate)) + 1e-3 * scale + 1e-300
            errors.append(np.maximum(np.abs(estimate - slope) - rounding, 0) / size)
    return float(np.nan_to_num(np.fmin.reduce(errors), nan=np.inf).max(initial=0))


def check_derivatives(
    f: Function,
    *args: Any,
    argnums: int | Sequence[int] = 0,
    order: int = 2,
    rtol: float = 1e-5,
    seed: int = 0,
) -> float:
    """Compare the derivatives of `f` at `args`, up to `order`, with finite differences.

    Forward and reverse mode are checked in float64 along random directions, and the first order
    against `f` as plain NumPy code. Returns the largest relative error, or raises a DerivantError
    if it is above `rtol`.
    """
    positions = derivatives.positions(argnums, len(args))
    leaves, form = trees.flatten(tuple(args[k] for k in positions))
    point, random = [np.array(x, float) for x in leaves], np.random.default_rng(seed)

    def draw(like: Any) -> np.ndarray:
        return np.asarray(random.standard_normal(np.shape(like)))

    def restricted(*leaves: Any) -> Any:
        chosen = dict(zip(positions, trees.unflatten(form, leaves, tracing.stand_in)))
        return tracing.stand_in(f)(
            *[chosen.get(k, tracing.stand_in(x)) for k, x in enumerate(args)]
        )

    def check(g: Function, what: str) -> tuple[float, Function]:
        direction = tuple(draw(x) * np.where(x == 0, 1, np.abs(x)) for x in point)
        value, slope = derivatives.jvp(g, tuple(point), direction)
        weights = trees.map_leaves(draw, value)
        pulled = derivatives.vjp(g, *point)[1](weights)
        by_rows = _vector(pulled) * _vector(direction)
        by_columns = _vector(weights) * _vector(slope)
        size = np.abs(by_rows).sum() + np.abs(by_columns).sum() + 1e-300
        errors = {
            "finite differences": _difference(
                lambda t: _vector(g(*[x + t * v for x, v in zip(point, direction)])), _vector(slope)
            ),
            "reverse mode": abs(by_rows.sum() - by_columns.sum()) / size,
        }
        for other, error in errors.items():
            if not error <= rtol:
                raise DerivantError(
                    f"The derivative of {what} differs from {other} by {error:.1e} (relative).",
                    "Check custom derivatives and stop_gradient. At a kink, move the point off it.",
                )
        return max(errors.values()), derivatives.jit(lambda *x: derivatives.vjp(g, *x)[1](weights))

    g, worst = restricted, 0.0
    for k in range(1, order + 1):
        error, g = check(g, f"order {k}")
        worst = max(worst, error)
    return worst
