"""The OpenCL back end. CPU devices work in the host's own arrays; others in copies of them."""

import atexit
import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyopencl as cl

from derivant.backends import memory
from derivant.backends.generation import Generated
from derivant.backends.lowering.instructions import BYTE
from derivant.backends.module import (
    BlockView,
    Launch,
    LibraryCall,
    Module,
    every_action,
    launches,
    unrolled,
)
from derivant.backends.opencl.device_memory import OUT_OF_MEMORY, Array, Buffer, DeviceMemory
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
# The host gets no more than twice this far ahead of the device, so that Ctrl-C soon stops a long
# loop. The unit is an operation of one work-item, and any launch counts as the second number.
_MAX_AHEAD, _LAUNCH_WORK = 2**25, 2**14

# Launches, with their events and the times at which they were enqueued.
Timed = list[tuple[Launch, cl.Event, float]]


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
    originals: Mapping = frozendict()

    def __init__(self, runtime: OpenCL, module: Module, program: cl.Program) -> None:
        self.runtime, self.module = runtime, module
        self.workspace_bytes = module.workspace_bytes
        actions, entries = every_action(module.actions), launches(module)
        self._program, parallel = program, runtime.target.cores
        self._work = {
            x.name: max(x.operations // (min(x.tasks, parallel) * x.group_size), _LAUNCH_WORK)
            for x in entries
        }
        # A kernel holds its arguments, so each call in progress has a set of its own.
        self._idle_kernels = [self._new_kernels()]
        self._detached = {id(x): _detached(x) for x in actions if isinstance(x, LibraryCall)}
        self._used = {block for launch in entries for block in launch.blocks}
        arguments = [*module.inputs, *module.outputs]
        self._sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in arguments]
        self._sizes += [module.constants.nbytes, module.workspace_bytes]
        self._is_admitted, self._is_small = False, sum(self._sizes) <= _MAX_STAGED_BYTES
        # Sets of blocks and their buffers that no call is using.
        self._stages: list[tuple[list[np.ndarray], dict[int, Buffer]]] = []

    def direct(self, watched: Collection[int]) -> None:
        return None

    def _new_kernels(self) -> dict[str, cl.Kernel]:
        return {name: cl.Kernel(self._program, name) for name in self._work}

    @cached_property
    def _constants(self) -> Buffer:
        return self.runtime.memory.holding(self.module.constants)

    @cached_property
    def _patterns(self) -> list[Array]:
        self.runtime.memory.admit(self._sizes)
        return [self.runtime.memory.pattern(*output) for output in self.module.outputs]

    def _dispatch(self, buffers: Any, on_host: Callable[[LibraryCall], None]) -> cl.Event | None:
        """Start all actions. If the last is a launch, give its event."""
        try:
            kernels = self._idle_kernels.pop()
        except IndexError:
            kernels = self._new_kernels()
        queue, unbound, timed = self.runtime.queue, kernels.copy(), Timed()
        last, checkpoint, work = None, None, 0

        def holds(condition: BlockView) -> int:
            byte, source = np.empty(1, BYTE), buffers[condition.block]
            cl.enqueue_copy(queue, byte, source, src_offset=condition.offset)
            return int(byte[0])

        for action in unrolled(self.module.actions, holds):
            if isinstance(action, LibraryCall):
                _record(timed)
                on_host(action)
                last = None
                continue
            name, size = action.name, action.group_size
            if (kernel := unbound.pop(name, None)) is not None:
                for k, block in enumerate(action.blocks):
                    kernel.set_arg(k, buffers[block])
            last = cl.enqueue_nd_range_kernel(queue, kernels[name], (action.tasks * size,), (size,))
            if timing.collectors:
                timed.append((action, last, time.perf_counter()))
            if (work := work + self._work[name]) > _MAX_AHEAD:
                if checkpoint:
                    checkpoint.wait()
                checkpoint, work = last, 0
        self._idle_kernels.append(kernels)
        _record(timed)
        return last

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        refuse_after_fork()
        if self.runtime.copies:
            for output, result in zip(outputs, self.enqueue(inputs)):
                self.runtime.memory.download(output, result.base_data)
            return
        if not self._is_admitted:
            self.runtime.memory.admit([max(self._sizes)])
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
        queue = self.runtime.queue

        def on_host(call: LibraryCall) -> None:
            queue.finish()
            call(blocks)

        try:
            self._dispatch(buffers, on_host)
        finally:
            queue.finish()

    def enqueue(self, inputs: Sequence[np.ndarray | Array]) -> list[Array]:
        """Start a call in device memory. It waits only for what the host's libraries need.

        The results carry the event of its end, as the `Array`s among the inputs may carry theirs.
        """
        refuse_after_fork()
        device, patterns = self.runtime.memory, self._patterns
        given = [x for x in inputs if isinstance(x, Array)]
        other_queues = device.follow(given)
        try:
            results = [*map(device.like, patterns)]
            buffers = [
                device.buffer_of(x) if isinstance(x, Array) else device.holding(x) for x in inputs
            ]
            buffers += [y.base_data for y in results]
            buffers += [self._constants, device.allocate(self.workspace_bytes)]
            end = self._dispatch_packed(buffers) or cl.enqueue_marker(device.queue)
        except OUT_OF_MEMORY as error:
            raise device.exhausted(self._sizes) from error
        device.hand_over(given + results, end)
        # The caller's own pool may give an argument's memory to the next array on its queue.
        for queue in other_queues:
            cl.enqueue_barrier(queue, [end])
        return results

    def _dispatch_packed(self, buffers: Sequence[Buffer]) -> cl.Event | None:
        """Dispatch, between moving the packed arguments into the workspace and the results out."""
        queue, count = self.runtime.queue, len(self.module.inputs)
        moves = [(k, at, self._sizes[k]) for k, at in self.module.packed.items() if self._sizes[k]]
        for k, at, size in [move for move in moves if move[0] < count]:
            cl.enqueue_copy(queue, buffers[-1], buffers[k], byte_count=size, dst_offset=at)
        last = self._dispatch(buffers, partial(self._on_host, buffers))
        for k, at, size in [move for move in moves if move[0] >= count]:
            last = cl.enqueue_copy(queue, buffers[k], buffers[-1], byte_count=size, src_offset=at)
        return last

    def _on_host(self, buffers: Sequence[Buffer], call: LibraryCall) -> None:
        """Bring only the call's own views to the host, and its result back."""
        device, views = self.runtime.memory, [*call.operands, call.result]
        blocks = [memory.POOL.empty((_extent(view)[1],), BYTE) for view in views]
        for block, view in zip(blocks, call.operands):
            device.download(block, buffers[view.block], _extent(view)[0])
        self._detached[id(call)](blocks)
        device.upload(buffers[call.result.block], blocks[-1], call.result.offset)


