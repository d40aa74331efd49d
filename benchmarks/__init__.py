"""Races of Derivant against its peers. `python benchmarks/run.py --help` runs them.

Each family is one module, whose MAIN and SECOND lists hold functions from a scale to a
`Workload`. The second set has other formulas, sizes and dtypes, to expose tuning to the first.
To profile one workload, from the repository's root:

    from benchmarks import load
    fn, args = load("brusselator").derivant("opencl")
"""

from . import blas, dense, fused, loops, small, sparse
from .workload import Workload

FAMILIES = {m.__name__.split(".")[-1]: m for m in (sparse, dense, fused, blas, small, loops)}
BUILDERS = {f.__name__: f for m in FAMILIES.values() for f in m.MAIN + m.SECOND}


def load(name: str, scale: float = 1) -> Workload:
    """The named workload, with about `scale` times its usual work."""
    return BUILDERS[name](scale)
