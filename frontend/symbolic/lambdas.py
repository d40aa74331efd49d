"""`lambdify` and `from_sympy`: binding values to symbols, and giving results their form."""

import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy.utilities.iterables import iterable

from derivant.arrays.pairs import as_array
from derivant.calling.compiled import Compiled
from derivant.computations import build, layout
from derivant.computations.nodes import Node, Variable, attributed
from derivant.expressions.errors import DerivantError, user_line
from derivant.symbolic.namespaces import Namespace
from derivant.symbolic.operations import as_traced, as_value, filled, linearly
from derivant.symbolic.recipes import Recipe, Scope, Vocabulary, describe
from derivant.tensor import Tensor, variable

_ARRAYS = (sympy.MatrixBase, sympy.NDimArray, np.ndarray)
# Builds one result from the values of a recipe's outputs.
_Assembly = Callable[[np.dtype, Sequence[Node], bool], Any]


def _assembly(result: Any, outputs: list) -> _Assembly:
    """How to form the result from its expressions, which are added to `outputs`."""
    start = len(outputs)
    if isinstance(result, _ARRAYS):
        shape = tuple(map(int, result.shape))
        cells = (
            result.todok()
            if isinstance(result, sympy.MatrixBase)
            else {k: result[k] for k in np.ndindex(shape)}
        )
        outputs += map(_sympified, cells.values())
        is_sparse = isinstance(result, sympy.SparseMatrix | sympy.ImmutableSparseMatrix)
        places = [*cells]

        def array(dtype: np.dtype, values: Sequence[Node], _: bool) -> Tensor:
            found = dict(zip(places, values[start : start + len(places)]))
            node = filled(dtype, found, shape, leading=True)
            return as_traced(node).tocsr() if is_sparse and node.ndim == 2 else as_traced(node)

        return array
    if isinstance(result, Mapping | sympy.Dict):
        items = {key: _assembly(value, outputs) for key, value in result.items()}
        return lambda *given: {key: item(*given) for key, item in items.items()}
    if isinstance(result, list | tuple | sympy.Tuple):
        kind = list if isinstance(result, list) else tuple
        parts = [_assembly(part, outputs) for part in result]
        return lambda *given: kind([part(*given) for part in parts])
    outputs.append(_sympified(result))
    ones = [k - 2 for k in (0, 1) if outputs[-1].is_Matrix and outputs[-1].shape[k] == 1]

    def single(dtype: np.dtype, values: Sequence[Node], as_vectors: bool) -> Any:
        node = values[start]
        is_truth = node.dtype.kind == "b"
        tensor = as_traced(node, None if is_truth else dtype)
        return np.squeeze(tensor, tuple(ones)) if as_vectors and ones else tensor

    return single


def _sympified(value: Any) -> Any:
    try:
        return value if isinstance(value, sympy.Basic) else sympy.sympify(value, strict=True)
    except sympy.SympifyError:
        raise DerivantError(
            f"Expected a SymPy expression, but got a {type(value).__name__}.",
            "Give an expression, a matrix, or a list of them; sympy.sympify reads a string.",
        ) from None


def _is_group(pattern: Any) -> bool:
    return isinstance(pattern, _ARRAYS) or iterable(pattern)


def _members(pattern: Any) -> list:
    if isinstance(pattern, set | frozenset):
        raise DerivantError("A set of arguments has no order.", "Give a list or a tuple.")
    return [*pattern]


def _symbols(pattern: Any) -> Iterator[Any]:
    if _is_group(pattern):
        for member in _members(pattern):
            yield from _symbols(member)
    elif isinstance(pattern, sympy.Basic):
        yield pattern
    else:
        raise DerivantError(
            f"An argument must be a SymPy symbol or a list of them, but one is {pattern!r}."
        )


def _size_symbols(symbol: Any) -> dict[Any, int]:
    """The symbols in the shape of a matrix or an indexed base, with the axis of each."""
    shape = symbol.shape if isinstance(symbol, sympy.MatrixSymbol | sympy.IndexedBase) else ()
    return {size: axis for axis, size in enumerate(shape or ()) if size.is_Symbol}


def _bindings(pattern: Any, value: Any) -> Iterator[tuple[Any, Tensor]]:
    """Each symbol in a nested argument, with its part of the value."""
    if isinstance(value, sympy.Expr | sympy.MatrixBase) and not value.free_symbols:
        value = np.array(value, float)
    if not _is_group(pattern):
        yield pattern, as_array(value)
        return
    members = _members(pattern)
    if not isinstance(value, list | tuple):
        value = as_array(value)
        is_whole = isinstance(pattern, sympy.MatrixBase) and value.shape[:2] == pattern.shape
        if is_whole and len(value) != len(members):
            value = value.reshape(len(members), *value.shape[2:])
    if (count := len(value) if getattr(value, "shape", True) else "a single") != len(members):
        shown = ", ".join(describe(member) for member in members[:4]) + ", ..." * (len(members) > 4)
        raise DerivantError(
            f"The argument [{shown}] takes {len(members)} values, but got {count}.",
            "Pass a sequence, or an array with a row for each symbol.",
        )
    for k, member in enumerate(members):
        yield from _bindings(member, value[k])


