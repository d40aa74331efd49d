"""Small differential equations: Jacobians by the rates, the gradient of a fit, and a batch."""

import os
from functools import partial

import numpy as np
from scipy.integrate import odeint, solve_ivp

from ..workload import CASADI_JIT
from .job import Job, by_jax, with_tolerance


def tolerances(rtol) -> dict:
    return {"rtol": rtol, "atol": rtol / 1000}


def diffrax_path(rates, start, grid, is_stiff, k, rtol, is_forward=True):
    import diffrax
    import jax.numpy as jnp

    term = diffrax.ODETerm(lambda t, y, k: jnp.array(rates(y, k)))
    return diffrax.diffeqsolve(
        *(term, diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5(), 0.0, grid[-1], None),
        *(jnp.array(start), k),
        saveat=diffrax.SaveAt(ts=grid),
        stepsize_controller=diffrax.PIDController(**tolerances(rtol)),
        adjoint=diffrax.ForwardMode() if is_forward else diffrax.RecursiveCheckpointAdjoint(),
    ).ys


def cvodes_path(rates, size, count, grid, rtol, is_stiff=True):
    """A function of the start and the rates, with a row for each time."""
    import casadi as ca

    y, k = ca.SX.sym("y", size), ca.SX.sym("k", count)
    options = {"reltol": rtol, "abstol": rtol / 1000, "max_num_steps": 10**6, **CASADI_JIT}
    if not is_stiff:
        options |= {"linear_multistep_method": "adams"}
    system = {"x": y, "p": k, "ode": ca.vertcat(*rates(y, k))}
    solver = ca.integrator("path", "cvodes", system, 0, grid, options)
    return lambda start, k: solver(x0=start, p=k)["xf"]


def odeint_path(rates, start, grid, k, rtol):
    return odeint(lambda y, t: rates(y, k), start, [0, *grid], mxstep=10**6, **tolerances(rtol))[1:]


def derivative_job(model, start, constants, grid, method, measured=None) -> Job:
    """The path's Jacobian by a factor on each rate; with `measured`, the misfit's gradient."""
    import derivant as dv

    ones, is_stiff = np.ones(len(constants)), method == "BDF"

    def rates(y, factors):
        return model(y, [factors[i] * k for i, k in enumerate(constants)])

    def outcome(path):
        return path if measured is None else ((path - measured) ** 2).sum()

    def plain(k, rtol):
        span = 0, grid[-1]
        run = solve_ivp(lambda t, y: rates(y, k), span, start, method, grid, **tolerances(rtol))
        return outcome(run.y.T)

    def cvodes(mode, rtol):
        import casadi as ca

        k = ca.MX.sym("k", len(ones))
        path = cvodes_path(rates, len(start), len(ones), grid, rtol, is_stiff)(start, k)
        y = path if measured is None else ca.sumsqr(path.T - measured)
        weight = {"ad_weight": float(mode == "adjoint"), "ad_weight_sp": float(mode == "adjoint")}
        slopes = ca.Function("f", [k], [y], ["k"], ["y"], weight).factory("J", ["k"], ["jac:y:k"])
        shape = (len(grid), len(start), -1) if measured is None else (-1,)
        return lambda: slopes(ones).full().reshape(shape)

    def differences(rtol):
        def solved(k):
            return outcome(odeint_path(rates, start, grid, k, rtol))

        steps = np.eye(len(ones)) * rtol ** (1 / 3)
        return np.stack([(solved(ones + e) - solved(ones - e)) / (2 * e.sum()) for e in steps], -1)

    def by_diffrax(jax):
        return jax.jacfwd(lambda *a: outcome(diffrax_path(rates, start, grid, is_stiff, *a)))

    peers = {"cvodes": partial(cvodes, "forward"), "odeint": with_tolerance(differences)}
    peers["diffrax"] = by_jax(by_diffrax, ones)
    if measured is not None:
        peers["cvodes, adjoint"] = partial(cvodes, "adjoint")
    return Job(lambda rtol: partial(dv.jacobian(partial(plain, rtol=rtol)), ones), peers)


