"""What a failed trace lacked, so that the next one can supply it."""

import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from derivant.arrays.records import Refusal, UnknownValue, Untraceable
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor
from derivant.tracing.ownership import is_users


def cause(error: BaseException) -> BaseException:
    """Derivant's own error, where NumPy has wrapped it in one that says less."""
    inner = error.__cause__
    return inner if type(error) is ValueError and isinstance(inner, DerivantError) else error


def unknown_value(error: BaseException | None) -> UnknownValue | None:
    """The request for a value that led to the error, if one did."""
    while error is not None and not isinstance(error, UnknownValue):
        error = error.__cause__
    return error


def _frames(error: BaseException) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_tb(cause(error).__traceback__))


def _is_swallowed(refusal: Refusal) -> bool:
    """Whether the user's code caught it, or NumPy did while it filled an array."""
    last = next(_frames(refusal), None)
    return last is not None and (
        last.f_code is Tensor.__float__.__code__ or is_users(last.f_globals)
    )


def is_scipys(error: BaseException) -> bool:
    """Whether a function of SciPy was refused."""
    return isinstance(refusal := cause(error), Refusal) and str(refusal).startswith("scipy.")


def arose_in_library(error: BaseException) -> bool:
    """Whether the library itself raised it, and not a callback of the user's."""
    return not any(is_users(frame.f_globals) for frame in _frames(error))


def raise_swallowed(refusals: list[Refusal], escaped: Exception | None = None) -> None:
    """Fail after all if an `except` clause took a refusal, since the trace then followed it."""
    for refusal in refusals:
        if escaped is not None and refusal is cause(escaped):
            return
        if _is_swallowed(refusal):
            refusal.add_note("An `except` clause caught this, and would have run on every call.")
            raise refusal from None


def _passed(error: BaseException, *methods: Callable[..., Any]) -> bool:
    codes = [method.__code__ for method in methods]
    return any(frame.f_code in codes for frame in _frames(error))


def may_need_lifting(error: BaseException) -> bool:
    """Whether a number was wanted, which NumPy does to fill a plain array."""
    return _passed(error, Tensor.__float__, Tensor.__int__)


def needs_lifting(error: BaseException) -> bool:
    """Whether a plain array may have been indexed by a traced value, or assigned one."""
    is_conversion = _passed(error, Tensor.__array__)
    return is_conversion or cause(error) is not error or isinstance(error, Untraceable)
