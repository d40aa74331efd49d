"""Factorisations, special functions, distributions, filters and splines, against SciPy."""

import mpmath
import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.spatial.distance
import scipy.special
import scipy.stats
from differences import check_case, split_cases
from scipy.spatial.transform import Rotation

import derivant as dv

KNOTS = np.array([0.0, 0.5, 1.2, 2.0])
AXIS = np.linspace(0, 2, 6)
HEIGHTS = np.sin(np.add.outer(AXIS, AXIS**2))
NAMES = {
    "K": KNOTS,
    "G": (AXIS, AXIS),
    "HEIGHTS": HEIGHTS,
    "SURFACE": scipy.interpolate.RectBivariateSpline(AXIS, AXIS, HEIGHTS, ky=2),
    "GRID": scipy.interpolate.RegularGridInterpolator((AXIS, AXIS[::-1]), HEIGHTS),
    "CURVE": scipy.interpolate.UnivariateSpline(AXIS, AXIS**4, s=0, ext=3),
    "TCK": scipy.interpolate.splrep(AXIS, AXIS**4),
    "TURN": Rotation.from_rotvec([0.3, -1, 0.5]),
    "Rotation": Rotation,
    "si": scipy.interpolate,
    "flat": lambda parts: np.concatenate([np.ravel(x) for x in parts]),
}

