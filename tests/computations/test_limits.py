"""What passes a stated limit is refused, and the message names the limit."""

import numpy as np
import pytest

import derivant as dv
from derivant.computations import nodes


def iterated(count):
    def f(x):
        for _ in range(count):
            x = np.sin(x)
        return x

    return f


def test_a_trace_that_is_too_long_is_refused(default_backend, monkeypatch):
    monkeypatch.setattr(nodes, "MAX_TRACED_NODES", 300)
    with pytest.raises(dv.DerivantError, match=r"(?s)more than 300 operations.*np\.sin.*dv\.scan"):
        dv.jit(iterated(10**12))(1.0)
    assert dv.jit(iterated(200))(1.0) == pytest.approx(iterated(200)(1.0))


def test_a_derivative_does_not_count_against_the_trace(default_backend, monkeypatch):
    monkeypatch.setattr(nodes, "MAX_TRACED_NODES", 300)
    slope = np.prod([np.cos(iterated(k)(1.0)) for k in range(200)])
    assert dv.grad(iterated(200))(1.0) == pytest.approx(slope)


def test_too_many_axes_are_refused(default_backend):
    with pytest.raises(dv.DerivantError, match="axes, and the limit is 48"):
        dv.jacobian(np.sin)(np.ones((2,) + (1,) * 29))
