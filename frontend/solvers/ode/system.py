"""A differential equation as a closed graph of the time, the state and one vector of parameters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant import optimize
from derivant.computations import build, delta, singular
from derivant.computations.checkpoints import captured
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError
from derivant.solvers.equation import traced_call
from derivant.tensor import Tensor, as_tensor

FLOAT = np.dtype(np.float64)


def real(value: Any) -> Any:
    return Tensor(build.cast(as_tensor(value).node, FLOAT))


def without_doubts(derivatives: Sequence[Node]) -> list[Node]:
    """A kink that a path meets for an instant does not change the path's derivative."""
    return singular.unmarked(derivatives)


class System:
    """`functions` of (t, y) are traced once. The first is the rate, and the others are events.

    All traced numbers that they and the `settings` read are packed into the vector `parameters`,
    for which `placeholder` stands in every graph that is made from them.
    """

    def __init__(self, functions: Sequence[Callable], size: int, settings: Sequence[Any]) -> None:
        self.size = size
        self._t, self._y = build.placeholder((), FLOAT), build.placeholder((size,), FLOAT)
        outputs = [
            real(traced_call(f, Tensor(self._t), Tensor(self._y))).ravel().node for f in functions
        ]
        if outputs[0].size != size:
            raise DerivantError(
                f"The right-hand side has {outputs[0].size} entries for {size} unknowns.",
                "Return one rate for each entry of the state.",
            )
        outputs += [real(value).node for value in settings]
        read = captured(outputs, [self._t, self._y])
        values = [Tensor(x) for x in read if x.dtype.kind == "f" and not x.is_static]
        parts = [real(value.ravel()) for value in values]
        self.parameters = real(np.concatenate(parts) if parts else np.zeros(0)).node
        self.placeholder = build.placeholder(self.parameters.shape, FLOAT)
        unpacked, start = {x: x for x in read}, 0
        for value in values:
            part = Tensor(self.placeholder)[start : (start := start + value.size)]
            unpacked[value.node] = part.reshape(value.shape).astype(value.dtype).node
        outputs = build.rewrite(outputs, replaced=unpacked)
        outputs = optimize.stabilise(outputs, [x for x in read if unpacked[x] is x])
        self._rate, *self._events = outputs[: len(functions)]
        self.settings: list[Any] = [Tensor(x) for x in outputs[len(functions) :]]
        self._outside = {x: x for x in read if unpacked[x] is x}

    def _at(self, nodes: Sequence[Node], t: Tensor, y: Tensor) -> list[Any]:
        given = self._outside | {self._t: t.node, self._y: y.node}
        return [Tensor(x) for x in build.rewrite(nodes, replaced=given)]

    def rate(self, t: Tensor, y: Tensor) -> Any:
        return self._at([self._rate], t, y)[0]

    def slopes(self, t: Tensor, y: Tensor) -> list[Any]:
        """The rate's derivatives by the time and by the state."""
        slopes = without_doubts([delta.jacobians(self._rate, [x])[0] for x in (self._t, self._y)])
        return self._at(slopes, t, y)

    def event(self, k: int, t: Tensor, y: Tensor) -> Any:
        return self._at([self._events[k]], t, y)[0].reshape(())
