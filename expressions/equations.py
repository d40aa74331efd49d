"""Where two index maps agree: solved in closed form where possible, else by a join of tables."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from derivant.expressions.index import (
    Axis,
    Index,
    IndexMap,
    Remainder,
    Shape,
    axes_of,
    axes_read,
    clamp,
    fixed,
    in_order,
    ravel,
    substitute,
)
from derivant.expressions.tables import evaluate_flat, tabulate

Equation = tuple[Index, Index]
Substitution = dict[Axis, Index]

# An axis this short is tried value by value, which keeps each case affine.
_MAX_CASES = 8
_FIRST_FRESH_POSITION = 1000


class System(NamedTuple):
    """`unknowns`, as functions of whichever axes are left, wherever `equations` hold."""

    unknowns: IndexMap
    equations: tuple[Equation, ...]

    def substitute(self, values: Substitution) -> System:
        equations = tuple((a.substitute(values), b.substitute(values)) for a, b in self.equations)
        return System(substitute(self.unknowns, values), equations)

    def fresh_axis(self, extent: int) -> Axis:
        taken = [axis.position for axis in axes_read(self.unknowns)]
        return Axis(max([_FIRST_FRESH_POSITION, *taken]) + 1, extent)


def _digits(index: Index) -> list[tuple[Axis, int]] | None:
    """The axes of an affine index, largest step first, if no two points share a value."""
    if not index.is_affine:
        return None
    digits = [(atom, k) for atom, k in index.terms if isinstance(atom, Axis)]
    digits.sort(key=lambda digit: abs(digit[1]))
    span = 0
    for axis, step in digits:
        if abs(step) <= span:
            return None
        span += abs(step) * (axis.extent - 1)
    return digits[::-1]


def _rotated_axis(index: Index) -> tuple[Axis, int] | None:
    """(axis, shift) where the index is a constant plus (axis + shift) % axis.extent."""
    if len(index.terms) == 1:
        atom, coefficient = index.terms[0]
        if coefficient == 1 and isinstance(atom, Remainder):
            axis = (atom.inner - atom.inner.offset).axis
            if axis is not None and axis.extent == atom.divisor:
                return axis, atom.inner.offset
    return None


def preimage(index: Index, value: Index) -> Substitution | None:
    """The only point at which a one-to-one `index` can equal `value`; it may be out of range."""
    if rotated := _rotated_axis(index):
        axis, shift = rotated
        return {axis: (value - index.offset - shift) % axis.extent}
    digits = _digits(index)
    if digits is None:
        return None
    point, rest = {}, value - index.low
    for axis, step in digits:
        digit, rest = rest // abs(step), rest % abs(step)
        point[axis] = digit if step > 0 else fixed(axis.extent - 1) - digit
    return point


def invert(index: IndexMap, domain: Shape, target: IndexMap) -> System | None:
    """The point of `domain` that `index` sends to `target`, and the equations under which it does.

    The point is in range whether or not they hold. None where `index` has no such inverse.
    """
    point: Substitution = {}
    for entry, value in zip(index, target):
        if entry.axes.isdisjoint(point):
            found = preimage(entry, value) or {}
            point |= {axis: clamp(digit, axis.extent) for axis, digit in found.items()}
    if any(axis.extent > 1 and axis not in point for axis in axes_of(domain)):
        return None
    equations = [(a, b) for a, b in zip(substitute(index, point), target) if a is not b]
    return System(substitute([axis.index for axis in axes_of(domain)], point), tuple(equations))


def never_holds(equation: Equation) -> bool:
    left, right = equation
    gap = left - right
    if left.low > right.high or right.low > left.high or gap.low > 0 or gap.high < 0:
        return True
    return bool(gap.terms) and gap.offset % math.gcd(*[k for _, k in gap.terms]) != 0


def _eliminate(system: System, side: Index, other: Index) -> list[System] | None:
    """Solve for the axes of a side that takes every value which the other one can."""
    count = math.prod(axis.extent for axis in side.axes)
    onto = side.high - side.low + 1 == count and side.low <= other.low and other.high <= side.high
    if side.terms and (onto or not other.terms) and side.axes.isdisjoint(other.axes):
        point = preimage(side, other)
        if point is not None:
            inside = all(d.low >= 0 and d.high < a.extent for a, d in point.items())
            if inside or not other.terms:
                return [system.substitute(point)] if inside else []
    return None


def _split_digits(system: System, side: Index, other: Index) -> list[System] | None:
    """m*a + b = m*c + d, with b and d in range(m), is a = c and b = d."""
    for radix in sorted({abs(k) for _, k in side.terms} - {1}, reverse=True):
        for shift in dict.fromkeys([0, side.low, other.low]):
            (a, b), (c, d) = (side - shift).split(radix), (other - shift).split(radix)
            if b.high < radix and d.high < radix:
                return [System(system.unknowns, ((a, c), (b, d), *system.equations[1:]))]
    return None


def _narrow(system: System, side: Index, other: Index) -> list[System] | None:
    """Cut an axis down to the values at which the sides can meet, in range and in step."""
    gap = side - other
    for atom, step in gap.terms:
        if isinstance(atom, Axis) and gap.stride(atom) == step:
            rest = (gap - atom.index * step) * (-1 if step > 0 else 1)
            step = abs(step)  # step * atom = rest
            first, last = max(0, -(-rest.low // step)), min(atom.high, rest.high // step)
            modulus = math.gcd(*[k for _, k in rest.terms]) or 1
            common = math.gcd(step, modulus)
            period = modulus // common
            phase = rest.offset // common * pow(step // common, -1, period)
            values = range(first + (phase - first) % period, last + 1, period)
            if not values:
                return []
            if len(values) < atom.extent:
                narrowed = system.fresh_axis(len(values)).index * period + values.start
                return [system.substitute({atom: narrowed})]
    return None


def _cases(system: System, side: Index, other: Index) -> list[System] | None:
    """Unwrap a rotation into its two stretches, or try each value of a short axis."""
    for atom in side.compounds:
        axis = (atom.inner - atom.inner.offset).axis
        if isinstance(atom, Remainder) and axis and atom.inner.high < 2 * atom.divisor:
            cut = atom.divisor - atom.inner.offset
            stretches = [(0, cut), (cut, axis.extent - cut)]
            return [system.substitute({axis: system.fresh_axis(n).index + k}) for k, n in stretches]
    if side.is_affine and other.is_affine and side.axes:
        axis = min(in_order(side.axes | other.axes), key=lambda axis: axis.extent)
        if axis.extent <= _MAX_CASES:
            return [system.substitute({axis: fixed(k)}) for k in range(axis.extent)]
    return None


def _advance(system: System) -> list[System] | None:
    for method in (_eliminate, _split_digits, _narrow, _cases):
        for k, (left, right) in enumerate(system.equations):
            turned = System(system.unknowns, system.equations[k:] + system.equations[:k])
            for side, other in ((left, right), (right, left)):
                if (cases := method(turned, side, other)) is not None:
                    return cases
    return None


def solve(system: System) -> Iterator[System]:
    """Disjoint cases that together hold all solutions, each with the equations that are left."""
    pending = [system]
    while pending:
        system = pending.pop()
        equations = tuple((a, b) for a, b in system.equations if a is not b)
        if not any(map(never_holds, equations)):
            system = System(system.unknowns, equations)
            cases = _advance(system)
            if cases is None:
                yield system
            else:
                pending += cases[::-1]


def _keys(sides: Sequence[Index], bounds: Sequence[Equation], axes: Sequence[Axis]) -> np.ndarray:
    lows = [min(a.low, b.low) for a, b in bounds]
    extents = tuple(max(a.high, b.high) - low + 1 for (a, b), low in zip(bounds, lows))
    return evaluate_flat(ravel([side - low for side, low in zip(sides, lows)], extents), axes)


def join(system: System, admit: Callable[[int], None]) -> System | None:
    """Solve equations between constant tables; the solutions lie along one new axis.

    `admit` sees each count of points before they are built, and may raise. None if there are none.
    """
    lefts, rights = zip(*system.equations)
    left_axes, right_axes = in_order(axes_read(lefts)), in_order(axes_read(rights))
    shared = [axis.index for axis in left_axes if axis in right_axes]
    bounds = [*system.equations, *zip(shared, shared)]
    for axes in (left_axes, right_axes):
        admit(math.prod(axis.extent for axis in axes))
    left = _keys([*lefts, *shared], bounds, left_axes)
    right = _keys([*rights, *shared], bounds, right_axes)
    order = np.argsort(left, kind="stable")
    starts, stops = (np.searchsorted(left[order], right, side) for side in ("left", "right"))
    counts = stops - starts
    total = int(counts.sum())
    if not total:
        return None
    admit(total)
    within = np.arange(total) + np.repeat(stops - np.cumsum(counts), counts)
    chosen = order[within], np.repeat(np.arange(len(right)), counts)
    pair = system.fresh_axis(total)
    coordinates = itertools.chain.from_iterable(
        zip(axes, np.unravel_index(points, [axis.extent for axis in axes]))
        for axes, points in zip((left_axes, right_axes), chosen)
        if axes
    )
    values = {axis: tabulate(places, [pair]) for axis, places in coordinates}
    return System(substitute(system.unknowns, values), ())
