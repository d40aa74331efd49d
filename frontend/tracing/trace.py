"""One run of a function on tensors: its stand-ins, its mirrors and its guards."""

import threading
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np

from derivant.arrays.assumptions import Path
from derivant.arrays.records import REFUSALS
from derivant.computations.nodes import counting
from derivant.expressions.detours import detour
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor, holds_tensor
from derivant.tracing import failures, guards, ownership, randomness
from derivant.tracing.guards import Guard
from derivant.tracing.snapshots import IMMUTABLE, Snapshot
from derivant.tracing.tallies import CLOCK, Tally

_INERT = (*IMMUTABLE, Tensor, slice, Tally)


class _Local(threading.local):
    trace: Trace | None = None


_local = _Local()


def current() -> Trace | None:
    return _local.trace


def stand_in[T](value: T) -> T:
    """What the current trace uses in place of `value`."""
    return _local.trace.stand_in(value) if _local.trace else value


class Apart(BaseException):
    """The arms of a branch cannot be joined, so the function must be traced again."""


@dataclass
class Concessions:
    """Costly ways of tracing. Each is switched on only after a run without it has failed."""

    # Every array that the function reaches or makes is a constant tensor; also those of subclasses.
    lifts_arrays: bool = False
    lifts_subclasses: bool = False
    # Functions of SciPy that have no implementation on tensors are traced through their source.
    enters_scipy: bool = False
    # The kinds of dtype whose values at hand the code may look at.
    follows: str = ""
    # Whether functions are then rewritten to run both arms of a branch. Sites in `apart` run one.
    may_merge: bool = True
    apart: set = field(default_factory=set)
    # Whether a long `for` loop with a traced `break` is unrolled, rather than followed.
    unrolls: bool = False
    # Whether every path must be covered. If not, the sites in `long` are followed to save work.
    covers: bool = False
    long: set = field(default_factory=set)


class Trace:
    """`hidden` lists counters and logs, as (holder's id, key), that must not affect the result.

    The function reads a `Tally` in their place.
    """

    def __init__(self, concessions: Concessions | None = None, hidden: Collection = ()) -> None:
        self.concessions = concessions = concessions or Concessions()
        self.merges = concessions.may_merge and bool(concessions.follows)
        self.forks: list = []  # the branches whose arms are running
        self.joins: list[tuple[Hashable, Any]] = []  # each merged site, with what joined its values
        # The branch that the next run follows if this one fails. `must_part` makes this one fail.
        self.suspect: Hashable = None
        self.must_part = False
        self.path, self.hidden, self.tally = Path(concessions.follows), hidden, Tally()
        self.is_over = self.has_merged = self.has_array_subclass = self.reads_the_clock = False
        self.guards: list[Guard] = []
        self.mirrors: list = []
        self.attributes: dict[int, Any] = {}  # the mirror of each twin, by its id
        # Objects that are used as they are, each with guards on its state before the run.
        self.watched: list[tuple[Snapshot, list[Guard]]] = []
        self.generators: list = []  # the random ones that the function made
        # A loop's step wrote to captured state once, not on each step. Raised if that matters.
        self.written_once: DerivantError | None = None
        self._made: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._pending: list[tuple[Callable[[Any], Any], Any]] = []

    def run[T](self, body: Callable[[], T]) -> T:
        outer, _local.trace = _local.trace, self
        seeds = randomness.global_seeds()
        entering = ownership.enters_scipy.set(self.concessions.enters_scipy)
        with entering, detour(), self.path.taken(), REFUSALS.collecting() as refusals, counting():
            try:
                result = body()
            except Exception as error:
                failures.raise_swallowed(refusals, error)
                raise
            finally:
                _local.trace, self.is_over = outer, True
        failures.raise_swallowed(refusals)
        for site in [site for site, joiner in self.joins if not joiner.is_still_right()]:
            self.concessions.apart.add(site)
            self.set_apart(site)
        if self.must_part:  # even if a bare `except` took the signal
            raise Apart
        if seeds != randomness.global_seeds() or any(x.has_drawn() for x, _ in self.watched):
            self.path.distrust("it draws random numbers")
        elif self.watched and not guards.checker(self.watching())():
            self.path.distrust("it changes an array or an object that it captures")
        return result

    def set_apart(self, site: Hashable) -> Apart:
        if not self.must_part:
            self.suspect, self.must_part = site, True
        return Apart()

    def once(self, value: Any, make: Callable[[Trace, Any], Any], role: str = "") -> Any:
        """The one stand-in of `value`, made on first use."""
        key = id(value), role
        if key not in self._made:
            outer, self._pending = self._pending, []
            made = make(self, value)
            self._originals[id(self._made.setdefault(key, (value, made))[1])] = value
            own, self._pending = self._pending, outer
            for finish, argument in own:
                finish(argument)
        return self._made[key][1]

    def later(self, finish: Callable[[Any], Any], argument: Any) -> None:
        """Fill in a stand-in once it is registered, since its contents may lead back to it."""
        self._pending.append((finish, argument))

    def make(self, value: Any) -> Any:
        raise NotImplementedError

    def is_stand_in(self, value: Any) -> bool:
        return id(value) in self._originals

    def is_captured(self, value: Any) -> bool:
        """Whether it comes from outside. A function that the trace made stands in for itself."""
        original = self._originals.get(id(value))
        return original is not None and not (original is value and type(value) is FunctionType)

    def stand_in(self, value: Any) -> Any:
        kind = type(value)  # A subclass of a number may have attributes.
        is_inert = issubclass(kind, _INERT) and (
            not kind.__dictoffset__ or issubclass(kind, Tensor)
        )
        if is_inert or id(value) in self._originals or self.is_over:
            return value
        if self.hidden and (id(value), None) in self.hidden:
            return self.tally
        return self.once(value, type(self).make)  # type: ignore[arg-type]

    def read(self, holder: Any, key: Any, value: Any) -> Any:
        """The stand-in of the value that `holder` has under `key`."""
        is_hidden = self.hidden and (id(holder), key) in self.hidden
        return self.tally if is_hidden else self.stand_in(value)

    def read_clock(self, clock: Callable[[], Any]) -> Any:
        self.reads_the_clock = True
        return self.tally if CLOCK in self.hidden else clock()

    def watch(self, value: Any) -> None:
        """Guard all the state of something that the function uses as it is."""
        snapshot = Snapshot([value])
        self.watched.append((snapshot, snapshot.guards()))
        for part in snapshot.opaque[:1]:
            self.path.distrust(f"it reads a {type(part).__name__}, whose state cannot be checked")

    def watching(self) -> list[Guard]:
        return [guard for _, found in self.watched for guard in found]

    def original(self, value: Any) -> Any:
        return self._originals.get(id(value), value)

    def exported(self, value: Any) -> Any:
        """A written value as the user's own code should find it after the trace."""
        if id(value) in self._originals:
            return self.original(value)
        if type(value) is Tensor and value.node.is_static:
            return value.item() if value.weak else np.array(value)[()]
        if type(value) in (tuple, list, dict) and holds_tensor(value):
            items = map(self.exported, value.values() if type(value) is dict else value)
            return type(value)(zip(value, items) if type(value) is dict else items)
        return value

    def commit(self) -> None:
        """Pass the function's writes on to the real variables, items and attributes."""
        for mirror in self.mirrors:
            mirror.commit()

    def withdraw_tensors(self) -> None:
        """Undo the committed writes that would leave a tensor where the user expects numbers."""
        for mirror in self.mirrors:
            mirror.withdraw_tensors()
