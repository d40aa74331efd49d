"""The one exception of the product, and the line of user code that it points at."""

import linecache
import os
import sys
from functools import cache
from typing import NamedTuple

_LIBRARIES = frozenset(
    "derivant numpy scipy sympy pandas "  # noqa: SIM905
    "functools contextlib threading concurrent operator copy".split()
)


class SourceLine(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        folder, name = os.path.split(self.file)
        # Jupyter keeps each cell in a file whose name is a hash.
        name = "notebook cell" if os.path.basename(folder).startswith("ipykernel_") else name
        return f"{name}, line {self.number}" + (f":  {text}" if text else "")


@cache
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def user_line() -> SourceLine | None:
    """The innermost line on the stack that belongs to neither Derivant nor a library under it."""
    frame = sys._getframe(1)
    while _is_library(frame.f_globals.get("__name__", "")):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


class DerivantError(Exception):
    """Says what went wrong, on which line of the user's code, and what to do about it."""

    def __init__(self, problem: str, way_out: str = "", line: SourceLine | None = None) -> None:
        line = line or user_line()
        super().__init__("\n".join(filter(None, [problem, line and f"  {line}", way_out])))

    def __reduce__(self) -> tuple:
        return Exception.__new__, (type(self), *self.args)
