"""The formula of a function, under the names that its source has for things."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from derivant import tracing, trees
from derivant.calling.arguments import clean
from derivant.calling.from_variables import Graph
from derivant.calling.traced import Traced
from derivant.computations import build
from derivant.computations.nodes import Node, Variable
from derivant.display.formulas import Formulas
from derivant.tensor import as_tensor, holds_tensor
from derivant.tracing.trace import Concessions
from derivant.transforms.derivatives import jit


def _leaf_names(structure: trees.Structure, name: str) -> Iterator[str]:
    """A key or a field names its value. Items of a sequence are numbered."""
    if structure is None:
        yield name
    elif isinstance(structure, trees.Branch):
        keys = ("real", "imag") if structure.kind is complex else range(len(structure.children))
        own = structure.keys or getattr(structure.kind, "_fields", None)
        for key, child in zip(own or keys, structure.children):
            yield from _leaf_names(child, key if own and isinstance(key, str) else f"{name}_{key}")


def _positional_names(function: Any, count: int) -> list[str]:
    if isinstance(function._origin, Graph):
        names = [x.name for x in function._origin.inputs]
    else:
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # a built-in function
            parameters = {}.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return [*names, *[f"x{k}" for k in range(len(names), count)]]


def _captured_arrays(function: Any) -> dict[Node, Node]:
    """The constant of each array that the function names but is not passed, as a variable."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return {}
    found = inspect.getclosurevars(function)
    arrays = {
        name: build.constant(value)
        for name, value in {**found.globals, **found.nonlocals}.items()
        if type(value) is np.ndarray and value.dtype in (np.float32, np.float64)
    }
    # An array that is one number throughout is no node of its own.
    return {
        x: Variable((), name, x.shape, x.dtype, None)
        for name, x in arrays.items()
        if x.number is None
    }


def _by_label(
    form: trees.Structure, outputs: list[Node], names: Iterable[str] = ()
) -> dict[str, Node]:
    """A derivative has the keys of its argument, so a label that is in use gets a `d_`."""
    taken = {x.name for x in tracing.variables(outputs)}.union(names)
    labels = [f"d_{x}" if x in taken else x for x in _leaf_names(form, "result" if form else "")]
    if len(set(labels)) < len(labels):
        labels = [f"result_{k}" for k in range(len(labels))]
    return dict(zip(labels, outputs))


def formula(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Formulas:
    """What `f` computes for arguments of these shapes, to print or to show in a notebook."""
    compiled = jit(f)
    if holds_tensor((args, kwargs)):
        leaves, form = trees.flatten(compiled(*args, **kwargs), opens_records=True)
        return Formulas(_by_label(form, [as_tensor(y).node for y in leaves]))
    leaves, form = compiled._flatten(args, kwargs)
    run = Traced(f, form, leaves, [*map(clean, leaves)], [], Concessions(covers=True)).run
    positional, by_keyword = form.children  # type: ignore[union-attr]
    arguments = zip(_positional_names(compiled, len(args)), positional.children)
    names = [x for name, part in arguments for x in _leaf_names(part, name)]
    names += _leaf_names(by_keyword, "")
    variables = _captured_arrays(compiled._origin)
    for x, name in zip(run.inputs, names):
        variables[x] = build.placeholder(x.shape, x.dtype, name)
    forks = dict.fromkeys(filter(None, run.path.assumed.values()))
    return Formulas(
        _by_label(run.result_form, [y.node for y in run.outputs], names),
        variables,
        [f"for the path that these arguments take at {line}" for line in forks],
    )
