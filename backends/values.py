"""Printing scalar expressions and indices, one operation a statement, in one lane or several."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from derivant.backends.dialects import Dialect
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX, ScalarFunction
from derivant.expressions.index import Atom, Axis, Clamp, Index, Lookup, Quotient, Remainder
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Apply, Indexed, IsZero, Literal, Load, Scalar
from derivant.optimize.schedule.kernel import Memory

_BYTE = np.dtype(np.uint8)


class Value(NamedTuple):
    text: str
    dtype: np.dtype
    lanes: int = 1


class _Given(Scalar):
    """A value that is already printed, as an operand of a function that must be expanded."""

    def __init__(self, value: Value) -> None:
        self.value, self.dtype, self.weight = value, value.dtype, (0, 0)


def stored_dtype(dtype: np.dtype) -> np.dtype:
    return _BYTE if dtype == BOOL else dtype


class ValuePrinter:
    def __init__(self, dialect: Dialect, pointer: Callable[[Memory], str]) -> None:
        self.dialect, self.pointer = dialect, pointer
        self.lines: list[str] = []
        self.depth = 1
        # The loop that runs in lanes, if one is open; its variable holds the first lane's value.
        self.lane_axis: Axis | None = None
        self.lanes = 1
        self.known: ChainMap[Any, Any] = ChainMap()
        # For pointers that do not point at the start of their memory: the element that they do.
        self.origins: dict[Memory, int] = {}
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    @contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self.depth, self.known = self.depth + 1, self.known.new_child()
        yield
        self.depth, self.known = self.depth - 1, self.known.parents
        self.line("}")

    def define(self, text: str, dtype: np.dtype, lanes: int = 1, prefix: str = "v") -> Value:
        name = self.name(prefix)
        self.line(f"{self.dialect.type(dtype, lanes)} {name} = {text};")
        return Value(name, dtype, lanes)

    def literal(self, number: Any, dtype: np.dtype) -> Value:
        return Value(self.dialect.number(number, dtype), dtype)

    def index(self, index: Index, lane: int | str = 0) -> str:
        """The index at one lane."""
        parts = [self._atom(atom, lane) + f" * {k}" * (k != 1) for atom, k in index.terms]
        parts += [str(index.offset)] if index.offset or not parts else []
        return " + ".join(parts).replace("+ -", "- ")

    def _atom(self, atom: Atom, lane: int | str) -> str:
        lane = lane if self.lane_axis in atom.axes else 0
        if isinstance(atom, Axis):
            return f"({self.known[atom]} + {lane})" if lane else self.known[atom]
        key = (atom, lane, *[self.known[axis] for axis in atom.axes])
        if key not in self.known:
            assert isinstance(atom, Lookup | Quotient | Remainder | Clamp)
            inner = self.index(atom.inner, lane)
            if isinstance(atom, Lookup):
                text = f"{self.pointer(atom.source)}[{inner}]"
            elif isinstance(atom, Clamp):
                x, last = self.define(inner, INDEX, prefix="k").text, atom.extent - 1
                text = f"{x} < 0 ? 0 : {x} > {last} ? {last} : {x}"
            elif isinstance(atom, Remainder) and atom.inner.high < 2 * atom.divisor:
                x = self.define(inner, INDEX, prefix="k").text
                text = f"{x} < {atom.divisor} ? {x} : {x} - {atom.divisor}"
            else:
                unsigned = self.dialect.element(np.dtype("u4" if atom.inner.high < 2**32 else "u8"))
                text = (
                    f"({unsigned})({inner}) {'/' if type(atom) is Quotient else '%'} {atom.divisor}"
                )
            self.known[key] = self.define(text, INDEX, prefix="k").text
        return self.known[key]

    def widened(self, value: Value, lanes: int) -> str:
        if value.lanes == lanes:
            return value.text
        if value.dtype == BOOL:
            return self.dialect.splat(
                f"-({self.dialect.element(self.dialect.mask)}){value.text}",
                self.dialect.mask,
                lanes,
            )
        return self.dialect.splat(value.text, value.dtype, lanes)

    def value(self, root: Scalar) -> Value:
        """The expression's value, defining whatever is not yet defined."""
        known = self.known
        if (found := known.get(root)) is not None:
            return found
        for x in postorder([root], lambda x: () if x in known else x.operands):
            if x not in known:
                known[x] = self._evaluate(x)
        return known[root]

    def combined(self, function: ScalarFunction, *operands: Value) -> Value:
        """A function of values that may change, so that nothing about it is remembered."""
        self.known = self.known.new_child()
        result = self.value(Scalar.apply(function, *map(_Given, operands)))
        self.known = self.known.parents
        return result

    def across_lanes(self, function: ScalarFunction, value: Value) -> Value:
        """The lanes of a vector, combined by halves."""
        dtype = self.dialect.mask if value.dtype == BOOL else value.dtype
        while value.lanes > 1:
            half = value.lanes // 2
            lanes = [self.dialect.lane(value.text, k) for k in range(value.lanes)]
            if half > 1:
                parts = [self.dialect.pack(part, dtype) for part in (lanes[:half], lanes[half:])]
            else:
                parts = [lane + " != 0" * (value.dtype == BOOL) for lane in lanes]
            value = self.combined(function, *[self.define(x, value.dtype, half) for x in parts])
        return value

    def _evaluate(self, x: Scalar) -> Value:
        if isinstance(x, _Given):
            return x.value
        if isinstance(x, Literal):
            return self.literal(x.number, x.dtype)
        if isinstance(x, Load):
            index = x.index - self.origins[x.buffer] if x.buffer in self.origins else x.index
            return self.load(self.pointer(x.buffer), index, x.dtype)
        if isinstance(x, Indexed):
            position = self.position(x.index)
            return (
                self._apply(fn.equal, [position, self.literal(0, INDEX)], BOOL)
                if type(x) is IsZero
                else position
            )
        assert isinstance(x, Apply)
        return self._apply(x.function, [self.known[operand] for operand in x.operands], x.dtype)

    def stride(self, index: Index) -> int | None:
        return index.stride(self.lane_axis) if self.lane_axis else 0

    def position(self, index: Index) -> Value:
        stride, dialect = self.stride(index), self.dialect
        if stride is None:
            lanes = [self.index(index, lane) for lane in range(self.lanes)]
            return self.define(dialect.pack(lanes, INDEX), INDEX, self.lanes)
        first = self.define(self.index(index), INDEX)
        if not stride:
            return first
        steps = dialect.pack([f"{lane * stride}L" for lane in range(self.lanes)], INDEX)
        return self.define(f"{self.widened(first, self.lanes)} + {steps}", INDEX, self.lanes)

    def load(self, pointer: str, index: Index, dtype: np.dtype) -> Value:
        stride, stored = self.stride(index), stored_dtype(dtype)
        if stride == 0:
            text = f"{pointer}[{self.index(index)}]"
        elif stride == 1:
            text = self.dialect.load(f"{pointer} + {self.index(index)}", stored, self.lanes)
        else:
            lanes = [f"{pointer}[{self.index(index, lane)}]" for lane in range(self.lanes)]
            text = self.dialect.pack(lanes, stored)
        return self.cast(self.define(text, stored, 1 if stride == 0 else self.lanes), dtype)

    def cast(self, value: Value, dtype: np.dtype) -> Value:
        if value.dtype == dtype:
            return value
        if dtype == BOOL:
            return self._apply(fn.not_equal, [value, self.literal(0, value.dtype)], BOOL)
        if value.lanes == 1:
            return self.define(f"({self.dialect.element(dtype)}){value.text}", dtype)
        if value.dtype == BOOL:
            return self._apply(
                fn.where, [value, self.literal(1, dtype), self.literal(0, dtype)], dtype
            )
        return self.define(self.dialect.convert(value.text, dtype, value.lanes), dtype, value.lanes)

    def _apply(self, function: ScalarFunction, operands: Sequence[Value], dtype: np.dtype) -> Value:
        if function is fn.cast:
            return self.cast(operands[0], dtype)
        lanes, dialect = max([operand.lanes for operand in operands]), self.dialect
        texts = [self.widened(operand, lanes) for operand in operands]
        working = self.dialect.mask if operands[-1].dtype == BOOL else operands[-1].dtype
        if function is fn.where:
            if operands[0].lanes == 1:
                text = f"{operands[0].text} ? {texts[1]} : {texts[2]}"
            else:
                text = dialect.select(texts[0], texts[1], texts[2], working, lanes)
        else:
            assert function.c is not None, f"{function} has no spelling"
            is_template = "{0}" in function.c
            text = (
                function.c.format(*texts)
                if is_template
                else dialect.call(function.c, texts, working, lanes)
            )
            if (
                function.is_predicate
                and lanes > 1
                and working.itemsize != self.dialect.mask.itemsize
            ):
                text = dialect.convert(text, self.dialect.mask, lanes)
        return self.define(text, dtype, lanes)
