"""Where compiled programs are kept: by each function, and for a while by what it was made of."""

import functools
import gc
import os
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
_MAX_RECENT = 32
_SETTINGS = ("DERIVANT_BACKEND", "DERIVANT_DEVICE", "DERIVANT_SCHEDULE", "DERIVANT_CACHE_DIR", "CC")


def _remember(cache: dict, key: Hashable, value: Any) -> None:
    cache.pop(key, None)
    cache[key] = value
    for oldest in list(cache)[:-MAX_SIGNATURES]:
        cache.pop(oldest, None)


class Programs:
    """The specialisations of one function, by the signature of their arguments."""

    def __init__(self) -> None:
        self.caller: Any = None  # for products such as `dv.jvp`, which are called at once
        self.pinned: dict[Hashable, list[int]] = {}
        self._versions: dict[Hashable, list[Specialisation]] = {}

    def _key(self, signature: Hashable, arrays: list[np.ndarray]) -> Hashable:
        if self.pinned and (pinned := self.pinned.get(signature)):
            return signature, *[(k, arrays[k].tobytes()) for k in pinned]
        return signature

    def find(self, signature: Hashable, arrays: list[np.ndarray]) -> Specialisation | None:
        for version in self._versions.get(self._key(signature, arrays), ()):
            if version.holds():
                return version
        return None

    def add(self, signature: Hashable, arrays: list[np.ndarray], found: Specialisation) -> None:
        if found.pinned:
            _remember(self.pinned, signature, sorted(found.pinned))
        key = self._key(signature, arrays)
        others = [x for x in self._versions.get(key, []) if x is not found]
        _remember(self._versions, key, [found, *others][:MAX_VERSIONS])


@functools.lru_cache(maxsize=_MAX_RECENT)
def _recent(*recipe_and_settings: Hashable) -> Programs:
    return Programs()


def shared(recipe: Hashable) -> Programs:
    """The programs of all functions made in this way, such as by `dv.grad(f)` in a loop."""
    if timing.collectors or is_recording():  # They are there to watch it compile.
        return Programs()
    return _recent(recipe, choice.resident.get(), *map(os.environ.get, _SETTINGS))


def _forget(phase: str, info: dict) -> None:
    # A program's guards hold its function, so weak keys would never let go of a discarded one.
    if phase == "start" and info["generation"] == 2:
        _recent.cache_clear()


gc.callbacks.append(_forget)
