"""`cond`: a branch that is merged whether or not its source is at hand."""

from collections.abc import Callable
from functools import partial
from typing import Any

from derivant import tracing
from derivant.expressions.errors import user_line
from derivant.tracing import arms
from derivant.transforms.derivatives import reused

Function = Callable[..., Any]


def _cond(if_true: Function, if_false: Function, predicate: Any, *operands: Any) -> Any:
    first, second = (partial(tracing.stand_in(f), *operands) for f in (if_true, if_false))
    return arms.choose(arms.truth(predicate), first, second, user_line())


def cond(predicate: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if predicate else if_false(*operands)`, as one program for both."""
    return reused(_cond, if_true, if_false)(predicate, *operands)
