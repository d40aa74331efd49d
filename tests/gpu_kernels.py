"""One function for each kind of GPU kernel, at sizes that fill no tile, with NumPy's answer."""

import numpy as np
import scipy.sparse as sp

import derivant as dv

random = np.random.default_rng(0)


def normal(*shapes, dtype=np.float64):
    return tuple(random.standard_normal(shape).astype(dtype) for shape in shapes)


def same(f, *args):
    return f, args, f(*args)


def elementwise():
    return same(lambda x, y: np.sin(x) * y.T + np.roll(x, 1, 0), *normal((37, 19), (19, 37)))


def interleaved():
    return same(lambda x: np.stack([*[x * k for k in range(1, 10)], -x], axis=-1), *normal(301))


def sparse_stencil():
    (x,) = normal(301)
    jacobian = dv.jacobian(lambda x: np.roll(x, 1) - x**2 + 3 * np.roll(x, -1), sparse=True)
    eye = np.eye(len(x))
    return jacobian, (x,), np.roll(eye, 1, 0) - np.diag(2 * x) + 3 * np.roll(eye, -1, 0)


def totals():
    return same(lambda x: (x.sum(), x.max(), (x > 3).any(), x * 2), *normal(5003))


def row_sums():
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        return e / e.sum(axis=1, keepdims=True)

    return same(softmax, *normal((21, 75)))


def column_sums():
    return same(lambda x: (x.sum(axis=0), x.min(axis=0)), *normal((1031, 11)))


def nested_sums():
    return same(lambda a, x: np.sum(np.tanh(a @ x)), *normal((131, 45), 45))


def segment_sums():
    rows = np.minimum(random.zipf(1.3, 2500), 300) + 2
    return same(lambda x: np.bincount(rows, x * x, 311), *normal(2500))


def run_time_scatter():
    def add_at(x, k):
        y = np.zeros(13)
        np.add.at(y, k, x)
        return y

    return same(add_at, *normal(301), random.integers(0, 13, 301))


def crowded_scatter():
    def add_at(x, k):
        y = np.zeros(3)
        np.add.at(y, k, x)
        return y

    return same(add_at, *normal(3301), random.integers(0, 3, 3301))


def prefix_sums():
    x, y = normal(1001, (35, 9))
    gradient = dv.grad(lambda x: np.sum(np.cumsum(x) ** 2) / 2)
    expected = np.cumsum(np.cumsum(x)[::-1])[::-1], np.cumsum(y, 0)
    return lambda x, y: (gradient(x), np.cumsum(y, 0)), (x, y), expected


def matrix_product():
    return same(lambda a, b, c: np.tanh((a + 1) @ b + c), *normal((67, 21), (21, 131), 131))


def batched_product():
    return same(lambda a, b: a @ b.mT, *normal((9, 17, 19), (9, 18, 19), dtype=np.float32))


def all_pairs():
    def forces(x):
        gaps = x[:, None] - x
        return np.sum(gaps / (1 + np.sum(gaps**2, axis=-1, keepdims=True)), axis=1)

    return same(forces, *normal((141, 3)))


def distances():
    return same(lambda x, y: np.abs(x[:, None] - y).max(axis=-1), *normal((35, 17), (41, 17)))


def library_call():
    return same(
        lambda a, b: np.linalg.solve(a + 9 * np.eye(13), b[3:16]) * 2, *normal((13, 13), 20)
    )


def loop():
    def step(y, x):
        y = np.tanh(y + x * np.roll(y, 1))
        return y, y.sum()

    y, xs = start = normal(301, (3, 301))
    sums = [(y := step(y, x)[0]).sum() for x in xs]
    return lambda y, xs: dv.scan(step, y, xs), start, (y, np.array(sums))


def wide_loop():
    def step(y, x):
        y = np.tanh(y + x * np.roll(y, 1))
        return y, y.max()

    y, xs = start = normal(5003, (2, 5003))
    tops = [(y := step(y, x)[0]).max() for x in xs]
    return lambda y, xs: dv.scan(step, y, xs), start, (y, np.array(tops))


def short_batch():
    return same(lambda a, b: np.tanh(a @ b), *normal((3, 33, 70), (3, 70, 35)))


KINDS = [elementwise, interleaved, sparse_stencil, totals, row_sums, column_sums, nested_sums]
KINDS += [segment_sums, run_time_scatter, prefix_sums, matrix_product, batched_product]
KINDS += [all_pairs, distances, library_call, loop, wide_loop, crowded_scatter, short_batch]


def check(kind):
    """Compare with NumPy, and return the program."""
    f, args, expected = kind()
    compiled = dv.jit(f)
    found = compiled(*args)
    for a, b in zip(found, expected) if isinstance(found, tuple) else [(found, expected)]:
        margin = 1e-4 if a.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(a.toarray() if sp.issparse(a) else a, b, margin, margin)
    return compiled.program(*args)


def main(names):
    for name in names:
        check(globals()[name])
        print(name)
