"""A compiled step with named state, run for many steps at a time."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
lazy from tqdm.auto import tqdm

from derivant import tracing, trees
from derivant.backends import Program
from derivant.calling.compiled import Compiled
from derivant.computations.nodes import Gather, Node, Scan, walk
from derivant.expressions.errors import DerivantError
from derivant.transforms.control_flow import flatten_carry, step_count, traced_scan
from derivant.transforms.derivatives import kept

Function = Callable[..., Any]

# How many steps one compiled call may run. A few fixed lengths keep compilations few, and chunks
# that depend on no clock keep a run repeatable.
_CHUNKS = (4096, 256, 16, 1)
# A chunk cannot be interrupted, so it computes no more values than this.
_MAX_CHUNK_WORK = 2**29
_QUIET_SECONDS = 1.0
_ON_THE_HOST = frozenset({np.ndarray, np.float64, np.float32, np.int64, np.bool_})


def _work(roots: Sequence[Node]) -> int:
    """About how many values a graph computes."""
    return sum(
        node.likely_length * _work(node.body.outputs) if isinstance(node, Scan) else node.size
        for node in walk(roots)
        if not isinstance(node, Gather)
    )


_known_work: WeakKeyDictionary[Program, int] = WeakKeyDictionary()


def _work_of(program: Program) -> int:
    return _known_work.get(program) or _known_work.setdefault(program, _work(program.graph))


def _advance(
    step: Function, has_aux: bool, count: int, state: dict, args: tuple, kwargs: dict
) -> Any:
    """The state after `count` steps, and their outputs: stacked, unless there is just one."""

    def one(old: dict, _: None) -> tuple:
        result = tracing.call(step, old, *args, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DerivantError(
                "With has_aux=True the step must return a pair.", "Return (updates, outputs)."
            )
        updates, outputs = result if has_aux else (result, None)
        if not isinstance(updates, Mapping) or not set(updates) <= set(state):
            found = list(updates) if isinstance(updates, Mapping) else type(updates).__name__
            raise DerivantError(
                f"A step must return a dict of new values for {list(state)}, but gave {found}.",
                "Name only what is in the state. What is left out keeps its value.",
            )
        return {**old, **updates}, outputs

    state, outputs = traced_scan(one, state, None, count, False, "state")
    return state, trees.map_leaves(lambda rows: rows[0], outputs) if count == 1 else outputs


class Stateful:
    """`step(state, *args)` returns a dict of updates, which all take effect together.

    With `has_aux` it returns (updates, outputs). The state starts as a copy of the one given,
    and stays on the device if that came from `to_device`.
    """

    def __init__(
        self,
        step: Function,
        state: Mapping[str, Any],
        has_aux: bool = False,
        backend: str | None = None,
    ) -> None:
        leaves, form = flatten_carry(dict(state))
        leaves = [kept(x) if trees.is_remote(x) else np.array(x) for x in leaves]
        # One attribute holds both, so that no interrupt can come between them.
        self._now = trees.unflatten(form, leaves), 0
        self._advance = Compiled(
            partial(_advance, step, has_aux), step, backend, static_argnums=0, same_arguments=False
        )

    @property
    def state(self) -> dict[str, Any]:
        """The arrays after the last whole step. Its items may be changed between runs."""
        return self._now[0]

    @property
    def steps(self) -> int:
        """How many steps have been completed."""
        return self._now[1]

    def _run_chunk(self, count: int, args: tuple, kwargs: dict) -> Any:
        if tracing.current():
            raise DerivantError(
                "A stateful step cannot run inside a traced function.", "Use dv.scan there."
            )
        state, steps = self._now
        state, outputs = self._advance(count, state, args, kwargs)
        # The results of one call are all in one place.
        if type(next(iter(state.values()), None)) not in _ON_THE_HOST:
            # Or a device's queue would run far ahead of the progress bar and of Ctrl-C.
            for array in filter(trees.is_remote, trees.flatten(state)[0]):
                array.finish()
            outputs = trees.map_leaves(lambda y: y.get() if trees.is_remote(y) else y, outputs)
        self._now = state, steps + count
        return outputs

    def _chunks(self, steps: int, args: tuple, kwargs: dict) -> Iterator[int]:
        work = _work_of(self._advance.program(1, self.state, args, kwargs))
        for size in _CHUNKS:
            while steps >= size and (size == 1 or size * work <= _MAX_CHUNK_WORK):
                steps -= size
                yield size

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Take one step, and return its outputs."""
        return self._run_chunk(1, args, kwargs)

    def run(self, steps: int, /, *args: Any, progress: bool | None = None, **kwargs: Any) -> Any:
        """Take `steps` steps with the same arguments, and return their outputs stacked.

        By default a progress bar appears on a terminal or in a notebook, after a second.
        """
        if (steps := step_count(steps, "The number of steps")) < 0:
            raise DerivantError(f"The number of steps cannot be {steps}.")
        chunks, form, bar, done = [], None, None, 0
        # A bar is made only when it is due, since that takes longer than many a whole run.
        due = time.monotonic() + (_QUIET_SECONDS if progress is None else 0 if progress else np.inf)
        with ExitStack() as stack:
            for count in self._chunks(steps, args, kwargs) if steps else [0]:
                if bar is None and time.monotonic() >= due:
                    hidden = False if progress else None
                    bar = tqdm(total=steps, initial=done, unit="step", disable=hidden)
                    stack.enter_context(bar)
                if (outputs := self._run_chunk(count, args, kwargs)) is not None:
                    leaves, form = trees.flatten(outputs)
                    chunks.append([y[None] for y in leaves] if count == 1 else leaves)
                done += count
                if bar is not None:
                    bar.update(count)
        return trees.unflatten(form, map(np.concatenate, zip(*chunks))) if chunks else None
