"""A fuzzer: every firing of a rule keeps its value, and so does the optimizer as a whole."""

import numpy as np
import pytest
from random_programs import TRACED, Builder

import derivant as dv
from derivant.computations.evaluate import Evaluator
from derivant.computations.nodes import Node, Variable, walk
from derivant.expressions import functions as fn
from derivant.expressions.algebra import ALGEBRA
from derivant.expressions.rules import recording
from derivant.optimize import optimize, simplify, stabilise
from derivant.optimize.rewrites.folding import CONSTANTS
from derivant.optimize.rewrites.stability import STABILITY
from derivant.optimize.rewrites.structure import STRUCTURE
from derivant.tensor import Tensor, as_tensor

# In these, u and v are vectors, A and B matrices, C a captured matrix and p a permutation.
VECTORS = [
    "A @ u", "u @ A", "np.diag(A)", "np.diag(A @ B)", "np.sum(A, 0)", "A[p, p[::-1]]", "A[:, 1]",
    "u * v", "u - v", "u[p]", "np.roll(u, 1)", "np.sin(u)", "np.concatenate([u, v])[n:]",
    "np.einsum('ij,jk,k', A, B, u)", "np.einsum('ij,ij,j->i', A, B, u)",
    "np.bincount(p // 2, u, n)",
    "np.log(1 + np.exp(u))", "np.log1p(np.exp(u))", "np.log(np.exp(u) + np.exp(v))",
    "3 / (1 + np.exp(-u))", "np.exp(u) / (np.exp(u) + np.exp(v))", "(1 + np.exp(u))**-1",
    "1 - 1 / (1 + np.exp(u))", "np.log(1 / (1 + np.exp(-u)))", "np.exp(u) / np.sum(np.exp(u))",
    "np.log(np.exp(u) / np.sum(np.exp(u)))", "u - np.log(np.sum(np.exp(u)))",
    "np.log(np.sum(np.exp(A), 1))",
    "np.log(np.sum(np.exp(A - np.max(A, 0)), 0))", "np.log(np.sum(np.exp(A - u), 0))",
    "v * np.linalg.norm(u)**2", "np.linalg.norm(A, axis=1)**4", "np.hypot(u, v)**2", "np.abs(u)**2",
    "v * np.linalg.norm(u)**3", "(3 * np.linalg.norm(A, axis=0))**2", "(np.abs(u) / 3)**2",
    "2 * np.abs(u) * np.abs(u)", "np.log1p(np.exp(-np.abs(u)))", "v / (2 + 3 * np.exp(u))",
    "u / np.sqrt(1 + u @ u)", "(u + 0) * 1 - 0 + 0 * v", "u**1 / 1 + v**0", "3 * (u / 2) / -4",
    "np.cos(-u) * -v", "np.negative(-u) - -v", "u + -v", "recast(u)",
    "np.where(u > v, u, u)", "np.where(np.where(u > 0.1, True, False) & True, u, v)",
    "np.where((u > 0.1) | ((u > 0.1) & (v > 0.1)), u, v)",
    "np.where((u > 0.1) | True, u, v)", "np.where(p > 1, u, 0)", "np.cos(np.sum(C, 0)) * u",
]  # fmt: skip
MATRICES = [
    "np.eye(n)", "3 * np.eye(n, k=1)", "np.eye(n)[p]", "np.diag(u)", "np.diag(u[1:], -1)", "C",
    "C @ A", "A @ C", "C * A", "A @ B", "A @ B", "A.T @ A", "A.T @ np.diag(u) @ A", "A + B",
    "A - B", "A * B", "-A.T", "A / (2 + np.sin(B))", "A * u", "np.outer(u, v)",
    "np.diag(u) - np.outer(u, u)",
    "A[p]", "A[::-1, p // 2]", "np.roll(A, 1, 1)", "np.tril(A)", "np.pad(A[1:, :-1], (0, 1))",
    "np.kron(np.eye(2), A[::2, ::2])", "np.kron(A[:2, :2], np.eye(n // 2))",
    "np.where(u > 0.1, A, 0)", "np.exp(A) / np.sum(np.exp(A), 1, keepdims=True)",
    "np.exp(A) / np.sum(np.exp(A), 1)",
    *["dv.jacobian(lambda u: {})(u)"] * 6, *["dv.hessian(lambda u: v @ np.sin({}))(u)"] * 2,
]  # fmt: skip


