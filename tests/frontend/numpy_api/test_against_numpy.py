"""Each supported function against NumPy: value, shape and dtype, then two derivatives."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy_cases import CASES, function_of, inputs

import derivant as dv
from derivant.numpy_api import IMPLEMENTATIONS
from derivant.numpy_api.registry import real_function
from derivant.numpy_api.ufuncs import Elementwise

pytestmark = [pytest.mark.usefixtures("default_backend"), pytest.mark.filterwarnings("ignore")]


def ufunc_case(name):
    ufunc, name = real_function(name), name.replace("numpy.", "np.")
    if not any(loop.startswith("d" * ufunc.nin + "-") for loop in ufunc.types):
        return f"{name}({'x' if ufunc.nin == 1 else 'x' if 'ldexp' in name else 'i'}, abs(i))"
    if ufunc.nin == 2:
        return f"{name}(A, c)"
    return f"{name}(x + 1)" if "arccosh" in name else f"{name}(x / 2)"


UFUNCS = [name for name, f in IMPLEMENTATIONS.by_name.items() if isinstance(f, Elementwise)]
ALL_CASES = CASES + [ufunc_case(name) for name in UFUNCS if name != "numpy.invert"]
ALL_CASES += ["np.matvec(T, A[0])", "np.vecmat(c[:, 0], T)"]


def parts(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def with_edges(arrays, values):
    rng = np.random.default_rng(0)
    return {
        name: rng.choice(values, a.shape) if name not in "iS" else a for name, a in arrays.items()
    }


def as_dtype(dtype, scale=1):
    return {k: a if k == "i" else (scale * a).astype(dtype) for k, a in inputs().items()}


VARIANTS = {
    "plain": inputs(),
    "ties and zeros": with_edges(inputs(), [0.0, 0.0, 1.0, 1.0, -2.0]),
    "infinities": with_edges(inputs(), [np.inf, -np.inf, 0.0, 1.0, 0.5, 2.0]),
    "nan": with_edges(inputs(), [np.nan, 1.0, 0.5, -2.0]),
    "float32": as_dtype(np.float32),
    "int32": as_dtype(np.int32, 4),
    "length 1": inputs(1),
    "length 0": inputs(0),
}


# Where a result differs on purpose, by a pattern that finds the case.
DIFFERENCES = {
    # A zero known at compile time absorbs an infinity.
    r"np.eye|np.identity|polynomial.polyval|diags_array": {"infinities", "nan"},
    r"np.linspace|linear_ramp": {"infinities"},
    # Both are meaningless there, in different ways.
    r"quantile|percentile|linalg.det|signal.convolve|lstsq|stats.(t|weibull_min)\b": {"infinities"},
    r"simpson|multivariate_normal": {"infinities"},
    r"np.gradient.*cumsum": {"ties and zeros", "infinities"},
    r"special.beta": {"ties and zeros", "infinities", "nan"},
    # SciPy skips weights that are NaN or 0.
    r"ndimage": {"infinities", "nan", "length 0"},
    # SciPy returns a Python float.
    r"scipy.linalg.(norm|det)": {"float32"},
    # SciPy gives an empty array for the integral over one point, which is 0.
    r"simpson.*x=": {"length 1"},
    # Refused.
    r"reflect_type": {"length 1"},
    r"convolve2d|toeplitz|take.*wrap|norm.S": {"length 0"},
    # NumPy gives integers for no weights at all.
    r"bincount.*x, 6": {"length 0"},
}


@pytest.mark.parametrize("case", ALL_CASES)
def test_value_shape_and_dtype(case):
    f, names = function_of(case)
    compiled = dv.jit(f)
    for variant, arrays in VARIANTS.items():
        if any(variant in skip and re.search(key, case) for key, skip in DIFFERENCES.items()):
            continue
        arguments = [arrays[name] for name in names]
        try:
            expected = parts(f(*arguments))
        except ValueError, IndexError, TypeError, ZeroDivisionError, RuntimeError:
            assert variant != "plain"
            continue
        for got, wanted in zip(parts(compiled(*arguments)), expected, strict=True):
            got, wanted = np.asarray(got), np.asarray(wanted)
            tolerance = 2e-5 if variant == "float32" else 1e-12
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), variant
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=variant)


def on_one_vector(case):
    """The case as a function from a vector of all its real inputs to one of all its results."""
    f, names = function_of(case)
    arrays = inputs()
    real = [name for name in names if name != "i"]
    ends = np.cumsum([arrays[name].size for name in real]).tolist()

    def flat(p, i):
        given = {n: v.reshape(arrays[n].shape) for n, v in zip(real, np.split(p, ends))}
        results = parts(f(*[given.get(name, i) for name in names]))
        return np.concatenate([np.ravel(y).astype(float) for y in results])

    return flat, np.concatenate([[], *[arrays[name].ravel() for name in real]]), arrays["i"]


def is_differentiable(case):
    f, names = function_of(case)
    results = parts(f(*[inputs()[name] for name in names]))
    return set(names) - {"i"} and all(np.asarray(y).dtype.kind == "f" for y in results)


@pytest.mark.parametrize("case", [case for case in ALL_CASES if is_differentiable(case)])
def test_first_and_second_derivatives(case):
    f, p, i = on_one_vector(case)
    rng = np.random.default_rng(1)
    weights = rng.normal(size=f(p, i).size)

    def loss(p, i):
        return np.sum(weights * np.sin(f(p, i) / 8)) * 8

    J, H = dv.jacobian(f)(p, i), dv.hessian(loss)(p, i)
    for u, v in rng.uniform(-1, 1, (2, 2, p.size)):
        slope = (f(p + 1e-6 * u, i) - f(p - 1e-6 * u, i)) / 2e-6
        np.testing.assert_allclose(J @ u, slope, 1e-6, 1e-6)
        corners = [a * b * loss(p + 5e-5 * (a * u + b * v), i) for a in (1, -1) for b in (1, -1)]
        np.testing.assert_allclose(u @ H @ v, sum(corners) / 1e-8, 1e-4, 1e-4)
    np.testing.assert_allclose(dv.jacobian(f, sparse=True)(p, i).toarray(), J, 1e-11, 1e-11)
    np.testing.assert_allclose(dv.hessian(loss, sparse=True)(p, i).toarray(), H, 1e-11, 1e-11)


def test_every_function_has_a_case():
    # Other files have the cases that write, and those of their own topics.
    text = " ".join([*ALL_CASES, *map(Path.read_text, Path(__file__).parents[1].glob("*/*.py"))])
    text = text.replace("np.", "numpy.")
    swept = ("numpy.fft.", "scipy.fft.", "numpy.lib.scimath.", "numpy.invert")
    missing = [
        name
        for name in IMPLEMENTATIONS.by_name
        if not re.search(rf"{name}[(.[]", text) and not name.startswith(swept)
    ]
    assert not missing
