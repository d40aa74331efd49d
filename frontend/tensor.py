"""`Tensor`: a mutable handle on an immutable node, which behaves as a NumPy array does."""

import math
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, csr_matrix

from derivant import optimize
from derivant.arrays import constants, frames, indexing
from derivant.arrays.assumptions import current_path, decided, if_live, is_conditional
from derivant.arrays.constants import graph_dtype
from derivant.arrays.known import KnownValue
from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.arrays.storage import Layer, Storage
from derivant.arrays.surface import ArraySurface, numpy_api, services
from derivant.arrays.views import Place, Window
from derivant.computations import build, layout
from derivant.computations.delta import jacobians
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Node, Variable, walk
from derivant.expressions.errors import DerivantError
from derivant.expressions.formula import BOOL, INDEX
from derivant.expressions.index import Shape, identity
from derivant.optimize import sparsity

PYTHON_DTYPES: dict[type, np.dtype] = {float: np.dtype(float), int: INDEX, bool: BOOL}
_LIST_METHODS = {"append", "extend", "insert", "pop", "remove", "reverse", "index", "count"}
_FOR_VARIABLES = (
    "A variable has no value. Put this code in a function, where it is traced, and call that on "
    "the variable: dv.jit(lambda v: ...)(v)."
)
_ARITHMETIC = {"__array_ufunc__", "__array_function__", "__array_wrap__", "__getitem__"} | {
    f"__{side}{name}__"
    for side in ("", "r")
    for name in ("add", "sub", "mul", "truediv", "pow", "matmul")
}


