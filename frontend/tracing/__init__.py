"""Running the user's code on tensors, and knowing when it must run again.

A `Trace` never calls the user's function itself. It calls a copy, in which all that the function
reaches is one of the `stand_ins`: `twins` for the user's own functions, modules and objects,
`libraries` for NumPy, SciPy, `math` and the builtins. `mirrors` note what is read and written, and
each read becomes one of the `guards`. An object that has no stand-in is compared with a snapshot.
What neither understands has the function traced on every call. Nothing is patched globally.

When Python tests a traced value, `sources` and `branch_syntax` rewrite the copies, so that `arms`
and `merged_loops` can run both arms of a branch and `joins` can make one value of two.
"""

from derivant.tracing.repetition import repeated
from derivant.tracing.returned import results, variables
from derivant.tracing.stand_ins import Tracer, call
from derivant.tracing.trace import current, stand_in

__all__ = ["Tracer", "call", "current", "repeated", "results", "stand_in", "variables"]
