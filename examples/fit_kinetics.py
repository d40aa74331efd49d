"""Fit the rates of a stiff reaction to each of several experiments, without and with Derivant.

python examples/fit_kinetics.py [--experiments 12] [--backend opencl]
"""

import argparse
import time

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import derivant as dv

TRUE_RATES = np.array([0.04, 3e7, 1e4])
TIMES = np.geomspace(0.01, 4000, 25)
SCALES = np.array([[1], [3e-5], [1]])


def robertson(t, y, k):
    one, two, three = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [three - one, one - two - three, two]


def misfit(log_rates, measured):
    """Plain SciPy code: both fits use it as it stands."""
    options = {"args": (np.exp(log_rates),), "rtol": 1e-7, "atol": 1e-11}
    path = solve_ivp(robertson, (0, TIMES[-1]), [1.0, 0, 0], "BDF", TIMES, **options)
    return (path.y / SCALES - measured).ravel()


def fit_all(residuals, experiments, **options):
    start, guess = time.perf_counter(), np.log([0.1, 1e7, 3e4])
    fits = [least_squares(residuals, guess, args=(data,), **options) for data in experiments]
    return np.exp([fit.x for fit in fits]), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--experiments", type=int, default=12, help="how many fits to make")
    parser.add_argument("--backend", choices=["native", "opencl", "numpy"])
    options = parser.parse_args()
    exact = misfit(np.log(TRUE_RATES), 0).reshape(3, -1)
    experiments = np.random.default_rng(0).normal(exact, 0.01, (options.experiments, *exact.shape))

    compiled = dv.jit(misfit, backend=options.backend)
    rates, own_time = fit_all(compiled, experiments, jac=dv.jacobian(compiled))
    print(f"Fitting {len(experiments)} experiments took")
    print(f"  {own_time:6.2f} s with Derivant, compiling included")
    plain_rates, plain_time = fit_all(misfit, experiments)
    print(f"  {plain_time:6.2f} s with SciPy alone, {plain_time / own_time:.1f} times as long")

    print(f"Mean rates: {rates.mean(0)} (true: {TRUE_RATES})")
    print(f"The two sets of rates differ by at most {np.abs(rates / plain_rates - 1).max():.1e}.")


if __name__ == "__main__":
    main()
