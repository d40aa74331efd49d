"""Calling a compiled function: arguments, results, caches, threads and pickles."""

import array
import collections
import dataclasses
import gc
import inspect
import pickle
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import curve_fit

import derivant as dv
from derivant.calling import programs

X = np.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "a b")


@dv.jit
def decorated(x, scale=2.0):
    """Scales."""
    return scale * x


def test_input_forms(backend):
    unaligned = np.zeros(25, np.uint8)[1:].view(float)
    unaligned[:] = X
    read_only = np.frombuffer(X.tobytes())
    forms = [X, [1.0, 2, 3], [1, 2, 3], np.repeat(X, 2)[::2], X[::-1].copy()[::-1], read_only]
    forms += [unaligned, X.astype(">f8"), X.astype(object), array.array("d", X), X]
    forms += [pd.DataFrame({"a": X, "b": X}, index=[5, 6, 7])["a"], pd.Series(X, dtype="Float64")]
    g = dv.grad(lambda x, y: np.sum(x**3 * np.arange(3) * y))
    for form in forms:
        assert_array_equal(g(form, X), 3 * X**3 * np.arange(3))
    A = np.arange(6.0).reshape(2, 3)
    f = dv.jit(lambda a: a.ravel() * np.arange(6))
    for form in (A, np.asfortranarray(A), A.tolist(), A.T.copy().T):
        assert_array_equal(f(form), np.arange(6) ** 2)


@pytest.mark.parametrize("bad", [np.ma.array(X, mask=[0, 1, 0]), X[None].view(np.matrix)])
def test_inputs_with_other_arithmetic_are_refused(bad, default_backend):
    with pytest.raises(dv.DerivantError):
        decorated(bad)


def test_arguments_never_change_and_results_are_the_callers(backend):
    def f(x, y):
        x[0] = 7.0
        x *= 2
        return x, y, y

    f, x = dv.jit(f), X.copy()
    results = [*f(x, x), *f(x, x)]
    assert_array_equal(x, X)
    assert_array_equal(results, [[14, 4, 6], X, X] * 2)
    for k, result in enumerate(results):
        assert not any(np.shares_memory(result, other) for other in [x, *results[:k]])


def test_repeated_calls_notice_every_kind_of_change(backend):
    captured = {"k": 1.0}

    def f(t, p, mode, n):
        y = captured["k"] * t * p["x"][:n] + p["pair"].a
        return {"y": y if mode == "plain" else -y, "sum": np.sum(y), "mode": mode}

    g, p = dv.jit(f), {"x": X, "pair": Pair(1, None)}
    calls = [(0.5, p, "plain", 2), (np.float64(3), p, "plain", 2), (0.5, p, "plain", 3)]
    calls += [(0.5, p, "negated", 3), (2.0, p | {"pair": Pair(5, None)}, "negated", 3)]
    for captured["k"], args in [(1.0, args) for args in calls] + [(2.0, calls[-1])]:
        for _ in range(2):
            found, expected = g(*args), f(*args)
            np.testing.assert_equal(found, expected)
            assert type(found["sum"]) is np.float64


def test_numbers_do_not_recompile(default_backend):
    f = dv.jit(lambda t, x, n: t * x + n)
    program = f.program(0.0, X, 1)
    assert f.program(2.5, X + 1, 7) is f.program(np.float64(1), X, 2) is program
    assert f.program(0.0, X[:2], 1) is not program


def test_python_numbers_do_not_widen(backend):
    f, x = dv.jit(lambda x, a: a * x), X.astype(np.float32)
    for a in (0.1, np.float64(0.1), 0.1):
        assert f(x, a).dtype == (a * x).dtype


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: sum(x**k for k in range(n)),
        lambda x, n: x[:n],
        lambda x, n: x if n > 1 else -x,
        lambda x, n: x[0] * np.ones(n),
        lambda x, n: x[0] * np.linspace(0, 1, n),
        lambda x, n: x * [4.0, 5.0, 6.0][n],
        lambda x, n: x * {1: 2.0}.get(n, 3.0),
        lambda x, n: x * {"k1": 2.0, "k2": 3.0}[f"k{n}"],
        lambda x, n: x * float(n),
        lambda x, n: x * X[n],
        lambda x, n: x * 10**-n + 2 ** (40 * n),
        lambda x, n: x[: 2**n],
    ],
)
def test_an_integer_whose_value_is_needed(f, default_backend):
    g = dv.jit(f)
    for n in (1, 2, 1):
        assert_allclose(g(X, n), f(X, n))
    assert g.program(X, 1) is g.program(2 * X, 1)


