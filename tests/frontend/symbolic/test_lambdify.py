import pickle
import types

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from sympy.physics.mechanics import dynamicsymbols
from sympy.utilities.lambdify import implemented_function

import derivant as dv
from derivant.symbolic.operations import OPERATIONS

x, y, z = sp.symbols("x y z")
i, j, n = sp.symbols("i j n", integer=True)
u, v, M = sp.IndexedBase("u"), sp.IndexedBase("v"), sp.IndexedBase("M")
A, B, b = sp.MatrixSymbol("A", 3, 3), sp.MatrixSymbol("B", 3, 3), sp.MatrixSymbol("b", 3, 1)
RANDOM = np.random.default_rng(0)


def test_known_cases(backend):
    awkward = sp.symbols("lambda t0 for x[0]")
    digits = sp.Float("0.12345678901234567", 17)
    H = dv.lambdify((x, y), sp.hessian(y * x**2, (x, y)))
    ramp = dv.lambdify(x, sp.Max(x, 0) ** 2)
    by_sympy = dv.lambdify(x, (sp.Max(x, 0) ** 2).diff(x, 2))
    potential = dv.lambdify((x, y, z), 1 / sp.sqrt(x * x + y * y + z * z))
    named = dv.lambdify(awkward, (awkward[0] - awkward[1] * awkward[2], digits * awkward[3]))

    def cases(xs, points, one):
        curvatures = dv.vmap(dv.hessian(ramp))(points), by_sympy(points)
        return H(xs, 3), curvatures, dv.grad(potential)(one, one, one), named(7, 2, 3, one)

    hessians, curvatures, slope, values = dv.jit(cases)([1, 2], [-1.0, 2.0], 1)
    assert_array_equal(np.moveaxis(hessians, -1, 0), [[[6, 2], [2, 0]], [[6, 4], [4, 0]]])
    assert_array_equal(curvatures, [[0, 2], [0, 2]])
    assert slope == pytest.approx(-0.19245008972987525, rel=1e-15)
    assert values == (1, 0.12345678901234567)


def test_a_jacobian_is_sympys(backend):
    f = sp.Matrix([x * sp.sin(y) / z, sp.Piecewise((sp.sqrt(x), x > 0), (y**3, True)), 2, z])
    J = dv.jacobian(dv.lambdify([(x, y, z)], f))
    for point in ([0.3, 0.5, 2], [-0.3, 0.5, 2]):
        expected = f.jacobian([x, y, z]).subs(zip((x, y, z), point))
        assert_allclose(J(np.array(point))[:, 0], np.array(expected, float), 1e-14)


UNARY = [kind for kind in OPERATIONS if issubclass(kind, sp.Function) and kind.nargs == {1}]


@pytest.mark.parametrize("function", UNARY, ids=str)
def test_functions_of_one_argument(default_backend, function):
    expression = function(x)
    points = (-0.4, 0.6) if function is sp.erfinv else (-1.7, -0.4, 0.6, 2.3)
    exact = {point: sp.N(function(point).expand(func=True)) for point in points}
    exact = {point: float(value) for point, value in exact.items() if value.is_real}
    assert exact
    assert_allclose(dv.lambdify(x, expression)([*exact]), [*exact.values()], 1e-13)


SCALARS = [
    x**y - y**-2 + x ** sp.Rational(1, 3) / 3 + sp.pi * sp.E,
    sp.atan2(x - 1, y) + sp.Mod(x, y - 3) + sp.floor(49 * x / y),
    sp.Max(x, y, 1) - sp.Min(x, y) + sp.Abs(x - y) + sp.Heaviside(x - 1, 0.25),
    sp.Piecewise((1, (x < 1) & (y >= 1)), (x, sp.Eq(x, 1) | ~(y > 1)), (y, sp.Ne(x, 2))),
    sp.Piecewise((x, sp.ITE(x > 1, y > 1, y < 1)), (0, True)),
    sp.Sum(x**i / sp.factorial(i) * y, (i, 0, 6)),
    sp.Sum(sp.sin(x * j + y * i), (j, 0, i), (i, 0, 3)),
    x < y,
]


