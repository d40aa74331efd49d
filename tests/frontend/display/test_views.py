import json
import re
import threading
from html.parser import HTMLParser

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import derivant as dv
from derivant.display.layering import place
from derivant.expressions import timing

HOSTILE = ["<script>", 'a"b', r"\end{x}_$", "&lt;"]


class Page(HTMLParser):
    """What a browser would make of a view."""

    def __init__(self, view):
        super().__init__()
        self.tags, self.text, self.markup = [], "", view._repr_html_()
        self.feed(self.markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def chain(x):
    return np.sin(x[1:]) * x[:-1]


def drawn_cells(view):
    runs = re.findall(r"M(\d+) (\d+)h(\d+)v1", Page(view).markup)
    return {(int(y), int(x) + k) for x, y, length in runs for k in range(int(length))}


def test_sparsity_of_a_tensor_a_result_and_an_array(default_backend):
    x = dv.variable("x", (6,))
    expected = np.eye(5, 6) + np.eye(5, 6, 1)
    at_zero = dv.jacobian(chain, sparse=True)(np.zeros(6))
    for matrix in (chain(x).delta(x), at_zero, expected):
        assert drawn_cells(dv.spy(matrix)) == set(zip(*expected.nonzero()))
    assert str(dv.spy(np.eye(2))) == "2 x 2, 2 entries (50%)\n|#  |\n|  #|"


def test_one_stray_entry_shows_among_a_million_rows():
    n = 10**6
    matrix = scipy.sparse.eye_array(n) + scipy.sparse.coo_array(([1.0], ([0], [n - 1])), (n, n))
    assert drawn_cells(dv.spy(matrix, bins=50)) == {(k, k) for k in range(50)} | {(0, 49)}


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (), (4,), (2, 3, 2, 3)])
def test_sparsity_of_any_shape(shape):
    view = dv.spy(np.ones(shape))
    assert view.pattern.nnz == len(drawn_cells(view)) == np.prod(shape)
    assert "entr" in str(view)


def test_the_graph_loses_what_the_optimizer_removes():
    X = dv.variable("X", (40, 40))
    view = dv.graph(np.sin(np.eye(40) @ X))
    before, after = view.to_networkx(optimized=False), view.to_networkx()
    assert nx.is_directed_acyclic_graph(before) and len(before) > 2
    assert [after.nodes[k]["label"] for k in nx.topological_sort(after)] == ["X", "sin"]
    assert "sin(%0)" in str(view)


def test_kernels_are_shown_with_their_nodes_source_and_lines(backend):
    gradient = dv.grad(lambda x: np.sum(chain(x)))
    program = gradient.program(np.ones(50))
    assert program is gradient.program(np.ones(50))
    explanation, view = program.explain(), dv.graph(program)
    page = Page(explanation)
    assert isinstance(explanation, str) and backend in explanation and backend in page.text
    assert bool(program.kernels) == (backend != "numpy")
    for position, kernel in enumerate(program.kernels):
        assert kernel.source.strip() in page.text and kernel.name in Page(view).text
        assert any(position in owners for _, owners in view.after.nodes(data="kernels"))
        assert "np.sin(x[1:]) * x[:-1]" in page.text


def test_boxes_never_overlap_and_edges_run_down():
    random = np.random.default_rng(0)
    sizes = {k: tuple(random.uniform(10, 80, 2)) for k in range(40)}
    edges = [(a, b) for a in sizes for b in sizes if a < b and random.random() < 0.08]
    boxes, _, (width, height) = place(sizes, edges)
    assert all(boxes[a].y + boxes[a].height < boxes[b].y for a, b in edges)
    for k, a in boxes.items():
        assert a.width / 2 - 1e-9 <= a.x <= width and 0 <= a.y <= height
        for b in [*boxes.values()][:k]:
            beside = abs(a.x - b.x) >= (a.width + b.width) / 2
            assert beside or a.y + a.height <= b.y or b.y + b.height <= a.y


def test_the_trace_gives_each_rule_its_law_and_both_sides():
    def f(x):
        return np.log1p(np.exp(np.sin(x) * 1)).sum()

    for _ in range(2):  # the second time, nothing may come from a cache
        trace = dv.rewrites(dv.grad(f), np.ones(3))
        assert ("drop_unit_factor", "x * 1 -> x, and x * -1 -> -x", "a * 1", "a") in trace
        assert any("log1p(exp(" in x.before and "logaddexp" in x.after for x in trace)
    assert all(x.law in str(trace) and x.law in Page(trace).text for x in trace)


def test_a_profile_is_a_tree_keyed_by_identity(backend):
    first, second, x = dv.jit(lambda x: x + 1), dv.jit(lambda x: x * 2), np.ones(5)
    with dv.profile() as profile, profile.section("work"):
        first(x), first(x), second(x), first(x)
    first(x)
    (work,) = profile.tree()
    assert [(entry.name, entry.count) for entry in work.children] == [
        ("<lambda>", 3),
        ("<lambda>", 1),
    ]
    assert "trace" in [stage.name for stage in work.children[0].children]
    assert work.seconds >= sum(entry.seconds for entry in work.children) > 0
    assert sorted(entry.count for entry in profile.kernels()) == [1, 3] * (backend != "numpy")
    assert not timing.collectors


def test_a_profile_names_the_transform(default_backend):
    with dv.profile() as profile:
        dv.jacobian(chain)(np.ones(3))
    assert [entry.name for entry in profile.tree()] == ["jacobian(chain)"]


def test_samples_threads_and_the_chrome_trace(default_backend, tmp_path):
    f = dv.jit(chain)
    with dv.profile() as profile:
        for loss in (4, 2, np.nan, 1):
            profile.sample("loss", loss)
        f(np.ones(3))
        worker = threading.Thread(target=f, args=[np.ones(3)])
        worker.start()
        worker.join()
    assert "loss: 4 samples, from 4 to 1" in str(profile)
    profile.chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(), parse_constant=pytest.fail)
    events = events["traceEvents"]
    assert [x["args"]["value"] for x in events if x["ph"] == "C"] == [4, 2, 1]
    calls = [x for x in events if x["name"] == "chain"]
    assert len({x["tid"] for x in calls}) == 2 and all(x["ts"] > 0 < x["dur"] for x in calls)


@pytest.mark.parametrize("name", HOSTILE)
def test_any_name_stays_text_in_every_view(name):
    x = dv.variable(name, (3, 3))

    def f(x):
        return x

    f.__name__ = name
    with dv.profile() as profile, profile.section(name):
        profile.sample(name, 1.0)
        dv.jit(f, backend="numpy")(1.0)
    for view in (dv.graph(np.sin(x)), dv.rewrites(np.eye(3) @ x), profile):
        page = Page(view)
        assert name in str(view) and name in page.text
        assert "script" not in dict(page.tags) and not re.search("(src|href)=", page.markup)
