"""Telling the user's code, which is traced into, from the libraries that it calls."""

import os
import sys
import sysconfig
import types
from contextvars import ContextVar
from functools import cache
from typing import Any

# Numerical libraries that have stand-ins or none, and tools that compute no part of a result.
_LIBRARIES = frozenset(
    "derivant numpy scipy sympy mpmath pandas matplotlib dask distributed "  # noqa: SIM905
    "numba llvmlite jax torch pyopencl pytest _pytest IPython ipykernel tqdm rich loguru".split()
)
_STANDARD_FORMULAS = ("colorsys", "statistics")
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Whether SciPy's own Python code counts as the user's, for want of an implementation on tensors.
enters_scipy = ContextVar("enters_scipy", default=False)


def package_of(name: Any) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""


@cache
def _is_standard(file: str) -> bool:
    folder = os.path.realpath(sysconfig.get_path("stdlib"))
    return not file.endswith(".py") or os.path.realpath(file).startswith(folder)


def is_users(scope: dict) -> bool:
    """Whether a module's code is traced into, as that of most installed packages is."""
    package, file = package_of(dict.get(scope, "__name__")), dict.get(scope, "__file__")
    if package in sys.stdlib_module_names:
        return package in _STANDARD_FORMULAS or (isinstance(file, str) and not _is_standard(file))
    return package not in _LIBRARIES or (package == "scipy" and enters_scipy.get())


def is_native(kind: type) -> bool:
    """Whether it is written in C, and so may have state that no attribute shows."""
    is_python = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    maker = vars(kind).get("__new__")
    return not is_python or getattr(maker, "__self__", None) is kind


def native_base(kind: type) -> type:
    return next(filter(is_native, kind.__mro__))


def is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return not is_native(kind) and (module is None or is_users(vars(module)))


def wraps_users(function: types.FunctionType) -> bool:
    """Whether a library's decorator made it, from a function of the user's."""
    inner = vars(function).get("__wrapped__")
    return isinstance(inner, types.FunctionType) and (
        is_users(inner.__globals__) or wraps_users(inner)
    )


def has_users_methods(kind: type) -> bool:
    members = [getattr(x, "fget", x) for base in kind.__mro__ for x in vars(base).values()]
    return any(isinstance(x, types.FunctionType) and is_users(x.__globals__) for x in members)


def codes_in(code: types.CodeType) -> list[types.CodeType]:
    """The code, and that of all functions and classes defined in it."""
    inner = [part for part in code.co_consts if isinstance(part, types.CodeType)]
    return [code, *[x for part in inner for x in codes_in(part)]]
