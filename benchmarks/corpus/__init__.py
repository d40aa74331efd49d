"""Functions of published packages, called unedited. `python -m benchmarks.corpus` scores them.

Each module's CASES maps a name to a function of a vector and two points, which lie in different
branches where the function has any. The cases were chosen before any was traced, and stay whether
they pass or not.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

# pvlib imports h5py, which has no wheel for this Python, to read files that no case uses.
sys.modules["h5py"] = module_from_spec(ModuleSpec("h5py", None))
