"""Derivant: NumPy code in; gradients, Jacobians and Hessians out, as fused kernels.

This folder is what users touch. `tensor` and `numpy_api` turn NumPy calls into a graph, `tracing`
runs the user's function on tensors, `transforms` differentiates it, and `compiled` caches and
calls the programs that the back ends make of it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from derivant.backends import devices
from derivant.backends.named_memory import (
    attach,
    close_shared,
    shared_array,
    shared_name,
    shared_results,
)
from derivant.checking import check_derivatives
from derivant.custom import custom_derivative, stop_gradient
from derivant.distributed import map_blocks, sum_blocks, sum_derivatives
from derivant.expressions.errors import DerivantError
from derivant.graphs import compile, simplify
from derivant.loops import fori_loop, scan
from derivant.nans import debug_nans
from derivant.numpy_api.special import sigmoid_cross_entropy
from derivant.solvers.equations import fixed_point, implicit, root
from derivant.solvers.nonlinear import NonlinearProblem
from derivant.solvers.scipy_forms import (
    constraint,
    curve_jacobian,
    hessian_operator,
    jacobian_operator,
)
from derivant.state import Stateful
from derivant.tensor import Tensor, variable
from derivant.transforms import grad, hessian, hvp, jacobian, jit, jvp, value_and_grad, vjp, vmap

if TYPE_CHECKING:
    from derivant.display.graphs import graph
    from derivant.display.profiling import profile
    from derivant.display.rewriting import rewrites
    from derivant.display.sparsity import spy
    from derivant.exporting import export
    from derivant.submission import to_device
    from derivant.symbolic import from_sympy, lambdify, to_sympy

# Names whose modules are slow to import, and so are loaded on first use.
_LAZY = {
    "export": "exporting",
    "from_sympy": "symbolic",
    "graph": "display.graphs",
    "lambdify": "symbolic",
    "profile": "display.profiling",
    "rewrites": "display.rewriting",
    "spy": "display.sparsity",
    "to_device": "submission",
    "to_sympy": "symbolic",
}

__all__ = [
    "DerivantError",
    "NonlinearProblem",
    "Stateful",
    "Tensor",
    "attach",
    "check_derivatives",
    "close_shared",
    "compile",
    "constraint",
    "curve_jacobian",
    "custom_derivative",
    "debug_nans",
    "devices",
    "export",
    "fixed_point",
    "fori_loop",
    "from_sympy",
    "grad",
    "graph",
    "hessian",
    "hessian_operator",
    "hvp",
    "implicit",
    "jacobian",
    "jacobian_operator",
    "jit",
    "jvp",
    "lambdify",
    "map_blocks",
    "profile",
    "rewrites",
    "root",
    "scan",
    "shared_array",
    "shared_name",
    "shared_results",
    "sigmoid_cross_entropy",
    "simplify",
    "spy",
    "stop_gradient",
    "sum_blocks",
    "sum_derivatives",
    "to_device",
    "to_sympy",
    "value_and_grad",
    "variable",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'derivant' has no attribute {name!r}")
    return getattr(importlib.import_module(f"derivant.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
