"""Placing the boxes of a directed acyclic graph in rows, so that edges run downward."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import networkx as nx

type Point = tuple[float, float]

_GAP_ACROSS, _GAP_DOWN, _SWEEPS = 14, 22, 4


class Box(NamedTuple):
    """`x` is its centre and `y` its top."""

    x: float
    y: float
    width: float
    height: float


def _rows(graph: nx.DiGraph) -> list[list]:
    """Each node as far down as its readers allow."""
    return [[*row] for row in nx.topological_generations(graph.reverse())][::-1]


def _packed(row: list, wanted: Mapping, sizes: Mapping) -> dict:
    """Centres in the order of those wanted, and as near to them as they can be without overlap."""
    # Runs of boxes that touch, each as its members' offsets.
    runs: list[dict] = []

    def start(run: dict) -> float:
        return fmean(wanted[key] - offset for key, offset in run.items())

    for key in sorted(row, key=wanted.__getitem__):
        run = {key: 0.0}
        while runs:
            last, first = [*runs[-1]][-1], next(iter(run))
            step = runs[-1][last] + (sizes[last][0] + sizes[first][0]) / 2 + _GAP_ACROSS
            if start(runs[-1]) + step <= start(run):
                break
            run = runs.pop() | {member: step + offset for member, offset in run.items()}
        runs.append(run)
    return {key: start(run) + offset for run in runs for key, offset in run.items()}


def place[Key: Hashable](
    sizes: Mapping[Key, Point], edges: Iterable[tuple[Key, Key]], top_row: Collection[Key] = ()
) -> tuple[dict[Key, Box], dict[tuple[Key, Key], list[Point]], Point]:
    """Each box, the points that each edge passes on its way round other boxes, and the extent."""
    graph = nx.DiGraph()
    graph.add_nodes_from(sizes)
    graph.add_edges_from(edges)
    depth = {key: k for k, row in enumerate(_rows(graph)) for key in row}
    if top_row:
        first = min(k for key, k in depth.items() if key not in top_row)
        depth = {key: 0 if key in top_row else k - first + 1 for key, k in depth.items()}
    # An edge keeps a lane of its own in each row that it crosses.
    lanes = {(a, b): [(place, a, k) for k in range(depth[a] + 1, depth[b])] for a, b in graph.edges}
    padded: dict = dict(sizes)
    for (a, b), lane in lanes.items():
        graph.remove_edge(a, b)
        nx.add_path(graph, [a, *lane, b])
        padded |= dict.fromkeys(lane, (0, 0))
        depth |= {key: key[2] for key in lane}
    rows: list[list] = [[] for _ in range(max(depth.values(), default=0) + 1)]
    for key in graph:
        rows[depth[key]].append(key)
    x: dict = dict.fromkeys(graph, 0.0)
    for sweep in range(2 * _SWEEPS + 1):
        neighbours = graph.predecessors if sweep % 2 else graph.successors
        for row in rows if sweep % 2 else rows[::-1]:
            wanted = {key: fmean([x[y] for y in neighbours(key)] or [x[key]]) for key in row}
            x |= _packed(row, wanted, padded)
    left = min((x[key] - padded[key][0] / 2 for key in x), default=0)
    boxes, top = {}, 0.0
    for row in rows:
        height = max((padded[key][1] for key in row), default=0)
        for key in row:
            width, own = padded[key]
            boxes[key] = Box(
                x[key] - left, top + (height - own) / 2 * bool(own), width, own or height
            )
        top += height + _GAP_DOWN
    routes = {
        edge: [(boxes[key].x, boxes[key].y + end) for key in lane for end in (0, boxes[key].height)]
        for edge, lane in lanes.items()
    }
    width = max((box.x + box.width / 2 for box in boxes.values()), default=0)
    return {key: boxes[key] for key in sizes}, routes, (width, top - _GAP_DOWN)
