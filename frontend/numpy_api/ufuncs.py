"""How a ufunc is called: promotion, broadcasting, `out`, `where`, and its methods."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from derivant.arrays import constants, memory_order
from derivant.arrays.constants import graph_dtype
from derivant.arrays.pairs import as_array
from derivant.arrays.records import Untraceable
from derivant.arrays.table import IMPLEMENTATIONS, Function
from derivant.computations import build, layout
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import Formula, ScalarFunction
from derivant.expressions.index import Shape
from derivant.numpy_api import zero_products
from derivant.numpy_api.registry import (
    is_known,
    np,
    outside_array,
    real_function,
    rules_for,
    run_in_numpy,
    store,
    unsupported,
)
from derivant.tensor import Tensor, as_tensor

# A scalar function, or a function from formulas to a formula or several.
Meaning = Callable[..., Any]

# What stands for `ufunc.reduce` and the like, by the method's name: (ufunc, *arguments) -> result.
METHODS: dict[str, Function] = {}

COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}
_NAN_TESTS = {np.isnan, np.isfinite, np.equal, np.not_equal}
_KEEP_SPARSE = {np.negative, np.positive, np.absolute, np.conjugate, np.add, np.subtract}


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that they broadcast to. NumPy's own function stops at what memory can address."""
    distinct = {shape for shape in shapes if shape}
    if len(distinct) < 2:
        return distinct.pop() if distinct else ()
    result = []
    for axis in range(-max(map(len, distinct)), 0):
        extents = {shape[axis] for shape in distinct if len(shape) >= -axis} - {1}
        if len(extents) > 1:
            raise DerivantError(
                f"The shapes {' and '.join(map(str, shapes))} do not broadcast together.",
                "Make them match, or add axes with [:, None].",
            )
        result.append(extents.pop() if extents else 1)
    return tuple(result)


def broadcast(nodes: Sequence[Node]) -> Sequence[Node]:
    """The nodes in one shape. Scalars stay as they are."""
    shape = common_shape([node.shape for node in nodes])
    return [x if x.shape in ((), shape) else layout.broadcast_to(x, shape) for x in nodes]


def promotes_as(operand: Any) -> Any:
    """A tensor's dtype, or the Python type of a number that adapts to the others."""
    if not isinstance(operand, Tensor):
        return type(operand)
    if operand.weak and operand.dtype.kind != "b":
        return {"f": float, "c": complex}.get(operand.dtype.kind, int)
    return operand.dtype


def common_dtype(*operands: Any) -> np.dtype:
    kinds = [promotes_as(as_array(operand)) for operand in operands]
    return np.result_type(*[kind(0) if isinstance(kind, type) else kind for kind in kinds])


@lru_cache(maxsize=4096, typed=True)
def _loop(ufunc: np.ufunc, result: Any, casting: str, *kinds: Any) -> tuple[np.dtype, ...]:
    """The dtypes that NumPy computes in."""
    if ufunc in COMPARISONS and int in [kind for kind in kinds if isinstance(kind, type)]:
        # A Python integer is compared by value, even one that the other's dtype cannot hold.
        narrow = [isinstance(k, np.dtype) and k.kind in "iu" and k.itemsize < 8 for k in kinds]
        kinds = tuple(np.dtype(np.int64) if is_narrow else k for k, is_narrow in zip(kinds, narrow))
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    options = {} if result is None else {"signature": (None,) * ufunc.nin + (result,) * ufunc.nout}
    try:
        dtypes = ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout, casting=casting, **options)  # type: ignore[arg-type]
    except TypeError as error:
        raise DerivantError(f"{ufunc.__name__}: {error}", "Cast with .astype first.") from None
    if ufunc in COMPARISONS:
        return (np.result_type(*dtypes[:2]),) * 2
    return tuple(map(graph_dtype, dtypes[: ufunc.nin]))


def _unwrapped(node: Node, reach: int = 6) -> Node:
    """Integer arithmetic redone in float64, where it cannot wrap, up to `reach` operations deep."""
    if reach and node.function in (fn.add, fn.subtract, fn.negative, fn.multiply, fn.power):
        return build.apply(node.function, *[_unwrapped(x, reach - 1) for x in node.operands])
    return build.cast(node, np.dtype(float))


def _converted(x: Tensor, dtype: np.dtype) -> Node:
    """The value in a dtype. A Python integer has no limit, so `n**3` must not wrap on the way."""
    node = build.cast(x.node, dtype)
    if not (x.weak and x.dtype.kind == "i" and dtype.kind == "f" and x.node.operands):
        return node
    wide = Formula(_unwrapped(x.node))
    return fn.where(abs(wide) < 2.0**62, Formula(node), wide.astype(dtype)).expression


