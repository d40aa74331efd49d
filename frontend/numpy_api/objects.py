"""Stand-ins for objects that are not functions: np.r_, np.c_ and SciPy's distributions."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable
from typing import Any

from derivant.arrays.pairs import as_array
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api.registry import is_known, np, real_function, run_in_numpy, unsupported
from derivant.numpy_api.selection import over_selection
from derivant.numpy_api.ufuncs import common_dtype
from derivant.tensor import Tensor, as_tensor, holds_tensor

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class StandIn:
    """Whatever it does not define itself is the real object's."""

    def __init__(self, name: str) -> None:
        self._name = name
        IMPLEMENTATIONS.add(name, self)  # type: ignore[arg-type]

    def __getattr__(self, attribute: str) -> Any:
        return getattr(real_function(self._name), attribute)


def stand_in_for(value: Any) -> StandIn | None:
    if type(value).__module__.startswith(("numpy.lib.", "scipy.stats.")):
        return IMPLEMENTATIONS.get(value) if isinstance(value, Hashable) else None  # type: ignore[return-value]
    return None


class _Joiner(StandIn):
    def __getitem__(self, key: Any) -> Any:
        if not holds_tensor(key):
            return getattr(np, self._name.removeprefix("numpy."))[key]
        items = (
            [np.r_[k] if isinstance(k, slice) else k for k in key] if type(key) is tuple else [key]
        )
        if isinstance(items[0], str):
            raise unsupported("np.r_ or np.c_ with a string")
        parts = [np.atleast_1d(as_array(item).astype(common_dtype(*items))) for item in items]
        if self._name == "numpy.r_":
            return np.concatenate(parts)
        return np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts], -1)


_Joiner("numpy.r_")
_Joiner("numpy.c_")


class _Special:
    """scipy.special, which whoever uses a distribution has imported."""

    def __getattr__(self, name: str) -> Any:
        return real_function(f"scipy.special.{name}")


sp = _Special()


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


class Distribution(StandIn):
    """`log_density` and the `others` take the standardised value, then the shape parameters.

    `allowed` says which shape parameters are valid; without it, positive ones are.
    """

    def __init__(
        self,
        name: str,
        log_density: Callable[..., Tensor],
        support: Callable[..., Tensor] | None = None,
        allowed: Callable[..., Tensor] | None = None,
        is_discrete: bool = False,
        **others: Callable[..., Tensor],
    ) -> None:
        super().__init__(f"scipy.stats.{name}")
        self._log_density, self._support, self._allowed = log_density, support, allowed
        self._is_discrete, self._others = is_discrete, others
        density = "pmf" if is_discrete else "pdf"
        self.methods = [density, f"log{density}", *others]

    def __getattr__(self, attribute: str) -> Any:
        is_traced = attribute in self.methods
        return (
            functools.partial(self._call, attribute)
            if is_traced
            else super().__getattr__(attribute)
        )

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return _frozen(self, arguments, options)

    def _call(self, method: str, /, *arguments: Any, **options: Any) -> Any:
        if not arguments:
            arguments = (options.pop("k" if self._is_discrete else "x"),)
        return over_selection(functools.partial(self._evaluate, method), 0, arguments, options)

    def _evaluate(self, method: str, x: Any, /, *arguments: Any, **options: Any) -> Any:
        if is_known((x, arguments, options)):
            return run_in_numpy(
                getattr(real_function(self._name), method), (x, *arguments), options
            )
        names = [*list(inspect.signature(self._log_density).parameters)[1:], "loc", "scale"]
        given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, arguments)) | options
        is_scaled = self._is_discrete and ("scale" in options or len(arguments) == len(names))
        is_twice = options.keys() & names[: len(arguments)]
        if given.keys() != set(names) or len(arguments) > len(names) or is_scaled or is_twice:
            raise TypeError(f"{self._name}.{method} takes a value, then {', '.join(names)}")
        x, *shapes, loc, scale = (as_tensor(v).astype(float) for v in [x, *map(given.get, names)])
        z = (x - loc) / scale
        if method in self._others:
            result = self._others[method](z, *shapes)
        else:
            result = self._log_density(z, *shapes) - np.log(scale)
            if self._support:
                is_inside = self._support(z, *shapes) & (
                    z == np.floor(z) if self._is_discrete else True
                )
                result = np.where(is_inside | np.isnan(z), result, -np.inf)
            result = result if method.startswith("log") else np.exp(result)
        checks = [self._allowed(*shapes)] if self._allowed else [shape > 0 for shape in shapes]
        return np.where(functools.reduce(np.logical_and, checks, scale > 0), result, np.nan)


def _has_full_rank(cov: Any) -> bool:
    if not is_known(cov):
        return False
    cov = np.asarray(cov)
    sizes = np.linalg.eigvalsh(cov) if cov.ndim == 2 else cov
    return bool(np.min(sizes) > 1e6 * np.finfo(float).eps * np.max(sizes))


class _MultivariateNormal(StandIn):
    methods = ("pdf", "logpdf")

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
        if not is_known(given):  # The others concern only methods that are then refused.
            return _Frozen(self, *given)
        return _frozen(
            self, given, {}, run_in_numpy(real_function(self._name), given + others, options)
        )


multivariate_normal = _MultivariateNormal("scipy.stats.multivariate_normal")


def _not_negative(z: Tensor, *_: Tensor) -> Tensor:
    return z >= 0


def _unit_interval(z: Tensor, *_: Tensor) -> Tensor:
    return (z >= 0) & (z <= 1)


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
)
Distribution(
    "logistic",
    lambda z: sp.log_expit(z) + sp.log_expit(-z),
    cdf=lambda z: sp.expit(z),
    sf=lambda z: sp.expit(-z),
)
Distribution(
    "lognorm",
    lambda z, s: -0.5 * (np.log(z) / s) ** 2 - np.log(s * z) - _HALF_LOG_TWO_PI,
    lambda z, s: z > 0,
)
Distribution("t", _student)
Distribution("cauchy", lambda z: -math.log(math.pi) - 2 * np.log(np.hypot(1, z)))
Distribution("laplace", lambda z: -abs(z) - math.log(2))
Distribution("uniform", lambda z: np.where(np.isnan(z), z, 0), _unit_interval)
Distribution(
    "expon",
    lambda z: -z,
    _not_negative,
    cdf=lambda z: -np.expm1(-np.maximum(z, 0)),
    sf=lambda z: np.exp(-np.maximum(z, 0)),
    logsf=lambda z: -np.maximum(z, 0),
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
    is_discrete=True,
)
Distribution(
    "nbinom",
    lambda k, n, p: n * np.log(p) + sp.xlog1py(k, -p) - np.log(n + k) - sp.betaln(n, k + 1),
    _not_negative,
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    is_discrete=True,
)
Distribution("gamma", lambda z, a: sp.xlogy(a - 1, z) - z - sp.gammaln(a), _not_negative)
Distribution("weibull_min", lambda z, c: np.log(c) + sp.xlogy(c - 1, z) - z**c, _not_negative)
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
    is_discrete=True,
)
Distribution(
    "binom",
    _binomial,
    lambda k, n, p: (k >= 0) & (k <= n),
    lambda n, p: (n >= 0) & (n == np.floor(n)) & _unit_interval(p),
    is_discrete=True,
)
