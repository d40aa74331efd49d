"""What rewritten code calls for loops whose ends depend on traced values."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from types import CellType
from typing import Any

import numpy as np

from derivant.arrays.assumptions import everywhere
from derivant.arrays.records import INDICES, Refusal
from derivant.arrays.surface import services
from derivant.computations.loops import index_checks
from derivant.computations.nodes import Node
from derivant.tensor import Tensor
from derivant.tracing.arms import choose, merging, truth
from derivant.tracing.mirrors import MISSING
from derivant.tracing.repetition import items_of, made_inside
from derivant.tracing.snapshots import Snapshot
from derivant.tracing.trace import Apart, current

# How many passes of a `for` loop are traced after one that may have been its last.
_MAX_PASSES = 200
_FEW_PASSES = 16


def is_long(items: Iterable) -> bool:
    """Whether following a `for` loop to its `break` is much cheaper than unrolling all of it."""
    return operator.length_hint(items, _FEW_PASSES + 1) > _FEW_PASSES


def until(items: Iterable, has_ended: Callable[[], Any]) -> Iterator:
    """The items of a `for` loop, until it has certainly ended."""
    doubtful = 0
    for value in items:
        yield value
        ended = truth(has_ended())
        doubtful += type(ended) is not bool
        if (type(ended) is bool or doubtful > _MAX_PASSES) and ended:
            return


def _are_in_range(indices: list[Node]) -> Any:
    result: Any = True
    for check in index_checks(indices):
        index, extent = map(Tensor, check.operands)
        result &= Tensor(everywhere(((index >= -extent) & (index < extent)).node))
    return result


def _compiled_loop(test: Callable[[], Any], body: Any, cells: dict, start: Any) -> None:
    """Run a `while` loop in the graph, with the variables in these cells as its carry."""
    before = {name: cell.cell_contents for name, cell in cells.items()}
    in_place = set()

    def contents() -> dict:
        values = {name: cell.cell_contents for name, cell in cells.items()}
        return {name: tuple(x) if type(x) is list else x for name, x in values.items()}

    def step(carry: tuple) -> tuple:
        handles = {k: list(x) if type(before[k]) is list else x for k, x in carry[0].items()}
        for name, cell in cells.items():
            cell.cell_contents = handles[name]
        try:
            with INDICES.collecting() as indices:
                body()
                # Where Python would raise, the loop must end.
                goes_on = np.logical_and(test(), _are_in_range(indices))
            INDICES.add(indices)
            in_place.update(k for k, x in handles.items() if cells[k].cell_contents is x)
            return contents(), goes_on
        finally:
            for name, cell in cells.items():
                cell.cell_contents = before[name]

    ends, _ = services.while_loop(lambda carry: carry[1], step, (contents(), Tensor(start.node)))
    reached = made_inside(current(), [test, body])  # type: ignore[arg-type]
    for name, cell in cells.items():
        old, new = before[name], ends[name]
        if name not in in_place or not (type(old) is list or getattr(old, "shape", ())):
            cell.cell_contents = list(new) if type(old) is list else new
        elif _has_other_names(old, reached):
            raise Refusal(f"This loop writes to {name!r}, which has another name as well.")
        else:
            old[:] = new


def _has_other_names(value: Any, reached: Snapshot) -> bool:
    if type(value) is list:
        cells = [x for x in reached.holders if type(x) is CellType]
        return sum(items_of(cell).get(0) is value for cell in cells) > 1
    others = [x for x in reached.tensors if type(x) is Tensor and x.shape and x is not value]
    return type(value) is not Tensor or any(_storage(x) is _storage(value) for x in others)


def _storage(array: Tensor) -> Any:
    return getattr(array.place, "storage", array.place)


def _is_carried(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_carried, value))
    return isinstance(value, Tensor | np.ndarray | np.generic | float | int | complex)


def repeat(test: Callable[[], Any], body: Any, site: Hashable, changed: tuple) -> None:
    """`while test(): body()`, where the body may change the variables with these names."""
    cells = dict(zip(body.__code__.co_freevars, body.__closure__ or ()))
    cells = {name: cell for name, cell in cells.items() if name in changed}
    has_peeled = False
    while not (trace := merging(goes_on := test(), site)) or not has_peeled:
        if trace and all(items_of(x).get(0, MISSING) is not MISSING for x in cells.values()):
            break
        if trace:  # One pass gives every variable a value, and so a shape to carry.
            has_peeled = True
            _peel(goes_on, body, site, cells)
        elif goes_on:
            body()
        else:
            return
    trace.has_merged = True
    carried = {name: x for name, x in cells.items() if _is_carried(items_of(x).get(0))}
    try:
        _compiled_loop(test, body, carried, goes_on)
    except Exception, Apart:
        trace.suspect = trace.suspect or site
        raise


def _peel(test: Any, body: Callable[[], Any], site: Hashable, cells: dict) -> None:
    unset = [cell for cell in cells.values() if not items_of(cell)]
    for cell in unset:
        cell.cell_contents = MISSING
    choose(test, body, lambda: None, site)
    for cell in unset:
        if cell.cell_contents is MISSING:
            del cell.cell_contents
