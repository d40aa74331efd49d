"""ODE solvers under transforms, against closed forms and SciPy at a far tighter tolerance."""

import numpy as np
import pytest
import scipy.sparse.linalg
from numpy.testing import assert_allclose
from scipy.integrate import odeint, solve_ivp
from scipy.linalg import expm

import derivant as dv

TIMES = np.linspace(0, 3, 7)
TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def predator_prey(t, y, a, b):
    return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - 3 * y[1] + np.sin(t)]


def robertson(t, y, k):
    one, two, three = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return np.array([three - one, one - two - three, two])


def central(f, x, step=1e-4):
    return np.stack(
        [(f(x * (1 + e)) - f(x * (1 - e))) / (2 * e @ x) for e in step * np.eye(len(x))], -1
    )


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853"])
def test_explicit_methods_take_scipys_steps(native_backend, method):
    def path(p):
        run = solve_ivp(predator_prey, (0, 3), [1.0, p[2]], method, TIMES, args=p[:2])
        return run.y, run.nfev, run.success

    p = np.array([1.5, 1.0, 2.0])
    (y, calls, success), expected = dv.jit(path)(p), path(p)
    assert_allclose(y, expected[0], 1e-9)
    # SciPy's DOP853 takes the three stages of its interpolant only in steps with an output.
    assert success and expected[1] <= calls <= expected[1] * (1.25 if method == "DOP853" else 1)


def test_a_stiff_system_and_its_jacobian(backend):
    def path(k, rtol=1e-6):
        times, options = [0.4, 4, 40, 4e3], {"rtol": rtol, "atol": rtol * 1e-4}
        return solve_ivp(robertson, (0, 4e3), [1, 0, 0], "Radau", times, args=(k,), **options).y

    k = np.array([0.04, 3e7, 1e4])
    y, J = dv.jit(lambda k: (path(k), dv.jacobian(path)(k)))(k)
    assert_allclose(y, path(k, 1e-10), 1e-5)
    assert_allclose(J * k, central(lambda k: path(k, 1e-9), k) * k, 1e-3, 1e-8)


@pytest.mark.parametrize("size", [7, 50])
def test_a_linear_system_that_needs_pivoting(native_backend, size):
    A = np.roll(np.eye(size), 1, 0) * 40 - 41 * np.diag(1 + np.arange(size) / 9)
    y0 = np.cos(np.arange(size))

    def end(c):
        return odeint(lambda y, t: c * A @ y, y0, [0, 0.2])[-1]

    value, slope = dv.jvp(end, 0.5, 1.0)
    assert_allclose(value, expm(0.1 * A) @ y0, atol=1e-7)
    assert_allclose(slope, 0.2 * A @ expm(0.1 * A) @ y0, atol=1e-7)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_second_derivatives_by_the_start_the_rate_and_both_times(native_backend, method):
    def decayed(p):
        run = solve_ivp(lambda t, y: -p[0] * t * y, (p[2], p[3]), [p[1]], method, **TIGHT)
        return run.y[0, -1]

    def exact(p):
        return p[1] * np.exp(-p[0] * (p[3] ** 2 - p[2] ** 2) / 2)

    def both(f):
        return dv.jit(lambda p: (f(p), dv.grad(f)(p), dv.hessian(f)(p)))

    solved, closed = both(decayed), both(exact)
    for p in ([0.7, 2.0, 0.3, 1.5], [0.7, 2.0, 1.5, 0.3]):
        for found, expected, tolerance in zip(solved(p), closed(p), (1e-8, 1e-6, 1e-3)):
            assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_run_that_starts_at_rest_has_the_right_sensitivities(native_backend, method):
    def position(push):
        run = solve_ivp(lambda t, y: [y[1], push - y[0]], (0, 20), [0, 0], method, **TIGHT)
        return run.y[0][-1]

    assert_allclose(dv.grad(position)(0.0), 1 - np.cos(20), 1e-6)


def test_a_gradient_by_many_parameters(native_backend):
    def total(rates):
        run = solve_ivp(lambda t, y: -rates * y, (0, 3), np.ones(60), t_eval=TIMES, **TIGHT)
        return np.sum(run.y)

    rates = np.linspace(0.1, 2, 60)
    assert_allclose(dv.grad(total)(rates), -np.exp(-np.outer(rates, TIMES)) @ TIMES, 1e-6)


def test_a_blow_up_spoils_only_its_own_member(native_backend):
    def path(y0):
        run = solve_ivp(lambda t, y: y**2, (0, 3), [y0], t_eval=TIMES, **TIGHT)
        return run.y[0], run.success

    starts = np.array([0.1, 0.9, -1.0])
    y, success = dv.vmap(path)(starts)
    exact = starts[:, None] / (1 - starts[:, None] * TIMES)
    exact[1, TIMES > 1 / 0.9] = np.nan
    assert_allclose(y, exact, 1e-6)
    assert success.tolist() == [True, False, True]
    assert np.isnan(dv.grad(lambda y0: path(y0)[0][-1])(0.9))


