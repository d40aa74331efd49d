"""Which loops of a nest run in SIMD lanes."""

from collections.abc import Sequence

from derivant.expressions import functions as fn
from derivant.expressions.index import Axis, Index, covering
from derivant.expressions.scalar import Apply, Indexed, IsZero, Load, Scalar, walk
from derivant.optimize.schedule.kernel import Kernel, Store
from derivant.optimize.schedule.nests import Block, Loop

# A task keeps a vector for each element of a private row up to this long.
_MAX_LANE_ROW = 1024
# Lanes along an outer loop stride through memory in the inner ones.
_OUTER_PENALTY = 1.2
_MIN_TILE_SUMS = 8
_STALL_COST = 20
# A loop of up to so many values is paired if it holds a function that costs this much.
_MAX_PAIRED, _SLOW_COST = 150, 10


def lane_bytes(stores: Sequence[Store]) -> int:
    """4 if only running sums are wider than that, so that twice the lanes fit; else 8."""
    values = [x for x in walk(store.value for store in stores) if x.axes]
    operands = [
        y for x in values if isinstance(x, Apply) and x.function is not fn.cast for y in x.operands
    ]
    leaves = [x for x in values if isinstance(x, Indexed)]
    is_wide = any(x.dtype.itemsize > 4 or isinstance(x, IsZero) for x in operands + leaves)
    return 8 if is_wide or not values else 4


def keeps_lanes(kernel: Kernel, store: Store) -> bool:
    """Whether a task can keep the store's row in vectors, and combine the lanes at its end."""
    return store.buffer in kernel.private and store.buffer.size // kernel.tasks <= _MAX_LANE_ROW


def _access_cost(index: Index, lane: Axis | None, lanes: int) -> float:
    each = 1 + len(index.compounds)
    stride = index.stride(lane) if lane else 0
    return each if stride == 0 else 1.5 if stride == 1 else lanes * (each + 0.5)


def _stalls(loop: Loop, lanes: int) -> int:
    """How many of its stores add to a vector that overlaps the one stored a pass before."""
    stores = [item for item in loop.body if isinstance(item, Store) and item.combine]
    return sum(0 < abs(store.index.stride(loop.axis) or 0) < lanes for store in stores)


def _cost(kernel: Kernel, block: Block, lane: Axis | None, lanes: int) -> float:
    """The time of one pass through the block, inside a vector loop over `lane`."""
    total = 0.0
    for item in block:
        if isinstance(item, Loop):
            each = _cost(kernel, item.body, lane, lanes) + len(item.folds)
            total += item.axis.extent * (each + _STALL_COST * _stalls(item, lanes))
        elif isinstance(item, Store):
            spills = lane and lane not in item.index.axes and not keeps_lanes(kernel, item)
            total += (
                lanes
                if spills
                else _access_cost(item.index, lane, lanes) * (1 + bool(item.combine))
            )
        elif isinstance(item, Load) or (isinstance(item, Indexed) and not item.index.is_affine):
            total += _access_cost(item.index, lane, lanes)
        elif isinstance(item, Apply):
            total += item.function.cost * (1.3 if lane in item.axes else 1)
    return total


def vectorise(kernel: Kernel, block: Block, most: int, share: int = 1) -> float:
    """Give lanes to the loops where they save most, and return the block's time.

    The kernel's outermost loop is cut into `share` parts.
    """
    total = _cost(kernel, [item for item in block if not isinstance(item, Loop)], None, 1)
    for loop in [item for item in block if isinstance(item, Loop)]:
        length = loop.axis.extent if loop.folds else loop.axis.extent // share
        lanes = min(most, 1 << max(length.bit_length() - 1, 0))
        inner = [item for item in loop.body if isinstance(item, Loop)]
        scalar = max(length, 1) * (vectorise(kernel, loop.body, most) + 1 + 2 * len(loop.folds))
        each = _cost(kernel, loop.body, loop.axis, lanes) + 2 + len(loop.folds)
        vector = covering(length, lanes) * each
        vector = vector * (_OUTER_PENALTY if inner else 1) + lanes * len(loop.folds)
        # A register tile is made for lanes along its last axis.
        is_tile = length == most and any(len(x.folds) >= _MIN_TILE_SUMS for x in inner)
        if lanes > 1 and (vector < scalar or is_tile):
            _make_scalar(inner)
            loop.lanes = lanes
        total += vector if loop.lanes > 1 else scalar
    return total


def _make_scalar(block: Sequence[Scalar | Loop | Store]) -> None:
    for loop in block:
        if isinstance(loop, Loop):
            loop.lanes = 1
            _make_scalar(loop.body)


def pair_vectors(block: Block, share: int = 1) -> None:
    """Double the lanes of innermost loops that would wait on the latency of a long formula."""
    for loop in [item for item in block if isinstance(item, Loop)]:
        pair_vectors(loop.body)
        indices = [x.index for x in loop.body if isinstance(x, Indexed | Store)]
        is_plain = all(index.stride(loop.axis) in (0, 1) for index in indices)
        is_flat = len(loop.body) <= _MAX_PAIRED and not any(isinstance(x, Loop) for x in loop.body)
        is_slow = any(isinstance(x, Apply) and x.function.cost >= _SLOW_COST for x in loop.body)
        length = loop.axis.extent if loop.folds else loop.axis.extent // share
        if loop.lanes > 1 and is_plain and is_flat and is_slow and length >= 16 * loop.lanes:
            loop.lanes *= 2
