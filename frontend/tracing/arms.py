"""What rewritten code calls for its branches.

On a traced test both arms run, each under a predicate that its writes and checks obey, and what
they assign is joined. Where that cannot be done the site is set *apart*: the function is traced
again, and there it follows the values at hand.
"""

import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from functools import partial
from types import FrameType, FunctionType, MethodType
from typing import Any

import numpy as np

from derivant.arrays import frames
from derivant.arrays.assumptions import Untaken, negation, require
from derivant.computations import build
from derivant.computations.nodes import Node, origin
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor, as_tensor
from derivant.tracing import failures, guards
from derivant.tracing.branch_syntax import RESULT, RETURNED, TEMPORARY
from derivant.tracing.joins import Joiner, Unjoinable
from derivant.tracing.mirrors import MISSING, AttributeMirror, Mirror
from derivant.tracing.ownership import is_users
from derivant.tracing.repetition import changed_keys, items_of, made_inside, put
from derivant.tracing.scalars import converter
from derivant.tracing.snapshots import Snapshot
from derivant.tracing.trace import Trace, current, stand_in

# A branch nested this deep inside itself is a recursion that only the values can end: follow it.
_MAX_RECURSION = 4
_MAX_OPERATIONS = 1500
_YES, _NO = nullcontext(True), nullcontext(False)
# What a function returns by reaching its end.
NOTHING = object()


def returned(result: Any) -> Any:
    return None if result is NOTHING else result


def truth(value: Any) -> Any:
    """True, False, or a traced Python bool."""
    if not isinstance(value, Tensor) or value.size != 1 or value.is_list:
        return bool(value)
    return (value if value.dtype.kind == "b" else value != 0).item()


def negated(test: Any) -> Any:
    return Tensor(negation(test.node), weak=True) if isinstance(test, Tensor) else not test


def is_exactly(value: Any, wanted: bool, is_positive: bool) -> Any:
    if type(value) is Tensor and value.weak and value.dtype.kind == "b":
        return value if wanted is is_positive else negated(value)
    return (value is wanted) is is_positive


def item(items: Any, key: Any) -> Any:
    """`items[key]`, where a traced key picks from a list of numbers at run time."""
    is_index = type(key) is Tensor and not key.shape and key.dtype.kind == "i"
    if is_index and type(items) in (list, tuple) and items and not key.node.is_static:
        if all(type(x) in (int, float) for x in items):
            return as_tensor(items)[key].item()
        if all(isinstance(x, float | Tensor) and not np.ndim(x) for x in items):
            return as_tensor(items)[key]
    return items[key]


def callee(function: Any) -> Any:
    """The stand-in of a function that was reached without a mirror, such as an enum's method."""
    inner = function.__func__ if type(function) is MethodType else function
    if inner is Tensor.__array__:
        return partial(stand_in(np.asarray), function.__self__)
    if type(inner) is not FunctionType or type(inner.__globals__) is not dict:
        return converter(function)
    if not is_users(inner.__globals__):
        return function
    return stand_in(inner) if inner is function else MethodType(stand_in(inner), function.__self__)


def is_taken() -> bool:
    """Whether the values at hand certainly lead to the running code."""
    trace = current()
    if trace is None or trace.path.predicate is None:
        return True
    return bool(trace.path.at_hand(trace.path.predicate))


