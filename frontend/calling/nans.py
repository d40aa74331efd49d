"""Finding the operation behind a NaN."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from derivant.backends import Program
from derivant.computations import singular
from derivant.computations.evaluate import Evaluator
from derivant.computations.nodes import Call, Constant, Map, Node, Scan, Variable
from derivant.expressions import functions as fn
from derivant.expressions.detours import detour
from derivant.expressions.errors import DerivantError
from derivant.optimize import optimize
from derivant.optimize.sparsity import compress

# One item for each open `debug_nans` block.
watchers: list[None] = []


@contextmanager
def debug_nans() -> Iterator[None]:
    """In this block, a compiled call whose result has a NaN raises, and says where it arose.

    It holds in all threads. Each call is evaluated a second time, in NumPy, so it is slow.
    """
    watchers.append(None)
    try:
        with detour():
            yield
    finally:
        watchers.pop()


def _nans(value: Any) -> np.ndarray:
    return np.isnan(value if not isinstance(value, list) else np.concatenate(value, axis=None))


def _carried(node: Node, k: int, operand: Node, values: dict, seen: np.ndarray) -> np.ndarray:
    """The NaNs of an operand that may be behind the NaNs `seen` in the node."""
    nans = _nans(values[operand])
    if not isinstance(node, Map):
        return nans
    if node.function in (fn.where, fn.mask):
        seen = seen & (values[node.operands[0]] == (k == 1))
    return nans & seen if operand.shape else nans & seen.any()


def _problem(node: Node, values: dict, seen: np.ndarray) -> str:
    if isinstance(node, Variable):
        return "An argument already holds a NaN."
    if isinstance(node, Constant):
        return "A constant holds a NaN."
    if singular.is_refusal(node):
        return "A derivative is taken at a tie, and no limit was found there."
    if isinstance(node, Map):
        place = tuple(map(int, np.unravel_index(seen.argmax(), seen.shape)))
        operands = [np.broadcast_to(values[x], node.shape)[place].item() for x in node.operands]
        where = f" at index {list(place)}" if place else ""
        return f"{node.function.name}({', '.join(map(repr, operands))}) gave a NaN{where}."
    name = (
        node.routine.name
        if isinstance(node, Call)
        else "A loop"
        if isinstance(node, Scan)
        else "A sum"
    )
    return f"{name} gave a NaN."


def inspect(program: Program, arrays: Sequence[np.ndarray]) -> None:
    """Raise if a result has a NaN, naming the first operation on the way to it that made one."""
    results = [y if isinstance(y, np.ndarray) else y.data for y in program(arrays)]
    for node, result, matrix in zip(program.graph, results, program.signature.matrices):
        if np.isnan(result).any():
            # A NaN that the conventions also give has the plainer cause.
            for doubts in (False, True):
                (graph,) = singular.unmarked([node], doubts)
                graph = compress(optimize([graph])[0])[2] if matrix else graph
                _blame(graph, dict(zip(program.inputs, arrays)))


def _blame(node: Node, given: dict) -> None:
    evaluator = Evaluator([node])
    values = dict(evaluator.values(given))
    inputs, seen = dict(evaluator.steps), _nans(values[node])
    if not seen.any():
        return
    while not singular.is_refusal(node) and (
        causes := [
            (operand, nans)
            for k, operand in enumerate(inputs[node])
            if (nans := _carried(node, k, operand, values, seen)).any()
        ]
    ):
        node, seen = causes[0]
    raise DerivantError(
        _problem(node, values, seen),
        "It is on this line or in its derivative. Keep the operand in range, or select "
        "the valid entries with np.where.",
        node.line,
    )
