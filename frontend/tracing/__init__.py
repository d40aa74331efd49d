"""Running the user's code on tensors, and knowing when it must run again.

A `Trace` never calls the user's function itself. It calls a copy, in which all that the function
reaches is a stand-in: `twins` for the user's own functions, modules and objects, `libraries` for
NumPy, SciPy, `math` and the builtins. `mirrors` note what is read and written, and each read
becomes one of the `guards`. Nothing is patched globally.
"""

from derivant.tracing.returned import results, variables
from derivant.tracing.trace import Trace, call, current, running, stand_in

__all__ = [
    "Trace",
    "call",
    "current",
    "results",
    "running",
    "stand_in",
    "variables",
]
