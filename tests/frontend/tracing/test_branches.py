"""Python's own `if`, `while` and `raise`, on traced values."""

import dataclasses
import linecache
import math
import random
import runpy
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv
from derivant.calling import programs

POINTS = np.array([[0.5, -1.5, 2.0], [-0.7, 1.2, 0.3], [2.5, 0.4, -0.2], [-1.1, -0.6, -2.3]])


def differences(f, x):
    steps = 1e-6 * np.eye(len(x))
    return np.stack([(np.array(f(x + h)) - np.array(f(x - h))) / 2e-6 for h in steps], -1)


def piecewise(x):
    if x[0] > 1:
        y = math.log(x[0])
    elif 0 < x[0] <= 1 and not x[1] > 0:
        y = math.sqrt(x[0]) * x[1]
    else:
        y = 0
    return y + (x[2] if x[2] > 0 or x[1] > 1 else -2 * x[2])


def returns_early(x):
    if x[0] < 0:
        if x[1] < 0:
            return x[2], 1.0
        x = 2 * x
    if x[2] > 1:
        return 0.0, x[0] ** 2
    return x[1] * x[0], x[2]


def fills(x):
    y, items, table = np.zeros(3), [], {"total": 0.0}
    for i in range(3):
        if x[i] < -1:
            continue
        if x[i] > 0:
            y[i] = math.sqrt(x[i])
            table["total"] += x[i]
        else:
            y[i] -= x[i] ** 2
    for value in x:
        if value > 0:
            items.append(value)
        else:
            items.append(0.1 * value)
    return y * np.array(items) + table["total"]


def looks_up(x):
    k = int(abs(x[0]))
    is_big = bool(x[1] > 1)
    return [1.0, 2.0, 4.0][k] * float(x[2]) + (x[k + 1] if k < 2 else 0.0) + (is_big is True)


@dataclasses.dataclass
class Spring:
    force: float = 0.0

    def pull(self, u):
        if u > 0:
            self.force = u**2
        else:
            self.force = -u
        return self.force


def uses_objects(x, captured=Spring()):  # noqa: B008
    local = Spring(x[0]) if x[1] > 0 else Spring(2.0)
    return local.force * captured.pull(x[2]) + local.pull(x[0])


def conditional(x):
    return dv.cond(x[0] > 0, lambda v: np.sqrt(v[0]) * v, lambda v: -v, x)


MERGED = [piecewise, returns_early, fills, looks_up, uses_objects, conditional]


@pytest.mark.parametrize("f", MERGED)
def test_both_arms_are_one_program(f, backend):
    jacobian = dv.jacobian(lambda x: np.array(f(x)).ravel(), sparse=True)
    for x in POINTS:
        assert_allclose(jacobian(x).toarray(), differences(f, x).reshape(-1, 3), atol=1e-7)
        assert jacobian.program(x) is jacobian.program(POINTS[0])


def newton(x):
    a, root = 1 + x @ x, 1.0
    while abs(root * root - a) > 1e-13:
        step = (root * root - a) / (2 * root)
        root -= step
    return root


def breaks(x):
    y = x.copy()
    while True:
        y *= 0.5
        if np.max(abs(y)) < 0.1:
            break
        y[0] += 0.01
    return y


def searches(x):
    for k in range(3):
        if x[k] > 1:
            break
    else:
        return x[0] * x[1]
    return k * x[k] ** 2


def gives_up(x):
    y, count = abs(x[0]) + 1, 0
    while True:
        y, count = y / 2, count + 1
        if y < 0.1:
            return y * count
        if count > 20:
            raise RuntimeError("no end")


@pytest.mark.parametrize("f", [*MERGED[:4], newton, breaks, searches, gives_up])
def test_alone_and_in_a_batch(f):
    def flat(x):
        return np.array(f(x)).ravel()

    jacobian, expected = dv.jacobian(flat), [differences(flat, x) for x in POINTS]
    assert_allclose([jacobian(x) for x in POINTS], expected, atol=1e-6)
    assert_allclose(dv.vmap(jacobian)(POINTS), expected, atol=1e-6)


@pytest.mark.parametrize("verb", ["y =", "return"])
def test_a_long_elif_chain_in_a_batch(verb, tmp_path):
    arms = "".join(f"    elif x < {k}:\n        {verb} {k} * x * x\n" for k in range(1, 33))
    refusal = "    else:\n        raise ValueError('too large')\n    return y\n"
    script = tmp_path / "table.py"
    script.write_text(f"def f(x):\n    if x < 0:\n        {verb} -x\n{arms}{refusal}")
    slopes, points = dv.vmap(dv.grad(runpy.run_path(script)["f"])), np.arange(32) + 0.5
    assert_allclose(slopes(points), 2 * np.ceil(points) * points)
    with pytest.raises(ValueError, match="too large"):
        slopes(points + 1)


