"""Race Derivant against its peers, and print the results as Markdown."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import ENTRIES, FAMILIES, SETS, gpu, load, report


def measure(*task: str, timeout: float) -> dict:
    """Run `benchmarks.measure` in a fresh process with cold caches."""
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [sys.path[0], os.getenv("PYTHONPATH")])),
            "TMPDIR": folder,  # torch keeps its precompiled headers there
            "DERIVANT_CACHE_DIR": f"{folder}/derivant",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch",
            "PYOPENCL_NO_CACHE": "1",
            "POCL_KERNEL_CACHE": "0",
            "JAX_ENABLE_COMPILATION_CACHE": "0",
            "JAX_ENABLE_X64": "1",
        }
        for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "DERIVANT_BACKEND"):
            env.pop(name, None)
        record, log = Path(folder, "record.json"), Path(folder, "log")
        command = [sys.executable, "-m", "benchmarks.measure", record, *task]
        with log.open("w") as out:
            child = subprocess.Popen(
                command, cwd=folder, env=env, stdout=out, stderr=out, process_group=0
            )
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            return {"error": f"timed out after {timeout:g} s"}
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)  # with any compiler that it started
                child.wait()
        if child.returncode:
            print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
            return {"error": f"failed with status {child.returncode}"}
        return json.loads(record.read_text())


def race(family: str, name: str, options, earlier: dict) -> dict:
    workload = load(name, options.scale)

    def enter(who):
        record = measure(name, str(options.scale), who, timeout=options.timeout)
        print(f"{name}, {who}: {report.describe(record)}", file=sys.stderr)
        return record

    if options.peers_from:
        peers = earlier.get(name, {}).get("peers", {})
    else:
        able = [who for who in workload.peers if not options.gpu or who.startswith(gpu.LIBRARIES)]
        peers = {} if options.only_derivant else {who: enter(who) for who in able}
    return {
        "family": family,
        "operations": workload.operations,
        "target": workload.target,
        "peers": peers,
        "ours": {backend: enter(f"derivant-{backend}") for backend in options.backend},
    }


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
        "machine": earlier.get("machine") or measure(timeout=120),
        "workloads": {},
    }
    for family, name in chosen:
        results["workloads"][name] = race(family, name, options, earlier.get("workloads", {}))
        if options.json:
            options.json.write_text(json.dumps(results))
    rows = [report.Row(name, **entry) for name, entry in results["workloads"].items()]
    print(report.markdown(results, rows))
    if options.chart:
        report.chart(rows, options.backend, options.chart)
    return int(any(row.problems() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
