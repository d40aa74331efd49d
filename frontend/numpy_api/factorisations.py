"""`svd`, `qr`, `eig` and the Hermitian eigenproblem, for real and complex matrices."""

from functools import partial
from typing import Any, NamedTuple

from derivant.arrays.pairs import Complex
from derivant.computations import spectra
from derivant.expressions.formula import Formula
from derivant.numpy_api.complex_arrays import takes_complex
from derivant.numpy_api.elementwise import floating, held_constant
from derivant.numpy_api.on_host import Form, on_host
from derivant.numpy_api.registry import implements, np, unsupported
from derivant.tensor import Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def matrix(a: Tensor) -> Tensor:
    if a.ndim < 2:
        raise ValueError(f"it takes a matrix, not the shape {a.shape}")
    return floating(a)


def square(a: Tensor) -> Tensor:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the matrix must be square, but its shape is {a.shape}")
    return floating(a)


def adjoint(a: Tensor) -> Tensor:
    return a.mT.conj() if isinstance(a, Complex) else a.mT


def hermitian(a: Tensor, lower: bool = True) -> Tensor:
    """The matrix that one triangle stands for."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + adjoint(half) + np.tril(np.triu(a.real))


def _diagonal(a: Tensor) -> Tensor:
    return np.diagonal(a, 0, -2, -1)


def _over(x: Tensor, gap: Tensor, values: Tensor) -> Tensor:
    """x / gap, or NaN if the gap is within the rounding error of the values."""
    if isinstance(gap, Complex):
        return _over(x * gap.conj() / abs(gap), abs(gap), values)
    size = np.max(held_constant(abs(values)), -1, initial=0)[..., None, None]
    operands = [Formula(y.node) for y in np.broadcast_arrays(gap, size)]
    return x * Tensor(spectra.over_gap(*operands).expression)


def _mixing(x: Tensor, values: Tensor) -> Tensor:
    """x[i, j] / (values[j] - values[i]), with 0 on the diagonal."""
    is_diagonal = np.tri(x.shape[-1], dtype=bool) & np.tri(x.shape[-1], dtype=bool).T
    return np.where(is_diagonal, 0, _over(x, values[..., None, :] - values[..., None], values))


def _phase_rate(entry: Tensor, change: Tensor) -> Tensor:
    """The change in each vector's phase that keeps this entry real, as LAPACK's is."""
    noise = np.finfo(entry.dtype).eps ** 0.5
    is_pinned = (abs(entry.imag) < noise * abs(entry.real)) & (abs(entry.real) > noise)
    return -1j * np.where(is_pinned, change.imag / entry.real, 0)[..., None, :]


def _completed(change: Tensor, shape: tuple) -> Tensor:
    """The columns that only complete a basis are arbitrary, and have no derivative."""
    if change.shape == shape:
        return change
    rest = np.broadcast_to(change[..., :1] * np.nan, (*shape[:-1], shape[-1] - change.shape[-1]))
    return np.concatenate([change, rest], -1)


def _svd_rule(results: list, points: list, steps: list) -> tuple:
    (whole_u, s, whole_vh), (step,), k = results, steps, results[1].shape[-1]
    u, v = whole_u[..., :k], adjoint(whole_vh)[..., :k]
    turned = adjoint(u) @ step @ v
    stretch = _mixing(turned + adjoint(turned), s) / 2
    twist = np.where(
        np.eye(k, dtype=bool) & (not isinstance(step, Complex)),
        0,
        _over(turned - adjoint(turned), s[..., None] + s[..., None, :], s) / 2,
    )
    du, dv = u @ (stretch + twist), v @ (stretch - twist)
    if u.shape[-2] > k:
        du = du + _over(step @ v - u @ turned, s[..., None, :], s)
    if v.shape[-2] > k:
        dv = dv + _over(adjoint(step) @ u - v @ adjoint(turned), s[..., None, :], s)
    if isinstance(step, Complex):
        shorter, change = (u, du) if v.shape[-2] > k else (v, dv)
        turn = _phase_rate(shorter[..., 0, :], change[..., 0, :])
        du, dv = du + u * turn, dv + v * turn
    ds = np.sign(s) * _diagonal(turned).real
    return _completed(du, whole_u.shape), ds, adjoint(_completed(dv, whole_vh.mT.shape))


_SVD = {full: partial(np.linalg.svd, full_matrices=full) for full in (False, True)}


@implements("linalg.svd", "scipy.linalg.svd")
def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    (m, n), is_complex = matrix(a).shape[-2:], isinstance(a, Complex)
    if not compute_uv:
        return np.linalg.svdvals(a)
    k = min(m, n)
    left, right = ((m, m), (n, n)) if full_matrices else ((m, k), (k, n))
    forms = Form(left, is_complex), Form((k,)), Form(right, is_complex)
    name = "full_svd" if full_matrices else "svd"
    return SVDResult(*on_host(name, _SVD[bool(full_matrices)], _svd_rule, [a], 2, *forms))


def _qr_rule(results: list, points: list, steps: list) -> tuple:
    (whole_q, whole_r), (step,), k = results, steps, min(steps[0].shape[-2:])
    q, r = whole_q[..., :k], whole_r[..., :k, :]
    moved = step[..., :k] @ np.linalg.inv(r[..., :k])
    inside = adjoint(q) @ moved
    turn = np.tril(inside, -1) - adjoint(np.tril(inside, -1))
    if isinstance(step, Complex):
        turn = turn + 1j * np.tril(np.triu(inside.imag))
    dr = np.zeros_like(whole_r)
    dr[..., :k, :] = np.triu(adjoint(q) @ step - turn @ r)
    return _completed(q @ (turn - inside) + moved, whole_q.shape), dr


_QR = {mode: partial(np.linalg.qr, mode=mode) for mode in ("reduced", "complete")}


@implements("linalg.qr")
def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode == "r":
        return qr(a).R
    if mode not in _QR:
        raise unsupported(f"qr in mode {mode!r}")
    (m, n), is_complex = matrix(a).shape[-2:], isinstance(a, Complex)
    k = m if mode == "complete" else min(m, n)
    forms = Form((m, k), is_complex), Form((k, n), is_complex)
    return QRResult(*on_host(f"{mode}_qr", _QR[mode], _qr_rule, [a], 2, *forms))


@implements("scipy.linalg.qr", ignoring=["lwork"])
def scipy_qr(a: Tensor, mode: str = "full") -> tuple:
    if mode not in ("full", "r", "economic"):
        raise unsupported(f"qr in mode {mode!r}")
    return tuple(qr(a, "reduced" if mode == "economic" else "complete"))[mode == "r" :]


def _eig_rule(results: list, points: list, steps: list) -> tuple:
    values, vectors = results
    turned = np.linalg.solve(vectors, steps[0] @ vectors)
    change = vectors @ _mixing(turned, values)
    # Each vector keeps length 1, and its largest entry stays real.
    change = change - vectors * np.sum(vectors.conj() * change, -2, keepdims=True).real
    is_real = vectors.imag == 0
    largest = np.argmax(np.where(is_real, abs(vectors.real), -1), -2, keepdims=True)
    entry, moved = (np.take_along_axis(x, largest, -2)[..., 0, :] for x in (vectors, change))
    return _diagonal(turned), change + vectors * _phase_rate(entry, moved)


@implements("linalg.eig", "scipy.linalg.eig")
def eig(a: Tensor) -> EigResult:
    n = square(a).shape[-1]
    forms = Form((n,), True), Form((n, n), True)
    return EigResult(*on_host("eig", np.linalg.eig, _eig_rule, [a], 2, *forms))


@implements("linalg.eigvals", "scipy.linalg.eigvals")
def eigvals(a: Tensor) -> Tensor:
    return eig(a).eigenvalues


def _eigh_rule(lower: bool, results: list, points: list, steps: list) -> tuple:
    values, vectors = results
    turned = adjoint(vectors) @ hermitian(steps[0], lower) @ vectors
    change, row = vectors @ _mixing(turned, values), 0 if lower else -1
    turn = _phase_rate(vectors[..., row, :], change[..., row, :])
    return _diagonal(turned).real, change + vectors * turn


_EIGH = {x: (partial(np.linalg.eigh, UPLO=x), partial(_eigh_rule, x == "L")) for x in "LU"}


def complex_eigh(a: Tensor, triangle: str) -> list[Tensor]:
    forms = Form(a.shape[-1:]), Form(a.shape[-2:], True)
    return on_host(f"eigh_{triangle}", *_EIGH[triangle], [square(a)], 2, *forms)


takes_complex(
    *[f"{x}linalg.{name}" for x in ("", "scipy.") for name in ("svd", "qr", "eig", "eigvals")]
)
