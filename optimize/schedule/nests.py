"""The loop nest of a kernel: each value in the outermost loop that can hold it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from derivant.expressions.index import Axis, Shape, axes_of
from derivant.expressions.interning import postorder
from derivant.expressions.scalar import Fold, Load, Scalar, walk
from derivant.optimize.schedule.kernel import Store, indices


@dataclass(eq=False)
class Loop:
    """A loop over one of the kernel's axes, or one that accumulates `folds`."""

    axis: Axis
    body: Block
    folds: Sequence[Fold] = ()
    lanes: int = 1


Block = list[Scalar | Loop | Store]


def define(roots: Sequence[Scalar], bound: frozenset[Axis], known: set[Scalar]) -> Block:
    """Define all that the roots need and that depends only on `bound` axes, adding it to `known`.

    Folds over one axis share a loop unless one needs the other.
    """
    levels: dict[Scalar, int] = {}
    stages: dict[int, tuple[list[Scalar], dict[Axis, list[Fold]]]] = {}
    for x in postorder(roots, lambda x: () if x in known else x.operands):
        levels[x] = level = 0 if x in known else max([levels[y] for y in x.operands], default=0)
        if x not in known and x.axes <= bound:
            values, folds = stages.setdefault(level, ([], {}))
            if isinstance(x, Fold):
                folds.setdefault(x.axis, []).append(x)
                levels[x] += 1
            else:
                values.append(x)
    block: Block = []
    for _, (values, folds) in sorted(stages.items()):
        block += values
        known.update(values)
        for axis, siblings in folds.items():
            body = define([fold.body for fold in siblings], bound | {axis}, set(known))
            block.append(Loop(axis, body, siblings))
            known.update(siblings)
    return block


def nest(domain: Shape, stores: Sequence[Store]) -> Block:
    values, known, bound = [store.value for store in stores], set[Scalar](), frozenset[Axis]()
    top = block = define(values, bound, known)
    for axis in axes_of(domain):
        bound |= {axis}
        body = define(values, bound, known)
        block.append(Loop(axis, body))
        block = body
    block += stores
    return top if domain else _with_early_stores(top)


def _with_early_stores(block: Block) -> Block:
    """Straight-line code with each store as soon after its value as their order allows.

    Fewer values then wait in registers, which spares the compiler as much as the processor.
    """
    stores = [item for item in block if isinstance(item, Store)]
    written = {store.buffer for store in stores}
    reads = {x.buffer for x in walk(store.value for store in stores) if isinstance(x, Load)}
    if not written.isdisjoint(reads.union(*[index.sources for index in indices(stores)])):
        return block
    waiting, ready, result = deque(stores), set[Scalar](), Block()
    for item in block[: -len(stores)]:
        result.append(item)
        ready.update(item.folds if isinstance(item, Loop) else [item])  # type: ignore[list-item]
        while waiting and waiting[0].value in ready:
            result.append(waiting.popleft())
    return result
