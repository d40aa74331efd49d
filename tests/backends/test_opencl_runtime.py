"""Binaries, users' own memory, forks and interrupts."""

import os
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import pytest

import derivant as dv
from derivant.backends import cache, choice
from derivant.backends.opencl import queueing

X = np.linspace(0.1, 2, 1201)


@pytest.fixture
def handle(gpu_backend):
    return choice.matching_devices()[0].handle


@pytest.fixture
def builds(monkeypatch):
    built, build = [], queueing.OpenCL.build
    monkeypatch.setattr(queueing.OpenCL, "build", lambda *a: built.append(a) or build(*a))
    return built


def run(script, **environment):
    command = [sys.executable, "-W", "ignore", "-c", script]
    subprocess.run(command, check=True, timeout=120, env=os.environ | environment)


def test_the_cached_binary_is_that_of_the_device_in_use():
    if not any(device.name.startswith("Portable") for device in dv.devices()):
        pytest.skip("no PoCL, which can offer two different devices")
    script = """
import numpy as np, pyopencl as cl, pyopencl.array, derivant as dv
from derivant.backends.opencl import queueing
both = [x.handle for x in dv.devices() if x.name.startswith("Portable")]
context = cl.Context(both)
x = pyopencl.array.to_device(cl.CommandQueue(context, context.devices[1]), np.arange(5.0))
assert dv.jit(lambda x: x + 41)(x).get()[1] == 42
queueing.OpenCL.build = None
assert dv.jit(lambda y: y + 41)(x).get()[1] == 42
"""
    run(script, POCL_DEVICES="basic pthread")


def test_a_binary_that_the_driver_refuses_is_built_again(gpu_backend, builds, monkeypatch):
    write = cache.write
    with monkeypatch.context() as patch:
        patch.setattr(cache, "write", lambda key, value: write(key, (value[0], b"another's" * 99)))
        dv.jit(lambda x: x * 1.0625)(X)
    for f in (lambda y: y * 1.0625, lambda z: z * 1.0625):
        np.testing.assert_array_equal(dv.jit(f)(X), X * 1.0625)
    assert len(builds) == 2


def test_arrays_in_shared_virtual_memory(handle):
    if not handle.svm_capabilities:
        pytest.skip("no shared virtual memory")
    context = cl.Context([handle])
    queue = cl.CommandQueue(context)
    allocator = pyopencl.tools.SVMAllocator(context, queue=queue)
    host = X[:1200].reshape(40, 30)
    x, f = pyopencl.array.to_device(queue, host, allocator), dv.jit(lambda x: x * x)
    for view in (lambda a: a[:30], lambda a: a[10:], lambda a: a.T[:, 3:33], lambda a: a[5:35]):
        np.testing.assert_array_equal(f(view(x)).get(), view(host) ** 2)
    on_host = dv.jit(np.sum, backend="numpy")
    np.testing.assert_allclose(on_host.submit(x[7:]).result(), host[7:].sum())


def test_a_users_queue_waits_for_the_call_that_reads_its_array(handle):
    context = cl.Context([handle])
    queue = cl.CommandQueue(context)
    x, f = pyopencl.array.to_device(queue, X), dv.jit(lambda x: x + 1)
    f(x).finish()
    gate = cl.UserEvent(context)
    x.add_event(gate)
    try:
        y = f(x)
        cl.enqueue_fill_buffer(queue, x.base_data, np.float64(0), 0, x.nbytes)
        queue.flush()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    np.testing.assert_array_equal(y.get(), X + 1)


def test_repeated_calls_on_the_device_notice_every_change(gpu_backend):
    scale = [2.0]
    f = dv.jit(lambda pair, c: {"y": pair[0] * scale[0] + c * pair[1]})
    square = X[:900].reshape(30, 30)
    x = dv.to_device(square)
    for view in (lambda a: a, lambda a: a, lambda a: a.T, lambda a: a[:5], lambda a: a[7:12]):
        for c in (1.0, 3.0):
            found = f((view(x), view(x)), c)["y"].get()
            np.testing.assert_allclose(found, view(square) * (2 + c))
    scale[0] = 4.0
    np.testing.assert_allclose(f((x[:5], x[:5]), 1.0)["y"].get(), square[:5] * 5)
    np.testing.assert_allclose(f((square[:5], square[:5]), 1.0)["y"], square[:5] * 5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_fork_while_another_thread_starts_opencl_or_runs_a_call():
    run("""
import os, threading, numpy as np, derivant as dv
from derivant.backends.opencl import drivers
inside, leave = threading.Event(), threading.Event()
def hold():
    with drivers.undisturbed():
        inside.set()
        leave.wait()
f = dv.jit(np.sin, backend="numpy")
ended = f.submit(np.zeros(3))
ended.result()
dv.calling.submission._starter(os.getpid()).submit(hold)
inside.wait()
waiting = f.submit(np.zeros(3))
if not (child := os.fork()):
    refusals = 0
    for action in (dv.devices, waiting.result, waiting.done):
        try:
            action()
        except dv.DerivantError as error:
            refusals += "fork" in str(error)
    os._exit(refusals + ended.done() + (f.submit(np.zeros(3)).result().sum() == 0))
leave.set()
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 5
""")


def test_an_interrupt_stops_a_long_loop_of_launches(gpu_backend, monkeypatch):
    def smooth(y, steps):
        return dv.scan(lambda y, x: (np.sin(np.roll(y, 1)) + x, None), y, steps)[0]

    events, enqueue = [], cl.enqueue_nd_range_kernel

    def interrupted(*arguments):
        if len(events) == 60:
            unfinished.append(sum(event.command_execution_status > 0 for event in events))
            raise KeyboardInterrupt
        events.append(enqueue(*arguments))
        return events[-1]

    f, y, steps, unfinished = dv.jit(smooth), np.linspace(0, 1, 20_000), np.zeros(99), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(queueing, "_MAX_AHEAD", 4 * queueing._LAUNCH_WORK)
        patch.setattr(cl, "enqueue_nd_range_kernel", interrupted)
        f(y, steps)
    assert unfinished[0] <= 10
    found = f(y, steps)
    for _ in steps:
        y = np.sin(np.roll(y, 1))
    np.testing.assert_allclose(found, y)