@pytest.mark.parametrize("f", [piecewise, fills, newton])
def test_branches_on_a_variable(f):
    x = dv.variable("x", (3,))
    jacobian = dv.compile([x], dv.jit(f)(x).delta(x), backend="numpy")
    for point in POINTS:
        assert_allclose(jacobian(point), differences(f, point), atol=1e-6)


def test_a_write_to_a_variable_is_not_made_twice():
    def f(x):
        x *= 2
        return x[0] if x[0] > 0 else x[1]

    with pytest.raises(dv.DerivantError, match="`if`"):
        dv.jit(f)(dv.variable("x", (3,)))


def test_a_while_loop_is_one_program(backend):
    f, points = dv.jit(newton), [np.array([10.0**k]) for k in range(-3, 2)] + [np.array([3.0])]
    assert_allclose([f(x) for x in points], [newton(x) for x in points])
    assert f.program(points[0]) is f.program(np.array([0.3]))


def validates(x):
    assert x < 100, "too large"
    if x < 0:
        message = f"{x:.1f} is negative"
        raise ValueError(message)
    if x > 10:
        warnings.warn("outside the fitted range", stacklevel=1)
    return math.sqrt(x)


def test_the_users_exception_on_just_its_calls(backend):
    slope = dv.grad(validates)
    assert slope(4.0) == 0.25
    with pytest.raises(ValueError, match=r"-2\.0 is negative"):
        slope(-2.0)
    with pytest.raises(AssertionError, match="too large"):
        slope(200.0)
    assert slope(1.0) == 0.5


