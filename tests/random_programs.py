"""Seeded random NumPy programs, checked against complex-step derivatives of the plain code.

python tests/random_programs.py FIRST LAST [--large] [--backend NAME] [--apart] [--show]

DERIVANT_SCHEDULE=gpu gives an OpenCL device the kernels of a GPU.
"""

import argparse
import math
import subprocess
import sys
import textwrap
import traceback
from typing import ClassVar

import numpy as np
import scipy.sparse

import derivant as dv

SIZES = [1, 2, 3, 4, 5, 6, 7, 12, 17, 24, 36, 67, 130, 259]

UNARY = [
    "np.sin({0})", "np.cos({0})", "np.tanh({0})", "np.arctan({0})", "-{0}", "{0}**2", "{0}**3 / 4",
    "np.exp(np.sin({0}))", "np.sqrt(1 + {0}**2)", "np.log(2 + np.cos({0}))", "1 / (2 + {0}**2)",
    "(1.5 + np.sin({0}))**1.7", "0.5 * {0} + 1", "np.log(1 + np.exp(np.tanh({0})))",
    "1 / (1 + np.exp(-np.arctan({0})))", "where({0}.real > 0.37, np.sqrt({0}), {0})",
    "where({0}.real < -0.21, 0.0, {0})", "maximum({0}, 0.13)",
]  # fmt: skip
BINARY = [
    "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {1}", "{0} / (2 + np.sin({1}))",
    "where({0}.real > 0.37, {0}, {1})", "maximum({0}, {1} + 0.01)",
    "(2 + np.cos({0}))**np.sin({1})",
]  # fmt: skip


