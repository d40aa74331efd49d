"""Sparse Jacobians and Hessians."""

from functools import partial
from itertools import permutations

import numpy as np

from ..sparse import sparse_workload, spread
from ..sparse_peers import Elements
from ..workload import normal, rk4


def bratu(scale):
    """The Jacobian of a 3-D stencil with fixed walls, on a grid with prime sides."""
    shape = round(53 * scale), 47, 43

    def model(xp, x):
        u = x.reshape(shape)
        w = xp.pad(u, 1)
        around = w[2:, 1:-1, 1:-1] + w[:-2, 1:-1, 1:-1] + w[1:-1, 2:, 1:-1] + w[1:-1, :-2, 1:-1]
        around = around + w[1:-1, 1:-1, 2:] + w[1:-1, 1:-1, :-2]
        return (around - 6 * u + 0.01 * xp.exp(u)).ravel()

    return sparse_workload(model, tuple(normal(np.prod(shape))))


def minimal_surface(scale):
    """The Hessian of the area of a height field on a triangle mesh."""
    grid = np.arange(round(271 * scale) * 263).reshape(-1, 263)
    a, b, c, d = grid[:-1, :-1], grid[1:, :-1], grid[:-1, 1:], grid[1:, 1:]
    triangles = np.concatenate([np.stack(t, -1).reshape(-1, 3) for t in [(a, b, c), (d, c, b)]])

    def area(xp, height, triangles=triangles):
        h = height[triangles]
        return 0.5 * xp.sum(xp.sqrt(1 + (h[:, 1] - h[:, 0]) ** 2 + (h[:, 2] - h[:, 0]) ** 2))

    elements = Elements(partial(area, triangles=np.array([[0, 1, 2]])), triangles)
    return sparse_workload(area, tuple(normal(grid.size)), elements)


def burgers(scale):
    """The Jacobian of one RK4 step of an upwind scheme: float32, a large prime size."""

    def rate(xp, u):
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        return 0.1 * (left - 2 * u + right) - u * xp.where(u > 0, u - left, right - u)

    u = normal(round(100_003 * scale), dtype=np.float32)
    return sparse_workload(lambda xp, u: rk4(partial(rate, xp), u, 0.05), tuple(u))


def toda(scale):
    """The Hessian of a tiny lattice, where the cost is that of the call."""
    n = max(2, round(37 * scale))

    def energy(xp, q):
        return xp.sum(xp.exp(q[:-1] - q[1:]))

    elements = Elements(energy, np.arange(n - 1)[:, None] + [0, 1])
    return sparse_workload(energy, tuple(normal(n)), elements, ["casadi-sx"])


def elasticity(scale):
    """The Hessian of a neo-Hookean solid on tetrahedra, each with its own rest shape."""
    grid = np.arange(round(19 * scale) * 17 * 13).reshape(-1, 17, 13)
    points = np.argwhere(grid >= 0)
    corners = np.argwhere(grid[:-1, :-1, :-1] >= 0)
    paths = [np.cumsum([[0, 0, 0], *order], 0) for order in permutations(np.eye(3, dtype=int))]
    cells = np.concatenate([grid[tuple((corners[:, None] + path).T)].T for path in paths])

    def energy(xp, x, inverse_rest, cells=cells):
        p = x.reshape(-1, 3)[cells]
        F = inverse_rest.reshape(-1, 3, 3) @ (p[:, 1:] - p[:, :1])
        log_volume = xp.log(xp.sum(F[:, 0] * xp.cross(F[:, 1], F[:, 2]), axis=1))
        return xp.sum(0.5 * xp.sum(F**2, axis=(1, 2)) - log_volume + 2 * log_volume**2)

    inverse_rest = np.linalg.inv(points[cells[:, 1:]] - points[cells[:, :1]]).reshape(-1, 9)
    x = points.ravel() + 0.03 * normal(points.size)[0]
    elements = Elements(partial(energy, cells=np.array([[0, 1, 2, 3]])), spread(cells, 3))
    return sparse_workload(energy, (x, inverse_rest), elements)


