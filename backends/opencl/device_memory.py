"""The provider of a device's own memory, and transfers to and from it through pinned buffers."""

import threading
from collections import deque
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from derivant.backends.lowering.instructions import BYTE
from derivant.expressions.errors import DerivantError

Array = pyopencl.array.Array
# A plain buffer, a pooled one, or whatever a user's array is in.
Buffer = Any

_MAX_POOL_BYTES = 2**30
# While one slot is on its way over the bus, the host fills or empties another.
_SLOTS, _SLOT_BYTES = 4, 2**21
_WAY_OUT = 'Work on smaller pieces, drop arrays kept on the device, or use backend="native".'
OUT_OF_MEMORY = (MemoryError, cl.MemoryError)


def _bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(BYTE)


class DeviceMemory:
    """All its work goes through one queue, in order, so a freed buffer can be reused at once."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.device = queue, queue.device
        self.largest = self.device.max_mem_alloc_size
        self.limit = min(_MAX_POOL_BYTES, self.device.global_mem_size // 4)
        # Sizes are told apart exactly: a compiled function asks for the same ones at every call.
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(queue), 24)
        self._lock = threading.Lock()
        # The ends of the last few calls, which the queue's order already puts first.
        self._ends: tuple[cl.Event, ...] = ()

    def admit(self, sizes: Sequence[int]) -> None:
        """Refuse buffers of these sizes, if the device could never hold them."""
        if (largest := max(sizes, default=0)) > self.largest:
            raise DerivantError(
                f"This needs {largest:,} bytes in one piece, but {self.device.name.strip()} "
                f"allocates at most {self.largest:,}.",
                _WAY_OUT,
            )
        if sum(sizes) > self.device.global_mem_size:
            raise self.exhausted(sizes)

    def exhausted(self, sizes: Sequence[int]) -> DerivantError:
        """Empty the pool, and say that buffers of these sizes did not fit."""
        self.pool.free_held()
        return DerivantError(
            f"{self.device.name.strip()} is out of memory: this needs {sum(sizes):,} bytes, "
            f"and it has {self.device.global_mem_size:,} in all.",
            _WAY_OUT,
        )

    def allocate(self, size: int) -> Buffer:
        buffer = self.pool.allocate(max(size, 1))
        if self.pool.managed_bytes - self.pool.active_bytes > self.limit:
            self.pool.free_held()
        return buffer

    def pattern(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """An array without memory, for `like`."""
        return Array(self.queue, shape, dtype, allocator=self.allocate, data=NotImplemented)

    def like(self, pattern: Array) -> Array:
        """A new array. pyopencl's constructor takes longer than a small kernel does."""
        x = object.__new__(Array)
        x.__dict__ = pattern.__dict__.copy()
        x.base_data, x.events = self.allocate(x.nbytes) if x.size else None, []
        return x

    @cached_property
    def _slots(self) -> deque[tuple[np.ndarray, cl.Event]]:
        """Pinned memory, each piece with the last transfer that used it."""
        size = _SLOTS * _SLOT_BYTES
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        pinned = cl.Buffer(self.queue.context, cl.mem_flags.ALLOC_HOST_PTR, size)
        mapped, event = cl.enqueue_map_buffer(self.queue, pinned, access, 0, (size,), BYTE)
        return deque((slot, event) for slot in mapped.reshape(_SLOTS, -1))

    def _slot(self) -> np.ndarray:
        """The slot unused for longest, which moves to the end."""
        self._slots.rotate(-1)
        slot, event = self._slots[-1]
        event.wait()
        return slot

    def upload(self, buffer: Buffer, array: np.ndarray, offset: int = 0) -> None:
        """Start copying a contiguous array to the device. The array is free again on return."""
        source = _bytes(array)
        with self._lock:
            for start in range(0, len(source), _SLOT_BYTES):
                slot, part = self._slot(), source[start : start + _SLOT_BYTES]
                slot[: len(part)] = part
                where: Any = {"dst_offset": offset + start, "is_blocking": False}
                event = cl.enqueue_copy(self.queue, buffer, slot[: len(part)], **where)
                self._slots[-1] = slot, event

    def download(self, array: np.ndarray, buffer: Buffer, offset: int = 0) -> np.ndarray:
        """Fill a contiguous array from the device, once all that is queued has run."""
        target, moving = _bytes(array), deque[tuple[np.ndarray, np.ndarray, cl.Event]]()

        def land() -> None:
            part, slot, event = moving.popleft()
            event.wait()
            part[:] = slot[: len(part)]

        with self._lock:
            for start in range(0, len(target), _SLOT_BYTES):
                if len(moving) == _SLOTS:
                    land()
                slot, part = self._slot(), target[start : start + _SLOT_BYTES]
                where: Any = {"src_offset": offset + start, "is_blocking": False}
                event = cl.enqueue_copy(self.queue, slot[: len(part)], buffer, **where)
                self._slots[-1] = slot, event
                moving.append((part, slot, event))
            while moving:
                land()
        return array

    def follow(self, arrays: Sequence[Array]) -> set[cl.CommandQueue]:
        """Make the queue wait for all that may still write to the arrays, and give their queues."""
        queues = {x.queue for x in arrays if x.queue is not self.queue and x.queue}
        events = [event for x in arrays for event in x.events if event not in self._ends]
        for queue in queues:
            events.append(cl.enqueue_marker(queue))
            queue.flush()
        if events:
            cl.enqueue_barrier(self.queue, events)
        return queues

    def buffer_of(self, x: Array) -> Buffer:
        """A buffer that starts with the contiguous array, for work that is enqueued next."""
        whole: Buffer = x.base_data
        is_virtual = isinstance(whole, cl.SVMPointer)
        if not x.size or not (x.offset or is_virtual):
            return whole
        buffer, source = self.allocate(x.nbytes), self._whole(x)
        copy = cl.enqueue_copy(self.queue, buffer, source, byte_count=x.nbytes, src_offset=x.offset)
        if is_virtual:  # Freeing it does not wait for the kernels that use it.
            copy.wait()
        return buffer

    def _whole(self, x: Array) -> Buffer:
        data = x.base_data
        return data.as_buffer(self.queue.context) if isinstance(data, cl.SVMPointer) else data

    def fetch(self, x: Array, into: np.ndarray | None = None) -> np.ndarray:
        """The array on the host. Only a contiguous one can go `into` a given array."""
        self.follow([x])
        buffer = self._whole(x)
        if x.flags.c_contiguous or not x.size:
            into = np.empty(x.shape, x.dtype) if into is None else into
            return self.download(into, buffer, x.offset)
        whole = self.download(np.empty(buffer.size, BYTE), buffer)
        return np.ndarray(x.shape, x.dtype, whole, x.offset, x.strides)

    def copy_of(self, array: np.ndarray) -> Array:
        self.admit([array.nbytes])
        try:
            x = self.like(self.pattern(array.shape, array.dtype))
            self.upload(x.base_data, array)
        except OUT_OF_MEMORY as error:
            raise self.exhausted([array.nbytes]) from error
        self.hand_over([x], cl.enqueue_marker(self.queue))
        return x

    def hand_over(self, arrays: Sequence[Array], end: cl.Event) -> None:
        """Start the queue's work. Whatever next uses the arrays, on any queue, awaits `end`."""
        self.queue.flush()
        self._ends = (end, *self._ends[:7])
        for x in arrays:
            x.events[:] = [end]

    def holding(self, array: np.ndarray) -> Buffer:
        """A new buffer with the array's contents."""
        # The small ones do without a slot, for which they might have to wait.
        if array.size > 1 and array.nbytes < 2**12:
            return cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=_bytes(array))
        buffer = self.allocate(array.nbytes)
        if array.size == 1:
            cl.enqueue_fill_buffer(self.queue, buffer, array, 0, array.nbytes)
        else:
            self.upload(buffer, array)
        return buffer
