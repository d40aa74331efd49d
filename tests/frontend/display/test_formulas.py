"""A printed formula is NumPy code, so the test of it is to run it."""

import re

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser
from printed_formulas import run

import derivant as dv

SHAPES = {"A": (5, 3), "B": (3, 4), "S": (3, 3), "x": (3,), "y": (5,), "c": (), "X": (2, 3, 4)}
VALUES = {
    name: np.random.default_rng(k).uniform(0.5, 1.5, shape)
    for k, (name, shape) in enumerate(SHAPES.items())
}
VARIABLES = {name: dv.variable(name, shape) for name, shape in SHAPES.items()}
A, x, y = (VARIABLES[name] for name in "Axy")


def numerical_jacobian(f, point, step=1e-5):
    units = np.eye(point.size).reshape(-1, *point.shape) * step
    columns = [(f(point + unit) - f(point - unit)) / (2 * step) for unit in units]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + point.shape)


FORMULAS = [
    "np.sum(np.logaddexp(0, A @ x))",
    "np.sum((A @ x - y) ** 2) / 2 + c * x @ x",
    "x @ S @ x",
    "(x @ x) * x - (S @ x) * x / c",
    "np.exp(x) / np.sum(np.exp(x))",
    "np.tanh(A @ (x[:, None] * B)).T @ y",
    "np.outer(y, x) + A * x - np.sin(A + y[:, None])",
    "np.trace(S @ np.diag(x) @ S.T) * np.diag(S * x)",
    "x[1:] * x[:-1] - x[::-1][1:] ** c",
    "np.roll(x, 1) * x - np.roll(x, -1)",
    "np.concatenate([x**2, y * x[0], [c]])",
    "np.einsum('ijk,j,lk->il', X, np.cos(x), B)",
    "np.sum(np.sqrt(1 + (x[:, None] - x[None, :]) ** 2), axis=0)",
    "np.max(A * x, axis=1) - np.min(x)",
    "np.where(x > 1, np.sqrt(x), -(x - c)) * np.maximum(x, 1)",
    "x[[2, 0, 0, 1, 2]] * y",
    "(A * x).reshape(3, 5) @ y",
    "np.stack([x[0] * x[1], -x[2], c - (x[0] - x[1])])",
    "1 / (x * c) / (x / S[0]) - 2.5e-9 * (-x) ** 2",
    "np.sum(X * x[:, None], axis=(0, 2)) * np.arange(3)",
    "(A @ x)[None, :] * x[:1, None]",
    "np.kron(np.eye(2), S * x)",
    "np.linalg.solve(S + 3 * np.eye(3), x * x)",
    "np.linalg.norm(A @ x) / np.var(y * x[0])",
    "np.broadcast_to(x * c, (2, 3))",
]


@pytest.mark.parametrize("source", FORMULAS)
def test_text_computes_the_value_and_the_derivatives(source):
    def plain(point):
        return eval(source, {"np": np} | VALUES | {"x": point})

    tensor = eval(source, {"np": np} | VARIABLES)
    for _ in range(3):
        expected, printed = plain(VALUES["x"]), run(str(tensor), VALUES)
        assert np.shape(printed) == np.shape(expected), str(tensor)
        np.testing.assert_allclose(printed, expected, 1e-3, 1e-3, err_msg=str(tensor))
        typeset = tensor._repr_latex_()
        assert typeset.count("{") == typeset.count("}")
        assert typeset.count(r"\left") == typeset.count(r"\right")
        tensor, plain = tensor.delta(x), lambda point, f=plain: numerical_jacobian(f, point)


def test_a_regression_reads_as_in_a_textbook():
    H = np.sum(np.logaddexp(0, A @ x)).delta(x).delta(x)
    assert str(H) == "A.T @ diag(w) @ A\nwhere\n  u = A @ x\n  w = expit(u) * expit(-u)"
    assert r"{A}^{\top}\operatorname{diag}\left(w\right)A" in H._repr_latex_().replace(" ", "")
    assert str(np.sum((A @ x - y) ** 2).delta(x)) == "2 * A.T @ (A @ x - y)"
    assert str((3 * x).delta(x)) == "3 * eye(3)"


def test_intermediates_avoid_the_names_of_variables():
    w, u = dv.variable("w", (5, 3)), dv.variable("u", (3,))
    formula = str(np.sum(np.logaddexp(0, w @ u)).delta(u).delta(u))
    assert not re.search(r"^ *[wu] =", formula, re.MULTILINE)


def test_two_variables_of_one_name_are_told_apart():
    assert str(dv.variable("a", (3,)) + dv.variable("a", ())) == "a + a'"


def test_a_huge_graph_is_summarised():
    value = x
    for _ in range(3000):
        value = np.sin(value)
    assert str(value) == "float64[3] from x\n3,000 operations: 3,000 sin"
    assert len(value._repr_latex_()) < 400


def test_sharing_does_not_blow_the_text_up():
    value = x
    for _ in range(30):
        value = np.sin(value) + np.cos(value)
    assert len(str(value)) < 1500


@pytest.mark.parametrize("name", ["<script>", 'a"b', r"\end{x}_$", "#0 %&^~", "#n"])
def test_any_name_stays_text(name):
    value = np.sin(dv.variable(name, (3,)))
    assert str(value) == f"sin({name})"
    typeset = value._repr_latex_()
    assert "<script" not in typeset and r"\end{x}" not in typeset
    assert not re.search(r"(?<!\\)[$%&#_^~]", typeset[1:-1])


def test_latex_is_accepted_by_another_typesetter():
    alpha, odd = dv.variable("alpha_1"), dv.variable(r"\end{x}_$")
    typeset = (np.sqrt(alpha) / odd**2)._repr_latex_()
    assert r"{\alpha}_{1}" in typeset
    MathTextParser("path").parse(typeset.replace(r"\displaystyle", ""))
