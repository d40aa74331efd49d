"""Foreign code, here through ctypes, under every transform."""

import ctypes
import ctypes.util
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv
from derivant.expressions.timing import collecting

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))
LIBM.sin.restype = LIBM.cos.restype = ctypes.c_double
X = np.array([0.3, -1.2, 2.0])


def foreign(name, x):
    return np.array([getattr(LIBM, name)(ctypes.c_double(value)) for value in x])


def scaled_sine(x, a):
    return a * foreign("sin", x)[:2]


RULES = {
    "traced jvp": {"jvp": lambda p, t: (p[1] * np.cos(p[0]) * t[0] + np.sin(p[0]) * t[1])[:2]},
    "traced vjp": {
        "vjp": lambda p, c: (p[1] * np.cos(p[0]) * np.append(c, 0), np.sin(p[0][:2]) @ c)
    },
    "foreign jvp": {
        "jvp": lambda p, t: (p[1] * foreign("cos", p[0]) * t[0] + foreign("sin", p[0]) * t[1])[:2]
    },
    "foreign vjp": {
        "vjp": lambda p, c: (
            p[1] * foreign("cos", p[0]) * np.append(c, 0),
            foreign("sin", p[0][:2]) @ c,
        )
    },
}


@pytest.mark.parametrize("rule", RULES)
def test_either_rule_serves_both_modes(backend, rule):
    f = dv.external(scaled_sine, np.zeros(2), **RULES[rule])

    def g(x):
        return f(x, x[2] ** 2)

    def everything(x):
        both = np.stack([x, x])
        return (
            g(x),
            dv.jvp(g, x, x)[1],
            dv.jacobian(g)(x),
            dv.vmap(dv.grad(lambda x: g(x)[1]))(both),
        )

    J = np.column_stack([np.diag(4 * np.cos(X[:2])), 4 * np.sin(X[:2])])
    for found, expected in zip(dv.jit(everything)(X), [4 * np.sin(X[:2]), J @ X, J, [J[1]] * 2]):
        assert_allclose(found, expected, atol=1e-15)


@pytest.mark.parametrize("rule", RULES)
def test_a_second_derivative_needs_a_rule_that_traces(native_backend, rule):
    f = dv.external(scaled_sine, np.zeros(2), **RULES[rule])
    hessian = dv.hessian(lambda x: np.sum(f(x, 2.0)))
    if rule.startswith("traced"):
        assert_allclose(hessian(X), np.diag(-2 * np.sin(X) * [1, 1, 0]))
    else:
        with pytest.raises(dv.DerivantError, match="only first derivatives"):
            hessian(X)


def test_a_rule_may_call_external_functions(native_backend):
    sine = dv.external(lambda x: foreign("sin", x), lambda x: x, lambda p, t: cosine(p[0]) * t[0])
    cosine = dv.external(lambda x: foreign("cos", x), lambda x: x, lambda p, t: -sine(p[0]) * t[0])
    assert_allclose(dv.hessian(lambda x: np.sum(sine(x)))(X), np.diag(-np.sin(X)))


def test_without_a_rule_a_derivative_is_an_error_and_never_zero(native_backend):
    f = dv.external(scaled_sine, np.zeros(2))
    for transform in (dv.grad, lambda g: lambda x: dv.jvp(g, x, x)):
        with pytest.raises(dv.DerivantError, match=r"scaled_sine.*no rule"):
            transform(lambda x: np.sum(f(x, 1.0)))(X)
    assert_allclose(dv.grad(lambda a, x: a * f(x, 1.0)[0])(1.0, X), np.sin(0.3))


def test_nests_loops_and_what_the_function_does_to_its_arguments(backend):
    def destructive(x, options):
        x *= options["scale"]
        return {"sum": float(x.sum()), "largest": int(x.argmax())}

    f = dv.external(destructive, {"sum": 0.0, "largest": 0})
    rows = np.array([X, -X])
    _, found = dv.scan(lambda c, x: (c, (f(x, {"scale": 2}), x)), 0.0, rows)
    assert_allclose(found[0]["sum"], 2 * rows.sum(1))
    assert found[0]["largest"].tolist() == [2, 1] and (found[1] == rows).all()


def test_functions_of_one_name_keep_their_own_programs(native_backend):
    one, other = (dv.external(lambda x, k=k: k * x, X) for k in (2, 3))
    assert_allclose([one(X), other(X)], [2 * X, 3 * X])
    assert_allclose(pickle.loads(pickle.dumps(dv.jit(lambda x: other(x))))(X), 3 * X)


def test_errors_reach_the_caller(native_backend):
    with pytest.raises(dv.DerivantError, match=r"\(2,\) stands where \(3,\)"):
        dv.external(scaled_sine, X)(X, 1.0)
    with pytest.raises(ZeroDivisionError):
        dv.external(lambda x: 1 / int(x), 0.0)(0.5)


def test_it_is_traced_once_and_follows_what_its_rule_captured(native_backend):
    slope = np.ones(3)
    f = dv.external(lambda x: foreign("sin", x), X, lambda p, t: slope * t[0])
    gradient = dv.grad(lambda x: np.sum(f(x)))
    assert_allclose(gradient(X), 1)
    with collecting() as spans:
        gradient(X)
    assert "trace" not in {span.name for span in spans}
    slope[:] = 4
    assert_allclose(gradient(X), 4)
