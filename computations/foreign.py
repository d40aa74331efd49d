"""Routines that call the user's own code on the host, for one member of a batch at a time."""

import uuid
import weakref
from collections.abc import Callable

import numpy as np

from derivant.computations.nodes import Call, Node, Routine, TangentRule

_alive: weakref.WeakValueDictionary[str, ForEach] = weakref.WeakValueDictionary()


def _named(token: str) -> ForEach:
    return _alive[token]


class ForEach:
    """A function over the leading axes of its operands; the first has `rank` axes of its own.

    It pickles as a token, so the disk cache never takes one function's program for another's.
    """

    def __init__(self, function: Callable[..., np.ndarray], rank: int) -> None:
        self.function, self.rank, self.token = function, rank, uuid.uuid4().hex
        _alive[self.token] = self

    def __call__(self, *operands: np.ndarray) -> np.ndarray:
        batch = operands[0].shape[: operands[0].ndim - self.rank]
        # Each gets copies, which it may change or keep.
        rows = [self.function(*[np.array(x[k]) for x in operands]) for k in np.ndindex(batch)]
        return np.reshape(rows, batch + rows[0].shape)

    def __reduce__(self) -> tuple:
        return _named, (self.token,)


# (the flat point, a flat vector) -> the product of the Jacobian, or its transpose, with it
Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _by_columns(product: Product | None, transposed: Product | None) -> Callable[..., np.ndarray]:
    def columns(point: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        if product:
            return np.array([product(point, column) for column in matrix.T]).T
        assert transposed is not None
        return np.array([transposed(point, unit) for unit in np.eye(len(matrix))]) @ matrix

    return columns


def linear_routine(
    name: str, forward: Product | None, backward: Product | None, by_point: TangentRule
) -> Routine:
    """A square linear map of its last operand, given at least one way to apply it."""

    def routine(k: int, *products: Product | None) -> Routine:
        def transposed(point: Node, matrix: Node) -> Node:
            return Call((point, matrix), pair[1 - k], matrix.shape, matrix.dtype)

        return Routine(name, ForEach(_by_columns(*products), 1), by_point, transposed)

    pair = routine(0, forward, backward), routine(1, backward, forward)
    return pair[0]
