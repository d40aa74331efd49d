"""Code that NumPy's protocols alone would miss, and code that must be refused."""

import math
import random
import threading
import time
from math import log, sin

import numpy as np
import pytest
import scipy.special
from numpy import zeros
from scipy.special import logsumexp

import derivant as dv

pytestmark = pytest.mark.usefixtures("default_backend")

X = np.array([0.5, 1.5, 0.25])
TABLE = np.array([3.0, 1.0, 4.0])
BUFFER = np.zeros(3)
GENERATOR = np.random.default_rng(0)


def filled(x):
    y = zeros(3)
    y[0], y[1:] = sin(x[0]), x[1:]
    return y


def importing(x):
    import math as m

    import numpy
    import scipy.special as sp
    from numpy.linalg import norm

    return numpy.array([m.cos(x[0]), norm([x[0], 2.0]), sp.logsumexp(x)])


def fills_a_copy(x):
    y = TABLE.copy()
    y[1] = x[0]
    return y


def fills_a_computed_array(x):
    y, z = 2 * np.linspace(0, 1, 3), np.array([1.0, 2.0, 3.0])
    y += x
    z[:2] = x[1:]
    return y * z


def fills_with_constants_for_scipy(x):
    A = np.zeros((3, 3))
    for i in range(3):
        A[i, i - 1] = i + 1.0
    return scipy.linalg.expm(A) @ x


def recursive(x, n=3):
    return math.cos(recursive(x, n - 1)) if n else x[0]


def with_a_local_class(x):
    class Point:
        def __init__(self, u):
            self.u = u

        def angle(self):
            return math.atan2(self.u, 2)

    return Point(x[0]).angle()


ORDINARY = [
    filled,
    importing,
    fills_a_copy,
    fills_a_computed_array,
    fills_with_constants_for_scipy,
    recursive,
    with_a_local_class,
    lambda x: [log(x[0], 2), math.pow(x[1], 3), math.hypot(*x), math.fsum(x), math.prod(x)],
    lambda x: [math.erf(x[0]), math.lgamma(x[1]), math.fabs(-x[0]), math.radians(x[1]), math.pi],
    lambda x: [math.asin(x[0]), math.floor(x[1] * 1.1), math.dist(x, TABLE), math.expm1(x[2])],
    lambda x: [max(x), min(x), max(x[0], 0), min(x[0], 1, x[2]), max(v * v for v in x), abs(x[0])],
    lambda x: [sum(x), sum(v**2 for v in x), sum([x[0], 1.0], 2), max([1, 2]), min(3, 4)],
    lambda x: np.where(any(v > 1 for v in x) & all(x > 0), x, 0),
    lambda x: np.sum([x[0], x[1] ** 2]) + np.sin([x[0], 1.0]) + np.dot([x[0], 1], [2, x[1]]),
    lambda x: sorted([*x, 1.0], reverse=True),
    lambda x: logsumexp(x) + scipy.special.softmax(x),
    lambda x: TABLE[np.argmax(x)] * x,
    lambda x: 2 * x if isinstance(x, np.ndarray) and isinstance(x[0], float | int) else x,
    lambda x: 2 * x if np.isscalar(x[0]) and not np.isscalar(x) else x,
    lambda x: x * np.random.default_rng(3).normal(size=3),
    lambda x: x * (time.perf_counter() > 0),
    lambda x: np.c_[x, 2 * x, TABLE].ravel(),
    lambda x: np.r_[x[0], 1.0, x[1:]],
    lambda x: np.add.reduce([x, x * x]),
    lambda x: np.vectorize(lambda a, b: math.sin(a) * b)(x, 2.0),
    lambda x: np.polynomial.polynomial.polyval(x, [1, 2, 3]),
]


