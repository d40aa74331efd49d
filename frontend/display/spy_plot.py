"""A picture of where a matrix has entries."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import scipy.sparse

from derivant import optimize
from derivant.computations import layout
from derivant.display.pages import COLOURS, Markup, View, counted, element, note, picture
from derivant.expressions.errors import DerivantError
from derivant.optimize.sparsity import pattern
from derivant.tensor import Tensor

_SIDE, _SHADES = 360, 6
# Up to this size, lines part the entries.
_RULED = 48
_TEXT_BINS, _TEXT_SHADES = 24, ".:+#"


def _binned(matrix: Any, bins: int) -> np.ndarray:
    """The share of each bin that holds entries, for at most `bins` along each axis."""
    edges = [np.linspace(0, n, min(n, bins) + 1).round().astype(int) for n in matrix.shape]
    starts = matrix.indptr[edges[0]]
    counts = np.zeros([len(x) - 1 for x in edges])
    for row, start, stop in zip(counts, starts, starts[1:]):
        columns = np.searchsorted(edges[1], matrix.indices[start:stop], "right") - 1
        row += np.bincount(columns, minlength=len(row))
    return counts / np.outer(*map(np.diff, edges))


def _shades(shares: np.ndarray, count: int) -> np.ndarray:
    """0 where a bin is empty, and else from 1 to `count` for the fullest."""
    return np.ceil(count * shares / (shares.max(initial=0) or 1)).astype(int)


class Sparsity(View):
    """`pattern` is the matrix of booleans that is drawn."""

    def __init__(self, pattern: Any, bins: int) -> None:
        self.pattern, self.bins = pattern, bins

    def _caption(self) -> str:
        (rows, columns), entries = self.pattern.shape, self.pattern.nnz
        share = 100 * entries / (rows * columns or 1)
        return f"{rows:,} x {columns:,}, {counted(entries, 'entry', 'entries')} ({share:.3g}%)"

    def __str__(self) -> str:
        shades = _shades(_binned(self.pattern, min(self.bins, _TEXT_BINS)), len(_TEXT_SHADES))
        rows = [" ".join(f" {_TEXT_SHADES}"[shade] for shade in row) for row in shades]
        return "\n".join([self._caption(), *[f"|{row}|" for row in rows]])

    def _parts(self) -> Iterator[Markup]:
        shades = _shades(_binned(self.pattern, self.bins), _SHADES)
        longest = max(*self.pattern.shape, 1)
        height, width = (max(_SIDE * n / longest, _SIDE / 6) for n in self.pattern.shape)
        paths: dict[int, list[str]] = {}
        for y, row in enumerate(shades.tolist()):
            x = 0
            for shade, run in groupby(row):
                length = len([*run])
                if shade:
                    paths.setdefault(shade, []).append(f"M{x} {y}h{length}v1h-{length}z")
                x += length
        rows, columns = (n or 1 for n in shades.shape)
        rules = [f"M{x} 0v{rows}" for x in range(columns)] + [
            f"M0 {y}h{columns}" for y in range(rows)
        ]
        grid = element("path", d="".join(rules), stroke="white", stroke_width=0.06, opacity=0.7)
        cells = element(
            "g",
            *[
                element("path", d="".join(path), fill_opacity=f"{0.3 + 0.7 * shade / _SHADES:.2f}")
                for shade, path in paths.items()
            ],
            *[grid] if longest <= min(_RULED, self.bins) else [],
            fill=COLOURS[0],
            transform=f"translate(1 1) scale({width / columns:.4f} {height / rows:.4f})",
        )
        frame = element(
            "rect", x=0.5, y=0.5, width=width + 1, height=height + 1, fill="none", stroke="#888"
        )
        yield picture(width + 2, height + 2, self._caption(), cells, frame)
        down, across = (math.ceil(n / self.bins) for n in self.pattern.shape)
        cell = f"; a cell covers {down:,} x {across:,}" if max(down, across) > 1 else ""
        yield note(self._caption() + cell)


def spy(matrix: Any, bins: int = 120, row_axes: int | None = None) -> Sparsity:
    """The sparsity of a tensor for all inputs, of a sparse result, or of an array.

    The first `row_axes` axes, by default half of them, make the rows. At most `bins` cells are
    drawn along each side, darker where they hold more entries.
    """
    if bins < 1:
        raise DerivantError(f"bins={bins} leaves nothing to draw.", "Pass a positive number.")
    if scipy.sparse.issparse(matrix):
        # A stored zero is an entry: the pattern holds for all inputs.
        stored = scipy.sparse.csr_array(matrix)
        marks = np.ones(stored.nnz, bool), stored.indices, stored.indptr
        return Sparsity(scipy.sparse.csr_array(marks, stored.shape), bins)
    if callable(matrix):
        raise DerivantError("spy draws a matrix, not a function.", "Pass its result: spy(J(x)).")
    matrix = matrix if isinstance(matrix, Tensor) else np.asarray(matrix)
    cut = matrix.ndim // 2 if row_axes is None else row_axes
    shape = math.prod(matrix.shape[:cut]), math.prod(matrix.shape[cut:])
    if isinstance(matrix, Tensor):
        return Sparsity(pattern(optimize.simplify([layout.reshape(matrix.node, shape)])[0]), bins)
    return Sparsity(scipy.sparse.csr_array(matrix.reshape(shape) != 0), bins)
