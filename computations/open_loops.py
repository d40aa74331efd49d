"""Building loops that stop by themselves, and the way back through one.

Its number of steps is known only when it has run, so their values cannot be stored in rows. The way
back takes blocks of steps, last first, each from a checkpoint that bisection finds. That needs the
memory of a few dozen carries, and for n steps about log2(n / 32) / 2 further runs of the loop.
"""

from collections.abc import Callable, Sequence

from derivant.computations import build, layout
from derivant.computations.checkpoints import dependents
from derivant.computations.loops import Loop, parts
from derivant.computations.nodes import UNBOUNDED, Node, Scan, walk
from derivant.computations.stopping import (
    goes_on,
    is_running,
    only_where,
    unmarked_step,
)
from derivant.expressions import functions as fn
from derivant.expressions.formula import INDEX, Formula
from derivant.expressions.index import identity

_BLOCK = 32
# Bisection stacks up at most this many checkpoints, which is enough for 2**36 steps.
_SLOTS = 32


def stop_when_false(loop: Loop, at_start: Node, after_step: Node) -> None:
    """Make a loop of `UNBOUNDED` length run while a scalar condition holds."""
    flag = loop.carry(at_start)
    loop.updates[flag] = after_step
    holds, updates = build.apply(goes_on, flag), list(loop.updates.values())
    guarded = only_where(holds, updates, dependents(walk(updates), loop.starts))
    for carry, update in zip(list(loop.updates), guarded):
        loop.updates[carry] = build.apply(fn.where, holds, update, carry)


def repeat_while(
    holds: Callable[[list[Node]], Formula],
    step: Callable[[list[Node]], Sequence[Node]],
    starts: Sequence[Node],
) -> list[Node]:
    loop = Loop(UNBOUNDED, False)
    carries = [loop.carry(start) for start in starts]
    updates = list(step(carries))
    loop.updates.update(zip(carries, updates))
    stop_when_false(loop, holds(list(starts)).expression, holds(updates).expression)
    return loop.close(carries, [])


def _whole(number: int) -> Node:
    return Node.literal(number, INDEX)


def _is_slot(stack: Node, slot: Formula) -> Formula:
    """A mask rather than an index, so that the stack's sparsity pattern stays known."""
    return Formula(build.coordinate(identity(stack.shape)[0], stack.shape)) == slot


def _written(stack: Node, slot: Formula, value: Node) -> Node:
    copies = Formula(layout.broadcast_to(value, stack.shape))
    return fn.where(_is_slot(stack, slot), copies, Formula(stack)).expression


def _read(stack: Node, slot: Formula) -> Node:
    return build.total(fn.mask(_is_slot(stack, slot), Formula(stack)).expression, [0])


def _block_count(node: Scan) -> Node:
    loop = Loop(UNBOUNDED, False)
    _, outputs = loop.include(node)
    steps = loop.carry(_whole(0))
    loop.updates[steps] = (Formula(steps) + Formula(is_running(outputs)).astype(INDEX)).expression
    return fn.floor_divide(Formula(loop.close([steps], [])[0]) + (_BLOCK - 1), _BLOCK).expression


def after_block(node: Scan, inputs: Sequence[Node]) -> list[Node]:
    """The carries after a block, as a loop of fixed length. Steps past the end do nothing."""
    body = node.with_step(unmarked_step(node.body.outputs)).body
    return parts(Scan(tuple(inputs), body, _BLOCK, False))


def close_by_blocks(back: Loop, finals: Sequence[Node], node: Scan, ahead: Loop) -> list[Node]:
    """The last carries of `back`, which makes a pass for each block of `node`, the last first.

    `ahead` is `node` opened. In `back`, its carries stand for their values at a block's start.
    """
    back.starts = {carry: back.starts[carry] for carry in back.needed(finals)}
    read = ahead.needed([back.updates[carry] for carry in back.starts])
    step = unmarked_step([ahead.updates[carry] for carry in read])
    starts, blocks = [_whole(0), *[ahead.starts[carry] for carry in read]], _block_count(node)
    end, top = Formula(back.carry(blocks)), back.carry(_whole(0))
    stacks = [back.carry(layout.broadcast_to(x, (_SLOTS, *x.shape))) for x in starts]

    def advance(carries: list[Node]) -> list[Node]:
        updates = build.rewrite(step, replaced=ahead.fixed | dict(zip(read, carries[1:])))
        return [(Formula(carries[0]) - 1).expression, *updates]

    def bisect(carries: list[Node]) -> list[Node]:
        slot, (first, *state) = Formula(carries[0]) + 1, carries[1 : 1 + len(stacks)]
        half = fn.floor_divide(end - Formula(first), 2)
        state = repeat_while(
            lambda x: Formula(x[0]) > 0, advance, [(half * _BLOCK).expression, *state]
        )
        found = [(Formula(first) + half).expression, *state[1:]]
        written = [_written(x, slot, y) for x, y in zip(carries[1 + len(stacks) :], found)]
        return [slot.expression, *found, *written]

    latest = [_read(stack, Formula(top)) for stack in stacks]
    slot, *found = repeat_while(lambda x: Formula(x[1]) + 1 < end, bisect, [top, *latest, *stacks])
    back.updates |= {end.expression: (end - 1).expression, top: (Formula(slot) - 1).expression}
    back.updates.update(zip(stacks, found[len(stacks) :]))
    back.substitute(ahead.fixed | dict(zip(read, found[1:])), [])
    stop_when_false(back, (Formula(blocks) > 0).expression, (end > 1).expression)
    return back.close(finals, [])