def test_only_the_needed_integer_is_fixed(default_backend):
    f = dv.jit(lambda x, n, shift, flag: x[:n] + shift if flag is True else x)
    assert f.program(X, 2, 5, True) is f.program(X, 2, 6, True)
    assert_array_equal(f(X, 2, 6, True), [7, 8])
    assert_array_equal(f(X, 2, 6, False), X)


def test_static_arguments(default_backend):
    f = dv.jit(lambda x, p: x**p if p > 1 else x, static_argnums=1)
    assert_allclose([f(X, 2.0), f(X, p=3.0), f(X, 0.5)], [X**2, X**3, X])
    assert_allclose(dv.jacobian(f)(X, 2.0), np.diag(2 * X))
    g = dv.jit(lambda x, act, S, frame: act(S @ x) + frame["a"].to_numpy())
    S, frame = scipy.sparse.csr_array(np.eye(3)[::-1]), pd.DataFrame({"a": X})
    for act in (np.sin, lambda x: np.array([x[2], x[1], 1.0])):
        assert_allclose(g(X, act, S, frame), act(X[::-1]) + X)


def test_out(backend):
    f, buffer = dv.value_and_grad(lambda x: np.sum(x * np.roll(x, 1))), np.empty(3)
    value, gradient = f(X, out=(None, buffer))
    assert gradient is buffer and value == 11
    assert_array_equal(buffer, [5, 4, 3])
    f(buffer, out=(None, buffer))
    assert_array_equal(buffer, [7, 8, 9])
    J = dv.jacobian(np.square, sparse=True)
    matrix = J(X)
    assert J(2 * X, out=matrix) is matrix
    assert_array_equal(matrix.data, 4 * X)
    for bad in (buffer, (None, np.empty(4))):
        with pytest.raises(dv.DerivantError, match="out="):
            f(X, out=bad)


def test_index_out_of_range(backend):
    f = dv.jit(lambda x, i: x[i])
    assert f(X, -1) == 3
    with pytest.raises(IndexError):
        f(X, 3)


def test_a_result_that_is_an_object_is_refused(default_backend):
    with pytest.raises(dv.DerivantError, match="SimpleNamespace"):
        dv.jit(lambda x: types.SimpleNamespace(y=x))(X)


@dataclasses.dataclass(frozen=True, slots=True)
class Decay:
    scale: np.ndarray
    rate: float
    terms: int = 2
    name: str = "decay"

    def total(self):
        return sum(np.sum(self.scale) * self.rate**k for k in range(1, self.terms + 1))


def test_dataclasses_as_points_results_and_carries(backend):
    gradient = dv.grad(lambda p: p.total())
    for rate in (2.0, 3.0, 3.0):
        slopes = gradient(Decay(X, rate))
        assert (type(slopes), slopes.rate, slopes.name) == (Decay, 6 + 12 * rate, "decay")
        assert_array_equal(slopes.scale, [rate + rate**2] * 3)
    assert gradient.program(Decay(X, 1.0)) is gradient.program(Decay(2 * X, 5.0))
    assert dv.hessian(Decay.total)(Decay(X, 2.0)).rate.rate == 12
    assert dv.jvp(Decay.total, (Decay(X, 2.0),), (Decay(0 * X, 1.0),))[1] == 30
    assert dv.jit(lambda x: Decay(x, x[1]))(X).rate == 2
    doubled = dv.fori_loop(
        0, 3, lambda _, p: dataclasses.replace(p, rate=2 * p.rate), Decay(X, 1.0)
    )
    assert doubled.rate == 8


def test_a_dataclass_that_keeps_changing_does_not_keep_compiling():
    total = dv.jit(Decay.total)
    assert [total(Decay(X, rate)) for rate in (1.0, 2.0, 3.0)] == [12, 36, 72]
    assert total.program(Decay(X, 4.0)) is total.program(Decay(-X, 5.0))
    distinct = dv.jit(lambda p: p.rate * len(p.scale.tobytes()))
    assert [distinct(Decay(X, rate)) for rate in (1.0, 2.0, 3.0)] == [24, 48, 72]


def test_name_signature_and_methods(default_backend):
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Scales.")
    assert list(inspect.signature(dv.grad(decorated)).parameters) == ["x", "scale"]
    assert curve_fit(dv.jit(lambda t, a, b: a * t + b), X, 2 * X + 1)[0] == pytest.approx([2, 1])

    class Spring:
        k = 3.0

        @dv.jit
        def force(self, x):
            return -self.k * x

    assert_array_equal(Spring().force(X), -3 * X)


def test_eight_threads_compile_once(backend):
    traces, start = [], threading.Barrier(8)
    g = dv.grad(lambda x: traces.append(1) or np.sum(x**3))

    def work(k):
        start.wait()
        return all(np.array_equal(g(X + k + i), 3 * (X + k + i) ** 2) for i in range(200))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert traces == [1]


