"""Operations on the scatter normal form, against the same operations on dense arrays."""

import numpy as np
import pytest
from random_indices import on_grid, pick, random_map, random_shape

from derivant.computations import build, collapsing, merging, terms
from derivant.computations.evaluate import evaluate
from derivant.computations.terms import Term
from derivant.expressions.index import axes_of, identity, ravel
from derivant.expressions.tables import tabulate

FLOAT = np.dtype(float)


def places(index, domain):
    return tuple(on_grid(entry, domain) for entry in index)


def dense(parts, shape):
    """The sum of the terms, by its definition."""
    result = np.zeros(shape)
    for term in parts:
        values = evaluate(term.value)
        values = values if term.mask is None else np.where(evaluate(term.mask), values, 0)
        at = places(term.index, term.domain)
        assert all((place >= 0).all() for place in at)
        np.add.at(result, at, values)
    return result


def random_term(random, domain, index):
    """Half have a mask, and NaN wherever it is false."""
    values, mask = random.integers(1, 99, domain).astype(float), random.random(domain) < 0.7
    if random.random() < 0.5:
        return terms.moved(Term(build.constant(values), ()), index)
    hidden = build.constant(np.where(mask, values, np.nan))
    return terms.moved(Term(hidden, (), build.constant(mask)), index)


def random_tensor(seed):
    random = np.random.default_rng(seed)
    rows, tail, parts = random_shape(random, 2), random_shape(random, 1), []
    for _ in range(random.integers(1, 5)):
        domain = pick(random, [rows, random_shape(random, 2)])
        for index in [random_map(random, domain, rows + tail)] * random.integers(1, 3):
            parts.append(random_term(random, domain, index))
    return random, parts, rows, tail


def assert_holds(parts, expected, seed=None):
    np.testing.assert_array_equal(dense(parts, expected.shape), expected, f"seed {seed}")


def test_normal_form_keeps_a_term():
    for seed in range(300):
        random = np.random.default_rng(seed)
        domain, shape = random_shape(random), random_shape(random)
        term = random_term(random, domain, identity(domain))
        index = random_map(random, term.domain, shape)
        assert_holds([terms.moved(term, index)], dense([term._replace(index=index)], shape), seed)


def test_gather():
    for seed in range(300):
        random, parts, rows, tail = random_tensor(seed)
        shape = random_shape(random, 2)
        index = random_map(random, shape, rows)
        expected = dense(parts, rows + tail)[places(index, shape)]
        assert_holds(collapsing.gather(parts, index, shape, rows, tail), expected, seed)


def test_scatter_and_scale():
    for seed in range(150):
        random, parts, rows, tail = random_tensor(seed)
        shape, tensor = random_shape(random, 2), dense(parts, rows + tail)
        index, expected = random_map(random, rows, shape), np.zeros(shape + tail)
        np.add.at(expected, places(index, rows), tensor)
        assert_holds(terms.scatter(parts, index, rows), expected, seed)
        factor, condition = random.integers(1, 9, rows) * 1.0, random.random(rows) < 0.6
        scaled = terms.scale(parts, build.constant(factor), build.constant(condition))
        assert_holds(scaled, tensor * (factor * condition)[..., None], seed)


def test_other_forms_of_the_same_tensor():
    for seed in range(150):
        _, parts, rows, tail = random_tensor(seed)
        shape = rows + tail
        tensor, node = dense(parts, shape), terms.assemble(parts, shape, FLOAT)
        np.testing.assert_array_equal(evaluate(node), tensor)
        assert_holds(terms.terms_of(node), tensor, seed)
        assert_holds(merging.merge(parts), tensor, seed)
        assert_holds(merging.consolidate(parts, shape), tensor, seed)
        assert_holds(terms.swap(parts, len(rows)), np.moveaxis(tensor, -1, 0), seed)
        unrolled = [p for t in parts for p in terms.unrolled(t, terms.short_axes(t.domain, 3))]
        assert_holds(unrolled, tensor, seed)


def test_overlapping_stretches_of_a_diagonal_merge():
    for seed in range(100):
        random, parts = np.random.default_rng(seed), []
        for _ in range(9):
            length, start, offset = map(int, random.integers((12, 0, 0), (20, 4, 3)))
            (i,) = identity((length,))
            parts.append(random_term(random, (length,), (i + start, i + start + offset)))
        merged = merging.merge(parts)
        assert len(merged) <= 3
        assert_holds(merged, dense(parts, (25, 25)), seed)


@pytest.mark.parametrize("kind", ["periodic", "bounded", "flat", "mesh", "full"])
def test_terms_past_the_budget_collapse_into_one(kind):
    random, parts = np.random.default_rng(0), []
    rows = (7, 8) if kind == "full" else (23, 20)
    tail = (460,) if kind == "flat" else rows
    for a, b in np.ndindex(11, 11):
        domain = (rows[0] - abs(a - 5), rows[1] - abs(b - 5)) if kind == "bounded" else rows
        i, j = identity(domain)
        if kind == "bounded":
            index = (i + max(5 - a, 0), j + max(5 - b, 0), i + max(a - 5, 0), j + max(b - 5, 0))
        elif kind in ("mesh", "full"):
            index = (i, j, *[tabulate(random.integers(0, n, rows), axes_of(rows)) for n in rows])
        else:
            column = ((i + a - 5) % 23, (j + b - 5) % 20)
            index = (i, j, ravel(column, rows)) if kind == "flat" else (i, j, *column)
        parts.append(random_term(random, domain, index))
    collapsed = collapsing.within_budget(parts, rows, tail)
    assert len(collapsed) == 1
    assert terms.entries(collapsed) <= 2 * terms.entries(parts)
    assert_holds(collapsed, dense(parts, rows + tail))
