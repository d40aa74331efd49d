"""Reading a graph in matrix notation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from derivant.computations import layout, terms
from derivant.computations.nodes import (
    Call,
    Constant,
    Coordinate,
    Gather,
    Map,
    Node,
    Part,
    Reduction,
    Scan,
    Scatter,
    Sum,
    walk,
)
from derivant.display import blocks, forms
from derivant.display.forms import Form, Word, form
from derivant.display.indices import FOLDS, INLINED_DEPTH, WRITTEN_OUT, IndexReader, constant_form
from derivant.display.networks import Factor, matrix_form
from derivant.display.sums_and_products import multiplied, summed
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    ZERO,
    Shape,
    axes_of,
    compose,
    fixed,
    identity,
    ravel,
)
from derivant.optimize.labelled import as_product


def _slices(node: Gather) -> list[str] | None:
    """The gather as NumPy's basic indexing, if it is that."""
    axes, keys = list(axes_of(node.shape)), []
    for entry, extent in zip(node.index, node.source.shape):
        if axes and axes[0].extent == 1 and not entry.terms and extent > 1:
            keys.append(f"{entry.offset or ''}:{entry.offset + 1}")
            del axes[0]
            continue
        while axes and axes[0].extent == 1:
            keys.append("None")
            del axes[0]
        if not entry.terms:
            keys.append(str(entry.offset))
        elif entry.is_affine and axes and entry.axes == {axes[0]}:
            step, count = entry.terms[0][1], axes.pop(0).extent
            start, stop = entry.offset, entry.offset + step * count
            from_end = stop - extent if 0 < extent - stop < min(stop, 4) else stop
            keys.append(
                f"{'' if start == (0 if step > 0 else extent - 1) else start}:"
                f"{from_end if 0 <= stop < extent else ''}{f':{step}' if step != 1 else ''}"
            )
        else:
            return None
    return None if any(axis.extent > 1 for axis in axes) else keys + ["None"] * len(axes)


