"""One trace of a function for a call, made with no more concessions than it needs."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from derivant import tracing, trees
from derivant.arrays import memory_order
from derivant.arrays.records import INDICES, UnknownValue
from derivant.computations import build
from derivant.computations.nodes import Node, Tag, Variable, walk
from derivant.expressions.errors import DerivantError
from derivant.expressions.interning import uncollected
from derivant.expressions.timing import span
from derivant.numpy_api.pandas_objects import Labelled, is_labelled
from derivant.optimize.pipeline import values_only
from derivant.optimize.sparsity import pattern_variables
from derivant.tensor import Tensor
from derivant.tracing import effects, failures, returned
from derivant.tracing.trace import Apart, Concessions

_MAX_COMPARED = 2**22


def anonymous(inputs: Sequence[Variable], nodes: Sequence[Node]) -> list[Node]:
    """The graph over variables that all traces share, so that equal graphs are identical."""
    shared: dict[Node, Node] = {x: Variable((), x.name, x.shape, x.dtype, "input") for x in inputs}
    return build.rewrite(values_only(nodes), replaced=shared)


class _Run:
    """What one run of the function made."""

    def __init__(self, call: Traced, trace: tracing.Tracer) -> None:
        self.inputs = [
            build.placeholder(x.shape, x.dtype, f"x{k}") for k, x in enumerate(call.arrays)
        ]
        self.call, self.trace, self.path = call, trace, trace.path
        self.path.start(dict(zip(self.inputs, call.arrays)))

    def _argument(self, k: int) -> Any:
        array, kind = self.call.arrays[k], self.call.kinds[k]
        if is_labelled(leaf := self.call.leaves[k]):
            return (
                leaf.copy()
                if k in self.call.pinned
                else Labelled(Tensor(self.inputs[k]), (leaf.index,))
            )
        if k in self.call.pinned:
            return array.copy().tolist() if kind in (int, list) else array.copy()[()]
        tensor = Tensor(self.inputs[k], weak=kind in (int, float))
        tensor.is_list, tensor.is_allocated = kind is list, kind is np.ndarray
        return memory_order.like(tensor, leaf) if kind is np.ndarray else tensor

    def _body(self) -> None:
        function, leaves = self.call.function, map(self._argument, range(len(self.inputs)))
        args, kwargs = trees.unflatten(self.call.form, leaves, tracing.stand_in)
        self.outputs, self.result_form = tracing.results(
            tracing.call(function, *args, **kwargs), function
        )

    def perform(self) -> _Run:
        with INDICES.collecting() as indices:
            self.trace.run(self._body)
        self.checked = returned.closed_over(indices, self.inputs)
        # After the results comes whether the assumptions held, if there are any.
        self.nodes = [y.node for y in self.outputs]
        self.nodes += [self.path.summary()] if self.path.assumed else []
        return self

    def graph(self) -> list[Node]:
        return anonymous(self.inputs, self.nodes + self.checked)


class Traced:
    """`pinned` are the positions of the leaves whose values, not only shapes, it is made for."""

    @uncollected()
    def __init__(
        self,
        function: Callable[..., Any],
        form: trees.Structure,
        leaves: Sequence,
        arrays: Sequence[np.ndarray],
        pinned: Sequence[int],
        granted: Concessions,
    ) -> None:
        self.function, self.form, self.arrays, self.pinned = function, form, arrays, set(pinned)
        self.leaves, self.kinds = leaves, [type(leaf) for leaf in leaves]
        self.granted = granted
        self._first: Exception | None = None
        with span("trace"):
            self.run = run = self._trace()
            self._refuse_a_special_case(run)
            self.guards = effects.settle(
                run.trace, run.graph, lambda again: _Run(self, again).perform().graph()
            )
        self.has_merged = run.trace.has_merged

    def _trace(self) -> _Run:
        while True:
            run = _Run(self, tracing.Tracer(self.granted))
            try:
                run.perform()
            except Apart:
                self.granted.apart.add(run.trace.suspect)
                continue
            except Exception as error:
                if self._concede(run, error):
                    continue
                # What kept the arms from merging says more than that the test is not known.
                is_sequel = (
                    failures.unknown_value(error)
                    or self.granted.enters_scipy
                    or (self.granted.lifts_subclasses and not isinstance(error, DerivantError))
                )
                error = self._first if self._first and is_sequel else error
                if failures.cause(error) is error:
                    raise error from error.__cause__
                raise failures.cause(error).with_traceback(error.__traceback__) from None
            patterns = [pattern_variables(y.node) for y in run.outputs if y.sparse]
            if patterns and run.path.assumed and not self.granted.covers:
                self.granted.covers = True
            elif not self._pin(run, set().union(*patterns)):
                return run

    def _refuse_a_special_case(self, run: _Run) -> None:
        """The arm that `x == 0` leads to need not have the slope that the function has there."""
        if not (tie := run.path.tie()):
            return
        moving = tracing.variables(x for x in walk([tie]) if isinstance(x, Tag))
        if all(self._differs_nearby(run, moving, distance) for distance in (1e-5, 1e-8)):
            raise DerivantError(
                "This test picks a special case for these exact values, and its derivative is not "
                "the one nearby.",
                "Write the case with np.where, whose limit is taken, or start from a nearby point.",
                tie.line,
            )

    def _differs_nearby(self, run: _Run, moving: set, distance: float) -> bool:
        nearby, rng = copy.copy(self), np.random.default_rng(0)
        nearby.pinned, nearby.granted = set(self.pinned), copy.deepcopy(self.granted)
        nearby.arrays = arrays = [x.copy() for x in self.arrays]
        for array, x in zip(arrays, run.inputs):
            if x in moving and x.dtype.kind == "f":
                size = max(distance, 8 * float(np.finfo(x.dtype).eps))
                array += size * rng.uniform(1, 2, x.shape) * np.where(array, abs(array), 1)
        try:
            other = nearby._trace()
        except Exception:  # The point is on the edge of the function's domain.
            return False
        for y, z in zip(run.outputs, other.outputs):
            if y.shape == z.shape and y.dtype.kind == "f" and 0 < y.size <= _MAX_COMPARED:
                a: Any = run.path.at_hand(y.node)
                b: Any = other.path.at_hand(z.node)
                if np.any(abs(a - b) > 1e-3 + 1e-2 * abs(a).max()):
                    return True
        return False

    def _concede(self, run: _Run, error: Exception) -> bool:
        """Give the next run one thing that this one lacked, and tell whether there was one."""
        unknown = failures.unknown_value(error)
        kind = unknown.node.dtype.kind if unknown else ""
        if not self.granted.lifts_arrays and failures.needs_lifting(error):
            self.granted.lifts_arrays = True
        elif self._pin(run, self._demanded(run, error)):
            pass
        elif kind == "b" and not self.granted.follows:
            self.granted.follows = "b"
        elif not self.granted.lifts_arrays and (
            kind not in ("", "b") or failures.may_need_lifting(error)
        ):
            # Before an integer is followed, since NumPy asks for it to index a plain array.
            self.granted.lifts_arrays = True
        elif kind and kind not in self.granted.follows:
            self.granted.follows = "biuf"
        elif (
            run.path.has_formatted
            and isinstance(error, ValueError | KeyError)
            and "t" not in self.granted.follows
        ):
            self.granted.follows = "biuft"
        elif run.trace.has_array_subclass and not self.granted.lifts_subclasses:
            self.granted.lifts_arrays = self.granted.lifts_subclasses = True
            self._first = error
        elif failures.is_scipys(error) and not self.granted.enters_scipy:
            self.granted.lifts_arrays = self.granted.enters_scipy = True
            self._first = error
        elif run.trace.suspect and run.trace.suspect not in self.granted.apart:
            self.granted.apart.add(run.trace.suspect)
            self._first = self._first or (None if kind == "b" else error)
        elif run.trace.has_merged and self.granted.may_merge:  # perhaps a joined value is to blame
            self.granted.may_merge, self._first = False, self._first or error
        else:
            return False
        return True

    def _pin(self, run: _Run, variables: set) -> bool:
        """Make these inputs constants from now on, and tell whether that is news."""
        count = len(self.pinned)
        self.pinned.update(k for k, x in enumerate(run.inputs) if x in variables)
        return len(self.pinned) > count

    def _demanded(self, run: _Run, error: Exception) -> set:
        """The integer arguments whose values might have kept the trace from failing."""
        whole = [
            x for k, x in enumerate(run.inputs) if x.dtype.kind != "f" and k not in self.pinned
        ]
        if unknown := failures.unknown_value(error):
            needed = tracing.variables([unknown.node])
            return needed if needed <= set(whole) else set()
        return set([x for x in whole if not x.shape] or whole)

    def raise_unmet(self) -> None:
        """Raise what the function would have, in some row of a batch or step of a loop."""
        error = self.run.path.unmet(self.run.checked)
        if error and not (self.has_merged and isinstance(error, UnknownValue)):  # following may do
            raise error from None
