"""From functions in the kernel form to text.

`llvm_ir` is what the native back end compiles. `c99` and `opencl_c` share `c_family`; the first is
for export and for reading.
"""