class Builder:
    """Writes a function of x and of an index array k line by line, running each line as it goes."""

    max_elements, has_short_hessian = 1500, True

    def __init__(self, seed):
        self.seed, self.random = seed, np.random.default_rng(seed)
        self.x = self.random.uniform(-1.5, 1.5, self.pick(self.sizes()))
        self.k = self.random.integers(0, 1000, self.pick(SIZES[:11]))
        self.constants, self.lines, self.names = {}, [], ["x"]
        self.scope = {**TRACED, "x": self.x, "k": self.k}
        self.write()
        body = "\n".join([*self.lines, f"return {self.names[-1]}"])
        self.source = "def f(x, k):\n" + textwrap.indent(body, "    ")

    def sizes(self):
        return SIZES

    def forms(self):
        """Whether each Jacobian and Hessian is sparse. A sparse one makes k a constant."""
        return [False] if self.seed % 4 == 0 else [False, True]

    def write(self):
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_unary, self.step_binary, self.step_binary, self.step_slice] * 2
        for _ in range(self.random.integers(2, 13)):
            name = self.names[-1] if self.random.random() < 0.7 else self.pick(self.names)
            self.emit(self.pick(steps)(name, self.scope[name]))
        other = self.pick(self.names)
        self.emit(self.step_binary(self.names[-1], self.scope[self.names[-1]], other))

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = self.scope[name] = array
        return name

    def noise(self, *shape):
        return self.constant(self.random.uniform(-1, 1, shape))

    def emit(self, text):
        name = f"v{len(self.names)}"
        line = text.replace("@@", name) if "@@" in text else f"{name} = {text}"
        with np.errstate(all="ignore"):
            exec(line, self.scope)
        value = self.scope[name]
        is_tame = 0 < value.size <= self.max_elements and np.abs(value).max() < 30
        if is_tame and 0 < value.ndim < 5:
            self.lines.append(line)
            self.names.append(name)

    def axis(self, a):
        axis = int(self.random.integers(a.ndim))
        return axis, a.shape[axis], ":, " * axis

    def shaped(self, shape, name=None):
        """Some earlier value, brought to a shape."""
        name = name or self.pick(self.names)
        size, wanted = self.scope[name].size, math.prod(shape)
        if self.scope[name].shape == shape:
            return name
        flat = f"{name}.ravel()"
        if size > wanted:
            start = self.random.integers(size - wanted + 1)
            flat += f"[{start}:{start + wanted}]"
        elif size < wanted:
            flat = self.pick(
                [
                    f"np.pad({flat}, (0, {wanted - size}))",
                    f"np.tile({flat}, {-(-wanted // size)})[:{wanted}]",
                ]
            )
        return f"{flat}.reshape({shape})"

    def span(self, n):
        start = int(self.random.integers(min(n, 3)))
        stop = max(n - int(self.random.integers(3)), start + 1)
        return self.pick(
            [f"{start}:{stop}"] * 3
            + [f"{start}:{stop}:2", f"{start}::3", "::-1", f"{stop - 1}::-2"]
        )

    def step_unary(self, v, a):
        return self.pick(UNARY).format(v)

    def step_binary(self, v, a, other=None):
        shape = a.shape
        if self.random.random() < 0.25:
            shape = tuple(self.pick([1, n]) for n in shape)
        is_constant = other is None and self.random.random() < 0.2
        operands = [v, self.noise(*shape) if is_constant else self.shaped(shape, other)]
        return self.pick(BINARY).format(*operands[:: self.pick([1, -1])])

    def step_slice(self, v, a):
        _, n, before = self.axis(a)
        return f"{v}[{before}{self.pick([self.span(n)] * 4 + [self.random.integers(-n, n)])}]"

    def step_stencil(self, v, a):
        axis, _, before = self.axis(a)
        return self.pick([
            f"{v}[{before}1:] * {v}[{before}:-1]",
            f"np.roll({v}, 1, {axis}) - 2 * {v} + np.roll({v}, -1, {axis})",
            f"np.diff({v}, axis={axis})",
        ])  # fmt: skip

    def step_roll(self, v, a):
        return f"np.roll({v}, {self.random.integers(-4, 5)}, {self.pick([self.axis(a)[0], None])})"

    def step_pad(self, v, a):
        widths = self.random.integers(0, 3, (a.ndim, 2)).tolist()
        mode = self.pick(["constant", "constant", "edge", "wrap", "reflect"])
        return f"np.pad({v}, {widths}, {mode!r})"

    def step_index(self, v, a):
        axis, n, before = self.axis(a)
        shape = self.pick([(n,), (self.pick(SIZES),), (self.pick(SIZES[:8]), 2)])
        return self.pick([
            f"{v}[{before}{self.constant(self.random.integers(-n, n, shape))}]",
            f"{v}[{before}{self.constant(self.random.permutation(n))}]",
            f"{v}[{before}{self.constant(self.random.random(n) < 0.6)}]",
            f"np.take({v}, k % {n}, {axis})",
        ])  # fmt: skip

    def step_reshape(self, v, a):
        rows = self.pick([d for d in range(1, a.size + 1) if a.size % d == 0])
        return self.pick(
            [f"{v}.reshape({rows}, -1)"] * 3
            + [f"{v}.ravel()", f"{v}.reshape(-1, {rows}, order='F')"]
        )

    def step_transpose(self, v, a):
        return f"{v}.transpose({self.random.permutation(a.ndim).tolist()})"

    def step_join(self, v, a):
        join = self.pick(["stack", "concatenate"])
        parts = f"{v}, {self.shaped(a.shape)}" + self.pick(["", f", np.sin({v})"])
        return f"np.{join}([{parts}], {self.axis(a)[0]})"

    def step_repeat(self, v, a):
        return self.pick([f"np.repeat({v}, 2, {self.axis(a)[0]})", f"np.tile({v}, 2)"])

    def step_reduce(self, v, a):
        axis, n, before = self.axis(a)
        return self.pick([
            f"np.sum({v}, {axis}, keepdims={a.ndim == 1}) / {math.sqrt(n):.3f}",
            f"{v} - np.mean({v}, {axis}, keepdims=True)",
            f"{v} / np.sqrt(1 + np.sum({v} * {v}))",
            f"largest({v}, {axis})",
            f"np.cumsum({v}, {axis}) / {math.sqrt(n):.3f}",
            f"np.prod(1 + np.sin({v}[{before}:7]) / 3, {axis}, keepdims=True)",
        ])  # fmt: skip

    def step_product(self, v, a):
        n, columns = a.shape[-1], self.pick(SIZES[:9])
        holes = self.random.uniform(-1, 1, (n, columns)) * (self.random.random((n, columns)) < 0.3)
        right = self.pick([self.noise(n, columns), self.constant(holes), self.shaped((n, columns))])
        return self.pick([
            f"{v} @ {right} / {math.sqrt(n):.3f}",
            f"{v} @ {right} / {math.sqrt(n):.3f}",
            f"{v}[..., None] * {self.shaped((columns,))}",
            f"np.einsum('...i,...i->...', {v}, {self.shaped(a.shape)}) / {n}",
        ])  # fmt: skip

    def step_diagonal(self, v, a):
        if a.ndim == 1:
            return f"np.diag({v}, {self.pick([0, 1, -2])})"
        return self.pick([f"np.diagonal({v}, {self.pick([0, 1])})", f"np.tril({v})"])

    def step_bincount(self, v, a):
        bins = self.pick(SIZES)
        return (
            f"bincount({self.constant(self.random.integers(0, bins, a.size))}, {v}.ravel(), {bins})"
        )

    def step_assign(self, v, a):
        _, n, before = self.axis(a)
        places = self.constant(self.random.integers(0, n, self.random.integers(1, n + 1)))
        key = before + self.pick([self.span(n), self.span(n), places])
        shape = eval(f"{v}[{key}].shape", self.scope)
        return f"@@ = {v}.copy(); @@[{key}] {self.pick(['=', '+=', '*='])} {self.shaped(shape)}"


