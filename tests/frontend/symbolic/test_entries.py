import numpy as np
import pytest
import scipy.special
import sympy as sp
from numpy.testing import assert_allclose
from sympy.physics.mechanics import dynamicsymbols

import derivant as dv

x, r, q = sp.Symbol("x"), sp.Symbol("r", positive=True), dynamicsymbols("q")


@pytest.mark.parametrize(
    "expression",
    [
        sp.sin(x) * sp.exp(-r) / 3 + sp.sqrt(r) - x**-2,
        sp.Matrix([[q.diff() * sp.cos(q), 0], [1, sp.atan2(x, r)]]),
        sp.Max(x, r) + sp.Abs(x),
        sp.gamma(x) + sp.loggamma(r) + sp.polygamma(1, r) + sp.erf(x),
        sp.Piecewise((x, x < r), (r**2, True)),
        sp.Float(0.12345678901234567) * x,
        sp.MatrixSymbol("A", 2, 2)[0, 1] + sp.IndexedBase("u", shape=(3,))[2],
    ],
    ids=str,
)
def test_round_trip(expression):
    assert dv.to_sympy(dv.from_sympy(expression)) == expression


def test_a_derivative_is_sympys():
    f = sp.sin(x * r) / (1 + r**2)
    found = dv.from_sympy(f).delta(dv.from_sympy(r)).delta(dv.variable("x"))
    assert sp.simplify(dv.to_sympy(found) - f.diff(r, x)) == 0


def test_symbols_of_one_name_stay_apart():
    other = sp.Symbol("x", real=True)
    assert dv.to_sympy(dv.from_sympy(x - other)) == x - other


def test_values_stand_in_for_symbols(default_backend):
    v = dv.variable("v", (3,))
    tensor = dv.from_sympy(r * sp.sin(x), {x: v, r: np.arange(3)})
    assert_allclose(dv.compile([v], tensor)(np.ones(3)), np.arange(3) * np.sin(1))


def test_array_code_is_written_out():
    def f(v):
        grid = np.outer(v, np.roll(v, 1)) + 3 * np.eye(3)
        chosen = np.where(v > 0.4, np.logaddexp(0, v), scipy.special.expit(v[[0, 0, 2]]))
        return np.linalg.solve(grid, chosen) * np.max(grid, 0) + np.sum(v > 0.4) + np.hypot(v, 2)

    symbols, point = sp.symbols("a:c"), np.array([0.3, 0.5, 0.9])
    found = dv.to_sympy(f(dv.variable("v", (3,))), {"v": symbols})
    assert_allclose(np.array(found.xreplace(dict(zip(symbols, point))), float)[:, 0], f(point))


def test_linear_algebra():
    A, entries = dv.variable("A", (2, 2)), sp.Matrix(2, 2, sp.symbols("a:d"))
    found = dv.to_sympy(np.linalg.det(A).delta(A) + np.linalg.inv(A), {"A": entries})
    assert sp.simplify(found - entries.adjugate().T - entries.inv()) == sp.zeros(2)


def test_ranks():
    v = dv.variable("v", (2,))
    base = sp.IndexedBase("v", shape=(2,))
    assert dv.to_sympy(v @ v) == base[0] ** 2 + base[1] ** 2
    assert dv.to_sympy((v**3).delta(v)) == sp.diag(3 * base[0] ** 2, 3 * base[1] ** 2)
    assert dv.to_sympy((v**3).delta(v).delta(v))[1, 1, 1] == 6 * base[1]


def test_what_has_no_expression_is_refused():
    with pytest.raises(dv.DerivantError, match="nextafter"):
        dv.to_sympy(np.nextafter(dv.variable("a"), 1))
    with pytest.raises(dv.DerivantError, match="smaller size"):
        dv.to_sympy(dv.variable("A", (5000, 5000)))
    with pytest.raises(dv.DerivantError, match="must be a SymPy symbol"):
        dv.from_sympy(x, {"x": 1})
    with pytest.raises(dv.DerivantError, match="shape of u"):
        dv.from_sympy(sp.IndexedBase("u")[0])
