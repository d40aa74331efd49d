"""The formula tree, and the notations that spell each of its forms as text and as LaTeX."""

import re
from collections.abc import Sequence
from enum import Flag, auto
from functools import reduce
from typing import Any, NamedTuple

from derivant.expressions.interning import Interned


class Binding(Flag):
    """The outermost operator of a phrase, which decides where it needs parentheses."""

    COMPARISON = auto()
    SUM = auto()
    SIGNED = auto()
    SCALED = auto()
    PRODUCT = auto()
    MATMUL = auto()
    POWER = auto()
    ATOM = auto()


_TIGHT = Binding.POWER | Binding.ATOM
# What may stand bare in each kind of slot. Python gives * and @ one level, so they never mix.
SLOTS = {
    None: ~Binding(0),
    "sum": ~Binding.COMPARISON,
    "term": Binding.SCALED | Binding.PRODUCT | Binding.MATMUL | _TIGHT,
    "factor": Binding.PRODUCT | _TIGHT,
    "matrix": Binding.MATMUL | _TIGHT,
    "power": _TIGHT,
    "atom": Binding.ATOM,
    "name": Binding.ATOM,
}
# In a template, #1:factor is the second part in a slot of that kind, and #n is the form's own name.
HOLE = re.compile(rf"#(\d+|n)(?::({'|'.join(filter(None, SLOTS))}))?")


class Notation(NamedTuple):
    text: str
    latex: str
    binding: Binding = Binding.ATOM
    # Where LaTeX binds otherwise, as a fraction does.
    latex_binding: Binding | None = None


class Form(Interned):
    """A notation applied to parts. One with a `rank` is a whole value, and may be given a name."""

    def __init__(self, notation: Notation, parts: tuple[Form, ...], rank: int | None) -> None:
        self.notation, self.parts, self.rank = notation, parts, rank


class Word(Form):
    """A leaf. Its spellings are not templates, so it may hold any text."""

    def __init__(self, text: str, latex: str, rank: int | None = None) -> None:
        super().__init__(Notation(text, latex), (), rank)


class Number(Form):
    """A number that is not negative."""

    def __init__(self, value: float) -> None:
        text = str(int(value)) if value < 1e15 and value == int(value) else f"{value:.7g}"
        digits, _, exponent = text.partition("e")
        latex = {"inf": r"\infty", "nan": r"\mathrm{NaN}"}.get(text, text)
        notation = Notation(text, latex)
        if exponent:
            latex = rf"{digits} \cdot 10^{{{int(exponent)}}}"
            notation = Notation(text, latex, Binding.ATOM, Binding.PRODUCT)
        super().__init__(notation, (), None)
        self.value = value


class Definition(Form):
    """A value that needs a name: its parts are the lines that define it, which speak of #n."""

    def __init__(self, lines: tuple[Form, ...], rank: int, letters: str, identity: Any) -> None:
        super().__init__(Notation("", ""), lines, rank)
        self.letters = letters


class Bound(Form):
    """A variable of a block, which is named by one of the letters."""

    def __init__(self, letters: str, rank: int, identity: Any) -> None:
        super().__init__(Notation("", ""), (), rank)
        self.letters = letters


class Block(Form):
    """Lines that give values to the `bound` variables: a loop, or with no `body` an equation."""

    def __init__(
        self, before: tuple[Form, ...], head: Form, body: tuple[Form, ...], bound: tuple[Form, ...]
    ) -> None:
        super().__init__(Notation("", ""), (*before, head, *body, *bound), None)
        self.before, self.head, self.body, self.bound = before, head, body, bound


class Outcome(Form):
    """The value that a block leaves in one of its variables."""

    def __init__(self, block: Block, position: int) -> None:
        self.variable = block.bound[position]
        super().__init__(Notation("", ""), (block,), self.variable.rank)


def letters_for(rank: int) -> str:
    """What to call an intermediate."""
    return ["stc", "uvzpqrh", "MNPQRS", "TUV"][min(rank, 3)]


def form(notation: Notation, *parts: Form, rank: int | None = None) -> Form:
    return Form(notation, parts, rank)


def _infix(text: str, latex: str, left: str, right: str, binding: Binding) -> Notation:
    return Notation(f"#0:{left} {text} #1:{right}", f"#0:{left} {latex} #1:{right}", binding)


