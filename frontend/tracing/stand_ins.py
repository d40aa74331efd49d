"""Choosing what stands in for each thing that a traced function reaches."""

import sys
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from derivant.expressions.errors import DerivantError
from derivant.tracing import guards, libraries, ownership, twins, wrappers
from derivant.tracing.mirrors import DICTS, Mirror, SequenceMirror, watched_dict
from derivant.tracing.trace import Apart, Trace, current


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


def call[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the user's function as part of the current trace, or as a trace of its own."""
    if trace := current():
        return trace.stand_in(function)(*args, **kwargs)
    trace = Tracer()
    try:
        result = trace.run(lambda: call(function, *args, **kwargs))
    except Apart:
        raise DerivantError(
            "The arms of a branch on a variable give values that cannot be joined.",
            "Give both results of one shape, and no other effects.",
        ) from None
    trace.commit()
    trace.withdraw_tensors()
    return result
