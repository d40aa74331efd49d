"""Fit the rates of a predator-prey model to noisy counts, through an RK4 integrator."""

import numpy as np
from scipy.optimize import least_squares

import derivant as dv

TRUE_RATES = np.array([1.5, 1.0, 1.0, 3.0])
DURATION = 4.0


def populations(rates, steps):
    """Prey and predators after each step."""
    dt = DURATION / steps

    def slope(y):
        prey, predators = y
        return np.array(
            [(rates[0] - rates[1] * predators) * prey, (rates[2] * prey - rates[3]) * predators]
        )

    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + dt / 2 * k1)
        k3 = slope(y + dt / 2 * k2)
        k4 = slope(y + dt * k3)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return dv.scan(step, np.ones(2), length=steps)[1]


def misfit(rates, counts):
    return (populations(rates, len(counts)) - counts).ravel()


def main(steps=10_000):
    noise = 0.05 * np.random.default_rng(0).standard_normal((steps, 2))
    counts = populations(TRUE_RATES, steps) + noise
    fit = least_squares(dv.jit(misfit), [1.2, 0.8, 1.2, 2.6], dv.jacobian(misfit), args=(counts,))
    print(f"rates {fit.x.round(4)} (true: {TRUE_RATES}) after {fit.njev} Jacobians")
    return fit.x


if __name__ == "__main__":
    main()
