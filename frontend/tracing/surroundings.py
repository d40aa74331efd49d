"""A step is traced once, so a change that it makes around itself would happen only once."""

import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any

from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor

# Longer containers are data, and only their first items are looked at.
_MAX_ITEMS = 256


def _contents(holder: Any) -> Iterator[tuple[Any, Any]]:
    """What a function closes over, a container holds, or an object has as attributes."""
    if isinstance(holder, types.FunctionType):
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or ()):
            with suppress(ValueError):  # not assigned yet
                yield name, cell.cell_contents
    elif isinstance(holder, types.MethodType):
        yield from enumerate([holder.__func__, holder.__self__])
    elif isinstance(holder, partial):
        yield from enumerate([holder.func, holder.args, holder.keywords])
    elif isinstance(holder, dict):
        yield from dict.items(holder)
    elif isinstance(holder, list | tuple):
        yield from enumerate(holder)
    elif not isinstance(holder, types.ModuleType | type) and hasattr(holder, "__dict__"):
        is_ours = type(holder).__module__.startswith("derivant.")
        yield from () if is_ours else dict.items(vars(holder))


def _values(holders: Iterable[Any]) -> dict[tuple[int, Any], Any]:
    """The node or number in each place that can be reached, by its holder and its name."""
    pending, found = list(holders), {}
    seen = {id(holder): holder for holder in pending}
    while pending:
        holder = pending.pop()
        for name, value in islice(_contents(holder), _MAX_ITEMS):
            if isinstance(value, Tensor | int | float):
                found[id(holder), name] = value.node if isinstance(value, Tensor) else None
            elif id(value) not in seen:
                seen[id(value)] = value
                pending.append(value)
    return found


@contextmanager
def unchanged_around(step: Callable[..., Any]) -> Iterator[None]:
    """Refuse a block that gives a new traced value to an array or variable that `step` captures."""
    before = _values([step])
    yield
    for place, node in _values([step]).items():
        if node and before.get(place, node) is not node:
            name = repr(place[1]) if isinstance(place[1], str) else "an item"
            raise DerivantError(
                f"The step of a loop changes {name}, which belongs to the code around it.",
                "Make it part of the carry, or return it as the step's y.",
            )
