"""Nodes as formulas, in text or in LaTeX, or as a summary where no formula would be read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from derivant.computations import build
from derivant.computations.nodes import Constant, Node, Variable, walk
from derivant.display import forms
from derivant.display.cases import in_cases
from derivant.display.collecting import collected
from derivant.display.deadlines import Deadline
from derivant.display.familiar import restated
from derivant.display.matrices import Reader
from derivant.display.spelling import Lines, spell
from derivant.optimize.pipeline import simplify, textbook

_MOST_NODES = 500
# Before solvers are replaced by their equations, a graph may be much larger.
_MOST_RESTATED = 20_000
_MOST_LINES = 40
_TIDYING_SECONDS = 1.0
_MOST_LISTED = 6


def kind_of(node: Node) -> str:
    """What the node does, in one word."""
    function = node.function or getattr(node, "routine", None)
    return function.name if function else type(node).__name__.lower()


def type_of(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _summary(node: Node) -> list[str]:
    nodes = walk([node])
    names = [x.name for x in nodes if isinstance(x, Variable)]
    kinds = Counter(kind_of(x) for x in nodes if not isinstance(x, Variable | Constant))
    counts = [f"{count:,} {kind}" for kind, count in kinds.most_common()]
    inputs, operations = (
        ", ".join(items[:_MOST_LISTED] + ["..."] * (len(items) > _MOST_LISTED))
        for items in (names, counts)
    )
    return [
        f"{type_of(node)} from {inputs or 'constants'}",
        f"{kinds.total():,} operations: {operations}",
    ]


@dataclass(frozen=True, repr=False)
class Formulas:
    """Results by their labels, where a lone one has an empty label.

    `names` has the variables to show in place of inputs and constants. Results are tidied first,
    unless `literal`.
    """

    results: Mapping[str, Node]
    names: Mapping[Node, Node] = frozendict()
    remarks: Sequence[str] = ()
    literal: bool = False

    @cached_property
    def _shown(self) -> list[Node]:
        """The graph to spell, or nothing if it is too large to be read."""
        nodes = list(self.results.values())
        if not self.literal and len(walk(nodes)) <= _MOST_RESTATED:
            # A solver keeps its equation apart from the graph, so names are given after this.
            nodes = build.rewrite(restated(nodes), replaced=self.names)
            if len(walk(nodes)) > _MOST_NODES:
                return []
            nodes, deadline = simplify(textbook(nodes)), Deadline(_TIDYING_SECONDS)
            nodes = collected(in_cases(nodes, deadline), deadline)
        return nodes if len(walk(nodes)) <= _MOST_NODES else []

    def _lines(self, in_latex: bool) -> Lines:
        if self._shown:
            values = map(Reader(self._shown, self.literal).whole, self._shown)
            roots = [
                forms.form(forms.EQUALS, forms.name(label), value) if label else value
                for label, value in zip(self.results, values)
            ]
            found = spell(roots, in_latex)
            if len(found.result) + len(found.definitions) <= _MOST_LINES:
                return found
        nodes = build.rewrite(list(self.results.values()), replaced=self.names)
        lines = [line for node in nodes for line in _summary(node)]
        return Lines([f"&{forms.verbatim(line)}" for line in lines] if in_latex else lines, [])

    def __repr__(self) -> str:
        """The formulas in NumPy's words, then the intermediates that they name."""
        result, definitions = self._lines(in_latex=False)
        below = ["where", *[f"  {line}" for line in definitions]] if definitions else []
        return "\n".join([*result, *below, *self.remarks])

    def _repr_latex_(self) -> str:
        result, definitions = self._lines(in_latex=True)
        head = _aligned(result) if len(result) != 1 or " &= " in result[0] else result[0]
        below = [rf"\text{{where}} \\ \quad {_aligned(definitions)}"] if definitions else []
        below += map(forms.verbatim, self.remarks)
        if below:
            rows = r" \\[1ex] ".join([head, *below])
            head = rf"\begin{{array}}{{l}} \displaystyle {rows} \end{{array}}"
        return rf"$\displaystyle {head}$"


def _aligned(rows: list[str]) -> str:
    body = r" \\[0.3ex] ".join(rows)
    return rf"\begin{{aligned}} {body} \end{{aligned}}"


def formula_of(node: Node, literal: bool = False) -> Formulas:
    return Formulas({"": node}, literal=literal)
