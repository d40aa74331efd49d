"""A contraction seen as a sum of products of labelled factors, as einsum writes it."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from derivant.computations import build, layout
from derivant.computations.nodes import Gather, Node, Reduction, Sum
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL

Labels = tuple[int, ...]
Factor = tuple[Node, Labels]
Factors = list[Factor]

# The label of every axis of length 1.
_UNIT = -1
_MAX_DEPTH = 24
_MAX_FACTORS = 12
_MAX_PRODUCTS = 16


class Product(NamedTuple):
    factors: Factors
    output: Labels
    extents: dict[int, int]


def labels_of(factors: Iterable[Factor]) -> Labels:
    return tuple(dict.fromkeys(label for _, labels in factors for label in labels))


def is_outer(node: Node, depth: int = _MAX_DEPTH) -> bool:
    """Whether all its factors are smaller than it, so that it need not be formed."""
    if isinstance(node, Gather):
        return len(node.read) < sum(n > 1 for n in node.shape) or (
            _is_relabelling(node) and is_outer(node.source, depth - 1)
        )
    opens = isinstance(node, Sum) or node.function in (fn.multiply, fn.negative, fn.mask)
    return (
        opens
        and depth > 0
        and all(not x.shape or is_outer(x, depth - 2) for x in node.operands)
        and node.ndim > 1
    )


def _is_relabelling(node: Gather) -> bool:
    """Whether it only permutes, repeats and broadcasts axes."""
    return all(
        n == 1 or (entry.axis is not None and entry.axis.extent == n)
        for entry, n in zip(node.index, node.source.shape)
    )


class Flattener:
    """Opens products, sums and nested contractions.

    Outer products are always opened; any other node only if `may_open` holds on the way to it.
    """

    def __init__(self, may_open: Callable[[Node], bool], opens_sums: bool = True) -> None:
        self.may_open, self.opens_sums = may_open, opens_sums
        self.extents: dict[int, int] = {_UNIT: 1}
        # The work of the nested contractions that were opened.
        self.absorbed = 0

    def fresh(self, extent: int) -> int:
        if extent == 1:
            return _UNIT
        self.extents[len(self.extents) - 1] = extent
        return len(self.extents) - 2

    def size(self, labels: Iterable[int]) -> int:
        return math.prod(self.extents[label] for label in set(labels))

    def inside(self, node: Reduction, labels: Labels) -> Labels:
        kept = iter(labels)
        shape = node.source.shape
        return tuple(self.fresh(n) if k in node.axes else next(kept) for k, n in enumerate(shape))

    def flatten(
        self, node: Node, labels: Labels, free: bool = True, depth: int = 0
    ) -> list[Factors]:
        """Products whose sum is the node. Labels that are not in `labels` are summed in each."""
        free = free and self.may_open(node)
        opened, absorbed = None, self.absorbed
        if isinstance(node, Gather) and _is_relabelling(node):
            inner = tuple(labels[i.axis.position] if i.axis else _UNIT for i in node.index)
            return self.flatten(node.source, inner, free, depth)
        if node.shape and depth < _MAX_DEPTH and (free or is_outer(node)):
            opened = self._open(node, labels, free, depth + 1)
        if opened and len(opened) <= _MAX_PRODUCTS and max(map(len, opened)) <= _MAX_FACTORS:
            return opened
        self.absorbed = absorbed
        kept = [k for k in sorted(build.varying(node)) if node.shape[k] > 1]
        return [[(build.keep_axes(node, kept), tuple(labels[k] for k in kept))]]

    def _open(self, node: Node, labels: Labels, free: bool, depth: int) -> list[Factors] | None:
        def operands() -> list[list[Factors]]:
            return [self.flatten(x, labels[: x.ndim], free, depth) for x in node.operands]

        if node.function is fn.multiply:
            return [a + b for a, b in itertools.product(*operands())]
        if node.function is fn.negative:
            return [[(node.literal(-1, node.dtype), ()), *product] for product in operands()[0]]
        if node.function is fn.mask:
            masks, values = operands()
            return self._masked(masks, values, labels)
        if isinstance(node, Reduction) and node.combine is fn.add:
            self.absorbed += node.source.size
            inner = self.inside(node, labels)
            products = self.flatten(node.source, inner, free, depth)
            return [self.counted(product, set(inner).difference(labels)) for product in products]
        if isinstance(node, Sum) and self.opens_sums:
            distributes = any(map(is_outer, node.operands))
            if distributes or (node.ndim > 1 and len(node.operands) <= _MAX_PRODUCTS):
                products = [product for operand in operands() for product in operand]
                return self._factored(products, labels) or (products if distributes else None)
        return None

    def counted(self, product: Factors, summed: Iterable[int]) -> Factors:
        """The product, times the length of each summed label that it does not have."""
        copies = self.size(set(summed).difference(labels_of(product)))
        return (
            [*product, (Node.literal(copies, product[0][0].dtype), ())] if copies > 1 else product
        )

    def _masked(
        self, masks: list[Factors], values: list[Factors], labels: Labels
    ) -> list[Factors] | None:
        """mask(m, a * b) -> mask(m, a) * mask(m, b), each with as much of m as its axes hold."""
        if len(masks) > 1 or len(masks[0]) > 1 or self.size(masks[0][0][1]) == self.size(labels):
            return None
        (mask,), products = masks[0], []
        for product in values:
            if not any(set(mask[1]) <= set(own) for _, own in product):
                product = [*product, (build.full(mask[0].shape, 1, product[0][0].dtype), mask[1])]
            products.append([self._mask_factor(mask, factor) for factor in product])
        return products

    def _mask_factor(self, mask: Factor, factor: Factor) -> Factor:
        node, labels = factor
        shared = tuple(label for label in dict.fromkeys(labels) if label in mask[1])
        if mask[1] and not shared:
            return factor
        ones = build.full(node.shape, True, BOOL)
        own = tuple(dict.fromkeys(labels))
        present = layout.einsum([(layout.einsum([mask], shared), shared), (ones, labels)], own)
        return build.apply(fn.mask, present, layout.einsum([factor], own)), own

    def _factored(self, products: list[Factors], labels: Labels) -> list[Factors] | None:
        """a * c + b * c -> (a + b) * c, where a + b is smaller than the whole."""
        common = Counter(products[0])
        for product in products:
            common &= Counter(product)
        rests = [list((Counter(product) - common).elements()) for product in products]
        inner = labels_of(itertools.chain(*rests))
        if not set(inner) <= set(labels) or self.size(inner) * 2 > self.size(labels):
            return None
        ones = build.full(tuple(self.extents[label] for label in inner), 1, products[0][0][0].dtype)
        rest = build.add_all([layout.einsum([*rest, (ones, inner)], inner) for rest in rests])
        return [[*common.elements(), (rest, inner)]]


def as_product(node: Node) -> Product:
    """The node as one product, with every multiplication and nested sum over an axis opened."""
    flattener = Flattener(lambda _: True, opens_sums=False)
    output = tuple(flattener.fresh(n) for n in node.shape)
    if isinstance(node, Reduction) and node.combine is fn.add:
        (factors,) = flattener.flatten(node.source, flattener.inside(node, output))
    else:
        (factors,) = flattener.flatten(node, output)
    return Product(factors, output, flattener.extents)
