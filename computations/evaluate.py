"""The meaning of each producer, in NumPy."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from derivant.computations.build import is_total
from derivant.computations.limits import admit
from derivant.computations.nodes import (
    UNBOUNDED,
    Call,
    Constant,
    Coordinate,
    Custom,
    Gather,
    Map,
    Node,
    Part,
    Reduction,
    Scan,
    Scatter,
    Sum,
    Tag,
)
from derivant.computations.stopping import is_running
from derivant.expressions import functions as fn
from derivant.expressions import tables
from derivant.expressions.equations import invert
from derivant.expressions.index import IndexMap, Shape, axes_of, identity, ravel
from derivant.expressions.interning import postorder

Read = Callable[[Node], Any]


def _window(array: np.ndarray, index: IndexMap, shape: Shape) -> np.ndarray:
    """An affine gather, as a view."""
    steps = list(zip(index, array.strides))
    strides = [sum((i.stride(axis) or 0) * step for i, step in steps) for axis in axes_of(shape)]
    corner = array[(*[slice(entry.offset, None) for entry in index], ...)]  # type: ignore[index]
    return as_strided(corner, shape, strides)


def _gather(node: Gather, read: Read) -> np.ndarray:
    source, index = read(node.source), list(node.index)
    is_bulk = node.size * 4 >= source.size or all(entry.is_affine for entry in index)
    if is_bulk and all(entry.is_affine or len(entry.axes) == 1 for entry in index):
        # Taking along one axis at a time is far quicker than indexing with a grid.
        for k, entry in enumerate(node.index):
            if not entry.is_affine:
                (axis,) = entry.axes
                if source.size // source.shape[k] * axis.extent > 4 * max(node.size, source.size):
                    break
                source, index[k] = source.take(tables.evaluate(entry, [axis], read), k), axis.index
        else:
            return _window(source, tuple(index), node.shape)
    places = tuple(tables.evaluate(entry, axes_of(node.shape), read) for entry in index)
    return np.broadcast_to(source[places], node.shape)


def _scatter_into(result: np.ndarray, node: Scatter, read: Read) -> np.ndarray:
    source, domain = read(node.source), node.source.shape
    affine = all(entry.is_affine for entry in node.index)
    if affine and invert(node.index, domain, identity(node.shape)) is not None:
        _window(result, node.index, domain)[...] += source
    else:
        places = tables.evaluate(ravel(node.index, node.shape), axes_of(domain), read)
        np.add.at(result.reshape(-1), np.broadcast_to(places, domain).ravel(), np.ravel(source))
    return result


def is_dot(node: Node) -> bool:
    """Whether it sums a product of broadcasts, which must not be formed."""
    product = node.operands[0] if is_total(node) else node
    return (
        product is not node
        and product.function is fn.multiply
        and all(isinstance(x, Gather) and len(x.read) < x.ndim for x in product.operands)
    )


def _dot(node: Reduction, read: Read) -> np.ndarray:
    arguments: list[Any] = []
    for factor in node.source.operands:
        assert isinstance(factor, Gather)
        kept = tuple(slice(None) if k in factor.read else 0 for k in range(factor.ndim))
        arguments += [read(factor)[kept], sorted(factor.read)]
    kept_axes = [k for k in range(node.source.ndim) if k not in node.axes]
    return np.einsum(*arguments, kept_axes, optimize=True)


def _scan(node: Scan, operands: Sequence[np.ndarray], kind: type[Evaluator]) -> list[np.ndarray]:
    body, step = node.body, kind(node.body.outputs)
    carries, rest = list(operands[: body.carries]), operands[body.carries :]
    stacks = [
        np.empty((node.length, *y.shape), kind.storage(y)) for y in body.outputs[body.carries :]
    ]
    test = kind([is_running(body.outputs)]) if node.length == UNBOUNDED else None
    for t in range(node.length)[:: -1 if node.reverse else 1]:
        if test and not test(dict(zip(body.inputs, [*carries, *rest])))[0]:
            break
        rows = [x[t, ...] for x in rest[: body.sequences]]
        results = step(dict(zip(body.inputs, [*carries, *rows, *rest[body.sequences :]])))
        carries = results[: body.carries]
        for stack, row in zip(stacks, results[body.carries :]):
            stack[t] = row
    return carries + stacks


def _inputs(node: Node) -> tuple[Node, ...]:
    """What computing the node reads: it skips products and scatters that need not be formed."""
    if is_dot(node):
        return node.operands[0].operands
    if isinstance(node, Sum):
        return tuple(y for x in node.operands for y in (x.operands if type(x) is Scatter else [x]))
    return node.operands[:1] if isinstance(node, Custom) else node.operands


def _compute(node: Node, read: Read, dtype: np.dtype) -> Any:
    match node:
        case Constant():
            return node.array
        case Map():
            return node.function.evaluate(node.dtype, *map(read, node.operands))
        case Gather():
            return _gather(node, read)
        case Scatter() | Sum():
            parts = node.operands if isinstance(node, Sum) else [node]
            dense = [read(part) for part in parts if not isinstance(part, Scatter)]
            scatters = [part for part in parts if isinstance(part, Scatter)]
            if not scatters:
                return np.asarray(reduce(np.add, dense))
            result = np.zeros(node.shape, dtype)
            for part in dense:
                result += part
            return reduce(lambda into, part: _scatter_into(into, part, read), scatters, result)
        case Reduction() if is_dot(node):
            return np.asarray(_dot(node, read))
        case Reduction():
            ufunc: Any = node.combine.numpy
            return np.asarray(ufunc.reduce(read(node.source), node.axes, dtype))
        case Coordinate():
            values = tables.evaluate(node.index[0], axes_of(node.shape), read)
            return np.broadcast_to(values, node.shape)
        case Call():
            return np.asarray(node.routine.numpy(*map(read, node.operands)), node.dtype)
        case Custom() | Tag():
            return read(node.operands[0])
        case Part():
            return read(node.scan)[node.position]
    raise KeyError(node)


class Evaluator:
    """Evaluates a graph, holding each value only until its last use. Results may be views."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.roots = roots
        self.steps = [(node, _inputs(node)) for node in postorder(roots, _inputs)]
        self.uses = Counter([*roots, *[x for _, inputs in self.steps for x in inputs]])
        for node, _ in self.steps:
            if not isinstance(node, Gather):
                admit(node.size, node.dtype.itemsize, "An intermediate array", node)

    @property
    def peak_bytes(self) -> int:
        """The most that its intermediates take at one time."""
        uses, held, peak = dict(self.uses), 0, 0

        def owned(node: Node) -> int:
            is_free = not node.operands or isinstance(node, Gather)
            return 0 if is_free else node.size * node.dtype.itemsize

        for node, inputs in self.steps:
            held += owned(node)
            peak = max(peak, held)
            for operand in inputs:
                uses[operand] -= 1
                held -= 0 if uses[operand] else owned(operand)
        return peak

    @staticmethod
    def storage(node: Node) -> np.dtype:
        return node.dtype

    @classmethod
    def compute(cls, node: Node, read: Read) -> Any:
        if isinstance(node, Scan):
            return _scan(node, [*map(read, node.operands)], cls)
        return _compute(node, read, cls.storage(node))

    def values(self, given: Mapping[Any, np.ndarray]) -> Iterator[tuple[Node, Any]]:
        """Each node with its value, operands first."""
        values, uses = dict(given), dict(self.uses)
        for node, inputs in self.steps:
            if node not in values:
                with np.errstate(all="ignore"):
                    values[node] = self.compute(node, values.__getitem__)
            yield node, values[node]
            for operand in inputs:
                uses[operand] -= 1
                if not uses[operand]:
                    del values[operand]

    def __call__(self, given: Mapping[Any, np.ndarray]) -> list[np.ndarray]:
        wanted = set(self.roots)
        found = {node: value for node, value in self.values(given) if node in wanted}
        return [found[root] for root in self.roots]


def evaluate(node: Node) -> np.ndarray:
    """The value of a static node."""
    return Evaluator([node])({})[0]


def extend(values: dict[Node, Any], node: Node) -> np.ndarray:
    """The node's value, computing only what `values` lacks and adding that to it."""
    with np.errstate(all="ignore"):
        for part in postorder([node], lambda x: () if x in values else _inputs(x)):
            if part not in values:
                values[part] = Evaluator.compute(part, values.__getitem__)
    return values[node]
