"""How C spells types, vectors and built-ins."""

from collections.abc import Sequence

import numpy as np

from derivant.backends.dialects import Dialect, as_integers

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
        vector, bits = self.vector(dtype, lanes), self.vector(as_integers(dtype), lanes)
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
