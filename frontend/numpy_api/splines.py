"""The splines and tables of `scipy.interpolate`, at traced points or through traced values."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from math import factorial, perm
from typing import Any, NamedTuple

lazy from scipy import interpolate

from derivant.arrays.pairs import as_array
from derivant.arrays.surface import numpy_api
from derivant.numpy_api.elementwise import polynomial
from derivant.numpy_api.registry import (
    Operand,
    implements,
    is_known,
    np,
    require,
    run_in_numpy,
    unsupported,
)
from derivant.numpy_api.selection import over_selection
from derivant.tensor import Tensor, as_tensor

# Up to here, comparing with every knot beats a search on the host, and stays in the kernel.
_FEW_KNOTS = 32


def _floats(x: Any) -> Tensor:
    x = as_array(x)
    return x.astype(np.result_type(x.dtype, float))


def _interval(knots: Tensor, x: Tensor) -> Tensor:
    """Which piece each point is in. The outer pieces go on for ever."""
    if len(knots) <= _FEW_KNOTS:
        return np.sum(x[..., None] >= knots[1:-1], -1)
    return np.searchsorted(knots[1:-1], x, "right")


def _widened(x: Tensor, axes: int) -> Tensor:
    return x[(..., *[None] * axes)]


def _require_inside(is_outside: Tensor) -> None:
    require(~is_outside, "A point to interpolate at is outside the table's range.")


class Piecewise:
    """SciPy's `PPoly`: c[power, piece] are coefficients, from the highest power down."""

    def __init__(self, c: Any, x: Any, extrapolate: Any = True, axis: int = 0) -> None:
        self.c, self.x, self.axis = _floats(c), _floats(x), axis
        self.extrapolate = True if extrapolate is None else extrapolate

    def __call__(self, *arguments: Any, **options: Any) -> Tensor:
        return over_selection(self._at, 0, arguments, options)

    def _at(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Tensor:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        x, knots, c = as_tensor(x).astype(float), self.x, self.derivative(nu).c
        if extrapolate == "periodic":
            x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
        piece, own = _interval(knots, x), c.ndim - 2
        y = polynomial([row[piece] for row in c], _widened(x - knots[piece], own))
        if not extrapolate:
            y = np.where(_widened((x >= knots[0]) & (x <= knots[-1]), own), y, np.nan)
        return np.moveaxis(y, range(x.ndim), range(self.axis, self.axis + x.ndim))

    def _with(self, rows: Sequence[Tensor]) -> Piecewise:
        return Piecewise(np.stack(rows), self.x, self.extrapolate, self.axis)

    def derivative(self, nu: int = 1) -> Piecewise:
        if nu <= 0:
            return self.antiderivative(-nu)
        powers = range(len(self.c) - 1, nu - 1, -1)
        rows = [perm(power, nu) * row for power, row in zip(powers, self.c)]
        return self._with(rows or [np.zeros_like(self.c[0])])

    def antiderivative(self, nu: int = 1) -> Piecewise:
        if not nu:
            return self
        if self.extrapolate == "periodic":
            raise unsupported("The integral of a periodic spline through traced values")
        rows = [row / (len(self.c) - k) for k, row in enumerate(self.c)]
        widths = _widened(np.diff(self.x), self.c.ndim - 2)
        areas = polynomial(rows, widths) * widths
        starts = np.cumulative_sum(areas[:-1], axis=0, include_initial=True)
        return self._with([*rows, starts]).antiderivative(nu - 1)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Tensor:
        integral = self.antiderivative()
        return integral(b, 0, extrapolate) - integral(a, 0, extrapolate)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"`{name}` of a spline through traced values")


def _pieces(t: Any, c: Any, k: int) -> tuple[Any, Any]:
    """The coefficients and the breakpoints of a constant B-spline as a `PPoly`."""
    spline, knots = interpolate.BSpline(t, c, k), np.unique(t[k : len(t) - k])
    return np.stack([spline(knots[:-1], n) / factorial(n) for n in range(k, -1, -1)]), knots