LINEAR_ALGEBRA = """
flat(np.linalg.svd(A[:, :3], False)); flat(scipy.linalg.svd(W)); flat(np.linalg.svd(W[:2], False))
np.linalg.svd(A[:2])[2][:2]; flat(np.linalg.qr(A[:, :3])); flat(scipy.linalg.qr(W[:3]))
flat(np.linalg.eig(A)) ** 2; flat(scipy.linalg.eig(W))
np.linalg.eigvals(S) + scipy.linalg.eigvals(S)
flat(np.linalg.eigh(H)); flat(np.linalg.eigh(W, "U")); scipy.linalg.eigvalsh(H, S)
scipy.linalg.eigh(A, S, subset_by_index=[1, 2])[1] ** 2; np.linalg.cond(A) + np.linalg.cond(W, 1)
np.linalg.solve(W, z); np.linalg.solve(A, W); np.linalg.inv(W); np.linalg.det(W)
np.linalg.pinv(W[:2])
np.linalg.det(W[1:, 1:]); flat(np.linalg.slogdet(W)); scipy.linalg.expm(W / 4); np.linalg.norm(W, 2)
scipy.linalg.cho_solve(scipy.linalg.cho_factor(W @ W.conj().T + S), z); scipy.linalg.norm(z)
scipy.linalg.sqrtm(S); scipy.linalg.sqrtm(W[1:, 1:]); scipy.linalg.logm(S[1:, 1:])
scipy.linalg.solve_sylvester(W, 9j * S[:2, :2], W[:, :2])
scipy.linalg.solve_continuous_lyapunov(A, S)
scipy.linalg.solve_discrete_lyapunov(A / 9, S); scipy.linalg.toeplitz(z)
scipy.linalg.solve_continuous_are(A, A[:, :2] ** 2, S, S[:2, :2])
scipy.linalg.solve_discrete_are(A / 3, A[:, :2] ** 2, S, S[:2, :2])
scipy.spatial.distance.squareform(scipy.spatial.distance.squareform(A.ravel()[:6]))
"""
SPECIAL = """
scipy.special.jv(x[0], 4 * x); scipy.special.yv(x[1], z); scipy.special.iv(x[0], x)
scipy.special.kv(x[0], x); scipy.special.ive(x[0], x) + scipy.special.kve(1.5, x); np.i0(x)
scipy.special.hankel1(0, x + 0j) * scipy.special.hankel2(1, z); scipy.special.hankel1(1, x)
scipy.special.yn(2, x) + scipy.special.kn(2, x) + scipy.special.j0(x) + scipy.special.j1(x)
scipy.special.y0(x) + scipy.special.y1(x) + scipy.special.i0(x) + scipy.special.i1(x)
scipy.special.i0e(x) + scipy.special.i1e(-x) + scipy.special.k0(x) + scipy.special.k1(x)
scipy.special.k0e(x) + scipy.special.k1e(x) + scipy.special.spherical_jn(2, x, True)
scipy.special.spherical_yn(0, x) + scipy.special.spherical_in(1, x)
scipy.special.spherical_kn(1, x)
scipy.special.gammainc(x, 2 * x[0]) - scipy.special.gammaincc(3 * x, x[1])
scipy.special.chdtr(3, x) * scipy.special.chdtrc(4, x) + scipy.special.fdtr(2, 5, x)
scipy.special.fdtrc(3, 4, x) * scipy.stats.pearsonr(x, x**2).statistic + scipy.stats.variation(x)
scipy.ndimage.convolve1d(A, x[:2], 0) + scipy.ndimage.correlate1d(A, x[:2], mode="nearest")
scipy.signal.savgol_filter(A.ravel(), 5, 2) * scipy.ndimage.convolve1d(A.ravel(), x, mode="wrap")
scipy.linalg.lstsq(A[:, :2], A[0] ** 2)[0] * scipy.linalg.lstsq(A[:, :2], A[0] ** 2)[1]
scipy.special.gammaincinv(x, x[0]) + scipy.special.gammainccinv(x, x[2])
scipy.special.betainc(x, x[1], x[0]) - scipy.special.betaincc(2, x, x[2])
scipy.special.betaincinv(x, x[1], x[0]) + scipy.special.betainccinv(2, x, x[2])
scipy.special.hyp2f1(x[0], x[1], x[3], -x); scipy.special.hyp1f1(x[0], x[1], x)
scipy.special.hyp0f1(x[0], x) + scipy.special.ellipk(x / 3) + scipy.special.ellipe(x - 1.3)
scipy.special.ellipkm1(x) + scipy.special.ellipkinc(x, x[2]) + scipy.special.ellipeinc(x, x[0])
scipy.special.exp1(z) + scipy.special.expi(x) + scipy.special.expn(2, x) + scipy.special.dawsn(x)
scipy.special.erfi(x) + scipy.special.wrightomega(x) + scipy.special.spence(x)
scipy.special.wofz(z)
scipy.special.lambertw(x) + scipy.special.lambertw(z, -1)
scipy.special.voigt_profile(x, x[0], x[2])
scipy.special.erf(z) + scipy.special.gamma(z) + scipy.special.loggamma(z) + scipy.special.erfcx(z)
scipy.stats.gamma.cdf(x, x[1], scale=x[0]); scipy.stats.t.ppf(x / 2, 4 * x[0], loc=x[1])
scipy.stats.genextreme.logpdf(x, x[2] - 0.3, 1); scipy.stats.skewnorm(x[0], scale=2).logsf(x)
scipy.stats.poisson.cdf([0, 1, 2, 5], x) + scipy.stats.geom.pmf(2, x / 2)
scipy.stats.beta.isf(x / 2, 2, x)
scipy.stats.norm.ppf(x / 2) + scipy.stats.lognorm.cdf(x, x[0]) + scipy.stats.weibull_min.sf(x, x[1])
scipy.stats.rice(1.5).pdf(x) + scipy.stats.cauchy.cdf(x) + scipy.stats.logistic.ppf(x / 2)
"""
SIGNALS_AND_TABLES = """
flat([*scipy.special.sici(x), *scipy.special.fresnel(x), *scipy.special.airy(-x)])
scipy.special.owens_t(x, x[0]) + scipy.special.stdtr(4 * x, x[1]) + scipy.special.binom(x + 3, x[0])
scipy.special.kv(1, x[x > 1]).sum(); flat(np.linalg.lstsq(W[:, :2], x))
scipy.signal.hilbert(A, 5, 0); scipy.signal.correlate(z, z[:3], "same") + scipy.signal.hilbert(x)
scipy.signal.filtfilt([1, 0.5], [1, 0.2], A.ravel()); scipy.sparse.diags(1j * x) * z
si.RectBivariateSpline(K, K, A, ky=2).ev(x, 0.4) + si.InterpolatedUnivariateSpline(K, x**2)(x)
flat([si.interp1d(K, x, kind)([0, 0.25, 0.5, 1.9, 2]) for kind in ("nearest", "previous", "next")])
Rotation.from_matrix(Rotation.from_quat(A).as_matrix()).as_quat()
flat([Rotation.from_quat(A).as_euler(order) for order in ("xyz", "ZXZ", "YXZ", "yzy")])
scipy.stats.skew(A, 1, False) + scipy.stats.kurtosis(A, bias=False) + scipy.stats.zscore(x, ddof=1)
scipy.stats.gmean(x, weights=x) + scipy.stats.entropy(x) + scipy.stats.entropy(x, S[0] ** 2, 2)
scipy.spatial.distance.cdist(A, S, "correlation") + scipy.spatial.distance.cosine(x, A[0], x)
scipy.spatial.distance.pdist(A, "minkowski", p=3, w=x) + scipy.spatial.distance.euclidean(x, A[0])
scipy.spatial.distance.mahalanobis(x, A[0], S) + scipy.spatial.distance.seuclidean(x, A[0], x)
scipy.spatial.distance.cityblock(x, A[0]) + scipy.spatial.distance.chebyshev(x, A[0], K)
scipy.spatial.distance.minkowski(x, A[0], 1.5) + scipy.spatial.distance.sqeuclidean(x, A[0])
scipy.spatial.distance.correlation(x, A[0], x); np.polyfit(x, A, 2, w=x); np.roots(x)
scipy.linalg.circulant(z) + scipy.linalg.pinv(A); np.where((z < 1) | (z >= z[1]), x, 0)
scipy.ndimage.gaussian_filter(A, (0.6, 1), (1, 0))
scipy.ndimage.gaussian_filter1d(x, 2, mode="wrap")
np.require(A.T, float, "CW") + np.clip(A, x, 2 * x, casting="no")
x * np.shares_memory(x[::2], x[1::2]) + x**2 * np.may_share_memory(x[::2], x[1::2])
scipy.signal.lfilter(x[:2], [2, x[2], 0.1], A); flat(scipy.signal.lfilter(x, x[1:3], A, 0, A[:3]))
scipy.signal.sosfilt([[x[0], 1, 2, 1, x[2], 0.1]], x); flat(scipy.signal.freqz(x, x[1:], 5))
scipy.signal.freqs(x[:2], x, K)[1]; scipy.signal.freqz_sos([[x[0], 1, 2, 1, x[2], 0.1]], x, fs=8)[1]
scipy.signal.sosfreqz([[x[0], 1, 2, 1, x[2], 0.1]], 4, True)[1]
si.CubicSpline(K, x**2)(x); si.CubicSpline(np.cumsum(x), A, 1, ("natural", (2, x)))(2 * x, 1)
si.CubicSpline(K, np.r_[x[:3], x[0]], bc_type="periodic")(2 * x); si.CubicSpline(K[:3], z[:3])(K)
si.PchipInterpolator(K, A).integrate(0.1, x[1]); si.CubicHermiteSpline(K, x, x**2).derivative()(x)
scipy.interpolate.make_interp_spline(K, A, 2)(x); si.interp1d(K[::-1], A, "cubic")(x)
si.interp1d(np.cumsum(x), x**2, bounds_error=False, fill_value=(1, x[0]))(3 * x[::-1] - 1)
SURFACE(x[:2], x[2:], 1) + SURFACE.ev(x[:2], 2 * x[2:]); GRID((x, x[0])); CURVE(2 * x)
scipy.interpolate.splev(x, TCK, 1); scipy.interpolate.interpn((K, K), A, x.reshape(2, 2))
si.RegularGridInterpolator((K, K), A, "nearest", False, 3.0)(np.c_[x, 2 * x])
Rotation.from_rotvec(A[:, :3] / 2).apply(x[:3]); Rotation.from_quat(x).inv().as_matrix()
TURN.apply(A[:, 1:])
(TURN * Rotation.from_euler("zyx", x[:3]) * Rotation.from_euler("XZ", x[2:], True)).as_rotvec()
Rotation.from_mrp(x[:3]).as_quat(True, scalar_first=True); Rotation.from_rotvec(x[:3]).magnitude()
"""