def shallow_water(scale):
    """The Jacobian of finite volumes with Rusanov's flux: three interleaved fields, odd sides."""
    shape = round(181 * scale), 203, 3

    def model(xp, x):
        q = x.reshape(shape)
        h, change = q[..., 0], 0
        for axis in (0, 1):
            speed, pressure = q[..., 1 + axis] / h, 4.9 * h**2
            flux = q * speed[..., None] + pressure[..., None] * np.eye(3)[1 + axis]
            wave = xp.abs(speed) + xp.sqrt(9.8 * h)
            wave = xp.maximum(wave, xp.roll(wave, -1, axis))[..., None]
            face = 0.5 * (flux + xp.roll(flux, -1, axis) - wave * (xp.roll(q, -1, axis) - q))
            change = change + xp.roll(face, 1, axis) - face
        return change.ravel()

    return sparse_workload(model, ((0.1 * normal(shape)[0] + [1, 0, 0]).ravel(),))


def power_flow(scale):
    """The Jacobian of a grid's active and reactive power, by each bus's voltage and angle."""
    n, rng = round(30_011 * scale), np.random.default_rng(0)
    starts = np.concatenate([np.arange(n), rng.integers(0, n, n // 2)])
    i, j = np.unique([starts, (starts + rng.integers(1, 50, starts.size)) % n], axis=1)

    def flows(xp, v, w, angle, g, b):
        cos, sin = v * w * xp.cos(angle), v * w * xp.sin(angle)
        leaving = g * (v**2 - cos) - b * sin, b * (cos - v**2) - g * sin
        return *leaving, g * (w**2 - cos) + b * sin, b * (cos - w**2) + g * sin

    def model(xp, x, lines):
        v, angle = x[:n], x[n:]
        parts = flows(xp, v[i], v[j], angle[i] - angle[j], *lines.T)
        power = xp.zeros(2 * n)
        for rows, part in zip([i, n + i, j, n + j], parts):
            if xp is np:
                np.add.at(power, rows, part)
            else:
                power = power.at[rows].add(part)
        return power

    def line(xp, x, data):
        return [y[0] for y in flows(xp, x[:1], x[2:3], x[1:2] - x[3:], data[:1], data[1:])]

    x, ends = 0.05 * normal(2 * n)[0] + np.repeat([1, 0], n), np.stack([i, n + i, j, n + j], 1)
    args = x, rng.uniform(1, 2, (i.size, 2))
    return sparse_workload(model, args, Elements(line, ends, ends), ["casadi-sx"])


def collocation(scale):
    """The Hessian of the Lagrangian of a cart-pole's trapezoid rule, on ten times the knots."""
    n = round(100_003 * scale)

    def lagrangian(xp, z, multipliers):
        knots = z.reshape(-1, 5)
        _, angle, speed, spin, force = knots.T
        sin, cos = xp.sin(angle), xp.cos(angle)
        push = (force + 0.3 * sin * (0.5 * spin**2 + 9.8 * cos)) / (1 + 0.3 * sin**2)
        rate = xp.stack([speed, spin, push, -2 * (push * cos + 9.8 * sin)], axis=1)
        defects = knots[1:, :4] - knots[:-1, :4] - 0.01 * (rate[1:] + rate[:-1])
        return xp.sum(force[:-1] ** 2) + xp.sum(multipliers * defects)

    k = np.arange(n - 1)
    elements = Elements(lagrangian, spread(np.stack([k, k + 1], 1), 5))
    return sparse_workload(lagrangian, tuple(normal(5 * n, (n - 1, 4))), elements)


def denoising(scale):
    """The Hessian of an image's smoothed total variation: float32, prime sides."""
    shape = round(509 * scale), 503

    def energy(xp, x, noisy):
        u = x.reshape(shape)
        down, across = u[1:, :-1] - u[:-1, :-1], u[:-1, 1:] - u[:-1, :-1]
        return xp.sum((x - noisy) ** 2) + xp.sum(xp.sqrt(0.1 + down**2 + across**2))

    return sparse_workload(energy, tuple(normal(*[np.prod(shape)] * 2, dtype=np.float32)))


WORKLOADS = [
    bratu,
    minimal_surface,
    burgers,
    toda,
    elasticity,
    shallow_water,
    power_flow,
    collocation,
    denoising,
]
