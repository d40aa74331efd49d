"""Numbers, arrays and sparse matrices from outside, as nodes."""

import sys
import weakref
from functools import lru_cache
from typing import Any

import numpy as np

from derivant.arrays.records import Untraceable
from derivant.arrays.regions import Region
from derivant.computations import build
from derivant.computations.evaluate import evaluate
from derivant.computations.nodes import Node

_WORTH_REMEMBERING = 256
_MOST_DIAGONALS = 32

_seen: weakref.WeakValueDictionary[tuple, Node] = weakref.WeakValueDictionary()


@lru_cache(maxsize=256)
def graph_dtype(dtype: Any) -> np.dtype:
    """The dtype that stands for `dtype` in the graph."""
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        raise Untraceable(
            "A complex value is used where a real one is needed.",
            "Take .real or abs() first, or make the array that receives it with dtype=complex.",
        )
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise Untraceable(
            f"Arrays of dtype {dtype} are not supported.",
            "Use float64, float32, an integer dtype or bool.",
        )
    return np.dtype(np.float32) if dtype.char == "e" else np.dtype(dtype.name)


@lru_cache(maxsize=1024, typed=True)
def _nonzero_number(value: Any, dtype: np.dtype) -> Node:
    with np.errstate(over="ignore"):
        return Node.literal(np.asarray(value, dtype), dtype)


def number(value: Any, dtype: np.dtype) -> Node:
    # 0.0 and -0.0 would share a cache entry, so zeros are not cached.
    return _nonzero_number(value, dtype) if value else Node.literal(value, dtype)


def refuse_masked_and_matrix(array: Any) -> None:
    if type(array).__module__.startswith("numpy.ma") or isinstance(array, np.matrix):
        raise Untraceable(
            f"A {type(array).__name__} has arithmetic of its own, which cannot be traced.",
            "Use a plain array: np.asarray(matrix), or masked.filled(0) with np.where on the mask.",
        )


def constant(array: np.ndarray) -> Node:
    """The array's present value. One seen before is compared, which is cheaper than hashing it."""
    refuse_masked_and_matrix(array)
    array = np.asarray(array, graph_dtype(array.dtype))
    if not array.ndim:
        return Node.literal(array, array.dtype)
    if array.size < _WORTH_REMEMBERING:
        return build.constant(array)
    key, bits = (array.ctypes.data, array.shape, array.strides, array.dtype), f"u{array.itemsize}"
    node = _seen.get(key)
    if node is None or not np.array_equal(evaluate(node).view(bits), array.view(bits)):
        node = _seen[key] = build.constant(array)
    return node


def is_scipy_sparse(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_spmatrix(value: Any) -> bool:
    return is_scipy_sparse(value) and sys.modules["scipy.sparse"].isspmatrix(value)


def is_sparse_operator(frame: Any) -> bool:
    """Whether the frame runs for an operator of scipy.sparse, which can defer to its operand."""
    outermost = ""
    while frame and frame.f_globals.get("__name__", "").startswith("scipy.sparse."):
        outermost, frame = frame.f_code.co_name, frame.f_back
    return outermost in ("__matmul__", "__mul__", "__truediv__", "dot")


def sparse_entries(matrix: Any) -> list[tuple[Region, Node]]:
    """Where a sparse matrix is not zero, and its values there; by diagonals if it has few."""
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    coordinates = [axis.astype(np.int64) for axis in entries.coords]
    offsets = coordinates[-1] - coordinates[0]
    diagonals = np.unique(offsets)
    is_banded = len(diagonals) <= min(_MOST_DIAGONALS, entries.nnz // _MOST_DIAGONALS)
    groups = [offsets == offset for offset in diagonals] if is_banded else [slice(None)]
    return [
        (Region.listed(tuple(axis[group] for axis in coordinates)), constant(entries.data[group]))
        for group in groups
    ]


def sparse_constant(matrix: Any) -> Node:
    shape = tuple(map(int, matrix.shape))
    parts = [region.scatter(values, shape) for region, values in sparse_entries(matrix)]
    return build.add_all(parts or [build.zeros(shape, graph_dtype(matrix.dtype))])
