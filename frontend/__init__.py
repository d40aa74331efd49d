"""Derivant: NumPy code in; gradients, Jacobians and Hessians out, as fused kernels.

This folder is what users touch. `tensor` and `numpy_api` turn NumPy calls into a graph, `tracing`
runs the user's function on tensors, `transforms` differentiates it, and `compiled` caches and
calls the programs that the back ends make of it.
"""

from derivant.backends import devices
from derivant.checking import check_derivatives
from derivant.custom import custom_derivative, stop_gradient
from derivant.expressions.errors import DerivantError
from derivant.graphs import compile, simplify
from derivant.nans import debug_nans
from derivant.tensor import Tensor, variable
from derivant.transforms import grad, hessian, hvp, jacobian, jit, jvp, value_and_grad, vjp, vmap

__all__ = [
    "DerivantError",
    "Tensor",
    "check_derivatives",
    "compile",
    "custom_derivative",
    "debug_nans",
    "devices",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "simplify",
    "stop_gradient",
    "value_and_grad",
    "variable",
    "vjp",
    "vmap",
]
