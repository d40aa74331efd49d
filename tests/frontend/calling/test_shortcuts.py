"""Repeated calls: they run little Python, and notice every change that the long way would."""

import collections
import dataclasses
import gc
import inspect
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import derivant as dv

X = np.array([1.0, 2.0, 3.0])
Pair = collections.namedtuple("Pair", "a b")


def frames_entered(call):
    """How many Python functions a warm `call()` enters, besides itself."""
    for _ in range(4):
        call()
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call") - 1


def energy(x, scale=1.0):
    return scale * np.sum(np.sin(x) ** 2)


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float
    depth: int = 1000


def test_a_plain_call_enters_no_python(native_backend):
    scale, weights, table = 2.0, np.ones(3), {"powers": [2, 3]}
    f = dv.value_and_grad(lambda x, t: t * scale * energy(weights[0] * x ** table["powers"][0]))
    points = [np.ones(n) for n in range(1, 8)]
    assert frames_entered(lambda: f(X, 0.5)) == 0
    assert frames_entered(lambda: [f(x, 0.5) for x in points]) == 0


def test_importing_loads_no_native_code():
    code = "import sys, derivant; assert 'llvmlite' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_other_ways_of_calling_enter_little(native_backend):
    plain, named, on_lists = (dv.grad(energy) for _ in range(3))
    sparse = dv.hessian(energy, sparse=True)
    by_name = dv.grad(lambda p: energy(p["x"], p["scale"]))
    by_field = dv.grad(lambda p: energy(p.weights, p.bias))
    layer, buffer, listed, view = Layer(X, 2.0), np.empty(3), list(X), np.repeat(X, 2)[::2]
    stepper = dv.Stateful(lambda state: {"x": state["x"] / 2}, {"x": X})
    problem = dv.NonlinearProblem(energy, np.sin, X)
    for most, call in [
        (1, lambda: plain(X, out=buffer)),
        (2, lambda: named(X, scale=2.0)),
        (4, lambda: on_lists(listed)),
        (6, lambda: plain(view)),
        (2, lambda: sparse(X)),
        (1, lambda: by_name({"x": X, "scale": 2.0})),
        (3, lambda: by_field(layer)),
        (6, stepper),
        (14, lambda: dv.value_and_grad(energy)(X)),
        (12, lambda: dv.jvp(energy, (X,), (X,))),
        (12, lambda: dv.jvp(lambda x: energy(x, layer.bias), (X,), (X,))),
        (10, lambda: problem.jacobian(X)),
    ]:
        assert frames_entered(call) <= most, inspect.getsource(call)


OFFSET = 0.0


def shifted(x, by=1.0, *, times=1.0):
    return times * abs(x + by + OFFSET)


def test_native_guards_notice_each_change(native_backend, monkeypatch):
    scale, weights, table = 2.0, np.ones((2, 2)), {"terms": [1.0, 2.0]}

    def f(x):
        return scale * shifted(x) * np.sum(weights[0]) * sum(table["terms"])

    def rescale():
        nonlocal scale
        scale = 3.0

    g = dv.jit(f)
    for change in [
        rescale,
        lambda: weights.__setitem__((0, 1), 4.0),
        lambda: weights.resize((1, 4), refcheck=False),
        lambda: table["terms"].__setitem__(0, 5.0),
        lambda: table["terms"].extend([1.0] * 20),
        lambda: table["terms"].pop(),
        lambda: table.update(terms=[7.0]),
        lambda: monkeypatch.setitem(globals(), "OFFSET", 1.5),
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
        lambda: monkeypatch.setattr(shifted, "__defaults__", (4.0,)),
        lambda: monkeypatch.setattr(shifted, "__kwdefaults__", {"times": 6.0}),
        lambda: monkeypatch.setattr(shifted, "__code__", (lambda x, by, *, times: x).__code__),
    ]:
        before = [g(X) for _ in range(3)][-1]
        change()
        assert not np.allclose(f(X), before)
        assert_allclose(g(X), f(X))


def test_a_capture_that_is_set_to_an_equal_number_keeps_its_shortcut(native_backend):
    settings = {"scale": 2.5}
    f = dv.jit(lambda x: settings["scale"] * x)
    f(X)
    settings["scale"] = float("2.5")
    assert frames_entered(lambda: f(X)) <= 2


