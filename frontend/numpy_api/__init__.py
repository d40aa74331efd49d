"""NumPy and SciPy on tensors.

Each function is a short composition of the graph's producers, with no derivative rule of its own.
`IMPLEMENTATIONS` maps the real function to it; importing a module here enters its functions.
"""

from derivant.arrays import memory_order
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api import (  # noqa: F401
    calculus,
    complex_arrays,
    complex_functions,
    creation,
    descriptive,
    distances,
    elementwise,
    factorisations,
    fft,
    filters,
    flags,
    higher_functions,
    joining,
    linalg,
    lookup,
    matrix_equations,
    old_matrices,
    order,
    padding,
    pandas_objects,
    polynomials,
    products,
    reductions,
    running,
    scipy_special,
    selection,
    shapes,
    signals,
    sparse,
    splines,
    statistics,
    ufunc_methods,
)
from derivant.numpy_api.classes import extended, extended_class
from derivant.numpy_api.distributions import stand_in_for
from derivant.numpy_api.registry import call_function
from derivant.numpy_api.ufuncs import call_ufunc, operate

__all__ = [
    "IMPLEMENTATIONS",
    "call_function",
    "call_ufunc",
    "extended",
    "extended_class",
    "memory_order",
    "operate",
    "stand_in_for",
]
