"""Where a formula that is right in general would differ from NumPy or SciPy."""

import numpy as np
import pytest
import scipy.linalg
from scipy import interpolate, sparse, stats

import derivant as dv

X = np.array([1.5, -2.0, 0.7, 3.0, 0.2, 4.0])
GAPPED = np.array([1.0, np.nan, 3.0, np.inf, 2.0, 5.0])
C = np.arange(6.0)


def clipped_scalar(x):
    y = np.array(x[0] * x[3])
    y[y > 1] = 1
    z = np.asarray(number := x[1] * 2)
    z[...] = 7
    return y + number + z


def written_through_a_reshape(make):
    def f(x):
        y = make(x.reshape(2, 3))
        y.T.reshape(-1)[1] = 5
        y.ravel()[2] = 6
        y.reshape(-1, order="F")[3] = 7
        return y

    return f


def old_sums(x):
    S = sparse.csr_matrix((x, ([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 0, 2])))
    return S.sum(1), S.mean(axis=0), S.sum(1) - x[:3], np.asarray(S.sum(0)).ravel(), S.sum(1).A1


LISTED = [
    clipped_scalar,
    written_through_a_reshape(lambda x: np.zeros_like(x.T)),
    lambda x: np.piecewise(x, [x > 1], [lambda t: t / t.sum(), lambda t: np.polyval([1, 2], t)]),
    lambda x: np.piecewise(x[0], [x[0] > 1, x[0] < 1], [np.sin, 2.0]),
    lambda x: scipy.linalg.norm(x * 1e200) / 1e200 + scipy.linalg.norm(x * 1e-200) * 1e200,
    lambda x: np.logspace(x[0], 2, 3, base=x[2:5]),
    lambda x: np.array(x, copy=np._CopyMode.IF_NEEDED),
    lambda x: stats.poisson.pmf(k=C, mu=x[0]) + stats.poisson(x[0]).logpmf(k=C),
    lambda x: stats.multivariate_normal.logpdf(x=x, mean=C, cov=x[0], allow_singular=False),
    lambda x: stats.multivariate_normal(mean=x, cov=2.0, seed=1).pdf(x=C),
    old_sums,
]


def parts(result):
    return result if isinstance(result, tuple) else (result,)


def test_on_every_back_end(backend):
    def f(x):
        return tuple(y for case in LISTED for y in parts(case(x)))

    for got, wanted in zip(dv.jit(f)(X), f(X), strict=True):
        np.testing.assert_allclose(got, np.asarray(wanted), 1e-12, strict=True)


MAKERS = """
2 * x.T; x.T + x.T; x.T + x.reshape(3, 2); np.copy(x.T); x.T.copy(); x.T.astype(np.float32)
np.array(x.T); np.ascontiguousarray(x.T); np.asfortranarray(x); np.ones_like(x.T, order="C")
np.full_like(x.T, 1); np.where(x.T > 0, x.T, 0); np.clip(x.T, 0, 1); np.concatenate([x.T, x.T])
np.sort(x.T); np.cumsum(x.T, 0); np.roll(x.T, 1, 0); np.pad(x.T, 1); np.diff(x.T, axis=0)
np.add(x, x, order="F"); x.astype(float, order="F"); np.eye(3, order="F") + 0 * x[0, 0]
np.stack([x, x]).T.sum(1); x.T * x[:, 0]; np.zeros_like(C.reshape(2, 3).T) + x[0, 0]
x[::-1].T * 1; np.exp(np.stack([x, x]).transpose(1, 2, 0)); x.T @ x; np.nan_to_num(x.T)
x[:, [2, 0]]; np.stack([x, x])[:, [1, 0]]; np.stack([x, x])[..., [2, 0]]
"""


@pytest.mark.parametrize("make", MAKERS.strip().replace("\n", ";").split(";"))
def test_memory_order_decides_what_a_write_reaches(default_backend, make):
    f = written_through_a_reshape(eval(f"lambda x: {make}"))
    np.testing.assert_allclose(dv.jit(f)(X), f(X))


