"""Conjugate gradients as a compiled loop, and SciPy's `cg` on it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from scipy.sparse.linalg import LinearOperator

from derivant import tracing
from derivant.computations import delta
from derivant.computations.nodes import Custom, Node, SolverRule
from derivant.numpy_api.registry import np
from derivant.solvers.arithmetic import frozen, norm, real
from derivant.solvers.equation import traced_equation
from derivant.solvers.searching import refuse
from derivant.tensor import Tensor
from derivant.transforms.while_loops import traced_while

Operator = Callable[[Any], Any]

_DEFAULT_RTOL = 1e-5


class Iterate(NamedTuple):
    x: Any
    error: Any
    direction: Any
    # The square of the error before this one, in the preconditioner's norm.
    energy: Any
    passes: Any


def conjugate_gradients(
    times: Operator, precondition: Operator, x0: Any, error: Any, goes_on: Callable[[Iterate], Any]
) -> Iterate:
    """`error` is the right-hand side less the product with `x0`."""

    def step(old: Iterate) -> Iterate:
        descent = precondition(old.error)
        energy = old.error @ descent
        direction = descent + energy / old.energy * old.direction
        change = times(direction)
        reach = energy / (direction @ change)
        x, error = old.x + reach * direction, old.error - reach * change
        return Iterate(x, error, direction, energy, old.passes + 1)

    return traced_while(goes_on, step, Iterate(x0, error, np.zeros(x0.shape), 1.0, 0))


def _as_function(operator: Any) -> Operator:
    """A `LinearOperator`'s public methods would turn their argument into a plain array."""
    if not isinstance(operator, LinearOperator):
        return lambda x: operator @ x
    if hasattr(operator, "A"):  # from `aslinearoperator`
        return _as_function(operator.A)
    return lambda x: tracing.call(operator._matvec, x)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: Any = _DEFAULT_RTOL,
    atol: Any = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> tuple[Any, Any]:
    """Each derivative is one more solve, to the same relative tolerance."""
    refuse("sparse.linalg.cg", callback=callback)
    b = real(b)
    if tuple(A.shape) != (b.size, b.size):
        raise ValueError(f"shapes of A {A.shape} and b {b.shape} are incompatible")
    most, b = 10 * b.size if maxiter is None else maxiter, b.ravel()
    product, values = traced_equation(_as_function(A), b.node, ())
    count = len(values)
    helper, helper_values = traced_equation(
        _as_function(M) if M is not None else np.positive, b.node, ()
    )
    settings = [frozen(real(x)).node for x in (rtol, atol)]

    def solved(inputs: Sequence[Node], start: Any, is_derivative: bool) -> Node:
        """The inputs are what A reads, what M reads, the two tolerances, and the right side."""

        def times(x: Any) -> Any:
            return Tensor(product.at(product.residual, x.node, inputs[:count]))

        def precondition(x: Any) -> Any:
            return Tensor(helper.at(helper.residual, x.node, inputs[count:-3]))

        relative, absolute, side = map(real, map(Tensor, inputs[-3:]))
        enough = relative * norm(side)
        if is_derivative:
            enough = np.where(relative > 0, enough, _DEFAULT_RTOL * norm(side))
        else:
            enough = np.maximum(enough, absolute)
        start = np.where(norm(side) == 0, 0.0, start) + np.zeros(side.shape)
        end = conjugate_gradients(
            *(times, precondition, start, side - times(start)),
            lambda state: (norm(state.error) > enough) & (state.passes < most),
        )
        x = frozen(np.where(norm(end.error) <= enough, end.x, np.nan))
        return Custom((x.node, *inputs), SolverRule(rule, is_symmetric=True))

    def rule(x: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        moved = {p: t for p, t in zip(product.parameters, tangents) if t.number != 0}
        (change,) = delta.tangents([product.residual], moved)
        side = Tensor(tangents[-1]) - Tensor(product.at(change, x, inputs[:count]))
        return side.node if side.node.number == 0 else solved([*inputs[:-1], side.node], 0.0, True)

    start = 0.0 if x0 is None else real(x0).ravel()
    x: Any = Tensor(solved([*values, *helper_values, *settings, b.node], start, False))
    return x, np.where(np.all(x == x), 0, most).item()
