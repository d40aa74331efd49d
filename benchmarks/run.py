"""Race Derivant against its peers, and print the results as Markdown."""

import argparse
import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import ENTRIES, FAMILIES, SETS, gpu, load, report


class Measurement:
    """`benchmarks.measure` in a fresh process with cold caches. It sets up, then waits."""

    def __init__(self, python: str, task: tuple[str, ...], timeout: float):
        self.folder, self.left = tempfile.TemporaryDirectory(), timeout
        folder = self.folder.name
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")])),
            "TMPDIR": folder,  # torch keeps its precompiled headers there
            "DERIVANT_CACHE_DIR": f"{folder}/derivant",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch",
            "PYOPENCL_NO_CACHE": "1",
            "POCL_KERNEL_CACHE": "0",
            "CUDA_CACHE_DISABLE": "1",
            "JAX_ENABLE_COMPILATION_CACHE": "0",
            "JAX_ENABLE_X64": "1",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "DERIVANT_BACKEND"):
            env.pop(name, None)
        self.record, self.log = Path(folder, "record.json"), Path(folder, "log")
        command = [python, "-m", "benchmarks.measure", self.record, *task]
        with self.log.open("w") as out:
            pipes = {"stdin": subprocess.PIPE, "stdout": out, "stderr": out}
            self.child = subprocess.Popen(command, cwd=folder, env=env, process_group=0, **pipes)
        self.started = time.monotonic()

    def await_setup(self) -> None:
        """The child makes an empty record once it is ready."""
        while not self.record.exists() and self.child.poll() is None:
            if time.monotonic() > self.started + self.left:
                self.left = 0
                return self.stop()
            time.sleep(0.02)

    def result(self) -> dict:
        self.child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(self.left)
        if not self.left or self.child.poll() is None:
            return {"error": "timed out"}
        if self.child.returncode:
            print(self.log.read_text(errors="replace")[-2000:], file=sys.stderr)
            return {"error": f"failed with status {self.child.returncode}"}
        return json.loads(self.record.read_text())

    def stop(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)  # with any compiler that it started
            self.child.wait()


def measure(tasks: list[tuple[str, ...]], options) -> Iterator[dict]:
    """A record for each task. Several may set up at once, but each is timed alone."""
    for batch in itertools.batched(tasks, options.jobs, strict=False):
        with contextlib.ExitStack() as stack:
            running = []
            for task in batch:
                is_peer = task and not task[-1].startswith("derivant")
                python = options.peer_python if is_peer else sys.executable
                running.append(Measurement(python, task, options.timeout))
                stack.enter_context(running[-1].folder)
                stack.callback(running[-1].stop)
            for measurement in running:
                measurement.await_setup()
            for measurement in running:
                yield measurement.result()
                measurement.stop()


def races(chosen: list[tuple[str, str]], options, earlier: dict) -> Iterator[tuple[str, dict]]:
    """Each workload's name and entry, again whenever a record joins that."""
    entries, tasks = {}, []
    for family, name in chosen:
        workload = load(name, options.scale)
        entries[name] = {
            "family": family,
            "operations": workload.operations,
            "peers": earlier.get(name, {}).get("peers", {}),
            "ours": {},
        }
        able = [who for who in workload.peers if not options.gpu or who.startswith(gpu.LIBRARIES)]
        peers = [] if options.only_derivant or options.peers_from else able
        ours = [f"derivant-{backend}" for backend in options.backend]
        tasks += [(name, str(options.scale), who) for who in peers + ours]
    yield from entries.items()
    for (name, _, who), record in zip(tasks, measure(tasks, options)):
        print(f"{name}, {who}: {report.describe(record)}", file=sys.stderr)
        side = "ours" if who.startswith("derivant") else "peers"
        entries[name][side][who.removeprefix("derivant-")] = record
        yield name, entries[name]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add, many = parser.add_argument, {"nargs": "+", "action": "extend"}
    add("--family", choices=FAMILIES, **many)
    add("--workload", choices=ENTRIES, metavar="NAME", help=", ".join(ENTRIES), **many)
    add("--set", choices=SETS, default="main", help="unless workloads are named")
    add(
        "--backend",
        nargs="*",
        choices=["default", "opencl", "native", "numpy"],
        default=["default", "opencl"],
        help="default and opencl, if not given; with no names, only the peers run",
    )
    add("--gpu", action="store_true", help="race JAX and PyTorch with all data on the card")
    add("--scale", type=float, default=1.0, help="multiply each workload's work by this")
    add("--timeout", type=float, default=120, help="seconds for each contender (120)")
    add("--jobs", type=int, default=1, help="set up this many at once, which spoils set-up times")
    add("--peer-python", default=sys.executable, metavar="PATH", help="the peers' interpreter")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the ratios here")
    peers = parser.add_mutually_exclusive_group().add_argument
    peers("--only-derivant", action="store_true", help="run no peers")
    peers("--peers-from", type=Path, metavar="FILE", help="reuse the peers of an earlier --json")
    return parser.parse_args()


def main() -> int:
    options, earlier = parse_options(), {}
    if options.gpu:
        os.environ["BENCHMARK_GPU"], options.backend = "1", ["opencl"]
        # The small family times calls on a few numbers in the host's memory.
        options.family = options.family or [name for name in FAMILIES if name != "small"]
    else:
        os.environ["JAX_PLATFORMS"] = "cpu"
    chosen = [
        (entry.family, name)
        for name, entry in ENTRIES.items()
        if entry.family in (options.family or FAMILIES)
        and (name in options.workload if options.workload else entry.set == options.set)
    ]
    if not chosen:
        sys.exit("None of those workloads is in those families.")
    if options.peers_from:
        earlier = json.loads(options.peers_from.read_text())
        if earlier["scale"] != options.scale:
            sys.exit(f"{options.peers_from} was measured with --scale {earlier['scale']:g}.")
    results = {
        "scale": options.scale,
        "backends": options.backend,
        "peers_from": options.peers_from and options.peers_from.name,
        "machine": earlier.get("machine") or next(measure([()], options)),
        "workloads": {},
    }
    for name, entry in races(chosen, options, earlier.get("workloads", {})):
        results["workloads"][name] = entry
        if options.json:
            options.json.write_text(json.dumps(results))
    rows = [report.Row(name, **entry) for name, entry in results["workloads"].items()]
    print(gpu.markdown(results, rows) if options.gpu else report.markdown(results, rows))
    if options.chart:
        report.chart(rows, options.backend, options.chart)
    return int(any(row.problems() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
