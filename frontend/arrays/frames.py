"""What the user's code is doing at this moment, read from its bytecode."""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType

_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR")
_ENDS_A_BLOCK = ("JUMP", "POP_JUMP", "RETURN", "YIELD", "FOR_ITER", "RERAISE")
# Modules that only forward an operator or a builtin. `asker` skips their frames.
_GO_BETWEENS = (
    "derivant.arrays.surface",
    "derivant.arrays.known",
    "derivant.tensor",
    "derivant.tracing.scalars",
    "derivant.tracing.arms",
)


@lru_cache(maxsize=512)
def _instructions(code: CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    """The instructions, and the position among them of each offset."""
    listed = list(dis.get_instructions(code))
    return listed, {instruction.offset: k for k, instruction in enumerate(listed)}


def is_about_to_call(frame: FrameType) -> bool:
    """Whether the name or attribute that the frame is loading is called right there."""
    listed, positions = _instructions(frame.f_code)
    k = positions[frame.f_lasti]
    return listed[k].opname in _LOADS and _calls(listed, k)


def next_attribute(frame: FrameType) -> str:
    """The attribute that the frame takes next from what it is loading, if it takes one."""
    listed, positions = _instructions(frame.f_code)
    k = positions[frame.f_lasti]
    following = next(x for x in listed[k + 1 : k + 5] if x.opname != "EXTENDED_ARG")
    is_chain = listed[k].opname in _LOADS and following.opname == "LOAD_ATTR"
    return following.argval if is_chain else ""


def methods_called(code: CodeType) -> set[str]:
    listed = _instructions(code)[0]
    return {x.argval for k, x in enumerate(listed) if x.opname == "LOAD_ATTR" and _calls(listed, k)}


def _calls(listed: list[dis.Instruction], k: int) -> bool:
    return bool((listed[k].arg or 0) & 1) or listed[k + 1].opname == "PUSH_NULL"


def is_about_to_raise(frame: FrameType) -> bool:
    """Whether straight-line code leads from here to a `raise`, as it does in building a message."""
    listed, positions = _instructions(frame.f_code)
    for instruction in listed[positions.get(frame.f_lasti, len(listed)) :]:
        if instruction.opname.startswith(("RAISE_VARARGS", *_ENDS_A_BLOCK)):
            return instruction.opname == "RAISE_VARARGS"
    return False


@lru_cache(maxsize=512)
def handled_ranges(code: CodeType) -> list[range]:
    """The offsets from which an exception reaches an `except`, a `finally` or a `suppress`."""
    if dis.opmap["PUSH_EXC_INFO"] not in code.co_code[::2]:
        return []
    listed, positions = _instructions(code)
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    targets = {range(entry.start, entry.end): entry.target for entry in entries}

    def is_handled(target: int | None) -> bool:
        while target is not None:
            k = positions[target]
            if listed[k].opname == "PUSH_EXC_INFO" and (
                listed[k + 1].opname != "WITH_EXCEPT_START" or "suppress" in code.co_names
            ):
                return True
            target = next((t for span, t in targets.items() if target in span), None)
        return False

    return [span for span, target in targets.items() if is_handled(target)]


def is_handled() -> bool:
    """Whether a handler in the traced code would see an exception that was raised here."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        # Only the traced copies of functions have a subclass of dict for their globals.
        if type(frame.f_globals) is not dict and any(
            frame.f_lasti in span for span in handled_ranges(frame.f_code)
        ):
            return True
        frame = frame.f_back
    return False


def asker() -> FrameType:
    """The frame whose code called the operator or builtin that is now running."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_GO_BETWEENS):
        frame = frame.f_back
    return frame


def library_at_work() -> str:
    """The function or class of SciPy or pandas that the user's code has called, if any."""
    frame: FrameType | None = sys._getframe(1)
    name = ""
    while frame and type(frame.f_globals) is dict:
        home = frame.f_globals.get("__name__", "")
        if home.startswith(("scipy.", "pandas.")):
            name = f"{home.partition('._')[0]}.{frame.f_code.co_qualname.removesuffix('.__init__')}"
        frame = frame.f_back
    return name if frame else ""


def is_ours(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").startswith("derivant.")