class Elementwise:
    """The implementation of one ufunc."""

    def __init__(self, name: str, meaning: Meaning) -> None:
        self.name, self.meaning = name, meaning

    def __call__(self, *operands: Any, **options: Any) -> Any:
        return call_ufunc(real_function(self.name), "__call__", operands, options)

    def apply(
        self, ufunc: np.ufunc, given: Sequence[Any], dtype: Any = None, casting: str = "same_kind"
    ) -> Any:
        operands = [x if type(x) in (Tensor, float, int) else as_tensor(x) for x in given]
        dtypes = _loop(ufunc, dtype, casting, *map(promotes_as, operands))
        nodes: Sequence[Node] = [
            _converted(x, wanted) if isinstance(x, Tensor) else constants.number(x, wanted)
            for x, wanted in zip(operands, dtypes)
        ]
        if nodes[0].shape or nodes[-1].shape or len(nodes) > 2:
            nodes = broadcast(nodes)
        if ufunc in _NAN_TESTS and nodes[0] is nodes[-1] and nodes[0].dtype.kind == "f":
            nodes = [zero_products.as_tested(nodes[0])] * len(nodes)
        if ufunc is np.multiply:
            product = zero_products.product(*nodes)
            result = Tensor(layout.broadcast_to(product, max(nodes[0].shape, nodes[1].shape)))
        elif type(self.meaning) is ScalarFunction:
            result = Tensor(build.apply(self.meaning, *nodes))
        else:
            shape, found = max(x.shape for x in nodes), self.meaning(*map(Formula, nodes))
            if isinstance(found, tuple):
                return tuple(Tensor(layout.broadcast_to(y.expression, shape)) for y in found)
            result = Tensor(layout.broadcast_to(found.expression, shape))
        if len(result.shape) < 2:
            return result
        return memory_order.like(_marked(result, ufunc, operands), *given)


def _marked(result: Tensor, ufunc: np.ufunc, operands: Sequence[Any]) -> Tensor:
    """The result, as sparse if SciPy's would be."""
    sparse = [x for x in operands if isinstance(x, Tensor) and x.sparse]
    if not sparse or result.ndim != 2:
        return result
    if ufunc is np.multiply or (ufunc is np.divide and sparse[-1] is operands[0]):
        return result.sparse_like(*sparse)
    if ufunc in _KEEP_SPARSE and len(sparse) == len(operands):
        return result.sparse_like(*sparse)
    if any(x.is_spmatrix for x in sparse):
        raise DerivantError(
            f"{ufunc.__name__} of a SciPy sparse matrix follows the rules of np.matrix.",
            "Use a sparse array (scipy.sparse.csr_array), or .toarray().",
        )
    return result


def elementwise(module: str, **meanings: Meaning) -> None:
    """Enter ufuncs of a module in the table."""
    for name, meaning in meanings.items():
        IMPLEMENTATIONS.add(f"{module}.{name}", Elementwise(f"{module}.{name}", meaning))


def operate(ufunc: np.ufunc, *operands: Any) -> Any:
    """A Python operator. Unlike a ufunc, it makes a Python number of Python numbers."""
    is_weak = True
    for operand in operands:
        if type(operand) is Tensor and not operand.is_spmatrix:
            is_weak = is_weak and operand.weak
        elif type(operand) not in (float, int, bool):
            return _operate_on_anything(ufunc, operands)
    implementation = IMPLEMENTATIONS[ufunc]
    if type(implementation) is not Elementwise:
        return implementation(*operands)
    if not is_weak:
        return implementation.apply(ufunc, operands)
    if ufunc is np.power and (not is_known(operands[1]) or operands[1] < 0):
        operands = (operands[0] * 1.0, operands[1])
    result = implementation.apply(ufunc, operands)
    for part in result if isinstance(result, tuple) else [result]:
        part.weak = True
    return result


def _is_spmatrix(x: Any) -> bool:
    return x.is_spmatrix if isinstance(x, Tensor) else constants.is_spmatrix(x)


def _operate_on_anything(ufunc: np.ufunc, operands: tuple) -> Any:
    if any(getattr(x, "__array_ufunc__", True) is None for x in operands):
        return NotImplemented
    if ufunc is np.multiply and any(map(_is_spmatrix, operands)) and all(map(np.ndim, operands)):
        ufunc = np.matmul
    return call_ufunc(ufunc, "__call__", operands, {})


def _call(ufunc: np.ufunc, operands: tuple, options: dict) -> Any:
    implementation, options = IMPLEMENTATIONS.get(ufunc), dict(options)
    if implementation is None:
        raise unsupported(ufunc.__name__)
    out = options.pop("out", operands[ufunc.nin :])
    outs = out if isinstance(out, tuple) else (out,)
    operands, where = operands[: ufunc.nin], options.pop("where", True)
    casting = options.pop("casting", "same_kind")
    if not all(x is None or isinstance(x, Tensor) for x in outs):
        raise outside_array()
    order = options.pop("order", "K")
    if not isinstance(implementation, Elementwise):
        result = implementation(*operands, **options)
    elif options.keys() <= {"dtype", "subok"}:
        dtype = None if options.get("dtype") is None else np.dtype(options["dtype"])
        result = implementation.apply(ufunc, operands, dtype, casting)
    else:
        raise unsupported(f"{ufunc.__name__} with {', '.join(options)}")

    def finished(value: Tensor, target: Tensor | None) -> Tensor:
        if target is not None:
            return store(value, target, where, casting)
        value = value if where is True else np.where(where, value, np.zeros_like(value))
        return value if order in ("K", None) else np.copy(value, order)

    if isinstance(result, tuple):
        return tuple(map(finished, result, outs + (None,) * ufunc.nout))
    return finished(result, outs[0] if outs else None)


def call_ufunc(ufunc: np.ufunc, method: str, operands: tuple, options: dict) -> Any:
    try:
        if rules := rules_for(operands, options):
            return rules.ufunc(ufunc, method, operands, options)
        if method == "__call__":
            return _call(ufunc, operands, options)
        if method not in METHODS:
            raise unsupported(f"{ufunc.__name__}.{method}")
        return METHODS[method](ufunc, *operands, **options)
    except Untraceable:
        if not is_known((operands, options)):
            raise
    return run_in_numpy(getattr(ufunc, method), operands, options)
