"""Constructors that keep the graph in normal form, and so prune it as it grows.

Empty tensors and zeros are literals, broadcasts move outward, and gathers compose.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from derivant.computations.nodes import (
    Constant,
    Coordinate,
    Gather,
    Map,
    Node,
    Reduction,
    Scatter,
    Sum,
    Variable,
    sources_of,
    visiting,
    walk,
)
from derivant.expressions import functions as fn
from derivant.expressions.algebra import prune, without_sign
from derivant.expressions.formula import BOOL, INDEX, ScalarFunction
from derivant.expressions.index import (
    ZERO,
    Axis,
    Compound,
    Index,
    IndexMap,
    Lookup,
    Shape,
    axes_of,
    axes_read,
    compose,
    identity,
    in_order,
    lookup,
    renumbering,
    substitute,
)
from derivant.expressions.interning import data

literal = Node.literal

_ON_BOOLEANS = {
    fn.add: fn.bitwise_or,
    fn.maximum: fn.bitwise_or,
    fn.multiply: fn.bitwise_and,
    fn.minimum: fn.bitwise_and,
    fn.mask: fn.bitwise_and,
}


def for_dtype(function: ScalarFunction, dtype: np.dtype) -> ScalarFunction:
    """On booleans, adding is `or` and multiplying is `and`."""
    return _ON_BOOLEANS.get(function, function) if dtype.kind == "b" else function


def placeholder(shape: Shape, dtype: np.dtype, name: str = "t") -> Variable:
    """A variable that differs from every other."""
    return Variable((), name, shape, dtype, object())


def full(shape: Shape, value: Any, dtype: np.dtype) -> Node:
    return gather(literal(value, dtype), (), shape)


def zeros(shape: Shape, dtype: np.dtype) -> Node:
    return full(shape, 0, dtype)


def constant(array: np.ndarray | np.generic) -> Node:
    """The array, in native byte order, stored once along each axis that it is the same on."""
    array = np.asarray(array, array.dtype.newbyteorder("="))
    if not array.size:
        return zeros(array.shape, array.dtype)
    shape, bits = array.shape, array.view(f"u{array.itemsize}")
    kept: list[Index] = []
    for axis in axes_of(shape):
        rows = np.moveaxis(bits, len(kept), 0)
        if np.array_equal(rows[0], rows[-1]) and (rows == rows[0]).all():
            bits = np.asarray(rows[0])
        else:
            kept.append(axis.index)
    return gather(Constant((), data(bits.view(array.dtype))), tuple(kept), shape)


def coordinate(index: Index, shape: Shape) -> Node:
    if not index.terms or 0 in shape:
        return full(shape, index.offset, INDEX)
    axes = in_order(index.axes)
    inner = index.substitute(renumbering(axes))
    node = Coordinate(inner.sources, (inner,), tuple(axis.extent for axis in axes))
    return gather(node, tuple(axis.index for axis in axes), shape)


def gather(source: Node, index: IndexMap, shape: Shape) -> Node:
    """result[i] = source[index(i)] for each i in `shape`."""
    if 0 in shape:
        source, index = literal(0, source.dtype), ()
    if shape == source.shape and index == identity(shape):
        return source
    if isinstance(source, Gather):
        composed = compose(source.index, source.shape, index)
        # Composing with a reshape that splits axes would hide that a slice of a grid is a box.
        splits = any(entry.is_affine and len(entry.axes) > 1 for entry in source.index)
        if not splits or all(len(entry.axes) < 2 for entry in composed):
            return gather(source.source, composed, shape)
    if isinstance(source, Constant) and index and not any(entry.terms for entry in index):
        return full(shape, source.array[tuple(entry.offset for entry in index)], source.dtype)
    return Gather((source, *sources_of(index)), index, shape)


def scatter(source: Node, index: IndexMap, shape: Shape) -> Node:
    """result[index(i)] += source[i], into zeros of `shape`."""
    if source.number == 0 or not source.size:
        return zeros(shape, source.dtype)
    if isinstance(source, Scatter):
        return scatter(source.source, compose(index, source.shape, source.index), shape)
    read = in_order(axes_read(index))
    if len(read) < source.ndim:
        source = total(source, [a.position for a in axes_of(source.shape) if a not in read])
        return scatter(source, substitute(index, renumbering(read)), shape)
    # A mask is scattered once and broadcast. A value is not, as its scatter gives its sparsity.
    if (
        source.dtype == BOOL
        and isinstance(source, Gather)
        and (hoisted := _scatter_once(source, index, shape))
    ):
        return hoisted
    whole = {entry.axis: place for entry, place in zip(index, identity(shape)) if place.terms}
    if list(map(_extent, whole)) == [n for n in shape if n > 1]:
        return gather(source, tuple(whole[axis] for axis in read), shape)  # a permutation
    return Scatter((source, *sources_of(index)), index, shape)


def _scatter_once(source: Gather, index: IndexMap, shape: Shape) -> Node | None:
    """Along an axis that it is broadcast on and that the index leaves alone, a scatter repeats."""
    reads = [axis for entry in index for axis in entry.axes]
    idle = {
        k: axis.position
        for k, entry in enumerate(index)
        if (axis := entry.axis) and axis.position not in source.read
        if axis.extent == shape[k] and reads.count(axis) == 1
    }
    if not idle:
        return None
    axes = [axis for axis in axes_of(source.shape) if axis.position not in idle.values()]
    kept = [k for k in range(len(shape)) if k not in idle]
    small = scatter(
        keep_axes(source, [axis.position for axis in axes]),
        substitute([index[k] for k in kept], renumbering(axes)),
        tuple(shape[k] for k in kept),
    )
    return spread(small, kept, shape)


def _extent(axis: Axis | None) -> int:
    return axis.extent if axis else 0


def varying(node: Node) -> Iterable[int]:
    """The axes along which the node is not a mere broadcast."""
    return node.read if isinstance(node, Gather) else range(node.ndim)


def keep_axes(node: Node, kept: Sequence[int]) -> Node:
    """The node at position 0 of each axis that is not in `kept`."""
    shape = tuple(node.shape[position] for position in kept)
    places = dict(zip(kept, identity(shape)))
    return gather(node, tuple(places.get(k, ZERO) for k in range(node.ndim)), shape)


def spread(node: Node, positions: Sequence[int], shape: Shape) -> Node:
    """Broadcast to `shape`, in which the node's axes stand at `positions`."""
    places = identity(shape)
    return gather(node, tuple(places[position] for position in positions), shape)


