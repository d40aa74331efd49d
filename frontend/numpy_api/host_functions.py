"""Elementwise functions that SciPy computes on the host, given what is known of their slopes.

A slope with no formula, such as that of `gammainc` by its shape, comes from central differences of
eighth order. Their step is chosen for each entry, and the result is NaN if no step settles.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import product
from math import factorial
from typing import Any

from derivant.arrays.pairs import Complex, as_array
from derivant.numpy_api.on_host import Form, on_host
from derivant.numpy_api.registry import np
from derivant.tensor import Tensor

# (the result, the operands...) -> the slope by one operand
Slope = Callable[..., Any]
# An operand's value -> about how far from it the function stays smooth
Reach = Callable[[Any], Any]

_STEPS = 8.0 * 4.0 ** np.arange(6)


def anywhere(x: Any) -> Any:
    return np.full(x.shape, 2.0)


def off_zero(x: Any) -> Any:
    """For a shape or a position, in which a function's width grows as a square root."""
    return np.where(x == 0, 1, np.minimum(abs(x), 4 * np.sqrt(abs(x))))


def off_one(x: Any) -> Any:
    return abs(1 - x)


def within_unit(x: Any) -> Any:
    return np.minimum(x, 1 - x)


@cache
def _weights(order: int, radius: int) -> Any:
    """Of the central difference with that radius, on the offsets -4 to 4."""
    powers = np.vander(np.arange(-radius, radius + 1.0), increasing=True).T
    return np.pad(factorial(order) * np.linalg.inv(powers)[:, order], 4 - radius)


def _at_step(function: Callable, orders: dict[int, int], points: list, steps: list) -> tuple:
    """The difference quotient, and an estimate of its error."""
    fine = coarse = noise = 0
    for offsets in product(range(9), repeat=len(orders)):
        moved = list(points)
        for k, offset, step in zip(orders, offsets, steps):
            moved[k] = points[k] + (offset - 4) * step
        weights = [
            np.prod([_weights(n, r)[j] for n, j in zip(orders.values(), offsets)]) for r in (4, 3)
        ]
        value = function(*moved)
        fine, coarse = fine + weights[0] * value, coarse + weights[1] * value
        noise = noise + 4e-16 * abs(weights[0] * value)
    scale = reduce(np.multiply, [step**-n for step, n in zip(steps, orders.values())])
    return fine * scale, abs(fine - coarse) * scale, noise * scale


def _differenced(function: Callable, reaches: tuple, counts: tuple[int, ...], *points: Any) -> Any:
    orders = {k: n for k, n in enumerate(counts) if n}
    shape = np.shape(points[0])
    points = tuple(np.ravel(x).astype(np.result_type(x, float)) for x in points)
    best = np.full(
        points[0].shape, np.nan, np.result_type(*points, function(*[x[:1] for x in points]))
    )
    least, left = np.full(best.shape, np.inf), np.arange(best.size)
    for fraction in _STEPS:
        own = [x[left] for x in points]
        steps = [reaches[k](own[k]) / fraction for k in orders]
        value, gap, noise = _at_step(function, orders, own, steps)
        # The gap is the error of the coarser formula, far above that of the finer.
        is_better = (gap + noise < least[left]) & (gap <= 1e-4 * abs(value) + 100 * noise)
        best[left[is_better]], least[left[is_better]] = value[is_better], (gap + noise)[is_better]
        left = left[~(gap <= 1e-10 * abs(value) + 100 * noise)]
        if not left.size:
            break
    return best.reshape(shape)


@dataclass(frozen=True, eq=False)
class HostFunction:
    """`function` is picklable. A missing slope is differenced, which needs `reaches`.

    `counts` says how often it has been differenced by each operand already.
    """

    name: str
    function: Callable[..., Any]
    slopes: Sequence[Slope | None]
    reaches: tuple[Reach, ...] = ()
    is_complex: bool = False
    counts: tuple[int, ...] = ()

    def __call__(self, *operands: Any) -> Tensor:
        given = np.broadcast_arrays(*map(as_array, operands))
        dtype = np.result_type(*map(as_array, operands), 1.0)
        given = [x if isinstance(x, Complex) else x.astype(np.finfo(dtype).dtype) for x in given]
        rows, form = [x[..., None] for x in given], Form((1,), self.is_complex or dtype.kind == "c")
        (y,) = on_host(self.name, self._computation(), self._tangent, rows, 1, form)
        return y[..., 0] if y.ndim > 1 else y[0]

    @cache  # noqa: B019
    def _computation(self) -> Callable[..., Any]:
        if not self.counts:
            return self.function
        return partial(_differenced, self.function, self.reaches, self.counts)

    @cache  # noqa: B019
    def by(self, k: int) -> HostFunction:
        """Its derivative by operand k, from differences."""
        counts = [*(self.counts or [0] * len(self.slopes))]
        counts[k] += 1
        slopes = [constant if slope is constant else None for slope in self.slopes]
        name = f"{self.name}_d{k}"
        return HostFunction(name, self.function, slopes, self.reaches, self.is_complex, (*counts,))

    def _tangent(self, results: list, points: list, steps: list) -> Tensor:
        total = np.zeros_like(results[0])
        for k, (slope, step) in enumerate(zip(self.slopes, steps)):
            parts = step.parts if isinstance(step, Complex) else [step]
            if slope is not constant and any(part.node.number != 0 for part in parts):
                total = total + (slope(*results, *points) if slope else self.by(k)(*points)) * step
        return total


def constant(*_: Any) -> float:
    """The slope by an operand that takes whole steps, such as a count."""
    return 0.0
