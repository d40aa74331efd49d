"""A node as a formula, in text or in LaTeX, or as a summary where no formula would be read."""

from collections import Counter

from derivant.computations.nodes import Constant, Node, Variable, walk
from derivant.display import forms
from derivant.display.matrices import Reader
from derivant.display.spelling import Lines, spell
from derivant.optimize.pipeline import simplify, textbook

_MOST_NODES = 500
_MOST_LINES = 40
_MOST_LISTED = 6


def kind_of(node: Node) -> str:
    """What the node does, in one word."""
    function = node.function or getattr(node, "routine", None)
    return function.name if function else type(node).__name__.lower()


def type_of(node: Node) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _summary(node: Node, in_latex: bool) -> Lines:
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
    return Lines([f"&{forms.verbatim(line)}" for line in lines] if in_latex else lines, [])


def lines(node: Node, in_latex: bool, literal: bool = False) -> Lines:
    if len(walk([node])) <= _MOST_NODES:
        shown = node if literal else simplify(textbook([node]))[0]
        if len(walk([shown])) <= _MOST_NODES:
            found = spell(Reader(shown, literal).whole(shown), in_latex)
            if len(found.result) + len(found.definitions) <= _MOST_LINES:
                return found
    return _summary(node, in_latex)


def text(node: Node, literal: bool = False) -> str:
    """The formula in NumPy's words, then the intermediates that it names.

    It is simplified first, unless `literal`.
    """
    result, definitions = lines(node, False, literal)
    return "\n".join([*result, *["where"] * bool(definitions), *[f"  {x}" for x in definitions]])


def latex(node: Node) -> str:
    """The formula as LaTeX for math mode, without delimiters."""
    result, definitions = lines(node, True)

    def aligned(rows: list[str]) -> str:
        body = r" \\[0.3ex] ".join(rows)
        return rf"\begin{{aligned}} {body} \end{{aligned}}"

    is_lines = len(result) > 1 or " &= " in result[0]
    head = aligned(result) if is_lines else result[0]
    if not definitions:
        return head
    rows = rf"\displaystyle {head} \\[1ex] \text{{where}} \\ \quad {aligned(definitions)}"
    return rf"\begin{{array}}{{l}} {rows} \end{{array}}"
