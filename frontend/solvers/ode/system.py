"""A differential equation as a closed graph of the time, the state and one vector of parameters."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from derivant import optimize
from derivant.arrays.records import Untraceable
from derivant.computations import build, delta
from derivant.computations.checkpoints import captured
from derivant.computations.nodes import Node, walk
from derivant.expressions.errors import DerivantError
from derivant.solvers.arithmetic import FLOAT, is_finite, real, termwise, without_doubts
from derivant.solvers.equation import traced_call
from derivant.solvers.linear_systems import is_sparse
from derivant.solvers.square_matrices import differentiated_solver_of
from derivant.tensor import Tensor

# With more, factorising a dense matrix would take seconds for each step.
_MOST_DENSE_UNKNOWNS = 2000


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
        # How many nodes each evaluation of the rate adds to a graph.
        self.length = len(walk([self._rate], self._outside.__contains__))

    def _at(self, nodes: Sequence[Node], t: Tensor, y: Tensor) -> list[Any]:
        given = self._outside | {self._t: t.node, self._y: y.node}
        return [Tensor(x) for x in build.rewrite(nodes, replaced=given)]

    def rate(self, t: Tensor, y: Tensor) -> Any:
        return self._at([self._rate], t, y)[0]

    def _slope(self, x: Node) -> Node:
        return without_doubts(delta.jacobians(self._rate, [x]))[0]

    def drift(self, t: Tensor, y: Tensor) -> Any:
        """The rate's derivative by the time."""
        return self._at([self._slope(self._t)], t, y)[0]

    @cached_property
    def _jacobian(self) -> Node:
        return self._slope(self._y)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self._jacobian)

    def stage_solver(
        self, shift: Any, t: Tensor, y: Tensor, change: Callable = lambda entries: entries
    ) -> Callable[[Any], Any]:
        """From b to the x with shift * x - J @ x == b, after a `change` to the Jacobian J."""

        def usable(slopes: Any) -> Any:
            # Where a square root starts from 0, a short step gets away without its slope.
            return change(np.where(is_finite(slopes), slopes, 0.0))

        if self.size > _MOST_DENSE_UNKNOWNS and not self.is_sparse:
            raise Untraceable(
                f"A stiff system with a dense Jacobian is compiled for up to "
                f"{_MOST_DENSE_UNKNOWNS} unknowns, not {self.size}.",
                "Call SciPy's solver outside, with jac=dv.jacobian(f, argnums=1).",
            )
        (jacobian,) = self._at([self._jacobian], t, y)
        jacobian = termwise(usable, jacobian) if self.is_sparse else usable(jacobian)
        return differentiated_solver_of(np.diag(shift * np.ones(self.size)) - jacobian)

    def event(self, k: int, t: Tensor, y: Tensor) -> Any:
        return self._at([self._events[k]], t, y)[0].reshape(())
