"""What C and OpenCL C spell alike: one operation a statement, with indices written in place."""

import math
from collections.abc import Sequence

import numpy as np

from derivant.backends.lowering.instructions import Access, Function, Instruction, Op
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL

_OPERATORS = {
    fn.add: "+",
    fn.subtract: "-",
    fn.multiply: "*",
    fn.divide: "/",
    fn.truncating_divide: "/",
    fn.less: "<",
    fn.less_equal: "<=",
    fn.equal: "==",
    fn.not_equal: "!=",
    fn.bitwise_and: "&",
    fn.bitwise_or: "|",
    fn.bitwise_xor: "^",
}
_WRAPPING = {fn.add, fn.subtract, fn.multiply, fn.negative}
_PREFIXES = {Op.POINTER: "p", Op.ARRAY: "array", Op.VARIABLE: "sum", Op.LOOP: "i"}


def _plus(text: str, offset: int) -> str:
    if text == "0" or not offset:
        return str(offset) if offset else text
    return f"{text} {'-' if offset < 0 else '+'} {abs(offset)}"


def _ends_kernel(x: Instruction) -> bool:
    return x.op is Op.CALL or (x.op is Op.BARRIER and x.detail)


class CFamily:
    """An instance collects the declarations that its functions turn out to need."""

    # The qualifier of pointers into blocks.
    memory = ""
    # The line before a loop that holds others.
    outer_loop = ""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        # A vector of booleans has all bits of a lane set, or none.
        self.mask = np.dtype(np.int64)
        self._texts: dict[Instruction, str] = {}
        self._alone = ""

    # What each language spells in its own way

    def element(self, dtype: np.dtype) -> str:
        raise NotImplementedError

    def vector(self, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def entry(self, function: Function) -> str:
        """The head of an entry point."""
        raise NotImplementedError

    def given(self, x: Instruction) -> str:
        """A block, the task or the work-item."""
        raise NotImplementedError

    def pack(self, values: Sequence[str], dtype: np.dtype) -> str:
        raise NotImplementedError

    def splat(self, value: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def lane(self, vector: str, lane: int) -> str:
        raise NotImplementedError

    def load(self, address: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def store(self, address: str, value: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def convert(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def reinterpret(self, vector: str, dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    def select(self, mask: str, a: str, b: str, dtype: np.dtype, lanes: int) -> str:
        """The mask's lanes are as wide as those of the values."""
        raise NotImplementedError

    def call(self, name: str, arguments: Sequence[str], dtype: np.dtype, lanes: int) -> str:
        raise NotImplementedError

    # Types and operands

    def _held(self, dtype: np.dtype) -> np.dtype:
        return self.mask if dtype == BOOL else dtype

    def type(self, dtype: np.dtype, lanes: int = 1) -> str:
        if lanes > 1:
            return self.vector(self._held(dtype), lanes)
        return "int" if dtype == BOOL else self.element(dtype)

    def number(self, value: float, dtype: np.dtype) -> str:
        if dtype.kind != "f":
            suffix = "U" * (dtype.kind == "u") + "L" * (dtype.itemsize == 8 and abs(value) >= 2**31)
            text = f"{value + 1}L - 1" if value == -(2**63) else f"{int(value)}{suffix}"
        elif math.isfinite(value):
            text = repr(float(value)) + "f" * (dtype.itemsize == 4)
        else:
            name = "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"
            text = f"({self.element(dtype)}){name}"
        return text if text[0].isdigit() and " " not in text else f"({text})"

    def _splat(self, text: str, dtype: np.dtype, lanes: int) -> str:
        text = f"-({self.element(self.mask)}){text}" if dtype == BOOL else text
        return self.splat(text, self._held(dtype), lanes)

    def _text(self, x: Instruction) -> str:
        """Something that needs no brackets."""
        if x.op is Op.CONSTANT:
            text = self.number(x.detail, x.dtype)
            return text if x.lanes == 1 else self._splat(text, x.dtype, x.lanes)
        return f"({self._texts[x]})" if x.op is Op.AFFINE else self._texts[x]

    def _bare(self, x: Instruction) -> str:
        return self._texts[x] if x.op is Op.AFFINE else self._text(x)

    def _pointer_type(self, dtype: np.dtype, access: Access) -> str:
        element = "char" if access is Access.BLOCK else self.element(dtype)
        return f"{self.memory}{'const ' * (access is Access.READ)}{element} *"

    # Functions

    def module(self, functions: Sequence[Function]) -> str:
        texts = [self.function(function) for function in functions]
        return "\n\n".join(["\n".join(self.declarations), *texts]) + "\n"

    def function(self, function: Function) -> str:
        self.mask, self._texts = np.dtype(f"i{function.mask_bytes}"), {}
        # The kernels that a function runs in turn may point to the same memory as each other.
        self._alone = "restrict " * (not any(map(_ends_kernel, function.instructions)))
        lines, depth = [f"{self._head(function)} {{"], 1
        for x in function.instructions:
            depth -= x.op is Op.END
            if statement := self._statement(x):
                lines += ["  " * depth + line for line in statement.split("\n")]
            depth += x.op in (Op.LOOP, Op.IF)
        return "\n".join([*lines, "}"])

    def _head(self, function: Function) -> str:
        if function.blocks is not None:
            return self.entry(function)
        parameters = []
        for x in function.parameters:
            name = self._texts[x] = f"{'p' if x.detail else 'n'}{x.label}"
            is_pointer = x.detail is not None
            kind = f"{self._pointer_type(x.dtype, x.detail)}restrict" if is_pointer else None
            parameters.append(f"{kind or self.element(x.dtype)} {name}")
        hint = "" if function.is_inlined else "__attribute__((noinline)) "
        return f"{hint}static void {function.name}({', '.join(parameters)})"

    def _statement(self, x: Instruction) -> str | None:
        name = self._texts[x] = f"{_PREFIXES.get(x.op, 'v')}{x.label}"
        texts = [self._text(operand) for operand in x.operands]
        match x.op:
            case Op.BLOCK:
                self._texts[x] = self.given(x)
            case Op.READ:
                self._texts[x] = texts[0]
            case Op.AFFINE:
                parts = [
                    self._bare(y) if k == 1 else f"{text} * {k}"
                    for y, text, k in zip(x.operands, texts, x.detail[0])
                ]
                self._texts[x] = _plus(" + ".join(parts), x.detail[1])
            case Op.POINTER:
                kind = self._pointer_type(x.dtype, x.detail[1])
                return f"{kind}{self._alone}{name} = ({kind})({_plus(texts[0], x.detail[0])});"
            case Op.ARRAY:
                return f"{'__local ' * x.detail[1]}{self.element(x.dtype)} {name}[{x.detail[0]}];"
            case Op.STORE if (value := x.operands[2]).lanes > 1:
                return self.store(self._address(x), texts[2], value.dtype, value.lanes)
            case Op.STORE:
                return f"{texts[0]}[{self._index(x)}] = {texts[2]};"
            case Op.PREFETCH:
                return f"__builtin_prefetch((void *)(intptr_t)({self._address(x)}), 1);"
            case Op.ASSIGN:
                return f"{texts[0]} = {texts[1]};"
            case Op.LOOP:
                (step, nests), kind = x.detail, self.element(x.dtype)
                head = f"for ({kind} {name} = {texts[0]}; {name} < {texts[1]}; {name} += {step}) {{"
                return f"{self.outer_loop}\n{head}" if nests and self.outer_loop else head
            case Op.SKIP:
                return f"{texts[0]} = {texts[1]};\ncontinue;"
            case Op.IF:
                return f"if ({texts[0]}) {{"
            case Op.END:
                return "}"
            case Op.CALL:
                return f"{x.detail.name}({', '.join(texts)});"
            case _:
                return f"{self.type(x.dtype, x.lanes)} {name} = {self._expression(x, texts)};"
        return None

    def _index(self, x: Instruction) -> str:
        return _plus(self._bare(x.operands[1]), x.detail)

    def _address(self, x: Instruction) -> str:
        return f"&{self._text(x.operands[0])}[{self._index(x)}]"

    def _expression(self, x: Instruction, texts: Sequence[str]) -> str:
        match x.op:
            case Op.APPLY:
                return self._application(x, texts)
            case Op.LOAD if x.lanes > 1:
                return self.load(self._address(x), x.dtype, x.lanes)
            case Op.LOAD:
                return f"{texts[0]}[{self._index(x)}]"
            case Op.VARIABLE:
                return texts[0]
            case Op.CAST if x.lanes > 1:
                is_mask = x.operands[0].dtype == BOOL
                return self.convert("-" * is_mask + texts[0], x.dtype, x.lanes)
            case Op.CAST:
                return f"({self.element(x.dtype)}){texts[0]}"
            case Op.SPLAT:
                return self._splat(texts[0], x.dtype, x.lanes)
            case Op.PACK:
                return self.pack([f"({self.element(x.dtype)}){text}" for text in texts], x.dtype)
            case Op.SHUFFLE if x.lanes > 1:
                return self.pack([self.lane(texts[0], k) for k in x.detail], self._held(x.dtype))
            case Op.SHUFFLE:
                return self.lane(texts[0], x.detail[0]) + " != 0" * (x.dtype == BOOL)
            case Op.QUOTIENT | Op.REMAINDER:
                divisor, unsigned = x.detail
                operator = "/" if x.op is Op.QUOTIENT else "%"
                return f"({self.element(unsigned)}){texts[0]} {operator} {divisor}"
        return self.given(x)

    def _application(self, x: Instruction, texts: Sequence[str]) -> str:
        function, lanes, dtype = x.detail, x.lanes, self._held(x.operands[-1].dtype)
        is_mask_width = dtype.itemsize == self.mask.itemsize
        if function is fn.where:
            if x.operands[0].lanes == 1:
                return f"{texts[0]} ? {texts[1]} : {texts[2]}"
            integers = np.dtype(f"i{dtype.itemsize}")
            mask = texts[0] if is_mask_width else self.convert(texts[0], integers, lanes)
            return self.select(mask, texts[1], texts[2], dtype, lanes)
        if function is not fn.negative and function not in _OPERATORS:
            return self.call(function.c, texts, dtype, lanes)
        # Only unsigned overflow is defined, and narrow scalars would be promoted to signed.
        wraps = function in _WRAPPING and dtype.kind != "f"
        if wraps:
            unsigned = np.dtype(f"u{dtype.itemsize if lanes > 1 else max(dtype.itemsize, 4)}")
            texts = [self._as(text, unsigned, lanes) for text in texts]
        text = f" {_OPERATORS[function]} ".join(texts) if texts[1:] else f"-{texts[0]}"
        if function.is_predicate and lanes > 1 and not is_mask_width:
            return self.convert(text, self.mask, lanes)
        return self._as(f"({text})", dtype, lanes) if wraps else text

    def _as(self, text: str, dtype: np.dtype, lanes: int) -> str:
        return (
            self.reinterpret(text, dtype, lanes) if lanes > 1 else f"({self.element(dtype)}){text}"
        )
