"""`reduce`, `accumulate`, `outer`, `at` and `reduceat` of any binary ufunc."""

from typing import Any

from derivant.numpy_api import reductions
from derivant.numpy_api.creation import zeros
from derivant.numpy_api.lookup import add_at, writeable
from derivant.numpy_api.registry import is_known, np, store, unsupported
from derivant.numpy_api.running import running
from derivant.numpy_api.shapes import along, one_axis
from derivant.numpy_api.ufuncs import METHODS
from derivant.tensor import Tensor, as_tensor, fitted

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: reductions.sum_,
    np.multiply: reductions.prod,
    np.maximum: reductions.max_,
    np.minimum: reductions.min_,
    np.logical_or: reductions.any_,
    np.logical_and: reductions.all_,
}
_ASSOCIATIVE = {
    *_REDUCTIONS,
    *(np.fmax, np.fmin, np.hypot, np.logaddexp, np.logaddexp2, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


def _as_result_of(ufunc: np.ufunc, a: Any, dtype: Any) -> Tensor:
    a = as_tensor(a)
    return a.astype(dtype or ufunc.resolve_dtypes((None, a.dtype, None), reduction=True)[-1])


def _finished(result: Tensor, out: tuple | None) -> Tensor:
    return store(result, out[0]) if out else result


def _reduce(
    ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None, **options: Any
) -> Tensor:
    a = _as_result_of(ufunc, a, dtype)
    if ufunc in _REDUCTIONS:
        return _finished(_REDUCTIONS[ufunc](a, axis, **options).astype(a.dtype), out)
    keepdims, rows = options.pop("keepdims", False), reductions.merged(a, axis)
    start = options.pop("initial", None if len(rows) else ufunc.identity)
    if start is not None:
        rows = np.concatenate([np.full_like(rows, start, shape=(1, *rows.shape[1:])), rows])
    if options or not len(rows):
        raise unsupported(f"{ufunc.__name__}.reduce of nothing, or with `where`")
    is_free = ufunc in _ASSOCIATIVE
    result = reductions.in_pairs(ufunc, rows) if is_free else _accumulate(ufunc, rows)[-1]
    return _finished(reductions.with_axes(result, a, axis, keepdims), out)


def _accumulate(
    ufunc: np.ufunc, a: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    a, axis = one_axis(_as_result_of(ufunc, a, dtype), axis)
    if ufunc is np.add:
        return _finished(np.cumsum(a, axis, a.dtype), out)
    return _finished(running(ufunc, a, axis, ufunc in _ASSOCIATIVE), out)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Tensor:
    a, b = as_tensor(a).copy(), as_tensor(b).copy()
    return ufunc(a[(..., *[None] * b.ndim)], b, **options)


def _at(ufunc: np.ufunc, a: Any, key: Any, b: Any = None) -> None:
    a = writeable(a)
    if ufunc in (np.add, np.subtract):
        values = as_tensor(b).astype(a.dtype)
        return add_at(a, key, values if ufunc is np.add else -values)
    if ufunc.nin != 2 or not is_known(key):
        raise unsupported(f"{ufunc.__name__}.at with these arguments")
    # In rounds: the first write to each place, then the second, and so on.
    places = np.asarray(as_tensor(np.arange(a.size).reshape(a.shape))[key])
    values = Tensor(fitted(b, places.shape, np.result_type(a, b))).ravel()
    places, left = places.ravel(), np.arange(places.size)
    while left.size:
        targets, first = np.unique(places[left], return_index=True)
        where = np.unravel_index(targets, a.shape)
        a[where] = ufunc(a[where], values[left[first]])
        left = np.delete(left, first)


def _reduceat(ufunc: np.ufunc, a: Any, indices: Any, axis: int = 0, **options: Any) -> Tensor:
    if ufunc is not np.add or options or not is_known(indices):
        raise unsupported(f"{ufunc.__name__}.reduceat with these arguments")
    a, axis = one_axis(_as_result_of(ufunc, a, None), axis)
    starts = np.asarray(indices)
    if (starts < 0).any():
        raise IndexError("the indices of reduceat must not be negative")
    counts = np.maximum(np.diff(starts, append=a.shape[axis]), 1)
    groups = np.repeat(np.arange(len(starts)), counts)
    members = np.arange(len(groups)) + (starts - (np.cumsum(counts) - counts))[groups]
    result = zeros((*a.shape[:axis], len(starts), *a.shape[axis + 1 :]), a.dtype)
    add_at(result, along(axis, groups), a[along(axis, members)])
    return result


METHODS.update(reduce=_reduce, accumulate=_accumulate, outer=_outer, at=_at, reduceat=_reduceat)
