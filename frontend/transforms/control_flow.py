"""Loops that run inside compiled code and are never unrolled: `scan` and `fori_loop`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from derivant import optimize, tracing, trees
from derivant.arrays.records import INDICES
from derivant.computations import build
from derivant.computations.loops import Loop
from derivant.computations.nodes import Node
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import identity
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.derivatives import reused, tensors

Function = Callable[..., Any]


def _paths(structure: trees.Structure, name: str) -> Iterator[str]:
    """How Python spells each leaf, such as carry[1]['v']."""
    if structure is None:
        yield name
    elif isinstance(structure, trees.Branch):
        fields = getattr(structure.kind, "_fields", None)
        for k, child in enumerate(structure.children):
            key = f".{fields[k]}" if fields else f"[{structure.keys[k] if structure.keys else k!r}]"
            yield from _paths(child, name + key)


def flatten_carry(value: Any) -> tuple[list, trees.Structure]:
    """As `trees.flatten`, but True and False are leaves too, since a step may change them."""
    leaves, form = trees.flatten(value, opens_records=True)
    return trees.flatten(
        trees.unflatten(form, leaves, lambda x: np.bool_(x) if type(x) is bool else x), True
    )


def _sequence(value: Any) -> Any:
    """What a part of xs that is not an array stands for. Classes of named tuples pass too."""
    if isinstance(value, range):
        return np.arange(value.start, value.stop, value.step)
    if value is None or isinstance(value, type):
        return value
    raise DerivantError(
        f"scan cannot take rows from a {type(value).__name__}.",
        "Put arrays in xs. The step may read anything else from around it.",
    )


def _holds(dtype: np.dtype, number: Tensor) -> bool:
    """Whether a Python number may take that dtype."""
    return number.weak and (dtype.kind == "f" or (dtype.kind in "iu" and number.dtype.kind != "f"))


def _adopted(start: Tensor, update: Tensor) -> Tensor:
    """A Python number takes the dtype that the step gives it."""
    differs = (start.dtype, start.weak) != (update.dtype, update.weak)
    if differs and _holds(update.dtype, start):
        return Tensor(build.cast(start.node, update.dtype), weak=update.weak)
    return start


def _next_value(name: str, start: Tensor, update: Tensor) -> Node:
    if start.shape != update.shape:
        raise DerivantError(
            f"The shape of {name} changes in a step, from {start.shape} to {update.shape}.",
            "Give it its full shape from the start, and return that shape from every step.",
        )
    if start.dtype != update.dtype and not (start.weak or _holds(start.dtype, update)):
        raise DerivantError(
            f"The dtype of {name} changes in a step, from {start.dtype} to {update.dtype}.",
            f"Start it as {update.dtype}, or convert the step's result with astype.",
        )
    return build.cast(update.node, start.dtype)


def _updates(form: trees.Structure, carry: Any, name: str) -> list[Tensor]:
    leaves = trees.leaves_like(form, carry, f"the {name} that the step returns")
    before, after = (
        [trees.Static(x) for x in trees.statics(structure) if x is not None]
        for structure in (form, flatten_carry(carry)[1])
    )
    if before != after or any(leaf is None for leaf in leaves):
        raise DerivantError(
            f"The step changes a part of the {name} that is not a number or an array.",
            "Carry only numbers and arrays, nested in tuples and dicts, and return all of them.",
        )
    return [as_tensor(leaf) for leaf in leaves]


def _length(stacks: Sequence[Node], form: trees.Structure, length: int | None) -> int:
    found = {name: x.shape[0] if x.ndim else None for name, x in zip(_paths(form, "xs"), stacks)}
    found |= {} if length is None else {"length": length}
    first, *others = set(found.values()) or [None]
    if others or first is None or first < 0:
        listed = ", ".join(f"{name}: {'a scalar' if n is None else n}" for name, n in found.items())
        raise DerivantError(
            f"scan needs one number of steps, but found {listed or 'none'}.",
            "Give the arrays in xs the same first axis, or pass length= with xs=None.",
        )
    return first


class TracedStep:
    """A loop that is still open, with a step traced into it. Errors call the carry `name`."""

    def __init__(
        self,
        step: Function,
        init: Any,
        xs: Any,
        length: int | None,
        reverse: bool = False,
        name: str = "carry",
    ) -> None:
        leaves, form = flatten_carry(init)
        starts = [as_tensor(leaf) for leaf in leaves]
        leaves, row_form = trees.flatten(trees.unflatten(*trees.flatten(xs)[::-1], _sequence))
        stacks = [as_tensor(leaf).node for leaf in leaves]
        length = _length(stacks, row_form, length)
        while True:
            loop = Loop(length, reverse)
            carries = [loop.carry(start.node) for start in starts]
            handles = [Tensor(carry, weak=start.weak) for carry, start in zip(carries, starts)]
            rows = tensors(row_form, [loop.new_row(stack) for stack in stacks])
            with tracing.repeated(step), INDICES.collecting() as indices:
                result = tracing.call(step, trees.unflatten(form, handles, tracing.stand_in), rows)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise DerivantError(
                    "The step of a scan must return a pair.", "Return (carry, y); y may be None."
                )
            updates = _updates(form, result[0], name)
            adopted = list(map(_adopted, starts, updates))
            if all(map(operator.is_, adopted, starts)):
                break
            starts = adopted
        loop.updates.update(zip(carries, map(_next_value, _paths(form, name), starts, updates)))
        self.loop, self.carries, self.indices = loop, carries, indices
        # What the step returned beside the carry.
        self.result, self._form, self._starts = result[1], form, starts

    def carry_of(self, nodes: Sequence[Node]) -> Any:
        """The first of the nodes, nested as the carry is."""
        finals = [Tensor(node, weak=start.weak) for node, start in zip(nodes, self._starts)]
        return trees.unflatten(self._form, finals, tracing.stand_in)


def traced_scan(
    step: Function, init: Any, xs: Any, length: int | None, reverse: bool, name: str = "carry"
) -> tuple:
    """`scan` inside a trace."""
    traced = TracedStep(step, init, xs, length, reverse, name)
    outputs, form = tracing.results(traced.result, step)
    results = traced.loop.close(traced.carries, [y.node for y in outputs], optimize.stabilise)
    if traced.indices:
        INDICES.add(traced.loop.close([], traced.indices, optimize.stabilise))
    return traced.carry_of(results), tensors(form, results[len(traced.carries) :])


def _scan(step: Function, settings: tuple[int | None, bool], init: Any, xs: Any) -> tuple:
    return traced_scan(step, init, xs, *settings)


def step_count(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise DerivantError(f"{what} must be an integer.", "Convert it with int().") from None


def scan(
    step: Function, init: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple:
    """Run `step(carry, x) -> (carry, y)` over the rows of `xs`: the last carry, and the ys stacked.

    Each may be a nest of tuples and dicts. With xs=None there are `length` steps. `reverse` runs
    from the last row to the first, and leaves each y at the place of its x.
    """
    length = None if length is None else step_count(length, "The length of a scan")
    return reused(_scan, step, (length, bool(reverse)))(init, xs)


def _counted(body: Function, length: int, lower: Any, init: Any) -> Any:
    def step(carry: Any, i: Tensor) -> tuple:
        return tracing.call(body, Tensor((i + lower).node, weak=True), carry), None

    counts = build.coordinate(identity((length,))[0], (length,))
    return traced_scan(step, init, Tensor(counts), length, False)[0]


def fori_loop(lower: int, upper: int, body: Function, init: Any) -> Any:
    """The last carry of `for i in range(lower, upper): carry = body(i, carry)`."""
    lower, upper = (step_count(bound, "A bound of fori_loop") for bound in (lower, upper))
    return reused(_counted, body, max(upper - lower, 0))(lower, init)
