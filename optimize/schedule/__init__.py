"""From an optimized graph to a `Schedule`: kernels, library calls and the buffers between them.

`planning` chooses how each contraction and scatter is carried out, `fusion` what is stored and
which kernel computes it, `interior` where a kernel needs no boundary tests, `nests` the order and
width of its loops, and `buffers` where everything lives. `kernel` is the form they share.
For a GPU, `gpu` changes the plans and `tiles` takes the place of `interior` and `nests`.
"""

from collections.abc import Sequence

from derivant.computations.nodes import Node, Variable
from derivant.optimize.schedule.buffers import lay_out
from derivant.optimize.schedule.kernel import Place, Schedule, Target
from derivant.optimize.schedule.sequencing import Context, lower


def schedule(inputs: Sequence[Variable], outputs: Sequence[Node], target: Target) -> Schedule:
    ends = [*inputs, *outputs]
    context = Context(target, sum(node.size * node.dtype.itemsize for node in ends))
    arguments = [context.buffer(node.size, node.dtype) for node in ends]
    places = [Place(buffer) for buffer in arguments]
    steps = lower(dict(zip(inputs, places)), list(zip(outputs, places[len(inputs) :])), context)
    return lay_out(steps, arguments, len(inputs))
