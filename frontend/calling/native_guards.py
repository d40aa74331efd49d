"""The commonest guards as facts that native code checks, in a few nanoseconds each.

The facts imply the guards. They may fail where a guard holds, as when a variable is set to another
float of the same value; the guard itself is then asked.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from derivant.backends.native import object_facts as facts
from derivant.backends.native.binding import Facts
from derivant.backends.native.object_facts import Fact
from derivant.tracing import guards
from derivant.tracing.guards import Guard

# Beyond this many words, Python's own comparison of memory is faster.
_MAX_WORDS = 64

# From a guard's values to its facts.
type _Translation = Callable[..., list[Fact] | None]


def _holding(place: str, translation: _Translation) -> dict[str, _Translation]:
    """For both forms of the guard: on an object, and on a number that an equal may replace."""
    return {guards.holding(place, (None, None), x).condition: translation for x in (None, 0.0)}


def _of_slot(name: str) -> dict[str, _Translation]:
    return _holding(
        "{0}." + name, lambda holder, _, expected, *__: facts.of_slot(holder, name, expected)
    )


def _of_call(function: Callable, holder: object, items: list) -> list[Fact] | None:
    return facts.of_list(holder, items, _MAX_WORDS) if function is guards.same_items else None


_TRANSLATIONS: dict[str, _Translation] = {
    **_holding("{0}[{1}]", lambda holder, key, x, *_: facts.of_item(holder, key, x)),
    **{form: each for name in facts.SLOT_NAMES for form, each in _of_slot(name).items()},
    "{0}.__code__ is {1}": lambda function, code: facts.of_slot(function, "__code__", code),
    "{1} not in {0}": lambda holder, key: facts.of_item(holder, key, facts.ABSENT),
    "type({0}) is {1}": facts.of_type,
    "not {0}": lambda holder, *_: facts.of_length(holder, 0),
    guards.of_items([], []).condition: _of_call,
    guards.of_array(np.zeros(1)).condition: partial(facts.of_array, most=_MAX_WORDS),
}


def split(conditions: Sequence[Guard]) -> tuple[Facts, list[Guard], list[Guard]]:
    """The facts, the guards that they imply, and the guards that only Python can check."""
    rows: list[Fact] = []
    implied, others = [], []
    for guard in conditions:
        translation = _TRANSLATIONS.get(guard.condition)
        if translation and (found := translation(*guard.values)) is not None:
            rows += found
            implied.append(guard)
        else:
            others.append(guard)
    return Facts(rows, tuple(implied)), implied, others
