"""What a failed trace lacked, so that the next one can supply it."""

import traceback
from collections.abc import Iterator
from types import FrameType

from derivant.arrays.constants import Untraceable
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor


def cause(error: BaseException) -> BaseException:
    """Derivant's own error, where NumPy has wrapped it in one that says less."""
    inner = error.__cause__
    return inner if type(error) is ValueError and isinstance(inner, DerivantError) else error


def _frames(error: BaseException) -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_tb(cause(error).__traceback__))


def unknown_value(error: BaseException) -> Node | None:
    """The traced value that Python or NumPy asked to see."""
    asking = [frame for frame in _frames(error) if frame.f_code is Tensor.value.__code__]
    return asking[-1].f_locals["self"].node if asking else None


def needs_lifting(error: BaseException) -> bool:
    """Whether a plain array may have been indexed by a traced value, or assigned one."""
    is_conversion = any(frame.f_code is Tensor.__array__.__code__ for frame in _frames(error))
    return is_conversion or cause(error) is not error or isinstance(error, Untraceable)
