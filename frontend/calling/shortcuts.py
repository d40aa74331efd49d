"""Generated functions that recognise a repeat of an earlier call, for a fraction of a microsecond.

Each takes the call's own arguments, and gives NotImplemented if their form or anything captured has
changed. The long way then decides, so a shortcut may always decline, and raises no errors of usage.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from keyword import iskeyword
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from derivant import trees
from derivant.arrays import memory_order, pairs
from derivant.arrays.constants import graph_dtype
from derivant.computations.evaluate import evaluate
from derivant.tensor import as_tensor
from derivant.tracing.guards import Guard, Source
lazy from derivant.backends.native.binding import Route, binding

if TYPE_CHECKING:
    from derivant.calling.specialisation import Specialisation

type Shortcut = Callable[..., Any]

_PLAIN_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))
_FLOATS = (float, np.float64)
_COMPLEX = (complex, np.complex128, np.complex64)


class Shortcuts(NamedTuple):
    """The ways to call one specialisation again, fastest first. Any may be missing."""

    owner: Specialisation
    # No Python at all: the arguments are the program's inputs, and its outputs the result.
    bare: Route | None = None
    # Python takes the arguments apart, and a native function checks the arrays and runs.
    direct: Shortcut | None = None
    # For any program, and arrays in any layout.
    general: Shortcut | None = None
    # Whether they are for arguments on a device, so that the owner serves no others.
    on_device: bool = False


def clean(leaf: Any) -> np.ndarray:
    """An argument as a program takes it: contiguous, aligned, and in a dtype of the graph."""
    if type(leaf) is np.ndarray:
        if leaf.dtype in _PLAIN_DTYPES:
            return _contiguous(leaf)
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
    if leaf.flags.f_contiguous:
        return tuple(range(leaf.ndim - 1, -1, -1))
    order = tuple(memory_order.order_of(leaf))
    return None if order == tuple(range(leaf.ndim)) else order


def _from_list(value: Any) -> np.ndarray | None:
    return np.array(value) if type(value) is list and trees.holds_only_reals(value) else None


def _from_floats(copy: Callable[..., Any], size: int, value: Any) -> np.ndarray | None:
    """As `_from_list`, and much faster for a list of `size` floats."""
    vector = copy(value, np.empty(size))
    return _from_list(value) if vector is None else vector


def _contiguous(array: np.ndarray) -> np.ndarray:
    return array if (flags := array.flags).c_contiguous and flags.aligned else array.copy()


def _filled(target: np.ndarray | None, value: Any) -> Any:
    if target is None:
        return value
    target[...] = value
    return target


class Writer(Source):
    """The checks that a call is like the one `owner` was made for, and where its leaves are."""

    def __init__(self, owner: Specialisation) -> None:
        super().__init__()
        self.values["__name__"] = __name__  # so that errors point past it, at the user's line
        assert isinstance(owner.form, trees.Branch)
        self.owner = owner
        self.places: list[str] = []
        self._lines: list[str] = []
        positional, keywords = owner.form.children
        self.check(f"len(arguments) == {len(positional.children)}")
        if keywords.children:
            self.check("tuple(keywords) == {0}", keywords.keys)
        else:
            self.check("not keywords")
        self._match_children("arguments", positional)
        self._match_children("keywords", keywords)
        for k, kind in enumerate(owner.kinds):
            if kind is list:
                self.convert(k, self._list_reader(*owner.layouts[k]))

    def _list_reader(self, shape: tuple[int, ...], dtype: np.dtype) -> Callable[..., Any]:
        if len(shape) == 1 and dtype == np.float64 and self.owner.program.backend != "numpy":
            return partial(_from_floats, binding().copy_floats, shape[0])
        return _from_list

    def _bound(self, expression: str) -> str:
        name = f"a{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _match_children(self, place: str, form: trees.Branch) -> None:
        keys = range(len(form.children)) if form.keys is None else map(self.name, form.keys)
        for key, child in zip(keys, form.children):
            self._match(self._bound(f"{place}[{key}]"), child)

    def _match(self, place: str, form: trees.Structure) -> None:
        if form is None:
            self.places.append(place)
        elif isinstance(form, trees.Static):
            same = f"{place} is {{0}} or {{1}}({place}) == {{2}}"
            self.check(same, form.value, trees.static_key, form.key)
        elif form.kind is complex:
            is_array = f"type({place}) is {{1}} and {place}.dtype.kind == 'c'"
            self.check(f"type({place}) in {{0}} or {is_array}", _COMPLEX, np.ndarray)
            self.places += [self._bound(f"{place}.real"), self._bound(f"{place}.imag")]
        elif trees.is_record(form.kind):
            self._match_record(place, form.kind, form.keys or (), form.children)
        else:
            count = len(form.children)
            measure, extent = ("len", count) if form.keys is None else ("tuple", form.keys)
            self.check(f"type({place}) is {{0}} and {measure}({place}) == {{1}}", form.kind, extent)
            self._match_children(place, form)

    def _match_record(self, place: str, kind: type, keys: tuple, children: tuple) -> None:
        self.check(f"type({place}) is {{0}}", kind)
        if keys != tuple(field.name for field in fields(kind)):
            self.check(f"tuple({{0}}({place})) == {{1}}", trees.attributes, keys)
        elif kind.__dictoffset__:
            self.check(f"{{0}}({place}.__dict__)", frozenset(keys).issuperset)
        for key, child in zip(keys, children):
            is_name = key.isascii() and key.isidentifier() and not iskeyword(key)
            field = f"{place}.{key}" if is_name else f"getattr({place}, {self.name(key)})"
            self._match(self._bound(field), child)

    def check(self, condition: str, *values: Any) -> None:
        self._lines.append(self._unless([Guard(condition, values)]))

    def _unless(self, guards: Sequence[Guard]) -> str:
        return f"if not ({self.conjunction(guards)}): return NotImplemented"

    def _captures_check(self) -> str:
        if not self.owner.direct:
            return self._unless(self.owner.guards)
        facts, implied, others = self.owner.split_guards
        quickly = f"({self.name(facts.hold)}() or {self.conjunction(implied)})" if implied else "1"
        return f"if not ({quickly} and {self.conjunction(others)}): return NotImplemented"

    def convert(self, k: int, function: Callable[..., Any]) -> None:
        """Have a leaf's place hold `function` of it from here on."""
        self.places[k] = self._bound(f"{self.name(function)}({self.places[k]})")

    def check_leaf(self, k: int) -> None:
        place, kind, (shape, dtype) = self.places[k], self.owner.kinds[k], self.owner.layouts[k]
        if kind in _FLOATS and self.owner.is_double:
            self.check(f"type({place}) in {{0}}", _FLOATS)
        elif kind is int:
            self.check(f"type({place}) is int and -2**53 <= {place} <= 2**53")
        elif issubclass(kind, float | np.generic):
            self.check(f"type({place}) is {{0}}", kind)
        else:
            same = f"type({place}) is {{0}} and {place}.shape == {{1}} and {place}.dtype == {{2}}"
            self.check(same, np.ndarray, shape, dtype)
            if len(shape) > 1:
                self.check(f"{{0}}({place}) == {{1}}", turned_order, self.owner.orders[k])
        if (pinned := self.owner.pinned_values.get(k)) is None:
            return
        if shape:
            self.check(f"{{0}} == {{1}}({place}).data", bytearray(pinned.tobytes()), clean)
        else:
            self.check(f"{place} == {{0}}", pinned.item())

    def free_places(self) -> str:
        return ", ".join(self.places[k] for k in self.owner.free)

    def finished(self, *ending: str, is_sure: bool = True) -> Shortcut:
        """The function that makes the checks, those of the captures too, and goes on to `ending`.

        A program that may have left its path `is_sure` of no error that it raises.
        """
        tried = [*self._lines, self._captures_check(), *([] if is_sure else ending)]
        return self.function(
            "*arguments, out=None, **keywords",
            "try:",
            *[f" {line}" for line in tried],
            "except Exception: return NotImplemented",
            *(ending if is_sure else []),
        )


