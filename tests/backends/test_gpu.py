import math
import subprocess
import sys

import gpu_kernels
import numpy as np
import pytest

import derivant as dv
from derivant.backends import choice
from derivant.backends.module import unrolled
from derivant.backends.opencl import drivers

X = np.linspace(0.1, 2, 5003)


@pytest.fixture
def device(gpu_backend):
    return choice.matching_devices()[0]


@pytest.fixture
def memory(device):
    from derivant.backends.opencl.queueing import device_memory

    return device_memory(device)


@pytest.fixture
def transfers(memory, monkeypatch):
    """The sizes of the arrays that go to the device, and of those that come back."""
    sent, fetched = [], []
    holding, download = memory.holding, memory.download
    monkeypatch.setattr(memory, "holding", lambda x: sent.append(x.nbytes) or holding(x))
    monkeypatch.setattr(
        memory, "download", lambda x, *a: fetched.append(x.nbytes) or download(x, *a)
    )
    return sent, fetched


@pytest.mark.parametrize("kind", gpu_kernels.KINDS)
def test_each_kind_of_kernel(kind, gpu_backend):
    program = gpu_kernels.check(kind)
    on_host = [kernel for kernel in program.kernels if "host's library" in kernel.source]
    assert bool(on_host) == (kind is gpu_kernels.library_call)
    if not kind.__name__.endswith(("elementwise", "segment_sums", "library_call", "time_scatter")):
        assert "__local" in program.source


def test_a_symmetric_product_is_a_tiled_kernel(gpu_backend):
    a, w = gpu_kernels.normal((3001, 37), 3001)
    f = dv.jit(lambda a, w: a.T @ (w[:, None] * a))
    np.testing.assert_allclose(f(a, w), a.T @ (w[:, None] * a), atol=1e-10)
    assert "fma(" in f.program(a, w).source and "library" not in f.program(a, w).explain()


def test_float32_sums_are_accurate_and_repeat(gpu_backend):
    x = np.full((3, 1_000_003), 0.1, np.float32)
    f = dv.jit(lambda x: (x.sum(), x.sum(axis=1), x.ravel()[: 11 * 270_000].reshape(11, -1).sum(1)))
    for found, again, count in zip(f(x), f(x), (x.size, x.shape[1], 270_000)):
        np.testing.assert_allclose(found, count * float(x[0, 0]), 1e-6)
        assert (found == again).all()
    assert "double" not in f.program(x).source


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_run_time_collisions_are_summed_accurately_and_repeat(dtype, gpu_backend):
    def add_at(x, k):
        y, counts = np.zeros(400, dtype), np.zeros(400, np.int32)
        np.add.at(y, k, x)
        np.add.at(counts, k, (x > 0).astype(np.int32) - 2)
        return y, counts

    random, info = np.random.default_rng(0), np.finfo(dtype)
    k = random.integers(10, 390, 5003)
    # Each place has a scale of its own.
    x = (random.standard_normal(5003) * 10.0 ** (k % 60 - 30)).astype(dtype)
    special = [(np.inf, 1), (-np.inf, 1), (np.inf, -np.inf), (np.nan, 1), (info.max, -info.max / 2)]
    special += [(info.smallest_subnormal,) * 2, (0, 0)]
    x[:14], k[:14] = np.ravel(special), np.arange(14) // 2
    f = dv.jit(add_at)
    (y, counts), expected = f(x, k), [math.fsum(x[k == place]) for place in range(4, 400)]
    np.testing.assert_array_equal(y[:4], [np.inf, -np.inf, np.nan, np.nan])
    np.testing.assert_allclose(y[4:], expected, 2 * info.eps)
    np.testing.assert_array_equal(counts, np.bincount(k, (x > 0) - 2, 400))
    np.testing.assert_array_equal(f(x[::-1], k[::-1])[0], y)


def test_a_loop_of_small_steps_is_one_launch(gpu_backend):
    def step(y, x):
        y = np.tanh(weights @ y + x)
        return y, y.max()

    weights, start, xs = gpu_kernels.normal((40, 40), 40, (9, 40))
    f, y = dv.jit(lambda y, xs: dv.scan(step, y, xs)), start
    tops = [(y := step(y, x)[0]).max() for x in xs]
    for found, expected in zip(f(start, xs), (y, tops)):
        np.testing.assert_allclose(found, expected, 1e-9)
    assert len([*unrolled(f.program(start, xs).executable.module.actions, bool)]) == 1


def test_float32_quotients_and_roots_are_correctly_rounded(gpu_backend):
    x, y = np.exp(gpu_kernels.normal(20_011, 20_011, dtype=np.float32))
    quotient, root = dv.jit(lambda x, y: (x / y, np.sqrt(x)))(x, y)
    assert (quotient == x / y).all() and (root == np.sqrt(x)).all()


