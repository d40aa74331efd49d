"""`external`: a function that runs outside the graph, with the user's rule for its derivative."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, NoReturn

import numpy as np

from derivant import tracing, trees
from derivant.arrays.records import REFUSALS
from derivant.calling.compiled import Compiled
from derivant.computations import build, layout
from derivant.computations.delta import cotangents
from derivant.computations.foreign import ForEach, linear_routine
from derivant.computations.nodes import Call, Custom, Node, Routine
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import Shape
from derivant.tensor import Tensor, as_tensor
from derivant.transforms.custom import require_closed, require_linear

Function = Callable[..., Any]
_FLOAT = np.dtype(np.float64)


class _Nest(NamedTuple):
    """The form of some arguments or results, which travel as one flat vector."""

    form: trees.Structure
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype, ...]

    @staticmethod
    def of(value: Any) -> tuple[_Nest, list[Node]]:
        leaves, form = trees.flatten(value)
        nodes = [as_tensor(leaf).node for leaf in leaves]
        return _Nest(form, tuple(x.shape for x in nodes), tuple(x.dtype for x in nodes)), nodes

    @property
    def starts(self) -> list[int]:
        return [*accumulate(map(math.prod, self.shapes), initial=0)]

    def nested(self, leaves: Sequence[np.ndarray]) -> Any:
        return trees.unflatten(self.form, [leaf[()] for leaf in leaves])

    def from_vector(self, vector: np.ndarray) -> Any:
        parts = zip(np.split(vector, self.starts[1:]), self.shapes, self.dtypes)
        return self.nested([x.reshape(shape).astype(dtype) for x, shape, dtype in parts])

    def leaves(self, value: Any, what: str) -> list:
        found = trees.leaves_like(self.form, value, what, (type(None),))
        found = [np.zeros(shape) if x is None else x for x, shape in zip(found, self.shapes)]
        for leaf, shape in zip(found, self.shapes):
            if np.shape(leaf) != shape:
                raise DerivantError(
                    f"In {what}, the shape {np.shape(leaf)} stands where {shape} is expected.",
                    "A result has the form of `like`, and a cotangent that of its argument.",
                )
        return found

    def to_vector(self, value: Any, what: str, dtype: np.dtype = _FLOAT) -> np.ndarray:
        return np.concatenate([*map(np.ravel, self.leaves(value, what))], dtype=dtype)

    def split(self, vector: Node) -> list[Node]:
        return [
            build.cast(
                layout.reshape(layout.block(vector, [at], (math.prod(shape),)), shape), dtype
            )
            for at, shape, dtype in zip(self.starts, self.shapes, self.dtypes)
        ]

    def tensors(self, nodes: Sequence[Node]) -> Any:
        return trees.unflatten(self.form, map(Tensor, nodes), tracing.stand_in)


def _joined(nodes: Sequence[Node], length: int) -> Node:
    parts = [layout.reshape(build.cast(x, _FLOAT), (x.size,)) for x in nodes]
    return layout.concatenate(
        [*parts, build.zeros((length - sum(x.size for x in nodes),), _FLOAT)], 0
    )


class _Foreign:
    """The function and its rules, for one form of arguments and results."""

    def __init__(self, source: _Source, arguments: _Nest, results: _Nest) -> None:
        self.f, self.jvp, self.vjp = source.f, source.jvp, source.vjp
        self.name = f"`{getattr(self.f, '__name__', 'f')}`"
        self.arguments, self.results = arguments, results
        self.length = max(arguments.starts[-1], results.starts[-1])
        self.dtype = np.result_type(*results.dtypes)
        self.routine = Routine("external", ForEach(self._value, len(arguments.shapes[0])))

    def _value(self, *leaves: np.ndarray) -> np.ndarray:
        result = self.f(*self.arguments.nested(leaves))
        return self.results.to_vector(result, f"the result of {self.name}", self.dtype)

    def __call__(self, inputs: Sequence[Node]) -> list[Node]:
        vector = Call(tuple(inputs), self.routine, (self.results.starts[-1],), self.dtype)
        return [
            Custom((y, *inputs), partial(self._tangent, k)) if y.dtype.kind == "f" else y
            for k, y in enumerate(self.results.split(vector))
        ]

    def _tangent(self, k: int, _: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        if not (self.jvp or self.vjp):
            raise DerivantError(
                f"{self.name} runs outside the graph, and has no rule for its derivative.",
                "Give dv.external a jvp or a vjp, or put dv.stop_gradient around its arguments.",
            )
        if (traced := self._formulas()) is None:
            point = _joined(inputs, self.length)
            column = layout.reshape(_joined(tangents, self.length), (self.length, 1))
            product = Call((point, column), self._on_host, column.shape, _FLOAT)
            return self.results.split(layout.reshape(product, (self.length,)))[k]
        given, formulas = traced
        return build.rewrite([formulas[k]], replaced=dict(zip(given, [*inputs, *tangents])))[0]

    def _pulled(self, primals: tuple, cotangent: Any, call: Function) -> Any:
        """A function of one argument may return its cotangent bare."""
        assert self.vjp is not None
        found = call(self.vjp, primals, cotangent)
        return found if len(primals) > 1 or type(found) is tuple else (found,)

    def _formulas(self) -> tuple[list[Node], list[Node]] | None:
        """The results' tangents in terms of placeholders, unless the rule is foreign code too."""
        arguments, results = self.arguments, self.results
        points, along, seeds = (
            [*map(build.placeholder, nest.shapes, nest.dtypes)]
            for nest in (arguments, arguments, results)
        )
        primals = arguments.tensors(points)
        with REFUSALS.collecting() as refusals:
            try:
                if self.jvp:
                    found = tracing.call(self.jvp, primals, arguments.tensors(along))
                else:
                    found = self._pulled(primals, results.tensors(seeds), tracing.call)
            except Exception:  # If the rule itself is at fault, it fails again on plain arrays.
                return None
        if refusals:
            return None
        nest, linear = (results, along) if self.jvp else (arguments, seeds)
        leaves = nest.leaves(found, f"the result of the rule for {self.name}")
        nodes = [build.cast(as_tensor(x).node, dtype) for x, dtype in zip(leaves, nest.dtypes)]
        require_closed(nodes, [*points, *linear])
        for node in nodes:
            require_linear(node, linear)
        if not self.jvp:
            nodes = cotangents([x for x in zip(nodes, along) if x[0].dtype.kind == "f"], seeds)
        return [*points, *along], nodes

    @cached_property
    def _on_host(self) -> Routine:
        arguments, results = self.arguments, self.results
        what = f"the result of the rule for {self.name}"

        def padded(vector: np.ndarray) -> np.ndarray:
            return np.pad(vector, (0, self.length - len(vector)))

        def forward(point: np.ndarray, tangent: np.ndarray) -> np.ndarray:
            assert self.jvp is not None
            found = self.jvp(arguments.from_vector(point), arguments.from_vector(tangent))
            return padded(results.to_vector(found, what))

        def backward(point: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
            given = arguments.from_vector(point), results.from_vector(cotangent)
            return padded(arguments.to_vector(self._pulled(*given, operator.call), what))

        def refuse(*_: Any) -> NoReturn:
            raise DerivantError(
                f"The rule for {self.name} cannot be traced, so it gives only first derivatives.",
                "Write the rule in NumPy, with dv.external around any foreign code in it.",
            )

        return linear_routine("external_rule", self.jvp and forward, self.vjp and backward, refuse)


class _Source:
    """What the user gave, to be called in a trace."""

    def __init__(self, f: Function, like: Any, jvp: Function | None, vjp: Function | None) -> None:
        self.f, self.like, self.jvp, self.vjp = f, like, jvp, vjp
        self._made: dict[Hashable, _Foreign] = {}

    def __call__(self, *args: Any) -> Any:
        arguments, inputs = _Nest.of(args)
        if not inputs:
            return self.f(*args)
        results, _ = _Nest.of(tracing.call(self.like, *args) if callable(self.like) else self.like)
        foreign = self._made.setdefault((arguments, results), _Foreign(self, arguments, results))
        return results.tensors(foreign(inputs))

    def __reduce__(self) -> tuple:
        return _Source, (self.f, self.like, self.jvp, self.vjp)


def external(
    f: Function, like: Any, jvp: Function | None = None, vjp: Function | None = None
) -> Compiled:
    """The pure function `f`, which is called on plain arrays however it is transformed.

    `like` is an example of its result, or a function that makes one from the arguments. Either rule
    serves both modes: `jvp(primals, tangents)` gives the result's tangent, and
    `vjp(primals, cotangent)` a tuple with a cotangent for each argument.
    """
    return Compiled(_Source(f, like, jvp, vjp), f)
