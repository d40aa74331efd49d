"""Fixtures that run a test on every back end, poison new memory, and use a cache of their own."""

import gc
import os
import signal
import tempfile

import numpy as np
import pyopencl as cl
import pytest

import derivant as dv
from derivant.backends.memory import Pool
from derivant.backends.native import execution
from derivant.backends.opencl.device_memory import DeviceMemory

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

_CACHE = tempfile.TemporaryDirectory(prefix="derivant-tests-")
os.environ["DERIVANT_CACHE_DIR"] = _CACHE.name

DRIVERS = {device.name.split()[0].split("(")[0].lower(): device.name for device in dv.devices()}
TARGETS = {name: {"DERIVANT_BACKEND": name} for name in ("numpy", "native")}
if DRIVERS:
    driver = os.environ.get("DERIVANT_TEST_DRIVER") or next(iter(DRIVERS))
    TARGETS[driver] = {"DERIVANT_BACKEND": "opencl", "DERIVANT_DEVICE": DRIVERS[driver]}
    TARGETS["gpu"] = TARGETS[driver] | {"DERIVANT_SCHEDULE": "gpu"}


# LLVM's careful choice of instructions for long programs would take a third of the suite's time.
if not os.environ.get("DERIVANT_TEST_SWEEP"):
    execution._MAX_OPTIMISED_LENGTH = 1000


def _poison_new_memory():
    """With all bits set a float is NaN, so a read before a write spoils the result for certain."""
    empty, allocate = Pool.empty, DeviceMemory.allocate

    def poisoned_array(pool, shape, dtype):
        array = empty(pool, shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 255
        return array

    def poisoned_buffer(memory, size):
        buffer = allocate(memory, size)
        cl.enqueue_fill_buffer(memory.queue, buffer, np.uint8(255), 0, max(size, 1))
        return buffer

    Pool.empty, DeviceMemory.allocate = poisoned_array, poisoned_buffer


_poison_new_memory()


def pytest_sessionstart(session):
    if os.environ.get("CI") and not DRIVERS:
        raise pytest.UsageError("CI needs an OpenCL device.")


def pytest_collection_finish():
    gc.freeze()  # Else each full collection scans all that the test modules imported.


def _use(target, monkeypatch):
    monkeypatch.delenv("DERIVANT_DEVICE", raising=False)
    for variable, value in TARGETS[target].items():
        monkeypatch.setenv(variable, value)
    return TARGETS[target]["DERIVANT_BACKEND"]


@pytest.fixture(params=TARGETS)
def backend(request, monkeypatch):
    """Each back end and OpenCL schedule in turn, made the default for the test."""
    return _use(request.param, monkeypatch)


@pytest.fixture(params=[target for target in TARGETS if target != "numpy"])
def compiled_backend(request, monkeypatch):
    """Likewise, but only those that generate kernels."""
    return _use(request.param, monkeypatch)


@pytest.fixture
def native_backend(monkeypatch):
    """For checks of the schedule, which the compiled back ends share."""
    return _use("native", monkeypatch)


@pytest.fixture
def gpu_backend(monkeypatch):
    """The GPU schedule and copied memory, on the first OpenCL driver."""
    if "gpu" not in TARGETS:
        pytest.skip("no OpenCL device")
    return _use("gpu", monkeypatch)


@pytest.fixture
def default_backend(monkeypatch):
    """For wide sweeps: the default back end, or the target that DERIVANT_TEST_SWEEP names."""
    return _use(os.environ.get("DERIVANT_TEST_SWEEP", "native"), monkeypatch)
