"""Looking through a result for NaN, in native code."""

from functools import cache

import numpy as np

from derivant.backends.native.machine_code import Code, shared_code
from derivant.backends.rendering.llvm_ir import type_of

_LANES = 16


def _search(kind: str, lanes: int, name: str, start: str, otherwise: str) -> str:
    vector = f"<{lanes} x {kind}>"
    return f"""
{name}:
  %{name}.k = phi i64 [{start}], [%{name}.next, %{name}.look]
  %{name}.next = add i64 %{name}.k, {lanes}
  %{name}.fits = icmp sle i64 %{name}.next, %size
  br i1 %{name}.fits, label %{name}.look, label %{otherwise}
{name}.look:
  %{name}.at = getelementptr {kind}, ptr %values, i64 %{name}.k
  %{name}.x = load {vector}, ptr %{name}.at, align 1
  %{name}.nan = fcmp uno {vector} %{name}.x, zeroinitializer
  %{name}.bits = bitcast <{lanes} x i1> %{name}.nan to i{lanes}
  %{name}.has_nan = icmp ne i{lanes} %{name}.bits, 0
  br i1 %{name}.has_nan, label %found, label %{name}"""


@cache
def nan_search(dtype: np.dtype) -> Code:
    """`find` tells whether `size` `values` hold a NaN.

    `search` is an entry point on two blocks: the values, and three integers. Those are the size,
    how many values a task takes, and a flag that it sets.
    """
    source = f"""
define i1 @find(ptr %values, i64 %size) {{
start:
  br label %bulk
{_search(type_of(dtype), _LANES, "bulk", "0, %start", "rest")}
{_search(type_of(dtype), 1, "rest", "%bulk.k, %bulk", "none")}
found:
  ret i1 true
none:
  ret i1 false
}}

define void @search(ptr %blocks, i64 %task) {{
  %values = load ptr, ptr %blocks
  %second = getelementptr ptr, ptr %blocks, i64 1
  %job = load ptr, ptr %second
  %size = load i64, ptr %job
  %stretch.at = getelementptr i64, ptr %job, i64 1
  %stretch = load i64, ptr %stretch.at
  %first = mul i64 %task, %stretch
  %left = sub i64 %size, %first
  %count = call i64 @llvm.smin.i64(i64 %left, i64 %stretch)
  %own = getelementptr {type_of(dtype)}, ptr %values, i64 %first
  %has_nan = call i1 @find(ptr %own, i64 %count)
  br i1 %has_nan, label %flag, label %end
flag:
  %flag.at = getelementptr i64, ptr %job, i64 2
  store atomic i64 1, ptr %flag.at monotonic, align 8
  br label %end
end:
  ret void
}}"""
    return shared_code(source, {})
