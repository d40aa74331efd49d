"""Turning a recurrence that a Python loop unrolled back into a loop.

One operation that recurs along the longest path cuts the graph into passes. Nodes that do the same
in different passes have one role, which the loop's step computes once. Whatever does not lie on the
recurrence stays outside the loop, where `rerolling` makes array operations of it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from derivant.computations import build, layout
from derivant.computations.loops import Loop
from derivant.computations.nodes import (
    Call,
    Constant,
    Gather,
    Map,
    Node,
    Part,
    Reduction,
    Scan,
    Sum,
    Tag,
    attributed,
    visiting,
    walk,
)
from derivant.expressions import functions as fn
from derivant.expressions.index import fixed, identity

# A shorter recurrence compiles about as quickly unrolled.
_MIN_PASSES, _MIN_NODES = 12, 150
# Passes may differ, as long as the step does at most this many times their average work.
_MAX_WASTE = 3
# How many ways to cut a graph into passes are compared.
_MAX_CUTS = 4
# An array of up to this many entries is compiled entry by entry.
_MAX_UNROLLED = 81
# Up to this many entries of a derivative are allowed for each node, as in a small Hessian.
_ENTRIES_PER_NODE = 128


class Earlier(NamedTuple):
    """The value that a role had `lag` passes ago; in this pass, if that is 0."""

    role: int
    lag: int


def weight(nodes: Collection[Node], growth: int) -> int:
    """Their number, in which a small array counts by the entries that its derivative unrolls to."""
    if growth < 2:
        return len(nodes)
    sizes = [x.size for x in nodes if x.size <= _MAX_UNROLLED and isinstance(x, Map | Reduction)]
    return len(nodes) + sum(sizes) * growth // _ENTRIES_PER_NODE


def _operation(node: Node) -> Hashable:
    return type(node), node.shape, node.line, node.fields[1:]


def _may_raise(node: Node) -> bool:
    """Whether it cannot be computed on arbitrary values, in a pass that lacks it."""
    return isinstance(node, Call) or node.function is fn.wrap_index


def _cuts(order: Sequence[Node], uses: Counter[Node]) -> Iterator[set[Node]]:
    """Sets of like nodes that recur along the longest path, of which one may start each pass."""
    depths: dict[Node, int] = {}
    for node in order:
        # A running total that nothing else reads is a sum, which needs no loop.
        adds = isinstance(node, Sum) or node.function in (fn.add, fn.subtract)
        depth = max([depths.get(x, 0) for x in node.operands], default=0)
        depths[node] = 0 if node.is_static else depth + (not adds or uses[node] > 1)
    node, path = max(order, key=depths.__getitem__), []
    if depths[node] < _MIN_PASSES:
        return
    while depths.get(node) and node.operands and not isinstance(node, Tag):
        step = max(node.operands, key=lambda x: depths.get(x, 0))
        path += [node] * (depths[node] > depths.get(step, 0))
        node = step
    numbers: dict[Hashable, int] = {}

    def is_datum(x: Node) -> bool:
        """Whether it is one pass's own number, or its part of an array that all passes read."""
        is_part = isinstance(x, Gather) and uses[x.source] >= _MIN_PASSES
        return uses[x] < _MIN_PASSES and (is_part or isinstance(x, Constant))

    kinds = {
        x: numbers.setdefault(x.shape if is_datum(x) else _operation(x), len(numbers))
        for x in order
    }
    # With its operands' kinds, an operation seldom comes twice in a pass.
    kinds = {x: hash((kinds[x], *[kinds.get(y, -1) for y in x.operands])) for x in order}
    by_count = {n: kind for kind, n in Counter(map(kinds.get, path)).items() if n >= _MIN_PASSES}
    distinct: list[int] = []
    for count in sorted(by_count, reverse=True):
        distinct += [count] * (not distinct or count < distinct[-1] - 2)
    for count in distinct[-_MAX_CUTS:]:
        yield {node for node in order if kinds[node] == by_count[count]}


