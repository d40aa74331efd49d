"""A matrix in cache times a vector, with a strip of the result held in registers.

One running sum would wait on its own additions. A larger matrix waits on memory instead, and is
better left inside the kernel that reads its rows anyway.
"""

from derivant.computations import build
from derivant.computations.nodes import Gather, Node, Reduction
from derivant.expressions import functions as fn
from derivant.expressions.index import covering, fixed, identity
from derivant.optimize.schedule.assembly import Piece, Tiles, TileSum
from derivant.optimize.schedule.cpu.factors import is_stored, strides_in_memory
from derivant.optimize.schedule.cpu.registers import tile_start
from derivant.optimize.schedule.target import Target

_MIN_MATRIX_SIZE = 2**9
_MAX_SUMS = 12
_ROWS = 4


def by_strips(node: Reduction, target: Target) -> Node | None:
    product, lanes = _factors_turned(node.source), target.lanes_of(node.dtype)
    is_dot = node.combine is fn.add and product.function is fn.multiply and node.dtype.kind == "f"
    fits = _MIN_MATRIX_SIZE <= product.size <= 2 * target.core_cache_bytes // node.dtype.itemsize
    if not (is_dot and fits and target.has_fma and product.ndim == 2 and node.ndim == 1):
        return None
    (summed,), (length,) = node.axes, node.shape
    vectors = [x for x in product.operands if isinstance(x, Gather) and x.read == {summed}]
    if len(vectors) != 1 or min(product.shape) < lanes:
        return None
    (matrix,) = [x for x in product.operands if x is not vectors[0]]
    if not is_stored(matrix):
        return None
    if strides_in_memory(matrix)[summed] == 1:
        width, sums = 1, _ROWS
    else:
        needed = covering(length, lanes)
        strips = covering(needed, min(_MAX_SUMS, length // lanes))
        width, sums = lanes, covering(needed, strips)
    count = covering(length, width * sums)
    domain = tuple(extent for extent in (count, width) if extent > 1)
    strip, lane = (identity(domain)[k] if n > 1 else fixed(0) for k, n in ((0, count), (-1, width)))
    start = tile_start(strip, width * sums, length) + lane
    value = TileSum((product,), fn.add, node.axes)
    places = [start + k * width for k in range(sums)]
    return Tiles(tuple(Piece(value, domain, (i,), i) for i in places), (), False, (), node.shape)


def _factors_turned(node: Node) -> Node:
    """(a * b).T -> a.T * b.T"""
    if isinstance(node, Gather) and node.source.function is fn.multiply and node.ndim == 2:
        factors = [build.gather(x, node.index[: x.ndim], node.shape) for x in node.source.operands]
        return build.apply(fn.multiply, *factors)
    return node
