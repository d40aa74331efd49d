"""Code that is traced once but stands for many runs: the step of a loop, or a batched function."""

import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from derivant import trees
from derivant.arrays.records import Refusal
from derivant.expressions.errors import DerivantError
from derivant.tensor import holds_tensor
from derivant.tracing import randomness
from derivant.tracing.guards import same
from derivant.tracing.mirrors import MISSING, is_traced
from derivant.tracing.snapshots import Snapshot
from derivant.tracing.trace import Trace, current

_WAY_OUT = "Make it part of the carry, or return it as the step's y."


def items_of(holder: Any) -> dict:
    """What a list, a set, a dict, a cell or the slots of an object hold, by key."""
    if isinstance(holder, dict):
        return dict(dict.items(holder))
    if isinstance(holder, list | deque | set):
        return dict(enumerate(holder))
    if isinstance(holder, types.CellType):
        with suppress(ValueError):  # it is empty
            return {0: holder.cell_contents}
        return {}
    slots = [x for x in _slots(type(holder)) if hasattr(holder, x)]
    return {name: getattr(holder, name) for name in slots}


def _slots(kind: type) -> list[str]:
    members = [
        item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items()
    ]
    return [name for name, member in members if type(member) is types.MemberDescriptorType]


def put(holder: Any, items: dict) -> bool:
    """Set items that `items_of` names, and tell whether that could be done."""
    for key, value in items.items():
        if isinstance(holder, types.CellType):
            holder.cell_contents = value
        elif isinstance(holder, dict):
            kind: Any = OrderedDict if isinstance(holder, OrderedDict) else dict
            kind.pop(holder, key, None) if value is MISSING else kind.__setitem__(
                holder, key, value
            )
        elif key in _slots(type(holder)) and value is not MISSING:
            object.__setattr__(holder, key, value)
        else:
            return False
    return True


def made_inside(trace: Trace, roots: list) -> Snapshot:
    """What the traced code made itself and can reach from the roots, or has stored outside."""
    stored = [value for mirror in trace.mirrors for value in mirror.writes().values()]
    return Snapshot([*roots, *stored], trace.is_captured, is_whole=True)


def nodes_of(tensor: Any) -> list:
    return [leaf.node for leaf in trees.flatten(tensor)[0]]


def changed_keys(before: dict, after: dict) -> list:
    keys = {**before, **after}
    return [key for key in keys if not same(before.get(key, MISSING), after.get(key, MISSING))]


def _error(key: Any) -> DerivantError:
    name = repr(key) if isinstance(key, str) else "an item"
    return DerivantError(
        f"The step of a loop changes {name}, which belongs to the code around it.", _WAY_OUT
    )


@contextmanager
def repeated(step: Callable[..., Any]) -> Iterator[None]:
    """Refuse a block in which `step` does something that would differ from one run to the next."""
    if (trace := current()) is None:
        yield
        return
    step = trace.stand_in(step)
    inside = made_inside(trace, [step])
    contents, nodes = [*map(items_of, inside.holders)], [*map(nodes_of, inside.tensors)]
    written = {id(mirror): mirror.writes() for mirror in trace.mirrors}
    generators, seeds = Snapshot(trace.generators), randomness.global_seeds()
    yield
    snapshots = [inside, generators, *[snapshot for snapshot, _ in trace.watched]]
    opaque = [
        x for found in snapshots if found is inside or not found.holders for x in found.opaque
    ]
    if seeds != randomness.global_seeds() or any(x.has_drawn() for x in snapshots):
        raise Refusal(
            "A random draw would be made once, while tracing, and repeated by every step or row.",
            "Draw all the numbers beforehand, and pass them as rows.",
        )
    if any(issubclass(type(x), Iterator) for x in opaque):
        raise Refusal(
            "An iterator would be advanced once, while tracing, and not by every step or row.",
            "Put its items in an array, and pass them as rows.",
        )
    is_written = {id(x) for x, old in zip(inside.tensors, nodes) if nodes_of(x) != old}
    for holder, before in zip(inside.holders, contents):
        after = items_of(holder)
        for key in changed_keys(before, after):
            is_filled = before.get(key) is None and not isinstance(holder, list | types.CellType)
            if not is_filled or holds_tensor(after.get(key)):
                raise _error(inside.names.get(id(holder), key))
        for key in [key for key, value in before.items() if id(value) in is_written]:
            raise _error(inside.names.get(id(holder), key))
    if is_written:
        raise _error(None)
    for mirror in trace.mirrors:
        after = mirror.writes()
        for key in changed_keys(written.get(id(mirror), {}), after):
            if is_traced(after.get(key)) and mirror.has(key):
                raise _error(key)
            trace.written_once = trace.written_once or _error(key)