def _call(text: str, latex: str) -> Notation:
    return Notation(f"{text}(#0)", rf"{latex}\left(#0\right)")


ADD = _infix("+", "+", "sum", "sum", Binding.SUM)
SUBTRACT = _infix("-", "-", "sum", "term", Binding.SUM)
NEGATIVE = Notation("-#0:term", "-#0:term", Binding.SIGNED)
SCALE = _infix("*", r"\,", "term", "term", Binding.SCALED)
TIMES = _infix("*", r"\cdot", "power", "power", Binding.PRODUCT)
HADAMARD = _infix("*", r"\odot", "factor", "factor", Binding.PRODUCT)
DIVISORS = _infix("*", r"\,", "factor", "factor", Binding.PRODUCT)
DIVIDE = Notation("#0:term / #1:power", r"\frac{#0}{#1}", Binding.SCALED, Binding.POWER)
POWER = Notation("#0:atom**#1:atom", "{#0:atom}^{#1}", Binding.POWER)
ENTRY_POWER = POWER._replace(latex=r"{#0:atom}^{\odot #1:atom}")
MATMUL = _infix("@", "", "matrix", "matrix", Binding.MATMUL)
DOT = Notation("#0:power @ #1:matrix", r"{#0:atom}^{\top} #1:matrix", Binding.SIGNED)
OUTER = Notation("outer(#0, #1)", r"#0:matrix \, {#1:atom}^{\top}", Binding.ATOM, Binding.MATMUL)
TRANSPOSE = Notation("#0:atom.T", r"{#0:atom}^{\top}", Binding.ATOM, Binding.POWER)
DIAGONAL = _call("diag", r"\operatorname{diag}")
BAND = Notation("diag(#0, #1)", r"\operatorname{diag}_{#1}\left(#0\right)")
TRACE = _call("trace", r"\operatorname{tr}")
TOTAL = Notation("sum(#0)", r"\sum #0:term", Binding.ATOM, Binding.SIGNED)
ROW_SUMS = Notation("sum(#0, axis=1)", r"#0:matrix \, \mathbf{1}", Binding.ATOM, Binding.MATMUL)
COLUMN_SUMS = Notation(
    "sum(#0, axis=0)", r"{#0:atom}^{\top} \mathbf{1}", Binding.ATOM, Binding.MATMUL
)
SHIFT = Notation("eye(#0, k=#1)", r"\operatorname{diag}_{#1}\left(\mathbf{1}\right)")
ROLL = Notation("roll(#0, #1)", r"\operatorname{roll}_{#1}\left(#0\right)")
IDENTITY = Notation("eye(#0)", "I_{#0}")
ONES = Notation("ones(#0)", r"\mathbf{1}")
ZEROS = Notation("zeros(#0)", r"\mathbf{0}")
AS_ROW = Notation("#0:atom", r"\mathbf{1} {#0:atom}^{\top}", Binding.ATOM, Binding.MATMUL)
AS_COLUMN = Notation(
    "#0:atom[:, None]", r"#0:matrix \mathbf{1}^{\top}", Binding.ATOM, Binding.MATMUL
)
SUBSCRIPT = Notation("#0:name[#1]", "{#0:name}_{#1}")
PAIR = Notation("#0, #1", "#0, #1")
TUPLE = Notation("(#0)", "(#0)")
OWN_NAME = form(Notation("#n", "#n"))
EQUALS = Notation("#0 = #1", "#0 &= #1")
ADDS = Notation("#0 += #1", r"#0 &\mathrel{{+}{=}} #1")
FOR = Notation("#0  for #1", r"#0 \qquad \text{for } #1")
INVERSE_TRANSPOSE = Notation("inv(#0).T", r"{#0:atom}^{-\top}", Binding.ATOM, Binding.POWER)
RANGE = Notation("#0 < #1", "#0 < #1")

