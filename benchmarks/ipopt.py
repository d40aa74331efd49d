"""The optimal-control example in one IPOPT, with Derivant's derivatives and with CasADi's.

    python benchmarks/ipopt.py [--knots 10000] [--backend native]

Prints the iterations and the time inside callbacks. CasADi runs through its raw buffer calls, as
one expanded SX graph and as a mapped step compiled by its `jit`.
"""

import argparse
import sys
import time
import warnings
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


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--knots", type=int, default=10_000)
    parser.add_argument("--backend")
    options = parser.parse_args()
    contenders = {
        "derivant": lambda start: derivant_problem(start, options.backend),
        "casadi-sx": lambda start: casadi_problem(start, mapped=False),
        "casadi-jit": lambda start: casadi_problem(start, mapped=True),
    }
    columns = "derivatives", "iterations", "objective", "set-up s", "callbacks ms", *CALLBACKS
    print(*[f"{title:>13}" for title in columns])
    totals = {}
    for name, make in contenders.items():
        iterations, cost, setup, spent = solve(make, options.knots)
        totals[name] = sum(spent.values())
        times = [f"{1e3 * seconds:.1f}" for seconds in (totals[name], *spent.values())]
        print(*[f"{x:>13}" for x in (name, iterations, f"{cost:.7f}", f"{setup:.1f}", *times)])
    ours = totals.pop("derivant")
    print(
        f"Derivant's callbacks take {ours / min(totals.values()):.2f} of the faster CasADi's time."
    )


if __name__ == "__main__":
    main()
