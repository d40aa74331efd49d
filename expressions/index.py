"""Integer index expressions: a constant plus multiples of atoms, with known bounds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any

from derivant.expressions.interning import Data, Interned, postorder

Shape = tuple[int, ...]

_NO_AXES: frozenset[Axis] = frozenset()


class Atom(Interned):
    low: int
    high: int
    axes: frozenset[Axis]
    # Orders atoms by structure alone, so that kernel text does not depend on history.
    weight: int


class Axis(Atom):
    """The loop variable at `position` of a domain, running over range(extent)."""

    def __init__(self, position: int, extent: int) -> None:
        self.position, self.extent = position, extent
        self.low, self.high = 0, extent - 1
        self.weight = position

    @cached_property
    def axes(self) -> frozenset[Axis]:  # type: ignore[override]
        return frozenset([self])

    @cached_property
    def index(self) -> Index:
        return Index(0, ((self, 1),)) if self.extent > 1 else ZERO

    def __repr__(self) -> str:
        return f"i{self.position}"


class Compound(Atom):
    """An atom that is a function of another index."""

    def _describe(self, kind: int, inner: Index, low: int, high: int, detail: int) -> None:
        self.inner, self.low, self.high, self.axes = inner, low, high, inner.axes
        self.weight = 2**32 + abs(hash((kind, inner.weight, detail)))

    def of(self, inner: Index) -> Index:
        raise NotImplementedError


class Quotient(Compound):
    """inner // divisor, where inner is never negative."""

    def __init__(self, inner: Index, divisor: int) -> None:
        self.divisor = divisor
        self._describe(1, inner, inner.low // divisor, inner.high // divisor, divisor)

    def of(self, inner: Index) -> Index:
        return inner // self.divisor

    def __repr__(self) -> str:
        return f"(({self.inner}) // {self.divisor})"


class Remainder(Compound):
    """inner % divisor, where inner is never negative."""

    def __init__(self, inner: Index, divisor: int) -> None:
        self.divisor = divisor
        self._describe(2, inner, 0, divisor - 1, divisor)

    def of(self, inner: Index) -> Index:
        return inner % self.divisor

    @cached_property
    def quotient(self) -> Index:
        return self.inner // self.divisor

    def __repr__(self) -> str:
        return f"(({self.inner}) % {self.divisor})"


class Clamp(Compound):
    """The nearest value to inner in range(extent)."""

    def __init__(self, inner: Index, extent: int) -> None:
        self.extent = extent
        self._describe(3, inner, max(inner.low, 0), min(inner.high, extent - 1), extent)

    def of(self, inner: Index) -> Index:
        return clamp(inner, self.extent)

    def __repr__(self) -> str:
        return f"clamp({self.inner}, {self.extent})"


class Lookup(Compound):
    """source.flat[inner], a value in range(extent).

    The source is a constant table (`Data`), or whatever a later stage computes at run time.
    """

    def __init__(self, source: Any, inner: Index, extent: int) -> None:
        self.source, self.extent = source, extent
        self._describe(4, inner, 0, extent - 1, getattr(source, "weight", 0))

    def of(self, inner: Index) -> Index:
        return lookup(self.source, inner, self.extent)

    def __repr__(self) -> str:
        return f"table[{self.inner}]"


class Index(Interned):
    """offset + sum(coefficient * atom). Build one with the operators, which normalise it."""

    def __init__(self, offset: int, terms: tuple[tuple[Atom, int], ...]) -> None:
        self.offset, self.terms = offset, terms
        low = high = offset
        axes, is_affine, form = _NO_AXES, True, []
        for atom, k in terms:
            low += k * (atom.low if k > 0 else atom.high)
            high += k * (atom.high if k > 0 else atom.low)
            axes = axes | atom.axes if axes else atom.axes
            is_affine = is_affine and type(atom) is Axis
            form.append((atom.weight, k))
        self.low, self.high, self.axes, self.is_affine = low, high, axes, is_affine
        self.form = hash(tuple(form))
        self.weight = hash((offset, self.form))
        # The axis that this index is, if it is no more than that.
        is_axis = is_affine and not offset and len(terms) == 1 and terms[0][1] == 1
        self.axis: Axis | None = terms[0][0] if is_axis else None  # type: ignore[assignment]

    @cached_property
    def compounds(self) -> tuple[Compound, ...]:
        """Every atom in it, at any depth, that is not an axis; inner ones first."""
        if self.is_affine:
            return ()

        def inside(index: Index) -> list[Compound]:
            return [atom for atom, _ in index.terms if isinstance(atom, Compound)]

        return tuple(postorder(inside(self), lambda atom: inside(atom.inner)))

    @cached_property
    def sources(self) -> tuple[Any, ...]:
        """What it looks up at run time."""
        found = [atom.source for atom in self.compounds if isinstance(atom, Lookup)]
        return tuple(dict.fromkeys(s for s in found if not isinstance(s, Data)))

    def stride(self, axis: Axis) -> int | None:
        """The change for one step along `axis`, or None where that is not constant."""
        stride = 0
        for atom, coefficient in self.terms:
            if atom is axis:
                stride = coefficient
            elif type(atom) is not Axis and axis in atom.axes:
                return None
        return stride

    def substitute(self, values: Mapping[Axis, Index]) -> Index:
        if self.axes.isdisjoint(values):
            return self
        if (axis := self.axis) is not None:
            return values[axis]
        parts = []
        for atom, coefficient in self.terms:
            if isinstance(atom, Compound):
                parts.append((atom.of(atom.inner.substitute(values)), coefficient))
            elif isinstance(atom, Axis):
                parts.append((values.get(atom) or atom.index, coefficient))
        return combine(parts, self.offset)

    def rewrite(self, change: Callable[[Compound, Index], Index]) -> Index:
        """Replace each compound atom by `change(atom, its rewritten inner index)`."""
        if self.is_affine:
            return self
        parts = [
            (change(a, a.inner.rewrite(change)) if isinstance(a, Compound) else _atom(a), k)
            for a, k in self.terms
        ]
        return combine(parts, self.offset)

    def split(self, radix: int) -> tuple[Index, Index]:
        """(a, b) such that self = radix * a + b and 0 <= b.low < radix."""
        rest = tuple([(a, k) for a, k in self.terms if k % radix])
        carry = (self.offset + sum([k * (a.low if k > 0 else a.high) for a, k in rest])) // radix
        whole = Index(carry, tuple([(a, k // radix) for a, k in self.terms if not k % radix]))
        return whole, Index(self.offset - carry * radix, rest)

    def _digits(self, divisor: int) -> tuple[int, Index, Index] | None:
        """(radix, a, b) such that self = radix * a + b, b < radix, and radix divides divisor."""
        for radix in sorted({math.gcd(k, divisor) for _, k in self.terms} - {1}, reverse=True):
            upper, lower = self.split(radix)
            if lower.high < radix:
                return radix, upper, lower
        return None

    def __add__(self, other: Index | int) -> Index:
        if not isinstance(other, Index):
            return Index(self.offset + int(other), self.terms)
        if self.terms and other.terms:
            return combine([(self, 1), (other, 1)])
        return Index(self.offset + other.offset, self.terms or other.terms)

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:
        if (factor := int(factor)) in (0, 1):
            return self if factor else ZERO
        return Index(self.offset * factor, tuple([(atom, k * factor) for atom, k in self.terms]))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        if divisor == 1:
            return self
        if self.low // divisor == self.high // divisor and not self.sources:
            return fixed(self.low // divisor)
        whole, rest = self.split(divisor)
        if rest.high < divisor:
            return whole
        if digits := rest._digits(divisor):
            return whole + digits[1] // (divisor // digits[0])
        atom, coefficient = rest.terms[0]
        if isinstance(atom, Quotient) and coefficient == 1 and len(rest.terms) == 1:
            return whole + (atom.inner + rest.offset * atom.divisor) // (atom.divisor * divisor)
        return whole + _atom(Quotient(rest, divisor))

    def __mod__(self, divisor: int) -> Index:
        if 0 <= self.low <= self.high < divisor and not self.sources:
            return self
        rest = self.split(divisor)[1]
        if rest.high < divisor:
            return rest
        for atom, k in rest.terms:
            if isinstance(atom, Remainder) and atom.divisor * k % divisor == 0:
                return combine([(rest, 1), (_atom(atom), -k), (atom.inner, k)]) % divisor
        if digits := rest._digits(divisor):
            radix, upper, lower = digits
            return upper % (divisor // radix) * radix + lower
        return _atom(Remainder(rest, divisor))

    def __repr__(self) -> str:
        parts = [f"{atom}" if k == 1 else f"{k}*{atom}" for atom, k in self.terms]
        parts += [str(self.offset)] if self.offset or not parts else []
        return " + ".join(parts).replace("+ -", "- ").replace("- 1*", "- ")


IndexMap = tuple[Index, ...]

ZERO = Index(0, ())


def fixed(value: int) -> Index:
    return Index(int(value), ())


def _atom(atom: Atom) -> Index:
    return fixed(atom.low) if atom.low == atom.high else Index(0, ((atom, 1),))


_weight = attrgetter("weight")


def combine(parts: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
    """offset + sum(factor * index), in normal form."""
    total: dict[Atom, int] = {}
    for index, factor in parts:
        offset += factor * index.offset
        for atom, coefficient in index.terms:
            total[atom] = total.get(atom, 0) + factor * coefficient
    terms = [(atom, k) for atom in sorted(total, key=_weight) if (k := total[atom])]
    result = Index(offset, tuple(terms))
    for atom, k in terms if len(terms) > 1 and not result.is_affine else ():
        if isinstance(atom, Remainder):  # c * (x // c) + x % c -> x
            quotient, scale = atom.quotient, k * atom.divisor
            if quotient.terms and all(total.get(a) == c * scale for a, c in quotient.terms):
                return combine(
                    [(result, 1), (quotient, -scale), (_atom(atom), -k), (atom.inner, k)]
                )
    return result


def clamp(index: Index, extent: int) -> Index:
    if index.high <= 0 or index.low >= extent - 1:
        return fixed(min(max(index.low, 0), extent - 1))
    return index if index.low >= 0 and index.high < extent else _atom(Clamp(index, extent))


def lookup(source: Any, index: Index, extent: int) -> Index:
    if isinstance(source, Data) and not index.terms:
        return fixed(source.array.flat[index.offset])
    # A run-time index stays even where it can only be 0, so that it is still checked.
    atom = Lookup(source, index, extent)
    return _atom(atom) if isinstance(source, Data) else Index(0, ((atom, 1),))


def covering(extent: int, step: int) -> int:
    """How many steps cover the extent."""
    return -(-extent // step)


@lru_cache(maxsize=4096)
def axes_of(shape: Shape, first: int = 0) -> tuple[Axis, ...]:
    return tuple(Axis(first + position, extent) for position, extent in enumerate(shape))


@lru_cache(maxsize=4096)
def identity(shape: Shape, first: int = 0) -> IndexMap:
    """The index map that reads each axis of `shape`, numbered from `first`, as it is."""
    return tuple(axis.index for axis in axes_of(shape, first))


def axes_read(index: Iterable[Index]) -> frozenset[Axis]:
    return frozenset().union(*[entry.axes for entry in index])


def in_order(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis.position)


def substitute(index: Iterable[Index], values: Mapping[Axis, Index]) -> IndexMap:
    return tuple([entry.substitute(values) for entry in index])


def compose(index: IndexMap, domain: Shape, point: Sequence[Index]) -> IndexMap:
    """`index`, a map over `domain`, at `point`."""
    return substitute(index, dict(zip(axes_of(domain), point)))


def renumbering(axes: Iterable[Axis], first: int = 0) -> dict[Axis, Index]:
    """The substitution that moves `axes` to consecutive positions from `first`."""
    return {axis: Axis(first + k, axis.extent).index for k, axis in enumerate(axes)}


@lru_cache(maxsize=4096)
def strides_of(shape: Shape) -> Shape:
    return tuple(math.prod(shape[position + 1 :]) for position in range(len(shape)))


def ravel(index: Sequence[Index], shape: Shape) -> Index:
    return index[0] if len(index) == 1 else combine(zip(index, strides_of(shape)))


def unravel(flat: Index, shape: Shape) -> IndexMap:
    return tuple(flat // stride % extent for extent, stride in zip(shape, strides_of(shape)))
