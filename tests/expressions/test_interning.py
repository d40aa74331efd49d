import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from derivant.computations import build
from derivant.expressions import functions as fn
from derivant.expressions import interning
from derivant.expressions.index import identity
from derivant.expressions.interning import data, number, postorder

FLOAT = np.dtype(float)


def chain(x, length):
    for _ in range(length):
        x = build.apply(fn.sin, x)
    return x


def test_numbers_are_told_apart_by_dtype_and_bits():
    values = [0.0, -0.0, -1.0, -2.0, np.nan, -np.nan, np.inf, 5e-324]
    found = [number(value, FLOAT) for value in values]
    assert [x.array.tobytes() for x in found] == [np.float64(v).tobytes() for v in values]
    assert found == [number(np.float64(value), FLOAT) for value in values]
    assert len({number(0, np.dtype(name)) for name in ("f8", "f4", "i8", "u8", "?")}) == 5


def test_arrays_are_told_apart_by_shape_and_every_bit():
    zeros, signed = np.zeros(1000), np.zeros(1000)
    signed[517] = -0.0
    arrays = [zeros, signed, zeros.reshape(10, 100), zeros.view(int)]
    assert len({data(array) for array in arrays}) == 4
    assert build.constant(signed) is not build.constant(zeros)
    assert data(signed[::-1]) is data(signed[::-1].copy())


def test_a_constant_is_a_copy():
    array = np.arange(100.0)
    kept = data(array)
    array[3] = -1
    assert kept.array[3] == 3 and not kept.array.flags.writeable and data(array) is not kept


def test_the_table_is_weak():
    gc.collect()
    before = len(interning._table)
    node = chain(build.placeholder((), FLOAT), 5000)
    alive = weakref.ref(node)
    assert len(interning._table) > before + 5000
    del node
    assert alive() is None and len(interning._table) <= before


def test_threads_build_the_same_nodes():
    x = build.placeholder((), FLOAT)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: chain(x, 2000), range(8)))) == 1


def test_unpickling_interns():
    i, j = identity((7, 9))
    for value in ((i * 3 + j) % 5, data(np.arange(50)), build.constant(np.eye(3))):
        assert pickle.loads(pickle.dumps(value)) is value


def test_a_walk_is_deep_and_visits_shared_items_once():
    order = postorder([50_000], lambda n: [k for k in (n - 1, n - 2) if k >= 0])
    assert order == list(range(50_001))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_builds():
    code = """
import gc, os, threading
from derivant.expressions import interning
inside, forked = threading.Event(), threading.Event()
def build():
    with interning.uncollected(), interning._lock:
        inside.set()
        forked.wait()
threading.Thread(target=build).start()
inside.wait()
if not os.fork():
    os._exit(not (gc.isenabled() and interning._lock.acquire(timeout=10)))
forked.set()
raise SystemExit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True, timeout=120)
