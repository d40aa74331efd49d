"""A use of each supported function, as source text over the arrays that `inputs` makes."""

import re

import numpy as np
import scipy.integrate
import scipy.linalg
import scipy.ndimage
import scipy.optimize
import scipy.signal
import scipy.sparse
import scipy.spatial.distance
import scipy.special
import scipy.stats

CASES = """
x + y; x - s; 2 * A; A / c; x // 0.3; x % 0.3; x**y; 2**x; x**2; x**-1.5; -x; +x; abs(x - 1)
divmod(x, 0.3); x > y; x >= 1; 1 < x; x <= y; x == y; x != s; (x > 1) & (y > 1); ~(x > 1) | (y > 1)
i + 1; i // 2; i % -3; i / 2; i**2; i * x; ~i; i & 3; i ^ i[::-1]; i << 2; i >> 1; 1 << abs(i)
np.modf(3 * x); np.ldexp(x, i); np.heaviside(x - 1, s); np.add(x, y, dtype=np.float64)
np.add(x, y, out=np.ones_like(x), where=x > 1); np.sqrt(x, where=x > 1, out=np.zeros(len(x)))
np.where(x > 1, x * y, 0); np.where(A > c, c, B); np.where(i, 1, 2.5); np.where(x > 1, i, 1)
np.select([x > 1.2, x > 0.8], [x * x, y], -1.0); np.piecewise(x, [x < 1], [np.sin, lambda t: t * t])
np.clip(x, 0.8, 1.2); x.clip(y); np.clip(A, max=c); x.clip(max=1); np.round(x, 1); np.around(i, -1)
x.round(); np.fix(3 * x); np.sinc(x - 1); np.nan_to_num(x); np.isclose(x, y, 0.3); np.allclose(x, y)
np.array_equal(x, x); np.isposinf(x); np.isneginf(x); np.real(x); np.imag(x); np.real_if_close(x)
x + np.iscomplexobj(x); x * np.isrealobj(x); x.conj(); np.isin(i, i[:2])
x.astype(np.common_type(x, i))
x.astype(np.result_type(x, 1.0)); np.astype(i, float); x.astype(bool); np.copy(A); A.copy()
np.array([s, 1.0, s * s]); np.array([[s, 0], [1, s]]); np.array([x, y]); np.array(x, ndmin=2)
np.asarray(x, float); np.asanyarray([s]); np.ascontiguousarray(A.T); np.asfortranarray(A)
np.fromiter((t * t for t in x), float); np.full((2, 3), s); np.full_like(A, c); x + np.zeros(1)
np.ones((2, 1)) * x; np.zeros_like(A); np.ones_like(i); np.empty_like(A).size * x; np.empty(0) * s
np.eye(len(x), 3, 1).T @ x; np.identity(len(x)) * x; np.arange(len(x)) * x; np.arange(i.size, 0, -1)
np.linspace(s, 2, 4); np.linspace(0, x, 3, False, axis=1); np.linspace(s, 3, 1)
np.logspace(0, s, 3); np.geomspace(s, 9, 3); np.meshgrid(x, y[:2])
np.meshgrid(x, y, x[:2], indexing="ij", sparse=True); np.indices(A.shape) * A; np.tri(3, 4) * s
np.tril(A); np.triu(T, 1); np.triu(x); np.diag(x, -1); np.diag(A, 1); np.diagflat(A)
np.vander(x, 3); np.vander(x, increasing=True); x * np.shape(A)[0]; x * np.ndim(A)
x * np.size(A, 1); A.reshape(-1, 1); np.reshape(T, (-1,), order="F"); T.reshape(T.shape[::-1])
A.T.reshape(A.shape); np.ravel(A, "F"); A.T.flatten(); A.flat[::2]; T.T; T.mT
np.transpose(T, (1, 2, 0)); T.transpose(2, 0, 1); np.moveaxis(T, 0, -1); np.rollaxis(T, 2)
np.swapaxes(T, 0, 1); np.matrix_transpose(A); np.linalg.matrix_transpose(A)
np.expand_dims(A, (0, 2)); np.squeeze(c); c.squeeze(1); np.atleast_1d(s); np.atleast_2d(x, s)
np.atleast_3d(x, A); np.broadcast_to(c, A.shape); np.broadcast_arrays(c, A); np.flip(T, (0, 2))
np.flipud(A); np.fliplr(A); np.rot90(A); np.rot90(T, 3, (2, 1)); np.diagonal(T, 1, 2, 0)
np.linalg.diagonal(T); np.roll(x, 2); np.roll(A, -5); np.roll(T, (1, -1), (0, 2)); np.tile(x, 2)
np.tile(A, (2, 1, 2)); np.repeat(A, 2, 1); A.repeat(2); np.repeat(x[:3], [2, 0, 3])
np.resize(x, (2, 4)); np.lib.stride_tricks.sliding_window_view(x, 2)
np.lib.stride_tricks.sliding_window_view(A, (2, 3)); np.concatenate([x, [0], y])
np.concatenate([A, c], 1); np.concatenate([A, x], None); np.stack([A, B], 1)
np.stack([x, y], -1)[..., 1]; np.hstack([x, s, 1]); np.vstack([x, y]); np.dstack([A, B])
np.column_stack([x, y]); np.block([[A, c], [A[0], s]]); np.append(x, s); np.append(A, B, 0)
np.insert(x, 0, s); np.insert(x, [1, 3], y[:2]); np.insert(A, 1, c[:, 0], 1); np.insert(x, 1, y)
np.delete(A, [0, 2], 1); np.split(x, [1, 3]); np.split(A, 2, 1); np.array_split(x, 3)
np.hsplit(A, 2); np.vsplit(A, [1]); np.dsplit(T, 2); np.unstack(A, axis=1); np.pad(A, 1)
np.pad(x, (2, 0), constant_values=s); np.pad(A, [(0, 1), (2, 1)], constant_values=[(1, 2), (3, 4)])
np.pad(A, 2, "edge"); np.pad(A, 1, "wrap"); np.pad(x, 7, "reflect"); np.pad(A, (2, 1), "symmetric")
np.pad(x, 2, "reflect", reflect_type="odd"); np.pad(A, 1, "mean"); np.pad(x, 1, "maximum")
np.pad(x, 2, "linear_ramp", end_values=3); np.sum(A); T.sum((0, 2), keepdims=True)
np.sum(x, where=x > 1, initial=2); np.sum(x > 1); i.sum(); np.prod(A); T.prod(1, keepdims=True)
np.prod(x, where=x > 1); np.max(A); A.max(0); np.min(T, (1, 2)); np.amax(x, initial=1.1)
np.amin(x, where=x > 1, initial=9); np.max(x > 1); np.ptp(A, 1); np.any(A > 1, 0)
np.all(A > 0.7, 1); np.count_nonzero(A > 1, 1); np.mean(A); T.mean(1); i.mean()
np.mean(x, where=x > 1); np.var(A, 0, ddof=1); np.std(T, (0, 1), keepdims=True); x.std(ddof=1)
np.average(x, weights=y); np.average(A, 0, c[:, 0], returned=True); np.nansum(x); np.nanprod(x)
np.nanmean(A, 1); np.nanvar(x); np.nanstd(x, ddof=1); np.nanmax(A, 0); np.nanmin(x); np.nancumsum(x)
np.cumsum(A); T.cumsum(1); np.cumsum(np.vstack([A, B, A * B]), 0); np.cumsum(x > 1); np.cumprod(A)
T.cumprod(-1); np.cumulative_sum(A, axis=1, include_initial=True)
np.cumulative_prod(x, include_initial=True); np.trace(A); T.trace(1, 1, 2); np.linalg.trace(T)
np.add.reduce(A); np.multiply.reduce(A, 1); np.maximum.accumulate(A.ravel())
np.logaddexp.reduce(A, 1); np.subtract.reduce(x); np.add.accumulate(A); np.subtract.outer(x, A)
np.logical_or.reduce(A > 1); np.add.reduceat(A, [0, 3, 1], 1); A @ B.T; x @ y; A.T @ c[:, 0]
c[:, 0] @ A; T @ A.T; np.matmul(A, T.mT); np.linalg.matmul(x, y); i @ i; np.dot(A, T.mT); x.dot(y)
np.dot(s, A); np.inner(A, T); np.vdot(A, B); np.outer(x, A); np.linalg.outer(x, y)
np.tensordot(T, A); np.tensordot(A, T, ([0], [1])); np.linalg.tensordot(x, y, axes=0)
np.vecdot(T, A); np.linalg.vecdot(A, B, axis=0); np.linalg.multi_dot([A, B.T, c]); np.kron(A, c)
np.kron(x, A); np.cross(A.T, B.T); np.cross(A, c, axis=0); np.linalg.cross(x[:3], y[:3])
np.einsum("ij,kj", A, B); np.einsum("ii->i", S); np.einsum("...j,ij->...i", T, A)
np.einsum("ij,ij,ij->", A, c, B); np.einsum(A, [0, 1], B, [2, 1], [2, 0]); np.einsum("ji", A)
BAND @ x; x @ BAND; BAND.dot(np.outer(x, y)); OLD_BAND * x; LONG_BAND @ np.tile(x, 30); x[2]; x[-1]
x[::-2]; A[1]; A[:, None, 1:]; T[..., 0]; T[1, :, ::2]; x[[0, 0, -1]]; A[[0, 2], [1, 1]]
T[[0, 1], :, [1, 2]]; T[:, [[0], [2]], [1, 3]]; T[0, :, [1, 2]]; A[np.ix_([2, 0], [1, 3])]; x[[]]
x[True]; A[np.arange(A.size).reshape(A.shape) % 3 == 0]; A[:, [True, False, True, True]]; x[i]
x[i[0]]; T[:, i[:2] % 3, i[2:4]]; A[i[1] % 3, 1:]; x[x > 1].sum(); np.mean(A[A > 1] ** 2)
A[A[:, 0] > 1].sum(0); np.max(x[x > 0.7] * y[x > 0.7], initial=0); x[x > 1] @ y[x > 1]
np.linalg.norm(T[:, A > 1], axis=1); np.take(A, i); A.take([5, -7], 1, mode="wrap")
np.take(x, 3 * i, mode="clip"); np.take_along_axis(A, np.argsort(B), 1)
np.compress([True, False, True], A, 0); np.extract([0, 1, 1], x); np.choose(i % 2, [x, y])
np.bincount([0, 3, 3, 1, 0], x); np.bincount(abs(i), x, 6); np.bincount(abs(i), minlength=6)
np.sort(x); np.sort(A, 0); np.sort(A, None); np.argsort(x, stable=True); np.partition(x, 2)[2]
x[np.argpartition(x, 1)[1]]; np.argmax(A); np.argmin(A, 0, keepdims=True); x[x.argmax()]
np.searchsorted(np.sort(x), A); np.digitize(x, [0.7, 1, 1.3]); np.digitize(x, [1.3, 1], True)
np.interp(x, [0.7, 1, 1.3], y[:3]); np.interp([0.1, 1, 1.1, 3], np.sort(x), y, s, 2)
np.interp(s, [1], [2]); np.median(A, 1); np.median(x); np.quantile(A, [0.2, 1], 0)
np.percentile(x, 30); np.apply_along_axis(lambda v: np.outer(v, v), 1, T); np.diff(x, 2)
np.diff(A, axis=0, prepend=s); np.diff(x > 1); np.ediff1d(A, to_begin=s); np.gradient(A, s)
np.gradient(x, np.cumsum(y), edge_order=2); np.gradient(A, axis=1, edge_order=2); np.trapezoid(x, y)
np.trapezoid(T, c[:, 0], axis=1); scipy.integrate.trapezoid(A, dx=s)
scipy.integrate.cumulative_trapezoid(A, B, initial=0); np.unwrap(9 * x); np.convolve(x, y[:2])
np.convolve(x[:2], y, "same"); np.convolve(x, y[:3], "valid"); np.correlate(x, y[:2])
np.correlate(x[:2], y, "same"); np.correlate(x[:4], y, "full")
scipy.signal.convolve(x[:2], y, "same", "direct")
scipy.signal.convolve2d(A, B[:2, :3], "same", "wrap")
scipy.signal.convolve2d(A, B[:2, :2], "valid"); scipy.ndimage.correlate(A, B[:2, :3])
scipy.ndimage.convolve(A, B[:2, :3], mode="constant", cval=1)
scipy.ndimage.laplace(A, mode="nearest"); np.polyval(x, A); np.polyval([1, 2], s); np.polyder(x, 2)
np.polynomial.polynomial.polyval(x, A); np.cov(A); np.cov(x, y, bias=True)
np.corrcoef(A, rowvar=False); np.linalg.norm(A); np.linalg.norm(x, 1); np.linalg.norm(A, 3, 1, True)
np.linalg.norm(x - 1, np.inf); np.linalg.norm(A, 1); np.linalg.norm(T, -np.inf, (2, 0))
scipy.linalg.norm(x); np.linalg.vector_norm(T, ord=0); np.linalg.matrix_norm(T)
np.linalg.solve(S, S[0] ** 2); np.linalg.solve(np.stack([S, S.T]), A.T); np.linalg.solve(S, T.mT)
np.linalg.inv(np.stack([S, S * S])); scipy.linalg.inv(S); np.linalg.det(S)
np.linalg.det(T[:, :, :3]); np.linalg.det(T[:, :2, :2]); scipy.linalg.det(S[:1, :1])
np.linalg.slogdet(-S[1:, 1:]); np.linalg.cholesky(np.stack([S, S.T]))
np.linalg.cholesky(S, upper=True); scipy.linalg.cholesky(S); np.linalg.eigh(S)[1] ** 2
np.linalg.eigvalsh(S, "U"); np.linalg.matrix_power(S, 3); np.linalg.matrix_power(S, -2)
np.linalg.matrix_power(S, 0); scipy.linalg.solve(S, A.T, assume_a="pos")
scipy.linalg.solve_triangular(S, A.T, "T", lower=True, unit_diagonal=True)
scipy.linalg.cho_solve(scipy.linalg.cho_factor(S), A.T); scipy.linalg.block_diag(A, s, x)
scipy.linalg.toeplitz(x, y[:3]); scipy.special.logsumexp(x); scipy.special.logsumexp(A, 1, B, True)
scipy.special.softmax(A, 0); scipy.special.log_softmax(x); scipy.special.polygamma(2, x)
scipy.special.softplus(x); scipy.special.factorial(x); np.r_[x, 1, s, 0:2]; np.c_[A, c[:, 0]]
x + np.isscalar(x[0]); S[np.diag_indices_from(S)]; A[np.triu_indices_from(A, 1)]
A[np.tril_indices_from(A)]; s * OLD_BAND * x; x * (OLD_BAND / s).T
scipy.sparse.diags([x, y[1:], s], [0, 1, -2]) * y; (scipy.sparse.diags_array(x) + BAND).tocsr() @ y
scipy.linalg.expm(np.stack([S, -S.T]) / 4); np.linalg.pinv(S[:, :2]); np.linalg.pinv(S[:3])
np.linalg.lstsq(S[:, :2], A.T); np.linalg.svdvals(S[:, :2]); scipy.linalg.svdvals(S)
np.linalg.norm(S[:3], 2); np.linalg.norm(S, "nuc"); scipy.spatial.distance.cdist(A, B)
scipy.spatial.distance.pdist(A, "sqeuclidean"); scipy.stats.norm.logpdf(x, y, s)
scipy.stats.norm(s, 2).cdf(x); scipy.stats.norm(1, 2).logsf(x); scipy.stats.logistic.pdf(x, scale=y)
scipy.stats.lognorm.logpdf(x, s=y); scipy.stats.t.logpdf(x, y, scale=2); scipy.stats.cauchy.pdf(x)
scipy.stats.laplace.logpdf(x, y); scipy.stats.uniform.pdf(x, 0, s); scipy.stats.expon.pdf(x, y)
scipy.stats.gamma.logpdf(x, y, scale=s); scipy.stats.weibull_min.pdf(x, y)
scipy.stats.beta.logpdf(x / 2, y, s); scipy.stats.poisson.pmf(i, x)
x[np.nonzero(y > 1)].sum(); np.sum(np.flatnonzero(A > 1)); (BAND * s) @ x
np.argmax(np.tile(x, 300)); np.argmin(np.tile(A, 100)); np.delete(np.tile(x, 6), slice(1, None, 3))
scipy.stats.binom.logpmf(abs(i), 3, x / 2); scipy.stats.nbinom.logpmf(abs(i), s, x / 2)
scipy.stats.bernoulli.logpmf(i % 2, x / 2); scipy.stats.chi2.logpdf(x, 3); scipy.stats.expon.cdf(x)
scipy.stats.multivariate_normal.logpdf(A, B[0], S @ S.T); scipy.optimize.rosen(x)
scipy.stats.multivariate_normal(B[0], s).pdf(A[0]); scipy.stats.multivariate_normal.pdf(x, s)
scipy.integrate.simpson(x, dx=s); scipy.integrate.simpson(A, x=np.arange(A.shape[1]) ** 2)
np.polynomial.chebyshev.chebval(x, y); np.polynomial.legendre.legval(x, A)
scipy.linalg.eigh(S, eigvals_only=True); scipy.linalg.eigvalsh(S, lower=False)
scipy.linalg.lu_solve(LU, x); scipy.linalg.lu_solve(LU, x, 1); np.sort(A, descending=True)
np.argsort(i, stable=True, descending=True)
np.partition(x, 1, descending=True)[1]; np.angle(x - 1)
np.isreal(x); np.iscomplex(x); np.logspace(0, x[:2], 3, base=y[:2], axis=1); np.pad(A, {1: (1, 2)})
np.interp(3 * x, [0.7, 1, 2.3], y[:3], period=2); np.nanmax(x, initial=1.1)
np.median(A, 1, None, True)
np.cov(A, None, True, False, 2, [1, 2, 1, 3], [0.5, 1, 1, 2]); np.nanstd(A, 1, None, None, 1, True)
"""
CASES = [case.strip() for line in CASES.strip().splitlines() for case in line.split(";")]

