"""Reordered products against np.einsum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivant as dv
from derivant.computations.nodes import walk
from derivant.optimize.gram import GRAM


def random_product(seed):
    """A function with two nested contractions, whose factors repeat, and its arguments."""
    random = np.random.default_rng(seed)
    extents = dict(zip("abcde", random.choice([1, 2, 3, 7, 7, 7, 12], 5)))

    def labels(among, most, repeats=False):
        count = random.integers(min(most, len(among)) + 1)
        return "".join(random.choice(sorted(among), count, repeats))

    inner = [labels(extents, 3, seed % 4 == 0) for _ in range(random.integers(1, 5))]
    outer = [labels(extents, 3) for _ in range(random.integers(1, 4))]
    middle = labels(set("".join(inner)), 3)
    result = labels(set("".join([middle, *outer])), 3)
    shapes = [tuple(extents[k] for k in own) for own in inner + outer]
    distinct = list(dict.fromkeys(shapes))

    def f(*arrays):
        factors = [arrays[distinct.index(shape)] for shape in shapes]
        y = np.einsum(f"{','.join(inner)}->{middle}", *factors[: len(inner)])
        y = [y, -y, y + np.sum(factors[0]), y * y][seed % 7 % 4]
        return np.einsum(f"{','.join([middle, *outer])}->{result}", y, *factors[len(inner) :])

    return f, [random.uniform(-1, 1, shape) for shape in distinct]


def test_any_order_keeps_the_value(default_backend):
    for seed in range(300):
        f, arguments = random_product(seed)
        assert_allclose(dv.jit(f)(*arguments), f(*arguments), 1e-10, 1e-10, err_msg=f"seed {seed}")


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [
        ("ki,k,kj->ij", (701, 41)),
        ("bik,k,bjk->jbi", (3, 31, 701)),
        ("kac,k,kbd->abcd", (701, 7, 6)),
    ],
)
def test_symmetric_products_with_weights_of_any_sign(subscripts, shape, native_backend):
    random = np.random.default_rng(0)
    A, w = random.uniform(-1, 1, shape), np.maximum(random.uniform(-1, 2, 701), 0)
    fn = dv.jit(lambda A, w: np.einsum(subscripts, A, w, A))
    assert any(getattr(x, "routine", None) is GRAM for x in walk(fn.program(A, w).optimized))
    for weights in (w, -w, w - 1):
        assert_allclose(fn(A, weights), np.einsum(subscripts, A, weights, A), 0, 1e-11)


def test_a_chain_is_multiplied_from_its_thin_end(native_backend):
    A, v = np.random.default_rng(0).random((2, 200, 200))
    fn = dv.jit(lambda A, v: A @ A.T @ A @ v)
    assert_allclose(fn(A, v[0]), A @ A.T @ A @ v[0])
    assert sum(kernel.operations for kernel in fn.program(A, v[0]).kernels) < 30 * A.size


def test_a_hessian_times_a_vector_does_not_form_the_hessian(native_backend):
    A, v = np.random.default_rng(0).random((400, 200)), np.linspace(-1, 1, 200)
    fn = dv.jit(lambda A, v: dv.hessian(lambda w: np.sum(np.sin(A @ w)))(v) @ v)
    assert_allclose(fn(A, v), -A.T @ (np.sin(A @ v) * (A @ v)))
    assert sum(kernel.operations for kernel in fn.program(A, v).kernels) < 30 * A.size
