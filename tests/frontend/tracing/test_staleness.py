"""After any change to what a function captures, the compiled function agrees with the plain one."""

import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import logging
import math
import sys
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import derivant as dv

pytestmark = pytest.mark.usefixtures("default_backend")

X = np.array([0.5, -1.5, 2.0])


def follows(f, *changes, args=(X,)):
    """Check each change, and that calls in between compile nothing."""
    compiled, before = dv.jit(f), None
    for change in (lambda: None, *changes):
        change()
        expected = np.array(f(*args))
        assert before is None or not np.array_equal(before, expected), "the change did nothing"
        np.testing.assert_allclose(compiled(*args), expected, rtol=1e-14)
        assert compiled.program(*args) is compiled.program(*args)
        before = expected


def module(source):
    made = types.ModuleType("model")
    exec(source, vars(made))
    return made


def setting(owner, name, value):
    return lambda: setattr(owner, name, value)


def putting(owner, key, value):
    return lambda: owner.__setitem__(key, value)


def test_globals_helpers_and_defaults():
    m = module(
        "k = 2.0\ndef g(x, a=1.0, *, b=0.0): return k * x * a + b\ndef f(x): return abs(g(x))"
    )
    follows(
        m.f,
        setting(m, "k", 3.0),
        setting(m.g, "__defaults__", (5.0,)),
        putting(m.g.__kwdefaults__, "b", 1.0),
        setting(m.g, "__code__", (lambda x, a, *, b: x + a).__code__),
        setting(m, "g", np.sin),
        setting(m, "abs", np.exp),
    )


def test_attributes_of_another_module(monkeypatch):
    m = module("import numpy as np\nk = 2.0\ndef g(x): return np.array([k, x[0]])")
    monkeypatch.setitem(sys.modules, "model", m)

    def importing(x):
        from model import g

        return g(x)

    follows(lambda x: m.k * x, setting(m, "k", 4.0))
    follows(lambda x: m.g(x), setting(m, "k", 5.0))
    follows(importing, setting(m, "k", 6.0))


def test_closure():
    k = 0.0

    def rebind(value):
        nonlocal k
        k = value

    follows(lambda x: np.copysign(x, k), lambda: rebind(-0.0), lambda: rebind(np.array([1, -1, 1])))


def test_an_equal_number_is_no_change():
    p = {"k": 2.5, "unread": 1}
    f = dv.jit(lambda x: p["k"] * x)
    program = f.program(X)
    p.update(k=float("2.5"), unread=2, new=3)
    assert f.program(X) is program


@pytest.mark.parametrize(
    "kind", [dict, collections.OrderedDict, functools.partial(collections.defaultdict, int)]
)
def test_dicts(kind):
    p = kind(a=1.0, inner={"b": [2.0, 3.0]})
    follows(
        lambda x: p["a"] * x + p["inner"]["b"][-1] + p.get("c", 0),
        putting(p, "a", 2.0),
        putting(p["inner"]["b"], 1, 7.0),
        lambda: p["inner"]["b"].append(9.0),
        putting(p, "c", 1.0),
    )
    q = kind(a=1.0)
    follows(lambda x: x * sum(q.values()), putting(q, "b", 1.0), putting(q, "a", 5.0))
    follows(lambda x: (lambda a, b: a * x + b)(**q), putting(q, "b", 3.0))
    follows(lambda x: x * dict(q)["a"] + q.copy()["b"], putting(q, "a", 6.0))


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1],
        lambda a: a[:, 0],
        lambda a: a.astype(">f8"),
        lambda a: a[0, 0, ...],
    ],
)
def test_array_in_place(view):
    a = view(np.arange(9.0).reshape(3, 3))
    follows(lambda x: a * x, putting(a, (0,) * a.ndim, 11.0), putting(a, ..., np.nan))


def test_array_reshaped_in_place():
    a = np.arange(3.0)
    follows(lambda x: a * x, lambda: a.resize((3, 1), refcheck=False))


class Base:
    gain = 1.0

    def __init_subclass__(cls):
        Base.registered = [*getattr(Base, "registered", []), cls]

    def rate(self, x):
        return np.array([math.exp(x[0]) * self.gain, self.k])


