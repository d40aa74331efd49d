"""Derivatives from statistics, mechanics and chemistry, each beside the form that books give."""

import dataclasses
import math
import random
import threading

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import scipy.sparse.linalg
import scipy.special
from numpy import cos, exp, eye, log, outer, sin
from numpy.linalg import det, inv, norm
from printed_formulas import run, run_all
from scipy.special import digamma, expit, gammaln

import derivant as dv
from derivant.display import formulas
from derivant.display.deadlines import Deadline, OutOfTime

N = 20
_rng = np.random.default_rng(0)
VALUES = {name: _rng.uniform(0.6, 0.9) for name in "mu sigma lam k r a b eps T E K S".split()}  # noqa: SIM905
VALUES |= {"V": 2.0, "y": _rng.uniform(size=N), "X": _rng.normal(size=(N, 3))}
VALUES |= {"x": _rng.uniform(0.5, 1, 3), "F": eye(3) + _rng.uniform(0, 0.3, (3, 3))}
VALUES |= {"G": VALUES["F"][:2, :2]}


def normal(sigma, mu, y):
    return np.sum(-0.5 * ((y - mu) / sigma) ** 2 - log(sigma))


def neo_hookean(F, mu, lam):
    J = det(F)
    return mu / 2 * (np.trace(F.T @ F) - 3) - mu * log(J) + lam / 2 * log(J) ** 2


def huber(r, k):
    if abs(r) <= k:
        return r**2 / 2
    return k * (abs(r) - k / 2)


# The function, the order of its derivative by the first argument, the book's form, and ours.
TEXTBOOK = {
    "normal curvature": (
        normal,
        2,
        lambda sigma, mu, y: N / sigma**2 - 3 * np.sum((y - mu) ** 2) / sigma**4,
        "20 / sigma**2 - 3 * sum((y - mu)**2) / sigma**4",
    ),
    "normal density": (
        lambda mu, r: exp(-((r - mu) ** 2) / 2) / math.sqrt(2 * math.pi),
        1,
        lambda mu, r: (r - mu) * exp(-((r - mu) ** 2) / 2) / math.sqrt(2 * math.pi),
        "s * exp(-s**2 / 2) / sqrt(2 * pi)\nwhere\n  s = r - mu",
    ),
    "logistic score": (
        lambda x, X, y: np.sum(y * log(expit(X @ x)) + (1 - y) * log(1 - expit(X @ x))),
        1,
        lambda x, X, y: X.T @ (y - expit(X @ x)),
        "X.T @ (y - expit(X @ x))",
    ),
    "gamma score": (
        lambda a, b, y: np.sum(a * log(b) - gammaln(a) + (a - 1) * log(y) - b * y),
        1,
        lambda a, b, y: N * log(b) - N * digamma(a) + np.sum(log(y)),
        "sum(log(y)) - 20 * digamma(a) + 20 * log(b)",
    ),
    "softmax": (
        lambda x: scipy.special.logsumexp(x),
        1,
        lambda x: exp(x) / np.sum(exp(x)),
        "u / sum(u)\nwhere\n  u = exp(x)",
    ),
    "Huber influence": (
        huber,
        1,
        lambda r, k: np.clip(r, -k, k),
        "where(abs(r) <= k, r, k * sign(r))",
    ),
    "neo-Hookean stress": (
        lambda F, mu: mu / 2 * (np.sum(F * F) - 3) - mu * log(det(F)),
        1,
        lambda F, mu: mu * (F - inv(F).T),
        "mu * (F - inv(F).T)",
    ),
    "compressible stress in a plane": (
        lambda G, mu, lam: neo_hookean(G, mu, lam),
        1,
        lambda G, mu, lam: mu * (G - inv(G).T) + lam * log(det(G)) * inv(G).T,
        "mu * G + (lam * log(det(G)) - mu) * inv(G).T",
    ),
    "stress from the Cauchy-Green tensor": (
        lambda F, mu: mu / 2 * (np.trace(F.T @ F) - 3 - log(det(F.T @ F))),
        1,
        lambda F, mu: mu * (F - inv(F).T),
        "mu * (F - F @ inv(F.T @ F))",
    ),
    "tidal tensor": (
        lambda x, k: -k / norm(x),
        2,
        lambda x, k: k * (eye(3) / norm(x) ** 3 - 3 * outer(x, x) / norm(x) ** 5),
        "k * eye(3) / s**3 - 3 * k * outer(x, x) / s**5\nwhere\n  s = norm(x)",
    ),
    "pendulum momentum": (
        lambda b, a, r: ((r * b * cos(a)) ** 2 + (r * b * sin(a)) ** 2) / 2,
        1,
        lambda b, a, r: r**2 * b,
        "b * r**2",
    ),
    "Kepler's equation": (
        lambda a, eps: scipy.optimize.brentq(lambda E: E - eps * sin(E) - a, 0, 7),
        1,
        lambda a, eps: (
            1 / (1 - eps * cos(scipy.optimize.newton(lambda E: E - eps * sin(E) - a, 1)))
        ),
        "1 / (1 - eps * cos(x))\nwhere\n  x solves x - eps * sin(x) - a == 0",
    ),
    "Lennard-Jones": (
        lambda r, eps, sigma: 4 * eps * ((sigma / r) ** 12 - (sigma / r) ** 6),
        1,
        lambda r, eps, sigma: 24 * eps * (sigma**6 / r**7 - 2 * sigma**12 / r**13),
        "-24 * eps * sigma**6 * (2 * sigma**6 - r**6) / r**13",
    ),
    "Arrhenius": (
        lambda T, k, E: k * exp(-E / (8.314 * T)),
        1,
        lambda T, k, E: k * E / (8.314 * T**2) * exp(-E / (8.314 * T)),
        "E * k * exp(-E / (8.314 * T)) / (8.314 * T**2)",
    ),
    "van der Waals": (
        lambda V, k, T, a, b: k * T / (V - b) - a / V**2,
        2,
        lambda V, k, T, a, b: 2 * k * T / (V - b) ** 3 - 6 * a / V**4,
        "2 * k * T / (V - b)**3 - 6 * a / V**4",
    ),
    "Michaelis-Menten": (
        lambda S, V, K: V * S / (K + S),
        1,
        lambda S, V, K: V * K / (K + S) ** 2,
        "V * K / (K + S)**2",
    ),
    "Hill": (
        lambda S, K, a: S**a / (K**a + S**a),
        1,
        lambda S, K, a: a * K**a * S ** (a - 1) / (K**a + S**a) ** 2,
        "a * K**a * S**(a - 1) / (K**a + S**a)**2",
    ),
}


