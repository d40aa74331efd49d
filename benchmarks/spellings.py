"""Code as people write it, against the same job spelt for speed, or run by JAX.

python -m benchmarks.spellings
"""

import os
import tempfile
import time
from functools import partial

import numpy as np
import scipy.sparse as sp

import derivant as dv

from .measure import median_time
from .report import seconds, table, times

SERIES, POINT = np.random.default_rng(0).normal(size=1000), np.array([0.1, 0.2, 0.1, 0.8])
GAPPED = np.where(np.isin(np.arange(100), [5, 11, 12, 91]), np.nan, SERIES[:100])


def in_python(step, carry, rows):
    for row in rows:
        carry = step(carry, row)
    return carry


def by_scan(step, carry, rows):
    return dv.scan(lambda carry, row: (step(carry, row), None), carry, rows)[0]


def garch(loop):
    def likelihood(p):
        def step(carry, r):
            (variance, total), square = carry, (r - p[0]) ** 2
            total = total + np.log(variance) + square / variance
            return p[1] + p[2] * square + p[3] * variance, total

        return loop(step, (1.0, 0.0), SERIES)[1]

    return partial(dv.hessian(likelihood), POINT)


def kalman(loop):
    def likelihood(p):
        F = np.array([[1, p[0]], [0, p[3]]])

        def step(carry, y):
            x, P, total = F @ carry[0], F @ carry[1] @ F.T + p[1] * np.eye(2), carry[2]
            if np.isnan(y):
                return x, P, total
            spread, error = P[0, 0] + p[2], y - x[0]
            gain = P[:, 0] / spread
            total = total + np.log(spread) + error**2 / spread
            return x + gain * error, P - np.outer(gain, P[0]), total

        return loop(step, (np.zeros(2), np.eye(2), 0.0), GAPPED)[2]

    return partial(dv.hessian(likelihood), POINT)


def quadrotor(state, thrusts):
    (a, b, c, d), velocity, (p, q, r), lift = state[3:7], state[7:10], state[10:], sum(thrusts)
    turn = [-b * p - c * q - d * r, a * p + c * r - d * q, a * q - b * r + d * p]
    turn += [a * r + b * q - c * p]
    push = [2 * (b * d + a * c), 2 * (c * d - a * b), 1 - 2 * (b * b + c * c)]
    u, v, w, z = thrusts
    spin = [v - z - 0.3 * q * r, w - u + 0.3 * p * r, 0.1 * (u - v + w - z)]
    return np.concatenate([velocity, np.array(turn) / 2, lift * np.array(push) - [0, 0, 9.8], spin])


def shooting(is_looped, h=0.05):
    weights = SERIES[: 40 * 13].reshape(40, 13)

    def advance(knot):
        state, thrusts = knot[:13], knot[13:]
        a = quadrotor(state, thrusts)
        b = quadrotor(state + h / 2 * a, thrusts)
        c = quadrotor(state + h / 2 * b, thrusts)
        return state + h / 6 * (a + 2 * b + 2 * c + quadrotor(state + h * c, thrusts))

    def lagrangian(z):
        knots = z.reshape(41, 17)
        if is_looped:
            return sum(w @ (advance(knots[k]) - knots[k + 1, :13]) for k, w in enumerate(weights))
        return np.sum(weights * (dv.vmap(advance)(knots[:-1]) - knots[1:, :13]))

    return partial(dv.hessian(lagrangian, sparse=True), SERIES[: 41 * 17])


def power_flow(is_complex, buses=5000):
    rng = np.random.default_rng(1)
    lines = sp.random_array((buses, buses), density=1.5 / buses, rng=rng)
    G = (lines + lines.T + sp.eye_array(buses)).tocsr()
    B, Y = -3 * G, (1 - 3j) * G

    def injections(x):
        size, angle = x[:buses], x[buses:]
        if is_complex:
            V = size * np.exp(1j * angle)
            S = V * np.conj(Y @ V)
            return np.concatenate([S.real, S.imag])
        e, f = size * np.cos(angle), size * np.sin(angle)
        a, b = G @ e - B @ f, G @ f + B @ e
        return np.concatenate([e * a + f * b, f * a - e * b])

    return partial(dv.jacobian(injections, sparse=True), rng.uniform(0.5, 1, 2 * buses))


def phase_retrieval(is_ours):
    phase, measured = np.random.default_rng(2).random((2, 256, 256))

    def misfit(xp, phase):
        return xp.sum((xp.abs(xp.fft.fft2(xp.exp(1j * phase))) / 256 - measured) ** 2)

    if is_ours:
        return partial(dv.grad(partial(misfit, np)), phase)
    import jax

    gradient, phase = jax.jit(jax.grad(partial(misfit, jax.numpy))), jax.numpy.asarray(phase)
    return lambda: gradient(phase).block_until_ready()


PAIRS = [
    ("Hessian of GARCH, 1,000 passes of `for`", "`scan`", garch, in_python, by_scan),
    ("Hessian of a Kalman filter, 100 passes with `if`", "`scan`", kalman, in_python, by_scan),
    ("sparse Hessian of shooting, 40 passes of `for`", "`vmap`", shooting, True, False),
    ("Jacobian of a complex power flow, 5,000 buses", "real numbers", power_flow, True, False),
    ("gradient of phase retrieval, 256 x 256", "JAX", phase_retrieval, True, False),
]


def main() -> None:
    rows = []
    for job, rival, make, own_way, other_way in PAIRS:
        own, other = make(own_way), make(other_way)
        start, found = time.perf_counter(), own()
        first = time.perf_counter() - start
        assert abs(found - other()).max() < 1e-9 * abs(found).max(), job
        mine, theirs = median_time(own), median_time(other)
        rows.append([job, seconds(first), seconds(mine), rival, times(theirs / mine)])
    print(table(["job", "first result", "a call", "against", "ratio"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"DERIVANT_CACHE_DIR": folder, "JAX_ENABLE_X64": "1"}
        main()