class _Passes:
    """The nodes on the recurrence through `marks`. `members[role][time]` is one of them."""

    def __init__(self, order: Sequence[Node], uses: Counter[Node], marks: set[Node]) -> None:
        levels: dict[Node, int] = {}
        for node in order:
            level = max([levels.get(x, 0) for x in node.operands], default=0) + (node in marks)
            if level and not isinstance(node, Tag):
                levels[node] = level
        last = max(levels.values())
        between = set(walk([x for x in marks if levels[x] == last], lambda x: x not in levels))
        levels = {x: level for x, level in levels.items() if x in between and level < last}
        passes: list[dict[int, Node]] = [{} for _ in range(last - 1)]
        numbers: dict[Hashable, int] = {}
        roles: dict[Node, int] = {}
        seen: Counter[Hashable] = Counter()
        for node, level in levels.items():
            # Of the operands from outside the pass, only those that all passes share count.
            shared = [x if 2 * uses[x] > last and x not in levels else None for x in node.operands]
            own = [roles[x] if levels.get(x) == level else None for x in node.operands]
            key = _operation(node), *shared, *own, *[(x.shape, x.dtype) for x in node.operands]
            seen[level, key] += 1
            roles[node] = numbers.setdefault((key, seen[level, key]), len(numbers))
            passes[level - 1][roles[node]] = node
        passes = _trimmed(passes)
        self.count = len(passes)
        self.places = {x: (role, t) for t, nodes in enumerate(passes) for role, x in nodes.items()}
        self.members: dict[int, dict[int, Node]] = defaultdict(dict)
        for node, (role, time) in self.places.items():
            self.members[role][time] = node

    def sources(self, role: int, k: int) -> dict[int, Earlier | Node]:
        """Where operand k of a role comes from, in each pass that has it."""
        found: dict[int, Earlier | Node] = {}
        for time, node in self.members[role].items():
            place = self.places.get(node.operands[k])
            found[time] = Earlier(place[0], time - place[1]) if place else node.operands[k]
        return found

    def size(self, growth: int) -> float:
        """About how many nodes the step has; infinite if it would be no gain, or not be safe."""
        size, lags = len(self.members), dict[int, int]()
        if self.count < _MIN_PASSES or weight(self.places, growth) < _MIN_NODES:
            return np.inf
        for role, members in self.members.items():
            model = next(iter(members.values()))
            if isinstance(model, Scan | Part) or (_may_raise(model) and len(members) < self.count):
                return np.inf
            for k in range(len(model.operands)):
                earlier = {x for x in self.sources(role, k).values() if isinstance(x, Earlier)}
                size += max(len(earlier) - 1, 0)
                lags |= {x.role: max(x.lag, lags.get(x.role, 0)) for x in earlier}
        size += sum(max(lag - 1, 0) for lag in lags.values())
        return size if size * self.count <= _MAX_WASTE * len(self.places) else np.inf