@pytest.mark.parametrize("expression", SCALARS)
def test_arguments_broadcast(default_backend, expression):
    xs, ys = np.array([[0.5], [1], [2]]), np.array([0.5, 1, 2, 49])
    expected = np.vectorize(sp.lambdify((x, y), expression))(xs, ys)
    assert_allclose(dv.lambdify((x, y), expression)(xs, ys), expected, 1e-13)


MATRICES = [
    x * A * B.T * b + 2 * b,
    A.I * b - A**3 * b,
    sp.Trace(A * B) + sp.Determinant(A) * A[0, 2] + (b.T * A * b)[0, 0],
    sp.hadamard_product(A, B) + sp.Identity(3) + sp.OneMatrix(3, 3),
    sp.BlockMatrix([[A, b], [b.T, sp.ZeroMatrix(1, 1)]]),
    A[:2, 1:] * sp.ImmutableMatrix([[x, 0], [1, x**2]]),
    A.applyfunc(sp.Lambda(y, sp.sin(y) * x)),
    sp.KroneckerProduct(A, b) * sp.DiagMatrix(b),
    sp.Sum(A[i, i] * b[2 - i, 0], (i, 0, 2)),
]


@pytest.mark.parametrize("expression", MATRICES)
def test_matrix_expressions(default_backend, expression):
    values = {symbol: RANDOM.normal(size=symbol.shape) for symbol in (A, B, b)}
    exact = expression.as_explicit() if expression.is_Matrix else expression
    exact = exact.doit().subs({k: sp.ImmutableMatrix(m) for k, m in values.items()} | {x: 0.7})
    found = dv.lambdify((A, B, b, x), expression)(*values.values(), 0.7)
    assert_allclose(found, np.array(exact.doit(), float), 1e-10)


def test_a_column_given_as_a_vector_gives_vectors(default_backend):
    matrix, vector = RANDOM.normal(size=(3, 3)), RANDOM.normal(size=3)
    product, form = dv.lambdify((A, b), [A * b, b.T * A * b])(matrix, vector)
    assert_allclose(product, matrix @ vector, strict=True)
    assert_allclose(form, vector @ matrix @ vector, strict=True)


def test_indexed_sums(default_backend):
    us, ms = RANDOM.normal(size=6), RANDOM.normal(size=(6, 6))
    pairs = sp.Sum(M[i, j] * u[i] * u[j], (j, i + 1, n - 1), (i, 0, n - 1))
    f = dv.lambdify((u, M, n), pairs + sp.Product(u[i], (i, 1, 3)) + u[-1])
    for count in (6, 4, 0):
        inner = us[:count] @ np.triu(ms, 1)[:count, :count] @ us[:count]
        assert_allclose(f(us, ms, count), inner + np.prod(us[1:4]) + us[-1])
    H = dv.hessian(dv.lambdify((u, M, n), pairs))(us, ms, 6)
    assert_allclose(H, np.triu(ms, 1) + np.triu(ms, 1).T)


def test_sizes_come_from_shapes_and_structure_is_kept(default_backend):
    w = sp.IndexedBase("w", shape=(n,))
    f = dv.lambdify(w, sp.Sum((w[i + 1] - w[i]) ** 2, (i, 0, n - 2)))
    assert dv.hessian(f, sparse=True)(np.ones(50_000)).nnz == 3 * 50_000 - 2
    rows = RANDOM.normal(size=(5, 2))
    assert_allclose(f(rows), np.sum(np.diff(rows, axis=0) ** 2, 0))


def test_an_idx_brings_its_own_range(default_backend):
    k = sp.Idx("k", 3)
    assert dv.lambdify(u, sp.Sum(k * u[k], k))([5, 6, 7, 8]) == 20


def test_an_index_may_be_an_argument(default_backend):
    f = dv.lambdify((u, i), u[i] + u[i + 1])
    assert_array_equal(f([1.0, 2, 4], np.array([1, 0])), [6, 3])
    with pytest.raises(IndexError):
        f([1.0, 2, 4], 2)


