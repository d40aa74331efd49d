"""Loops that stop by themselves, against plain Python and closed forms."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv


@pytest.fixture(params=["tangents", "checkpoints"])
def way_back(request, monkeypatch):
    """Few inputs go through a loop as tangents. The way back for many is tried on them too."""
    if request.param == "checkpoints":
        monkeypatch.setattr("derivant.computations.loop_delta._MAX_TANGENTS", 0)


def python_while(condition, body, carry):
    while condition(carry):
        carry = body(carry)
    return carry


def newton_root(a, loop=dv.while_loop):
    return loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, a + 1)


def fall(p, loop=dv.while_loop):
    """How fast a body with drag is at the first step below the ground."""

    def step(state):
        height, speed = state
        return height - 0.01 * speed, speed + 0.01 * (p[1] - p[2] * speed**2)

    return loop(lambda state: state[0] > 0, step, (p[0], 0 * p[0]))[1]


def by_complex_step(f, x):
    def loop(condition, body, carry):
        return python_while(lambda c: condition(np.real(c)), body, carry)

    return np.array([f(x + 1e-30j * e, loop).imag * 1e30 for e in np.eye(len(x))]).T


def test_both_modes_and_second_order(backend):
    def slopes(a):
        gradient = dv.grad(newton_root)
        return (
            newton_root(a),
            dv.jvp(newton_root, a, 1.0)[1],
            gradient(a),
            dv.hessian(newton_root)(a),
        )

    compiled = dv.jit(slopes)
    for a in (2.0, 1e30):
        assert_allclose(compiled(a), [a**0.5, 0.5 * a**-0.5, 0.5 * a**-0.5, -0.25 * a**-1.5], 1e-9)


def test_reverse_mode_over_itself(native_backend, way_back):
    assert_allclose(dv.grad(dv.grad(lambda a: newton_root(a)))(1e30), -0.25e-45, 1e-9)


def test_one_program_serves_any_number_of_steps(native_backend, way_back):
    gradient = dv.value_and_grad(lambda p: fall(p))
    programs = set()
    for height in (-1.0, 1e-9, 0.47, 0.5, 0.53, 2.0, 40.0, 1000.0):
        p = np.array([height, 9.8, 0.01])
        value, slope = gradient(p)
        assert_allclose(value, fall(p, python_while), 1e-12)
        assert_allclose(slope, by_complex_step(fall, p), 1e-9, 1e-14)
        programs.add(id(gradient.program(p)))
    assert len(programs) == 1
    assert gradient.program(p).workspace_bytes < 2**14


def test_members_of_a_batch_stop_at_their_own_step(backend):
    points = np.array([[height, 9.8, 0.02] for height in (-1.0, 0.01, 3.0, 70.0, 1.0, 0.2)])
    inside = dv.vmap(dv.grad(fall))(points)
    outside = dv.grad(lambda points: np.sum(dv.vmap(fall)(points)))(points)
    expected = [by_complex_step(fall, p) for p in points]
    assert_allclose([inside, outside], [expected] * 2, 1e-9, 1e-14)


def test_a_batch_keeps_its_sparsity_pattern(native_backend):
    a = np.linspace(1, 50, 40)
    J = dv.jacobian(dv.vmap(newton_root), sparse=True)(a)
    assert J.nnz == 40
    assert_allclose(J.diagonal(), 0.5 / np.sqrt(a))


def test_loops_nest(backend):
    def nested(x, loop=dv.while_loop):
        def outer(state):
            inner = loop(lambda y: y < 3, lambda y: y * state[0], x[1])
            return state[0] * x[0], state[1] + np.sin(inner)

        # The inner loop would never end on the state at which the outer one stops.
        return loop(lambda state: state[0] > 1, outer, (x[2], 0 * x[2]))[1]

    points = np.array([[0.8, 0.3, 4.0], [0.5, 0.1, 1.5], [0.9, 0.2, 0.5]])
    assert_allclose(dv.vmap(nested)(points), [nested(x, python_while) for x in points])
    if backend != "opencl":
        assert_allclose(dv.grad(nested)(points[0]), by_complex_step(nested, points[0]))


def test_inside_a_scan(native_backend, way_back):
    def total(a):
        return dv.scan(lambda sum, a: (sum + newton_root(a + sum), None), 0.0, a)[0]

    def exact(*a):
        return mpmath.sqrt(a[0]) + mpmath.sqrt(a[1] + mpmath.sqrt(a[0]))

    expected = [float(mpmath.diff(exact, (2, 5), order)) for order in ((1, 0), (0, 1))]
    assert_allclose(dv.grad(total)([2.0, 5.0]), expected)


def test_an_index_is_checked_only_in_steps_that_are_taken(backend):
    def leading_squares(x, count):
        def step(state):
            return state[0] + 1, state[1] + x[state[0]] ** 2

        return dv.while_loop(lambda state: state[0] < count, step, (0, 0.0))[1]

    x, gradient = np.arange(1.0, 6.0), dv.grad(leading_squares)
    assert_allclose(gradient(x, 5), 2 * x)
    assert_allclose(gradient(x, 2), [2, 4, 0, 0, 0])
    with pytest.raises(IndexError):
        gradient(x, 6)


def test_large_carries_and_library_calls(backend):
    def smooth(u, loop=dv.while_loop):
        return loop(lambda u: np.ptp(u) > 0.1, lambda u: 0.6 * u + 0.1 * np.sort(u), u)

    def halve(u, loop=dv.while_loop):
        return loop(lambda u: np.max(u) > 0.1, lambda u: np.sin(np.roll(u, 1)) / 2, u)

    u = np.cos(np.arange(70_001.0))
    for f in (smooth, halve):
        assert_allclose(dv.jit(f)(u), f(u, python_while), atol=1e-14)


@pytest.mark.parametrize(
    ("condition", "message"), [(lambda x: x > 0, "one truth value"), (lambda x: True, "always")]
)
def test_conditions_that_cannot_work(condition, message):
    with pytest.raises(dv.DerivantError, match=message):
        dv.while_loop(condition, lambda x: x - 1, np.ones(3))
