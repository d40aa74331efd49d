"""Which back end runs a program, and why."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from derivant.backends.opencl import drivers
from derivant.backends.opencl.drivers import Device
from derivant.backends.runtime import Runtime
from derivant.computations.nodes import (
    Call,
    Map,
    Node,
    Reduction,
    Scan,
    Scatter,
    Sum,
    Variable,
    walk,
)
from derivant.expressions.errors import DerivantError

BACKENDS = ("opencl", "native", "numpy")

# Round figures, a second: operations of a core and of a GPU, and bytes over the bus between them.
_CORE_RATE, _GPU_RATE, _BUS_RATE = 1e10, 1e12, 1e10
_ROUND_TRIP_SECONDS = 5e-5
# Less time on the CPU than this is not worth starting OpenCL for.
_MIN_SECONDS = 1e-3

# While compiling for arguments that are on a device: the device, and their OpenCL context.
resident: ContextVar[tuple[Device, Any] | None] = ContextVar("resident", default=None)


def _demands(graph: Sequence[Node]) -> tuple[float, float, float]:
    """Roughly: the operations, the bytes that host libraries need, and the waits for the host."""
    work = moved = trips = 0.0
    sparse: set[Node] = set()
    for node in graph:
        if isinstance(node, Scan):
            step = _demands(walk(node.body.outputs))
            work, moved = work + node.likely_length * step[0], moved + node.likely_length * step[1]
            trips += node.likely_length * (1 + step[2])
        elif isinstance(node, Call):
            moved, trips = moved + sum(map(_bytes, (node, *node.operands))), trips + 1
        elif _entries(node) * 8 < node.size or (node.shape and sparse.intersection(node.operands)):
            sparse.add(node)  # Its shape says nothing of its work.
        elif isinstance(node, Map):
            work += node.size * node.function.cost
        elif isinstance(node, Reduction | Scatter):
            work += _entries(node.source)
    return work, moved, trips


def _entries(node: Node) -> int:
    if isinstance(node, Sum) and all(isinstance(x, Scatter) for x in node.operands):
        return sum(map(_entries, node.operands))
    return node.source.size if isinstance(node, Scatter) else node.size


def _bytes(node: Node) -> int:
    return min(_entries(node), node.size) * node.dtype.itemsize


def _weigh(graph: Sequence[Node]) -> tuple[bool, str]:
    """Whether a GPU would be clearly faster, transfers included; and the reason."""
    work, moved, trips = _demands(graph)
    inner = {operand for node in graph for operand in node.operands}
    moved += sum(_bytes(x) for x in graph if isinstance(x, Variable) or x not in inner)
    here = work / (_CORE_RATE * (os.cpu_count() or 1))
    there = work / _GPU_RATE + moved / _BUS_RATE + (1 + trips) * _ROUND_TRIP_SECONDS
    pays = here > max(2 * there, _MIN_SECONDS)
    verb = "repay" if pays else "do not repay"
    return pays, f"about {work:.0e} operations {verb} moving {moved:.0e} bytes to a GPU and back"


def _needs_float64(graph: Sequence[Node]) -> bool:
    return any(
        _needs_float64(walk(x.body.outputs))
        if isinstance(x, Scan)
        else x.dtype == np.float64 and x.size > 0
        for x in graph
    )


def matching_devices() -> list[Device]:
    """The devices that DERIVANT_DEVICE allows."""
    drivers.refuse_after_fork()
    wanted, present = os.environ.get("DERIVANT_DEVICE", ""), drivers.devices()
    if not present:
        raise DerivantError(
            "There is no OpenCL device.",
            "Install the extra `intel` or a driver such as pocl-opencl-icd, or name no back end.",
        )
    matching = [device for device in present if wanted.lower() in device.name.lower()]
    if not matching:
        raise DerivantError(
            f"No OpenCL device has {wanted!r} in its name.",
            f"Set DERIVANT_DEVICE to part of one of: {'; '.join(d.name for d in present)}.",
        )
    return matching


def _opencl(graph: Sequence[Node], devices: Sequence[Device], context: Any = None) -> Runtime:
    """The first of the devices that can run the graph."""
    able = [device for device in devices if device.has_float64 or not _needs_float64(graph)]
    if not able:
        raise DerivantError(
            f"{devices[0].name} has no float64.",
            "Pass float32 arrays, and numbers as np.float32; or choose another device or back end.",
        )
    schedule = os.environ.get("DERIVANT_SCHEDULE", "")
    if schedule not in ("", "gpu"):
        raise DerivantError(f"There is no schedule {schedule!r}.", "DERIVANT_SCHEDULE can be gpu.")
    from derivant.backends.opencl.queueing import opencl

    return opencl(able[0], able[0].kind == "gpu" or bool(schedule), context)


def _native() -> Runtime:
    from derivant.backends.native.execution import native

    return native()


def _suitable(graph: Sequence[Node], reason: str) -> tuple[Runtime, str]:
    devices = matching_devices()
    if len({device.kind for device in devices}) > 1:
        pays, why = _weigh(graph)
        devices = sorted(devices, key=lambda device: (device.kind == "gpu") != pays)
        reason += f"; {why}"
    return _opencl(graph, devices), reason


def choose(backend: str | None, graph: Sequence[Node]) -> tuple[Runtime | None, str]:
    """The runtime, which is None for NumPy, and the reason. A named one never falls back."""
    reason = "it was named" if backend else "DERIVANT_BACKEND names it"
    backend = backend or os.environ.get("DERIVANT_BACKEND")
    if backend and backend not in BACKENDS:
        raise DerivantError(f"There is no back end {backend!r}.", f"Use one of {BACKENDS}.")
    if backend == "numpy":
        return None, reason
    if backend == "native":
        return _native(), reason
    if place := resident.get():
        return _opencl(graph, [place[0]], place[1]), "its arguments or results are on this device"
    if backend:
        return _suitable(graph, reason)
    if os.environ.get("DERIVANT_DEVICE"):
        return _suitable(graph, "DERIVANT_DEVICE names a device")
    reason = "it has the shortest calls and builds, on the same cores"
    if drivers.may_have_gpu():
        pays, why = _weigh(graph)
        gpus = [device for device in drivers.devices() if device.kind == "gpu"] if pays else []
        if any(device.has_float64 or not _needs_float64(graph) for device in gpus):
            return _opencl(graph, gpus), why
        reason = reason if pays else why
    return _native(), reason
