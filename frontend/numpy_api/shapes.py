"""Rearranging one array. These give views where NumPy does."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from derivant.arrays import memory_order
from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.arrays.views import Reshaped, reshapes_in_place
from derivant.expressions.index import ZERO, Shape, covering, identity
from derivant.numpy_api.creation import diagonal_region
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.numpy_api.ufuncs import common_shape
from derivant.tensor import Tensor, as_shape, fitted


def axes_in(axis: Axes, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)  # type: ignore[arg-type]


def along(axis: int, key: Any) -> tuple:
    """The index that applies `key` to one axis, which is not negative."""
    return (*[slice(None)] * axis, key)


def one_axis(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The array and its axis, where None means the flattened array."""
    return (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


@implements("shape")
def shape_(a: Tensor) -> Shape:
    return a.shape


@implements("ndim")
def ndim(a: Tensor) -> int:
    return a.ndim


@implements("isscalar")
def isscalar(element: Operand) -> bool:
    if not isinstance(element, Tensor):
        return np.isscalar(element)
    return not (element.shape or element.is_allocated)


@implements("size")
def size(a: Tensor, axis: Axes = None) -> int:
    return math.prod(a.shape[k] for k in axes_in(axis, a.ndim))


def _reshaped(a: Tensor, shape: Shape, order: str, contiguous: bool = False) -> Tensor:
    if order == "F":
        return _reshaped(a.T, shape[::-1], "C", contiguous).T
    if order not in ("C", None) and a.ndim > 1:
        raise Untraceable(
            f"order={order!r} depends on the memory layout, which is not known while tracing.",
            'Use order="C" or order="F".',
        )
    source = a if reshapes_in_place(a.place, shape, contiguous) else np.copy(a, "C")
    return Tensor.over(Reshaped(source.place, shape), a.dtype).sparse_like(a)


@implements("reshape")
def reshape(a: Tensor, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    wanted = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    known = math.prod(n for n in wanted if n >= 0)
    unknown = sum(n < 0 for n in wanted)
    full = tuple(n if n >= 0 else a.size // max(known, 1) for n in wanted)
    if unknown > 1 or (unknown and not known) or math.prod(full) != a.size:
        raise ValueError(f"an array of shape {a.shape} cannot take the shape {wanted}")
    if copy is False:
        source, target = (a.T, full[::-1]) if order == "F" else (a, full)
        if not reshapes_in_place(source.place, target, False):
            raise ValueError("a copy is needed, but copy=False")
    return _reshaped(np.copy(a, order) if copy else a, full, order)


@implements("ravel")
def ravel(a: Tensor, order: str = "C") -> Tensor:
    return _reshaped(a, (a.size,), order, contiguous=True)


def flat(a: Tensor) -> Tensor:
    """`a.flat`, which always writes through."""
    return Tensor.over(Reshaped(a.place, (a.size,)), a.dtype)


@implements("transpose")
def transpose(a: Tensor, axes: Axes = None) -> Tensor:
    order = range(a.ndim)[::-1] if axes is None else axes_in(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"the axes {axes} do not match an array of shape {a.shape}")
    shape = tuple(a.shape[k] for k in order)
    places = tuple(identity(shape)[order.index(k)] for k in range(a.ndim))
    return a.window(Region(places, shape)).sparse_like(a)


@implements("moveaxis")
def moveaxis(a: Tensor, source: Axes, destination: Axes) -> Tensor:
    moves = dict(zip(axes_in(destination, a.ndim), axes_in(source, a.ndim), strict=True))
    others = (k for k in range(a.ndim) if k not in moves.values())
    return transpose(a, [moves[k] if k in moves else next(others) for k in range(a.ndim)])


@implements("rollaxis")
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Tensor:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@implements("swapaxes")
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    i, j = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


@implements("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Tensor) -> Tensor:
    return swapaxes(x, -1, -2)


@implements("expand_dims")
def expand_dims(a: Tensor, axis: int | Sequence[int]) -> Tensor:
    rank = a.ndim + np.size(axis)
    added = axes_in(axis, rank)
    return a[(*[None if k in added else slice(None) for k in range(rank)], ...)]


@implements("squeeze")
def squeeze(a: Tensor, axis: Axes = None) -> Tensor:
    dropped = [k for k in axes_in(axis, a.ndim) if axis is not None or a.shape[k] == 1]
    if any(a.shape[k] != 1 for k in dropped):
        raise ValueError(f"axis {axis} of the shape {a.shape} does not have length 1")
    return a[(*[0 if k in dropped else slice(None) for k in range(a.ndim)], ...)]


def _at_least(arrays: Sequence[Tensor], *added: tuple[int, ...]) -> Any:
    """Each array with the new axes that `added` lists for its rank."""
    results = [expand_dims(a, added[a.ndim]) if a.ndim < len(added) else a for a in arrays]
    return results[0] if len(results) == 1 else tuple(results)


@implements("atleast_1d")
def atleast_1d(*arys: Tensor) -> Any:
    return _at_least(arys, (0,))


@implements("atleast_2d")
def atleast_2d(*arys: Tensor) -> Any:
    return _at_least(arys, (0, 1), (0,))


@implements("atleast_3d")
def atleast_3d(*arys: Tensor) -> Any:
    return _at_least(arys, (0, 1, 2), (0, 2), (2,))


@implements("broadcast_to")
def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    shape = as_shape(shape)
    if common_shape([array.shape, shape]) != shape:
        raise ValueError(f"the shape {array.shape} does not broadcast to {shape}")
    places = identity(shape)[len(shape) - array.ndim :]
    region = Region(tuple(ZERO if n == 1 else i for n, i in zip(array.shape, places)), shape)
    return array.window(region, is_writeable=False)


@implements("broadcast_arrays")
def broadcast_arrays(*args: Tensor) -> tuple[Tensor, ...]:
    shape = common_shape([a.shape for a in args])
    return tuple(a if a.shape == shape else broadcast_to(a, shape) for a in args)


@implements("flip")
def flip(m: Tensor, axis: Axes = None) -> Tensor:
    flipped = axes_in(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if k in flipped else 1) for k in range(m.ndim))]


@implements("flipud")
def flipud(m: Tensor) -> Tensor:
    return flip(m, 0)


@implements("fliplr")
def fliplr(m: Tensor) -> Tensor:
    return flip(m, 1)


@implements("rot90")
def rot90(m: Tensor, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


@implements("diagonal")
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    return a.window(diagonal_region(a.shape, offset), is_writeable=False)


@implements("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Tensor, window_shape: Any, axis: Axes = None) -> Tensor:
    widths = as_shape(window_shape)
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    outer = list(x.shape)
    for k, width in zip(axes, widths, strict=True):
        if width > outer[k]:
            raise ValueError(f"a window of {widths} is larger than the array, of shape {x.shape}")
        outer[k] -= width - 1
    shape = (*outer, *widths)
    places = list(identity(shape))
    for k, offset in zip(axes, places[x.ndim :]):
        places[k] += offset
    return x.window(Region(tuple(places[: x.ndim]), shape), is_writeable=False)


@implements("roll")
def roll(a: Tensor, shift: Any, axis: Axes = None) -> Tensor:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    places = list(identity(a.shape))
    for steps, k in np.broadcast(shift, axis):  # type: ignore[arg-type]
        k = normalize_axis_index(k, a.ndim)
        places[k] = (places[k] - int(steps)) % max(a.shape[k], 1)
    return memory_order.like(Tensor(Region(tuple(places), a.shape).gather(a.node)), a)


@implements("tile")
def tile(A: Tensor, reps: Any) -> Tensor:
    counts = as_shape(reps)
    counts = (1,) * (A.ndim - len(counts)) + counts
    inner = (1,) * (len(counts) - A.ndim) + A.shape
    spaced = A.reshape([n for extent in inner for n in (1, extent)])
    copies = fitted(spaced, tuple(n for pair in zip(counts, inner) for n in pair), A.dtype)
    return Tensor(copies).reshape([count * extent for count, extent in zip(counts, inner)])


@implements("repeat")
def repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = one_axis(a, axis)
    if np.size(repeats) != 1:
        return a[along(axis, np.repeat(np.arange(a.shape[axis]), repeats))]
    before, after = a.shape[:axis], a.shape[axis + 1 :]
    (count,) = as_shape(np.ravel(repeats))
    copies = fitted(expand_dims(a, axis + 1), (*before, a.shape[axis], count, *after), a.dtype)
    return Tensor(copies).reshape(*before, a.shape[axis] * count, *after)


@implements("resize")
def resize(a: Tensor, new_shape: Any) -> Tensor:
    shape = as_shape(new_shape)
    if not a.size:
        return np.zeros_like(a, shape=shape)
    return tile(a.ravel(), covering(math.prod(shape), a.size))[: math.prod(shape)].reshape(shape)
