"""Entering an implementation in the table, and what every call of one goes through.

A parameter's annotation says what it receives. `Tensor` and `Tensors` are converted, `Operand` is
passed as it came, and any other must be known while tracing and arrives as a NumPy value.
Operands with rules of their own, such as complex arrays and pandas columns, go to their `Rules`.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import numpy

from derivant.arrays import assumptions
from derivant.arrays.pairs import Complex, as_array
from derivant.arrays.records import Untraceable
from derivant.arrays.surface import ArraySurface
from derivant.arrays.table import IMPLEMENTATIONS, Function
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.signatures import fitted_call, required, unsupported
from derivant.tensor import Tensor

# NumPy without its stubs, which promise an ndarray where the protocols hand back a tensor.
np: Any = numpy

Operand = Annotated[Any, "as it came"]
Tensors = Sequence[Tensor]
Axes = int | Sequence[int] | None

DATA_DEPENDENT = "Keep the shape fixed: np.where(condition, x, 0) in place of a selection."


def _tensors_in(value: Any) -> Iterator[ArraySurface]:
    if isinstance(value, Complex):
        yield from value.parts
    elif isinstance(value, ArraySurface):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def is_known(value: Any) -> bool:
    """Whether every tensor in it has a value while tracing."""
    return all(isinstance(x, Tensor) and x.node.is_static for x in _tensors_in(value))


def replaced(value: Any, kind: type, change: Function) -> Any:
    """Nested lists, tuples and dicts, with `change` applied to each instance of `kind`."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([replaced(item, kind, change) for item in value])
    if type(value) is dict:
        return {key: replaced(item, kind, change) for key, item in value.items()}
    return value


def _wrapped(array: np.ndarray) -> Any:
    is_plain = type(array) is np.ndarray and array.dtype.char in "?bBhHiIlLqQefdFD"
    return as_array(array) if is_plain else array


def run_in_numpy(function: Function, arguments: tuple, options: dict) -> Any:
    """Call the real function on the values of static tensors, and keep what it writes to them."""
    lent: list[tuple[Tensor, np.ndarray]] = []

    def lend(tensor: Tensor) -> Any:
        lent.append((tensor, np.array(tensor)))
        return (
            tensor.item() if tensor.weak else lent[-1][1][()] if not tensor.shape else lent[-1][1]
        )

    result = function(*replaced(arguments, Tensor, lend), **replaced(options, Tensor, lend))
    for tensor, array in lent:
        if not np.array_equal(tensor.value("NumPy"), array, equal_nan=True):
            tensor[...] = array
    for tensor, array in lent:
        if result is array:
            return tensor
    return replaced(result, np.ndarray, _wrapped)


class InvalidValue(ValueError):
    """NumPy or SciPy raises for these values too, so the user's `except` clause may catch it."""


def require(condition: Tensor, problem: str) -> None:
    """Raise on each call in which some entry of `condition` is false."""
    assumptions.require(condition.node, InvalidValue(problem))


def outside_array() -> Untraceable:
    return Untraceable(
        "This writes a traced value into a NumPy array, which cannot hold one.",
        "Write `a = a + b` for `a += b`, or make the array with np.array or np.zeros inside the "
        "traced function.",
    )


def store(result: Tensor, out: Any, where: Any = True, casting: Any = "same_kind") -> Tensor:
    """What `out=` and `where=` do with a result."""
    if not isinstance(out, Tensor):
        raise outside_array()
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise DerivantError(
            f"A result of dtype {result.dtype} cannot be stored in an array of {out.dtype}.",
            f"Make the array with dtype={result.dtype}, or write `a = a + b` for `a += b`.",
        )
    out[...] = result if where is True else np.where(where, result.astype(out.dtype), out)
    return out


def _converter(name: str, parameter: inspect.Parameter) -> Function:
    def known(tensor: Tensor) -> Any:
        way_out = f"Pass it through static_argnums. {DATA_DEPENDENT}"
        return tensor.value(f"`{parameter.name}` of {name}", way_out)[()]

    if parameter.annotation is Tensor:
        return as_array
    if parameter.annotation == Tensor | None:
        return lambda value: None if value is None else as_array(value)
    if parameter.annotation is Tensors:
        return lambda values: [as_array(value) for value in values]
    if parameter.annotation is Operand:
        return lambda value: value
    return lambda value: replaced(value, Tensor, known)


