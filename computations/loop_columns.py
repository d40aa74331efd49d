"""The columns of a derivative, packed for their way through a loop.

A loop carries dense arrays, so the terms of the normal form cannot pass through it. Columns that
never meet in one entry share an array instead: a batch of independent trajectories needs as many
arrays as one of them has inputs, and its derivative keeps its pattern.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from derivant.computations import build, layout, terms
from derivant.computations.batching import batch
from derivant.computations.delta import forward
from derivant.computations.merging import presence
from derivant.computations.nodes import Node, Scan
from derivant.computations.patterns import positions
from derivant.computations.terms import Term, Terms
from derivant.expressions.index import Shape, axes_of, identity, ravel, unravel
from derivant.expressions.tables import tabulate

# Columns are coloured only if there are this many, and their pattern has at most so many entries.
_MIN_PACKED = 8
_MAX_PATTERN = 2**25
# A pattern that still grows after this many hops, two to a step, counts as full.
_MAX_GROWING_HOPS = 128
# A pattern with more places than this is spread as bits once it fills in, in blocks of columns.
_MIN_BITS, _BLOCK_WORDS = 2**12, 2**18


def _entries(delta: Terms, shape: Shape, tail: Shape) -> np.ndarray | None:
    """The rows and columns of a delta's entries, whatever step of a stack they are in."""
    rank = len(shape + tail)
    timeless = [terms.moved(term, term.index[len(term.index) - rank :]) for term in delta]
    if terms.entries(timeless) > _MAX_PATTERN or not all(term.is_static for term in timeless):
        return None
    flat = [positions(term, shape + tail) for term in timeless]
    return np.array(np.divmod(np.concatenate([np.zeros(0, int), *flat]), math.prod(tail)))


def _matrix(blocks: Sequence[np.ndarray], shape: Shape) -> Any:
    from scipy.sparse import csr_array

    rows, columns = np.concatenate(blocks, axis=1)
    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)


def _reached(
    node: Scan, seeds: Mapping[int, Terms], varied: Collection[int], tail: Shape, back: bool
) -> list[Any] | None:
    """The columns that can reach each entry of each output of the step, or going `back`, input.

    None if there are too many to gain from knowing.
    """
    body = node.body
    slots = [*body.inputs, *body.outputs]
    first = np.cumsum([0] + [slot.size for slot in slots])
    inputs, outputs = range(len(body.inputs)), range(len(body.inputs), len(slots))
    sources, targets = (outputs, inputs) if back else (inputs, outputs)
    given, edges = [], [np.zeros((2, 0), int)]
    for k, delta in seeds.items():
        if (found := _entries(delta, slots[sources[k]].shape, tail)) is None:
            return None
        given.append(found + np.array([[first[sources[k]]], [0]]))
    for k, x in enumerate(body.inputs):
        if x.dtype.kind == "f" and x.size and (k < body.carries or k in varied):
            deltas = forward({x: terms.unit(x.shape, x.dtype)}, body.outputs, x.shape)
            for slot, delta in zip(outputs, deltas):
                if (found := _entries(delta, slots[slot].shape, x.shape)) is None:
                    return None
                edges.append(found + np.array([[first[slot]], [first[k]]]))
            if k < body.carries:
                edges.append(np.arange(x.size) + np.array([[first[k]], [first[outputs[k]]]]))
    flow = _matrix(edges, (int(first[-1]),) * 2)
    flow = flow.T.tocsr() if back else flow
    # A step is two hops: from the inputs to the outputs, and on to the next step's carries.
    pattern = _spread(_matrix(given, (int(first[-1]), math.prod(tail))), flow, 2 * node.length - 1)
    return None if pattern is None else [pattern[first[k] : first[k + 1]] for k in targets]


def _spread(pattern: Any, flow: Any, hops: int) -> Any:
    """The pattern with all that `flow` carries it to in so many hops. None if that is too much."""
    fresh = pattern
    for hop in range(hops):
        if pattern.nnz > _MAX_PATTERN or hop > _MAX_GROWING_HOPS:
            return None
        if 64 * pattern.nnz > math.prod(pattern.shape) > _MIN_BITS:
            return _spread_as_bits(pattern, flow, hops - hop, _MAX_GROWING_HOPS - hop)
        fresh = (flow @ fresh) > pattern
        if not fresh.nnz:
            break
        pattern = pattern + fresh
    return pattern


