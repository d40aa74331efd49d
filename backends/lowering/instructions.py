"""The kernel form. An instruction stands for its own result, which never changes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from derivant.expressions.formula import BOOL

BYTE = np.dtype(np.uint8)


class Op(Enum):
    """Each comment gives the operands, then the detail."""

    # These two are only ever operands.
    CONSTANT = auto()  # ; the number, in every lane
    PARAMETER = auto()  # ; the `Access` of a pointer, or None for a number

    # What an entry point is given.
    BLOCK = auto()  # ; the number of a memory block
    TASK = auto()  # which of the launch's tasks, or work-groups, this is
    ITEM = auto()  # which work-item of its group this is

    POINTER = auto()  # block; a byte offset and an `Access`
    ARRAY = auto()  # ; its length, and whether the work-group shares it
    LOAD = auto()  # pointer, index; an offset. Lanes are consecutive elements.
    STORE = auto()  # pointer, index, value; an offset
    ATOMIC = auto()  # pointer, index, value; the function that combines it with what is there
    PREFETCH = auto()  # pointer, index; an offset

    VARIABLE = auto()  # its first value
    READ = auto()  # variable. The result is used before the variable's next assignment.
    ASSIGN = auto()  # variable, value

    APPLY = auto()  # operands; a scalar function that has no expansion
    CAST = auto()  # value, of any dtype, to one that is not boolean
    SPLAT = auto()  # scalar
    PACK = auto()  # a scalar for each lane
    SHUFFLE = auto()  # vector; the lanes to take

    # Arithmetic on indices, which cannot overflow.
    AFFINE = auto()  # terms; their coefficients, and an offset
    QUOTIENT = auto()  # index; the divisor, and an unsigned dtype that holds the index
    REMAINDER = auto()  # likewise

    LOOP = auto()  # start, stop; the step, and whether it holds other loops. Gives its counter.
    SKIP = auto()  # loop, value. Goes on with the pass after that value. Last in its IF.
    IF = auto()  # condition
    END = auto()  # closes the innermost LOOP or IF
    BARRIER = auto()  # ; whether it orders global memory as well as local
    CALL = auto()  # arguments; a `Function`


class Access(Enum):
    READ = auto()
    WRITE = auto()
    # A whole memory block, which is only pointed into.
    BLOCK = auto()


@dataclass(eq=False, slots=True)
class Instruction:
    """`dtype` and `lanes` are those of its result, or of what a pointer points to."""

    op: Op
    dtype: np.dtype
    lanes: int
    operands: Sequence[Instruction]
    detail: Any
    # Tells it from the others of its function.
    label: Hashable


@dataclass(eq=False)
class Function:
    name: str
    parameters: Sequence[Instruction]
    instructions: Sequence[Instruction]
    # An entry point has no parameters, but takes these memory blocks.
    blocks: tuple[int, ...] | None = None
    group_size: int = 1
    # The width of a lane of booleans, in a language that holds them as integer masks.
    mask_bytes: int = 8
    is_inlined: bool = False
    # Whether it is the passes of a `Repeat`, whose carries should stay in registers.
    is_recurrence: bool = False

    def text_key(self) -> tuple:
        """Equal for functions that differ only in their names."""
        return tuple(
            (x.op, x.dtype, x.lanes, x.detail, *[y.label for y in x.operands])
            for x in (*self.parameters, *self.instructions)
        )


def stored_dtype(dtype: np.dtype) -> np.dtype:
    return BYTE if dtype == BOOL else dtype
