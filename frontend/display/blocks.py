"""The forms of loops, equations and integrals, which bind variables of their own."""

from collections.abc import Callable, Sequence

from derivant.computations.nodes import Call, Node
from derivant.display import forms
from derivant.display import stand_in_routines as routines
from derivant.display.forms import Block, Bound, Form, Notation, Outcome, form

_SOLVES = Notation("#0 solves #1 == 0", r"#0 &\text{ solves } #1 = 0")
_INTEGRAL = Notation(
    "#0 = integral(#2, #1, #3, #4)", r"#0 &= \int_{#3}^{#4} #2:term \, \mathrm{d}#1"
)
_AT_TIMES = Notation("#0 = #1 at #2 = #3, with", r"#0 &= #1 \text{ at } #2 = #3, \text{ with}")
_RATE = Notation("d#0/d#1 = #2", r"\frac{\mathrm{d}#0}{\mathrm{d}#1} = #2")
_INITIALLY = Notation("#0(#1) = #2", r"#0\left(#1\right) = #2")
_BECOMES = Notation("#0 = #1", r"#0 \leftarrow #1")
_WHILE = Notation("while #0:", r"&\text{while } #0 \text{:}")
_FOR = Notation("for #0 in range(#1):", r"&\text{for } #0 = 0, \dots, #2 \text{:}")
_BACKWARDS = Notation("for #0 in reversed(range(#1)):", r"&\text{for } #0 = #2, \dots, 0 \text{:}")


def bound_by(node: Node) -> dict[Node, Form]:
    """The variables that the node binds, if any."""
    if not isinstance(node, Call):
        return {}
    x = node.operands[0]
    if isinstance(node.routine, routines.Repetition):
        carries = node.operands[2 : 2 + node.routine.carries]
        return {x: Bound("ikn", 0, x)} | {y: _fresh(y, y.ndim) for y in carries}
    if node.routine is routines.EVOLUTION:
        states = zip(node.operands[3 : 3 + (len(node.operands) - 3) // 3], "yS")
        return {x: Bound("t", 0, x)} | {y: Bound(letter, y.ndim, y) for y, letter in states}
    letters = {routines.SOLUTION: "xz", routines.INTEGRAL: "tx"}.get(node.routine)
    return {x: Bound(letters, x.ndim, x)} if letters else {}


def _fresh(identity: object, rank: int) -> Bound:
    return Bound(forms.letters_for(rank), rank, identity)


def block_form(node: Call, whole: Callable[[Node], Form]) -> Form | None:
    """None for any other call."""
    parts = [*map(whole, node.operands)]
    match node.routine:
        case routines.ROW:
            return form(forms.SUBSCRIPT, *parts, rank=node.ndim or None)
        case routines.SOLUTION:
            return Outcome(Block((), form(_SOLVES, *parts), (), (parts[0],)), 0)
        case routines.INTEGRAL:
            value = _fresh(node, node.ndim)
            return Outcome(Block((), form(_INTEGRAL, value, *parts), (), (value, parts[0])), 0)
        case routines.EVOLUTION:
            return _evolution(node, *parts)
        case routines.Repetition() as routine:
            return _loop(node, routine, parts)
        case routines.Outcome() as routine:
            assert isinstance(parts[0], Block)
            return Outcome(parts[0], routine.position)
    return None


def _evolution(node: Call, time: Form, start: Form, times: Form, *parts: Form) -> Form:
    n = len(parts) // 3
    states, initials, rates = parts[:n], parts[n : 2 * n], parts[2 * n :]
    stacks = [_fresh((node, state), 1 + (state.rank or 0)) for state in states]
    head = form(_AT_TIMES, forms.listed(stacks), forms.listed(states), time, times)
    body = [form(_RATE, state, time, rate) for state, rate in zip(states, rates)]
    body += [form(_INITIALLY, state, start, value) for state, value in zip(states, initials)]
    return Block((), head, tuple(body), (*stacks, *states, time))


def _loop(node: Call, routine: routines.Repetition, parts: Sequence[Form]) -> Form:
    counter, condition, *rest = parts
    n, length = routine.carries, routine.length
    carries, starts, updates, rows = rest[:n], rest[n : 2 * n], rest[2 * n : 3 * n], rest[3 * n :]
    before = [form(forms.EQUALS, *pair) for pair in zip(carries, starts)]
    stacks, body = list[Form](), list[Form]()
    for row, source in zip(rows, node.operands[2 + 3 * n :]):
        stacks.append(stack := _fresh((node, len(stacks)), source.ndim + 1))
        empty = forms.filled(forms.ZEROS, (length or 0, *source.shape), source.dtype.kind == "b")
        before.append(form(forms.EQUALS, stack, empty))
        body.append(form(_BECOMES, form(forms.SUBSCRIPT, stack, counter), row))
    if changes := [pair for pair in zip(carries, updates) if pair[0] is not pair[1]]:
        body.append(form(_BECOMES, *map(forms.listed, zip(*changes))))
    if length is None:
        head = form(_WHILE, condition)
    else:
        notation = _BACKWARDS if routine.reverse else _FOR
        head = form(notation, counter, forms.number(length), forms.number(length - 1))
    return Block(tuple(before), head, tuple(body), (*carries, *stacks, counter))
