"""Which back end runs a program, and why."""

import os
from collections.abc import Sequence

import numpy as np

from derivant.backends import drivers
from derivant.backends.native import native
from derivant.backends.runtime import Runtime
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError

BACKENDS = ("opencl", "native", "numpy")


def _opencl(graph: Sequence[Node]) -> Runtime:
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
    needs_float64 = any(node.dtype == np.float64 and node.operands for node in graph)
    able = [device for device in matching if device.has_float64 or not needs_float64]
    if not able:
        raise DerivantError(
            f"{matching[0].name} has no float64.",
            "Pass float32 arrays, or choose another device or back end.",
        )
    from derivant.backends.opencl import opencl

    return opencl(able[0])


def choose(backend: str | None, graph: Sequence[Node]) -> tuple[Runtime | None, str]:
    """The runtime, which is None for NumPy, and the reason. A named one never falls back."""
    reason = "it was named" if backend else "DERIVANT_BACKEND names it"
    backend = backend or os.environ.get("DERIVANT_BACKEND")
    if backend == "numpy":
        return None, reason
    if backend == "opencl":
        return _opencl(graph), reason
    if backend == "native":
        if runtime := native():
            return runtime, reason
        raise DerivantError(
            'backend="native" needs a C compiler, and there is none.',
            "Install GCC or Clang, set CC to one, or name no back end.",
        )
    if backend:
        raise DerivantError(f"There is no back end {backend!r}.", f"Use one of {BACKENDS}.")
    if os.environ.get("DERIVANT_DEVICE"):
        return _opencl(graph), "DERIVANT_DEVICE names a device"
    if runtime := native():
        return runtime, "it has the shortest calls and builds, on the same cores"
    try:
        return _opencl(graph), "there is no C compiler"
    except DerivantError:
        return None, "there is neither a C compiler nor a suitable OpenCL device"
