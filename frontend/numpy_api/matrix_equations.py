"""Sylvester's, Lyapunov's and Riccati's equations, and the root and logarithm of a matrix.

All their derivatives are solutions of Sylvester's equation, which is a linear routine.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

lazy import scipy.linalg

from derivant.arrays.pairs import Complex
from derivant.computations.layout import matrix_transpose
from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.complex_arrays import embedded, from_embedded, takes_complex
from derivant.numpy_api.factorisations import adjoint, square
from derivant.numpy_api.on_host import Form, on_host
from derivant.numpy_api.registry import implements, np
from derivant.numpy_api.ufuncs import common_shape
from derivant.tensor import Tensor

# After this many square roots, a short quadrature gives the logarithm's derivative to rounding.
_ROOTS, _NODES = 5, 10


def _bartels_stewart(a: Any, b: Any, columns: Any) -> Any:
    """Each column is a flattened right-hand side. They share the Schur forms."""
    result, (m, n) = np.full_like(columns, np.nan), (a.shape[-1], b.shape[-1])
    (triangular,) = scipy.linalg.get_lapack_funcs(["trsyl"], [columns])
    for k in np.ndindex(a.shape[:-2]):
        if np.isfinite(a[k]).all() and np.isfinite(b[k]).all():
            (r, u), (s, v) = scipy.linalg.schur(a[k]), scipy.linalg.schur(b[k])
            for j, side in enumerate(u.T @ columns[k].T.reshape(-1, m, n) @ v):
                y, scale, _ = triangular(r, s, side)
                result[k][:, j] = (u @ y @ v.T).ravel() / scale
    return result


def _solved(a: Node, b: Node, columns: Node) -> Node:
    return call(_SYLVESTER, (a, b, columns), columns.shape, columns.dtype)


def _sylvester_tangent(y: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    da, db = (Tensor(step)[..., None, :, :] for step in tangents[:2])
    x = Tensor(y).mT.reshape(*y.shape[:-2], y.shape[-1], da.shape[-1], db.shape[-1])
    return _solved(*inputs[:2], (-(da @ x + x @ db)).reshape(*x.shape[:-2], -1).mT.node)  # type: ignore[call-arg]


_SYLVESTER = Routine(
    "solve_sylvester",
    _bartels_stewart,
    _sylvester_tangent,
    lambda a, b, columns: _solved(matrix_transpose(a), matrix_transpose(b), columns),
)


def _stacked_alike(*matrices: Tensor) -> list[Tensor]:
    batch, dtype = common_shape([x.shape[:-2] for x in matrices]), np.result_type(*matrices, 1.0)
    return [np.broadcast_to(x.astype(dtype), batch + x.shape[-2:]) for x in matrices]


@implements("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Tensor, b: Tensor, q: Tensor) -> Tensor:
    if q.shape[-2:] != (square(a).shape[-1], square(b).shape[-1]):
        raise ValueError(f"the shapes {a.shape}, {b.shape} and {q.shape} do not fit")
    a, b, q = _stacked_alike(a, b, q)
    if isinstance(q, Complex):
        return from_embedded(solve_sylvester(*map(embedded, (a, b, q))))
    columns = q.reshape(*q.shape[:-2], q.shape[-2] * q.shape[-1], 1)
    return Tensor(_solved(a.node, b.node, columns.node)).reshape(q.shape)


@implements("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Tensor, q: Tensor) -> Tensor:
    return solve_sylvester(a, adjoint(a), q)


@implements("scipy.linalg.solve_discrete_lyapunov", ignoring=["method"])
def solve_discrete_lyapunov(a: Tensor, q: Tensor) -> Tensor:
    # The bilinear transform gives the continuous equation.
    unit = np.eye(square(a).shape[-1], dtype=a.real.dtype if a.dtype.kind in "fc" else float)
    inverse = np.linalg.inv(a + unit)
    return solve_continuous_lyapunov(unit - 2 * inverse, -2 * inverse @ q @ adjoint(inverse))


def _riccati_rule(is_discrete: bool, results: list, points: list, steps: list) -> Tensor:
    (x,), (a, b, _, r), (da, db, dq, dr) = results, points, steps
    weighted = adjoint(b) @ x
    gain = np.linalg.solve(*((r + weighted @ b, weighted @ a) if is_discrete else (r, weighted)))
    closed = a - b @ gain
    half = adjoint(da - db @ gain) @ (x @ closed if is_discrete else x)
    # The weights are symmetric, and so is any change of them.
    half = half + (dq + adjoint(gain) @ dr @ gain) / 2
    if is_discrete:
        return solve_discrete_lyapunov(adjoint(closed), half + adjoint(half))
    return solve_continuous_lyapunov(adjoint(closed), -(half + adjoint(half)))


def _in_scipy(name: str, *matrices: Any) -> Any:
    result = getattr(scipy.linalg, name)(*matrices)
    if np.iscomplexobj(result) and not np.iscomplexobj(matrices[0]):
        if abs(result.imag).max() > 1e3 * np.finfo(result.dtype).eps * abs(result.real).max():
            raise DerivantError(
                f"{name} of this real matrix is complex.", "Pass it as .astype(complex)."
            )
        return result.real
    return result


def _enter_riccati(name: str, is_discrete: bool) -> None:
    solver, rule = partial(_in_scipy, name), partial(_riccati_rule, is_discrete)

    @implements(f"scipy.linalg.{name}", ignoring=["balanced"])
    def riccati(a: Tensor, b: Tensor, q: Tensor, r: Tensor) -> Tensor:
        given = _stacked_alike(*np.atleast_2d(a, b, q, r))
        form = Form(square(given[0]).shape[-2:], isinstance(given[0], Complex))
        return on_host(name, solver, rule, given, 2, form)[0]


_enter_riccati("solve_continuous_are", False)
_enter_riccati("solve_discrete_are", True)


def _root_rule(results: list, points: list, steps: list) -> Tensor:
    return solve_sylvester(results[0], results[0], steps[0])


def _logarithm_rule(results: list, points: list, steps: list) -> Tensor:
    (a,), (step,) = points, steps
    for _ in range(_ROOTS):
        a = sqrtm(a)
        step = 2 * solve_sylvester(a, a, step)
    nodes, weights = (
        x.astype(a.real.dtype)[:, None, None] for x in np.polynomial.legendre.leggauss(_NODES)
    )
    unit = np.eye(a.shape[-1], dtype=nodes.dtype)
    inverses = np.linalg.inv(unit + (nodes + 1) / 2 * (a[..., None, :, :] - unit))
    return np.sum(weights / 2 * (inverses @ step[..., None, :, :] @ inverses), -3)


_SQRTM, _LOGM = partial(_in_scipy, "sqrtm"), partial(_in_scipy, "logm")


@implements("scipy.linalg.sqrtm")
def sqrtm(A: Tensor) -> Tensor:
    form = Form(square(A).shape[-2:], isinstance(A, Complex))
    return on_host("sqrtm", _SQRTM, _root_rule, [A], 2, form)[0]


@implements("scipy.linalg.logm")
def logm(A: Tensor) -> Tensor:
    form = Form(square(A).shape[-2:], isinstance(A, Complex))
    return on_host("logm", _LOGM, _logarithm_rule, [A], 2, form)[0]


_SOLVED = "sylvester continuous_lyapunov discrete_lyapunov continuous_are discrete_are"
takes_complex(*[f"scipy.linalg.solve_{name}" for name in _SOLVED.split()])
takes_complex("scipy.linalg.sqrtm", "scipy.linalg.logm")