def _on_varying_axes(build: Callable[..., Node], operands: Sequence[Node]) -> Node | None:
    """Elementwise work is done once along each axis on which all operands are broadcast."""
    shape = max([operand.shape for operand in operands])
    kept = sorted({k for operand in operands for k in varying(operand) if shape[k] > 1})
    if len(kept) == len(shape):
        return None
    small = build(*[keep_axes(x, kept) if x.shape else x for x in operands])
    return spread(small, kept, shape)


def apply(function: ScalarFunction, *operands: Node, dtype: np.dtype | None = None) -> Node:
    """`function` elementwise, on operands that have one shape or are scalars."""
    function = for_dtype(function, operands[-1].dtype)
    dtype = function.result_dtype(operands) if dtype is None else dtype
    shape = max([operand.shape for operand in operands])
    if not shape:
        return prune(Map(operands, function, dtype))
    if 0 in shape:
        return zeros(shape, dtype)
    if hoisted := _on_varying_axes(lambda *small: apply(function, *small, dtype=dtype), operands):
        return hoisted
    operands = tuple([x if varying(x) or not x.shape else keep_axes(x, ()) for x in operands])
    result = prune(Map(operands, function, dtype))
    return result if result.shape else gather(result, (), shape)


def cast(node: Node, dtype: np.dtype) -> Node:
    return node if node.dtype == dtype else apply(fn.cast, node, dtype=np.dtype(dtype))


