"""The transforms of `scipy.fft`, as linear routines on each column, with their transposes.

A column is a flattened array of some `shape`, with the two parts of a complex entry side by side.
Nothing is normalised, except that cosine and sine transforms are orthogonal.
"""

from functools import cache, partial

import numpy as np
lazy import scipy.fft

from derivant.computations import build, layout
from derivant.computations.linear_algebra import product
from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.expressions import functions as fn
from derivant.expressions.index import Shape

# Below this many numbers, waking threads costs more than they save.
_WORTH_THREADS = 2**16
# A short transform is a product with its matrix, which stays in the kernels and in compiled loops.
_FEW_ROWS, _WORTH_A_CALL = 32, 2**16


def spectrum_shape(shape: Shape) -> Shape:
    """The numbers in the transform of a real array. The array is padded to as many."""
    return *shape[:-1], 2 * (shape[-1] // 2 + 1)


def _transform(kind: str, shape: Shape, columns: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(columns.mT)
    pairs = np.result_type(rows, np.complex64)
    over = {"axes": range(-len(shape), 0), "workers": -1 if rows.size > _WORTH_THREADS else 1}
    if kind == "rfftn":
        result = scipy.fft.rfftn(rows.reshape(-1, *spectrum_shape(shape))[..., : shape[-1]], **over)
    elif kind == "irfftn":
        result = np.zeros_like(padded := rows.reshape(-1, *spectrum_shape(shape)))
        result[..., : shape[-1]] = scipy.fft.irfftn(
            padded.view(pairs), shape, norm="forward", **over
        )
    elif kind in ("fftn", "ifftn"):
        norm = "backward" if kind == "fftn" else "forward"
        result = getattr(scipy.fft, kind)(rows.view(pairs).reshape(-1, *shape), norm=norm, **over)
    else:
        result = getattr(scipy.fft, kind[:-1])(rows, int(kind[-1]), norm="ortho")
    return result.view(rows.dtype).reshape(rows.shape).mT


def _by_multiplicity(columns: Node, shape: Shape, power: int) -> Node:
    """Weighted by how often each frequency of a half spectrum occurs in the whole."""
    frequencies = np.arange(spectrum_shape(shape)[-1]) // 2
    counts = np.where(2 * frequencies % shape[-1] == 0, 1, 2.0) ** power
    grid = (*columns.shape[:-2], *spectrum_shape(shape), columns.shape[-1])
    weights = layout.broadcast_to(build.constant(counts.astype(columns.dtype)[:, None]), grid)
    weighted = build.apply(fn.multiply, weights, layout.reshape(columns, grid))
    return layout.reshape(weighted, columns.shape)


def _transposed(kind: str, shape: Shape, columns: Node) -> Node:
    if kind == "rfftn":
        return transform("irfftn", shape, _by_multiplicity(columns, shape, -1))
    if kind == "irfftn":
        return _by_multiplicity(transform("rfftn", shape, columns), shape, 1)
    return transform(kind[1:] if kind[0] == "i" else f"i{kind}", shape, columns)


@cache
def _routine(kind: str, shape: Shape) -> Routine:
    name = "_".join([kind, *map(str, shape)])
    return Routine(name, partial(_transform, kind, shape), None, partial(_transposed, kind, shape))


def transform(kind: str, shape: Shape, columns: Node) -> Node:
    """`kind` is a function's name, followed by its type for a cosine or a sine: "dct2"."""
    if columns.number == 0:
        return columns
    if (rows := columns.shape[-2]) <= _FEW_ROWS and rows * columns.size <= _WORTH_A_CALL:
        matrix = build.constant(_transform(kind, shape, np.eye(rows)).astype(columns.dtype))
        return product(layout.broadcast_to(matrix, (*columns.shape[:-1], rows)), columns)
    return call(_routine(kind, shape), (columns,), columns.shape, columns.dtype)
