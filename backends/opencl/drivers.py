"""Finding OpenCL devices, and starting their drivers without side effects on the process."""

import ctypes
import glob
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple

from derivant.expressions.errors import DerivantError

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")
_GPU_FILES = ("/dev/dri/render*", "/dev/nvidia*", "/dev/dxg", "/dev/mali*", "/dev/kgsl*")
_STANDARD_SIGNALS = range(1, 32)

_lock = threading.RLock()
# The processes that have begun to use OpenCL: this one, or the one that it was forked from.
_started_in: set[int] = set()


class Device(NamedTuple):
    """An OpenCL device. DERIVANT_DEVICE picks one by any part of its name."""

    name: str
    kind: str
    cores: int
    has_float64: bool
    handle: Any

    def __repr__(self) -> str:
        return f"{self.name} ({self.kind}, {self.cores} compute units)"


@contextmanager
def undisturbed() -> Iterator[None]:
    """Drivers replace signal handlers as they start and compile, and warn of empty build logs."""
    # Before the lock is taken, so that a child forked meanwhile never waits for its copy.
    refuse_after_fork()
    _started_in.add(os.getpid())
    libc = ctypes.CDLL(None) if os.name == "posix" else None
    saved = {number: ctypes.create_string_buffer(256) for number in _STANDARD_SIGNALS}
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pyopencl")
        warnings.filterwarnings("ignore", message="Non-empty compiler output")
        readable = [
            k for k, action in saved.items() if libc and not libc.sigaction(k, None, action)
        ]
        try:
            yield
        finally:
            for number in readable if libc else ():
                libc.sigaction(number, saved[number], None)  # type: ignore[union-attr]


def is_forked() -> bool:
    return bool(_started_in) and os.getpid() not in _started_in


def refuse_after_fork() -> None:
    if is_forked():
        raise DerivantError(
            "OpenCL was started before this process was forked, and its drivers would hang.",
            'Start processes with multiprocessing.get_context("spawn"), or use backend="native".',
        )


@cache
def _has_gpu_file() -> bool:
    return any(map(glob.glob, _GPU_FILES))


def may_have_gpu() -> bool:
    """Without starting OpenCL, which is slow: on Linux, every GPU has a device file."""
    return not is_forked() and (sys.platform != "linux" or _has_gpu_file())


def _register_intel_runtime() -> None:
    """The `intel` extra installs its driver where the OpenCL loader does not look."""
    for distribution in metadata.distributions(name="intel-opencl-rt"):
        for file in distribution.files or ():
            if file.name in _INTEL_LIBRARIES:
                path = os.path.abspath(str(distribution.locate_file(file)))
                known = [x for x in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if x]
                os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys([*known, path]))


@cache
def devices() -> list[Device]:
    """Every OpenCL device, the preferred ones first."""
    with undisturbed():
        _register_intel_runtime()
        import pyopencl as cl

        try:
            handles = [
                device for platform in cl.get_platforms() for device in platform.get_devices()
            ]
        except cl.Error:  # How the loader says that there is no platform.
            handles = []
    return sorted(map(described, handles), key=_rank)


@cache
def described(handle: Any) -> Device:
    """A device that is not only a CPU counts as a GPU, as Oclgrind does."""
    import pyopencl as cl

    name = f"{handle.platform.name.strip()}: {handle.name.strip()}"
    kind = "cpu" if handle.type & ~cl.device_type.DEFAULT == cl.device_type.CPU else "gpu"
    return Device(name, kind, handle.max_compute_units, "cl_khr_fp64" in handle.extensions, handle)


def _rank(device: Device) -> tuple:
    """CPUs first, Intel's driver before others; then GPUs, those with their own memory first."""
    if device.kind == "cpu":
        return 0, not device.name.startswith("Intel")
    return 1, bool(device.handle.host_unified_memory), -device.cores