def _record(timed: Timed) -> None:
    """Wait for the launches, and move their times into the profile."""
    if timed:
        with timing.span("wait", "wait"):
            timed[-1][1].wait()
    for launch, event, enqueued in timed:
        queued, start, end = event.profile.queued, event.profile.start, event.profile.end
        begins = enqueued + (start - queued) * 1e-9
        timing.record(launch.label, "kernel", id(launch), begins, (end - start) * 1e-9)
    timed.clear()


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
    atomics = all(f"cl_khr_int64_{x}_atomics" in handle.extensions for x in ("base", "extended"))
    return facts._replace(group_size=power_below(most), local_bytes=local, has_atomics=atomics)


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
        # Otherwise a GPU's float32 quotients and roots are up to 3 units in the last place off.
        if self.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        program.build(options, [self.handle], cache_dir=False)  # type: ignore[arg-type]
        return OpenCLExecutable(self, module, program)

    def build(self, generated: Generated) -> tuple[OpenCLExecutable, bytes]:
        with undisturbed():
            program = cl.Program(self.context, generated.source)
            try:
                executable = self._built(generated.module, program, generated.source.count("\n"))
            except cl.Error as error:
                raise DerivantError(
                    f"The OpenCL compiler of {self.device} failed:\n{str(error)[:4000]}",
                    'Choose another device with DERIVANT_DEVICE, or use backend="native".',
                ) from error
            # The context's other devices have empty binaries, which some drivers do not list.
            return executable, bytes(max(program.binaries, key=len))

    def load(self, module: Module, binary: bytes) -> OpenCLExecutable | None:
        with undisturbed(), contextlib.suppress(cl.Error):
            return self._built(module, cl.Program(self.context, [self.handle], [binary]))
        return None


_memories: dict[tuple[Device, cl.Context | None], DeviceMemory] = {}


def device_memory(device: Device, context: cl.Context | None = None) -> DeviceMemory:
    """The queue and memory of a device in a user's context, or else in one of our own."""
    refuse_after_fork()
    if found := _memories.get((device, context)):
        return found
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
