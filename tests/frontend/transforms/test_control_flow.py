"""scan and fori_loop, against Python loops on plain arrays and finite differences."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import derivant as dv
from derivant.computations import loop_delta

rng = np.random.default_rng(0)


def python_scan(step, carry, xs, length=None, reverse=False):
    ys = {}
    for t in range(len(xs) if length is None else length)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, None if xs is None else xs[t])
    return carry, np.stack([ys[t] for t in sorted(ys)])


def differences(f, x, h=1e-6):
    return np.stack([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(x.size)], axis=-1)


def recurrent(scan, v, reverse=False):
    """Every kind of operand is differentiated: the start, the rows, and what stays fixed."""
    W, start, xs = v[:25].reshape(5, 5), v[25:30], v[30:].reshape(11, 5)

    def step(carry, x):
        h, total, count = carry
        h = np.tanh(W @ h + np.sin(W.T @ x) + W[count % 5])
        return (h, total + np.sum(h**2), count + 1), np.exp(W @ h)[:2] * x[0]

    (h, total, _), ys = scan(step, (start, 0.0, 0), xs, reverse=reverse)
    return np.concatenate([h * total, ys[::3].ravel()])


def backwards(scan, v):
    return recurrent(scan, v, reverse=True)


def nested(scan, v):
    def outer(y, x):
        y, inner = scan(lambda y, _: (y + 0.1 * np.sin(v[:3] * y[::-1] + x), y[0]), y, None, 3)
        return y, np.sum(inner**2)

    y, ys = scan(outer, v[3:6], v[6:16])
    return np.concatenate([y, ys])


def shifting(scan, v):
    """Carries that swap, stay or are ignored, and a result that is the same in each step."""

    def step(carry, x):
        a, b, same, _ = carry
        return (b, np.cos(a) * same + x, same, x), np.stack([a, v[0] ** 2, same])

    carry, ys = scan(step, (v[1], v[2], v[3], v[4]), v[5:15])
    return np.concatenate([np.stack(carry), ys.ravel()])


def chained(scan, v):
    """The second loop starts like the first, and needs its result."""
    first, ys = scan(lambda c, x: (np.sin(c + x), c), v[0], v[1:11])
    last, _ = scan(lambda c, x: ((np.sin(c[0] + x), c[1] * first + c[0]), x), (v[0], 1.0), v[1:11])
    return np.concatenate([np.stack(last), ys])


MODELS = {recurrent: 85, backwards: 85, nested: 16, shifting: 15, chained: 11}


@pytest.mark.parametrize("checkpoints", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_derivatives_in_both_modes_to_second_order(
    model, checkpoints, default_backend, monkeypatch
):
    if checkpoints:
        monkeypatch.setattr(loop_delta, "BUDGET_BYTES", 0)
    x, v = 0.5 * rng.standard_normal((2, MODELS[model]))

    def f(x):
        return model(dv.scan, x)

    def loss(x):
        return np.sum(f(x) ** 2)

    J = differences(lambda x: model(python_scan, x), x)
    gradient = dv.grad(loss)
    assert_allclose(dv.jit(f)(x), model(python_scan, x), rtol=1e-12)
    assert_allclose(dv.jacobian(f)(x), J, atol=1e-7)
    assert_allclose(dv.jvp(f, (x,), (v,))[1], J @ v, atol=1e-6)
    assert_allclose(gradient(x), 2 * model(python_scan, x) @ J, rtol=1e-6, atol=1e-6)
    expected = (gradient(x + 1e-6 * v) - gradient(x - 1e-6 * v)) / 2e-6
    assert_allclose(dv.hessian(loss)(x) @ v, expected, rtol=1e-5, atol=1e-5)
    for product in (lambda x: gradient(x) @ v, lambda x: dv.jvp(loss, (x,), (v,))[1]):
        assert_allclose(dv.grad(product)(x), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_vmap_inside_and_outside_grad(model, default_backend):
    xs = 0.5 * rng.standard_normal((3, MODELS[model]))

    def loss(x, scan=dv.scan):
        return np.sum(model(scan, x) ** 2)

    expected = [differences(lambda x: loss(x, python_scan), x) for x in xs]
    assert_allclose(dv.vmap(dv.grad(loss))(xs), expected, rtol=1e-6, atol=1e-6)
    whole = dv.grad(lambda xs: np.sum(dv.vmap(loss)(xs)))
    assert_allclose(whole(xs), expected, rtol=1e-6, atol=1e-6)


def test_on_every_back_end(backend):
    def loss(x, scan=dv.scan):
        return np.sum(backwards(scan, x) ** 2) + np.sum(nested(scan, x) ** 2)

    x = 0.5 * rng.standard_normal(85)
    value, gradient = dv.value_and_grad(loss)(x)
    assert_allclose(value, loss(x, python_scan), rtol=1e-12)
    assert_allclose(gradient, differences(lambda x: loss(x, python_scan), x), rtol=1e-6, atol=1e-6)


def test_ten_thousand_steps(backend):
    def grow(y):
        return dv.fori_loop(0, 10_000, lambda i, y: y + 1e-4 * y, y)

    assert_allclose(dv.value_and_grad(grow)(1.0), [2.7181459268] * 2, rtol=1e-10)


def test_a_batch_of_loops_keeps_its_sparsity(default_backend):
    def flow(z, k, scan):
        def step(y, u):
            return y + 0.1 * np.stack([y[1], u - k * np.sin(y[0])]), y[0]

        return scan(step, z[:2], z[2:])[0]

    def f(x):
        return dv.vmap(lambda z: flow(z, x[-1], dv.scan))(x[:-1].reshape(-1, 5))

    def plain(x):
        return np.ravel([flow(z, x[-1], python_scan) for z in x[:-1].reshape(-1, 5)])

    x = rng.standard_normal(41)
    J = dv.jacobian(f, sparse=True)(x)
    assert_allclose(J.toarray(), differences(plain, x), atol=1e-8)
    assert J.nnz <= 16 * 6

    def loss(x):
        return np.sum(f(x) ** 2)

    H = dv.hessian(loss, sparse=True)(x)
    assert_allclose(dv.grad(loss)(x), 2 * plain(x) @ J)
    assert_allclose(H.toarray(), differences(dv.grad(loss), x), atol=1e-7)
    assert H.nnz <= 8 * 35 + 1
    assert dv.jacobian(f, sparse=True)(np.ones(50_001)).nnz <= 20_000 * 6
    assert dv.hessian(loss, sparse=True)(np.ones(50_001)).nnz <= 10_000 * 35 + 1


def test_a_few_steps_of_a_stencil_give_a_band(default_backend):
    def f(u, scan=dv.scan):
        return scan(lambda u, _: (u + 0.1 * np.roll(u, 1) * np.roll(u, -1), u[0]), u, None, 3)[0]

    u = rng.standard_normal(40)
    J = dv.jacobian(f, sparse=True)(u)
    assert_allclose(J.toarray(), differences(lambda u: f(u, python_scan), u), atol=1e-8)
    assert J.nnz == 40 * 7


def test_independent_steps_give_a_diagonal(default_backend):
    def f(x):
        return dv.scan(lambda t, row: (t + np.all(row > 0), t * np.sum(row**2)), 0.0, x)[1]

    t = np.arange(1000.0)
    for x in (np.ones(1000), np.ones((1000, 2))):  # forward, then reverse
        J = dv.jacobian(f, sparse=True)(x)
        assert_array_equal(J.indices, np.arange(x.size))
        assert_array_equal(J.data, np.repeat(2 * t, x.ndim))


def test_untaken_branches_leak_no_nan(default_backend):
    def after(x):
        return np.sum(np.where(x > 0, dv.scan(lambda c, x: (c, c * np.sqrt(x)), 1.0, x)[1], 0))

    def before(x):
        return dv.scan(lambda c, r: (c + np.where(r == r, r, 0), None), 0.0, np.sqrt(x))[0]

    def carried(x):
        last = dv.fori_loop(0, 1, lambda i, y: np.sqrt(y), x)
        return np.sum(np.where(x > 0, last, 0))

    for f in (after, before, carried):
        assert_allclose(dv.grad(f)(np.array([-3.0, 4.0])), [0, 0.25])
    sliced = dv.jacobian(lambda x: dv.scan(lambda c, x: (x, np.sqrt(x) + c), 0.0, x)[1][1:])
    assert_allclose(sliced(np.array([-3.0, 4.0, 4.0])), [[1, 0.25, 0], [0, 1, 0.25]])
    # The last carry, sqrt(-1), is never used.
    unused = dv.grad(lambda x: np.sum(dv.scan(lambda c, x: (np.sqrt(x), c), 0.0, x)[1]))
    assert_allclose(unused(np.array([4.0, -1.0])), [0.25, 0])


def test_trees_on_plain_arrays(default_backend):
    Point = namedtuple("Point", "x seen")

    def step(carry, row):
        point = Point(carry["p"].x + row["a"] * row["b"], carry["p"].seen | (row["a"] > 2))
        return {"p": point}, (point.x, {"seen": point.seen}, None)

    xs = {"a": np.array([1.0, 3.0, 2.0]), "b": range(1, 4)}
    last, (sums, flags, nothing) = dv.scan(step, {"p": Point(0, False)}, xs)
    assert last == {"p": Point(13.0, True)} and nothing is None
    assert_array_equal(sums, [1, 7, 13])
    assert_array_equal(flags["seen"], [False, True, True])


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("width", [0, 1, 3])
def test_short_and_empty(steps, width, default_backend):
    def loss(start, xs):
        last, ys = dv.scan(lambda c, x: (c * x, c), start, xs)
        assert ys.shape == (steps, width)
        return np.sum(last)

    start, xs = np.full(width, 3.0), np.full((steps, width), 2.0)
    by_start, by_rows = dv.grad(loss, (0, 1))(start, xs)
    assert_array_equal(by_start, np.full(width, 2.0**steps))
    assert_array_equal(by_rows, np.full((steps, width), 1.5 * 2**steps))


def test_a_python_number_takes_the_dtype_of_the_step(default_backend):
    xs = np.arange(4, dtype=np.float32)
    last, ys = dv.scan(lambda c, x: (c + x, c), 0, xs)
    assert (last, last.dtype, ys.dtype) == (6, np.float32, np.float32)
    assert dv.scan(lambda c, x: (c + 0.5, None), 0, xs)[0] == 2
    assert dv.scan(lambda c, x: (1, None), np.float32(0), xs)[0].dtype == np.float32


def test_a_long_float32_gradient_keeps_its_digits(default_backend):
    def loss(w, xs):
        return dv.scan(lambda c, x: (c + w * x, None), np.float32(0), xs)[0]

    xs = np.full(10**6, 1 / 255, np.float32)
    assert_allclose(dv.grad(loss)(np.float32(1), xs), 3921.569, rtol=1e-5)


def test_fori_loop_indexes_and_assigns(default_backend):
    def products(x):
        def body(i, y):
            y[i] = y[i - 1] * x[i]
            return y

        return dv.fori_loop(1, 4, body, np.ones(4))

    x = np.array([9.0, 2.0, 3.0, 4.0])
    assert_array_equal(dv.jit(products)(x), [1, 2, 6, 24])
    assert_array_equal(dv.grad(lambda x: products(x)[-1])(x), [0, 12, 8, 6])
    assert dv.fori_loop(5, 2, lambda i, c: c + i, 7) == 7


def test_an_index_out_of_range_in_a_step_raises(backend):
    def walk(x, jumps):
        return dv.scan(lambda c, jump: ((c[0] + jump, c[1] + x[c[0]]), None), (0, 0.0), jumps)[0][1]

    gradient = dv.grad(walk)
    assert_array_equal(gradient(np.ones(3), np.array([2, -3, 9])), [1, 0, 2])
    for jumps in ([3, -3, 0], [-4, 4, 0]):
        with pytest.raises(IndexError, match=r"x\[c\[0\]\]"):
            gradient(np.ones(3), np.array(jumps))


def test_an_index_out_of_range_in_an_inner_loop_raises(default_backend):
    def f(x):
        return dv.fori_loop(0, 3, lambda i, c: dv.fori_loop(0, 2, lambda j, c: c + x[i + j], c), 0)

    assert dv.jit(f)(np.arange(4.0)) == 9
    with pytest.raises(IndexError):
        dv.jit(f)(np.arange(3.0))


def test_what_a_step_captures_is_never_stale(default_backend):
    rate = np.array([2.0])

    def step(c, _):
        buffer = np.zeros(1)
        buffer[0] = c * rate[0]
        return buffer[0], None

    assert dv.scan(step, 1.0, length=3)[0] == 8
    rate[0] = 3
    assert dv.scan(step, 1.0, length=3)[0] == 27


@pytest.mark.parametrize(
    ("step", "init", "xs", "message"),
    [
        (lambda c, x: ({"v": (c["v"][0], x)}, 0), {"v": (0, 0)}, np.ones((3, 2)), r"\['v'\]\[1\]"),
        (lambda c, x: (c + x, 0), np.zeros(2, int), np.ones(3), "dtype of carry.*int64 to float64"),
        (lambda c, x: ((c[0],), 0), (0.0, 0.0), np.ones(3), "2 items"),
        (lambda c, x: ((c[0], "b"), 0), (0.0, "a"), np.ones(3), "not a number"),
        (lambda c, x: (None, 0), 0.0, np.ones(3), "not a number"),
        (lambda c, x: c, 0.0, np.ones(3), "pair"),
        (lambda c, x: (c, 0), 0.0, (np.ones(3), np.ones(4)), r"xs\[0\]: 3, xs\[1\]: 4"),
        (lambda c, x: (c, 0), 0.0, 1.0, "a scalar"),
        (lambda c, x: (c, 0), 0.0, None, "length="),
        (lambda c, x: (c, 0), 0.0, (np.ones(3), "abc"), "rows from a str"),
    ],
)
def test_errors_name_the_cause(step, init, xs, message, default_backend):
    with pytest.raises(dv.DerivantError, match=message):
        dv.scan(step, init, xs)


@pytest.mark.parametrize("name", ["buffer", "total", "energy"])
def test_a_step_may_not_change_what_is_around_it(name, default_backend):
    def f(x):
        buffer, total, system, traces = np.zeros(2), 0.0, SimpleNamespace(energy=x), 0

        def body(i, carry):
            nonlocal total, traces
            traces += 1
            if name == "buffer":
                buffer[0] += 1
            elif name == "total":
                total = total + x
            else:
                system.energy = 2 * system.energy
            return carry * x

        return dv.fori_loop(0, 3, body, 1.0) + buffer[0] + total + system.energy

    with pytest.raises(dv.DerivantError, match=f"changes '{name}'"):
        dv.jit(f)(2.0)


def test_a_computed_bound_is_followed(default_backend):
    f = dv.jit(lambda x: dv.fori_loop(0, int(x), lambda i, y: y * x, 1.0))
    assert [f(2.5), f(3.0), f(2.0)] == [6.25, 27, 4]
