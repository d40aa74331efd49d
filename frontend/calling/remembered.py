"""A compiled function that answers a repeat of its last call from memory."""

from typing import Any, NamedTuple

import numpy as np

from derivant.calling.compiled import Compiled
from derivant.calling.specialisation import Specialisation

# Up to here a copy of an array's bytes is made sooner than a view of them.
_MAX_COPIED_BYTES = 2**13


def _bytes_of(array: np.ndarray) -> bytes | memoryview:
    return array.tobytes() if array.nbytes <= _MAX_COPIED_BYTES else array.data


class Answer(NamedTuple):
    source: Specialisation
    result: Any
    # The bytes of the program's inputs. A bytearray compares with any buffer by memcmp.
    inputs: list[bytearray] | None


class Remembered:
    """For solvers that ask for the parts of one result in separate callbacks.

    The result is shared between the askers, who must not change it.
    """

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._last: Answer | None = None

    def answer(self, *args: Any) -> Answer:
        arrays, last = NotImplemented, self._last
        if last:
            # This also checks that nothing captured has changed.
            arrays = last.source.to_arrays(*args)
            if arrays is not NotImplemented and last.inputs == [*map(_bytes_of, arrays)]:
                return last
        source, result = self._compiled._served(args)
        if not last or source is not last.source:
            arrays = source.to_arrays(*args)
        inputs = None if arrays is NotImplemented else [bytearray(_bytes_of(x)) for x in arrays]
        self._last = answer = Answer(source, result, inputs)
        return answer