def _trimmed(passes: list[dict[int, Node]]) -> list[dict[int, Node]]:
    """Without the first and last passes that are unlike the rest, as constant starts make them."""
    counts = Counter([role for own in passes for role in own])
    needed = {
        role for own in passes[len(passes) // 2 :][:1] for role in own if _may_raise(own[role])
    }
    usual = [
        time
        for time, own in enumerate(passes)
        if needed <= own.keys() and all([counts[role] > 2 for role in own])
    ]
    return passes[usual[0] : usual[-1] + 1] if usual else []


class _Rolled:
    """The loop for some passes. It is right however they differ: a table picks each operand."""

    def __init__(self, passes: _Passes) -> None:
        self.passes, self.loop = passes, Loop(passes.count, False)
        self.values: dict[int, Node] = {}
        self.carries: dict[Earlier, Node] = {}
        self.started: dict[Earlier, Node] = {}
        # Roles are numbered operands first.
        roles = sorted(passes.members)
        for model, role in zip(visiting(map(self._model, roles)), roles):
            operands = [self._operand(role, k) for k in range(len(model.operands))]
            self.values[role] = build.rebuild(model, operands)

    def _model(self, role: int) -> Node:
        return next(iter(self.passes.members[role].values()))

    def _value(self, source: Earlier) -> Node:
        if not source.lag:
            return self.values[source.role]
        model = self._model(source.role)
        for lag in range(1, source.lag + 1):
            if (step := Earlier(source.role, lag)) not in self.carries:
                self.carries[step] = self.loop.carry(build.full(model.shape, 1, model.dtype))
        return self.carries[source]

    def _operand(self, role: int, k: int) -> Node:
        sources = self.passes.sources(role, k)
        earlier = Counter([x for x in sources.values() if isinstance(x, Earlier)])
        for usual, _ in earlier.most_common(1):
            # What the first passes read from before the loop is where the carries start.
            for time in range(usual.lag):
                start, slot = sources.get(time), Earlier(usual.role, usual.lag - time)
                if isinstance(start, Node) and self.started.setdefault(slot, start) is start:
                    sources[time] = usual
        options = {x: self._value(x) for x in earlier}
        outside = {time: x for time, x in sources.items() if isinstance(x, Node)}
        result = self._row(outside) if outside else options.pop(next(iter(options)))
        for source, value in options.items():
            is_chosen = [sources.get(time) == source for time in range(self.passes.count)]
            chosen = self.loop.row(build.constant(np.array(is_chosen)))
            result = build.apply(fn.where, chosen, value, result)
        return result

    def _row(self, given: dict[int, Node]) -> Node:
        first = next(iter(given.values()))
        nodes = [given.get(time, first) for time in range(self.passes.count)]
        if len(set(nodes)) == 1:
            return first
        if len(arrays := [x.array for x in nodes if isinstance(x, Constant)]) == len(nodes):
            return self.loop.row(build.constant(np.array(arrays)))
        return self.loop.row(layout.stack(nodes, 0))

    def results(self, wanted: Sequence[Node]) -> dict[Node, Node]:
        """Nodes of the passes, as results of the loop."""
        count, places = self.passes.count, self.passes.places
        # A role that is read only near the end needs no history.
        kept = list(dict.fromkeys(places[x][0] for x in wanted if places[x][1] < count - 2))
        late = [x for x in wanted if places[x][0] not in kept]
        finals = [self._value(Earlier(places[x][0], count - places[x][1])) for x in late]
        for (role, lag), carry in self.carries.items():
            self.loop.updates[carry] = self._value(Earlier(role, lag - 1))
            self.loop.starts[carry] = self.started.get(Earlier(role, lag), self.loop.starts[carry])
        closed = self.loop.close(finals, [self.values[role] for role in kept])
        found, stacks = dict(zip(late, closed)), dict(zip(kept, closed[len(late) :]))
        for x in visiting([x for x in wanted if x not in found]):
            role, time = places[x]
            found[x] = build.gather(stacks[role], (fixed(time), *identity(x.shape)), x.shape)
        return found


def with_one_loop(roots: Sequence[Node], order: Sequence[Node], growth: int) -> list[Node] | None:
    """Equal nodes with a loop for the longest recurrence in their graph `order`, if any."""
    uses = Counter([x for node in order for x in node.operands])
    candidates = [_Passes(order, uses, marks) for marks in _cuts(order, uses)]
    sized = [(passes.size(growth), passes) for passes in candidates]
    # The build grows with the step, and a call with the step times the passes.
    size, passes = min(sized, key=lambda x: x[0] ** 2 * (x[1].count or 1), default=(np.inf, None))
    if passes is None or size == np.inf:
        return None
    readers = [node for node in order if node not in passes.places and not isinstance(node, Tag)]
    read = dict.fromkeys([*[x for node in readers for x in node.operands], *roots])
    with attributed(next(iter(passes.places)).line):
        results = _Rolled(passes).results([x for x in read if x in passes.places])
    return build.rewrite(roots, replaced=results | {x: x for x in order if isinstance(x, Tag)})
