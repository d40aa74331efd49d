"""Looking through a small result for NaN, without going back to Python."""

from functools import cache

import numpy as np

from derivant.backends.native.machine_code import shared_code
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
def nan_finder(dtype: np.dtype) -> int:
    """The address of a function that tells whether `size` `values` hold a NaN."""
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
}}"""
    return shared_code(source, {}).address("find")
