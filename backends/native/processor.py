"""The processor that this process runs on."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from derivant.optimize.schedule.target import Target

_CACHE_FIELDS = {"2": "core_cache_bytes", "3": "shared_cache_bytes"}


class Processor(NamedTuple):
    """As LLVM names it."""

    triple: str
    name: str
    features: str


@cache
def processor() -> Processor:
    # On Windows, LLVM's linker in the process reads only ELF objects.
    triple = llvm.get_process_triple() + "-elf" * (os.name == "nt")
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # The system does not tell; the processor's name implies them.
        features = ""
    return Processor(triple, llvm.get_host_cpu_name(), features)


def _cache_sizes() -> dict[str, int]:
    """Only Linux lists them. Elsewhere `Target` has typical ones."""
    return {
        _CACHE_FIELDS[level]: int(path.read_text().strip().removesuffix("K")) * 1024
        for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if (level := path.with_name("level").read_text().strip()) in _CACHE_FIELDS
    }


def native_target() -> Target:
    triple, _, features = processor()
    has = {name[1:] for name in features.split(",") if name.startswith("+")}
    is_arm, has_avx512 = triple.startswith(("aarch64", "arm64")), {"avx512dq", "avx512vl"} <= has
    return Target(
        cores=os.process_cpu_count() or 1,
        lanes=8 if has_avx512 else 4 if "avx2" in has else 2,
        parallel_work=2**17,
        has_fma=is_arm or "fma" in has,
        registers=32 if is_arm or has_avx512 else 16,
        pairs_vectors=True,
        maps_patterns=True,
        has_cheap_launches=True,
    )._replace(**_cache_sizes())  # type: ignore[arg-type]
