"""The provider of a device's own memory, and transfers to and from it through pinned buffers."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from derivant.backends.lowering.instructions import BYTE
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import Shape

Array = pyopencl.array.Array
# A plain buffer, a pooled one, or whatever a user's array is in.
Buffer = Any

_MAX_POOL_BYTES = 2**30
# While one slot is on its way over the bus, the host fills or empties another.
_SLOTS, _SLOT_BYTES = 4, 2**21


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

    @contextmanager
    def needing(self, sizes: list[int]) -> Iterator[None]:
        """A block that allocates buffers of these sizes, or says why it cannot."""
        device, largest = self.device, max(sizes, default=0)
        way_out = 'Work on smaller pieces, drop arrays kept on the device, or use backend="native".'
        if largest > self.largest:
            raise DerivantError(
                f"This needs {largest:,} bytes in one piece, but {device.name.strip()} "
                f"allocates at most {self.largest:,}.",
                way_out,
            )
        try:
            if sum(sizes) > device.global_mem_size:
                raise MemoryError
            yield
        except (MemoryError, cl.MemoryError) as error:
            self.pool.free_held()
            raise DerivantError(
                f"{device.name.strip()} is out of memory: this needs {sum(sizes):,} bytes, "
                f"and it has {device.global_mem_size:,} in all.",
                way_out,
            ) from error

    def allocate(self, size: int) -> Buffer:
        buffer = self.pool.allocate(max(size, 1))
        if self.pool.managed_bytes - self.pool.active_bytes > self.limit:
            self.pool.free_held()
        return buffer

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return Array(self.queue, shape, dtype, allocator=self.allocate)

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

    def follow(self, arrays: Sequence[Array]) -> None:
        """Make the queue wait for all that may still be writing to the arrays."""
        events = [event for x in arrays for event in x.events]
        for queue in {x.queue for x in arrays if x.queue} - {self.queue}:
            events.append(cl.enqueue_marker(queue))
            queue.flush()
        if events:
            cl.enqueue_barrier(self.queue, events)

    def fetch(self, x: Array, into: np.ndarray | None = None) -> np.ndarray:
        """The array on the host. Only a contiguous one can go `into` a given array."""
        self.follow([x])
        if x.flags.c_contiguous or not x.size:
            into = np.empty(x.shape, x.dtype) if into is None else into
            return self.download(into, x.base_data, x.offset)
        buffer: Buffer = x.base_data
        whole = self.download(np.empty(buffer.size, BYTE), buffer)
        return np.ndarray(x.shape, x.dtype, whole, x.offset, x.strides)

    def copy_of(self, array: np.ndarray) -> Array:
        with self.needing([array.nbytes]):
            x = self.empty(array.shape, array.dtype)
            self.upload(x.base_data, array)
        x.add_event(cl.enqueue_marker(self.queue))
        self.queue.flush()
        return x

    def holding(self, array: np.ndarray) -> Buffer:
        """A new buffer with the array's contents."""
        if 0 < array.nbytes < 2**12:  # Without a place in the queue, so without waiting for a slot.
            return cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=_bytes(array))
        buffer = self.allocate(array.nbytes)
        self.upload(buffer, array)
        return buffer