def test_an_exception_in_a_row():
    def checked(x):
        if x < 0:
            raise ValueError("%f is negative" % x)  # noqa: UP031
        return 2 * x

    f = dv.vmap(checked)
    assert f(np.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(ValueError, match="negative"):
        f(POINTS[0])
    with pytest.raises(RuntimeError, match="no end"):
        dv.vmap(gives_up)(1e9 * POINTS)


def test_an_if_for_each_of_300_elements():
    def f(x):
        y = np.empty(300)
        for i in range(300):
            if x[i] > 0:
                y[i] = x[i] ** 2
            else:
                y[i] = x[i - 1]
        return y

    jacobian, rng = dv.jacobian(f, sparse=True), np.random.default_rng(0)
    for x in rng.normal(size=(3, 300)):
        expected = np.diag(2 * x * (x > 0)) + np.roll(np.diag(1.0 * (x <= 0)), -1, 1)
        assert_allclose(jacobian(x).toarray(), expected)
        assert jacobian(x).nnz == 600 and jacobian.program(x) is jacobian.program(-x)


def reshapes(x):
    y = x[:2] if x[0] > 0 else x
    return np.sum(y**2)


def names_a_case(x):
    regime = "laminar" if x[1] < 0 else "turbulent"
    return {"laminar": 2.0, "turbulent": 3.0}[regime] * x[0]


def aliases(x):
    a, b = np.zeros(3), np.ones(3)
    chosen = a if x[0] > 0 else b
    chosen[0] = x[1]
    return a @ x + 2 * b @ x


def collects(x):
    return sum([v**2 for v in x if v > 0], 0.0)


def solves(x):
    A = np.eye(2) * max(x[0], 0.0)
    return np.linalg.solve(A, x[1:])[0] if x[0] > 0 else x[1]


@pytest.mark.parametrize("f", [reshapes, names_a_case, aliases, collects, solves])
def test_arms_that_cannot_be_joined_are_followed(f, backend):
    both = dv.value_and_grad(f)
    for x in [*POINTS, *POINTS]:
        assert_allclose(both(x)[0], f(x))
        assert_allclose(both(x)[1], differences(f, x), atol=1e-6)


def swaps_buffers(x):
    a, b = 4 * abs(x), np.zeros(3)
    first = a
    while a[0] > 1:
        b[:] = 0.5 * a
        a, b = b, a
    return np.sum(a + first)


def treats_the_first_pass_apart(x):
    y, last = 4 * abs(x[0]), None
    while y > 1:
        y /= 2 if last is None else 3
        last = 1.0
    return y


def leaves_an_iterator(x):
    numbers = iter([1.0, 2.0, 3.0, 4.0])
    for k in numbers:
        if k * x[0] > 0:
            break
    return next(numbers, 9.0) * x[1]


def writes_to_integers(x):
    y = np.array([1, 2]) if x[0] > 0 else 2 * x[:2]
    y[0] = 0.5
    return y @ x[:2]


@pytest.mark.parametrize(
    "f", [swaps_buffers, treats_the_first_pass_apart, leaves_an_iterator, writes_to_integers]
)
def test_what_a_merge_would_get_wrong(f):
    assert_allclose([*map(dv.jit(f), POINTS)], [*map(f, POINTS)])


def test_an_integer_does_not_wrap_in_a_loop():
    def power(x):
        n = 1
        while x > 1:
            x, n = x - 1, 7 * n
        return float(n)

    f = dv.jit(power)
    assert [f(3.0), f(41.0)] == [49, float(7**40)]


def test_a_special_case_is_followed_only_if_it_has_the_right_slope():
    def skips_zeros(x):
        return sum([3 * v for v in x if v != 0], 0.0)

    def skips_harmlessly(x):
        return sum([v**2 for v in x if v != 0], 0.0)

    x = np.array([1.0, 0.0])
    assert dv.jit(skips_zeros)(x) == 3
    assert dv.grad(skips_harmlessly)(x).tolist() == [2, 0]
    with pytest.raises(dv.DerivantError, match="special case"):
        dv.grad(skips_zeros)(x)


def test_an_arm_that_is_not_taken_leaves_a_captured_array_alone():
    negatives = np.zeros(1)

    def f(x):
        if x < 0:
            negatives[0] += 1
        return x

    compiled = dv.jit(f)
    assert [compiled(x) for x in (1.0, -1.0, 2.0, -3.0)] == [1, -1, 2, -3] and negatives[0] == 2


def test_what_must_cover_every_path_is_refused_otherwise(tmp_path):
    for attempt in [
        lambda: dv.hessian(reshapes, sparse=True)(POINTS[0]),
        lambda: dv.vmap(reshapes)(POINTS),
        lambda: dv.export(reshapes, POINTS[0], name="f", directory=tmp_path),
    ]:
        with pytest.raises(dv.DerivantError, match=r"x\[:2\] if x\[0\] > 0"):
            attempt()
    assert dv.export(newton, POINTS[0], name="f", directory=tmp_path)


def test_paths_do_not_compile_without_bound(monkeypatch):
    monkeypatch.setattr(programs, "MAX_PATHS", 3)
    f, compiled = dv.jit(collects), set()
    for x in np.random.default_rng(0).normal(size=(12, 6)):
        assert_allclose(f(x), collects(x))
        compiled |= {program for program in [f.program(x)] if program.backend != "numpy"}
    assert len(compiled) == 3


class Writer:
    """Random programs over the variables a, b and c, an array y and a list z."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def value(self, depth=2):
        pick = self.rng.choice
        if not depth:
            return pick(["a", "b", "c", "y[0]", "y[1]", "z[0]", "0.3", "x[2]"])
        form = pick(
            ["math.sin({0})", "({0} + {1})", "0.5 * {0} * {1}", "{0}", "({0} if T else {1})"]
        )
        return form.replace("T", self.test(0)).format(self.value(depth - 1), self.value(depth - 1))

    def test(self, depth=1):
        limit = round(self.rng.uniform(-1, 1), 3) + 1e-4
        if not depth:
            return self.rng.choice(["{0} > {1}", "{1} < {0} < 1.234"]).format(self.value(0), limit)
        form = self.rng.choice(["{0}", "{0}", "{0} and {1}", "{0} or {1}", "not {0}"])
        return form.format(self.test(0), self.test(0))

    def block(self, depth, in_loop=False):
        return [f" {line}" for _ in range(2) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        kind = self.rng.choice("aaiiijfw" if depth else "aaaj")
        if kind == "a":
            return [f"{self.rng.choice(['a', 'b', 'c', 'y[0]', 'y[1]', 'z[0]'])} = {self.value()}"]
        if kind == "j":
            jumps = [f"return {self.value(1)}", *["break", "continue"] * in_loop]
            return [f"if {self.test()}: {self.rng.choice(jumps)}"]
        if kind == "i":
            arms = [self.block(depth - 1, in_loop) for _ in range(2)]
            return [f"if {self.test()}:", *arms[0], "else:", *arms[1]]
        if kind == "f":
            return ["for _ in range(2):", *self.block(depth - 1, True)]
        t = f"t{depth}"
        head = [f"{t} = math.sin({self.value(0)})", f"while {t} < 1.01:", f" {t} += 0.7"]
        return [*head, *self.block(depth - 1, True)]

    def function(self, name):
        start = ["def f(x):", " a, b, c = x", " y, z = np.zeros(2), [0.1]"]
        end = " return a + 2 * b + 3 * c + y @ x[:2] + z[0]"
        lines = [f"{line}\n" for line in [*start, *self.block(2), end]]
        linecache.cache[name] = (0, None, lines, name)
        exec(compile("".join(lines), name, "exec"), scope := {"math": math, "np": np})
        return scope["f"]


@pytest.mark.parametrize("seed", range(16))
def test_random_programs(seed):
    f, points = (
        Writer(seed).function(f"program{seed}"),
        np.random.default_rng(seed).normal(size=(6, 3)),
    )
    both = dv.value_and_grad(f)
    for x in points:
        assert_allclose(both(x)[0], f(x), atol=1e-12)
        assert_allclose(both(x)[1], differences(f, x), atol=1e-6)
    assert_allclose(dv.vmap(f)(points), [f(x) for x in points], atol=1e-12)
