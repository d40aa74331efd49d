"""A stiff reaction-diffusion system, integrated by SciPy's BDF method on a sparse Jacobian.

python examples/brusselator.py [--size 32] [--backend opencl]
"""

import argparse
import time

import numpy as np
from scipy.integrate import solve_ivp

import derivant as dv

A, B, DIFFUSION = 1.0, 3.4, 0.02


def laplacian(w):
    around = np.roll(w, 1, 0) + np.roll(w, -1, 0) + np.roll(w, 1, 1) + np.roll(w, -1, 1)
    return (around - 4 * w) * len(w) ** 2


def brusselator(t, y):
    """Two species on a periodic square grid, in plain NumPy."""
    n = round((y.size / 2) ** 0.5)
    u, v = y.reshape(2, n, n)
    du = A + u * u * v - (B + 1) * u + DIFFUSION * laplacian(u)
    dv_ = B * u - u * u * v + DIFFUSION * laplacian(v)
    return np.concatenate([du.ravel(), dv_.ravel()])


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=32, help="grid points along each side")
    parser.add_argument("--backend", choices=["native", "opencl", "numpy"])
    options = parser.parse_args()
    p, q = np.meshgrid(*[np.arange(options.size) / options.size] * 2)
    y0 = np.concatenate([22 * (q * (1 - q)) ** 1.5, 27 * (p * (1 - p)) ** 1.5], axis=None)

    jacobian = dv.jit(dv.jacobian(brusselator, argnums=1, sparse=True), backend=options.backend)
    J, first = timed(jacobian, 0.0, y0)
    program = jacobian.program(0.0, y0)
    warm = np.median([timed(jacobian, 0.0, y0)[1] for _ in range(25)])
    print(f"Device: {program.device} ({program.backend})")
    print(f"Jacobian: {y0.size:,} unknowns, {J.nnz:,} entries")
    print(f"  first call {first:.2f} s, then {warm * 1e3:.3f} ms a call")

    # A complex step gives J @ v to rounding, from the plain function.
    v = np.random.default_rng(0).normal(size=y0.size)
    truth = brusselator(0.0, y0 + 1e-30j * v).imag * 1e30
    error = np.abs(J @ v - truth).max() / np.abs(truth).max()
    print(f"  relative error against a complex step: {error:.1e}")
    if not error < 1e-12:
        raise SystemExit("The Jacobian is wrong.")

    print("solve_ivp(method='BDF') to t = 5, with")
    contenders = {
        "Derivant's Jacobian": {"jac": jacobian},
        "SciPy's finite differences, given Derivant's pattern": {"jac_sparsity": J},
        "SciPy's finite differences alone": {},
    }
    if y0.size > 5000:  # a dense Jacobian would take minutes
        contenders.popitem()
    ends = []
    for name, given in contenders.items():
        run, seconds = timed(solve_ivp, brusselator, (0, 5), y0, "BDF", rtol=1e-5, **given)
        if not run.success:
            raise SystemExit(run.message)
        ends.append(run.y[:, -1])
        print(f"  {name:<53}{seconds:7.2f} s  ({run.njev} Jacobians, {run.nlu} factorisations)")
    print(f"The solutions differ by at most {np.ptp(ends, axis=0).max():.1e}.")


if __name__ == "__main__":
    main()
