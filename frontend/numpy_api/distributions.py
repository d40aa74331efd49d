"""The distributions of `scipy.stats`.

Any law works by one route: SciPy computes a method on the host, the density is the slope of the
distribution function, and other slopes are differenced. The formulas below replace that for the
common laws, with exact derivatives and fused kernels.
"""

import functools
import math
import sys
from collections.abc import Callable, Hashable
from typing import Any

lazy import scipy.special as sp

from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api.host_functions import HostFunction, constant, off_zero
from derivant.numpy_api.objects import StandIn
from derivant.numpy_api.registry import is_known, np, real_function, run_in_numpy, unsupported
from derivant.numpy_api.selection import over_selection
from derivant.tensor import Tensor, as_tensor

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_CUMULATIVE = ("cdf", "sf", "logcdf", "logsf")
_QUANTILES = ("ppf", "isf")

Method = Callable[..., Tensor]


def stand_in_for(value: Any) -> StandIn | None:
    module = type(value).__module__
    if not (module.startswith(("numpy.lib.", "scipy.stats.")) and isinstance(value, Hashable)):
        return None
    return IMPLEMENTATIONS.get(value) or family_of(value)  # type: ignore[return-value]


def family_of(law: Any) -> Distribution | None:
    """The stand-in of one of SciPy's own laws of one variable. A frozen one holds a copy."""
    if (stats := sys.modules.get("scipy.stats")) is None:
        return None
    if not isinstance(law, (stats.rv_continuous, stats.rv_discrete)):
        return None
    is_scipys = type(getattr(stats, str(law.name), None)) is type(law)
    return (_FAMILIES.get(law.name) or Distribution(law.name)) if is_scipys else None


def _in_scipy(name: str, method: str, *values: Any) -> Any:
    return getattr(real_function(name), method)(*values)


class _Frozen:
    """A distribution with traced parameters."""

    def __init__(self, family: Any, *arguments: Any, **options: Any) -> None:
        self._family, self._arguments, self._options = family, arguments, options

    def __getattr__(self, method: str) -> Any:
        if method not in self._family.methods:
            raise unsupported(f"{self._family._name}.{method} with traced parameters")

        def call(*point: Any, **named: Any) -> Any:
            return getattr(self._family, method)(
                *point, *named.values(), *self._arguments, **self._options
            )

        return call


def _frozen(family: StandIn, arguments: tuple, options: dict, real: Any = None) -> Any:
    """The distribution with its parameters frozen."""
    frozen = _Frozen(family, *arguments, **options)
    if not is_known((arguments, options)):
        return frozen
    real = real or run_in_numpy(real_function(family._name), arguments, options)
    vars(real).update({method: getattr(frozen, method) for method in family.methods})
    return real


_FAMILIES: dict[str, Distribution] = {}


