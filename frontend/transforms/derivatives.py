"""Function transforms: each takes plain NumPy code and gives a compiled function."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from derivant import optimize, tracing, trees
from derivant.arrays.records import INDICES, in_batch
from derivant.backends.memory import POOL
from derivant.calling.compiled import Compiled, recent
from derivant.computations import batching, build, delta, layout
from derivant.computations.nodes import Node, Tag
from derivant.computations.singular import Point
from derivant.expressions.detours import detours
from derivant.expressions.errors import DerivantError
from derivant.expressions.timing import span
from derivant.tensor import Tensor, as_tensor

Function = Callable[..., Any]
Argnums = int | Sequence[int]

_MIN_POOLED_COPY = 2**16


def floating(value: Any) -> Node:
    """The node of a value, in float64 if it holds integers."""
    node = as_tensor(value).node
    return node if node.dtype.kind == "f" else build.cast(node, np.dtype(float))


def tensors(structure: trees.Structure, nodes: Sequence[Node]) -> Any:
    return trees.unflatten(structure, map(Tensor, nodes), tracing.stand_in)


def nodes_like(
    structure: trees.Structure, value: Any, like: Sequence[Node], what: str
) -> list[Node]:
    """The leaves of `value`, which must have the shapes of `like`, in the dtypes of `like`."""
    nodes = [as_tensor(leaf).node for leaf in trees.leaves_like(structure, value, what)]
    for node, model in zip(nodes, like):
        if node.shape != model.shape:
            raise DerivantError(
                f"Expected shape {model.shape} in {what}, but got {node.shape}.",
                "Give each the shape of the value that it belongs to.",
            )
    return [build.cast(node, model.dtype) for node, model in zip(nodes, like)]


class _Linearised:
    """One call of a function, at points that it can be differentiated by."""

    def __init__(
        self, f: Function, argnums: Argnums, has_aux: bool, args: Sequence, kwargs: dict
    ) -> None:
        several, chosen = isinstance(argnums, Sequence), positions(argnums, len(args))
        leaves, forms = trees.flatten(trees.Point(tuple(args[k] for k in chosen)))
        assert isinstance(forms, trees.Branch)
        for k in chosen:
            if not trees.flatten(trees.Point(args[k]))[0]:
                raise DerivantError(
                    f"Argument {k}, a {type(args[k]).__name__}, has nothing to differentiate by.",
                    "Pass an array, or a dict or tuple of arrays, and not in static_argnums. "
                    "argnums chooses the argument.",
                )
        self.input_form = forms if several else forms.children[0]
        self.points = [Tag((x,), Point()) for x in optimize.stabilise([*map(floating, leaves)])]
        handles = [as_tensor(leaf).like(x) for x, leaf in zip(self.points, leaves)]
        marked = dict(zip(chosen, trees.unflatten(forms, handles, tracing.stand_in)))
        result: Any = tracing.call(f, *[marked.get(k, x) for k, x in enumerate(args)], **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise DerivantError(
                "With has_aux=True the function must return a pair.", "Return (value, extras)."
            )
        self.aux: Any = result[1] if has_aux else None
        result = result[0] if has_aux else result
        outputs, self.output_form = tracing.results(result, f)
        if not outputs:
            raise DerivantError(
                f"The function returned {result!r}, which has no numbers to differentiate.",
                "Return a number or an array.",
            )
        stable = optimize.stabilise([*map(floating, outputs)], keep=self.points)
        self.outputs = optimize.reroll(stable, self.points)

    @property
    def value(self) -> Any:
        return tensors(self.output_form, self.outputs)

    def push(self, tangents: Any) -> Any:
        given = nodes_like(self.input_form, tangents, self.points, "the tangents")
        with span("differentiate"):
            pushed = delta.tangents(self.outputs, dict(zip(self.points, given)))
        return tensors(self.output_form, pushed)

    def pull(self, cotangents: Any) -> Any:
        given = nodes_like(self.output_form, cotangents, self.outputs, "the cotangents")
        with span("differentiate"):
            pulled = delta.cotangents(list(zip(self.outputs, given)), self.points)
        return tensors(self.input_form, pulled)

    def jacobian(self, sparse: bool) -> Any:
        rows = []
        for y in self.outputs:
            with span("differentiate"):
                nodes = delta.jacobians(y, self.points)
            if sparse:
                nodes = [layout.reshape(J, (y.size, x.size)) for J, x in zip(nodes, self.points)]
            rows.append(trees.unflatten(self.input_form, [Tensor(J, sparse) for J in nodes]))
        return trees.unflatten(self.output_form, rows)


def positions(argnums: Argnums, count: int) -> list[int]:
    argnums = argnums if isinstance(argnums, Sequence) else [argnums]
    if not all(-count <= k < count for k in argnums):
        raise DerivantError(
            f"argnums={tuple(argnums)} does not fit a call with {count} positional arguments.",
            "Pass the arguments to differentiate by as positional ones.",
        )
    found = [k % count for k in argnums]
    if len(set(found)) < len(found):
        raise DerivantError(f"argnums={tuple(argnums)} repeats an argument.", "Name each once.")
    return found


def _value_and_grad(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kw: Any) -> Any:
    call = _Linearised(f, argnums, has_aux, args, kw)
    if call.output_form is not None or call.outputs[0].shape:
        found = "several values" if call.output_form else f"shape {call.outputs[0].shape}"
        raise DerivantError(
            f"A gradient needs a scalar, but the function returned {found}.",
            "Use dv.jacobian, sum the result, or pass has_aux=True for (value, extras).",
        )
    return (call.value, call.aux) if has_aux else call.value, call.jacobian(sparse=False)


def _grad(f: Function, argnums: Argnums, has_aux: bool, /, *args: Any, **kwargs: Any) -> Any:
    value, gradient = _value_and_grad(f, argnums, has_aux, *args, **kwargs)
    return (gradient, value[1]) if has_aux else gradient


def _jacobian(
    f: Function, argnums: Argnums, sparse: bool, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    call = _Linearised(f, argnums, has_aux, args, kwargs)
    return (call.jacobian(sparse), call.aux) if has_aux else call.jacobian(sparse)


def jit(f: Function, backend: str | None = None, static_argnums: Argnums = ()) -> Compiled:
    """Compile `f` on its first call. `backend` is "opencl", "native" or "numpy".

    The arguments in `static_argnums` are seen as they are, and each new value compiles again.
    """
    return Compiled(f, f, backend, static_argnums)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Compiled:
    """The gradient of a scalar function, in the form of the argument that it is taken by."""
    return Compiled(partial(_grad, f, argnums, has_aux), f, points=argnums)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Compiled:
    """The pair of a scalar function's value and gradient, which share their work."""
    return Compiled(partial(_value_and_grad, f, argnums, has_aux), f, points=argnums)