def _as_matrix(symbol: Any, node: Node) -> Node:
    if node.ndim == 1 and 1 in symbol.shape:
        shape = (node.size, 1) if symbol.shape[1] == 1 else (1, node.size)
        node = linearly(lambda x: layout.reshape(x, shape), node)
    if node.ndim != 2 or any(n.is_Integer and n != m for n, m in zip(symbol.shape, node.shape)):
        raise DerivantError(
            f"{symbol} has shape {symbol.shape}, but its value has shape {node.shape}.",
            "Pass an array of that shape; dv.vmap takes a stack of them.",
        )
    return node


class _Translation:
    """A result, as a function of the tensors that its symbols stand for."""

    def __init__(self, result: Any, words: Vocabulary) -> None:
        outputs: list = []
        self.assemble = _assembly(result, outputs)
        self.recipe, self.line = Recipe(outputs, words), user_line()

    def __call__(self, given: Mapping[Any, Tensor]) -> Any:
        strong = [x.real.dtype for x in given.values() if not x.weak]
        dtype = np.dtype(np.float32 if strong and np.result_type(*set(strong)) == "f4" else float)
        values = {symbol: as_value(tensor) for symbol, tensor in given.items()}
        as_vectors = False
        for symbol, tensor in given.items():
            if isinstance(symbol, sympy.MatrixSymbol):
                values[symbol] = _as_matrix(symbol, values[symbol])
                as_vectors |= tensor.ndim == 1
            for size, axis in _size_symbols(symbol).items():
                if size not in given and axis < values[symbol].ndim:
                    found = build.literal(values[symbol].shape[axis], np.dtype(np.int64))
                    if values.setdefault(size, found) is not found:
                        raise DerivantError(
                            f"The size {size} is {found.number} in {symbol}, "
                            f"but {values[size].number} in another argument."
                        )
        scope = Scope(dtype, {symbol: (node, 0) for symbol, node in values.items()})
        with attributed(self.line):
            return self.assemble(dtype, self.recipe(scope), as_vectors)


def _signature(patterns: Sequence[Any]) -> inspect.Signature:
    """Arguments go by their symbols' names where Python allows all of those."""
    names = [
        getattr(x, "name", "") if not _is_group(x) else f"_{k}" for k, x in enumerate(patterns)
    ]
    if len({x for x in names if x.isidentifier() and not keyword.iskeyword(x)}) < len(names):
        names = [f"_{k}" for k in range(len(names))]
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )


def lambdify(
    args: Any,
    expr: Any,
    modules: Any = None,
    printer: Any = None,
    use_imps: bool = True,
    dummify: bool = False,
    cse: Any = False,
    docstring_limit: int | None = 1000,
    *,
    backend: str | None = None,
) -> Compiled:
    """A compiled function of `args` that computes `expr`, as `sympy.lambdify` gives.

    It composes with every transform. `modules` and `printer` choose the code for functions as they
    do in SymPy. `dummify` and `cse` change no value: common subexpressions are always shared.
    """
    patterns = _members(args) if _is_group(args) else [args]
    symbols = [*_symbols(patterns)]
    if len(set(symbols)) < len(symbols):
        twice = next(x for k, x in enumerate(symbols) if x in symbols[:k])
        raise DerivantError(f"{describe(twice)} is an argument twice.", "Name each symbol once.")
    sizes = [size for symbol in symbols for size in _size_symbols(symbol)]
    words = Vocabulary(symbols + sizes, Namespace(modules, printer, use_imps))
    translation, signature = _Translation(expr, words), _signature(patterns)

    def lambdified(*values: Any, **named: Any) -> Any:
        try:
            values = signature.bind(*values, **named).args
        except TypeError as error:
            raise DerivantError(f"The function takes {len(patterns)} arguments: {error}.") from None
        return translation(dict(_bindings(patterns, values)))

    lambdified.__signature__ = signature  # type: ignore[attr-defined]
    return Compiled(lambdified, backend=backend)


def _variable(symbol: Any) -> Tensor:
    """A plain symbol is the variable of its name. Any other is told apart by the symbol itself."""
    if type(symbol) is sympy.Symbol and symbol == sympy.Symbol(symbol.name):
        return variable(symbol.name, ())
    shape = symbol.shape if isinstance(symbol, sympy.MatrixSymbol | sympy.IndexedBase) else ()
    if shape is None or not all(size.is_Integer for size in shape):
        raise DerivantError(
            f"The shape of {symbol} is not known.",
            f"Give it a shape of numbers, or pass a value for it: {{{symbol}: dv.variable(...)}}.",
        )
    return Tensor(Variable((), str(symbol), tuple(map(int, shape)), np.dtype(float), symbol))


def from_sympy(expr: Any, values: Mapping[Any, Any] | None = None) -> Any:
    """The expression as a tensor, with `values` (tensors or arrays) in place of some symbols.

    Each other symbol `x` becomes a variable, which `from_sympy(x)` gives.
    """
    given = dict(_bindings([*values], [*values.values()])) if values else {}
    sizes = [size for symbol in _symbols([*given]) for size in _size_symbols(symbol)]
    words = Vocabulary([*given, *sizes], Namespace(), is_open=True)
    translation = _Translation(expr, words)
    free = [symbol for symbol in words.symbols if symbol not in given and symbol not in sizes]
    return translation(given | {symbol: _variable(symbol) for symbol in free})