def arguments(f):
    return [VALUES[name] for name in f.__code__.co_varnames[: f.__code__.co_argcount]]


def assert_typesets(shown):
    typeset = shown._repr_latex_()
    for opening, closing in (("{", "}"), (r"\left", r"\right"), (r"\begin", r"\end")):
        assert typeset.replace(r"\leftarrow", "").count(opening) == typeset.count(closing)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_derivative_reads_as_in_a_textbook(name):
    f, order, book, expected = TEXTBOOK[name]
    shown = dv.formula((dv.grad if order == 1 else dv.hessian)(f), *arguments(f))
    assert str(shown) == expected
    np.testing.assert_allclose(run(str(shown), VALUES), book(*arguments(f)), 1e-6)
    assert_typesets(shown)


def halved(r, k):
    while r > k / 10:
        r = r / 2 + k / 100
    return r


def nested(r, k):
    return dv.fori_loop(0, 5, lambda _, s: dv.fori_loop(0, 4, lambda _, t: sin(t * k + s), s), r)


def smoothed(k, y):
    return np.sum(dv.scan(lambda s, x: (k * s + x, (k * s + x) ** 2), 0.0, y)[1])


def in_three_pieces(r, k):
    return np.where(r < 0, 0, np.where(r < k, r**3, 3 * r * k**2)) + np.maximum(r, 0.7) ** 2


def with_a_system(k, F, x):
    return np.sum(dv.root(lambda z: z**3 + k * F @ z - x + sin(z + k) * cos(z + k), np.ones(3)))


