"""Named rewrite rules, and the trace of those that fired."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

Rewrite = Callable[[Any], Any]


class Rule(NamedTuple):
    name: str
    law: str
    rewrite: Rewrite


class Firing(NamedTuple):
    rule: Rule
    before: Any
    after: Any


_firings: ContextVar[list[Firing] | None] = ContextVar("firings", default=None)


@contextmanager
def recording() -> Iterator[list[Firing]]:
    """Collect every rule that fires in the block."""
    firings: list[Firing] = []
    token = _firings.set(firings)
    try:
        yield firings
    finally:
        _firings.reset(token)


def is_recording() -> bool:
    return _firings.get() is not None


class RuleSet:
    """Rules, filed under the kinds of expression that they may rewrite."""

    def __init__(self) -> None:
        self.by_kind: dict[Hashable, list[Rule]] = {}

    def rule(self, *kinds: Hashable) -> Callable[[Rewrite], Rewrite]:
        """Register a function that returns the rewritten expression, or None to decline.

        The first line of its docstring is its law.
        """

        def register(rewrite: Rewrite) -> Rewrite:
            law = (rewrite.__doc__ or "").partition("\n")[0]
            for kind in kinds:
                self.by_kind.setdefault(kind, []).append(Rule(rewrite.__name__, law, rewrite))
            return rewrite

        return register

    def rewrite(self, kind: Hashable, expression: Any) -> Any:
        """The result of the first rule that applies, or `expression` itself."""
        for rule in self.by_kind.get(kind, ()):
            result = rule.rewrite(expression)
            if result is not None and result is not expression:
                if (firings := _firings.get()) is not None:
                    firings.append(Firing(rule, expression, result))
                return result
        return expression
