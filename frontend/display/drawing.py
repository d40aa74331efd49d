"""Drawing a graph as SVG, with a box around the nodes of each kernel."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import networkx as nx

from derivant.display.layering import Box, Point, place
from derivant.display.pages import Markup, colour, counted, element, picture

_LONGEST_LABEL = 24
_CHARACTER, _HEIGHT, _PADDING, _TITLE = 6.7, 20, 8, 16


def _caption(facts: dict) -> tuple[str, str]:
    label = facts["label"]
    label = label if len(label) <= _LONGEST_LABEL else label[: _LONGEST_LABEL - 3] + "..."
    return label, f" {'x'.join(map(str, facts['shape']))}" if facts["shape"] else ""


def _node(facts: dict, box: Box) -> Markup:
    tint = colour(facts["kernels"][0]) if facts["kernels"] else "#888"
    label, shape = _caption(facts)
    is_input = facts["kind"] == "variable"
    frame = element(
        "rect",
        x=round(box.x - box.width / 2),
        y=round(box.y),
        width=round(box.width),
        height=_HEIGHT,
        rx=10 if is_input else 3,
        fill=tint,
        fill_opacity=0 if is_input else 0.16,
        stroke="currentColor" if is_input or facts["is_output"] else tint,
        stroke_dasharray="4 2" if len(facts["kernels"]) > 1 else "none",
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
    return element("path", d=path, fill="none", stroke="#999")


class _Cluster:
    """The nodes of a kernel, or one other node. Edges cross its border at ports."""

    def __init__(self, graph: nx.DiGraph, members: list[int], title: str) -> None:
        self.title, inside = title, set(members)
        sizes: dict[Any, Point] = {
            k: (_CHARACTER * len("".join(_caption(graph.nodes[k]))) + 14, _HEIGHT) for k in members
        }
        edges, entries = [*graph.subgraph(members).edges], []
        if title:
            entries = [(("in", a), b) for a, b in graph.in_edges(members) if a not in inside]
            exits = [(a, ("out", a)) for a, b in graph.out_edges(members) if b not in inside]
            sizes |= {port: (0, 0) for port, _ in entries} | {port: (0, 0) for _, port in exits}
            edges += entries + exits
        self.boxes, self.routes, (width, height) = place(sizes, edges, {x for x, _ in entries})
        margin, top = (_PADDING, 0 if entries else _TITLE + _PADDING) if title else (0, 0)
        self.size = max(width, _CHARACTER * len(title)) + 2 * margin, height + top + margin
        self.corner = (self.size[0] - width) / 2, top

    def move_into(self, frame: Box) -> None:
        left, top = frame.x - frame.width / 2 + self.corner[0], frame.y + self.corner[1]
        self.boxes = {k: x._replace(x=x.x + left, y=x.y + top) for k, x in self.boxes.items()}
        self.routes = {e: [(x + left, y + top) for x, y in way] for e, way in self.routes.items()}

    def way_in(self, source: int, node: int) -> list[Point]:
        port = self.boxes.get(("in", source))
        return [(port.x, port.y), *self.routes[("in", source), node]] if port else []

    def way_out(self, node: int) -> list[Point]:
        if not (port := self.boxes.get(("out", node))):
            return []
        bottom = port.y + port.height + _PADDING
        return [*self.routes[node, ("out", node)], (port.x, port.y), (port.x, bottom)]


def _frame(title: str, box: Box, tint: str) -> Markup:
    left = box.x - box.width / 2
    outline = {"x": left, "y": box.y, "width": box.width, "height": box.height, "rx": 6}
    return element(
        "g",
        element("rect", **outline, fill_opacity=0.07, stroke=tint),
        element("text", title, x=left + 6, y=box.y + 13),
        fill=tint,
    )


def draw(whole: nx.DiGraph, kernel_names: Sequence[str]) -> tuple[Markup, float]:
    """The picture and its width. Numbers are left out, and a recomputed node is drawn once."""
    graph = whole.subgraph(
        k for k, x in whole.nodes.items() if x["kind"] != "constant" or x["shape"] or x["is_output"]
    )
    owners: dict[int, Hashable] = {k: x[0] if x else (k,) for k, x in graph.nodes(data="kernels")}

    def links() -> list[tuple]:
        return [(owners[a], owners[b]) for a, b in graph.edges if owners[a] != owners[b]]

    if not nx.is_directed_acyclic_graph(nx.DiGraph(links())):
        owners = {k: (k,) for k in graph}  # the colours still tell the kernels apart
    clusters = {
        owner: _Cluster(
            graph, sorted(members), kernel_names[owner] if isinstance(owner, int) else ""
        )
        for owner, members in nx.utils.groups(owners).items()
    }
    frames, detours, (width, height) = place({k: x.size for k, x in clusters.items()}, links())
    for owner, cluster in clusters.items():
        cluster.move_into(frames[owner])
    parts = [
        _frame(kernel_names[k], box, colour(k)) for k, box in frames.items() if isinstance(k, int)
    ]
    for a, b in graph.edges:
        start, end = clusters[owners[a]], clusters[owners[b]]
        if start is end:
            route = start.routes[a, b]
        else:
            route = [*start.way_out(a), *detours[owners[a], owners[b]], *end.way_in(a, b)]
        parts.append(_edge(start.boxes[a], route, end.boxes[b]))
    parts += [_node(facts, clusters[owners[k]].boxes[k]) for k, facts in graph.nodes.items()]
    shifted = element("g", *parts, transform="translate(2 2)")
    return picture(width + 4, height + 4, counted(len(whole), "node"), shifted), width + 4