class LargeBuilder(Builder):
    """A program around one theme: a construct that the compiler treats apart only when large."""

    max_elements = 700_000
    # The range of the number of unknowns, and whether the Jacobian and Hessian stay sparse.
    THEMES: ClassVar = {
        "slices": (90, 400, True),
        "loop": (900, 1300, True),
        "band": (900, 3000, True),
        "table": (700, 2000, True),
        "threads": (90_000, 200_000, False),
        "tiles": (2500, 9000, False),
        "strips": (1000, 9000, False),
        "mesh": (36_000, 45_000, True),
    }

    @property
    def theme(self):
        return list(self.THEMES)[self.seed % len(self.THEMES)]

    def sizes(self):
        return range(self.THEMES[self.theme][0] + 1, self.THEMES[self.theme][1], 2)

    def forms(self):
        # Each theme's first seed has them, and then two seeds in three.
        has_matrices = self.THEMES[self.theme][2] and self.seed // len(self.THEMES) % 3 != 2
        return [True] if has_matrices else []

    def layers(self, start, step):
        count = self.between(3, 5)
        self.has_short_hessian = False
        return f"@@ = {start}\nfor _ in range({count}): @@ = np.sin({step})"

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def then(self, step):
        self.emit(step(self.names[-1], self.scope[self.names[-1]]))

    def write(self):
        for _ in range(self.between(0, 2)):
            self.then(self.pick([self.step_unary, self.step_roll, self.step_stencil]))
        self.then(
            lambda v, a: self.pick([v, f"np.sin({v})"]) if abs(a).max() < 2 else f"np.sin({v})"
        )
        self.then(getattr(self, f"theme_{self.theme}"))
        steps = [self.step_unary, self.step_binary, self.step_slice, self.step_pad, self.step_roll]
        if not self.forms():
            steps += [self.step_reduce, self.step_transpose, self.step_index, self.step_assign]
        for _ in range(self.between(0, 3)):
            self.then(self.pick(steps))

    def grid(self, v, a, rows):
        columns = a.size // rows
        return f"{v}[:{rows * columns}].reshape({rows}, {columns})", columns

    def theme_slices(self, v, a):
        taps = self.between(33, 44)
        step = self.pick([1, 1, 2]) if a.size > 4 * taps else 1
        length, c = a.size - step * taps - self.between(0, 3), self.noise(taps)
        window, each = f"{step} * j : {step} * j + {length}", f"for j in range({taps})"
        return self.pick([
            f"sum({v}[{window}] {each}) / {taps}",
            f"sum({c}[j] * {v}[{window}] {each}) / 6",
            f"sum(np.sin({c}[j] * {v}[{window}]) {each}) / 6",
            f"sum({c}[j] * np.roll({v}, j - 9) {each}) / 6",
            f"np.stack([{v}[{window}] {each}], 1) @ {c} / 6",
            f"@@ = 0 * {v}\n{each}: @@[{window}] += {c}[j] * {v}[:{length}] / 6",
        ])  # fmt: skip

    def theme_loop(self, v, a):
        count, reach = a.size - self.between(4, 9), self.between(1, 4)
        other = self.constant(self.random.integers(0, a.size, count))
        second = self.pick([f"{v}[i + {reach}]", f"{v}[{other}[i]]", f"{v}[-1 - i]"])
        first = self.pick(UNARY[:15]).format(f"{v}[i]")
        term = self.pick(BINARY[:5]).format(f"({first})", f"np.cos({second})")
        term, each = f"({term}) * {self.noise(count)}[i]", f"for i in range({count})"
        return self.pick([
            f"np.array([{term} {each}])",
            f"@@ = 0 * {v}\n{each}: @@[i + 1] = {term}",
            f"@@ = 0 * {v}\n{each}: @@[{other}[i]] += {term}",
            f"np.stack([sum({term} for i in range(j, j + 3)) for j in range(0, {count - 2}, 3)])",
        ])  # fmt: skip

    def theme_band(self, v, a):
        start, _ = self.grid(v, a, self.between(27, 41))
        around = self.pick([
            "np.roll(@@, 1, 0) + np.roll(@@, -1, 0) + np.roll(@@, 1, 1) + np.roll(@@, -1, 1)",
            "np.roll(@@, (1, 1), (0, 1)) - np.roll(@@, -2, 0) + @@ * np.roll(@@, 2, 1)",
        ])  # fmt: skip
        return self.layers(start, f"@@ + ({around}) / 4")

    def theme_table(self, v, a):
        near = (np.arange(a.size) + self.random.integers(-7, 8, (3, a.size))) % a.size
        p, q, r = map(self.constant, near)
        return self.layers(v, f"@@[{p}] + @@[{q}] * @@[{r}] / 2 - @@")

    def theme_threads(self, v, a):
        matrix, columns = self.grid(v, a, self.pick([3, 7, 129, 331, 4099, 20011]))
        bins = self.pick([5, 259, 70_001])
        labels = self.constant(self.random.integers(0, bins, a.size))
        return self.pick([
            f"np.tanh({v}) / np.sqrt(1 + np.mean({v}**2))",
            f"np.mean(np.sin({matrix}) * {self.noise(columns)}, {self.pick([0, 1])})",
            f"np.exp({matrix} - largest({matrix}, {self.pick([0, 1])}))",
            f"np.tanh(bincount({labels}, np.sin({v}), {bins}) / {math.sqrt(a.size / bins):.3f})",
            f"np.sin({matrix}).T * np.roll({matrix}, 1, 0).T",
        ])  # fmt: skip

    def theme_tiles(self, v, a):
        rows, width = self.between(17, 99), self.between(17, 131)
        A, depth = self.grid(v, a, rows)
        product = self.pick([
            f"{A} @ {self.noise(depth, width)}",
            f"{self.noise(width, rows)} @ np.sin({A})",
            f"{A}.T @ {A}",
            f"np.sin({A}) @ {A}[::-1].T",
            f"({A}.T * {self.noise(rows)}) @ {A}",
            f"np.einsum('ij,bjk->bik', {A}, {self.noise(3, depth, width)})",
            f"{A}[:, ::2] @ {self.noise(width, (depth + 1) // 2)}.T",
        ])  # fmt: skip
        return f"np.tanh({product} / 9)"

    def theme_strips(self, v, a):
        rows = self.between(17, 59)
        A, columns = self.grid(v, a, rows)
        product = self.pick([
            f"{self.noise(rows, columns)} @ {v}[:{columns}]",
            f"{v}[-{rows}:] @ {self.noise(rows, columns)}",
            f"{A} @ np.sin({v}[:{columns}]) + {self.noise(rows, rows)} @ {v}[:{rows}]",
        ])  # fmt: skip
        return f"np.tanh({product} / 9)"

    def theme_mesh(self, v, a):
        count, corners = a.size + self.between(1, 9000), self.between(2, 3)
        places = np.linspace(0, a.size - 60, count).astype(int)[:, None]
        cells = self.constant(places + self.random.integers(0, 60, (count, corners)))
        strain = f"np.sin({v}[{cells}[:, 0]] - {v}[{cells}[:, -1]] * {v}[{cells}[:, 1]])"
        return self.pick([
            strain,
            f"np.sum({v}[{cells}] * {self.noise(count, corners)}, 1)**2",
            f"bincount({cells}[:, 0], {strain}, {a.size})",
        ])  # fmt: skip


