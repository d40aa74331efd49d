"""Where compiled programs are kept: by each function, and for a while by what it was made of."""

import functools
import itertools
import os
import types
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from derivant import trees
from derivant.backends import choice
from derivant.calling.shortcut_source import Shortcut
from derivant.calling.shortcuts import Shortcuts
from derivant.calling.specialisation import Specialisation
from derivant.expressions import timing
from derivant.expressions.rules import is_recording

# How many kinds of arguments a function keeps programs for, and states of its captures for each.
MAX_SIGNATURES = 64
MAX_VERSIONS = 3
# How many paths through its `if` statements it compiles for each. NumPy evaluates any others.
MAX_PATHS = 32
# How many specialisations' shortcuts a call tries, for callers that alternate shapes or paths.
_MAX_PREFERRED = 4
# It tries more of those that need no Python, since they decline much sooner.
_MAX_BARE = 16
_MAX_KEPT = 32
_SETTINGS = ("DERIVANT_BACKEND", "DERIVANT_DEVICE", "DERIVANT_SCHEDULE", "DERIVANT_CACHE_DIR")
# The dict behind os.environ, where each look-up by the public way costs as much as a small call.
_environment: dict = os.environ._data  # type: ignore[attr-defined]
_BACKEND, _DEVICE, _SCHEDULE, _CACHE = map(os.environ.encodekey, _SETTINGS)
_BY_VALUE = frozenset({types.NoneType, bool, int, str})


def _remember(cache: dict, key: Hashable, value: Any, limit: int = 0) -> None:
    cache.pop(key, None)
    cache[key] = value
    for oldest in list(cache)[: -(limit or MAX_SIGNATURES)]:
        cache.pop(oldest, None)


class Programs:
    """The specialisations of one function, by the signature of their arguments."""

    def __init__(self) -> None:
        self.caller: Any = None  # for products such as `dv.jvp`, which are called at once
        self.held: list = []  # the objects whose ids are in the key that it is shared under
        self.last_asked = 0
        self.preferred: tuple[Shortcuts, ...] = ()
        self.shortcuts: tuple[Shortcut, ...] = ()  # theirs, in the order to try them
        self.bare: list = []  # the routes that a native gate tries before those
        self._cycle = self  # so that it outlives its function until the collector runs
        self.pinned: dict[Hashable, list[int]] = {}
        self._versions: dict[Hashable, list[Specialisation]] = {}

    def prefer(self, first: Shortcuts) -> bool:
        """Have the next call try these shortcuts first, and tell whether that is a change."""
        if not (first.direct or first.general) or (self.preferred and self.preferred[0] is first):
            return False
        others = [x for x in self.preferred if x is not first]
        self.preferred = preferred = (first, *others[: _MAX_PREFERRED - 1])
        ways = [x.direct for x in preferred] + [x.general for x in preferred]
        self.shortcuts = tuple(filter(None, ways))
        if first.bare:
            self.bare = [first.bare, *[x for x in self.bare if x is not first.bare]][:_MAX_BARE]
        return True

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


def _made_of(value: Any, held: list) -> Any:
    """Equal for functions that were made in the same way from the very same mutable things.

    It has the ids of objects, so it stands only while `held` and `value` keep those alive.
    """
    kind: Any = type(value)
    if kind is types.FunctionType:
        if value.__defaults__ or value.__kwdefaults__ or value.__dict__:
            return id(value)
        # A lambda that a loop makes again and again is the same function.
        held.append(code := value.__code__)
        if cells := value.__closure__:
            return id(code), id(value.__globals__), *map(id, cells)
        return id(code), id(value.__globals__)
    if kind is tuple:
        return tuple([(type(x), x) if type(x) in _BY_VALUE else _made_of(x, held) for x in value])
    if kind is functools.partial and not value.keywords:
        return kind, _made_of((value.func, *value.args), held)
    if hasattr(kind, "_compiled_from"):
        return kind, _made_of(value._compiled_from(), held)
    if isinstance(value, (*trees.ATOMS, float, types.MethodType)):
        return trees.static_key(value)
    return id(value)


# A program's guards hold all that its function captures. So the programs of a function that has
# been transformed once are held weakly, and only those that are asked for again are kept.
_alive: weakref.WeakValueDictionary[Hashable, Programs] = weakref.WeakValueDictionary()
_kept: dict[Hashable, Programs] = {}
_seen: dict[int, weakref.ref] = {}
_clock = itertools.count()


def _keep(key: Hashable, programs: Programs) -> None:
    programs.last_asked = next(_clock)
    _kept[key] = programs
    for oldest, _ in sorted(_kept.copy().items(), key=lambda x: x[1].last_asked)[:-_MAX_KEPT]:
        _kept.pop(oldest, None)


def shared(parts: tuple, origin: Any, own: Programs | None = None) -> Programs:
    """The programs of all functions that are made of these parts, as by `dv.grad` in a loop.

    `origin` is the user's function among them, and `own` what the asker was given before.
    """
    if timing.collectors or is_recording():  # They are there to watch it compile.
        return Programs()
    held, get = [parts], _environment.get
    settings = get(_BACKEND), get(_DEVICE), get(_SCHEDULE), get(_CACHE), choice.resident.get()
    key = _made_of(parts, held), settings
    if found := _kept.get(key):
        found.last_asked = next(_clock)
        return found
    new = Programs()
    new.held = held
    found, owner = _alive.setdefault(key, new), getattr(origin, "__self__", origin)
    if found is own:
        return found
    if found is not new or ((seen := _seen.get(hash(key))) and seen() is owner):
        _keep(key, found)
    elif type(owner).__weakrefoffset__:
        _remember(_seen, hash(key), weakref.ref(owner))
    return found
