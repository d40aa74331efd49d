"""Producers: the immutable, interned nodes of the tensor graph.

Construct them through `build`, which keeps them in normal form. The first field of each is its
tuple of operands.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from derivant.expressions.errors import DerivantError, SourceLine, user_line
from derivant.expressions.formula import INDEX, Expression, ScalarFunction
from derivant.expressions.index import Index, IndexMap, Shape, axes_read
from derivant.expressions.interning import Data, Interned, number, postorder
lazy from derivant.computations import build

MAX_RANK = 48
# The length of a loop that stops by itself.
UNBOUNDED = 2**62
MAX_TRACED_NODES = 1_000_000


class _Origin(threading.local):
    # While a stage transforms a node, what it builds takes that node's line.
    line: SourceLine | None = None
    # How many more nodes the function being traced may make.
    allowance: float = math.inf


origin = _Origin()


@contextmanager
def attributed(line: SourceLine | None) -> Iterator[None]:
    """A block whose new nodes take this line."""
    previous, origin.line = origin.line, line
    try:
        yield
    finally:
        origin.line = previous


def visiting[N: Node](nodes: Iterable[N]) -> Iterator[N]:
    """The loop of every pass: what is built while a node is visited takes that node's line."""
    with attributed(None):
        for node in nodes:
            origin.line = node.line
            yield node


@contextmanager
def counting() -> Iterator[None]:
    """A block in which the user's own operations may make only so many nodes."""
    previous, origin.allowance = origin.allowance, MAX_TRACED_NODES
    try:
        yield
    finally:
        origin.allowance = previous


def _traced_line() -> SourceLine | None:
    origin.allowance -= 1
    if origin.allowance < 0:
        raise DerivantError(
            f"The function makes more than {MAX_TRACED_NODES:,} operations.",
            "Write long loops with whole arrays or with dv.scan, which are not unrolled.",
        )
    return user_line()


class Node(Expression):
    operands: tuple[Node, ...]

    def __init__(self, operands: tuple[Node, ...], shape: Shape, dtype: np.dtype) -> None:
        self.operands, self.shape, self.dtype = operands, shape, dtype
        self.size = math.prod(shape)
        # Whether its value is known at compile time.
        self.is_static: bool = all([operand.is_static for operand in operands])
        self.line = origin.line or _traced_line()
        if len(shape) > MAX_RANK:
            raise DerivantError(
                f"A tensor would have {len(shape)} axes, and the limit is {MAX_RANK}.",
                "A derivative has the axes of both result and argument: reshape them to fewer.",
            )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @staticmethod
    def literal(value: Any, dtype: np.dtype) -> Node:
        return Constant((), number(value, dtype))

    @staticmethod
    def apply(function: ScalarFunction, *operands: Any, dtype: np.dtype | None = None) -> Node:
        return build.apply(function, *operands, dtype=dtype)

    def __repr__(self) -> str:
        return f"<{self.function or type(self).__name__} {self.dtype}{list(self.shape)}>"


class Variable(Node):
    """An input. Variables with the same name are the same only if they have the same token."""

    def __init__(self, _: tuple, name: str, shape: Shape, dtype: np.dtype, token: Any) -> None:
        super().__init__((), shape, dtype)
        self.name, self.token, self.is_static = name, token, False


class Constant(Node):
    def __init__(self, _: tuple, value: Data) -> None:
        super().__init__((), value.array.shape, value.array.dtype)
        self.array = value.array
        self.number = None if self.shape else value.array.item()


class Coordinate(Node):
    """The value of an index at each point of a shape."""

    def __init__(self, sources: tuple[Node, ...], index: IndexMap, shape: Shape) -> None:
        super().__init__(sources, shape, INDEX)
        self.index = index


class Map(Node):
    """A scalar function, elementwise. Each operand has the result's shape, or is a scalar."""

    function: ScalarFunction

    def __init__(
        self, operands: tuple[Node, ...], function: ScalarFunction, dtype: np.dtype
    ) -> None:
        super().__init__(operands, max([operand.shape for operand in operands]), dtype)
        self.function = function


class Gather(Node):
    """result[i] = source[index(i)]. Further operands are what the index looks up at run time."""

    def __init__(self, operands: tuple[Node, ...], index: IndexMap, shape: Shape) -> None:
        super().__init__(operands, shape, operands[0].dtype)
        self.source, self.index, self.number = operands[0], index, operands[0].number
        self.read = frozenset(axis.position for axis in axes_read(index))


class Scatter(Node):
    """result[index(i)] += source[i], from zeros: the transpose of a gather."""

    def __init__(self, operands: tuple[Node, ...], index: IndexMap, shape: Shape) -> None:
        super().__init__(operands, shape, operands[0].dtype)
        self.source, self.index = operands[0], index


