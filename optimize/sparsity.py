"""The pattern of a sparse result, read off its index maps, and the graph of its CSR values."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from derivant.computations import build, layout, merging, terms
from derivant.computations.evaluate import Evaluator, evaluate
from derivant.computations.limits import PLANNING_BYTES, admit
from derivant.computations.nodes import (
    Constant,
    Coordinate,
    Gather,
    Node,
    Reduction,
    Scatter,
    Sum,
    Variable,
    sources_of,
    walk,
)
from derivant.computations.patterns import pattern_of, positions
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL
from derivant.expressions.index import Axis, Compound, Index, Lookup, axes_of, identity
from derivant.expressions.tables import tabulate
from derivant.optimize.pipeline import simplify, values_only

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Zeros are traced through intermediates of up to this size; larger ones count as full.
_MAX_TRACED = 2**28
_ANYWHERE = Node.literal(True, BOOL)


class CompressedRows(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    values: Node


def _support(node: Node, found: dict[Node, Node]) -> Node:
    """A static boolean node that is false only where `node` is zero for all inputs."""

    def of(operand: Node) -> Node:
        return layout.broadcast_to(found[operand], operand.shape)

    if node.number is not None:
        return node.literal(node.number != 0, BOOL)
    if isinstance(node, Constant):
        return build.constant(node.array != 0)
    if node.size > _MAX_TRACED:
        return _ANYWHERE
    if node.is_static and node.dtype == BOOL:
        return node
    if not isinstance(node, Scatter) and all([found[x] is _ANYWHERE for x in node.operands]):
        return _ANYWHERE
    if isinstance(node, Gather | Scatter) and len(node.operands) == 1:
        return build.rebuild(node, [of(node.source)])
    if isinstance(node, Sum | Reduction):
        return build.rebuild(node, [of(operand) for operand in node.operands])
    parts = [found[operand] for operand in node.operands]
    if node.function in (fn.multiply, fn.mask, fn.bitwise_and):
        return build.apply(fn.bitwise_and, *parts)
    if node.function in (fn.add, fn.subtract, fn.bitwise_or):
        return build.apply(fn.bitwise_or, *parts)
    if node.function is fn.where:
        known = node.operands[0].is_static
        return build.apply(fn.where, *parts) if known else build.apply(fn.bitwise_or, *parts[1:])
    return parts[0] if node.function in (fn.negative, fn.divide, fn.cast) else _ANYWHERE


def _without_known_zeros(parts: Terms) -> Terms:
    found: dict[Node, Node] = {}
    for node in walk([term.value for term in parts]):
        support = _support(node, found)
        found[node] = support if support.number is None else node.literal(support.number, BOOL)
    kept = []
    for term, present in zip(parts, Evaluator([found[term.value] for term in parts])({})):
        if present.all():
            kept.append(term)
        elif present.any():
            places = np.nonzero(present)
            point = tuple(tabulate(place, axes_of(place.shape)) for place in places)
            index = tuple(i.substitute(dict(zip(axes_of(term.domain), point))) for i in term.index)
            kept.append(terms.reindexed(term, point, index))
    return kept


def _with_static_index(term: Term) -> Term:
    """A position chosen at run time may be any: it becomes an axis, with a mask that picks one."""
    while not term.is_static:
        lookups = [a for i in term.index for a in i.compounds if isinstance(a, Lookup)]
        chosen = [atom for atom in lookups if isinstance(atom.source, Node)][-1]
        axis, domain = Axis(len(term.domain), chosen.extent), (*term.domain, chosen.extent)

        def change(
            atom: Compound, inner: Index, chosen: Lookup = chosen, axis: Axis = axis
        ) -> Index:
            return axis.index if atom is chosen else atom.of(inner)

        gap = build.coordinate(chosen.of(chosen.inner) - axis.index, domain)
        picked = build.apply(fn.equal, gap, gap.literal(0, gap.dtype))
        value = build.apply(fn.mask, picked, build.spread(term.value, range(axis.position), domain))
        term = terms.moved(Term(value, ()), tuple(entry.rewrite(change) for entry in term.index))
    return term


def _static_terms(matrix: Node) -> Terms:
    (matrix,) = simplify([matrix])
    parts = [_with_static_index(term) for term in terms.terms_of(matrix)]
    if parts:
        largest = max(parts, key=lambda term: term.value.size).value
        admit(terms.entries(parts), PLANNING_BYTES, "This sparse result", largest)
    # With short axes unrolled, terms that meet in one entry of a small block merge.
    parts = [p for term in parts for p in terms.unrolled(term, terms.short_axes(term.domain))]
    return _without_known_zeros([Term(t.masked_value, t.index) for t in merging.merge(parts)])


def compress(matrix: Node, keeps_marks: bool = False) -> CompressedRows:
    """The CSR pattern of a matrix, with sorted indices and no duplicates, and its values."""
    matrix = matrix if keeps_marks else values_only([matrix])[0]
    indptr, indices, placed = pattern_of(_static_terms(matrix), matrix.shape)
    return CompressedRows(indptr, indices, terms.assemble(placed, indices.shape, matrix.dtype))


def pattern(matrix: Node) -> csr_array:
    """The entries of a matrix that may be nonzero."""
    from scipy.sparse import csr_array

    indptr, indices, _ = compress(matrix)
    return csr_array((np.ones(len(indices), bool), indices, indptr), matrix.shape)


def pattern_variables(node: Node) -> set[Variable]:
    """The integer and boolean arguments that decide where the node's entries lie."""
    indexed = [part for part in walk([node]) if isinstance(part, Gather | Scatter | Coordinate)]
    found: set[Variable] = set()
    for source in sources_of(entry for part in indexed for entry in part.index):
        variables = [part for part in walk([source]) if isinstance(part, Variable)]
        if all(variable.dtype.kind != "f" for variable in variables):
            found.update(variables)
    return found


def is_zero(node: Node) -> bool:
    """Whether it is zero for all inputs."""
    (node,) = simplify(values_only([node]))
    return node.number == 0


def _diagonal(node: Node) -> Node | None:
    """The diagonal of a tensor of shape s + s, if all else is zero for all inputs."""
    side = node.shape[: node.ndim // 2]
    if node.shape != side * 2:
        return None
    n = math.prod(side)
    (matrix,) = simplify(values_only([layout.reshape(node, (n, n))]))
    parts = terms.terms_of(matrix)
    if not all(term.index[0] is term.index[1] for term in parts):
        if terms.entries(parts) > max(16 * n, 2**20):
            return None
        if any((positions(t, (n, n)) % (n + 1)).any() for t in _static_terms(matrix)):
            return None
    return simplify([build.gather(matrix, identity((n,)) * 2, (n,))])[0]


def is_diagonal(node: Node) -> bool:
    return _diagonal(node) is not None


def is_identity(node: Node) -> bool:
    diagonal = _diagonal(node)
    return diagonal is not None and diagonal.is_static and bool((evaluate(diagonal) == 1).all())
