"""Polynomials and orthogonal series."""

from collections.abc import Callable

from derivant.arrays.records import Untraceable
from derivant.numpy_api.elementwise import floating, polynomial
from derivant.numpy_api.registry import implements, is_known, np, require
from derivant.tensor import Tensor


@implements("polyval")
def polyval(p: Tensor, x: Tensor) -> Tensor:
    return polynomial(list(p), x.copy())


@implements("polynomial.polynomial.polyval")
def ascending_polyval(x: Tensor, c: Tensor, tensor: bool = True) -> Tensor:
    c = floating(np.atleast_1d(c))
    return polynomial(list(c[(slice(None, None, -1), ..., *[None] * (x.ndim * tensor))]), x)


@implements("polynomial.chebyshev.chebval")
def chebval(x: Tensor, c: Tensor) -> Tensor:
    return _orthogonal_series(x, c, lambda k: (2, 1) if k else (1, 0))


@implements("polynomial.legendre.legval")
def legval(x: Tensor, c: Tensor) -> Tensor:
    return _orthogonal_series(x, c, lambda k: ((2 * k + 1) / (k + 1), k / (k + 1)))


def _orthogonal_series(x: Tensor, c: Tensor, factors: Callable[[int], tuple]) -> Tensor:
    """By Clenshaw's recurrence, for P[k + 1] = a x P[k] - b P[k - 1] with (a, b) = factors(k)."""
    c = floating(np.atleast_1d(c))[(..., *[None] * x.ndim)]
    total = later = np.zeros_like(c[0] * x)
    for k in reversed(range(len(c))):
        total, later = c[k] + factors(k)[0] * x * total - factors(k + 1)[1] * later, total
    return total


@implements("polyder")
def polyder(p: Tensor, m: int = 1) -> Tensor:
    for _ in range(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements("polyfit")
def polyfit(x: Tensor, y: Tensor, deg: int, w: Tensor | None = None) -> Tensor:
    if x.ndim != 1 or y.shape[:1] != x.shape:
        raise ValueError(f"x is a vector with an entry for each row of y, not {x.shape}, {y.shape}")
    basis, columns = np.vander(floating(x), int(deg) + 1), (..., *[None] * (y.ndim - 1))
    if w is not None:
        basis, y = basis * w[:, None], y * w[columns]
    scale = np.linalg.norm(basis, axis=0)
    return np.linalg.lstsq(basis / scale, y, len(x) * np.finfo(basis.dtype).eps)[0] / scale[columns]


@implements("roots")
def roots(p: Tensor) -> Tensor:
    if is_known(p):
        raise Untraceable("NumPy chooses the number and the dtype of constant roots.")
    require(p[0] != 0, "The number of roots is fixed, so the leading coefficient must not be 0.")
    companion = np.concatenate([(-p[1:] / p[0])[None], np.eye(len(p) - 2, len(p) - 1)])
    return np.linalg.eigvals(companion)
