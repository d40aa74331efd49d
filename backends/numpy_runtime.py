"""The back end that needs no compiler: it evaluates the optimized graph with NumPy."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce

import numpy as np

from derivant.computations import build, layout
from derivant.computations.evaluate import Evaluator, is_dot
from derivant.computations.nodes import Node, Reduction, Variable
from derivant.optimize import simplify

# A reduction over more elements than this is taken in blocks, so that they never all exist.
_MAX_FORMED = 2**25
_BLOCKS = 256


def _blocked(node: Node) -> Node:
    if not isinstance(node, Reduction) or node.source.size <= _MAX_FORMED or is_dot(node):
        return node
    source = node.source
    axis = source.shape.index(max(source.shape))
    step = source.shape[axis] // _BLOCKS
    if not step or node.size > _MAX_FORMED // 8 or not getattr(source, "source", source).operands:
        return node
    parts = []
    for start in range(0, source.shape[axis], step):
        corner, shape = [0] * source.ndim, list(source.shape)
        corner[axis], shape[axis] = start, min(step, shape[axis] - start)
        parts.append(
            build.reduce(node.combine, layout.block(source, corner, tuple(shape)), node.axes)
        )
    if axis in node.axes:
        return reduce(partial(build.apply, node.combine), parts)
    return layout.concatenate(parts, axis - sum(k < axis for k in node.axes))


def in_blocks(outputs: Sequence[Node]) -> Sequence[Node]:
    """Simplifying moves each block's slice down to the arrays that it is computed from."""
    blocked = build.rewrite(outputs, _blocked)
    return outputs if blocked == list(outputs) else simplify(blocked)


class Interpreter:
    originals: Mapping = frozendict()

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Node]) -> None:
        self.inputs, self.evaluator = inputs, Evaluator(in_blocks(outputs))
        self.workspace_bytes = self.evaluator.peak_bytes

    def direct(self, watched: Collection[int]) -> None:
        return None

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        for output, value in zip(outputs, self.evaluator(dict(zip(self.inputs, inputs)))):
            output[...] = value
