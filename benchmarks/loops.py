"""Gradients through long recurrences.

A step is `step(xp, parameters, carry, x) -> (carry, cost)`, where the carry is a tuple of
vectors. The gradient is that of the summed cost, by the parameters.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np

from .workload import CASADI_JIT, Contender, Workload, casadi_contender, jax_contender, normal, rk4


def gradient(library, scan, xp, step, init, count):
    def loss(*args):
        *parameters, xs = args
        return xp.sum(scan(partial(step, xp, parameters), init, xs)[1])

    return library.grad(loss, tuple(range(count)))


def jax_scan(step, init, args) -> Contender:
    import jax

    return jax_contender(gradient(jax, jax.lax.scan, jax.numpy, step, init, len(args) - 1), args)


def casadi_mapaccum(step, init, args, expand) -> Contender:
    import casadi as ca

    def symbols(arrays):
        return [ca.MX.sym("x", *a.shape) for a in arrays]

    *values, xs = args
    xp = SimpleNamespace(stack=ca.vcat, concatenate=ca.vcat, sum=ca.sum1)
    xp.exp, xp.log, xp.tanh = ca.exp, ca.log, ca.tanh
    parameters, carry, (x, sequence) = symbols(values), symbols(init), symbols([xs[0], xs.T])
    after, cost = step(xp, parameters, carry, x)
    one = ca.Function("step", [*carry, x, *parameters], [*after, cost])
    loop = (one.expand() if expand else one).mapaccum("loop", len(xs), len(init), {})
    loss = ca.sum2(loop(*init, sequence, *parameters)[-1])
    whole = ca.gradient(loss, ca.veccat(*parameters))
    parts = ca.vertsplit(whole, np.cumsum([0] + [v.size for v in values]).tolist())
    function = ca.Function("gradient", [*parameters, sequence], parts, CASADI_JIT)

    def read(outputs):
        return [out.reshape(v.shape, order="F") for out, v in zip(outputs, values)]

    return casadi_contender(function, (*values, xs.T), read)


def loop_workload(step, init, args, operations, *, scalar) -> Workload:
    """`args` is the parameters, then the sequence. CasADi expands a `scalar` step into SX."""
    peers = {
        "jax": partial(jax_scan, step, init, args),
        "casadi": partial(casadi_mapaccum, step, init, args, scalar),
    }
    return Workload(
        args, lambda dv: gradient(dv, dv.scan, np, step, init, len(args) - 1), peers, operations
    )


def predator_prey(scale):
    """The misfit of Lotka and Volterra's equations, integrated by RK4."""
    n = round(10_000 * scale)

    def step(xp, parameters, carry, seen):
        (p,), (y,) = parameters, carry

        def rate(y):
            return xp.stack([(p[0] - p[1] * y[1]) * y[0], (p[2] * y[0] - p[3]) * y[1]])

        y = rk4(rate, y, 0.002)
        return (y,), xp.sum((y - seen) ** 2)

    args = np.array([1.5, 1.0, 1.0, 3.0]), 2 + normal((n, 2))[0]
    return loop_workload(step, (np.ones(2),), args, 200 * n, scalar=True)


def lstm(scale):
    """Predict a signal's first channel from the others."""
    n, d, m = round(1000 * scale), 16, 32

    def step(xp, parameters, carry, x):
        (W, U, b), (h, c) = parameters, carry
        z = W @ x[1:] + U @ h + b
        gates = 1 / (1 + xp.exp(-z[: 3 * m]))
        c = gates[:m] * c + gates[m : 2 * m] * xp.tanh(z[3 * m :])
        h = gates[2 * m :] * xp.tanh(c)
        return (h, c), (xp.sum(h) - x[0]) ** 2

    W, U, b, xs = normal((4 * m, d), (4 * m, m), 4 * m, (n, d + 1))
    args, init = (W / d**0.5, U / m**0.5, b, xs), (np.zeros(m), np.zeros(m))
    return loop_workload(step, init, args, 4 * m * n * (4 * d + 6 * m), scalar=False)


WORKLOADS = [predator_prey, lstm]