def _binder(name: str, body: Function) -> Function:
    """Calls `body` with its arguments converted."""
    signature = inspect.signature(body)
    converters = {key: _converter(name, p) for key, p in signature.parameters.items()}

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            bound = signature.bind(*arguments, **options)
        except TypeError as error:
            raise unsupported(f"{name} with these arguments ({error})") from None
        for key, value in bound.arguments.items():
            convert = converters[key]
            is_many = signature.parameters[key].kind is inspect.Parameter.VAR_POSITIONAL
            bound.arguments[key] = tuple(map(convert, value)) if is_many else convert(value)
        out = bound.arguments.pop("out", None)
        result = body(*bound.args, **bound.kwargs)
        return result if out is None else store(result, out)

    return call


class Rules(NamedTuple):
    """What NumPy's functions mean on one kind of operand, which `holds` recognises.

    `function` takes the name, what the function does on plain tensors, the arguments and the
    options. `ufunc` takes the ufunc, the method's name, the operands and the options.
    """

    holds: Callable[[Any], bool]
    function: Callable[[str, Function, tuple, dict], Any]
    ufunc: Callable[[Any, str, tuple, dict], Any]


# The first that holds an operand takes the call.
RULES: list[Rules] = []
_PLAIN = {Tensor, float, int, bool, type(None), range, slice}


def rules_for(arguments: tuple, options: dict) -> Rules | None:
    others = [x for x in (*arguments, *options.values()) if type(x) not in _PLAIN]
    return (
        next((rules for rules in RULES if any(map(rules.holds, others))), None) if others else None
    )


def real_function(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(__import__(module, fromlist=[attribute]), attribute)


def _implementation(name: str, body: Function, ignored: Sequence[str]) -> Function:
    binder = functools.cache(lambda: _binder(name, body))
    own = functools.cache(lambda: inspect.signature(body))
    real = functools.cache(lambda: inspect.signature(real_function(name)))
    count = functools.cache(lambda: required(own()))

    @functools.wraps(body)
    def implementation(*arguments: Any, **options: Any) -> Any:
        try:
            given = arguments, options
            if options or len(arguments) != count():
                given = fitted_call(name, real(), own(), ignored, arguments, options)
            if rules := rules_for(*given):
                return rules.function(name, binder(), *given)
            return binder()(*given[0], **given[1])
        except Untraceable:
            if not is_known((arguments, options)):
                raise
        except ValueError as error:  # From NumPy's own checks of axes and shapes.
            if type(error) not in (ValueError, np.exceptions.AxisError):
                raise
            raise DerivantError(f"{name}: {error}") from None
        return run_in_numpy(real_function(name), arguments, options)

    implementation.ignored = ignored  # type: ignore[attr-defined]
    return implementation


def _checking_finite(name: str, implementation: Function) -> Function:
    """SciPy's `check_finite`, for the user's calls. One implementation does not check another's."""
    signature = functools.cache(lambda: inspect.signature(real_function(name)))

    def checking(*arguments: Any, **options: Any) -> Any:
        result = implementation(*arguments, **options)
        if "check_finite" in signature().parameters:
            given = dict(zip(signature().parameters, arguments)) | options
            for x in _tensors_in(given) if given.get("check_finite", True) else ():
                require(np.isfinite(x), f"{name}: array must not contain infs or NaNs")
        return result

    functools.update_wrapper(checking, implementation)
    checking.__wrapped__ = implementation.__wrapped__  # type: ignore[attr-defined]
    return checking


def implements(*names: str, ignoring: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Enter a function under these names, which are NumPy's unless they start with `scipy.`.

    It takes the real function's required arguments in order, and others by name. `ignoring` names
    those that only choose an algorithm. An `out: Operand` never arrives: it gets the result.
    """
    names = tuple(name if name.startswith("scipy.") else f"numpy.{name}" for name in names)

    def enter(body: Function) -> Function:
        for name in names:
            implementation = _implementation(name, body, ignoring)
            if name.startswith(("scipy.linalg.", "scipy.interpolate.")):
                implementation = _checking_finite(name, implementation)
            IMPLEMENTATIONS.add(name, implementation)
        return _implementation(names[0], body, ignoring)

    return enter


def call_function(function: Function, arguments: tuple, options: dict) -> Any:
    if (implementation := IMPLEMENTATIONS.get(function)) is not None:
        return implementation(*arguments, **options)
    if not is_known((arguments, options)):
        raise unsupported(f"{function.__module__}.{function.__name__}")
    return run_in_numpy(function, arguments, options)
