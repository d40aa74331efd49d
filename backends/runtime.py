"""What a back end provides."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from derivant.computations.nodes import Node, Variable
from derivant.expressions.errors import SourceLine


class KernelInfo(NamedTuple):
    """One kernel or library call, with its work and memory traffic for one run of it."""

    name: str
    source: str
    operations: int
    bytes: int
    arguments: tuple[str, ...]
    lines: tuple[SourceLine, ...]
    nodes: tuple[Node, ...] = ()


class Executable(Protocol):
    source: str
    kernels: Sequence[KernelInfo]
    workspace_bytes: int
    # Takes the arguments themselves and returns the results, or NotImplemented if they do not fit.
    direct: Callable[..., Any] | None

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Fill the outputs, which overlap neither the inputs nor each other."""


class Runtime(Protocol):
    name: str
    device: str
    # Everything besides the graph that its code depends on.
    key: tuple

    def generate(self, inputs: Sequence[Variable], outputs: Sequence[Node]) -> Any:
        """Code for an optimized graph, as a value that can be pickled."""

    def load(self, code: Any) -> Executable: ...
