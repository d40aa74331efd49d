"""The optimal-control example's model in IPOPT, with Derivant's derivatives and with CasADi's.

    python benchmarks/ipopt.py [--knots 10000] [--backend native]
    python benchmarks/ipopt.py --mpc [--knots 40] [--solves 300]

The first prints the iterations and the time inside callbacks of one large solve. CasADi runs in the
same IPOPT through its raw buffer calls, as one expanded SX graph and as a mapped step compiled by
its `jit`. The second balances the pendulum by model-predictive control, and times the whole job,
set-up included. There CasADi also runs as its users run it, in its own build of IPOPT.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.workload import CASADI_JIT
from examples import optimal_control as model

CALLBACKS = "objective", "gradient", "constraints", "jacobian", "hessian"


def derivant_problem(start, backend):
    import derivant as dv

    problem = dv.NonlinearProblem(model.effort, model.gaps, start, backend=backend)
    structure = problem.jacobianstructure(), problem.hessianstructure()
    return structure, [getattr(problem, name) for name in CALLBACKS]


def raw_call(function):
    """A CasADi function that reads and writes the solver's arrays, with no copy."""
    buffer, call = function.buffer()

    def callback(*args):
        *inputs, out = (np.atleast_1d(np.asarray(x, float)) for x in args)
        for k, array in enumerate(inputs):
            buffer.set_arg(k, memoryview(array))
        buffer.set_res(0, memoryview(out))
        call()
        return out

    callback.owner = function
    return callback


def casadi_problem(start, mapped):
    import casadi as ca

    # The model calls np.sin on CasADi's symbols, which is all that is wanted here.
    warnings.filterwarnings("ignore", category=FutureWarning, module="casadi")
    count = start.size // 5
    knot = ca.SX.sym("knot", 5)
    *state, force = ca.vertsplit(knot)
    reached = ca.vcat(model.advance(state, force, model.DURATION / (count - 1)))
    symbol = ca.MX.sym if mapped else ca.SX.sym
    z, weights, factor = symbol("z", start.size), symbol("w", 4 * (count - 1)), symbol("factor")
    knots = ca.reshape(z, 5, count)
    step = ca.Function("step", [knot], [reached]).map(count - 1)
    f = model.DURATION * ca.sumsqr(knots[4, :]) / count
    g = ca.vec(step(knots[:, :-1]) - knots[:4, 1:])
    J, H = ca.jacobian(g, z), ca.tril(ca.hessian(factor * f + ca.dot(weights, g), z)[0])
    graphs = [([z], y) for y in (f, ca.densify(ca.gradient(f, z)), g, J)]
    value, *others = (
        raw_call(ca.Function(name, inputs, [y], CASADI_JIT if mapped else {}))
        for name, (inputs, y) in zip(CALLBACKS, [*graphs, ([z, weights, factor], H)])
    )
    structure = [tuple(map(np.array, y.sparsity().get_triplet())) for y in (J, H)]
    return structure, [lambda x: value(x, 0.0)[0], *others]


def solve(make, knots):
    import ipyopt

    start, lower, upper = model.start_and_bounds(knots)
    began = time.perf_counter()
    structure, callbacks = make(start)
    setup, spent, iterations = time.perf_counter() - began, dict.fromkeys(CALLBACKS, 0.0), []

    def timed(name, callback):
        def call(*args):
            began = time.perf_counter()
            result = callback(*args)
            spent[name] += time.perf_counter() - began
            return result

        return call

    zeros = np.zeros(4 * (knots - 1))
    solver = ipyopt.Problem(
        *(start.size, lower, upper, zeros.size, zeros, zeros, *structure),
        *map(timed, CALLBACKS, callbacks),
        lambda mode, iteration, *_: iterations.append(iteration) or True,
        ipopt_options={"print_level": 0, "sb": "yes"},
    )
    _, cost, status = solver.solve(start)
    if status:
        raise SystemExit(f"IPOPT ended with status {status}")
    return iterations[-1], cost, setup, spent


MPC_STEP, MPC_OPTIONS = 0.02, {"print_level": 0, "sb": "yes"}
MPC_WEIGHTS = np.array([10.0, 10.0, 0.1, 0.1, 0.01])
MPC_TARGET = np.append(model.UPRIGHT, 0)


def tracking(z, now):
    return np.sum(MPC_WEIGHTS * (z.reshape(-1, 5) - MPC_TARGET) ** 2)


def dynamics(z, now):
    knots = z.reshape(-1, 5)
    *state, force = knots[:-1].T
    reached = np.stack(model.advance(state, force, MPC_STEP), axis=1)
    return knots[0, :4] - now, reached - knots[1:, :4]


def force_bounds(knots):
    upper = np.tile([np.inf] * 4 + [model.MAX_FORCE], knots)
    return -upper, upper


def derivant_controller(knots, backend):
    """Like the next two, a function from a guess and the state now to the plan."""
    import derivant as dv

    problem = dv.NonlinearProblem(
        tracking, dynamics, np.tile(MPC_TARGET, knots), [model.UPRIGHT], backend
    )
    solver = problem.ipyopt(*force_bounds(knots), **MPC_OPTIONS)

    def plan(guess, now):
        problem.args = [now]
        return solver.solve(guess)[0]

    return plan