@pytest.mark.parametrize("case", split_cases(LINEAR_ALGEBRA + SPECIAL[1:] + SIGNALS_AND_TABLES[1:]))
def test_value_and_two_derivatives(case):
    check_case(case, **NAMES)


def test_host_routines_under_vmap_on_every_back_end(backend):
    def f(x):
        A = np.outer(x, x[::-1]) + np.diag(x)
        filtered = scipy.signal.lfilter([1], [1, x[0] / 4], scipy.special.jv(0.5, x))
        return np.sum(filtered * scipy.linalg.sqrtm(A)[0] * np.linalg.qr(A).R[0])

    rows, along = np.array([[0.7, 1.3, 0.4], [1.1, 0.2, 0.9]]), np.array([1, -2, 0.5])
    slopes = [(f(x + 1e-6 * along) - f(x - 1e-6 * along)) / 2e-6 for x in rows]
    np.testing.assert_allclose(dv.vmap(dv.grad(f))(rows) @ along, slopes, 1e-6)


@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (
            scipy.special.gammainc,
            lambda a, x: mpmath.gammainc(a, 0, x, regularized=True),
            [(0.01, 0.5), (3, 40), (30, 1e-3), (2000, 2030)],
        ),
        (scipy.special.kv, mpmath.besselk, [(0.5, 1e-4), (2, 50), (20.5, 3)]),
        (scipy.special.jv, mpmath.besselj, [(0, 1.0), (3, 200)]),
    ],
)
def test_slopes_by_a_shape_keep_their_digits(default_backend, ours, exact, points):
    a, x = np.array(points, float).T
    first = dv.vmap(dv.grad(lambda a, x: ours(a, x)))(a, x)
    second = dv.vmap(dv.hessian(lambda a, x: ours(a, x)))(a, x)
    with mpmath.workdps(40):
        wanted = [[float(mpmath.diff(exact, p, (n, 0))) for p in points] for n in (1, 2)]
    np.testing.assert_allclose(first, wanted[0], 1e-9)
    np.testing.assert_allclose(second, wanted[1], 1e-7)


