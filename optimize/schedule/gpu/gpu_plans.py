"""Plans for a GPU, where a point is a work-item: many points, short sums, and no shared writes."""

import math

import numpy as np

from derivant.computations import build, layout, terms
from derivant.computations.nodes import Gather, Map, Node, Reduction, Sum
from derivant.computations.patterns import positions
from derivant.computations.terms import Terms
from derivant.expressions import functions as fn
from derivant.expressions.index import (
    Index,
    Lookup,
    axes_of,
    axes_read,
    clamp,
    covering,
    identity,
)
from derivant.expressions.interning import postorder
from derivant.expressions.tables import tabulate
from derivant.optimize.schedule import costs
from derivant.optimize.schedule.assembly import Piece, short_axes
from derivant.optimize.schedule.elements import Read, enclosing
from derivant.optimize.schedule.fusion import Fusion, Uses
from derivant.optimize.schedule.gpu.atomic_sums import atomic_sums
from derivant.optimize.schedule.gpu.work_groups import MIN_SHARED_FOLD
from derivant.optimize.schedule.groups import Group
from derivant.optimize.schedule.planning import Planner
from derivant.optimize.schedule.reshaping import buffered, materialised, only_below, resplit
from derivant.optimize.schedule.target import Target

# A device is busy with this many work-groups for each of its compute units.
_GROUPS_PER_CORE = 16
# A sum is cut if it takes more operations than this for each result, into chunks of the second.
_MAX_UNCUT, _MIN_CHUNK_WORK = 2**11, 2**8
_MIN_CHUNK_LENGTH, _MAX_CHUNKS = 32, 2**10
# One group takes a total of this many operations by itself.
_MAX_GROUP_TOTAL = 2**14
_MAX_SEGMENT = 32
# Collisions go to a row for each work-item, if each place is hit this often.
_MIN_ROW_HITS = 2**10
# Fewer chunks would be unrolled into one work-item.
_MIN_CHUNKS = 8
# A tile evaluates a staged value once for about this many uses. Costlier values are stored.
_TILE_REUSE = 64
_MAX_STAGED_COST = 8


def _busy(target: Target) -> int:
    return target.cores * _GROUPS_PER_CORE * target.group_size


