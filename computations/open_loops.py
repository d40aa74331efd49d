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


def _while(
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


class WayBack:
    """A loop with a pass for each block of steps of `node`, from the last block to the first.

    `state` holds the carries of `node` at the start of the present block.
    """

    def __init__(self, node: Scan) -> None:
        self.node, self.loop = node, Loop(UNBOUNDED, False)
        self._step = unmarked_step(node.body.outputs)
        starts = (_whole(0), *node.operands[: node.body.carries])
        self._blocks = self._block_count()
        end, top = self.loop.carry(self._blocks), self.loop.carry(_whole(0))
        stacks = [self.loop.carry(layout.broadcast_to(x, (_SLOTS, *x.shape))) for x in starts]
        count = len(stacks)

        def bisect(carries: list[Node]) -> list[Node]:
            slot, (first, *state) = Formula(carries[0]) + 1, carries[1 : 1 + count]
            half = fn.floor_divide(Formula(end) - Formula(first), 2)
            found = [(Formula(first) + half).expression, *self._advanced(state, half * _BLOCK)]
            written = [_written(x, slot, y) for x, y in zip(carries[1 + count :], found)]
            return [slot.expression, *found, *written]

        latest = [_read(stack, Formula(top)) for stack in stacks]
        slot, *found = _while(
            lambda carries: Formula(carries[1]) + 1 < Formula(end), bisect, [top, *latest, *stacks]
        )
        self.state, self._end = found[1:count], Formula(end) - 1
        self.loop.updates |= {end: self._end.expression, top: (Formula(slot) - 1).expression}
        self.loop.updates.update(zip(stacks, found[count:]))

    def _block_count(self) -> Node:
        loop = Loop(UNBOUNDED, False)
        _, outputs = loop.include(self.node)
        steps = loop.carry(_whole(0))
        loop.updates[steps] = (
            Formula(steps) + Formula(is_running(outputs)).astype(INDEX)
        ).expression
        return fn.floor_divide(
            Formula(loop.close([steps], [])[0]) + (_BLOCK - 1), _BLOCK
        ).expression

    def _advanced(self, state: Sequence[Node], steps: Formula) -> list[Node]:
        body = self.node.body

        def step(carries: list[Node]) -> list[Node]:
            given = [*carries[1:], *self.node.operands[body.carries :]]
            updates = build.rewrite(self._step, replaced=dict(zip(body.inputs, given)))
            return [(Formula(carries[0]) + 1).expression, *updates]

        return _while(lambda carries: Formula(carries[0]) < steps, step, [_whole(0), *state])[1:]

    def block(self, inputs: Sequence[Node]) -> list[Node]:
        """The carries after a block, as a loop of fixed length. Steps past the end do nothing."""
        return parts(Scan(tuple(inputs), self.node.with_step(self._step).body, _BLOCK, False))

    def close(self, given: dict[Node, Node], finals: Sequence[Node]) -> list[Node]:
        """The last values of some carries, with the placeholders of the step as `given`."""
        self.loop.substitute(given, [])
        stop_when_false(
            self.loop, (Formula(self._blocks) > 0).expression, (self._end > 0).expression
        )
        return self.loop.close(finals, [])
