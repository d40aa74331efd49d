"""A search for cliffs: programs that are far slower, to run or to build, than their like.

    python -m benchmarks.cliffs [spellings] [sizes] [random] [--counts] [--jobs NAME ...]

`spellings` compares the spellings of each job in `equivalents`, `sizes` the first spelling at
neighbouring sizes, and `random` the random programs of the tests. Each prints its worst first.
"""

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import derivant as dv
from tests.random_programs import TRACED, Builder, LargeBuilder

from .equivalents import JOBS
from .measure import median_time
from .report import seconds, table, times


class Cost(NamedTuple):
    """Seconds; or when counting, characters of source and operations."""

    build: float
    call: float


class Finding(NamedTuple):
    title: str
    cost: Cost
    # What it should cost.
    like: Cost


def cost_of(function, *args, counts=False):
    """The cost of a function that has not been called, with an empty cache, and its result."""
    gc.collect()
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, DERIVANT_CACHE_DIR=folder):
        start, result = time.perf_counter(), function(*args)
        build = time.perf_counter() - start
    if not counts:
        return Cost(build, median_time(function, args, 0.05)), result
    program = function.program(*args)
    return Cost(len(program.source), 1 + sum(x.operations for x in program.kernels)), result


def warm_up() -> None:
    """Import what the first build would."""
    cost_of(dv.hessian(lambda x: np.sum(np.sin(x) @ np.outer(x, x)), sparse=True), np.ones(9))


def costs_of(name, chosen=None, size=None, counts=False) -> dict[str, Cost]:
    """The costs of a job's spellings, whose results must agree."""
    job, costs, first = JOBS[name], {}, None
    x, spellings = job.spell(size or job.size)
    for spelling in chosen or spellings:
        costs[spelling], result = cost_of(job.transform(spellings[spelling]), x, counts=counts)
        first = result if first is None else first
        assert abs(result - first).max() <= 1e-9 * abs(first).max(), (name, spelling)
    return costs


def spellings(options) -> Iterator[Finding]:
    """Each spelling, against the best figures of any."""
    for name in options.jobs:
        costs = costs_of(name, counts=options.counts)
        best = Cost(*np.min([*costs.values()], axis=0))
        yield from (Finding(f"{name}: {spelling}", x, best) for spelling, x in costs.items())


def sizes(options) -> Iterator[Finding]:
    """One less than a power of two, which leaves the longest tails, against that power."""
    for name in options.jobs:
        size = max(8, 2 ** int(np.log2(JOBS[name].size)) // 2)
        first = next(iter(JOBS[name].spell(size)[1]))
        odd, even = (costs_of(name, [first], n, options.counts)[first] for n in (size - 1, size))
        yield Finding(f"{name}: {size - 1}, not {size}", odd, even)


def random(options) -> Iterator[Finding]:
    """Derivatives, against a floor: the compiled function itself, and a copy of the result."""
    for seed in range(options.seed, options.seed + options.programs):
        builder = (Builder if seed % 4 else LargeBuilder)(seed if seed % 4 else seed // 4)
        exec(builder.source, scope := TRACED | builder.constants)

        def values(x, f=scope["f"], k=builder.k):
            return f(x, k).ravel()

        def loss(x, values=values):
            return np.sum(np.sin(values(x)))

        derivatives = {"gradient": dv.grad(loss)}
        if True in builder.forms():
            derivatives["sparse Jacobian"] = dv.jacobian(values, sparse=True)
            if builder.has_short_hessian:
                derivatives["sparse Hessian"] = dv.hessian(loss, sparse=True)
        own, _ = cost_of(dv.jit(loss), builder.x, counts=options.counts)
        for kind, derivative in derivatives.items():
            cost, result = cost_of(derivative, builder.x, counts=options.counts)
            copying = result.size if options.counts else median_time(result.copy, (), 0.01)
            title = f"{kind} of {type(builder).__name__}({builder.seed})"
            yield Finding(title, cost, own._replace(call=own.call + copying))


SEARCHES = {search.__name__: search for search in (spellings, sizes, random)}


def worst(findings: list[Finding], field: str, options) -> str:
    show = "{:,.0f}".format if options.counts else seconds
    figures = [(x.title, getattr(x.cost, field), getattr(x.like, field)) for x in findings]
    figures.sort(key=lambda row: row[2] / row[1])
    rows = [[title, show(own), show(like), times(own / like)] for title, own, like in figures]
    measure = {"build": "source", "call": "operations"}[field] if options.counts else field
    return table(["worst", measure, "its like", "ratio"], rows[: options.rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("searches", nargs="*", choices=SEARCHES)
    parser.add_argument("--counts", action="store_true", help="time nothing: for a busy machine")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS, metavar="NAME")
    parser.add_argument("--programs", type=int, default=16, help="how many random programs")
    parser.add_argument("--seed", type=int, default=0, help="the first of them")
    parser.add_argument("--rows", type=int, default=10, help="how many of the worst to print")
    options = parser.parse_args()
    warm_up()
    for name in options.searches or SEARCHES:
        findings = list(SEARCHES[name](options))
        tables = [worst(findings, field, options) for field in Cost._fields]
        print(f"## {name}", *tables, "", sep="\n\n", flush=True)


if __name__ == "__main__":
    main()
