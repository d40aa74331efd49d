"""How OpenCL C spells types, vectors and built-ins."""

from collections.abc import Sequence

import numpy as np

from derivant.backends.lowering.instructions import Function, Instruction, Op
from derivant.backends.rendering.c_family import CFamily
from derivant.expressions import functions as fn
from derivant.expressions.bits import reinterpret

_ATOMICS = {fn.add: ("atom_add", "base"), fn.maximum: ("atom_max", "extended")}


def _unwidened(x: Instruction) -> Instruction:
    return x.operands[0] if x.op is Op.CAST and x.dtype == np.int64 else x


def _is_small_integer(x: Instruction) -> bool:
    return x.op is Op.CONSTANT and x.dtype == np.int64 and abs(x.detail) < 2**31


class OpenCLC(CFamily):
    memory = "__global "
    # Intel's compiler can crash when it unrolls a small nest that has guards in it.
    outer_loop = "#pragma unroll 1"

    def __init__(self) -> None:
        super().__init__()
        self.declarations["#pragma OPENCL FP_CONTRACT OFF"] = None
        self._has_barriers = False

    def element(self, dtype: np.dtype) -> str:
        if dtype == np.float64:
            self.declarations["#pragma OPENCL EXTENSION cl_khr_fp64 : enable"] = None
        if dtype.kind == "f":
            return {4: "float", 8: "double"}[dtype.itemsize]
        return (
            "u" * (dtype.kind != "i") + {1: "char", 2: "short", 4: "int", 8: "long"}[dtype.itemsize]
        )

    def vector(self, dtype: np.dtype, lanes: int) -> str:
        return f"{self.element(dtype)}{lanes}"

    def function(self, function: Function) -> str:
        self._has_barriers = any(x.op is Op.BARRIER for x in function.instructions)
        return super().function(function)

    def entry(self, function: Function) -> str:
        parameters = ", ".join(f"__global char *b{block}" for block in function.blocks or ())
        # The hint spares Intel's compiler from vectorising across work-items: half its time.
        hint = ", vec_type_hint(float4)" * (function.group_size == 1)
        size = f"__attribute__((reqd_work_group_size({function.group_size}, 1, 1){hint}))"
        return f"{size}\n__kernel void {function.name}({parameters})"

    def given(self, x: Instruction) -> str:
        if x.op is Op.BLOCK:
            return f"b{x.detail}"
        return "get_group_id(0)" if x.op is Op.TASK else "get_local_id(0)"

    def _statement(self, x: Instruction) -> str | None:
        if x.op is Op.BARRIER:
            return f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * bool(x.detail)});"
        if x.op is Op.ATOMIC:
            name, kind = _ATOMICS[x.detail]
            self.declarations[f"#pragma OPENCL EXTENSION cl_khr_int64_{kind}_atomics : enable"] = (
                None
            )
            pointer, index, value = map(self._text, x.operands)
            return f"{name}({pointer} + {index}, (long){value});"
        return super()._statement(x)

    def _application(self, x: Instruction, texts: Sequence[str]) -> str:
        if x.detail is reinterpret:
            return f"as_{self.type(x.dtype, x.lanes)}({texts[0]})"
        if x.detail is fn.negative and x.dtype.kind == "f" and self._has_barriers:
            # Intel's compiler mixes up work-items' negations across a barrier. This is exact too.
            return f"fma({texts[0]}, {self.number(-1, x.dtype)}, {self.number(-0.0, x.dtype)})"
        if x.detail.is_predicate and x.lanes == 1:
            # Mesa 22's rusticl gets `(long)i < 3` wrong. Left narrow, it is the same comparison.
            narrow = [*map(_unwidened, x.operands)]
            if all(y.dtype == np.int32 or _is_small_integer(y) for y in narrow):
                texts = [*map(self._text, narrow)]
        return super()._application(x, texts)

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        return f"({self.vector(dtype, len(values))})({', '.join(values)})"

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"({self.vector(dtype, lanes)})({value})"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}.s{lane:x}"

    def load(self, address: str, dtype: np.dtype, lanes: int) -> str:
        return f"vload{lanes}(0, {address})"

    def store(self, address: str, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"vstore{lanes}({value}, 0, {address});"

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"convert_{self.vector(dtype, lanes)}({vector})"

    def reinterpret(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"as_{self.vector(dtype, lanes)}({vector})"

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        return f"select({b}, {a}, {mask})"

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        if name == "pow" and lanes > 1:
            # PoCL's vector pow is wrong in every lane when one of them is 0.
            base, exponent = arguments
            vector = self.vector(dtype, lanes)
            each = self.pack([f"pow(x.s{k:x}, y.s{k:x})" for k in range(lanes)], dtype)
            self.declarations[
                f"static {vector} pow_{vector}({vector} x, {vector} y) {{\n"
                "  if (all(isnormal(x) & isnormal(y))) return pow(x, y);\n"
                f"  return {each};\n}}"
            ] = None
            return f"pow_{vector}({base}, {exponent})"
        if name in ("sin", "cos"):
            # Intel's compiler crashes on the sine and cosine of a bare sine. This changes no bit.
            one, zero = (f"({self.type(dtype, lanes)}){self.number(k, dtype)}" for k in (1, -0.0))
            return f"fma({name}({arguments[0]}), {one}, {zero})"
        return f"{name}({', '.join(arguments)})"
