"""What a scalar function is, and the small language that its rules are written in."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from derivant.expressions.interning import Interned

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int64)

FUNCTIONS: dict[str, ScalarFunction] = {}


class Expression(Interned):
    """What graph nodes and kernel scalars share, so that one set of rules serves both."""

    dtype: np.dtype
    operands: tuple[Any, ...] = ()
    function: ScalarFunction | None = None
    # The value, where it is one number known at compile time.
    number: Any = None

    @staticmethod
    def literal(value: Any, dtype: np.dtype) -> Any:
        raise NotImplementedError

    @staticmethod
    def apply(function: ScalarFunction, *operands: Any, dtype: np.dtype | None = None) -> Any:
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class ScalarFunction:
    """All that is known about one elementwise function.

    Its operands have one dtype, conditions aside. A kernel computes it with an operator, or with
    the C library's function `c`, unless `expand` states it in other functions. `partials`
    takes the result and the operands. `domain` is where tests sample each operand. `exact` takes
    an mpmath context and the operands, if mpmath has no function of the same name.
    A function that exists only to keep a derivative's digits has a `textbook` formula to show.
    """

    name: str
    numpy: Callable[..., Any]
    c: str | None = None
    partials: Callable[..., Sequence[Any]] | None = None
    expand: Callable[..., Formula | None] | None = None
    domain: tuple[float, float] = (-2.0, 2.0)
    arity: int = 1
    is_predicate: bool = False
    is_commutative: bool = False
    # In simple operations. By default 1, or that of a typical function of the C library.
    cost: int = 0
    exact: Callable[..., Any] | None = None
    textbook: Callable[..., Formula] | None = None

    def __post_init__(self) -> None:
        self.arity = getattr(self.numpy, "nin", self.arity)
        self.cost = self.cost or (25 if self.c else 1)
        self.weight = zlib.crc32(self.name.encode())
        FUNCTIONS[self.name] = self

    def result_dtype(self, operands: Sequence[Expression]) -> np.dtype:
        return BOOL if self.is_predicate else operands[-1].dtype

    def evaluate(self, dtype: np.dtype, *values: Any) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.asarray(self.numpy(*values)).astype(dtype, copy=False)

    def __call__(self, *operands: Formula | float) -> Formula:
        """Apply it to formulas. Plain numbers take the dtype of the last formula."""
        model = [operand for operand in operands if isinstance(operand, Formula)][-1]
        return Formula(model.expression.apply(self, *[model.lift(x).expression for x in operands]))

    def __reduce__(self) -> tuple:
        return _named, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _named(name: str) -> ScalarFunction:
    import derivant.expressions.special  # noqa: F401  (fills the table)

    return FUNCTIONS[name]


def _operator(name: str, swapped: bool = False) -> Callable[[Formula, Any], Formula]:
    if swapped:
        return lambda self, other: FUNCTIONS[name](other, self)
    return lambda self, other: FUNCTIONS[name](self, other)


class Formula:
    """An expression with Python's operators on it."""

    def __init__(self, expression: Any) -> None:
        self.expression = expression
        self.dtype: np.dtype = expression.dtype
        self.number = expression.number
        self.is_float = self.dtype.kind == "f"

    def lift(self, value: Formula | float) -> Formula:
        """`value` as a formula; a plain number takes this one's dtype."""
        if isinstance(value, Formula):
            return value
        return Formula(self.expression.literal(value, self.dtype))

    def astype(self, dtype: Any) -> Formula:
        cast = FUNCTIONS["cast"]
        return Formula(self.expression.apply(cast, self.expression, dtype=np.dtype(dtype)))

    def __neg__(self) -> Formula:
        return FUNCTIONS["negative"](self)

    def __abs__(self) -> Formula:
        return FUNCTIONS["absolute"](self)

    def __invert__(self) -> Formula:
        return FUNCTIONS["logical_not"](self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__ = _operator("power")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]


class Masked(NamedTuple):
    """A partial derivative that is absent, rather than zero, outside `condition`."""

    condition: Formula
    partial: Formula | float = 1