def test_events_and_dense_output(native_backend):
    def lands(t, y, g):
        return y[0]

    def turns(t, y, g):
        return y[1]

    lands.terminal, lands.direction = True, -1

    def flight(p):
        options = {"events": (lands, turns), "dense_output": True, "args": (p[1],)}
        run = solve_ivp(lambda t, y, g: [y[1], -g], (0, 50), [0, p[0]], **options)
        ends = [run.t[-1], run.t_events[1][0], run.y_events[1][0][0], run.y[1, -1]]
        return np.array([*ends, *run.sol([0.9, 0.2])[0], run.status])

    def exact(p):
        (v, g), t = p, np.array([0.9, 0.2])
        return np.array([2 * v / g, v / g, v * v / (2 * g), -v, *(v * t - g * t * t / 2), 1])

    p = np.array([12.0, 9.8])
    assert_allclose(dv.jit(flight)(p), exact(p))
    assert_allclose(dv.jacobian(flight)(p), central(exact, p), 1e-6, 1e-9)


def test_a_jump_in_time(native_backend):
    def end(height):
        return solve_ivp(lambda t, y: np.where(t < 1, height, 0) - y, (0, 2), [0], **TIGHT).y[0, -1]

    assert_allclose(dv.value_and_grad(end)(2.0), np.array([2, 1]) * (np.e - 1) / np.e**2, 1e-6)


@pytest.mark.parametrize(
    ("read", "options", "error", "message"),
    [
        (lambda run: np.sum(run.y), {}, dv.DerivantError, "Pass t_eval"),
        (lambda run: run.y[:, 3], {}, dv.DerivantError, "Pass t_eval"),
        (lambda run: run.y, {"t_eval": [0, 2]}, ValueError, "not within"),
        (lambda run: run.y, {"min_step": 0.1}, dv.DerivantError, "min_step"),
        (lambda run: run.t_events[0][0], {"events": lambda t, y: y[0]}, IndexError, "not occur"),
    ],
)
def test_what_cannot_be_given(native_backend, read, options, error, message):
    with pytest.raises(error, match=message):
        dv.jit(lambda k: read(solve_ivp(lambda t, y: -k * y, (0, 1), [1.0], **options)))(1.0)


def test_a_large_stiff_system_stays_sparse(native_backend):
    size = 3000
    mode = np.sin(np.pi * np.arange(1, size + 1) / (size + 1))
    rate = (2 * (size + 1) * np.sin(np.pi / 2 / (size + 1))) ** 2

    def middle(diffusion):
        def heat(t, u):
            return diffusion * np.diff(np.pad(u, 1), 2) * (size + 1) ** 2

        return solve_ivp(heat, (0, 0.1), mode, "BDF", rtol=1e-7, atol=1e-9).y[size // 2, -1]

    both = dv.value_and_grad(middle)
    exact = mode[size // 2] * np.exp(-0.05 * rate)
    assert_allclose(both(0.5), [exact, -0.1 * rate * exact], 1e-5)
    assert both.program(0.5).workspace_bytes < 2500 * size


def test_a_large_stiff_system_keeps_its_factors(native_backend, monkeypatch):
    side, factorised, factorise = 12, [], scipy.sparse.linalg.splu
    start = 1 + np.sin(np.arange(2 * side**2))

    def rate(t, y):
        u, v = w = y.reshape(2, side, side)
        spread = 3 * (sum(np.roll(w, k, axis) for k in (1, -1) for axis in (1, 2)) - 4 * w)
        return (np.stack([1 + u * u * v - 4.4 * u, 3.4 * u - u * u * v]) + spread).ravel()

    def path(y0, method="BDF", rtol=1e-8):
        run = solve_ivp(rate, (0, 3), y0, method, TIMES, rtol=rtol, atol=rtol / 100)
        return run.y, run.nfev

    def counted(*args, **kwargs):
        factorised.append(None)
        return factorise(*args, **kwargs)

    monkeypatch.setattr(scipy.sparse.linalg, "splu", counted)
    y, calls = dv.jit(path)(start)
    assert_allclose(y, path(start, "DOP853", 1e-12)[0], 1e-6)
    assert 0 < len(factorised) < calls / 8


def test_a_terminal_event_cuts_the_output_times(native_backend):
    def empty(t, y):
        return y[0] - 0.5

    empty.terminal = True

    def total(rate):
        run = solve_ivp(
            lambda t, y: -rate * y, (0, 3), [1.0], t_eval=TIMES, events=empty, rtol=1e-7
        )
        return run.y[0] @ run.t + run.t_events[0].size

    both = dv.value_and_grad(total)
    for rate in (0.6, 0.1):
        t = TIMES[np.log(2) / rate > TIMES]
        exact = np.exp(-rate * t) @ t + (len(t) < len(TIMES)), -np.exp(-rate * t) @ t**2
        assert_allclose(both(rate), exact, 1e-4)


def test_a_period_from_the_occurrences_of_an_event(native_backend):
    def period(k):
        run = solve_ivp(
            lambda t, y: [y[1], -k * y[0]], (0, 9), [1, 0], events=lambda t, y: y[0], **TIGHT
        )
        return run.t_events[0][2] - run.t_events[0][0]

    found = dv.vmap(dv.value_and_grad(period))(np.array([4.0, 0.1]))
    assert_allclose(found, [[np.pi, np.nan], [-np.pi / 8, np.nan]], 1e-6)