def test_pickle(default_backend):
    k = np.array([2.0, 3, 4])
    H = dv.hessian(dv.jit(lambda x, n: np.sum(k * x**n), static_argnums=1), sparse=True)
    H(X, 2)
    assert_array_equal(pickle.loads(pickle.dumps(H))(X, 2).data, 2 * k)
    assert_array_equal(pickle.loads(pickle.dumps(decorated))(X), 2 * X)


def test_pickle_of_a_deep_graph(default_backend):
    x = y = dv.variable("x", 3)
    expected = X
    for _ in range(1200):
        y, expected = np.sin(y), np.sin(expected)
    assert_allclose(pickle.loads(pickle.dumps(dv.compile([x], y)))(X), expected)


def test_caches_are_bounded(default_backend, monkeypatch):
    monkeypatch.setattr(programs, "MAX_SIGNATURES", 4)
    k = [1.0]
    f = dv.jit(lambda x: k[0] * x)
    made = [weakref.ref(f.program(np.ones(n))) for n in range(1, 12)]
    made += [weakref.ref(f.program(X)) for k[0] in np.arange(10.0)]
    gc.collect()
    assert sum(program() is not None for program in made) <= 3 + programs.MAX_VERSIONS


def test_a_discarded_function_frees_what_it_held(backend):
    def make():
        data = np.linspace(0, 1, 1000)
        g = dv.grad(lambda x: np.sum(np.sin(x * data)))
        g(1.0)
        return [weakref.ref(held) for held in (data, g, g.program(1.0))]

    references = make()
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_compile_from_variables(backend):
    A, x = dv.variable("A", (2, 3)), dv.variable("x", 3)
    y, a = np.sum((A @ x) ** 2), np.arange(6.0).reshape(2, 3)
    value, H = dv.compile([A, x], [y, dv.simplify(y.delta(x).delta(x))])(a, X)
    assert value == np.sum((a @ X) ** 2)
    assert_allclose(H, 2 * a.T @ a)
    assert_allclose(dv.grad(dv.compile([A, x], y), 1)(a, X), 2 * a.T @ a @ X)


def test_compile_checks_its_inputs(default_backend):
    x, y = dv.variable("x", 3), dv.variable("y", 3)
    for attempt, message in [
        (lambda: dv.compile([x], x + y), "'y'"),
        (lambda: dv.compile([x, x], x), "distinct"),
        (lambda: dv.compile([2 * x], x), "variables"),
        (lambda: dv.compile([x], x)(X[:2]), r"'x' has shape \(3,\)"),
        (lambda: dv.compile([x], x)(X, X), "Expected 1"),
    ]:
        with pytest.raises(dv.DerivantError, match=message):
            attempt()


def test_a_transform_made_again_reuses_its_program(default_backend):
    scale = [2.0]

    def make():
        return dv.hessian(lambda x: scale[0] * np.sum(x**3))

    gc.collect()
    assert make().program(X) is make().program(X)
    scale[0] = 3.0
    assert_allclose(make()(X), np.diag(18 * X))


def test_functions_with_equal_defaults_watch_their_own(default_backend):
    weights = [np.ones(3), np.ones(3)]
    gradients = [dv.grad(lambda x, w=w: w @ x) for w in weights]
    assert [g(X)[0] for g in gradients] == [1, 1]
    weights[1][0] = 5
    assert [g(X)[0] for g in gradients] == [1, 5]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: np.sum(x[:1][i]),
        lambda x, i: np.ones(3)[i] @ x[:2],
        lambda x, i: x[0] + np.sum(np.arange(3.0)[i]),
        lambda x, i: np.sum(dv.vmap(lambda k: x[0] + 0 * x[k])(i)),
        lambda x, i: dv.scan(lambda c, k: (c + x[:1][k], None), 0.0, i)[0],
    ],
)
def test_an_index_is_checked_even_if_the_result_does_not_depend_on_it(default_backend, f):
    gradient = dv.grad(f)
    gradient(X, np.array([0, -1]))
    with pytest.raises(IndexError):
        gradient(X, np.array([0, 3]))


def test_python_integers_do_not_wrap_on_their_way_to_a_float(default_backend):
    def f(x, n):
        return x / n**3, x * (n * n - (n - 1) * (n + 1))

    assert_allclose(dv.jit(f)(2.0, 10**9), f(2.0, 10**9))


def test_a_column_can_be_asked_for_its_values(default_backend):
    f = dv.jit(lambda column: column.values * column.to_numpy(float))
    assert_allclose(f(pd.Series(X)), X * X)
