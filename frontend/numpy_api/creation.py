"""Making arrays. Those with a pattern, such as `eye` and `arange`, take no memory."""

import math
from typing import Any

from derivant.arrays import memory_order
from derivant.arrays.constants import graph_dtype
from derivant.arrays.memory_order import laid_out, order_of
from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.arrays.storage import Storage
from derivant.arrays.views import Window
from derivant.computations import build
from derivant.expressions.index import Axis, Shape, identity
from derivant.numpy_api.registry import Operand, implements, is_known, np, unsupported
from derivant.tensor import Tensor, as_shape, as_tensor, fitted, stacked


def _allocated(tensor: Tensor, order: str | None = "C", model: Any = None) -> Tensor:
    """The new array, in an order that for "K" and "A" is that of `model`."""
    tensor = laid_out(tensor, order_of(tensor if model is None else model, order))
    tensor.is_allocated = True
    return tensor


def _duplicate(a: Tensor, dtype: np.dtype, order: str | None) -> Tensor:
    if isinstance(place := a._place, Storage) and dtype == a.dtype and not place.is_plain:
        result = Tensor.over(place.copy(), dtype)
    else:
        result = Tensor(build.cast(a.node, dtype))
    result.is_allocated = a.is_allocated
    return laid_out(result.sparse_like(a), order_of(a, order))


def _is_in_order(a: Tensor, order: str | None) -> bool:
    return order not in ("C", "F") or memory_order.is_contiguous(a, order)


def converted(x: Any, dtype: Any, order: str | None, casting: Any, copy: bool) -> Any:
    """The method `astype`."""
    if casting == "same_value":
        raise unsupported("astype with casting='same_value'")
    if not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast from {x.dtype} to {np.dtype(dtype)} by the rule {casting!r}")
    result = astype(x, dtype, copy=copy)
    if order in ("K", None) or not isinstance(result, Tensor):
        return result
    return asarray(result, order=order)


@implements("astype")
def astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    if not copy and x.dtype == dtype and not x.weak:
        return x
    return _duplicate(x, graph_dtype(dtype), "K")


@implements("copy")
def copy(a: Tensor, order: str = "K") -> Tensor:
    return _duplicate(a, a.dtype, order)


