"""`math` and the builtins, on tensors."""

import builtins
import functools
import importlib
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from derivant.tensor import Tensor, as_tensor


def _special(name: str) -> Callable[..., Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _vector(values: Iterable) -> Any:
    return values if isinstance(values, Tensor) else as_tensor(list(values))


_MATH: dict[str, Any] = {
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pow": lambda x, y: (1.0 * x) ** y,
    "hypot": lambda *sides: functools.reduce(np.hypot, sides[1:], abs(sides[0])),
    "dist": lambda p, q: np.linalg.norm(_vector(p) - _vector(q)),
    "fsum": lambda values: np.sum(_vector(values)),
    "prod": lambda values, start=1: functools.reduce(operator.mul, values, start),
    "sumprod": lambda p, q: _vector(p) @ _vector(q),
    "remainder": lambda x, y: x - y * np.rint(x / y),
    "isclose": lambda a, b, rel_tol=1e-9, abs_tol=0.0: (
        (a == b)
        | (
            np.isfinite(a - b)
            & (abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol))
        )
    ),
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
}


def math_function(name: str) -> Callable[..., Any] | None:
    """What a function of `math` means on tensors: unless listed, the ufunc of the same name."""
    ufunc = None if name in ("gcd", "lcm") else getattr(np, name, None)
    return _MATH.get(name, ufunc if isinstance(ufunc, np.ufunc) else None)


def example(value: Any) -> Any:
    """A plain value of the type that the function would see if it were not traced."""
    if not isinstance(value, Tensor):
        return value
    if value.sparse:
        sparse = importlib.import_module("scipy.sparse")
        return (sparse.csr_matrix if value.is_spmatrix else sparse.csr_array)((1, 1))
    if value.shape:
        return np.empty((0,) * value.ndim)
    return value.dtype.type(0).item() if value.weak else value.dtype.type(0)


class Type(type):
    """`type`, which answers as it would on plain values."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1:
            return type(example(*arguments))
        return type.__new__(type if cls is Type else cls, *arguments, **options)

    def __class_getitem__(cls, kind: Any) -> Any:
        return type[kind]


def _extremum(plain: Callable[..., Any], pairwise: np.ufunc) -> Callable[..., Any]:
    def extremum(*values: Any, **options: Any) -> Any:
        if (
            len(values) == 1
            and isinstance(values[0], Tensor)
            and values[0].ndim == 1
            and not options
        ):
            return pairwise.reduce(values[0])
        items = list(values[0]) if len(values) == 1 else values
        if "key" in options or not any(isinstance(x, Tensor) and x.size == 1 for x in items):
            return plain(items, **options)
        # One reduction, so that any number of ties share equally.
        return (
            pairwise.reduce(np.stack(np.broadcast_arrays(*items)))
            if len(items) > 2
            else functools.reduce(pairwise, items)
        )

    return extremum


def _sum(values: Iterable, start: Any = 0) -> Any:
    return start + np.sum(values, axis=0) if isinstance(values, Tensor) else sum(values, start)


def _truth(plain: Callable[[Iterable], bool], reduction: Callable[..., Any]) -> Callable[..., Any]:
    def truth(values: Iterable) -> Any:
        if isinstance(values, Tensor) and values.ndim == 1:
            return reduction(values)
        traced, decisive = [], plain is builtins.any
        for value in values:
            if isinstance(value, Tensor) and not value.shape:
                traced.append(value != 0)
            elif bool(value) is decisive:
                return decisive
        return reduction(as_tensor(traced)) if traced else not decisive

    return truth


def _sorted(values: Iterable, *, key: Any = None, reverse: bool = False) -> list:
    items = list(values)
    if key is None and any(isinstance(x, Tensor) and not x.shape for x in items):
        return list(np.sort(_vector(items)))[:: -1 if reverse else 1]
    return sorted(items, key=key, reverse=reverse)


BUILTINS = {
    "max": _extremum(max, np.maximum),
    "min": _extremum(min, np.minimum),
    "hasattr": lambda value, name: hasattr(example(value), name),
    "type": Type,
    "sum": _sum,
    "sorted": _sorted,
    "any": _truth(any, np.any),
    "all": _truth(all, np.all),
}
