"""The leaves of a call's arguments: as a program's arrays, and what else tells them apart."""

from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import trees
from derivant.arrays import memory_order
from derivant.arrays.constants import graph_dtype
from derivant.computations.evaluate import evaluate
from derivant.numpy_api.pandas_objects import is_labelled
from derivant.tensor import as_tensor

_PLAIN_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLfd"))


def clean(leaf: Any) -> np.ndarray:
    """An argument as a program takes it: contiguous, aligned, and in a dtype of the graph."""
    if type(leaf) is np.ndarray:
        if leaf.dtype in _PLAIN_DTYPES:
            return contiguous(leaf)
    elif type(leaf) in (float, int, np.float64):
        return np.array(leaf)
    array = np.asanyarray(leaf)
    if array.dtype == object or type(array) not in (np.ndarray, np.memmap):
        array = evaluate(as_tensor(leaf).node)
    return np.require(array, graph_dtype(array.dtype), ["C", "A", "E"])


def turned_order(leaf: Any) -> tuple[int, ...] | None:
    """The order of an array's axes in memory, unless it is C's."""
    if type(leaf) is not np.ndarray or leaf.ndim < 2 or leaf.flags.c_contiguous:
        return None
    if leaf.flags.f_contiguous:
        return tuple(range(leaf.ndim - 1, -1, -1))
    order = tuple(memory_order.order_of(leaf))
    return None if order == tuple(range(leaf.ndim)) else order


def from_list(value: Any) -> np.ndarray | None:
    return np.array(value) if type(value) is list and trees.holds_only_reals(value) else None


def from_floats(copy: Callable[..., Any], size: int, value: Any) -> np.ndarray | None:
    """As `from_list`, and much faster for a list of `size` floats."""
    vector = copy(value, np.empty(size))
    return from_list(value) if vector is None else vector


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if (flags := array.flags).c_contiguous and flags.aligned else array.copy()


class _Labels:
    """The index of a pandas series, which is part of a call's signature."""

    def __init__(self, index: Any) -> None:
        self.index = index

    def __eq__(self, other: object) -> bool:
        return type(other) is _Labels and self.index.equals(other.index)

    def __hash__(self) -> int:
        return len(self.index)


def container(leaf: Any, array: np.ndarray) -> Any:
    """What else decides how a leaf behaves: being a list, its labels, or its order in memory."""
    kind = type(leaf)
    if kind is np.ndarray:
        return turned_order(leaf) if array.shape else kind
    return kind if kind is list else _Labels(leaf.index) if is_labelled(leaf) else None
