"""With no back end named, native code runs; a named one never falls back."""

import numpy as np
import pytest

import derivant as dv
from derivant.backends.opencl import drivers


@pytest.fixture(autouse=True)
def nothing_named(monkeypatch):
    for variable in ("DERIVANT_BACKEND", "DERIVANT_DEVICE"):
        monkeypatch.delenv(variable, raising=False)


def cube(backend=None):
    return dv.jit(dv.grad(lambda x: x**3), backend)


def test_without_a_compiler_or_a_device(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(drivers, "devices", list)
    assert cube()(2.0) == 12
    assert cube().program(2.0).backend == "native"
    with pytest.raises(dv.DerivantError, match="no OpenCL device"):
        cube("opencl")(2.0)


def test_names_that_match_nothing(monkeypatch):
    with pytest.raises(dv.DerivantError, match="no back end 'cuda'"):
        cube("cuda")(np.ones(()))
    monkeypatch.setenv("DERIVANT_DEVICE", "abacus")
    with pytest.raises(dv.DerivantError, match=r"[Nn]o OpenCL device"):
        cube()(2.0)
