"""What differs between systems and processors. .ci/other_systems runs this file under emulators."""

import gc
import runpy
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal
from ulps import arguments, inaccurate

import derivant as dv
from derivant.expressions.elementary import VECTOR_FORMULAS


@pytest.fixture(autouse=True)
def default_backend(monkeypatch):
    monkeypatch.delenv("DERIVANT_BACKEND", raising=False)


def native(f):
    return dv.jit(f, backend="native")


EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_main_job(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["fit_kinetics.py", "--experiments", "1"])
    runpy.run_path(str(EXAMPLES / "fit_kinetics.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1].rstrip(".")) < 1e-3


def test_a_sparse_jacobian_for_scipy(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["brusselator.py", "--size", "5", "--backend", "native"])
    runpy.run_path(str(EXAMPLES / "brusselator.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "(native)" in printed and "50 unknowns, 300 entries" in printed


def test_the_default_is_compiled():
    assert dv.grad(np.sin).program(1.0).backend == "native"


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kernels_of_elementary_functions(dtype):
    points = [arguments(function, dtype, 9) for function in VECTOR_FORMULAS]
    ufuncs = [getattr(np, f.name, None) or getattr(scipy.special, f.name) for f in VECTOR_FORMULAS]
    results = native(lambda points: [f(*own) for f, own in zip(ufuncs, points)])(points)
    wrong = {f: inaccurate(f, *rest) for f, *rest in zip(VECTOR_FORMULAS, points, results)}
    assert not {f: found for f, found in wrong.items() if found}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_kernels_of_many_kinds(dtype):
    def f(A, B, k):
        return [
            A @ B,
            A.T @ A[:, 0],
            np.max(A, axis=0) + np.sum(A[k], axis=0),
            np.bincount(k, B[:, 0], 67),
            np.rint(9 * A) + np.floor(9 * A) + A % 0.375 + scipy.special.gammaln(1 + A),
            k // 7 + k % 5,
            dv.scan(lambda total, row: (0.5 * total + row, None), B[0], B)[0],
        ]

    random = np.random.default_rng(0)
    A, B = random.random((67, 45), dtype), random.random((45, 37), dtype)
    k = random.integers(0, 67, 45)
    expected = f(A, B, k)
    expected[-1] = B[0] * 0.5**45 + 0.5 ** np.arange(45)[::-1] @ B
    for found, plain in zip(native(f)(A, B, k), expected, strict=True):
        assert_allclose(found, plain, 300 * np.finfo(dtype).eps, 300 * np.finfo(dtype).eps)


def test_kernels_on_threads():
    fn, x = native(dv.grad(lambda x: np.sum(np.sin(x)) ** 2)), np.linspace(0, 1, 200_003)
    with ThreadPoolExecutor(3) as pool:
        for shift, found in enumerate(pool.map(lambda shift: fn(x + shift), range(6))):
            assert_allclose(found, 2 * np.sum(np.sin(x + shift)) * np.cos(x + shift), 1e-10)


def test_discarded_programs_leave_the_others_working():
    kept = native(lambda x: x + 1)
    for k in range(3):
        assert native(lambda x, k=k: x * (k + 2))(1.0) == k + 2
        gc.collect()
        assert kept(float(k)) == k + 1


def test_shared_arrays_between_processes():
    name = uuid.uuid4().hex * 6
    x = dv.shared_array(name, (2, 3), np.float32)
    x[:] = 3
    code = f"""
import numpy as np, derivant as dv
theirs = dv.shared_array({name + "b"!r}, (2, 3), np.float32)
dv.jit(np.square, backend="native")(dv.attach({name!r}), out=theirs)
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        seen = dv.attach(name + "b")
        with pytest.raises(dv.DerivantError, match="taken"):
            dv.shared_array(name + "b", 1)
        other.kill()
    with pytest.raises(dv.DerivantError, match="no shared array"):
        dv.attach(name + "b")
    assert not dv.shared_array(name + "b", 1).any()
    assert_array_equal(seen, x * x, strict=True)


def test_shared_names():
    name = uuid.uuid4().hex
    lower, upper = dv.shared_array(f"a {name}", 0), dv.shared_array(f"A {name}", (), bool)
    seen = dv.attach(f"A {name}")
    dv.close_shared(upper)
    upper[...] = True
    assert seen and dv.attach(dv.shared_name(lower)).shape == (0,)
    with pytest.raises(dv.DerivantError, match="no shared array"):
        dv.attach(f"A {name}")
    with pytest.raises(dv.DerivantError, match="no room"):
        dv.shared_array(name, 2**50)
    with dv.shared_results():
        results = [native(np.negative)(np.ones(2))]
    assert list(dv.attach(dv.shared_name(results[0]))) == [-1, -1]
