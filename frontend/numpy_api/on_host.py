"""Routines that run on the host, with rules written on tensors. Their operands may be complex.

A routine's results are flattened and joined along a last axis, since a call has one result.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from derivant.arrays.pairs import Complex, joined, paired
from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.expressions.index import Shape
from derivant.numpy_api.registry import np
from derivant.tensor import Tensor


class Form(NamedTuple):
    """One result, without the batch axes."""

    shape: Shape
    is_complex: bool = False


class _Plan(NamedTuple):
    """`rank` is that of the first operand without the batch axes."""

    function: Callable[..., Any]
    rank: int
    are_complex: tuple[bool, ...]
    forms: tuple[Form, ...]

    def operands(self, parts: Sequence[Any], pair: Callable[[Any, Any], Any]) -> list:
        rest = iter(parts)
        return [pair(next(rest), next(rest)) if x else next(rest) for x in self.are_complex]

    def packed(self, results: Any, batch: Shape) -> Any:
        results = results if isinstance(results, tuple) else (results,)
        rows = [
            np.reshape(part, (*batch, math.prod(form.shape)))
            for y, form in zip(results, self.forms, strict=True)
            for part in ((y.real, y.imag) if form.is_complex else (y,))
        ]
        return np.concatenate(rows, -1) if len(rows) > 1 else rows[0]

    @property
    def ends(self) -> list[int]:
        sizes = [math.prod(x.shape) for x in self.forms for _ in range(1 + x.is_complex)]
        return [*accumulate(sizes, initial=0)]

    def unpacked(self, y: Tensor) -> list[Tensor]:
        rows, results = iter([y[..., a:b] for a, b in pairwise(self.ends)]), []
        for shape, is_complex in self.forms:
            parts = [next(rows).reshape(y.shape[:-1] + shape).copy() for _ in range(1 + is_complex)]
            results.append(paired(*parts) if is_complex else parts[0])
        return results


def _compute(plan: _Plan, *parts: Any) -> Any:
    with np.errstate(all="ignore"):
        results = plan.function(*plan.operands(parts, joined))
    batch = parts[0].shape[: parts[0].ndim - plan.rank]
    return plan.packed(results, batch).astype(parts[0].dtype, copy=False)


@cache
def _routine(name: str, plan: _Plan, rule: Callable[..., Any] | None) -> Routine:
    def tangent(y: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        assert rule is not None
        points, steps = (plan.operands([*map(Tensor, x)], paired) for x in (inputs, tangents))
        changes = rule(plan.unpacked(Tensor(y)), points, steps)
        return plan.packed(changes, y.shape[:-1]).astype(y.dtype).node

    # Programs are cached by the names of their routines.
    name += "".join(f"_{'c' if x else 'r'}" for x in plan.are_complex)
    return Routine(name, partial(_compute, plan), tangent if rule else None)


def on_host(
    name: str,
    function: Callable[..., Any],
    rule: Callable[..., Any] | None,
    operands: Sequence[Tensor],
    rank: int,
    *forms: Form,
) -> list[Tensor]:
    """The results of `function`, which is picklable, on operands that share their batch axes.

    `rule` takes the lists of the results, the operands and their tangents, and gives the results'.
    """
    are_complex = tuple(isinstance(x, Complex) for x in operands)
    parts = [part for x in operands for part in (x.parts if isinstance(x, Complex) else [x])]
    dtype = np.result_type(*[x.dtype if x.dtype.kind == "f" else float for x in parts])
    plan, batch = _Plan(function, rank, are_complex, forms), parts[0].shape[: parts[0].ndim - rank]
    nodes = tuple(part.astype(dtype).node for part in parts)
    y = call(_routine(name, plan, rule), nodes, (*batch, plan.ends[-1]), dtype)
    return plan.unpacked(Tensor(y))
