"""The back end that needs no compiler: it evaluates the optimized graph with NumPy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant.computations.evaluate import Evaluator
from derivant.computations.nodes import Node, Variable


class Interpreter:
    source = ""
    direct: Callable[..., Any] | None = None

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Node]) -> None:
        self.inputs, self.evaluator = inputs, Evaluator(outputs)
        self.workspace_bytes = self.evaluator.peak_bytes

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        for output, value in zip(outputs, self.evaluator(dict(zip(self.inputs, inputs)))):
            output[...] = value