_SCOPE = {
    "__name__": __name__,
    "np": np,
    "scipy": scipy,
    "BAND": scipy.sparse.diags_array([1.0, -2, 3], offsets=[-1, 0, 2], shape=(5, 5)).tocsr(),
    "LONG_BAND": scipy.sparse.diags_array([1.0, -2], offsets=[-1, 2], shape=(149, 150)),
}
_SCOPE["LU"] = scipy.linalg.lu_factor(np.random.default_rng(0).normal(size=(5, 5)))
_SCOPE["OLD_BAND"] = scipy.sparse.csr_matrix(_SCOPE["BAND"])


def inputs(length=None):
    """Arrays with entries around 1. With `length`, most of their axes are that long."""
    rng = np.random.default_rng(5)
    shapes = {"x": (5,), "y": (5,), "A": (3, 4), "B": (3, 4), "S": (4, 4), "T": (2, 3, 4)}
    if length is not None:
        shapes = {name: (length,) * len(shape) for name, shape in shapes.items()}
    shapes |= {"c": (shapes["A"][0], 1), "s": ()}
    arrays = {name: rng.uniform(0.5, 1.5, shape) for name, shape in shapes.items()}
    arrays["S"] += 3 * np.eye(len(arrays["S"]))
    return arrays | {"i": np.array([0, -2, 3, 3, 1])[:length]}


def function_of(case):
    """The case as a function, and the names of its arguments."""
    used = set(re.findall(r"(?<![.\w\"])\w\b(?![\"=])", case))
    names = [name for name in inputs() if name in used]
    return eval(f"lambda {', '.join(names)}: {case}", _SCOPE), names
