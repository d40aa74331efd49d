"""Values and derivatives at the points where a plain formula fails."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.special as sp

import derivant as dv
from derivant.expressions import special
from derivant.expressions.formula import Formula
from derivant.tensor import as_tensor


def derivatives(f, x, order):
    """The first few derivatives of an elementwise function."""
    symbol = dv.variable("x", np.shape(x))
    found = [dv.jit(f)(symbol)]
    for _ in range(order):
        found.append(np.sum(found[-1]).delta(symbol))
    return dv.compile([symbol], found)(x)


def test_known_answers(backend):
    def f(zero, factors, singular, ties):
        return [
            dv.grad(np.prod)(factors),
            dv.hessian(np.prod)(factors * [1, 0, 1]),
            dv.jacobian(np.cumprod)(factors),
            dv.grad(np.linalg.det)(singular),
            dv.grad(np.sinc)(zero),
            dv.hessian(np.sinc)(zero),
            dv.grad(np.max)(ties),
            dv.grad(lambda x: np.polyval([4, 3, 2, 1], x))(zero),
            dv.grad(lambda x: sp.xlogy(x, 2.0))(zero),
            dv.grad(sp.logsumexp)(1000 * ties),
            dv.grad(lambda x: np.sum(np.sqrt(x[x > 0])))(2 * factors - 2),
        ]

    answers = [
        [6, 0, 0],
        [[0, 3, 0], [3, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [2, 0, 0], [6, 0, 0]],
        [[4, -2], [-2, 1]],
        0,
        -(np.pi**2) / 3,
        [0.5, 0.5, 0],
        2,
        np.log(2),
        [0.5, 0.5, 0],
        [0, 0.5 / np.sqrt(2), 0.25],
    ]
    arrays = map(np.array, [0.0, [0.0, 2, 3], [[1.0, 2], [2, 4]], [1.0, 1, 0]])
    for got, expected in zip(dv.jit(f)(*arrays), answers, strict=True):
        np.testing.assert_allclose(got, expected, 1e-14, 1e-300)


@pytest.mark.parametrize("normalize", [False, True])
def test_sigmoid_cross_entropy(backend, normalize):
    x = np.array([0, 0, 2, -3, 800, -800, np.nan, np.inf])
    z = np.array([1, 0, 0, 1, 0, 0, -100, -100])
    count = 6 if normalize else 1
    loss = np.where(z >= 0, np.maximum(x, 0) - x * z, 0)
    loss = (loss + np.where(z >= 0, np.log1p(np.exp(-abs(x))), 0)) / count

    def f(x, z):
        return np.sum(dv.sigmoid_cross_entropy(x, z, normalize=normalize))

    value, slope = dv.value_and_grad(f)(x, z)
    np.testing.assert_allclose(dv.sigmoid_cross_entropy(x, z, normalize=normalize), loss)
    np.testing.assert_allclose(value, loss.sum())
    np.testing.assert_allclose(slope, np.where(z >= 0, sp.expit(x) - z, 0) / count)


def test_cross_entropy_keeps_float32_and_survives_ignoring_everything(default_backend):
    loss = dv.jit(lambda x, z: dv.sigmoid_cross_entropy(x, z, 7, True))(np.ones(2, "f"), [7, 7])
    assert loss.dtype == np.float32 and not loss.any()


@pytest.mark.parametrize(
    ("f", "exact", "points"),
    [
        (np.sinc, mpmath.sincpi, [0, 1e-9, 1e-3, 0.318, 0.319, -2.5]),
        (sp.exprel, lambda x: mpmath.hyp1f1(1, 2, x), [0, 1e-9, 0.49, 0.51, -30]),
        (sp.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-9, -1.1, -0.9, 0, 8]),
        (sp.logit, lambda p: mpmath.log(p / (1 - p)), [0.01, 0.5, 0.5 + 1e-9, 0.71]),
        (sp.gammaln, mpmath.loggamma, [0.01, 1, 7.5, 1e4]),
        (lambda x: sp.betaln(x, 1e9), lambda x: mpmath.log(mpmath.beta(x, 1e9)), [0.5, 20]),
        (
            lambda k: sp.boxcox(3.0, k),
            lambda k: mpmath.log(3) * mpmath.hyp1f1(1, 2, k * mpmath.log(3)),
            [0, 2],
        ),
    ],
)
def test_four_derivatives_against_mpmath(default_backend, f, exact, points):
    with mpmath.workdps(40):
        expected = [[float(d) for d in mpmath.diffs(exact, mpmath.mpf(x), 4)] for x in points]
    got = derivatives(f, np.array(points, float), 4)
    np.testing.assert_allclose(np.transpose(got), expected, 1e-7, 1e-13)


@pytest.mark.parametrize(
    ("function", "points"),
    [
        (special.erfcx, np.linspace(-20, 40, 601)),
        (special.erfinv, np.r_[np.linspace(-1, 1, 401), 1e-300, 1 - 1e-16]),
        (special.ndtri, np.r_[np.linspace(0, 1, 401), np.logspace(-300, -3, 100)]),
        *[
            (special.polygamma(n), np.r_[np.arange(-9.03, 30, 0.1), 1e-8, 1e9])
            for n in (0, 1, 2, 8)
        ],
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_approximations_for_kernels(function, points):
    expanded = dv.Tensor(function.expand(Formula(as_tensor(points).node)).expression)
    np.testing.assert_allclose(
        np.asarray(expanded), function.numpy(points), 1e-12, 1e-14 * (points.min() == -9.03)
    )


@pytest.mark.parametrize(("n", "rank"), [(3, 0), (3, 1), (3, 2), (4, 2), (4, 3), (5, 3), (5, 5)])
def test_determinant_at_any_rank(default_backend, n, rank):
    rng = np.random.default_rng(n)
    A = (rng.integers(-3, 4, (n, rank)) @ rng.integers(-3, 4, (rank, n))).astype(float)
    units = np.eye(n * n).reshape(-1, n, n)
    # It is linear in each entry, so differences of any size are exact.
    det = np.linalg.det
    slopes = det(A + units) - det(A)
    mixed = det(A + units + units[:, None]) - slopes - slopes[:, None] - det(A)
    np.testing.assert_allclose(dv.grad(det)(A).ravel(), slopes, atol=1e-8)
    np.testing.assert_allclose(dv.hessian(det)(A).reshape(mixed.shape), mixed, atol=1e-8)


def test_a_small_determinant_is_as_accurate_as_lapack(default_backend):
    corners = np.c_[np.ones(3), 1e7 + np.array([[0.1, 0.2], [1.3, 0.1], [0.4, 1.7]])]
    stack = corners[list(itertools.permutations(range(3)))]
    np.testing.assert_allclose(dv.jit(np.linalg.det)(stack), np.linalg.det(stack), 1e-8)


def test_routines_run_under_vmap(backend):
    def f(A, x):
        z = np.zeros(4)
        z[np.argsort(x) // 2] = x
        solved = np.linalg.solve(A, np.cumsum(np.tile(x, 3))[-4:])
        return np.interp(x, np.arange(4.0) - 1.5, solved) + z + np.linalg.slogdet(A)[1]

    rng = np.random.default_rng(0)
    A, x = rng.normal(size=(3, 4, 4)), rng.normal(size=(3, 4))
    np.testing.assert_allclose(dv.vmap(f)(A, x), list(map(f, A, x)))


def test_a_norm_has_slope_zero_at_zero(backend):
    def slopes(x, points):
        distances = lambda p: np.sum(np.sqrt(np.sum((p[:, None] - p) ** 2, -1)))  # noqa: E731
        norms = [np.linalg.norm, np.std, lambda x: np.linalg.norm(x, 3), lambda x: (x @ x) ** 0.5]
        return np.stack([dv.grad(f)(x) for f in norms]), dv.grad(distances)(points)

    at_zero, between = dv.jit(slopes)(np.zeros(40), [[0.0, 0.0], [3.0, 4.0]])
    assert not at_zero.any()
    np.testing.assert_allclose(between, [[-1.2, -1.6], [1.2, 1.6]])


@pytest.mark.parametrize(
    ("f", "curvature"),
    [
        (lambda r: np.exp(-((r / 2) ** 2)), -0.5),
        (lambda r: 0.5 * r * r, 1),
        (lambda r: r[None][0] ** 2 + r**3, 2),
        (np.cos, -1),
    ],
)
def test_curvature_through_a_norm_at_zero(default_backend, f, curvature):
    H = dv.hessian(lambda x: f(np.linalg.norm(x)))(np.zeros(2))
    np.testing.assert_allclose(H, curvature * np.eye(2))


def test_cross_entropy_by_hand_is_smooth_at_zero(backend):
    x = np.tile([0.0, -0.0, 2.0, -40.0, 800.0], 8)
    found = derivatives(lambda x: np.maximum(x, 0) - x + np.log1p(np.exp(-abs(x))), x, 2)
    np.testing.assert_allclose(found[0], np.logaddexp(0, -x))
    np.testing.assert_allclose(found[1], -sp.expit(-x))
    np.testing.assert_allclose(found[2], sp.expit(x) * sp.expit(-x))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 5 / (2 + 3 * np.exp(x)),
        lambda x: 1 / (1 + np.exp(x)) ** 2,
        lambda x: (1 + 10**x) ** -2,
        lambda x: x / np.expm1(x) + 1 / np.cosh(x),
    ],
)
def test_an_overflowing_divisor_leaves_slope_zero(default_backend, f):
    assert not np.any(derivatives(f, 1000.0, 2))


def test_entries_beyond_a_running_sum_do_not_leak(default_backend):
    x = np.repeat([4.0, -3.0], 20)
    for f in [
        lambda x: np.cumsum(np.sqrt(x))[19],
        lambda x: np.sum(np.where(np.diff(x, append=0) < 0, np.cumsum(np.sqrt(x)), 0)),
    ]:
        assert dv.grad(f)(x).tolist() == [0.25] * 20 + [0] * 20


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gamma_over_its_whole_range(backend, dtype):
    edges = [0.0, -0.0, -1, -30, np.inf, -np.inf, np.nan, 172, 200, 1e4, 1e30, -200.5, -1e30]
    top = 171 if dtype is np.float64 else 33
    rng, tiny = np.random.default_rng(0), 10.0 ** np.arange(-30, 0)
    inside = np.r_[rng.uniform(1 - top, top, 300), rng.uniform(-3, 25, 300), tiny, -tiny]
    inside = inside.astype(dtype)
    found = dv.jit(lambda x: sp.gamma(x))(np.r_[np.arange(1, 24), inside, edges].astype(dtype))
    exact = 23 if dtype is np.float64 else 14
    assert found[:exact].tolist() == [math.factorial(k) for k in range(exact)]
    expected = [float(mpmath.gamma(x)) for x in inside.tolist()]
    np.testing.assert_allclose(found[23 : -len(edges)], expected, 12 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(found[-len(edges) :], sp.gamma(np.array(edges, dtype)))
