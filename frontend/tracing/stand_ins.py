"""Choosing what stands in for each thing that a traced function reaches."""

import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from derivant.arrays.records import Refusal
from derivant.expressions.errors import DerivantError
from derivant.tracing import failures, guards, libraries, ownership, twins, wrappers
from derivant.tracing.mirrors import DICTS, Mirror, SequenceMirror, watched_dict
from derivant.tracing.repetition import nodes_of
from derivant.tracing.snapshots import Snapshot
from derivant.tracing.trace import Apart, Concessions, Trace, current


class Tracer(Trace):
    def make(self, value: Any) -> Any:
        own = type(value)
        kind = vars(own).get("_stands_for", own)
        if own in weakref.ProxyTypes:  # even asking for its class raises, once it is dead
            self.path.distrust("it reads a weak proxy, whose state cannot be checked")
            return value
        if self.is_stand_in(own) and kind is not own:  # the traced code made it
            return value
        if (proxy := libraries.proxy(self, value)) is not None:
            return proxy
        if issubclass(own, types.ModuleType):
            return twins.of_module(self, value) if ownership.is_users(vars(value)) else value
        if (wrapper := wrappers.of_wrapper(self, value)) is not None:
            return wrapper
        if own is types.FunctionType:
            return twins.of_function(self, value)
        if twins.is_array_subclass(value if issubclass(own, type) else own):
            self.has_array_subclass = True
            if self.concessions.lifts_subclasses and issubclass(own, type):
                return self.once(value, twins.of_class)
            if self.concessions.lifts_subclasses and value.dtype.kind in "biuf":
                return twins.of_array(self, value)
        if issubclass(own, type):
            value = vars(value).get("_stands_for", value)
            return self.once(value, twins.of_class) if twins.has_twin(value) else self._used(value)
        if kind in DICTS:
            copy = kind.__new__(watched_dict(kind))
            if kind is defaultdict:
                copy.default_factory = self.stand_in(value.default_factory)
            self.later(lambda real: setattr(copy, "mirror", Mirror(self, real, copy)), value)
            return copy
        if kind in (list, set, deque):
            copy = kind((), value.maxlen) if kind is deque else kind()
            self.later(lambda real: SequenceMirror(self, real, copy), value)
            return copy
        if twins.has_twin(kind):
            return twins.of_object(self, value, kind)
        if kind is frozendict:
            return frozendict(map(self.stand_in, value.items()))
        if kind in (tuple, frozenset) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", kind)(map(self.stand_in, value))
        return self._used(value)

    def _used(self, value: Any) -> Any:
        """The thing itself, with all its state guarded."""
        sparse = sys.modules.get("scipy.sparse")
        if sparse and sparse.issparse(value) and value.format not in ("lil", "dok"):
            # Its other attributes only remember what is known of these.
            for name, part in vars(value).items():
                if isinstance(part, np.ndarray | tuple):
                    self.guards.append(guards.holding("{0}." + name, (value,), part))
                    self.stand_in(part)
        else:
            self.watch(value)
        if self.merges and type(value) is np.ndarray and not self.concessions.lifts_arrays:
            value = value.view()
            value.flags.writeable = False  # an arm that is not taken must not write to it
        return libraries.lift(value, is_outside=True) if self.concessions.lifts_arrays else value


def _watcher(arguments: list) -> Callable[[], bool]:
    """A function that tells whether nothing has been written to the arguments since."""
    snapshot = Snapshot(arguments)
    checks, nodes = snapshot.guards(), [*map(nodes_of, snapshot.tensors)]
    return lambda: guards.checker(checks)() and [*map(nodes_of, snapshot.tensors)] == nodes


def _run_alone[T](body: Callable[[], T], arguments: list) -> tuple[Tracer, T]:
    """Trace a call on variables. They have no values to follow, so branches must be merged."""
    trace, are_unchanged = Tracer(), _watcher(arguments)
    try:
        return trace, trace.run(body)
    except (Refusal, ValueError) as error:
        if not (isinstance(failures.cause(error), Refusal) and are_unchanged()):
            raise
    trace = Tracer(Concessions(lifts_arrays=True, follows="b", covers=True))
    return trace, trace.run(body)


def call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the user's function as part of the current trace, or as a trace of its own."""
    if trace := current():
        return trace.stand_in(function)(*args, **kwargs)
    try:
        trace, result = _run_alone(partial(call, function, *args, **kwargs), [args, kwargs])
    except Apart:
        raise DerivantError(
            "The arms of a branch on a variable give values that cannot be joined.",
            "Give both results of one shape, and no other effects.",
        ) from None
    trace.commit()
    trace.withdraw_tensors()
    return result
