"""Where compiled programs are kept: by each function, and for a while by what it was made of."""

import os
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from derivant.backends import choice
from derivant.calling.specialisation import Specialisation
from derivant.expressions import timing
from derivant.expressions.rules import is_recording

# How many kinds of arguments a function keeps programs for, and states of its captures for each.
MAX_SIGNATURES = 64
MAX_VERSIONS = 3
# How many paths through its `if` statements it compiles for each. NumPy evaluates any others.
MAX_PATHS = 32
_MAX_RECENT = 32
_SETTINGS = ("DERIVANT_BACKEND", "DERIVANT_DEVICE", "DERIVANT_SCHEDULE", "DERIVANT_CACHE_DIR")


def _remember(cache: dict, key: Hashable, value: Any, limit: int = 0) -> None:
    cache.pop(key, None)
    cache[key] = value
    for oldest in list(cache)[: -(limit or MAX_SIGNATURES)]:
        cache.pop(oldest, None)


class Programs:
    """The specialisations of one function, by the signature of their arguments."""

    def __init__(self) -> None:
        self.caller: Any = None  # for products such as `dv.jvp`, which are called at once
        self._cycle = self  # so that it outlives its function until the collector runs
        self.pinned: dict[Hashable, list[int]] = {}
        self._versions: dict[Hashable, list[Specialisation]] = {}

    def _key(self, signature: Hashable, arrays: list[np.ndarray]) -> Hashable:
        if self.pinned and (pinned := self.pinned.get(signature)):
            return signature, *[(k, arrays[k].tobytes()) for k in pinned]
        return signature

    def versions(self, signature: Hashable, arrays: list[np.ndarray]) -> list[Specialisation]:
        """The most recently used first."""
        return self._versions.get(self._key(signature, arrays), [])

    def add(self, signature: Hashable, arrays: list[np.ndarray], found: Specialisation) -> None:
        self.pin(signature, found.pinned)
        others = [x for x in self.versions(signature, arrays) if x.built is not found.built]
        paths = [x for x in others if x.is_one_of_many()]
        stale = [x for x in others if x not in paths][: MAX_VERSIONS - 1]
        if len(paths) < MAX_PATHS or not found.is_one_of_many():
            _remember(self._versions, self._key(signature, arrays), [found, *paths, *stale])

    def pin(self, signature: Hashable, pinned: set[int]) -> None:
        if pinned:
            _remember(self.pinned, signature, sorted(pinned))


# A program's guards hold all that its function captures. So the programs of a function that has
# been transformed once are held weakly, and only those that are asked for again are kept.
_alive: weakref.WeakValueDictionary[Hashable, Programs] = weakref.WeakValueDictionary()
_kept: dict[Hashable, Programs] = {}
_seen: dict[int, weakref.ref] = {}


def shared(recipe: Hashable, origin: Any, held: Programs | None = None) -> Programs:
    """The programs of all functions made from `origin` in this way, as by `dv.grad` in a loop."""
    if timing.collectors or is_recording():  # They are there to watch it compile.
        return Programs()
    key = recipe, choice.resident.get(), *map(os.environ.get, _SETTINGS)
    found, owner = _alive.get(key), getattr(origin, "__self__", origin)
    if found and found is held:  # the same transformed function asks again
        return found
    if found or ((seen := _seen.get(hash(key))) and seen() is owner):
        found = found or _alive.setdefault(key, Programs())
        _remember(_kept, key, found, _MAX_RECENT)
        return found
    if type(owner).__weakrefoffset__:
        _remember(_seen, hash(key), weakref.ref(owner))
    return _alive.setdefault(key, Programs())
