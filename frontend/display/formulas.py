"""A node as a formula, in text or in LaTeX, or as a summary where no formula would be read."""

from collections import Counter
from collections.abc import Mapping, Sequence

from derivant.computations.nodes import Constant, Node, Variable, walk
from derivant.display import forms
from derivant.display.cases import in_cases
from derivant.display.collecting import collected
from derivant.display.familiar import restated
from derivant.display.matrices import Reader
from derivant.display.spelling import Lines, spell
from derivant.optimize.pipeline import simplify, textbook

_MOST_NODES = 500
# Before solvers are replaced by their equations, a graph may be much larger.
_MOST_RESTATED = 20_000
_MOST_LINES = 40
_MOST_LISTED = 6

# Nodes by their labels.
type Results = Mapping[str, Node]


def kind_of(node: Node) -> str:
    """What the node does, in one word."""
    function = node.function or getattr(node, "routine", None)
    return function.name if function else type(node).__name__.lower()


def type_of(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _summary(node: Node, in_latex: bool) -> list[str]:
    nodes = walk([node])
    names = [x.name for x in nodes if isinstance(x, Variable)]
    kinds = Counter(kind_of(x) for x in nodes if not isinstance(x, Variable | Constant))
    counts = [f"{count:,} {kind}" for kind, count in kinds.most_common()]
    inputs, operations = (
        ", ".join(items[:_MOST_LISTED] + ["..."] * (len(items) > _MOST_LISTED))
        for items in (names, counts)
    )
    lines = [
        f"{type_of(node)} from {inputs or 'constants'}",
        f"{kinds.total():,} operations: {operations}",
    ]
    return [f"&{forms.verbatim(line)}" for line in lines] if in_latex else lines


def _tidied(roots: Sequence[Node]) -> list[Node] | None:
    """None if the graph is too large to be read."""
    if len(walk(roots)) > _MOST_RESTATED:
        return None
    nodes = restated(roots)
    for step in (textbook, simplify, in_cases, collected):
        if len(walk(nodes)) > _MOST_NODES:
            return None
        nodes = step(nodes)
    return nodes


def _lines(results: Results, in_latex: bool, literal: bool = False) -> Lines:
    nodes = list(results.values())
    shown = nodes if literal else _tidied(nodes)
    if shown and len(walk(shown)) <= _MOST_NODES:
        reader = Reader(shown, literal)
        roots = [
            forms.form(forms.EQUALS, forms.name(label), reader.whole(x))
            if label
            else reader.whole(x)
            for label, x in zip(results, shown)
        ]
        found = spell(roots, in_latex)
        if len(found.result) + len(found.definitions) <= _MOST_LINES:
            return found
    return Lines([line for node in nodes for line in _summary(node, in_latex)], [])


def text(results: Node | Results, literal: bool = False) -> str:
    """The formula in NumPy's words, then the intermediates that it names.

    It is tidied first, unless `literal`.
    """
    result, definitions = _lines(_labelled(results), False, literal)
    return "\n".join([*result, *["where"] * bool(definitions), *[f"  {x}" for x in definitions]])


def _labelled(results: Node | Results) -> Results:
    return {"": results} if isinstance(results, Node) else results


def latex(results: Node | Results, remarks: Sequence[str] = ()) -> str:
    """The formula as LaTeX for math mode, without delimiters."""
    result, definitions = _lines(_labelled(results), True)

    def aligned(rows: list[str]) -> str:
        body = r" \\[0.3ex] ".join(rows)
        return rf"\begin{{aligned}} {body} \end{{aligned}}"

    is_lines = len(result) > 1 or " &= " in result[0]
    head = aligned(result) if is_lines else result[0]
    below = [rf"\text{{where}} \\ \quad {aligned(definitions)}"] if definitions else []
    below += map(forms.verbatim, remarks)
    rows = r" \\[1ex] ".join([head, *below])
    return rf"\begin{{array}}{{l}} \displaystyle {rows} \end{{array}}" if below else head