class _Results:
    """Python's spelling of a result, from the outputs `y` of the program's direct function."""

    def __init__(self, writer: Writer) -> None:
        self.writer, self.name, owner = writer, writer.name, writer.owner
        self.form, self.signature = owner.result_form, owner.program.signature
        count = len(self.signature.arrays)
        outputs = iter(["y"] if count == 1 else [f"y[{k}]" for k in range(count)])
        self.leaves = [
            f"{self.name(make)}({next(outputs)}, {next(outputs)}, {next(outputs)})"
            if make
            else next(outputs)
            for make in owner.program.matrix_makers
        ]
        self.conditions = [f"(y := {self.name(owner.direct)}({{}})) is not NotImplemented"]
        if owner.assumed:
            self.conditions.append(self.leaves.pop())
        if self.signature.checks:
            (length,), dtype = self.signature.arrays[-1]
            no_flags = self.name(bytes(length * dtype.itemsize))
            self.conditions.append(f"{next(outputs)}.tobytes() == {no_flags}")

    def succeeds(self) -> str:
        """An expression that runs the program, and tells whether its outputs stand."""
        return " and ".join(self.conditions).format(self.writer.free_places())

    def nested(self) -> str:
        return self._spelled(self.form, iter(self.leaves))

    def _spelled(self, form: trees.Structure, leaves: Iterator[str]) -> str:
        if form is None:
            return next(leaves)
        if isinstance(form, trees.Static):
            return self.name(form.value)
        items = [self._spelled(child, leaves) for child in form.children]
        listed = "".join(f"{item}, " for item in items)
        if form.kind is tuple:
            return f"({listed})"
        if form.kind is list:
            return f"[{listed}]"
        if form.kind is dict:
            return (
                f"{{{', '.join(f'{self.name(k)}: {x}' for k, x in zip(form.keys or (), items))}}}"
            )
        if form.kind is complex:
            return f"{self.name(pairs.assembled)}({listed})"
        rebuilt, kind, keys = map(self.name, (trees.rebuilt, form.kind, form.keys))
        return f"{rebuilt}({kind}, {keys}, [{listed}])"

    def into_out(self) -> tuple[str, list[str]]:
        """When `out` can be filled here, as one array or a flat tuple, and the lines that do so."""
        if any(self.signature.matrices) or not _is_flat(self.form):
            return "False", []
        if self.form is None:
            return self._fits("out", 0), [f"out[...] = {self.leaves[0]}", "return out"]
        count, fill = len(self.leaves), self.name(_filled)
        fit = [f"(out[{k}] is None or {self._fits(f'out[{k}]', k)})" for k in range(count)]
        filled = "".join(f"{fill}(out[{k}], {y}), " for k, y in enumerate(self.leaves))
        condition = " and ".join([f"type(out) is tuple and len(out) == {count}", *fit])
        return condition, [f"return ({filled})"]

    def _fits(self, place: str, k: int) -> str:
        kind, shape, dtype = map(self.name, (np.ndarray, *self.signature.arrays[k]))
        return (
            f"type({place}) is {kind} and {place}.shape == {shape} and {place}.dtype is {dtype}"
            f" and {place}.flags.writeable"
        )


