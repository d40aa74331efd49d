"""Choosing which parts of a formula get names, and writing the lines in one of the spellings."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from derivant.display import forms
from derivant.display.forms import HOLE, SLOTS, Binding, Definition, Form, Word
from derivant.expressions.interning import postorder

# Widths in characters of text: a line, and the longest part that is repeated rather than named.
_LINE, _REPEATED = 72, 4


class Lines(NamedTuple):
    """A formula, and the definitions of the names that it uses, each before its first use."""

    result: list[str]
    definitions: list[str]


def _fresh(letters: str, taken: set[str]) -> Iterator[str]:
    names = (f"{letter}{k or ''}" for k in count() for letter in letters)
    return (name for name in names if name not in taken)


def _needs_name(order: list[Form]) -> dict[Form, str]:
    """What is defined by lines, subscripted, repeated or too long, with letters to call it by."""
    uses = Counter(part for form in order for part in form.parts)
    named: dict[Form, str] = {form: form.letters for form in order if isinstance(form, Definition)}
    widths: dict[Form, int] = {}

    def give_name(form: Form, letters: str = "") -> None:
        if form.rank is not None and form.parts:
            named.setdefault(form, letters or forms.letters_for(form.rank))
            widths[form] = 1

    for form in order:
        if form.notation is forms.SUBSCRIPT:
            give_name(form.parts[0])
        elif form.notation is forms.DIAGONAL and form.rank == 2 and form is not order[-1]:
            give_name(form.parts[0], "wd")
        own = len(HOLE.sub("", form.notation.text))
        for part in sorted(form.parts, key=widths.__getitem__, reverse=True):
            if own + sum(map(widths.__getitem__, form.parts)) > _LINE and widths[part] > _LINE // 4:
                give_name(part)
        widths[form] = 1 if form in named else own + sum(map(widths.__getitem__, form.parts))
        if uses[form] > 1 and widths[form] > _REPEATED:
            give_name(form)
    return named


def spell(root: Form, in_latex: bool) -> Lines:
    order = postorder([root], lambda form: form.parts)
    taken = {form.notation.text for form in order if isinstance(form, Word)}
    named = _needs_name(order)
    names: dict[Form, Word] = {}
    for form in filter(named.__contains__, order):
        names[form] = forms.name(next(_fresh(named[form], taken)))
        taken.add(names[form].notation.text)

    # Each phrase is a list of pieces, with None where a definition's own name goes.
    phrases: dict[Form, tuple[list[str | None], Binding]] = {}
    opening, closing = (r"\left(", r"\right)") if in_latex else "()"

    def fill(form: Form) -> list[str | None]:
        template = form.notation.latex if in_latex else form.notation.text
        if isinstance(form, Word):
            return [template]
        cuts, pieces = re.split(HOLE, template), []
        for before, which, slot in zip(cuts[::3], cuts[1::3], cuts[2::3]):
            inner, binding = (
                phrases[form.parts[int(which)]] if which != "n" else ([None], Binding.ATOM)
            )
            pieces += [before, *(inner if binding in SLOTS[slot] else [opening, *inner, closing])]
        return [*pieces, cuts[-1]]

    def joined(pieces: list[str | None], own: str = "") -> str:
        return "".join([own if piece is None else piece for piece in pieces])

    lines: dict[Form, list[str]] = {}
    for form in order:
        binding = (in_latex and form.notation.latex_binding) or form.notation.binding
        phrases[form] = fill(form), binding
        if form in names:
            own = joined(fill(names[form]))
            if isinstance(form, Definition):
                lines[form] = [joined(phrases[line][0], own) for line in form.parts]
            else:
                lines[form] = [f"{own} {'&' * in_latex}= {joined(phrases[form][0])}"]
            phrases[form] = [own], Binding.ATOM
    result = lines.pop(root, None) or [joined(phrases[root][0])]
    return Lines(result, [line for group in lines.values() for line in group])