class Model(Base):
    def __init__(self, k):
        self.k, self.options = k, types.SimpleNamespace(shift=0.0)

    @property
    def twice(self):
        return math.sqrt(4) * self.k

    @staticmethod
    def wave(x):
        return math.sin(x)

    def rate(self, x):
        return super().rate(x) + super(Model, self).rate(x) + self.wave(x[1])  # noqa: UP008

    def __call__(self, x):
        return self.rate(x) * self.twice + self.options.shift


@pytest.mark.parametrize("route", ["object", "method", "captured", "partial", "argument", "list"])
def test_objects(route, monkeypatch):
    model = Model(2.0)
    models = [model]
    f, *extra = {
        "object": [model],
        "method": [model.__call__],
        "captured": [lambda x: model(x)],
        "partial": [functools.partial(Model.__call__, model)],
        "argument": [lambda x, m: m(x), model],
        "list": [lambda x: sum(m(x) for m in models if isinstance(m, Base))],
    }[route]
    follows(
        f,
        setting(model, "k", 3.0),
        setting(model.options, "shift", 1.0),
        lambda: monkeypatch.setattr(Base, "gain", 2.0),
        lambda: monkeypatch.setattr(Model, "gain", 3.0),
        setting(model, "gain", 5.0),
        lambda: monkeypatch.setattr(Model, "wave", staticmethod(np.cos)),
        args=(X, *extra),
    )
    assert Base.registered == [Model]


def test_slots_frozen_dataclasses_and_named_tuples():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        k: float

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        a: np.ndarray
        shift: float = 0.0

    class Pair(collections.namedtuple("Pair", "u v")):
        def length(self):
            return math.hypot(self.u, self.v[0])

    s, frozen, pair = Slotted(1.0), Frozen(np.ones(3)), Pair(1.0, [2.0])

    def f(x):
        moved = dataclasses.replace(frozen, shift=x[0])
        return s.k * moved.a + moved.shift + pair._replace(u=x[1]).length()

    follows(f, setting(s, "k", 2.0), putting(frozen.a, 0, 4.0), putting(pair.v, 0, 3.0))


def test_a_copy_of_an_object():
    model = Model(1.0)
    for duplicate in (copy.copy, copy.deepcopy):
        follows(lambda x, new=duplicate: new(model)(x), setting(model, "k", model.k + 1))


def test_objects_as_keys():
    first, second = Model(1.0), Model(2.0)
    weights = {first: 1.0, second: 2.0}
    follows(
        lambda x: x * weights[first] + sum(m.k for m in weights),
        setting(second, "k", 5.0),
        putting(weights, first, 3.0),
    )


def test_library_objects():
    S, frame, line = (
        scipy.sparse.csr_array(np.eye(3)),
        pd.DataFrame({"a": X, "s": list("abc")}),
        np.poly1d([1.0, 2]),
    )
    follows(lambda x: S @ x, putting(S.data, 0, 5.0), setting(S, "data", np.arange(3.0)))
    follows(lambda x: frame["a"].to_numpy() * x, putting(frame.loc, (0, "a"), 7.0))
    follows(lambda x: line(2.0) * x, putting(line, 0, 9.0))


def test_subclass_of_dict():
    class Options(dict):
        __getattr__ = dict.__getitem__

    options = Options(k=1.0)
    follows(lambda x: options.k * x, putting(options, "k", 2.0))


def test_methods_of_classes_that_have_no_twin():
    m = module("k = 1.0\ndef scale(): return k")

    class Options(dict):
        def rate(self):
            return m.scale()

    class Mode(enum.Enum):
        FAST = 1

        @property
        def rate(self):
            return m.scale()

    options, mode = Options(), Mode.FAST
    for f in (lambda x: options.rate() * x, lambda x: Mode.FAST.rate * x, lambda x: mode.rate * x):
        follows(f, setting(m, "k", m.k + 1))


def test_a_counting_decorator():
    def counted(x):
        counted.calls += 1
        return x

    counted.calls, compiled = 0, dv.jit(counted)
    program = compiled.program(X)
    counted(X)
    assert compiled.program(X) is program and counted.calls == 2


def test_through_decorators_and_other_compiled_functions():
    p = {"k": 1.0}

    @np.errstate(all="ignore")
    def inner(x):
        return np.array([p["k"] * math.sin(x)])

    follows(lambda x: inner(x[0]), putting(p, "k", 2.0))
    compiled = dv.jit(inner)
    follows(lambda x: compiled(1.0) * x, putting(p, "k", 3.0))


