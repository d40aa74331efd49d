"""Each supported function through dv.jit against NumPy, at a small and a large size.

    python -m benchmarks.functions [NAME ...] [--backend opencl] [--worst 25]

Functions that only make a view or a constant are left out: NumPy does no work for them.
"""

import argparse
import importlib
import math
import re
import warnings

import numpy as np

import derivant as dv
from derivant.numpy_api import IMPLEMENTATIONS

from .measure import median_time

SIZES = {"small": 64, "large": 1_000_000}

# Arguments, and the functions that take them. Any other takes x, or x and y if it is binary.
# x, y: vectors; w: a short one; i: indices; A, B: square matrices; P: rows of 3; S: a small
# positive definite matrix; t: a short sorted vector. Each of the large ones has `size` entries.
ARGUMENTS = {
    "x, y": "allclose append array_equal cov corrcoef dot inner isclose trapezoid vdot vecdot logn "
    "scimath.power chebyshev cityblock correlation cosine euclidean minkowski sqeuclidean",
    "x, y, y": "seuclidean",
    "x, y, 2": "polyfit",
    "w": "roots freqz",
    "w, w[::-1], x": "freqs",
    "w[:2], [1, w[2]], x": "lfilter filtfilt",
    "[[*w[:3], 1, 0.5, 0.1]], x": "sosfilt",
    "S[0], S[1], S": "mahalanobis",
    "S, S": "solve_continuous_lyapunov",
    "S / 9, S": "solve_discrete_lyapunov",
    "S, S, S": "solve_sylvester",
    "S, S, S, S": "solve_continuous_are solve_discrete_are",
    "[np.linspace(0, 1, 20)], t * t, x": "interpn",
    "A, 1.5": "gaussian_filter gaussian_filter1d",
    "2, x": "spherical_in spherical_jn spherical_kn spherical_yn expn kn yn",
    "A, B": "matmul tensordot cdist",
    "A": "matrix_norm tril triu trace pdist ndimage.laplace fft2 ifft2 rfft2 irfft2",
    "A, A[0]": "matvec",
    "A[0], A": "vecmat",
    "A[0], B[0]": "outer kron meshgrid toeplitz",
    "A[0]": "diag diagflat vander circulant",
    "A, B[:3, :3]": "convolve2d ndimage.convolve ndimage.correlate",
    "[A, B, A[0]]": "multi_dot",
    "'ij,ij->i', A, B": "einsum",
    "P, P[::-1]": "cross",
    "S": "cholesky cho_factor det eigh eigvalsh expm inv pinv slogdet svdvals block_diag "
    "cond eig eigvals qr svd logm sqrtm",
    "S, S[0]": "lstsq solve solve_triangular",
    "(S, False), S[0]": "cho_solve",
    "S, 3": "matrix_power",
    "[x, y]": "array block column_stack concatenate dstack hstack stack vstack",
    "x, 3": "delete pad partition argpartition repeat roll tile",
    "x, 3, 0.5": "insert",
    "x, 0.3": "percentile quantile",
    "x, 0.3, 0.6": "clip",
    "x, w": "convolve correlate isin polynomial.polyval chebval legval fftconvolve oaconvolve",
    "w, x": "polyval",
    "x, t": "digitize",
    "t, x": "searchsorted",
    "x, t, t * t": "interp",
    "x, i": "take",
    "x, i, 0": "take_along_axis",
    "i, x, len(x)": "bincount",
    "i % 2, [x, y]": "choose",
    "x > y, x, y": "where",
    "[x > 0.6, x > y], [x, y]": "select",
    "x, [x > y], [np.sin, np.cos]": "piecewise",
    "x, np.float32": "astype",
    "x, 2 * len(x)": "resize",
    "x[0], y[0], len(x)": "geomspace linspace logspace",
    "1, x": "polygamma",
    "x + 1": "arccosh",
    "i": "invert",
    "i, i % 7": "bitwise_and bitwise_or bitwise_xor left_shift right_shift",
    "x, i % 7": "ldexp",
}
NOT_TIMED = re.compile(
    r"as\w*array|atleast_.*|broadcast_.*|.*_like|.*split|.*_from|flip.*|.*axes|(move|roll|apply_along_)axis"
    r"|.*transpose|put.*|.*nonzero(?<!count_nonzero)|diags.*|is\w+obj|real.*|r_|c_|arange|compress"
    r"|copyto|diagonal|empty|expand_dims|extract|eye|fill_diagonal|fromiter|full|identity|imag"
    r"|indices|isscalar|ndim|ones|ravel|reshape|result_type|rot90|shape|size|sliding_window_view"
    r"|squeeze|tri|unstack|zeros|lu_solve|multivariate_normal|.*fftfreq|.*shares?_memory"
    r"|make_interp_spline|splev|squareform|freqz_sos|sosfreqz"
)


