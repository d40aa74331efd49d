"""Code as people write it, against the same job spelt for speed, or run by JAX.

    python -m benchmarks.spellings

Each ratio is the spelling's time over its rival's. The targets are 2x a call and 3x to build.
"""

import os
from functools import partial

import numpy as np

import derivant as dv

from .cliffs import cost_of, costs_of, warm_up
from .report import seconds, table, times

# What is computed, the job in `equivalents`, its spelling, and the rival one.
PAIRS = [
    ("gradient by a 64 x 64 triangular factor", "triangular_factor", "filled by index", "tril"),
    ("gradient of a Gaussian mixture", "mixture", "filled by index", "tril"),
    ("sparse Hessian with captured weights", "captured_weights", "one zero", "no zero"),
    ("sparse Hessian of a power of a total", "power_of_total", "cumsum", "sum"),
    ("sparse Hessian of a nonlinear stencil", "stream_function", "slices", "flat indices"),
    ("sparse Hessian of shooting, 30 knots", "shooting", "for", "vmap"),
    ("Hessian of GARCH, 1,000 steps", "garch", "for", "scan"),
    ("Hessian of a Kalman filter, 100 steps with `if`", "kalman", "for", "scan"),
    ("Hessian of 99 scalar steps", "scalar_loop", "for", "scan"),
    ("gradient of 50 rows of a factor", "rows_of_factor", "by rows", "whole"),
    ("gradient of a recurrence over those rows", "recurrence_over_factor", "for", "scan"),
    ("Jacobian of 22 bones with skinning", "skinning", "for", "scan"),
    ("Hessian of running products, 155 unknowns", "survival", "cumprod", "logarithms"),
    ("gradient of a pair energy, 200 points", "pair_energy", "by rows", "all pairs"),
    ("gradient of a moving average", "moving_average", "sparse matrix", "index"),
    ("sparse Jacobian of a power flow", "power_flow", "complex numbers", "real numbers"),
]


def phase_retrieval():
    import jax

    phase, measured = np.random.default_rng(2).random((2, 256, 256))

    def misfit(xp, phase):
        return xp.sum((xp.abs(xp.fft.fft2(xp.exp(1j * phase))) / 256 - measured) ** 2)

    gradient, given = jax.jit(jax.grad(partial(misfit, jax.numpy))), jax.numpy.asarray(phase)
    ours, found = cost_of(dv.grad(partial(misfit, np)), phase)
    theirs, expected = cost_of(lambda x: gradient(x).block_until_ready(), given)
    assert abs(found - expected).max() < 1e-9 * abs(found).max()
    return ours, theirs


def main() -> None:
    warm_up()
    found = [
        (f"{title}: {own}", rival, *costs_of(job, [own, rival]).values())
        for title, job, own, rival in PAIRS
    ]
    knots = [costs_of("shooting", ["vmap"], size)["vmap"] for size in (30, 32)]
    found.append(("sparse Hessian of shooting, 30 knots: vmap", "32 knots", *knots))
    nonlinear, linear = (
        costs_of(job, ["slices"])["slices"] for job in ("stream_function", "linear_stencil")
    )
    found.append(
        ("sparse Hessian of a nonlinear stencil: slices", "a linear one", nonlinear, linear)
    )
    found.append(("gradient of phase retrieval, 256 x 256", "JAX", *phase_retrieval()))
    rows = []
    for title, rival, own, other in found:
        call, build = times(own.call / other.call), times(own.build / other.build)
        rows.append([title, rival, seconds(own.call), call, seconds(own.build), build])
    print(table(["job", "against", "a call", "ratio", "first result", "ratio"], rows))


if __name__ == "__main__":
    os.environ["JAX_ENABLE_X64"] = "1"
    main()
