"""Reading and writing through index arrays."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from derivant.arrays import indexing
from derivant.arrays.pairs import as_array
from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.computations import build
from derivant.numpy_api.creation import diagonal_region
from derivant.numpy_api.registry import (
    Operand,
    Tensors,
    implements,
    is_known,
    np,
    outside_array,
    store,
    unsupported,
)
from derivant.numpy_api.shapes import along, flat, one_axis
from derivant.tensor import Tensor, fitted, index_entries


def writeable(a: Any) -> Tensor:
    if not isinstance(a, Tensor):
        raise outside_array()
    return a


def _limited(indices: Tensor, extent: int, mode: str) -> Tensor:
    indices = indices if indices.dtype.kind != "b" and indices.size else indices.astype(int)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"the mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise":
        return indices
    return indices % extent if mode == "wrap" else np.clip(indices, 0, extent - 1)


def _without_negatives(indices: Tensor, extent: int) -> Tensor:
    """Where NumPy refuses a negative index, it is moved out of range so that it does not wrap."""
    return np.where(indices < 0, extent, indices.astype(int, copy=False))


@implements("take")
def take(
    a: Tensor, indices: Tensor, axis: int | None = None, out: Operand = None, mode: str = "raise"
) -> Tensor:
    a, axis = one_axis(a, axis)
    return a[along(axis, _limited(indices, a.shape[axis], mode))].copy()


def _along_axis(a: Tensor, indices: Tensor, axis: int) -> tuple:
    if indices.ndim != a.ndim:
        raise ValueError(f"indices of shape {indices.shape} do not fit an array of {a.shape}")
    grids = np.ix_(*map(np.arange, a.shape))
    return (*grids[:axis], indices, *grids[axis + 1 :])


@implements("take_along_axis")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int | None = -1) -> Tensor:
    arr, axis = one_axis(arr, axis)
    return arr[_along_axis(arr, indices, axis)]


@implements("put_along_axis")
def put_along_axis(arr: Operand, indices: Tensor, values: Tensor, axis: int | None) -> None:
    target, axis = one_axis(writeable(arr) if axis is not None else flat(writeable(arr)), axis or 0)
    target[_along_axis(target, indices, axis)] = values


@implements("put")
def put(a: Operand, ind: Tensor, v: Tensor, mode: str = "raise") -> None:
    flat(writeable(a))[_limited(ind, a.size, mode).ravel()] = np.resize(v, ind.size)


@implements("putmask")
def putmask(a: Operand, mask: Tensor, values: Tensor) -> None:
    store(np.resize(values, a.shape), a, mask.reshape(a.shape), "unsafe")


@implements("copyto")
def copyto(dst: Operand, src: Tensor, casting: str = "same_kind", where: Operand = True) -> None:
    store(src, dst, where, casting)


@implements("fill_diagonal")
def fill_diagonal(a: Operand, val: Tensor) -> None:
    if writeable(a).ndim != 2:
        raise unsupported("np.fill_diagonal of anything but a matrix")
    region = diagonal_region(a.shape, 0)
    a.window(region)[...] = np.resize(val, region.shape) if val.ndim else val


@implements("compress")
def compress(condition: Any, a: Tensor, axis: int | None = None, out: Operand = None) -> Tensor:
    return take(a, np.flatnonzero(condition), axis)


@implements("extract")
def extract(condition: Any, arr: Tensor) -> Tensor:
    return compress(condition, arr)


@implements("choose")
def choose(a: Tensor, choices: Tensors, out: Operand = None, mode: str = "raise") -> Tensor:
    which, *options = np.broadcast_arrays(_limited(a, len(choices), mode), *choices)
    return take_along_axis(np.stack(options), _without_negatives(which, len(options))[None], 0)[0]


def add_at(a: Tensor, key: Any, values: Any) -> None:
    """`a[key] += values`, where a place that is named twice gets both."""
    entries = index_entries(key)
    if any(indexing.is_mask(entry) and not isinstance(entry, np.ndarray) for entry in entries):
        a[key] += values
        return
    region = indexing.select(entries, a.shape)
    added = fitted(values, region.shape, a.dtype)
    if not (region.is_static and region.shape and 0 < 8 * region.size <= a.size):
        if region.is_static and not region.shape:
            a[key] += Tensor(added)
        else:
            a[...] = Tensor(build.add_all([a.node, region.scatter(added, a.shape)]))
        return
    # Touch only the places named, so that a loop over elements stays linear.
    places, slots = np.unique(region.flat(a.shape), return_inverse=True)
    sums = Region.listed((slots.reshape(region.shape),)).scatter(added, places.shape)
    a[np.unravel_index(places, a.shape)] += Tensor(sums)


@implements("bincount")
def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.ndim != 1 or x.dtype.kind == "f" or (weights is not None and weights.shape != x.shape):
        raise ValueError("it takes a vector of integers, and weights of the same length")
    length, bins = int(minlength), x.astype(int, copy=False)
    if is_known(x):
        if (low := np.min(np.asarray(bins), initial=0)) < 0:
            raise ValueError(f"a bin's number is negative: {low}")
        length = max(length, int(np.max(np.asarray(bins), initial=-1)) + 1)
    elif not length:
        raise Untraceable(
            "The length of np.bincount depends on the data.", "Give the length as minlength."
        )
    else:
        bins = _without_negatives(bins, length)
    region = indexing.select(index_entries(bins), (length,))
    values = fitted(1, x.shape, bins.dtype) if weights is None else weights.astype(float).node
    return Tensor(region.scatter(values, (length,)))


@implements("apply_along_axis")
def apply_along_axis(
    func1d: Operand, axis: int, arr: Tensor, *args: Operand, **kwargs: Operand
) -> Tensor:
    axis = normalize_axis_index(axis, arr.ndim)
    lines = np.moveaxis(arr, axis, -1)
    results = as_array([func1d(lines[i], *args, **kwargs) for i in np.ndindex(lines.shape[:-1])])
    results = results.reshape(lines.shape[:-1] + results.shape[1:])
    new = range(arr.ndim - 1, results.ndim)
    return np.moveaxis(results, new, range(axis, axis + len(new)))


@implements("diag_indices_from")
def diag_indices_from(arr: Tensor) -> tuple:
    return np.diag_indices_from(np.broadcast_to(False, arr.shape))


@implements("triu_indices_from")
def triu_indices_from(arr: Tensor, k: int = 0) -> tuple:
    return np.triu_indices_from(np.broadcast_to(False, arr.shape), k)


@implements("tril_indices_from")
def tril_indices_from(arr: Tensor, k: int = 0) -> tuple:
    return np.tril_indices_from(np.broadcast_to(False, arr.shape), k)
