"""Whatever a function reads or changes, each call gives what the plain function would."""

import collections
import contextvars
import dataclasses
import datetime
import functools
import gc
import importlib
import itertools
import math
import os
import random
import sys
import sysconfig
import threading
import time
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import derivant as dv
from derivant.tracing import ownership

X = np.array([0.5, -1.5, 2.0])


def module(source, name="model"):
    made = types.ModuleType(name)
    exec(source, vars(made))
    return made


class Box:
    k = 1.0


# Each gives a function that reads a number, and one that changes it.


def stateful(_):
    state = dv.Stateful(lambda s, k: {"k": s["k"] * 0 + k}, {"k": 1.0}, backend="numpy")
    return lambda: state.state["k"], state


def cached(_):
    box = Box()
    helper = functools.lru_cache(lambda name: getattr(box, name))
    return lambda: helper("k"), lambda k: (setattr(box, "k", k), helper.cache_clear())


def in_a_dict(read):
    def make(_):
        table = {"k": 1.0}
        return read(table), lambda k: table.update(k=k)

    return make


def in_an_attribute(kind, wrap=lambda x: lambda: x.k):
    def make(_):
        owner = kind()
        owner.k = 1.0
        return wrap(owner), functools.partial(setattr, owner, "k")

    return make


def context_variable(_):
    variable = contextvars.ContextVar("k", default=1.0)
    return lambda: variable.get(), variable.set


def in_a_module(read):
    def make(monkeypatch):
        m = module("k = 1.0\ndef in_class():\n class C: j = k\n return C.j")
        monkeypatch.setitem(sys.modules, "model", m)
        return functools.partial(read, m), functools.partial(setattr, m, "k")

    return make


def added_to_a_class(_):
    class Late:
        pass

    late = Late()
    return lambda: getattr(late, "k", 1.0), functools.partial(setattr, Late, "k")


def under_a_metaclass(_):
    class Meta(type):
        scale = 1.0

        def rate(cls):
            return math.sqrt(cls.scale**2)

    class Model(metaclass=Meta):
        pass

    return lambda: Model.rate(), functools.partial(setattr, Meta, "scale")


def behind_a_look_up(_):
    table = {"k": 1.0}

    class Indirect:
        def __getattribute__(self, name):
            return table[name] if name == "k" else object.__getattribute__(self, name)

    indirect = Indirect()
    return lambda: indirect.k, lambda k: table.update(k=k)


def another_class(_):
    box = Box()
    return lambda: box.k, lambda k: setattr(box, "__class__", type("Box", (Box,), {"k": k}))


def added_to_a_function(_):
    def helper():
        pass

    return lambda: getattr(helper, "k", 1.0), functools.partial(setattr, helper, "k")


def registered(_):
    class Plugin:
        pass

    kept = []
    return (
        lambda: max([1.0, *[getattr(kind, "k", 0.0) for kind in Plugin.__subclasses__()]]),
        lambda k: kept.append(type("New", (Plugin,), {"k": k})),
    )


def environment(monkeypatch):
    return lambda: float(os.getenv("K", "1")), lambda k: monkeypatch.setenv("K", repr(k))


def frame(_):
    table = pd.DataFrame({"k": [1.0, 2.0], "name": ["a", "b"]})
    return lambda: table["k"].iloc[0], functools.partial(table.loc.__setitem__, (0, "k"))


def spline(_):
    curve = CubicSpline([0, 1, 2], [1, 2, 5])
    return lambda: float(curve(0.0)), functools.partial(curve.c.__setitem__, (3, 0))


def frozen_dict(_):
    table = frozendict(k=[1.0])
    return lambda: table["k"][0], functools.partial(table["k"].__setitem__, 0)


def buffer(_):
    data = bytearray(1)
    return lambda: data[0], lambda k: data.__setitem__(0, int(k))


