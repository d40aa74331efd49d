"""Seeded random NumPy programs, checked against complex-step derivatives of the plain code.

python tests/random_programs.py FIRST LAST [--backend NAME] [--show]
"""

import argparse
import math
import traceback

import numpy as np

import derivant as dv

SIZES = [1, 2, 3, 4, 5, 6, 7, 12, 17, 24, 36, 67, 130, 259]
MAX_ELEMENTS = 1500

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

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.x = self.random.uniform(-1.5, 1.5, self.pick(SIZES))
        self.k = self.random.integers(0, 1000, self.pick(SIZES[:11]))
        self.constants, self.lines, self.names = {}, [], ["x"]
        self.scope = {**TRACED, "x": self.x, "k": self.k}
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        steps += [self.step_unary, self.step_binary, self.step_binary, self.step_slice] * 2
        for _ in range(self.random.integers(2, 13)):
            name = self.names[-1] if self.random.random() < 0.7 else self.pick(self.names)
            self.emit(self.pick(steps)(name, self.scope[name]))
        other = self.pick(self.names)
        self.emit(self.step_binary(self.names[-1], self.scope[self.names[-1]], other))
        body = [*self.lines, f"return {self.names[-1]}"]
        self.source = "\n    ".join(["def f(x, k):", *body])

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
        is_tame = 0 < value.size <= MAX_ELEMENTS and np.abs(value).max() < 30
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


def check(seed, backend=None):
    """Compile one program's value and derivatives in a single call, and check them all."""
    builder = Builder(seed)
    x, random, scope = builder.x, builder.random, TRACED | builder.constants
    exec(builder.source, scope)
    f, smooth = scope["f"], smooth_version(builder)
    value = smooth(x).real
    w, v = random.uniform(-1, 1, value.size), random.uniform(-1, 1, x.size)
    # Sparse results make k a constant, so some programs go without them.
    forms = [False] if seed % 4 == 0 else [False, True]

    def flat(x, k):
        return f(x, k).ravel()

    def loss(x, k, w):
        return np.sum(w * np.sin(flat(x, k)))

    def everything(x, k, w, v):
        return {
            "value": f(x, k),
            "jvp": dv.jvp(flat)(x, v, k)[1],
            "gradient": dv.grad(loss)(x, k, w),
            "hvp": dv.hvp(loss)(x, v, k, w),
            "jacobians": tuple(dv.jacobian(flat, sparse=sparse)(x, k) for sparse in forms),
            "hessians": tuple(dv.hessian(loss, sparse=sparse)(x, k, w) for sparse in forms),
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
    second = [curvature(u) for u in directions]
    agree("value", found["value"].ravel(), value)
    agree("jvp", found["jvp"], slope(smooth, x, v))
    agree(
        "gradient", directions @ found["gradient"], [slope(smooth_loss, x, u) for u in directions]
    )
    agree("hvp", directions @ found["hvp"], second, 1e-6)
    for J, H, sparse in zip(found["jacobians"], found["hessians"], forms):
        agree(
            f"J (sparse={sparse})", (J @ directions.T).T, [slope(smooth, x, u) for u in directions]
        )
        agree(f"H (sparse={sparse})", directions @ (H @ v), second, 1e-6)
        agree(f"symmetry (sparse={sparse})", H @ v, H.T @ v)
        for matrix in (J, H) if sparse else ():
            rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
            assert (np.diff(rows * x.size + matrix.indices) > 0).all(), f"unsorted, seed {seed}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Check the seeds from FIRST up to LAST.")
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--backend")
    parser.add_argument("--show", action="store_true", help="print each program before it runs")
    options, failed = parser.parse_args(), []
    for seed in range(options.first, options.last):
        if options.show:
            print(f"# seed {seed}\n{Builder(seed).source}", flush=True)
        try:
            check(seed, options.backend)
        except Exception:
            failed.append(seed)
            print(f"# seed {seed}\n{traceback.format_exc(-4)}", flush=True)
    raise SystemExit(f"Failed seeds: {failed}" if failed else 0)
