"""A constant sparse matrix times a vector, as a sum along rows of equal length (the ELL format).

As traced it is a scatter, in which each addition waits on the one before. Rows are independent, so
they vectorise, and need no private copies on threads and no atomics on a GPU.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeGuard

import numpy as np

from derivant.computations import build
from derivant.computations.nodes import Constant, Gather, Node, Scatter, visiting, walk
from derivant.expressions import functions as fn
from derivant.expressions.index import axes_of
from derivant.expressions.tables import evaluate_flat, tabulate

# A scattered entry costs as much as this many places in a row.
_SCATTER_COST = 2.5
# With fewer entries in all, or in a row on average, there is too little to gain.
_MIN_ENTRIES, _MIN_PER_ROW = 2**12, 3


def _factors(entries: Node) -> Sequence[Node]:
    return entries.operands if entries.function is fn.multiply else [entries]


def _is_sparse_product(node: Node) -> TypeGuard[Scatter]:
    """Whether it adds up entries of a vector, with constant weights and at known places."""
    if not isinstance(node, Scatter) or (node.ndim, node.source.ndim) != (1, 1):
        return False
    reads = [x for x in _factors(node.source) if not isinstance(x, Constant)]
    return (
        node.source.size >= max(_MIN_ENTRIES, _MIN_PER_ROW * node.size)
        and node.dtype.kind == "f"
        and [(type(x), x.ndim) for x in reads] == [(Gather, 1)]
        and len(node.operands) == len(reads[0].operands) == 1
    )


def _picked(entries: Node, places: np.ndarray) -> Node:
    """The entries at some places, with their tables and weights put in that order."""

    def picked(x: Node) -> Node:
        if not x.shape:
            return x
        if isinstance(x, Constant):
            return build.constant(x.array[places])
        assert isinstance(x, Gather)
        columns = [evaluate_flat(entry, axes_of(x.shape))[places] for entry in x.index]
        index = tuple(tabulate(own, axes_of(places.shape)) for own in columns)
        return build.gather(x.source, index, places.shape)

    return reduce(partial(build.apply, fn.multiply), map(picked, _factors(entries)))


def _by_rows(node: Scatter) -> Node:
    """Short rows are padded, and the rest of those that are too long is still scattered."""
    from scipy.sparse import csc_array

    rows = evaluate_flat(node.index[0], axes_of(node.source.shape))
    lengths = np.bincount(rows, minlength=node.size)
    # One more place in every row pays for as long as enough of them fill it.
    width = int(np.quantile(lengths, 1 - 1 / _SCATTER_COST, method="lower"))
    if width * node.size + _SCATTER_COST * np.maximum(lengths - width, 0).sum() > 2 * len(rows):
        return node
    # With a column for each entry, SciPy sorts them by counting.
    ordinals = np.arange(len(rows) + 1)
    listed = csc_array((np.ones(len(rows), bool), rows, ordinals), (node.size, len(rows))).tocsr()
    steps = np.arange(width)
    is_filled = steps < lengths[:, None]
    places = listed.indices[(listed.indptr[:-1, None] + steps) * is_filled]
    padded = build.apply(fn.mask, build.constant(is_filled), _picked(node.source, places))
    parts = [build.total(padded, [1])]
    is_left = np.ones(len(rows), bool)
    is_left[places[is_filled]] = False
    if (left := np.flatnonzero(is_left)).size:
        index = (tabulate(rows[left], axes_of(left.shape)),)
        parts.append(build.scatter(_picked(node.source, left), index, node.shape))
    return build.add_all(parts)


def with_products_by_rows(roots: Sequence[Node]) -> list[Node]:
    """Equal nodes, in which each such product that is scattered once is summed by rows instead."""
    order = walk(roots)
    if not any(map(_is_sparse_product, order)):
        return list(roots)
    uses = Counter([*roots, *[x for node in order for x in node.operands]])
    done: dict[Node, Node] = {}
    for node in visiting(order):
        done[node] = result = build.rebuild(node, [done[x] for x in node.operands])
        if _is_sparse_product(node) and uses[node.source] == 1 and _is_sparse_product(result):
            done[node] = _by_rows(result)
    return [done[root] for root in roots]