class Distribution(StandIn):
    """`log_density` and the `formulas` take the standardised value, then the shape parameters.

    `allowed` says which shape parameters are valid; without it, positive ones are.
    """

    def __init__(
        self,
        name: str,
        log_density: Method | None = None,
        support: Method | None = None,
        allowed: Method | None = None,
        **formulas: Method,
    ) -> None:
        self._name, _FAMILIES[name] = f"scipy.stats.{name}", self
        self._support, self._allowed = support, allowed
        self.formulas = formulas | ({"density": log_density} if log_density else {})
        if self.formulas:
            super().__init__(self._name)

    @property
    def _is_discrete(self) -> bool:
        return hasattr(real_function(self._name), "pmf")

    @property
    def methods(self) -> list[str]:
        density = "pmf" if self._is_discrete else "pdf"
        return [density, f"log{density}", *_CUMULATIVE, *_QUANTILES]

    def __getattr__(self, attribute: str) -> Any:
        if attribute in self.methods:
            return functools.partial(self._call, attribute)
        return super().__getattr__(attribute)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return _frozen(self, arguments, options)

    def _call(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        if not arguments:
            point = "q" if method in _QUANTILES else "k" if self._is_discrete else "x"
            arguments = (options.pop(point),)
        return over_selection(functools.partial(self._evaluate, method), 0, arguments, options)

    def _evaluate(self, method: str, x: Any, /, *arguments: Any, **options: Any) -> Any:
        real = real_function(self._name)
        if is_known((x, arguments, options)):
            return run_in_numpy(getattr(real, method), (x, *arguments), options)
        names = [*(real.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, arguments)) | options
        is_scaled = self._is_discrete and ("scale" in options or len(arguments) == len(names))
        is_twice = options.keys() & names[: len(arguments)]
        if given.keys() != set(names) or len(arguments) > len(names) or is_scaled or is_twice:
            raise TypeError(f"{self._name}.{method} takes a value, then {', '.join(names)}")
        x, *shapes, loc, scale = (as_tensor(v).astype(float) for v in [x, *map(given.get, names)])
        if method in _QUANTILES:
            result = loc + scale * self._standard(method, x, *shapes)
        else:
            result = self._standard(method, (x - loc) / scale, *shapes)
        if method in ("pdf", "logpdf"):
            result = result / scale if method == "pdf" else result - np.log(scale)
        return np.where(scale > 0, result, np.nan)[()]

    def _standard(self, method: str, z: Tensor, *shapes: Tensor) -> Tensor:
        """With loc = 0 and scale = 1."""
        if method in self.formulas:
            result = self.formulas[method](z, *shapes)
            if method in _QUANTILES:
                result = np.where(_unit_interval(z), result, np.nan)
        elif "density" in self.formulas and method in self.methods[:2]:
            result = self.formulas["density"](z, *shapes)
            if self._support:
                is_whole = z == np.floor(z) if self._is_discrete else True
                is_inside = self._support(z, *shapes) & is_whole
                result = np.where(is_inside | np.isnan(z), result, -np.inf)
            result = result if method.startswith("log") else np.exp(result)
        else:
            return self._hosted(method, len(shapes))(z, *shapes)
        checks = [self._allowed(*shapes)] if self._allowed else [shape > 0 for shape in shapes]
        return (
            np.where(functools.reduce(np.logical_and, checks), result, np.nan) if checks else result
        )

    @functools.cache  # noqa: B019
    def _hosted(self, method: str, shapes: int) -> HostFunction:
        def density(z: Tensor, *shapes: Tensor) -> Tensor:
            return self._standard("pdf", z, *shapes)

        def hazard(y: Tensor, z: Tensor, *shapes: Tensor) -> Tensor:
            return np.exp(self._standard("logpdf", z, *shapes) - y)

        by_value: dict[str, Any] = {
            "cdf": lambda y, *x: density(*x),
            "sf": lambda y, *x: -density(*x),
            "logcdf": hazard,
            "logsf": lambda *x: -hazard(*x),
            "ppf": lambda y, q, *shapes: 1 / density(y, *shapes),
            "isf": lambda y, q, *shapes: -1 / density(y, *shapes),
        }
        slopes = [constant if self._is_discrete else by_value.get(method)]
        slopes += [constant if self._is_discrete and method in _QUANTILES else None] * shapes
        function = functools.partial(_in_scipy, self._name, method)
        name = f"{self._name.rpartition('.')[2]}_{method}"
        return HostFunction(name, function, slopes, (off_zero,) * (shapes + 1))


def _has_full_rank(cov: Any) -> bool:
    if not is_known(cov):
        return False
    cov = np.asarray(cov)
    sizes = np.linalg.eigvalsh(cov) if cov.ndim == 2 else cov
    return bool(np.min(sizes) > 1e6 * np.finfo(float).eps * np.max(sizes))


class _MultivariateNormal(StandIn):
    methods = ("pdf", "logpdf")
    formulas = ("density",)

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
        if is_known((x, mean, cov)):
            return run_in_numpy(
                real_function(self._name).logpdf, (x, mean, cov, allow_singular), {}
            )
        cov = cov.covariance if hasattr(cov, "whiten") else cov
        if allow_singular and not _has_full_rank(cov):
            raise unsupported("multivariate_normal with a covariance that may be singular")
        x, cov = as_tensor(x).astype(float), as_tensor(cov).astype(float)
        n = (len(cov) if cov.ndim else 1) if mean is None else np.size(mean)
        x = x[..., None] if n == 1 and x.ndim < 2 else x
        deviations = x - (0 if mean is None else np.ravel(mean))
        factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(n))
        z = np.linalg.solve(factor, deviations.reshape(-1, n).T)
        constant = np.sum(np.log(np.diagonal(factor))) + n * _HALF_LOG_TWO_PI
        return np.squeeze((-0.5 * np.sum(z * z, 0) - constant).reshape(deviations.shape[:-1]))

    def pdf(self, *arguments: Any, **options: Any) -> Any:
        return np.exp(self.logpdf(*arguments, **options))

    def __call__(
        self,
        mean: Any = None,
        cov: Any = 1,
        allow_singular: bool = False,
        *others: Any,
        **options: Any,
    ) -> Any:
        given = mean, cov, allow_singular
        if not is_known(given):  # The other options affect only methods that are refused.
            return _Frozen(self, *given)
        return _frozen(
            self, given, {}, run_in_numpy(real_function(self._name), given + others, options)
        )


