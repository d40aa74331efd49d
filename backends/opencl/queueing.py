"""The OpenCL back end. CPU devices work in the host's own arrays; others in copies of them."""

import atexit
import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from derivant.backends import memory
from derivant.backends.generation import Generated
from derivant.backends.lowering.instructions import BYTE
from derivant.backends.module import BlockView, Launch, LibraryCall, Module, launches, unrolled
from derivant.backends.opencl.device_memory import Array, Buffer, DeviceMemory
from derivant.backends.opencl.drivers import Device, is_forked, refuse_after_fork, undisturbed
from derivant.backends.rendering.opencl_c import OpenCLC
from derivant.expressions import timing
from derivant.expressions.errors import DerivantError
from derivant.optimize.schedule.gpu.work_groups import power_below
from derivant.optimize.schedule.target import Target

# Optimising a longer source takes minutes.
_MAX_OPTIMISED_LINES = 20_000
_MAX_GROUP = 256
_MAX_STAGED_BYTES = 2**16
# A long loop of launches gets no further ahead of the device than this.
_MAX_PENDING = 4096

Pending = list[tuple[Launch, cl.Event, float]]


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


def _extent(view: BlockView) -> tuple[int, int]:
    """The first byte that the view covers, and how many."""
    if 0 in view.shape:
        return view.offset, 0
    reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides)]
    first = view.offset + sum(min(reach, 0) for reach in reaches)
    return first, sum(map(abs, reaches)) + view.dtype.itemsize


def _detached(call: LibraryCall) -> LibraryCall:
    """The same call, with each view in a block of its own: the operands', then the result's."""
    *operands, result = [
        view._replace(block=k, offset=view.offset - _extent(view)[0])
        for k, view in enumerate([*call.operands, call.result])
    ]
    return call._replace(operands=tuple(operands), result=result)


