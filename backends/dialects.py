"""What a C-like language spells in its own way. All else about a kernel is common."""

from collections.abc import Sequence

import numpy as np


def as_integers(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


class Dialect:
    """An instance collects the declarations that one program turns out to need."""

    # A vector of booleans has all bits of a lane set, or none. A kernel picks the lanes' size.
    mask: np.dtype = np.dtype(np.int64)
    memory = ""
    # A dialect either spreads a kernel's tasks over threads itself, or is launched once a task.
    spreads_tasks = False
    task = ""
    # The line before a loop that holds others.
    outer_loop = ""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}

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
        return mask if same else self.convert(mask, as_integers(dtype), lanes)
