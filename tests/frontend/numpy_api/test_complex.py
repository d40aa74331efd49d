"""Complex values against NumPy: as intermediates, arguments and results, with derivatives."""

import cmath

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.signal
import scipy.sparse
from differences import check_case, split_cases

import derivant as dv
from derivant.computations import fourier
from derivant.numpy_api import IMPLEMENTATIONS
from derivant.numpy_api.complex_functions import FORMULAS
from derivant.numpy_api.registry import real_function

rng = np.random.default_rng(3)
Z = rng.normal(size=4) + 1j * rng.normal(size=4)
Y = scipy.sparse.diags_array([1 + 2j, -3j, 2.0], offsets=[-1, 0, 1], shape=(4, 4)).tocsr()


def written(z):
    out = np.zeros((2, 4), complex)
    out[0] = z
    out[1, ::2] = 2.0
    out.T[1] *= 1j
    out.imag[1] += z.real
    out[abs(out) > 1.5] /= 3 + 1j
    np.add.at(out, (0, [1, 1]), z[:2])
    return out


CASES = split_cases("""
written(z); z * x + 1j / z - x; z**2 + z**-3; z**x; 2**z; abs(z) ** 2; np.angle(z); z.conj() @ z
np.array([x[0] + 1j, z[1], 2]); np.concatenate([z, x, [1j]]); np.where(x > 1, z, x); z[x > 1].sum()
np.vdot(z, z[::-1]); np.outer(z, x); np.einsum("i,ij,j", z, W, z); np.kron(z, W); Y @ z + x @ Y
np.prod(z); np.cumprod(z); np.cumsum(z); np.mean(W, 0); np.var(z); np.std(W, 1)
np.polyval(z, 1j * x)
np.full(3, z[0]); np.ones_like(z) * x; np.eye(4, dtype=complex) * x; x.astype(complex); np.diag(z)
np.convolve(z, z[:2]); np.correlate(z, z[:2]); np.pad(z, 1, constant_values=1j); np.trapezoid(z, x)
np.interp(x, [0, 1, 2, 3], z); np.emath.sqrt(x - 1); np.emath.log(-x); np.linalg.matrix_power(W, 3)
scipy.sparse.csr_array((z, ([0, 1, 1, 3], [0, 2, 1, 0])), shape=(4, 4)) @ z; np.r_[z, 1]; np.cov(W)
(scipy.sparse.diags_array(z) @ Y).toarray(); Y.multiply(x) @ z; np.multiply.outer(z, x)
np.fft.fft(z); np.fft.ifft(x, 6, norm="ortho"); np.fft.rfft(A, 5, 0); np.fft.irfft(z)
np.fft.fft2(W)
np.fft.irfft(z, 5); scipy.fft.rfftn(A, (3, 4)); scipy.fft.irfftn(W, (3, 7), norm="forward")
np.fft.hfft(z); np.fft.ihfft(x); np.fft.fftshift(W, 0); np.fft.ifftshift(z[:3])
np.fft.fftfreq(5, x[0])
scipy.fft.ifftn(W, axes=[1, 0]); scipy.fft.dctn(A); scipy.fft.idstn(W, 3, (3, 5), norm="ortho")
np.stack([f(x, k) for k in (1, 2, 3, 4) for f in (scipy.fft.dct, scipy.fft.idst, scipy.fft.idct)])
scipy.signal.oaconvolve(A, A[:2, :3], "same"); scipy.signal.fftconvolve(z, x[:2], "valid")
""")


@pytest.mark.parametrize("case", CASES)
def test_value_and_two_derivatives(case, monkeypatch):
    monkeypatch.setattr(fourier, "_FEW_ROWS", 0)
    check_case(case, written=written, Y=Y)


@pytest.mark.parametrize("module", ["numpy.fft.", "scipy.fft.", "numpy.lib.scimath."])
def test_the_value_of_each_function_of_a_module(default_backend, module):
    names = [x for x in IMPLEMENTATIONS.by_name if x.startswith(module) and "freq" not in x]
    functions, a = [*map(real_function, names)], np.array([[0.3, -2, 1.5], [4, 0.7, -0.2]])

    def f(a):
        return tuple(g(a, 2.5) if g.__name__ in ("logn", "power") else g(a) for g in functions)

    for name, got, wanted in zip(names, dv.jit(f)(a), f(a), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-12, 1e-14, err_msg=name, strict=True)


UNARY = [f for f in FORMULAS if f.nin == 1]


