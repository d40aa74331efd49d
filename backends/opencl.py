"""The OpenCL back end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from derivant.backends import dialects, memory
from derivant.backends.drivers import Device, refuse_after_fork, undisturbed
from derivant.backends.module import Launch, Module, unrolled
from derivant.backends.runtime import BYTE
from derivant.expressions import timing
from derivant.expressions.errors import DerivantError
from derivant.optimize.schedule.kernel import Target

# Optimising a longer source takes minutes.
_MAX_OPTIMISED_LINES = 20_000


def _apart(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """OpenCL does not define buffers that overlap, as those of f(x, x) would."""
    kept: list[np.ndarray] = []
    for x in inputs:
        shared = any(
            [
                (x is y or x.base is not None or y.base is not None) and np.may_share_memory(x, y)
                for y in kept
            ]
        )
        kept.append(x.copy() if shared else x)
    return kept


class OpenCLExecutable:
    direct: Callable[..., Any] | None = None

    def __init__(self, runtime: OpenCL, module: Module, program: cl.Program) -> None:
        self.runtime, self.module = runtime, module
        self.source, self.workspace_bytes = module.source, module.workspace_bytes
        launches = [x for x in unrolled(module.actions, once=True) if isinstance(x, Launch)]
        self._kernels = {launch.name: cl.Kernel(program, launch.name) for launch in launches}
        self._used = {block for launch in launches for block in launch.blocks}
        # A kernel holds its arguments until it is enqueued, so one thread at a time may set them.
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        refuse_after_fork()
        workspace = memory.POOL.empty((self.workspace_bytes,), BYTE)
        blocks = [*_apart(inputs), *outputs, self.module.constants, workspace]
        context, queue = self.runtime.context, self.runtime.queue
        buffers = {
            k: cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=blocks[k])
            if blocks[k].size
            else None
            for k in self._used
        }
        pending: list[tuple[Launch, cl.Event, float]] = []
        try:
            for action in unrolled(self.module.actions):
                if isinstance(action, Launch):
                    kernel = self._kernels[action.name]
                    with self._lock:
                        for k, block in enumerate(action.blocks):
                            kernel.set_arg(k, buffers[block])
                        event = cl.enqueue_nd_range_kernel(queue, kernel, (action.tasks,), (1,))
                    pending.append((action, event, time.perf_counter()))
                else:
                    _wait(pending)
                    action(blocks)
        finally:
            _wait(pending)


def _wait(pending: list[tuple[Launch, cl.Event, float]]) -> None:
    if pending and not timing.collectors:
        pending[-1][1].wait()
    elif pending:
        with timing.span("wait", "wait"):
            pending[-1][1].wait()
        for launch, event, enqueued in pending:
            queued, start, end = event.profile.queued, event.profile.start, event.profile.end
            begins = enqueued + (start - queued) * 1e-9
            timing.record(launch.label, "kernel", id(launch), begins, (end - start) * 1e-9)
    pending.clear()


class OpenCL:
    name = "opencl"

    def __init__(self, device: Device) -> None:
        handle = self.handle = device.handle
        self.device = device.name
        lanes = min(max(handle.native_vector_width_float // 2, 1), 8)
        self.target = Target(device.cores, lanes, 2**18, device.has_float64)
        self.key = (self.target, device.name, handle.driver_version, handle.platform.version)
        with undisturbed():
            self.context = cl.Context([handle])
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            self.queue = cl.CommandQueue(self.context, properties=profiling)

    def dialect(self) -> dialects.OpenCL:
        return dialects.OpenCL()

    def _built(self, module: Module, program: cl.Program) -> OpenCLExecutable:
        options = ["-w"] + ["-cl-opt-disable"] * (module.source.count("\n") > _MAX_OPTIMISED_LINES)
        try:
            return OpenCLExecutable(self, module, program.build(options, cache_dir=False))
        except cl.Error as error:
            raise DerivantError(
                f"The OpenCL compiler of {self.device} failed:\n{str(error)[:4000]}",
                'Choose another device with DERIVANT_DEVICE, or use backend="native" or "numpy".',
            ) from error

    def build(self, module: Module) -> tuple[OpenCLExecutable, bytes]:
        refuse_after_fork()
        with undisturbed():
            program = cl.Program(self.context, module.source)
            return self._built(module, program), bytes(program.binaries[0])

    def load(self, module: Module, binary: bytes) -> OpenCLExecutable:
        refuse_after_fork()
        with undisturbed():
            return self._built(module, cl.Program(self.context, [self.handle], [binary]))


@cache
def opencl(device: Device) -> OpenCL:
    refuse_after_fork()
    return OpenCL(device)
