"""Races the jobs, and prints the results as Markdown."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import geometric_mean

from ..report import seconds, table, times
from . import __doc__ as usage
from . import fits, ode, pde
from .racing import race, reference_of

# For each family: its jobs, and the targets for the mean ratio and for the least.
FAMILIES = {"ode": (ode.JOBS, 10, 3), "pde": (pde.JOBS, 2, 1), "fits": (fits.JOBS, 5, 1)}


TIMEOUT = 90


def apart(function, *args):
    """Its result from a new process, or None for each figure if that takes too long."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        try:
            return pool.submit(function, *args).result(TIMEOUT)
        except TimeoutError:
            pool.kill_workers()
            return None, None


def row_of(build, with_peers: bool) -> tuple[list[str], float | None]:
    name, reference = build.__name__, apart(reference_of, build)
    found = {}
    for who in ["derivant", *(build().peers if with_peers else ())]:
        found[who] = call, first = apart(race, build, who, reference)
        print(f"{name}, {who}: {seconds(call)} (first result {seconds(first)})", file=sys.stderr)
    own, first = found.pop("derivant")
    who = min([x for x in found if found[x][0]], key=found.get, default=None)
    ratio = found[who][0] / own if who and own else None
    peer = [who or "-", seconds(who and found[who][0])]
    return [name, *peer, seconds(own), times(ratio), seconds(first)], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("jobs", nargs="*", help="jobs or families; all if none is named")
    parser.add_argument("--only-derivant", action="store_true", help="time no peers")
    options, rows, goals = parser.parse_args(), [], []
    for family, (jobs, mean, least) in FAMILIES.items():
        chosen = [x for x in jobs if not options.jobs or {family, x.__name__} & {*options.jobs}]
        found = [row_of(build, not options.only_derivant) for build in chosen]
        rows += [[family, *row] for row, _ in found]
        if ratios := [ratio for _, ratio in found if ratio]:
            figures = geometric_mean(ratios), mean, min(ratios), least
            goals.append([family, *map(times, figures)])
    header = ["family", "job", "fastest peer", "its time", "ours", "ratio", "first result"]
    print(table(header, rows), end="\n\n")
    print(table(["family", "mean ratio", "target", "least ratio", "target"], goals))


if __name__ == "__main__":
    os.environ |= {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu"}
    main()