@pytest.mark.filterwarnings("ignore")
def test_ufuncs_on_both_sides_of_their_cuts(backend):
    parts = [-2.5, -0.5, -0.0, 0.0, 1e-9, 0.3, 1.5, 30]
    z = np.array([complex(a, b) for a in parts for b in parts if a or b])
    for f, got in zip(UNARY, dv.jit(lambda z: tuple(f(z) for f in UNARY))(z)):
        np.testing.assert_allclose(got, f(z), 1e-12, 1e-15, err_msg=f.__name__, strict=True)


def test_derivatives_of_ufuncs_on_the_axes_too(default_backend):
    z = np.array([0.4, -0.3, 0.6j, -0.2j, 0.3 - 0.8j])
    smooth = [f for f in UNARY if f(z).dtype.kind == "c" and f is not np.rint]

    def f(t):
        return np.stack(
            [
                g(z + t * (1 + 2j) + 0.7 * (g.__name__[:3] in "sqr log"))
                for g in smooth
                if g is not np.arccosh
            ]
        )

    h = 1e-4
    np.testing.assert_allclose(dv.jacobian(f)(0.0), (f(h) - f(-h)) / (2 * h), 1e-5, 1e-6)
    np.testing.assert_allclose(dv.hessian(f)(0.0), (f(h) - 2 * f(0) + f(-h)) / h**2, 1e-4, 1e-5)


@pytest.mark.parametrize("z", [Z, np.resize(Z, 51)], ids=["short", "long"])
def test_a_gradient_by_a_complex_argument_descends(backend, z):
    value, g = dv.value_and_grad(lambda w: np.sum(abs(np.fft.fft(w - z)) ** 2))(2 * z + 1)
    np.testing.assert_allclose(value, len(z) * np.sum(abs(z + 1) ** 2))
    np.testing.assert_allclose(g, 2 * len(z) * (z + 1))


def test_transforms(default_backend):
    np.testing.assert_allclose(dv.vmap(lambda z: z * np.exp(z))(Z), Z * np.exp(Z))
    np.testing.assert_allclose(dv.jvp(np.sin, (Z,), (Z,))[1], np.cos(Z) * Z)
    np.testing.assert_allclose(dv.vjp(np.sin, Z)[1](Z)[0], np.cos(Z).conj() * Z)
    last, steps = dv.jit(lambda z: dv.scan(lambda c, x: (c * x, c), 1 + 0j, z))(Z)
    np.testing.assert_allclose([*steps[1:], last], np.cumprod(Z))
    assert dv.jit(lambda z: z * 2j)([1j, 2]).tolist() == [-2, 4j]
    assert dv.jit(lambda z: z * 2j + 1.0)(Z.astype(np.complex64)).dtype == np.complex64


def test_a_power_flow_keeps_its_pattern(default_backend):
    def power(angles):
        V = np.exp(1j * angles)
        return V * np.conj(Y @ V)

    x = np.array([0.1, 0.5, 0.0, -0.3])
    J = dv.jacobian(power, sparse=True)(x)
    V = np.diag(np.exp(1j * x))
    assert J.nnz == Y.nnz
    wanted = 1j * V @ np.conj(np.diag(Y @ V.diagonal()) - Y @ V)
    np.testing.assert_allclose(J.toarray(), wanted, atol=1e-14)


def test_cmath_branches_and_loops(default_backend):
    def f(t):
        w = complex(t, 1)
        for _ in range(2):
            w = cmath.sqrt(w) if abs(w) > 1.2 else w * cmath.exp(1j * t)
        return w + cmath.polar(w)[1] + np.sum(np.array([w, 1]))

    compiled = dv.jit(f)
    np.testing.assert_allclose([compiled(t) for t in (0.1, 3.0)], [f(0.1), f(3.0)])


def into_real(x):
    y = x.copy()
    y[0] = 1j * x[1]
    return y


@pytest.mark.parametrize(
    "call",
    [
        lambda: dv.jit(into_real)(Z.real),
        lambda: dv.jit(lambda z: z.astype(float))(Z),
        lambda: dv.jit(lambda z: np.sum(z, dtype=float))(Z),
        lambda: dv.jit(np.sort)(Z),
        lambda: dv.jit(lambda z: np.maximum(z, 0))(Z),
        lambda: dv.jit(np.fft.rfft)(Z),
        lambda: dv.jacobian(np.sin)(Z),
    ],
)
def test_an_imaginary_part_is_never_dropped(default_backend, call):
    with pytest.raises(dv.DerivantError, match="complex"):
        call()
