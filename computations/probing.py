"""A derivative at a point and at a probe beside it, in one graph.

The probe tells which side of a tie the point is approached from, and which entries stay fixed.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from derivant.computations import build, singular
from derivant.computations.loops import Loop
from derivant.computations.nodes import (
    UNBOUNDED,
    Call,
    Custom,
    Node,
    Part,
    Scan,
    Tag,
    Variable,
    visiting,
    walk,
)
from derivant.computations.spectra import DECOMPOSITIONS
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX, Formula

# An iteration on a displaced derivative might never meet its tolerance, so the probe stops moving
# points inside a `while` loop after this many passes.
_MOVED_PASSES = 200


class Pair(NamedTuple):
    here: Node
    beside: Node
    # Whether it is computed from a partial, so that a fixed zero absorbs an infinite factor.
    is_derived: bool = False


def _is_finite(x: Formula) -> Formula:
    return abs(x) < np.inf


def _least(dtype: np.dtype) -> float:
    """A number near underflow that can still be scaled down."""
    return float(np.finfo(dtype).tiny / np.finfo(dtype).eps)


class Probed:
    """`pairs` has each of `roots` at the point and at the probe.

    The probe lies `steps` away, which are new inputs, relative to the size of each entry. With
    the input `strict`, exponentials do not underflow there, and so cannot pass for fixed zeros; and
    at the point a formula that loses many digits gives NaN.
    """

    def __init__(self, roots: Sequence[Node]) -> None:
        self._steps: dict[Hashable, Variable] = {}
        self._moves = Formula(Node.literal(True, BOOL))
        self.strict = build.placeholder((), BOOL)
        self.pairs = self._pairs(roots, {})
        self.steps = list(self._steps.values())

    def _moved(self, x: Node, size: Formula, key: Hashable) -> Node:
        step = self._steps.setdefault(key, build.placeholder(x.shape, x.dtype))
        shift = fn.where((size > 0) & _is_finite(size), size, 1) * Formula(step)
        return (Formula(x) + fn.where(self._moves, shift, 0)).expression

    def _pairs(self, roots: Sequence[Node], found: dict[Node, Pair]) -> list[Pair]:
        loops: dict[Node, list[Pair]] = {}
        for node in visiting([x for x in walk(roots) if x not in found]):
            if isinstance(node, Scan):
                loops[node] = self._loop(node, [found[x] for x in node.operands])
            elif isinstance(node, Part):
                found[node] = loops[node.scan][node.position]
            else:
                found[node] = self._pair(node, [found[x] for x in node.operands])
        return [found[root] for root in roots]

    def _loop(self, node: Scan, operands: Sequence[Pair]) -> list[Pair]:
        body, loop = node.body, Loop(node.length, node.reverse)
        is_derived = any(x.is_derived for x in operands) or singular.is_marked(body.outputs)
        inputs = []
        for k, (here, beside, flag) in enumerate(operands):
            if k < body.carries:
                here, beside, flag = loop.carry(here), loop.carry(beside), is_derived
            elif k < body.carries + body.sequences:
                here, beside = loop.row(here), loop.row(beside)
            inputs.append(Pair(here, beside, flag))
        carries, moves = list(loop.starts), self._moves
        if node.length == UNBOUNDED:
            passes = Formula(loop.carry(Node.literal(0, INDEX)))
            loop.updates[passes.expression] = (passes + 1).expression
            self._moves = moves & (passes < _MOVED_PASSES)
        outputs = self._pairs(body.outputs, dict(zip(body.inputs, inputs)))
        self._moves = moves
        loop.updates.update(zip(carries, [y for pair in outputs for y in pair[:2]]))
        stacked = [y for pair in outputs[body.carries :] for y in pair[:2]]
        # Each loop is closed alone, so that the probe's does not compute the point's as well.
        own, probes = (loop.close(carries[k::2], stacked[k::2]) for k in (0, 1))
        return [Pair(y, probe, is_derived) for y, probe in zip(own, probes)]

    def _pair(self, node: Node, operands: Sequence[Pair]) -> Pair:
        if singular.is_point(node):
            here, beside, is_derived = operands[0]
            return Pair(
                here,
                self._moved(beside, abs(Formula(beside)), (node.fields[1], node.shape)),
                is_derived,
            )
        if isinstance(node, Tag | Custom):
            return operands[0]
        is_derived = node.function in singular.MARKS or any([x.is_derived for x in operands])
        heres, besides = [x.here for x in operands], [x.beside for x in operands]
        if isinstance(node, Call) and node.routine in DECOMPOSITIONS:
            # Values may repeat wherever the point goes, so the matrix itself moves too.
            a = besides[0]
            size = build.reduce(fn.maximum, abs(Formula(a)).expression, [a.ndim - 2, a.ndim - 1])
            size = build.spread(size, range(a.ndim - 2), a.shape)
            besides[0] = self._moved(a, Formula(size), (a.shape, a.dtype))
        if node.function is fn.exp and not node.is_static:
            x, least = (
                Formula(besides[0]),
                Formula(self.strict).astype(node.dtype) * _least(node.dtype),
            )
            raised = fn.where(x > -np.inf, fn.maximum(fn.exp(x), least), fn.exp(x))
            return Pair(build.rebuild(node, heres), raised.expression, is_derived)
        if (
            node.function
            and node.operands
            and (
                special := _special(
                    node,
                    [*map(Formula, heres)],
                    [*map(Formula, besides)],
                    is_derived,
                    Formula(self.strict),
                )
            )
        ):
            whole = [
                build.spread(y.expression, range(y.expression.ndim), node.shape) for y in special
            ]
            return Pair(whole[0], whole[1], is_derived)
        return Pair(build.rebuild(node, heres), build.rebuild(node, besides), is_derived)


def _is_large_product(node: Node) -> bool:
    """Whether it is a matrix product's, which is too large to be formed entry by entry."""
    return node.size > 2**16 and all(len([*build.varying(x)]) < x.ndim for x in node.operands)