def test_deleted_capture_raises_as_python_would():
    p = {"k": 1.0}
    f = dv.jit(lambda x: p["k"] * x)
    f(X)
    del p["k"]
    with pytest.raises(KeyError):
        f(X)


def test_counters_and_logs_happen_once_and_cause_no_retrace():
    m = module("calls = 0")
    count, log, stats, model = 0, [], collections.Counter(k=2), Model(1.0)
    model.calls = 0

    def f(x):
        nonlocal count
        count += 1
        m.calls += 1
        model.calls += 1
        stats["calls"] += 1
        log.append(x.copy())
        model.last = x
        logging.getLogger("model").info("at %s", x)
        with contextlib.redirect_stdout(None):
            print(f"{x[0]:.3f}")
        return stats["k"] * x * model.k

    compiled = dv.jit(f)
    program = compiled.program(X)
    assert (count, m.calls, model.calls, stats["calls"], len(log)) == (1,) * 5
    assert not hasattr(model, "last")
    f(X)
    log.clear()
    assert compiled.program(X) is program
    follows(f, putting(stats, "k", 3), setting(model, "k", 2.0))


def test_values_that_the_function_caches_or_puts_back():
    class Lazy:
        def __init__(self):
            self.n, self.table, self.scale = 2.0, None, [1.0]

        @functools.cached_property
        def offset(self):
            return np.zeros(3) + self.n

        def __call__(self, x):
            if self.table is None:
                self.table = np.ones(3) * self.n
            self.scale = np.array(self.scale)
            return self.table * x * self.scale + self.offset

    lazy = Lazy()
    compiled = dv.jit(lazy)
    for change in [
        setting(lazy, "n", 2.0),
        setting(lazy, "table", X),
        setting(lazy, "scale", [4.0]),
    ]:
        change()
        found = compiled(X)
        assert type(lazy(X)) is np.ndarray
        np.testing.assert_allclose(found, lazy(X))
        assert compiled.program(X) is compiled.program(X)


RAW_READS = """
import builtins, collections, copy, functools, inspect, types
import derivant as dv
class Model:
    def inherited(self): return super().__getattribute__("k")
get, table, ordered = dict.get, {}, collections.OrderedDict()
defaults = collections.defaultdict(float)
model, record, other = Model(), types.SimpleNamespace(), types.SimpleNamespace(k=2.0)
compiled, partial, cached = dv.jit(abs), functools.partial(abs), functools.cache(lambda: 0)
def set_all(k):
    table["k"] = ordered["k"] = defaults["k"] = k
    model.k = model.__k__ = record.k = compiled.k = partial.k = cached.k = k
    if k > 2:
        compiled.new = partial.new = k
set_all(2.0)
"""


@pytest.mark.parametrize(
    "read",
    [
        *("dict.get(table, 'k')", "get(table, 'k')", "sum(builtins.dict.values(table))"),
        *("collections.OrderedDict.__getitem__(ordered, 'k')", "dict.__eq__({'k': 2.0}, table)"),
        *("type(table)(table)['k']", "(defaults | {})['k']", "copy.copy(defaults)['k']"),
        *("object.__getattribute__(model, 'k')", "model.inherited()", "model.__k__"),
        *("inspect.getattr_static(model, 'k')", "object.__getstate__(model)['k']"),
        *("record == other", "other != record", "copy.replace(record).k", "'3' in str(record)"),
        *("compiled.k", "partial.k", "cached.k", "getattr(compiled, 'new', 1)"),
        "hasattr(partial, 'new')",
    ],
)
def test_reads_that_skip_the_usual_methods(read):
    m = module(f"{RAW_READS}def f(x): return x * ({read})")
    follows(m.f, lambda: m.set_all(3.0))


def test_sparse_derivative_follows_its_index_argument():
    J = dv.jacobian(lambda x, i: x[i] ** 2, sparse=True)
    indices = np.array([0, 2])
    for last in (2, 1, 2):
        indices[1] = last
        np.testing.assert_array_equal(J(X, indices).toarray(), np.diag(2 * X)[indices])
        assert J(X, indices).nnz == 2
