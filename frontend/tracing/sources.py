"""Compiling a function anew from its source, with its control flow rewritten."""

import __future__

import ast
import copy
import dis
import linecache
import warnings
from functools import lru_cache
from types import CodeType

from derivant.tracing.branch_syntax import ADDED, rewrite
from derivant.tracing.ownership import codes_in

# These differ with how a module was compiled: whole, or a statement at a time as in a notebook.
_INCIDENTAL = {"PUSH_NULL", "NOP", "EXTENDED_ARG", "NOT_TAKEN"}


@lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # importing the file has already shown them
        return ast.parse(source)


def _around(line: int, body: list[ast.stmt]) -> list[ast.stmt]:
    """Copies of the statements that hold the line. A class keeps only those members."""
    kept = []
    for node in body:
        first = min(x.lineno for x in [node, *getattr(node, "decorator_list", ())])
        if first <= line <= (node.end_lineno or 0):
            if isinstance(node, ast.ClassDef):
                node = copy.replace(node, body=_around(line, node.body) or [ast.Pass()])  # type: ignore[type-var]
            kept.append(copy.deepcopy(node))
    return kept


def _meaning(code: CodeType) -> list:
    return [
        (x.opname, None if x.jump_target is not None else _operand(x.argval))
        for x in dis.get_instructions(code)
        if x.opname not in _INCIDENTAL
    ]


def _operand(value: object) -> object:
    if isinstance(value, CodeType):
        return _meaning(value)
    return value if isinstance(value, frozenset) else repr(value)


def _named_like(code: CodeType, module: ast.Module) -> list[CodeType]:
    flags = code.co_flags & __future__.annotations.compiler_flag
    ast.fix_missing_locations(module)
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    place = code.co_name, code.co_firstlineno
    found = [x for x in codes_in(compiled) if (x.co_name, x.co_firstlineno) == place]
    return [x for x in found if ADDED not in x.co_varnames]


@lru_cache(maxsize=1024)
def _rewritten(code: CodeType, file: str) -> CodeType:
    try:
        tree = _parsed("".join(linecache.getlines(file)))
        module = ast.Module(_around(code.co_firstlineno, tree.body), [])
        # The file may have been edited since, and a line may hold several lambdas.
        position = [*map(_meaning, _named_like(code, module))].index(_meaning(code))
        found = _named_like(code, rewrite(module, file))[position]
    except SyntaxError, ValueError, IndexError, RecursionError:
        return code
    return found if found.co_freevars == code.co_freevars else code


def with_merged_branches(code: CodeType) -> CodeType:
    """The code, rewritten if its source is at hand."""
    if "locals" in code.co_names:  # it would see the variables that the rewriting adds
        return code
    return _rewritten(code, code.co_filename)