@implements("array")
def array(
    object: Operand, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Tensor:
    if isinstance(copy, np._CopyMode):
        copy = None if copy is np._CopyMode.IF_NEEDED else bool(copy)
    if dtype is not None and not isinstance(object, Tensor) and is_known(object):
        object = np.asarray(object, dtype)
    tensor = as_tensor(object)
    dtype = tensor.dtype if dtype is None else graph_dtype(dtype)
    is_array = tensor is object and (tensor.shape or tensor.is_allocated)
    if copy or not (is_array and tensor.dtype == dtype and _is_in_order(tensor, order)):
        if copy is False:
            raise ValueError("a copy is needed, but copy=False")
        if tensor is object or tensor.dtype != dtype or tensor.weak:
            tensor = _duplicate(tensor, dtype, "C")
        tensor = _allocated(tensor, order, object if hasattr(object, "ndim") else None)
    return tensor[(None,) * (ndmin - tensor.ndim)] if ndmin > tensor.ndim else tensor


@implements("asarray", "asanyarray")
def asarray(a: Operand, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Tensor:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: Operand, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: Operand, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements("require")
def require(a: Operand, dtype: Any = None, requirements: Any = None) -> Tensor:
    flags = {flag[0].upper() for flag in requirements or ()}
    if not flags <= set("CFAWOE") or flags >= {"C", "F"}:
        raise ValueError(f"the requirements {requirements} cannot be met")
    result = asarray(a, dtype, "F" if "F" in flags else "C" if "C" in flags else None)
    is_locked, is_view = not result.flags.writeable, not result.flags.owndata
    must_copy = ("W" in flags and is_locked) or ("O" in flags and is_view and result is a)
    return np.copy(result, "A") if must_copy else result


def _memory(x: Any) -> tuple[Any, np.ndarray]:
    """What holds its entries, and where they are in that."""
    if not isinstance(x, Tensor):
        return None, np.zeros(0)
    place, region = x.place, Region.whole(x.shape)
    while not isinstance(place, Storage):
        if isinstance(place, Window):
            region = place.region.part(region)
        else:
            region = region.reshaped(place.shape, place.parent.shape)
        place = place.parent
    return place, region.flat(place.shape)


@implements("shares_memory", ignoring=["max_work"])
def shares_memory(a: Operand, b: Operand) -> bool:
    (first, here), (second, there) = _memory(a), _memory(b)
    return first is second and bool(np.isin(here, there).any())


@implements("may_share_memory")
def may_share_memory(a: Operand, b: Operand) -> bool:
    (first, here), (second, there) = _memory(a), _memory(b)
    if first is not second or not here.size * there.size:
        return False
    return bool(here.min() <= there.max() and there.min() <= here.max())


@implements("fromiter")
def fromiter(iter: Operand, dtype: Any, count: int = -1) -> Tensor:
    return array(list(iter) if count < 0 else [x for _, x in zip(range(count), iter)], dtype)


@implements("full")
def full(shape: Any, fill_value: Tensor, dtype: Any = None, order: str = "C") -> Tensor:
    dtype = fill_value.dtype if dtype is None else graph_dtype(dtype)
    return _allocated(Tensor(fitted(fill_value, as_shape(shape), dtype)), order)


@implements("zeros", "empty")
def zeros(shape: Any, dtype: Any = None, order: str = "C") -> Tensor:
    return _allocated(Tensor(build.zeros(as_shape(shape), graph_dtype(dtype))), order)


@implements("ones")
def ones(shape: Any, dtype: Any = None, order: str = "C") -> Tensor:
    return full(shape, 1, graph_dtype(dtype), order)


@implements("full_like")
def full_like(
    a: Operand, fill_value: Tensor, dtype: Any = None, order: str = "K", shape: Any = None
) -> Tensor:
    model = a if type(a) is np.ndarray else as_tensor(a)
    result = full(
        model.shape if shape is None else shape, fill_value, model.dtype if dtype is None else dtype
    )
    return _allocated(result, order, model if model.ndim == result.ndim else None)


@implements("zeros_like", "empty_like")
def zeros_like(a: Operand, dtype: Any = None, order: str = "K", shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, order, shape=shape)


@implements("ones_like")
def ones_like(a: Operand, dtype: Any = None, order: str = "K", shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, order, shape=shape)


def diagonal_region(shape: Shape, offset: int) -> Region:
    """A diagonal of the last two axes."""
    *batch, rows, columns = shape
    row, column = max(-offset, 0), max(offset, 0)
    domain = (*batch, max(min(rows - row, columns - column), 0))
    *outer, along = identity(domain)
    return Region((*outer, along + row, along + column), domain)


@implements("eye")
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float, order: str = "C") -> Tensor:
    shape = as_shape((N, N if M is None else M))
    region = diagonal_region(shape, k)
    ones = build.full(region.shape, 1, graph_dtype(dtype))
    return _allocated(Tensor(region.scatter(ones, shape)), order)


@implements("identity")
def identity_(n: int, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def counting(length: int) -> Tensor:
    return Tensor(build.coordinate(Axis(0, length).index, (length,)))


@implements("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    if not all(isinstance(n, int | np.integer) for n in (start, stop, step)):
        raise Untraceable("NumPy rounds a floating-point range in its own way.")
    steps = range(start, stop, step)
    node = build.coordinate(Axis(0, len(steps)).index * steps.step + steps.start, (len(steps),))
    return Tensor(node if dtype is None else build.cast(node, graph_dtype(dtype)))


@implements("linspace")
def linspace(
    start: Tensor,
    stop: Tensor,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if is_known((start, stop)):
        raise Untraceable("NumPy computes a constant grid.")
    (num,) = as_shape(num)
    step = (stop - start) / (num - endpoint) if num > endpoint else (stop - start) * math.nan
    counts = counting(num).astype(step.dtype).reshape((num,) + (1,) * step.ndim)
    points = counts * (step if num > endpoint else stop - start) + start
    if endpoint and num > 1:
        points[-1] = stop
    points = np.moveaxis(points, 0, axis)
    if dtype is not None:
        points = (points if np.dtype(dtype).kind == "f" else np.floor(points)).astype(dtype)
    return (points, step) if retstep else points


@implements("logspace")
def logspace(
    start: Tensor,
    stop: Tensor,
    num: int = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    if np.ndim(base):
        rank = max(start.ndim, stop.ndim, np.ndim(base))
        start, stop, base = (array(x, copy=None, ndmin=rank) for x in (start, stop, base))
        base = np.expand_dims(base, axis)
    points = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else points.astype(dtype)


@implements("geomspace")
def geomspace(
    start: Tensor, stop: Tensor, num: int = 50, endpoint: bool = True, axis: int = 0
) -> Tensor:
    if is_known((start, stop)):
        raise Untraceable("NumPy computes a constant grid.")
    points = start * np.exp(linspace(0, np.log(stop / start.astype(float)), num, endpoint))
    if endpoint and num > 1:
        points[-1] = stop
    return np.moveaxis(points, 0, axis)


@implements("meshgrid")
def meshgrid(
    *xi: Tensor, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing is 'xy' or 'ij'")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    grids = [x.reshape([x.size if k == a else 1 for k in range(len(xi))]) for x, a in zip(xi, axes)]
    grids = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(np.copy(grid, "C") if copy else grid for grid in grids)


@implements("indices")
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    ranges = [arange(n, dtype=dtype) for n in dimensions]
    grids = meshgrid(*ranges, sparse=sparse, indexing="ij")
    return grids if sparse else stacked(grids, 0)


@implements("tri")
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Tensor:
    shape = as_shape((N, N if M is None else M))
    row, column = identity(shape)
    return (Tensor(build.coordinate(column - row, shape)) <= k).astype(dtype)


@implements("tril")
def tril(m: Tensor, k: int = 0) -> Tensor:
    return np.where(tri(*m.shape[-2:], k=k, dtype=bool), m, np.zeros((), m.dtype))


@implements("triu")
def triu(m: Tensor, k: int = 0) -> Tensor:
    return np.where(tri(*m.shape[-2:], k=k - 1, dtype=bool), np.zeros((), m.dtype), m)


@implements("diag")
def diag(v: Tensor, k: int = 0) -> Tensor:
    if v.ndim not in (1, 2):
        raise ValueError(f"the input must have 1 or 2 dimensions, not the shape {v.shape}")
    return np.diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements("diagflat")
def diagflat(v: Tensor, k: int = 0) -> Tensor:
    shape = (v.size + abs(k),) * 2
    return Tensor(diagonal_region(shape, k).scatter(v.ravel().node, shape))


@implements("vander")
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    x = x.astype(np.promote_types(x.dtype, int))
    count = len(x) if N is None else N
    powers = [x**k for k in (range(count) if increasing else range(count)[::-1])]
    return stacked(powers, 1) if powers else zeros((len(x), 0), x.dtype)