def jacobian(
    f: Function, argnums: Argnums = 0, sparse: bool = False, has_aux: bool = False
) -> Compiled:
    """The Jacobian: an array of shape y.shape + x.shape, or a CSR array of (y.size, x.size)."""
    return Compiled(partial(_jacobian, f, argnums, bool(sparse), has_aux), f, points=argnums)


def hessian(
    f: Function, argnums: Argnums = 0, sparse: bool = False, has_aux: bool = False
) -> Compiled:
    """The Jacobian of the gradient: a dense array, or a CSR array of (x.size, x.size)."""
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, sparse, has_aux)


def _jvp(f: Function, has_aux: bool, primals: Sequence, tangents: Sequence) -> tuple:
    call = _Linearised(f, range(len(primals)), has_aux, primals, {})
    return call.value, call.push(tangents), *[call.aux][:has_aux]


def _hvp(f: Function, _: bool, primals: Sequence, tangents: Sequence) -> Any:
    argnums = 0 if len(primals) == 1 else range(len(primals))
    return _jvp(partial(_grad, f, argnums, False), False, primals, tangents)[1]


def _value(f: Function, _: bool, primals: Sequence) -> Any:
    return tracing.call(f, *primals)


def _vjp(f: Function, has_aux: bool, primals: Sequence, cotangents: Any) -> tuple:
    return _Linearised(f, range(len(primals)), has_aux, primals, {}).pull(cotangents)


def reused(product: Function, f: Function, option: Hashable = False) -> Function:
    """`product(f, option, ...)`, compiled once however often a loop asks for it."""
    return (
        partial(product, f, option) if detours and tracing.current() else recent(product, f, option)
    )


def _required_arguments(f: Function) -> int:
    try:
        parameters = inspect.signature(f).parameters.values()
    except ValueError:  # a builtin
        return getattr(f, "nin", 1)
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _as_arguments(f: Function, primals: Any, tangents: Any) -> tuple[tuple, tuple]:
    """Both as tuples with an item for each argument: a lone argument may come without one."""
    if type(primals) is tuple and type(tangents) is tuple:
        return primals, tangents
    # A list of numbers is a point, unless `f` has a parameter for each.
    if type(primals) not in (tuple, list) or (
        trees.is_leaf(primals) and len(primals) != _required_arguments(f)
    ):
        return (primals,), (tangents,)
    return tuple(primals), tuple(tangents) if isinstance(tangents, tuple | list) else (tangents,)


