"""What is particular to a CPU: it takes the nodes and kernels of `schedule`, and shapes them for
SIMD registers and caches.

`cpu_plans` picks among `registers`, `strips`, `stretches` and BLAS. `interior` and `lanes` shape a
kernel's loops.
"""
