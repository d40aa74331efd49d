"""How LLVM IR spells the kernel form. Variables are stack slots, which LLVM moves to registers."""

import struct
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from derivant.backends.lowering.instructions import Function, Instruction, Op
from derivant.expressions import bits
from derivant.expressions import functions as fn
from derivant.expressions.formula import ScalarFunction

# For floats, signed integers and unsigned ones.
_OPERATIONS = {
    fn.add: ("fadd", "add", "add"),
    fn.subtract: ("fsub", "sub", "sub"),
    fn.multiply: ("fmul", "mul", "mul"),
    fn.divide: ("fdiv", "", ""),
    fn.truncating_divide: ("", "sdiv", "udiv"),
    fn.less: ("fcmp olt", "icmp slt", "icmp ult"),
    fn.less_equal: ("fcmp ole", "icmp sle", "icmp ule"),
    fn.equal: ("fcmp oeq", "icmp eq", "icmp eq"),
    fn.not_equal: ("fcmp une", "icmp ne", "icmp ne"),
    fn.bitwise_and: ("", "and", "and"),
    fn.bitwise_or: ("", "or", "or"),
    fn.bitwise_xor: ("", "xor", "xor"),
    bits.shift_left: ("", "shl", "shl"),
    bits.shift_right: ("", "lshr", "lshr"),
}
_KINDS = {"f": 0, "i": 1, "u": 2, "b": 2}
# The functions of the C library that are single instructions.
_INTRINSICS = {"fabs", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma"}
# A function with more vector calls than this keeps them as calls, which compile much sooner.
_MAX_INLINED_CALLS = 8
# Code generation takes quadratic time in the length of a basic block, so longer ones are cut.
_MAX_BLOCK_LENGTH = 500

# From a function, a dtype and lanes to the definitions that its vector form needs, its own last.
VectorMath = Callable[[ScalarFunction, np.dtype, int], Sequence[str]]


@cache
def type_of(dtype: np.dtype, lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = "double" if dtype.itemsize == 8 else "float"
    else:
        element = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def vector_name(function: ScalarFunction, dtype: np.dtype, lanes: int) -> str:
    return f"@{function.name}.{dtype.name}x{lanes}"


def _constant(x: Instruction) -> str:
    text = "0x" + struct.pack(">d", x.detail).hex() if x.dtype.kind == "f" else str(x.detail)
    return text if x.lanes == 1 else f"splat ({type_of(x.dtype)} {text})"


def _is_vector_call(x: Instruction) -> bool:
    is_call = x.op is Op.APPLY and x.lanes > 1 and x.detail not in _OPERATIONS
    return is_call and x.detail.c not in (None, *_INTRINSICS) and x.detail is not fn.negative


class LlvmIr:
    """An instance collects the declarations that its functions turn out to need."""

    def __init__(self, vector_math: VectorMath) -> None:
        self.vector_math, self.declarations = vector_math, dict[str, None]()
        self.inlines_vector_calls = False
        self.lines: list[str] = []
        self._slots: list[str] = []
        self._texts: dict[Instruction, str] = {}
        self._open: list[Instruction] = []

    def module(self, functions: Sequence[Function]) -> str:
        texts = [self.function(function) for function in functions]
        return "\n".join([*self.declarations, *texts])

    def function(self, function: Function) -> str:
        if function.blocks is not None:
            head = f"void @{function.name}(ptr %blocks, i64 %task)"
        else:
            parameters = ", ".join(
                f"{'ptr noalias' if x.detail else type_of(x.dtype)} {self.text(x)}"
                for x in function.parameters
            )
            hint = "alwaysinline" if function.is_inlined else "noinline"
            head = f"internal void @{function.name}({parameters}) {hint}"
        calls = Counter(map(_is_vector_call, function.instructions))
        self.inlines_vector_calls = calls[True] <= _MAX_INLINED_CALLS
        return "\n".join(
            [
                f"define {head} nounwind {{",
                *self.body(
                    function.instructions, not function.is_inlined or function.blocks is not None
                ),
                "ret void\n}",
            ]
        )

    def body(self, instructions: Sequence[Instruction], may_cut: bool = False) -> list[str]:
        self.lines, self._slots, start = [], [], 0
        for x in instructions:
            self._render(x)
            if x.op in (Op.LOOP, Op.IF, Op.END):
                start = len(self.lines)
            elif may_cut and len(self.lines) > start + _MAX_BLOCK_LENGTH:
                # LLVM would merge the two blocks again across a plain branch.
                start = len(self.lines)
                self.lines.append(f'callbr void asm "", ""() to label %cut{start} []\ncut{start}:')
        return self._slots + self.lines

    def text(self, x: Instruction) -> str:
        if (text := self._texts.get(x)) is None:
            text = self._texts[x] = _constant(x) if x.op is Op.CONSTANT else f"%v{x.label}"
        return text

    def _typed(self, x: Instruction) -> str:
        return f"{type_of(x.dtype, x.lanes)} {self.text(x)}"

    def _define(self, expression: str) -> str:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return name

    def _address(self, x: Instruction) -> str:
        pointer, index = x.operands[:2]
        element = type_of(pointer.dtype)
        steps = f"ptr {self.text(pointer)}, {self._typed(index)}, i64 {x.detail}"
        return f"ptr {self._define(f'getelementptr [1 x {element}], {steps}')}"

    def _render(self, x: Instruction) -> None:
        kind, operands, line = type_of(x.dtype, x.lanes), x.operands, self.lines.append
        match x.op:
            case Op.APPLY:
                self._texts[x] = self._application(x)
            case Op.LOAD:
                address = self._address(x)
                self._texts[x] = self._define(f"load {kind}, {address}, align {x.dtype.itemsize}")
            case Op.STORE:
                value = operands[2]
                line(
                    f"store {self._typed(value)}, {self._address(x)}, align {value.dtype.itemsize}"
                )
            case Op.AFFINE:
                self._texts[x] = self._affine(x, kind)
            case Op.CAST:
                self._texts[x] = self._cast(
                    self.text(operands[0]), operands[0].dtype, x.dtype, x.lanes
                )
            case Op.SPLAT:
                first = self._define(
                    f"insertelement {kind} poison, {self._typed(operands[0])}, i32 0"
                )
                spread = f"{kind} {first}, {kind} poison, <{x.lanes} x i32> zeroinitializer"
                self._texts[x] = self._define(f"shufflevector {spread}")
            case Op.PACK:
                vector = "poison"
                for k, lane in enumerate(map(self._typed, operands)):
                    vector = self._define(f"insertelement {kind} {vector}, {lane}, i32 {k}")
                self._texts[x] = vector
            case Op.SHUFFLE if x.lanes == 1:
                lane = f"{self._typed(operands[0])}, i32 {x.detail[0]}"
                self._texts[x] = self._define(f"extractelement {lane}")
            case Op.SHUFFLE:
                vector, lanes = self._typed(operands[0]), ", ".join(f"i32 {k}" for k in x.detail)
                mask = f"<{x.lanes} x i32> <{lanes}>"
                self._texts[x] = self._define(f"shufflevector {vector}, {vector}, {mask}")
            case Op.QUOTIENT | Op.REMAINDER:
                (divisor, unsigned), name = x.detail, "udiv" if x.op is Op.QUOTIENT else "urem"
                narrow = self._cast(self.text(operands[0]), x.dtype, unsigned, 1)
                result = self._define(f"{name} {type_of(unsigned)} {narrow}, {divisor}")
                self._texts[x] = self._cast(result, unsigned, x.dtype, 1)
            case Op.BLOCK:
                entry = self._define(f"getelementptr ptr, ptr %blocks, i64 {x.detail}")
                self._texts[x] = self._define(f"load ptr, ptr {entry}")
            case Op.TASK:
                self._texts[x] = "%task"
            case Op.POINTER:
                moved = f"ptr {self.text(operands[0])}, i64 {x.detail[0]}"
                self._texts[x] = self._define(f"getelementptr i8, {moved}")
            case Op.ARRAY:
                self._slots.append(f"{self.text(x)} = alloca [{x.detail[0]} x {kind}], align 64")
            case Op.VARIABLE:
                self._slots.append(f"{self.text(x)} = alloca {kind}")
                line(f"store {self._typed(operands[0])}, ptr {self.text(x)}")
            case Op.READ:
                self._texts[x] = self._define(f"load {kind}, ptr {self.text(operands[0])}")
            case Op.ASSIGN:
                line(f"store {self._typed(operands[1])}, ptr {self.text(operands[0])}")
            case Op.PREFETCH:
                self.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = None
                line(f"call void @llvm.prefetch.p0({self._address(x)}, i32 1, i32 3, i32 1)")
            case Op.CALL:
                arguments = ", ".join(
                    f"ptr {self.text(y)}" if parameter.detail else self._typed(y)
                    for y, parameter in zip(operands, x.detail.parameters)
                )
                line(f"call void @{x.detail.name}({arguments})")
            case _:
                self._control(x)

    def _control(self, x: Instruction) -> None:
        """A loop tests at its end, and before it starts only if it might make no pass."""
        line, k = self.lines.append, x.label
        if x.op is Op.IF:
            line(f"br {self._typed(x.operands[0])}, label %body{k}, label %end{k}\nbody{k}:")
            self._open.append(x)
        elif x.op is Op.LOOP:
            start, stop = x.operands
            self._slots.append(f"%counter{k} = alloca i64")
            line(f"store {self._typed(start)}, ptr %counter{k}")
            if start.op is stop.op is Op.CONSTANT and start.detail < stop.detail:
                line(f"br label %body{k}")
            else:
                enters = self._define(f"icmp slt {self._typed(start)}, {self.text(stop)}")
                line(f"br i1 {enters}, label %body{k}, label %end{k}")
            line(f"body{k}:\n{self.text(x)} = load i64, ptr %counter{k}")
            self._open.append(x)
        elif x.op is Op.SKIP:
            loop, value = x.operands
            line(f"store {self._typed(value)}, ptr %counter{loop.label}")
            line(f"br label %next{loop.label}\nskipped{k}:")
        elif (opened := self._open.pop()).op is Op.IF:
            line(f"br label %end{opened.label}\nend{opened.label}:")
        else:
            k = opened.label
            line(f"br label %next{k}\nnext{k}:")
            last = self._define(f"load i64, ptr %counter{k}")
            following = self._define(f"add nuw nsw i64 {last}, {opened.detail[0]}")
            line(f"store i64 {following}, ptr %counter{k}")
            goes_on = self._define(f"icmp slt i64 {following}, {self.text(opened.operands[1])}")
            line(f"br i1 {goes_on}, label %body{k}, label %end{k}\nend{k}:")

    def _affine(self, x: Instruction, kind: str) -> str:
        coefficients, offset = x.detail
        total, *parts = [
            self.text(y) if k == 1 else self._define(f"mul nsw {self._typed(y)}, {k}")
            for y, k in zip(x.operands, coefficients)
        ]
        for part in [*parts, str(offset)] if offset else parts:
            total = self._define(f"add nsw {kind} {total}, {part}")
        return total

    def _cast(self, text: str, old: np.dtype, new: np.dtype, lanes: int) -> str:
        before, after = type_of(old, lanes), type_of(new, lanes)
        if before == after:
            return text
        grows, sign = new.itemsize >= old.itemsize, "s" if old.kind == "i" else "u"
        if old.kind == new.kind == "f":
            operation = "fpext" if grows else "fptrunc"
        elif new.kind == "f":
            operation = f"{sign}itofp"
        elif old.kind != "f":
            operation = "trunc" if not grows else "sext" if sign == "s" else "zext"
        elif new.kind == "u" and new.itemsize == 8:
            return self._frozen(f"fptoui {before} {text} to {after}", after)
        else:
            # Through a signed integer that holds every value, so that others wrap as in NumPy.
            wide = np.dtype(np.int32 if new.itemsize + (new.kind == "u") <= 4 else np.int64)
            kind = type_of(wide, lanes)
            whole = self._frozen(f"fptosi {before} {text} to {kind}", kind)
            return self._cast(whole, wide, new, lanes)
        return self._define(f"{operation} {before} {text} to {after}")

    def _frozen(self, expression: str, kind: str) -> str:
        """Out of range it gives some number, where LLVM would leave all that follows undefined."""
        return self._define(f"freeze {kind} {self._define(expression)}")

    def _application(self, x: Instruction) -> str:
        function, operands, kind = x.detail, x.operands, type_of(x.dtype, x.lanes)
        if (names := _OPERATIONS.get(function)) is not None:
            a, b = operands
            return self._define(f"{names[_KINDS[a.dtype.kind]]} {self._typed(a)}, {self.text(b)}")
        arguments = ", ".join(map(self._typed, operands))
        if function is fn.where:
            return self._define(f"select {arguments}")
        if function is fn.negative:
            is_float = x.dtype.kind == "f"
            return self._define(
                f"fneg {arguments}" if is_float else f"mul {arguments}, {_minus_one(x)}"
            )
        if function is bits.reinterpret:
            return self._define(f"bitcast {arguments} to {kind}")
        if function.c in _INTRINSICS:
            name = f"@llvm.{function.c}.{f'v{x.lanes}' * (x.lanes > 1)}f{8 * x.dtype.itemsize}"
            self.declarations[f"declare {kind} {name}({', '.join([kind] * len(operands))})"] = None
            return self._define(f"call {kind} {name}({arguments})")
        if x.lanes == 1:
            return self.library_call(function, x.dtype, [self.text(y) for y in operands])
        self.declarations |= dict.fromkeys(self.vector_math(function, x.dtype, x.lanes))
        name, hint = (
            vector_name(function, x.dtype, x.lanes),
            " alwaysinline" * self.inlines_vector_calls,
        )
        return self._define(f"call {kind} {name}({arguments}){hint}")

    def library_call(self, function: ScalarFunction, dtype: np.dtype, texts: Sequence[str]) -> str:
        """Windows exports no hypotf, and the double function rounds to the same float."""
        working = np.dtype(np.float64) if function is fn.hypot else dtype
        kind, name = type_of(working), f"@{function.c}{'f' * (working.itemsize == 4)}"
        parameters = ", ".join([kind] * len(texts))
        self.declarations[
            f"declare {kind} {name}({parameters}) nounwind willreturn memory(none)"
        ] = None
        arguments = ", ".join(f"{kind} {self._cast(text, dtype, working, 1)}" for text in texts)
        return self._cast(self._define(f"call {kind} {name}({arguments})"), working, dtype, 1)


def _minus_one(like: Instruction) -> str:
    return "-1" if like.lanes == 1 else f"splat ({type_of(like.dtype)} -1)"
