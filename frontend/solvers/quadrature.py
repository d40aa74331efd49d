"""`scipy.integrate.quad` as a compiled loop.

The loop walks along the interval, halving a panel that misses the tolerance and doubling after one
that meets it, so its state is a few numbers. A derivative is another such integral, of the
integrand's derivative, and so has error control of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from derivant import optimize
from derivant.computations import build, delta
from derivant.computations.batching import batch
from derivant.computations.checkpoints import captured, dependents
from derivant.computations.loops import Loop
from derivant.computations.nodes import UNBOUNDED, Custom, Node, walk
from derivant.computations.open_loops import stop_when_false
from derivant.expressions import functions as fn
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import real
from derivant.solvers.equation import traced_call
from derivant.solvers.searching import insist, refuse
from derivant.tensor import Tensor

_FLOAT = np.dtype(float)
_EPS = float(np.finfo(float).eps)
# A panel's points are its two edges, then those of a Gauss rule. The polynomial through the latter
# is checked at the edges, so that a jump cannot hide between an edge and the nearest point.
_legendre = np.polynomial.legendre
_NODES, _DOUBLE_WEIGHTS = _legendre.leggauss(16)
_PLACES = (np.r_[-1, 1, _NODES] + 1) / 2
_TO_EDGES = _legendre.legvander([-1, 1], 15) @ np.linalg.inv(_legendre.legvander(_NODES, 15))
# SciPy's `limit` counts the panels that are kept, and its extrapolation saves many.
_TRIALS_PER_PANEL = 40

# For a function that jumps, and for one with a kink: a value that changes just there.
_JUMPS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(
        (fn.less, fn.less_equal, fn.floor, fn.ceil, fn.trunc, fn.rint, fn.sign, fn.floor_divide),
        lambda y, *operands: y,
    ),
    fn.cast: lambda y, x: y if x.dtype.kind == "f" != y.dtype.kind else None,
    fn.copysign: lambda y, a, b: b < 0,
    fn.remainder: lambda y, a, b: a // b,
    fn.fmod: lambda y, a, b: np.trunc(a / b),
    fn.arctan2: lambda y, a, b: abs(y) > 3.14,
}
_KINKS: dict[Any, Callable[..., Any]] = {
    fn.absolute: lambda y, x: x < 0,
    fn.maximum: lambda y, a, b: a < b,
    fn.minimum: lambda y, a, b: a < b,
}


def _held(x: Any) -> Any:
    return Tensor(build.apply(fn.stop_gradient, x.node))


def _finite(x: Any) -> Any:
    return np.where(np.isinf(x), 0, x)


def _mapped(t: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """The point for a t in (0, 1), and its derivative by t.

    Points crowd at both ends, which makes an inverse square root there a smooth function.
    """
    u, rest = t * t * (3 - 2 * t), (1 - t) ** 2 * (1 + 2 * t)
    goes_down, goes_up = np.isinf(low), np.isinf(high)
    length = np.where(goes_down | goes_up, 0, high - low)
    from_high = ~goes_up & (goes_down | (t > 0.5))
    x = np.where(from_high, high - length * rest, _finite(low) + length * u)
    x = x + np.where(goes_up, u / rest, 0) - np.where(goes_down, rest / u, 0)
    slope = length + np.where(goes_up, rest**-2, 0) + np.where(goes_down, u**-2, 0)
    return x, slope * (6 * t * (1 - t))


@dataclass(frozen=True)
class Integral:
    """Of `integrand`, a closed graph of x and the parameters. Its inputs are the two limits, the
    two tolerances, and the parameters' values.

    Where a jump moves with a parameter, the integrand's derivative misses a term. So an integral
    is NaN if one of its `switches` changes along the way.
    """

    integrand: Node
    x: Node
    parameters: tuple[Node, ...]
    most_trials: int
    # The user's own function, and the parameters that it has been differentiated by.
    function: Node
    moved: tuple[Node, ...] = ()

    def _switches(self) -> list[Any]:
        order, found = walk([self.function]), []
        moving = dependents(order, [self.x]) & dependents(order, self.moved)
        table = _JUMPS | _KINKS if len(self.moved) > 1 else _JUMPS
        for node in order:
            if node in moving and node.function in table:
                found.append(table[node.function](*map(Tensor, (node, *node.operands))))
        return [real(switch).ravel() for switch in found if switch is not None]

    def _at(self, nodes: Sequence[Node], x: Any, values: Sequence[Node]) -> list[Any]:
        """Flattened, with a row for each of the points."""
        rows = batch(nodes, {self.x: x.node}, x.size)
        rows = build.rewrite(rows, replaced=dict(zip(self.parameters, values)))
        return [Tensor(y).reshape(x.size, -1) for y in rows]

    def with_error(self, inputs: Sequence[Node]) -> tuple[Any, Any]:
        a, b, epsabs, epsrel = (_held(Tensor(x)) for x in inputs[:4])
        loop, none = Loop(UNBOUNDED, False), np.zeros(self.integrand.size)
        switches = [switch.node for switch in self._switches()]
        extremes = [np.full(x.size, np.inf) for x in switches for _ in range(2)]
        starts = [0.0, 0.25, 0.0, none, none, none, *extremes]
        carries = [loop.carry(real(start).node) for start in starts]
        state: list[Any] = [Tensor(carry) for carry in carries]
        done, width, trials, total, errors, scale, *extremes = state

        x, slope = _mapped(done + width * _PLACES, np.minimum(a, b), np.maximum(a, b))
        y, *seen = self._at([self.integrand, *switches], x, inputs[4:])
        y = y * (width * slope)[:, None]
        area, size = (_DOUBLE_WEIGHTS / 2 @ inner for inner in (y[2:], abs(y[2:])))
        gaps = abs(_TO_EDGES @ y[2:] - y[:2])
        # The integrand need not exist at a limit, or at a single point.
        is_inner = np.stack([done > 0, done + width < 1])[:, None]
        error = np.sum(np.where(is_inner & np.isfinite(gaps), gaps, 0), axis=0) / 2
        scale = np.maximum(scale, np.where(np.isfinite(size), size, 0))
        # Near a singular point, no panel meets a share of the tolerance as small as its width.
        allowed = np.maximum(epsabs, epsrel * scale) * np.maximum(width, 1 / 64) + 50 * _EPS * size
        is_kept = np.all((error <= allowed) & np.isfinite(size))
        done = np.where(is_kept, done + width, done)
        width = np.where(is_kept, np.minimum(2 * width, 1 - done), width / 2)
        total, errors = (
            old + np.where(is_kept, new, 0) for old, new in ((total, area), (errors, error))
        )
        lows = [np.min(sign * switch[2:], axis=0) for switch in seen for sign in (1, -1)]
        state = [done, width, trials + 1, total, errors, scale, *map(np.minimum, extremes, lows)]
        loop.updates.update(zip(carries, [x.node for x in state]))
        goes_on = (done + width > done) & (trials < self.most_trials)
        stop_when_false(loop, (a != b).node, goes_on.node)

        state = [_held(Tensor(x)) for x in loop.close(carries, [])]
        done, _, _, total, errors, _, *extremes = state
        is_right = done == 1
        for least, negated_greatest in zip(extremes[::2], extremes[1::2]):
            is_right = is_right & np.all(least == -negated_greatest)
        is_right = is_right | (a == b)
        value = np.where(is_right, np.where(a > b, -total, total), np.nan).reshape(
            self.integrand.shape
        )
        return Tensor(Custom((value.node, *inputs), self)), np.where(is_right, errors, np.nan)

    def __call__(self, value: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        """The tangent of the integral, by Leibniz's rule."""
        a, b, total = real(Tensor(inputs[0])), real(Tensor(inputs[1])), real(0)
        # The integrand may jump at a limit, and what counts is its value inside.
        inward = _held(4 * _EPS * np.maximum(abs(_finite(a)), abs(_finite(b))) * np.sign(b - a))
        for end, sign, tangent in ((a, -1, tangents[0]), (b, 1, tangents[1])):
            if tangent.number != 0:
                (y,) = self._at([self.integrand], (end - sign * inward).reshape(1), inputs[4:])
                height = np.where(np.isinf(end), 0, y.reshape(value.shape))
                total = total + sign * height * Tensor(tangent)
        for parameter, tangent in zip(self.parameters, tangents[4:]):
            if tangent.number != 0:
                (slopes,) = delta.jacobians(self.integrand, [parameter])
                derived = replace(
                    self, integrand=build.cast(slopes, _FLOAT), moved=(*self.moved, parameter)
                )
                rates = derived.with_error(inputs)[0]
                total = total + np.tensordot(rates, Tensor(tangent), parameter.ndim)
        return (total * np.where(np.isnan(Tensor(value)), np.nan, 1)).node


