"""One run of a function on tensors, with the stand-ins and guards that belong to it."""

import enum
import sys
import threading
import types
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from derivant.arrays.records import REFUSALS
from derivant.computations.nodes import counting
from derivant.tensor import Tensor, holds_tensor
from derivant.tracing import failures, guards, libraries, ownership, randomness, twins
from derivant.tracing.guards import Guard
from derivant.tracing.mirrors import DICTS, Mirror, SequenceMirror, watched_dict

_IMMUTABLE = (float, int, str, complex, bytes, types.NoneType, np.number, np.bool_, np.dtype, range)
_INERT = (*_IMMUTABLE, Tensor, slice, types.EllipsisType, types.CodeType)

# The traces in progress in any thread. While there is none, calls need not ask for `current()`.
running: list[Trace] = []


class _Local(threading.local):
    trace: Trace | None = None


_local = _Local()


def current() -> Trace | None:
    return _local.trace


def stand_in[T](value: T) -> T:
    """What the current trace uses in place of `value`."""
    return _local.trace.stand_in(value) if _local.trace else value


def call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the user's function as part of the current trace, or as a trace of its own."""
    if trace := _local.trace:
        return trace.stand_in(function)(*args, **kwargs)
    trace = Trace()
    result = trace.run(lambda: call(function, *args, **kwargs))
    trace.commit()
    trace.withdraw_tensors()
    return result


class Trace:
    """With `lifts_arrays`, every array that the function reaches or makes is a constant tensor.

    `pretended` holds numbers to read in place of the real ones, by their holder's id and their key.
    """

    def __init__(self, lifts_arrays: bool = False, pretended: dict | None = None) -> None:
        self.lifts_arrays, self.pretended, self.is_over = lifts_arrays, pretended, False
        self.guards: list[Guard] = []
        self.mirrors: list[Mirror | SequenceMirror] = []
        self.attributes: dict[int, Mirror] = {}
        # Objects that are used as they are, each with a guard on its state before the run.
        self.exposed: list[tuple[Any, Guard]] = []
        self._made: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._pending: list[tuple[Callable[[Any], Any], Any]] = []
        self.reads_the_world = False

    def run[T](self, body: Callable[[], T]) -> T:
        outer, _local.trace = _local.trace, self
        running.append(self)
        seeds = randomness.global_seeds()
        with REFUSALS.collecting() as refusals, counting():
            try:
                result = body()
            except Exception as error:
                failures.raise_swallowed(refusals, error)
                raise
            finally:
                running.remove(self)
                _local.trace, self.is_over = outer, True
        failures.raise_swallowed(refusals)
        self.reads_the_world |= seeds != randomness.global_seeds()
        return result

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

    def stand_in(self, value: Any) -> Any:
        if isinstance(value, _INERT) or id(value) in self._originals or self.is_over:
            return value
        return self.once(value, Trace._make)

    def read(self, holder: Any, key: Any, value: Any) -> Any:
        """The stand-in of the value that `holder` has under `key`."""
        return self.stand_in((self.pretended or {}).get((id(holder), key), value))

    def counters(self) -> dict[tuple[int, Any], tuple[Any, Any]]:
        """The new value and the increase of each number that the function changed."""
        return {
            (id(mirror.real), key): (new, new - old)
            for mirror in self.mirrors
            for key, old, new in mirror.changes()
            if type(old) in (int, float) and type(new) in (int, float) and new != old
        }

    def original(self, value: Any) -> Any:
        return self._originals.get(id(value), value)

    def exported(self, value: Any) -> Any:
        """A written value as the user's own code should find it after the trace."""
        if id(value) in self._originals:
            return self.original(value)
        if isinstance(value, Tensor) and value.node.is_static:
            return value.item() if value.weak else np.array(value)[()]
        if type(value) in (tuple, list, dict) and holds_tensor(value):
            items = map(self.exported, value.values() if type(value) is dict else value)
            return type(value)(zip(value, items) if type(value) is dict else items)
        return value

    def _make(self, value: Any) -> Any:
        own = type(value)
        kind = vars(own).get("_stands_for", own)
        if id(own) in self._originals and kind is not own:  # the traced code made it
            return value
        if (proxy := libraries.proxy(self, value)) is not None:
            return proxy
        if isinstance(value, types.ModuleType):
            return twins.of_module(self, value) if ownership.is_users(vars(value)) else value
        if isinstance(value, types.FunctionType):
            return twins.of_function(self, value)
        if isinstance(value, type):
            value = vars(value).get("_stands_for", value)

            if twins.has_twin(value):
                return self.once(value, twins.of_class)
            return self._expose(value) if ownership.is_users_class(value) else value
        if kind in DICTS:
            copy = watched_dict(kind)(*[value.default_factory] if kind is defaultdict else [])
            self.later(lambda real: setattr(copy, "mirror", Mirror(self, real, copy)), value)
            return copy
        if kind in (list, set, deque):
            copy = kind((), value.maxlen) if kind is deque else kind()
            self.later(lambda real: SequenceMirror(self, real, copy), value)
            return copy
        if twins.has_twin(kind):
            return twins.of_object(self, value, kind)
        if isinstance(value, tuple | frozenset):
            return getattr(kind, "_make", kind)(map(self.stand_in, value))
        if (wrapper := twins.of_wrapper(self, value)) is not None:
            return wrapper
        return self._expose(value)

    def _expose(self, value: Any) -> Any:
        if type(value).__module__.startswith("derivant.") or isinstance(value, np.ufunc):
            return value
        kind = value if isinstance(value, type) else type(value)
        if issubclass(kind, enum.Enum) and not ownership.has_users_methods(kind):
            return value
        if isinstance(value, Iterator):
            self.reads_the_world = True
            return value
        sparse = sys.modules.get("scipy.sparse")
        if (
            sparse
            and sparse.issparse(value)
            and value.format in ("csr", "csc", "coo", "bsr", "dia")
        ):
            for name, part in vars(value).items():
                if isinstance(part, np.ndarray | tuple):
                    self.guards.append(guards.holding("{0}." + name, (value,), part))
                    self.stand_in(part)
        else:
            self.exposed.append((value, guards.of_state(value)))
        return libraries.lift(value, is_outside=True) if self.lifts_arrays else value

    def may_be_impure(self) -> bool:
        """Whether running the function again could give another graph."""
        unchanged = guards.checker(guard for _, guard in self.exposed)
        return (
            self.reads_the_world or any(m.has_feedback() for m in self.mirrors) or not unchanged()
        )

    def commit(self) -> None:
        """Pass the function's writes on to the real variables, items and attributes."""
        for mirror in self.mirrors:
            mirror.commit()

    def withdraw_tensors(self) -> None:
        """Undo the committed writes that would leave a tensor where the user expects numbers."""
        for mirror in self.mirrors:
            mirror.withdraw_tensors()

    def conditions(self, is_committed: bool) -> list[Guard]:
        """Guards on what was read through mirrors, except what the function keeps changing."""
        return [g for mirror in self.mirrors for g in mirror.guards(is_committed)] + self.guards
