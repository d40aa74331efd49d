"""Structured factors and large derivatives never exist as dense arrays."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import derivant as dv


def noise(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape)


def operations(program):
    return sum(kernel.operations for kernel in program.kernels)


def source(f, *arguments):
    return dv.jit(f).program(*arguments).source


IDENTITY, ZEROS = np.eye(40), np.zeros((40, 40))
DISGUISES = {
    "captured": lambda X, Y: np.sin(IDENTITY @ X + ZEROS @ Y),
    "created": lambda X, Y: np.sin(np.eye(40) @ X + np.zeros((40, 40)) @ Y),
    "derived": lambda X, Y: np.sin(
        dv.jacobian(lambda v: v)(Y[:, 0]) @ X + dv.jacobian(lambda v: X[:, 0])(Y[:, 0]) @ Y
    ),
    "on the right": lambda X, Y: np.sin(X @ np.diag(np.ones(30)) - Y * 0),
    "size-1 sum": lambda X, Y: np.sin(np.sum(X[:, None], 1) + np.mean(0 * Y[None], 0)),
    "size-1 product": lambda X, Y: np.sin((X[..., None] @ np.ones((1, 1)))[..., 0]),
    "empty product": lambda X, Y: np.sin(X + Y[:, :0] @ Y[:0]),
    "undone permutation": lambda X, Y: np.sin(IDENTITY[::-1] @ X[::-1]),
}


@pytest.mark.parametrize("name", DISGUISES)
def test_identities_and_zeros_leave_no_trace(name, native_backend):
    arguments = noise(40, 30), noise(40, 30)
    assert source(DISGUISES[name], *arguments) == source(lambda X, Y: np.sin(X), *arguments)


N = 300
ORDER, BLOCK, WEIGHTS = np.random.default_rng(0).permutation(N), noise(3, 3), noise(N)
# For each: how it is written in the traced function, and a linear map whose Jacobian it is.
FACTORS = {
    "identity": (lambda: np.eye(N), lambda v: v),
    "scaled identity": (lambda: 2.5 * np.eye(N), lambda v: 2.5 * v),
    "diagonal": (lambda: np.diag(WEIGHTS), lambda v: WEIGHTS * v),
    "permutation": (lambda: np.eye(N)[ORDER], lambda v: v[ORDER]),
    "selection": (lambda: np.eye(N)[ORDER[:200]], lambda v: v[ORDER[:200]]),
    "blocks": (lambda: np.kron(np.eye(100), BLOCK), lambda v: (v.reshape(-1, 3) @ BLOCK.T).ravel()),
    "interleaved": (
        lambda: np.kron(BLOCK, np.eye(100)),
        lambda v: (BLOCK @ v.reshape(3, -1)).ravel(),
    ),
}


@pytest.mark.parametrize("origin", ["created", "captured", "derived"])
@pytest.mark.parametrize("name", FACTORS)
def test_a_structured_factor_is_never_dense(name, origin, native_backend):
    create, linear = FACTORS[name]
    M, X = create(), noise(N, 8)

    def products(X):
        made = {"created": create, "captured": lambda: M}.get(origin)
        factor = made() if made else dv.jacobian(linear)(X[:, 0])
        return factor @ X, X[: len(M)].T @ factor

    fn = dv.jit(products)
    for found, expected in zip(fn(X), (M @ X, X[: len(M)].T @ M)):
        assert_allclose(found, expected, 1e-13)
    program = fn.program(X)
    assert program.workspace_bytes + sum(kernel.bytes for kernel in program.kernels) < M.nbytes
    assert operations(program) < M.size * 4  # The dense products take 32 times its size.


def test_a_factor_of_zeros_with_both_signs(default_backend):
    zeros = np.array([[0.0, -0.0], [-0.0, 0.0]])
    assert not dv.jit(lambda X: zeros @ X)(noise(2, 3)).any()


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rosenbrock_diagonal(x):
    return np.pad(1200 * x[:-1] ** 2 - 400 * x[1:] + 2, (0, 1)) + np.pad(0 * x[1:] + 200, (1, 0))


def softmax(x):
    powers = np.exp(x - np.max(x))
    return powers / np.sum(powers)


def standardised(x):
    return (x - x.mean()) / x.std()


def hessian_diagonal(f):
    return lambda x, *rest: np.diag(dv.hessian(f)(x, *rest))


# For each: the function, its closed form, and the shapes of its arguments.
LINEAR_IN_SIZE = {
    "diagonal of a banded Hessian": (hessian_diagonal(rosenbrock), rosenbrock_diagonal, [[10**6]]),
    "diagonal of a full Hessian": (
        hessian_diagonal(lambda x: np.log(np.sum(np.exp(x)))),
        lambda x: softmax(x) * (1 - softmax(x)),
        [[10**6]],
    ),
    "diagonal of a regression's Hessian": (
        hessian_diagonal(lambda w, X: np.sum(np.sin(X @ w))),
        lambda w, X: -np.sin(X @ w) @ X**2,
        [[3000], [100, 3000]],
    ),
    "cotangent times a Jacobian": (
        lambda c, W, v: np.tensordot(c, dv.jacobian(lambda W: W @ v)(W), 1),
        lambda c, W, v: np.outer(c, v),
        [[2000], [2000, 3000], [3000]],
    ),
    "softmax": (
        lambda x, v: dv.jacobian(softmax)(x) @ v,
        lambda x, v: softmax(x) * (v - softmax(x) @ v),
        [[300_000]] * 2,
    ),
    "SciPy's softmax": (
        lambda x, v: v @ dv.jacobian(scipy.special.softmax)(x),
        lambda x, v: softmax(x) * (v - softmax(x) @ v),
        [[300_000]] * 2,
    ),
    "normalisation": (
        lambda x, v: v @ dv.jacobian(standardised)(x),
        lambda x, v: (v - v.mean() - standardised(x) * np.mean(standardised(x) * v)) / x.std(),
        [[300_000]] * 2,
    ),
}


@pytest.mark.parametrize("name", LINEAR_IN_SIZE)
def test_work_and_memory_follow_the_arguments(name, native_backend):
    f, closed_form, shapes = LINEAR_IN_SIZE[name]
    arguments = [noise(*shape) ** (k + 1) for k, shape in enumerate(shapes)]
    fn, expected = dv.jit(f), closed_form(*arguments)
    assert_allclose(fn(*arguments), expected, 0, 1e-10 * np.abs(expected).max())
    program, largest = fn.program(*arguments), max(x.size for x in arguments)
    assert program.workspace_bytes <= 4 * 8 * largest
    assert operations(program) <= 200 * largest


@pytest.mark.parametrize("wiring", ["chain", "graph"])
def test_normal_matrix_of_a_sparse_jacobian(wiring, native_backend):
    n = 100_000
    x, rows = noise(n), np.arange(n - 1)
    i, j = (
        (rows + 1, rows)
        if wiring == "chain"
        else np.random.default_rng(0).integers(n, size=(2, n - 1))
    )

    @dv.jit
    def normal(x):
        J = dv.jacobian(lambda x: x[i] * np.sin(x[j]), sparse=True)(x)
        return J.T @ J

    entries = np.r_[np.sin(x[j]), x[i] * np.cos(x[j])], (np.r_[rows, rows], np.r_[i, j])
    J = scipy.sparse.csr_array(entries, (n - 1, n))
    assert normal(x).nnz == (J.T @ J).nnz and abs(normal(x) - J.T @ J).max() < 1e-13
    assert normal.program(x).workspace_bytes < 200 * n


def test_input_jacobian_of_a_convolution(native_backend):
    def filtered(x, W):
        return np.einsum("ijab,oab->oij", sliding_window_view(x, (3, 3)), W)

    x, W, v = noise(64, 64), noise(8, 3, 3) - 0.5, noise(64, 64) ** 2
    fn = dv.jacobian(lambda x, W: np.tanh(filtered(x, W)), sparse=True)
    J = fn(x, W)
    assert J.nnz == 8 * 62 * 62 * 9 and fn.program(x, W).workspace_bytes <= 8 * J.nnz
    assert_allclose(
        J @ v.ravel(), (filtered(v, W) / np.cosh(filtered(x, W)) ** 2).ravel(), 0, 1e-13
    )


def test_gradient_of_an_all_pairs_sum(native_backend):
    fn = dv.grad(lambda p: np.sum(1 / np.sqrt(0.1 + np.sum((p[:, None] - p) ** 2, -1))))
    p = noise(20_000, 3)
    gaps = p[::1999, None] - p
    expected = -2 * np.sum(gaps * (0.1 + np.sum(gaps**2, -1, keepdims=True)) ** -1.5, 1)
    assert_allclose(fn(p)[::1999], expected, 1e-9)
    assert fn.program(p).workspace_bytes < 40 * p.nbytes


def periodic_stencil(u):
    for _ in range(30):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u = u + 0.1 * (around - 4 * u) + 0.01 * u * u
    return u


def bounded_stencil(u):
    u = u.copy()
    for _ in range(30):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1]) - 0.01 * u[1:-1, 1:-1] ** 2
    return u


def mesh_hops(u):
    x, nodes = u.ravel(), ORDER[u.size > ORDER].reshape(u.shape)
    a, b = np.append(nodes[1:], nodes[:, 1:]), np.append(nodes[:-1], nodes[:, :-1])
    for _ in range(4):
        flux = np.tanh(x[a] - x[b])
        x = x - 0.2 * np.bincount(a, flux, x.size) + 0.2 * np.bincount(b, flux, x.size)
    return x


@pytest.mark.parametrize("f", [periodic_stencil, bounded_stencil, mesh_hops])
def test_terms_that_multiply(f, default_backend):
    u = noise(11, 12)
    v = np.cos(17 * u)
    expected = (f(u + 1e-5 * v) - f(u - 1e-5 * v)).ravel() / 2e-5
    assert_allclose(dv.jacobian(f, sparse=True)(u) @ v.ravel(), expected, 0, 1e-8)


@pytest.mark.parametrize("sparse", [False, True])
def test_what_cannot_fit_is_refused_with_its_size_and_line(sparse, native_backend):
    def f(x):
        y = x / np.sum(x * x)
        return np.sin(y)

    with pytest.raises(dv.DerivantError, match=r"(?s)1,000,00\d,000,000 entries.*GiB.*y = x / np"):
        dv.jacobian(f, sparse=sparse)(noise(10**6))