TRACED = {
    "np": np,
    "where": np.where,
    "maximum": np.maximum,
    "bincount": np.bincount,
    "largest": lambda a, axis: np.max(a, axis, keepdims=True),
}


def smooth_version(builder):
    """The program on complex numbers, with every branch fixed as it is taken at the point."""
    taken, position = [], [0]

    def decide(choice):
        position[0] += 1
        if len(taken) < position[0]:
            taken.append(choice)
        return taken[position[0] - 1]

    scope = builder.constants | {
        "np": np,
        "where": lambda c, a, b: np.where(decide(c), a, b),
        "maximum": lambda a, b: np.where(decide(np.real(a) > np.real(b)), a, b),
        "largest": lambda a, axis: np.take_along_axis(
            a, decide(a.real.argmax(axis, keepdims=True)), axis
        ),
        "bincount": lambda i, a, n: np.bincount(i, a.real, n) + 1j * np.bincount(i, a.imag, n),
    }
    exec(builder.source, scope)

    def f(x):
        position[0] = 0
        with np.errstate(all="ignore"):
            return scope["f"](x + 0j, builder.k).ravel()

    f(builder.x)
    return f


def check(seed, backend=None, large=False, quick=False):
    """Compile one program's value and derivatives in a single call, and check them all.

    A quick check leaves out the second derivatives.
    """
    builder = (LargeBuilder if large else Builder)(seed)
    forms = builder.forms()
    hessian_forms = [] if quick or not builder.has_short_hessian else forms
    x, random, scope = builder.x, builder.random, TRACED | builder.constants
    exec(builder.source, scope)
    f, smooth = scope["f"], smooth_version(builder)
    value = smooth(x).real
    w, v = random.uniform(-1, 1, value.size), random.uniform(-1, 1, x.size)

    def flat(x, k):
        return f(x, k).ravel()

    def loss(x, k, w):
        return np.sum(w * np.sin(flat(x, k)))

    def everything(x, k, w, v):
        return {
            "value": f(x, k),
            "jvp": dv.jvp(flat)(x, v, k)[1],
            "gradient": dv.grad(loss)(x, k, w),
            "hvp": None if quick else dv.hvp(loss)(x, v, k, w),
            "jacobians": tuple(dv.jacobian(flat, sparse=sparse)(x, k) for sparse in forms),
            "hessians": tuple(dv.hessian(loss, sparse=sparse)(x, k, w) for sparse in hessian_forms),
        }

    def slope(g, x, direction):
        return g(x + 1e-30j * direction).imag * 1e30

    def smooth_loss(x):
        return np.sum(w * np.sin(smooth(x)))

    def curvature(u, h=1e-5):
        a, b, c, d = (slope(smooth_loss, x + t * h * v, u) for t in (-2, -1, 1, 2))
        return (a - 8 * b + 8 * c - d) / (12 * h)

    def agree(what, found, expected, tolerance=1e-9):
        margin = tolerance * (1 + np.abs(expected).max())
        message = f"{what} of seed {seed}, with {x.size} unknowns:\n{builder.source}"
        np.testing.assert_allclose(found, expected, 0, margin, False, message)

    found = dv.jit(everything, backend)(x, builder.k, w, v)
    directions = random.uniform(-1, 1, (3, x.size))
    second = [] if quick else [curvature(u) for u in directions]
    agree("value", found["value"].ravel(), value)
    agree("jvp", found["jvp"], slope(smooth, x, v))
    agree(
        "gradient", directions @ found["gradient"], [slope(smooth_loss, x, u) for u in directions]
    )
    if not quick:
        agree("hvp", directions @ found["hvp"], second, 1e-6)
    for J, sparse in zip(found["jacobians"], forms):
        agree(
            f"J (sparse={sparse})", (J @ directions.T).T, [slope(smooth, x, u) for u in directions]
        )
    for H, sparse in zip(found["hessians"], forms):
        agree(f"H (sparse={sparse})", directions @ (H @ v), second, 1e-6)
        agree(f"symmetry (sparse={sparse})", H @ v, H.T @ v)
    for matrix in filter(scipy.sparse.issparse, found["jacobians"] + found["hessians"]):
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        assert (np.diff(rows * x.size + matrix.indices) > 0).all(), f"unsorted, seed {seed}"


def passes(seed, options):
    if options.apart:
        flags = ["--large"] * options.large + ["--show"] * options.show
        flags += ["--backend", options.backend] if options.backend else []
        return not subprocess.call([sys.executable, __file__, str(seed), str(seed + 1), *flags])
    if options.show:
        builder = (LargeBuilder if options.large else Builder)(seed)
        print(f"# seed {seed}\n{builder.source}", flush=True)
    try:
        check(seed, options.backend, options.large)
    except Exception:
        print(f"# seed {seed}\n{traceback.format_exc(-4)}", flush=True)
        return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Check the seeds from FIRST up to LAST.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--large", action="store_true", help="programs that reach tiles and so on")
    parser.add_argument("--backend")
    parser.add_argument(
        "--apart", action="store_true", help="a process for each, in case it crashes"
    )
    parser.add_argument("--show", action="store_true", help="print each program before it runs")
    options = parser.parse_args()
    failed = [seed for seed in range(options.first, options.last) if not passes(seed, options)]
    raise SystemExit(f"Failed seeds: {failed}" if failed else 0)