def test_dynamic_symbols(default_backend):
    q, t = dynamicsymbols("q"), dynamicsymbols._t
    energy = q.diff(t) ** 2 / 2 - sp.cos(q) + t * q.diff(t, 2)
    f = dv.lambdify((t, [q, q.diff(t), q.diff(t, 2)]), energy)
    assert_allclose(dv.grad(f, 1)(2.0, [0.5, 3, 1]), [np.sin(0.5), 3, 2])
    with pytest.raises(dv.DerivantError, match=r"Derivative\(q\(t\), t\)"):
        dv.lambdify((t, q), q.diff(t))
    with pytest.raises(dv.DerivantError, match="Derivative"):
        dv.lambdify((t, q), sp.Derivative(sp.sin(q), t))


def test_what_sympy_leaves_undifferentiated(default_backend):
    assert_allclose(dv.lambdify(x, sp.Abs(x).diff(x))([-2.0, 3]), [-1, 1])
    slope = (sp.floor(2 * x) * sp.gamma(x)).diff(x)
    assert_allclose(
        dv.lambdify(x, slope)(sp.Rational(11, 5)), 4 * float(sp.gamma(x).diff(x).subs(x, 2.2))
    )
    mixed = sp.Derivative(x**3 * y**2, x, x, y)
    assert dv.jit(lambda a: dv.lambdify((x, y), mixed)(a, a))(2.0) == 48


def test_arguments_and_results_nest(default_backend):
    f = dv.lambdify([x, (y, [z, u])], {"a": [x + y, (z, 1)], "b": sp.Array([[[x, u[1]]]])})
    found = f(1, (2, [3, np.arange(3)]))
    assert found["a"] == [3, (3, 1)]
    assert_array_equal(found["b"], [[[1, 1]]])
    assert dv.lambdify((x, y), x - y)(y=1, x=3) == 2
    assert dv.lambdify([sp.Matrix([[x, y], [z, n]])], y - z)(np.array([[1, 5], [2, 0]])) == 3
    assert dv.lambdify(sp.Matrix([x, y]), x / y)(1, 4) == 0.25
    assert_array_equal(dv.jacobian(dv.lambdify([(x, y)], [x * y, 1]))([2, 3]), [[3, 2], [0, 0]])
    assert dv.lambdify(x, sp.Poly(x**2 + 1, x))(2) == 5
    assert dv.lambdify((), sp.pi)() == np.pi
    sparse = dv.lambdify(x, sp.SparseMatrix(40, 50, {(3, 4): x}))(2.0)
    assert scipy.sparse.issparse(sparse) and sparse.nnz == 1 and sparse[3, 4] == 2


def test_precision_follows_the_arguments(default_backend):
    f = dv.lambdify((x, y), x**-2 * y + sp.Rational(1, 3))
    assert f(np.ones(2, np.float32), 2.0).dtype == np.float32
    assert f(np.ones(2, np.float32), np.ones(2)).dtype == np.float64
    assert f(np.array([2]), 4)[0] == 1 + 1 / 3


def test_functions_given_as_numpy_code(default_backend):
    g, h = sp.Function("g"), implemented_function("h", lambda a: a**3)
    f = dv.lambdify(x, g(x) + h(x), modules=[{"g": np.sin}, "numpy"], cse=True)
    assert_allclose(dv.grad(f)(2.0), np.cos(2) + 12)


def test_depth_and_sharing_cost_nothing_extra(default_backend):
    expression, expected = x, 0.3
    for _ in range(1500):
        expression = sp.Add(
            sp.sin(expression, evaluate=False), sp.cos(expression, evaluate=False), evaluate=False
        )
        expected = np.sin(expected) + np.cos(expected)
    assert_allclose(dv.lambdify(x, expression)(0.3), expected)


def test_it_can_be_pickled(default_backend):
    f = pickle.loads(pickle.dumps(dv.lambdify((x, u), sp.Sum(sp.sec(x) * u[i], (i, 0, 1)))))
    assert f(0.0, [2, 3]) == 5


