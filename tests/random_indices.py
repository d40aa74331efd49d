"""Seeded random index expressions, each with its values worked out by NumPy alone."""

import numpy as np

from derivant.expressions import tables
from derivant.expressions.index import axes_of, clamp, fixed, lookup
from derivant.expressions.interning import data


def pick(random, options):
    return options[random.integers(len(options))]


def random_shape(random, most=3, extents=(1, 2, 3, 4, 5, 6, 9, 12)):
    return tuple(pick(random, extents) for _ in range(random.integers(1, most + 1)))


def random_index(random, shape, depth=3, first=0):
    """An index over the axes of `shape`, and its value at each point."""
    kind = random.integers(8) if depth else 0
    if kind == 0:
        offset = int(random.integers(-9, 10))
        index, values = fixed(offset), np.full(shape, offset)
        for axis, grid in zip(axes_of(shape, first), np.indices(shape)):
            step = pick(random, [0, 0, 0, 1, 1, 1, -1, 2, 3, 4, 6, -6, 12])
            index, values = index + axis.index * step, values + step * grid
        return index, values
    index, values = random_index(random, shape, depth - 1, first)
    n = pick(random, [1, 2, 3, 4, 5, 6, 12, 24])
    if kind == 1:
        return index // n, values // n
    if kind == 2:
        return index % n, values % n
    if kind == 3:
        return clamp(index, n), np.clip(values, 0, n - 1)
    if kind == 4:
        table = random.integers(0, 7, n)
        return lookup(data(table), index % n, 7), table[values % n]
    if kind == 5:
        a, b = pick(random, [(n, 1), (2 * n, 2), (-n, -1), (1, n), (n, 2)])
        return index // n * a + index % n * b, values // n * a + values % n * b
    other, others = random_index(random, shape, depth - 1, first)
    step = pick(random, [1, -1, n])
    return index * step + other, values * step + others


def random_map(random, domain, shape, first=0):
    """An index map from `domain` into `shape`, of the kinds that NumPy's functions give."""
    entries = []
    for extent in shape:
        index = fixed(random.integers(extent))
        if domain and random.random() < 0.9:
            a, b = (pick(random, axes_of(domain, first)) for _ in range(2))
            shift = int(random.integers(max(extent - a.extent, 0) + 1))
            table = data(random.integers(0, extent, a.extent))
            index = pick(random, [
                a.index, a.index + shift, a.index + shift, fixed(extent - 1) - a.index,
                a.index * 2 + 1, a.index + b.index, a.index * b.extent + b.index, a.index // 2,
                a.index + index, clamp(a.index - 1, extent), lookup(table, a.index, extent),
                random_index(random, domain, 1, first)[0],
            ]) % extent  # fmt: skip
        entries.append(index)
    return tuple(entries)


def on_grid(index, shape, first=0):
    return np.broadcast_to(tables.evaluate(index, axes_of(shape, first)), shape)
