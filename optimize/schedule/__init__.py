"""From an optimized graph to a `Schedule`: kernels, library calls and the buffers between them.

`planning` chooses how each sum and scatter (`scatters`) is carried out, `fusion` what is stored and
which kernel computes it, `sequencing` their order, `nests` a kernel's loops, and `buffers` where
everything lives. `verification` checks the result. `cpu` and `gpu` hold what is their own.
"""

from collections.abc import Sequence

from derivant.computations.nodes import Node, Variable
from derivant.optimize.schedule.assembly import TileSum
from derivant.optimize.schedule.buffers import lay_out
from derivant.optimize.schedule.kernel import Kernel, Location, Schedule, Step, operations_of
from derivant.optimize.schedule.sequencing import Context, lower
from derivant.optimize.schedule.target import Target
from derivant.optimize.schedule.verification import verify

# The workspace should stay within this many times the bytes of inputs and results.
_HEADROOM = 3
# Recomputing to keep it there may multiply the work by this, once it outgrows the cache.
_MAX_EXTRA_WORK = 1.5


def _scheduled(inputs: Sequence[Variable], outputs: Sequence[Node], context: Context) -> Schedule:
    arguments = [context.buffer(node.size, node.dtype) for node in (*inputs, *outputs)]
    places = [Location(buffer) for buffer in arguments]
    steps = lower(dict(zip(inputs, places)), list(zip(outputs, places[len(inputs) :])), context)
    return lay_out(steps, arguments, len(inputs))


def _leanest(inputs: Sequence[Variable], outputs: Sequence[Node], target: Target) -> Schedule:
    traffic = sum(node.size * node.dtype.itemsize for node in (*inputs, *outputs))
    plan = _scheduled(inputs, outputs, Context(target, traffic, _HEADROOM))
    limit = max(_HEADROOM * traffic, target.cached_bytes)
    if plan.workspace_bytes <= limit or not all(map(_is_fused, plan.steps)):
        return plan
    # A kernel holds what it reads and what it writes, so each gets under half of the room.
    lean = _scheduled(inputs, outputs, Context(target, traffic, 0.45 * _HEADROOM))
    is_cheap = operations_of(lean.steps) <= _MAX_EXTRA_WORK * operations_of(plan.steps)
    return lean if is_cheap and lean.workspace_bytes <= limit else plan


def schedule(inputs: Sequence[Variable], outputs: Sequence[Node], target: Target) -> Schedule:
    return verify(_leanest(inputs, outputs, target))


def _is_fused(step: Step) -> bool:
    """Loops, library calls and tiled products store their operands whatever the room."""
    return isinstance(step, Kernel) and not any(isinstance(x, TileSum) for x in step.nodes)