class OpenCLExecutable:
    direct: Callable[..., Any] | None = None

    def __init__(self, runtime: OpenCL, module: Module, program: cl.Program) -> None:
        self.runtime, self.module = runtime, module
        self.workspace_bytes = module.workspace_bytes
        actions, entries = unrolled(module.actions, once=True), launches(module)
        self._kernels = {x.name: cl.Kernel(program, x.name) for x in entries}
        self._detached = {id(x): _detached(x) for x in actions if isinstance(x, LibraryCall)}
        self._used = {block for launch in entries for block in launch.blocks}
        arguments = [*module.inputs, *module.outputs]
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in arguments]
        self._sizes += [module.constants.nbytes, module.workspace_bytes]
        self._is_admitted, self._is_small = False, sum(self._sizes) <= _MAX_STAGED_BYTES
        # Sets of blocks and their buffers that no call is using.
        self._stages: list[tuple[list[np.ndarray], dict[int, Buffer]]] = []
        # A kernel holds its arguments until it is enqueued, so one thread at a time may set them.
        self._lock = threading.Lock()

    @cached_property
    def _constants(self) -> Buffer:
        return self.runtime.memory.holding(self.module.constants)

    def _launch(self, launch: Launch, buffers: Any, pending: Pending) -> None:
        kernel, sizes = (
            self._kernels[launch.name],
            ((launch.tasks * launch.group_size,), (launch.group_size,)),
        )
        with self._lock:
            for k, block in enumerate(launch.blocks):
                kernel.set_arg(k, buffers[block])
            event = cl.enqueue_nd_range_kernel(self.runtime.queue, kernel, *sizes)
        pending.append((launch, event, time.perf_counter()))
        if len(pending) > _MAX_PENDING:
            _wait(pending)

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        refuse_after_fork()
        if self.runtime.copies:
            for output, result in zip(outputs, self.enqueue(inputs)):
                self.runtime.memory.download(output, result.base_data)
            return
        if not self._is_admitted:
            with self.runtime.memory.needing([max(self._sizes)]):
                self._is_admitted = True
        if self._is_small:
            return self._run_staged(inputs, outputs)
        given, count = [*_apart(inputs), *outputs], len(inputs)
        blocks, buffers = self._shared(given)
        for k in [k for k in self.module.packed if k < count]:
            blocks[k][...] = given[k]
        self._perform(blocks, buffers)
        for k in [k for k in self.module.packed if k >= count]:
            given[k][...] = blocks[k]

    def _run_staged(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Small arrays are copied, as that takes less time than making a buffer of each."""
        try:
            blocks, buffers = self._stages.pop()
        except IndexError:
            arguments = [*self.module.inputs, *self.module.outputs]
            blocks, buffers = self._shared([memory.POOL.empty(*argument) for argument in arguments])
        for block, x in zip(blocks, inputs):
            block[...] = x
        self._perform(blocks, buffers)
        for k, y in enumerate(outputs, len(inputs)):
            y[...] = blocks[k]
        self._stages.append((blocks, buffers))

    def _shared(self, arguments: list[np.ndarray]) -> tuple[list[np.ndarray], dict[int, Buffer]]:
        """All blocks, with the packed arguments in the workspace, and buffers on their memory."""
        workspace = memory.POOL.empty((self.workspace_bytes,), BYTE)
        blocks = [*arguments, self.module.constants, workspace]
        for k, offset in self.module.packed.items():
            blocks[k] = np.ndarray(blocks[k].shape, blocks[k].dtype, workspace, offset)
        share = partial(cl.Buffer, self.runtime.context, cl.mem_flags.USE_HOST_PTR)
        return blocks, {k: share(hostbuf=blocks[k]) if blocks[k].size else None for k in self._used}

    def _perform(self, blocks: Sequence[np.ndarray], buffers: dict[int, Buffer]) -> None:
        pending: Pending = []
        try:
            for action in unrolled(self.module.actions):
                if isinstance(action, Launch):
                    self._launch(action, buffers, pending)
                else:
                    _wait(pending)
                    action(blocks)
        finally:
            _wait(pending)

    def enqueue(self, inputs: Sequence[np.ndarray | Array]) -> list[Array]:
        """Start a call in device memory. It waits only for what the host's libraries need.

        The results carry the event of its end, as the `Array`s among the inputs may carry theirs.
        """
        refuse_after_fork()
        device, queue, packed = self.runtime.memory, self.runtime.queue, self.module.packed
        given = [x for x in inputs if isinstance(x, Array)]
        device.follow(given)
        with device.needing(self._sizes):
            results = [device.empty(shape, dtype) for shape, dtype in self.module.outputs]
            buffers: list[Buffer] = [*map(self._buffer, inputs), *[y.base_data for y in results]]
            buffers += [self._constants, device.allocate(self.workspace_bytes)]
            moves = [(k, at, self._sizes[k]) for k, at in packed.items() if self._sizes[k]]
            for k, at, size in [move for move in moves if move[0] < len(inputs)]:
                cl.enqueue_copy(queue, buffers[-1], buffers[k], byte_count=size, dst_offset=at)
            pending: Pending = []
            for action in unrolled(self.module.actions):
                if isinstance(action, Launch):
                    self._launch(action, buffers, pending)
                else:
                    self._on_host(action, buffers)
            for k, at, size in [move for move in moves if move[0] >= len(inputs)]:
                cl.enqueue_copy(queue, buffers[k], buffers[-1], byte_count=size, src_offset=at)
        end = cl.enqueue_marker(queue)
        queue.flush()
        # Whatever next writes to an argument, on whichever queue, must wait too.
        for x in (*given, *results):
            x.events[:] = [end]
        if timing.collectors:
            _wait(pending)
        return results

    def _buffer(self, x: np.ndarray | Array) -> Buffer:
        device = self.runtime.memory
        if isinstance(x, np.ndarray):
            return device.holding(x)
        whole: Buffer = x.base_data
        if not (x.offset and x.size):
            return whole
        buffer = device.allocate(x.nbytes)
        cl.enqueue_copy(device.queue, buffer, whole, byte_count=x.nbytes, src_offset=x.offset)
        return buffer

    def _on_host(self, call: LibraryCall, buffers: Sequence[Buffer]) -> None:
        """Bring only the call's own views to the host, and its result back."""
        device, views = self.runtime.memory, [*call.operands, call.result]
        blocks = [memory.POOL.empty((_extent(view)[1],), BYTE) for view in views]
        for block, view in zip(blocks, call.operands):
            device.download(block, buffers[view.block], _extent(view)[0])
        self._detached[id(call)](blocks)
        device.upload(buffers[call.result.block], blocks[-1], call.result.offset)


def _wait(pending: Pending) -> None:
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


def _target(device: Device, as_gpu: bool) -> Target:
    handle = device.handle
    blocks = handle.max_parameter_size // (handle.address_bits // 8)
    if not as_gpu:
        lanes = min(max(handle.native_vector_width_float // 2, 1), 8)
        # OpenCL does not tell, but every processor with 256-bit vectors has FMA.
        facts = Target(device.cores, lanes, 2**18, device.has_float64, lanes > 2, 4 * lanes)
        return facts._replace(max_blocks=blocks)
    # Some drivers take a little local memory for themselves. A reduction of each dtype must fit.
    local = min(handle.local_mem_size, 2**16) * 15 // 16
    most = min(handle.max_work_group_size, handle.max_work_item_sizes[0], local // 48, _MAX_GROUP)
    facts = Target(device.cores, 1, 2**7, device.has_float64, is_gpu=True, max_blocks=blocks)
    return facts._replace(group_size=power_below(most), local_bytes=local)


class OpenCL:
    name = "opencl"
    language = OpenCLC

    def __init__(self, device: Device, as_gpu: bool, context: cl.Context | None) -> None:
        handle = self.handle = device.handle
        self.device, self.target = device.name, _target(device, as_gpu)
        self.copies = as_gpu
        self.key = (self.target, device.name, handle.driver_version, handle.platform.version)
        self.memory = device_memory(device, context)
        self.queue, self.context = self.memory.queue, self.memory.queue.context

    def _built(self, module: Module, program: cl.Program, lines: int = 0) -> OpenCLExecutable:
        options = ["-w"] + ["-cl-opt-disable"] * (lines > _MAX_OPTIMISED_LINES)
        try:
            return OpenCLExecutable(self, module, program.build(options, cache_dir=False))  # type: ignore[arg-type]
        except cl.Error as error:
            raise DerivantError(
                f"The OpenCL compiler of {self.device} failed:\n{str(error)[:4000]}",
                'Choose another device with DERIVANT_DEVICE, or use backend="native" or "numpy".',
            ) from error

    def build(self, generated: Generated) -> tuple[OpenCLExecutable, bytes]:
        refuse_after_fork()
        with undisturbed():
            program = cl.Program(self.context, generated.source)
            executable = self._built(generated.module, program, generated.source.count("\n"))
            return executable, bytes(program.binaries[0])

    def load(self, module: Module, binary: bytes) -> OpenCLExecutable:
        refuse_after_fork()
        with undisturbed():
            return self._built(module, cl.Program(self.context, [self.handle], [binary]))


_memories: dict[tuple[Device, cl.Context | None], DeviceMemory] = {}


def device_memory(device: Device, context: cl.Context | None = None) -> DeviceMemory:
    """The queue and memory of a device in a user's context, or else in one of our own."""
    refuse_after_fork()
    with undisturbed():
        if (device, context) not in _memories:
            profiling = cl.command_queue_properties.PROFILING_ENABLE
            own = context or cl.Context([device.handle])
            queue = cl.CommandQueue(own, device.handle, profiling)
            _memories[device, context] = _memories[device, own] = DeviceMemory(queue)
            # Exiting with a kernel in flight crashes.
            atexit.register(lambda: None if is_forked() else queue.finish())
        return _memories[device, context]


opencl = cache(OpenCL)