class Sum(Node):
    """A sum that may be reordered and distributed, unlike an addition that the user wrote."""

    def __init__(self, operands: tuple[Node, ...]) -> None:
        super().__init__(operands, operands[0].shape, operands[0].dtype)


class Reduction(Node):
    """The source combined over some axes. A contraction is the sum of a product of gathers."""

    def __init__(
        self, operands: tuple[Node], combine: ScalarFunction, axes: tuple[int, ...]
    ) -> None:
        self.source, self.combine, self.axes = operands[0], combine, axes
        shape = tuple(n for position, n in enumerate(self.source.shape) if position not in axes)
        super().__init__(operands, shape, self.source.dtype)


# (result, inputs, the inputs' tangents) -> the result's tangent, linear in those tangents.
TangentRule = Callable[[Node, Sequence[Node], Sequence[Node]], Node]


@dataclass(frozen=True, eq=False)
class Routine:
    """A library function that runs on the host, over leading batch axes that all operands share.

    `numpy` must be picklable. Without a `tangent` the derivative is zero. A routine that is linear
    in its last operand, of shape (batch..., rows, columns) like its result, and treats each column
    alike, gives `transposed`: the transpose of that map, as a function of the same operands.
    """

    name: str
    numpy: Callable[..., np.ndarray]
    tangent: TangentRule | None = None
    transposed: Callable[..., Node] | None = None
    # Whether `numpy` takes out=.
    writes_in_place: bool = field(default=False, kw_only=True)
    # For a linear one: 1 if a row affects only later rows, -1 if only earlier ones.
    direction: int = field(default=0, kw_only=True)
    # Once derivatives are taken: (the routines in the graph, operands...) -> a faster equal node.
    shortcut: Callable[..., Node | None] | None = field(default=None, kw_only=True)


class Call(Node):
    def __init__(
        self, operands: tuple[Node, ...], routine: Routine, shape: Shape, dtype: np.dtype
    ) -> None:
        super().__init__(operands, shape, dtype)
        self.routine = routine


@dataclass(frozen=True, eq=False)
class SolverRule:
    """The rule of a solver's result. Its NaN means that the solver failed, so no limit is sought.

    A symmetric one is its own transpose in the last input's tangent, so reverse mode can call it.
    """

    rule: TangentRule
    is_symmetric: bool = False

    def __call__(self, result: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        return self.rule(result, inputs, tangents)


class Custom(Node):
    """The first operand's value, with the derivative that `rule` gives by the other operands."""

    def __init__(self, operands: tuple[Node, ...], rule: TangentRule) -> None:
        super().__init__(operands, operands[0].shape, operands[0].dtype)
        self.rule = rule


class Tag(Node):
    """Its operand, as a point to differentiate at that no other use of that value shares."""

    def __init__(self, operands: tuple[Node], token: Any) -> None:
        super().__init__(operands, operands[0].shape, operands[0].dtype)
        self.is_static = False


class Body(Interned):
    """One step of a loop, as a closed graph.

    `inputs` are the carries, a row of each sequence, then what stays fixed. `outputs` are the next
    carries, then a row of each stacked result.
    """

    def __init__(
        self, inputs: tuple[Variable, ...], outputs: tuple[Node, ...], carries: int, sequences: int
    ) -> None:
        self.inputs, self.outputs, self.carries, self.sequences = (
            inputs,
            outputs,
            carries,
            sequences,
        )


class Scan(Node):
    """A loop, with an operand for each input of its body. Only `Part` reads it."""

    def __init__(self, operands: tuple[Node, ...], body: Body, length: int, reverse: bool) -> None:
        super().__init__(operands, (), np.dtype(float))
        self.body, self.length, self.reverse, self.is_static = body, length, reverse, False

    @property
    def likely_length(self) -> int:
        """For estimates of work. One that stops by itself counts as a few dozen steps."""
        return 32 if self.length == UNBOUNDED else self.length

    def with_step(self, outputs: Sequence[Node]) -> Scan:
        """The same loop, with other formulas for the outputs of its body."""
        body = Body(self.body.inputs, tuple(outputs), self.body.carries, self.body.sequences)
        return Scan(self.operands, body, self.length, self.reverse)


class Part(Node):
    """One result of a loop: a final carry, or a stacked output."""

    def __init__(self, operands: tuple[Scan], position: int) -> None:
        self.scan, self.position = operands[0], position
        output = self.scan.body.outputs[position]
        steps = () if position < self.scan.body.carries else (self.scan.length,)
        super().__init__(operands, steps + output.shape, output.dtype)


def sources_of(index: Iterable[Index]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys([source for entry in index for source in entry.sources]))


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The graph under `roots`, operands first, not looking inside nodes for which `stop` holds."""
    if stop is None:
        return postorder(roots, lambda node: node.operands)
    return postorder(roots, lambda node: () if stop(node) else node.operands)
