"""Sparse Jacobians and Hessians."""

import numpy as np

from ..sparse import sparse_workload, spread
from ..sparse_peers import Elements
from ..workload import normal


def porous_medium(scale):
    """The Jacobian of diffusion whose coefficient depends on the density."""
    shape = round(311 * scale), 293

    def model(xp, x):
        u, change = x.reshape(shape), 0
        for axis in (0, 1):
            onward = xp.roll(u, -1, axis)
            flux = (onward**2 + u**2) * (onward - u)
            change = change + flux - xp.roll(flux, 1, axis)
        return change.ravel()

    return sparse_workload(model, tuple(normal(np.prod(shape))))


def polymer(scale):
    """The Hessian of a chain in space with stiff angles."""
    n = round(30_029 * scale)

    def energy(xp, x):
        bonds = x.reshape(-1, 3)[1:] - x.reshape(-1, 3)[:-1]
        squares = xp.sum(bonds**2, axis=1)
        return xp.sum(xp.sum(bonds[1:] * bonds[:-1], axis=1) / xp.sqrt(squares[1:] * squares[:-1]))

    elements = Elements(energy, spread(np.arange(n - 2)[:, None] + [0, 1, 2], 3))
    return sparse_workload(energy, tuple(normal(3 * n)), elements)


def pose_graph(scale):
    """The Jacobian of the misfits between poses in a plane: a path, and loop closures."""
    n, rng = round(40_009 * scale), np.random.default_rng(0)
    i = np.concatenate([np.arange(n - 1), rng.integers(0, n // 2, n // 3)])
    j = np.concatenate([np.arange(1, n), rng.integers(n // 2, n, n // 3)])

    def misfit(xp, x, seen, i=i, j=j):
        a, b = x.reshape(-1, 3)[i], x.reshape(-1, 3)[j]
        (dx, dy, turn), cos, sin = (b - a).T, xp.cos(a[:, 2]), xp.sin(a[:, 2])
        moved = xp.stack([cos * dx + sin * dy, cos * dy - sin * dx, xp.sin(turn)], axis=1)
        return (moved - seen).ravel()

    def edge(xp, x, seen):
        return misfit(xp, x, seen, [0], [1])

    elements = Elements(edge, spread(np.stack([i, j], 1), 3), spread(np.arange(i.size), 3))
    return sparse_workload(misfit, tuple(normal(3 * n, (i.size, 3))), elements)


WORKLOADS = [porous_medium, polymer, pose_graph]