def _along_first(
    product: Function, f: Function, has_aux: bool, /, x: Any, v: Any, *args: Any, **kwargs: Any
) -> Any:
    return product(lambda x: tracing.call(f, x, *args, **kwargs), has_aux, (x,), (v,))


def _product(product: Function, f: Function, primals: Any, tangents: Any, has_aux: bool) -> Any:
    if primals is None and tangents is None:
        return Compiled(
            partial(_along_first, product, f, has_aux), f, same_arguments=False, points=(0, 1)
        )
    return reused(product, f, has_aux)(*_as_arguments(f, primals, tangents))


def jvp(f: Function, primals: Any = None, tangents: Any = None, has_aux: bool = False) -> Any:
    """The pair of f(*primals) and its derivative along `tangents`.

    `jvp(f)` alone is that pair as a compiled function of (x, v, *args).
    """
    return _product(_jvp, f, primals, tangents, has_aux)


def hvp(f: Function, primals: Any = None, tangents: Any = None) -> Any:
    """The Hessian of a scalar function at `primals`, times `tangents`.

    `hvp(f)` alone is a compiled function of (x, v, *args), as SciPy's `hessp` is called.
    """
    return _product(_hvp, f, primals, tangents, False)


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple:
    """The pair of f(*primals) and a function from its cotangent to a tuple of the primals' ones."""
    if tracing.current():
        call = _Linearised(f, range(len(primals)), has_aux, primals, {})
        return call.value, call.pull, *[call.aux][:has_aux]
    primals = all_kept(primals)
    result = reused(_value, f)(primals)
    pull = partial(reused(_vjp, f, has_aux), primals)
    return (result[0], pull, result[1]) if has_aux else (result, pull)


def kept(leaf: Any) -> Any:
    """A copy, since the caller may change an array before it asks for the product."""
    if type(leaf) is np.ndarray and leaf.nbytes >= _MIN_POOLED_COPY and not leaf.dtype.hasobject:
        # Fresh pages would cost more than the copy does.
        copy = POOL.empty(leaf.shape, leaf.dtype)
        copy[...] = leaf
        return copy
    return leaf.copy() if hasattr(leaf, "copy") else leaf


def all_kept(values: tuple) -> tuple:
    """The same, for each leaf of some arguments."""
    return tuple([kept(x) if type(x) is np.ndarray else trees.map_leaves(kept, x) for x in values])


def _axis(axis: int, rank: int, what: str) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise DerivantError(
            f"{what} names axis {axis} of a value with {rank} dimensions.",
            "Give an axis that it has, or None for a value that all rows share.",
        )
    return int(axis) % rank


def _vmap(f: Function, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    leaves, form = trees.flatten((args, kwargs))
    axes = trees.leaves_like(form, (in_axes, 0), "in_axes", (int, type(None)))
    stacked: dict[Node, Node] = {}
    for k, axis in enumerate(axes):
        if axis is not None:
            node = as_tensor(leaves[k]).node
            first = _axis(axis, node.ndim, "in_axes")
            node = layout.transpose(node, [first, *[i for i in range(node.ndim) if i != first]])
            row: Node = build.placeholder(node.shape[1:], node.dtype)
            stacked[row], leaves[k] = node, Tensor(row)
    sizes = sorted({node.shape[0] for node in stacked.values()})
    if len(sizes) != 1:
        raise DerivantError(
            f"vmap needs one length along the mapped axes, but found {sizes or 'no such axis'}.",
            "Check in_axes; None marks an argument that all rows share.",
        )
    args, kwargs = trees.unflatten(form, leaves, tracing.stand_in)
    with tracing.repeated(f), INDICES.collecting() as indices, in_batch.set(True):
        outputs, form = tracing.results(tracing.call(f, *args, **kwargs), f)
    INDICES.add(batching.batch(indices, stacked, sizes[0]))
    rows = [output.node for output in outputs]
    axes = trees.leaves_like(form, out_axes, "out_axes", (int, type(None)))
    results = []
    for row, node, axis in zip(rows, batching.batch(rows, stacked, sizes[0]), axes):
        if axis is None and tracing.variables([row]).isdisjoint(stacked):
            results.append(row)
        else:
            order = list(range(1, node.ndim))
            order.insert(_axis(axis, node.ndim, "out_axes"), 0)
            results.append(layout.transpose(node, order))
    return tensors(form, results)


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Compiled:
    """`f` on each row along `in_axes` (None: shared by all rows), stacked along `out_axes`."""
    return Compiled(partial(_vmap, f, in_axes, out_axes), f)
