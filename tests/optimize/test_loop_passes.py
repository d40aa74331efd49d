"""What is left inside loops once they are optimized."""

import numpy as np

import derivant as dv
from derivant.computations.checkpoints import BUDGET_BYTES, total_bytes
from derivant.computations.nodes import Reduction, Scan, walk
from derivant.expressions import functions as fn


def loops(function, *args):
    return [node for node in walk(function.program(*args).optimized) if isinstance(node, Scan)]


def network(W, U, V, xs):
    def step(carry, x):
        h = np.tanh(W @ x + U @ carry[0])
        return (h, carry[1] + np.sum(np.exp(V @ h))), np.cos(h)

    return dv.scan(step, (np.zeros(20), 0.0), xs)[0][1]


def test_a_gradient_has_two_loops_that_hold_only_the_recurrence(default_backend):
    args = np.ones((20, 30)), np.ones((20, 20)), np.ones((40, 20)), np.ones((50, 30))
    ahead, back = loops(dv.value_and_grad(network, (0, 1, 2)), *args)
    for loop, tanhs in ((ahead, 1), (back, 0)):
        step = walk(loop.body.outputs)
        assert sum(isinstance(x, Reduction) and x.dtype.kind == "f" for x in step) == 1
        assert sum(x.function in (fn.tanh, fn.exp, fn.cos) for x in step) == tanhs
        assert max(y.size for y in loop.body.outputs) == 20


def test_a_value_and_its_tangent_share_a_loop(default_backend):
    def f(x):
        return dv.fori_loop(0, 9, lambda i, c: (np.sin(c[0]), c[1] * c[0]), (x, x))[0]

    (loop,) = loops(dv.jvp(f), 1.0, 1.0)
    assert loop.body.carries == 2


def test_a_step_without_a_recurrence_needs_no_loop(default_backend):
    f = dv.jit(lambda xs: dv.scan(lambda c, x: (c + np.exp(x), 2 * x), 1.0, xs))
    assert not loops(f, np.zeros(5))
    assert f(np.zeros(5))[0] == 6


def test_a_long_loop_stores_checkpoints(default_backend):
    def loss(u):
        return np.sum(dv.fori_loop(0, 100_003, lambda i, u: u + np.sin(np.roll(u, 1)), u))

    def stored(nodes):
        found = [x for x in walk(nodes) if isinstance(x, Scan)]
        stacks = [x.length * total_bytes(x.body.outputs[x.body.carries :]) for x in found]
        return sum(stacks) + sum(stored(x.body.outputs) for x in found)

    u = np.ones(10_000)
    assert stored(dv.grad(loss).program(u).optimized) < BUDGET_BYTES < 100_003 * u.nbytes / 20


def test_a_long_count_is_not_stored(default_backend):
    f = dv.jit(lambda x: dv.fori_loop(0, 10**12, lambda i, c: np.sin(c + i), x))
    (loop,) = loops(f, 1.0)
    assert not loop.body.sequences


def test_counters_count_both_ways(default_backend, monkeypatch):
    monkeypatch.setattr("derivant.optimize.loop_motion._MAX_STORED_RANGE", 0)
    f = dv.value_and_grad(lambda x: dv.fori_loop(1, 4, lambda i, c: c * x + i, 0.0))
    assert f(10.0) == (123, 22)


def test_the_kernels_do_not_grow_with_the_steps(backend):
    def loss(p, xs):
        return dv.scan(lambda c, x: (np.sin(p * c + x), None), 0.0, xs)[0]

    short, long = (dv.grad(loss).program(1.0, np.ones(n)) for n in (1000, 9000))
    assert len(walk(long.optimized)) == len(walk(short.optimized))
    assert len(long.source) <= 1.1 * len(short.source)
