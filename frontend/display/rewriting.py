"""The trace of the rewrite rules that fired."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from derivant import optimize
from derivant.computations.build import placeholder
from derivant.computations.nodes import Gather, Node, Scan, Variable, walk
from derivant.display.formulas import formula_of
from derivant.display.pages import Markup, View, code, counted, element, nodes_of, note, table
from derivant.expressions.rules import Firing, recording
from derivant.transforms.derivatives import jit

_EXAMPLES = 3


class Rewrite(NamedTuple):
    """One firing, with letters for the operands that it left alone."""

    rule: str
    law: str
    before: str
    after: str


def _described(firing: Firing) -> Rewrite:
    sides = [firing.before, firing.after]
    common = set(walk(sides[:1])).intersection(walk(sides[1:]))
    kept = {
        x for x in common if x.operands and x.number is None and not isinstance(x, Gather | Scan)
    }
    nodes = walk(sides, kept.__contains__)
    taken = {x.name for x in nodes if isinstance(x, Variable)}
    letters = (f"{x}{k or ''}" for k in range(len(nodes)) for x in "abcfgh" if x not in taken or k)
    # Rebuilt without `build`, which would apply the very rules that are to be shown.
    short: dict[Node, Node] = {}
    for node in nodes:
        if node in kept:
            short[node] = placeholder(node.shape, node.dtype, next(letters))
        else:
            short[node] = type(node)(tuple(short[x] for x in node.operands), *node.fields[1:])
    before, after = (str(formula_of(short[side], literal=True)) for side in sides)
    return Rewrite(firing.rule.name, firing.rule.law, before, after)


def _cells(rewrite: Rewrite) -> list[Markup]:
    return [code(side.replace("  for ", "\n    for ")) for side in (rewrite.before, rewrite.after)]


class Rewrites(View):
    """A sequence of every `Rewrite`, in order. It shows the first few of each rule."""

    def __init__(self, firings: list[Firing]) -> None:
        self.firings = [firing for firing in firings if isinstance(firing.before, Node)]

    def __len__(self) -> int:
        return len(self.firings)

    def __getitem__(self, position: int) -> Rewrite:
        return _described(self.firings[position])

    def _by_rule(self) -> list[tuple[int, list[Rewrite]]]:
        groups: dict[str, list[Firing]] = {}
        for firing in self.firings:
            groups.setdefault(firing.rule.name, []).append(firing)
        return [
            (len(group), [*dict.fromkeys(map(_described, group[:_EXAMPLES]))])
            for group in groups.values()
        ]

    def __str__(self) -> str:
        lines = [counted(len(self), "rewrite")]
        for count, examples in self._by_rule():
            lines += ["", f"{examples[0].rule} ({counted(count, 'time')}): {examples[0].law}"]
            for example in examples:
                for label, side in (("  before: ", example.before), ("  after:  ", example.after)):
                    lines.append(label + side.replace("\n", "\n" + " " * len(label)))
        return "\n".join(lines)

    def _parts(self) -> Iterator[Markup]:
        rows: list[list[object]] = []
        for count, (first, *others) in self._by_rule():
            rule = element("div", element("b", first.rule), note(first.law), style="max-width:24em")
            rows.append([rule, *_cells(first), f"{count:,}"])
            rows += [["", *_cells(example), ""] for example in others]
        if rows:
            yield table(["rule and law", "before", "after", "times"], rows, numeric=1)
        yield note(counted(len(self), "rewrite"))


def rewrites(subject: Any, *args: Any, **kwargs: Any) -> Rewrites:
    """The rules that fire as tensors are optimized, or a function is compiled for `args`."""
    with recording() as firings:
        if callable(subject):
            jit(subject, backend="numpy").program(*args, **kwargs)
        else:
            optimize.optimize(nodes_of(subject))
    return Rewrites(firings)
