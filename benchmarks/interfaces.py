"""The cost of each way of calling Derivant, and of starting it.

python -m benchmarks.interfaces
"""

import functools
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import sympy

import derivant as dv

from .measure import median_time
from .report import seconds, table

SIZES = {"n = 8": 8, "n = 100,003": 100_003}


def residual(x):
    return np.sin(x) * np.roll(x, 1) - x**2


def energy(x):
    return np.sum(residual(x) ** 2)


def warm_calls(n: int) -> dict:
    """For each interface, a function and its arguments."""
    x = np.linspace(0.1, 0.9, n)
    symbol, (a, b) = dv.variable("x", (n,)), sympy.symbols("a b")
    gradient = dv.grad(energy)
    stepper = dv.Stateful(lambda state: {"x": state["x"] - 1e-3 * gradient(state["x"])}, {"x": x})
    problem, points = dv.NonlinearProblem(energy, residual, x), [x, x / 2]

    def iteration():
        points.reverse()  # A repeated point would be answered from memory.
        for callback in (
            problem.objective,
            problem.constraints,
            problem.gradient,
            problem.jacobian,
        ):
            callback(points[0])
        problem.hessian(points[0], x, 1.0)

    return {
        "the function in NumPy, for scale": (energy, (x,)),
        "`jit`": (dv.jit(energy), (x,)),
        "`grad`": (gradient, (x,)),
        "`grad`, `out=`": (functools.partial(gradient, out=np.empty(n)), (x,)),
        "`grad`, on a list": (gradient, (list(x),)),
        "`grad`, rebuilt for each call": (lambda x: dv.grad(energy)(x), (x,)),
        "`value_and_grad`": (dv.value_and_grad(energy), (x,)),
        "`jvp`": (dv.jvp, (residual, (x,), (x,))),
        "`hvp`": (dv.hvp, (energy, (x,), (x,))),
        "`vmap(grad)`, 4 rows": (dv.vmap(gradient), (np.tile(x, (4, 1)),)),
        "`jacobian`, sparse": (dv.jacobian(residual, sparse=True), (x,)),
        "`hessian`, sparse": (dv.hessian(energy, sparse=True), (x,)),
        "`compile`": (dv.compile([symbol], [energy(symbol).delta(symbol)]), (x,)),
        "`lambdify`": (dv.lambdify([a, b], sympy.sin(a) * b - a**2), (x, x)),
        "`Stateful`, one step": (stepper, ()),
        "`Stateful.run`, 100 steps": (stepper.run, (100,)),
        "IPOPT's five callbacks": (iteration, ()),
    }


def looped(x):
    """Eight scalar operations an element."""
    return sum(100 * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2 for i in range(len(x) - 1))


def diffused(u):
    for _ in range(30):
        around = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
        u = u + 0.1 * (around - 4 * u) + 0.01 * u * u
    return u


NEW_SIZE = "a new size of that"
FIRST_RESULTS = {
    "gradient, n = 1,000": (dv.grad(energy), (1000,)),
    NEW_SIZE: (dv.grad(energy), (1203,)),
    "sparse Jacobian, n = 1,000,000": (dv.jacobian(residual, sparse=True), (10**6,)),
    "100,000 scalar operations": (dv.jit(looped), (12_501,)),
    "their gradient": (dv.grad(looped), (12_501,)),
    "sparse Jacobian of 30 steps of a 48 x 48 stencil": (
        dv.jacobian(diffused, sparse=True),
        (48, 48),
    ),
}


def time_first_result(name: str) -> None:
    import platformdirs  # noqa: F401  (imports are not counted)
    import psutil  # noqa: F401

    import derivant.backends.native.execution  # noqa: F401

    fn, shape = FIRST_RESULTS[name]
    if name == NEW_SIZE:
        fn(np.full(1000, 0.5))
    x, start = np.full(shape, 0.5), time.perf_counter()
    fn(x)
    print(time.perf_counter() - start)


def in_new_process(code: str, cache: str) -> float:
    env = os.environ | {"DERIVANT_CACHE_DIR": cache}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    return float(subprocess.check_output([sys.executable, "-c", code], env=env))


def main() -> None:
    calls = [warm_calls(n) for n in SIZES.values()]
    rows = []
    for name in calls[0]:
        for fn, args in (each[name] for each in calls):
            fn(*args)
        rows.append([name, *[seconds(median_time(*each[name], 0.3)) for each in calls]])
    print(table(["warm call", *SIZES], rows), end="\n\n")
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for name in FIRST_RESULTS:
            code = f"from benchmarks.interfaces import *; time_first_result({name!r})"
            rows.append([name, *[seconds(in_new_process(code, cache)) for _ in range(2)]])
        print(table(["first result", "cold cache", "second process"], rows), end="\n\n")
        code = "import numpy, time; t = time.time(); import derivant; print(time.time() - t)"
        waits = [in_new_process(code, cache) for _ in range(5)]
    print(f"`import derivant` takes {seconds(float(np.median(waits)))} after NumPy.")


if __name__ == "__main__":
    main()