def _spread_as_bits(pattern: Any, flow: Any, hops: int, most: int) -> Any:
    """As `_spread`, with 64 columns to a word. It may grow for `most` hops."""
    from scipy.sparse import csr_array, hstack

    fed = np.flatnonzero(np.diff(flow.indptr))
    width = 64 * max(1, _BLOCK_WORDS // (flow.nnz + flow.shape[0]))
    blocks, count, pattern = [], 0, pattern.tocsc()
    for start in range(0, pattern.shape[1], width):
        block = pattern[:, start : start + width].tocsr().toarray()
        octets = np.packbits(block, axis=1)
        words = np.pad(octets, [(0, 0), (0, -octets.shape[1] % 8)]).view(np.uint64)
        for hop in range(hops):
            before = words[fed]
            after = before | np.bitwise_or.reduceat(words[flow.indices], flow.indptr[fed])
            if np.array_equal(before, after):
                break
            if hop > most:
                return None
            words[fed] = after
        if (count := count + np.bitwise_count(words).sum()) > _MAX_PATTERN:
            return None
        block = np.unpackbits(words.view(np.uint8), axis=1, count=block.shape[1]).view(bool)
        starts = np.concatenate([[0], np.cumsum(np.count_nonzero(block, axis=1))])
        columns = np.flatnonzero(block) % block.shape[1]
        blocks.append(csr_array((np.ones(len(columns), bool), columns, starts), block.shape))
    return hstack(blocks, "csr")


def _colours(patterns: Sequence[Any]) -> np.ndarray | None:
    """A small number for each column, that no other in one of its rows has. None if dense."""
    from scipy.sparse import vstack

    matrix = vstack(patterns, "csr")
    lengths = np.diff(matrix.indptr)
    if 2 * lengths.max(initial=0) > matrix.shape[1]:
        is_dense = 2 * matrix.nnz > np.count_nonzero(lengths) * matrix.shape[1]
        return None if is_dense else np.arange(matrix.shape[1])
    matrix = matrix.tocsc()
    taken, colours = [0] * matrix.shape[0], []  # a set of bits for each row
    for column in np.split(matrix.indices, matrix.indptr[1:-1]):
        rows, used = column.tolist(), 0
        for row in rows:
            used |= taken[row]
        free = ~used & (used + 1)
        for row in rows:
            taken[row] |= free
        colours.append(free.bit_length() - 1)
    return np.array(colours)


class Columns:
    """Turns deltas into arrays that stand for one column, and results back into deltas."""

    def __init__(
        self,
        node: Scan,
        seeds: Mapping[int, Terms],
        varied: Collection[int],
        tail: Shape,
        back: bool,
    ) -> None:
        self.tail, self.count = tail, math.prod(tail)
        self.ranks = [x.ndim for x in (node.body.inputs if back else node.body.outputs)]
        self.stacked: dict[Node, Node] = {}
        self.patterns, self.colours = [], None
        if self.count >= _MIN_PACKED and (found := _reached(node, seeds, varied, tail, back)):
            self.patterns, self.colours = found, _colours(found)
        if self.colours is not None:
            self.count = int(self.colours.max()) + 1

    def _packed(self, delta: Terms, rank: int) -> Terms:
        """The terms with one flat dimension in front, in place of the tail."""
        if self.colours is None:
            column = ravel(identity(self.tail), self.tail)
        else:
            column = tabulate(self.colours.reshape(self.tail), axes_of(self.tail))
        return terms.scatter(terms.swap(delta, rank), (column,), self.tail)

    def _stand_in(self, stacked: Node) -> Node:
        column = build.placeholder(stacked.shape[1:], stacked.dtype)
        self.stacked[column] = stacked
        return column

    def value(self, delta: Terms, like: Node) -> Node:
        if not self.tail:
            return terms.assemble(delta, like.shape, like.dtype)
        shape = (self.count, *like.shape)
        return self._stand_in(terms.assemble(self._packed(delta, like.ndim), shape, like.dtype))

    def mask(self, delta: Terms, like: Node) -> Node | None:
        """Where a column is present; unless a branch made a mask, where any column is."""
        if not self.tail or not any(term.mask for term in delta):
            return presence([terms.moved(t, t.index[: like.ndim]) for t in delta], like.shape)
        mask = presence(self._packed(delta, like.ndim), (self.count, *like.shape))
        return mask and self._stand_in(mask)

    def deltas(self, results: Mapping[int, tuple[Node, Node | None]]) -> dict[int, Terms]:
        """The deltas, given one column of each with its mask."""
        flat = [y for pair in results.values() for y in pair if y]
        wide = dict(zip(flat, batch(flat, self.stacked, self.count) if self.tail else flat))
        return {
            k: self._unpacked(k, wide[value], mask and wide[mask])
            for k, (value, mask) in results.items()
            if value.number != 0
        }

    def _unpacked(self, k: int, value: Node, mask: Node | None) -> Terms:
        if self.colours is None:
            shape = self.tail + value.shape[bool(self.tail) :]
            value, mask = layout.reshape(value, shape), mask and layout.reshape(mask, shape)
            return terms.swap([Term(value, identity(shape), mask)], len(self.tail))
        rows, columns = self.patterns[k].nonzero()
        if not len(rows):
            return []
        cut = value.ndim - self.ranks[k]
        *step, entry = axes_of((*value.shape[1:cut], len(rows)))
        row = (*[t.index for t in step], *unravel(tabulate(rows, [entry]), value.shape[cut:]))
        point = (tabulate(self.colours[columns], [entry]), *row)
        index = row + unravel(tabulate(columns, [entry]), self.tail)
        return [terms.reindexed(Term(value, (), mask), point, index)]