multivariate_normal = _MultivariateNormal("scipy.stats.multivariate_normal")


def _not_negative(z: Tensor, *_: Tensor) -> Tensor:
    return z >= 0


def _unit_interval(z: Tensor, *_: Tensor) -> Tensor:
    return (z >= 0) & (z <= 1)


def _above_zero(formula: Method, otherwise: float) -> Method:
    return lambda z, *shapes: np.where(z <= 0, otherwise, formula(z, *shapes))


def _binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    ways = sp.gammaln(n + 1) - sp.gammaln(k + 1) - sp.gammaln(n - k + 1)
    return ways + sp.xlogy(k, p) + sp.xlog1py(n - k, -p)


def _student(z: Tensor, df: Tensor) -> Tensor:
    return -sp.betaln(0.5, df / 2) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(z * z / df)


Distribution(
    "norm",
    lambda z: -0.5 * z * z - _HALF_LOG_TWO_PI,
    cdf=lambda z: sp.ndtr(z),
    sf=lambda z: sp.ndtr(-z),
    logcdf=lambda z: sp.log_ndtr(z),
    logsf=lambda z: sp.log_ndtr(-z),
    ppf=lambda q: sp.ndtri(q),
    isf=lambda q: -sp.ndtri(q),
)
Distribution(
    "logistic",
    lambda z: sp.log_expit(z) + sp.log_expit(-z),
    cdf=lambda z: sp.expit(z),
    sf=lambda z: sp.expit(-z),
    logcdf=lambda z: sp.log_expit(z),
    logsf=lambda z: sp.log_expit(-z),
    ppf=lambda q: sp.logit(q),
)
Distribution(
    "lognorm",
    lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _HALF_LOG_TWO_PI,
    lambda z, s: z > 0,
    cdf=_above_zero(lambda z, s: sp.ndtr(np.log(z) / s), 0),
    sf=_above_zero(lambda z, s: sp.ndtr(-np.log(z) / s), 1),
    logsf=_above_zero(lambda z, s: sp.log_ndtr(-np.log(z) / s), 0),
    ppf=lambda q, s: np.exp(s * sp.ndtri(q)),
)
Distribution("t", _student)
Distribution(
    "cauchy",
    lambda z: -math.log(math.pi) - 2 * np.log(np.hypot(1, z)),
    cdf=lambda z: np.arctan2(1, -z) / math.pi,
    sf=lambda z: np.arctan2(1, z) / math.pi,
)
Distribution("laplace", lambda z: -abs(z) - math.log(2))
Distribution("uniform", lambda z: np.where(np.isnan(z), z, 0), _unit_interval)
Distribution(
    "expon",
    lambda z: -z,
    _not_negative,
    cdf=lambda z: -np.expm1(-np.maximum(z, 0)),
    sf=lambda z: np.exp(-np.maximum(z, 0)),
    logsf=lambda z: -np.maximum(z, 0),
    ppf=lambda q: -np.log1p(-q),
)
Distribution(
    "chi2",
    lambda z, df: sp.xlogy(df / 2 - 1, z / 2) - z / 2 - sp.gammaln(df / 2) - math.log(2),
    _not_negative,
)
Distribution(
    "bernoulli",
    lambda k, p: sp.xlogy(k, p) + sp.xlog1py(1 - k, -p),
    _unit_interval,
    _unit_interval,
)
Distribution(
    "nbinom",
    lambda k, n, p: n * np.log(p) + sp.xlog1py(k, -p) - np.log(n + k) - sp.betaln(n, k + 1),
    _not_negative,
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)
Distribution("gamma", lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a), _not_negative)
Distribution(
    "weibull_min",
    lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c,
    _not_negative,
    cdf=_above_zero(lambda z, c: -np.expm1(-(z**c)), 0),
    sf=_above_zero(lambda z, c: np.exp(-(z**c)), 1),
    logsf=_above_zero(lambda z, c: -(z**c), 0),
    ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
)
Distribution(
    "beta",
    lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
    _unit_interval,
)
Distribution(
    "poisson",
    lambda k, mu: sp.xlogy(k, mu) - sp.gammaln(k + 1) - mu,
    _not_negative,
    lambda mu: mu >= 0,
)
Distribution(
    "binom",
    _binomial,
    lambda k, n, p: (k >= 0) & (k <= n),
    lambda n, p: (n >= 0) & (n == np.floor(n)) & _unit_interval(p),
)
