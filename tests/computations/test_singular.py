"""Derivatives at zeros, ties and infinities, where the whole function has one."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
from scipy import stats

import derivant as dv
from derivant.backends import settling

norm = np.linalg.norm
T = np.array([0.0, 1, 2])
A = np.eye(3) + np.ones((3, 3))
P = np.array([1.0, 2, 3])


def matern(d):
    r = np.sqrt(5) * d
    return (1 + r + r * r / 3) * np.exp(-r)


def huber(x):
    m = np.minimum(abs(x), 1)
    return 0.5 * m * m + (abs(x) - m)


def rotated(r, patch=lambda r, angle: np.nan_to_num(r / angle)):
    angle = norm(r)
    k = patch(r, angle)
    return P * np.cos(angle) + np.cross(k, P) * np.sin(angle) + k * (k @ P) * (1 - np.cos(angle))


def hidden_markov(means):
    """Left to right, so that the last state cannot be reached at first."""
    moves = np.array([[-0.5, -1, -np.inf], [-np.inf, -0.5, -1], [-np.inf, -np.inf, 0]])
    alpha = np.array([0, -np.inf, -np.inf])
    for y in [0.1, 0.4, 1.2, 2.1]:
        alpha = sp.logsumexp((alpha - (y - means) ** 2)[:, None] + moves, 0)
    return sp.logsumexp(alpha)


def binned(p):
    return np.sum(
        P * np.log(np.diff(stats.norm.cdf(np.array([-np.inf, 0, 1, np.inf]), p[0], p[1])))
    )


def kernel_matrix(scales):
    points = np.array([[0.0, 1], [1, 0.5], [0.3, 2], [0.3, 2]]) / scales
    return np.sum(matern(np.sqrt(np.sum((points[:, None] - points) ** 2, -1))))


def matrix_root(v):
    w, V = np.linalg.eigh(A + np.diag(v))
    return (V * np.sqrt(w)) @ V.T


def tank(p, scan=dv.scan):
    def step(h, _):
        h = h + 0.1 * (p[0] - p[1] * np.sqrt(h))
        return h, h

    return scan(step, 0.0, np.zeros(6))[1]


def plain_scan(step, carry, xs):
    return None, np.array([carry := step(carry, x)[0] for x in xs])


def slope(f, h=1e-3):
    """Central differences of the plain function, to about 1e-10."""

    def derivative(x):
        x = np.asarray(x, float)
        columns = [
            (8 * (f(x + e) - f(x - e)) - (f(x + 2 * e) - f(x - 2 * e))) / (12 * h)
            for e in h * np.eye(x.size).reshape(-1, *x.shape)
        ]
        return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)

    return derivative


def sparse(transform):
    return lambda f: lambda x: transform(f, sparse=True)(x).toarray()


g, J, H = dv.grad, dv.jacobian, dv.hessian
TURN = [[0, 3, -2], [-3, 0, 1], [2, -1, 0]]
# A transform, a function, a point, and the answer: None for differences of the plain function.
LISTED = {
    "cosine": (H, lambda x: np.cos(abs(x)), 0.0, -1),
    "matern": (H, lambda x: matern(abs(x)), 0.0, -5 / 3),
    "huber": (H, huber, 0.0, 1),
    "signed log": (g, lambda x: np.sign(x) * np.log1p(abs(x)), 0.0, 1),
    "hypot": (H, lambda p: math.hypot(p[0], p[1]), [0.0, 1], np.diag([1.0, 0])),
    "power": (lambda f: lambda x: H(f)(x, 2.0), lambda x, p: abs(x) ** p, 0.0, 2),
    "stretched": (J, lambda p: np.exp(-((T / p[0]) ** p[1])), [2, 0.5], None),
    "diffusion": (J, lambda p: p[0] * np.sqrt(p[1] * T), [2, 0.5], None),
    "hill": (sparse(J), lambda p: 1 / (1 + (p[0] / T) ** p[1]), [2, 0.7], None),
    "open end": (g, lambda s: stats.norm.cdf(np.inf, 0, s), 2.0, 0),
    "bins": (g, binned, [0.3, 1.2], None),
    "entropy": (g, lambda x: np.sum(sp.entr(sp.softmax(x))), [0.0, 1, -1000], None),
    "markov": (g, hidden_markov, [0.0, 1, 2], None),
    "poisson": (g, lambda r: stats.poisson.pmf(1, r), 0.0, 1),
    "chords": (
        g,
        lambda r: np.sum(np.sqrt(np.maximum(r[:, None] ** 2 - r**2, 0))),
        [5.0, 3],
        [1.25, -0.75],
    ),
    "kernel matrix": (H, kernel_matrix, [1.0, 2], None),
    "half angle": (H, lambda w: np.cos(norm(w) / 2), np.zeros(3), -np.eye(3) / 4),
    "rodrigues": (J, rotated, np.zeros(3), TURN),
    "eigenvalues": (
        H,
        lambda v: np.sum(np.linalg.eigvalsh(A + np.diag(v)) ** 2),
        np.zeros(3),
        2 * np.eye(3),
    ),
    "matrix root": (
        J,
        matrix_root,
        np.zeros(3),
        slope(lambda v: scipy.linalg.sqrtm(A + np.diag(v)))(np.zeros(3)),
    ),
    "solid": (H, lambda F: np.sum(np.linalg.eigvalsh(F.T @ F) ** 1.5), np.eye(3), None),
    "tank": (J, tank, [1, 0.5], slope(lambda p: tank(p, plain_scan))([1, 0.5])),
    "tank's curvature": (
        H,
        lambda p: tank(p)[-1],
        [1, 0.5],
        slope(slope(lambda p: tank(p, plain_scan)[-1]))([1, 0.5]),
    ),
    "log_ndtr": (H, sp.log_ndtr, -1e8, -1),
    "erfcx": (H, sp.erfcx, 1e4, 2 / math.sqrt(math.pi) * (1e-12 - 3e-20)),
    "tanh": (g, np.tanh, 20.0, 4 * math.exp(-40)),
}


def in_a_loop(f):
    return lambda x: dv.scan(lambda total, k: (total + k * f(x), None), 0.0, np.ones(3) / 3)[0]


def slope_in_a_loop(f):
    return dv.jit(in_a_loop(g(f)))


def under_vmap(transform):
    return lambda f: lambda x: dv.vmap(transform(f))(np.array([np.add(x, 0.5), x]))[1]


def polar(F):
    w, V = np.linalg.eigh(F.T @ F)
    return F @ (V / np.sqrt(w)) @ V.T


def safe_sinc(x):
    square = np.where(x @ x > 0, x @ x, 1)
    return np.where(x @ x > 0, np.sin(np.sqrt(square)) / np.sqrt(square), 1)


NEIGHBOURS = {
    "sinc": (H, lambda x: np.where(x == 0, 1, np.sin(x) / x), 0.0, -1 / 3),
    "safe sinc": (H, safe_sinc, np.zeros(2), -np.eye(2) / 3),
    "log mean": (g, lambda x: np.where(x == 2, 2, (x - 2) / np.log(x / 2)), 2.0, 0.5),
    "rounded constant": (
        H,
        lambda x: np.where(x == 0, 2 / np.sqrt(np.pi), sp.erf(x) / x),
        0.0,
        -4 / 3 / np.sqrt(np.pi),
    ),
    "guarded axis": (
        J,
        lambda r: rotated(r, lambda r, angle: r / np.where(angle > 0, angle, 1)),
        np.zeros(3),
        TURN,
    ),
    "two halves": (g, lambda x: (x > 0) * np.sin(x) + (x < 0) * x, 0.0, 1),
    "two branches": (g, lambda x: np.where(x > 0, x, np.where(x < 0, np.expm1(x), 0)), 0.0, 1),
    "modulus": (H, lambda x: np.cos(np.hypot(x[0], x[1])), np.zeros(2), -np.eye(2)),
    "two ways": (g, lambda x: np.where(x[0] > x[1], 1, -1) * abs(x[1] - x[0]), [1, 1], [1, -1]),
    "finite": (g, lambda x: np.where(np.isfinite(y := np.expm1(x) / x), y, 1), 0.0, 0.5),
    "hosted": (J, lambda p: sp.gammainc(0.5, T * p), 2.0, None),
    "cold": (H, lambda p: np.sum(p[0] * np.exp(-p[1] / T)), [0.5, 2], None),
    "steps": (
        g,
        lambda x: dv.fori_loop(0, 3, lambda _, y: np.maximum(y, 0), x) + np.minimum(x, 0),
        0.0,
        1,
    ),
    "nested": (g, lambda x: np.maximum(np.minimum(x, 0), 0), 0.0, 0),
    "copysign": (g, lambda x: np.copysign(np.log1p(abs(x)), x), 0.0, 1),
    "cube root": (g, lambda x: np.cbrt(x**3), 0.0, 1),
    "angle": (H, lambda x: np.arccos(np.cos(x)) ** 2, 0.0, 2),
    "range": (H, lambda x: (np.max(x) - np.min(x)) ** 2, [1.0, 1], [[2, -2], [-2, 2]]),
    "fourth order": (lambda f: H(H(f)), lambda x: np.cos(abs(x)), 0.0, 1),
    "underflow": (g, lambda x: np.log(np.exp(x) @ P[:2]), [-900.0, -900], [1 / 3, 2 / 3]),
    "beside a kink": (
        sparse(H),
        lambda x: np.maximum(x[0], 0) ** 2 + np.cos(abs(x[1])),
        [0.0, 0],
        np.diag([0.5, -1]),
    ),
    "sparse norms": (
        sparse(H),
        lambda x: np.sum(np.cos(norm(x.reshape(2, 2), axis=1))),
        np.zeros(4),
        -np.eye(4),
    ),
    "data": (sparse(H), lambda x: np.sum(np.sqrt(x * T)), [1, 1, 2], np.diag([0, -1, -0.5]) / 4),
    "markov's curvature": (H, hidden_markov, [0.0, 1, 2], None),
    "bins' curvature": (H, binned, [0.3, 1.2], None),
    "kink in a loop": (H, in_a_loop(lambda x: np.cos(abs(x))), 0.0, -1),
    "norm in a loop": (H, in_a_loop(lambda x: np.cos(norm(x))), np.zeros(2), -np.eye(2)),
    "slope in a loop": (slope_in_a_loop, lambda x: np.sign(x) * abs(x), 0.0, 1),
    "batch": (under_vmap(J), rotated, np.zeros(3), TURN),
    "product": (lambda f: lambda x: dv.hvp(f)(x, P), lambda x: np.cos(norm(x)), np.zeros(3), -P),
    "variables": (
        lambda f: dv.compile([x := dv.variable("x", ())], f(x).delta(x).delta(x)),
        lambda x: matern(abs(x)),
        0.0,
        -5 / 3,
    ),
    "singular values": (H, lambda F: np.sum(np.linalg.svdvals(F) ** 3), np.eye(2), None),
    "low rank": (
        H,
        lambda F: np.sum(np.linalg.svdvals(F) ** 2),
        np.ones((3, 2)),
        2 * np.eye(6).reshape(3, 2, 3, 2),
    ),
    "polar": (H, lambda F: polar(F)[0, 1], np.eye(2), None),
    "nearly repeated": (H, lambda F: polar(F)[0, 1], [[1 + 1e-6, 3e-7], [0, 1 + 2e-6]], None),
    "singular vectors": (J, lambda F: (y := np.linalg.svd(F)).U @ y.Vh, np.eye(2), None),
    "always repeated": (J, lambda s: matrix_root(s * np.ones(3)), 0.0, None),
}  # fmt: skip


def check(transform, f, x, answer, tolerance=1e-12):
    x = np.asarray(x, float)
    found = transform(f)(x)
    if answer is None:
        with np.errstate(all="ignore"):
            answer = slope(f)(x) if np.ndim(found) == np.ndim(f(x)) + x.ndim else slope(slope(f))(x)
    is_estimate = np.size(answer) > 1
    np.testing.assert_allclose(
        found, answer, max(tolerance, 1e-7 * is_estimate), 1e-7 * is_estimate
    )


@pytest.mark.parametrize("name", LISTED)
def test_listed_points(backend, name):
    check(*LISTED[name])


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_other_points(native_backend, name):
    check(*NEIGHBOURS[name], tolerance=1e-8)


@pytest.mark.parametrize("name", ["half angle", "rodrigues", "eigenvalues"])
def test_graphs_too_large_for_many_digits(default_backend, monkeypatch, name):
    monkeypatch.setattr(settling, "_MAX_PRECISE_COST", 0)
    transform, f, *rest = LISTED[name]
    check(transform, lambda x: f(x), *rest)


@pytest.mark.parametrize(
    ("transform", "f", "x", "answer"),
    [
        (g, abs, 0.0, 0),
        (H, abs, 0.0, 0),
        (g, norm, np.zeros(3), np.zeros(3)),
        (g, lambda x: np.clip(x, 0, 1), 1.0, 0.5),
        (g, lambda x: np.where(x > 0, x, 0), 0.0, 0),
        (g, lambda x: np.where(x > 0, np.sqrt(x), 0), 0.0, 0),
        (g, lambda x: np.where(x == 0, 0, 1 / x), 0.0, 0),
        (g, lambda x: np.sign(x) * np.exp(x), 0.0, 0),
        (g, lambda x: np.maximum(np.maximum(x[0], x[1]), x[2]), np.ones(3), [0.25, 0.25, 0.5]),
        (g, lambda x: np.max(abs(x)) ** 2, np.ones(3), np.full(3, 2 / 3)),
        (g, lambda x: np.nansum((x / P - [np.nan, 0, 0]) ** 2), P, [0, 1, 2 / 3]),
        (g, np.sqrt, 0.0, np.inf),
        (g, np.sqrt, -1.0, np.nan),
        (g, lambda x: abs(x) ** 0.3, 0.0, np.nan),
        (H, norm, np.zeros(2), np.full((2, 2), np.nan)),
    ],
)
def test_where_there_is_no_derivative(default_backend, transform, f, x, answer):
    np.testing.assert_allclose(transform(f)(x), answer)


def test_a_value_is_never_changed(native_backend):
    def f(x):
        return np.sum(np.log(x) * T)

    with np.errstate(all="ignore"):
        value, gradient = dv.value_and_grad(lambda x: f(x * T))(P)
    assert np.isnan(value)
    np.testing.assert_allclose(gradient, T / P)


def test_debug_nans_names_a_limit_that_was_not_found(default_backend, monkeypatch):
    monkeypatch.setattr(settling, "_MAX_PRECISE_COST", 0)

    def wavy(x):
        return np.where(x == 0, 0, x * x * np.sin(1 / x))

    with dv.debug_nans(), pytest.raises(dv.DerivantError, match=r"np\.where\(x == 0"):
        g(wavy)(0.0)


def test_decisions_see_the_limit(backend):
    def curvature(x):
        return H(lambda x: np.cos(abs(x)))(x)

    def climb(x):
        slope = g(lambda w: np.sum(rotated(w) * [1, 0, 0]) - 5 * w @ w)
        return dv.while_loop(lambda w: norm(slope(w)) > 1e-9, lambda w: w + 0.08 * slope(w), x)

    below, count = dv.jit(lambda x: (curvature(x) < -0.5, np.rint(curvature(x)).astype(int)))(0.0)
    assert below and count == -1
    assert dv.jit(lambda x: H(lambda x: np.maximum(x, 0) ** 2)(x) > 0)(0.0)
    if backend == "native":
        np.testing.assert_allclose(
            dv.jit(climb)(np.zeros(3)), dv.jit(climb)(np.full(3, 0.1)), 0, 1e-8
        )


def test_python_branches_at_a_singular_point(native_backend):
    def exponential(r):
        if (angle := norm(r)) == 0:
            return P
        return rotated(r, lambda r, _: r / angle)

    def named(x):
        return {True: 1.0, False: 2.0}[bool(H(lambda x: np.cos(abs(x)))(x) < -0.5)]

    np.testing.assert_allclose(J(exponential)(np.zeros(3)), TURN)
    assert dv.jit(named)(0.0) == 1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_ordinary_ties_need_no_slow_path(native_backend, monkeypatch):
    def potential(x):
        r = norm(x[:, None] - x, axis=-1)
        return np.sum(np.where(r > 0, 1 / r, 0))

    def network(w):
        return np.sum(np.maximum(np.maximum(A @ w, 0) @ A, 0) + abs(w) + np.clip(w + 1, -1, 1))

    monkeypatch.delattr(settling, "_Approach")
    np.testing.assert_allclose(g(potential)(A), slope(potential)(A), 1e-8)
    np.testing.assert_allclose(g(network)(np.zeros(3)), 4.5)
    robust = g(lambda x: np.sum(np.where(abs(x) < 1, x * x / 2, abs(x) - 0.5)))
    assert robust(np.array([-1.0, 0, 1])).tolist() == [-1, 0, 1]
    assert not settling.singular.is_marked(g(lambda w: np.sum(abs(w) + np.exp(w))).program(P).graph)


@pytest.mark.parametrize("place", [0, 40_000, 70_000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_singular_entry_of_a_large_result(native_backend, place, dtype):
    times = np.ones(70_001, dtype)
    times[place] = 0
    slopes = g(lambda rates, t: np.sum(np.sqrt(rates * t)))(np.ones_like(times), times)
    np.testing.assert_allclose(slopes, times / 2, 1e-6)


def test_a_stopped_test_is_no_patch(native_backend):
    assert g(lambda x: np.where(dv.stop_gradient(x) == 0, 5, x))(0.0) == 0


def test_extrapolation_is_not_misled(default_backend, monkeypatch):
    monkeypatch.setattr(settling, "_MAX_PRECISE_COST", 0)
    narrow = H(lambda x: np.maximum(np.cos(np.minimum(1000 * norm(x), 2)), 0))(np.zeros(2))
    assert not (abs(narrow + 1e6 * np.eye(2)) > 1).any()
    # A turn by the off-diagonal entry over the gap, which is small but no rounding error.
    turn = g(lambda t: np.linalg.eigh(np.diag([1, 1 + 2.0**-30]) + t * (1 - np.eye(2)))[1][1, 0])
    assert abs(turn(0.0)) == pytest.approx(2.0**30)


_slope_of_sinc = dv.grad(lambda x: np.sum(np.where(x == 0, 1, np.sin(x) / x)))


@pytest.mark.parametrize("place", [0, 1, 50_000, 100_001, 100_002])
def test_a_large_result_is_settled_wherever_its_singular_point_lies(place, native_backend):
    x = np.linspace(1, 2, 100_003)
    x[place] = 0
    gradient = _slope_of_sinc(x)
    assert _slope_of_sinc.program(x).executable.module.sentinels
    assert gradient[place] == 0 and np.isfinite(gradient).all()