def _special(
    node: Node,
    here: Sequence[Formula],
    beside: Sequence[Formula],
    is_derived: bool,
    is_strict: Formula,
) -> tuple[Formula, Formula] | None:
    """A scalar function at the point and at the probe, where it is not simply applied to each."""
    function, x, probe = node.function, here[0], beside[0]
    assert function is not None
    never = Formula(node.literal(False, BOOL))
    if function is fn.doubtful:
        return never, never
    if function is fn.unresolved:
        return fn.where(is_strict, x, here[1]), never
    if function is fn.outside:
        return x, probe
    if function is fn.wrap_index:  # A probe may step out of range.
        assert function.expand is not None
        return function.expand(*here), function.expand(*beside)  # type: ignore[return-value]
    if x.dtype.kind != "f":
        return None
    if function is fn.moving:
        is_fixed = ~_is_finite(x) & (abs(here[1] - beside[1]) <= _least(x.dtype) ** 0.5)
        is_stuck = ~_is_finite(probe) & _is_finite(beside[1])
        return (~is_fixed).astype(x.dtype), (~is_stuck).astype(x.dtype)
    if function is fn.multiply and is_derived and not _is_large_product(node):
        absent = [(a == 0) & (b == 0) for a, b in zip(here, beside)]
        return (
            fn.where(absent[0] | absent[1], 0, x * here[1]),
            fn.where((probe == 0) | (beside[1] == 0), 0, probe * beside[1]),
        )
    if function in singular.COMPARISONS:
        is_decided = (x < here[1]) | (x > here[1])
        return fn.where(is_decided, function(*here), function(*beside)), function(*beside)
    if function is fn.sign:
        return fn.sign(fn.where(x == 0, probe, x)), fn.sign(probe)
    if function is fn.copysign:
        return fn.copysign(x, fn.where(here[1] == 0, beside[1], here[1])), function(*beside)
    if function is fn.reciprocal_or_zero:
        return fn.where(probe == 0, function(x), 1 / x), function(probe)
    return None
