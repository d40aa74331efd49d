"""Rules that move scatters outward, so that a structured tensor is never formed.

Identity-aware and diagonal-aware matrix multiplication are cases of them: a product with a scatter
reads the other factor at the scatter's entries, and a sum over it is again a scatter.
"""

import math

from derivant.computations import build, collapsing, merging, terms
from derivant.computations.nodes import Call, Gather, Map, Node, Reduction, Scatter, Sum
from derivant.computations.routines import CUMSUM, CUMSUM_FROM_END
from derivant.computations.terms import Term, assemble, terms_of
from derivant.expressions import functions as fn
from derivant.expressions.index import IndexMap, Shape, identity
from derivant.expressions.rules import RuleSet

STRUCTURE = RuleSet()
rule = STRUCTURE.rule

# A gather looks through a concatenation of up to this many pieces.
_MAX_PIECES = 64
# A mostly dense sum of more parts than this is better formed than kept apart.
_MAX_MIXED_PARTS = 8
# In a product, an entry found through tables costs as much as this many of a dense array.
_LISTED_COST = 20


def is_worth_listing(count: int, shape: Shape) -> bool:
    """Whether reading that many entries through tables beats working on the whole array."""
    return count <= max(math.prod(shape) / _LISTED_COST, *shape)


def _repeats_an_axis(node: Gather | Scatter) -> bool:
    axes = [axis for entry in node.index for axis in entry.axes]
    return len(set(axes)) < len(axes)


def _is_listed(index: IndexMap) -> bool:
    """Whether it is a list of coordinates, as in `A[rows, columns]`, not a set of runs."""
    axes = [axis for entry in index for axis in entry.axes]
    shared = {axis for axis in axes if axes.count(axis) > 1}
    return any(not entry.is_affine and not shared.isdisjoint(entry.axes) for entry in index)


def is_structured(node: Node) -> bool:
    """Whether it is mostly zeros, or a diagonal part plus a dense one."""
    parts = node.operands if isinstance(node, Sum) else [node]
    scatters = [part for part in parts if isinstance(part, Scatter)]
    if not scatters:
        return False
    is_all_scatters = len(scatters) == len(parts)
    if is_all_scatters and sum(part.source.size for part in scatters) * 2 <= node.size:
        return True
    if len(parts) > _MAX_MIXED_PARTS:
        return False
    if not is_all_scatters:
        return any(map(_repeats_an_axis, scatters))
    return any(is_structured(part.source) or _repeats_an_axis(part) for part in scatters)


def _assembled(parts: list[Term], node: Node) -> Node:
    return assemble(merging.merge(parts), node.shape, node.dtype)


@rule(Gather)
def gather_entries(node: Gather) -> Node | None:
    """gather(scatter(v)) -> scatter(gather(v)), where the two index maps meet"""
    if not is_structured(node.source) or len(node.operands) > 1:
        return None
    parts = terms_of(node.source)
    if not all(term.is_static for term in parts):
        return None
    listed = terms.entries(term for term in parts if _is_listed(term.index))
    if node.size != node.source.size and not is_worth_listing(listed, node.source.shape):
        return None
    return _assembled(collapsing.gather(parts, node.index, node.shape, node.source.shape, ()), node)


@rule(Gather)
def read_one_piece(node: Gather) -> Node | None:
    """concatenate([a, b])[where a is] -> a"""
    pieces = node.source.operands if isinstance(node.source, Sum) else [node.source]
    if len(pieces) > _MAX_PIECES or not all(entry.is_affine for entry in node.index):
        return None
    met = []
    for piece in pieces:
        if not isinstance(piece, Scatter) or not all(entry.is_affine for entry in piece.index):
            return None
        if all(a.low <= b.high and b.low <= a.high for a, b in zip(piece.index, node.index)):
            met.append(Term(piece.source, piece.index))
    if len(met) != 1:
        return None if met else build.zeros(node.shape, node.dtype)
    systems = list(terms.matches(met[0], node.index, node.shape))
    if len(systems) != 1 or systems[0].equations:
        return None
    found = terms.gather_term(met[0], node.source.ndim, systems)
    result = assemble(found, node.shape, node.dtype)
    affine = not isinstance(result, Gather) or all(entry.is_affine for entry in result.index)
    return result if affine and not isinstance(result, Scatter) else None


