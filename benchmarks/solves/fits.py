"""Least squares: many small fits, and one large sparse one."""

from functools import cache, partial

import numpy as np
from scipy.optimize import curve_fit, least_squares

from .job import Job, by_jax, with_tolerance


def decays(members=10_000) -> Job:
    import derivant as dv

    rng, t, guess = np.random.default_rng(0), np.linspace(0, 4, 50), np.ones(3)

    def model(xp, t, size, rate, level):
        return size * xp.exp(-rate * t) + level

    truths = rng.uniform([1, 0.5, 0], [3, 2, 1], (members, 3))
    measured = rng.normal(model(np, t, *truths.T[..., None]), 0.05)

    def plain(y, tolerance):
        return curve_fit(partial(model, np), t, y, guess, ftol=tolerance, xtol=tolerance)[0]

    def by_optimistix(jax):
        import optimistix

        def one(y, tolerance):
            solver = optimistix.LevenbergMarquardt(tolerance, tolerance)
            misfit = lambda p, y: model(jax.numpy, t, *p) - y  # noqa: E731
            return optimistix.least_squares(misfit, solver, guess, y, throw=False).value

        return jax.vmap(one, (0, None))

    looped = with_tolerance(lambda tolerance: [plain(y, tolerance) for y in measured[:300]])
    peers = {"curve_fit in a loop": looped, "optimistix": by_jax(by_optimistix, measured)}
    return Job(lambda x: partial(dv.vmap(partial(plain, tolerance=x)), measured), peers, members)


def bundle_adjustment(n_cameras=50, n_points=7850) -> Job:
    """The least cost. The scene itself is determined only up to a motion and a scale."""
    import derivant as dv

    rng, point_of = np.random.default_rng(0), np.repeat(np.arange(n_points), 5)
    camera_of = np.argsort(rng.random((n_points, n_cameras)))[:, :5].ravel()

    def misfit(x, seen):
        cameras = x[: 9 * n_cameras].reshape(-1, 9)[camera_of]
        points = x[9 * n_cameras :].reshape(-1, 3)[point_of]
        angle = np.linalg.norm(cameras[:, :3], axis=1, keepdims=True)
        axis, cos = cameras[:, :3] / angle, np.cos(angle)
        along = np.sum(axis * points, axis=1, keepdims=True)
        p = cos * points + np.sin(angle) * np.cross(axis, points) + (1 - cos) * along * axis
        p = p + cameras[:, 3:6]
        image = -p[:, :2] / p[:, 2:]
        r2 = np.sum(image**2, axis=1, keepdims=True)
        zoom = cameras[:, 6:7] * (1 + cameras[:, 7:8] * r2 + cameras[:, 8:9] * r2**2)
        return (zoom * image).ravel() - seen

    cameras = rng.normal([0, 0, 0, 0, 0, -10, 5, 0, 0], [0.5] * 3 + [0.2] * 6, (n_cameras, 9))
    truth = np.concatenate([cameras.ravel(), rng.normal(size=3 * n_points)])
    seen, guess = rng.normal(misfit(truth, 0), 0.002), rng.normal(truth, 0.02)

    def plain(seen, tolerance, **pattern):
        options = {"x_scale": "jac", "ftol": tolerance, "args": (seen,), **pattern}
        return least_squares(misfit, guess, **options).cost[None]

    @cache
    def pattern():
        return dv.jacobian(misfit, sparse=True)(guess, seen)

    given_pattern = with_tolerance(lambda x: plain(seen, max(x, 1e-8), jac_sparsity=pattern()))
    peers = {"least_squares, given the pattern": given_pattern}
    return Job(lambda x: partial(dv.jit(partial(plain, tolerance=x)), seen), peers)


JOBS = [decays, bundle_adjustment]