def of_ppoly(spline: Any) -> Piecewise:
    if spline.x[0] > spline.x[-1]:
        raise unsupported("A spline with descending knots")
    return Piecewise(spline.c, spline.x, spline.extrapolate, spline.axis)


def of_b_spline(spline: Any) -> Piecewise:
    return Piecewise(*_pieces(spline.t, spline.c, spline.k), spline.extrapolate, spline.axis)


def _fitpack(x: Any, tck: Sequence, order: int, ext: int) -> Tensor:
    spline, x = Piecewise(*_pieces(*tck)), as_tensor(x)
    is_outside = (x < spline.x[0]) | (x > spline.x[-1])
    if ext == 2:
        _require_inside(is_outside)
    y = spline(np.clip(x, spline.x[0], spline.x[-1]) if ext == 3 and not order else x, order)
    return np.where(is_outside, 0, y) if ext == 1 else y


def univariate(spline: Any, x: Any, nu: int = 0, ext: Any = None) -> Tensor:
    modes = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3, None: spline.ext}
    return _fitpack(x, spline._eval_args, nu, modes.get(ext, ext))


@implements("scipy.interpolate.splev")
def splev(x: Tensor, tck: Any, der: int = 0, ext: int = 0) -> Tensor:
    if not isinstance(tck, tuple) or np.ndim(tck[1]) != 1:
        raise unsupported("splev of anything but one curve's (t, c, k)")
    return _fitpack(x, tck, der, ext)


# Splines through traced values