HOLDERS = {
    "stateful": stateful,
    "lru_cache": cached,
    "mapping proxy": in_a_dict(lambda d: lambda p=types.MappingProxyType(d): p["k"]),
    "dict view": in_a_dict(lambda d: lambda v=d.values(): sum(v)),  # noqa: B008
    "chain map": in_a_dict(lambda d: lambda m=collections.ChainMap({}, d): m["k"]),
    "dict": in_a_dict(lambda d: lambda: d["k"]),
    "object": in_an_attribute(Box),
    "thread local": in_an_attribute(threading.local),
    "weak reference": in_an_attribute(Box, lambda x: lambda r=weakref.ref(x): r().k),  # noqa: B008
    "weak proxy": in_an_attribute(Box, lambda x: lambda p=weakref.proxy(x): p.k),  # noqa: B008
    "list subclass": in_an_attribute(type("Items", (list,), {})),
    "context variable": context_variable,
    "import_module": in_a_module(lambda _: importlib.import_module("model").k),
    "sys.modules": in_a_module(lambda _: sys.modules["model"].k),
    "class body": in_a_module(lambda m: m.in_class()),
    "class attribute": added_to_a_class,
    "__getattribute__": behind_a_look_up,
    "__class__": another_class,
    "__subclasses__": registered,
    "function attribute": added_to_a_function,
    "float subclass": in_an_attribute(type("Number", (float,), {})),
    "metaclass": under_a_metaclass,
    "environment": environment,
    "frame": frame,
    "spline": spline,
    "frozendict": frozen_dict,
    "bytearray": buffer,
}


def test_every_holder_is_followed(backend, monkeypatch):
    for name, make in HOLDERS.items():
        read, write = make(monkeypatch)
        gradient = dv.grad(lambda x, read=read: read() * np.sum(x**2))
        for k in (2.0, 3.0):
            assert_allclose(gradient(X), 2 * read() * X, err_msg=name)
            write(k)
            assert read() == k
        assert_allclose(gradient(X), 6 * X, err_msg=name)


