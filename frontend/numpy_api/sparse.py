"""scipy.sparse's constructors, on traced values."""

from typing import Any

from derivant.arrays import indexing
from derivant.arrays.pairs import as_array, holds_complex, paired, parts_of
from derivant.arrays.records import Untraceable
from derivant.computations import build
from derivant.expressions.errors import DerivantError
from derivant.numpy_api.complex_arrays import takes_complex
from derivant.numpy_api.creation import diagonal_region
from derivant.numpy_api.registry import (
    Operand,
    implements,
    is_known,
    np,
    real_function,
    unsupported,
)
from derivant.numpy_api.ufuncs import common_dtype
from derivant.tensor import Tensor, as_shape, as_tensor, fitted, index_entries


def _of_diagonals(diagonals: Any, offsets: Any, shape: Any, dtype: Any, is_old: bool) -> Tensor:
    rows = [np.atleast_1d(as_array(x)) for x in (diagonals if np.ndim(offsets) else [diagonals])]
    rows = [row[0] if row.shape[:-1] == (1,) else row for row in rows]
    offsets, dtype = np.ravel(offsets).tolist(), np.dtype(dtype or common_dtype(*rows, 1.0))
    if dtype.kind == "c":
        precision = np.finfo(dtype).dtype
        parts = zip(*map(parts_of, rows))
        return paired(*[_of_diagonals(x, offsets, shape, precision, is_old) for x in parts])
    shape = (len(rows[0]) + abs(offsets[0]),) * 2 if shape is None else as_shape(shape)
    pieces = []
    for row, offset in zip(rows, offsets, strict=True):
        region = diagonal_region(shape, offset)
        pieces.append(region.scatter(fitted(row[: region.size], region.shape, dtype), shape))
    matrix = Tensor(build.add_all(pieces), sparse=True)
    matrix.is_spmatrix = is_old
    return matrix


def _enter_diagonals(name: str) -> None:
    # Formats differ in storage only, and a sparse result is always CSR.
    @implements(name, ignoring=["format"])
    def diagonal_matrix(
        diagonals: Operand, offsets: Any = 0, shape: Any = None, dtype: Any = None
    ) -> Tensor:
        if is_known(diagonals):
            raise Untraceable("SciPy builds a constant matrix.")
        return _of_diagonals(diagonals, offsets, shape, dtype, name == "scipy.sparse.diags")

    takes_complex(name)


_enter_diagonals("scipy.sparse.diags")
_enter_diagonals("scipy.sparse.diags_array")


def is_to_be_filled(kind: type, first: Any = None) -> bool:
    """Whether the call makes an empty matrix, in a format that is meant for assignment."""
    return getattr(kind, "_format", None) in ("lil", "dok") and type(first) is tuple


def construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Tensor:
    """What a class of sparse matrices makes of a dense one, of triplets or of compressed rows."""
    if holds_complex(arg1) or np.dtype(dtype).kind == "c":
        parts: Any = parts_of(arg1) if not isinstance(arg1, tuple) else (arg1, arg1)
        if isinstance(arg1, tuple) and not is_to_be_filled(kind, arg1):
            parts = [(values, *arg1[1:]) for values in parts_of(arg1[0])]
        precision = dtype and np.finfo(dtype).dtype
        return paired(*[construct(kind, part, shape, precision) for part in parts])
    entries, is_old = arg1, issubclass(kind, real_function("scipy.sparse.spmatrix"))
    if not isinstance(entries, tuple):
        node = np.atleast_2d(as_tensor(entries)).node if is_old else as_tensor(entries).node
        if shape is not None and as_shape(shape) != node.shape:
            raise DerivantError(f"The shape {shape} is not that of the entries, {node.shape}.")
    elif is_to_be_filled(kind, entries):
        node = build.zeros(as_shape(entries), np.dtype(float))
    elif kind._format not in ("coo", "csr", "csc"):
        raise unsupported(f"{kind.__name__} of traced entries")
    else:
        values, places = as_tensor(entries[0]), entries[1]
        if len(entries) == 3:
            counts = np.diff(as_tensor(entries[2]).value("The pattern of a sparse matrix"))
            places = np.repeat(np.arange(len(counts)), counts), places
            shape = shape or (len(counts), np.max(places[1]) + 1)[:: _order(kind)]
            places = places[:: _order(kind)]
        shape = as_shape([np.max(axis) + 1 for axis in places] if shape is None else shape)
        region = indexing.select(index_entries(tuple(places)), shape)
        if region.shape != values.shape:
            raise DerivantError(f"There are {values.size} values for {region.size} positions.")
        node = region.scatter(values.node, shape)
    matrix = Tensor(node).astype(dtype or node.dtype).tocsr()
    matrix.is_spmatrix = is_old
    return matrix


def _order(kind: Any) -> int:
    return -1 if kind._format == "csc" else 1
