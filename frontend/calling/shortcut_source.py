"""The text of a shortcut: the checks of a call's form, and the spelling of its result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from keyword import iskeyword
from typing import TYPE_CHECKING, Any

import numpy as np

from derivant import trees
from derivant.arrays import pairs
from derivant.calling.arguments import clean, from_floats, from_list, turned_order
from derivant.tracing.guards import Guard, Source
lazy from derivant.backends.native.binding import binding

if TYPE_CHECKING:
    from derivant.calling.specialisation import Specialisation

type Shortcut = Callable[..., Any]

FLOATS = (float, np.float64)
_COMPLEX = (complex, np.complex128, np.complex64)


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
            return partial(from_floats, binding().copy_floats, shape[0])
        return from_list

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
        if kind in FLOATS and self.owner.is_double:
            self.check(f"type({place}) in {{0}}", FLOATS)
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


class Results:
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
        if any(self.signature.matrices) or not is_flat(self.form):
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


def is_flat(form: trees.Structure) -> bool:
    return form is None or (
        isinstance(form, trees.Branch) and form.kind is tuple and not any(form.children)
    )
