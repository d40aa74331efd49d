"""How C spells types, vectors and built-ins."""

from collections.abc import Sequence

import numpy as np

from derivant.backends.lowering.instructions import Function, Instruction, Op
from derivant.backends.rendering.c_family import CFamily


class C(CFamily):
    """C99. Vectors are those of GCC and Clang, and only a target with lanes has any."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations["#include <math.h>\n#include <stdint.h>"] = None

    def element(self, dtype: np.dtype) -> str:
        if dtype.kind == "f":
            return {4: "float", 8: "double"}[dtype.itemsize]
        return "u" * (dtype.kind != "i") + f"int{8 * dtype.itemsize}_t"

    def vector(self, dtype: np.dtype, lanes: int) -> str:
        element = self.element(dtype)
        name = f"{element.removesuffix('_t')}x{lanes}"
        size = f"vector_size({lanes * dtype.itemsize})"
        self.declarations[
            f"typedef {element} {name} __attribute__(({size}));\n"
            f"typedef {element} {name}_any __attribute__(({size}, aligned(1), may_alias));"
        ] = None
        return name

    def entry(self, function: Function) -> str:
        return f"static void {function.name}(char *const *blocks, int64_t task)"

    def given(self, x: Instruction) -> str:
        return f"blocks[{x.detail}]" if x.op is Op.BLOCK else "task"

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        return f"({self.vector(dtype, len(values))}){{{', '.join(values)}}}"

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        vector = self.vector(dtype, lanes)
        self.declarations[f"#define all_{vector}(x) ({self.pack(['x'] * lanes, dtype)})"] = None
        return f"all_{vector}({value})"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}[{lane}]"

    def load(self, address: str, dtype: np.dtype, lanes: int) -> str:
        return f"*(const {self.vector(dtype, lanes)}_any *)({address})"

    def store(self, address: str, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"*({self.vector(dtype, lanes)}_any *)({address}) = {value};"

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"__builtin_convertvector({vector}, {self.vector(dtype, lanes)})"

    def reinterpret(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"({self.vector(dtype, lanes)}){vector}"

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        vector, bits = self.vector(dtype, lanes), self.vector(np.dtype(f"i{dtype.itemsize}"), lanes)
        blend = f"({vector})((({bits})(a) & (m)) | (({bits})(b) & ~(m)))"
        self.declarations[f"#define select_{vector}(m, a, b) {blend}"] = None
        return f"select_{vector}({mask}, {a}, {b})"

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        scalar = name + "f" * (dtype.itemsize == 4)
        if lanes == 1:
            return f"{scalar}({', '.join(arguments)})"
        vector, names = self.vector(dtype, lanes), "xyz"[: len(arguments)]
        parameters = ", ".join(f"{vector} {x}" for x in names)
        each = f"x[k] = {scalar}({', '.join(f'{x}[k]' for x in names)});"
        self.declarations[
            f"static inline {vector} {name}_{vector}({parameters}) {{\n"
            f"  for (int k = 0; k < {lanes}; k++) {each}\n  return x;\n}}"
        ] = None
        return f"{name}_{vector}({', '.join(arguments)})"
