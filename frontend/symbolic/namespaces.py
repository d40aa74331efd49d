"""The user's own code for SymPy's functions, as `modules`, `printer` and `use_imps` give it."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import sympy
from sympy.core.function import AppliedUndef

# Modules that hold no code of the user's: their functions have a translation already.
_STANDARD = {"numpy", "scipy", "math", "cmath", "mpmath", "sympy"}


def _names(module: Any) -> Mapping[str, Any]:
    if isinstance(module, str) or (
        isinstance(module, types.ModuleType) and module.__name__ in _STANDARD
    ):
        return {}
    return module if isinstance(module, dict) else vars(module)


class Namespace:
    """Finds the user's code for an operation by having `sympy.lambdify` print that one operation.

    The names in the printed code are then looked up as SymPy itself would.
    """

    def __init__(self, modules: Any = None, printer: Any = None, use_imps: bool = True) -> None:
        listed = modules if isinstance(modules, list | tuple) else [modules] * (modules is not None)
        self._tables = [table for table in map(_names, listed) if table]
        self._settings = modules, printer, use_imps
        self._found: dict[Any, Callable | None] = {}

    def code_for(self, e: Any) -> Callable | None:
        """The function of the expression's arguments that the user has put in its place."""
        _, printer, use_imps = self._settings
        if use_imps and e.is_Function and hasattr(e, "_imp_"):
            return e._imp_
        is_named = (
            e.is_Function or e.is_Pow or e.is_NumberSymbol or isinstance(e, sympy.Max | sympy.Min)
        )
        if not (self._tables or printer) or not is_named:
            return None
        if not all(isinstance(x, sympy.Expr) and not x.is_Matrix for x in e.args):
            return None
        key = type(e), len(e.args), e.exp if e.is_Pow and e.exp.is_Number else None
        if key not in self._found:
            self._found[key] = self._printed(e, key[2])
        return self._found[key]

    def _printed(self, e: Any, exponent: Any) -> Callable | None:
        symbols = [sympy.Dummy() for _ in e.args]
        sample = e.func(*symbols) if exponent is None else symbols[0] ** exponent
        function = sympy.lambdify(symbols, sample, *self._settings)
        called = {x: function.__globals__.get(x) for x in function.__code__.co_names}
        if isinstance(e, AppliedUndef):
            return function if called.get(e.name) is not None else None
        is_users = any(
            x in table and table[x] is called[x] for table in self._tables for x in called
        )
        return function if is_users or self._settings[1] else None