def _chunk_length(extent: int, chunks: int) -> int:
    """For that many chunks or somewhat more, and if possible for no remainder."""
    longest = max(extent // chunks, 1)
    return next((n for n in range(longest, longest * 2 // 3, -1) if not extent % n), longest)


def _segment_sums(values: Node, places: np.ndarray, keys: np.ndarray, size: int) -> Node:
    """result[keys[k]] += values[places[k]], for sorted keys.

    A work-item sums one chunk of a segment. Chunks are short and their table is stored by columns,
    so neighbours take equally long and read it together. The further chunks of long segments are
    the values of another level.
    """
    counts = np.bincount(keys, minlength=size)
    width = min(int(counts.max()), 2 * covering(len(keys), size), _MAX_SEGMENT)
    further = np.maximum(-(-counts // width) - 1, 0)
    number, row = np.divmod(np.arange(len(keys)) - (np.cumsum(counts) - counts)[keys], width)
    chunk = np.where(number, size + (np.cumsum(further) - further)[keys] + number - 1, keys)
    table = np.zeros((width, size + int(further.sum())), np.int64)
    table[row, chunk] = places
    axes = axes_of(table.shape)
    entries = build.gather(values, (tabulate(table, axes),), table.shape)
    lengths = tabulate(np.bincount(chunk, minlength=table.shape[1]), axes[1:])
    sums = build.total(only_below(axes[0].index, lengths, entries), [0])
    if not further.any():
        return sums
    sums, long, (axis,) = buffered(sums), further[further > 0], axes_of((size,))
    owners = np.repeat(np.arange(len(long)), long)
    rest = buffered(_segment_sums(sums, size + np.arange(len(owners)), owners, len(long)))
    slot = tabulate(np.where(further, np.cumsum(further > 0) - 1, len(long)), [axis])
    theirs = build.gather(rest, (clamp(slot, len(long)),), (size,))
    theirs = only_below(slot, Index(len(long), ()), theirs)
    return build.add_all([layout.block(sums, [0], (size,)), theirs])


class GpuPlanner(Planner):
    def _by_accumulation(self, node: Reduction) -> Node | None:
        """Work-items keep a few totals in registers. More totals are summed in chunks."""
        source, depth = node.source, node.source.size // node.size
        estimate = self.estimates[source]
        if len(short_axes(node.shape)) == node.ndim:
            is_long = depth * (estimate.cost + 1) > _MAX_GROUP_TOTAL
            return super()._by_accumulation(node) if is_long else None
        # Where each element has a load of its own, many work-items share each fold anyway.
        is_streamed = 2 * estimate.source_size > source.size
        work = depth * (1 if is_streamed else int(estimate.cost) + 1)
        chunks = min(_busy(self.target) // node.size, work // _MIN_CHUNK_WORK, _MAX_CHUNKS)
        if work <= _MAX_UNCUT or (chunks := min(chunks, depth // _MIN_CHUNK_LENGTH)) < 2:
            return None
        axis = max(node.axes, key=source.shape.__getitem__)
        step = _chunk_length(source.shape[axis], max(chunks, _MIN_CHUNKS))
        chunks, tail = divmod(source.shape[axis], step)
        cut = resplit(source, axis, (chunks, step), lambda chunk, k: chunk * step + k)
        cut = layout.transpose(cut, [axis, *[k for k in range(cut.ndim) if k != axis]])
        partial = build.reduce(node.combine, cut, [k + 1 for k in node.axes])
        if isinstance(partial, Reduction):
            self[partial] = partial
        total = build.reduce(node.combine, materialised(partial), [0])
        if not tail:
            return total
        rest = resplit(source, axis, (tail,), lambda k: k + chunks * step)
        return build.apply(node.combine, total, build.reduce(node.combine, rest, node.axes))

    def collided(self, parts: Terms, size: int) -> Node:
        """Collisions that are known now are sorted; others are left to run time."""
        static = [term for term in parts if term.is_static]
        atoms = {atom for term in static for atom in term.index[0].compounds}
        listed = sum(atom.source.size for atom in atoms if isinstance(atom, Lookup))
        # The sorted table must not dwarf both the result and the tables that there are already.
        if not static or terms.entries(static) > max(64 * size, 8 * listed, 2**20):
            return self._unsorted(parts, size)
        keys = np.concatenate([positions(term, (size,)) for term in static])
        order = np.argsort(keys, kind="stable")
        sums = _segment_sums(buffered(*[term.value for term in static]), order, keys[order], size)
        rest = [term for term in parts if not term.is_static]
        return build.add_all([sums, self._unsorted(rest, size)]) if rest else sums

    def _unsorted(self, parts: Terms, size: int) -> Node:
        """Rows of their own leave most work-items idle, unless there are few places."""
        entries = terms.entries(parts)
        is_spread = self.target.parallel_work <= entries < _MIN_ROW_HITS * size
        if is_spread and self.target.has_atomics and parts[0].value.dtype.kind != "b":
            return atomic_sums(parts, size)
        return super().collided(parts, size)


def _is_product(node: Node) -> bool:
    if not isinstance(node, Reduction) or node.source.size < MIN_SHARED_FOLD * node.size:
        return False
    factors = node.source.operands if node.source.function is fn.multiply else ()
    return bool(factors) and all(len([*build.varying(x)]) < x.ndim for x in factors)


class GpuFusion(Fusion):
    def _pieces(self, node: Node) -> list[Piece]:
        """A short batch of products is not unrolled, which leaves the registers to each tile."""
        pieces = super()._pieces(node)
        is_batch = len(pieces) > 1 and node.ndim > 2 and len(pieces[0].domain) > 1
        if not is_batch or not self._holds_product(node):
            return pieces
        point = identity(node.shape)
        return [Piece(node, node.shape, point, self._flat(node, point))]

    def _holds_product(self, root: Node) -> bool:
        def operands(node: Node) -> list[Node]:
            is_pointwise = isinstance(node, Map | Sum | Gather)
            return [self.planner[x] for x in node.operands if is_pointwise and x.size == root.size]

        return any(_is_product(x) for x in postorder([root], operands))

    def _read(self, group: Group, read: Read) -> None:
        """There are no loops over the domain to move a value out of."""
        own = axes_of(group.domain or ())
        folds = [axis for axis in enclosing(read.point, read.scope) if axis not in own]
        self.uses[self.planner[read.node]][group, read.point] = (*own, *folds)

    def _is_worth_storing(self, node: Node, uses: Uses) -> bool:
        """A sum inside another's fold gets a kernel of its own, if that one has too few points."""
        if isinstance(node, Reduction) and node.size * MIN_SHARED_FOLD <= node.source.size:
            domains = [(group.domain or (), scope) for (group, _), scope in uses.items()]
            few = _busy(self.target) // MIN_SHARED_FOLD
            is_starved = any(len(s) > len(d) and math.prod(d) < few for d, s in domains)
            if is_starved and not costs.is_too_large(node, self.room_bytes):
                return True
        return super()._is_worth_storing(node, uses)

    def _evaluations(self, node: Node, uses: Uses) -> int:
        """Tiles share a value that is inside a fold and the same along an axis of the domain."""
        total, is_cheap = 0, self.planner.estimates[node].cost <= _MAX_STAGED_COST
        for (group, point), scope in uses.items():
            own = axes_of(group.domain or ())
            alike = math.prod(axis.extent for axis in set(own[-2:]) - axes_read(point))
            is_staged = len(scope) > len(own) and is_cheap
            points = math.prod(axis.extent for axis in scope)
            total += points // min(alike, _TILE_REUSE) if is_staged else points
        return total
