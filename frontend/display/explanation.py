"""A program's account of itself, for a notebook."""

from collections.abc import Iterator

from derivant.backends import Program
from derivant.backends.generation import KernelInfo
from derivant.display.pages import Markup, View, code, colour, counted, element, note

# Longer source starts folded, and much longer source is not worth highlighting.
_OPEN_LINES, _HIGHLIGHTED_LINES = 40, 2000


def _highlighted(source: str) -> Markup:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import CLexer

    if source.count("\n") > _HIGHLIGHTED_LINES:
        return code(source)
    spans = highlight(source, CLexer(), HtmlFormatter(nowrap=True, noclasses=True))
    return code(Markup(spans), "color:#222")


def _card(kernel: KernelInfo, position: int) -> Markup:
    length = len(kernel.source.splitlines())
    source = element(
        "details",
        element("summary", f"source, {counted(length, 'line')}", style="cursor:pointer"),
        element(
            "div",
            _highlighted(kernel.source),
            style="background:#f7f7f7;color:#222;padding:8px;max-height:22em;overflow:auto",
        ),
        **{"open": ""} if length <= _OPEN_LINES or not position else {},
    )
    return element(
        "div",
        element("b", kernel.name),
        f" \N{MIDDLE DOT} {counted(kernel.operations, 'operation')}",
        f" \N{MIDDLE DOT} {counted(kernel.bytes, 'byte')}",
        note("arguments: ", ", ".join(kernel.arguments)),
        code("\n".join(map(str, kernel.lines))),
        *[source] if length else [],
        style=f"border-left:3px solid {colour(position)};padding:2px 10px;margin:10px 0",
    )


class Explanation(str, View):
    """The text of `Program.explain`, which a notebook shows with its source highlighted."""

    program: Program

    def __repr__(self) -> str:
        return str(self)

    def _parts(self) -> Iterator[Markup]:
        program = self.program
        yield element(
            "div", element("b", program.backend), f" on {program.device}: {program.reason}"
        )
        workspace = counted(program.workspace_bytes, "byte")
        yield note(f"{counted(len(program.kernels), 'kernel')}, {workspace} of workspace")
        for k, kernel in enumerate(program.kernels):
            yield _card(kernel, k)


class ExplainedProgram(Program):
    """The same program, whose explanation a notebook can show."""

    def __init__(self, program: Program) -> None:
        self.__dict__ = program.__dict__

    def explain(self) -> Explanation:
        explanation = Explanation(super().explain())
        explanation.program = self
        return explanation
