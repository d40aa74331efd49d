"""Choosing which parts of a formula get names, and writing the lines in one of the spellings."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from derivant.display import forms
from derivant.display.forms import (
    HOLE,
    SLOTS,
    Binding,
    Block,
    Bound,
    Definition,
    Form,
    Outcome,
    Word,
)
from derivant.expressions.interning import postorder

# Widths in characters of text: a line, and the longest part that is repeated rather than named.
_LINE, _REPEATED = 72, 4

# Pieces of text, with None where a definition's own name goes.
type Phrase = list[str | None]


class Lines(NamedTuple):
    """A formula, and the definitions of the names that it uses, each before its first use."""

    result: list[str]
    definitions: list[str]


def _fresh(letters: str, taken: set[str]) -> Iterator[str]:
    names = (f"{letter}{k or ''}" for k in count() for letter in letters)
    return (name for name in names if name not in taken)


def _free_variables(order: list[Form]) -> dict[Form, set[Form]]:
    """For each form, the variables in it that a block around it binds."""
    free: dict[Form, set[Form]] = {}
    for form in order:
        free[form] = {form} if isinstance(form, Bound) else set()
        free[form].update(*map(free.__getitem__, form.parts))
        free[form].difference_update(form.bound if isinstance(form, Block) else ())
    return free


def _needs_name(order: list[Form], unnamed: Collection[Form]) -> dict[Form, str]:
    """What is defined by lines, subscripted, repeated or too long, with letters to call it by."""
    uses = Counter(part for form in order for part in form.parts)
    named: dict[Form, str] = {
        form: form.letters for form in order if isinstance(form, Definition | Bound)
    }
    widths: dict[Form, int] = {}

    def give_name(form: Form, letters: str = "") -> None:
        if form.rank is not None and form.parts and form not in unnamed:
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
        is_name = form in named or isinstance(form, Outcome)
        widths[form] = 1 if is_name else own + sum(map(widths.__getitem__, form.parts))
        if uses[form] > 1 and widths[form] > _REPEATED and not _is_simple(form):
            give_name(form)
    return named


def _is_simple(form: Form) -> bool:
    """Whether it is a power of a variable or of one entry, which is clearer than a name for it."""
    if form.notation is forms.POWER and isinstance(form.parts[1], forms.Number):
        return isinstance(form.parts[0], Word) or form.parts[0].notation is forms.SUBSCRIPT
    return False


class _Speller:
    def __init__(self, roots: Sequence[Form], in_latex: bool) -> None:
        self.in_latex, order = in_latex, postorder(roots, lambda form: form.parts)
        self.free = _free_variables(order)
        # A loop's test runs before its body, so it cannot use a name that the body defines.
        heads = [x.head for x in order if isinstance(x, Block) and x.body]
        tests = postorder(heads, lambda form: form.parts if self.free[form] else ())
        unnamed = {x for x in tests if self.free[x]} | {x for x in order if isinstance(x, Outcome)}
        named = _needs_name(order, unnamed)
        taken = {form.notation.text for form in order if isinstance(form, Word)}
        self.phrases: dict[Form, tuple[Phrase, Binding]] = {}
        self.lines: dict[Form, list[str]] = {}
        for form in order:
            binding = (in_latex and form.notation.latex_binding) or form.notation.binding
            self.phrases[form] = self._filled(form), binding
            if isinstance(form, Block):
                self.lines[form] = self._block(form)
            elif form in named:
                taken.add(name := next(_fresh(named[form], taken)))
                self._define(form, _joined(self._filled(forms.name(name))))

    def text(self, form: Form, own: str = "") -> str:
        return _joined(self.phrases[form][0], own)

    def _filled(self, form: Form) -> Phrase:
        template = form.notation.latex if self.in_latex else form.notation.text
        if isinstance(form, Word):
            return [template]
        if isinstance(form, Outcome):
            return self.phrases[form.variable][0]
        opening, closing = (r"\left(", r"\right)") if self.in_latex else ("(", ")")
        cuts, pieces = re.split(HOLE, template), []
        for before, which, slot in zip(cuts[::3], cuts[1::3], cuts[2::3]):
            inner, binding = (
                self.phrases[form.parts[int(which)]] if which != "n" else ([None], Binding.ATOM)
            )
            pieces += [before, *(inner if binding in SLOTS[slot] else [opening, *inner, closing])]
        return [*pieces, cuts[-1]]

    def _define(self, form: Form, name: str) -> None:
        if isinstance(form, Definition):
            self.lines[form] = [self.text(line, name) for line in form.parts]
        elif not isinstance(form, Bound):
            self.lines[form] = [f"{name} {'&' * self.in_latex}= {self.text(form)}"]
        self.phrases[form] = [name], Binding.ATOM

    def _block(self, block: Block) -> list[str]:
        """Its lines, which take in the definitions that read its variables."""
        inside = [x for x in self.lines if not self.free[x].isdisjoint(block.bound)]
        lines = [line for x in inside for line in self.lines.pop(x)] + [*map(self.text, block.body)]
        head = self.text(block.head)
        if lines and not block.body:
            head += r", \text{ with}" if self.in_latex else ", with"
        if self.in_latex:  # the first & of a line is where it is aligned
            lines = [rf"&\qquad {line.replace('&', '', _is_aligned(line))}" for line in lines]
        else:
            lines = [f"    {line}" for line in lines]
        return [*map(self.text, block.before), head, *lines]


def _is_aligned(line: str) -> bool:
    return bool(re.match(r"(?:(?!\\begin|\\&).)*?&", line))


def _joined(phrase: Phrase, own: str = "") -> str:
    return "".join([own if piece is None else piece for piece in phrase])


def spell(roots: Sequence[Form], in_latex: bool) -> Lines:
    """A lone root that lines define is those lines."""
    speller = _Speller(roots, in_latex)
    own = speller.lines.pop(roots[0], None) if len(roots) == 1 else None
    definitions = [line for group in speller.lines.values() for line in group]
    return Lines(own or [*map(speller.text, roots)], definitions)
