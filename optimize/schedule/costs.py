"""The cost model. Its unit is one simple operation on one element."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from derivant.computations.nodes import Gather, Map, Node, Reduction, Scatter, Sum, Tag, walk
from derivant.expressions import scalar
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import Axis, Shape, axes_of, covering, fixed, strides_of
from derivant.expressions.scalar import Apply, Fold, Load, Scalar
from derivant.optimize.schedule.kernel import Buffer, Store
from derivant.optimize.schedule.target import Target

_TABLE_COST = 6
_MAX_COST = 10_000
# How many times an element may be computed, on average.
MAX_REPETITION = 1.125
# No task adds up more points than this in one running sum.
_MAX_POINTS_PER_TASK = 2**15
_MAX_TASKS = 2**12


@cache
def _expanded_cost(function: ScalarFunction, operands: tuple) -> int:
    values = [
        Load(Buffer(1, dtype, k), fixed(0)) if number is None else Scalar.literal(number, dtype)
        for k, (dtype, number) in enumerate(operands)
    ]
    result = Scalar.apply(function, *values, dtype=np.dtype(float) if not function.c else None)
    return sum(x.function.cost for x in scalar.walk([result]) if isinstance(x, Apply))


def _map_cost(node: Map) -> int:
    if node.function.expand is None:
        return node.function.cost
    # Only small numbers change an expansion, and only they are cached.
    numbers = [
        x.number if x.number is not None and x.number * 2 in range(-32, 33) else None
        for x in node.operands
    ]
    return _expanded_cost(node.function, tuple(zip([x.dtype for x in node.operands], numbers)))


class Estimate(NamedTuple):
    """What is known of one element of a node before anything is stored."""

    # All the work behind it, and the part of it that recomputing the element would repeat.
    work: float
    cost: float
    # The size of the largest array under it, and that array's stride along each of its axes.
    source_size: int
    strides: Shape


class Estimates(dict[Node, Estimate]):
    def __missing__(self, root: Node) -> Estimate:
        for node in walk([root], self.__contains__):
            if node not in self:
                work, cost, size, strides = self._estimate(node)
                self[node] = Estimate(min(work, _MAX_COST), min(cost, _MAX_COST), size, strides)
        return self[root]

    def _estimate(self, node: Node) -> Estimate:
        layout = node.size, strides_of(node.shape)
        if not node.size or not isinstance(node, Map | Sum | Tag | Gather | Scatter | Reduction):
            return Estimate(node.number is None, node.number is None, *layout)
        operands = dict.fromkeys(node.operands)
        parts = [self[operand] for operand in operands]
        # A broadcast operand is computed outside the loops, and a long sum is stored if shared.
        shares = [
            x.size / node.size if x.size < node.size or isinstance(node, Reduction | Scatter) else 1
            for x in operands
        ]
        own = _map_cost(node) if isinstance(node, Map) else len(parts) - 1
        work = own + sum(share * part.work for share, part in zip(shares, parts))
        cost = own + sum(
            share * (1 if isinstance(x, Reduction) and x.source.size > 8 * x.size else part.cost)
            for x, share, part in zip(operands, shares, parts)
        )
        if isinstance(node, Gather):
            flat = sum((i * step for i, step in zip(node.index, parts[0].strides)), fixed(0))
            steps = [flat.stride(axis) for axis in axes_of(node.shape)]
            strides = tuple(parts[0].source_size if k is None else abs(k) for k in steps)
            load = _TABLE_COST if None in steps else 0.5
            return Estimate(work + load, cost + load, min(parts[0].source_size, node.size), strides)
        if isinstance(node, Scatter | Reduction):
            layout = min(node.size, parts[0].source_size), layout[1]
        if isinstance(node, Map | Sum | Tag):
            layout = max(parts, key=lambda part: (len(part.strides), part.source_size))[2:]
        return Estimate(work, cost, *layout)

    def memory_order(self, node: Node) -> list[int]:
        """The node's axes, from the slowest in memory to the fastest."""
        strides = self[node].strides
        return sorted(range(node.ndim), key=lambda k: -strides[k])


def is_too_large(node: Node, room_bytes: float) -> bool:
    """Whether storing it would take far more memory than the program needs anyway."""
    return node.size * node.dtype.itemsize > room_bytes


def storing_pays(
    node: Node, cost: float, evaluations: int, too_large: bool, target: Target
) -> bool:
    """Whether to compute a node once and load it, rather than evaluate it that many times."""
    if too_large:
        repeats = evaluations / node.size
        return (repeats >= 12 and cost > 2) or (repeats >= 8 and cost > 12 and node.size <= 2**24)
    size = node.size * node.dtype.itemsize
    writing = 3 if size <= target.near_bytes else 12 if size <= target.cached_bytes else 30
    return (evaluations - node.size) * cost > 32 + node.size * writing + evaluations


def operations(domain: Shape, stores: Iterable[Store]) -> int:
    """The work of a kernel, with each value computed in the outermost loop that can."""
    stores = list(stores)
    trips: dict[Axis, int] = {}
    points = 1
    for axis in axes_of(domain):
        trips[axis] = points = points * axis.extent
    total = points * len(stores)
    for value in scalar.walk(store.value for store in stores)[::-1]:
        repeats = max([trips.get(axis, 1) for axis in value.axes], default=1)
        if isinstance(value, Fold):
            trips[value.axis] = max(trips.get(value.axis, 1), repeats * value.axis.extent)
            total += repeats * value.axis.extent
        elif isinstance(value, Apply):
            total += repeats * value.function.cost
        elif isinstance(value, Load):
            total += repeats * (1 if value.index.is_affine else _TABLE_COST)
    return total


def task_count(domain: Shape, work: float, target: Target) -> int:
    """How many tasks to cut a kernel into: a few for each core, so that none waits long."""
    if not domain:
        return 1
    points = math.prod(domain)
    if target.is_gpu and work >= target.parallel_work:
        return min(covering(points, 8), max(16 * target.cores, points // (16 * target.group_size)))
    wanted = 4 * target.cores if work >= target.parallel_work else 1
    wanted = max(wanted, min(points // _MAX_POINTS_PER_TASK, _MAX_TASKS))
    # A task keeps enough of the first axis to fill vectors along it, if that axis is long.
    rows = 4 * target.lanes if len(domain) == 1 or domain[0] >= 16 * target.lanes else 1
    tasks = max(1, min(wanted, domain[0] // rows))
    return tasks - tasks % target.cores if tasks > target.cores else tasks
