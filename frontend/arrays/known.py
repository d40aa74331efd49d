"""Conversions that need an array's value while tracing: `bool`, `float`, `np.asarray` and so on."""

import operator
import sys
from typing import Any

import numpy as np

from derivant.arrays import constants, frames
from derivant.arrays.assumptions import current_path, decided
from derivant.arrays.records import Refusal, UnknownValue
from derivant.arrays.surface import ArraySurface, numpy_api
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Node

_AS_A_NUMBER = (
    "Compiled code, `%` formatting or a plain array wants the number itself. Wrap compiled code in "
    "dv.external, make arrays inside the traced function, or pass it through static_argnums."
)
_AS_AN_ARRAY = (
    "Use the functions listed in docs/numpy.md. To index a NumPy array by a traced value, use "
    "np.take; to fill one, make it with np.zeros inside the traced function. Wrap compiled code "
    "in dv.external."
)


class _MissingAttribute(Refusal, AttributeError):
    pass


class KnownValue(ArraySurface):
    __slots__ = ()

    @property
    def node(self) -> Node:
        raise NotImplementedError

    def value(self, need: str, way_out: str = "Pass it through static_argnums.") -> np.ndarray:
        """Its read-only value. `need` says what wants it, should it not be known while tracing."""
        node = self.node
        if not node.is_static and node.dtype.kind == "f":  # its derivative would be lost
            raise UnknownValue(node, need, way_out)
        array = (evaluate(node) if node.is_static else decided(node, need, way_out)).view()
        array.flags.writeable = False
        return array

    def _in_message(self) -> np.ndarray | None:
        """Its value in this call (NaN in a batch), if wanted for an error message. Else None."""
        path = current_path()
        if path is None or not frames.is_about_to_raise(frames.asker()):
            return None
        value = path.at_hand(self.node)
        return np.array(np.nan) if value is None else value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if constants.is_sparse_operator(sys._getframe(1)):
            # scipy.sparse hands `S @ t` on to t only if t looks like one opaque object.
            return np.empty((), object)
        need = "Conversion to a NumPy array"
        if self.dtype.kind in "biu" and not self.node.is_static:  # too many values to follow
            raise UnknownValue(self.node, need, _AS_AN_ARRAY)
        array = self.value(need, _AS_AN_ARRAY)
        return np.array(array, dtype, copy=copy or None, order="C")

    def __bool__(self) -> bool:
        if self.size != 1:
            return bool(np.empty(min(self.size, 2)))  # NumPy's own error
        return bool(
            (self if self.dtype.kind == "b" else self != 0).value(
                "`if` (or `while`, `and`, `or`, `not`, Python's `max` or `min`)",
                "A row of vmap, a step of a loop or a variable has no one value, so the arms must "
                "be joined: that needs their source, and results of one shape. Use np.where or "
                "dv.cond.",
            )
        )

    def __float__(self) -> float:
        shown = self._in_message()
        return float(self.value("float()", _AS_A_NUMBER) if shown is None else shown)

    def __int__(self) -> int:
        shown = self._in_message()
        return int(self.value("int()", _AS_A_NUMBER) if shown is None else np.nan_to_num(shown))

    def __complex__(self) -> complex:
        return complex(self.value("complex()", "Carry real and imaginary parts as two arrays."))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(
            self.value(
                "A size, a slice bound or a list index",
                "Pass it through static_argnums. A window of fixed length is x[i + np.arange(n)].",
            )
        )

    @property
    def flags(self) -> Any:
        return numpy_api().flags.Flags(self)

    def setflags(self, write: bool) -> None:
        self.flags.writeable = write

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        if not self.node.is_static:
            raise _MissingAttribute(
                f"The array attribute `{name}` cannot be traced.", "See docs/numpy.md."
            )
        array = np.asarray(self)
        array.flags.writeable = False  # A write to it would not come back.
        return getattr(array, name)
