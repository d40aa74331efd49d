"""The cost of each way of calling Derivant, and of starting it.

python -m benchmarks.interfaces
"""

import dataclasses
import itertools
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

SIZES = {"n = 8": 8, "n = 211": 211, "n = 100,003": 100_003}


def residual(x):
    return np.sin(x) * np.roll(x, 1) - x**2


def energy(x):
    return np.sum(residual(x) ** 2)


def scaled(x, scale=1.0):
    return scale * energy(x)


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    bias: float


class Model:
    def __init__(self):
        self.scale = 2.0

    def loss(self, x):
        return self.scale * energy(x)


def cubic(x, target):
    return x + 0.1 * x**3 - target


def decayed(total, x):
    return 0.9 * total + x, None


def spectrum(x):
    """Small kernels around a call of LAPACK."""
    return np.sum(np.linalg.eigvalsh(np.outer(x[:3], x[:3]) + np.diag(x[3:6]))) * x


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

    shapes = itertools.cycle([x, x[1:].copy()])
    operator = dv.jacobian_operator(residual)
    by_name = dv.grad(lambda p: energy(p["weights"]) * p["bias"])
    by_field = dv.grad(lambda p: energy(p.weights) * p.bias)
    with_scale, into, in_turn = dv.grad(scaled), dv.grad(energy), dv.grad(energy)
    buffer = np.empty(n)

    return {
        "the function in NumPy, for scale": (energy, (x,)),
        "`jit`": (dv.jit(energy), (x,)),
        "`grad`": (gradient, (x,)),
        "`grad`, `out=`": (lambda x: into(x, out=buffer), (x,)),
        "`grad`, on a list": (dv.grad(energy), (list(x),)),
        "`grad`, on a strided view": (dv.grad(energy), (np.repeat(x, 2)[::2],)),
        "`grad`, with a keyword": (lambda x: with_scale(x, scale=3.0), (x,)),
        "`grad`, on a dict": (by_name, ({"weights": x, "bias": 0.5},)),
        "`grad`, on a dataclass": (by_field, (Layer(x, 0.5),)),
        "`grad` of a method": (dv.grad(Model().loss), (x,)),
        "`grad`, two shapes in turn": (lambda: in_turn(next(shapes)), ()),
        "`grad`, rebuilt for each call": (lambda x: dv.grad(energy)(x), (x,)),
        "`value_and_grad`": (dv.value_and_grad(energy), (x,)),
        "`jvp`": (dv.jvp, (residual, (x,), (x,))),
        "`hvp`": (dv.hvp, (energy, (x,), (x,))),
        "`vjp`, and its product": (lambda: dv.vjp(residual, x)[1](x), ()),
        "`root`, of one unknown": (dv.root, (cubic, 1.0, 0.5)),
        "`scan`": (dv.scan, (decayed, 0.0, x)),
        "`jit`, with a call of LAPACK": (dv.jit(spectrum), (x,)),
        "`jacobian_operator`": (operator, (x,)),
        "its `matvec`": (operator(x).matvec, (x,)),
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
