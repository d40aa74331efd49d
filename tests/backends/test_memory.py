import gc
import tracemalloc

import numpy as np
import psutil

import derivant as dv
from derivant.backends.memory import ALIGNMENT, Pool

FLOAT = np.dtype(float)


def test_a_block_is_reused_only_when_nothing_refers_to_it():
    pool = Pool()
    array = pool.empty((100, 100), FLOAT)
    address, view = array.ctypes.data, memoryview(array.T[3:])
    del array
    other = pool.empty((100, 100), FLOAT)
    assert address % ALIGNMENT == 0 and other.ctypes.data != address
    del view
    assert pool.empty((10_000,), FLOAT).ctypes.data == address


def test_the_pool_is_bounded_and_never_hands_out_a_block_twice():
    pool, random, kept = Pool(2**20), np.random.default_rng(0), {}
    tracemalloc.start()
    for k in range(2000):
        array = pool.empty((2**13 * int(random.choice([1, 1, 1, 2, 3, 5, 20])),), FLOAT)
        array[:] = k
        kept[random.integers(20)] = k, array
        assert all(array[0] == stamp for stamp, array in kept.values())
    del array
    kept.clear()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.1 * pool.limit


def growth(work, count):
    """The bytes that the process gains over `count` runs, once it has warmed up."""
    sizes = []
    for runs in (range(count // 5), range(count // 5, count // 5 + count)):
        for k in runs:
            work(k)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    return sizes[1] - sizes[0]


def test_memory_is_flat_over_many_calls(backend):
    x = np.ones(300)
    both = dv.value_and_grad(lambda x, a: a * np.sum(x**2))
    matrix = dv.jacobian(lambda x: x[1:] * x[:-1], sparse=True)
    count = 100_000 if backend == "native" else 2000
    assert growth(lambda k: (both(x.copy(), k / 2), matrix(x.copy())), count) < 2**21


def use_once(k):
    weights = np.linspace(0, k + 1, 20_000)
    assert dv.grad(lambda x: np.sum(x * weights))(weights)[-1] == k + 1


def test_memory_is_flat_over_discarded_functions(default_backend):
    assert growth(use_once, 250) < 2**23


def test_large_sparse_results_own_their_patterns(native_backend):
    size = 200_000
    jacobian, x = dv.jacobian(lambda x: np.diff(x**2), sparse=True), np.arange(size, dtype=float)
    columns = np.repeat(np.arange(size), 2)[1:-1]
    first, second = jacobian(x), jacobian(x)
    first.eliminate_zeros()
    assert first.nnz == second.nnz - 1
    assert np.array_equal(second.indices, columns) and np.array_equal(jacobian(x).indices, columns)
    second.indices[:] = 0
    assert np.array_equal(jacobian(x, out=second).indices, columns)
    assert np.array_equal(jacobian.submit(x).result().indices, columns)
    assert len(jacobian.program(x).kernels) == 1
