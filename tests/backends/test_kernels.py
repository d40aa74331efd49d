"""The CPU schedule against NumPy, at sizes that are prime, near a vector, or worth many tasks."""

import numpy as np
import pytest
import random_programs
from numpy.testing import assert_allclose, assert_array_equal

import derivant as dv


def noise(*shape, dtype=float):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(dtype)


def check(cases):
    """Compile all (function, arguments...) in one call, which must agree with NumPy and repeat."""
    arguments = [case[1:] for case in cases]

    def everything(arguments):
        return [case[0](*own) for case, own in zip(cases, arguments)]

    fn = dv.jit(everything)
    for k, (found, again, expected) in enumerate(
        zip(fn(arguments), fn(arguments), everything(arguments))
    ):
        share = 1e-5 if expected.dtype == np.float32 else 1e-13
        margin = share * np.nanmax(np.abs(expected)) if expected.dtype.kind == "f" else 0
        assert_allclose(found, expected, 0, margin, err_msg=f"case {k}", strict=True)
        assert found.tobytes() == again.tobytes(), f"case {k}"


def einsum(subscripts):
    return lambda a, b: np.einsum(subscripts, a, b)


def test_products(compiled_backend):
    check([
        (np.matmul, noise(131, 67), noise(67, 97)),
        (lambda a, b: np.tanh(a.T @ b.T / 9), noise(257, 15), noise(17, 257)),
        (np.matmul, noise(37, 61, dtype="f4"), noise(61, 33, dtype="f4")),
        (einsum("ibk,kjb->jbi"), noise(23, 3, 47), noise(47, 31, 3)),
        (einsum("aikc,ckj->aij"), noise(3, 11, 13, 5), noise(5, 13, 19)),
        (lambda a, b: a[:, ::-1] @ np.sin(b), noise(9, 12288), noise(12288, 33)),
    ])  # fmt: skip


def neighbours(u):
    inner = (slice(1, -1),) * u.ndim
    padded = np.pad(u, 1, "edge") + np.pad(np.sin(u), (2, 0)) + np.pad(u, (0, 2), "reflect")
    return np.roll(u, 1, 0) * np.roll(u, -3, -1) + np.roll(padded, 1, -1)[inner]


def test_interiors_and_their_boundaries(compiled_backend):
    check([(neighbours, noise(*shape)) for shape in [(65,), (100_003,), (131, 257), (17, 23, 31)]])


def test_accumulation(compiled_backend):
    tall, bins = noise(20_011, 17), np.random.default_rng(0).integers(1031, size=100_003)
    spoilt = tall.copy()
    spoilt[-1, 16] = spoilt[9973, 0] = np.nan
    check([
        (lambda a: np.sum(a * a, 0), tall),
        (lambda a: np.max(a - 2, 0), spoilt),
        (lambda a: np.min(a + 2, (0, 2)), noise(67, 15, 131)),
        (lambda a: np.any(a > 0.9999, 0), tall),
        (lambda a: np.sum(a > 0, 0), noise(1031, 7)),
        (lambda w: np.bincount(bins, w, 1031), noise(100_003)),
        (lambda k, w: np.bincount(k, w, 1031), bins, noise(100_003)),
        (lambda k, w: np.bincount(k, w, 3), bins % 3, noise(100_003)),
    ])  # fmt: skip


def test_float32_columns_are_summed_accurately(compiled_backend):
    tall = 1 + noise(500_009, 3, dtype="f4")
    assert_allclose(dv.jit(lambda a: np.sum(a, 0))(tall), tall.sum(0, float), 1e-6)


def sparse_models(n):
    i, j = np.random.default_rng(0).integers(n, size=(2, 3 * n))
    return [
        lambda x: x[2:] * x[1:-1] - x[:-2] ** 2,
        lambda x: np.concatenate([x[:1] * x[-1], x[1:] * x[:-1], x[:-1] * x[:0:-1]]),
        lambda x: np.bincount(i, x[i] * x[j], n) + x * np.roll(x, 1),
    ]


@pytest.mark.parametrize("n", [9, 30_011])
def test_aligned_and_colliding_entries(n, compiled_backend):
    x, v, models = noise(n), np.cos(np.arange(n)), sparse_models(n)
    fn = dv.jit(lambda x: [dv.jacobian(f, sparse=True)(x) for f in models])
    for f, J, again in zip(models, fn(x), fn(x)):
        # Central differences are exact for a quadratic.
        assert_allclose(J @ v, (f(x + v) - f(x - v)) / 2, 0, 1e-12)
        assert J.data.tobytes() == again.data.tobytes()


def test_like_kernels_are_compiled_once(native_backend):
    def layers(u):
        for _ in range(12):
            u = np.arctan2(
                np.roll(u, 1, 0) - np.roll(u, -1, 1), np.cosh(np.roll(u, 1, 1)) / np.exp(u)
            )
        return u

    u, fn = noise(67, 131), dv.jit(layers)
    assert_allclose(fn(u), layers(u), 0, 1e-10)
    kernels = fn.program(u).kernels
    assert len({kernel.source for kernel in kernels}) < len(kernels) / 2


def test_kernel_text_does_not_grow_with_the_problem(native_backend):
    fn = dv.jacobian(lambda u: np.roll(u, 1, 0) * np.roll(u, -1, 1) + u**2, sparse=True)
    small, large = (fn.program(noise(n, n)).source.count("\n") for n in (211, 701))
    assert large <= 1.2 * small


def test_large_results_are_the_callers_own(compiled_backend):
    x = noise(30_011)
    fn = dv.jacobian(lambda x: x[1:] * x[:-1], sparse=True)
    first = fn(x)
    expected, view = first.copy(), fn(x).data[5:]
    for array in (first.data, first.indices, first.indptr):
        array[:] = 0
    later = [fn(k * x) for k in range(1, 12)]
    assert_array_equal(view, expected.data[5:])
    assert not (first.data.any() or first.indices.any() or first.indptr.any())
    assert all((k * expected != J).nnz == 0 for k, J in enumerate(later, 1))


def test_a_scatter_whose_entries_all_turn_out_zero(native_backend):
    matrix = np.eye(6)[[4, 2, 1, 0, 3, 5]]
    fn = dv.jit(lambda x: np.sin(np.kron((0 * x + matrix)[:2, :2], np.eye(3)) + x))
    assert_allclose(fn(noise(6, 6)), np.sin(noise(6, 6)))


def test_sines_and_cosines_of_sines(compiled_backend):
    def f(x):
        return np.cos(x) * np.sin(np.sin(x)) * np.cos(np.sin(x))

    check([(f, noise(17)), (f, noise(1)), (f, noise(33, dtype="f4"))])


def test_a_small_nest_full_of_guards(compiled_backend):
    """Intel's compiler crashed on this program's Hessian when it was free to unroll it."""
    random_programs.check(5007)


@pytest.mark.parametrize("size", [1, 37])
def test_integers_wrap_as_numpy_does(compiled_backend, size):
    def f(*arrays):
        return [(x * 100 // 10, x + x > x, -x < 0, x - x * x) for x in arrays]

    limits = map(np.iinfo, "i1 u1 i2 u2 i4 u4 i8".split())  # noqa: SIM905
    arrays = [np.resize(np.array([x.max - 2, x.min, x.max // 17], x.dtype), size) for x in limits]
    for found, expected in zip(dv.jit(f)(*arrays), f(*arrays)):
        for a, b in zip(found, expected):
            assert_array_equal(a, b, strict=True)