class Reader(IndexReader):
    """The forms of the nodes of one graph, in matrix notation where they have one."""

    def __init__(self, roots: Sequence[Node], literal: bool = False) -> None:
        self._symmetric: set[Node] = set()
        for node in () if literal else walk(roots):
            if node.ndim == 2 and _is_symmetric(node, self._symmetric):
                self._symmetric.add(node)
        super().__init__(roots, literal)

    def _in_matrix_notation(self, node: Node) -> Form | None:
        if node.number is not None:
            value = multiplied([forms.number(node.number)], [], None)
            value = forms.number(node.number) if self.literal else value
            filled = forms.filled(
                forms.ONES if node.number else forms.ZEROS, node.shape, node.dtype.kind == "b"
            )
            return (
                multiplied([value] if node.number else [], [filled], node.ndim)
                if node.shape
                else value
            )
        match node:
            case Constant():
                return constant_form(node.array, node)
            case Coordinate():
                return None
            case Gather() | Scatter() if _is_reshape(node):
                shape = forms.sizes(node.shape)
                return forms.call("reshape", self.whole(node.source), shape, rank=node.ndim)
            case Gather():
                return self._rearranged(node)
            case Scatter() | Sum() if any(isinstance(x, Scatter) for x in (node, *node.operands)):
                return self._assembled(node)
            case Reduction() if node.combine is fn.add:
                return self._contracted(node) or self._folded(node)
            case Reduction():
                return self._folded(node)
            case Map() if (
                node.function is fn.multiply
                and node.ndim == 2
                and any(map(_is_broadcast, node.operands))
            ):
                return self._contracted(node)
            case Map() | Sum():
                parts = [self._operand(x) for x in node.operands]
                return (
                    None
                    if None in parts
                    else self._elementwise(node, [*filter(None, parts)], node.ndim)
                )
            case Call():
                return blocks.block_form(node, self.whole) or forms.call(
                    node.routine.name, *map(self.whole, node.operands), rank=node.ndim
                )
            case Scan():  # only in a literal reading
                steps = Word(f"steps={node.length}", rf"{node.length} \text{{ steps}}")
                return forms.call("scan", *map(self.whole, node.operands), steps, rank=0)
            case Part():
                position = forms.number(node.position)
                return form(forms.SUBSCRIPT, self.whole(node.scan), position, rank=node.ndim)
        return self.whole(node.operands[0])

    def _operand(self, node: Node) -> Form | None:
        """An operand of an elementwise function, which may rely on broadcasting."""
        if isinstance(node, Gather) and not node.source.shape:
            return self.whole(node.source)
        if isinstance(node, Gather) and node.ndim == 2 and node.source.ndim == 1:
            for place, notation in zip(identity(node.shape), (forms.AS_COLUMN, forms.AS_ROW)):
                if node.index == (place,) and place.high == node.source.size - 1 > 0:
                    return form(notation, self.whole(node.source))
        return None if self._is_inlined(node) else self.whole(node)

    def _rearranged(self, node: Gather) -> Form | None:
        if self._is_inlined(node.source):
            return None
        call = node.source
        is_column = call.shape == (*node.shape, 1) and node.index == (*identity(node.shape), ZERO)
        if isinstance(call, Call) and call.routine.transposed and is_column:
            *others, last = call.operands
            operands = map(self.whole, [*others, layout.reshape(last, node.shape)])
            return forms.call(call.routine.name, *operands, rank=node.ndim)
        source, places = self.whole(node.source), identity(node.shape)
        if node.ndim == 2 and node.index == places[::-1] and node.shape == node.source.shape[::-1]:
            return source if node.source in self._symmetric else forms.transposed(source)
        if node.ndim == 1 and node.index == places * 2 and node.source.shape == node.shape * 2:
            return form(forms.DIAGONAL, source, rank=1)
        if node.ndim == 1 and node.shape == node.source.shape and node.size > 1:
            start = compose(node.index, node.shape, [ZERO])[0].offset
            if node.index[0] is (places[0] + start) % node.size:
                shift = forms.number(min(-start, node.size - start, key=abs))
                return form(forms.ROLL, source, shift, rank=1)
        if (keys := _slices(node)) is not None and node.source.shape:
            latex = ",".join(key.replace(":", "{:}").replace("None", r"\cdot") for key in keys)
            key = Word(", ".join(keys), latex)
            return form(forms.SUBSCRIPT, source, key, rank=node.ndim if node.ndim else None)
        if not node.source.shape:
            return multiplied(
                [source], [forms.filled(forms.ONES, node.shape, node.dtype.kind == "b")], node.ndim
            )
        return self._contracted(node) if _is_broadcast(node) else None

    def _contracted(self, node: Node) -> Form | None:
        product = as_product(node)
        nodes = [factor for factor, _ in product.factors]
        if node in nodes or any(map(self._is_inlined, nodes)):
            return None
        factors = [
            Factor(self.whole(x), tuple(labels), x in self._symmetric)
            for x, labels in product.factors
        ]
        return matrix_form(factors, tuple(product.output), product.extents)

    def _folded(self, node: Reduction) -> Form | None:
        if self._is_inlined(node.source):
            return None
        fold, source = FOLDS[node.combine], self.whole(node.source)
        if not node.shape:
            return forms.total(source) if fold == "sum" else forms.call(fold, source, rank=0)
        if fold == "sum":
            return None
        axes = node.axes[0] if len(node.axes) == 1 else node.axes
        return forms.call(
            fold, source, Word(f"axis={axes}", rf"\text{{axis }} {axes}"), rank=node.ndim
        )

    def _assembled(self, node: Node) -> Form:
        """A sum of scatters: dense parts, bands, and a line for each other term."""
        found = terms.terms_of(node)
        if (
            node.ndim <= 2
            and node.size <= 4 * WRITTEN_OUT
            and all(not term.domain and term.is_static for term in found)
        ):
            return self._written_out(found, node.shape)
        if pieces := _end_to_end(found, node.shape):
            return forms.array([[*map(self.whole, pieces)]], 1, "hstack")
        if columns := _side_by_side(found, node.shape):
            return forms.columns([*map(self.whole, columns)])
        parts, lines = [], []
        for term in found:
            if term.domain == node.shape and term.index == identity(node.shape):
                parts.append(self.whole(term.value))
            elif band := self._band(term, node.shape):
                parts.append(band)
            else:
                index = identity(term.domain)
                value = self._entry(term.value, index, len(index), INLINED_DEPTH)
                lines.append((term.index, value, term.domain))
        parts += [self._defined(lines, node, forms.ADDS)] if lines else []
        return summed(parts, node.ndim)

    def _written_out(self, found: terms.Terms, shape: Shape) -> Form:
        cells: dict[tuple[int, ...], list[Form]] = {place: [] for place in np.ndindex(shape)}
        for term in found:
            cells[tuple(entry.offset for entry in term.index)].append(self.whole(term.value))
        flat = [summed(cell or [forms.number(0)], 0) for cell in cells.values()]
        width = shape[-1]
        return forms.array([flat[k : k + width] for k in range(0, len(flat), width)], len(shape))

    def _band(self, term: terms.Term, shape: Shape) -> Form | None:
        if len(term.domain) != 1 or len(shape) != 2 or shape[0] != shape[1]:
            return None
        row, column = (entry - identity(term.domain)[0] for entry in term.index)
        offset = column.offset - row.offset
        if row.terms or column.terms or term.value.size + abs(offset) != shape[0]:
            return None
        value, shift = term.value, [forms.number(offset)] if offset else []
        if isinstance(value, Gather) and not value.source.shape:
            notation = forms.SHIFT if offset else forms.IDENTITY
            ones = form(notation, forms.number(shape[0]), *shift)
            return multiplied([self.whole(value.source)], [ones], 2)
        return forms.banded(self.whole(value), *shift)


