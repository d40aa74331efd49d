"""Cases with known answers: each stands for a kind of fault that other tools have had.

A group of cases is one compiled call, so that every back end runs them all at little cost.
"""

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.special import expit

import derivant as dv

nan = np.nan
# Longer than any vector register and not a multiple of one.
LONG = 67


def check(cases, copies=1):
    """Each case is name: (function, arguments, expected). Elementwise ones may be tiled."""

    def tiled(values):
        return np.tile(values, copies) if copies > 1 else np.asarray(values)

    def run(arguments):
        return {name: cases[name][0](*values) for name, values in arguments.items()}

    found = dv.jit(run)({name: tuple(map(tiled, case[1])) for name, case in cases.items()})
    for name, (_, _, expected) in cases.items():
        value = found[name].toarray() if hasattr(found[name], "toarray") else found[name]
        assert np.shape(value) == tiled(expected).shape, name
        np.testing.assert_allclose(value, tiled(expected), rtol=1e-12, atol=0, err_msg=name)


def slope(f):
    return dv.grad(lambda *args: np.sum(f(*args)))


def curvature(f):
    return slope(slope(f))


def layer_norm(x):
    return (x - x.mean()) / x.std()


def test_plain_derivatives(backend):
    x, c, v = np.array([0.3, -1.2, 2.0, 0.9]), np.array([1.0, -2.0, 0.5, 3.0]), [2.0, 3.0, 5.0]
    h, point = layer_norm(x), [[1.5, 2.5]]
    base, w = np.array([1, 1.5, 2]), np.array([4.0, 1, 2])
    cases = {}
    for sparse in (False, True):
        for name, (f, arguments, expected) in {
            "times sum": (lambda x: x * np.sum(x), point, [[5.5, 1.5], [2.5, 6.5]]),
            "over mean": (lambda x: x / np.mean(x), point, [[0.3125, -0.1875], [-0.3125, 0.1875]]),
            "over variance": (lambda x: (x - np.mean(x)) / np.var(x), point, [[-2, 2], [2, -2]]),
            "powers": (
                lambda x, w: x**3 + w**x + 1,
                [base, w],
                np.diag(3 * base**2 + w**base * np.log(w)),
            ),
            "by matrix": (np.matmul, [np.ones((2, 3)), v], np.einsum("ij,k->ijk", np.eye(2), v)),
            "max pool": (
                lambda a: a.reshape(2, 2, 2, 2).max(axis=(1, 3)).ravel(),
                [np.arange(16.0).reshape(4, 4)],
                np.eye(16)[[5, 7, 13, 15]].reshape(4, 4, 4),
            ),
        }.items():
            expected = np.reshape(expected, (len(expected), -1)) if sparse else expected
            cases[f"{name}, sparse={sparse}"] = dv.jacobian(f, sparse=sparse), arguments, expected
    cases["layer norm"] = (
        lambda x, c: dv.vjp(layer_norm, x)[1](c)[0],
        [x, c],
        (c - c.mean() - h * np.mean(c * h)) / x.std(),
    )
    cases["slice"] = slope(lambda x, w: w * x[2:6]), [np.ones(10), c], np.pad(c, (2, 4))
    check(cases)


def guarded_root(x):
    return np.where(x > 0, np.sqrt(x), 0)


def softplus(x):
    return np.logaddexp(0, x)


