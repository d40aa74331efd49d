"""The solver examples, at small sizes."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp


def load(name):
    return runpy.run_path(Path(__file__).parents[3] / "examples" / f"{name}.py")


def test_fit_ode_finds_the_rates(default_backend):
    example = load("fit_ode")
    assert_allclose(example["main"](steps=60), example["TRUE_RATES"], rtol=0.05)


def test_optimal_control_swings_the_pendulum_up(default_backend):
    pytest.importorskip("ipyopt")
    example = load("optimal_control")
    z, status = example["main"](knots=60, print_level=0)
    state, span = example["HANGING"], (0, example["DURATION"] / 59)
    for force in z[4:-5:5]:
        step = solve_ivp(
            lambda t, y, u: example["slope"](y, u), span, state, args=[force], rtol=1e-9
        )
        state = step.y[:, -1]
    assert status == 0 and np.abs(z[4::5]).max() <= example["MAX_FORCE"]
    assert_allclose(state, example["UPRIGHT"], atol=0.02)