def test_large_arrays_pass_through_the_pinned_slots(gpu_backend):
    x = np.arange(1_500_001.0)
    np.testing.assert_array_equal(dv.jit(lambda x: x[::-1])(x), x[::-1])


def test_constants_are_uploaded_once(transfers):
    table = np.cos(X)
    f = dv.jit(lambda c: c * table)
    for c in (1.0, 2.0, 3.0):
        np.testing.assert_allclose(f(c), c * table)
    assert sum(size >= table.nbytes for size in transfers[0]) == 1


def test_a_library_call_moves_only_its_windows(transfers):
    f = dv.jit(
        lambda x: np.linalg.inv(np.sin(x[:144].reshape(12, 12) ** 3) + 12 * np.eye(12)).sum()
    )
    np.testing.assert_allclose(f(X), f.__wrapped__(X))
    assert max(transfers[1]) == 144 * 8


def test_the_pool_is_bounded(memory, monkeypatch):
    monkeypatch.setattr(memory, "limit", 2**20)
    for size in range(2**18, 2**18 + 30):
        dv.to_device(np.zeros(size, np.uint8))
    assert memory.pool.managed_bytes - memory.pool.active_bytes <= 2**20 + 2**19


def test_running_out_of_memory_leaves_the_function_usable(memory, monkeypatch):
    import pyopencl as cl

    def refuse(size):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    f = dv.jit(np.sin)
    with monkeypatch.context() as full:
        full.setattr(memory, "allocate", refuse)
        for call in (f, lambda x: f.submit(x).result()):
            with pytest.raises(dv.DerivantError, match=f"needs {2 * X.nbytes:,} bytes"):
                call(X)
    np.testing.assert_allclose(f(X), np.sin(X))


def test_the_largest_allocation_is_respected(memory, monkeypatch):
    monkeypatch.setattr(memory, "largest", X.nbytes - 1)
    with pytest.raises(dv.DerivantError, match=f"{X.nbytes:,} bytes in one piece"):
        dv.jit(np.sum)(X)
    monkeypatch.delenv("DERIVANT_SCHEDULE")
    with pytest.raises(dv.DerivantError, match="in one piece"):
        dv.jit(np.sum)(X)


def test_hundreds_of_arguments_and_results(compiled_backend):
    f = dv.jit(lambda *xs: tuple(xs[k] * xs[k + 1] for k in range(299)))
    xs = X[:300]
    np.testing.assert_allclose(f(*xs), xs[:-1] * xs[1:])


def test_a_device_without_float64(device, monkeypatch):
    def f(x):
        return dv.scan(lambda y, row: (y + row, y), x[:50], x[:5000].reshape(100, 50))[0].mean() / 3

    single = device._replace(name="Single", has_float64=False)
    monkeypatch.setattr(drivers, "devices", lambda: [single, device])
    monkeypatch.setenv("DERIVANT_DEVICE", "Single")
    x, expected = X.astype(np.float32), (X[:50].sum() + X[:5000].sum()) / 150
    np.testing.assert_allclose(dv.jit(f)(x), expected, 1e-5)
    assert "double" not in dv.jit(f).program(x).source
    with pytest.raises(dv.DerivantError, match="Single has no float64"):
        dv.jit(f)(X)
    monkeypatch.delenv("DERIVANT_DEVICE")
    assert dv.jit(f).program(X).device == device.name


def test_the_default_weighs_work_against_transfers(device, monkeypatch):
    for name in ("DERIVANT_BACKEND", "DERIVANT_DEVICE", "DERIVANT_SCHEDULE"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(drivers, "devices", lambda: [device, device._replace(name="G", kind="gpu")])
    monkeypatch.setattr(drivers, "may_have_gpu", lambda: True)
    monkeypatch.setattr(choice.os, "cpu_count", lambda: 8)
    pairs = dv.jit(lambda x: np.exp(x[:, None] * x).sum(axis=1))
    heavy, small = pairs.program(X), pairs.program(X[:50])
    streaming = dv.jit(lambda x: 2 * x + 1).program(np.zeros(10**7))
    assert heavy.device == "G" and "operations repay" in heavy.reason
    for program in (small, streaming):
        assert program.device != "G" and "do not repay" in program.reason


def test_a_small_problem_does_not_start_opencl(native_backend):
    script = """
import os, sys, numpy as np, derivant as dv
del os.environ["DERIVANT_BACKEND"]
dv.backends.opencl.drivers.may_have_gpu = lambda: True
assert dv.jit(np.sin).submit(np.zeros(9)).result().sum() == 0 and "pyopencl" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
