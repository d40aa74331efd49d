"""Operations inside a `try` that raise in Python where a kernel gives NaN, such as `1 / 0.0`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from derivant import trees
from derivant.arrays import frames
from derivant.arrays.assumptions import Path, current_path, require
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor


def numpy_raises() -> bool:
    """Whether NumPy's warnings of overflow and the like are exceptions at present."""
    return "raise" in np.geterr().values() or any(
        action == "error" and issubclass(RuntimeWarning, category)
        for action, _, category, *_ in warnings.filters
    )


def is_awaited() -> bool:
    """Whether the traced code would catch an exception that was raised here."""
    return (path := current_path()) is not None and path.has_handlers and frames.is_handled()


def _at_hand(path: Path, operands: Any) -> Any:
    """The same nest of plain values, or None inside a loop or a batch."""
    leaves, form = trees.flatten(operands)
    for k, leaf in enumerate(leaves):
        if type(leaf) is list:
            leaves[k] = _at_hand(path, tuple(leaf))
        elif isinstance(leaf, Tensor):
            value = path.at_hand(leaf.node)
            leaves[k] = value if value is None else value.item() if leaf.weak else value.copy()[()]
    return None if any(leaf is None for leaf in leaves) else trees.unflatten(form, leaves)


def _floats(result: Any) -> list:
    return [
        y for y in trees.flatten(result)[0] if np.result_type(getattr(y, "dtype", y)).kind == "f"
    ]


def rehearse(plain: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
    """What the plain function gives for the values at hand, or None. It may well raise."""
    path = current_path()
    assert path is not None
    if (given := _at_hand(path, (args, kwargs))) is None:
        return None
    try:
        return plain(*given[0], **given[1])
    except Exception as error:
        path.require_live()
        path.meet(error)
        raise


def check_index(shape: tuple[int, ...], key: Any) -> None:
    if frames.is_handled():
        rehearse(np.broadcast_to(0, shape).__getitem__, (key,), {})


def attempt(
    plain: Callable[..., Any], on_tensors: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    """`on_tensors` of the arguments, which raises as `plain` does."""
    expected = rehearse(plain, args, kwargs)
    result = on_tensors(*args, **kwargs)
    if (
        (path := current_path())
        and path.is_live()
        and not all(np.isfinite(y).all() for y in _floats(expected))
    ):
        path.distrust("a value that is not finite arose inside a `try`")
        return result
    for y in _floats(result):
        if isinstance(y, Tensor):
            error = DerivantError(
                "This fails for some row or step, and an `except` clause cannot run for only that.",
                "Test for the bad case with `if` or np.where.",
            )
            require(np.isfinite(y).node, error)  # type: ignore[attr-defined]
    return result
