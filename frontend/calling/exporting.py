"""Writing a function out as source code that needs no Python."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from derivant.backends.export import LANGUAGES
from derivant.calling.compiled import Compiled
from derivant.expressions.errors import DerivantError


def export(
    fn: Callable[..., Any],
    *args: Any,
    name: str,
    directory: str | os.PathLike = ".",
    language: str = "c",
) -> list[Path]:
    """Write `fn`, for arguments shaped like `args`, as "c" or "opencl" source; return the paths."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise DerivantError(
            f"The name {name!r} cannot begin a C identifier.",
            "Use ASCII letters, digits and underscores, starting with a letter.",
        )
    if language not in LANGUAGES:
        raise DerivantError(f"There is no export to {language!r}.", f"Use one of {[*LANGUAGES]}.")
    # This back end compiles nothing, and has the same optimized graph as the others.
    files = LANGUAGES[language](Compiled(fn, backend="numpy").whole_program(*args), name)
    Path(directory).mkdir(parents=True, exist_ok=True)
    for filename, content in files.items():
        Path(directory, filename).write_bytes(content)
    return [Path(directory, filename) for filename in files]