def _is_reshape(node: Gather | Scatter) -> bool:
    source = node.source
    if source.size != node.size or _long_axes(source) == _long_axes(node):
        return False
    return layout.reshape(source, node.shape) is node


def _long_axes(node: Node) -> list[int]:
    return [n for n in node.shape if n > 1]


def _end_to_end(found: terms.Terms, shape: Shape) -> list[Node]:
    """The pieces of a vector that is a concatenation, or else nothing."""
    pieces, end = [], 0
    for term in sorted(found, key=lambda term: term.index[0].offset) if len(shape) == 1 else ():
        if (
            len(term.domain) > 1
            or term.index[0] is not ravel(identity(term.domain), term.domain) + end
        ):
            return []
        pieces.append(term.value)
        end += term.value.size
    return pieces if (end,) == shape else []


def _side_by_side(found: terms.Terms, shape: Shape) -> list[Node]:
    """The columns of a matrix that is one term for each, or else nothing."""
    if len(shape) != 2 or len(found) != shape[1]:
        return []
    by_index = {term.index: term.value for term in found if term.domain == shape[:1]}
    wanted = [(*identity(shape[:1]), fixed(k)) for k in range(shape[1])]
    return [by_index[index] for index in wanted] if by_index.keys() == set(wanted) else []


def _is_symmetric(node: Node, known: set[Node]) -> bool:
    """Whether its structure shows that, as for A.T @ A, given the operands that are `known` to."""
    match node:
        case Map() | Sum():
            return all(x in known or not x.shape for x in node.operands)
        case Call():
            return node.routine.name == "inv" and node.operands[0] in known
        case Gather() if not node.source.shape:
            return node.shape[0] == node.shape[1]
        case Scatter():
            return node.shape[0] == node.shape[1] and node.index[0] is node.index[1]
        case Reduction() if node.combine is fn.add:
            factors, (row, column), _ = as_product(node)
            swap = {row: column, column: row}
            swapped = [(x, tuple(swap.get(k, k) for k in labels)) for x, labels in factors]
            return node.shape[0] == node.shape[1] and Counter(swapped) == Counter(factors)
    return False


def _is_broadcast(node: Node) -> bool:
    return isinstance(node, Gather) and len(node.read) < node.ndim
