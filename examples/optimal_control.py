"""Swing a pendulum on a cart upright with the least effort: multiple shooting, solved by IPOPT.

Each knot has four states and a force, so 10,000 knots make 50,000 variables. Needs `ipyopt`.
"""

import numpy as np

import derivant as dv

DURATION, MAX_FORCE = 2.0, 20.0
CART, BOB, ROD, GRAVITY = 1.0, 0.3, 0.5, 9.81
HANGING, UPRIGHT = np.zeros(4), np.array([1.0, np.pi, 0.0, 0.0])


def slope(state, force):
    _, angle, speed, spin = state
    sin, cos = np.sin(angle), np.cos(angle)
    push = (force + BOB * sin * (ROD * spin**2 + GRAVITY * cos)) / (CART + BOB * sin**2)
    return [speed, spin, push, -(push * cos + GRAVITY * sin) / ROD]


def advance(state, force, dt):
    """One RK4 step, on a list of the four states."""
    k1 = slope(state, force)
    k2 = slope([y + dt / 2 * k for y, k in zip(state, k1)], force)
    k3 = slope([y + dt / 2 * k for y, k in zip(state, k2)], force)
    k4 = slope([y + dt * k for y, k in zip(state, k3)], force)
    return [y + dt / 6 * (a + 2 * b + 2 * c + d) for y, a, b, c, d in zip(state, k1, k2, k3, k4)]


def effort(z):
    force = z.reshape(-1, 5)[:, 4]
    return DURATION * np.mean(force**2)


def gaps(z):
    """How far each knot is from where the one before it leads."""
    knots = z.reshape(-1, 5)
    *state, force = knots[:-1].T
    reached = advance(state, force, DURATION / (len(knots) - 1))
    return (np.stack(reached, axis=1) - knots[1:, :4]).ravel()


def start_and_bounds(knots):
    start = np.zeros((knots, 5))
    start[:, :4] = np.linspace(HANGING, UPRIGHT, knots)
    upper = np.tile([np.inf] * 4 + [MAX_FORCE], (knots, 1))
    lower = -upper
    lower[[0, -1], :4] = upper[[0, -1], :4] = HANGING, UPRIGHT
    return start.ravel(), lower.ravel(), upper.ravel()


def main(knots=10_000, print_level=5):
    start, lower, upper = start_and_bounds(knots)
    problem = dv.NonlinearProblem(effort, gaps, start)
    solver = problem.ipyopt(lower, upper, print_level=print_level, sb="yes")
    z, cost, status = solver.solve(start)
    print(f"{problem.n} variables: effort {cost:.6f}, IPOPT status {status}")
    return z, status


if __name__ == "__main__":
    main()
