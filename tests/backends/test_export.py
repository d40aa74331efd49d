"""Exports are built and run as their users would: by cc alone, or through plain pyopencl."""

import ctypes
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.special
from scipy.sparse import csr_array

import derivant as dv

STRICT = ["-std=c99", "-O2", "-pedantic-errors", "-Werror=implicit-function-declaration"]
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
pytestmark = pytest.mark.filterwarnings("ignore:Non-empty compiler output")
random = np.random.default_rng(0)


def run_c(folder, inputs, results):
    """Knows only the header's conventions. Returns the status and the patterns."""
    subprocess.run(
        ["cc", *STRICT, "-shared", "-fPIC", "f.c", "-o", "f.so", "-lm"], cwd=folder, check=True
    )
    library, header = ctypes.CDLL(str(folder / "f.so")), (folder / "f.h").read_text()
    workspace = np.full(int(re.search(r"define F_WORKSPACE_BYTES (\d+)", header)[1]), 255, np.uint8)
    arguments = [x.ctypes if x.shape else np.ctypeslib.as_ctypes(x) for x in inputs]
    status = library.f_evaluate(*arguments, *[y.ctypes for y in results], workspace.ctypes)
    declared = re.findall(r"extern const int32_t f_(\w+)\[(\d+)\]", header)
    return status, {x: [*(ctypes.c_int32 * int(n)).in_dll(library, f"f_{x}")] for x, n in declared}


def run_opencl(folder, inputs, results):
    import pyopencl as cl

    context = cl.Context([dv.devices()[0].handle])
    queue = cl.CommandQueue(context)
    plan = json.loads((folder / "f.json").read_text())
    program = cl.Program(context, (folder / "f.cl").read_text()).build(["-w"])
    kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
    buffers = [cl.Buffer(context, 0, max(x["bytes"], 1)) for x in plan["buffers"]]

    def having(role):
        return [(x, buffer) for x, buffer in zip(plan["buffers"], buffers) if x["role"] == role]

    def holds(buffer, offset):
        byte = np.empty(1, np.uint8)
        cl.enqueue_copy(queue, byte, buffers[buffer], src_offset=offset)
        return byte[0]

    def launch(steps):
        for step in steps:
            for _ in range(step.get("repeat", 0)):
                launch(step["steps"])
            while "while" in step and holds(**step["while"]):
                launch(step["steps"])
            if "kernel" in step:
                sizes = (step["global_size"],), (step["local_size"],)
                kernels[step["kernel"]](queue, *sizes, *[buffers[k] for k in step["buffers"]])

    given = [*inputs, np.fromfile(folder / "f.bin", np.uint8)]
    for (_, buffer), x in zip(having("input") + having("constants"), given, strict=True):
        if x.size:
            cl.enqueue_copy(queue, buffer, x)
    launch(plan["steps"])
    flags = [np.empty(x["bytes"], np.uint8) for x, _ in having("checks")]
    for (_, buffer), y in zip(having("result") + having("checks"), results + flags, strict=True):
        if y.size:
            cl.enqueue_copy(queue, y, buffer)
    sparse = [x for x in plan["buffers"] if "indptr" in x]
    patterns = {f"{x['name']}_{part}": x[part] for x in sparse for part in ("indices", "indptr")}
    return int(any(map(np.any, flags))), patterns


@pytest.fixture(
    params=[
        pytest.param("c", marks=needs_cc),
        pytest.param("opencl", marks=pytest.mark.skipif(not dv.devices(), reason="needs OpenCL")),
    ]
)
def check(request, tmp_path):
    """Export for `example`, run on `inputs`, and compare with `expected`."""

    def check(fn, example, inputs, expected, status=0):
        dv.export(fn, *example, name="f", directory=tmp_path, language=request.param)
        results = [np.ones_like(y.data if type(y) is csr_array else y, order="C") for y in expected]
        run = run_c if request.param == "c" else run_opencl
        returned, patterns = run(tmp_path, [*map(np.array, inputs)], results)
        assert returned == status
        for k, (found, y) in enumerate([] if status else zip(results, expected)):
            if type(y) is csr_array:
                assert patterns[f"result{k}_indptr"] == [*y.indptr]
                assert patterns[f"result{k}_indices"][: y.nnz] == [*y.indices]
                y = y.data
            tolerance = 1e-5 if found.dtype == np.float32 else 1e-11
            np.testing.assert_allclose(found, y, rtol=tolerance, atol=tolerance)

    return check


def test_sparse_results_come_with_their_patterns(check):
    def everything(t, x):
        J = dv.jacobian(lambda x: t * x[1:] * np.sin(x[:-1]), sparse=True)(x)
        return J, dv.hessian(np.sum, sparse=True)(x), x @ x

    x = random.uniform(1, 2, 40)
    J = np.eye(39, 40) * (x[1:] * np.cos(x[:-1]))[:, None] + np.eye(39, 40, 1) * np.sin(
        x[:-1, None]
    )
    check(everything, (0.0, np.zeros(40)), (3.0, x), [csr_array(3 * J), csr_array((40, 40)), x @ x])


def test_products_and_running_sums_need_no_library(check):
    def everything(A, w):
        H = dv.hessian(lambda w: np.sum(np.exp(A @ w)))(w)
        return H, A @ A[:70].T, np.cumsum(A, 0), dv.grad(lambda w: np.sum(np.cumsum(w) ** 2))(w)

    A, w = random.normal(size=(601, 50)), random.normal(size=50) / 20
    slope = 2 * np.cumsum(np.cumsum(w)[::-1])[::-1]
    expected = [A.T * np.exp(A @ w) @ A, A @ A[:70].T, np.cumsum(A, 0), slope]
    check(everything, (0 * A, 0 * w), (A, w), expected)