def quad(
    func: Callable[..., Any],
    a: Any,
    b: Any,
    args: Any = (),
    full_output: int = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
    points: Any = None,
    weight: str | None = None,
    wvar: Any = None,
    wopts: Any = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[Any, Any]:
    """The integral and an estimate of its error. `wvar` to `limlst` go with a `weight` alone."""
    refuse("integrate.quad", full_output=full_output, weight=weight, complex_func=complex_func)
    is_reachable = (epsabs > 0) | (epsrel > 50 * _EPS)
    insist(is_reachable, ValueError("If 'epsabs'<=0, 'epsrel' must exceed 50 machine epsilons."))
    x, args = build.placeholder((), _FLOAT), args if isinstance(args, tuple) else (args,)
    y = real(traced_call(func, Tensor(x, weak=True), *args)).reshape(()).node
    values = captured([y], [x])
    parameters = tuple(build.placeholder(value.shape, value.dtype) for value in values)
    (y,) = build.rewrite([y], replaced=dict(zip(values, parameters)))
    integral = Integral(optimize.stabilise([y])[0], x, parameters, _TRIALS_PER_PANEL * limit, y)

    a, b = real(a).reshape(()), real(b).reshape(())
    ends = [a, b]
    if points is not None and len(points):
        inner = np.sort(np.clip(real(points), np.minimum(a, b), np.maximum(a, b)))
        ends[1:1] = np.where(a > b, inner[::-1], inner)
    rest = [real(epsabs).node, real(epsrel).node, *values]
    pieces = [integral.with_error([p.node, q.node, *rest]) for p, q in pairwise(ends)]
    return sum(value for value, _ in pieces), sum(error[0] for _, error in pieces)
