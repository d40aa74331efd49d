"""The graph before and after optimization, with the nodes of each kernel in a box."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import networkx as nx

from derivant import optimize
from derivant.backends import Program
from derivant.backends.runtime import KernelInfo
from derivant.computations.nodes import Constant, Node, Reduction, Variable, walk
from derivant.display.formulas import kind_of
from derivant.display.layering import Box, Point, place
from derivant.display.views import COLOURS, Markup, View, counted, element, nodes_of, note, picture
from derivant.transforms import jit

_MOST_DRAWN, _LONGEST_LABEL = 150, 24
_CHARACTER, _HEIGHT, _PADDING, _TITLE = 6.7, 20, 8, 14


def _label(node: Node) -> str:
    if isinstance(node, Variable):
        return node.name
    if node.number is not None:
        return f"{node.number:.7g}"
    if isinstance(node, Reduction):
        return f"reduce {node.combine.name}"
    return kind_of(node)


def _networkx(roots: Sequence[Node], kernels: Sequence[KernelInfo]) -> nx.DiGraph:
    numbers = {node: k for k, node in enumerate(walk(roots))}
    graph, outputs = nx.DiGraph(), set(roots)
    for node, k in numbers.items():
        graph.add_node(
            k,
            label=_label(node),
            kind=type(node).__name__.lower(),
            shape=node.shape,
            dtype=str(node.dtype),
            line=str(node.line or ""),
            is_output=node in outputs,
            kernels=(),
        )
        graph.add_edges_from((numbers[operand], k) for operand in node.operands)
    for position, kernel in enumerate(kernels):
        for node in filter(numbers.__contains__, kernel.nodes):
            if not isinstance(node, Variable | Constant):
                graph.nodes[numbers[node]]["kernels"] += (position,)
    return graph


def _caption(facts: dict) -> tuple[str, str]:
    label = facts["label"]
    label = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."
    return label, f" {'x'.join(map(str, facts['shape']))}" if facts["shape"] else ""


def _node(facts: dict, box: Box, colour: str) -> Markup:
    label, shape = _caption(facts)
    is_input = facts["kind"] == "variable"
    frame = element(
        "rect",
        x=round(box.x - box.width / 2),
        y=round(box.y),
        width=round(box.width),
        height=_HEIGHT,
        rx=10 if is_input else 3,
        fill=colour,
        fill_opacity=0 if is_input else 0.16,
        stroke="currentColor" if is_input or facts["is_output"] else colour,
        stroke_width=2 if facts["is_output"] else 1,
    )
    words = element(
        "text",
        label,
        element("tspan", shape, opacity=0.6),
        x=round(box.x),
        y=round(box.y + 14),
        text_anchor="middle",
    )
    tip = element(
        "title", f"{facts['label']}: {facts['dtype']}{list(facts['shape'])}\n{facts['line']}"
    )
    return element("g", tip, frame, words)


def _edge(start: Box, route: Sequence[Point], end: Box) -> Markup:
    points = [(start.x, start.y + start.height), *route, (end.x, end.y)]
    curves = [
        f"C{x:.0f} {(y + v) / 2:.0f} {u:.0f} {(y + v) / 2:.0f} {u:.0f} {v:.0f}"
        for (x, y), (u, v) in pairwise(points)
    ]
    path = f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(curves)}"
    return element("path", d=path, fill="none", stroke="#888", stroke_opacity=0.8)


def _drawn(graph: nx.DiGraph, kernel_names: Sequence[str]) -> Markup:
    # A scalar constant is left out, and a node that kernels recompute is drawn in the first.
    shown = graph.subgraph(
        k
        for k, facts in graph.nodes.items()
        if facts["kind"] != "constant" or facts["shape"] or facts["is_output"]
    )
    owners = {k: ("kernel", x[0]) if x else ("node", k) for k, x in shown.nodes(data="kernels")}
    between = nx.DiGraph((owners[a], owners[b]) for a, b in shown.edges if owners[a] != owners[b])
    if not nx.is_directed_acyclic_graph(between):
        owners = {k: ("node", k) for k in shown}
    groups: dict[tuple, dict[int, Point]] = {}
    for k, owner in owners.items():
        width = _CHARACTER * len("".join(_caption(shown.nodes[k]))) + 14
        groups.setdefault(owner, {})[k] = width, _HEIGHT
    insides = {owner: place(sizes, shown.subgraph(sizes).edges) for owner, sizes in groups.items()}
    margins = {owner: _PADDING * (owner[0] == "kernel") for owner in groups}
    sizes = {
        owner: (width + 2 * margins[owner], height + (2 * _PADDING + _TITLE) * bool(margins[owner]))
        for owner, (_, _, (width, height)) in insides.items()
    }
    links = [(owners[a], owners[b]) for a, b in shown.edges if owners[a] != owners[b]]
    frames, detours, (width, height) = place(sizes, links)
    behind, boxes, routes = [], {}, {}
    for owner, (inner, inner_routes, _) in insides.items():
        frame = frames[owner]
        left, top = frame.x - frame.width / 2, frame.y
        if margins[owner]:
            colour = COLOURS[owner[1] % len(COLOURS)]
            outline = {"x": left, "y": top, "width": frame.width, "height": frame.height, "rx": 6}
            behind += [
                element("rect", **outline, fill=colour, fill_opacity=0.07, stroke=colour),
                element("text", kernel_names[owner[1]], x=left + 6, y=top + 13, fill=colour),
            ]
            left, top = left + _PADDING, top + _PADDING + _TITLE
        boxes |= {k: box._replace(x=box.x + left, y=box.y + top) for k, box in inner.items()}
        routes |= {e: [(x + left, y + top) for x, y in route] for e, route in inner_routes.items()}
    edges = [
        _edge(boxes[a], routes.get((a, b), detours.get((owners[a], owners[b]), [])), boxes[b])
        for a, b in shown.edges
    ]
    nodes = [
        _node(
            facts,
            boxes[k],
            COLOURS[facts["kernels"][0] % len(COLOURS)] if facts["kernels"] else "#888",
        )
        for k, facts in shown.nodes.items()
    ]
    whole = element("g", *behind, *edges, *nodes, transform="translate(2 2)")
    return picture(width + 4, height + 4, counted(len(graph), "node"), whole)


class Graphs(View):
    """`before` and `after` are networkx graphs, with an edge from each operand to its reader."""

    def __init__(
        self, before: Sequence[Node], after: Sequence[Node], kernels: Sequence[KernelInfo] = ()
    ) -> None:
        self.before, self.after = _networkx(before, ()), _networkx(after, kernels)
        self.kernel_names = [kernel.name for kernel in kernels]

    def to_networkx(self, optimized: bool = True) -> nx.DiGraph:
        return (self.after if optimized else self.before).copy()

    def _titled(self) -> list[tuple[str, nx.DiGraph]]:
        kernels = f" in {counted(len(self.kernel_names), 'kernel')}" if self.kernel_names else ""
        return [
            (f"before: {counted(len(self.before), 'node')}", self.before),
            (f"after: {counted(len(self.after), 'node')}{kernels}", self.after),
        ]

    def __str__(self) -> str:
        lines = []
        for title, graph in self._titled():
            lines.append(title)
            for k, facts in graph.nodes.items() if len(graph) <= _MOST_DRAWN else ():
                operands = ", ".join(f"%{operand}" for operand in graph.predecessors(k))
                kernels = "".join(f" [{self.kernel_names[x]}]" for x in facts["kernels"])
                value = f"{facts['label']}({operands})" if operands else facts["label"]
                lines.append(f"  %{k} = {value}: {facts['dtype']}{list(facts['shape'])}{kernels}")
        return "\n".join(lines)

    def _parts(self) -> Iterator[Markup]:
        too_many = note("Too many to draw; see .to_networkx().")
        columns = [
            element(
                "div",
                note(title),
                _drawn(graph, self.kernel_names) if len(graph) <= _MOST_DRAWN else too_many,
                style="min-width:0",
            )
            for title, graph in self._titled()
        ]
        yield element("div", *columns, style="display:flex;flex-wrap:wrap;gap:12px 40px")


def graph(subject: Any, *args: Any, **kwargs: Any) -> Graphs:
    """The graph of tensors, of a program, or of a function compiled for `args`."""
    if callable(subject) and not isinstance(subject, Program):
        subject = (subject if hasattr(subject, "program") else jit(subject)).program(
            *args, **kwargs
        )
    if isinstance(subject, Program):
        return Graphs(subject.graph, subject.optimized, subject.kernels)
    nodes = nodes_of(subject)
    return Graphs(nodes, optimize.optimize(nodes))