USES = [
    lambda x, k, n, p: k * x,
    lambda x, k, n, p: x + np.sum([k] * n),
    lambda x, k, n, p: x * ((k > 2) + (p[0] > 2) + (p[0] > 3)),
    lambda x, k, n, p: x + np.array([k] + p)[:3],  # noqa: RUF005
    lambda x, k, n, p: x * (1 << n) / (k + 1),
    lambda x, k, n, p: x * k if p[1] > k else x - n,
    lambda x, k, n, p: x * {1: k, 2: -k}.get(n, 0.5),
    lambda x, k, n, p: x + max(p[0], k) * int(p[1]),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_between_calls(seed, monkeypatch):
    rng = random.Random(seed)
    parts = [(*HOLDERS[name](monkeypatch), rng.choice(USES)) for name in rng.sample([*HOLDERS], 3)]
    steps = [(read, use) for read, _, use in parts]

    def f(x, n, p):
        for read, use in steps:
            x = use(x, read(), n, p)
        return x

    compiled = dv.jit(f)
    for _ in range(8):
        if rng.random() < 0.6:
            rng.choice(parts)[1](float(rng.randint(1, 4)))
        args = X * rng.random(), rng.randint(1, 2), [rng.uniform(0, 5), rng.uniform(0, 5)]
        assert_allclose(compiled(*args), f(*args), rtol=1e-12)


def counts(x, state):
    state["n"] += 1
    return x if state["n"] < 4 else 0.5 * x


def advances(x, state):
    state["t"] += 0.25
    return x * state["t"]


def toggles(x, state):
    state["on"] = not state["on"]
    return x * state["on"]


def reads_its_log(x, state):
    state["log"].append(1.0)
    return x * min(len(state["log"]), 4)


def takes_the_next(x, state):
    return x * next(state["numbers"])


def counts_in_an_array(x, state):
    state["array"][0] += 1
    return x * state["array"][0]


@pytest.mark.parametrize(
    "f", [counts, advances, toggles, reads_its_log, takes_the_next, counts_in_an_array]
)
def test_state_that_the_function_changes(f, default_backend):
    def make():
        state = {"n": 0, "t": 0.0, "on": False, "log": [], "array": np.zeros(1)}
        state["numbers"] = itertools.count(2)
        return lambda x: f(x, state)

    plain, compiled = make(), dv.jit(make())
    for _ in range(7):
        assert_allclose(compiled(X), plain(X))
    assert "traced on every call" in compiled.program(X).explain()


def test_the_world(tmp_path, default_backend):
    path = tmp_path / "k.txt"
    readers = [dv.jit(lambda x: x * np.loadtxt(path)), dv.jit(lambda x: x * int(path.read_text()))]
    for k in (2, 3):
        path.write_text(str(k))
        assert_allclose([f(X) for f in readers], [k * X] * 2)
    for f in [
        lambda x: x * (time.time_ns() % 10**9),
        lambda x: x * datetime.datetime.now().microsecond,
        lambda x: x * int.from_bytes(os.urandom(6)),
        lambda x: x * scipy.stats.norm.rvs(),
    ]:
        compiled = dv.jit(f)
        assert compiled(1.0) != compiled(1.0)


def test_timing_oneself_causes_no_trace(default_backend):
    spent = {"seconds": 0.0}

    def f(x):
        start = time.perf_counter()
        y = 2 * x
        spent["seconds"] += time.perf_counter() - start
        return y

    assert "every call" not in dv.jit(f).program(X).explain()


def test_frozen_dataclasses_that_are_equal_but_for_derived_state(default_backend):
    scales = iter([2.0, 3.0])

    @dataclasses.dataclass(frozen=True)
    class Options:
        name: str

        def __post_init__(self):
            object.__setattr__(self, "scale", next(scales))

    f = dv.jit(lambda x, options: options.scale * x)
    assert [f(1.0, Options("a")), f(1.0, Options("a"))] == [2, 3]


def test_draws_and_writes_in_a_step_are_refused(default_backend):
    frozen = scipy.stats.norm()

    def seeded(x):
        rng = np.random.default_rng(0)
        return dv.scan(lambda c, _: (c + rng.normal(), c), x, length=3)

    def writes(x):
        items = [0.0] * 300

        def step(c, _):
            items[299] += 1.0
            return c, None

        return dv.scan(step, x, length=3)[0] * items[299]

    def draws(x):
        return dv.scan(lambda c, _: (c + frozen.rvs(), c), x, length=3)

    def draws_in_rows(x):
        return dv.vmap(lambda v: v + scipy.stats.norm.rvs())(x * X)

    for f, cause in [(seeded, "draw"), (draws, "draw"), (draws_in_rows, "draw"), (writes, "chang")]:
        with pytest.raises(dv.DerivantError, match=cause):
            dv.jit(f)(1.0)


def test_objects_that_once_crashed(default_backend):
    class Own:
        def __array__(self, dtype=None, copy=None):
            return np.asarray(self.values, dtype)

    class Meta(type):
        pass

    class Model(metaclass=Meta):
        def rate(self, x):
            return 2 * x if np.isscalar(x) else x

    own, model, dead = Own(), Model(), collections.UserDict(k=2.0, proxy=weakref.proxy(Box()))
    own.values = X
    gc.collect()
    assert_allclose(dv.jit(lambda x: x * np.asarray(own) + np.sum(own))(X), X * X + X.sum())
    assert_allclose(dv.jit(lambda x: x * own)(X), X * X)
    assert_allclose(dv.jit(lambda x, y: x * y)(X, own), X * X)
    assert dv.jit(lambda x: model.rate(x) * dead["k"])(1.0) == 4
    assert_allclose(dv.grad(scipy.stats.norm.logcdf)(0.0), math.sqrt(2 / math.pi))


def test_python_3_15(monkeypatch, default_backend):
    monkeypatch.setitem(sys.modules, "constants", module("k = 2.0", "constants"))
    m = module(
        "lazy import math\nlazy import numpy as np\nlazy from constants import k\n"
        "def f(x: Missing, p) -> Later:\n"
        " def g(y: Unknown): return [*(math.sin(v), k) for v in y]\n"
        " return np.array(g(x)) * p['a']"
    )
    found = dv.jit(m.f)(X, frozendict(a=3.0))
    assert_allclose(found, m.f(X, frozendict(a=3.0)))


def test_the_standard_library_behind_a_link(tmp_path, monkeypatch):
    (link := tmp_path / "lib").symlink_to(sysconfig.get_path("stdlib"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(link))
    ownership._is_standard.cache_clear()
    assert not ownership.is_users(vars(dataclasses))


def test_attributes_of_the_function_stay():
    def event(t, y):
        return y[0]

    event.terminal = True
    assert dv.jit(event).terminal is True and not hasattr(dv.jit(event), "direction")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_fork_while_another_thread_traces(default_backend):
    inside, done, parent = threading.Event(), threading.Event(), os.getpid()

    def f(x):
        if os.getpid() == parent:
            inside.set()
            done.wait(30)
        return 2 * x

    compiled = dv.jit(f)
    thread = threading.Thread(target=compiled, args=(1.0,))
    thread.start()
    inside.wait(30)
    if not (child := os.fork()):
        threading.Timer(20, os._exit, [2]).start()
        os._exit(int(compiled(2.0) != 4))
    done.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