def with_an_integral(k, r):
    return scipy.integrate.quad(lambda t: exp(-k * t**2) / (1 + exp(-k * t**2)), 0, r)[0]


def with_an_ode(k, r):
    def rates(t, y):
        return [-k * y[0] * y[1], k * y[0] * y[1] - r * t * y[1]]

    found = scipy.integrate.solve_ivp(rates, (0, 2), [k, 0.1], t_eval=[1, 2], rtol=1e-9, atol=1e-9)
    return np.sum(found.y[1] ** 2)


def with_a_sparse_solve(k, x):
    matrix = scipy.sparse.diags_array([-k * x[1:], 4 + k * x], offsets=[-1, 0])
    return np.sum(scipy.sparse.linalg.spsolve(matrix.tocsr(), x) ** 2)


@pytest.mark.parametrize(
    ("f", "sign"),
    [
        (halved, "while 0.1 * k < s:"),
        (nested, "      for "),
        (smoothed, "in range(20):"),
        (in_three_pieces, "where("),
        (with_a_system, " solves "),
        (with_an_integral, "integral("),
        (with_an_ode, "dy/dt = "),
        (with_a_sparse_solve, "solve("),
    ],
)
def test_loops_cases_and_solves_are_written_out(f, sign):
    first, *others = arguments(f)
    value, slope = (str(dv.formula(g, first, *others)) for g in (f, dv.grad(f)))
    assert sign in value

    def printed(point):
        return run(value, VALUES | {f.__code__.co_varnames[0]: point})

    np.testing.assert_allclose(printed(first), dv.jit(f, "numpy")(first, *others), 1e-5)
    difference = (printed(first + 1e-4) - printed(first - 1e-4)) / 2e-4
    np.testing.assert_allclose(run(slope, VALUES), difference, 1e-4)
    assert_typesets(dv.formula(dv.grad(f), first, *others))


@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (4, 4), (7, 7), (5, 3, 3)])
def test_cofactors_are_shown_by_the_inverse(shape):
    M, value = dv.variable("M", shape), np.random.default_rng(1).normal(size=shape)
    shown = str(np.sum(det(M)).delta(M))
    assert "inv(M)" in shown and "%" not in shown
    expected = det(value)[..., None, None] * inv(value).mT
    np.testing.assert_allclose(run(shown, {"M": value}), expected, 1e-9)


def test_the_jacobian_of_a_fit_is_its_columns():
    shown = str(dv.formula(dv.jacobian(lambda p, t: p[0] * exp(-p[1] * t)), np.ones(2), np.ones(9)))
    assert shown == "column_stack([u, -p[0] * t * u])\nwhere\n  u = exp(-p[1] * t)"


def test_the_members_of_a_batch_stop_one_by_one():
    shown = str(dv.formula(dv.vmap(halved, (0, None)), VALUES["y"], VALUES["k"]))
    expected = [halved(r, VALUES["k"]) for r in VALUES["y"]]
    np.testing.assert_allclose(run(shown, VALUES | {"r": VALUES["y"]}), expected)


def test_latex_lists_all_cases_under_one_brace():
    r = dv.variable("r")
    typeset = np.where(r < 0, 0, np.where(r < 1, r**3, 3 * r - 2)).delta(r)._repr_latex_()
    assert typeset.count(r"\begin{cases}") == 1 and typeset.count(r"\\") == 2


def test_a_special_case_that_the_user_wrote_stays():
    r = dv.variable("r")
    assert str(np.where(r == 0, 1, sin(r) / r)) == "where(r == 0, 1, sin(r) / r)"
    assert str(np.where(r > 0, 1, np.nan)) == "where(r > 0, 1, nan)"
    assert str(np.sqrt(r**2)) == "sqrt(r**2)"
    assert str((1e-200 * r) ** 2) == "1e-200**2 * r**2"


OPERATIONS = [
    *["{} + {}", "{} - {}", "{} * {}", "{} * {}", "{} / {}", "-{}", "{} ** 2", "{} ** -3"],
    *["np.sqrt({} ** 2)", "(1 + {} ** 2) ** 1.5", "np.abs({}) ** b", "np.sum(x * {})"],
    *["np.sin({})", "np.cos({}) ** 2", "np.tanh({})", "F @ (x + {})", "np.maximum({}, {})"],
    *["np.where(x - a > 0.1 * {}, {}, {})", "np.where(a < b, {}, {})"],
]