def casadi_mpc(knots):
    import casadi as ca

    warnings.filterwarnings("ignore", category=FutureWarning, module="casadi")
    knot, z, now = ca.SX.sym("knot", 5), ca.SX.sym("z", 5 * knots), ca.SX.sym("now", 4)
    *state, force = ca.vertsplit(knot)
    step = ca.Function("step", [knot], [ca.vcat(model.advance(state, force, MPC_STEP))])
    rows = ca.reshape(z, 5, knots)
    f = ca.dot(np.tile(MPC_WEIGHTS, knots), (z - np.tile(MPC_TARGET, knots)) ** 2)
    gaps = step.map(knots - 1)(rows[:, :-1]) - rows[:4, 1:]
    return {"x": z, "p": now, "f": f, "g": ca.vertcat(rows[:4, 0] - now, ca.vec(gaps))}


def nlpsol_controller(knots):
    import casadi as ca

    options = {"ipopt": MPC_OPTIONS, "print_time": False}
    solver = ca.nlpsol("mpc", "ipopt", casadi_mpc(knots), options)
    lower, upper = force_bounds(knots)
    bounds = {"lbx": ca.DM(lower), "ubx": ca.DM(upper), "lbg": 0, "ubg": 0}
    return lambda guess, now: solver(x0=guess, p=now, **bounds)["x"].full().ravel()


def buffer_controller(knots):
    import casadi as ca
    import ipyopt

    z, now, f, g = casadi_mpc(knots).values()
    weights, factor, state = ca.SX.sym("w", g.numel()), ca.SX.sym("factor"), np.zeros(4)
    J, H = ca.jacobian(g, z), ca.tril(ca.hessian(factor * f + ca.dot(weights, g), z)[0])
    graphs = [([z], y) for y in (f, ca.densify(ca.gradient(f, z)), g, J)]
    value, *others = (
        partial(raw_call(ca.Function(name, [now, *inputs], [y])), state)
        for name, (inputs, y) in zip(CALLBACKS, [*graphs, ([z, weights, factor], H)])
    )
    structure = [tuple(map(np.array, y.sparsity().get_triplet())) for y in (J, H)]
    zeros = np.zeros(g.numel())
    solver = ipyopt.Problem(
        *(z.numel(), *force_bounds(knots), zeros.size, zeros, zeros, *structure),
        *(lambda x: value(x, 0.0)[0], *others),
        ipopt_options=MPC_OPTIONS,
    )

    def plan(guess, now):
        state[:] = now
        return solver.solve(guess)[0]

    return plan


def control(make, knots, solves):
    """The seconds of set-up and of all solves, and the states, under pushes at random."""
    rng, states = np.random.default_rng(0), [model.UPRIGHT + np.array([-0.3, 0.1, 0, 0])]
    guess, began = np.tile(MPC_TARGET, knots), time.perf_counter()
    plan = make(knots)
    setup = time.perf_counter() - began
    for _ in range(solves):
        z = plan(guess, states[-1])
        reached = model.advance(states[-1], z[4], MPC_STEP)
        states.append(reached + rng.normal(0, [0, 0, 0.02, 0.05]))
        guess = np.concatenate([z[5:], z[-5:]])
    return setup, time.perf_counter() - began - setup, np.array(states)


def race_mpc(knots, solves, backend):
    import casadi  # noqa: F401  (imports are not counted)
    import ipyopt  # noqa: F401
    import scipy.sparse  # noqa: F401

    import derivant.backends.native.execution  # noqa: F401

    ours = partial(derivant_controller, backend=backend)
    contenders = {
        "derivant": ours,
        "casadi-nlpsol": nlpsol_controller,
        "casadi-buffers": buffer_controller,
    }
    print(*[f"{title:>15}" for title in ("derivatives", "set-up s", "a solve ms", "in all s")])
    expected = None
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("DERIVANT_CACHE_DIR", cache)
        for name, make in contenders.items():
            setup, solving, states = control(make, knots, solves)
            expected = states if expected is None else expected
            np.testing.assert_allclose(states, expected, atol=1e-4)
            figures = [f"{x:.2f}" for x in (setup, 1e3 * solving / solves, setup + solving)]
            print(*[f"{x:>15}" for x in (name, *figures)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--knots", type=int)
    parser.add_argument("--backend")
    parser.add_argument("--mpc", action="store_true")
    parser.add_argument("--solves", type=int, default=300)
    options = parser.parse_args()
    if options.mpc:
        return race_mpc(options.knots or 40, options.solves, options.backend)
    contenders = {
        "derivant": lambda start: derivant_problem(start, options.backend),
        "casadi-sx": lambda start: casadi_problem(start, mapped=False),
        "casadi-jit": lambda start: casadi_problem(start, mapped=True),
    }
    columns = "derivatives", "iterations", "objective", "set-up s", "callbacks ms", *CALLBACKS
    print(*[f"{title:>13}" for title in columns])
    totals = {}
    for name, make in contenders.items():
        iterations, cost, setup, spent = solve(make, options.knots or 10_000)
        totals[name] = sum(spent.values())
        times = [f"{1e3 * seconds:.1f}" for seconds in (totals[name], *spent.values())]
        print(*[f"{x:>13}" for x in (name, iterations, f"{cost:.7f}", f"{setup:.1f}", *times)])
    ours = totals.pop("derivant")
    print(
        f"Derivant's callbacks take {ours / min(totals.values()):.2f} of the faster CasADi's time."
    )


if __name__ == "__main__":
    main()
