"""Means, variances and covariances, and the reductions that skip NaN."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from derivant.computations import build
from derivant.numpy_api.elementwise import floating, held_constant
from derivant.numpy_api.reductions import prod, sum_
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.numpy_api.shapes import axes_in
from derivant.tensor import Tensor, fitted


def _count(a: Tensor, axis: Axes, keepdims: bool, where: Any) -> Tensor:
    if where is True:
        return Tensor(build.literal(np.size(a, axis), a.dtype))
    return sum_(Tensor(fitted(where, a.shape, a.dtype)), axis, keepdims=keepdims)


@implements("mean")
def mean(
    a: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    out: Operand = None,
    keepdims: bool = False,
    *,
    where: Operand = True,
) -> Tensor:
    a = floating(a) if dtype is None else a.astype(dtype)
    total = sum_(a, axis, keepdims=keepdims, where=where)
    result = total / _count(a, axis, keepdims, where)
    return result if result.dtype == a.dtype else result.astype(a.dtype)


_mean = mean


@implements("var")
def var(
    a: Tensor,
    axis: Axes = None,
    dtype: Any = None,
    out: Operand = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Operand = True,
    mean: Tensor | None = None,
    correction: float | None = None,
) -> Tensor:
    a = floating(a) if dtype is None else a.astype(dtype)
    deviation = a - (_mean(a, axis, keepdims=True, where=where) if mean is None else mean)
    freedom = _count(a, axis, keepdims, where) - float(ddof if correction is None else correction)
    squares = sum_(deviation * deviation, axis, keepdims=keepdims, where=where)
    return squares / np.maximum(freedom, 0)


@implements("std")
def std(a: Tensor, out: Operand = None, **options: Operand) -> Tensor:
    return np.sqrt(var(a, **options))


@implements("average")
def average(
    a: Tensor,
    axis: Axes = None,
    weights: Tensor | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    weights = np.ones_like(a) if weights is None else weights
    if weights.shape != a.shape:
        axes = axes_in(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {a.shape}, axis {axis}")
        weights = np.moveaxis(
            weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes
        )
    products = floating(a * weights)
    scale = sum_(np.broadcast_to(weights, a.shape), axis, products.dtype, keepdims=keepdims)
    result = sum_(products, axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def _skipping_nan(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def skipping(a: Tensor, out: Operand = None, **options: Operand) -> Tensor:
        return reduction(a, **options | {"where": (a == a) & options.get("where", True)})

    return skipping


for _name, _reduction in {"sum": sum_, "prod": prod, "mean": mean, "var": var, "std": std}.items():
    implements(f"nan{_name}")(_skipping_nan(_reduction))


@implements("cov")
def cov(
    m: Tensor,
    y: Tensor | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    *,
    dtype: Any = None,
) -> Tensor:
    blocks = [x.T if x.ndim == 2 and not rowvar else x for x in (m, y) if x is not None]
    rows = np.vstack(blocks).astype(dtype or np.result_type(*blocks, np.float64))
    ddof = int(not bias) if ddof is None else ddof
    given = [x.astype(float) for x in (fweights, aweights) if x is not None]
    if not given or not len(rows):
        deviations = rows - np.mean(rows, 1, keepdims=True)
        return np.squeeze(deviations @ deviations.conj().T / max(rows.shape[1] - ddof, 0))
    weights = reduce(np.multiply, given)
    deviations = rows - average(rows, 1, weights, keepdims=True)
    lost = ddof if aweights is None else ddof * np.sum(weights * aweights) / np.sum(weights)
    freedom = np.maximum(np.sum(weights) - lost, 0)
    return np.squeeze((deviations * weights) @ deviations.conj().T / freedom)


@implements("corrcoef")
def corrcoef(x: Tensor, y: Tensor | None = None, rowvar: bool = True, dtype: Any = None) -> Tensor:
    covariance = np.atleast_2d(cov(x, y, rowvar, dtype=dtype))
    deviations = np.sqrt(np.diagonal(covariance))
    r = np.squeeze(covariance / deviations[:, None] / deviations)
    # Only rounding takes it past 1, so the clip is no part of the derivative.
    return r + held_constant(np.clip(r, -1, 1) - r)
