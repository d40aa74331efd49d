"""Which of SciPy's solvers run inside the graph, and on which calls."""

import functools
from collections.abc import Callable
from typing import Any

from derivant import tracing, trees
from derivant.tracing.repetition import made_inside
lazy from derivant.solvers import fits, krylov, linear_systems, quadrature, scalar_roots, systems
lazy from derivant.solvers.ode import ivp

Function = Callable[..., Any]

_SOLVERS: dict[str, Callable[[], Function]] = {
    "scipy.linalg.solve_banded": lambda: linear_systems.solve_banded,
    "scipy.sparse.linalg.cg": lambda: krylov.cg,
    "scipy.sparse.linalg.factorized": lambda: linear_systems.factorized,
    "scipy.sparse.linalg.splu": lambda: linear_systems.splu,
    "scipy.sparse.linalg.spsolve": lambda: linear_systems.spsolve,
    "scipy.integrate.solve_ivp": lambda: ivp.solve_ivp,
    "scipy.integrate.odeint": lambda: ivp.odeint,
    "scipy.integrate.quad": lambda: quadrature.quad,
    "scipy.optimize.bisect": lambda: scalar_roots.bracketing("bisect"),
    "scipy.optimize.brenth": lambda: scalar_roots.bracketing("brenth"),
    "scipy.optimize.brentq": lambda: scalar_roots.bracketing("brentq"),
    "scipy.optimize.curve_fit": lambda: fits.curve_fit,
    "scipy.optimize.fsolve": lambda: systems.fsolve,
    "scipy.optimize.least_squares": lambda: fits.least_squares,
    "scipy.optimize.root": lambda: systems.root,
    "scipy.optimize.newton": lambda: scalar_roots.newton,
    "scipy.optimize.root_scalar": lambda: scalar_roots.root_scalar,
}


def routed(name: str, ordinary: Function) -> Function:
    """A solver runs as SciPy's own, unless its arguments or its functions reach a traced value."""
    if name not in _SOLVERS:
        return ordinary

    @functools.wraps(ordinary, updated=())
    def solver(*args: Any, **kwargs: Any) -> Any:
        trace = tracing.current()
        reached = made_inside(trace, [args, kwargs]).tensors if trace else []
        is_known = all(leaf.node.is_static for leaf in trees.flatten(tuple(reached))[0])
        return (ordinary if is_known else _SOLVERS[name]())(*args, **kwargs)

    return solver
