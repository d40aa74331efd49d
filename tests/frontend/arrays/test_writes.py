"""Assignment, views and in-place operators, against the same code on NumPy arrays."""

import numpy as np
import pytest

import derivant as dv
from derivant.computations.nodes import Scatter, walk

pytestmark = pytest.mark.usefixtures("default_backend")


def random_slice(rng, n):
    start, stop = (rng.choice([None, *range(-n, n + 1)]) for _ in range(2))
    return (
        slice(None)
        if rng.random() < 0.3
        else slice(start, stop, rng.choice([None, 1, 2, 3, -1, -2]))
    )


def random_key(rng, shape, is_basic):
    count, key = rng.choice([2, 5, 40]), []
    for n in shape:
        kind = rng.choice(["slice", "slice", "int"] + ([] if is_basic else ["array"])) if n else ""
        if kind == "int":
            key.append(int(rng.integers(-n, n)))
        else:
            key.append(rng.integers(-n, n, count) if kind == "array" else random_slice(rng, n))
    if not is_basic and rng.random() < 0.15:
        return rng.random(shape) < 0.5
    return (*key, ...) if is_basic else tuple(key)


def random_program(seed, x):
    """Makes views of views, writes through any of them, and returns them all."""
    rng = np.random.default_rng(seed)
    views = [[x.copy(), np.zeros_like(x), np.stack(list(2 * x))][seed % 3]]
    source = np.ravel(x) ** 2
    for _ in range(14):
        target = views[rng.integers(len(views))]
        action = rng.choice(["slice", "turn", "reshape", "set", "set", "set", "add", "read", "at"])
        key = random_key(rng, target.shape, action == "slice")
        shape = np.shape(target[key])
        values = np.resize(np.roll(source, rng.integers(50)), shape)
        if action == "slice":
            views += [target[key]] if shape else []
        elif action == "turn":
            views.append(target.T)
        elif action == "reshape":
            rows = rng.choice([n for n in (1, 2, 3, 4) if target.size % n == 0])
            flat = target.ravel() if rng.random() < 0.5 else target.reshape(target.size)
            views.append(flat.reshape(rows, target.size // rows))
        elif action == "set":
            target[key] = values if rng.random() < 0.8 else 0
        elif action == "add":
            target[key] += values
        elif action == "at":
            np.add.at(target, key, values)
        else:
            source = source + np.sum(np.sin(target[key])) / 100
    return np.concatenate([view.flatten() for view in views] + [source[:1]])


@pytest.mark.parametrize("seed", range(90))
def test_random_writes_through_views(seed, monkeypatch):
    if seed % 5 < 2:  # The way of large arrays, on small ones.
        monkeypatch.setattr("derivant.arrays.views._SMALL", 0)
    if seed % 7 == 0:
        monkeypatch.setattr("derivant.arrays.storage._LARGEST_TABULATED", 0)
    rng = np.random.default_rng(seed)
    x, direction = rng.normal(size=(2, *[(24,), (12, 10), (4, 6, 5), (120,)][seed % 4]))

    def f(x):
        return random_program(seed, x)

    value, slope = dv.jvp(f, (x,), (direction,))
    np.testing.assert_allclose(value, f(x), 1e-12, 1e-12)
    central = (f(x + 1e-6 * direction) - f(x - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(slope, central, 1e-5, 1e-5)


STATEMENTS = """
z[z > 0] = 0
z[m] = np.sqrt(x[m]) * 2; z[~m] -= x[~m] ** 2
z[m[:, 0]] = x[m[:, 0]] / np.linalg.norm(x[m[:, 0]], axis=1)[:, None]
z[:, m[0]] *= 3; z[m[:, 1], 2] = x[m[:, 1], 0]
z[m] = np.where(x[m] > 1, x[m], x[m].mean()) + x[m].size
k = np.where(m); z[k] = np.log(x[k]); z[np.flatnonzero(m[:, 0]), 1] *= 2
z[i] = x[::-1] ** 2
z[i, i] = x[0, :3] ** 2
z[i[0]] = 5; z[i[2], 1:] += x[1, 1:]
np.add.at(z, i, x**2); np.subtract.at(z, (i, 0), 1)
np.add.at(z, m, 1); np.add.at(z, (1, 1), x[0, 0])
np.multiply.at(z, [0, 2, 0], x); np.maximum.at(z, ([1, 1], [0, 0]), x[0, :2])
np.fill_diagonal(z, x[1, :2] ** 2); z.flat[1::5] = 7
np.put(z, [0, 5, -1], x[1, :2]); z.put(i, 4)
np.put_along_axis(z, np.argmax(x, 1, keepdims=True), 0, 1)
np.putmask(z, m, x[0] ** 2); np.copyto(z[0], x[1], where=m[2])
np.multiply(x, x, out=z); np.sum(x, 0, out=z[1]); np.clip(z, 0, 1, out=z)
np.divide(1, x, z, where=m); np.negative(z, z); np.invert(m, out=m); z += m
z[1:] = z[:-1]; z[:, ::-1] += z
z[0], z[1] = z[1], z[0]
z[0, 0], z[1, 1] = z[1, 1], z[0, 0]
a = z[0, 0]; a += 1; z[1] = a
row = z[1]; z *= 2; z[0] = row; row.fill(3)
for row in z: row /= row.sum()
top, rest = np.split(z, [1]); top **= 2; rest.sort()
z @= np.outer(x[0], x[1])
copy = z[[0, 1]]; copy += 1; copy = z.T.ravel(); copy += 1; copy = z[:, 0].flatten(); copy += 1
f = np.zeros((3, 4), order="F"); f.reshape(-1, order="F")[:5] = 1; f.ravel()[:] = 2; z += f
k = np.zeros(4, int); k[:] = 3 * x[0]; z += k
view = np.asarray(z); view[0] = 1; copy = np.array(z); copy[1] = 1
z[...] = [1, x[0, 0], 2, x[1, 1]]; z[0] = x[None, None, 2]
k = np.arange(4); np.place(k, k > 1, [7]); z += np.unique(k).sum() + k
"""


@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_statements(statements):
    scope = {"np": np, "__name__": __name__}
    exec(f"def f(x, i):\n z = x.copy(); m = x > 0.2\n {statements}\n return z", scope)
    f, i = scope["f"], np.array([2, -1, 0])
    x, direction = np.random.default_rng(3).normal(size=(2, 3, 4))
    np.testing.assert_allclose(dv.jit(f)(x, i), f(x, i), 1e-13)
    central = (f(x + 1e-6 * direction, i) - f(x - 1e-6 * direction, i)) / 2e-6
    np.testing.assert_allclose(np.tensordot(dv.jacobian(f)(x, i), direction), central, 1e-6, 1e-6)


def test_the_last_write_wins():
    def f(v, i):
        z = np.zeros(3)
        z[i] = v
        return np.sum(z)

    repeated = np.zeros(40, int)
    for g in (dv.grad(f)(np.ones(40), repeated), dv.grad(lambda v: f(v, repeated))(np.ones(40))):
        np.testing.assert_array_equal(g, np.arange(40) == 39)
    np.testing.assert_array_equal(dv.grad(lambda v: f(v, [0, 0]))([3.0, 4.0]), [0, 1])


def test_an_overwritten_nan_leaves_no_trace():
    def f(x):
        z = np.sqrt(x)
        z[0] = 0
        return np.sum(z)

    value, gradient = dv.value_and_grad(f)([-3.0, 4.0])
    assert value == 2 and gradient.tolist() == [0, 0.25]


@pytest.mark.parametrize("through", [lambda z: z, lambda z: z.reshape(-1).reshape(z.shape)[::-1]])
def test_a_loop_over_elements_or_rows_forms_the_array_once(through):
    x = dv.variable("x", (6,))
    for step in (lambda z, k: z[k, 0] * x[0], lambda z, k: z[k] * x):
        base = np.zeros_like(x, shape=(100, 6))
        z = through(base)
        z[0] = x
        for k in range(99):
            z[k + 1] = step(z, k)
        whole = [node for node in walk([base.node]) if node.size == base.size]
        assert sum(not isinstance(node, Scatter) for node in whole) == 1


def test_a_component_of_a_stack_is_the_component_itself():
    x, y = dv.variable("x", (7, 2)), dv.variable("y", (7, 2))
    assert np.stack([x, y], -1)[..., 1].node is y.node
    assert np.concatenate([x, y])[7:].node is y.node


def test_what_shows_around_a_written_box_is_boxes():
    z = dv.variable("u", (300, 400)).copy()
    z[1:-1, 1:-1] = 0
    z[::3, 5] = 1
    scatters = [node for node in walk([z.node]) if isinstance(node, Scatter)]
    assert len(scatters) < 9 and all(i.is_affine for node in scatters for i in node.index)


def test_a_grid_inside_a_vector_needs_no_tables():
    y, n = dv.variable("y", 2 * 100**2), 100
    out = np.empty_like(y)
    u, du = y[: n * n].reshape(n, n), out[: n * n].reshape(n, n)
    du[1:-1, 1:-1] = u[2:, 1:-1] * u[1:-1, :-2]
    du[0], du[:, 0], du[:, -1], du[50, 50] = u[0], du[:, 1], 1, 0
    nodes = walk([dv.simplify(out.delta(y)).node])
    assert all(i.is_affine for node in nodes for i in getattr(node, "index", ()))


@pytest.mark.parametrize("start", [np.zeros_like, np.array, np.sum, lambda x: np.full((), x)])
def test_adding_in_place_changes_an_array_without_axes_but_not_a_number(start):
    def f(x):
        total = start(x[0])
        alias = total
        total += x[1]
        return alias, total

    x = np.array([2.0, 3.0])
    assert dv.jit(f, backend="numpy")(x) == f(x)