def test_slopes_at_the_origin(default_backend):
    def f(x):
        sp = scipy.special
        return np.array([sp.j1(x), sp.ellipk(x), sp.lambertw(x).real, sp.gammainc(1, x), sp.i0(x)])

    np.testing.assert_allclose(dv.jacobian(f)(0.0), [0.5, np.pi / 8, 1, 1, 0], atol=1e-15)
    J = dv.jacobian(lambda r: Rotation.from_rotvec(r).apply([1, 2, 3]))(np.zeros(3))
    np.testing.assert_allclose(J, [[0, 3, -2], [-3, 0, 1], [2, -1, 0]])


def test_an_elementwise_routine_keeps_a_jacobian_diagonal(default_backend):
    assert dv.jacobian(lambda x: scipy.special.kv(0.3, x), sparse=True)(1 + AXIS).nnz == 6


def test_a_table_raises_outside_its_range_if_asked(backend):
    table = scipy.interpolate.interp1d(KNOTS, KNOTS**2)
    f = dv.jit(lambda x: table(x))
    np.testing.assert_allclose(f(AXIS), table(AXIS))
    with pytest.raises(ValueError, match="range"):
        f(AXIS + 0.1)


def test_a_root_that_is_complex_is_not_cut_to_real(default_backend):
    with pytest.raises(dv.DerivantError, match="complex"):
        dv.jit(scipy.linalg.sqrtm)(np.diag([1.0, -1]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("order", "tilt"), [("zxz", 0), ("ZYZ", 180), ("xyz", 90), ("ZYX", -90)])
def test_euler_angles_in_gimbal_lock(order, tilt):
    def f(x):
        return Rotation.from_euler(order, x, True).as_euler(order, True)

    x = np.array([20.0, tilt, 50])
    np.testing.assert_allclose(dv.jit(f, backend="numpy")(x), f(x), atol=1e-9)
