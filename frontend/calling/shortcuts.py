"""Generated functions that recognise a repeat of the last call, for a fraction of a microsecond.

Each takes the positional arguments, and gives NotImplemented if they or the captures have changed.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from derivant import trees
from derivant.arrays import memory_order
from derivant.arrays.constants import graph_dtype
from derivant.computations.evaluate import evaluate
from derivant.tensor import as_tensor
from derivant.tracing.guards import Guard, Source

if TYPE_CHECKING:
    from derivant.calling.specialisation import Specialisation

_PLAIN_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))
_FLOATS = (float, np.float64)


def clean(leaf: Any) -> np.ndarray:
    """An argument as a program takes it: contiguous, aligned, and in a dtype of the graph."""
    if type(leaf) is np.ndarray:
        if leaf.dtype in _PLAIN_DTYPES and (flags := leaf.flags).c_contiguous and flags.aligned:
            return leaf
    elif type(leaf) in (float, int, np.float64):
        return np.array(leaf)
    array = np.asanyarray(leaf)
    if array.dtype == object or type(array) not in (np.ndarray, np.memmap):
        array = evaluate(as_tensor(leaf).node)
    return np.require(array, graph_dtype(array.dtype), ["C", "A", "E"])


def turned_order(leaf: Any) -> tuple[int, ...] | None:
    """The order of an array's axes in memory, unless it is C's."""
    if type(leaf) is not np.ndarray or leaf.ndim < 2 or leaf.flags.c_contiguous:
        return None
    order = tuple(memory_order.order_of(leaf))
    return None if order == tuple(range(leaf.ndim)) else order


def mismatch(*arguments: Any) -> Any:
    return NotImplemented


class _Writer(Source):
    """The checks that a call is like the one `owner` was made for, and where its leaves are."""

    def __init__(self, owner: Specialisation, positional: trees.Branch) -> None:
        super().__init__()
        self.owner = owner
        self.names = [f"a{k}" for k in range(len(positional.children))]
        self.checks: list[Guard] = []
        self.places: list[str] = []
        for name, child in zip(self.names, positional.children):
            self._match(name, child)

    def _match(self, place: str, form: trees.Structure) -> None:
        if form is None:
            self.places.append(place)
        elif isinstance(form, trees.Static):
            self.check(f"{place} is {{0}}", form.value)
        elif trees.is_record(form.kind):
            same = f"type({place}) is {{0}} and tuple({{1}}({place})) == {{2}}"
            self.check(same, form.kind, trees.attributes, form.keys)
            for key, child in zip(form.keys or (), form.children):
                self._match(f"getattr({place}, {self.name(key)})", child)
        else:
            count = len(form.children)
            measure, extent = (len, count) if form.keys is None else (tuple, form.keys)
            self.check(
                f"type({place}) is {{0}} and {{1}}({place}) == {{2}}", form.kind, measure, extent
            )
            for key, child in zip(form.keys or range(count), form.children):
                self._match(f"{place}[{self.name(key)}]", child)

    def check(self, condition: str, *values: Any) -> None:
        self.checks.append(Guard(condition, values))

    def check_leaf(self, k: int, array: np.ndarray) -> None:
        place, kind = self.places[k], self.owner.kinds[k]
        if kind in _FLOATS and self.owner.is_double:
            self.check(f"type({place}) in {{0}}", _FLOATS)
        elif kind is int:
            self.check(f"type({place}) is int and -2**53 <= {place} <= 2**53")
        elif issubclass(kind, float | np.generic):
            self.check(f"type({place}) is {{0}}", kind)
        else:
            same = f"type({place}) is {{0}} and {place}.shape == {{1}} and {place}.dtype == {{2}}"
            self.check(same, np.ndarray, array.shape, array.dtype)
            if len(array.shape) > 1:
                self.check(f"{{0}}({place}) == {{1}}", turned_order, self.owner.orders[k])
        if k in self.owner.pinned and array.shape:
            self.check(f"{{0}} == {{1}}({place}).data", bytearray(array.tobytes()), clean)
        elif k in self.owner.pinned:
            self.check(f"{place} == {{0}}", array.item())

    def returning(self, result: str, *, is_sure: bool = True) -> Callable[..., Any]:
        condition = self.conjunction(self.checks + self.owner.guards)
        ending = ["except Exception: return NotImplemented", f"return {result}"]
        return self.function(
            "*arguments",
            "try:",
            f" [{', '.join(self.names)}] = arguments",
            f" if not ({condition}): return NotImplemented",
            # A program that has left its path may raise anything.
            *(ending if is_sure else [f" return {result}", ending[0]]),
        )


def writer_for(owner: Specialisation) -> _Writer | None:
    assert isinstance(owner.form, trees.Branch)
    positional, keywords = owner.form.children
    # What was traced for a list or a series does not hold for an array.
    has_ways = any(kind is list or hasattr(kind, "iloc") for kind in owner.kinds)
    is_plain = not (keywords.children or owner.doubt or has_ways)
    return _Writer(owner, positional) if is_plain else None


def to_arrays(owner: Specialisation, arrays: Sequence[np.ndarray]) -> Callable[..., Any]:
    """From the arguments to the arrays that the program takes."""
    if owner.may_diverge or not (writer := writer_for(owner)):
        return mismatch
    for k, array in enumerate(arrays):
        writer.check_leaf(k, array)
    cleaned = [f"{writer.name(clean)}({writer.places[k]})" for k in owner.free]
    return writer.returning(f"[{', '.join(cleaned)}]")


def to_result(owner: Specialisation, arrays: Sequence[np.ndarray]) -> Callable[..., Any]:
    """From the arguments to the result, through a native function that checks arrays itself."""
    direct = owner.program.direct
    if direct is None or any(owner.orders) or not (writer := writer_for(owner)):
        return mismatch
    for k, (array, kind) in enumerate(zip(arrays, owner.kinds)):
        if k in owner.pinned or not (array.shape or (kind in _FLOATS and owner.is_double)):
            writer.check_leaf(k, array)
        if issubclass(kind, np.generic) and kind not in _FLOATS:
            writer.places[k] = f"{writer.name(np.array)}({writer.places[k]})"
    call = f"{writer.name(direct)}({', '.join(writer.places[k] for k in owner.free)})"
    count = len(owner.program.graph)
    if owner.result_form == (None if count == 1 else trees.Branch(tuple, None, (None,) * count)):
        if not (writer.checks or owner.guards or owner.may_diverge):
            return direct
        return writer.returning(call, is_sure=not owner.may_diverge)
    nest, form = writer.name(trees.unflatten), writer.name(owner.result_form)
    result = f"{nest}({form}, {'[y]' if count == 1 else 'y'})" if owner.result_form else "y[0]"
    has_failed = f"(y := {call}) is NotImplemented"
    if owner.assumed:
        has_failed += " or not y[-1]" if count > 1 else " or not y"
    return writer.returning(
        f"NotImplemented if {has_failed} else {result}", is_sure=not owner.may_diverge
    )