# Scalar functions and routines that are not written as a call of their name.
BY_NAME = {
    "power": POWER,
    "divide": DIVIDE,
    "less": _infix("<", "<", "sum", "sum", Binding.COMPARISON),
    "less_equal": _infix("<=", r"\le", "sum", "sum", Binding.COMPARISON),
    "greater": _infix(">", ">", "sum", "sum", Binding.COMPARISON),
    "greater_equal": _infix(">=", r"\ge", "sum", "sum", Binding.COMPARISON),
    "equal": _infix("==", "=", "sum", "sum", Binding.COMPARISON),
    "not_equal": _infix("!=", r"\ne", "sum", "sum", Binding.COMPARISON),
    "bitwise_and": _infix("&", r"\land", "power", "power", Binding.COMPARISON),
    "bitwise_or": _infix("|", r"\lor", "power", "power", Binding.COMPARISON),
    "logical_not": Notation("logical_not(#0)", r"\lnot #0:atom", Binding.ATOM, Binding.SIGNED),
    "remainder": _infix("%", r"\bmod", "power", "power", Binding.COMPARISON),
    "floor_divide": Notation(
        "#0:power // #1:power",
        r"\left\lfloor #0:power / #1:power \right\rfloor",
        Binding.COMPARISON,
        Binding.ATOM,
    ),
    "absolute": Notation("abs(#0)", r"\left|#0\right|"),
    "floor": Notation("floor(#0)", r"\left\lfloor #0 \right\rfloor"),
    "ceil": Notation("ceil(#0)", r"\left\lceil #0 \right\rceil"),
    "sqrt": Notation("sqrt(#0)", r"\sqrt{#0}"),
    "root_of_squares": Notation("sqrt(#0)", r"\sqrt{#0}"),
    "reciprocal_or_zero": Notation("1 / #0:power", r"\frac{1}{#0}", Binding.PRODUCT, Binding.ATOM),
    "expit": _call("expit", r"\sigma"),
    "log1p": Notation("log1p(#0)", r"\log\left(1 + #0:term\right)"),
    "maximum": Notation("maximum(#0, #1)", r"\max\left(#0, #1\right)"),
    "minimum": Notation("minimum(#0, #1)", r"\min\left(#0, #1\right)"),
    "norm": Notation("norm(#0)", r"\left\|#0\right\|"),
    "det": _call("det", r"\det"),
    "digamma": _call("digamma", r"\psi"),
    "gamma": _call("gamma", r"\Gamma"),
    "gammaln": _call("gammaln", r"\log\Gamma"),
    "mask": Notation(
        "where(#0, #1, 0)", r"\left[#0\right] #1:factor", Binding.ATOM, Binding.PRODUCT
    ),
    "inv": Notation("inv(#0)", "{#0:atom}^{-1}", Binding.ATOM, Binding.POWER),
    "wrap_index": Notation("#0:atom", "#0:atom"),
    "solve": Notation("solve(#0, #1)", "{#0:atom}^{-1} #1:matrix", Binding.ATOM, Binding.MATMUL),
}

_GREEK = frozenset(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "  # noqa: SIM905
    "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split()
)
_ESCAPES = {"\\": r"{\backslash}", "^": r"\hat{\ }", "~": r"{\sim}", " ": r"\ "}
_ESCAPES |= {c: f"\\{c}" for c in "{}_$#%&"} | {c: rf"\text{{{c}}}" for c in "\"'`-"}


def verbatim(text: str) -> str:
    """Any text as LaTeX that shows it, with nothing left that TeX or HTML would act on."""
    shown = [c if c.isprintable() else " " for c in text]
    letters = [c if c.isalnum() else _ESCAPES.get(c, f"{{{c}}}") for c in shown]
    return rf"\mathtt{{{''.join(letters)}}}"


def name(text: str) -> Word:
    """A variable's name: `theta_1` is typeset as a symbol, and what is no identifier verbatim."""
    match = re.fullmatch(r"([A-Za-z]+)(?:_([A-Za-z0-9]+)|(\d+))?", text)
    if not match:
        return Word(text, verbatim(text))
    stem, subscript = match[1], match[2] or match[3]
    stem = f"{{\\{stem}}}" if stem in _GREEK else stem if len(stem) == 1 else rf"\mathit{{{stem}}}"
    return Word(text, f"{stem}_{{{subscript}}}" if subscript else stem)


def variable(text: str, rank: int, primes: int) -> Word:
    """Primes tell apart variables of one name."""
    latex = name(text).notation.latex
    return Word(text + "'" * primes, f"{{{latex}}}" + "'" * primes if primes else latex, rank)