def robertson() -> Job:
    def model(y, k):
        one, two, three = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return [three - one, one - two - three, two]

    return derivative_job(model, [1.0, 0, 0], [0.04, 3e7, 1e4], np.geomspace(0.4, 4e3, 9), "BDF")


def hires() -> Job:
    def model(y, k):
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

    start, constants = [1.0, 0, 0, 0, 0, 0, 0, 0.0057], [1.71, 0.43, 8.32, 280]
    return derivative_job(model, start, constants, np.linspace(30, 300, 10), "BDF")


# Verwer's air pollution model: the species that each reaction takes, those it makes, and its rate.
REACTIONS = [
    ("a", "bc", 0.35), ("bd", "a", 26.6), ("eb", "af", 12300), ("g", "eeh", 8.6e-4),
    ("g", "h", 8.2e-4), ("gf", "eh", 15000), ("i", "ehj", 1.3e-4), ("if", "k", 24000),
    ("kb", "ajl", 16500), ("ka", "m", 9000), ("m", "ak", 0.022), ("jb", "an", 12000),
    ("n", "eg", 1.88), ("af", "o", 16300), ("c", "d", 4.8e6), ("d", "p", 3.5e-4),
    ("d", "c", 0.0175), ("p", "ff", 1e8), ("p", "c", 4.44e11), ("qf", "er", 1240),
    ("s", "b", 2.1), ("s", "ac", 5.78), ("ad", "s", 0.0474), ("sa", "t", 1780), ("t", "as", 3.12),
]  # fmt: skip


def pollution() -> Job:
    species = "abcdefghijklmnopqrst"

    def model(y, k):
        changes = dict.fromkeys(species, 0)
        for (taken, made, _), speed in zip(REACTIONS, k):
            for name in taken:
                speed = speed * y[species.index(name)]
            for name in taken:
                changes[name] = changes[name] - speed
            for name in made:
                changes[name] = changes[name] + speed
        return list(changes.values())

    present = {"b": 0.2, "d": 0.04, "g": 0.1, "h": 0.3, "i": 0.01, "q": 0.007}
    start, constants = [present.get(x, 0.0) for x in species], [k for *_, k in REACTIONS]
    return derivative_job(model, start, constants, np.linspace(6, 60, 10), "BDF")


def predator_prey() -> Job:
    def model(y, k):
        return [k[0] * y[0] - k[1] * y[0] * y[1], k[2] * y[0] * y[1] - k[3] * y[1]]

    measured = np.random.default_rng(0).uniform(1, 4, (20, 2))
    grid = np.linspace(0.5, 10, 20)
    return derivative_job(model, [1.0, 1.0], [1.5, 1, 1, 3], grid, "RK45", measured)


def lorenz(members=10_000) -> Job:
    """Where each member is at t = 2."""
    import derivant as dv

    start, grid = [1.0, 0.0, 0.0], np.array([2.0])
    constants = np.stack(np.broadcast_arrays(10.0, np.linspace(0, 28, members), 8 / 3), 1)
    constants = np.random.default_rng(0).permutation(constants)

    def rates(y, k):
        return [k[0] * (y[1] - y[0]), y[0] * (k[1] - y[2]) - y[1], y[0] * y[1] - k[2] * y[2]]

    def plain(k, rtol):
        return solve_ivp(lambda t, y: rates(y, k), (0, 2), start, **tolerances(rtol)).y[:, -1]

    def looped(rtol):
        return [odeint_path(rates, start, grid, k, rtol)[0] for k in constants[:100]]

    def cvodes(rtol):
        import casadi as ca

        k = ca.MX.sym("k", 3)
        end = ca.Function("end", [k], [cvodes_path(rates, 3, 3, grid, rtol, False)(start, k)])
        many = end.map(500, "thread", os.cpu_count())
        return lambda: many(constants[:500].T).full().T

    def by_diffrax(jax):
        return jax.vmap(lambda *a: diffrax_path(rates, start, grid, False, *a)[0], (0, None))

    peers = {"odeint": with_tolerance(looped), "cvodes": cvodes}
    peers["diffrax"] = by_jax(by_diffrax, constants)
    return Job(lambda rtol: partial(dv.vmap(partial(plain, rtol=rtol)), constants), peers, members)


JOBS = [robertson, hires, pollution, predator_prey, lorenz]