class Surroundings:
    """All that an arm can assign to, other than arrays: its variables and what they reach."""

    def __init__(self, trace: Trace, frame: FrameType | None, roots: list) -> None:
        self.trace, self.frame = trace, frame
        self.reached = made_inside(trace, roots)
        self.old = {id(x) for x in (*self.reached.holders, *self.reached.tensors)}
        arrays = self.reached.other_guards()
        self._arrays_are_same = guards.checker(arrays) if arrays else lambda: True
        self._generators = Snapshot(trace.generators)

    def is_old(self, value: Any) -> bool:
        return id(value) in self.old or self.trace.is_captured(value)

    def state(self) -> dict[int, tuple[Any, dict]]:
        found = {id(x): (x, items_of(x)) for x in self.reached.holders}
        found |= {id(x): (x, writes) for x in self.trace.mirrors if (writes := x.writes())}
        if self.frame:
            variables = self.frame.f_locals.items()
            found[0] = self.frame, {k: x for k, x in variables if not k.startswith(TEMPORARY)}
        return found

    def has_other_changes(self) -> bool:
        """Whether something has happened that cannot be undone."""
        return (
            any(issubclass(type(x), Iterator) for x in self.reached.opaque)
            or not self._arrays_are_same()
            or self._generators.has_drawn()
        )

    def differences(self, first: dict, second: dict) -> Iterator[tuple[Any, dict, dict, list]]:
        """Each holder that differs between two states: its contents in both, and the keys."""
        for number, (holder, _) in (first | second).items():
            a, b = (state.get(number, (None, {}))[1] for state in (first, second))
            if keys := changed_keys(a, b):
                yield holder, a, b, keys

    def assign(self, holder: Any, contents: dict, keys: list) -> None:
        if isinstance(holder, FrameType):
            # A variable cannot be unbound, so it keeps the other arm's value.
            holder.f_locals.update({key: contents[key] for key in keys if key in contents})
        elif type(holder) in (Mirror, AttributeMirror):
            for key in keys:
                put(holder.copy, {key: contents.get(key, holder.handed.get(key, MISSING))})
        elif isinstance(holder, list):
            holder[:] = contents.values()
        elif not put(holder, {key: contents.get(key, MISSING) for key in keys}):
            raise Unjoinable

    def restore(self, state: dict) -> None:
        for holder, wanted, _, keys in list(self.differences(state, self.state())):
            self.assign(holder, wanted, keys)


class _Fork:
    """A context that is entered twice, once for each arm. `dead` variables need no joining."""

    def __init__(
        self, trace: Trace, test: Node, site: Hashable, around: Surroundings, dead: tuple = ()
    ) -> None:
        self.trace, self.path = trace, trace.path
        self.site, self.around, self.dead = site, around, dead
        self.test, self.outer, self.start = test, trace.path.predicate, around.state()
        self.join = Joiner(test, around.is_old)
        # What each arm that has run left behind, or None if no call gets through it.
        self.ends: list[dict | None] = []
        trace.has_merged, self._allowance = True, origin.allowance

    def is_too_long(self) -> bool:
        """Whether its arms are so long that it should be followed, and the test has a value."""
        is_long = self._allowance - origin.allowance > _MAX_OPERATIONS
        return is_long and self.ends != [None] and self.path.at_hand(self.test) is not None

    @property
    def _condition(self) -> Node:
        return negation(self.test) if self.ends else self.test

    def __enter__(self) -> bool:
        self.trace.forks.append(self)
        if self.ends != [None]:
            own = self._condition
            self.path.predicate = (
                build.apply(fn.bitwise_and, self.outer, own) if self.outer else own
            )
        return True

    def __exit__(self, _: Any, error: BaseException | None, traceback: Any) -> bool:
        self.trace.forks.pop()
        predicate, self.path.predicate = self.path.predicate, self.outer
        if error and (self.ends == [None] or not self._rules_out(error, predicate)):
            return False
        _part_long_arms(self.trace, [] if error else [self])
        try:
            if self.around.has_other_changes():
                raise Unjoinable
            self.ends.append(None if error else self.around.state())
            if len(self.ends) == 1:
                self.around.restore(self.start)
            elif self.ends[0] is not None:
                self._finish(*self.ends)  # type: ignore[arg-type]
        except Unjoinable:
            raise self.trace.set_apart(self.site) from None
        return True

    def _rules_out(self, error: BaseException, predicate: Any) -> bool:
        """Whether the trace can go on without an arm that raised, as this call does not enter it.

        The program then checks that later calls do not enter it either.
        """
        if not isinstance(error, Exception):
            return isinstance(error, Untaken)
        if isinstance(failures.cause(error), DerivantError):
            self.trace.suspect = self.trace.suspect or self.site
            return False
        is_entered = self.path.at_hand(predicate)
        if is_entered:
            self.path.assume(self._condition)
        elif not frames.is_handled():
            require(negation(self._condition), error)
        elif is_entered is None:
            raise self.trace.set_apart(self.site)
        else:
            self.path.assume(negation(self._condition))
        return not is_entered

    def _finish(self, first: dict, second: dict | None) -> None:
        if second is None:
            return self.around.restore(first)
        for holder, a, b, keys in list(self.around.differences(first, second)):
            if isinstance(holder, FrameType):
                joined = self._variables(holder, a, b, keys)
            elif a.keys() != b.keys():
                raise Unjoinable
            else:
                joined = a | {key: self.join(a[key], b[key]) for key in keys}
            self.around.assign(holder, joined, keys)
        self.trace.joins.append((self.site, self.join))

    def _instead_of_nothing(self, result: Any) -> Any:
        """The result, where the other arm falls off the end of the function.

        Most often the earlier returns cover all cases, so the program only checks that they do.
        """
        if result is not None and result is not MISSING:
            covered = negation(self.test)
            holds = self.path.at_hand(self.path.where_live(covered))
            if holds is not None and not holds:
                raise Unjoinable
            require(covered, TypeError("the function returns None for some row or step"))
            return result
        return None

    def _variables(self, frame: FrameType, a: dict, b: dict, keys: list) -> dict:
        # After a `return`, only the result matters.
        going_on = [side for side in (a, b) if side.get(RETURNED) is not True]
        lasting = (RESULT, RETURNED, *frame.f_code.co_freevars, *frame.f_code.co_cellvars)
        if a.get(RESULT) is NOTHING:
            a = a | {RESULT: self._instead_of_nothing(b[RESULT])}
        joined: dict = {}
        for key in keys:
            if len(going_on) < 2 and key not in lasting and not key.startswith("__"):
                joined.update((key, side[key]) for side in going_on if key in side)
            elif key not in self.dead:
                joined[key] = self.join(a.get(key, MISSING), b.get(key, MISSING))
        return joined


