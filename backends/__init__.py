"""Running a graph: as OpenCL kernels, as native code, or in NumPy.

`compile_graph` takes a graph and hands on a `Program`, which takes arrays and returns arrays.
`lowering` turns its schedule into the kernel form, `rendering` spells that, and `native` or
`opencl` compiles and runs it. `memory` owns the buffers.
"""

from derivant.backends.compiler import compile_graph
from derivant.backends.opencl.drivers import devices
from derivant.backends.program import Program

__all__ = ["Program", "compile_graph", "devices"]
