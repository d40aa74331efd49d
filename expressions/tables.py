"""Between index expressions and integer arrays."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from derivant.expressions.index import (
    Atom,
    Axis,
    Clamp,
    Index,
    Lookup,
    Quotient,
    Remainder,
    combine,
    lookup,
    ravel,
)
from derivant.expressions.interning import Data, data


def evaluate(
    index: Index, axes: Sequence[Axis], read: Callable[[Any], np.ndarray] | None = None
) -> np.ndarray:
    """The values of `index` over the grid of `axes`, with length 1 along those it ignores.

    `read` gives the array behind a run-time source.
    """

    def of_atom(atom: Atom) -> np.ndarray:
        match atom:
            case Axis():
                return np.arange(atom.extent).reshape([-1 if a is atom else 1 for a in axes])
            case Quotient():
                return of_index(atom.inner) // atom.divisor
            case Remainder():
                return of_index(atom.inner) % atom.divisor
            case Clamp():
                return np.clip(of_index(atom.inner), 0, atom.extent - 1)
            case Lookup(source=Data() as table):
                return table.array.take(of_index(atom.inner)).astype(np.int64)
        assert isinstance(atom, Lookup) and read is not None
        return np.ravel(read(atom.source))[of_index(atom.inner)].astype(np.int64)

    def of_index(index: Index) -> np.ndarray:
        parts = [of_atom(atom) if k == 1 else k * of_atom(atom) for atom, k in index.terms]
        if index.offset or not parts:
            parts.append(np.full([1] * len(axes), index.offset))
        return reduce(np.add, sorted(parts, key=np.size))

    return np.asarray(of_index(index))


def evaluate_flat(index: Index, axes: Sequence[Axis]) -> np.ndarray:
    """The value of `index` at each point of the grid, in C order."""
    return np.broadcast_to(evaluate(index, axes), [axis.extent for axis in axes]).ravel()


def _slope(values: np.ndarray, position: int) -> int | None:
    """The constant step of `values` along an axis, if there is one."""
    along = np.moveaxis(values, position, 0)
    step = int(along[1].flat[0]) - int(along[0].flat[0])
    if int(along[-1].flat[-1]) - int(along[0].flat[-1]) != step * (len(along) - 1):
        return None
    return step if (np.diff(values, axis=position) == step).all() else None


def tabulate(values: np.ndarray, axes: Sequence[Axis]) -> Index:
    """The index that takes `values` over the grid of `axes`.

    It is affine along each axis where the values are. What is left becomes a table that starts
    at 0, so that arrays which differ by a constant share it.
    """
    values, parts, kept = values.astype(np.int64, copy=False), [], []
    for position, axis in enumerate(axes):
        slope = 0 if values.shape[position] == 1 else _slope(values, position)
        if slope is None:
            kept.append(axis)
        else:
            parts.append((axis.index, slope))
            values = values.take([0], axis=position)
    low, high = int(values.min()), int(values.max())
    if kept:
        table = (values - low).astype(np.int32 if high - low < 2**31 else np.int64).ravel()
        place = ravel([axis.index for axis in kept], tuple(axis.extent for axis in kept))
        parts.append((lookup(data(table), place, high - low + 1), 1))
    return combine(parts, low)
