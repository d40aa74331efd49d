"""Reading a graph in index notation, which can write any node."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from derivant.computations.nodes import (
    Coordinate,
    Gather,
    Map,
    Node,
    Reduction,
    Variable,
    walk,
)
from derivant.display import blocks, forms
from derivant.display.forms import Definition, Form, Notation, form
from derivant.display.sums_and_products import multiplied, raised, summed
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    Atom,
    Axis,
    Clamp,
    Index,
    IndexMap,
    Lookup,
    Quotient,
    Remainder,
    Shape,
    axes_of,
    compose,
    identity,
    unravel,
)

# Arrays with up to this many entries are written out.
WRITTEN_OUT = 16
# How many levels of the graph one line of index notation takes in.
INLINED_DEPTH = 12
FOLDS = {
    fn.add: "sum",
    fn.maximum: "max",
    fn.minimum: "min",
    fn.bitwise_or: "any",
    fn.bitwise_and: "all",
}
_PLAIN = {
    fn.add: forms.ADD,
    fn.subtract: forms.SUBTRACT,
    fn.multiply: forms.TIMES,
    fn.negative: forms.NEGATIVE,
}


def constant_form(array: np.ndarray, identity: object) -> Form:
    if array.size <= WRITTEN_OUT and array.ndim <= 2:
        rows = [[*map(forms.number, row)] for row in np.atleast_2d(array).tolist()]
        return forms.array(rows, array.ndim)
    notation = Notation("constant(shape=#0)", r"\text{a constant of shape } #0")
    line = form(forms.EQUALS, forms.OWN_NAME, form(notation, forms.sizes(array.shape)))
    letters = "g" if array.dtype.kind in "iu" else "c" if array.ndim == 1 else "C"
    return Definition((line,), array.ndim, letters, identity)


def _is_whole_argument(cast: Node) -> bool:
    """Whether it only makes a float of an input that was given as an integer."""
    (x,) = cast.operands
    return isinstance(x, Variable) and x.dtype.kind in "iu" and cast.dtype.kind == "f"


class IndexReader:
    """The forms of the nodes of one graph. With `literal`, signs and factors stay as they are."""

    def __init__(self, roots: Sequence[Node], literal: bool = False) -> None:
        self.literal = literal
        nodes = walk(roots)
        self.uses = Counter(operand for node in nodes for operand in set(node.operands))
        self.forms = {x: bound for node in nodes for x, bound in blocks.bound_by(node).items()}
        # The nodes that have no matrix form, and so are better written inside their readers.
        self.indexed: set[Node] = set()
        self.differences: set[Form] = set()
        seen: Counter[str] = Counter()
        for node in nodes:
            if isinstance(node, Variable) and node not in self.forms:
                self.forms[node] = forms.variable(node.name, node.ndim, seen[node.name])
                seen[node.name] += 1
        letters = [letter + suffix for suffix in ["", *"123456789"] for letter in "ijklmnab"]
        self.letters = [forms.name(letter) for letter in letters if letter not in seen]
        for node in nodes:  # operands first, so that nothing recurses far
            self.whole(node)

    def whole(self, node: Node) -> Form:
        if node not in self.forms:
            found = self._in_matrix_notation(node)
            if found is None:
                self.indexed.add(node)
                entry = self._opened(node, identity(node.shape), node.ndim, INLINED_DEPTH)
                found = self._defined(
                    [(identity(node.shape), entry, node.shape)], node, forms.EQUALS
                )
            self.forms[node] = found
        return self.forms[node]

    def _is_inlined(self, node: Node) -> bool:
        self.whole(node)
        return node in self.indexed and (
            isinstance(node, Gather | Coordinate) or self.uses[node] < 2
        )

    def _in_matrix_notation(self, node: Node) -> Form | None:
        raise NotImplementedError

    def _elementwise(self, node: Node, parts: Sequence[Form], rank: int | None) -> Form:
        """A map or a sum of these parts. The rank is None for one entry of it."""
        match node.function:
            case function if self.literal and function in _PLAIN:
                return form(_PLAIN[function], *parts, rank=rank)
            case None if node.dtype.kind == "b":
                return reduce(partial(forms.call, "bitwise_or", rank=rank), parts)
            case None | fn.add:
                return self._oriented(summed(parts, rank))
            case fn.subtract:
                return self._oriented(form(forms.SUBTRACT, *parts, rank=rank))
            case fn.negative:
                return forms.negated(parts[0])
            case fn.where:
                return forms.cases(parts[0], parts[1], parts[2], rank)
            case fn.less | fn.less_equal if node.operands[0].number is not None:
                return forms.call(
                    node.function.name.replace("less", "greater"), *parts[::-1], rank=rank
                )
            case fn.divide if not self.literal:
                quotient = forms.call("divide", *parts, rank=rank)
                return multiplied([], [quotient], rank)
            case fn.multiply:
                pairs = [(part, bool(rank and x.shape)) for part, x in zip(parts, node.operands)]
                scalars, tensors = ([x for x, kind in pairs if kind is k] for k in (False, True))
                return multiplied(scalars, tensors, rank)
            case fn.power:
                return raised(parts[0], parts[1], rank)
            case fn.cast if _is_whole_argument(node) and not self.literal:
                return parts[0]
            case fn.cast:
                latex = r"\left[#0\right]" if node.operands[0].dtype.kind == "b" else "#0:term"
                binding = forms.Binding.SCALED if node.operands[0].dtype.kind != "b" else None
                return form(
                    Notation(f"{node.dtype}(#0)", latex, latex_binding=binding), *parts, rank=rank
                )
        assert node.function is not None
        return forms.call(node.function.name, *parts, rank=rank)

    def _oriented(self, value: Form) -> Form:
        """b - a is written as -(a - b) once that has been seen, so that both go by one name."""
        if value.notation is forms.SUBTRACT:
            swapped = form(forms.SUBTRACT, *value.parts[::-1], rank=value.rank)
            if swapped in self.differences:
                return forms.negated(swapped)
            self.differences.add(value)
        return value

    def _defined(
        self, lines: Sequence[tuple[IndexMap, Form, Shape]], node: Node, verb: Notation
    ) -> Form:
        if not node.shape:
            return forms.closed(lines[0][1])
        written = []
        for index, value, domain in lines:
            line = form(verb, form(forms.SUBSCRIPT, forms.OWN_NAME, self._key(index)), value)
            ranges = self._ranges([axis for axis in axes_of(domain) if axis.extent > 1])
            written.append(form(forms.FOR, line, ranges) if math.prod(domain) > 1 else line)
        if verb is forms.ADDS:
            written.insert(
                0,
                form(
                    forms.EQUALS,
                    forms.OWN_NAME,
                    forms.filled(forms.ZEROS, node.shape, node.dtype.kind == "b"),
                ),
            )
        return Definition(tuple(written), node.ndim, forms.letters_for(node.ndim), node)

    def _ranges(self, axes: Sequence[Axis]) -> Form:
        ranges = [form(forms.RANGE, self._atom(axis), forms.number(axis.extent)) for axis in axes]
        return forms.listed(ranges)

    def _key(self, index: IndexMap) -> Form:
        return forms.listed([self._index(entry) for entry in index])

    def _index(self, index: Index) -> Form:
        parts = [multiplied([forms.number(k), self._atom(a)], [], None) for a, k in index.terms]
        return summed(
            parts + [forms.number(index.offset)] * (bool(index.offset) or not parts), None
        )

    def _atom(self, atom: Atom) -> Form:
        match atom:
            case Axis():
                return self.letters[atom.position]
            case Quotient() | Remainder():
                function = "floor_divide" if isinstance(atom, Quotient) else "remainder"
                return forms.call(function, self._index(atom.inner), forms.number(atom.divisor))
            case Clamp():
                return forms.call(
                    "clip", self._index(atom.inner), *map(forms.number, (0, atom.extent - 1))
                )
        assert isinstance(atom, Lookup)
        if isinstance(atom.source, Node):
            return self._entry(atom.source, unravel(atom.inner, atom.source.shape), 0, 0)
        return form(
            forms.SUBSCRIPT, constant_form(atom.source.array, atom.source), self._index(atom.inner)
        )

    def _entry(self, node: Node, index: IndexMap, free: int, depth: int) -> Form:
        """node[index], where axes from position `free` on are not in use."""
        if node.number is not None:
            return forms.number(node.number)
        if isinstance(node, Map) and node.function is fn.wrap_index:
            return self._entry(node.operands[0], index, free, depth)
        is_product = node.function in (fn.multiply, fn.negative) and self.uses[node] < 2
        if node.shape and (
            isinstance(node, Gather | Coordinate)
            or (depth > 0 and (is_product or self._is_inlined(node)))
        ):
            return self._opened(node, index, free, depth - 1)
        whole = self.whole(node)
        if index and whole.notation is forms.NEGATIVE:
            return forms.negated(form(forms.SUBSCRIPT, forms.negated(whole), self._key(index)))
        return form(forms.SUBSCRIPT, whole, self._key(index)) if index else whole

    def _opened(self, node: Node, index: IndexMap, free: int, depth: int) -> Form:
        """node[index], in terms of the node's operands."""
        match node:
            case Coordinate():
                return self._index(compose(node.index, node.shape, index)[0])
            case Gather():
                return self._entry(node.source, compose(node.index, node.shape, index), free, depth)
            case Reduction():
                bound = axes_of(tuple(node.source.shape[k] for k in node.axes), free)
                places = list(index)
                for position, axis in zip(node.axes, bound):
                    places.insert(position, axis.index)
                body = self._entry(node.source, tuple(places), free + len(bound), depth)
                fold = FOLDS[node.combine]
                latex = (
                    rf"\{fold}" if fold in ("sum", "max", "min") else rf"\operatorname*{{{fold}}}"
                )
                notation = Notation(
                    f"{fold}(#0 for #1)",
                    f"{latex}_{{#1}} #0:term",
                    latex_binding=forms.Binding.SIGNED,
                )
                return form(notation, body, self._ranges(bound))
        parts = [self._entry(x, index[: x.ndim], free, depth) for x in node.operands]
        return self._elementwise(node, parts, None)
