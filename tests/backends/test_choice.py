"""With no back end named, whichever is present runs; a named one never falls back."""

import numpy as np
import pytest

import derivant as dv
from derivant.backends.opencl import drivers


@pytest.fixture(autouse=True)
def nothing_named(monkeypatch):
    for variable in ("DERIVANT_BACKEND", "DERIVANT_DEVICE", "CC"):
        monkeypatch.delenv(variable, raising=False)


def cube(backend=None):
    return dv.jit(dv.grad(lambda x: x**3), backend)


def test_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert cube()(2.0) == 12
    assert cube().program(2.0).backend == ("opencl" if dv.devices() else "numpy")
    with pytest.raises(dv.DerivantError, match="needs a C compiler"):
        cube("native")(2.0)


def test_without_a_compiler_or_a_device(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(drivers, "devices", list)
    assert cube()(2.0) == 12
    assert "neither a C compiler nor" in cube().program(2.0).explain()
    with pytest.raises(dv.DerivantError, match="no OpenCL device"):
        cube("opencl")(2.0)


def test_a_failing_compiler_is_quoted(monkeypatch, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text("#!/bin/sh\necho 'the licence has expired' >&2\nexit 1\n")
    compiler.chmod(0o700)
    monkeypatch.setenv("CC", str(compiler))
    with pytest.raises(dv.DerivantError, match="the licence has expired"):
        cube("native")(2.0)


def test_names_that_match_nothing(monkeypatch):
    with pytest.raises(dv.DerivantError, match="no back end 'cuda'"):
        cube("cuda")(np.ones(()))
    monkeypatch.setenv("DERIVANT_DEVICE", "abacus")
    with pytest.raises(dv.DerivantError, match=r"[Nn]o OpenCL device"):
        cube()(2.0)
