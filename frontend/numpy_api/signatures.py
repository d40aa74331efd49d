"""Fitting a call of a real function to its implementation, so that no argument goes unread.

An argument that the implementation has no parameter for is refused, unless it has its default
value or cannot change the result.
"""

import inspect
from collections.abc import Callable, Collection
from typing import Any

from derivant.arrays.records import Untraceable

_PERMISSIONS = ("overwrite_a", "overwrite_b", "overwrite_x", "overwrite_input", "assume_unique")

# For each parameter, the test of the values that have no effect on a traced result.
WITHOUT_EFFECT: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_PERMISSIONS, lambda _: True),
    # Tensors have no subclasses to keep, and the compiler chooses threads and algorithms.
    **dict.fromkeys(["subok", "workers", "optimize", "driver", "lapack_driver"], lambda _: True),
    # The registry makes this check.
    "check_finite": lambda _: True,
    "device": lambda device: device == "cpu",
    "like": lambda model: type(model).__module__.startswith(("numpy", "derivant")),
}

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def unsupported(name: str) -> Untraceable:
    return Untraceable(
        f"{name} cannot be traced.",
        "Write it with the functions listed in docs/numpy.md, call it through dv.external, or "
        "compute it outside the traced function and pass the result in.",
    )


def required(signature: inspect.Signature) -> int:
    """How many leading arguments it has that go by position, whatever their names."""
    parameters = signature.parameters.values()
    return sum([p.kind in _POSITIONAL and p.default is p.empty for p in parameters])


def _is_default(value: Any, parameter: inspect.Parameter | None) -> bool:
    if parameter is None:
        return False
    is_simple = type(value) is type(parameter.default) and type(value) in (int, float, str)
    return value is parameter.default or (is_simple and value == parameter.default)


def fitted_call(
    name: str,
    real: inspect.Signature,
    own: inspect.Signature,
    ignored: Collection[str],
    arguments: tuple,
    options: dict,
) -> tuple[tuple, dict]:
    """The call with the required arguments by position, and all others by their real names."""
    names = [key for key, p in real.parameters.items() if p.kind in _POSITIONAL]
    count, options = required(own), dict(options)
    if any([p.kind is p.VAR_POSITIONAL for p in real.parameters.values()]):
        count = max(count, len(arguments))
    elif len(arguments) > len(names) or options.keys() & names[: len(arguments)]:
        raise unsupported(f"{name} with these arguments")
    count = max(count, sum([p.kind is p.POSITIONAL_ONLY for p in real.parameters.values()]))
    options |= zip(names[count:], arguments[count:])
    arguments = arguments[:count]
    arguments += tuple([options.pop(x) for x in names[len(arguments) : count] if x in options])
    takes_any = any([p.kind is p.VAR_KEYWORD for p in own.parameters.values()])
    for key, value in list(options.items()):
        parameter = real.parameters.get(key)
        if _is_default(value, parameter):
            del options[key]
        elif key not in own.parameters and (parameter or not takes_any):
            if key in ignored or (key in WITHOUT_EFFECT and WITHOUT_EFFECT[key](value)):
                del options[key]
            elif not takes_any:
                raise unsupported(f"{name} with `{key}`")
    return arguments, options
