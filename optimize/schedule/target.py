"""All that a schedule knows of the device that will run it."""

from typing import NamedTuple

import numpy as np


class Target(NamedTuple):
    cores: int
    # How many doubles a SIMD register holds.
    lanes: int
    # Work, in operations, from which spreading a kernel over the cores pays.
    parallel_work: int
    has_float64: bool = True
    has_fma: bool = False
    # How many SIMD registers a core has.
    registers: int = 16
    # Whether vectors of two registers compile well, so that a long formula can overlap with itself.
    pairs_vectors: bool = False
    # A core's own cache (L2), and the one that the cores share (L3).
    core_cache_bytes: int = 2**20
    shared_cache_bytes: int = 2**25
    is_gpu: bool = False
    # The work-items in a group, and the local memory that they share.
    group_size: int = 1
    local_bytes: int = 0
    # Whether work-items can add to a 64-bit integer, or raise it, all at once.
    has_atomics: bool = False
    # Whether a launch costs no more than a call, so that kernels need not share one.
    has_cheap_launches: bool = False
    # Whether the runtime hands out a large constant pattern itself, so that no kernel copies it.
    maps_patterns: bool = False
    # How many memory blocks a launch can take, if there is a limit.
    max_blocks: int | None = None
    # Without the host's libraries, products and running sums become kernels.
    has_libraries: bool = True

    def lanes_of(self, dtype: np.dtype) -> int:
        return self.lanes * 8 // dtype.itemsize

    @property
    def near_bytes(self) -> int:
        """An array this large stays in a core's cache, beside the few others that a kernel uses."""
        return self.core_cache_bytes // 4

    @property
    def cached_bytes(self) -> int:
        """Likewise for the shared cache."""
        return self.shared_cache_bytes // 4
