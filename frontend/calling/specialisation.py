"""A function compiled for one kind of arguments, and when that stays valid."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from derivant import backends, optimize, trees
from derivant.calling.arguments import turned_order
from derivant.calling.shortcut_source import Shortcut
from derivant.calling.shortcuts import Shortcuts, shortcuts_to, to_arrays
from derivant.calling.traced import Traced, anonymous
from derivant.computations.nodes import Node, Variable
from derivant.expressions.errors import DerivantError
from derivant.expressions.interning import uncollected
from derivant.tracing import returned
from derivant.tracing.guards import Guard, checker
lazy from derivant.backends.native.binding import Facts
lazy from derivant.calling.native_guards import split


class Built:
    """A graph's program, which every trace that gives the same graph shares."""

    def __init__(
        self, inputs: list[Variable], nodes: list[Node], sparse: list[bool], checked: list[Node]
    ) -> None:
        self._inputs, self._nodes, self._sparse, self._checked = inputs, nodes, sparse, checked

    @cached_property
    def key(self) -> tuple:
        graph = anonymous(self._inputs, [*self._inputs, *self._nodes, *self._checked])
        return graph, len(self._inputs), self._sparse

    def compile(self, backend: str | None, remark: str = "") -> Built:
        self.program = backends.compile_graph(
            self._inputs, self._nodes, self._sparse, backend, self._checked
        )
        self._reason = remark or self.program.reason
        return self

    def explain_also(self, remark: str) -> None:
        self.program.reason = "; ".join(filter(None, [self._reason, remark]))

    @cached_property
    def explained(self) -> backends.Program:
        """The program as users get it, with an `explain()` that a notebook can show."""
        from derivant.display.explanation import ExplainedProgram

        return ExplainedProgram(self.program)


class Specialisation:
    """It shares the program of one of the `known` ones if it can.

    With a `doubt`, it holds only for the call that it was traced for.
    """

    @uncollected()
    def __init__(
        self, traced: Traced, backend: str | None, known: list[Specialisation], is_crowded: bool
    ) -> None:
        run, path = traced.run, traced.run.path
        self.form, self.pinned, self.kinds = traced.form, traced.pinned, traced.kinds
        self.guards, self.result_form, self.granted = traced.guards, run.result_form, traced.granted
        self.layouts = [(x.shape, x.dtype) for x in traced.arrays]
        self.pinned_values = {k: traced.arrays[k].copy() for k in self.pinned}
        self.orders = [*map(turned_order, traced.leaves)]
        self.doubt, self.assumed = path.doubt, list(path.assumed.values())
        self.may_diverge = bool(path.assumed or path.errors or traced.has_merged) or (
            path.has_handlers and bool(run.checked)
        )
        self.free = [k for k in range(len(run.inputs)) if k not in self.pinned]
        sparse = [y.sparse for y in run.outputs] + [False] * bool(self.assumed)
        self._forks = self.assumed + path.raised_at
        if any(sparse):
            self.require_whole("A sparsity pattern")
        # Whether no pattern rests on its constants, and it changes nothing that it captures.
        self.only_computes = not (any(sparse) or any(x.writes() for x in run.trace.mirrors))
        nodes = optimize.reroll(run.nodes)
        new = Built([run.inputs[k] for k in self.free], nodes, sparse, run.checked)
        if old := next((x.built for x in known if x.built.key == new.key), None):
            self.built: Built = old
        elif is_crowded and (self.assumed or self.doubt):
            self.built = new.compile("numpy", "the function has been compiled for too many paths")
        else:
            self.built = new.compile(backend)
        self.built.explain_also(self._remark())
        self.program = self.built.program
        # With no float32 to widen, a Python float and a NumPy one are the same.
        self.is_double = not path.tells_floats_apart and all(
            x.dtype != np.float32 for x in returned.walk_with_loops(nodes + run.inputs)
        )
        self.holds = (lambda: False) if self.doubt else checker(self.guards)
        self.direct = self.program.direct

    @cached_property
    def split_guards(self) -> tuple[Facts, list[Guard], list[Guard]]:
        return split(self.guards)

    @cached_property
    def shortcuts(self) -> Shortcuts:
        return shortcuts_to(self)

    @cached_property
    def to_arrays(self) -> Shortcut:
        return to_arrays(self)

    def _remark(self) -> str:
        if self.doubt:
            return f"the function is traced on every call, because {self.doubt}"
        lines = "; ".join(map(str, list(dict.fromkeys(self.assumed))[:5]))
        return lines and f"it is for one path through {lines}"

    def require_whole(self, what: str) -> None:
        """Refuse, unless it holds for all values of its arguments."""
        if self._forks:
            raise DerivantError(
                f"{what} must cover every path, but the path taken here depends on traced values.",
                "Choose with np.where, or give both arms of the `if` results of one shape and no "
                "other effects. For a loop, use dv.while_loop.",
                self._forks[0],
            )

    def is_one_of_many(self) -> bool:
        """Whether other graphs are to be expected with nothing else changed."""
        return bool(self.doubt) or (self.may_diverge and self.holds())

    def run(self, arrays: Sequence[np.ndarray], out: Any = None, checks_path: bool = False) -> Any:
        """The result, nested as the function returns it, for the arrays of the `free` leaves.

        With `checks_path` it is NotImplemented if an assumption fails.
        """
        if self.result_form is None and not self.assumed:
            (y,) = self.program(arrays, None if out is None else [out])
            return y if y.shape or y is out else y[()]
        if out is None:
            results = self.program(arrays)
            buffers: Sequence = [None] * len(results)
        else:
            buffers = trees.leaves_like(self.result_form, out, "out=", (type(None),))
            results = self.program(arrays, [*buffers, *[None] * bool(self.assumed)])
        if checks_path and self.assumed and not results[-1]:
            return NotImplemented
        leaves = [y if y.shape or y is given else y[()] for y, given in zip(results, buffers)]
        return trees.unflatten(self.result_form, leaves)
