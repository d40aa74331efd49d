import numpy as np
import pytest
from models import MODELS

import derivant as dv


def check(name):
    f, n = MODELS[name]
    random = np.random.default_rng(0)
    x, v = random.uniform(0.2, 1.2, n), random.uniform(-1, 1, n)

    def everything(x, v):
        curvature = dv.hessian(lambda x: np.sum(np.square(f(x))))(x) @ v
        return f(x), dv.jacobian(f)(x), dv.jacobian(f, sparse=True)(x), curvature

    def slope(g, x, along, h):
        a, b, c, d = (np.array(g(x + k * h * along)) for k in (-2, -1, 1, 2))
        return (a - 8 * b + 8 * c - d) / (12 * h)

    def curvature(u):
        return slope(lambda x: slope(lambda x: np.sum(np.square(f(x))), x, u, 1e-3), x, v, 1e-3)

    value, J, sparse, product = dv.jit(everything)(x, v)
    for found, expected, tolerance in [
        (value, f(x), 1e-12),
        (J, np.stack([slope(f, x, u, 1e-4) for u in np.eye(n)], -1), 1e-8),
        (sparse.toarray(), J.reshape(-1, n), 1e-12),
        (product, [curvature(u) for u in np.eye(n)], 1e-6),
    ]:
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_model_runs_unedited(name, default_backend):
    check(name)


@pytest.mark.parametrize("name", ["neuron", "gray-scott", "gaussian process", "truss"])
def test_model_on_each_backend(name, backend):
    check(name)


def test_a_model_with_long_chains_of_masks_compiles(native_backend):
    check("dose response")
