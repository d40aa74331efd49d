"""Deciding what is stored, and which kernel computes it.

The graph is walked from its results. When a node's turn comes, every element that some kernel reads
of it is known, so it is known how often it would be recomputed if it were not stored.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from derivant.computations.limits import admit
from derivant.computations.nodes import Constant, Coordinate, Gather, Node, Variable
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import (
    Compound,
    Index,
    IndexMap,
    Lookup,
    Quotient,
    Shape,
    axes_of,
    identity,
    lookup,
    ravel,
)
from derivant.expressions.scalar import Scalar, load
from derivant.optimize.planes import planar_order
from derivant.optimize.schedule import costs
from derivant.optimize.schedule.assembly import (
    Assembly,
    Partials,
    PartialTiles,
    Piece,
    Tiles,
    aligned,
    pieces_of,
)
from derivant.optimize.schedule.cpu.interior import find_interior
from derivant.optimize.schedule.elements import (
    Element,
    Read,
    Scope,
    element,
    enclosing,
    live_formulas,
)
from derivant.optimize.schedule.groups import Group, Groups, onward
from derivant.optimize.schedule.kernel import Buffer, Kernel, Location, Store, task_axis
from derivant.optimize.schedule.planning import Planner

Uses = dict[tuple[Group, IndexMap], Scope]

# Below this many evaluations, a division in an index costs less than a buffer.
_FEW_EVALUATIONS = 2**10
# Choosing among pieces loads lane by lane, which only a loop too short for vectors can afford.
_FEW_CHOICES = 16


class Fusion:
    def __init__(
        self,
        planner: Planner,
        allocate: Callable[[int, np.dtype], Buffer],
        places: dict[Node, Location],
        room_bytes: float,
    ) -> None:
        """An intermediate larger than `room_bytes` is stored only if recomputing is far worse."""
        self.planner, self.target, self.allocate = planner, planner.target, allocate
        self.groups, self.places = Groups(), places
        self.room_bytes = max(room_bytes, self.target.near_bytes)
        self.uses: dict[Node, Uses] = defaultdict(dict)
        # The groups that need a node in memory, to look things up in it or hand it to a library.
        self.demands: dict[Node, list[Group]] = defaultdict(list)
        # For nodes that are not stored in C order: their axes, from the slowest to the fastest.
        self.orders: dict[Node, list[int]] = {}
        self.elements: list[tuple[Node, Group, IndexMap, Element]] = []
        self.values: dict[tuple[Node, Group, IndexMap], Scalar] = {}

    def demand(self, node: Node, group: Group) -> None:
        self.demands[self.planner[node]].append(group)

    def place(self, node: Node) -> Location:
        """Where the node is stored."""
        node = self.planner[node]
        if node not in self.places:
            admit(node.size, node.dtype.itemsize, "An intermediate array", node)
            is_constant = isinstance(node, Constant)
            memory = node.fields[1] if is_constant else self.allocate(node.size, node.dtype)
            self.places[node] = Location(memory)
        return self.places[node]

    def readers(self, node: Node) -> list[Group]:
        return [*self.demands.pop(node, ()), *{group: None for group, _ in self.uses.pop(node, ())}]

    def visit(self, node: Node) -> None:
        """Inline the node into the kernels that read it, or give it stores of its own."""
        uses = self.uses.pop(node, {})
        if isinstance(node, Variable | Constant) or not node.size:
            return
        if node in self.places or node in self.demands or self._is_worth_storing(node, uses):
            self._store(node, uses)
        else:
            for (group, point), scope in uses.items():
                self._inline(node, group, point, scope)

    def _is_worth_storing(self, node: Node, uses: Uses) -> bool:
        if not uses or isinstance(node, Gather | Coordinate):
            return False
        evaluations = self._evaluations(node, uses)
        if isinstance(node, Partials):
            return True
        # What one kernel reads at several offsets is a stencil, whatever its size.
        offsets = max(Counter(group for group, _ in uses).values()) if len(uses) > 2 else 1
        is_stencil = offsets > 2 and evaluations > 2.5 * node.size * len({g for g, _ in uses})
        too_large = costs.is_too_large(node, self.room_bytes) and not is_stencil
        if isinstance(node, Assembly):
            if not node.formulas:
                return True
            if not too_large and not all(_reads_simply(node, *use) for use in _points(uses)):
                return True
        if not too_large and any([group.is_full for group, _ in uses]):
            return True
        if evaluations <= node.size * costs.MAX_REPETITION:
            return False
        cost = self._cost(node)
        return costs.storing_pays(node, cost, evaluations, too_large, self.target)

    def _evaluations(self, node: Node, uses: Uses) -> int:
        return sum([math.prod([axis.extent for axis in scope]) for scope in uses.values()])

    def _cost(self, node: Node) -> float:
        estimates = self.planner.estimates
        if isinstance(node, Assembly):
            return 1 + max(estimates[term.value].cost for term in node.formulas)
        return estimates[node].cost

    def _inline(self, node: Node, group: Group, point: IndexMap, scope: Scope) -> None:
        found = element(node, point, scope, self.planner)
        self.elements.append((node, group, point, found))
        if isinstance(node, Gather | Coordinate):
            for source in node.operands[isinstance(node, Gather) :]:
                self.demand(source, group)
        else:
            group.statements += max(1, len(found.reads) - 1)
        group.nodes[self.planner.originals.get(node, node)] = None
        for read in found.reads:
            self._read(group, read)

    def _read(self, group: Group, read: Read) -> None:
        self.uses[self.planner[read.node]][group, read.point] = enclosing(read.point, read.scope)

    def _write(
        self, group: Group, place: Location, piece: Piece, combine: ScalarFunction | None = None
    ) -> None:
        group.writes.append((place, piece, combine))
        group.statements += 1
        for source in piece.target.sources:
            self.demand(source, group)

    def _store(self, node: Node, uses: Uses) -> None:
        is_free = node not in self.places and node not in self.demands
        if is_free and _suits_planes(node, uses):
            self.orders[node] = planar_order(node.shape)
        place, demands = self.place(node), self.demands.pop(node, [])
        readers = [*demands, *{group: None for group, _ in uses}]
        if isinstance(node, Partials):
            is_alone = isinstance(node, PartialTiles)
            group = self._join(node.pieces[0].domain, readers, node.shape[0], is_alone)
            group.tasks, group.private[place.memory] = node.shape[0], node.combine
            row = Location(place.memory, task_axis(node.shape[0]).index * node.shape[1])
            for piece in node.pieces:
                self._write_piece(group, row, piece, node.combine)
        elif isinstance(node, Assembly):
            self._store_layers(node, place, readers)
        else:
            pieces = self._pieces(node)
            points = {piece.point for piece in pieces}
            # A kernel that reads only what it would itself store can do both.
            apart = {group for group, point in uses if point not in points}.union(demands)

            def followers(own: Group) -> int:
                return onward(group for group in readers if group is not own or group in apart)

            group = self.groups.find(pieces[0].domain, None, followers)
            self.groups.precede(group, followers(group))
            for piece in pieces:
                self._write(group, place, piece)
                self._inline(node, group, piece.point, axes_of(piece.domain))

    def _pieces(self, node: Node) -> list[Piece]:
        return pieces_of(node, self._flat(node, identity(node.shape)))

    def _flat(self, node: Node, point: IndexMap) -> Index:
        order = self.orders.get(node, range(node.ndim))
        return ravel([point[k] for k in order], tuple([node.shape[k] for k in order]))

    def _join(
        self, domain: Shape, readers: Sequence[Group], tasks: int | None = None, alone: bool = False
    ) -> Group:
        followers = onward(readers)
        group = (
            self.groups.new(domain)
            if alone
            else self.groups.find(domain, tasks, lambda _: followers)
        )
        self.groups.precede(group, followers)
        group.is_closed = alone
        return group

    def _write_piece(
        self, group: Group, place: Location, piece: Piece, combine: ScalarFunction | None
    ) -> None:
        self._write(group, place, piece, combine)
        self._read(group, Read(piece.value, piece.point, axes_of(piece.domain)))

    def _store_layers(self, node: Assembly, place: Location, readers: list[Group]) -> None:
        layers = node.layers
        if node in self.orders:
            stored = [
                x for t in node.formulas for x in pieces_of(t.value, self._flat(node, t.index))
            ]
            layers = [layers[0], (stored, None)]
        for pieces, combine in layers[::-1]:
            groups: dict[Group, None] = {}
            is_alone = pieces and isinstance(node, Tiles)
            own = self._join(pieces[0].domain, readers, alone=True) if is_alone else None
            for piece in pieces if combine or self.target.is_gpu else aligned(pieces):
                group = own or self._join(piece.domain, readers)
                groups[group] = group.nodes[self.planner.originals.get(node, node)] = None
                self._write_piece(group, place, piece, combine)
            readers = readers + list(groups)

    def _resolve(self, index: Index) -> Index:
        def change(atom: Compound, inner: Index) -> Index:
            if isinstance(atom, Lookup) and isinstance(atom.source, Node):
                memory, start = self.place(atom.source)
                return lookup(memory, start + inner, atom.extent)
            return atom.of(inner)

        return index.rewrite(change) if index.sources else index

    def _value(self, node: Node, group: Group, point: IndexMap) -> Scalar:
        node = self.planner[node]
        if (value := self.values.get((node, group, point))) is not None:
            return value
        memory, start = self.place(node)
        return load(memory, self._resolve(start + self._flat(node, point)))

    def compute_values(self) -> None:
        """Build the scalar expressions, once every node has been visited."""
        for node, group, point, found in reversed(self.elements):
            reads = [self._value(read.node, group, read.point) for read in found.reads]
            self.values[node, group, point] = found.combine(reads, self._resolve)

    def kernel(self, group: Group) -> Kernel:
        assert group.domain is not None
        stores = []
        for (buffer, start), piece, combine in group.writes:
            assert isinstance(buffer, Buffer)
            value = self._value(piece.value, group, piece.point)
            index, *within = [self._resolve(start + i) for i in (piece.target, *piece.within)]
            stores.append(Store(buffer, index, value, combine, tuple(within)))
        work = costs.operations(group.domain, stores)
        tasks = group.tasks or costs.task_count(group.domain, work, self.target)
        interior = None if self.target.is_gpu else find_interior(group.domain, stores)
        return Kernel(group.domain, stores, tasks, group.private, interior, work, [*group.nodes])


def _suits_planes(node: Node, uses: Uses) -> bool:
    """Whether to store a plane for each place on its short axes, which vectors can then load.

    A read through a table is better served by short rows, each in one cache line.
    """
    is_movable = node.formulas if isinstance(node, Assembly) else not isinstance(node, Partials)
    if not is_movable or planar_order(node.shape) == sorted(range(node.ndim)):
        return False
    return all(not isinstance(x, Lookup) for _, point in uses for i in point for x in i.compounds)


def _points(uses: Uses) -> list[tuple[IndexMap, int]]:
    return [(point, math.prod(axis.extent for axis in scope)) for (_, point), scope in uses.items()]


def _reads_simply(node: Assembly, point: IndexMap, evaluations: int) -> bool:
    """Whether reading through the formulas costs about what a load does."""
    live = live_formulas(node, point)
    sizes = sorted(term.value.size for term, _ in live)
    if evaluations <= _FEW_EVALUATIONS and (len(live) < 2 or evaluations < _FEW_CHOICES):
        return len(live) <= 3
    known = {atom for entry in point for atom in entry.compounds}
    for term, system in live:
        index = ravel(system.unknowns, term.domain) if not term.value.operands else None
        for entry in [index] if index else system.unknowns:
            if any(isinstance(a, Quotient) and a not in known for a in entry.compounds):
                return False
    return sum(sizes[:-1]) * 8 <= node.size