def arrays(size):
    rng = np.random.default_rng(0)
    side = math.isqrt(size)
    root = rng.normal(size=(math.isqrt(size // 16) + 2,) * 2)
    shapes = {
        "x": size,
        "y": size,
        "w": 5,
        "A": (side, side),
        "B": (side, side),
        "P": (size // 3, 3),
    }
    return {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()} | {
        "i": rng.integers(size, size=size),
        "t": np.linspace(0, 1, 20),
        "S": root @ root.T / len(root) + np.eye(len(root)),
    }


def call_of(name):
    """Source text that calls the function, or None if it is not timed."""
    module, _, attribute = name.rpartition(".")
    real = getattr(importlib.import_module(module), attribute, None)
    if real is None or NOT_TIMED.fullmatch(attribute):
        return None
    if hasattr(real, "numargs"):
        method = "logpdf" if hasattr(real, "logpdf") else "logpmf"
        values = {"poisson": "i % 9, x", "binom": "i % 9, 9, x"}
        values |= {"bernoulli": "i % 2, x", "nbinom": "i % 9, 9, x"}
        return f"{name}.{method}({values.get(attribute, 'x' + ', y' * real.numargs)})"
    matches = [
        (len(ending), arguments)
        for arguments, endings in ARGUMENTS.items()
        for ending in endings.split()
        if name.endswith(f".{ending}")
    ]
    usual = ", ".join("xyxy"[: getattr(real, "nin", 1)])
    return f"{name}({max(matches)[1] if matches else usual})"


def times(call, given, backend, duration):
    """NumPy's time and ours, once both are seen to agree."""
    names = sorted(set(re.findall(r"(?<![\w.])\w\b", call)) & given.keys())
    scope = {"__name__": __name__, "np": np, "numpy": np, "scipy": importlib.import_module("scipy")}
    plain = eval(f"lambda {', '.join(names)}: {call}", scope)
    compiled, arguments = dv.jit(plain, backend=backend), [given[name] for name in names]
    results = [f(*arguments) for f in (compiled, plain)]
    got, expected = (r[0] if isinstance(r, tuple | list) else r for r in results)
    if not re.search(
        r"partition|cho_factor|\.(eig|eigvals|qr|svd|roots)\(", call
    ):  # These leave part of the result open.
        np.testing.assert_allclose(got, expected, 1e-6, 1e-9, err_msg=call)
    return [median_time(f, arguments, duration) for f in (plain, compiled)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only functions whose names contain one of these")
    parser.add_argument("--backend")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--seconds", type=float, default=0.1, help="spent on each timing")
    parser.add_argument("--worst", type=int, default=25, help="how many of the worst gaps to list")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    wanted = [n for n in IMPLEMENTATIONS.by_name if any(p in n for p in options.names or [""])]
    calls = list(filter(None, map(call_of, sorted(wanted))))
    for size in options.sizes:
        given, rows = arrays(SIZES[size]), []
        print(
            f"\n{size}: {SIZES[size]:,} entries\n{'NumPy, us':>12}{'Derivant, us':>14}{'ratio':>8}"
        )
        for call in calls:
            theirs, ours = times(call, given, options.backend, options.seconds)
            line = f"{1e6 * theirs:12.1f}{1e6 * ours:14.1f}{ours / theirs:8.2f}  {call}"
            rows.append((ours / theirs, line))
            print(line, flush=True)
        mean = math.exp(np.mean([math.log(ratio) for ratio, _ in rows]))
        print(f"\n{size}: the geometric mean of the ratios is {mean:.2f}. The worst:")
        print(*[line for _, line in sorted(rows, reverse=True)[: options.worst]], sep="\n")


if __name__ == "__main__":
    main()
