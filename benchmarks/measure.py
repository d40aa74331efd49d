"""One measurement, in a process of its own.

    python -m benchmarks.measure FILE WORKLOAD SCALE CONTENDER    # a contender
    python -m benchmarks.measure FILE                             # the machine

Either writes a JSON record to FILE. With BENCHMARK_GPU set, it is of the card. Once it has set up,
it leaves FILE empty, and waits for the end of its standard input before it times anything.
"""

import importlib
import json
import os
import statistics
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from . import gpu, load
from .workload import Contender

# Imported before the clock starts, with what each library would import on first use.
IMPORTS = {
    "derivant": [
        *["derivant", "derivant.backends.native.execution", "derivant.backends.opencl.queueing"],
        *["sympy", "networkx", "opt_einsum", "scipy.linalg", "platformdirs", "psutil"],
    ],
    "jax": ["jax"],
    "jax-asdex": ["jax", "benchmarks.asdex_peer"],
    "torch": ["torch", "torch.func", "torch._dynamo", "torch._inductor.compile_fx"],
    "casadi": ["casadi"],
    "sympy": ["sympy"],
    "symengine": ["symengine"],
}


def median_time(fn, args=(), duration=0.7) -> float:
    """The median of warm calls. Short calls are timed in batches of about a millisecond."""
    names = {f"a{k}": a for k, a in enumerate(args)}
    timer = timeit.Timer(f"fn({', '.join(names)})", globals={"fn": fn, **names})

    def sample(batch, seconds, least):
        times, end = [], time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            times.append(timer.timeit(batch) / batch)
        return statistics.median(times)

    rough = sample(1, duration / 3, 1)
    return sample(max(1, int(1e-3 / rough)), duration, 5 if rough < duration else 3)


def leaves(result) -> list:
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result.tocsr() if sp.issparse(result) else np.asarray(result)]


def size_in_bytes(array) -> int:
    """A sparse matrix counts as CSR with 32-bit indices."""
    if sp.issparse(array):
        return array.data.nbytes + 4 * (array.nnz + array.shape[0] + 1)
    return array.nbytes


def fingerprint(array) -> dict:
    """An array's size, its norm, and eight sums of its entries with pseudo-random signs.

    A sign depends on the entry's flat position alone, so storage makes no difference. The sums
    of two arrays differ by about the norm of the arrays' difference.
    """
    if sp.issparse(array):
        entries = array.tocoo()
        values, bits = entries.data, np.ravel_multi_index(entries.coords, array.shape)
    else:
        values, bits = array.ravel(), np.arange(array.size)
    values, bits = values.astype(np.float64), bits.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    signs = bits.astype(np.uint8)
    return {
        "size": int(np.prod(array.shape)),
        "dtype": array.dtype.name,
        "norm": float(np.linalg.norm(values)),
        "sums": [float(np.sum(np.where(signs >> k & 1, values, -values))) for k in range(8)],
    }


def await_turn(record: Path) -> None:
    record.touch()
    sys.stdin.read()


def measure_contender(record: Path, name: str, scale: str, who: str) -> dict:
    library, _, variant = who.partition("-")
    for module in IMPORTS.get(who, IMPORTS[library]):
        importlib.import_module(module)
    workload, ours = load(name, float(scale)), library == "derivant"

    start = time.perf_counter()
    fn, args, read = Contender(*workload.derivant(variant)) if ours else workload.peers[who]()
    compiled = fn
    if on_card := os.environ.get("BENCHMARK_GPU"):
        fn, args, read = gpu.on_card(library, fn, args, read)
    result = fn(*args)
    setup = time.perf_counter() - start

    del result  # so that its memory can be used again, as in a solver's loop
    outputs = leaves(read(fn(*args)))
    prints = [fingerprint(array) for array in outputs]
    size = sum(map(size_in_bytes, [*workload.args, *outputs]))
    del outputs
    await_turn(record)
    return {
        "time": median_time(fn, args, 0.3 if on_card else 0.7),
        "setup": setup,
        "outputs": prints,
        "bytes": size,
        "workspace": int(compiled.program(*args).workspace_bytes) if ours else None,
        "kernels": gpu.kernel_times(fn, args) if ours and on_card else None,
    }


def measure_machine(record: Path) -> dict:
    """Bytes read and written a second by a copy, and operations a second by BLAS, on all cores."""
    await_turn(record)
    if os.environ.get("BENCHMARK_GPU"):
        return gpu.measure_card(median_time)
    cores = os.cpu_count()
    source, target = np.ones((2, cores, 2**24 // cores))
    with ThreadPoolExecutor(cores) as pool:
        copy = median_time(lambda: list(pool.map(np.copyto, target, source)))
    machine = {"cores": cores, "bandwidth": 2 * source.nbytes / copy}
    for dtype in ("float64", "float32"):
        machine[dtype] = 2 * 1536**3 / median_time(np.matmul, np.ones((3, 1536, 1536), dtype))
    return machine


if __name__ == "__main__":
    path, task = Path(sys.argv[1]), sys.argv[2:]
    path.write_text(json.dumps((measure_contender if task else measure_machine)(path, *task)))
    os._exit(0)  # Some libraries take a second to shut down.
