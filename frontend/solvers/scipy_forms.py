"""Derivatives with the signatures and types that SciPy's solvers ask for."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.sparse.linalg import LinearOperator

from derivant import tracing, trees
from derivant.calling.compiled import Compiled
from derivant.tensor import as_tensor
from derivant.transforms.derivatives import all_kept, grad, hessian, jacobian, jvp, vjp

Function = Callable[..., Any]


def flat_result(f: Function, /, *args: Any, **kwargs: Any) -> Any:
    """What `f` returns, as one vector. The arrays of a tuple, list or dict are joined in order."""
    pieces = [as_tensor(x) for x in trees.flatten(tracing.call(f, *args, **kwargs))[0]]
    return np.concatenate([x.ravel() for x in pieces]) if pieces else as_tensor(np.zeros(0))


def _times(f: Function, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
    return jvp(lambda x: flat_result(f, x, *args, **kwargs), (x,), (v.reshape(np.shape(x)),))[1]


def _transposed_times(f: Function, x: Any, v: Any, /, *args: Any, **kwargs: Any) -> Any:
    return vjp(lambda x: flat_result(f, x, *args, **kwargs), x)[1](v.ravel())[0].ravel()


def _operators(f: Function, is_symmetric: bool) -> Function:
    times = Compiled(partial(_times, f), f)
    transposed_times = times if is_symmetric else Compiled(partial(_transposed_times, f), f)

    def operator(x: Any, *args: Any, **kwargs: Any) -> Any:
        # The operator stays at this point, whatever the solver does to its arrays later.
        x, args = np.array(x), all_kept(args)
        kwargs = dict(zip(kwargs, all_kept(tuple(kwargs.values()))))

        def product(function: Function, v: np.ndarray) -> np.ndarray:
            if v.dtype.kind == "c":
                return product(function, v.real) + 1j * product(function, v.imag)
            return function(x, np.asarray(v, float).ravel(), *args, **kwargs)

        (result,) = times.program(x, np.zeros(x.size), *args, **kwargs).graph
        shape = math.prod(result.shape), x.size
        products = partial(product, times), partial(product, transposed_times)
        return LinearOperator(shape, *products, dtype=result.dtype)

    return operator


def jacobian_operator(f: Function) -> Function:
    """A function from (x, *args) to f's Jacobian there as a `LinearOperator`, never formed."""
    return _operators(f, is_symmetric=False)


def hessian_operator(f: Function) -> Function:
    """A function from (x, *args) to f's Hessian there as a `LinearOperator`, never formed."""
    return _operators(grad(f), is_symmetric=True)


def _by_parameters(model: Function, data: Any, *parameters: Any) -> Any:
    def curve(vector: Any) -> Any:
        return flat_result(model, data, *[vector[k] for k in range(len(parameters))])

    return jacobian(curve)(as_tensor(list(parameters)))


def curve_jacobian(model: Function) -> Compiled:
    """The `jac` for `curve_fit`: that of `model(data, a, b, ...)`, a column for each parameter."""
    return Compiled(partial(_by_parameters, model), model)


def _weighted(f: Function, x: Any, weights: Any, *args: Any) -> Any:
    return np.sum(weights * flat_result(f, x, *args))


def constraint(
    f: Function, lb: Any, ub: Any, args: Sequence = (), sparse: bool = False, **options: Any
) -> Any:
    """SciPy's `NonlinearConstraint` lb <= f(x, *args) <= ub, with its Jacobian and Hessian."""
    from scipy.optimize import NonlinearConstraint

    def bound(function: Function) -> Function:
        return lambda *first: function(*first, *args)

    flat = partial(flat_result, f)
    functions = Compiled(flat, f), jacobian(flat, sparse=sparse)
    value, slope = map(bound, functions)
    curvature = bound(hessian(partial(_weighted, f), sparse=sparse))
    return NonlinearConstraint(value, lb, ub, slope, curvature, **options)
