"""What every view shares: plain text for a terminal, and self-contained HTML for a notebook."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from derivant.computations.nodes import Node
from derivant.tensor import as_tensor

# Translucent fills and the page's own text colour suit light and dark themes alike.
COLOURS = ["#2a78d6", "#e07b28", "#2f9e6b", "#a35fd0", "#d6455d", "#1ba3b5", "#b39a1c"]
MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"


class Markup(str):
    """HTML. Any other string is text, and is escaped wherever it is put."""


def element(tag: str, /, *children: object, **attributes: object) -> Markup:
    """An element. In the names of attributes, an underscore stands for a hyphen."""
    written = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for name, value in attributes.items()
    )
    body = "".join(x if isinstance(x, Markup) else escape(str(x)) for x in children)
    return Markup(f"<{tag}{written}>{body}</{tag}>")


def code(text: str, style: str = "color:inherit") -> Markup:
    style += f";{MONOSPACE};font-size:12px;margin:0;padding:0;background:none;white-space:pre-wrap"
    style += ";word-break:normal"
    return element("pre", text, style=style)


def note(*children: object) -> Markup:
    return element("div", *children, style="opacity:.7;margin:3px 0")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], numeric: int = 0) -> Markup:
    """A table whose last `numeric` columns are aligned on the right."""

    def row(tag: str, cells: Sequence[object]) -> Markup:
        sides = ["left"] * (len(cells) - numeric) + ["right"] * numeric
        style = "padding:3px 10px;vertical-align:top;max-width:none;text-align:"
        return element("tr", *[element(tag, x, style=style + y) for x, y in zip(cells, sides)])

    head = element("thead", row("th", headings))
    body = element("tbody", *[row("td", cells) for cells in rows])
    return element("table", head, body, style="margin:6px 0;table-layout:auto;font-size:12px")


def picture(width: float, height: float, label: str, *children: Markup) -> Markup:
    return element(
        "svg",
        *children,
        xmlns="http://www.w3.org/2000/svg",
        width=round(width),
        viewBox=f"0 0 {round(width)} {round(height)}",
        role="img",
        aria_label=label,
        fill="currentColor",
        style=f"max-width:100%;height:auto;font-size:11px;{MONOSPACE}",
    )


def colour(position: int) -> str:
    """The colour of a program's kernel, which is the same in every view."""
    return COLOURS[position % len(COLOURS)]


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def nodes_of(tensors: Any) -> list[Node]:
    several = isinstance(tensors, list | tuple)
    return [as_tensor(tensor).node for tensor in (tensors if several else [tensors])]


class View:
    def __str__(self) -> str:
        raise NotImplementedError

    def _parts(self) -> Iterable[Markup]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The classes keep MathJax away from a `$` in a user's name.
        ignored, style = "tex2jax_ignore mathjax_ignore", "font-size:13px;line-height:1.4"
        return str(element("div", *self._parts(), class_=ignored, style=style))
