"""What rewritten code calls for loops whose ends depend on traced values."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from derivant.arrays.assumptions import everywhere
from derivant.arrays.records import INDICES, Refusal
from derivant.arrays.surface import services
from derivant.computations.loops import index_checks
from derivant.computations.nodes import Node
from derivant.tensor import Tensor
from derivant.tracing.arms import Surroundings, choose, merging, truth
from derivant.tracing.guards import same
from derivant.tracing.joins import state_of
from derivant.tracing.mirrors import MISSING
from derivant.tracing.repetition import items_of, made_inside
from derivant.tracing.snapshots import Snapshot
from derivant.tracing.trace import Apart, Trace

# How many passes of a `for` loop are traced after one that may have been its last.
_MAX_PASSES = 200
_FEW_PASSES = 16


def is_long(items: Iterable) -> bool:
    """Whether following a `for` loop to its `break` is much cheaper than unrolling all of it."""
    return operator.length_hint(items, _FEW_PASSES + 1) > _FEW_PASSES


def until(items: Iterable, has_ended: Callable[[], Any], *named: Any) -> Iterator:
    """The items of a `for` loop, until it has certainly ended.

    `named` are the variables that the loop's iterable was made from.
    """
    # An iterator that has a name may be used afterwards, and so must not be advanced too far.
    doubtful = _MAX_PASSES * any(isinstance(x, Iterator) for x in named)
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


def _is_mutable(value: Any) -> bool:
    return type(value) is list or (
        isinstance(value, Tensor) and bool(value.shape or value.is_allocated)
    )


class _CompiledLoop:
    """A `while` loop in the graph, with the variables in `cells` as its carry."""

    def __init__(self, trace: Trace, test: Callable[[], Any], body: Any, cells: dict) -> None:
        self.trace, self.test, self.body, self.cells = trace, test, body, cells
        self.before = self._values()
        self.written: set[str] = set()  # the arrays and lists that a pass changes in place

    def _values(self) -> dict:
        return {name: cell.cell_contents for name, cell in self.cells.items()}

    def _bind(self, values: dict) -> None:
        for name, cell in self.cells.items():
            cell.cell_contents = values[name]

    def _reached(self) -> Snapshot:
        return made_inside(self.trace, [self.test, self.body])

    def _step(self, carry: tuple) -> tuple:
        handles = {k: list(x) if type(self.before[k]) is list else x for k, x in carry[0].items()}
        states = {name: state_of(x) for name, x in handles.items() if _is_mutable(x)}
        around = Surroundings(self.trace, None, [self.test, self.body])
        start, path = around.state(), self.trace.path
        was_repeating, path.is_repeating = path.is_repeating, True
        self._bind(handles)
        try:
            with INDICES.collecting() as indices:
                self.body()
                # Where Python would raise, the loop must end.
                goes_on = np.logical_and(self.test(), _are_in_range(indices))
            INDICES.add(indices)
            after = self._values()
            self.written = {k for k, old in states.items() if not same(state_of(handles[k]), old)}
            for name in self.written:
                if after[name] is not handles[name] or _has_other_names(
                    after[name], self._reached()
                ):
                    raise _shared(name)
        finally:
            path.is_repeating = was_repeating
            self._bind(self.before)
        if any(around.differences(start, around.state())) or around.has_other_changes():
            raise Refusal(
                "This loop changes something other than its own numbers, arrays and lists.",
                "Keep what changes in local variables, each of one shape.",
            )
        return _frozen(after), goes_on

    def run(self, goes_on: Tensor) -> None:
        start = _frozen(self.before), Tensor(goes_on.node)
        ends = services.while_loop(lambda carry: carry[1], self._step, start)[0]
        for name in self.written:
            if _has_other_names(self.before[name], self._reached()):
                raise _shared(name)
        for name, old in self.before.items():
            if name in self.written:
                old[slice(None) if type(old) is list else ...] = ends[name]
            else:
                self.cells[name].cell_contents = (
                    list(ends[name]) if type(old) is list else ends[name]
                )


def _frozen(values: dict) -> dict:
    return {name: tuple(x) if type(x) is list else x for name, x in values.items()}


def _shared(name: str) -> Refusal:
    return Refusal(f"This loop writes to {name!r}, which has another name as well.", "Copy it.")


def _has_other_names(value: Any, reached: Snapshot) -> bool:
    names = [x for holder in reached.holders for x in items_of(holder).values() if x is value]
    if type(value) is list or len(names) > 1:
        return len(names) > 1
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
    while True:
        trace = merging(goes_on := test(), site)
        is_unset = any(items_of(cell).get(0, MISSING) is MISSING for cell in cells.values())
        if trace and (has_peeled or not is_unset):
            break
        if trace:  # One pass gives every variable a value, and so a shape to carry.
            has_peeled = True
            _peel(goes_on, body, site, cells)
        elif goes_on:
            body()
        else:
            return
    assert trace is not None
    trace.has_merged = True
    carried = {name: x for name, x in cells.items() if _is_carried(items_of(x).get(0))}
    try:
        _CompiledLoop(trace, test, body, carried).run(goes_on)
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
