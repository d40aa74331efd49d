"""Generated functions that recognise a repeat of an earlier call, for a fraction of a microsecond.

Each takes the call's own arguments, and gives NotImplemented if their form or anything captured has
changed. The long way then decides, so a shortcut may always decline, and raises no errors of usage.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from derivant import trees
from derivant.calling.arguments import clean, contiguous
from derivant.calling.shortcut_source import FLOATS, Results, Shortcut, Writer, is_flat

if TYPE_CHECKING:
    from derivant.backends.native.binding import Route
    from derivant.calling.specialisation import Specialisation


class Shortcuts(NamedTuple):
    """The ways to call one specialisation again, fastest first. Any may be missing."""

    owner: Specialisation
    # No Python at all: the arguments are the program's inputs, and its outputs the result.
    bare: Route | None = None
    # Python takes the arguments apart, and a native function checks the arrays and runs.
    direct: Shortcut | None = None
    # For any program, and arrays in any layout.
    general: Shortcut | None = None
    # Whether they are for arguments on a device, so that the owner serves no others.
    on_device: bool = False


def can_repeat(owner: Specialisation) -> bool:
    """What was traced for a series holds only for its labels, which no shortcut compares."""
    return not (owner.doubt or any(hasattr(kind, "iloc") for kind in owner.kinds))


def _is_checked_natively(owner: Specialisation, k: int) -> bool:
    """Whether the direct function's own look at a leaf is all that is needed."""
    is_any_float = owner.kinds[k] in FLOATS and owner.is_double
    return k not in owner.pinned and bool(owner.layouts[k][0] or is_any_float)


def _bare(owner: Specialisation) -> Route | None:
    assert isinstance(owner.form, trees.Branch)
    (positional, keywords), signature = owner.form.children, owner.program.signature
    is_bare = (
        is_flat(positional)
        and not keywords.children
        and all(x is not list and _is_checked_natively(owner, k) for k, x in enumerate(owner.kinds))
        and is_flat(owner.result_form)
        and (owner.result_form is None) == (len(signature.arrays) == 1)
        and not (owner.assumed or signature.checks or any(signature.matrices))
    )
    facts, _, others = owner.split_guards
    return facts.before(owner.direct) if owner.direct and is_bare and not others else None


def _direct(owner: Specialisation) -> Shortcut:
    writer = Writer(owner)
    for k, kind in enumerate(owner.kinds):
        if not _is_checked_natively(owner, k):
            writer.check_leaf(k)
        if issubclass(kind, np.generic) and kind not in FLOATS:
            writer.convert(k, np.array)
    results = Results(writer)
    out_fits, filling = results.into_out()
    writer.check(f"out is None or {out_fits}")
    return writer.finished(
        f"if not ({results.succeeds()}): return NotImplemented",
        f"if out is None: return {results.nested()}",
        *filling,
    )


def _cleaning(owner: Specialisation) -> tuple[Writer, list[str]]:
    """A writer whose places hold the program's arrays, and tests of whether each is a copy."""
    writer, copies = Writer(owner), []
    for k in range(len(owner.kinds)):
        writer.check_leaf(k)
    for k in owner.free:
        given = writer.places[k]
        writer.convert(k, contiguous if owner.layouts[k][0] else clean)
        copies += [f"{writer.places[k]} is not {given}"] if owner.layouts[k][0] else []
    return writer, copies


def _general(owner: Specialisation) -> Shortcut | None:
    writer, copies = _cleaning(owner)
    ending = []
    if owner.direct and copies:  # It has declined the arrays as they came.
        results = Results(writer)
        is_worth_it = f"out is None and ({' or '.join(copies)})"
        ending.append(f"if {is_worth_it} and {results.succeeds()}: return {results.nested()}")
    # A program that may be on the wrong path is not run a second time to find that out.
    if not (owner.may_diverge and (owner.direct or owner.assumed)):
        ending.append(f"return {writer.name(owner.run)}([{writer.free_places()}], out)")
    if owner.may_diverge:
        writer.check("out is None")
    is_sure = not owner.may_diverge
    return writer.finished(*ending, "return NotImplemented", is_sure=is_sure) if ending else None


def shortcuts_to(owner: Specialisation) -> Shortcuts:
    if not can_repeat(owner):
        return Shortcuts(owner)
    if not owner.direct or any(owner.orders):
        return Shortcuts(owner, general=_general(owner))
    return Shortcuts(owner, _bare(owner), _direct(owner), _general(owner))


def to_arrays(owner: Specialisation) -> Shortcut:
    """From the arguments to the arrays that the program would take."""
    if not can_repeat(owner):
        return lambda *arguments, **keywords: NotImplemented
    writer = _cleaning(owner)[0]
    writer.check("out is None")
    return writer.finished(f"return [{writer.free_places()}]")
