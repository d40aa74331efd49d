"""SciPy's scalar root finders and quad inside traced functions, against SciPy and closed forms."""

# ruff: noqa: E501  (a case is one line)

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

import derivant as dv


def wave(x, c):
    """It has seven roots, so only the same steps end at the same one."""
    return np.sin(3 * x) + 0.3 * x - c


def slope(x, c):
    return 3 * np.cos(3 * x) + 0.3


def curvature(x, c):
    return -9 * np.sin(3 * x)


def together(x, c):
    return wave(x, c), slope(x, c), curvature(x, c)


SEARCHES = {
    "brentq": lambda c: optimize.brentq(wave, -7, 9, c),
    "brenth": lambda c: optimize.brenth(lambda x: wave(x, c), -7, 9),
    "bisect": lambda c: optimize.bisect(wave, 9, -7, (c,)),
    "secant": lambda c: optimize.newton(wave, 1 + c, args=(c,)),
    "newton": lambda c: optimize.newton(wave, 2.0, slope, (c,)),
    "halley": lambda c: optimize.root_scalar(together, c, x0=1, fprime2=True).root,
    "bracket": lambda c: optimize.root_scalar(wave, c, bracket=[-6, 5], xtol=1e-13).root,
    "guess": lambda c: optimize.root_scalar(wave, c, x0=2).root,
    "array": lambda c: optimize.newton(wave, np.array([0.1, 2.0]), slope, (c,))[1],
    "secants": lambda c: optimize.newton(wave, np.array([0.1, 2.0]), args=(c,))[0],
}


def to_second_order(f):
    return lambda c: (f(c), dv.grad(f)(c), dv.grad(dv.grad(f))(c))


def check_search(search):
    levels = np.linspace(-0.2, 0.5, 9)
    x = np.array([search(c) for c in levels])
    expected = x, 1 / slope(x, 0), -curvature(x, 0) / slope(x, 0) ** 3
    assert_allclose(dv.vmap(to_second_order(search))(levels), expected, 1e-7, 1e-9)


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_finds_scipys_root(name, native_backend):
    check_search(SEARCHES[name])


def test_on_every_back_end(backend):
    def area(c):
        return integrate.quad(np.cos, 0, optimize.brentq(lambda x: x * x - c, 0, 9))[0]

    assert_allclose(dv.value_and_grad(area)(4.0), (np.sin(2), np.cos(2) / 4))


def test_failed_searches(native_backend):
    bracketed = dv.jit(lambda c: optimize.brentq(lambda x: x * x - c, 0, 2))
    assert_allclose([bracketed(c) for c in (1.0, 0.0, 4.0)], [1, 0, 2])
    with pytest.raises(ValueError, match="different signs"):
        bracketed(5.0)
    with pytest.raises(ValueError, match="NaN"):
        bracketed(np.nan)
    with pytest.raises(RuntimeError, match="converge"):
        dv.jit(lambda c: optimize.newton(lambda x: x * x - c, 1.0))(-3.0)

    def quiet(c):
        found = optimize.root_scalar(lambda x: x * x - c, x0=1.0, x1=3.0)
        return found.converged, found.root

    levels = np.array([4.0, -3.0])
    assert_allclose(dv.vmap(quiet)(levels), [[1, 0], [2, np.nan]])
    assert_allclose(dv.vmap(dv.grad(lambda c: quiet(c)[1]))(levels), [0.25, np.nan])


def test_a_jump_is_found_but_has_no_slope(native_backend):
    def place(c):
        return optimize.brentq(lambda x: x + np.where(x < c, -5, 5), -1, 2)

    assert_allclose(dv.value_and_grad(place)(0.3), (0.3, np.nan))


def test_a_python_function_with_branches_and_checks(native_backend):
    def excess(x, c):
        if x < 0:
            raise ValueError("negative")
        return (math.sqrt(x) if x > 1 else x) - c

    root = dv.value_and_grad(lambda c, low: optimize.brentq(excess, low, 9, (c,)))
    assert_allclose([root(2.0, 0.0), root(0.5, 0.0)], [(4, 4), (0.5, 1)])
    with pytest.raises(ValueError, match="negative"):
        root(2.0, -1.0)


