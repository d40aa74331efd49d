"""Joining arrays and splitting them."""

from itertools import pairwise
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from derivant.arrays import memory_order
from derivant.arrays.regions import Region
from derivant.expressions.index import identity
from derivant.numpy_api.registry import Operand, Tensors, implements, np
from derivant.numpy_api.shapes import along, atleast_1d, atleast_2d, atleast_3d, one_axis
from derivant.tensor import Tensor, as_tensor, stacked, tiled

_FEW_RUNS = 8


def _some(arrays: Tensors, dtype: Any, casting: Any) -> Tensors:
    if not arrays:
        raise ValueError("need at least one array")
    if dtype is not None or casting != "same_kind":
        wanted = np.result_type(*{a.dtype for a in arrays}) if dtype is None else dtype
        if not all(np.can_cast(a.dtype, wanted, casting) for a in arrays):
            raise TypeError(f"Cannot cast the arrays to {np.dtype(wanted)} by the rule {casting!r}")
    return arrays if dtype is None else [a.astype(dtype) for a in arrays]


@implements("concatenate")
def concatenate(
    arrays: Tensors,
    axis: int | None = 0,
    out: Operand = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    arrays = _some([a.ravel() for a in arrays] if axis is None else arrays, dtype, casting)
    first = arrays[0].shape
    axis, length, tiles = normalize_axis_index(axis or 0, len(first)), 0, []
    before, after = first[:axis], first[axis + 1 :]
    for a in arrays:
        if a.ndim != len(first) or (a.shape[:axis], a.shape[axis + 1 :]) != (before, after):
            raise ValueError(f"the shapes {first} and {a.shape} do not join along axis {axis}")
        places = list(identity(a.shape))
        places[axis] += length
        tiles.append((Region(tuple(places), a.shape), a))
        length += a.shape[axis]
    return memory_order.like(tiled((*before, length, *after), tiles).sparse_like(*arrays), *arrays)


@implements("stack")
def stack(
    arrays: Tensors,
    axis: int = 0,
    out: Operand = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Tensor:
    arrays = _some(arrays, dtype, casting)
    return stacked(arrays, normalize_axis_index(axis, arrays[0].ndim + 1))


@implements("hstack")
def hstack(tup: Tensors, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    arrays = [atleast_1d(a) for a in _some(tup, dtype, casting)]
    return concatenate(arrays, min(arrays[0].ndim - 1, 1))


@implements("vstack")
def vstack(tup: Tensors, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return concatenate([atleast_2d(a) for a in tup], dtype=dtype, casting=casting)


@implements("dstack")
def dstack(tup: Tensors) -> Tensor:
    return concatenate([atleast_3d(a) for a in tup], 2)


@implements("column_stack")
def column_stack(tup: Tensors) -> Tensor:
    return concatenate([atleast_2d(a).T if a.ndim < 2 else a for a in tup], 1)


@implements("block")
def block(arrays: Operand) -> Tensor:
    def depth(part: Any) -> int:
        return 1 + depth(part[0]) if isinstance(part, list) else 0

    def rank(part: Any) -> int:
        return max(map(rank, part)) if isinstance(part, list) else as_tensor(part).ndim

    def joined(part: Any, levels: int) -> Tensor:
        if depth(part) != levels:
            raise ValueError("the lists are nested to different depths")
        if levels:
            return concatenate([joined(item, levels - 1) for item in part], -levels)
        tensor = as_tensor(part)
        return tensor[(None,) * (ndim - tensor.ndim)] if tensor.ndim < ndim else tensor.copy()

    ndim = max(depth(arrays), rank(arrays))
    return joined(arrays, depth(arrays))


@implements("append")
def append(arr: Tensor, values: Tensor, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


def _reordered(a: Tensor, order: Any, axis: int) -> Tensor:
    """np.take, as slices where the order is a few runs."""
    starts = np.flatnonzero(np.diff(order) != 1) + 1
    if not len(order) or len(starts) > _FEW_RUNS:
        return a[along(axis, order)]
    runs = [slice(run[0], run[-1] + 1) for run in np.split(order, starts)]
    return concatenate([a[along(axis, run)] for run in runs], axis)


@implements("insert")
def insert(arr: Tensor, obj: Any, values: Tensor, axis: int | None = None) -> Tensor:
    arr, axis = one_axis(arr, axis)
    values = values[(None,) * (arr.ndim - values.ndim)]
    values = values if np.ndim(obj) or isinstance(obj, slice) else np.moveaxis(values, 0, axis)
    positions = np.arange(arr.shape[axis])[obj] if isinstance(obj, slice) else np.asarray(obj)
    count = values.shape[axis] if positions.size == 1 else positions.size
    added = np.zeros_like(arr, shape=(*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    added[...] = values
    order = np.insert(np.arange(arr.shape[axis]), obj, arr.shape[axis] + np.arange(count))
    return _reordered(concatenate([arr, added], axis), order, axis)


@implements("delete")
def delete(arr: Tensor, obj: Any, axis: int | None = None) -> Tensor:
    arr, axis = one_axis(arr, axis)
    return _reordered(arr, np.delete(np.arange(arr.shape[axis]), obj), axis)


@implements("array_split")
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [0, *indices_or_sections, None]
    elif (count := int(indices_or_sections)) > 0:
        each, longer = divmod(ary.shape[axis], count)
        cuts = [k * each + min(k, longer) for k in range(count + 1)]
    else:
        raise ValueError("the number of sections must be positive")
    return [ary[along(axis, slice(start, stop))] for start, stop in pairwise(cuts)]


@implements("split")
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(f"a length of {ary.shape[axis]} does not split into {len(parts)}")
    return parts


@implements("hsplit")
def hsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


@implements("vsplit")
def vsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 0)


@implements("dsplit")
def dsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@implements("unstack")
def unstack(x: Tensor, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(np.moveaxis(x, axis, 0))