def test_constants_of_each_dtype_and_scalar_functions(check):
    table = np.array([0.1, -np.inf, np.nan, 5e-324, 1e300, -0.0, 7])
    mask, order = random.random(7) > 0.5, random.permutation(7)
    small, single = np.arange(7, dtype=np.int8)[order] - 3, random.random(7, np.float32)
    names = (
        "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh exp exp2 expm1 log log2"
    )
    functions = [getattr(np, name) for name in f"{names} log10 log1p sqrt cbrt rint".split()]
    functions += [scipy.special.erf, scipy.special.erfc, scipy.special.gamma, scipy.special.gammaln]

    def everything(x, z, k, flag):
        picked = np.where(mask ^ flag, x[order], np.hypot(x, 2) ** x % 0.3)
        return (
            x * table,
            picked,
            z * single,
            k // small,
            x > 0.5,
            np.stack([f(x) for f in functions]),
        )

    small[small == 0] = -128
    inputs = random.uniform(0.1, 0.9, 7), single[::-1].copy(), np.int32(-9), np.True_
    check(everything, inputs, inputs, everything(*inputs))


def test_a_loop(check):
    def integrate(x):
        return dv.fori_loop(0, 5, lambda _, x: np.sin(x) + np.roll(x, 1), x)

    x = y = random.normal(size=3000)
    for _ in range(5):
        y = np.sin(y) + np.roll(y, 1)
    check(integrate, [x], [x], [y])


def test_a_loop_that_stops_by_itself(check):
    def shrunk(x):
        return np.sum(dv.while_loop(lambda x: x[0] > 1, lambda x: x / 2, x))

    check(dv.grad(shrunk), [np.ones(2)], [np.array([2.0**40, 3])], [np.full(2, 2.0**-40)])


@pytest.mark.parametrize(("last", "status"), [(-5, 0), (5, 1), (-(10**12), 1)])
def test_an_index_out_of_range_is_a_return_code(check, last, status):
    x, example = np.arange(5.0), np.zeros(2, int)
    check(lambda x, i: x[i], (x, example), (x, np.array([3, last])), [x[[3, 0]]], status)


def test_an_argument_that_fixes_the_pattern_is_no_parameter(check):
    x, picks = np.array([1.0, 2, 3]), np.array([2, 0])
    jacobian = dv.jacobian(lambda i, x: x[i] ** 2, argnums=1, sparse=True)
    check(jacobian, (picks, 0 * x), [x], [csr_array([[0, 0, 6.0], [2, 0, 0]])])


@needs_cc
def test_a_program_builds_on_the_header(tmp_path):
    x = dv.variable("*/ secret", (3,))
    fn = dv.compile([x], dv.jacobian(lambda x: x[1:] * x[:-1], sparse=True)(x))
    paths = dv.export(fn, np.zeros(3), name="sin", directory=tmp_path / "new" / "folder")
    assert [path.name for path in paths] == ["sin.c", "sin.h"]
    assert not any("secret" in path.read_text() for path in paths)
    main = r"""
    #include <stdio.h>
    #include <stdlib.h>
    #include "sin.h"
    int main(void) {
      double x[SIN_X0_SIZE] = {2, 3, 5}, values[SIN_RESULT0_SIZE];
      int status = sin_evaluate(x, values, malloc(SIN_WORKSPACE_BYTES));
      for (int row = 0; row < SIN_RESULT0_DIM0; row++)
        for (int k = sin_result0_indptr[row]; k < sin_result0_indptr[row + 1]; k++)
          printf("%d,%d=%g ", row, (int)sin_result0_indices[k], values[k]);
      return status;
    }
    """
    folder = paths[0].parent
    (folder / "main.c").write_text(main)
    subprocess.run(["cc", *STRICT, "main.c", "sin.c", "-lm"], cwd=folder, check=True)
    assert subprocess.check_output(folder / "a.out") == b"0,0=3 0,1=2 1,1=5 1,2=3 "
    fast = subprocess.run(["cc", "-ffast-math", "-c", "sin.c"], cwd=folder, capture_output=True)
    assert fast.returncode and b"Fast math" in fast.stderr


@pytest.mark.parametrize("language", ["c", "opencl"])
@pytest.mark.parametrize("name", ["sort", "cholesky"])
def test_a_library_routine_is_refused_by_name_and_line(name, language, tmp_path):
    def f(A):
        return 2 * (np.sort if name == "sort" else np.linalg.cholesky)(A)

    with pytest.raises(dv.DerivantError, match=rf"`{name}`.*\n.*return 2"):
        dv.export(f, np.eye(20), name="f", directory=tmp_path, language=language)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["", "2f", "_f", "a b", "../f", "f\n", "é", None])
def test_the_name_must_be_an_identifier(name, tmp_path):
    with pytest.raises(dv.DerivantError, match="identifier"):
        dv.export(np.sin, 1.0, name=name, directory=tmp_path / "inner")


def test_an_unknown_language(tmp_path):
    with pytest.raises(dv.DerivantError, match="opencl"):
        dv.export(np.sin, 1.0, name="f", directory=tmp_path, language="cuda")
