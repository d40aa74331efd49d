"""What `--gpu` changes: each contender's arguments and results are on the card, and waited for."""

import math
import os

import numpy as np

from . import report
from .workload import Contender

LIBRARIES = ("jax", "torch")


def _mapped(function, value):
    if type(value) in (tuple, list):
        return [_mapped(function, part) for part in value]
    return function(value)


def card():
    """The queue of Derivant's GPU. With DERIVANT_SCHEDULE=gpu, a CPU driver may stand in."""
    import derivant as dv

    queue = dv.to_device(np.zeros(1, np.float32)).queue
    is_gpu = any(device.handle == queue.device and device.kind == "gpu" for device in dv.devices())
    if not is_gpu and os.environ.get("DERIVANT_SCHEDULE") != "gpu":
        raise SystemExit("OpenCL has no GPU.")
    return queue


def on_card(library: str, fn, args, read) -> Contender:
    if library == "jax":
        import jax

        return Contender(fn, jax.device_put(args, jax.devices("gpu")[0]), read)
    if library == "torch":
        import torch

        torch.set_default_device("cuda")
        args, wait, fetch = [x.cuda() for x in args], torch.cuda.synchronize, torch.Tensor.cpu
    else:
        import derivant as dv

        args, wait, fetch = dv.to_device(args), card().finish, lambda x: x.get()

    def call(*args):
        result = fn(*args)
        wait()
        return result

    return Contender(call, args, lambda result: read(_mapped(fetch, result)))


def measure_card(median_time) -> dict:
    """The bytes a second of a copy on the card. Its arithmetic rate is left out of the floors."""
    import pyopencl as cl

    queue = card()
    size = min(2**28, queue.device.max_mem_alloc_size // 4)
    source, target = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size) for _ in range(2))
    cl.enqueue_fill_buffer(queue, source, np.uint8(1), 0, size)
    seconds = median_time(lambda: cl.enqueue_copy(queue, target, source).wait())
    rates = {"bandwidth": 2 * size / seconds, "float64": math.inf, "float32": math.inf}
    return {"card": queue.device.name.strip(), "driver": queue.device.driver_version, **rates}


def kernel_times(fn, args) -> dict[str, float]:
    """The seconds that each kernel runs in one call, by the card's own clock."""
    import derivant as dv

    with dv.profile() as profile:
        fn(*args)
    return {entry.name: entry.seconds for entry in profile.kernels().entries}


def markdown(results: dict, rows: list[report.Row]) -> str:
    machine, lines = results["machine"], []
    for row in rows:
        ours, fastest = row.ours["opencl"], [row.fastest(library) for library in LIBRARIES]
        kernels = sum(ours["kernels"].values()) if "kernels" in ours else None
        times = [row.peers.get(who, {}).get("time") for who in fastest] + [
            ours.get("time"),
            kernels,
        ]
        ratio = report.times(row.ratio("opencl"))
        lines.append([row.family, row.name, *map(report.seconds, times), ratio])
    header = ["family", "workload", "JAX", "PyTorch", "Derivant", "in kernels", "ratio"]
    place = machine.get("error") or (
        f"{machine['card']}, driver {machine['driver']}, "
        f"where a copy moves {machine['bandwidth'] / 1e9:.0f} GB/s"
    )
    problems = [f"- Not counted: {problem}" for row in rows for problem in row.problems()]
    title = f"Scale {results['scale']:g}, on {place}. A ratio is the faster peer's time over ours."
    return "\n\n".join([title, report.table(header, lines), "\n".join(problems)])
