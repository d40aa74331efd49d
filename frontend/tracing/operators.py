"""Operators, where Python's numbers and lists give them another meaning than arrays do."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from derivant import numpy_api
from derivant.arrays import frames
from derivant.arrays.assumptions import current_path, require
from derivant.arrays.records import UnknownValue
from derivant.numpy_api.registry import np
from derivant.tensor import Tensor, as_tensor
from derivant.tracing import handlers

_PLAIN: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.power: operator.pow,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.negative: operator.neg,
    np.positive: operator.pos,
    np.absolute: operator.abs,
    np.invert: operator.invert,
}
_MAY_RAISE = {np.divide, np.floor_divide, np.remainder, np.divmod, np.power}
_NUMBERS = (float, int, bool)
_SEQUENCES = (list, tuple, str)
# An integer argument has at most 53 bits, so its product with up to this fits in 64.
_SAFE_FACTOR = 1024


def _kind(operand: Any) -> str:
    """The kind of a scalar's dtype, or nothing for anything else."""
    if type(operand) is Tensor:
        return "" if operand.shape else operand.dtype.kind
    return {float: "f", int: "i", bool: "b"}.get(type(operand), "")


def _is_python(operand: Any) -> bool:
    return operand.weak if type(operand) is Tensor else type(operand) in _NUMBERS


def _on_sequences(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    for count, items in [(first, second), (second, first)]:
        is_count = type(count) is Tensor and _kind(count) in ("i", "u")
        if ufunc is np.multiply and is_count and type(items) in _SEQUENCES:
            return items * operator.index(count)
    if ufunc is np.add and all(
        type(x) is list or getattr(x, "is_list", 0) for x in (first, second)
    ):
        return [*first, *second]
    return numpy_api.operate(ufunc, first, second)


def _require_no_overflow(ufunc: np.ufunc, first: Any, second: Any, result: Tensor) -> None:
    """Python's integers have no limit. Past 64 bits, the arguments must be known while tracing."""
    path = current_path()
    is_small = any(type(x) is int and abs(x) <= _SAFE_FACTOR for x in (first, second))
    is_argument = not any(type(x) is Tensor and x.node.operands for x in (first, second))
    if not path or (ufunc is np.multiply and is_small and is_argument and not path.is_repeating):
        return
    if ufunc is np.left_shift:
        ufunc, second = np.multiply, np.exp2(second)
    with np.errstate(all="ignore"):
        fits = as_tensor(abs(ufunc(as_tensor(first).astype(float), second)) < 2.0**62).node
    if path.is_repeating or path.at_hand(fits) is not None:
        way_out = "Compute it in floating point."
        require(fits, UnknownValue(result.node, "An integer of more than 64 bits", way_out))


def _on_numbers(ufunc: np.ufunc, operands: tuple) -> Any:
    kinds = {*map(_kind, operands)}
    if kinds == {"b"}:  # in Python, True + True is 2
        operands = tuple([numpy_api.operate(np.add, x, 0) for x in operands])
    if ufunc in _MAY_RAISE and handlers.is_awaited():
        return handlers.attempt(_PLAIN[ufunc], partial(numpy_api.operate, ufunc), *operands)
    result = numpy_api.operate(ufunc, *operands)
    if ufunc in (np.multiply, np.power, np.left_shift) and _kind(result) == "i":
        _require_no_overflow(ufunc, *operands, result)  # type: ignore[call-arg]
    return result


def operate(ufunc: np.ufunc, *operands: Any) -> Any:
    first, last = operands[0], operands[-1]
    path = current_path()
    has_handlers = path is not None and path.has_handlers
    is_sequence = type(first) in _SEQUENCES or type(last) in _SEQUENCES
    is_whole = _kind(first) in ("b", "i") and _kind(last) in ("b", "i")
    # Derivant's own functions are written with NumPy's meaning in mind.
    if not (ufunc in _PLAIN and (is_sequence or is_whole or has_handlers)) or frames.is_ours(
        frames.asker()
    ):
        return numpy_api.operate(ufunc, *operands)
    if is_sequence:
        return _on_sequences(ufunc, first, last)
    if path and (_kind(first) == _kind(last) == "b" or (has_handlers and ufunc in _MAY_RAISE)):
        path.tells_floats_apart = True
    if _is_python(first) and _is_python(last):
        return _on_numbers(ufunc, operands)
    if has_handlers and handlers.numpy_raises() and handlers.is_awaited():
        return handlers.attempt(_PLAIN[ufunc], partial(numpy_api.operate, ufunc), *operands)
    return numpy_api.operate(ufunc, *operands)
