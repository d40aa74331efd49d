import collections
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, rosen_der, rosen_hess, rosen_hess_prod

import derivant as dv

pytestmark = pytest.mark.usefixtures("default_backend")

X, V = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -3.0])
A = np.arange(6.0).reshape(2, 3)
Layer = collections.namedtuple("Layer", "W b")


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_rosenbrock():
    assert_allclose(dv.grad(rosenbrock)(X), rosen_der(X))
    assert_allclose(dv.hessian(rosenbrock)(X), rosen_hess(X))
    assert_allclose(dv.hessian(rosenbrock, sparse=True)(X).toarray(), rosen_hess(X))
    for found in dv.hvp(rosenbrock, (X,), (V,)), dv.hvp(rosenbrock, X, V), dv.hvp(rosenbrock)(X, V):
        assert_allclose(found, rosen_hess_prod(X, V))
    fit = minimize(
        dv.value_and_grad(rosenbrock), X, jac=True, hessp=dv.hvp(rosenbrock), method="trust-ncg"
    )
    assert_allclose(fit.x, 1, atol=1e-3)


def test_derivatives_take_the_form_of_their_argument():
    def loss(p, x):
        (layer,) = p["layers"]
        return p["scale"] * np.sum(layer.W @ x + layer.b) * (p["name"] == "net")

    g = dv.grad(loss)({"layers": [Layer(A, [1, 2])], "scale": 2, "name": "net"}, X)
    assert list(g) == ["layers", "scale", "name"] and type(g["layers"][0]) is Layer
    assert_allclose(g["layers"][0].W, [2 * X, 2 * X])
    assert_allclose(g["layers"][0].b, [2, 2])
    assert type(g["scale"]) is np.float64 and g["scale"] == np.sum(A @ X) + 3


def test_several_argnums_and_keywords():
    def f(a, b, *, c=1.0):
        return c * a**2 * b**3

    assert dv.grad(f, (1, 0))(2.0, 3.0, c=2.0) == (216, 216)
    assert dv.grad(f, -1)(2.0, 3.0) == 108
    assert dv.hessian(f, (0, 1))(2.0, 3.0) == ((54, 108), (108, 72))


def test_the_same_value_in_two_places_is_two_points():
    assert dv.jit(lambda x: dv.grad(lambda a, b: a * b**2)(x, x))(3.0) == 9
    assert dv.grad(lambda x: x * dv.grad(lambda y: x + y)(x))(1.0) == 1
    assert dv.grad(lambda x: dv.grad(lambda y: x * y**2)(3.0))(1.0) == 6


def test_has_aux():
    def f(x):
        return x @ x, {"twice": 2 * x}

    (value, aux), gradient = dv.value_and_grad(f, has_aux=True)(X)
    assert_allclose([aux["twice"], gradient], [2 * X, 2 * X])
    for transform, expected in [
        (dv.grad, 2 * X),
        (dv.jacobian, 2 * X),
        (dv.hessian, 2 * np.eye(3)),
    ]:
        derivative, aux = transform(f, has_aux=True)(X)
        assert_allclose(derivative, expected)
        assert_allclose(aux["twice"], 2 * X)
    assert dv.jvp(f, (X,), (V,), has_aux=True)[:2] == (value, 2 * X @ V)
    _, pull, aux = dv.vjp(f, X, has_aux=True)
    assert_allclose(pull(1.0)[0], aux["twice"])


def test_dtypes():
    assert dv.grad(np.sum)(np.arange(3, dtype=np.int8)).dtype == np.float64
    assert dv.grad(rosenbrock)(X.astype(np.float32)).dtype == np.float32
    assert dv.grad(lambda x: x**-1)(2) == -0.25
    assert dv.grad(lambda x: 3)(2.0) == 0


def test_results_that_are_lists_and_trees():
    assert_allclose(dv.jacobian(lambda x: [x[0] * x[1], 1.0])(X), [[-1, 0.5, 0], [0, 0, 0]])
    J = dv.jacobian(lambda p: {"y": p["W"] @ p["x"]}, sparse=True)({"W": A, "x": X})
    assert_allclose(J["y"]["x"].toarray(), A)
    assert_allclose(J["y"]["W"].toarray(), np.kron(np.eye(2), X))


