"""Refusing random draws, which a trace would freeze."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

from derivant.arrays.records import Refusal


def global_seeds() -> tuple:
    """The states of the global random generators, which a library may draw from unseen."""
    legacy = sys.modules.get("numpy.random")
    return random.getstate(), legacy and pickle.dumps(legacy.get_state(legacy=False))


def refuse_draw(*args: Any, **kwargs: Any) -> Any:
    raise Refusal(
        "A random draw would be made once, while tracing, and repeated by every call.",
        "Draw outside the function and pass the numbers as an argument.",
    )


def is_generator(value: Any) -> bool:
    numpy_random = sys.modules.get("numpy.random")
    kinds = (numpy_random.Generator, numpy_random.RandomState) if numpy_random else ()
    return issubclass(type(value), (random.Random, *kinds))


class OutsideGenerator:
    def __getattr__(self, name: str) -> Any:
        if name[:2] == "__":
            raise AttributeError(name)
        return refuse_draw


def seeded_only(constructor: Callable[..., Any], made: list) -> Callable[..., Any]:
    """A generator that the function seeds itself draws the same numbers on every call."""

    def construct(*args: Any, **kwargs: Any) -> Any:
        seed = next(iter([*args, *kwargs.values()]), None)
        if isinstance(seed, OutsideGenerator | None):
            refuse_draw()
        made.append(constructor(*args, **kwargs))
        return made[-1]

    return construct
