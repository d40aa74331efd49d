"""numpy.linalg and scipy.linalg."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from derivant.arrays.pairs import Complex, paired
from derivant.arrays.regions import Region
from derivant.computations import linear_algebra, spectra
from derivant.computations.nodes import Node
from derivant.expressions.index import identity
from derivant.numpy_api.complex_arrays import (
    embedded,
    from_embedded,
    from_halves,
    one_above_other,
    takes_complex,
)
from derivant.numpy_api.creation import eye
from derivant.numpy_api.elementwise import floating, held_constant
from derivant.numpy_api.factorisations import adjoint, complex_eigh, hermitian, matrix, square, svd
from derivant.numpy_api.on_host import Form, on_host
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


def _unit(a: Tensor) -> Tensor:
    return eye(a.shape[-1], dtype=a.dtype)


def _solved(method: Callable[..., Node], a: Tensor, b: Tensor) -> Tensor:
    a, columns = square(a), floating(b[:, None] if b.ndim == 1 else b)
    if columns.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(f"a right-hand side of shape {b.shape} does not fit a matrix {a.shape}")
    batch, dtype = common_shape([a.shape[:-2], columns.shape[:-2]]), np.result_type(a, columns)
    if isinstance(a, Complex):
        x = from_halves(solve(embedded(a), one_above_other(columns.astype(dtype))))
    elif isinstance(columns, Complex):
        both = _solved(method, a, np.concatenate(columns.parts, -1))
        x = paired(*np.split(both, 2, -1))
    else:
        x = Tensor(method(*[fitted(m, batch + m.shape[-2:], dtype) for m in (a, columns)]))
    return x[..., 0] if b.ndim == 1 else x


@implements("linalg.solve")
def solve(a: Tensor, b: Tensor) -> Tensor:
    return _solved(linear_algebra.solve, a, b)


@implements("linalg.inv", "scipy.linalg.inv")
def inv(a: Tensor) -> Tensor:
    if isinstance(a, Complex):
        return solve(a, _unit(a).real)
    return Tensor(linear_algebra.inverse(square(a).node))


def _log_determinant_change(a: Tensor, step: Tensor) -> Tensor:
    return np.sum(inv(a).mT * step, (-2, -1))


def _determinant_rule(results: list, points: list, steps: list) -> Tensor:
    return results[0] * _log_determinant_change(points[0], steps[0])


def _slogdet_rule(results: list, points: list, steps: list) -> tuple:
    change = _log_determinant_change(points[0], steps[0])
    return 1j * results[0] * change.imag, change.real


def _expanded(a: Tensor) -> Tensor:
    """The determinant by its first row, which has derivatives at singular matrices too."""
    if a.shape[-1] == 1:
        return a[..., 0, 0].copy()
    minors = [_expanded(np.delete(a[..., 1:, :], k, -1)) for k in range(a.shape[-1])]
    return sum((-1) ** k * a[..., 0, k] * minor for k, minor in enumerate(minors))  # type: ignore[return-value]


@implements("linalg.det", "scipy.linalg.det")
def det(a: Tensor) -> Tensor:
    if isinstance(a, Complex):
        if 0 < square(a).shape[-1] <= 3:
            return _expanded(a)
        return on_host("det", np.linalg.det, _determinant_rule, [a], 2, Form((), True))[0]
    return Tensor(linear_algebra.determinant(square(a).node))


@implements("linalg.slogdet")
def slogdet(a: Tensor) -> SlogdetResult:
    if isinstance(a, Complex):
        forms = Form((), True), Form(())
        return SlogdetResult(*on_host("slogdet", np.linalg.slogdet, _slogdet_rule, [a], 2, *forms))
    both = Tensor(linear_algebra.sign_and_log_determinant(square(a).node))
    return SlogdetResult(both[..., 0].copy(), both[..., 1].copy())


@implements("linalg.cholesky")
def cholesky(a: Tensor, *, upper: bool = False) -> Tensor:
    if upper:
        return cholesky(square(a).mT).mT
    if isinstance(a, Complex):
        # With the two parts of each entry side by side, the real factor is the complex one.
        n = square(a).shape[-1]
        order = np.arange(2 * n).reshape(2, n).T.ravel()
        factor = cholesky(embedded(hermitian(a))[..., order[:, None], order])
        return paired(factor[..., ::2, ::2].copy(), np.tril(factor[..., 1::2, ::2], -1))
    return Tensor(linear_algebra.cholesky(square(a).node))


def _as_lower(a: Tensor, triangle: str) -> Node:
    return (square(a).mT if triangle.upper() == "U" else square(a)).node


@implements("linalg.eigh")
def eigh(a: Tensor, UPLO: str = "L") -> EighResult:
    if isinstance(a, Complex):
        return EighResult(*complex_eigh(a, UPLO.upper()))
    both = Tensor(spectra.eigensystem(_as_lower(a, UPLO)))
    return EighResult(both[..., 0, :], both[..., 1:, :])


@implements("linalg.eigvalsh")
def eigvalsh(a: Tensor, UPLO: str = "L") -> Tensor:
    if isinstance(a, Complex):
        return eigh(a, UPLO).eigenvalues
    return Tensor(spectra.eigenvalues(_as_lower(a, UPLO)))


@implements("scipy.linalg.eigh")
def scipy_eigh(
    a: Tensor,
    b: Tensor | None = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
) -> Any:
    first, last = (0, square(a).shape[-1] - 1) if subset_by_index is None else subset_by_index
    if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise ValueError(f"the indices {subset_by_index} are out of range")
    triangle, chosen = "L" if lower else "U", (..., slice(first, last + 1))
    if b is not None:
        factor = cholesky(hermitian(b, lower))
        half = solve_triangular(factor, hermitian(a, lower), lower=True)
        a = solve_triangular(factor, adjoint(half), lower=True)
    if eigvals_only:
        return eigvalsh(a, triangle)[chosen]
    values, vectors = (x[chosen] for x in eigh(a, triangle))
    return values, vectors if b is None else solve_triangular(factor, vectors, "C", True)


@implements("scipy.linalg.eigvalsh")
def scipy_eigvalsh(a: Tensor, **options: Operand) -> Tensor:
    return scipy_eigh(a, eigvals_only=True, **options)


@implements("linalg.matrix_power")
def matrix_power(a: Tensor, n: int) -> Tensor:
    square(a)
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
        return np.sqrt(np.sum(abs(x) ** 2 if isinstance(x, Complex) else x * x, **over))
    if ord == np.inf:
        return np.max(abs(x), **over, initial=None if x.size else 0)
    if ord == -np.inf:
        return np.min(abs(x), **over)
    if ord == 0:
        return np.sum(x != 0, **over, dtype=x.real.dtype)
    powers = np.sum(abs(x) ** float(ord), **over)
    # At 0 the slope is 0, as it is for the 2-norm.
    return (np.where(powers == 0, 0, powers) if ord > 1 else powers) ** (1 / float(ord))


@implements("scipy.linalg.norm")
def scipy_norm(a: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    if isinstance(a, Complex) and a.ndim == 1 and ord in (None, 2) and not keepdims:
        a = np.concatenate(a.parts)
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
    if assume_a in ("her", "hermitian", "pos", "positive definite"):
        a = hermitian(a, lower)
    elif assume_a in ("upper triangular", "lower triangular"):
        return solve_triangular(a, b, int(transposed), assume_a[0] == "l")
    elif assume_a in ("diagonal", "tridiagonal"):
        a = np.tril(np.triu(a, -(width := int(assume_a != "diagonal"))), width)
    elif assume_a in ("sym", "symmetric"):
        a = _triangle(a, lower) + _triangle(a, lower, diagonal=False).mT
    elif assume_a not in (None, "gen", "general", "banded"):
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
    a = _triangle(square(a), lower, False) + _unit(a) if unit_diagonal else square(a)
    if isinstance(a, Complex):
        a = _triangle(a.conj() if trans in (2, "C") else a, lower)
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
    half = solve_triangular(factor, b, "N" if lower else "C", lower)
    return solve_triangular(factor, half, "C" if lower else "N", lower)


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
    r = c.conj() if r is None else r
    if c.ndim != 1 or r.ndim != 1 or not c.size * r.size:
        raise unsupported("toeplitz of anything but vectors")
    line = np.concatenate([c[::-1], r[1:]])
    return sliding_window_view(line, len(r))[::-1].copy()


@implements("scipy.linalg.circulant")
def circulant(c: Tensor) -> Tensor:
    steps = np.arange(c.shape[-1])
    return c[..., steps[:, None] - steps]


@implements("scipy.linalg.expm")
def expm(A: Tensor) -> Tensor:
    if isinstance(A, Complex):
        return from_embedded(expm(embedded(square(A))))
    return Tensor(linear_algebra.exponential(square(A).node))


@implements("linalg.pinv")
def pinv(a: Tensor, rcond: float | None = None, *, rtol: float | None = 1e-15) -> Tensor:
    if rcond is None:
        rcond = max(a.shape[-2:]) * np.finfo(matrix(a).dtype).eps if rtol is None else rtol
    if isinstance(a, Complex):
        return from_embedded(pinv(embedded(a), rcond))
    return Tensor(spectra.pseudo_inverse(matrix(a).node, rcond))


@implements("scipy.linalg.pinv")
def scipy_pinv(a: Tensor, *, rtol: float | None = None) -> Tensor:
    return pinv(a, rtol=rtol)


@implements("linalg.svdvals", "scipy.linalg.svdvals")
def svdvals(x: Tensor) -> Tensor:
    if isinstance(x, Complex):
        return svd(x, full_matrices=False).S
    return Tensor(spectra.singular_values(matrix(x).node))


@implements("linalg.cond")
def cond(x: Tensor, p: Any = None) -> Tensor:
    if p in (None, 2, -2):
        sizes = svdvals(x)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    return matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)


@implements("linalg.lstsq")
def lstsq(a: Tensor, b: Tensor, rcond: float | None = None) -> tuple[Tensor, ...]:
    if a.ndim != 2 or b.ndim > 2 or b.shape[:1] != a.shape[:1]:
        raise ValueError(f"it takes one matrix and as many rows, not {a.shape} and {b.shape}")
    a = a.astype(np.result_type(floating(a), floating(b)))
    precision = float(np.finfo(a.dtype).eps)
    cutoff = precision * max(a.shape) if rcond is None else precision if rcond < 0 else rcond
    columns = (b[:, None] if b.ndim == 1 else b).astype(a.dtype)
    given = (embedded(a), one_above_other(columns)) if isinstance(a, Complex) else (a, columns)
    x, sizes = Tensor(spectra.least_squares(given[0].node, given[1].node, cutoff)), svdvals(a)
    x = from_halves(x) if isinstance(a, Complex) else x
    x = x[:, 0] if b.ndim == 1 else x
    squares = np.atleast_1d(np.sum(np.square((r := a @ x - b).real) + r.imag**2, 0)).astype(
        sizes.dtype
    )
    rank = np.sum(sizes > cutoff * sizes[:1], dtype=np.int32)
    return x.astype(a.dtype), squares if a.shape[0] > a.shape[1] else squares[:0], rank, sizes


@implements("scipy.linalg.lstsq")
def scipy_lstsq(a: Tensor, b: Tensor, cond: float | None = None) -> tuple[Tensor, ...]:
    x, squares, rank, sizes = lstsq(a, b, -1 if cond is None else cond)
    return x, squares[0] if b.ndim == 1 and squares.size else squares, rank, sizes


_BOTH = "solve inv det cholesky eigh eigvalsh norm svdvals"
takes_complex(*[f"{x}linalg.{name}" for x in ("", "scipy.") for name in _BOTH.split()])
takes_complex(
    *[f"linalg.{x}" for x in ("slogdet", "vector_norm", "matrix_norm", "pinv", "cond", "lstsq")]
)
_SCIPY = "solve_triangular cho_factor cho_solve lu_solve expm toeplitz circulant pinv lstsq"
takes_complex(*[f"scipy.linalg.{name}" for name in _SCIPY.split()])
