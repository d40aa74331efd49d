"""A constrained problem as the object that IPOPT's bindings ask for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from derivant import optimize
from derivant.calling.compiled import Compiled
from derivant.calling.remembered import Remembered
from derivant.computations import build, terms
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.solvers.scipy_forms import flat_result
from derivant.tensor import Tensor
from derivant.transforms.derivatives import grad, hessian, jacobian, kept

Function = Callable[..., Any]


def _values(f: Function, g: Function, *args: Any) -> tuple:
    objective = flat_result(f, *args)
    if objective.size != 1:
        raise DerivantError(f"The objective gives {objective.size} numbers.", "Return one.")
    return objective[0], flat_result(g, *args)


def _slopes(f: Function, g: Function, *args: Any) -> tuple:
    gradient = grad(lambda *args: flat_result(f, *args)[0])(*args)
    return gradient, jacobian(partial(flat_result, g), sparse=True)(*args)


def _lower_triangle(matrix: Tensor) -> Tensor:
    """Each term is cut at the diagonal, so that nothing above it is computed."""
    lower: terms.Terms = []
    for term in terms.terms_of(optimize.simplify([matrix.node])[0]):
        depth = build.coordinate(term.index[0] - term.index[1], term.domain)
        is_below = build.apply(fn.less_equal, depth.literal(0, depth.dtype), depth)
        lower.append(term._replace(mask=is_below))
    return Tensor(terms.assemble(lower, matrix.shape, matrix.dtype), sparse=True)


def _curvature(f: Function, g: Function, x: Any, weights: Any, factor: Any, *args: Any) -> tuple:
    def lagrangian(x: Any) -> Any:
        objective, constraints = _values(f, g, x, *args)
        return factor * objective + np.sum(weights * constraints)

    return (_lower_triangle(hessian(lagrangian, sparse=True)(x)),)


def _no_constraints(*args: Any) -> tuple:
    return ()


class _Shared(Remembered):
    """Results that are computed together, once for each point. The last may be a matrix."""

    _promised: Any = None  # the matrix whose pattern the solver was given
    _checked: Any = None  # the last program that kept that promise

    def structure(self, *args: Any) -> tuple[np.ndarray, np.ndarray]:
        source, results, _ = self.answer(*args)
        self._promised, self._checked = results[-1], source.program
        entries = self._promised.tocoo()
        return entries.row, entries.col

    def entries(self, *args: Any) -> np.ndarray:
        source, results, _ = self.answer(*args)
        matrix, promised = results[-1], self._promised
        # Another program means that something the functions capture has changed.
        if promised is not None and source.program is not self._checked:
            pairs = (matrix.indptr, promised.indptr), (matrix.indices, promised.indices)
            if not all(np.array_equal(*pair) for pair in pairs):
                raise DerivantError(
                    "The sparsity pattern has changed since the solver asked for it.",
                    "Make the solver's problem again after changing indices or captured zeros.",
                )
            self._checked = source.program
        return matrix.data


def _delivered(values: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    if out is None:
        return kept(values)
    out[...] = values
    return out


class NonlinearProblem:
    """Minimise objective(x, *args) under constraints(x, *args): a `problem_obj` for cyipopt.

    `x0` is any point of the right size. The two values are computed together, and so are the
    gradient and the Jacobian. `args` may be replaced between solves without compiling again.
    """

    def __init__(
        self,
        objective: Function,
        constraints: Function | None,
        x0: Any,
        args: Sequence = (),
        backend: str | None = None,
    ) -> None:
        self.x0, self.args = np.array(x0, float), args
        if self.x0.ndim != 1:
            raise DerivantError(
                f"The variables must be one vector, but x0 has shape {self.x0.shape}.",
                "Pass x0.ravel(), and reshape x inside the functions.",
            )
        self._values, self._slopes, self._curvature = (
            _Shared(
                Compiled(
                    partial(part, objective, constraints or _no_constraints), objective, backend
                )
            )
            for part in (_values, _slopes, _curvature)
        )
        self.n, self.m = self.x0.size, self.constraints(self.x0).size

    def _point(self, x: Any) -> np.ndarray:
        x = np.asarray(x, float)
        if x.shape != self.x0.shape:
            raise DerivantError(f"Expected {self.x0.size} variables, but got shape {x.shape}.")
        return x

    def objective(self, x: Any) -> float:
        return float(self._values.answer(self._point(x), *self.args).result[0])

    def constraints(self, x: Any, out: np.ndarray | None = None) -> np.ndarray:
        return _delivered(self._values.answer(self._point(x), *self.args).result[1], out)

    def gradient(self, x: Any, out: np.ndarray | None = None) -> np.ndarray:
        return _delivered(self._slopes.answer(self._point(x), *self.args).result[0], out)

    def jacobianstructure(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the entries that `jacobian` gives."""
        return self._slopes.structure(self.x0, *self.args)

    def jacobian(self, x: Any, out: np.ndarray | None = None) -> np.ndarray:
        return _delivered(self._slopes.entries(self._point(x), *self.args), out)

    def hessianstructure(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the entries that `hessian` gives: the lower triangle."""
        return self._curvature.structure(self.x0, np.zeros(self.m), 1.0, *self.args)

    def hessian(
        self, x: Any, lagrange: Any, obj_factor: float, out: np.ndarray | None = None
    ) -> np.ndarray:
        """The entries of the Hessian of obj_factor * objective + lagrange @ constraints."""
        point = self._point(x), np.asarray(lagrange, float).reshape(self.m), float(obj_factor)
        return _delivered(self._curvature.entries(*point, *self.args), out)

    def ipyopt(
        self, lb: Any = -np.inf, ub: Any = np.inf, cl: Any = 0, cu: Any = 0, **options: Any
    ) -> Any:
        """An `ipyopt.Problem` with lb <= x <= ub and cl <= constraints <= cu, and IPOPT options."""
        import ipyopt

        def filled(bound: Any, size: int) -> np.ndarray:
            return np.full(size, bound, float)

        return ipyopt.Problem(
            *(self.n, filled(lb, self.n), filled(ub, self.n)),
            *(self.m, filled(cl, self.m), filled(cu, self.m)),
            *(self.jacobianstructure(), self.hessianstructure()),
            *(self.objective, self.gradient, self.constraints, self.jacobian, self.hessian),
            ipopt_options=options,
        )
