"""Telling the user's code, which is traced into, from the libraries that it calls."""

import sys
import sysconfig
import types
from typing import Any

import numpy as np

_LIBRARIES = {"derivant", "numpy", "scipy", "sympy", "mpmath", "pandas", "matplotlib", "dask"}
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def package_of(name: Any) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_users(scope: dict) -> bool:
    """Whether a module's code is traced into. An installed package's is, if it does numerics."""
    package, file = package_of(scope.get("__name__")), scope.get("__file__")
    if package in _LIBRARIES:
        return False
    if package in sys.stdlib_module_names:
        return isinstance(file, str) and not file.startswith(_STANDARD_LIBRARY)
    if isinstance(file, str) and ("site-packages" in file or "dist-packages" in file):
        loaded = [m for name, m in list(sys.modules.items()) if package_of(name) == package]
        return any(getattr(module, "__dict__", {}).get("np") is np for module in loaded)
    return True


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is None or is_users(vars(module))


def wraps_users(function: types.FunctionType) -> bool:
    """Whether a library's decorator made it, from a function of the user's."""
    inner = vars(function).get("__wrapped__")
    return isinstance(inner, types.FunctionType) and (
        is_users(inner.__globals__) or wraps_users(inner)
    )


def has_users_methods(kind: type) -> bool:
    members = [getattr(x, "fget", x) for base in kind.__mro__ for x in vars(base).values()]
    return any(isinstance(x, types.FunctionType) and is_users(x.__globals__) for x in members)
