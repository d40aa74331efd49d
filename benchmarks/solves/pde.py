"""Large sparse systems: stiff reactions with diffusion, an adjoint, and a root."""

from functools import cache, partial
from itertools import cycle

import numpy as np
import scipy.sparse as sp
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve
from scipy.sparse.linalg import splu, spsolve

from ..workload import casadi_symbols
from .job import Job, with_tolerance

SYMMETRIC = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}


def casadi_system(function, size: int) -> tuple:
    import casadi as ca

    vector, entries = casadi_symbols(size)
    return vector, ca.vcat(list(function(entries)))


def stiff_job(rate, start, end) -> Job:
    import derivant as dv

    def plain(y0, rtol, **pattern):
        options = {"rtol": rtol, "atol": rtol / 1000, **pattern}
        return solve_ivp(lambda t, y: rate(y), (0, end), y0, "BDF", **options).y[:, -1]

    @cache
    def pattern():
        return dv.jacobian(rate, sparse=True)(start)

    def cvodes(rtol):
        import casadi as ca

        system = dict(zip(["x", "ode"], casadi_system(rate, start.size)))
        options = {"reltol": rtol, "abstol": rtol / 1000, "linear_solver": "csparse"}
        solver = ca.integrator("path", "cvodes", system, 0, end, options)
        return lambda: solver(x0=start)["xf"].full().ravel()

    given_pattern = with_tolerance(lambda rtol: plain(start, rtol, jac_sparsity=pattern()))
    peers = {"SciPy, given the pattern": given_pattern, "cvodes": cvodes}
    return Job(lambda rtol: partial(dv.jit(partial(plain, rtol=rtol)), start), peers)


def brusselator_1d(n=500) -> Job:
    def rate(y):
        u, v = y[::2], y[1::2]
        wide_u, wide_v = np.concatenate([[1.0], u, [1.0]]), np.concatenate([[3.0], v, [3.0]])
        bend_u, bend_v = (0.02 * (n + 1) ** 2 * np.diff(w, 2) for w in (wide_u, wide_v))
        return np.stack([1 + u * u * v - 4 * u + bend_u, 3 * u - u * u * v + bend_v], 1).ravel()

    x = np.arange(1, n + 1) / (n + 1)
    return stiff_job(rate, np.stack([1 + np.sin(2 * np.pi * x), 3 + 0 * x], 1).ravel(), 10)


def brusselator_2d(n=32) -> Job:
    def bend(w):
        around = np.roll(w, 1, 0) + np.roll(w, -1, 0) + np.roll(w, 1, 1) + np.roll(w, -1, 1)
        return 0.02 * n**2 * (around - 4 * w)

    def rate(y):
        u, v = y.reshape(2, n, n)
        return np.stack([1 + u * u * v - 4.4 * u + bend(u), 3.4 * u - u * u * v + bend(v)]).ravel()

    p, q = np.meshgrid(*[np.arange(n) / n] * 2)
    start = np.concatenate([22 * (q * (1 - q)) ** 1.5, 27 * (p * (1 - p)) ** 1.5], axis=None)
    return stiff_job(rate, start, 5)


def differences_on_grid(side: int):
    steps, unit = sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1), sp.eye(side)
    return sp.vstack([sp.kron(steps, unit), sp.kron(unit, steps)]).tocsr()


def in_turn(function, point):
    """The point alternates with one beside it, so that no call can use the factors of the last."""
    points = cycle([point, point * (1 + 1e-12)])
    return lambda _: lambda: function(next(points))


def compliance(side=141) -> Job:
    import derivant as dv

    edges, load = differences_on_grid(side), np.ones(side**2)

    def matrix(k):
        return (edges.T @ sp.diags_array(k) @ edges).tocsc()

    def by_hand(k):
        return -((edges @ splu(matrix(k), **SYMMETRIC).solve(load)) ** 2)

    k, gradient = (
        2 + np.cos(np.arange(edges.shape[0])),
        dv.grad(lambda k: load @ spsolve(matrix(k), load)),
    )
    return Job(in_turn(gradient, k), {"adjoint on splu": in_turn(by_hand, k)})


def bratu(side=100) -> Job:
    """SciPy's own `fsolve` is dense, so its entry is Newton's method written out."""
    import derivant as dv

    edges, h2 = differences_on_grid(side), 1 / (side + 1) ** 2
    stiffness, guess = (edges.T @ edges).tocsc().sorted_indices(), np.zeros(side**2)

    def residual(x, load):
        w = np.pad(x.reshape(side, side), 1)
        around = w[2:, 1:-1] + w[:-2, 1:-1] + w[1:-1, 2:] + w[1:-1, :-2]
        return 4 * x - around.ravel() - h2 * load * np.exp(x)

    def newton(tolerance):
        x, step = guess, np.inf
        while np.max(abs(step)) > tolerance:
            jacobian = stiffness - sp.diags_array(h2 * 6 * np.exp(x))
            x = x - (step := splu(jacobian.tocsc(), **SYMMETRIC).solve(residual(x, 6)))
        return x

    def rootfinder(tolerance):
        import casadi as ca

        x = ca.MX.sym("x", side**2)
        system = {"x": x, "g": ca.DM(sp.csc_matrix(stiffness)) @ x - h2 * 6 * ca.exp(x)}
        options = {"abstol": h2 * tolerance, "linear_solver": "ldl"}
        solver = ca.rootfinder("root", "newton", system, options)
        return lambda: solver(x0=guess)["x"].full().ravel()

    def ours(tolerance):
        return partial(dv.jit(lambda load: fsolve(residual, guess, load, xtol=tolerance)), 6.0)

    return Job(ours, {"Newton on splu": with_tolerance(newton), "casadi": rootfinder})


JOBS = [brusselator_1d, brusselator_2d, compliance, bratu]
