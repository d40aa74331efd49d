"""Whether arrays on a device hold a NaN, for the price of a launch each and four bytes back."""

import threading
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyopencl as cl

from derivant.backends.opencl.device_memory import Array, DeviceMemory
from derivant.backends.opencl.drivers import undisturbed
from derivant.backends.rendering.opencl_c import OpenCLC
from derivant.expressions.index import covering

_SOURCE = """
__kernel void search(__global const %s *x, __global int *flag, long size) {
  long i = get_global_id(0);
  if (i < size && isnan(x[i])) atomic_or(flag, 1);
}
"""
# The driver picks a group size that divides the number of work-items.
_MULTIPLE = 256


class NanSearch:
    def __init__(self, memory: DeviceMemory) -> None:
        self.queue, self._lock = memory.queue, threading.Lock()
        self._flag = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, 4)
        self._kernels: dict[np.dtype, cl.Kernel] = {}
        self._is_clear = False

    def _kernel(self, dtype: np.dtype) -> cl.Kernel:
        if dtype not in self._kernels:
            language = OpenCLC()
            body = _SOURCE % language.element(dtype)
            with undisturbed():
                program = cl.Program(self.queue.context, language.module([]) + body)
                program.build([], [self.queue.device], cache_dir=False)  # type: ignore[arg-type]
                kernel = self._kernels[dtype] = cl.Kernel(program, "search")
            kernel.set_arg(1, self._flag)
        return self._kernels[dtype]

    def __call__(self, arrays: Sequence[Array]) -> bool:
        """Of whole buffers that the queue itself has written. It waits for them."""
        found = np.empty(1, np.int32)
        with self._lock:
            if not self._is_clear:
                cl.enqueue_fill_buffer(self.queue, self._flag, np.zeros(1, np.int32), 0, 4)
            self._is_clear = False
            for x in [x for x in arrays if x.size]:
                kernel, items = self._kernel(x.dtype), covering(x.size, _MULTIPLE) * _MULTIPLE
                kernel.set_arg(0, x.base_data)  # type: ignore[arg-type]
                kernel.set_arg(2, np.int64(x.size))
                cl.enqueue_nd_range_kernel(self.queue, kernel, (items,), None)
            cl.enqueue_copy(self.queue, found, self._flag)
            self._is_clear = not found[0]
        return bool(found[0])


nan_search = cache(NanSearch)
