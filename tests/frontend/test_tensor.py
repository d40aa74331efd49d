"""The tensor itself: variables, promotion, structure, static values and refusals."""

import copy

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import derivant as dv
from derivant.tensor import as_tensor

pytestmark = pytest.mark.usefixtures("default_backend")

DTYPES = [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32, np.float64]


def test_delta_of_a_regression():
    A, x = dv.variable("A", (4, 3)), dv.variable("x", 3)
    y = np.sum(np.logaddexp(0, A @ x))
    a, point = np.arange(12.0).reshape(4, 3) / 9, np.array([0.3, -1, 0.5])
    g, H = dv.compile([A, x], [y.delta(x), y.delta(x).delta(x)])(a, point)
    p = 1 / (1 + np.exp(-a @ point))
    np.testing.assert_allclose(g, a.T @ p)
    np.testing.assert_allclose(H, a.T @ np.diag(p * (1 - p)) @ a)


def test_structure_is_known_without_values():
    n = 10**6
    x, y = dv.variable("x", (n,)), dv.variable("y", (2,))
    assert x.delta(x).is_identity and np.sin(x).delta(x).is_diagonal and x.delta(y).is_zero
    assert not np.sin(x).delta(x).is_identity and not np.roll(x, 1).delta(x).is_diagonal
    assert np.diff(x).delta(x).sparsity.nnz == 2 * (n - 1)
    assert np.triu(np.diag(x)).shape == (n, n)


@pytest.mark.parametrize(
    "ufunc", [np.add, np.divide, np.less, np.maximum, np.power, np.floor_divide]
)
def test_promotion(ufunc):
    for left in DTYPES:
        for right in [*[np.ones(2, dtype) for dtype in DTYPES], 2, 2.0, True, np.float64(2)]:
            assert (
                ufunc(dv.variable("a", 2, left), right).dtype
                == ufunc(np.ones(2, left), right).dtype
            )


def test_python_numbers_stay_weak_through_operators_only():
    x = np.ones(2, np.float32)
    assert dv.jit(lambda x, t: x * (2 * t + 1) ** -1)(x, 3).dtype == np.float32
    assert dv.jit(lambda x, t: x * np.sin(t))(x, 3.0).dtype == np.float64
    assert dv.jit(lambda n: n**-1)(4) == 0.25
    assert dv.jit(lambda k: k < 1000)(np.array([200], np.uint8)).all()


def test_a_static_tensor_has_a_value():
    t = as_tensor(np.array([3, 1, 3]))
    assert float(t[0]) == 3 and bool(t[1] < 2) and "abcd"[t[1]] == "b" and {3: "x"}[t[0]] == "x"
    assert (
        f"{t[0] / 2:.2f}" == "1.50" and t.tolist() == [3, 1, 3] and 1 in t and t.max().item() == 3
    )
    np.testing.assert_array_equal(np.unique(t), [1, 3])
    np.testing.assert_array_equal(np.where(t > 1)[0], [0, 2])
    np.testing.assert_array_equal(1j * t, [3j, 1j, 3j])
    np.testing.assert_array_equal(np.arange(5.0)[t], [3, 1, 3])


def test_copies_do_not_share_writes():
    x = dv.variable("x", 3) * 2
    before = x.node
    for other in (copy.copy(x), copy.deepcopy(x), x.copy(), +x):
        other[0] = 1
    assert x.node is before


def test_an_array_changed_in_place_is_read_again():
    x, weights = dv.variable("x", 1000), np.arange(1000.0)
    first = x @ weights
    assert (x @ weights).node is first.node
    weights[500] = -0.0
    both = dv.compile([x], [first, x @ weights])(np.ones(1000))
    assert list(both) == [499500, 499000]


@pytest.mark.parametrize(
    "spelling",
    [
        list,
        pd.Series,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(object),
        lambda a: a[::-1].copy()[::-1],
    ],
)
def test_constants_as_users_bring_them(spelling):
    x, data = dv.variable("x", 3), np.array([1.0, 2, 4])
    assert (x * spelling(data)).node is (x * data).node
    assert (spelling(data) - x).node is (data - x).node


