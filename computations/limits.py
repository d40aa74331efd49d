"""Refusing what cannot fit in memory, before any of it is allocated."""

from functools import cache

from derivant.computations.nodes import Gather, Node, Scatter, walk
from derivant.expressions.errors import DerivantError

# Planning a sparse result holds a few 64-bit numbers for each entry.
PLANNING_BYTES = 48


@cache
def _memory_bytes() -> int:
    import psutil

    return int(psutil.virtual_memory().total)


def admit(entries: int, entry_bytes: int, what: str, node: Node | None = None) -> None:
    """Raise unless that many entries fit. The error blames the first node as large under `node`."""
    needed = entries * entry_bytes
    if needed > 2**28 and needed > _memory_bytes():
        culprits = [part for part in walk([node]) if part.size >= node.size] if node else []
        # Blame a broadcast or a diagonal last: it has the shape, but takes no memory.
        culprits.sort(key=lambda part: isinstance(part, Gather | Scatter))
        raise DerivantError(
            f"{what} has {entries:,} entries and needs {needed / 2**30:,.0f} GiB, "
            f"but this machine has {_memory_bytes() / 2**30:.0f} GiB. It becomes that large here:",
            "Ask for less: sparse=True if most entries are zero; else a product with a vector "
            "(dv.jvp, dv.vjp, dv.hvp), or a part such as np.diag(...) inside the traced function.",
            next((part.line for part in culprits if part.line), None),
        )
