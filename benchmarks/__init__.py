"""Races of Derivant against its peers. `python benchmarks/run.py --help` runs them.

Each family is one module, whose WORKLOADS are functions from a scale to a `Workload`; `second` and
`third` have another module for each. To profile one workload, from the repository's root:

    from benchmarks import load
    fn, args = load("brusselator").derivant("opencl")
"""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from .workload import Workload

FAMILIES = ("sparse", "dense", "fused", "blas", "small", "loops")
SETS = {"main": __name__, "second": f"{__name__}.second", "third": f"{__name__}.third"}


class Entry(NamedTuple):
    set: str
    family: str
    build: Callable[[float], Workload]


ENTRIES = {
    build.__name__: Entry(name, family, build)
    for name, package in SETS.items()
    for family in FAMILIES
    for build in import_module(f"{package}.{family}").WORKLOADS
}


def load(name: str, scale: float = 1) -> Workload:
    """The named workload, with about `scale` times its usual work."""
    return ENTRIES[name].build(scale)
