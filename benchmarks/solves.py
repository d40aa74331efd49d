"""Whole solves and their derivatives, at equal accuracy.

    python -m benchmarks.solves

Each contender's tolerance is tightened until it is within 1e-5 of a reference, and then timed.
"""

import contextlib
import os
import tempfile
import time
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.integrate import odeint, solve_ivp
from scipy.sparse.linalg import splu, spsolve

import derivant as dv

from .measure import median_time
from .report import seconds, table, times
from .workload import CASADI_JIT


def robertson(y, k):
    one, two, three = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [three - one, one - two - three, two]


def hires(y, k):
    bound = k[3] * y[5] * y[7]
    return [
        -k[0] * y[0] + k[1] * y[1] + k[2] * y[2] + 0.0007,
        k[0] * y[0] - 8.75 * y[1],
        -10.03 * y[2] + k[1] * y[3] + 0.035 * y[4],
        k[2] * y[1] + k[0] * y[2] - 1.12 * y[3],
        -1.745 * y[4] + k[1] * y[5] + k[1] * y[6],
        -bound + 0.69 * y[3] + k[0] * y[4] - k[1] * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def predator_prey(y, k):
    return [k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]]


MODELS = {
    robertson: ([1.0, 0, 0], [0.04, 3e7, 1e4], np.geomspace(0.4, 4e3, 9), "BDF"),
    hires: (
        [1.0, 0, 0, 0, 0, 0, 0, 0.0057],
        [1.71, 0.43, 8.32, 280],
        np.linspace(30, 300, 10),
        "BDF",
    ),
    predator_prey: ([1.0, 1.0], [1.5, 1, 1, 3], np.linspace(0.5, 10, 20), "RK45"),
}


def ours(model, tolerance):
    start, rates, grid, method = MODELS[model]

    def path(k, rtol):
        span, options = (0, grid[-1]), {"rtol": rtol, "atol": rtol / 1000}
        return solve_ivp(lambda t, y: model(y, k), span, start, method, grid, **options).y.T

    return partial(dv.jacobian(partial(path, rtol=tolerance)), np.array(rates))


def cvodes(model, tolerance):
    import casadi as ca

    start, rates, grid, _ = MODELS[model]
    y, k, p = ca.SX.sym("y", len(start)), ca.SX.sym("k", len(rates)), ca.MX.sym("p", len(rates))
    options = {"reltol": tolerance, "abstol": tolerance / 1000, **CASADI_JIT}
    system = {"x": y, "p": k, "ode": ca.vertcat(*model(y, k))}
    path = ca.integrator("path", "cvodes", system, 0, grid, options)(x0=start, p=p)["xf"]
    jacobian = ca.Function("jacobian", [p], [ca.jacobian(path, p)])
    return lambda: jacobian(rates).full().reshape(len(grid), len(start), -1)


def differences(model, tolerance):
    start, rates, grid, _ = MODELS[model]

    def path(k):
        options = {"rtol": tolerance, "atol": tolerance / 1000, "mxstep": 10**5}
        return odeint(lambda y, t: model(y, k), start, [0, *grid], **options)[1:]

    steps = np.diag(np.multiply(rates, tolerance ** (1 / 3)))
    return lambda: np.stack(
        [(path(rates + e) - path(rates - e)) / (2 * e.sum()) for e in steps], -1
    )


def race(contender, model, reference):
    """The time of a warm call and of the first, at the loosest tolerance that is accurate."""
    rates = MODELS[model][1]
    for tolerance in 10.0 ** -np.arange(4, 14):
        start = time.perf_counter()
        found = (fn := contender(model, tolerance))()
        first = time.perf_counter() - start
        if np.abs((found - reference) * rates).max() < 1e-5 * np.abs(reference * rates).max():
            return median_time(fn), first
    return np.inf, np.inf


def compliance(side=141):
    steps = sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1)
    unit = sp.eye_array(side)
    edges = sp.vstack([sp.kron(steps, unit), sp.kron(unit, steps)]).tocsr()
    load, k = np.ones(side**2), 2 + np.cos(np.arange(edges.shape[0]))

    def matrix(k):
        return (edges.T @ sp.diags_array(k) @ edges).tocsc()

    def by_hand(k):
        factors = splu(matrix(k), "MMD_AT_PLUS_A", 0.1, options={"SymmetricMode": True})
        return -(edges @ factors.solve(load)) * (edges @ factors.solve(load, "T"))

    gradient, start = dv.grad(lambda k: load @ spsolve(matrix(k), load)), time.perf_counter()
    found = gradient(k)
    first = time.perf_counter() - start
    np.testing.assert_allclose(found, by_hand(k), 1e-6, 1e-9)
    # Values that change, so that no factors are left over from the call before.
    own, peer = (
        median_time(lambda f=f: f(np.roll(k, time.perf_counter_ns() % 999)))
        for f in (gradient, by_hand)
    )
    return [
        "compliance",
        "adjoint on splu",
        seconds(peer),
        seconds(own),
        times(peer / own),
        seconds(first),
    ]


def main() -> None:
    rows = []
    for model in MODELS:
        reference = cvodes(model, 1e-12)()
        own, first = race(ours, model, reference)
        peer, name = min((race(x, model, reference)[0], x.__name__) for x in (cvodes, differences))
        rows.append(
            [model.__name__, name, seconds(peer), seconds(own), times(peer / own), seconds(first)]
        )
    header = ["derivative of", "fastest peer", "its time", "ours", "ratio", "first result"]
    print(table(header, [*rows, compliance()]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["DERIVANT_CACHE_DIR"] = folder
        main()
