"""`math` and the builtins, on tensors."""

import builtins
import functools
import importlib
import operator
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np

from derivant.arrays import frames
from derivant.arrays.assumptions import require
from derivant.computations import build
from derivant.numpy_api.selection import Selection
from derivant.tensor import Tensor, as_tensor
from derivant.tracing import handlers
from derivant.tracing.array_subclasses import Subclassed


def _special(name: str) -> Callable[..., Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


def _vector(values: Iterable) -> Any:
    return values if isinstance(values, Tensor) else as_tensor(list(values))


def _python(value: Any) -> Any:
    """A traced scalar as a Python number, whose precision is double."""
    if type(value) is not Tensor or value.size != 1:
        return value
    return (value.astype(float) if value.dtype == np.float32 else value).item()


def _scalar(x: Tensor) -> Tensor:
    if x.shape:
        raise TypeError("only 0-dimensional arrays can be converted to Python scalars")
    return x


def _float(x: Any = 0.0, /) -> Any:
    if type(x) is not Tensor:
        return float(x)
    return Tensor(build.cast(_scalar(x).node, np.dtype(float))).item()


def _int(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or type(x := args[0]) is not Tensor or x.node.is_static:
        return int(*args, **kwargs)
    if _scalar(x).dtype.kind == "f":
        if handlers.is_awaited():
            handlers.rehearse(int, args, {})
        require((abs(x) < 2.0**63).node, OverflowError("cannot convert to a 64-bit integer"))
    return x.astype(int).item()


def _bool(x: Any = False, /) -> Any:
    return _python(x != 0) if type(x) is Tensor and x.size == 1 else bool(x)


def _complex(*args: Any, **kwargs: Any) -> Any:
    if kwargs or not any(isinstance(x, Tensor) for x in args):
        return complex(*args, **kwargs)
    return args[0] + 1j * (args[1] if args[1:] else 0.0)


def _cast(kind: type, *args: Any) -> Any:
    return args[0].astype(kind) if args and isinstance(args[0], Tensor) else kind(*args)


_CONVERTERS: dict[type, Callable[..., Any]] = {
    **{kind: functools.partial(_cast, kind) for kind in {np.dtype(c).type for c in "?bBhHiIlLqfd"}},
    **{float: _float, int: _int, bool: _bool, complex: _complex},
}


def converter(function: Any) -> Any:
    """What to call in place of a class of numbers. Any other function stays itself."""
    return _CONVERTERS.get(function, function) if type(function) is type else function


def when_called(value: Any, frame: FrameType) -> Any:
    """A class of numbers stays itself, unless the frame is loading it to convert something."""
    is_number = type(value) is type and value in _CONVERTERS
    return _CONVERTERS[value] if is_number and frames.is_about_to_call(frame) else value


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
    "floor": lambda x: _int(np.floor(x)),
    "ceil": lambda x: _int(np.ceil(x)),
    "trunc": _int,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
}


def math_function(name: str) -> Callable[..., Any] | None:
    """What a function of `math` means on tensors: unless listed, the ufunc of the same name."""
    ufunc = None if name in ("gcd", "lcm") else getattr(np, name, None)
    meaning = _MATH.get(name, ufunc if isinstance(ufunc, np.ufunc) else None)
    if meaning is None or name == "prod":
        return meaning
    return lambda *args, **kwargs: _python(meaning(*map(_python, args), **kwargs))


def example(value: Any) -> Any:
    """A plain value of the type that the function would see if it were not traced."""
    return value.example() if isinstance(value, Tensor | Selection) else value


class Type(type):
    """`type`, which answers as it would on plain values."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1 and isinstance(arguments[0], Subclassed):
            return type(arguments[0])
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
        result = (
            pairwise.reduce(np.stack(np.broadcast_arrays(*items)))
            if len(items) > 2
            else functools.reduce(pairwise, items)
        )
        return _python(result) if all(as_tensor(x).weak for x in items) else result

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
        return _python(reduction(as_tensor(traced))) if traced else not decisive

    return truth


def _sorted(values: Iterable, *, key: Any = None, reverse: bool = False) -> list:
    items = list(values)
    if key is None and any(isinstance(x, Tensor) and not x.shape for x in items):
        return list(np.sort(_vector(items)))[:: -1 if reverse else 1]
    return sorted(items, key=key, reverse=reverse)


BUILTINS = {
    "max": _extremum(max, np.maximum),
    "min": _extremum(min, np.minimum),
    "map": lambda function, *items, **options: map(converter(function), *items, **options),
    "type": Type,
    "sum": _sum,
    "sorted": _sorted,
    "any": _truth(any, np.any),
    "all": _truth(all, np.all),
}
