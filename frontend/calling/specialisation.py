"""A function traced and compiled for one kind of arguments, and when that stays valid."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from derivant import backends, optimize, tracing, trees
from derivant.arrays.records import INDICES, UnknownValue
from derivant.calling import shortcuts
from derivant.computations import build
from derivant.expressions.interning import uncollected
from derivant.expressions.timing import span
from derivant.optimize.sparsity import pattern_variables
from derivant.tensor import Tensor
from derivant.tracing import effects, failures, returned
from derivant.tracing.guards import checker


class Specialisation:
    """`pinned` are the positions of the leaves whose values, not only shapes, it is made for."""

    @uncollected()
    def __init__(
        self,
        function: Callable[..., Any],
        form: trees.Structure,
        leaves: Sequence,
        arrays: Sequence[np.ndarray],
        pinned: Sequence[int],
        backend: str | None,
    ) -> None:
        self.form, self.pinned = form, set(pinned)
        self.kinds = [type(leaf) for leaf in leaves]
        with span("trace"):
            outputs = self._trace(function, arrays)
        self.free = [k for k in range(len(arrays)) if k not in self.pinned]
        nodes = optimize.reroll([output.node for output in outputs])
        inputs, sparse = [self.inputs[k] for k in self.free], [y.sparse for y in outputs]
        checked = returned.closed_over(self._indices, inputs)
        self.program = backends.compile_graph(inputs, nodes, sparse, backend, checked)
        # With no float32 to widen, a Python float and a NumPy one are the same.
        self.is_double = all(
            x.dtype != np.float32 for x in returned.walk_with_loops(nodes + self.inputs)
        )
        self.holds = checker(self.guards)
        self.to_arrays = shortcuts.to_arrays(self, arrays)
        self.to_result = shortcuts.to_result(self, arrays)

    @cached_property
    def explained(self) -> backends.Program:
        """The program as users get it, with an `explain()` that a notebook can show."""
        from derivant.display.explanation import ExplainedProgram

        return ExplainedProgram(self.program)

    def _argument(self, k: int, array: np.ndarray) -> Any:
        if k in self.pinned:
            return array.item() if self.kinds[k] is int else array.copy()[()]
        return Tensor(self.inputs[k], weak=self.kinds[k] in (int, float))

    def _trace(self, function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """Trace, with no more of the arguments and captured arrays made constant than must be."""

        def body() -> list[Tensor]:
            self.inputs = [
                build.placeholder(x.shape, x.dtype, f"x{k}") for k, x in enumerate(arrays)
            ]
            leaves = [self._argument(k, array) for k, array in enumerate(arrays)]
            args, kwargs = trees.unflatten(self.form, leaves, tracing.stand_in)
            outputs, self.result_form = tracing.results(
                tracing.call(function, *args, **kwargs), function
            )
            return outputs

        lifts_arrays = False
        while True:
            trace = tracing.Trace(lifts_arrays)
            try:
                with INDICES.collecting() as self._indices:
                    outputs = trace.run(body)
            except Exception as error:
                if not lifts_arrays and failures.needs_lifting(error):
                    lifts_arrays = True
                elif self._pin(self._demanded(error)):
                    continue
                elif not lifts_arrays and failures.may_need_lifting(error):
                    lifts_arrays = True
                elif failures.cause(error) is error:
                    raise
                else:
                    raise failures.cause(error).with_traceback(error.__traceback__) from None
            else:
                patterns = [pattern_variables(y.node) for y in outputs if y.sparse]
                if not self._pin(set().union(*patterns)):
                    traced = self.inputs, self.result_form  # settling may run the body again
                    self.guards = effects.settle(trace, body, outputs)
                    self.inputs, self.result_form = traced
                    return outputs

    def _pin(self, variables: set) -> bool:
        """Make these inputs constants from now on, and tell whether that is news."""
        count = len(self.pinned)
        self.pinned.update(k for k, x in enumerate(self.inputs) if x in variables)
        return len(self.pinned) > count

    def _demanded(self, error: Exception) -> set:
        """The integer arguments whose values might have kept the trace from failing."""
        whole = [
            k for k, x in enumerate(self.inputs) if x.dtype.kind != "f" and k not in self.pinned
        ]
        if isinstance(unknown := failures.cause(error), UnknownValue):
            needed = tracing.variables([unknown.node])
            return needed if needed <= {self.inputs[k] for k in whole} else set()
        return {self.inputs[k] for k in [k for k in whole if not self.inputs[k].shape] or whole}

    def run(self, arrays: Sequence[np.ndarray], out: Any = None) -> Any:
        """The result, nested as the function returns it, for the arrays of the `free` leaves."""
        if self.result_form is None:
            (y,) = self.program(arrays, None if out is None else [out])
            return y if y.shape or y is out else y[()]
        if out is None:
            results = self.program(arrays)
            buffers: Sequence = [None] * len(results)
        else:
            buffers = trees.leaves_like(self.result_form, out, "out=", (type(None),))
            results = self.program(arrays, buffers)
        leaves = [y if y.shape or y is given else y[()] for y, given in zip(results, buffers)]
        return trees.unflatten(self.result_form, leaves)