def _part_long_arms(trace: Trace, forks: list[_Fork]) -> None:
    if not trace.concessions.covers and (sites := [x.site for x in forks if x.is_too_long()]):
        trace.concessions.long.update(sites)
        raise trace.set_apart(None)


def merging(test: Any, site: Hashable, ends_loop: bool = False) -> Trace | None:
    """The current trace if both arms are to run, or None if the branch is to be followed."""
    if type(test) is bool or (trace := current()) is None or site in trace.concessions.apart:
        return None
    if (
        site in trace.concessions.long
        and not trace.concessions.covers
        and trace.path.at_hand(test.node) is not None
    ):
        return None
    if trace.must_part or [x.site for x in trace.forks].count(site) > _MAX_RECURSION:
        raise trace.set_apart(site)
    _part_long_arms(trace, trace.forks)
    follows = (
        ends_loop
        and not (trace.concessions.covers or trace.concessions.unrolls)
        and trace.path.at_hand(test.node) is not None
    )
    return None if follows else trace


def fork(test: Any, site: Hashable, names: tuple, dead: tuple, ends_loop: bool) -> tuple:
    """A context for each arm of an `if` statement, which tells whether to run it."""
    if not (trace := merging(test, site, ends_loop)):
        return (_YES, _NO) if test else (_NO, _YES)
    frame = sys._getframe(1)
    roots = [frame.f_locals.get(name) for name in names]
    return (_Fork(trace, test.node, site, Surroundings(trace, frame, roots), dead),) * 2


def choose(test: Any, first: Callable[[], Any], second: Callable[[], Any], site: Hashable) -> Any:
    """`first() if test else second()`."""
    if not (trace := merging(test, site)):
        return first() if test else second()
    results = [MISSING, MISSING]
    both = _Fork(trace, test.node, site, Surroundings(trace, None, [first, second]))
    for k, arm in enumerate((first, second)):
        with both:
            results[k] = arm()
    try:
        return both.join(*results)
    except Unjoinable:
        raise trace.set_apart(site) from None


def connect(is_and: bool, first: Any, second: Callable[[], Any], site: Hashable) -> Any:
    """`first and second()`, or the same with `or`."""
    test = truth(first)
    return choose(test if is_and else negated(test), second, lambda: first, site)