def _samples(x: Any, y: Any, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The values along a first axis, and the width and the slope of each piece."""
    x, y = _floats(x), np.moveaxis(_floats(y), axis, 0)
    if x.shape != y.shape[:1] or len(x) < 2:
        raise ValueError(f"{x.shape} knots do not fit values of shape {y.shape}, or are too few")
    require(np.diff(x) > 0, "`x` must be a strictly increasing sequence.")
    widths = _widened(np.diff(x), y.ndim - 1)
    return y, widths, np.diff(y, axis=0) / widths


def hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    (y, h, chords), d = _samples(x, y, axis), np.moveaxis(_floats(dydx), axis, 0)
    bend = (d[:-1] + d[1:] - 2 * chords) / h
    rows = [bend / h, (chords - d[:-1]) / h - bend, d[:-1], y[:-1]]
    return Piecewise(np.stack(rows), x, extrapolate, axis % y.ndim)


def _end_equation(condition: Any, h: Tensor, chords: Tensor, side: int, is_free: bool) -> tuple:
    """(a, b, c) with a d[0] + b d[1] = c, for slopes d that are counted from one end."""
    if condition == "not-a-knot" and len(h) > 1:
        if is_free and len(h) == 2:  # a parabola
            return 1, 1, 2 * chords[0]
        span = h[0] + h[1]
        return h[1], span, ((h[0] + 2 * span) * h[1] * chords[0] + h[0] ** 2 * chords[1]) / span
    named = {"not-a-knot": (1, chords[0]), "clamped": (1, 0), "natural": (2, 0)}
    order, value = named[condition] if isinstance(condition, str) else condition
    if order not in (1, 2):
        raise ValueError("The specified derivative order must be 1 or 2.")
    return (1, 0, value) if order == 1 else (2, 1, 3 * chords[0] - side * h[0] * value / 2)


def cubic(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    values, widths, chords = _samples(x, y, axis)
    n, h, sides = len(values), widths.ravel(), np.zeros_like(values)
    matrix, rows = as_tensor(np.zeros((n, n))), np.arange(1, n - 1)
    if bc_type == "periodic":
        rows, extrapolate = np.arange(n - 1), "periodic" if extrapolate is None else extrapolate
        matrix[-1, [0, -1]] = -1, 1
    else:
        ends = [bc_type] * 2 if isinstance(bc_type, str) else bc_type
        is_free = all(isinstance(end, str) and end == "not-a-knot" for end in ends)
        for end, row, side in zip(ends, (0, -1), (1, -1), strict=True):
            equation = _end_equation(end, h[::side], chords[::side], side, is_free)
            matrix[row, row], matrix[row, row + side], sides[row] = equation
    before = (rows - 1) % (n - 1)
    for columns, weight in (
        (before, h[rows]),
        (rows, 2 * (h[before] + h[rows])),
        (rows + 1, h[before]),
    ):
        matrix[rows, columns] += weight
    sides[rows] = 3 * (widths[rows] * chords[before] + widths[before] * chords[rows])
    slopes = np.tensordot(np.linalg.inv(matrix), sides, 1)
    return hermite(x, y, np.moveaxis(slopes, 0, axis), axis, extrapolate)


def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    def at_end(h: Tensor, m: Tensor) -> Tensor:
        if len(h) == 1:
            return m[0]
        d = ((2 * h[0] + h[1]) * m[0] - h[0] * m[1]) / (h[0] + h[1])
        overshoots = (np.sign(m[0]) != np.sign(m[1])) & (abs(d) > 3 * abs(m[0]))
        return np.where(np.sign(d) != np.sign(m[0]), 0, np.where(overshoots, 3 * m[0], d))

    _, h, m = _samples(x, y, axis)
    a, b = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    inner = np.where(np.sign(m[:-1]) * np.sign(m[1:]) > 0, (a + b) / (a / m[:-1] + b / m[1:]), 0)
    slopes = np.concatenate([at_end(h, m)[None], inner, at_end(h[::-1], m[::-1])[None]])
    return hermite(x, y, np.moveaxis(slopes, 0, axis), axis, extrapolate)


def _through(x: Any, y: Any, k: int, axis: int, **options: Any) -> Piecewise:
    values, _, chords = _samples(x, y, axis)
    if k == 1 and all(option is None for option in options.values()):
        return Piecewise(np.stack([chords, values[:-1]]), x, True, axis % values.ndim)
    bc_type = options.get("bc_type")
    if not is_known(x) or not (bc_type is None or bc_type in ("natural", "clamped", "not-a-knot")):
        raise unsupported("This B-spline with traced knots, or with these end conditions,")
    # It is linear in the values.
    basis = interpolate.make_interp_spline(np.asarray(x), np.eye(len(values)), k, **options)
    c, knots = _pieces(basis.t, basis.c, k)
    return Piecewise(np.tensordot(c, values, 1), knots, True, axis % values.ndim)


@implements("scipy.interpolate.make_interp_spline")
def make_interp_spline(
    x: Operand, y: Operand, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0
) -> Piecewise:
    if is_known((x, y)):
        real = run_in_numpy(interpolate.make_interp_spline, (x, y, k, t, bc_type, axis), {})
        return numpy_api().extended(real)
    return _through(x, y, k, axis, t=t, bc_type=bc_type)


_DEGREES = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}


class Table(NamedTuple):
    """SciPy's `interp1d`."""

    spline: Piecewise
    bounds_error: bool
    fill_value: Any

    def __call__(self, x: Any) -> Tensor:
        return over_selection(self._at, 0, (x,), {})

    def _at(self, x: Any) -> Tensor:
        x, spline = as_tensor(x), self.spline
        if isinstance(fill := self.fill_value, str):  # "extrapolate"
            return spline(x)
        is_below, is_above = x < spline.x[0], x > spline.x[-1]
        if self.bounds_error:
            _require_inside(is_below | is_above)
            return spline(x)
        own, ends = spline.c.ndim - 2, fill if isinstance(fill, tuple) else (fill, fill)
        y = Piecewise(spline.c, spline.x)(x)
        y = np.select([_widened(is_below, own), _widened(is_above, own)], [*ends], y)
        return np.moveaxis(y, range(x.ndim), range(spline.axis, spline.axis + x.ndim))


def _of_kind(x: Any, y: Any, kind: Any, axis: int) -> Piecewise:
    if isinstance(degree := _DEGREES.get(kind, kind), int) and degree:
        return _through(x, y, degree, axis)
    if kind not in ("nearest", "nearest-up", "previous", "next"):
        raise unsupported(f"interp1d of the kind {kind!r}")
    x, y = _floats(x), np.moveaxis(_floats(y), axis, 0)
    steps = {"previous": x[1:], "next": x[:-1]}.get(kind, x[1:] / 2 + x[:-1] / 2)
    # A point on a step belongs to the later piece.
    steps = np.nextafter(steps, np.inf) if kind in ("nearest", "next") else steps
    return Piecewise(y[None], np.concatenate([x[:1], steps, x[-1:]]), True, axis % y.ndim)


def _table(spline: Piecewise, kind: Any, bounds_error: bool, fill_value: Any) -> Table:
    if isinstance(fill_value, str) and kind in ("previous", "next"):
        raise unsupported(f"Extrapolating interp1d of the kind {kind!r}")
    return Table(spline, bounds_error, fill_value)


def table(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    copy: bool = True,
    bounds_error: bool | None = None,
    fill_value: Any = np.nan,
    assume_sorted: bool = False,
) -> Table:
    if not assume_sorted:
        order = np.argsort(np.asarray(x) if is_known(x) else as_tensor(x))
        x, y = as_tensor(x)[order], np.take(as_array(y), order, axis)
    return _table(_of_kind(x, y, kind, axis), kind, bounds_error in (None, True), fill_value)


def of_interp1d(given: Any) -> Table:
    kind = given._spline.k if hasattr(given, "_spline") else given._kind
    spline = _of_kind(given.x, given.y, kind, given.axis)
    return _table(spline, kind, given.bounds_error, given.fill_value)


def interpolating(x: Any, y: Any, *given: Any, k: int = 3, **others: Any) -> Piecewise:
    """`InterpolatedUnivariateSpline`."""
    if given or others:
        raise unsupported("A spline through traced values with options other than `k=`")
    return _through(x, y, k, 0)


# Tables of several variables


def _local_basis(t: Any, k: int, x: Tensor, order: int) -> list[tuple[Tensor, Tensor]]:
    """The number and the value of each of the k + 1 B-splines that are not 0 at x."""
    # Those whose numbers are alike modulo k + 1 never overlap, so one spline stands for them all.
    residues = np.arange(len(t) - k - 1)[:, None] % (k + 1) == np.arange(k + 1)
    c, knots = _pieces(t, residues.astype(float), k)
    firsts = np.searchsorted(t, knots[:-1], "right") - 1 - k
    first = as_tensor(firsts)[_interval(as_tensor(knots), x)]
    return [
        (first + (r - first) % (k + 1), Piecewise(c[..., r], knots)(x, order)) for r in range(k + 1)
    ]


def _tensor_product(c: Any, bases: Sequence[list]) -> Any:
    c, total = _floats(c), 0
    for corner in product(*bases):
        numbers, weights = zip(*corner)
        total = total + _widened(reduce(np.multiply, weights), c.ndim - len(bases)) * c[numbers]
    return total


def bivariate(spline: Any, x: Any, y: Any, dx: int = 0, dy: int = 0, grid: bool = True) -> Tensor:
    points = [as_tensor(v).astype(float) for v in (x, y)]
    points = [points[0].reshape(-1, 1), points[1].reshape(1, -1)] if grid else points
    *knots, c = spline.tck
    # FITPACK takes a point outside the rectangle to its edge.
    bases = [
        _local_basis(t, k, np.where(v < t[0], t[0], np.where(v > t[-1], t[-1], v)), order)
        for t, k, v, order in zip(knots, spline.degrees, points, (dx, dy))
    ]
    return _tensor_product(c.reshape(len(knots[0]) - spline.degrees[0] - 1, -1), bases)


def _interpolant(grid: Sequence, degrees: Sequence[int], values: Tensor) -> tuple[list, Tensor]:
    """The knots and the coefficients of the tensor-product spline through the values."""
    knots = []
    for axis, (x, k) in enumerate(zip(grid, degrees)):
        basis = interpolate.make_interp_spline(np.asarray(x), np.eye(len(x)), k)
        values = np.moveaxis(np.tensordot(basis.c, values, (1, axis)), 0, axis)
        knots.append(basis.t)
    return knots, values


class Surface:
    """SciPy's `RectBivariateSpline` through traced values."""

    def __init__(
        self, x: Any, y: Any, z: Any, *given: Any, kx: int = 3, ky: int = 3, **others: Any
    ):
        if given or others not in ({}, {"s": 0}) or not is_known((x, y)):
            raise unsupported("A surface with traced knots, or options other than `kx=` and `ky=`,")
        knots, c = _interpolant((x, y), (kx, ky), _floats(z))
        self.tck, self.degrees = (*knots, c), (kx, ky)

    __call__ = bivariate

    def ev(self, xi: Any, yi: Any, dx: int = 0, dy: int = 0) -> Tensor:
        return self(xi, yi, dx, dy, grid=False)


class Grid:
    """SciPy's `RegularGridInterpolator`."""

    def __init__(
        self,
        points: Sequence,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        if not is_known(points):
            raise unsupported("A grid with traced coordinates")
        axes = [np.asarray(axis, float) for axis in points]
        self.values = np.flip(_floats(values), [k for k, x in enumerate(axes) if x[0] > x[-1]])
        self.grid, self.method = [*map(np.sort, axes)], method
        self.bounds_error, self.fill_value, self.spline = bounds_error, fill_value, None

    @staticmethod
    def of(given: Any) -> Grid:
        grid = Grid(given.grid, given.values, given.method, given.bounds_error, given.fill_value)
        grid.spline = given._spline
        return grid

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Tensor:
        count = len(self.grid)
        if isinstance(xi, tuple) and len(xi) > 1:
            xi = np.stack(np.broadcast_arrays(*map(as_tensor, xi)), -1)
        xi = as_tensor(xi[0] if isinstance(xi, tuple) else xi).astype(float)
        xi = xi.reshape(-1, count) if xi.ndim == 1 else xi
        if xi.shape[-1:] != (count,):
            raise ValueError(f"Points of shape {xi.shape} do not fit a grid of {count} axes.")
        low, high = (np.array([axis[k] for axis in self.grid]) for k in (0, -1))
        if self.bounds_error:
            _require_inside(~((xi >= low) & (xi <= high)))
        y = self._inside(np.unstack(xi, axis=-1), method or self.method, nu or [0] * count)
        if self.bounds_error or self.fill_value is None:
            return y
        is_outside = np.any((xi < low) | (xi > high), -1)
        return np.where(_widened(is_outside, y.ndim - is_outside.ndim), self.fill_value, y)

    def _inside(self, points: Sequence[Tensor], method: str, orders: Sequence[int]) -> Tensor:
        if method in ("linear", "nearest"):
            return _tensor_product(self.values, [*map(partial(_ends, method), self.grid, points)])
        if method not in _DEGREES:
            raise unsupported(f"A grid with the method {method!r}")
        k = _DEGREES[method]
        if self.spline is not None and method == self.method:
            knots, c = self.spline.t, self.spline.c
        else:
            knots, c = _interpolant(self.grid, [k] * len(self.grid), self.values)
        return _tensor_product(
            c, [_local_basis(t, k, x, n) for t, x, n in zip(knots, points, orders)]
        )


def _ends(method: str, axis: Any, x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The neighbours of x on the axis, with their weights."""
    knots = as_tensor(axis)
    piece = _interval(knots, x)
    share = (x - knots[piece]) / np.diff(knots)[piece]
    if method == "nearest":
        return [(piece + (share > 0.5), np.where(np.isnan(x), np.nan, 1))]
    return [(piece, 1 - share), (piece + 1, share)]


@implements("scipy.interpolate.interpn")
def interpn(points: Any, values: Operand, xi: Operand, **options: Operand) -> Tensor:
    return Grid(points, values, **options)(xi)