def test_lists_of_every_kind_after_one_of_floats(backend):
    def f(p):
        return np.sum(np.array([1.0] + p) ** 2) + 0.5 * np.array(p)  # noqa: RUF005

    g = dv.jit(f)
    lists = [[1.0, 2.0], list(X[:2]), [1, 2.5], [1, 2], [True, False], [1.0, 2.0, 3.0], [3.0], []]
    lists += [[np.float32(1), np.float32(2)], [np.array(1.0), 2.0], [4.0, 5.0]]
    for p in lists:
        for _ in range(2):
            assert_allclose(g(p), f(p))
    assert_allclose(g(X[:2]), f(X[:2]))


def test_a_complex_list_is_not_taken_for_a_real_one(default_backend):
    g = dv.jit(lambda p: p[0] * np.sum(p + [0.0] * 3))
    assert [g(p) for p in ([1.0, 2.0], [1.0, 2.0], [1j, 2.0], [1j, 3.0])] == [3, 3, 2j - 1, 3j - 1]


def test_nested_lists_and_other_layouts(default_backend):
    g, A = dv.jit(lambda a: np.ravel(a) * 2.0), np.arange(6.0).reshape(2, 3)
    forms = [A, A.tolist(), [tuple(row) for row in A], np.asfortranarray(A), A[::-1], A.T.tolist()]
    for a in forms * 2:
        for _ in range(2):
            assert_array_equal(g(a), np.ravel(a) * 2)


def test_keywords_in_any_order(default_backend):
    def f(x, a=1.0, b=2.0, mode="sum"):
        return a * x + b if mode == "sum" else a * x - b

    g = dv.jit(f)
    for keywords in [{}, {"a": 3.0}, {"b": 3.0}, {"a": 4.0, "b": 5.0}, {"b": 4.0, "a": 5.0}] * 2:
        for mode in ({}, {"mode": "sum"}, {"mode": "difference"}):
            for _ in range(2):
                assert_allclose(g(X, **keywords, **mode), f(X, **keywords, **mode))


def test_results_of_every_form_are_new_on_each_call(default_backend):
    def f(z):
        return {"pair": Pair(z.real[0], [z.imag, "text"]), "layer": Layer(z * 1j, 1.5), "": ()}

    g = dv.jit(f)
    for z in (X + 1j, X - 2j, X - 2j, X):
        found, expected = g(z), f(z)
        assert (type(found["pair"]), type(found["layer"]), found[""]) == (Pair, Layer, ())
        np.testing.assert_equal(found["pair"], expected["pair"])
        assert_array_equal(found["layer"].weights, 1j * z)
        found["pair"].b.clear()


def test_a_dataclass_that_gains_an_attribute(default_backend):
    g, layer = dv.grad(lambda p: getattr(p, "extra", 1.0) * p.bias * p.depth), Layer(X, 2.0)
    assert [g(layer).bias, g(layer).bias, g(Layer(X, 2.0, 7)).bias] == [1000, 1000, 7]
    layer.extra = 3.0
    assert g(layer).bias == 3000


def test_out_is_checked_on_a_repeated_call(default_backend):
    f, buffer = dv.jit(lambda x: (x[::-1] * 2, np.sum(x))), X.copy()
    for _ in range(2):
        found, total = f(buffer, out=(buffer, None))
    assert found is buffer and total == 12
    assert_array_equal(buffer, 4 * X)
    read_only = np.frombuffer(X.tobytes())
    for bad in [np.empty(3, np.float32), np.empty((1, 3)), read_only, [0.0] * 3]:
        with pytest.raises(dv.DerivantError, match=r"(?s)out= does not fit.*test_shortcuts\.py"):
            f(X, out=(bad, None))


def test_a_function_made_again_is_its_own_object_with_its_own_settings(monkeypatch):
    for backend in ("native", "numpy", "native"):
        monkeypatch.setenv("DERIVANT_BACKEND", backend)
        for _ in range(3):
            f = dv.jit(energy)
            assert not hasattr(f, "terminal")
            f.terminal = True
            assert f(X) == pytest.approx(energy(X))
            assert f.program(X).backend == backend


def test_functions_that_reuse_an_address_are_told_apart(default_backend):
    for k in range(6):
        scope = {}
        exec(f"f = lambda x: {k} * x", scope)
        assert [dv.jvp(scope["f"], 1.0, 1.0)[1] for _ in range(3)] == [k] * 3
        del scope
        gc.collect(0)


def test_a_function_that_has_been_called_is_freed(native_backend):
    f = dv.jit(lambda x: 2 * x)
    f(X), f(X)
    reference = weakref.ref(f)
    del f
    gc.collect()
    assert reference() is None


def test_the_signature_does_not_change_with_use(native_backend):
    product = dv.hvp(energy)
    before = inspect.signature(product)
    product(X, X)
    assert inspect.signature(product) == before
