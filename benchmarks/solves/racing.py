"""Timing one contender, at the loosest tolerance that makes it accurate."""

import contextlib
import importlib
import os
import tempfile
import time

import numpy as np

from ..measure import IMPORTS, median_time

ACCURACY = 1e-5


@contextlib.contextmanager
def cold_caches():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["DERIVANT_CACHE_DIR"] = folder
        yield


@cold_caches()
def reference_of(build) -> np.ndarray:
    return np.asarray(next(iter(build().peers.values()))(1e-9)())


@cold_caches()
def race(build, who: str, reference: np.ndarray) -> tuple[float | None, float | None]:
    """The time of a warm call and of the first; None if no tolerance is tight enough."""
    for module in IMPORTS["derivant"]:
        importlib.import_module(module)
    job, first = build(), None
    entry = job.ours if who == "derivant" else job.peers[who]
    for tolerance in (10.0**-k for k in range(3, 13)):
        start = time.perf_counter()
        found = np.asarray((fn := entry(tolerance))())
        first = first or time.perf_counter() - start
        share = len(found) / job.members if job.members else 1
        shared = [x[: len(y)] for x, y in ((found, reference), (reference, found))]
        if np.max(abs(np.subtract(*shared))) < ACCURACY * np.max(abs(reference)):
            return median_time(fn, (), 0.4) / share, first
    return None, None
