"""Derivatives of loops, which are loops again.

These are the plain forms. `optimize.loop_passes` later merges a loop with the twin made here, and
moves out of each what is not part of its recurrence.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, compress

import numpy as np

from derivant.computations import build, layout, terms
from derivant.computations.batching import batch
from derivant.computations.checkpoints import (
    BUDGET_BYTES,
    dependents,
    is_costly,
    is_pick,
    total_bytes,
    unstored,
)
from derivant.computations.delta import active_nodes, backward, forward, pushed
from derivant.computations.loop_columns import Columns
from derivant.computations.loops import Loop, parts, scan
from derivant.computations.merging import presence
from derivant.computations.nodes import (
    UNBOUNDED,
    Body,
    Gather,
    Map,
    Node,
    Scan,
    Tag,
    Variable,
    walk,
)
from derivant.computations.open_loops import after_block, close_by_blocks
from derivant.computations.terms import Term, Terms
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL
from derivant.expressions.index import Shape, fixed, identity

# A cotangent, and where it is present: None for everywhere. It is zero where it is absent.
Cotangent = tuple[Node, Node | None]

# Shorter loops gain nothing from checkpoints.
_MIN_CHECKPOINTED = 9
# How many times larger than the carries a value may be, and still be saved for the way back.
_MAX_SAVED_RATIO = 32
# A fixed operand that is broadcast this many times is shared by the members of a batch.
_MIN_COPIES = 8
# Carrying this many tangents costs less than the way back through a loop that stops by itself.
_MAX_TANGENTS = 16


def _as_terms(value: Node, mask: Node | None) -> Terms:
    if value.number == 0 or (mask and mask.number == 0):
        return []
    return [terms.moved(Term(value, (), mask), identity(value.shape))]


def _tangents(node: Scan, seeds: Mapping[int, Node]) -> dict[int, Node]:
    """The tangents of the results, by position, given those of some operands."""
    loop, count = Loop(node.length, node.reverse), node.body.carries
    inputs, outputs = loop.include(node, distinct=True)
    active = loop.reached([inputs[k] for k in seeds], active_nodes)
    given = {}
    for k, x in enumerate(inputs):
        if x in active:
            seed = seeds.get(k) or build.zeros(x.shape, x.dtype)
            enter = loop.carry if k < count else loop.row if x in loop.stacks else loop.new_fixed
            given[x] = enter(seed)
    found = pushed(outputs, given)
    finals = {k: given[x] for k, x in enumerate(inputs[:count]) if x in active}
    loop.updates.update({carry: found[k] for k, carry in finals.items()})
    stacked = {k: y for k, y in enumerate(found) if k >= count and y.number != 0}
    return dict(zip(finals | stacked, loop.close(list(finals.values()), list(stacked.values()))))


def _as_batch(node: Scan, varied: Collection[int]) -> tuple[dict[int, Node], list[Node]] | None:
    """The varied operands and the results of a loop whose carries they do not reach, as a batch.

    Its steps are independent, which a Jacobian by its rows must show.
    """
    loop, count = Loop(node.length, node.reverse), node.body.carries
    if not any(count <= k < count + node.body.sequences for k in varied):
        return None
    inputs, outputs = loop.include(node, distinct=True)
    if not loop.reached([inputs[k] for k in varied], active_nodes).isdisjoint(loop.starts):
        return None
    history = dict(zip(loop.starts, loop.close([], list(loop.starts))))
    points: dict[int, Node] = {k: Tag((node.operands[k],), object()) for k in varied}
    given = {x: points.get(k, node.operands[k]) for k, x in enumerate(inputs)}
    rows = build.rewrite(outputs[count:], replaced={x: given[x] for x in loop.fixed})
    stacks = {x: given[x] for x in inputs if x in loop.stacks} | history
    return points, parts(node)[:count] + batch(rows, stacks, node.length)


def push(node: Scan, deltas: Sequence[Terms], tail: Shape) -> Terms:
    """The deltas of a loop's results, each term starting with its result's position."""
    given = {k: delta for k, delta in enumerate(deltas) if delta}
    if not given:
        return []
    if tail and (independent := _as_batch(node, given)):
        points, results = independent
        moved = dict(enumerate(forward({points[k]: given[k] for k in given}, results, tail)))
    else:
        columns = Columns(node, given, given, tail, back=False)
        found = _tangents(node, {k: columns.value(d, node.operands[k]) for k, d in given.items()})
        moved = columns.deltas({k: (y, None) for k, y in found.items()})
    return [
        term._replace(index=(fixed(position), *term.index))
        for position, delta in moved.items()
        for term in delta
    ]


def _dense(delta: Terms, like: Node) -> Cotangent:
    return terms.assemble(delta, like.shape, like.dtype), presence(delta, like.shape)


def _everywhere(cotangent: Cotangent) -> Node:
    return cotangent[1] or build.full(cotangent[0].shape, True, BOOL)


def _step_back(
    back: Loop,
    updates: Mapping[Node, Node],
    lasts: Mapping[Node, Cotangent],
    seeds: list[tuple[Node, Terms]],
    inputs: Sequence[Node],
) -> tuple[dict[Node, Cotangent], dict[Node, Cotangent]]:
    """Carry the cotangents `lasts` of some carries in `back`, with a mask where one is needed.

    Returns those new carries, and the cotangent of each input in one step.
    """
    values = {x: back.carry(value) for x, (value, _) in lasts.items()}
    masks = {x: back.carry(mask) for x, (_, mask) in lasts.items() if mask}
    while True:
        carried = [(updates[x], _as_terms(value, masks.get(x))) for x, value in values.items()]
        pulled = dict(zip(inputs, map(_dense, backward(seeds + carried, inputs, ()), inputs)))
        newly_masked = [x for x in values if pulled[x][1] and x not in masks]
        if not newly_masked:
            break
        masks |= {x: back.carry(_everywhere(lasts[x])) for x in newly_masked}
    # A carried cotangent is zero where it is absent, so masking it alone changes nothing.
    own = {values[x]: mask for x, mask in masks.items()}

    def without_own_mask(node: Node) -> Node:
        if node.function is not fn.mask or (mask := own.get(node.operands[1])) is None:
            return node
        (rest,) = build.rewrite(node.operands[:1], replaced={mask: build.full(mask.shape, 1, BOOL)})
        is_factor = node.operands[0] in (mask, build.apply(fn.bitwise_and, mask, rest))
        return build.apply(fn.mask, rest, node.operands[1]) if is_factor else node

    cleaned = build.rewrite([value for value, _ in pulled.values()], without_own_mask)
    pulled = {x: (value, pulled[x][1]) for x, value in zip(inputs, cleaned)}
    back.updates.update({value: pulled[x][0] for x, value in values.items()})
    back.updates.update({mask: _everywhere(pulled[x]) for x, mask in masks.items()})
    return {x: (value, masks.get(x)) for x, value in values.items()}, pulled


def _accumulator(loop: Loop, increment: Node) -> Node:
    carry = loop.carry(build.zeros(increment.shape, increment.dtype))
    loop.updates[carry] = build.apply(fn.add, carry, increment)
    return carry


def _worth_saving(loop: Loop, outputs: Sequence[Node]) -> set[Node]:
    """The costly values of a step that depend on its carries, and are not much larger."""
    order = walk(outputs)
    limit = _MAX_SAVED_RATIO * sum(carry.size for carry in loop.starts)
    varying = dependents(order, loop.starts)
    candidates = varying - unstored(order)
    return {x for x in candidates if is_costly(x) and x.size <= limit} | {*filter(is_pick, varying)}


def _in_segments(node: Scan, operands: Sequence[Node]) -> list[Node]:
    """The same results from a loop over about sqrt(length) loops, and one for the steps left.

    Its derivative stores the carries between segments, and runs each segment again.
    """
    body, size = node.body, math.isqrt(node.length)
    count, left = divmod(node.length, size)
    stacks = operands[body.carries : body.carries + body.sequences]
    shared = operands[body.carries + body.sequences :]

    def segment(carries: list[Node], rows: list[Node], length: int = size) -> tuple[list, list]:
        results = parts(Scan((*carries, *rows, *shared), body, length, node.reverse))
        return results[: body.carries], results[body.carries :]

    def steps(first: int, length: int) -> list[Node]:
        return [layout.block(x, (first,) + (0,) * x.ndim, (length, *x.shape[1:])) for x in stacks]

    whole = steps(left if node.reverse else 0, count * size)
    blocks = [layout.reshape(x, (count, size, *x.shape[1:])) for x in whole]
    results = scan(segment, operands[: body.carries], blocks, count, node.reverse)
    carries = results[: body.carries]
    stacked = [layout.reshape(y, (count * size, *y.shape[2:])) for y in results[body.carries :]]
    if left:
        carries, rest = segment(carries, steps(0 if node.reverse else count * size, left), left)
        pairs = zip(rest, stacked) if node.reverse else zip(stacked, rest)
        stacked = [layout.concatenate(pair, 0) for pair in pairs]
    return carries + stacked


def _checkpointed(
    node: Scan, seeds: Mapping[int, Cotangent], wanted: Sequence[bool]
) -> dict[int, Cotangent]:
    chosen = {k: Tag((x,), object()) for k, x in enumerate(node.operands) if wanted[k]}
    results = _in_segments(node, [chosen.get(k, x) for k, x in enumerate(node.operands)])
    given = [(results[k], _as_terms(*seed)) for k, seed in seeds.items()]
    pulled = backward(given, list(chosen.values()), ())
    return {k: _dense(delta, x) for (k, x), delta in zip(chosen.items(), pulled)}


def _by_tangents(
    node: Scan, seeds: Mapping[int, Cotangent], wanted: Sequence[bool]
) -> dict[int, Cotangent]:
    """As `_cotangents`, from a loop that carries a tangent for each entry of the operands."""
    chosen = {k: x for k, x in enumerate(node.operands) if wanted[k]}
    size = sum(x.size for x in chosen.values())
    directions, firsts = {}, accumulate([x.size for x in chosen.values()], initial=0)
    spans = {k: (first, x) for (k, x), first in zip(chosen.items(), firsts)}
    given: dict[int, Node] = {k: build.placeholder(x.shape, x.dtype) for k, x in chosen.items()}
    for k, (first, x) in spans.items():
        units = np.eye(size, x.size, -first, x.dtype).reshape(size, *x.shape)
        directions[given[k]] = build.constant(units)
    pushed, products = _tangents(node, given), []
    for k, (value, mask) in seeds.items():
        if k in pushed:
            product = build.apply(fn.multiply, value, pushed[k])
            product = build.apply(fn.mask, mask, product) if mask else product
            products.append(build.total(product, range(product.ndim)))
    products = [build.cast(x, np.result_type(*[y.dtype for y in products])) for x in products]
    (flat,) = batch([build.add_all(products)], directions, size) if products else (None,)
    return {
        k: (
            build.cast(layout.reshape(layout.block(flat, [first], (x.size,)), x.shape), x.dtype),
            None,
        )
        for k, (first, x) in spans.items()
        if flat
    }


def _through_open_loop(
    node: Scan, seeds: Mapping[int, Cotangent], wanted: Sequence[bool]
) -> dict[int, Cotangent]:
    """As `_cotangents`, for a loop that stops by itself."""
    back, ahead, count = Loop(node.length, False), Loop(node.length, False), node.body.carries
    inputs, _ = ahead.include(node, distinct=True)
    active = ahead.reached([x for x, is_wanted in zip(inputs, wanted) if is_wanted], active_nodes)
    lasts = {x: seeds.get(k) or _dense([], x) for k, x in enumerate(inputs[:count]) if x in active}
    ends = [x for x in inputs if x in active]
    found, pulled = _step_back(back, dict(zip(inputs, after_block(node, inputs))), lasts, [], ends)
    for x in [x for x in ends if x in ahead.fixed]:
        value, mask = pulled[x]
        found[x] = _accumulator(back, value), mask and _accumulator(back, mask)
    pairs = {k: found[x] for k, x in enumerate(inputs) if wanted[k] and x in found}
    finals = [y for pair in pairs.values() for y in pair if y]
    last = dict(zip(finals, close_by_blocks(back, finals, node, ahead)))
    return {k: (last[y], mask and last[mask]) for k, (y, mask) in pairs.items()}


def _cotangents(
    node: Scan, seeds: Mapping[int, Cotangent], wanted: Sequence[bool]
) -> dict[int, Cotangent]:
    """The cotangents of the wanted operands, by position, given those of some results."""
    if node.length == UNBOUNDED:
        is_narrow = sum(x.size for x in compress(node.operands, wanted)) <= _MAX_TANGENTS
        return (_by_tangents if is_narrow else _through_open_loop)(node, seeds, wanted)
    ahead, back = Loop(node.length, node.reverse), Loop(node.length, not node.reverse)
    inputs, outputs = ahead.include(node, distinct=True)
    back.stacks, back.fixed = dict(ahead.stacks), ahead.fixed
    count = node.body.carries
    active = ahead.reached([x for x, is_wanted in zip(inputs, wanted) if is_wanted], active_nodes)
    useful = ahead.needed([inputs[k] if k < count else outputs[k] for k in seeds])
    lasts = {
        x: seeds.get(k) or _dense([], x)
        for k, x in enumerate(inputs[:count])
        if x in active and x in useful
    }
    from_rows = [
        (outputs[k], _as_terms(back.row(value), mask and back.row(mask)))
        for k, (value, mask) in seeds.items()
        if k >= count
    ]
    ends = [x for x in inputs if x in active]
    carried, pulled = _step_back(back, ahead.updates, lasts, from_rows, ends)

    found: dict[int, Cotangent] = {}
    for k, x in enumerate(inputs):
        if wanted[k] and x in carried:
            found[k] = carried[x]
        elif wanted[k] and k >= count and pulled[x][0].number != 0:
            value, mask = pulled[x]
            if x in ahead.fixed:
                value, mask = _accumulator(back, value), mask and _accumulator(back, mask)
            found[k] = value, mask
    is_row = {k: inputs[k] in ahead.stacks for k in found}
    finals = [y for k, pair in found.items() for y in pair if y and not is_row[k]]
    stacked = [y for k, pair in found.items() for y in pair if y and is_row[k]]

    roots = [back.updates[x] for x in back.needed(finals + stacked)] + stacked
    savable = _worth_saving(ahead, outputs).union(ahead.starts)
    saved = [x for x in walk(roots, savable.__contains__) if x in savable]
    if total_bytes(saved) * node.length > BUDGET_BYTES and node.length >= _MIN_CHECKPOINTED:
        return _checkpointed(node, seeds, wanted)
    back.fixed = back.fixed | dict(zip(saved, map(back.row, ahead.close([], saved))))
    results = back.close(finals, stacked)
    final, stack = dict(zip(finals, results)), dict(zip(stacked, results[len(finals) :]))
    outside = {k: stack if is_row[k] else final for k in found}
    return {k: (outside[k][y], mask and outside[k][mask]) for k, (y, mask) in found.items()}


def _with_own_copies(node: Scan, wanted: Sequence[bool]) -> tuple[Scan, list[Node]]:
    """The loop with a new last operand for each broadcast of a wanted fixed one; and those.

    Members of a batch then add up their cotangents after the loop, and stay independent in it.
    """
    body, first = node.body, node.body.carries + node.body.sequences
    shared = {x for x, is_wanted in zip(body.inputs[first:], wanted[first:]) if is_wanted}
    largest = max([x.size for x in body.inputs[: body.carries]], default=0)
    copies: dict[Node, Variable] = {}

    def own(x: Node, shape: Shape) -> Node:
        is_view = isinstance(x, Gather) and len(x.operands) == 1
        if (x.operands[0] if is_view else x) in shared:
            wide = layout.broadcast_to(x, shape)
            distinct = math.prod(shape[k] for k in build.varying(wide))
            if _MIN_COPIES * distinct <= wide.size <= largest:
                return copies.setdefault(wide, build.placeholder(shape, x.dtype))
        return x

    def change(y: Node) -> Node:
        return build.rebuild(y, [own(x, y.shape) for x in y.operands]) if type(y) is Map else y

    outputs = tuple(build.rewrite(body.outputs, change))
    operands = build.rewrite(list(copies), replaced=dict(zip(body.inputs, node.operands)))
    body = Body((*body.inputs, *copies.values()), outputs, body.carries, body.sequences)
    return Scan((*node.operands, *operands), body, node.length, node.reverse), list(copies)


def pull(node: Scan, delta: Terms, wanted: Sequence[bool], tail: Shape) -> list[Terms]:
    """The cotangent of each operand, given terms that start with a result's position."""
    given: dict[int, Terms] = {}
    for term in delta:
        given.setdefault(term.index[0].offset, []).append(term._replace(index=term.index[1:]))
    if tail and (independent := _as_batch(node, [k for k in range(len(wanted)) if wanted[k]])):
        points, results = independent
        found = backward([(results[k], d) for k, d in given.items()], list(points.values()), tail)
        return [found.pop(0) if is_wanted else [] for is_wanted in wanted]
    inputs, results = node.body.inputs, parts(node)
    node, copies = _with_own_copies(node, wanted)
    wanted = [*wanted, *[True] * len(copies)]
    columns = Columns(node, given, [k for k in range(len(wanted)) if wanted[k]], tail, back=True)
    seeds = {
        k: (columns.value(d, results[k]), columns.mask(d, results[k])) for k, d in given.items()
    }
    pulled = columns.deltas(_cotangents(node, seeds, wanted))
    ends = [*inputs, *copies]
    return backward([(ends[k], delta) for k, delta in pulled.items()], inputs, tail)