def recast(u):
    return Tensor(u.node.apply(fn.cast, u.node, dtype=u.dtype))


def captured_matrix(random, n):
    block, noise = random.uniform(-1, 1, (2, 2)), random.uniform(-1, 1, (n, n))
    return [
        np.eye(n), np.diag(noise[0]), np.eye(n)[random.permutation(n)], np.triu(np.tril(noise, 1)),
        np.kron(np.eye(n // 2), block), np.kron(block, np.eye(n // 2)), noise * (noise > 0.8),
    ][random.integers(7)]  # fmt: skip


def matrix_program(seed):
    """A chain of random formulas on symbols, and a derivative of it."""
    random = np.random.default_rng(seed)
    n = int(random.choice([4, 6, 10, 12]))
    shapes = {"u": (n,), "v": (n,), "A": (n, n), "B": (n, n)}
    symbols = {name: dv.variable(name, shape) for name, shape in shapes.items()}
    scope = {"np": np, "dv": dv, "recast": recast, "n": n, "p": random.permutation(n), **symbols}
    lines = [f"A = {random.choice(MATRICES[:6])}", f"B, A = A, {random.choice(MATRICES[:7])}"]
    lines = lines[: random.integers(3)]
    for _ in range(random.integers(1, 5)):
        lines += [f"B, A = A, {random.choice(MATRICES).format(random.choice(VECTORS))}"]
        lines += [f"v, u = u, np.sin({random.choice(VECTORS)})"] * random.integers(2)
    for line in lines:
        exec(line, scope := scope | {"C": captured_matrix(random, n)})
        scope |= {name: as_tensor(scope[name]) for name in shapes}
    results = [scope["u"], symbols["u"] @ scope["A"], scope["A"]]
    return [*results, np.sum(np.sin(results[1])).delta(symbols["u"])]


def running_total_program(row):
    A, u = dv.variable("A", (3, 12, 2)), dv.variable("u", (3, 2))
    one_row = np.pad(u[:, None], [(0, 0), (row, 11 - row), (0, 0)])
    return [np.cumsum(one_row, 1), np.sum(np.cumsum(A, 1)[:, row] ** 3).delta(A).delta(A)]


def indexing_program(seed):
    builder = Builder(seed)
    scope, x = TRACED | builder.constants, dv.variable("x", builder.x.shape)
    exec(builder.source, scope)
    y = scope["f"](x, builder.k)
    return [y, y.delta(x), np.sum(np.sin(y)).delta(x).delta(x)]


def assert_same_values(before, after, message):
    """Every variable takes a random value, the same for both."""
    random, nodes = np.random.default_rng(0), [*before, *after]
    variables = [node for node in walk(nodes) if isinstance(node, Variable)]
    given = {x: random.uniform(-1, 1, x.shape).astype(x.dtype) for x in variables}
    values = Evaluator(nodes)(given)
    for old, new in zip(values, values[len(before) :]):
        assert old.dtype == new.dtype, message
        margin = 1e-9 * (1 + np.abs(np.nan_to_num(old * 1.0)).max(initial=0))
        np.testing.assert_allclose(np.broadcast_to(new, old.shape), old, 0, margin, True, message)


def fuzz(program, seed):
    """Check one program, and return the names of the rules that fired."""
    with recording() as firings:
        nodes = [result.node for result in program(seed)]
        simple, stable, final = simplify(nodes), stabilise(nodes), optimize(nodes)
    for rule, before, after in dict.fromkeys(firings):
        if isinstance(before, Node):
            assert_same_values([before], [after], f"{rule.name}, seed {seed}")
    assert simplify(simple) == simple and stabilise(stable) == stable, seed
    assert_same_values(nodes * 3, [*simple, *stable, *final], f"seed {seed}")
    return {firing.rule.name for firing in firings}


def test_every_rule_fires_and_keeps_values():
    fired = set().union(*[fuzz(matrix_program, seed) for seed in range(200)])
    fired |= set().union(*[fuzz(running_total_program, row) for row in (0, 4, 11)])
    rule_sets = (ALGEBRA, CONSTANTS, STABILITY, STRUCTURE)
    assert fired == {r.name for s in rule_sets for rules in s.by_kind.values() for r in rules}


@pytest.mark.parametrize("seed", range(4, 16))
def test_rules_keep_values_through_indexing(seed):
    fuzz(indexing_program, seed)