@pytest.mark.parametrize("copies", [1, LONG])
def test_singular_points_elementwise(backend, copies):
    far = [[0.0, 40, 800, -800]]
    check(
        {
            "untaken branch": (slope(guarded_root), [[-3.0, 4]], [0, 0.25]),
            "untaken branch, twice": (curvature(guarded_root), [[-3.0, 4]], [0, -1 / 32]),
            "zero base, by exponent": (slope(lambda p, x: x**p), [[2.0, 1], [0.0, 0]], [0, 0]),
            "zero base": (slope(np.power), [[0.0, 0, 0], [0.0, 1, 2]], [0, 1, 0]),
            "zero base, twice": (
                curvature(np.power),
                [[0.0, 0, 0, 0], [0.0, 1, 2, 3]],
                [0, 0, 2, 0],
            ),
            "tie with itself": (slope(lambda x: np.minimum(x, x)), [[1.0, -2]], [1, 1]),
            "softplus": (slope(softplus), far, [0.5, 1, 1, 0]),
            "softplus, twice": (curvature(softplus), far, [0.25, 4.248354255291589e-18, 0, 0]),
            "huge and equal": (slope(np.logaddexp), [[1e300, -1e300]] * 2, [0.5, 0.5]),
            "sigmoid": (slope(lambda x: 1 / (1 + np.exp(-x))), [[-1000.0, 1000, 0]], [0, 0, 0.25]),
            "sinc": (slope(np.sinc), [[0.0]], [0]),
            "sinc, twice": (curvature(np.sinc), [[0.0]], [-(np.pi**2) / 3]),
            "kink": (slope(np.abs), [[0.0, -1]], [0, -1]),
        },
        copies,
    )