def random_source(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "a", "x", "x", "x[1]", "F[0]", "2.0", "0.5", "8.314"])
    parts = [f"({random_source(rng, rng.randrange(depth))})" for _ in range(3)]
    return rng.choice(OPERATIONS).format(*parts)


@pytest.mark.parametrize("seed", range(4))
def test_tidying_keeps_the_value_of_random_formulas(seed):
    rng = random.Random(seed)
    variables = {name: dv.variable(name, np.shape(VALUES[name])) for name in "abxF"}
    for _ in range(15):
        source = f"a * x[0] * ({random_source(rng, 5)})"
        value = eval(source, {"np": np} | variables)
        for tensor in (value, value.delta(variables["a"]), value.delta(variables["x"])):
            if "operations" not in (text := str(tensor)):
                plain = dv.compile([*variables.values()], tensor, "numpy")
                expected = plain(*[VALUES[name] for name in variables])
                size = 1 + np.max(abs(expected))
                np.testing.assert_allclose(
                    run(text, VALUES), expected, 0, 1e-4 * size, err_msg=source
                )


def test_sympy_finds_factors_unless_its_time_is_up(monkeypatch):
    a, b = dv.variable("a"), dv.variable("b")
    square = a * a + 2 * a * b + b * b
    assert str(square) == "(a + b)**2"
    monkeypatch.setattr(formulas, "_TIDYING_SECONDS", -1)
    assert str(square) == "a**2 + 2 * a * b + b**2"


def test_the_time_limit_ends_an_endless_computation_in_any_thread():
    ended = []

    def endless():
        with pytest.raises(OutOfTime), Deadline(0.01).enforced():
            while True:
                abs(1)
        ended.append(True)

    thread = threading.Thread(target=endless)
    thread.start()
    thread.join()
    assert ended


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: float


def test_a_function_has_the_names_of_its_source():
    design, target = VALUES["X"], VALUES["y"]

    def loss(beta, *, penalty):
        return np.sum((design @ beta - target) ** 2) + penalty * np.sum(beta**2)

    shown = str(dv.formula(dv.grad(loss), [1.0, 2.0, 3.0], penalty=0.5))
    assert shown == "2 * (penalty * beta + design.T @ (design @ beta - target))"

    slope = dv.grad(lambda spring, r: spring.stiffness * (r - spring.rest) ** 2 / 2)
    found = run_all(
        str(dv.formula(slope, Spring(2.0, 1.0), 4.0)), {"r": 4, "stiffness": 2, "rest": 1}
    )
    assert found["d_stiffness"] == 4.5 and found["d_rest"] == -6

    q = dv.variable("q", 3)
    assert str(dv.formula(dv.compile([q], sin(q)), np.ones(3))) == "sin(q)"
    assert str(dv.formula(lambda x: sin(x), q)) == "sin(q)"
    assert str(dv.formula(dv.jit(lambda x, n: x**n, static_argnums=1), 2.0, 3)) == "x**3"


def test_a_formula_for_one_path_says_so():
    def head(x):
        return x[:1] if x[0] > 0 else x

    formula, remark = str(dv.formula(head, np.ones(3))).splitlines()
    assert formula == "x[:1]" and "for the path" in remark and "if x[0] > 0" in remark


@pytest.mark.parametrize(
    "f",
    [
        lambda v: np.array([v[0] * v[1], v[1]]),
        lambda v: scipy.special.logsumexp(v),
        lambda v: math.sin(v[0]),
        lambda v: max(v[0], v[1]),
        lambda v: huber(v[0], v[1]),
    ],
)
def test_what_needs_a_trace_shows_the_way_for_variables(f):
    v = dv.variable("x", 3)
    with pytest.raises(dv.DerivantError, match=r"dv\.jit\(lambda v: \.\.\.\)\(v\)"):
        f(v)
    np.testing.assert_allclose(run(str(dv.jit(f)(v)), VALUES), f(VALUES["x"]))
