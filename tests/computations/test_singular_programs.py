"""Random compositions at zeros, ties and infinities, against differences in many digits."""

import random

import mpmath as mp
import numpy as np
import pytest

import derivant as dv

# In NumPy, and in mpmath.
UNARY = {
    "abs": (abs, abs),
    "sign": (np.sign, mp.sign),
    "relu": (lambda u: np.maximum(u, 0), lambda u: max(u, 0)),
    "cap": (lambda u: np.minimum(u, 0), lambda u: min(u, 0)),
    "square": (lambda u: u * u,) * 2,
    "cos": (np.cos, mp.cos),
    "sin": (np.sin, mp.sin),
    "decay": (lambda u: np.exp(-u), lambda u: mp.exp(-u)),
    "tanh": (np.tanh, mp.tanh),
    "length": (lambda u: np.sqrt(u * u), abs),
    "power": (lambda u: abs(u) ** 2.5,) * 2,
    "signed": (lambda u: np.sign(u) * np.log1p(abs(u)), lambda u: mp.sign(u) * mp.log1p(abs(u))),
    "sinc": (lambda u: np.where(u == 0, 1, np.sin(u) / u), mp.sinc),
    "step": (lambda u: np.where(u > 0, u, 0), lambda u: max(u, 0)),
    "no data": (lambda u: np.sqrt(np.exp(u) * ZERO), lambda u: mp.mpf(0)),
    "open end": (lambda u: np.tanh((np.inf - u) * np.exp(u)), lambda u: mp.mpf(1)),
}
BINARY = {
    "add": (lambda u, v: u + v,) * 2,
    "subtract": (lambda u, v: u - v,) * 2,
    "multiply": (lambda u, v: u * v,) * 2,
    "maximum": (np.maximum, max),
    "minimum": (np.minimum, min),
    "hypot": (np.hypot, mp.hypot),
}
ZERO = np.zeros(())
POINTS = [(0.0, 0.0), (0.0, 1.0), (0.5, 0.5)]
STEP = mp.mpf(10) ** -30


def composition(rng, depth):
    if not depth or rng.random() < 0.1:
        return rng.choice([0, 0, 1])
    name = rng.choice([*UNARY, *BINARY, *BINARY])
    return name, *[composition(rng, depth - 1) for _ in range(1 + (name in BINARY))]


def value(tree, point, library):
    if isinstance(tree, int):
        return point[tree]
    return (UNARY | BINARY)[tree[0]][library](*[value(x, point, library) for x in tree[1:]])


def exact_derivatives(tree, point):
    """The gradient and the Hessian, as far as one polynomial fits along rays all around."""
    with mp.workdps(120):
        rays = [(mp.cos(k * mp.pi / 12), mp.sin(k * mp.pi / 12)) for k in range(24)]
        rays = [(mp.chop(a), mp.chop(b)) for a, b in rays]
        at, near, far = (
            np.array(
                [value(tree, [x + k * STEP * v for x, v in zip(point, ray)], 1) for ray in rays]
            )
            for k in range(3)
        )
        slopes, curvatures = (near - at) / STEP, (far - 2 * near + at) / STEP**2
    a, b = np.array(rays, float).T
    for basis, found in ([a, b], slopes), ([a * a, a * b, a * b, b * b], curvatures):
        basis, found = np.transpose(basis), found.astype(float)
        fit = np.linalg.lstsq(basis, found)[0]
        if abs(basis @ fit - found).max() > 1e-11:
            return
        yield fit


def faults(seed, backend=None):
    """Finite results that are wrong, and how many derivatives exist and are found."""
    tree, wrong, found = composition(random.Random(seed), 4), [], []
    f = lambda x: value(tree, x, 0)  # noqa: E731
    both = dv.jit(lambda x: (dv.grad(f)(x), dv.hessian(f)(x)), backend)
    for point in POINTS:
        for got, exact in zip(both(np.array(point)), exact_derivatives(tree, point)):
            found.append(np.isfinite(got).all())
            if (abs(np.ravel(got) - exact) > 1e-7 * (1 + abs(exact))).any():
                wrong.append(
                    f"{seed}: {tree} at {point} gives {got.tolist()}, not {exact.round(9)}"
                )
    return wrong, found


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("target", "seeds"), [("numpy", range(60, 76)), ("native", range(26, 28))])
def test_no_finite_result_is_wrong(target, seeds):
    wrong, found = zip(*[faults(seed, target) for seed in seeds])
    assert not any(wrong), "\n".join(line for lines in wrong for line in lines)
    assert np.mean(np.concatenate(found)) > 0.97
