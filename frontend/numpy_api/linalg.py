"""numpy.linalg and scipy.linalg."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from derivant.arrays.regions import Region
from derivant.computations import linear_algebra, spectra
from derivant.computations.nodes import Node
from derivant.expressions.index import identity
from derivant.numpy_api.creation import eye
from derivant.numpy_api.elementwise import floating, held_constant
from derivant.numpy_api.registry import Axes, Operand, implements, np, unsupported
from derivant.numpy_api.shapes import axes_in, sliding_window_view
from derivant.numpy_api.ufuncs import common_shape
from derivant.tensor import Tensor, fitted, tiled


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _square(a: Tensor) -> Tensor:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the matrix must be square, but its shape is {a.shape}")
    return floating(a)


def _unit(a: Tensor) -> Tensor:
    return eye(a.shape[-1], dtype=a.dtype)


def _solved(method: Callable[..., Node], a: Tensor, b: Tensor) -> Tensor:
    a, columns = _square(a), floating(b[:, None] if b.ndim == 1 else b)
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(f"a right-hand side of shape {b.shape} does not fit a matrix {a.shape}")
    batch, dtype = common_shape([a.shape[:-2], columns.shape[:-2]]), np.result_type(a, columns)
    x = Tensor(method(*[fitted(m, batch + m.shape[-2:], dtype) for m in (a, columns)]))
    return x[..., 0] if b.ndim == 1 else x


@implements("linalg.solve")
def solve(a: Tensor, b: Tensor) -> Tensor:
    return _solved(linear_algebra.solve, a, b)


@implements("linalg.inv", "scipy.linalg.inv")
def inv(a: Tensor) -> Tensor:
    return Tensor(linear_algebra.inverse(_square(a).node))


@implements("linalg.det", "scipy.linalg.det")
def det(a: Tensor) -> Tensor:
    return Tensor(linear_algebra.determinant(_square(a).node))


@implements("linalg.slogdet")
def slogdet(a: Tensor) -> SlogdetResult:
    both = Tensor(linear_algebra.sign_and_log_determinant(_square(a).node))
    return SlogdetResult(both[..., 0].copy(), both[..., 1].copy())


@implements("linalg.cholesky")
def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    if upper:
        return cholesky(_square(a).mT).mT
    return Tensor(linear_algebra.cholesky(_square(a).node))


def _as_lower(a: Tensor, triangle: str) -> Node:
    return (_square(a).mT if triangle.upper() == "U" else _square(a)).node


@implements("linalg.eigh")
def eigh(a: Tensor, UPLO: str = "L") -> EighResult:
    both = Tensor(spectra.eigensystem(_as_lower(a, UPLO)))
    return EighResult(both[..., 0, :], both[..., 1:, :])


@implements("linalg.eigvalsh")
def eigvalsh(a: Tensor, UPLO: str = "L") -> Tensor:
    return Tensor(spectra.eigenvalues(_as_lower(a, UPLO)))


@implements("scipy.linalg.eigh")
def scipy_eigh(a: Tensor, *, lower: bool = True, eigvals_only: bool = False) -> Any:
    triangle = "L" if lower else "U"
    return eigvalsh(a, triangle) if eigvals_only else tuple(eigh(a, triangle))


@implements("scipy.linalg.eigvalsh")
def scipy_eigvalsh(a: Tensor, *, lower: bool = True) -> Tensor:
    return eigvalsh(a, "L" if lower else "U")


@implements("linalg.matrix_power")
def matrix_power(a: Tensor, n: int) -> Tensor:
    _square(a)
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.full_like(a, _unit(a))
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements("linalg.trace")
def trace(x: Tensor, *, offset: int = 0, dtype: Any = None) -> Tensor:
    return np.trace(x, offset, -2, -1, dtype)


@implements("linalg.diagonal")
def diagonal(x: Tensor, *, offset: int = 0) -> Tensor:
    return np.diagonal(x, offset, -2, -1)


@implements("linalg.vector_norm")
def vector_norm(x: Tensor, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    x, over = floating(x), {"axis": axis, "keepdims": keepdims}
    if isinstance(ord, str):
        raise ValueError(f"there is no vector norm of order {ord!r}")
    if ord == 2:
        return np.sqrt(np.sum(x * x, **over))
    if ord == np.inf:
        return np.max(abs(x), **over, initial=None if x.size else 0)
    if ord == -np.inf:
        return np.min(abs(x), **over)
    if ord == 0:
        return np.sum(x != 0, **over, dtype=x.dtype)
    powers = np.sum(abs(x) ** float(ord), **over)
    # At 0 the slope is 0, as it is for the 2-norm.
    return (np.where(powers == 0, 0, powers) if ord > 1 else powers) ** (1 / float(ord))


@implements("scipy.linalg.norm")
def scipy_norm(a: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    if a.ndim != 1 or not a.size or ord not in (None, 2) or axis is not None or keepdims:
        return norm(a, ord, axis, keepdims)
    # As in BLAS, the squares neither overflow nor vanish. A power of two scales exactly.
    largest, limits = np.max(held_constant(abs(floating(a)))), np.finfo(floating(a).dtype)
    safe, far = 2.0 ** int(0.45 * limits.maxexp), 2.0 ** int(0.625 * limits.maxexp)
    is_tiny = (largest > 0) & (largest < 1 / safe)
    scale = np.where(largest > safe, 1 / far, np.where(is_tiny, far, 1))
    return norm(a * scale.astype(limits.dtype)) / scale.astype(limits.dtype)


@implements("linalg.norm")
def norm(x: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    axes = axes_in(axis, x.ndim)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return vector_norm(x, axis=axis, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        sizes = svdvals(np.moveaxis(x, axes, (-2, -1)))
        size = np.sum(sizes, -1) if ord == "nuc" else sizes[..., 0 if ord == 2 else -1]
        return np.expand_dims(size, axes) if keepdims else size
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf):
        raise unsupported(f"A norm of order {ord!r} over {len(axes)} axes")
    sums = np.sum(abs(floating(x)), axes[abs(ord) != 1], keepdims=True)
    if ord < 0:
        return np.min(sums, axes, keepdims=keepdims)
    return np.max(sums, axes, keepdims=keepdims, initial=None if sums.size else 0)


@implements("linalg.matrix_norm")
def matrix_norm(x: Tensor, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    return norm(x, ord, (-2, -1), keepdims)


def _triangle(a: Tensor, lower: bool, diagonal: bool = True) -> Tensor:
    return np.tril(a, diagonal - 1) if lower else np.triu(a, 1 - diagonal)


@implements("scipy.linalg.solve")
def scipy_solve(
    a: Tensor,
    b: Tensor,
    lower: bool = False,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    if assume_a in ("sym", "symmetric", "her", "hermitian", "pos", "positive definite"):
        a = _triangle(a, lower) + _triangle(a, lower, diagonal=False).mT
    elif assume_a not in (None, "gen", "general"):
        raise unsupported(f"scipy.linalg.solve with assume_a={assume_a!r}")
    return solve(a.mT if transposed else a, b)


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Tensor,
    b: Tensor,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    a = _triangle(_square(a), lower, False) + _unit(a) if unit_diagonal else _square(a)
    a, lower = (a, bool(lower)) if trans in (0, "N") else (a.mT, not lower)
    return _solved(partial(linear_algebra.solve_triangular, lower=lower), a, b)


@implements("scipy.linalg.cholesky")
def scipy_cholesky(a: Tensor, lower: bool = False) -> Tensor:
    return cholesky(a, upper=not lower)


@implements("scipy.linalg.cho_factor")
def cho_factor(a: Tensor, lower: bool = False) -> tuple:
    return scipy_cholesky(a, lower), lower


@implements("scipy.linalg.cho_solve")
def cho_solve(c_and_lower: Operand, b: Tensor) -> Tensor:
    factor, lower = c_and_lower
    half = solve_triangular(factor, b, int(not lower), lower)
    return solve_triangular(factor, half, int(bool(lower)), lower)


@implements("scipy.linalg.lu_solve")
def lu_solve(lu_and_piv: Operand, b: Tensor, trans: int = 0) -> Tensor:
    factors, swaps = lu_and_piv
    order = np.arange(len(swaps))
    for row, other in enumerate(np.asarray(swaps)):
        order[[row, other]] = order[[other, row]]
    if trans:
        half = solve_triangular(factors, b, trans)
        return solve_triangular(factors, half, trans, True, True)[np.argsort(order)]
    half = solve_triangular(factors, b[order], lower=True, unit_diagonal=True)
    return solve_triangular(factors, half)


@implements("scipy.linalg.block_diag")
def block_diag(*arrs: Tensor) -> Tensor:
    rows, columns, tiles = 0, 0, []
    for block in map(np.atleast_2d, arrs):
        if block.ndim != 2:
            raise unsupported("block_diag of stacks of matrices")
        row, column = identity(block.shape)
        tiles.append((Region((row + rows, column + columns), block.shape), block))
        rows, columns = rows + block.shape[0], columns + block.shape[1]
    return tiled((rows, columns), tiles)


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Tensor, r: Tensor | None = None) -> Tensor:
    r = c if r is None else r
    if c.ndim != 1 or r.ndim != 1 or not c.size * r.size:
        raise unsupported("toeplitz of anything but vectors")
    line = np.concatenate([c[::-1], r[1:]])
    return sliding_window_view(line, len(r))[::-1].copy()


@implements("scipy.linalg.expm")
def expm(A: Tensor) -> Tensor:
    return Tensor(linear_algebra.exponential(_square(A).node))


def _matrix(a: Tensor) -> Tensor:
    if a.ndim < 2:
        raise ValueError(f"it takes a matrix, not the shape {a.shape}")
    return floating(a)


@implements("linalg.pinv")
def pinv(a: Tensor, rcond: float | None = None, *, rtol: float | None = 1e-15) -> Tensor:
    if rcond is None:
        rcond = max(a.shape[-2:]) * np.finfo(_matrix(a).dtype).eps if rtol is None else rtol
    return Tensor(spectra.pseudo_inverse(_matrix(a).node, rcond))


@implements("linalg.svdvals", "scipy.linalg.svdvals")
def svdvals(x: Tensor) -> Tensor:
    return Tensor(spectra.singular_values(_matrix(x).node))


@implements("linalg.lstsq")
def lstsq(a: Tensor, b: Tensor, rcond: float | None = None) -> tuple[Tensor, ...]:
    if a.ndim != 2 or b.ndim > 2 or b.shape[:1] != a.shape[:1]:
        raise ValueError(f"it takes one matrix and as many rows, not {a.shape} and {b.shape}")
    a = a.astype(np.result_type(floating(a), floating(b)))
    precision = float(np.finfo(a.dtype).eps)
    cutoff = precision * max(a.shape) if rcond is None else precision if rcond < 0 else rcond
    columns = (b[:, None] if b.ndim == 1 else b).astype(a.dtype)
    x, sizes = Tensor(spectra.least_squares(a.node, columns.node, cutoff)), svdvals(a)
    x = x[:, 0] if b.ndim == 1 else x
    squares = np.atleast_1d(np.sum((a @ x - b) ** 2, 0)).astype(a.dtype)
    rank = np.sum(sizes > cutoff * sizes[:1], dtype=np.int32)
    return x.astype(a.dtype), squares if a.shape[0] > a.shape[1] else squares[:0], rank, sizes


def _distances(differences: Tensor, metric: Any) -> Tensor:
    if metric == "sqeuclidean":
        return np.sum(differences * differences, -1)
    if metric not in ("euclidean", "cityblock", "chebyshev"):
        raise unsupported(f"The metric {metric!r}")
    order = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}[metric]
    return vector_norm(differences, axis=-1, ord=order)


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Tensor, XB: Tensor, metric: Any = "euclidean") -> Tensor:
    if XA.ndim != 2 or XA.shape[1:] != XB.shape[1:]:
        raise ValueError(f"it takes rows of one length, not the shapes {XA.shape} and {XB.shape}")
    return _distances(XA.astype(float)[:, None] - XB, metric)


@implements("scipy.spatial.distance.pdist")
def pdist(X: Tensor, metric: Any = "euclidean") -> Tensor:
    first, second = np.triu_indices(len(_matrix(X)), 1)
    return _distances(X[first].astype(float) - X[second], metric)
