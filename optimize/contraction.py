"""Choosing the order in which a contraction multiplies its factors."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from derivant.computations import build, layout
from derivant.computations.nodes import (
    Call,
    Gather,
    Node,
    Reduction,
    Sum,
    visiting,
    walk,
)
from derivant.expressions import functions as fn
from derivant.optimize.gram import GRAM
from derivant.optimize.labelled import Factor, Factors, Flattener, Labels, labels_of

# A symmetric product pays from this many columns and multiplications.
_MIN_GRAM_COLUMNS = 16
_MIN_GRAM_WORK = 2**20


class Plan(NamedTuple):
    """How to compute one product: its cost in multiplications, and a way to build it."""

    cost: float
    build: Callable[[], Factor]
    is_symmetric: bool = False


def _contract(factors: Factors, wanted: Sequence[int]) -> Factor:
    """One step. The result keeps the `wanted` labels, in the order of the largest factor."""
    by_size = sorted(factors, key=lambda factor: -factor[0].size)
    kept = tuple(label for label in labels_of(by_size) if label in wanted)
    return layout.einsum(factors, kept), kept


def _pairwise(factors: Factors, output: Labels, sizes: Flattener) -> Plan:
    path: Sequence[tuple[int, ...]] = [tuple(range(len(factors)))]
    if len(factors) > 2:
        import opt_einsum.paths

        sets = [frozenset(map(opt_einsum.get_symbol, labels)) for _, labels in factors]
        extents = {opt_einsum.get_symbol(k): sizes.extents[k] for k in labels_of(factors)}
        wanted = frozenset(map(opt_einsum.get_symbol, set(output) & set(labels_of(factors))))
        search = opt_einsum.paths.optimal if len(factors) <= 5 else opt_einsum.paths.greedy
        path = search(sets, wanted, extents)

    cost, pending = 0, [set(labels) for _, labels in factors]
    for step in path:
        joined = set().union(*[pending.pop(k) for k in sorted(step, reverse=True)])
        cost += sizes.size(joined)
        pending.append(joined & set(output).union(*pending))

    def carry_out() -> Factor:
        rest = list(factors)
        for step in path:
            chosen = [rest.pop(k) for k in sorted(step, reverse=True)][::-1]
            wanted = output + labels_of(rest)
            others = [wanted + labels_of(chosen[:k] + chosen[k + 1 :]) for k in range(len(chosen))]
            chosen = [
                factor if set(factor[1]) <= set(needed) else _contract([factor], needed)
                for factor, needed in zip(chosen, others)
            ]
            if rest:
                rest.append(_contract(chosen, wanted))
        kept = tuple(label for label in output if label in labels_of(chosen))
        return layout.einsum(chosen, kept), kept

    return Plan(cost, carry_out)


def _symmetric(factors: Factors, output: Labels, sizes: Flattener) -> Plan | None:
    """B.T @ diag(w) @ B, where B is the product of the factors that occur twice."""
    left: Factors = []
    weights = list(factors)
    mirror: dict[int, int] = {}
    for first in factors:
        twins = [f for f in weights if f[0] is first[0] and f[1] != first[1]]
        if first in weights and twins:
            pairs = [(a, b) for a, b in zip(first[1], twins[0][1]) if a != b]
            if any(b in mirror or mirror.get(a, b) != b for a, b in pairs):
                continue
            mirror |= dict(pairs)
            left.append(first)
            weights.remove(first)
            weights.remove(twins[0])
    columns, mirrored = tuple(mirror), tuple(mirror.values())
    shared = [label for label in labels_of(left + weights) if label not in columns]
    batch = tuple(label for label in shared if label in output)
    summed = tuple(label for label in shared if label not in output)
    paired = columns + mirrored
    if len(set(paired)) < len(paired) or not set(paired) <= set(output).difference(shared):
        return None
    work = sizes.size(paired + batch + summed)
    if not set(columns).isdisjoint(labels_of(weights)) or work < _MIN_GRAM_WORK:
        return None
    if min(sizes.size(columns), sizes.size(summed)) < _MIN_GRAM_COLUMNS:
        return None

    def extents(labels: Labels) -> tuple[int, ...]:
        return tuple(sizes.extents[label] for label in labels)

    def carry_out() -> Factor:
        dtype, outer = left[0][0].dtype, batch + summed
        ones = (build.full(extents(outer), 1, dtype), outer)
        shape = (*extents(batch), sizes.size(summed), sizes.size(columns))
        by_size = sorted(left, key=lambda factor: factor[0].size)
        rows = layout.reshape(layout.einsum([ones, *by_size], outer + columns), shape)
        weight = layout.reshape(layout.einsum([*weights, ones], outer), shape[:-1])
        gram = Call((rows, weight), GRAM, (*shape[:-2], shape[-1], shape[-1]), dtype)
        return layout.reshape(gram, extents(batch + paired)), batch + paired

    return Plan(work / 2, carry_out, is_symmetric=True)


def _plan(product: Factors, output: Labels, sizes: Flattener) -> Plan:
    numbers = [factor for factor in product if not factor[1]]
    factors = [factor for factor in product if factor[1]] or [numbers.pop()]
    plan = _pairwise(factors, output, sizes)
    if factors[0][0].dtype.kind == "f":
        symmetric = _symmetric(factors, output, sizes)
        plan = symmetric if symmetric and symmetric.cost < plan.cost else plan

    def carry_out() -> Factor:
        node, labels = plan.build()
        return layout.einsum([*numbers, (node, labels)], labels), labels

    return plan._replace(build=carry_out)


def _reordered(
    node: Reduction, may_open: Callable[[Node], bool], waiting: set[Node] | None
) -> tuple[float, Callable[[], Node]]:
    """The work that one way of opening the contraction adds to the graph, and its builder."""
    sizes = Flattener(may_open)
    output = tuple(sizes.fresh(n) for n in node.shape)
    inner = sizes.inside(node, output)
    products = sizes.flatten(node.source, inner)
    if len(products) == 1 and sum(bool(labels) for _, labels in products[0]) < 2 - sizes.absorbed:
        return node.source.size, lambda: node
    summed = set(inner).difference(output)
    plans = [_plan(sizes.counted(product, summed), output, sizes) for product in products]

    def carry_out() -> Node:
        if waiting is not None and any(plan.is_symmetric for plan in plans):
            waiting.add(node)
            return node
        parts = [plan.build() for plan in plans]
        return build.add_all(
            [build.spread(x, [output.index(k) for k in labels], node.shape) for x, labels in parts]
        )

    return sum(plan.cost for plan in plans) - sizes.absorbed, carry_out


def _best_order(node: Reduction, uses: Counter[Node], waiting: set[Node] | None) -> Node:
    source = node.source
    if not (isinstance(source, Sum | Gather) or source.function in _PRODUCT_LIKE):
        return node
    cost, plain = _reordered(node, lambda _: False, waiting)
    deep_cost, deep = _reordered(node, lambda part: uses[part] <= 1, waiting)
    # Regrouping across nested products overrides the user's brackets, so it must save a lot.
    return (
        deep() if deep_cost < cost - 0.3 * min(cost, source.size) and source.size > 64 else plain()
    )


_PRODUCT_LIKE = (fn.multiply, fn.negative, fn.mask)


def order_contractions(roots: Sequence[Node]) -> list[Node]:
    """Turn each contraction into a tree of products of two factors, in a cheap order."""
    # X.T @ X becomes a library call last, since a product that reads it cannot regroup a call.
    waiting: set[Node] = set()
    roots = _ordered(roots, lambda node, result, uses: _best_order(result, uses, waiting))
    if not waiting:
        return roots
    return _ordered(
        roots,
        lambda node, result, uses: _best_order(result, uses, None) if node in waiting else result,
    )


def _ordered(
    roots: Sequence[Node], choose: Callable[[Node, Reduction, Counter[Node]], Node]
) -> list[Node]:
    """`choose` gets each contraction, the same on its new operands, and the uses of each node."""
    order = walk(roots)
    uses = Counter([*roots, *[operand for node in order for operand in node.operands]])
    done: dict[Node, Node] = {}
    for node in visiting(order):
        result = build.rebuild(node, [done[operand] for operand in node.operands])
        if isinstance(result, Reduction) and result.combine is fn.add:
            result = choose(node, result, uses)
        if result is not node:
            uses[result] += uses[node]
        done[node] = result
    return [done[root] for root in roots]
