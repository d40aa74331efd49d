"""Sparse Jacobians and Hessians, by the first argument, which is a flat vector."""

from functools import partial

import numpy as np

from .sparse_peers import Elements, casadi_map, casadi_sx, jax_asdex, jax_blocks
from .workload import Workload, normal, rk4

ELEMENT_PEERS = {"casadi-map": casadi_map, "casadi-sx": casadi_sx, "jax-blocks": jax_blocks}


def sparse_workload(model, args, elements=None, also=()) -> Workload:
    """The Hessian of a scalar model, or else its Jacobian.

    The peers are asdex, CasADi's map if there are `elements`, and those named in `also`. The
    largest models leave out CasADi's SX, which is slow to set up there and never the fastest.
    """
    y, n = model(np, *args), args[0].size
    hessian = y.ndim == 0
    shape = (n if hessian else y.size, n)
    peers = {"jax-asdex": partial(jax_asdex, model, args, shape, hessian)}
    for name in ("casadi-map", *also) if elements else ():
        peers[name] = partial(ELEMENT_PEERS[name], elements, args, shape)
    return Workload(
        args,
        lambda dv: (dv.hessian if hessian else dv.jacobian)(partial(model, np), sparse=True),
        peers,
    )


def spread(index, width):
    """The flat positions of the rows `index` of an array that is `width` wide, a row an element."""
    return (width * index[..., None] + np.arange(width)).reshape(len(index), -1)


def brusselator(scale):
    n = round(256 * scale**0.5)
    a, b, diffusion = 3.4, 1.0, 0.002 * n**2

    def rates(u, v, around_u, around_v):
        du = diffusion * (around_u - 4 * u) + b + u**2 * v - (a + 1) * u
        dv = diffusion * (around_v - 4 * v) + a * u - u**2 * v
        return du, dv

    def around(xp, u):
        return xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1)

    def model(xp, x):
        u, v = x.reshape(2, n, n)
        return xp.stack(rates(u, v, around(xp, u), around(xp, v))).ravel()

    def cell(xp, x):
        return rates(x[0], x[1], sum(x[2::2]), sum(x[3::2]))

    grid = np.arange(2 * n * n).reshape(2, n, n)
    star = [grid] + [np.roll(grid, shift, axis) for axis in (1, 2) for shift in (1, -1)]
    columns = np.concatenate(star).reshape(10, -1).T
    x = 1 + 0.1 * normal(grid.size)[0]
    return sparse_workload(model, (x,), Elements(cell, columns, columns[:, :2]), ["casadi-sx"])


def springs(scale):
    """A lattice with a spring along each edge and across one diagonal of each face."""
    grid = np.arange(round(40 * scale) * 750).reshape(-1, 30, 25)
    points = np.argwhere(grid >= 0)
    steps = np.array([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)])
    ends = points[:, None] + steps
    inside = np.all(ends < grid.shape, axis=2)
    i, j = np.nonzero(inside)[0], grid[tuple(ends[inside].T)]

    def energy(xp, x, rest, i=i, j=j):
        p = x.reshape(-1, 3)
        length = xp.sqrt(xp.sum((p[i] - p[j]) ** 2, axis=1))
        return 0.5 * xp.sum((length - rest) ** 2)

    x = points.ravel() + 0.1 * normal(points.size)[0]
    rest = np.linalg.norm(points[i] - points[j], axis=1)
    elements = Elements(partial(energy, i=[0], j=[1]), spread(np.stack([i, j], 1), 3))
    return sparse_workload(energy, (x, rest), elements)


def kuramoto(scale):
    """Three random edges a node, and ten hubs with 200 more, which each need their own colour."""
    n, rng = round(50_000 * scale), np.random.default_rng(0)
    starts = np.concatenate([np.repeat(np.arange(n), 3), np.repeat(np.arange(10), 200)])
    edges = np.sort([starts, (starts + rng.integers(1, n, starts.size)) % n], axis=0)
    i, j = np.unique(edges, axis=1)
    frequency = rng.standard_normal(n)

    def model(xp, theta, coupling):
        pull = coupling * xp.sin(theta[j] - theta[i])
        if xp is np:
            return frequency + np.bincount(i, pull, n) - np.bincount(j, pull, n)
        return xp.asarray(frequency).at[i].add(pull).at[j].add(-pull)  # asdex finds bincount dense

    def edge(xp, theta, coupling):
        pull = coupling * xp.sin(theta[1:] - theta[:1])
        return pull[0], -pull[0]

    args = rng.uniform(0, 2 * np.pi, n), rng.uniform(0.5, 1.5, i.size)
    ends = np.stack([i, j], 1)
    return sparse_workload(model, args, Elements(edge, ends, ends), ["casadi-sx"])


