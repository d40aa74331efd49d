"""The functions of `scipy.special` whose values come from SciPy. Only their slopes are here."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

lazy import scipy.special as sp

from derivant.numpy_api.complex_arrays import takes_complex
from derivant.numpy_api.complex_functions import ON_COMPLEX
from derivant.numpy_api.host_functions import (
    HostFunction,
    Reach,
    Slope,
    anywhere,
    constant,
    off_one,
    off_zero,
    within_unit,
)
from derivant.numpy_api.registry import Operand, implements, np, real_function
from derivant.tensor import Tensor

_ERF_SLOPE = 2 / math.sqrt(math.pi)

HOSTED: dict[str, HostFunction] = {}


def _in_scipy(name: str, *values: Any) -> Any:
    return real_function(f"scipy.special.{name}")(*values)


def _hosted(name: str, *slopes: Slope | None, reaches: tuple[Reach, ...] = ()) -> HostFunction:
    HOSTED[name] = HostFunction(name, partial(_in_scipy, name), slopes, reaches, "hankel" in name)
    return HOSTED[name]


def _enter(name: str, *slopes: Slope | None, reaches: tuple[Reach, ...] = ()) -> None:
    function = _hosted(name, *slopes, reaches=reaches)

    def of_one(x: Tensor) -> Tensor:
        return function(x)

    def of_two(a: Tensor, x: Tensor) -> Tensor:
        return function(a, x)

    def of_three(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        return function(a, b, x)

    def of_four(a: Tensor, b: Tensor, c: Tensor, x: Tensor) -> Tensor:
        return function(a, b, c, x)

    bodies: list[Callable[..., Tensor]] = [of_one, of_two, of_three, of_four]
    implements(f"scipy.special.{name}")(bodies[len(slopes) - 1])
    if name != "ive":  # Its scaling is not holomorphic.
        takes_complex(f"scipy.special.{name}")


# Bessel functions


def _neighbours(name: str, lower: float, upper: float, scaling: Slope | None = None) -> Slope:
    """The slope from the orders on each side. A scaled function adds `scaling` times itself."""

    def slope(y: Tensor, v: Tensor, z: Tensor) -> Tensor:
        total = lower * HOSTED[name](v - 1, z) + upper * HOSTED[name](v + 1, z)
        return total + scaling(z) * y if scaling else total

    return slope


def _near_origin(z: Any) -> Any:
    return np.minimum(abs(z), 2)


for _name in ("jv", "yv", "hankel1", "hankel2"):
    _enter(_name, None, _neighbours(_name, 0.5, -0.5), reaches=(anywhere, _near_origin))
_enter("iv", None, _neighbours("iv", 0.5, 0.5), reaches=(anywhere, _near_origin))
_enter("kv", None, _neighbours("kv", -0.5, -0.5), reaches=(anywhere, _near_origin))
_enter("kve", None, _neighbours("kve", -0.5, -0.5, lambda z: 1), reaches=(anywhere, _near_origin))
_ive = _neighbours("ive", 0.5, 0.5, lambda z: -np.sign(z))
_enter("ive", None, _ive, reaches=(anywhere, _near_origin))
_enter("yn", constant, _neighbours("yn", 0.5, -0.5))
_enter("kn", constant, _neighbours("kv", -0.5, -0.5))

_enter("j0", lambda y, x: -sp.j1(x))
_enter("j1", lambda y, x: (sp.j0(x) - sp.jv(2, x)) / 2)
_enter("y0", lambda y, x: -sp.y1(x))
_enter("y1", lambda y, x: sp.y0(x) - y / x)
_enter("i0", lambda y, x: sp.i1(x))
_enter("i1", lambda y, x: (sp.i0(x) + sp.iv(2, x)) / 2)
_enter("i0e", lambda y, x: sp.i1e(x) - np.sign(x) * y)
_enter("i1e", lambda y, x: (sp.i0e(x) + sp.ive(2, x)) / 2 - np.sign(x) * y)
_enter("k0", lambda y, x: -sp.k1(x))
_enter("k1", lambda y, x: -sp.k0(x) - y / x)
_enter("k0e", lambda y, x: y - sp.k1e(x))
_enter("k1e", lambda y, x: y - sp.k0e(x) - y / x)


@implements("i0")
def i0(x: Tensor) -> Tensor:
    return sp.i0(x)


def _enter_spherical(kind: str, sign: int) -> None:
    def slope(n: Tensor, z: Tensor) -> Tensor:
        below, above = (HOSTED[name](m, z) for m in (np.maximum(n - 1, 0), n + 1))
        return (n * below + sign * (n + 1) * above) / ((-1 if kind == "k" else 1) * (2 * n + 1))

    name = f"spherical_{kind}n"
    HOSTED[name] = HostFunction(
        name, partial(_spherical, name), (constant, lambda y, n, z: slope(n, z))
    )

    @implements(f"scipy.special.{name}")
    def spherical(n: Tensor, z: Tensor, derivative: bool = False) -> Tensor:
        return slope(n, z) if derivative else HOSTED[name](n, z)

    takes_complex(f"scipy.special.{name}")


def _spherical(name: str, n: Any, z: Any) -> Any:
    return _in_scipy(name, n.astype(int), z)


for _kind, _sign in {"j": -1, "y": -1, "i": 1, "k": 1}.items():
    _enter_spherical(_kind, _sign)

# The incomplete gamma and beta functions, and their inverses


def _power_law(x: Tensor, exponent: Tensor, logarithm: Tensor) -> Tensor:
    """x**exponent * exp(logarithm). Only near 0 is the power taken apart, for its slope there."""
    is_tiny = x < 1e-30
    return np.where(
        is_tiny, x**exponent * np.exp(logarithm), np.exp(exponent * np.log(x) + logarithm)
    )


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return np.where(x == np.inf, 0, _power_law(x, a - 1, -x - sp.gammaln(a)))


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return _power_law(x, a - 1, sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


def _enter_tails(lower: str, upper: str, density: Slope, reaches: tuple[Reach, ...]) -> None:
    """Two functions that add up to 1, whose last operand is the limit of the integral."""

    def by_shape(k: int) -> Slope:
        def slope(*operands: Tensor) -> Tensor:
            # The smaller of the two keeps its digits.
            below, above = (HOSTED[name].by(k)(*operands) for name in (lower, upper))
            return np.where(HOSTED[lower](*operands) < 0.5, below, -above)

        return slope

    slopes = [*map(by_shape, range(len(reaches) - 1)), density]
    for name, sign in ((lower, 1), (upper, -1)):
        _enter(name, *[partial(_signed, sign, slope) for slope in slopes], reaches=reaches)
        inverse = [partial(_implicit, slope, density) for slope in slopes[:-1]]
        _enter(f"{name}inv", *inverse, partial(_reciprocal, sign, density))


def _signed(sign: int, slope: Slope, y: Tensor, *operands: Tensor) -> Tensor:
    return sign * slope(*operands)


def _implicit(slope: Slope, density: Slope, y: Tensor, *operands: Tensor) -> Tensor:
    return -slope(*operands[:-1], y) / density(*operands[:-1], y)


def _reciprocal(sign: int, density: Slope, y: Tensor, *operands: Tensor) -> Tensor:
    return sign / density(*operands[:-1], y)


_enter_tails("gammainc", "gammaincc", _gamma_density, (off_zero, off_zero))
_enter_tails("betainc", "betaincc", _beta_density, (off_zero, off_zero, within_unit))


@implements("scipy.special.chdtr")
def chdtr(v: Tensor, x: Tensor) -> Tensor:
    return sp.gammainc(v / 2, x / 2)


@implements("scipy.special.chdtrc")
def chdtrc(v: Tensor, x: Tensor) -> Tensor:
    return sp.gammaincc(v / 2, x / 2)


@implements("scipy.special.fdtr")
def fdtr(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    return sp.betainc(dfn / 2, dfd / 2, 1 / (1 + dfd / (dfn * x)))


@implements("scipy.special.fdtrc")
def fdtrc(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    return sp.betainc(dfd / 2, dfn / 2, dfd / (dfd + dfn * x))


# Hypergeometric functions, and the elliptic integrals, whose slopes they give without 0 / 0

_enter(
    "hyp2f1",
    *[None] * 3,
    lambda y, a, b, c, z: a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, z),
    reaches=(anywhere, anywhere, off_zero, off_one),
)
_enter(
    "hyp1f1",
    *[None] * 2,
    lambda y, a, b, z: a / b * sp.hyp1f1(a + 1, b + 1, z),
    reaches=(anywhere, off_zero, anywhere),
)
_enter("hyp0f1", None, lambda y, b, z: sp.hyp0f1(b + 1, z) / b, reaches=(off_zero, anywhere))
_enter("ellipk", lambda y, m: math.pi / 8 * sp.hyp2f1(0.5, 0.5, 2, m) / (1 - m))
_enter("ellipkm1", lambda y, p: -math.pi / 8 * sp.hyp2f1(0.5, 0.5, 2, 1 - p) / p)
_enter("ellipe", lambda y, m: -math.pi / 8 * sp.hyp2f1(0.5, 1.5, 2, m))


def _delta(phi: Tensor, m: Tensor) -> Tensor:
    return np.sqrt(1 - m * np.sin(phi) ** 2)


def _below_one(m: Any) -> Any:
    return np.maximum(abs(1 - m), 1e-3)


_enter("ellipkinc", lambda y, phi, m: 1 / _delta(phi, m), None, reaches=(anywhere, _below_one))
_enter("ellipeinc", lambda y, phi, m: _delta(phi, m), None, reaches=(anywhere, _below_one))

# Exponential integrals, and others

_enter("exp1", lambda y, z: -np.exp(-z) / z)
_enter("expi", lambda y, z: np.exp(z) / z)
_enter(
    "expn", constant, lambda y, n, x: np.where(n > 0, -sp.expn(np.maximum(n - 1, 0), x), -y - y / x)
)
_enter("dawsn", lambda y, z: 1 - 2 * z * y)
_enter("erfi", lambda y, z: _ERF_SLOPE * np.exp(z * z))
_enter("wrightomega", lambda y, z: y / (1 + y))
_enter("spence", lambda y, z: -sp.hyp2f1(1, 1, 2, 1 - z))


def _enter_several(name: str, *slopes: Slope) -> None:
    """A function with several results. Each slope takes them all, then the one operand."""

    def results(x: Tensor) -> tuple[Tensor, ...]:
        return tuple(function(x) for function in functions)

    def rule(slope: Slope) -> list[Slope]:
        return [lambda y, x: slope(*results(x), x)]

    functions: list[HostFunction] = [
        HostFunction(f"{name}{k}", partial(_result_of, name, k), rule(slope))
        for k, slope in enumerate(slopes)
    ]
    implements(f"scipy.special.{name}")(results)


def _result_of(name: str, k: int, x: Any) -> Any:
    return _in_scipy(name, x)[k]


_enter_several("sici", lambda si, ci, x: np.sinc(x / np.pi), lambda si, ci, x: np.cos(x) / x)
_enter_several(
    "fresnel", lambda s, c, x: np.sin(np.pi / 2 * x * x), lambda s, c, x: np.cos(np.pi / 2 * x * x)
)
_enter_several(
    "airy",
    lambda a, da, b, db, x: da,
    lambda a, da, b, db, x: x * a,
    lambda a, da, b, db, x: db,
    lambda a, da, b, db, x: x * b,
)
_enter(
    "owens_t",
    lambda y, h, a: -np.exp(-h * h / 2) * sp.erf(a * h / math.sqrt(2)) / math.sqrt(8 * math.pi),
    lambda y, h, a: np.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a)),
)
_enter(
    "stdtr",
    None,
    lambda y, df, t: (1 + t * t / df) ** (-(df + 1) / 2) / (np.sqrt(df) * sp.beta(0.5, df / 2)),
    reaches=(off_zero, anywhere),
)
_enter("binom", None, None, reaches=(anywhere, anywhere))


def _faddeeva_slope(w: Tensor, z: Tensor) -> Tensor:
    # Far out, the two terms cancel, and the asymptotic series does not.
    r = 1 / (2 * z * z)
    series = -1j * _ERF_SLOPE * r * (1 + 3 * r * (1 + 5 * r * (1 + 7 * r * (1 + 9 * r))))
    return np.where((abs(z) > 50) & (z.imag >= 0), series, 1j * _ERF_SLOPE - 2 * z * w)


_WOFZ = _hosted("wofz", _faddeeva_slope)


@implements("scipy.special.wofz")
def wofz(z: Tensor) -> Tensor:
    return _WOFZ(z + 0j)


@implements("scipy.special.voigt_profile")
def voigt_profile(x: Tensor, sigma: Tensor, gamma: Tensor) -> Tensor:
    width = math.sqrt(2) * sigma
    mixed = wofz((x + 1j * gamma) / width).real / (math.sqrt(math.pi) * width)
    return np.where(sigma == 0, gamma / (math.pi * (x * x + gamma * gamma)), mixed)


def _lambert(z: Any, k: Any, tolerance: Any) -> Any:
    return sp.lambertw(z, k.astype(int), tolerance)


def _lambert_slope(w: Tensor, z: Tensor, *_: Tensor) -> Tensor:
    return np.exp(-w) / (1 + w)


_LAMBERT = HostFunction("lambertw", _lambert, (_lambert_slope, constant, constant), is_complex=True)


@implements("scipy.special.lambertw")
def lambertw(z: Tensor, k: Operand = 0, tol: Operand = 1e-8) -> Tensor:
    return _LAMBERT(z.astype(np.result_type(z, np.float64)), k, tol)


takes_complex("scipy.special.wofz", "scipy.special.lambertw")

# On real values these are formulas in the kernels.
_POLYGAMMA = _hosted("digamma", None, reaches=(_near_origin,))
ON_COMPLEX.update(
    erf=_hosted("erf", lambda y, z: _ERF_SLOPE * np.exp(-z * z)),
    erfc=_hosted("erfc", lambda y, z: -_ERF_SLOPE * np.exp(-z * z)),
    erfcx=lambda z: wofz(1j * z),
    gamma=_hosted("gamma", lambda y, z: y * _POLYGAMMA(z)),
    loggamma=_hosted("loggamma", lambda y, z: _POLYGAMMA(z)),
    psi=_POLYGAMMA,
)