def test_products():
    def f(W, x):
        return {"y": W @ x, "s": x @ x}

    value, tangent = dv.jvp(f, (A, X), (A + 1, V))
    assert_allclose(tangent["y"], (A + 1) @ X + A @ V)
    x = X.copy()
    same, pull = dv.vjp(f, A, x)
    x[:] = 0
    by_W, by_x = pull({"s": 2.0, "y": V[:2]})
    np.testing.assert_equal(same, value)
    assert_allclose(by_W, np.outer(V[:2], X))
    assert_allclose(by_x, V[:2] @ A + 4 * X)
    assert dv.hvp(lambda a, b: a * b**2, (1.0, 2.0), (1.0, 0.0)) == (0, 4)


def test_products_in_a_loop_are_traced_once():
    traces = []
    for k in range(3):
        found = dv.jvp(lambda x: traces.append(1) or x**2, (X + k,), (V,))[1]
        assert_allclose(found, 2 * (X + k) * V)
    assert traces == [1]


def test_transforms_of_symbols():
    x = dv.variable("x", 3)
    assert_allclose(dv.compile([x], np.diag(dv.hessian(rosenbrock)(x)))(X), np.diag(rosen_hess(X)))


def test_derivative_by_a_captured_dict():
    p = {"a": 2.0, "x": X}
    found = dv.jit(lambda s: dv.grad(lambda q: s * q["a"] * np.sum(q["x"]))(p))(3.0)
    np.testing.assert_equal(found, {"a": 4.5, "x": [6, 6, 6]})


def test_vmap():
    rows = np.arange(12.0).reshape(4, 3) / 10
    assert_allclose(dv.vmap(dv.grad(rosenbrock))(rows), [rosen_der(x) for x in rows])
    assert_allclose(dv.vmap(np.dot, (None, 1), -1)(A, rows.T), A @ rows.T)
    assert_allclose(dv.vmap(dv.vmap(np.subtract, (None, 0)), (0, None))(X, V), X[:, None] - V)
    assert_allclose(dv.vmap(lambda x, i: x[i])(rows, [0, 2, -1, 1]), rows[range(4), [0, 2, -1, 1]])
    assert dv.vmap(np.sum)(rows[:0]).shape == (0,)
    f = dv.vmap(lambda p, *, c: (p["x"] * p["k"] + c, p["k"]), ({"x": 0, "k": None},), (0, None))
    np.testing.assert_equal(f({"x": X, "k": 2.0}, c=V), (2 * X + V, 2))
    J = dv.jacobian(dv.vmap(lambda x: [math.sin(x[0]), x[1] * x[2]]), sparse=True)(rows)
    assert J.shape == (8, 12) and J.nnz == 12


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: dv.grad(np.sin)(X), r"scalar.*shape \(3,\)"),
        (lambda: dv.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: dv.grad(lambda x: None)(1.0), "no numbers"),
        (lambda: dv.grad(np.sum, has_aux=True)(X), "pair"),
        (lambda: dv.grad(np.sum, 1)(X), "argnums"),
        (lambda: dv.grad(np.sum)(a=X), "positional"),
        (lambda: dv.grad(np.dot, (0, 0))(X, X), "repeats"),
        (lambda: dv.grad(len)("text"), "a str"),
        (lambda: dv.grad(X), "Expected a function"),
        (lambda: dv.jvp(np.sin, (X,), (V[:2],)), "shape"),
        (lambda: dv.jvp(np.add, (X, X), (V,)), "2 items"),
        (lambda: dv.jvp(np.sin, (X,)), "tangents"),
        (lambda: dv.vmap(np.add)(X, V[:2]), r"\[2, 3\]"),
        (lambda: dv.vmap(np.add)(X, 1.0), "in_axes"),
        (lambda: dv.vmap(np.sin, 0, None)(X), "out_axes"),
    ],
)
def test_misuse(attempt, message):
    with pytest.raises(dv.DerivantError, match=message):
        attempt()


def test_a_list_of_numbers_is_the_arguments_if_it_fits_them(default_backend):
    assert dv.jvp(lambda x, y: x * y, [2.0, 3.0], [1.0, 0.0]) == (6, 3)
    assert np.shape(dv.jvp(np.sin, [0.0], [1.0])[1]) == ()
    assert dv.hvp(lambda x: x @ x, [2.0, 3.0], [1.0, 0.0]).tolist() == [2, 0]
