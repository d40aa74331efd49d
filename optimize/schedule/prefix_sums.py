"""Running sums as ordinary kernels, for a target that has no library for them."""

from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions.index import (
    clamp,
    covering,
    identity,
    ravel,
)
from derivant.optimize.schedule.reshaping import buffered, materialised, only_below, resplit

_SCAN_BLOCK = 16


def _blocked_sum(x: Node, axis: int, is_exclusive: bool = False) -> Node:
    """Each block's own running sum, staged in local memory, plus the total of those before it."""
    length = x.shape[axis]
    block = min(length, _SCAN_BLOCK)
    count = covering(length, block)
    blocks = resplit(x, axis, (count, block), lambda b, k: clamp(b * block + k, length))
    pairs = resplit(blocks, axis + 1, (block, block), lambda _, k: k)
    i, k = identity(pairs.shape)[axis + 1 : axis + 3]
    sums = build.total(only_below(k, i + (not is_exclusive), pairs), [axis + 2])
    if count > 1:
        before = _blocked_sum(
            materialised(build.total(blocks, [axis + 1])), axis, is_exclusive=True
        )
        sums = build.add_all([sums, resplit(before, axis, (count, block), lambda b, _: b)])
    point = identity(x.shape)
    place = (*point[:axis], point[axis] // block, point[axis] % block, *point[axis + 1 :])
    return build.gather(buffered(sums), (ravel(place, sums.shape),), x.shape)


def running_sum(x: Node, axis: int, from_end: bool) -> Node:
    def turned(y: Node) -> Node:
        length = y.shape[axis]
        return resplit(y, axis, (length,), lambda i: i * -1 + (length - 1)) if from_end else y

    return turned(_blocked_sum(turned(x), axis))
