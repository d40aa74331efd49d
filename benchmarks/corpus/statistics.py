"""Statistics, machine learning and SciPy."""

# ruff: noqa: E501  (a case is one line)

import numpy as np
import statsmodels.api as sm
from scipy import integrate, interpolate, linalg, optimize, signal, special, stats
from scipy.spatial import distance, transform
from sklearn import metrics, preprocessing
from sklearn.gaussian_process import kernels
from sklearn.utils import extmath
from statsmodels.tsa import arima_process, stattools

random = np.random.default_rng(0)
X, Y = random.normal(size=(12, 3)), random.normal(size=12)
LABELS, COUNTS = (Y > 0).astype(float), random.poisson(2, 12)
LOGIT, PROBIT = sm.Logit(LABELS, X), sm.Probit(LABELS, X)
POISSON, NEGATIVE_BINOMIAL = sm.Poisson(COUNTS, X), sm.NegativeBinomial(COUNTS, X[:, :2])
GLM = sm.GLM(np.exp(Y), X, sm.families.Gamma(sm.families.links.Log()))
WEIGHTS = [0.3, -0.5, 0.8], [-2, 1.1, 0.1]
KNOTS = np.array([0, 1, 2.5, 3, 4])
HEIGHTS = [1, 2, 0.5, 3, 2.2], [0.1, 0.4, 1, 3, 7]

CASES = {
    "statsmodels.Logit": (lambda x: LOGIT.loglike(x), *WEIGHTS),
    "statsmodels.Probit": (lambda x: PROBIT.loglike(x), *WEIGHTS),
    "statsmodels.Poisson": (lambda x: POISSON.loglike(x), *WEIGHTS),
    "statsmodels.NegativeBinomial": (lambda x: NEGATIVE_BINOMIAL.loglikeobs(x), *WEIGHTS),
    "statsmodels.GLM": (lambda x: GLM.loglike(x, scale=1.0), *WEIGHTS),
    "statsmodels.OLS": (lambda x: sm.OLS(X @ x + Y**2, X).fit().params, *WEIGHTS),
    "statsmodels.HuberT": (lambda x: sm.robust.norms.HuberT().rho(x), *WEIGHTS),
    "statsmodels.TukeyBiweight": (lambda x: sm.robust.norms.TukeyBiweight(1.5).rho(x), *WEIGHTS),
    "statsmodels.acf": (lambda x: stattools.acf(X @ x, nlags=3), *WEIGHTS),
    "statsmodels.arma2ma": (lambda x: arima_process.arma2ma(np.r_[1, x[:2]], np.r_[1, x[2]], 6), *WEIGHTS),
    "statsmodels.durbin_watson": (lambda x: sm.stats.durbin_watson(Y - X @ x), *WEIGHTS),
    "statsmodels.mad": (lambda x: sm.robust.mad(Y - X @ x), *WEIGHTS),
    "sklearn.mean_squared_error": (lambda x: metrics.mean_squared_error(Y, X @ x), *WEIGHTS),
    "sklearn.log_loss": (lambda x: metrics.log_loss(LABELS, special.expit(X @ x)), *WEIGHTS),
    "sklearn.r2_score": (lambda x: metrics.r2_score(Y, X @ x), *WEIGHTS),
    "sklearn.mean_pinball_loss": (lambda x: metrics.mean_pinball_loss(Y, X @ x, alpha=0.8), *WEIGHTS),
    "sklearn.rbf_kernel": (lambda x: metrics.pairwise.rbf_kernel(x[None], X), *WEIGHTS),
    "sklearn.cosine_similarity": (lambda x: metrics.pairwise.cosine_similarity(x[None], X), *WEIGHTS),
    "sklearn.Matern": (lambda x: kernels.Matern(x**2, nu=1.5)(X[:4]), *WEIGHTS),
    "sklearn.softmax": (lambda x: extmath.softmax(X * x), *WEIGHTS),
    "sklearn.scale": (lambda x: preprocessing.scale(X @ x), *WEIGHTS),
    "scipy.stats.norm": (lambda x: stats.norm.logpdf(Y, x[0], x[1]), [0.3, 2], [-1, 0.5]),
    "scipy.stats.t": (lambda x: stats.t.logpdf(Y, *x), [4, 0.3, 2], [20, -1, 0.5]),
    "scipy.stats.gamma": (lambda x: stats.gamma.pdf(Y, x[0], scale=x[1]), [2.5, 2], [0.7, 0.5]),
    "scipy.stats.weibull_min": (lambda x: stats.weibull_min(x[0], scale=x[1]).cdf(Y), [2.5, 2], [0.7, 0.5]),
    "scipy.stats.multivariate_normal": (lambda x: stats.multivariate_normal.logpdf(X, x, np.diag(1 + x**2) + 0.3), *WEIGHTS),
    "scipy.stats.skew": (lambda x: stats.skew(X @ x), *WEIGHTS),
    "scipy.stats.entropy": (lambda x: stats.entropy(x), *HEIGHTS),
    "scipy.stats.boxcox": (lambda x: stats.boxcox(np.exp(Y), x[0]), [0.4], [-1.2]),
    "scipy.special.logsumexp": (lambda x: special.logsumexp(X * x, axis=1), *WEIGHTS),
    "scipy.optimize.rosen": (lambda x: optimize.rosen(x), *HEIGHTS),
    "scipy.optimize.brentq": (lambda x: optimize.brentq(lambda t: t**3 + x[0] * t - x[1], 0, 9), [1, 3], [0.2, 40]),
    "scipy.integrate.simpson": (lambda x: integrate.simpson(x**2, x=KNOTS), *HEIGHTS),
    "scipy.integrate.quad": (lambda x: integrate.quad(lambda t: np.exp(-x[0] * t * t), 0, x[1])[0], [1, 3], [0.2, 1]),
    "scipy.interpolate.CubicSpline": (lambda x: interpolate.CubicSpline(KNOTS, x)([0.4, 2.7]), *HEIGHTS),
    "scipy.interpolate.PchipInterpolator": (lambda x: interpolate.PchipInterpolator(KNOTS, x)([0.4, 2.7]), *HEIGHTS),
    "scipy.linalg.expm": (lambda x: linalg.expm(X[:3] * x), *WEIGHTS),
    "scipy.linalg.toeplitz": (lambda x: linalg.solve(linalg.toeplitz(x), KNOTS), *HEIGHTS),
    "scipy.signal.lfilter": (lambda x: signal.lfilter(x[:2], [1, x[2]], Y), *WEIGHTS),
    "scipy.spatial.mahalanobis": (lambda x: distance.mahalanobis(x, X[0], X.T @ X), *WEIGHTS),
    "scipy.spatial.Rotation": (lambda x: transform.Rotation.from_rotvec(x).apply(X[:2]), *WEIGHTS),
}  # fmt: skip
