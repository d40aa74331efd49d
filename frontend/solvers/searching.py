"""What the compiled searches for roots and fits share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from derivant.arrays.assumptions import require
from derivant.arrays.records import Untraceable, in_batch
from derivant.computations import build, delta
from derivant.computations.nodes import Custom, Node, SolverRule
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import frozen, real, termwise, without_doubts
from derivant.solvers.equation import closed_equation, traced_equation
from derivant.solvers.linear_systems import is_sparse
from derivant.tensor import Tensor, as_tensor

# With more, the dense matrices of each step would take seconds.
_MOST_DENSE_UNKNOWNS = 2000


def insist(condition: Any, error: Exception) -> None:
    require(as_tensor(condition).node, error)


def insist_solved(condition: Any, error: Exception) -> None:
    """In a batch nothing is raised, and the member that fails has NaN for its result."""
    if not in_batch.get():
        insist(condition, error)


def refuse(solver: str, **options: Any) -> None:
    """Raise for the first of the options that is true."""
    for name in filter(options.get, options):
        raise Untraceable(
            f"SciPy's {solver} is not compiled with this `{name}`.",
            "Leave the option out, or call the solver through dv.external.",
        )


class Residual:
    """The user's function, traced once for an unknown of the shape of `like`."""

    def __init__(self, f: Callable, like: Any, args: Sequence, is_square: bool = True) -> None:
        trace = traced_equation if is_square else closed_equation
        self._equation, self._values = trace(f, like.node, args)

    def _at(self, node: Node, x: Any) -> Any:
        return Tensor(self._equation.at(node, x.node, self._values))

    def __call__(self, x: Any) -> Any:
        return self._at(self._equation.residual, x)

    def slope(self, x: Any) -> Any:
        """Each equation's derivative by its own unknown, if they are independent."""
        ones = {self._equation.unknown: np.ones_like(x).node}
        return self._at(without_doubts(delta.tangents([self._equation.residual], ones))[0], x)

    @cached_property
    def _jacobian(self) -> Node:
        return without_doubts(delta.jacobians(self._equation.residual, [self._equation.unknown]))[0]

    @cached_property
    def is_sparse(self) -> bool:
        count = self._equation.unknown.size
        if not (found := is_sparse(self._jacobian)) and count > _MOST_DENSE_UNKNOWNS:
            raise Untraceable(
                f"Roots and fits with a dense Jacobian are compiled for up to "
                f"{_MOST_DENSE_UNKNOWNS} unknowns, not {count}.",
                "Call SciPy's solver outside, with jac=dv.jacobian(f).",
            )
        return found

    def jacobian(self, x: Any) -> Any:
        return self._at(self._jacobian, x)

    def entrywise(self, function: Callable, jacobian: Any) -> Any:
        """For estimates of size: terms of a sparse one that share an entry count apart."""
        return termwise(function, jacobian) if self.is_sparse else function(jacobian)

    def column_norms(self, jacobian: Any) -> Any:
        return np.sqrt(np.sum(self.entrywise(np.square, jacobian), 0))

    def _solution(self, error: Any, x: Any, found: Any, is_smooth: Any, others: dict) -> Any:
        """x, with the derivatives that error == 0 implies. `others` fill its placeholders."""
        gate = build.placeholder(x.shape, x.dtype)
        factor = np.broadcast_to(np.where(found & is_smooth, 1.0, np.nan), x.shape)
        others = others | {gate: factor.node}
        parameters = (*self._equation.parameters, *others)
        equation = replace(
            self._equation, residual=(error * Tensor(gate)).node, parameters=parameters
        )
        values = [*self._values, *others.values()]
        x = frozen(np.where(found, x, np.nan))
        return Tensor(Custom((x.node, *values), SolverRule(equation)))

    def root(self, x: Any, found: Any) -> Any:
        """x with its derivatives, or NaN."""
        return self._solution(Tensor(self._equation.residual), x, found, True, {})

    def crossing(self, x: Any, found: Any, is_smooth: Any) -> Any:
        """Likewise for a change of sign, which has derivatives only if it `is_smooth`."""
        error, doubt = Tensor(self._equation.residual), build.placeholder((), x.dtype)
        # A parameter that only moves a jump would have no term to carry the NaN.
        for parameter in self._equation.parameters:
            error = error + Tensor(doubt) * np.sum(real(Tensor(parameter)))
        others = {doubt: np.where(is_smooth, 0.0, np.nan).node}
        return self._solution(error, x, found, is_smooth, others)

    def minimum(self, x: Any, found: Any, is_stationary: Any, is_free: Any, bound: Any) -> Any:
        """Likewise for a least sum of squares, with each unknown free or on its bound."""
        r, unknown = self._equation.residual, self._equation.unknown
        others = {build.placeholder(y.shape, y.dtype): y.node for y in (is_free, bound)}
        free, edge = map(Tensor, others)
        (gradient,) = delta.cotangents([(r, r)], [unknown])
        error = np.where(free, Tensor(gradient), Tensor(unknown) - edge)
        return self._solution(error, x, found, is_stationary, others)
