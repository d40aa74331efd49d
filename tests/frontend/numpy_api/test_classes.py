"""Objects of NumPy, SciPy and pandas that a traced function hands tensors to."""

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate, sparse, stats

import derivant as dv

X = np.array([0.3, 1.2, -0.7, 2.1, 4.6, 0.9])
M = np.arange(36.0).reshape(6, 6) % 5
FRAME, S, OLD_S = pd.DataFrame(M), sparse.csr_array(M), sparse.csc_matrix(M)
ROWS, COLUMNS = np.array([0, 1, 1, 2, 2, 2]), np.array([0, 1, 1, 3, 0, 1])
KNOTS, HEIGHTS = np.arange(5.0), np.array([1.0, 0, 4, 2, 1])
CUBIC = interpolate.CubicSpline(KNOTS, M[:5, :2])
LINEAR = interpolate.interp1d(KNOTS, HEIGHTS, fill_value="extrapolate")
PRIOR, JOINT = stats.norm(1, scale=2), stats.multivariate_normal(M[0], M @ M.T + np.eye(6))
SERIES = np.polynomial.Polynomial([1, 2, 3], domain=[0, 4])


def assembled(x):
    A = sparse.lil_matrix((6, 6))
    for k in range(5):
        A[k, k + 1] = x[k]
        A[k, k] += 2
    return A.tocsr() * x


@pytest.mark.parametrize(
    "f",
    [
        assembled,
        lambda x: np.float64(x[0]) * np.double(x) * np.issubdtype(x.dtype, np.float64),
        lambda x: np.zeros(6, np.float64) + np.float64(x[0]) * isinstance(x[1], np.float64),
        lambda x: FRAME @ x + FRAME[[0, 1]].dot(x[:2]) + FRAME[2] @ x,
        lambda x: S.multiply(x[:, None]) @ x + OLD_S.multiply(x).tocsc() * x + S.nnz,
        lambda x: sparse.csr_array((x, (ROWS, COLUMNS)), shape=(4, 6)) @ x,
        lambda x: sparse.coo_matrix((x, (ROWS, COLUMNS))).tocsr() * x[:4],
        lambda x: sparse.csr_array((x, COLUMNS, [0, 1, 3, 6])).toarray(),
        lambda x: sparse.csc_array((x, COLUMNS, [0, 1, 3, 6])) @ x[:3] * sparse.csr_array(M).sum(),
        lambda x: CUBIC(x) + CUBIC(x, 1) + CUBIC(x[0]),
        lambda x: interpolate.CubicSpline(KNOTS, HEIGHTS, bc_type="periodic")(x),
        lambda x: interpolate.PchipInterpolator(KNOTS, HEIGHTS)(x),
        lambda x: interpolate.make_interp_spline(KNOTS, HEIGHTS)(x),
        lambda x: LINEAR(x),
        lambda x: interpolate.interp1d(KNOTS, HEIGHTS, "cubic", 0, True, False, (7, 8))(x),
        lambda x: PRIOR.logpdf(x) + PRIOR.cdf(x) + JOINT.logpdf(x) + PRIOR.mean(),
        lambda x: SERIES(x),
    ],
)
def test_value_and_derivative(default_backend, f):
    np.testing.assert_allclose(dv.jit(f)(X), f(X), 1e-12, 1e-12)
    along = np.linspace(1, 2, 6)
    slope = (f(X + 1e-6 * along) - f(X - 1e-6 * along)) / 2e-6
    np.testing.assert_allclose(dv.jacobian(f)(X) @ along, slope, 1e-6, 1e-6)


def test_an_extended_object_is_still_watched(default_backend):
    frame, matrix = pd.DataFrame(M.copy()), sparse.csr_array(M)
    f = dv.jit(lambda x: frame @ x + matrix.multiply(x) @ x)
    f(X)
    frame.iloc[0, 1], matrix.data[3] = 9.0, 7.0
    np.testing.assert_allclose(f(X), frame @ X + matrix.multiply(X) @ X)
