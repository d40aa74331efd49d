"""Fixtures that run a test on every back end, and keep tests off the user's cache."""

import os
import tempfile

import pytest

import derivant as dv

_CACHE = tempfile.TemporaryDirectory(prefix="derivant-tests-")
os.environ["DERIVANT_CACHE_DIR"] = _CACHE.name

DRIVERS = {device.name.split()[0].split("(")[0].lower(): device.name for device in dv.devices()}
TARGETS = {name: {"DERIVANT_BACKEND": name} for name in ("numpy", "native")}
for driver, name in DRIVERS.items():
    TARGETS[driver] = {"DERIVANT_BACKEND": "opencl", "DERIVANT_DEVICE": name}
if DRIVERS:
    driver = os.environ.get("DERIVANT_TEST_GPU") or next(iter(DRIVERS))
    TARGETS["gpu"] = TARGETS[driver] | {"DERIVANT_SCHEDULE": "gpu"}


def pytest_sessionstart(session):
    if os.environ.get("CI") and not DRIVERS:
        raise pytest.UsageError("CI needs an OpenCL device.")


def _use(target, monkeypatch):
    monkeypatch.delenv("DERIVANT_DEVICE", raising=False)
    for variable, value in TARGETS[target].items():
        monkeypatch.setenv(variable, value)
    return TARGETS[target]["DERIVANT_BACKEND"]


@pytest.fixture(params=TARGETS)
def backend(request, monkeypatch):
    """Each back end and OpenCL driver in turn, made the default for the test."""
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
def numpy_backend(monkeypatch):
    """For sweeps that check the graph rather than the kernels: nothing is compiled.

    DERIVANT_TEST_SWEEP names another target for them, which takes many minutes.
    """
    return _use(os.environ.get("DERIVANT_TEST_SWEEP", "numpy"), monkeypatch)
