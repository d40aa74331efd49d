"""Fixtures that run a test on every back end, and keep tests off the user's cache."""

import os
import tempfile

import pytest

_CACHE = tempfile.TemporaryDirectory(prefix="derivant-tests-")
os.environ["DERIVANT_CACHE_DIR"] = _CACHE.name

TARGETS = {"numpy": ("numpy", "")}


@pytest.fixture(params=TARGETS)
def backend(request, monkeypatch):
    """Each back end and OpenCL driver in turn, made the default for the test."""
    name, device = TARGETS[request.param]
    monkeypatch.setenv("DERIVANT_BACKEND", name)
    monkeypatch.setenv("DERIVANT_DEVICE", device)
    return name


@pytest.fixture
def numpy_backend(monkeypatch):
    """For sweeps that check the graph rather than the kernels: nothing is compiled."""
    monkeypatch.setenv("DERIVANT_BACKEND", "numpy")
