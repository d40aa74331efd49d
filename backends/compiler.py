"""From a graph to a program: its results, its index checks, its back end."""

from collections.abc import Sequence

from derivant.backends.numpy_runtime import NumPyRuntime
from derivant.backends.program import Program, Signature
from derivant.computations import build, layout
from derivant.computations.limits import admit
from derivant.computations.nodes import Constant, Node, Variable, walk
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import Formula
from derivant.expressions.interning import data
from derivant.expressions.timing import span
from derivant.optimize import optimize
from derivant.optimize.sparsity import compress


def devices() -> list:
    return []


def _index_checks(graph: Sequence[Node]) -> dict[Node, str]:
    """For each run-time index, whether it is out of range anywhere, and what to say then."""
    checks = {}
    for node in graph:
        if node.function is fn.wrap_index:
            index, extent = map(Formula, node.operands)
            outside = ((index < -extent) | (index >= extent)).expression
            checks[build.total(outside, range(outside.ndim))] = (
                f"An index is out of range for an axis of length {extent.number}.\n  {node.line}"
            )
    return checks


def _written(
    graph: Sequence[Node], outputs: Sequence[Node], sparse: Sequence[bool]
) -> tuple[list[Node], Signature]:
    """The arrays that an executable writes for these results."""
    written: list[Node] = []
    for output, is_sparse in zip(outputs, sparse):
        if is_sparse:
            with span("sparsity pattern"):
                indptr, indices, values = compress(output)
            # Each result owns its index arrays, so the kernels copy them out too.
            written += [values, Constant((), data(indices)), Constant((), data(indptr))]
        else:
            admit(output.size, output.dtype.itemsize, "This result", output)
            written.append(output)
    checks = _index_checks(graph)
    written += [layout.stack(list(checks), 0)] if checks else []
    matrices = [y.shape if is_sparse else None for y, is_sparse in zip(outputs, sparse)]
    return written, Signature([(y.shape, y.dtype) for y in written], matrices, [*checks.values()])


def compile_graph(
    inputs: Sequence[Variable], outputs: Sequence[Node], sparse: Sequence[bool], backend: str | None
) -> Program:
    """A program that computes `outputs` from `inputs`; the `sparse` ones, matrices, as CSR."""
    graph, given = walk(outputs), set(inputs)
    for node in graph:
        if isinstance(node, Variable) and node not in given:
            raise DerivantError(
                f"The result depends on the variable {node.name!r}, which is not an input.",
                "List it among the inputs. A traced value is valid only inside its own call.",
            )
    written, signature = _written(graph, outputs, sparse)
    with span("optimize"):
        optimized = optimize(written)
    runtime = NumPyRuntime()
    executable = runtime.load(runtime.generate(inputs, optimized))
    return Program(inputs, outputs, signature, runtime, executable, "it was named", optimized)
