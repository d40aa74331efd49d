"""scipy.sparse's constructors, on traced values."""

from typing import Any

from derivant.arrays.constants import Untraceable
from derivant.computations import build
from derivant.numpy_api.creation import diagonal_region
from derivant.numpy_api.registry import Operand, implements, is_known, np
from derivant.numpy_api.ufuncs import common_dtype
from derivant.tensor import Tensor, as_shape, as_tensor, fitted


@implements("scipy.sparse.diags_array")
def diags_array(
    diagonals: Operand, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Tensor:
    if is_known(diagonals):
        raise Untraceable("SciPy builds a constant matrix.")
    rows = [
        np.atleast_1d(as_tensor(row)) for row in (diagonals if np.ndim(offsets) else [diagonals])
    ]
    rows = [row[0] if row.shape[:-1] == (1,) else row for row in rows]
    offsets = np.ravel(offsets).tolist()
    shape = (len(rows[0]) + abs(offsets[0]),) * 2 if shape is None else as_shape(shape)
    dtype, parts = np.dtype(dtype or common_dtype(*rows, 1.0)), []
    for row, offset in zip(rows, offsets, strict=True):
        region = diagonal_region(shape, offset)
        parts.append(region.scatter(fitted(row[: region.size], region.shape, dtype), shape))
    return Tensor(build.add_all(parts), sparse=True)


@implements("scipy.sparse.diags")
def diags(diagonals: Operand, *arguments: Any, **options: Any) -> Tensor:
    if is_known(diagonals):
        raise Untraceable("SciPy builds a constant matrix.")
    matrix = diags_array(diagonals, *arguments, **options)
    matrix.is_spmatrix = True
    return matrix