class Tensor(KnownValue):
    """An array whose value is a formula.

    `sparse` marks a matrix that leaves a compiled call as CSR, and `is_spmatrix` one whose `*` is
    the matrix product, as in SciPy's older classes. `weak` marks a Python number, which does not
    widen the dtype of what it meets, and `is_list` an argument that was given as a list.
    """

    __slots__ = (
        "__weakref__",
        "_node",
        "_place",
        "_shape",
        "dtype",
        "is_allocated",
        "is_list",
        "is_spmatrix",
        "sparse",
        "weak",
    )

    def __init__(self, node: Node, sparse: bool = False, weak: bool = False) -> None:
        self._node, self._shape, self.dtype = node, node.shape, node.dtype
        self._place: Place | None = None
        self.sparse, self.weak = sparse, weak
        self.is_spmatrix = self.is_allocated = self.is_list = False

    @staticmethod
    def over(place: Place, dtype: np.dtype) -> Tensor:
        """A tensor whose reads and writes go to `place`."""
        tensor = Tensor.__new__(Tensor)
        tensor._place, tensor._shape, tensor.dtype = place, place.shape, dtype
        tensor.sparse = tensor.weak = tensor.is_spmatrix = tensor.is_list = False
        tensor.is_allocated = True
        return tensor

    def as_list(self) -> Tensor:
        self.is_list = True
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in _LIST_METHODS or not self.is_list:
            return super().__getattr__(name)

        def method(*arguments: Any) -> Any:
            _refuse_in_an_arm(f"`{name}` of a list argument")
            result = getattr(items := list(self), name)(*arguments)
            node = as_tensor(items).node
            self._node, self._place, self._shape, self.dtype = node, None, node.shape, node.dtype
            return result

        return method

    def like(self, node: Node) -> Tensor:
        """Another value, which stands for the same type of Python object as this one does."""
        tensor = Tensor(node, self.sparse, self.weak)
        tensor.is_spmatrix, tensor.is_list = self.is_spmatrix, self.is_list
        return tensor

    def example(self) -> Any:
        """A plain value of the type that a function would see if it were not traced."""
        if self.sparse:
            return (csr_matrix if self.is_spmatrix else csr_array)((1, 1))
        if self.shape or self.is_allocated:
            return np.empty((0,) * self.ndim)
        if path := current_path():
            path.tells_floats_apart = True
        return self.dtype.type(0).item() if self.weak else self.dtype.type(0)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # A `match` statement asks this, and traced code must see the type of the plain value. That
        # code is known by its globals, which are a subclass of dict.
        is_traced_code = type(sys._getframe(1).f_globals) is not dict
        return type(self.example() if is_traced_code else self)

    @property
    def node(self) -> Node:
        """Its present value."""
        return self._node if self._place is None else self._place.node

    def _reshape_in_place(self, shape: Any) -> None:
        _refuse_in_an_arm("Setting an array's shape")
        view = self.reshape(shape)
        self._place, self._shape = view.place, view.shape

    shape = property(operator.attrgetter("_shape"), _reshape_in_place)  # type: ignore[assignment]

    @property
    def place(self) -> Place:
        if self._place is None:
            self._place = Storage(self._node)
        return self._place

    def window(self, region: Region, is_writeable: bool = True) -> Tensor:
        """A view of an affine region."""
        return Tensor.over(Window(self.place, region, is_writeable), self.dtype)

    # Derivatives and structure

    def delta(self, x: Tensor) -> Tensor:
        """The derivative by the variable x, of shape self.shape + x.shape."""
        if not isinstance(x, Tensor) or x.dtype.kind != "f" or x.node.is_static:
            raise DerivantError(
                "delta differentiates by a floating-point variable.", "Make one with dv.variable."
            )
        point = x.node
        if point.operands and point not in walk([self.node], lambda node: node is point):
            raise DerivantError(
                "delta was given a computed tensor that this formula does not contain.",
                "Differentiate by a dv.variable, and index the result.",
            )
        (y,) = optimize.stabilise([self.node], keep=[point])
        return Tensor(jacobians(y, [point])[0])

    @property
    def is_zero(self) -> bool:
        """Whether it is zero whatever the values of its variables."""
        return sparsity.is_zero(self.node)

    @property
    def is_identity(self) -> bool:
        return sparsity.is_identity(self.node)

    @property
    def is_diagonal(self) -> bool:
        return sparsity.is_diagonal(self.node)

    @property
    def sparsity(self) -> Any:
        """Where it can be non-zero, as a boolean CSR array. The first half of its axes are rows."""
        rows, columns = self.shape[: self.ndim // 2], self.shape[self.ndim // 2 :]
        return sparsity.pattern(layout.reshape(self.node, (math.prod(rows), math.prod(columns))))

    def toarray(self) -> Tensor:
        """The same matrix, to leave a compiled call as a dense array."""
        return Tensor(self.node)

    def tocsr(self) -> Tensor:
        """The same matrix, to leave a compiled call as CSR."""
        if self.ndim != 2:
            raise DerivantError(f"Only a matrix can be sparse, not the shape {self.shape}.")
        return self.copy() if self.sparse else Tensor(self.node, sparse=True)

    tocsc = tocoo = tolil = tocsr

    def multiply(self, other: Any) -> Tensor:
        """The elementwise product, as a sparse matrix spells it."""
        return np.multiply(self.toarray(), other).sparse_like(self)

    def sparse_like(self, *sources: Tensor) -> Tensor:
        """Itself, marked as sparse if it is a matrix and all that it was made of are sparse."""
        self.sparse = self.ndim == 2 and all([source.sparse for source in sources])
        self.is_spmatrix = self.sparse and sources[0].is_spmatrix
        return self

    # Indexing

    def __getitem__(self, key: Any) -> Any:
        if (point := indexing.as_point(key, self.shape)) is not None:
            return Tensor(self.place.read_point(point), weak=self.is_list)
        entries = self._entries(key)
        if any(map(_is_traced_mask, entries)):
            return numpy_api().selection.select(self, entries)
        region = indexing.select(entries, self.shape)
        if self.is_spmatrix and len(region.shape) == 1:
            raise Untraceable(
                "Indexing a SciPy sparse matrix follows the rules of np.matrix.",
                "Use a sparse array (scipy.sparse.csr_array), or .toarray().",
            )
        is_copy = any(map(indexing.is_array, entries)) or not (region.shape or ... in entries)
        if self.is_list and type(key) is slice and not frames.is_ours(frames.asker()):
            return Tensor(self.place.read(region)).as_list()
        result = Tensor(self.place.read(region)) if is_copy else self.window(region)
        if is_copy and result.ndim > 1 and not self.sparse:
            result = services.memory_order.indexed(result, entries, self.ndim)
        result.is_list = self.is_list and type(key) is int
        return result.sparse_like(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.is_list and self.dtype.kind != "f" and as_tensor(value).dtype.kind == "f":
            self._hold_floats()
        if (point := indexing.as_point(key, self.shape)) is not None:
            node = fitted(value, (), self.dtype)
            if is_conditional():
                node = if_live(node, self.place.read_point(point))
            return self.place.write_point(point, node)
        entries = self._entries(key)
        if any(map(_is_traced_mask, entries)):
            return numpy_api().selection.assign(self, entries, value)
        region = indexing.select(entries, self.shape)
        node = fitted(value, region.shape, self.dtype)
        self.place.write(
            region, if_live(node, self.place.read(region)) if is_conditional() else node
        )

    def _entries(self, key: Any) -> list[indexing.Entry]:
        entries = index_entries(key)
        if (path := current_path()) and path.has_handlers and holds_tensor(key):
            services.check_index(self.shape, key)
        return entries

    def _hold_floats(self) -> None:
        """A list of integers takes a float as it is."""
        if not isinstance(self.place, Storage):
            raise Untraceable("This stores a float in a nested list of integers.", "Pass floats.")
        self.dtype = np.dtype(float)
        self._node, self._place = build.cast(self.node, self.dtype), None

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    # Python values

    def value(self, need: str, way_out: str = "Pass it through static_argnums.") -> np.ndarray:
        # A trace replaces the functions that ask for floats, and joins the arms of an `if`.
        trace_helps = self.dtype.kind == "f" or (self.dtype.kind == "b" and self.size == 1)
        if trace_helps and not current_path():
            way_out = f"{_FOR_VARIABLES}\nIf that fails too: {way_out}"
        return super().value(need, way_out)

    def __bool__(self) -> bool:
        return bool(len(self)) if self.is_list else super().__bool__()

    def __hash__(self) -> int:
        node = self.node
        if self.shape or not (self.weak or node.is_static or current_path()):
            return id(self)
        if node.is_static:
            return hash(evaluate(node).item())
        way_out = "Pass it through static_argnums."
        return hash(decided(node, "A key of a dict or a set", way_out).item())

    def item(self, *position: Any) -> Any:
        """One element: a Python number if it is known, else a tensor that promotes as one."""
        only = position[0] if len(position) == 1 else position
        if position:
            element = self[only] if isinstance(only, tuple) else self.ravel()[only]
        else:
            element = self.reshape(()) if self.shape else self
        node = element.node
        return evaluate(node).item() if node.is_static else Tensor(node, weak=True)

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or dtype is np.ndarray:
            return self[...]
        if hasattr(dtype, "_viewing"):  # the twin of a subclass
            return dtype._viewing(self, self)
        return self.value("A view as another dtype", "Use .astype to convert.").view(dtype)

    def to_numpy(self, dtype: Any = None) -> Tensor:
        """A pandas column arrives as an array, and code written for one may still ask for that."""
        return self.astype(dtype or self.dtype)

    values = property(to_numpy)

    def tolist(self) -> Any:
        if self.node.is_static:
            return evaluate(self.node).tolist()
        return [row.tolist() for row in self] if self.shape else self.item()

    def __reduce__(self) -> tuple:
        return Tensor, (self.node, self.sparse, self.weak)

    def __copy__(self) -> Tensor:
        return self.like(self.node)

    def __deepcopy__(self, memo: dict) -> Tensor:
        return self.__copy__()

    # Display

    def _as_text(self) -> Any:
        """The plain value to write out, or None if text shows the formula."""
        if (path := current_path()) and not frames.is_ours(frames.asker()):
            shown = self._in_message()
            if shown is not None and path.at_hand(self.node) is None:  # a row of a batch
                return None
            if shown is None and not self.shape and self.dtype.kind in "iu":
                shown = self.value("Text", "Pass it through static_argnums.")  # it may be a key
            elif shown is None and not self.shape:  # Most often it is only printed.
                path.has_formatted = True
                shown = decided(self.node, "Text", "") if "t" in path.follows else None
            return shown if shown is None else shown.item() if self.weak else shown[()]
        return None

    def __str__(self) -> str:
        shown = self._as_text()
        return str(services.display().formula_of(self.node) if shown is None else shown)

    __repr__ = __str__

    def __format__(self, specification: str) -> str:
        if specification and self.node.is_static:
            return format(evaluate(self.node)[()], specification)
        shown = self._as_text()
        return str(self) if shown is None else format(shown, specification)

    def _repr_latex_(self) -> str:
        return services.display().formula_of(self.node)._repr_latex_()


def _refuse_in_an_arm(change: str) -> None:
    if is_conditional():
        raise Untraceable(f"{change} cannot depend on a traced test.", "Do it before the `if`.")


def variable(name: str, shape: int | Sequence[int] = (), dtype: Any = np.float64) -> Tensor:
    """A symbolic array. Variables of one name, shape and dtype are the same variable."""
    if not isinstance(name, str):
        raise DerivantError("A variable's name is a string.", 'Write dv.variable("x", (3,)).')
    return Tensor(Variable((), name, as_shape(shape), graph_dtype(dtype), None))


def as_shape(shape: Any) -> Shape:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise DerivantError(f"A shape is made of integers, but this one is {shape!r}.") from None
    if any(extent < 0 for extent in extents):
        raise DerivantError(f"The shape {extents} has a negative length.")
    return extents


def holds_tensor(value: Any) -> bool:
    """Whether it is a tensor, or nested lists, tuples and dicts with one in them."""
    if isinstance(value, list | tuple):
        are_numbers = all(
            issubclass(kind, float | int | np.generic) for kind in {*map(type, value)}
        )
        return not are_numbers and any(map(holds_tensor, value))
    if isinstance(value, dict):
        return any(map(holds_tensor, dict.values(value)))
    return isinstance(value, ArraySurface)


def as_tensor(value: Any) -> Tensor:
    """A tensor as it is; else the value of a number, an array, or nested lists of all three."""
    if isinstance(value, Tensor):
        return value
    if (dtype := PYTHON_DTYPES.get(type(value))) is not None:
        fits = dtype is not INDEX or -(2**63) <= value < 2**63
        return Tensor(constants.number(value, dtype if fits else np.dtype(float)), weak=True)
    if isinstance(value, list | tuple) and holds_tensor(value):
        return stacked([as_tensor(item) for item in value], 0)
    if constants.is_scipy_sparse(value):
        matrix = Tensor(constants.sparse_constant(value), sparse=value.ndim == 2)
        matrix.is_spmatrix = constants.is_spmatrix(value)
        return matrix
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise Untraceable(f"This is not an array: {error}") from None
    if has_own_arithmetic(type(array)):
        raise Untraceable(
            f"A {type(array).__name__} has arithmetic of its own, which cannot be traced here.",
            "Use a plain array: np.asarray(...).",
        )
    if array.dtype == object and array.size and all(map(_is_element, array.flat)):
        return as_tensor(array.tolist())
    return Tensor(constants.constant(array))


def has_own_arithmetic(kind: type) -> bool:
    """Whether a subclass of `ndarray` that is not NumPy's changes what operations mean."""
    return kind is not np.ndarray and any(
        not _ARITHMETIC.isdisjoint(vars(base))
        for base in kind.__mro__
        if base.__module__.partition(".")[0] not in ("numpy", "builtins")
    )


def _is_element(value: Any) -> bool:
    return isinstance(value, Tensor | float | np.number) or (
        isinstance(value, int) and abs(value) < 2**63
    )


def tiled(shape: Shape, tiles: Sequence[tuple[Region, Tensor]]) -> Tensor:
    """A new array made of tensors that do not overlap, with the dtype that holds them all."""
    dtype = np.result_type(*{tile.dtype for _, tile in tiles})
    layers = [Layer(region, build.cast(tile.node, dtype)) for region, tile in tiles]
    return Tensor.over(Storage.tiled(shape, dtype, layers), dtype)


def stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    inner = parts[0].shape
    if any([part.shape != inner for part in parts]):
        shapes = list(dict.fromkeys(part.shape for part in parts))
        raise DerivantError(f"Arrays of different shapes cannot be stacked: {shapes}.")
    places = identity(inner)
    tiles = [
        (Region((*places[:axis], *Region.at((k,)).places, *places[axis:]), inner), part)
        for k, part in enumerate(parts)
    ]
    return tiled((*inner[:axis], len(parts), *inner[axis:]), tiles)


def fitted(value: Any, shape: Shape, dtype: np.dtype) -> Node:
    """The value as an assignment casts and broadcasts it."""
    node = as_tensor(value).node
    if node.shape != shape:
        extra = max(node.ndim - len(shape), 0)
        padded = (1,) * extra + shape
        if any(n not in (1, wanted) for n, wanted in zip(node.shape[::-1], padded[::-1])):
            raise DerivantError(
                f"A value of shape {node.shape} does not broadcast to the shape {shape}.",
                "Reshape it, or add axes with [:, None].",
            )
        node = layout.broadcast_to(build.keep_axes(node, range(extra, node.ndim)), shape)
    return build.cast(node, dtype)


def _is_traced_mask(entry: indexing.Entry) -> bool:
    return isinstance(entry, Node) and entry.dtype.kind == "b"


def index_entries(key: Any) -> list[indexing.Entry]:
    """The entries of a key, with whatever is known while tracing as NumPy values."""
    key = key if isinstance(key, tuple) else (key,)
    if any([isinstance(entry, ArraySurface) and not isinstance(entry, Tensor) for entry in key]):
        key = numpy_api().selection.with_masks(key)
    return [_index_entry(entry) for entry in key]


def _index_entry(entry: Any) -> indexing.Entry:
    if entry is None or entry is Ellipsis or type(entry) in (slice, int):
        return entry
    if holds_tensor(entry):
        node = as_tensor(entry).node
        array = evaluate(node) if node.is_static else node
        if array is node and node.dtype.kind in "iu":  # an arm that is not taken reads in range
            array = if_live(node, node.literal(0, node.dtype))
    else:
        array = np.asarray(entry)
        array = array if array.size or isinstance(entry, np.ndarray) else array.astype(INDEX)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index must be an integer, a slice or booleans, not {array.dtype}")
    is_integer = isinstance(array, np.ndarray) and not array.ndim and array.dtype.kind != "b"
    return int(array) if is_integer else array  # type: ignore[arg-type]
