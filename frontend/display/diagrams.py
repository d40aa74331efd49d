"""The graph before and after optimization, with the nodes of each kernel in a box."""

from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx

from derivant import optimize
from derivant.backends import Program
from derivant.backends.generation import KernelInfo
from derivant.computations.nodes import Constant, Gather, Node, Reduction, Sum, Variable, walk
from derivant.display.drawing import draw
from derivant.display.formulas import kind_of
from derivant.display.indices import FOLDS
from derivant.display.pages import Markup, View, counted, element, nodes_of, note
from derivant.transforms.derivatives import jit

_MOST_DRAWN = 150


def _label(node: Node) -> str:
    if isinstance(node, Variable):
        return node.name
    if node.number is not None:
        return f"{node.number:.7g}"
    if isinstance(node, Reduction):
        return FOLDS[node.combine]
    if isinstance(node, Gather) and node.size > node.source.size and len(node.read) < node.ndim:
        return "broadcast"
    return "add" if isinstance(node, Sum) else kind_of(node)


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
    # What scheduling merged into its readers, such as a scatter into a sum, is in their kernels.
    for node, k in reversed(numbers.items()):
        if node.operands and not graph.nodes[k]["kernels"]:
            readers = [graph.nodes[reader]["kernels"] for reader in graph.successors(k)]
            graph.nodes[k]["kernels"] = tuple(sorted(set().union(*readers)))
    return graph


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
        columns = []
        for title, graph in self._titled():
            shown, width = note("Too many to draw; see .to_networkx()."), 300.0
            if len(graph) <= _MOST_DRAWN:
                shown, width = draw(graph, self.kernel_names)
            # The two stand side by side for as long as neither must shrink by more than a quarter.
            style = f"flex:1 1 {0.75 * width:.0f}px;min-width:0;max-width:{max(width, 200):.0f}px"
            columns.append(element("div", note(title), shown, style=style))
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