def number(value: float) -> Form:
    return negated(Number(-value)) if value < 0 else Number(value)


def listed(parts: Sequence[Form], separator: Notation = PAIR) -> Form:
    return reduce(lambda a, b: form(separator, a, b), parts) if parts else Word("", "")


def sizes(shape: Sequence[int]) -> Form:
    return number(shape[0]) if len(shape) == 1 else form(TUPLE, listed([*map(number, shape)]))


def filled(notation: Notation, shape: Sequence[int], is_truth: bool = False) -> Form:
    """ONES or ZEROS."""
    return form(notation, listed([sizes(shape), *[Word("bool", "")] * is_truth]))


def call(function: str, *parts: Form, rank: int | None = None) -> Form:
    if function == "transposed_solve":
        function, parts = "solve", (transposed(parts[0]), *parts[1:])
    if function in BY_NAME:
        return form(BY_NAME[function], *parts, rank=rank)
    label = Word(
        function, rf"\operatorname{{{function}}}" if function.isalnum() else verbatim(function)
    )
    return form(Notation("#0(#1)", r"#0\left(#1\right)"), label, listed(parts), rank=rank)


def array(rows: Sequence[Sequence[Form]], rank: int, function: str = "array") -> Form:
    """A vector, given as one row, or a matrix, written out."""
    below = Notation("#0, #1", r"#0 \\ #1")
    beside = below if rank == 1 else Notation("#0, #1", "#0 & #1")
    lines = [form(Notation("[#0]", "#0"), listed(row, beside)) for row in rows]
    text = f"{function}(#0)" if rank == 1 else "array([#0])"
    return form(
        Notation(text, r"\begin{bmatrix} #0 \end{bmatrix}"), listed(lines, below), rank=rank
    )


def columns(vectors: Sequence[Form]) -> Form:
    notation = Notation("column_stack([#0])", r"\begin{bmatrix} #0 \end{bmatrix}")
    return form(notation, listed(vectors, Notation("#0, #1", "#0 & #1")), rank=2)


def negated(value: Form) -> Form:
    return value.parts[0] if value.notation is NEGATIVE else form(NEGATIVE, value, rank=value.rank)


def transposed(matrix: Form) -> Form:
    if matrix.notation is TRANSPOSE:
        return matrix.parts[0]
    opposite = {BY_NAME["inv"]: INVERSE_TRANSPOSE, INVERSE_TRANSPOSE: BY_NAME["inv"]}
    if matrix.notation in opposite:
        return form(opposite[matrix.notation], *matrix.parts, rank=2)
    return form(TRANSPOSE, matrix, rank=2)


def cases(condition: Form, chosen: Form, otherwise: Form, rank: int | None) -> Form:
    """A choice. If the alternative is a choice too, LaTeX lists all their cases under one brace."""
    parts = [condition, chosen]
    parts += (
        otherwise.parts if otherwise.notation.latex.startswith(r"\begin{cases}") else [otherwise]
    )
    pairs, last = range(0, len(parts) - 1, 2), len(parts) - 1
    text = "".join(f"where(#{k}, #{k + 1}, " for k in pairs) + f"#{last}" + ")" * len(pairs)
    rows = "".join(rf"#{k + 1} & #{k} \\ " for k in pairs) + rf"#{last} & \text{{otherwise}}"
    return form(Notation(text, rf"\begin{{cases}} {rows} \end{{cases}}"), *parts, rank=rank)


def total(value: Form) -> Form:
    """The sum of all entries."""
    if value.rank == 1 and value.notation in (DIAGONAL, ROW_SUMS, COLUMN_SUMS):
        return form(TRACE if value.notation is DIAGONAL else TOTAL, *value.parts, rank=0)
    return form(TOTAL, value, rank=0)


def banded(vector: Form, *offset: Form) -> Form:
    """The matrix with that diagonal, and its sign outside."""
    if vector.notation is NEGATIVE:
        return negated(banded(negated(vector), *offset))
    return form(BAND if offset else DIAGONAL, vector, *offset, rank=2)


def closed(entry: Form) -> Form:
    """A form in index notation that has no free index, as a scalar that may be named."""
    return form(entry.notation, *entry.parts, rank=0) if entry.parts else entry
