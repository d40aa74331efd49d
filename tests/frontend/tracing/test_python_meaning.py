"""Python's numbers, lists, type tests and handlers mean what they mean without tracing."""

import contextlib
import copy
import functools
import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import distance

import derivant as dv

X = np.array([0.5, -1.5, 2.0])


def groups(x, labels):
    totals = {}
    for value, label in zip(x, labels):
        totals[label] = totals.get(label, 0.0) + value
    return sum(total**2 for total in totals.values()) + len(set(labels))


def copies(p):
    q = p[:]
    q[0] = 9.0
    return p[0] + q[0]


def stores(p, t):
    p[0] = t
    return p[0] * p[1]


def fills_through_a_flat_view(A):
    y, z = np.zeros_like(A), A[:, [1, 0]]
    y.ravel("F")[1] = z.ravel("F")[1] = 5
    return y + z


def matches(x):
    match x:
        case np.ndarray():
            return 2 * x
        case float():
            return 3 * x
    return x


@functools.singledispatch
def dispatched(x):
    return x


@dispatched.register
def _(x: np.ndarray):
    return 2 * x


def handles(operation, kind):
    def f(x):
        try:
            return operation(x)
        except kind:
            return -7.0 * np.sum(x)

    return f


def suppresses(t):
    y = t
    with contextlib.suppress(ValueError):
        y = math.sqrt(t)
    return y


def strict_log(x):
    with np.errstate(all="raise"):
        return np.sum(np.log(x) / x)


def index_or_last(x, i):
    try:
        return x[i]
    except IndexError:
        return 100.0


CASES = [
    (groups, [(X, np.array([1, 2, 1])), (X, np.array([1, 1, 1]))]),
    (lambda n: len([0.0] * n) + len(n * (1, 2)), [(2,), (3,)]),
    (lambda n: float(1 << n), [(3,), (70,)]),
    (lambda x, n: x / max(n**4, 1), [(1.0, 10), (1.0, 10**6)]),
    (lambda n: {"k1": 1.0}.get(f"k{n}", 2.0), [(1,), (2,)]),
    (lambda t: (t > 1) + (t > 2), [(3.0,), (np.float64(3),), (1.5,)]),
    (lambda p: np.array([1.0] + p), [([2.0, 3.0],)]),  # noqa: RUF005
    (copies, [([1.0, 2.0],), (np.array([1.0, 2.0]),)]),
    (
        lambda a, b: (a * b).std() + (a + b).sum(),
        [(pd.Series(X), pd.Series(X, [2, 0, 1])), (X, X), (pd.Series(X), pd.Series(X, [1, 2, 3]))],
    ),
    (fills_through_a_flat_view, [(np.eye(2),), (np.eye(2).T,)]),
    (lambda p: (p.append(p.pop(0) * 2), np.array(p))[1], [([1.0, 3.0],)]),
    (lambda t: t * float(f"{t:.1f}"), [(1.26,), (2.0,)]),
    (stores, [([1, 3], 0.5)]),
    (matches, [(X,), (1.0,), (1,)]),
    (dispatched, [(X,), (1.0,)]),
    (lambda t: t + isinstance(t, Iterable), [(1.0,), (X,)]),
    (lambda x: X[np.argmax(x)] * (x.dtype.type is np.float64) * np.float64(x[0]), [(X,)]),
    (handles(math.log, ValueError), [(2.0,), (-1.0,), (0.0,), (3.0,)]),
    (handles(math.exp, OverflowError), [(1000.0,), (1.0,), (2000.0,)]),
    (handles(lambda t: 1 / t, ZeroDivisionError), [(2.0,), (0.0,)]),
    (
        handles(lambda A: np.linalg.solve(A, np.ones(2))[0], np.linalg.LinAlgError),
        [(np.eye(2),), (np.ones((2, 2)),), (2 * np.eye(2),)],
    ),
    (handles(strict_log, FloatingPointError), [(X**2,), (X,)]),
    (suppresses, [(4.0,), (-4.0,)]),
    (index_or_last, [(X, 1), (X, 5), (X, 2)]),
    (lambda x: np.vectorize(lambda a, b=0: a * b, excluded={"b"})(x, b=2.0), [(X,)]),
]


@pytest.mark.parametrize(("f", "calls"), CASES)
def test_as_in_python(f, calls, backend):
    compiled = dv.jit(f)
    for args in calls * 2:
        assert_allclose(compiled(*args), f(*copy.deepcopy(args)))


def test_the_derivative_of_a_handler():
    slope = dv.grad(handles(math.log, ValueError))
    assert [slope(2.0), slope(-1.0), slope(4.0)] == [0.5, -7, 0.25]


def test_a_sparse_pattern_cannot_cover_a_handler():
    jacobian = dv.jacobian(handles(lambda x: math.log(x[0]), ValueError), sparse=True)
    assert jacobian(X).toarray().tolist() == [[2, 0, 0]]
    with pytest.raises(dv.DerivantError, match="every path"):
        jacobian(-X)


def test_a_handler_cannot_run_for_one_row():
    f = dv.vmap(handles(math.log, ValueError))
    assert_allclose(f(X**2), np.log(X**2))
    with pytest.raises(dv.DerivantError, match="except"):
        f(X)


class Tagged(np.ndarray):
    def __new__(cls, values, scale=1.0):
        made = np.asarray(values).view(cls)
        made.scale = scale
        return made

    def __array_finalize__(self, parent):
        self.scale = getattr(parent, "scale", None)

    def in_metres(self):
        return np.asarray(self) * math.sqrt(self.scale**2)


class Doubling(Tagged):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        plain = [x.view(np.ndarray) if isinstance(x, Tagged) else x for x in inputs]
        return Doubling(2 * super().__array_ufunc__(ufunc, method, *plain, **options), self.scale)


class Options(dict):
    def rate(self, t):
        return math.sin(t) * self["k"]


LENGTHS, DOUBLING, OPTIONS = Tagged(X, 1000.0), Doubling(X, 3.0), Options(k=2.0)


def recursive(t):
    return t if t < 1 else recursive(t / 2) + recursive(t / 3)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sin(Tagged(x, 2.0)[1:] + 1).reshape(2, 1).in_metres().ravel(),
        lambda x: (x * LENGTHS).in_metres() + isinstance(x * LENGTHS, Tagged),
        lambda x: (x + DOUBLING).in_metres() + np.asarray(np.sum(Doubling(x))),
        lambda x: OPTIONS.rate(x[0]),
        lambda x: distance.mahalanobis(x, 0 * X, np.eye(3) + 1),
        lambda x: recursive(2.6 * x[2]),
    ],
)
def test_subclasses_scipys_source_and_recursion(f):
    differences = [(np.asarray(f(X + h)) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(dv.jit(f)(X), f(X))
    assert_allclose(dv.jacobian(f)(X), np.stack(differences, -1), rtol=1e-6, atol=1e-6)


def test_a_list_of_complex_numbers_joins():
    assert dv.jit(lambda p: np.array([1.0] + p + p))([1j, 2.0]).tolist() == [1, 1j, 2, 1j, 2]  # noqa: RUF005
