"""What a program takes for granted about the values that it is called with.

An *assumption* says which way the Python code went, where it could also have gone another. A
*requirement* says that the code did not raise. The program computes both beside its results. When
one fails, the function is traced again with the values at hand, and Python itself takes the other
branch, raises, or runs the handler.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from typing import Any

import numpy as np

from derivant.arrays.records import INDICES, UnknownValue
from derivant.backends import compile_graph
from derivant.computations import build, singular
from derivant.computations.checkpoints import dependents
from derivant.computations.evaluate import extend
from derivant.computations.loops import index_checks
from derivant.computations.nodes import Node, Tag, Variable, walk
from derivant.expressions import functions as fn
from derivant.expressions.errors import SourceLine, user_line
from derivant.expressions.formula import INDEX

# A requirement is compiled as a bounds check, which loops, batches and exports already support.
# Requirement k checks against the impossible length _FIRST_MARK + k, which identifies it.
_FIRST_MARK = 2**50


class Untaken(BaseException):
    """An arm of a merged `if` needs a value, but the values at hand do not lead into that arm."""


def negation(condition: Node) -> Node:
    return build.apply(fn.logical_not, condition)


def everywhere(condition: Node) -> Node:
    return build.reduce(fn.minimum, condition, range(condition.ndim))


class Path:
    """The way that one run of a function takes, for the arguments at hand.

    `follows` are the kinds of dtype whose values the code may look at, and "t" for floats as text.
    """

    def __init__(self, follows: str = "") -> None:
        self.follows = follows
        self.assumed: dict[Node, SourceLine | None] = {}
        self.errors: list[Exception] = []  # of each requirement
        # Inside merged `if` statements: the condition under which Python would run this code.
        self.predicate: Node | None = None
        self.is_repeating = False  # in the body of a `while` that has become a loop of the graph
        # Why this trace cannot be reused by later calls. Empty if it can.
        self.doubt = ""
        self.raised_at: list[SourceLine | None] = []
        self.has_handlers = False  # some traced function has an `except` or a `finally`
        self.has_formatted = False  # a traced float was turned into text
        # Whether the code could tell a Python float from a NumPy one.
        self.tells_floats_apart = False
        self._has_derivatives = False
        self._values: dict[Node, Any] = {}
        self._floating: set[Node] = set()
        self._arguments: Mapping[Variable, Any] = {}

    @contextmanager
    def taken(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def start(self, arguments: Mapping[Variable, Any]) -> None:
        self._arguments = arguments

    def distrust(self, reason: str) -> None:
        """Have the function traced again on the next call."""
        line = user_line()
        self.doubt = self.doubt or reason + (f" ({line})" if line and _current.get() else "")

    def meet(self, error: Exception) -> None:
        """Note an error. If the code catches it, the rest of the trace fits this call alone."""
        self.distrust(f"it met {type(error).__name__}")
        self.raised_at.append(user_line())

    def at_hand(self, node: Node) -> np.ndarray | None:
        """Its value in this call. What varies in a loop or a batch has none."""
        if not self._values:  # an argument may have to come from a device
            self._values.update({x: array.copy() for x, array in self._arguments.items()})
        known = len(self._values)
        try:
            value = np.asarray(extend(self._values, node))
        except KeyError:
            return None
        added = islice(reversed(self._values), len(self._values) - known)
        self._has_derivatives |= any([x.function in singular.MARKS for x in added])
        if self._has_derivatives and singular.is_marked([node]):
            # Only a program takes the limit at a singular point.
            program = compile_graph([*self._arguments], [node], [False], "numpy")
            with suppress(IndexError):
                (value,) = program([self._values[x] for x in self._arguments])
        return value

    def _needs_only_integers(self, node: Node) -> bool:
        """Whether it follows from integer arguments, which are cheaper to check before a call."""
        kinds = set()
        for x in walk([node], self._floating.__contains__):
            is_source = x in self._floating or (isinstance(x, Variable) and x.dtype.kind == "f")
            if is_source or not self._floating.isdisjoint(x.operands):
                self._floating.add(x)
            elif isinstance(x, Variable):
                kinds.add(x.dtype.kind)
        return bool(kinds) and node not in self._floating

    def decide(self, node: Node) -> np.ndarray | None:
        """Its value at hand, which the program then assumes. None if the code may not look."""
        if node.dtype.kind not in self.follows or self._needs_only_integers(node):
            return None
        self.require_live()
        if (value := self.at_hand(node)) is not None:
            if node.dtype.kind == "b" and not node.shape:
                self.assume(node if value else negation(node))
            else:
                self.assume(everywhere(build.apply(fn.equal, node, build.constant(value))))
        return value

    def require_live(self) -> None:
        """Abandon an arm that this call does not enter. A call that enters it traces again."""
        if self.predicate is not None and not self.is_live():
            self.assumed.setdefault(negation(self.predicate), user_line())
            raise Untaken

    def is_live(self) -> bool:
        """Whether the values at hand may lead to the code that is running."""
        reached = None if self.predicate is None else self.at_hand(self.predicate)
        return reached is None or bool(reached)

    def where_live(self, condition: Node) -> Node:
        """The condition, made true wherever Python would not run this code."""
        if self.predicate is None:
            return condition
        return build.apply(fn.bitwise_or, negation(self.predicate), condition)

    def assume(self, condition: Node) -> None:
        self.assumed.setdefault(self.where_live(condition), user_line())

    def summary(self) -> Node:
        """Whether all assumptions hold."""
        conditions = list(self.assumed)
        while len(conditions) > 1:
            pairs = zip(conditions[::2], conditions[1::2])
            rest = conditions[len(conditions) // 2 * 2 :]
            conditions = [build.apply(fn.bitwise_and, *pair) for pair in pairs] + rest
        return conditions[0]

    def tie(self) -> Node | None:
        """An assumed `==` or `!=` whose sides are equal in this call, and are differentiated.

        The code for such a special case need not have the derivative of the general one.
        """
        order = walk(self.assumed)
        moving = dependents(order, [x for x in order if isinstance(x, Tag)])
        for x in walk(self.assumed, lambda x: x.dtype.kind == "f"):
            is_test = x.function in (fn.equal, fn.not_equal, fn.cast) and x.dtype.kind == "b"
            if is_test and x in moving and x.operands[0].dtype.kind == "f":
                first, second, *_ = *x.operands, x.literal(0, x.operands[0].dtype)
                if first is not second and np.any(self.at_hand(first) == self.at_hand(second)):
                    return x
        return None

    def unmet(self, checked: list[Node]) -> Exception | None:
        """The error of the first requirement that fails at hand, in any row or step."""
        for check in index_checks(checked):
            index, mark = check.operands
            if (k := int(mark.number or 0) - _FIRST_MARK) >= 0 and np.any(self.at_hand(index)):
                return self.errors[k]
        return None


_current: ContextVar[Path | None] = ContextVar("path", default=None)
current_path = _current.get


def decided(node: Node, need: str, way_out: str) -> np.ndarray:
    """The value that `need` asks for, although the node is not static."""
    path = current_path()
    value = path.decide(node) if path else None
    if value is None:
        raise UnknownValue(node, need, way_out)
    return value


def require(condition: Node, error: Exception) -> None:
    """Raise `error` on just the calls in which some entry of `condition` is false."""
    path = current_path() or Path()
    condition = path.where_live(everywhere(condition))
    if (holds := path.at_hand(condition)) is not None and not holds:
        path.meet(error)
        raise error
    if not condition.is_static:
        mark = build.literal(_FIRST_MARK + len(path.errors), INDEX)
        index = build.apply(fn.where, condition, build.literal(0, INDEX), mark)
        INDICES.add([build.apply(fn.wrap_index, index, mark)])
        path.errors.append(error)


def if_live(node: Node, otherwise: Node) -> Node:
    """`node` where Python would run this code, and `otherwise` elsewhere."""
    path = current_path()
    if path is None or path.predicate is None:
        return node
    return build.apply(fn.where, path.predicate, node, otherwise)


def is_conditional() -> bool:
    """Whether the running code is in an arm of a merged `if`."""
    return (path := current_path()) is not None and path.predicate is not None
