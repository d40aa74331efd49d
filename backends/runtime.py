"""What a back end provides."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from derivant.backends.generation import Generated
from derivant.backends.memory import Original
from derivant.backends.module import Module
from derivant.backends.rendering.c_family import CFamily
from derivant.optimize.schedule.target import Target


class Executable(Protocol):
    workspace_bytes: int
    # Outputs that never change, by position. `run` may be given an empty array for such a one.
    originals: Mapping[int, Original]

    def direct(self, watched: Collection[int]) -> Callable[..., Any] | None:
        """A function from the arguments themselves to the outputs, if there can be one.

        That gives NotImplemented if they do not fit, or if an output that is `watched` has a NaN.
        """

    def run(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
    ) -> Collection[int] | None:
        """Fill the outputs, which overlap neither the inputs nor each other.

        It may give the positions of those that it knows to be finite.
        """


class Runtime(Protocol):
    """A back end that compiles kernels."""

    name: str
    device: str
    target: Target
    # Everything besides the graph that its code depends on.
    key: tuple

    @property
    def language(self) -> type[CFamily]:
        """What its kernels are shown in."""

    def build(self, generated: Generated) -> tuple[Executable, bytes]:
        """Compile the module. The bytes are what `load` needs to do without the compiler."""

    def load(self, module: Module, binary: bytes) -> Executable | None:
        """None if the binary does not suit this device after all."""
