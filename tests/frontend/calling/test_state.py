"""Stateful steps."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import derivant as dv


def rotate(state, dt):
    return {"x": state["x"] + dt * state["v"], "v": state["v"] - dt * state["x"]}


def test_all_updates_see_the_old_state(backend):
    x = np.ones(3)
    system = dv.Stateful(rotate, {"x": x, "v": np.zeros(3), "mass": 2.0})
    system(0.01)
    assert system.run(33, dt=0.01) is None
    expected = (1 - 0.01j) ** 34
    assert_allclose(
        [system.state["x"], system.state["v"]], [[expected.real] * 3, [expected.imag] * 3]
    )
    assert (system.steps, system.state["mass"]) == (34, 2)
    assert_array_equal(x, 1)


def test_an_optimizer_reports_each_loss(default_backend, capsys):
    def descend(state, target):
        loss, slope = dv.value_and_grad(lambda w: (w["a"] - target) ** 2)(state["w"])
        return {"w": {"a": state["w"]["a"] - 0.25 * slope["a"]}}, loss

    optimizer = dv.Stateful(descend, {"w": {"a": 0.0}}, has_aux=True)
    assert optimizer(1.0) == 1
    assert_allclose(optimizer.run(20, 1.0, progress=True), 0.25 ** np.arange(1, 21))
    assert "20/20" in capsys.readouterr().err
    optimizer.state["w"]["a"] = np.array(3.0)
    assert optimizer.run(0, 1.0).shape == (0,)
    assert optimizer(1.0) == 4


@pytest.mark.skipif(not dv.devices(), reason="needs an OpenCL device")
def test_state_stays_on_a_device(monkeypatch):
    monkeypatch.delenv("DERIVANT_BACKEND", raising=False)
    start = dv.to_device({"x": np.ones(3), "t": 0})
    system = dv.Stateful(lambda s: ({"x": 2 * s["x"], "t": s["t"] + 1}, s["t"]), start, True)
    assert_array_equal(system.run(17), np.arange(17))
    assert_array_equal(system.state["x"].get(), 2**17)
    assert_array_equal(start["x"].get(), 1)


def test_set_up_is_done_once(default_backend):
    system = dv.Stateful(rotate, {"x": 1.0, "v": 0.0})
    system.run(17, 0.1)
    programs = [system._advance.program(n, system.state, (0.1,), {}) for n in (1, 16)]
    system.run(50, 0.2)
    assert programs == [system._advance.program(n, system.state, (0.3,), {}) for n in (1, 16)]


def test_an_interrupt_leaves_a_whole_step(backend):
    def count(state):
        return {"up": state["up"] + 1, "down": state["down"] - 1}

    system = dv.Stateful(count, {"up": np.zeros(50), "down": 0})
    system.run(4097)
    main = threading.get_ident()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
        system.run(10**15)
    system()
    assert_array_equal(system.state["up"], system.steps)
    assert system.state["down"] == -system.steps


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: {"y": s["x"]}, r"\['x'\], but gave \['y'\]"),
        (lambda s: s["x"], "dict of new values"),
        (lambda s: {"x": s["x"] / 2}, r"dtype of state\['x'\]"),
        (lambda s: {"x": np.stack([s["x"]] * 2)}, r"shape of state\['x'\]"),
    ],
)
def test_a_bad_step_changes_nothing(step, message, default_backend):
    system = dv.Stateful(step, {"x": 1})
    with pytest.raises(dv.DerivantError, match=message):
        system.run(3)
    assert (system.state, system.steps) == ({"x": 1}, 0)