def add_all(operands: Sequence[Node]) -> Node:
    """The sum of nodes of one shape, in any order."""
    kept = [operand for operand in operands if operand.number != 0] or operands[:1]
    if len(kept) == 1:
        return kept[0]
    numbers = [operand for operand in kept if operand.number is not None]
    if len(numbers) > 1:
        rest = [operand for operand in kept if operand not in numbers[:2]]
        unpaired = [operand for operand in numbers[2:] if operand in numbers[:2]]
        return add_all([apply(fn.add, *numbers[:2]), *unpaired, *rest])
    if numbers and kept[0].dtype == BOOL:
        return numbers[0]
    if len(kept) == 2 and kept[0] is kept[1]:
        return apply(fn.multiply, literal(2, kept[0].dtype), kept[0])
    if all(operand.function is fn.negative for operand in kept):
        return apply(fn.negative, add_all([operand.operands[0] for operand in kept]))
    return _on_varying_axes(lambda *small: add_all(small), kept) or Sum(tuple(kept))


def reduce(combine: ScalarFunction, source: Node, axes: Iterable[int]) -> Node:
    """Combine over `axes`, which the result drops, with add, maximum or minimum."""
    axes = sorted(axes)
    if not axes:
        return source
    combine = for_dtype(combine, source.dtype)
    shape = tuple(n for k, n in enumerate(source.shape) if k not in axes)
    if not source.size:
        return full(shape, combine is fn.bitwise_and, source.dtype)
    kept = [k for k in sorted(varying(source)) if source.shape[k] > 1]
    if len(kept) < source.ndim:
        small = reduce(combine, keep_axes(source, kept), [kept.index(k) for k in axes if k in kept])
        if combine is fn.add:
            copies = np.prod([source.shape[k] for k in axes if k not in kept], dtype=object)
            small = apply(fn.multiply, literal(int(copies), source.dtype), small)
        others = [k for k in range(source.ndim) if k not in axes]
        return spread(small, [others.index(k) for k in kept if k in others], shape)
    unsigned, negated = without_sign(source)
    if negated and combine is fn.add:
        return apply(fn.negative, total(unsigned, axes))
    return Reduction((source,), combine, tuple(axes))


def total(source: Node, axes: Iterable[int]) -> Node:
    return reduce(fn.add, source, axes)


def is_total(node: Node) -> bool:
    return isinstance(node, Reduction) and node.combine is fn.add


def replace_sources(index: IndexMap, replaced: Mapping[Node, Node]) -> IndexMap:
    """The index, reading other nodes at run time; a constant one becomes a table."""

    def change(atom: Compound, inner: Index) -> Index:
        if not isinstance(atom, Lookup) or atom.source not in replaced:
            return atom.of(inner)
        source = replaced[atom.source]
        if source.number is not None:
            return ZERO + source.number
        table = data(source.array.ravel()) if isinstance(source, Constant) else source
        return lookup(table, inner, atom.extent)

    return tuple(entry.rewrite(change) if entry.sources else entry for entry in index)


def rebuild(node: Node, operands: Sequence[Node]) -> Node:
    """The same producer on other operands of the same shapes."""
    operands = tuple(operands)
    if operands == node.operands:
        return node
    match node:
        case Map():
            return apply(node.function, *operands, dtype=node.dtype)
        case Gather() | Scatter():
            index = replace_sources(node.index, dict(zip(node.operands, operands)))
            return (gather if isinstance(node, Gather) else scatter)(operands[0], index, node.shape)
        case Coordinate():
            (entry,) = replace_sources(node.index, dict(zip(node.operands, operands)))
            return coordinate(entry, node.shape)
        case Sum():
            return add_all(operands)
        case Reduction():
            return reduce(node.combine, operands[0], node.axes)
    return type(node)(operands, *node.fields[1:])


def rewrite(
    roots: Sequence[Node],
    change: Callable[[Node], Node] = lambda node: node,
    replaced: Mapping[Node, Node] | None = None,
) -> list[Node]:
    """Rebuild a graph from its leaves: substitute `replaced`, and `change` every other node."""
    done = dict(replaced or {})
    for node in visiting(walk(roots, done.__contains__)):
        if node not in done:
            done[node] = change(rebuild(node, [done[operand] for operand in node.operands]))
    return [done[root] for root in roots]