@pytest.mark.filterwarnings("ignore")
def test_a_test_for_nan_sees_a_product_with_zero(backend):
    mostly_zero = np.eye(6)

    def f(x):
        y = (0.0 * x - C) ** 2
        return (
            np.nanmean(y),
            np.sum(np.isnan(y)),
            np.nansum(x * 0 + 1),
            np.nanmean(mostly_zero * x + C),
            np.sum(np.where(np.isfinite(y), 1, 0)),
        )

    np.testing.assert_allclose(dv.jit(f)(GAPPED)[:3], f(GAPPED)[:3])
    np.testing.assert_allclose(dv.jit(f)(GAPPED[:3].repeat(2)), f(GAPPED[:3].repeat(2)))


def test_a_known_zero_absorbs_elsewhere(default_backend):
    assert dv.jit(lambda x: np.sum(0.0 * x))(GAPPED) == 0
    assert dv.jacobian(lambda x: 0.0 * x * x[0] + x, sparse=True)(X).nnz == 6


def test_a_correlation_stays_within_one(backend):
    rows = np.random.default_rng(0).normal(size=(40, 1)) * X
    assert abs(dv.jit(np.corrcoef)(rows)).max() <= 1


def test_a_scaled_norm_keeps_its_derivatives(default_backend):
    np.testing.assert_allclose(dv.grad(scipy.linalg.norm)([3e200, 4e200]), [0.6, 0.8])
    H = dv.hessian(lambda x: scipy.linalg.norm(x) ** 2)(np.zeros(2))
    np.testing.assert_allclose(H, 2 * np.eye(2))


def test_interp1d_takes_both_fill_values(default_backend):
    table = interpolate.interp1d([0, 1, 2], [1, 3, 2], bounds_error=False, fill_value=(7, 8))
    np.testing.assert_allclose(dv.jit(lambda x: table(x))(X), table(X))


@pytest.mark.parametrize("duplicate", [lambda r: r.copy(), np.array])
def test_a_loop_of_copies_and_writes_stays_linear(duplicate):
    def f(x):
        r = np.zeros_like(x)
        for k in range(len(x)):
            r = duplicate(r)
            r[k] = x[k] ** 2
        return r

    x = np.linspace(1, 2, 1000)
    np.testing.assert_allclose(dv.jit(f)(x), x**2)


def test_check_finite_is_honoured(backend):
    checked = dv.jit(lambda x: scipy.linalg.norm(x))
    assert checked(X) == pytest.approx(scipy.linalg.norm(X))
    with pytest.raises(ValueError, match="infs or NaNs"):
        checked(GAPPED)
    assert np.isnan(dv.jit(lambda x: scipy.linalg.norm(x, check_finite=False))(GAPPED))


def test_the_largest_of_nothing_raises(backend):
    f = dv.jit(lambda x: x[x > 2].max())
    assert f(X) == 4
    with pytest.raises(ValueError, match="empty"):
        f(X / 4)


def shifted_into(x):
    y = x.copy()
    y[x > 1] = np.cumsum(x[x > 1])
    return y


@pytest.mark.parametrize(
    "f",
    [
        shifted_into,
        lambda x: x * len(x[x > 1]) + x[x > 1][0] + sum(t * t for t in x[x < 1]),
        lambda x: np.concatenate([x[x > 1], np.diff(x[x < 1])]),
        lambda x: np.sort(x[x > 1][:2] + x[x < 1][:2]) + x[np.nonzero(x > 1)[0][-1] - 1],
    ],
)
def test_other_uses_of_a_selection_follow_the_mask_at_hand(default_backend, f):
    compiled, slope = dv.jit(f), dv.jacobian(f)
    for x in (X, X[::-1] - 1.1, X):
        np.testing.assert_allclose(compiled(x), f(x))
        np.testing.assert_allclose(
            slope(x) @ C, (f(x + 1e-6 * C) - f(x - 1e-6 * C)) / 2e-6, 1e-6, 1e-6
        )


def test_a_test_for_nan_does_not_repeat_a_product(native_backend):
    import scipy.special

    X, W = np.maximum(np.sin(np.arange(6000)).reshape(200, 30) + 0.9, 0), np.ones((30, 20))

    def work(f):
        return sum(x.operations for x in dv.jit(f).program(W).kernels)

    plain = work(lambda W: X @ W)
    assert work(lambda W: np.where(np.isnan(X @ W), 0, X @ W)) < 1.3 * plain
    assert work(lambda W: scipy.special.logsumexp(X @ W, 1)) < 1.7 * plain
