"""The table from NumPy's and SciPy's functions to their implementations on tensors."""

import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Function = Callable[..., Any]


class Implementations(Mapping[Any, Function]):
    """Functions are entered by dotted name, and looked up by identity.

    A name is resolved once its module is imported, so that SciPy is never imported for the table.
    """

    def __init__(self) -> None:
        self.by_name: dict[str, Function] = {}
        self._resolved: dict[Any, Function] = {}
        self._waiting: dict[str, list[str]] = {}

    def add(self, name: str, implementation: Function) -> None:
        self.by_name[name] = implementation
        module, _, attribute = name.rpartition(".")
        self._waiting.setdefault(module, []).append(attribute)

    def _current(self) -> dict[Any, Function]:
        for module in [name for name in list(self._waiting) if name in sys.modules]:
            members = importlib.import_module(module)
            for attribute in self._waiting.get(module, ()):
                if hasattr(members, attribute):  # Some are newer than the oldest NumPy supported.
                    function = getattr(members, attribute)
                    self._resolved[function] = self.by_name[f"{module}.{attribute}"]
            self._waiting.pop(module, None)
        return self._resolved

    def __getitem__(self, function: Any) -> Function:
        return self._resolved.get(function) or self._current()[function]

    def __iter__(self) -> Iterator[Any]:
        return iter(list(self._current()))

    def __len__(self) -> int:
        return len(self._current())


IMPLEMENTATIONS = Implementations()
