"""A known zero absorbs its factor, except where a test for NaN reads the product.

`0 * x` is built with a zero that looks like any other constant until constants are folded. A test
for NaN gets a copy of its operand in which such products are NaN wherever IEEE's are.
"""

from weakref import WeakKeyDictionary

import numpy as np

from derivant.computations import build
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Gather, Map, Node, Part, Scatter, Sum, walk
from derivant.expressions import functions as fn
from derivant.expressions.formula import Formula

# None stands for the node itself, which as a value would keep its key alive.
_copies: WeakKeyDictionary[Node, Node | None] = WeakKeyDictionary()
# The entries of a constant up to this size are commonly read one by one, as known numbers.
_MAX_PICKED = 2**10


def product(a: Node, b: Node) -> Node:
    if a.dtype.kind == "f" and not (a.is_static and b.is_static):
        a, b = (Map((x.literal(0, x.dtype),), fn.stop_gradient, x.dtype) if x.number == 0 else x
                for x in (a, b))  # fmt: skip
    return build.apply(fn.multiply, a, b)


def _has_dense_zeros(node: Node) -> bool:
    """Whether it is a dense constant with a zero. A sparse matrix's zeros absorb in SciPy too."""
    source = node.source if isinstance(node, Gather) else node
    if source.number is not None or not source.is_static:
        return False
    if any(isinstance(x, Scatter | Sum) for x in walk([source])):
        return False
    # A large array that is mostly full, such as data with a few zeros, is multiplied as it is.
    zeros = source.size - np.count_nonzero(evaluate(source))
    return bool(zeros >= (source.size / 2 if source.size > _MAX_PICKED else 1))


def _unabsorbed(node: Node) -> Node:
    if node.function is fn.multiply and node.dtype.kind == "f" and not node.is_static:
        for known, other in (node.operands, node.operands[::-1]):
            if _has_dense_zeros(known):
                x = Formula(other)
                return fn.where(Formula(known) == 0, x - x, Formula(node)).expression
    return node


def as_tested(root: Node) -> Node:
    """The node that a test for NaN is to read. A loop is not copied, as it would run twice."""
    for node in walk([root], lambda x: x in _copies or isinstance(x, Part)):
        if isinstance(node, Part):
            _copies[node] = None
        elif node not in _copies:
            operands = [_copies[x] or x for x in node.operands]
            copy = _unabsorbed(build.rebuild(node, operands))
            _copies[node] = None if copy is node else copy
    return _copies[root] or root