def shooting(scale):
    """The defects of a planar quadrotor's path. A knot is six states and two thrusts."""
    n = round(10_000 * scale)
    mass, inertia, arm, gravity, drag, dt = 0.5, 0.01, 0.2, 9.81, 0.1, 0.02

    def rate(xp, thrust, state):
        _, _, angle, vx, vy, spin = state.T
        lift = (thrust[:, 0] + thrust[:, 1]) / mass
        ax = -lift * xp.sin(angle) - drag * vx
        ay = lift * xp.cos(angle) - drag * vy - gravity
        torque = arm * (thrust[:, 0] - thrust[:, 1])
        return xp.stack([vx, vy, spin, ax, ay, torque / inertia], axis=1)

    def defects(xp, z):
        knots = z.reshape(-1, 8)
        state, thrust = knots[:, :6], knots[:, 6:]
        return (rk4(partial(rate, xp, thrust[:-1]), state[:-1], dt) - state[1:]).ravel()

    k = np.arange(n - 1)
    elements = Elements(defects, spread(np.stack([k, k + 1], 1), 8), spread(k, 6))
    return sparse_workload(defects, tuple(normal(8 * n)), elements, ["casadi-sx", "jax-blocks"])


def bundle(scale):
    """Reprojection errors. A camera is a rotation vector, a shift and three lens parameters."""
    n_cameras, n_points, rng = 50, round(20_000 * scale), np.random.default_rng(0)
    point_of = np.repeat(np.arange(n_points), 5)
    camera_of = np.argsort(rng.random((n_points, n_cameras)))[:, :5].ravel()

    def reproject(xp, cameras, points, seen):
        angle = xp.sqrt(xp.sum(cameras[:, :3] ** 2, axis=1, keepdims=True))
        axis, cos = cameras[:, :3] / angle, xp.cos(angle)
        along = xp.sum(axis * points, axis=1, keepdims=True)
        p = cos * points + xp.sin(angle) * xp.cross(axis, points) + (1 - cos) * along * axis
        p = p + cameras[:, 3:6]
        image = -p[:, :2] / p[:, 2:]
        r2 = xp.sum(image**2, axis=1, keepdims=True)
        zoom = cameras[:, 6:7] * (1 + cameras[:, 7:8] * r2 + cameras[:, 8:9] * r2**2)
        return (zoom * image - seen).ravel()

    def model(xp, x, seen):
        cameras, points = x[: 9 * n_cameras].reshape(-1, 9), x[9 * n_cameras :].reshape(-1, 3)
        return reproject(xp, cameras[camera_of], points[point_of], seen)

    def observation(xp, x, seen):
        return reproject(xp, x[None, :9], x[None, 9:], seen)

    cameras, points, seen = normal((n_cameras, 9), 3 * n_points, (point_of.size, 2))
    x = np.concatenate([(0.2 * cameras + [0, 0, 0, 0, 0, -10, 5, 0, 0]).ravel(), points])
    columns = np.hstack([spread(camera_of, 9), 9 * n_cameras + spread(point_of, 3)])
    elements = Elements(observation, columns, spread(np.arange(point_of.size), 2))
    return sparse_workload(model, (x, seen), elements, ["jax-blocks"])


def rosenbrock(scale):
    n = round(1e6 * scale)

    def model(xp, x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    elements = Elements(model, np.arange(n - 1)[:, None] + [0, 1])
    return sparse_workload(model, tuple(normal(n)), elements)


WORKLOADS = [brusselator, springs, kuramoto, shooting, bundle, rosenbrock]