def test_sparse_results_stay_sparse():
    S = scipy.sparse.random_array((4, 4), density=0.4, rng=0).tocsr()

    def f(x):
        J = dv.jacobian(lambda x: x * np.roll(x, 1), sparse=True)(x)
        return (-J.T @ J + 2 * J) / 3 - S @ J, J.toarray(), J.diagonal(), J @ x, J + 1

    x = np.arange(1.0, 5)
    J = np.diag(np.roll(x, 1)) + x[:, None] * np.roll(np.eye(4), 1, 0)
    combined, *dense = dv.jit(f)(x)
    assert scipy.sparse.issparse(combined) and all(type(a) is np.ndarray for a in dense)
    np.testing.assert_allclose(combined.toarray(), (-J.T @ J + 2 * J) / 3 - S @ J)
    for got, expected in zip(dense, [J, np.diag(J), J @ x, J + 1]):
        np.testing.assert_allclose(got, expected)


REFUSALS = {
    "if x[0] > 0: pass": "np.where",
    "float(x[0])": "static_argnums",
    "range(i[0])": "static_argnums",
    "x[: i[0]]": "np.arange",
    "np.asarray(x)": "np.zeros",
    "outside[i]": "np.take",
    "outside[:] = x": "np.zeros",
    "outside += x": "a = a + b",
    "np.add.at(outside, [0, 1, 1], x)": "a = a + b",
    "np.sum(x[:, None], 1, out=outside)": "a = a + b",
    "x + np.ma.masked_less(outside, 0)": "masked.filled",
    "x + outside[:2]": "(3,) and (2,)",
    "x @ np.ones((2, 3))": "(3,) and (2, 3)",
    "x[:1] @ outside": "(1,) and (3,)",
    "x[:] = outside[:2]": "(2,)",
    "x.reshape(2, 2)": "(2, 2)",
    "x.sum(axis=1)": "axis 1",
    "np.stack([x, x[1:]])": "different shapes",
    "np.concatenate([x[None], x[None, 1:]])": "do not join",
    "np.einsum('ij', x)": "subscripts",
    "np.linalg.inv(x)": "square",
    "x[:0].max()": "initial",
    "i += x": "dtype",
    "x & x": "astype",
    "np.broadcast_to(x, (2, 3))[0, 0] = 1": "read-only",
    "np.unique(x)": "docs/numpy.md",
    "x.tobytes()": "docs/numpy.md",
    "x[np.where(x > 0)[0] - 1]": "depends on the data",
    "np.bincount(i)": "minlength",
    "np.repeat(x, i)": "static_argnums",
    "x[x > 0] + x": "np.where(mask",
    "x[x > 0] + x[x > 1]": "np.where(mask",
    "x[x > 0] = outside": "np.where(mask",
    "len(x[x > 0])": "np.where(mask",
    "np.concatenate([x[x > 0], x])": "np.where(mask",
    "np.cumsum(x[x > 0])": "np.where(mask",
    "scipy.sparse.eye(3) + np.diag(x)": "csr_array",
    "(x[0] * scipy.sparse.eye(3)) ** 2": "csr_array",
    "x.delta(i)": "floating-point",
    "x.delta(2 * x)": "dv.variable",
    "dv.variable('z', (-1,))": "negative",
    "dv.variable('z', (1.5,))": "integers",
}


@pytest.mark.parametrize(("statement", "hint"), REFUSALS.items())
def test_refusals_name_the_line_and_a_way_out(statement, hint):
    scope = {"x": dv.variable("x", 3), "i": dv.variable("i", 3, int), "outside": np.ones(3)}
    with pytest.raises(dv.DerivantError) as caught:
        exec(
            compile(f"\n{statement}", "model.py", "exec"),
            scope | {"np": np, "dv": dv, "scipy": scipy},
        )
    assert hint in str(caught.value) and "model.py, line 2" in str(caught.value)


@pytest.mark.parametrize(
    "key",
    [
        3,
        -4,
        (0, 2),
        (0, 0, 0),
        [0, 3],
        (slice(None), [-3]),
        0.5,
        [True],
        (..., ...),
        ([0, 1], [0] * 3),
    ],
)
def test_a_bad_constant_index(key):
    with pytest.raises(IndexError):
        dv.variable("A", (3, 2))[key]


@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: np.bincount(i - 4, x[:1], 3)])
def test_a_bad_index_at_run_time(f):
    with pytest.raises(IndexError):
        dv.jit(f)(np.ones(3), np.array([3]))