@pytest.mark.parametrize(
    ("args", "expression", "message"),
    [
        (x, x + y, "depends on y"),
        (x, sp.Symbol("x", positive=True), "other assumptions"),
        (x, sp.Sum(u[i], (i, 0, 2)), "depends on u"),
        (x, sp.Function("g")(x), r"g\(x\)"),
        (x, sp.sin(sp.meijerg([], [], [1], [], x)), "meijerg"),
        (x, sp.Integral(sp.exp(x**3), x), "Integral"),
        (x, sp.zoo * x, "division by zero"),
        ((x, x), x, "twice"),
        ({x, y}, x, "no order"),
        ((x, 1), x, "one is 1"),
        (x, "x + 1", "sympify"),
    ],
)
def test_errors_name_the_cause(args, expression, message):
    with pytest.raises(dv.DerivantError, match=message):
        dv.lambdify(args, expression)


def test_values_that_do_not_fit_are_refused(default_backend):
    with pytest.raises(dv.DerivantError, match="takes 2 values, but got 3"):
        dv.lambdify([(x, y)], x)(np.ones(3))
    with pytest.raises(dv.DerivantError, match=r"A has shape \(3, 3\)"):
        dv.lambdify(A, A)(np.ones((2, 3)))
    with pytest.raises(dv.DerivantError, match="limit of i"):
        dv.lambdify(x, sp.Sum(i, (i, 0, x)))(2.5)
    with pytest.raises(dv.DerivantError, match="not a finite integer"):
        dv.lambdify(x, sp.Sum(x**i, (i, 0, sp.oo)))(0.5)
    with pytest.raises(dv.DerivantError, match="takes 2 arguments"):
        dv.lambdify((x, y), x)(1)


@pytest.mark.parametrize(
    "modules",
    [
        [{"sqrt": np.cbrt, "g": np.tanh}, "numpy"],
        ["numpy", {"sin": np.cos, "g": np.tanh}],
        [{"arcsin": np.sinh, "cos": np.exp, "pi": 3.0, "g": np.tanh}, "numpy"],
        [types.SimpleNamespace(g=np.tanh, sin=np.cos), np],
    ],
)
def test_modules_choose_code_as_in_sympy(backend, modules):
    x = sp.Symbol("x")
    e = sp.sqrt(x) + 2 / sp.sqrt(1 + x) + sp.sin(x) + sp.asin(x) + sp.sec(x) + sp.pi * x
    e += sp.Function("g")(x)
    assert dv.lambdify(x, e, modules)(0.3) == pytest.approx(sp.lambdify(x, e, modules)(0.3))


def test_complex_numbers_and_special_functions(default_backend):
    x, z = sp.symbols("x z")
    k, third = sp.Symbol("k", integer=True), sp.Rational(1, 3)
    expressions = [
        1 / (2 + sp.I * x) ** 2 + sp.sqrt(z) * sp.exp(sp.I * x),
        sp.Abs(z * x + 1) + sp.arg(z + x) + sp.conjugate(z) * sp.im(z * x),
        sp.Sum(sp.exp(sp.I * k * x) * z**k, (k, 0, 3)),
        sp.besselj(third, x) + sp.besselk(x, 2) + sp.hankel1(0, x) + sp.LambertW(x) + sp.Ei(x),
        sp.lowergamma(x, 2) + sp.uppergamma(third, x) + sp.expint(2, x) + sp.erfi(x),
        sp.hyper([1, third], [2 + x], x) + sp.elliptic_k(x) + sp.elliptic_e(1, x),
    ]
    point = {x: sp.Rational(2, 5), z: 1 - 2 * sp.I}
    f, h = dv.lambdify([x, z], sp.Array(expressions)), sp.Rational(1, 10**9)
    values = [
        [e.doit().subs(point | {x: point[x] + step}).evalf(30) for e in expressions]
        for step in (0, h, -h)
    ]
    np.testing.assert_allclose(f(0.4, 1 - 2j), [*map(complex, values[0])], 1e-12)
    slopes = [complex((a - b) / (2 * h)) for a, b in zip(*values[1:])]
    np.testing.assert_allclose(dv.jacobian(f)(0.4, 1 - 2j), slopes, 1e-9)
