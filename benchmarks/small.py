"""Dense Jacobians of small systems, NumPy in and NumPy out. Their sizes ignore the scale.

The equations are derived off the clock, so a contender's set-up on `pendulum` is its time from
the equations to the first Jacobian value.
"""

from functools import partial

import numpy as np

from .workload import CASADI_JIT, Contender, Workload, casadi_contender, casadi_symbols, normal


def jax_jacobian(model, x) -> Contender:
    import jax

    fn = jax.jit(jax.jacfwd(partial(model, jax.numpy)))
    return Contender(lambda x: np.asarray(fn(x)), (x,))


def casadi_jacobian(entries, x, options) -> Contender:
    import casadi as ca

    vector, symbols = casadi_symbols(x.size)
    by_rows = ca.densify(ca.jacobian(ca.vcat(entries(ca, symbols)), vector).T)
    return casadi_contender(ca.Function("jacobian", [vector], [by_rows], options), (x,))


def sympy_jacobian(symbols, equations, x) -> Contender:
    import sympy

    return Contender(sympy.lambdify([symbols], equations.jacobian(symbols), cse=True), (x,))


def symengine_jacobian(symbols, equations, x) -> Contender:
    import symengine

    jacobian = symengine.Matrix(equations).jacobian(symengine.Matrix(symbols))
    return Contender(symengine.Lambdify(symbols, jacobian, cse=True), (x,))


def small_workload(entries, x, symbols, equations, derive) -> Workload:
    """`entries(xp, x)` lists the outputs; `equations` is the same as a SymPy column."""
    peers = {
        "sympy": partial(sympy_jacobian, symbols, equations, x),
        "symengine": partial(symengine_jacobian, symbols, equations, x),
        "jax": partial(jax_jacobian, lambda xp, x: xp.array(entries(xp, x)), x),
        "casadi": partial(casadi_jacobian, entries, x, {"cse": True}),
        "casadi-jit": partial(casadi_jacobian, entries, x, {"cse": True} | CASADI_JIT),
    }
    return Workload((x,), derive, peers)


def from_code(entries, x) -> Workload:
    import sympy

    symbols = sympy.symbols(f"s:{x.size}")
    equations = sympy.Matrix(entries(sympy, symbols))
    return small_workload(
        entries, x, symbols, equations, lambda dv: dv.jacobian(lambda x: np.array(entries(np, x)))
    )


def robertson(scale):
    def rates(xp, y):
        slow, fast, faster = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [fast - slow, slow - fast - faster, faster]

    return from_code(rates, np.array([0.9, 3e-5, 0.1]))


def pendulum(scale):
    """Ten links on a cart, by Kane's method: M(q) a - F(q, u), by q, u and a."""
    import sympy
    from sympy.physics.mechanics.models import n_link_pendulum_on_cart

    kane = n_link_pendulum_on_cart(10, cart_force=False)
    state = [*kane.q, *kane.u]
    symbols = sympy.symbols(f"s:{len(state) + len(kane.u)}")
    residual = kane.mass_matrix @ sympy.Matrix(symbols[len(state) :]) - kane.forcing
    residual = residual.xreplace(dict(zip(state, symbols)))
    constants = sorted(residual.free_symbols - set(symbols), key=str)
    equations = residual.xreplace({c: sympy.Float(1 + k / 17) for k, c in enumerate(constants)})
    sympy.core.cache.clear_cache()

    def entries(xp, x):
        functions = [{"sin": xp.sin, "cos": xp.cos}]
        return sympy.lambdify([symbols], list(equations), functions, cse=True)(x)

    def derive(dv):
        return dv.jacobian(dv.lambdify([symbols], equations))

    return small_workload(entries, *normal(len(symbols)), symbols, equations, derive)


WORKLOADS = [robertson, pendulum]
