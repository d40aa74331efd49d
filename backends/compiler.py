"""From a graph to a program: its results, its index checks, its back end."""

import functools
from collections.abc import Sequence

import numpy as np

from derivant.backends import cache
from derivant.backends.choice import choose
from derivant.backends.generation import Generated
from derivant.backends.numpy_runtime import Interpreter
from derivant.backends.program import Description, Program, Signature
from derivant.backends.settling import Settler
from derivant.computations import build, layout, singular
from derivant.computations.decisions import decides_by_nan
from derivant.computations.limits import admit
from derivant.computations.loops import index_checks
from derivant.computations.nodes import Constant, Node, Variable, walk
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import Formula
from derivant.expressions.interning import data, uncollected
from derivant.expressions.timing import span
from derivant.optimize import optimize
from derivant.optimize.pipeline import values_only
from derivant.optimize.sparsity import compress


def _index_checks(graph: Sequence[Node]) -> dict[Node, str]:
    """For each run-time index, whether it is out of range anywhere, and what to say then."""
    checks = {}
    for node in index_checks(graph):
        index, extent = map(Formula, node.operands)
        outside = ((index < -extent) | (index >= extent)).expression
        checks[build.total(outside, range(outside.ndim))] = (
            f"An index is out of range for an axis of length {extent.number}.\n  {node.line}"
        )
    return checks


def _written(outputs: Sequence[Node], sparse: Sequence[bool]) -> list[Node]:
    """The arrays that an executable writes for these results."""
    written: list[Node] = []
    for output, is_sparse in zip(outputs, sparse):
        if is_sparse:
            with span("sparsity pattern"):
                indptr, indices, values = compress(output)
            # Each result owns its index arrays, so they are outputs too.
            written += [values, Constant((), data(indices)), Constant((), data(indptr))]
        else:
            admit(output.size, output.dtype.itemsize, "This result", output)
            written.append(output)
    return written


@uncollected()
def compile_graph(
    inputs: Sequence[Variable],
    outputs: Sequence[Node],
    sparse: Sequence[bool],
    backend: str | None,
    checked: Sequence[Node] = (),
) -> Program:
    """A program that computes `outputs` from `inputs`; the `sparse` ones, matrices, as CSR.

    It checks the run-time indices in the outputs, and those in `checked`.
    """
    graph, given = walk(outputs), set(inputs)
    for node in graph:
        if isinstance(node, Variable) and node not in given:
            raise DerivantError(
                f"The result depends on the variable {node.name!r}, which is not an input.",
                "List it among the inputs. A traced value is valid only inside its own call. "
                "To keep the result symbolic, pass the variable as an argument.",
            )
    runtime, reason = choose(backend, graph)
    checks = _index_checks([*outputs, *checked])
    flags = [layout.stack(list(checks), 0)] if checks else []
    matrices = [y.shape if is_sparse else None for y, is_sparse in zip(outputs, sparse)]

    messages, values, settle = [*checks.values()], [*outputs, *flags], None
    if singular.is_marked(values):
        if (alarm := decides_by_nan(values)).number is None:
            # It is one more flag, as a NaN, for which callers already look.
            dtype = next(x.dtype for x in singular.with_steps(values) if x.dtype.kind == "f")
            entries = [build.cast(x, dtype) for x in checks] + [build.literal(0, dtype)]
            flags, messages = [layout.stack(entries, 0)], [*messages, ""]
            values = [*outputs, fn.where(Formula(alarm), np.nan, Formula(flags[0])).expression]
        host = "native" if runtime else "numpy"
        settle = Settler(
            inputs, [*outputs, *flags], sparse, alarm.number is None, compile_graph, host
        )
    values = values_only(singular.unmarked(values, doubts=True))

    @functools.cache
    def optimized() -> list[Node]:
        written = [*_written(values, sparse), *values[len(outputs) :]]
        with span("optimize"):
            return optimize(written)

    if runtime is None:
        arrays = [(node.shape, node.dtype) for node in optimized()]
        signature = Signature(arrays, matrices, messages)
        description = Description("numpy", f"NumPy {np.__version__}", reason, optimized, None)
        interpreter = Interpreter(inputs, optimized())
        return Program(inputs, outputs, signature, interpreter, description, settle)

    watched = settle.derivatives if settle and runtime.name == "native" else []

    @functools.cache
    def generated() -> Generated:
        return Generated(inputs, optimized(), runtime.target, runtime.language, watched)

    with span("cache"):
        key = cache.fingerprint([*inputs, *values], len(inputs), list(sparse), watched, runtime.key)
        stored = cache.read(key)
    executable = None
    if stored:
        module, binary = stored
        with span("load"):
            executable = runtime.load(module, binary)
    if executable is None:
        module = generated().module
        with span("build"):
            executable, binary = runtime.build(generated())
        with span("cache"):
            cache.write(key, (module, binary))
    signature = Signature(module.outputs, matrices, messages)
    description = Description(runtime.name, runtime.device, reason, optimized, generated)
    return Program(inputs, outputs, signature, executable, description, settle)
