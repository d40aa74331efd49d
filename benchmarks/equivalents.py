"""Jobs, each spelt in several ordinary ways that should cost about the same.

A job takes a size, and gives a point and the spellings of a function of it, the plainest first.
`benchmarks.cliffs` ranks them.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import derivant as dv

sparse_hessian, sparse_jacobian = (partial(d, sparse=True) for d in (dv.hessian, dv.jacobian))


class Job(NamedTuple):
    transform: Callable
    size: int
    spell: Callable[[int], tuple[np.ndarray, dict[str, Callable]]]


JOBS: dict[str, Job] = {}


def job(transform, size):
    def register(spell):
        JOBS[spell.__name__] = Job(transform, size, spell)
        return spell

    return register


def noise(*shape):
    return np.random.default_rng(shape).uniform(0.2, 1, shape)


def filled(shape, places, values):
    array = np.zeros(shape)
    array[places] = values
    return array


def through(outer, spellings):
    return {name: lambda x, inner=inner: outer(inner(x)) for name, inner in spellings.items()}


@job(dv.grad, 64)
def triangular_factor(n):
    X, (rows, columns) = noise(2000, n) / n, np.tril_indices(n)
    slots, mask = filled((n, n), (rows, columns), range(len(rows))).astype(int), np.tri(n) > 0

    def loss(L):
        return np.sum(np.tanh(X @ L.T))

    def by_rows(p):
        L = np.zeros((n, n))
        for i in range(n):
            L[i, : i + 1] = p[slots[i, 0] : slots[i, i] + 1]
        return loss(L)

    def by_flat_index(p):
        return loss(filled(n * n, rows * n + columns, p).reshape(n, n))

    return noise(len(rows)), {
        "tril": lambda p: loss(np.tril(p[slots])),
        "filled by index": lambda p: loss(filled((n, n), (rows, columns), p)),
        "filled by mask": lambda p: loss(filled((n, n), mask, p)),
        "filled by rows": by_rows,
        "filled flat": by_flat_index,
        "times a mask": lambda p: loss(p[slots] * mask),
    }


@job(dv.grad, 32)
def mixture(d, parts=5):
    X, (rows, columns) = noise(1000, d), np.tril_indices(d, -1)
    slots = filled((d, d), (rows, columns), range(len(rows))).astype(int)

    def by_index(logs, lower):
        Q = filled((parts, d, d), (slice(None), rows, columns), lower)
        Q[:, range(d), range(d)] = np.exp(logs)
        return Q

    def by_tril(logs, lower):
        return np.tril(lower[:, slots], -1) + np.exp(logs)[:, None] * np.eye(d)

    def likelihood(factors, p):
        means, logs = p[:, :d], p[:, d : 2 * d]
        z = np.einsum("kij,nkj->nki", factors(logs, p[:, 2 * d :]), X[:, None] - means)
        return np.sum(scipy.special.logsumexp(logs.sum(1) - np.sum(z * z, 2) / 2, axis=1))

    spellings = {"tril": by_tril, "filled by index": by_index}
    return noise(parts, 2 * d + len(rows)) / d, {
        name: partial(likelihood, factors) for name, factors in spellings.items()
    }


@job(sparse_hessian, 200)
def captured_weights(n):
    A, t = noise(n, n) / n, noise(n)
    gapped = np.where(np.arange(n) == n // 3, 0, t)

    def misfit(t, x):
        return np.sum((x + A @ (t * x**3)) ** 2)

    nearly = np.maximum(gapped, 1e-30)
    return noise(n), {"no zero": partial(misfit, nearly), "one zero": partial(misfit, gapped)}


@job(sparse_hessian, 300)
def power_of_total(n):
    return noise(n) / n, {
        "sum": lambda x: np.sum(x) ** 5,
        "cumsum": lambda x: np.cumsum(x)[-1] ** 5,
        "dot": lambda x: (np.ones(n) @ x) ** 5,
        "Python's sum": lambda x: sum(x) ** 5,
    }


@job(sparse_hessian, 67)
def linear_stencil(n):
    shifts = [(i, j) for i in range(5) for j in range(5) if abs(i - 2) + abs(j - 2) <= 2]
    kernel = filled((5, 5), tuple(np.transpose(shifts)), noise(len(shifts)))
    stencils = {
        "slices": lambda u: sum(kernel[i, j] * u[i : n - 4 + i, j : n - 4 + j] for i, j in shifts),
        "windows": lambda u: np.sum(sliding_window_view(u, (5, 5)) * kernel, axis=(2, 3)),
    }
    return noise(n, n), through(lambda y: np.sum(y**2), stencils)


@job(sparse_hessian, 67)
def stream_function(n):
    def misfit(shifted, x):
        at = partial(shifted, x.reshape(n, n))

        def laplacian(i, j):
            return at(i + 1, j) + at(i - 1, j) + at(i, j + 1) + at(i, j - 1) - 4 * at(i, j)

        viscous = laplacian(1, 0) + laplacian(-1, 0) + laplacian(0, 1) + laplacian(0, -1)
        along = (at(0, 1) - at(0, -1)) * (laplacian(1, 0) - laplacian(-1, 0))
        across = (at(1, 0) - at(-1, 0)) * (laplacian(0, 1) - laplacian(0, -1))
        return np.sum((viscous - 4 * laplacian(0, 0) + along - across) ** 2)

    def sliced(u, i, j):
        return u[2 + i : n - 2 + i, 2 + j : n - 2 + j]

    def windowed(u, i, j):
        return sliding_window_view(u, (5, 5))[..., 2 + i, 2 + j]

    def rolled(u, i, j):
        return np.roll(u, (-i, -j), (0, 1))[2:-2, 2:-2]

    def indexed(u, i, j):
        rows, columns = np.indices((n - 4, n - 4)).reshape(2, -1) + 2
        return u.ravel()[(rows + i) * n + columns + j]

    reads = {"slices": sliced, "windows": windowed, "rolls": rolled, "flat indices": indexed}
    return noise(n * n), {name: partial(misfit, read) for name, read in reads.items()}


def quadrotor(state, thrusts):
    (a, b, c, d), velocity, (p, q, r), lift = state[3:7], state[7:10], state[10:], sum(thrusts)
    turn = [-b * p - c * q - d * r, a * p + c * r - d * q, a * q - b * r + d * p]
    turn += [a * r + b * q - c * p]
    push = [2 * (b * d + a * c), 2 * (c * d - a * b), 1 - 2 * (b * b + c * c)]
    u, v, w, z = thrusts
    spin = [v - z - 0.3 * q * r, w - u + 0.3 * p * r, 0.1 * (u - v + w - z)]
    return np.concatenate([velocity, np.array(turn) / 2, lift * np.array(push) - [0, 0, 9.8], spin])


@job(sparse_hessian, 30)
def shooting(n, h=0.05):
    weights = noise(n, 13)

    def advance(knot):
        state, thrusts = knot[:13], knot[13:]
        a = quadrotor(state, thrusts)
        b = quadrotor(state + h / 2 * a, thrusts)
        c = quadrotor(state + h / 2 * b, thrusts)
        return state + h / 6 * (a + 2 * b + 2 * c + quadrotor(state + h * c, thrusts))

    def mapped(z):
        knots = z.reshape(-1, 17)
        return np.sum(weights * (dv.vmap(advance)(knots[:-1]) - knots[1:, :13]))

    def looped(z):
        knots = z.reshape(-1, 17)
        return sum(w @ (advance(knots[k]) - knots[k + 1, :13]) for k, w in enumerate(weights))

    return noise((n + 1) * 17), {"vmap": mapped, "for": looped}


def in_python(step, carry, rows):
    for row in rows:
        carry = step(carry, row)
    return carry


def by_scan(step, carry, rows):
    return dv.scan(lambda carry, row: (step(carry, row), None), carry, rows)[0]


def both_loops(f):
    return {"scan": partial(f, by_scan), "for": partial(f, in_python)}


@job(dv.hessian, 1000)
def garch(n):
    def likelihood(loop, p):
        def step(carry, r):
            (variance, total), square = carry, (r - p[0]) ** 2
            total = total + np.log(variance) + square / variance
            return p[1] + p[2] * square + p[3] * variance, total

        return loop(step, (1.0, 0.0), noise(n))[1]

    return np.array([0.1, 0.2, 0.1, 0.8]), both_loops(likelihood)


@job(dv.hessian, 100)
def kalman(n):
    series = np.where(np.isin(np.arange(n), [5, 11, 12, 91]), np.nan, noise(n))

    def likelihood(loop, p):
        F = np.array([[1, p[0]], [0, p[3]]])

        def step(carry, y):
            x, P, total = F @ carry[0], F @ carry[1] @ F.T + p[1] * np.eye(2), carry[2]
            if np.isnan(y):
                return x, P, total
            spread, error = P[0, 0] + p[2], y - x[0]
            gain = P[:, 0] / spread
            total = total + np.log(spread) + error**2 / spread
            return x + gain * error, P - np.outer(gain, P[0]), total

        return loop(step, (np.zeros(2), np.eye(2), 0.0), series)[2]

    return np.array([0.1, 0.2, 0.1, 0.8]), both_loops(likelihood)


@job(sparse_jacobian, 5000)
def power_flow(buses):
    lines = sp.random_array((buses, buses), density=1.5 / buses, rng=1)
    G = (lines + lines.T + sp.eye_array(buses)).tocsr()
    B, Y = -3 * G, (1 - 3j) * G

    def by_parts(x):
        e, f = x[:buses] * np.cos(x[buses:]), x[:buses] * np.sin(x[buses:])
        a, b = G @ e - B @ f, G @ f + B @ e
        return np.concatenate([e * a + f * b, f * a - e * b])

    def as_complex(x):
        V = x[:buses] * np.exp(1j * x[buses:])
        S = V * np.conj(Y @ V)
        return np.concatenate([S.real, S.imag])

    return noise(2 * buses), {"real numbers": by_parts, "complex numbers": as_complex}


@job(dv.hessian, 99)
def scalar_loop(n):
    def final(loop, p):
        def step(carry, t):
            x, v = carry
            return x + 0.05 * v, v + 0.05 * (p[2] * np.cos(t) - p[0] * np.sin(x) - p[1] * v)

        return loop(step, (p[0], p[1]), noise(n))[0] ** 2

    return noise(3), both_loops(final)


@job(dv.grad, 50)
def rows_of_factor(n):
    places, y = np.tril_indices(n), noise(n)

    def whole(p):
        return np.sum(np.log1p((filled((n, n), places, p) @ y) ** 2))

    def by_rows(p):
        return sum(np.log1p((row @ y) ** 2) for row in filled((n, n), places, p))

    return noise(len(places[0])), {"whole": whole, "by rows": by_rows}


@job(dv.grad, 50)
def recurrence_over_factor(n):
    places, y = np.tril_indices(n), noise(n)

    def final(loop, p):
        return np.sum(loop(lambda h, row: np.tanh(h * row + y), y, filled((n, n), places, p)))

    return noise(len(places[0])), both_loops(final)


@job(dv.jacobian, 22)
def skinning(bones):
    points, weights, rest = noise(200, 4), noise(200, bones) / bones, noise(bones, 4, 4) / 2

    def rotation(angles):
        (a, b, c), (u, v, w) = np.cos(angles), np.sin(angles)
        about_x = np.array([[1, 0, 0], [0, a, -u], [0, u, a]])
        about_y = np.array([[b, 0, v], [0, 1, 0], [-v, 0, b]])
        about_z = np.array([[c, -w, 0], [w, c, 0], [0, 0, 1]])
        matrix = np.eye(4)
        matrix[:3, :3] = about_z @ about_y @ about_x
        return matrix

    def skinned(poses):
        return np.einsum("pb,bij,pj->pi", weights, poses, points)[:, :3]

    def looped(angles):
        poses = [np.eye(4)]
        for bone, own in zip(rest, angles):
            poses.append(poses[-1] @ bone @ rotation(own))
        return skinned(np.stack(poses[1:]))

    def scanned(angles):
        links = rest @ dv.vmap(rotation)(angles)
        return skinned(dv.scan(lambda pose, link: (pose @ link,) * 2, np.eye(4), links)[1])

    return noise(bones, 3), {"scan": scanned, "for": looped}


@job(dv.hessian, 155)
def survival(n):
    A = noise(40, n) / n

    def misfit(products, x):
        return np.sum((A @ products(x)) ** 2) + np.prod(x)

    def scanned(x):
        return dv.scan(lambda total, factor: (total * factor,) * 2, 1.0, x)[1]

    spellings = {
        "logarithms": lambda x: np.exp(np.cumsum(np.log(x))),
        "scan": scanned,
        "cumprod": np.cumprod,
    }
    return 0.9 + noise(n) / 6, {name: partial(misfit, f) for name, f in spellings.items()}


@job(sparse_jacobian, 48)
def stepped_stencil(n):
    def final(loop, x):
        def step(u, _):
            around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
            return u + 0.1 * (around - 4 * u) + 0.01 * u * (1 - u)

        return loop(step, x.reshape(n, n), np.arange(30)).ravel()

    return noise(n * n), both_loops(final)


@job(dv.hessian, 100)
def product(n):
    return 0.9 + noise(n) / 6, {
        "logarithms": lambda x: np.exp(np.sum(np.log(x))),
        "prod": np.prod,
        "math.prod": math.prod,
        "cumprod": lambda x: np.cumprod(x)[-1],
    }


@job(dv.grad, 48)
def banded_factor(n, width=6):
    X, offsets = noise(2000, n) / n, range(-width, width + 1)
    band = abs(np.arange(n)[:, None] - np.arange(n)) <= width

    def loss(B):
        return np.sum(np.tanh(X @ B))

    def by_diagonals(P):
        return loss(sum(np.diag(np.diag(P, k), k) for k in offsets))

    return noise(n, n), {
        "where": lambda P: loss(np.where(band, P, 0)),
        "times a mask": lambda P: loss(P * band),
        "tril of triu": lambda P: loss(np.tril(np.triu(P, -width), width)),
        "diagonals": by_diagonals,
    }


@job(dv.grad, 32)
def block_factor(half):
    n = 2 * half
    X, zero = noise(2000, n) / n, np.zeros((half, half))

    def loss(B):
        return np.sum(np.tanh(X @ B))

    def by_slices(P):
        B = np.zeros((n, n))
        B[:half, :half], B[half:, half:] = P
        return loss(B)

    def by_halves(P):
        return np.sum(np.tanh(X[:, :half] @ P[0])) + np.sum(np.tanh(X[:, half:] @ P[1]))

    return noise(2, half, half), {
        "halves": by_halves,
        "slices": by_slices,
        "block": lambda P: loss(np.block([[P[0], zero], [zero, P[1]]])),
        "block_diag": lambda P: loss(scipy.linalg.block_diag(*P)),
        "kron": lambda P: loss(np.kron(np.diag([1, 0]), P[0]) + np.kron(np.diag([0, 1]), P[1])),
    }


@job(dv.grad, 200)
def pair_energy(n):
    i, j = np.triu_indices(n, 1)

    def squares(x):
        return np.sum((x[:, None] - x) ** 2, axis=2)

    def by_rows(x):
        return sum(np.sum(np.exp(-np.sum((x[k + 1 :] - x[k]) ** 2, axis=1))) for k in range(n - 1))

    return noise(n, 3), {
        "all pairs": lambda x: (np.sum(np.exp(-squares(x))) - n) / 2,
        "triu": lambda x: np.sum(np.triu(np.exp(-squares(x)), 1)),
        "listed pairs": lambda x: np.sum(np.exp(-np.sum((x[i] - x[j]) ** 2, axis=1))),
        "listed entries": lambda x: np.sum(np.exp(-squares(x)[i, j])),
        "by rows": by_rows,
    }


@job(dv.grad, 40)
def moving_average(width, n=20_000):
    weights = noise(width)
    matrix = sp.diags_array(weights, offsets=range(width), shape=(n - width + 1, n)).tocsr()
    places = np.arange(n - width + 1)[:, None] + np.arange(width)
    filters = {
        "correlate": lambda x: np.correlate(x, weights),
        "windows": lambda x: sliding_window_view(x, width) @ weights,
        "slices": lambda x: sum(w * x[k : n - width + 1 + k] for k, w in enumerate(weights)),
        "index": lambda x: x[places] @ weights,
        "sparse matrix": lambda x: matrix @ x,
    }
    return noise(n), through(lambda y: np.sum(np.log1p(y * y)), filters)


@job(dv.hessian, 20)
def polynomial_fit(n):
    t = noise(2000)

    def horner(c):
        return in_python(lambda total, own: total * t + own, 0, c)

    polynomials = {
        "vander": lambda c: np.vander(t, n) @ c,
        "polyval": lambda c: np.polyval(c, t),
        "Horner": horner,
        "powers": lambda c: sum(c[k] * t ** (n - 1 - k) for k in range(n)),
    }
    return noise(n), through(lambda y: np.sum(np.log1p(y * y)), polynomials)


@job(dv.jacobian, 12)
def peaks(n):
    t = noise(1000)

    def peak(height, centre, width):
        return height * np.exp(-(((t - centre) / width) ** 2))

    return noise(3 * n), {
        "broadcast": lambda p: np.sum(peak(*p.reshape(n, 3).T[..., None]), axis=0),
        "for": lambda p: sum(peak(*p[k : k + 3]) for k in range(0, 3 * n, 3)),
        "list": lambda p: np.sum([peak(*own) for own in p.reshape(n, 3)], axis=0),
    }


@job(dv.hessian, 30)
def group_effects(n):
    groups = np.random.default_rng(0).integers(n, size=5000)
    indicators, y = np.eye(n)[groups], noise(5000)
    matrix = sp.csr_array(indicators)

    def by_masks(a):
        return in_python(lambda mean, k: np.where(groups == k, a[k], mean), 0, range(n))

    means = {
        "index": lambda a: a[groups],
        "indicators": lambda a: indicators @ a,
        "sparse matrix": lambda a: matrix @ a,
        "masks": by_masks,
    }
    return noise(n), through(lambda mean: np.sum(np.exp(mean) - y * mean), means)


@job(sparse_jacobian, 500)
def diffusion(n):
    D = np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n)
    matrix = sp.csr_array(D)

    def by_points(u):
        v = [0, *u, 0]
        return np.array([v[k] - 2 * v[k + 1] + v[k + 2] for k in range(n)])

    seconds = {
        "diff": lambda u: np.diff(np.pad(u, 1), 2),
        "convolve": lambda u: np.convolve(u, [1, -2, 1], "same"),
        "dense matrix": lambda u: D @ u,
        "sparse matrix": lambda u: matrix @ u,
        "points": by_points,
    }
    return noise(n), {name: lambda u, f=f: f(u**3) + np.exp(u) for name, f in seconds.items()}


@job(dv.hessian, 8)
def small_network(width):
    X, y = noise(200, width), noise(200)

    def by_matrices(W):
        return in_python(lambda h, layer: np.tanh(h @ layer.T), X, W)

    def by_neurons(W):
        return in_python(lambda h, layer: np.stack([np.tanh(h @ w) for w in layer], 1), X, W)

    def scanned(W):
        return by_scan(lambda h, layer: np.tanh(h @ layer.T), X, W)

    networks = {"matrices": by_matrices, "neurons": by_neurons, "scan": scanned}
    return noise(3, width, width) / width, through(lambda h: np.sum((h.sum(1) - y) ** 2), networks)


@job(dv.jacobian, 12)
def robot_arm(joints):
    def link(angle, length):
        c, s = np.cos(angle), np.sin(angle)
        return np.array([[c, 0, s, length * c], [s, 0, -c, length * s], [0, 1, 0, 0], [0, 0, 0, 1]])

    def tip(loop, q):
        return loop(lambda pose, own: pose @ link(*own), np.eye(4), q)[:3]

    return noise(joints, 2), both_loops(tip)


@job(dv.hessian, 20)
def hidden_markov(steps, states=4):
    emitted = noise(steps, states)

    def likelihood(loop, logits):
        moves = scipy.special.softmax(logits, axis=1)
        return np.log(np.sum(loop(lambda p, row: p @ moves * row, emitted[0], emitted)))

    return noise(states, states), both_loops(likelihood)


@job(dv.hessian, 100)
def grouped_regression(groups, width=5):
    counts = np.random.default_rng(0).integers(5, 80, groups)
    X, y, owners = noise(counts.sum(), width), noise(counts.sum()), np.repeat(range(groups), counts)
    pieces = [*zip(np.split(X, np.cumsum(counts)[:-1]), np.split(y, np.cumsum(counts)[:-1]))]

    def whole(p):
        return np.sum(np.log(np.bincount(owners, np.exp(X @ p - y))))

    def by_groups(p):
        return sum(np.log(np.sum(np.exp(rows @ p - own))) for rows, own in pieces)

    return noise(width), {"bincount": whole, "for": by_groups}


@job(dv.grad, 60)
def autocovariance(lags, n=1000):
    def by_lags(x):
        return np.array([x[: n - k] @ x[k:] for k in range(lags)])

    def padded(x):
        return np.correlate(np.pad(x, (0, lags - 1)), x)

    return noise(n), through(lambda c: np.sum(np.log(c)), {"correlate": padded, "for": by_lags})


@job(dv.grad, 100)
def partial_likelihood(n):
    X = noise(n, 6)

    def by_events(p):
        risk = X @ p
        return sum(np.log(np.sum(np.exp(risk[k:]))) - risk[k] for k in range(n))

    def accumulated(p):
        return np.sum(np.log(np.cumsum(np.exp(X @ p)[::-1]))) - np.sum(X @ p)

    return noise(6), {"cumsum": accumulated, "for": by_events}


@job(dv.grad, 40)
def substitution(n):
    b = noise(n)

    def by_rows(L):
        x = np.zeros(n)
        for k in range(n):
            x[k] = (b[k] - L[k, :k] @ x[:k]) / L[k, k]
        return x

    solvers = {"library": lambda L: scipy.linalg.solve_triangular(L, b, lower=True), "for": by_rows}
    return noise(n, n) + n * np.eye(n), through(lambda x: x @ x, solvers)


@job(dv.grad, 200)
def trace_of_product(n):
    B = noise(n, n + 1)[:, 1:]
    traces = {
        "elementwise": lambda A: np.sum(A * (B @ A).T),
        "trace": lambda A: np.trace(A @ B @ A),
        "diag": lambda A: np.sum(np.diag(A @ (B @ A))),
        "einsum": lambda A: np.einsum("ij,jk,ki", A, B, A),
        "identity": lambda A: np.sum(A @ B @ A * np.eye(n)),
        "for": lambda A: sum(A[k] @ B @ A[:, k] for k in range(n)),
    }
    return noise(n, n), through(np.log, traces)


@job(dv.grad, 128)
def symmetric_matrix(n):
    X, (i, j) = noise(500, n) / n, np.triu_indices(n, 1)
    slots = filled((n, n), (i, j), range(len(i))).astype(int)

    def mirrored(p):
        S = filled((n, n), (i, j), p)
        S[j, i] = p
        return S

    def added(p):
        upper = filled((n, n), (i, j), p)
        return upper + upper.T

    def as_sparse(p):
        return sp.coo_array((np.tile(p, 2), (np.r_[i, j], np.r_[j, i])), (n, n)).toarray()

    matrices = {
        "gathered": lambda p: p[slots + slots.T] * (1 - np.eye(n)),
        "mirrored": mirrored,
        "plus its transpose": added,
        "triplets": as_sparse,
    }
    return noise(len(i)), through(lambda S: np.sum(np.tanh(X @ S @ S)), matrices)


@job(dv.grad, 128)
def completion(n, rank=16):
    is_seen, M = noise(n, n) > 0.6, noise(n, n + 1)[:, 1:]
    i, j = np.nonzero(is_seen)
    errors = {
        "times a mask": lambda U: (U[0] @ U[1].T - M) * is_seen,
        "boolean index": lambda U: (U[0] @ U[1].T - M)[is_seen],
        "listed entries": lambda U: (U[0] @ U[1].T)[i, j] - M[i, j],
        "listed rows": lambda U: np.sum(U[0][i] * U[1][j], axis=1) - M[i, j],
    }
    return noise(2, n, rank), through(lambda error: np.sum(error**2), errors)


@job(dv.grad, 200)
def circulant_product(n):
    X, lags = noise(n, 100), (np.arange(n)[:, None] - np.arange(n)) % n
    matrices = {
        "index": lambda c: c[lags],
        "circulant": scipy.linalg.circulant,
        "rolls": lambda c: np.stack([np.roll(c, k) for k in range(n)], axis=1),
    }
    return noise(n) / n, through(lambda C: np.sum(np.tanh(C @ X)), matrices)


@job(dv.hessian, 100)
def running_total(n):
    def appended(x):
        return in_python(lambda sums, own: np.append(sums, sums[-1] + own), x[:1], x[1:])

    totals = {
        "cumsum": np.cumsum,
        "triangle": lambda x: np.tri(n) @ x,
        "accumulate": lambda x: np.array([*itertools.accumulate(x)]),
        "prefixes": lambda x: np.array([np.sum(x[: k + 1]) for k in range(n)]),
        "append": appended,
    }
    return noise(n) / n, through(lambda y: np.sum(np.exp(y)), totals)


@job(dv.hessian, 13)
def cluster(n):
    i, j = np.triu_indices(n, 1)

    def by_pairs(x):
        return np.array([np.linalg.norm(a - b) for a, b in itertools.combinations(x, 2)])

    distances = {
        "listed pairs": lambda x: np.linalg.norm(x[i] - x[j], axis=1),
        "all pairs": lambda x: np.sqrt(np.sum((x[:, None] - x) ** 2, axis=2)[i, j]),
        "for": by_pairs,
    }
    return 4 * noise(n, 3), through(lambda r: np.sum(r**-12 - r**-6), distances)


@job(sparse_hessian, 200)
def triangle_areas(n):
    corners = (np.arange(n)[:, None] + [0, 1, 7]) % n
    corners = np.random.default_rng(0).permutation(n)[corners]

    def area(p):
        return np.linalg.norm(
            np.cross(p[..., 1, :] - p[..., 0, :], p[..., 2, :] - p[..., 0, :]), axis=-1
        )

    return noise(n, 3), {
        "whole": lambda x: np.sum(area(x[corners])),
        "vmap": lambda x: np.sum(dv.vmap(area)(x[corners])),
        "for": lambda x: sum(area(x[own]) for own in corners),
    }


@job(dv.grad, 300)
def assembled_stiffness(n):
    local, load = np.array([[1, -1], [-1, 1]]), noise(n + 1, 20)
    ends = np.arange(n)[:, None] + [0, 1]

    def by_elements(k):
        K = np.zeros((n + 1, n + 1))
        for own, nodes in zip(k, ends):
            K[np.ix_(nodes, nodes)] += own * local
        return K

    def at_once(k):
        K = np.zeros((n + 1, n + 1))
        np.add.at(K, (ends[:, :, None], ends[:, None]), k[:, None, None] * local)
        return K

    def by_diagonals(k):
        return np.diag(np.pad(k, (0, 1)) + np.pad(k, (1, 0))) - np.diag(k, 1) - np.diag(k, -1)

    matrices = {"diagonals": by_diagonals, "add.at": at_once, "for": by_elements}
    return noise(n), through(lambda K: np.sum(np.sin(K @ load)), matrices)


@job(dv.hessian, 10)
def softmax_regression(classes):
    X, labels = noise(1000, 10), np.arange(1000) % classes
    losses = {
        "index": lambda Z: -np.sum(scipy.special.log_softmax(Z, 1)[np.arange(1000), labels]),
        "indicators": lambda Z: (
            -np.sum(np.eye(classes)[labels] * np.log(scipy.special.softmax(Z, 1)))
        ),
        "quotient": lambda Z: -np.sum(np.log(np.exp(Z[range(1000), labels]) / np.exp(Z).sum(1))),
        "classes": lambda Z: sum(
            np.sum(scipy.special.logsumexp(Z[labels == k], 1) - Z[labels == k, k])
            for k in range(classes)
        ),
    }
    return noise(10, classes), {name: lambda W, f=f: f(X @ W) for name, f in losses.items()}


def neighbour_sums(n, counts):
    lists = [np.random.default_rng(k).choice(n, count, False) for k, count in enumerate(counts)]
    owners, others = np.repeat(range(n), counts), np.concatenate(lists)

    def by_nodes(x):
        return np.array([np.sum(np.sin(x[own] - x[k])) for k, own in enumerate(lists)])

    return noise(n), {
        "bincount": lambda x: np.bincount(owners, np.sin(x[others] - x[owners]), n),
        "for": by_nodes,
    }


@job(sparse_jacobian, 300)
def even_graph(n):
    return neighbour_sums(n, 10 + np.arange(n) % 3)


@job(sparse_jacobian, 300)
def uneven_graph(n):
    return neighbour_sums(n, 1 + np.arange(n) % 37)