@pytest.mark.parametrize("f", ORDINARY)
def test_value_and_derivative(f):
    np.testing.assert_allclose(dv.jit(f)(X), f(X), rtol=1e-13)
    differences = [(np.array(f(X + h)) - f(X - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(dv.jacobian(f)(X), np.stack(differences, -1), atol=1e-7)


def test_other_threads_see_the_real_libraries():
    seen = []

    def look():
        seen.append((type(np.zeros(1)), type(filled(X))))

    def f(x):
        inside.set()
        done.wait(10)
        return filled(x)

    inside, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=dv.jit(f), args=(X,))
    thread.start()
    inside.wait(10)
    look()
    done.set()
    thread.join()
    assert seen == [(np.ndarray, np.ndarray)]


def converts(x):
    return "%d" % x[0]  # noqa: UP031  # here


def writes_a_slice(x):
    BUFFER[:] = x  # here
    return BUFFER


def writes_an_item(x):
    BUFFER[0] = x[0]  # here
    return BUFFER


def adds_at(x):
    np.add.at(BUFFER, [0, 0, 1], x)  # here
    return BUFFER


def draws(x):
    return x + np.random.normal(size=3)  # here


def draws_from_a_generator(x):
    return x + GENERATOR.normal(size=3)  # here


def draws_unseeded(x):
    return x + np.random.default_rng().normal()  # here


def draws_in_python(x):
    return x + random.gauss(0, 1)  # here


def keeps_traced_state(x, state={"h": X}):  # noqa: B006
    state["h"] = np.tanh(state["h"] + x)  # here
    return state["h"]


def is_complex(x):
    return (x * 1j).astype(float)  # here


def mismatches(x):
    return x + np.ones(4)  # here


def is_unsupported_in_scipy(x):
    return scipy.linalg.qz(np.diag(x), np.eye(3))  # here


def is_unsupported(x):
    return np.i0(np.unique(x))  # here


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (converts, "static_argnums"),
        (writes_a_slice, "inside the function"),
        (writes_an_item, "inside the function"),
        (adds_at, "inside the function"),
        (draws, "Draw outside"),
        (draws_from_a_generator, "Draw outside"),
        (draws_unseeded, "Draw outside"),
        (draws_in_python, "Draw outside"),
        (keeps_traced_state, "as an argument"),
        (is_complex, "imaginary part"),
        (mismatches, "broadcast"),
        (is_unsupported, "unique"),
        (is_unsupported_in_scipy, "qz"),
    ],
)
def test_errors_name_the_line_and_the_way_out(f, advice):
    with pytest.raises(dv.DerivantError, match=advice) as caught:
        dv.jacobian(f)(X)
    assert "test_tracing.py, line" in str(caught.value)
    assert "# here" in str(caught.value)
    assert not BUFFER.any()


def test_the_users_own_exception_passes_through():
    with pytest.raises(ZeroDivisionError):
        dv.jit(lambda x, n: x * (1 // 0))(X, 2)


def test_a_tensor_from_another_call_is_refused():
    kept = []
    dv.jit(lambda x: kept.append(x) or x)(X)
    with pytest.raises(dv.DerivantError, match="only inside its own call"):
        dv.jit(lambda x: x + kept[0])(X)


def test_an_except_clause_does_not_hide_a_refusal():
    def guarded(x):
        try:
            return np.unique(np.array([x, 1.0])).sum()
        except Exception:
            return 1e10

    with pytest.raises(dv.DerivantError, match="unique"):
        dv.grad(guarded)(2.0)


def test_code_inside_a_try_is_traced_like_any_other():
    def guarded(x, n):
        try:
            y = TABLE.copy()
            y[0] = x[0]
            return y[:n] * TABLE[np.argmax(x)]
        except Exception:
            raise RuntimeError("the model failed") from None

    assert dv.jit(guarded)(X, 2).tolist() == guarded(X, 2).tolist()


def asks_for_types(x):
    answers = [type(x) is np.ndarray, type(x[0]) is np.float64, type(x[0].item()) is float]
    answers += [hasattr(x, "__len__"), hasattr(x[0], "__len__"), isinstance(type(x), type)]
    answers += [scipy.sparse.issparse(y) for y in (x, scipy.sparse.diags_array(x))]
    return x[0] * np.array(answers)


def sets_a_shape(x):
    y = np.tile(x, 2)
    flat = y.view()
    y.shape = (2, -1)
    y[1] = 0
    return y + flat[3]


def writes_through_einsum(x):
    M = np.outer(x, x)
    np.einsum("ii->i", M)[:] += 1
    return M


def fills_integers(x):
    y = np.array([1, 2, 3])
    for at, value in np.ndenumerate(x):
        y[at] = 3 * value
    return y


def reads_flags(x):
    M = np.outer(x, x)
    locked = M.copy()
    locked.setflags(write=False)
    arrays = M, M.T, M[:, 0], x[0], np.broadcast_to(x, (2, 3)), locked, locked.reshape(-1)
    return x[0] * np.array(
        [[y.flags.writeable, y.flags["C"], y.flags.f_contiguous] for y in arrays]
    )


def masks_twice(x):
    part = x[x > -1]
    y = np.full_like(part, 2.0 if isinstance(part, np.ndarray) else 3.0)
    y[part > 1] = np.log(part[part > 1])
    return np.sum(y) + np.sum(np.asarray(x[0])[x[0] > 0]) + np.any(np.asarray(x[1])[x[1] > 9])


class Vector(np.ndarray):
    def __new__(cls, values):
        return super().__new__(cls, (2,), float, values)


def views_a_buffer(x):
    y = 2 * x
    Vector(y)[0] = x[2]
    return y


@pytest.mark.parametrize(
    "f",
    [
        *(asks_for_types, sets_a_shape, writes_through_einsum, fills_integers),
        *(reads_flags, masks_twice, views_a_buffer),
    ],
)
def test_rarer_habits(f):
    np.testing.assert_allclose(dv.jit(f)(X), f(X), strict=True)