def area(f, a, b, **options):
    return integrate.quad(f, a, b, **options)[0]


# Each with its closed form.
INTEGRALS = {
    "smooth": (lambda c: area(lambda x: np.cos(40 * c * x), 0, 2), lambda c: np.sin(80 * c) / (40 * c)),
    "limits": (lambda c: area(lambda x, k: k * x, c * c, -c, args=c), lambda c: (c**3 - c**5) / 2),
    "line": (lambda c: area(lambda x: math.exp(-c * x * x), -np.inf, np.inf), lambda c: np.sqrt(np.pi / c)),
    "ray": (lambda c: area(lambda x: x**c * np.exp(-x), 0, np.inf), lambda c: special.gamma(c + 1)),
    "tail": (lambda c: area(lambda x: 1 / (1 + x * x), -np.inf, c), lambda c: np.arctan(c) + np.pi / 2),
    "singular": (lambda c: area(lambda x: np.log(c * x) + c / np.sqrt(1 - x), 0, 1), lambda c: np.log(c) - 1 + 2 * c),
    "tiny": (lambda c: 1e20 * area(lambda x: 1e-20 * np.sin(30 * c * x), 0, 1, epsabs=0), lambda c: (1 - np.cos(30 * c)) / (30 * c)),
    "fixed jump": (lambda c: area(lambda x: c * c * (x > 0.4), 0, c), lambda c: c * c * (c - 0.4)),
    "points": (lambda c: area(lambda x: x * (x < c), 0, 2, points=[c, 5]), lambda c: c * c / 2),
    "flat value": (lambda c: area(lambda x: (c - 0.7) * np.sin(99 * x), 0, 1), lambda c: (c - 0.7) * (1 - np.cos(99)) / 99),
}  # fmt: skip


@pytest.mark.parametrize("name", INTEGRALS)
def test_integrals_to_second_order(name, native_backend):
    f, exact = INTEGRALS[name]
    levels, h = np.array([0.7, 1.3]), 1e-4
    a, b, y, c, d = (exact(levels + k * h) for k in range(-2, 3))
    expected = y, (a - d + 8 * (c - b)) / (12 * h), (16 * (b + c) - a - d - 30 * y) / (12 * h * h)
    assert_allclose(dv.vmap(to_second_order(f))(levels), expected, 1e-6, 1e-7)


def test_a_double_integral_by_an_array(native_backend):
    def volume(w):
        return area(lambda x: area(lambda y: w[0] * x + np.sum(w**2) * y, 0, x), 0, 1)

    assert_allclose(dv.grad(volume)(np.array([2.0, 3.0])), [1, 1])


def test_what_an_integral_cannot_give_is_nan(native_backend):
    assert np.isnan(dv.jit(lambda c: area(lambda x: c / x, 0, 1))(1.0))
    step = dv.value_and_grad(lambda c: area(lambda x: np.where(x < c, 1.0, 0.0), 0, 1))
    assert_allclose([step(0.3), step(2.0)], [(0.3, np.nan), (1, 0)], 1e-7)
    kink = dv.jit(to_second_order(lambda c: area(lambda x: abs(x - c), 0, 1)))
    assert_allclose(kink(0.3), (0.29, -0.4, np.nan), 1e-7)
    with pytest.raises(dv.DerivantError, match="weight"):
        dv.jit(lambda c: area(np.exp, 0, c, weight="cos", wvar=2))(1.0)


def test_a_failure_in_a_batch_spoils_only_its_member(backend):
    def roots(c):
        return optimize.brentq(lambda x: x * x - c, 0, 3), optimize.newton(lambda x: x * x - c, 1.0)

    np.testing.assert_allclose(dv.vmap(roots)(np.array([4.0, -1.0])), [[2, np.nan]] * 2)
