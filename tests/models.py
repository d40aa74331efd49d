"""Twenty models as a SciPy user writes them. Nothing here knows about Derivant."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy import special
from scipy.special import expit, gammaln, logsumexp

rng = np.random.default_rng(7)
t_data = np.linspace(0.1, 4, 25)
y_data = np.exp(-t_data) + 0.05 * rng.normal(size=25)
features = rng.normal(size=(25, 3))
counts = rng.poisson(3, 25)
labels = rng.integers(0, 3, 25)


def robertson(y, k1=0.04, k2=3e2, k3=1e1):
    a, b, c = y
    return [-k1 * a + k3 * b * c, k1 * a - k3 * b * c - k2 * b**2, k2 * b**2]


REACTIONS = [({0: 1, 1: 1}, {2: 1}, 2.0), ({2: 2}, {3: 1, 0: 1}, 0.7), ({3: 1}, {1: 2}, 0.1)]


def mass_action(c):
    dc = np.zeros(len(c))
    for reactants, products, k in REACTIONS:
        rate = k * math.prod(c[i] ** order for i, order in reactants.items())
        for i, order in reactants.items():
            dc[i] -= order * rate
        for i, order in products.items():
            dc[i] += order * rate
    return dc


@dataclass
class Neuron:
    g_na: float = 120.0
    g_k: float = 36.0
    current: float = 10.0

    @staticmethod
    def gate(x, alpha, beta):
        return alpha * (1 - x) - beta * x

    def rhs(self, state):
        V, m, h, n = state
        I = self.g_na * m**3 * h * (V - 50) + self.g_k * n**4 * (V + 77) + 0.3 * (V + 54.4)
        dm = self.gate(
            m, 0.1 * (V + 40) / (1 - math.exp(-(V + 40) / 10)), 4 * math.exp(-(V + 65) / 18)
        )
        dh = self.gate(h, 0.07 * math.exp(-(V + 65) / 20), 1 / (1 + math.exp(-(V + 35) / 10)))
        dn = self.gate(n, 0.01 * (V + 55) / (1 - np.exp(-(V + 55) / 10)), 0.125 * np.exp(-V / 80))
        return np.array([self.current - I, dm, dh, dn])


def epidemic(y, params):
    S, E, I, _ = y.reshape(4, -1)
    force = params["beta"] * params["contacts"].dot(I / y.reshape(4, -1).sum(axis=0))
    dS, dR = -force * S, params["gamma"] * I
    return np.hstack((dS, -dS - E / 5, E / 5 - dR, dR))


def burgers(u, nu=0.1):
    dx = 1.0 / (len(u) - 1)
    du = np.empty_like(u)
    slope = np.where(u[1:-1] > 0, u[1:-1] - u[:-2], u[2:] - u[1:-1]) / dx
    du[1:-1] = -u[1:-1] * slope + nu * np.diff(u, 2) / dx**2
    du[0] = du[-1] = 0
    return du


def bratu(x):
    n = int(np.sqrt(x.size))
    u = np.zeros((n + 2, n + 2))
    u[1:-1, 1:-1] = x.reshape(n, n)
    residual = np.zeros((n, n))
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
            residual[i - 1, j - 1] = around - 4 * u[i, j] + math.exp(u[i, j]) / (n + 1) ** 2
    return residual.flatten()


class AllenCahn:
    def __init__(self, n):
        second = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(n, n))
        self.L = sp.kronsum(second, second).tocsr()
        self.evaluations = 0

    def __call__(self, u):
        self.evaluations += 1
        return 0.01 * self.L.dot(u) + u - u**3


def gray_scott(z):
    u, v = np.split(z, 2)

    def laplacian(w):
        padded = np.pad(w.reshape(3, 3), 1, mode="edge")
        around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
        return around.ravel() - 4 * w

    reaction = u * v * v
    return np.r_[0.2 * laplacian(u) - reaction + 0.04 * (1 - u), 0.1 * laplacian(v) + reaction]


def logistic_likelihood(w):
    p = np.clip(expit(features @ w[1:] + w[0]), 1e-12, 1 - 1e-12)
    y = labels == 1
    return -np.sum(np.log(p[y])) - np.sum(np.log(1 - p[~y])) + 0.5 * np.linalg.norm(w) ** 2


def negative_binomial(theta):
    *beta, log_r = theta
    r, mu = np.exp(log_r), np.exp(np.dot(features, beta))
    ll = gammaln(counts + r) - gammaln(r) - gammaln(counts + 1)
    ll += r * np.log(r / (r + mu)) + special.xlogy(counts, mu / (r + mu))
    return -ll.mean()


def mixture(theta):
    weights, means, sigmas = special.softmax(theta[:2]), theta[2:4], np.exp(theta[4:])
    parts = [
        np.log(w) - 0.5 * ((y_data - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi))
        for w, m, s in zip(weights, means, sigmas)
    ]
    return -logsumexp(parts, axis=0).sum()


def softmax_regression(w):
    scores = features.dot(w.reshape(3, 3))
    scores -= scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(labels)), labels])


def gaussian_process(theta):
    amplitude, length, noise = np.exp(theta)
    K = amplitude * np.exp(-0.5 * np.subtract.outer(t_data, t_data) ** 2 / length**2)
    K[np.diag_indices_from(K)] += noise
    L = np.linalg.cholesky(K)
    alpha = scipy.linalg.cho_solve((L, True), y_data)
    return 0.5 * y_data @ alpha + np.log(np.diag(L)).sum()


def garch(theta):
    omega, alpha, beta = theta
    variance = np.full(12, y_data.var())
    for t in range(1, 12):
        variance[t] = omega + alpha * y_data[t - 1] ** 2 + beta * variance[t - 1]
    return np.sum(np.log(variance) + y_data[:12] ** 2 / variance)


def link(theta, d, a, alpha):
    c, s = math.cos(theta), math.sin(theta)
    ca, sa = math.cos(alpha), math.sin(alpha)
    return np.array(
        [[c, -s * ca, s * sa, a * c], [s, c * ca, -c * sa, a * s], [0, sa, ca, d], [0, 0, 0, 1]]
    )


def robot_arm(q):
    T = np.eye(4)
    for angle, row in zip(q, [(0.3, 0, np.pi / 2), (0, 0.4, 0), (0, 0.35, 0), (0.1, 0, -1.0)]):
        T = T @ link(angle, *row)
    return T[:3, 3]


def double_pendulum(state):
    q, dq = state[:2], state[2:]
    c, s = np.cos(q[0] - q[1]), np.sin(q[0] - q[1])
    M = np.array([[2, c], [c, 1]])
    forces = np.array([-s * dq[1] ** 2, s * dq[0] ** 2]) - 9.81 * np.array([2, 1]) * np.sin(q)
    return np.concatenate([dq, np.linalg.solve(M, forces)])


def gravity(x):
    positions = np.asarray(x, dtype=float).reshape(-1, 3)
    acceleration = np.zeros_like(positions)
    for i, here in enumerate(positions):
        for j in range(i):
            r = positions[j] - here
            pull = r / np.linalg.norm(r) ** 3
            acceleration[i] += pull
            acceleration[j] -= pull
    return acceleration.ravel()


BARS = np.array([[0, 1], [1, 2], [2, 0], [2, 3], [3, 1]])
NODES = np.array([[0.0, 0], [1, 0], [0.5, 1], [1.5, 1]])


def truss(u):
    nodes = NODES.copy()
    nodes[2:] += 0.1 * u.reshape(-1, 2)
    d = nodes[BARS[:, 1]] - nodes[BARS[:, 0]]
    length = np.sqrt((d * d).sum(axis=1))[:, np.newaxis]
    forces = np.zeros((4, 2))
    np.add.at(forces, BARS[:, 0], (length - 1) * d / length)
    np.subtract.at(forces, BARS[:, 1], (length - 1) * d / length)
    return forces[2:].ravel()


def spectrum(p):
    def peak(t, height, centre, width):
        return height / (1 + ((t - centre) / width) ** 2) + special.erfc((t - centre) / width)

    model = np.polyval(p[:2], t_data)
    for k in range(2, len(p), 3):
        model += peak(t_data, *p[k : k + 3])
    return (model - y_data) / np.maximum(0.1, np.abs(y_data))


def dose_response(p):
    def rhs(y):
        return np.array([-p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1])])

    y, path, h = np.array([1.0, 0.0]), [0.0], 0.5
    for _ in range(8):
        y = y + h * rhs(y + h / 2 * rhs(y))
        path.append(y[1])
    return np.interp(t_data, h * np.arange(9), np.array(path)) - y_data


_contacts = {"beta": 0.3, "gamma": 0.1, "contacts": np.array([[3.0, 1], [1, 2]])}

# Each with its number of unknowns.
MODELS = {
    "robertson": (robertson, 3),
    "mass action": (mass_action, 4),
    "neuron": (Neuron().rhs, 4),
    "epidemic": (functools.partial(epidemic, params=_contacts), 8),
    "burgers": (burgers, 9),
    "bratu": (bratu, 9),
    "allen-cahn": (AllenCahn(3), 9),
    "gray-scott": (gray_scott, 18),
    "logistic": (logistic_likelihood, 4),
    "negative binomial": (negative_binomial, 4),
    "mixture": (mixture, 6),
    "softmax": (softmax_regression, 9),
    "gaussian process": (gaussian_process, 3),
    "garch": (garch, 3),
    "robot arm": (robot_arm, 4),
    "double pendulum": (double_pendulum, 4),
    "gravity": (gravity, 9),
    "truss": (truss, 4),
    "spectrum": (spectrum, 8),
    "dose response": (dose_response, 3),
}
