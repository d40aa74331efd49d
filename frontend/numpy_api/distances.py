"""`scipy.spatial.distance`."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from derivant.numpy_api.elementwise import held_constant
from derivant.numpy_api.factorisations import matrix, square
from derivant.numpy_api.registry import Operand, implements, np, require, unsupported
from derivant.tensor import Tensor


def _weighted(terms: Tensor, w: Any) -> Tensor:
    return np.sum(terms if w is None else terms * w, -1)


def _minkowski(u: Tensor, v: Tensor, p: float = 2, w: Any = None) -> Tensor:
    if w is None:
        return np.linalg.vector_norm(u - v, axis=-1, ord=p)
    if p == np.inf:
        return np.max(np.where(np.greater(w, 0), abs(u - v), 0), -1)
    return (
        np.sqrt(_weighted((u - v) ** 2, w)) if p == 2 else _weighted(abs(u - v) ** p, w) ** (1 / p)
    )


def _cosine(u: Tensor, v: Tensor, w: Any = None) -> Tensor:
    distance = 1 - _weighted(u * v, w) / np.sqrt(_weighted(u * u, w) * _weighted(v * v, w))
    return distance + held_constant(np.clip(distance, 0, 2) - distance)


def _correlation(u: Tensor, v: Tensor, w: Any = None) -> Tensor:
    return _cosine(*[x - np.average(x, -1, w, keepdims=True) for x in (u, v)], w=w)  # type: ignore[misc]


# Each compares along the last axis.
_METRICS: dict[str, Callable[..., Tensor]] = {
    "minkowski": _minkowski,
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "cityblock": lambda u, v, w=None: _minkowski(u, v, 1, w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "sqeuclidean": lambda u, v, w=None: _weighted((u - v) ** 2, w),
    "seuclidean": lambda u, v, V: np.sqrt(np.sum((u - v) ** 2 / V, -1)),
    "mahalanobis": lambda u, v, VI: np.sqrt(np.sum((u - v) @ VI * (u - v), -1)),
    "cosine": _cosine,
    "correlation": _correlation,
}


def _distances(u: Tensor, v: Tensor, metric: Any, options: dict) -> Tensor:
    if metric not in _METRICS:
        raise unsupported(f"The metric {metric!r}")
    try:
        inspect.signature(_METRICS[metric]).bind(u, v, **options)
    except TypeError as error:
        raise unsupported(f"The metric {metric!r} with these arguments ({error})") from None
    return _METRICS[metric](u.astype(float), v, **options)


@implements("scipy.spatial.distance.cdist")
def cdist(
    XA: Tensor, XB: Tensor, metric: Any = "euclidean", out: Operand = None, **kwargs: Operand
) -> Tensor:
    if XA.ndim != 2 or XA.shape[1:] != XB.shape[1:]:
        raise ValueError(f"it takes rows of one length, not the shapes {XA.shape} and {XB.shape}")
    return _distances(XA[:, None], XB, metric, kwargs)


@implements("scipy.spatial.distance.pdist")
def pdist(X: Tensor, metric: Any = "euclidean", out: Operand = None, **kwargs: Operand) -> Tensor:
    first, second = np.triu_indices(len(matrix(X)), 1)
    return _distances(X[first], X[second], metric, kwargs)


def _enter(metric: str) -> None:
    def between(u: Tensor, v: Tensor, **options: Operand) -> Tensor:
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError(f"it takes vectors, not the shapes {u.shape} and {v.shape}")
        return _distances(u, v, metric, options)

    def scaled(u: Tensor, v: Tensor, scale: Tensor) -> Tensor:
        return between(u, v, **{"V" if metric == "seuclidean" else "VI": scale})

    is_scaled = metric in ("seuclidean", "mahalanobis")
    implements(f"scipy.spatial.distance.{metric}")(scaled if is_scaled else between)


for _metric in _METRICS:
    _enter(_metric)


@implements("scipy.spatial.distance.squareform")
def squareform(X: Tensor, force: str = "no", checks: bool = True) -> Tensor:
    if X.ndim not in {"no": (1, 2), "tomatrix": (1,), "tovector": (2,)}[force.lower()]:
        raise ValueError(f"the shape {X.shape} does not fit force={force!r}")
    if X.ndim == 2:
        if checks:
            is_valid = (square(X) == X.T) & (np.diagonal(X) == 0)
            require(is_valid, "A distance matrix is symmetric, with a zero diagonal.")
        return X[np.triu_indices(len(square(X)), 1)]
    n = math.isqrt(2 * len(X)) + 1
    if n * (n - 1) != 2 * len(X):
        raise ValueError(f"{len(X)} is not a number of pairs")
    upper = np.zeros_like(X, shape=(n, n))
    upper[np.triu_indices(n, 1)] = X
    return upper + upper.T