def _is_flat(form: trees.Structure) -> bool:
    return form is None or (
        isinstance(form, trees.Branch) and form.kind is tuple and not any(form.children)
    )


def can_repeat(owner: Specialisation) -> bool:
    """What was traced for a series holds only for its labels, which no shortcut compares."""
    return not (owner.doubt or any(hasattr(kind, "iloc") for kind in owner.kinds))


def _is_checked_natively(owner: Specialisation, k: int) -> bool:
    """Whether the direct function's own look at a leaf is all that is needed."""
    is_any_float = owner.kinds[k] in _FLOATS and owner.is_double
    return k not in owner.pinned and bool(owner.layouts[k][0] or is_any_float)


def _bare(owner: Specialisation) -> Route | None:
    assert isinstance(owner.form, trees.Branch)
    (positional, keywords), signature = owner.form.children, owner.program.signature
    is_bare = (
        _is_flat(positional)
        and not keywords.children
        and all(x is not list and _is_checked_natively(owner, k) for k, x in enumerate(owner.kinds))
        and _is_flat(owner.result_form)
        and (owner.result_form is None) == (len(signature.arrays) == 1)
        and not (owner.assumed or signature.checks or any(signature.matrices))
    )
    facts, _, others = owner.split_guards
    return Route.of(owner.direct, facts) if owner.direct and is_bare and not others else None


def _direct(owner: Specialisation) -> Shortcut:
    writer = Writer(owner)
    for k, kind in enumerate(owner.kinds):
        if not _is_checked_natively(owner, k):
            writer.check_leaf(k)
        if issubclass(kind, np.generic) and kind not in _FLOATS:
            writer.convert(k, np.array)
    results = _Results(writer)
    out_fits, filling = results.into_out()
    writer.check(f"out is None or {out_fits}")
    return writer.finished(
        f"if not ({results.succeeds()}): return NotImplemented",
        f"if out is None: return {results.nested()}",
        *filling,
    )


def _cleaning(owner: Specialisation) -> tuple[Writer, list[str]]:
    """A writer whose places hold the program's arrays, and tests of whether each is a copy."""
    writer, copies = Writer(owner), []
    for k in range(len(owner.kinds)):
        writer.check_leaf(k)
    for k in owner.free:
        given = writer.places[k]
        writer.convert(k, _contiguous if owner.layouts[k][0] else clean)
        copies += [f"{writer.places[k]} is not {given}"] if owner.layouts[k][0] else []
    return writer, copies


def _general(owner: Specialisation) -> Shortcut | None:
    writer, copies = _cleaning(owner)
    ending = []
    if owner.direct and copies:  # It has declined the arrays as they came.
        results = _Results(writer)
        is_worth_it = f"out is None and ({' or '.join(copies)})"
        ending.append(f"if {is_worth_it} and {results.succeeds()}: return {results.nested()}")
    # A program that may be on the wrong path is not run a second time to find that out.
    if not (owner.may_diverge and (owner.direct or owner.assumed)):
        ending.append(f"return {writer.name(owner.run)}([{writer.free_places()}], out)")
    if owner.may_diverge:
        writer.check("out is None")
    is_sure = not owner.may_diverge
    return writer.finished(*ending, "return NotImplemented", is_sure=is_sure) if ending else None


def shortcuts_to(owner: Specialisation) -> Shortcuts:
    if not can_repeat(owner):
        return Shortcuts(owner)
    if not owner.direct or any(owner.orders):
        return Shortcuts(owner, general=_general(owner))
    return Shortcuts(owner, _bare(owner), _direct(owner), _general(owner))


def to_arrays(owner: Specialisation) -> Shortcut:
    """From the arguments to the arrays that the program would take."""
    if not can_repeat(owner):
        return lambda *arguments, **keywords: NotImplemented
    writer = _cleaning(owner)[0]
    writer.check("out is None")
    return writer.finished(f"return [{writer.free_places()}]")