@rule(Gather)
def shrink_early(node: Gather) -> Node | None:
    """diag(f(A)) -> f(diag(A)): a gather that reads little moves inside maps and sums"""
    source = node.source
    read = math.prod(node.shape[k] for k in node.read)
    small_part = source.size >= 2**22 and read * 256 <= source.size
    if read >= source.size or not (_repeats_an_axis(node) or small_part):
        return None
    if _is_listed(node.index) and not is_worth_listing(read, source.shape):
        return None
    if isinstance(source, Map | Sum):
        parts = [build.gather(x, node.index[: x.ndim], node.shape) for x in source.operands]
        if isinstance(source, Sum):
            return build.add_all(parts)
        return build.apply(source.function, *parts, dtype=source.dtype)
    if isinstance(source, Reduction):
        extents = tuple(source.source.shape[k] for k in source.axes)
        kept, reduced = iter(node.index), iter(identity(extents, node.ndim))
        index = tuple(
            next(reduced if k in source.axes else kept) for k in range(source.source.ndim)
        )
        inner = build.gather(source.source, index, node.shape + extents)
        return build.reduce(source.combine, inner, range(node.ndim, inner.ndim))
    return None


@rule(fn.multiply, fn.divide, fn.negative, fn.mask, fn.cast)
def scale_entries(node: Map) -> Node | None:
    """scatter(v) * p -> scatter(v * gather(p)); so I @ X -> X and diag(d) @ X -> d * X"""
    linear = {fn.multiply: [0, 1], fn.mask: [1]}.get(node.function, [0])
    for k in linear:
        operand = node.operands[k]
        if is_structured(operand):
            parts = terms_of(operand)
            if node.function is fn.cast and not (
                operand.dtype.kind == node.dtype.kind
                or (len(parts) == 1 and parts[0].is_invertible)
            ):
                return None  # Overlapping entries add up differently in the other dtype.
            scaled = []
            for term in parts:
                values = [terms.at_rows(x, term) for x in node.operands]
                values[k] = term.value
                scaled.append(
                    Term(build.apply(node.function, *values, dtype=node.dtype), term.index)
                )
            return assemble(scaled, node.shape, node.dtype)
    return None


@rule(fn.add, fn.subtract)
def add_entries(node: Map) -> Node | None:
    """scatter(a) + scatter(b) -> one sum of terms"""
    a, b = node.operands
    if not (is_structured(a) and is_structured(b)):
        return None
    return build.add_all([a, b if node.function is fn.add else build.apply(fn.negative, b)])


@rule(Sum)
def merge_terms(node: Sum) -> Node | None:
    """scatter(a) + scatter(b) -> scatter(a + b), where their maps are the same"""
    nested = [isinstance(x, Sum) and is_structured(x) for x in node.operands]
    if any(nested):
        return build.add_all(
            [y for x, flat in zip(node.operands, nested) for y in (x.operands if flat else [x])]
        )
    if not is_structured(node):
        return None
    parts = terms_of(node)
    merged = merging.merge(parts)
    return assemble(merged, node.shape, node.dtype) if len(merged) < len(parts) else None


@rule(Scatter)
def scatter_entries(node: Scatter) -> Node | None:
    """scatter(a + b) -> scatter(a) + scatter(b), for a structured sum"""
    if not is_structured(node.source):
        return None
    return _assembled(terms.scatter(terms_of(node.source), node.index, node.source.shape), node)


@rule(Reduction)
def sum_entries(node: Reduction) -> Node | None:
    """sum(scatter(v)) -> scatter(v), with the summed dimensions dropped"""
    if node.combine is not fn.add or not is_structured(node.source):
        return None
    kept = [k for k in range(node.source.ndim) if k not in node.axes]
    parts = [terms.moved(t, tuple(t.index[k] for k in kept)) for t in terms_of(node.source)]
    return _assembled(parts, node)


@rule(Call)
def accumulate_one_row(node: Call) -> Node | None:
    """cumsum(one row of entries) -> that row, repeated to the end"""
    if node.routine not in (CUMSUM, CUMSUM_FROM_END) or not isinstance(node.operands[0], Scatter):
        return None
    parts = terms_of(node.operands[0])
    if len(parts) != 1 or parts[0].index[-2].terms:
        return None
    term, (*batch, row, column) = parts[0], parts[0].index
    first, stop = (row.offset, node.shape[-2]) if node.routine is CUMSUM else (0, row.offset + 1)
    (step,) = identity((stop - first,), len(term.domain))
    repeated = terms.reindexed(term, identity(term.domain), (*batch, step + first, column))
    return assemble([repeated], node.shape, node.dtype)
