"""Compiled functions among forks, threads and signals."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv

# Several tasks, so that every thread of a back end has work.
FUNCTION = """
import multiprocessing, os, signal, threading
import numpy as np, derivant as dv
x = np.linspace(0, 1, 200_000)
fn = dv.grad(lambda x: np.sum(np.sin(x)))
def works(): return np.allclose(fn(x), np.cos(x))
"""


def output_of(code):
    command = [sys.executable, "-c", FUNCTION + code]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, timeout=300, check=True
    ).stdout


def test_signals_and_fork(backend):
    handled, interrupted, child, parent = output_of("""
seen, numbers = [], [signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGFPE]
for number in numbers:
    signal.signal(number, lambda number, _: seen.append(number))
signal.signal(signal.SIGINT, signal.default_int_handler)
assert works()
for number in numbers:
    signal.raise_signal(number)
print(seen == numbers)

for delay in range(10):
    try:
        threading.Timer(delay / 997, os.kill, (os.getpid(), signal.SIGINT)).start()
        while True:
            fn(x)
    except KeyboardInterrupt:
        assert works()
print(works(), flush=True)

if not os.fork():
    signal.alarm(120)
    try:
        print(works() and np.allclose(dv.jit(np.exp)(x), np.exp(x)))
    except dv.DerivantError as error:
        print("refused" if "spawn" in str(error) else error)
    raise SystemExit
print(os.wait()[1] == 0 and works())
""").splitlines()
    assert handled == interrupted == parent == "True"
    assert child == ("refused" if backend == "opencl" else "True")


def test_an_interrupted_compilation_leaves_the_function_usable(native_backend, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    fn = dv.grad(lambda x: 0.731 * x**2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("llvmlite.binding.TargetMachine.emit_object", interrupt)
        fn(1.0)
    assert gc.isenabled()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fn, 1.0).result(120) == 1.462


COUNTED = "dv.fori_loop(0, 10**13, lambda k, y: np.cos(y) + y / 2, y)"
ENDLESS = "dv.while_loop(lambda y: y[0] < 2, np.cos, y)"


@pytest.mark.parametrize(
    ("loop", "size"),
    [(COUNTED, 1), (COUNTED, 100_000), (f"dv.fori_loop(0, 3, lambda k, y: {ENDLESS}, y)", 1)],
    ids=["serial", "parallel", "endless"],
)
def test_ctrl_c_stops_a_loop_that_would_run_for_days(native_backend, loop, size):
    assert (
        output_of(f"""
endless = dv.jit(lambda y: {loop})
endless.program(x[:{size}])
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    endless(x[:{size}])
except KeyboardInterrupt:
    print(works())
""")
        == "True\n"
    )


def test_a_first_compile_after_the_main_thread_has_ended(native_backend):
    assert (
        output_of("""
def late():
    threading.main_thread().join()
    print(works())
threading.Thread(target=late).start()
""")
        == "True\n"
    )


def test_a_fork_while_another_thread_compiles(native_backend):
    assert (
        output_of("""
import warnings
warnings.simplefilter("ignore")
assert dv.grad(lambda x: np.sum(np.cos(x)))(x).any()
def churn():
    for k in range(1, 10**6):
        if done: return
        dv.grad(lambda x: np.sum(np.exp(k * x)))(x[:k])
done, thread = False, threading.Thread(target=churn)
thread.start()
for _ in range(6):
    thread.join(0.013)
    if not os.fork():
        signal.alarm(120)
        os._exit(not works())
    print(os.wait()[1], end="")
done = True
""")
        == "0" * 6
    )


def test_a_discarded_program_frees_its_code(native_backend):
    fn = dv.jit(lambda x: x * 0.8125)
    assert fn(2.0) == fn(2.0) == 1.625
    engine = fn.program(2.0).executable._code._engine
    del fn
    for k in range(40):  # Recent programs are remembered for a while.
        dv.jit(lambda x, k=k: x, "numpy")(1.0)
    gc.collect()
    gc.collect()
    assert engine.closed


def test_eight_threads_share_tasks_and_workspace(backend):
    def f(A):
        return np.sin(A - np.mean(np.cos(A), 0)) @ A[:67]

    fn, A = dv.jit(f), np.random.default_rng(0).random((1009, 67))

    def work(k):
        first = fn(A + k)
        assert_allclose(first, f(A + k), 0, 1e-10)
        return all(np.array_equal(fn(A + k), first) for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))


def test_python_runs_while_a_kernel_does(compiled_backend):
    """The switch interval is so long that the other thread runs only if the call lets it."""
    fn, x = dv.jit(lambda x: np.sum(np.sin(x[:, None] * x))), np.linspace(0, 1, 2000)
    fn(x)
    go, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(fn(x) and ran for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
        other.join()
