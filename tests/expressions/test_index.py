import math

import numpy as np
import pytest
from random_indices import on_grid, pick, random_index, random_shape

from derivant.expressions.index import ZERO, axes_of, compose, fixed, identity, ravel, unravel
from derivant.expressions.tables import tabulate

SEEDS = range(1500)


def test_arithmetic_bounds_and_strides():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        shape = random_shape(random)
        index, values = random_index(random, shape, 4)
        assert np.array_equal(on_grid(index, shape), values), seed
        assert index.low <= values.min() and values.max() <= index.high, seed
        if index.is_affine:
            assert (index.low, index.high) == (values.min(), values.max()), seed
        for axis in axes_of(shape):
            if (stride := index.stride(axis)) is not None:
                assert (np.diff(values, axis=axis.position) == stride).all(), seed


def test_substitution_is_composition():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        shape, domain = random_shape(random), random_shape(random)
        index, values = random_index(random, shape)
        inner = [random_index(random, domain, 1) for _ in shape]
        (composed,) = compose((index,), shape, [i % n for (i, _), n in zip(inner, shape)])
        expected = values[tuple(v % n for (_, v), n in zip(inner, shape))]
        assert np.array_equal(on_grid(composed, domain), expected), seed
        assert composed.low <= expected.min() and expected.max() <= composed.high, seed


def test_normal_form():
    a, b, unit = identity((7, 5, 1))
    assert (a * 5 + b) % 5 is b
    assert (a * 5 + b) // 5 is a
    assert a // 3 * 3 + a % 3 is a
    assert ((a + 2) % 7 - 2) % 7 is a
    assert a + b is b + a
    assert a - a is unit is ZERO


@pytest.mark.parametrize("shape", [(6,), (4, 1, 5), (2, 3, 4, 5), (10**6, 10**6, 10**6)])
def test_ravel_and_unravel_cancel(shape):
    (flat,) = identity((math.prod(shape),))
    assert unravel(ravel(identity(shape), shape), shape) == identity(shape)
    assert ravel(unravel(flat, shape), shape) is flat


def test_positions_of_64_bits():
    random = np.random.default_rng(0)
    old, new = (3_000_017, 2**20, 999_983), (999_983 * 2**7, 2**13, 3_000_017)
    index = unravel(ravel(identity(old), old), new)
    for _ in range(50):
        point = [random.integers(n) for n in old]
        found = [entry.offset for entry in compose(index, old, list(map(fixed, point)))]
        assert found == list(np.unravel_index(np.ravel_multi_index(point, old), new))


def test_tabulate_keeps_values_and_finds_formulas():
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        shape = random_shape(random)
        index, values = random_index(random, shape, 2)
        scale = pick(random, [1, 1, 2**40])
        found = tabulate(values * scale, axes_of(shape))
        assert np.array_equal(on_grid(found, shape), values * scale), seed
        assert (found.low, found.high) == (values.min() * scale, values.max() * scale), seed
        assert found is index * scale or not index.is_affine, seed


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint64])
def test_tabulate_is_not_misled_by_narrow_integers(dtype):
    for values in ([5, 3, 1], [0, 127, 1, 100], [-100, 100, 0], [0, 100, 200, 44, 144, 244, 88]):
        if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
            shape = (len(values),)
            assert list(on_grid(tabulate(np.array(values, dtype), axes_of(shape)), shape)) == values


def test_tables_that_differ_by_a_constant_are_shared():
    values, axes = np.array([4, 0, 3, 3, 9]), axes_of((5,))
    assert tabulate(values + 7, axes) is tabulate(values, axes) + 7
