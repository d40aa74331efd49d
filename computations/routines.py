"""Library routines that run on the host: running sums and sorting."""

from collections.abc import Sequence

import numpy as np

from derivant.computations import build, layout
from derivant.computations.nodes import Call, Node, Routine
from derivant.expressions import functions as fn
from derivant.expressions.formula import BOOL, INDEX
from derivant.expressions.index import Shape, identity, lookup, ravel


def call(routine: Routine, operands: tuple[Node, ...], shape: Shape, dtype: np.dtype) -> Node:
    return build.zeros(shape, dtype) if 0 in shape else Call(operands, routine, shape, dtype)


def _cumsum(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.cumsum(x, axis=-2, dtype=x.dtype, out=out)


def _cumsum_from_end(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    out = np.empty(x.shape, x.dtype) if out is None else out
    _cumsum(x[..., ::-1, :], out[..., ::-1, :])
    return out


def cumulative_sum(x: Node) -> Node:
    """The running sum down each column."""
    return x if x.number == 0 else call(CUMSUM, (x,), x.shape, x.dtype)


def _cumulative_sum_from_end(x: Node) -> Node:
    return call(CUMSUM_FROM_END, (x,), x.shape, x.dtype)


CUMSUM = Routine(
    "cumsum", _cumsum, None, _cumulative_sum_from_end, writes_in_place=True, direction=1
)
CUMSUM_FROM_END = Routine(
    "cumsum_from_end", _cumsum_from_end, None, cumulative_sum, writes_in_place=True, direction=-1
)


def _argsort(x: np.ndarray) -> np.ndarray:
    # The unstable sort is several times faster, and gives the same order when nothing ties.
    order = np.argsort(x, axis=-1)
    ordered = np.take_along_axis(x, order, -1)
    is_strict = (ordered[..., :-1] < ordered[..., 1:]).all()
    return order if is_strict else np.argsort(x, axis=-1, kind="stable")


def is_last(positions: np.ndarray) -> np.ndarray:
    """Whether each entry is the last of its value along the last axis."""
    order = np.argsort(positions, axis=-1, kind="stable")
    ordered, ends = np.take_along_axis(positions, order, -1), np.ones(positions.shape, bool)
    ends[..., :-1] = ordered[..., :-1] != ordered[..., 1:]
    result = np.empty_like(ends)
    np.put_along_axis(result, order, ends, -1)
    return result


def _search(haystack: np.ndarray, needles: np.ndarray, side: str = "left") -> np.ndarray:
    result = np.empty(needles.shape, INDEX)
    for row in np.ndindex(haystack.shape[:-1]):
        result[row] = np.searchsorted(haystack[row], needles[row], side)  # type: ignore[call-overload]
    return result


def _search_right(haystack: np.ndarray, needles: np.ndarray) -> np.ndarray:
    return _search(haystack, needles, "right")


_ARGSORT = Routine("argsort", _argsort)
_IS_LAST = Routine("is_last", is_last)
_SEARCH = {
    "left": Routine("searchsorted", _search),
    "right": Routine("searchsorted_right", _search_right),
}


def argsort(x: Node) -> Node:
    """The stable order along the last axis."""
    return call(_ARGSORT, (x,), x.shape, INDEX)


def _argpartition(x: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.argpartition(x, places[(0,) * (x.ndim - 1)])


_ARGPARTITION = Routine("argpartition", _argpartition)


def argpartition(x: Node, places: np.ndarray) -> Node:
    """An order along the last axis that agrees with the sorted one at `places`."""
    each = layout.broadcast_to(build.constant(places), (*x.shape[:-1], len(places)))
    return call(_ARGPARTITION, (x, each), x.shape, INDEX)


def last_occurrences(positions: Node) -> Node:
    return call(_IS_LAST, (positions,), positions.shape, BOOL)


def searchsorted(haystack: Node, needles: Node, side: str) -> Node:
    return call(_SEARCH[side], (haystack, needles), needles.shape, INDEX)


def _sorted_tangent(_: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
    shape = inputs[0].shape
    order = build.apply(fn.wrap_index, argsort(inputs[0]), build.literal(shape[-1], INDEX))
    place = lookup(order, ravel(identity(shape), shape), shape[-1])
    return build.gather(tangents[0], (*identity(shape)[:-1], place), shape)


def _argmax(x: np.ndarray) -> np.ndarray:
    return np.argmax(x, -1)


def _argmin(x: np.ndarray) -> np.ndarray:
    return np.argmin(x, -1)


_SORT = Routine("sort", np.sort, _sorted_tangent)
ARGMAX, ARGMIN = Routine("argmax", _argmax), Routine("argmin", _argmin)


def sort(x: Node) -> Node:
    """Along the last axis."""
    return call(_SORT, (x,), x.shape, x.dtype) if x.shape[-1] > 1 else x


# These only add and compare, and so also take arrays of objects.
ON_ANY_NUMBERS = {CUMSUM, CUMSUM_FROM_END, ARGMAX, ARGMIN, _SORT, _ARGSORT, _ARGPARTITION, _IS_LAST}
ON_ANY_NUMBERS |= {*_SEARCH.values()}
