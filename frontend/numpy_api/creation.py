"""Making arrays. Those with a pattern, such as `eye` and `arange`, take no memory."""

import math
from typing import Any

from derivant.arrays.constants import graph_dtype
from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.computations import build
from derivant.expressions.index import Axis, Shape, identity
from derivant.numpy_api.registry import Operand, implements, is_known, np
from derivant.tensor import Tensor, as_shape, as_tensor, fitted, stacked


def laid_out(tensor: Tensor, order: str | None) -> Tensor:
    """The new tensor in that memory order, which decides whether a reshape of it is a view."""
    return Tensor(tensor.T.node).T if order == "F" and tensor.ndim > 1 else tensor


def _allocated(tensor: Tensor, order: str | None) -> Tensor:
    tensor = laid_out(tensor, order)
    tensor.is_allocated = True
    return tensor


@implements("astype")
def astype(x: Tensor, dtype: Any, *, copy: bool = True) -> Tensor:
    if not copy and x.dtype == dtype and not x.weak:
        return x
    return Tensor(build.cast(x.node, graph_dtype(dtype))).sparse_like(x)


@implements("copy")
def copy(a: Tensor, order: str = "K", subok: bool = False) -> Tensor:
    return laid_out(Tensor(a.node), order).sparse_like(a)


@implements("array")
def array(
    object: Operand,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    if dtype is not None and not isinstance(object, Tensor) and is_known(object):
        object = np.asarray(object, dtype)
    tensor = as_tensor(object)
    must_copy = bool(copy) and tensor is object
    tensor = astype(tensor, tensor.dtype if dtype is None else dtype, copy=must_copy)
    tensor = _allocated(tensor, order) if tensor is not object else tensor
    return tensor[(None,) * (ndmin - tensor.ndim)] if ndmin > tensor.ndim else tensor


@implements("asarray", "asanyarray")
def asarray(
    a: Operand, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Tensor:
    return array(a, dtype, copy=copy, order=order)


@implements("ascontiguousarray")
def ascontiguousarray(a: Operand, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=None, ndmin=1)


@implements("asfortranarray")
def asfortranarray(a: Tensor, dtype: Any = None) -> Tensor:
    return array(a, dtype, copy=a.ndim > 1, order="F", ndmin=1)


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
    a: Tensor,
    fill_value: Tensor,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Tensor:
    dtype = a.dtype if dtype is None else graph_dtype(dtype)
    return full(a.shape if shape is None else shape, fill_value, dtype, order)


@implements("zeros_like", "empty_like")
def zeros_like(a: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return full_like(a, 0, *arguments, **options)


@implements("ones_like")
def ones_like(a: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return full_like(a, 1, *arguments, **options)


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
    return Tensor(region.scatter(build.full(region.shape, 1, graph_dtype(dtype)), shape))


@implements("identity")
def identity_(n: int, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def counting(length: int) -> Tensor:
    return Tensor(build.coordinate(Axis(0, length).index, (length,)))


@implements("arange")
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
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
    start: Tensor, stop: Tensor, num: int = 50, endpoint: bool = True, base: Operand = 10.0
) -> Tensor:
    return np.power(base, linspace(start, stop, num, endpoint))


@implements("geomspace")
def geomspace(start: Tensor, stop: Tensor, num: int = 50, endpoint: bool = True) -> Tensor:
    if is_known((start, stop)):
        raise Untraceable("NumPy computes a constant grid.")
    return start * np.exp(linspace(0, np.log(stop / start.astype(float)), num, endpoint))


@implements("meshgrid")
def meshgrid(
    *xi: Tensor, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("indexing is 'xy' or 'ij'")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    grids = [x.reshape([x.size if k == a else 1 for k in range(len(xi))]) for x, a in zip(xi, axes)]
    return tuple(grid.copy() for grid in (grids if sparse else np.broadcast_arrays(*grids)))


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
