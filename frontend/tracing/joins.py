"""Joining the values that the two arms of a branch leave, as `where(test, first, second)`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant.arrays import pairs
from derivant.arrays.assumptions import negation
from derivant.arrays.storage import Storage
from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.tensor import Tensor
from derivant.tracing.guards import same
from derivant.tracing.mirrors import MISSING
from derivant.tracing.repetition import items_of, nodes_of

_SCALARS = (float, int, complex, np.number, np.bool_)


class Unjoinable(Exception):
    pass


def _is_numeric(value: Any) -> bool:
    if isinstance(value, Tensor):
        return type(value) in (Tensor, pairs.Complex) and not value.sparse
    if type(value) is np.ndarray:
        return value.dtype.kind in "biufc"
    return (
        isinstance(value, _SCALARS[2:])
        or type(value) in (float, bool)
        or (type(value) is int and abs(value) <= 2**53)
    )


def state_of(value: Any) -> tuple:
    """What changes when an array, a list or a dict is written to."""
    return tuple(nodes_of(value) if isinstance(value, Tensor) else items_of(value).values())


class Joiner:
    """`is_old` tells what existed before the branch, and so may have other names as well."""

    def __init__(self, test: Node, is_old: Callable[[Any], bool]) -> None:
        self.test, self.is_old = test, is_old
        self._joined: dict[tuple[int, int], Any] = {}
        self._shared: list[tuple[Any, tuple]] = []

    def is_still_right(self) -> bool:
        """False if a joined array or a source has been written to: in Python they would alias."""
        return all(same(state_of(value), state) for value, state in self._shared)

    def __call__(self, a: Any, b: Any) -> Any:
        if b is MISSING or same(a, b):
            return a
        if a is MISSING:
            return b
        if (key := (id(a), id(b))) not in self._joined:
            joined = self._join(a, b)
            self._joined[key] = joined, a, b
            old = [x for x in (a, b) if self._may_be_shared(x)]
            # An array of integers would have rounded what is written to it.
            if old or (isinstance(a, Tensor | np.ndarray) and a.shape and a.dtype != b.dtype):
                self._shared += [(x, state_of(x)) for x in (joined, *old)]
        return self._joined[key][0]

    def _may_be_shared(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return bool(value.shape or value.is_allocated) and (
                self.is_old(value) or not isinstance(value._place, Storage | None)
            )
        return isinstance(value, list | dict | np.ndarray) and self.is_old(value)

    def _join(self, a: Any, b: Any) -> Any:
        if type(a) is type(b) is bool:
            return Tensor(self.test if a else negation(self.test), weak=True)
        if _is_numeric(a) and _is_numeric(b):
            return self._numbers(pairs.as_array(a), pairs.as_array(b))
        kind, other = (vars(type(x)).get("_stands_for", type(x)) for x in (a, b))
        if kind is not other:
            raise Unjoinable
        if (kind is list or isinstance(a, tuple)) and len(a) == len(b):
            return getattr(type(a), "_make", kind)(map(self, a, b))
        if kind is dict and list(a) == list(b):
            return {key: self(a[key], b[key]) for key in a}
        is_record = "_stands_for" in vars(type(a)) or hasattr(kind, "__dataclass_fields__")
        is_new = not (self.is_old(a) or self.is_old(b) or isinstance(a, dict | tuple | type))
        if is_record and is_new and kind.__dictoffset__ and not items_of(a):
            vars(a).update(self(dict(vars(a)), dict(vars(b))))
            return a
        raise Unjoinable

    def _numbers(self, a: Tensor, b: Tensor) -> Any:
        widths = {x.dtype.itemsize for x in (a, b) if x.dtype.kind == "f" and not x.weak}
        if a.shape != b.shape or len(widths) > 1 or a.is_list != b.is_list:
            raise Unjoinable
        if type(a) is type(b) is Tensor and a.dtype == b.dtype and not (a.shape or a.is_allocated):
            return Tensor(build.apply(fn.where, self.test, a.node, b.node), weak=a.weak and b.weak)
        joined: Any = np.where(Tensor(self.test), a, b)
        if a.shape or (a.is_allocated and b.is_allocated):
            return joined.as_list() if a.is_list else joined
        return joined.item() if a.weak and b.weak else joined[()]
