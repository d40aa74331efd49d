"""Derivant: NumPy code in; gradients, Jacobians and Hessians out, as fused kernels.

This folder is what users touch. `tensor` and `numpy_api` turn NumPy calls into a graph, `tracing`
runs the user's function on tensors, `transforms` differentiates it, and `calling` caches and
calls the programs that the back ends make of it.
"""

import importlib

from derivant import numpy_api
from derivant.arrays import memory_order
from derivant.arrays.surface import services
from derivant.backends import devices
from derivant.backends.named_memory import (
    attach,
    close_shared,
    shared_array,
    shared_name,
    shared_results,
)
from derivant.calling.distributed import map_blocks, sum_blocks, sum_derivatives
from derivant.calling.from_variables import compile, simplify
from derivant.calling.nans import debug_nans
from derivant.calling.state import Stateful
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.scipy_special import sigmoid_cross_entropy
from derivant.solvers.nonlinear import NonlinearProblem
from derivant.solvers.roots import fixed_point, implicit, root
from derivant.solvers.routing import routed
from derivant.solvers.scipy_forms import (
    constraint,
    curve_jacobian,
    hessian_operator,
    jacobian_operator,
)
from derivant.tensor import Tensor, variable
from derivant.tracing import handlers, operators
from derivant.transforms.checking import check_derivatives
from derivant.transforms.conditionals import cond
from derivant.transforms.control_flow import fori_loop, scan
from derivant.transforms.custom import custom_derivative, stop_gradient
from derivant.transforms.derivatives import (
    grad,
    hessian,
    hvp,
    jacobian,
    jit,
    jvp,
    value_and_grad,
    vjp,
    vmap,
)
from derivant.transforms.external import external
from derivant.transforms.while_loops import while_loop

# These modules are slow to import.
lazy from derivant.calling.exporting import export
lazy from derivant.calling.submission import to_device
lazy from derivant.display.diagrams import graph
lazy from derivant.display.function_formulas import formula
lazy from derivant.display.profiling import profile
lazy from derivant.display.rewriting import rewrites
lazy from derivant.display.spy_plot import spy
lazy from derivant.symbolic import from_sympy, lambdify, to_sympy

services.numpy_api, services.vmap, services.while_loop = numpy_api, vmap, while_loop
services.operate, services.check_index = operators.operate, handlers.check_index
services.routed = routed
services.memory_order = memory_order
services.display = lambda: importlib.import_module("derivant.display")

__all__ = [
    "DerivantError",
    "NonlinearProblem",
    "Stateful",
    "Tensor",
    "attach",
    "check_derivatives",
    "close_shared",
    "compile",
    "cond",
    "constraint",
    "curve_jacobian",
    "custom_derivative",
    "debug_nans",
    "devices",
    "export",
    "external",
    "fixed_point",
    "fori_loop",
    "formula",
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
    "while_loop",
]


def __dir__() -> list[str]:
    return __all__
