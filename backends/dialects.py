"""How OpenCL C and C spell types, vectors and built-ins. All else about a kernel is common."""

from collections.abc import Sequence

import numpy as np


def _as_integers(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


class Dialect:
    """An instance collects the declarations that one program turns out to need."""

    # A vector of booleans has all bits of a lane set, or none. A kernel picks the lanes' size.
    mask: np.dtype = np.dtype(np.int64)
    memory = ""
    # A dialect either spreads a kernel's tasks over threads itself, or is launched once a task.
    spreads_tasks = False
    task = ""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}

    # The line before a loop that holds others.
    outer_loop = ""

    def element(self, dtype: np.dtype) -> str:
        """The type of an array element."""
        raise NotImplementedError

    def vector(self, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def entry(self, name: str, blocks: Sequence[int]) -> list[str]:
        """The opening lines of an entry point, after which each block k is the pointer bk."""
        raise NotImplementedError

    def type(self, dtype: np.dtype, lanes: int = 1) -> str:
        if dtype.kind == "b":
            return "int" if lanes == 1 else self.vector(self.mask, lanes)
        return self.element(dtype) if lanes == 1 else self.vector(dtype, lanes)

    def number(self, value: float, dtype: np.dtype) -> str:
        if dtype.kind == "f":
            if np.isfinite(value):
                text = repr(float(value)) + "f" * (dtype.itemsize == 4)
            else:
                text = f"({self.element(dtype)})" + (
                    "NAN" if value != value else "-" * (value < 0) + "INFINITY"
                )
        elif value == np.iinfo(np.int64).min:
            text = f"{value + 1}L - 1"
        else:
            text = f"{int(value)}" + "U" * (dtype.kind == "u") + "L" * (dtype.itemsize == 8)
        return text if text[0].isdigit() else f"({text})"

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        raise NotImplementedError

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def lane(self, vector: str, lane: int) -> str:
        raise NotImplementedError

    def load(self, pointer: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def store(self, pointer: str, value: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def _mask_for(self, mask: str, dtype: np.dtype, lanes: int) -> str:
        same = dtype.itemsize == self.mask.itemsize
        return mask if same else self.convert(mask, _as_integers(dtype), lanes)


class OpenCL(Dialect):
    memory = "__global "
    task = "get_global_id(0)"
    # Intel's compiler can crash when it unrolls a small nest that has guards in it.
    outer_loop = "#pragma unroll 1"

    def __init__(self) -> None:
        self.declarations = {"#pragma OPENCL FP_CONTRACT OFF": None}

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

    def entry(self, name: str, blocks: Sequence[int]) -> list[str]:
        parameters = ", ".join(f"__global char *b{block}" for block in blocks)
        return [
            # The hint spares Intel's compiler from vectorising across work-items: half its time.
            "__attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float4)))",
            f"__kernel void {name}({parameters}) {{",
        ]

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        return f"({self.vector(dtype, len(values))})({', '.join(values)})"

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"({self.vector(dtype, lanes)})({value})"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}.s{lane:x}"

    def load(self, pointer: str, dtype: np.dtype, lanes: int) -> str:
        return f"vload{lanes}(0, {pointer})"

    def store(self, pointer: str, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"vstore{lanes}({value}, 0, {pointer});"

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"convert_{self.vector(dtype, lanes)}({vector})"

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        return f"select({b}, {a}, {self._mask_for(mask, dtype, lanes)})"

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        if name == "pow" and lanes > 1:
            # PoCL's vector pow is wrong in every lane when one of them is 0.
            base, exponent = arguments
            vector = self.vector(dtype, lanes)
            self.declarations[
                f"static {vector} pow_{vector}({vector} x, {vector} y) {{\n"
                "  if (all(isnormal(x) & isnormal(y))) return pow(x, y);\n"
                f"  return {self.pack([f'pow(x.s{k:x}, y.s{k:x})' for k in range(lanes)], dtype)};\n}}"
            ] = None
            return f"pow_{vector}({base}, {exponent})"
        if name in ("sin", "cos"):
            # Intel's compiler crashes on the sine and cosine of a bare sine. This changes no bit.
            one, zero = (f"({self.type(dtype, lanes)}){self.number(k, dtype)}" for k in (1, -0.0))
            return f"fma({name}({arguments[0]}), {one}, {zero})"
        return f"{name}({', '.join(arguments)})"


# The functions of which glibc has vector forms, and their names' letter for each register size.
_LIBMVEC = frozenset(
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 hypot log log10 "  # noqa: SIM905
    "log1p log2 pow sin sinh tan tanh".split()
)
_VECTOR_ABI = {16: ("b", "__SSE2__"), 32: ("d", "__AVX2__"), 64: ("e", "__AVX512F__")}
# Built-ins compile much sooner than loops that must first be vectorised.
_FMA = {
    32: ("__FMA__", "__builtin_ia32_vfmadd{}256(x, y, z)"),
    64: ("__AVX512F__", "__builtin_ia32_vfmadd{}512_mask(x, y, z, -1, 4)"),
}
# GCC's jump threading takes exponential time on the chains of & and | that masks make.
# Its redundancy elimination, which -O1 leaves out, keeps a loop's carries in registers.
_GCC_PASSES = """#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-thread-jumps", "tree-pre")
#endif"""


class C(Dialect):
    """C99 with the vector types of GCC and Clang."""

    spreads_tasks = True
    interface = (
        "#include <stdint.h>\n"
        "typedef void Task(char *const *blocks, int64_t task);\n"
        "typedef void Spread(Task *task, char *const *blocks, int64_t count);"
    )

    def __init__(self) -> None:
        self.declarations = dict.fromkeys(["#include <math.h>", self.interface, _GCC_PASSES])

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

    def entry(self, name: str, blocks: Sequence[int], last: str = "Spread *spread") -> list[str]:
        pointers = [f"  char *b{block} = blocks[{block}];" for block in blocks]
        return [f"static void {name}(char *const *blocks, {last}) {{", *pointers]

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        return f"({self.vector(dtype, len(values))}){{{', '.join(values)}}}"

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        vector = self.vector(dtype, lanes)
        self.declarations[f"#define all_{vector}(x) ({self.pack(['x'] * lanes, dtype)})"] = None
        return f"all_{vector}({value})"

    def lane(self, vector: str, lane: int) -> str:
        return f"{vector}[{lane}]"

    def load(self, pointer: str, dtype: np.dtype, lanes: int) -> str:
        return f"*(const {self.vector(dtype, lanes)}_any *)({pointer})"

    def store(self, pointer: str, value: str, dtype: np.dtype, lanes: int) -> str:
        return f"*({self.vector(dtype, lanes)}_any *)({pointer}) = {value};"

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        return f"__builtin_convertvector({vector}, {self.vector(dtype, lanes)})"

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        vector, bits = self.vector(dtype, lanes), self.vector(_as_integers(dtype), lanes)
        self.declarations[
            f"#define select_{vector}(m, a, b) ({vector})((({bits})(a) & (m)) | (({bits})(b) & ~(m)))"
        ] = None
        return f"select_{vector}({self._mask_for(mask, dtype, lanes)}, ({a}), ({b}))"

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        scalar = name + "f" * (dtype.itemsize == 4)
        if lanes == 1:
            return f"{scalar}({', '.join(arguments)})"
        vector, names = self.vector(dtype, lanes), "xyz"[: len(arguments)]
        wrapper, parameters = f"{name}_{vector}", ", ".join(f"{vector} {x}" for x in names)
        text = (
            f"static inline {vector} {wrapper}({parameters}) {{\n  {vector} r;\n"
            f"  #pragma omp simd simdlen({lanes})\n"
            f"  for (int k = 0; k < {lanes}; k++) r[k] = {scalar}({', '.join(f'{x}[k]' for x in names)});\n"
            "  return r;\n}"
        )
        if name in _LIBMVEC and lanes * dtype.itemsize in _VECTOR_ABI:
            letter, feature = _VECTOR_ABI[lanes * dtype.itemsize]
            symbol = f"_ZGV{letter}N{lanes}{'v' * len(names)}_{scalar}"
            text = (
                f"#if defined({feature}) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235\n"
                f'{vector} {wrapper}({parameters}) __asm__("{symbol}") __attribute__((const));\n'
                f"#else\n{text}\n#endif"
            )
        if name == "fma" and lanes * dtype.itemsize in _FMA:
            feature, call = _FMA[lanes * dtype.itemsize]
            built_in = call.format("pd" if dtype.itemsize == 8 else "ps")
            text = f"#ifdef {feature}\n#define {wrapper}(x, y, z) {built_in}\n#else\n{text}\n#endif"
        self.declarations[text] = None
        return f"{wrapper}({', '.join(arguments)})"