def test_singular_points_of_reductions(backend):
    def polynomial(x):
        return np.sum([1, 2, 3, 4] * x ** np.arange(4))

    def chosen_rows(a):
        return np.sum(np.where(a[:, 0] > 0, np.sum(np.sqrt(a), axis=1), 0))

    def squared_norm(x):
        return np.linalg.norm(x) ** 2

    rows, one_zero = [[[-3.0, -1], [4, 4]]], np.where(np.arange(LONG) == 40, 0, 1.0)
    check(
        {
            "where after a sum": (dv.grad(chosen_rows), rows, [[0, 0], [0.25, 0.25]]),
            "where after a sum, twice": (curvature(chosen_rows), rows, [[0, 0], [-1 / 32] * 2]),
            "unread entry": (slope(lambda x: np.sqrt(x)[1:]), [[-3.0, 4]], [0, 0.25]),
            "polynomial": (polynomial, [0.0], 1),
            "polynomial, slope": (dv.grad(polynomial), [0.0], 2),
            "polynomial, curvature": (dv.hessian(polynomial), [0.0], 6),
            "squared norm": (dv.grad(squared_norm), [[0.0, 0]], [0, 0]),
            "squared norm, twice": (dv.hessian(squared_norm), [[0.0, 0]], 2 * np.eye(2)),
            "product": (dv.grad(np.prod), [[0.0, 2, 3]], [6, 0, 0]),
            "long product": (dv.grad(np.prod), [one_zero], 1 - one_zero),
            "two zeros": (dv.hessian(np.prod), [[0.0, 0, 3]], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
            "tie": (dv.grad(np.max), [[1.0, 1, 0]], [0.5, 0.5, 0]),
            "long tie": (dv.grad(np.max), [one_zero], one_zero / (LONG - 1)),
            "singular matrix": (dv.grad(np.linalg.det), [[[1.0, 2], [2, 4]]], [[4, -2], [-2, 1]]),
        }
    )


def test_cross_entropy_as_users_write_it(backend):
    def loss(x, z, normalize):
        kept = z != -100
        each = np.maximum(x, 0) - x * z + np.log1p(np.exp(-np.abs(x)))
        return np.sum(np.where(kept, each, 0)) / (np.sum(kept) if normalize else 1)

    cases = {}
    for copies, normalize in [(1, False), (LONG, True)]:
        x, z = np.tile([0.0, 0, 3, -30, nan, 2], copies), np.tile([0, 1, 1, 0, -100, -100], copies)
        expected = np.where(z == -100, 0, expit(x) - z) / (4 * copies if normalize else 1)
        cases[f"{copies}"] = lambda x, z, n=normalize: dv.grad(loss)(x, z, n), [x, z], expected
    check(cases)


def test_indices_and_structure(backend):
    def overwritten(v, places):
        z = np.zeros(3)
        z[places] = v
        return z

    x, repeated = [1.0, 2, 3], [0, 0, 2, -1]
    check(
        {
            "repeated": (slope(lambda x: x[repeated] ** 2), [x], [4, 0, 12]),
            "repeated at run time": (
                slope(lambda x, i: x[i] ** 2),
                [x, repeated * LONG],
                [4 * LONG, 0, 12 * LONG],
            ),
            "last write": (slope(lambda v: overwritten(v, [0, 0])), [[1.0, 2]], [0, 1]),
            "last write at run time": (
                slope(overwritten),
                [np.ones(LONG), [0] * LONG],
                np.eye(LONG)[-1],
            ),
            "broadcast": (slope(np.add), [[x], np.ones((4, 3))], [[4, 4, 4]]),
            "structural zero": (
                lambda x: np.sum(np.cos(np.diag(x))),
                [[0.3, 0.7]],
                3.7201786764100944,
            ),
            "empty": (slope(np.sin), [np.zeros(0)], np.zeros(0)),
            "nothing summed": (slope(lambda x: x[:0]), [x], [0, 0, 0]),
            "length one": (dv.jacobian(lambda x: np.roll(x, 1) * x), [[3.0]], [[6]]),
        }
    )


def test_positions_beyond_32_bits(backend):
    x = np.linspace(1, 2, 50_000)
    J = dv.jacobian(lambda x: x**2, sparse=True)(x)
    assert np.array_equal(J.indices, np.arange(x.size))
    assert np.array_equal(J.indptr, np.arange(x.size + 1))
    assert np.array_equal(J.data, 2 * x)


@pytest.mark.parametrize("copies", [1, LONG])
def test_generated_arithmetic(backend, copies):
    integers, floats = [[-1, -10, 7], [10, 5, -3]], [[-1.0, -10, 7], [10.0, 5, -3]]
    check(
        {
            "root of square": (lambda x: np.sqrt(x**2), [[-3.0]], [3]),
            "square of root": (lambda x: np.sqrt(x) ** 2, [[-3.0]], [nan]),
            "no contraction": (lambda a, b, c, d: a * b - c * d, [[0.1], [0.7]] * 2, [0]),
            "maximum": (np.maximum, [[nan, 0], [0, nan]], [nan, nan]),
            "maximum with zero": (lambda x: np.maximum(x, 0), [[nan]], [nan]),
            "max": (lambda x: np.max(x) + np.zeros_like(x), [[1, nan]], [nan, nan]),
            "max, reversed": (lambda x: np.max(x) + np.zeros_like(x), [[nan, 1]], [nan, nan]),
            "integer %": (lambda a, b: a % b, integers, [9, 0, -2]),
            "integer //": (lambda a, b: a // b, integers, [-1, -2, -3]),
            "float %": (lambda a, b: a % b, floats, [9, 0, -2]),
            "float //": (lambda a, b: a // b, floats, [-1, -2, -3]),
        },
        copies,
    )


def test_long_float32_sum(backend):
    total = dv.jit(np.sum)(np.full(10**6, 1 / 255, np.float32))
    assert total.dtype == np.float32
    assert total == pytest.approx(3921.569, abs=0.01)


def test_programs_that_differ_only_in_wiring_or_constants(backend):
    functions = [lambda x, y: (x - y) * x, lambda x, y: (x - y) * y]
    functions += [lambda x, y: x * y + -1.0, lambda x, y: x * y + -2.0]
    assert [dv.jit(f)(5.0, 2.0) for f in functions] == [15, 6, 9, 8]


def test_ten_thousand_steps(backend):
    def grow(y):
        for _ in range(10_000):
            y = y + 1e-4 * y
        return y

    assert dv.value_and_grad(grow)(1.0) == pytest.approx([2.7181459268] * 2, abs=1e-10)


def test_results_are_not_reused_buffers(backend):
    residual = dv.jit(lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]))
    assert least_squares(residual, [2, 2]).x == pytest.approx([1, 1])
