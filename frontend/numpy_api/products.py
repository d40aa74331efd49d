"""Products of arrays, each a labelled product of factors summed over some labels."""

import string
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

from derivant.arrays import constants
from derivant.arrays.regions import Region
from derivant.computations import build, layout
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import identity
from derivant.numpy_api.registry import Operand, Tensors, implements, np
from derivant.numpy_api.shapes import axes_in
from derivant.tensor import Tensor, as_tensor

Labels = Sequence[Hashable]


def _mismatch(*tensors: Any) -> DerivantError:
    return DerivantError(
        f"The shapes {' and '.join(str(t.shape) for t in tensors)} do not fit in this product.",
        "The axes that are summed over must have one length; a transpose may be missing.",
    )


def contract(
    factors: Sequence[tuple[Tensor, Labels]], output: Labels, stretch: bool = False
) -> Tensor:
    """Length 1 broadcasts along the output's labels, and with `stretch` along any."""
    extents: dict[Hashable, set[int]] = {}
    for tensor, labels in factors:
        for label, n in zip(labels, tensor.shape, strict=True):
            if n != 1 or not (stretch or label in output):
                extents.setdefault(label, set()).add(n)
    if any(len(lengths) > 1 for lengths in extents.values()):
        raise _mismatch(*[tensor for tensor, _ in factors])
    dtype = np.result_type(*[tensor.dtype for tensor, _ in factors])
    nodes = [(build.cast(tensor.node, dtype), labels) for tensor, labels in factors]
    return Tensor(layout.einsum(nodes, output)).sparse_like(*[tensor for tensor, _ in factors])


def _batch(ndim: int) -> list[Hashable]:
    """Labels for leading axes, which line up from the right."""
    return list(range(-ndim, 0))


def _sparse_times(matrix: Any, x: Tensor) -> Tensor:
    """A SciPy matrix times a dense vector or matrix, entry by entry."""
    if x.shape[0] != matrix.shape[1]:
        raise _mismatch(matrix, x)
    dtype = np.result_type(constants.graph_dtype(matrix.dtype), x.dtype)
    shape, node = (int(matrix.shape[0]), *x.shape[1:]), build.cast(x.node, dtype)
    parts = [build.zeros(shape, dtype)]
    for ((row, column), (count,)), values in constants.sparse_entries(matrix):
        domain, rest = (count, *x.shape[1:]), identity(x.shape[1:], 1)
        weights = build.spread(build.cast(values, dtype), [0], domain)
        products = build.apply(fn.multiply, weights, Region((column, *rest), domain).gather(node))
        parts.append(build.scatter(products, (row, *rest), shape))
    return Tensor(build.add_all(parts))


def _is_dense_operand(x: Any) -> bool:
    return isinstance(x, Tensor) and not x.sparse and x.ndim in (1, 2)


@implements("matmul", "linalg.matmul")
def matmul(x1: Operand, x2: Operand) -> Tensor:
    if constants.is_scipy_sparse(x1) and x1.ndim == 2 and _is_dense_operand(x2):
        return _sparse_times(x1, x2)
    if constants.is_scipy_sparse(x2) and x2.ndim == 2 and _is_dense_operand(x1):
        return _sparse_times(x2.T, x1.T).T
    a, b = as_tensor(x1), as_tensor(x2)
    if not a.ndim or not b.ndim:
        raise DerivantError("`@` takes vectors and matrices, not scalars.", "Use `*`.")
    rows, columns = ["row"][: a.ndim - 1], ["column"][: b.ndim - 1]
    return contract(
        [(a, [*_batch(a.ndim - 2), *rows, "k"]), (b, [*_batch(b.ndim - 2), "k", *columns])],
        [*_batch(max(a.ndim, b.ndim) - 2), *rows, *columns],
    )


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    pairs = dict(zip(axes_in(right, b.ndim), axes_in(left, a.ndim), strict=True))
    labels = [pairs.get(k, a.ndim + k) for k in range(b.ndim)]
    output = [k for k in [*range(a.ndim), *labels] if k not in pairs.values()]
    return contract([(a, range(a.ndim)), (b, labels)], output)


@implements("dot")
def dot(a: Operand, b: Operand, out: Operand = None) -> Tensor:
    if constants.is_scipy_sparse(a) or constants.is_scipy_sparse(b):
        return matmul(a, b)
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@implements("inner")
def inner(a: Tensor, b: Tensor) -> Tensor:
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@implements("vdot")
def vdot(a: Tensor, b: Tensor) -> Tensor:
    return tensordot(a, b, a.ndim) if a.shape == b.shape else inner(a.ravel(), b.ravel())


@implements("outer", "linalg.outer")
def outer(a: Tensor, b: Tensor, out: Operand = None) -> Tensor:
    return tensordot(a.ravel(), b.ravel(), 0)


@implements("vecdot", "linalg.vecdot")
def vecdot(x1: Tensor, x2: Tensor, *, axis: int = -1) -> Tensor:
    factors = [(np.moveaxis(x, axis, -1), [*_batch(x.ndim - 1), "k"]) for x in (x1, x2)]
    return contract(factors, _batch(max(x1.ndim, x2.ndim) - 1))


@implements("matvec")
def matvec(x1: Tensor, x2: Tensor) -> Tensor:
    return vecdot(x1, x2[..., None, :])


@implements("vecmat")
def vecmat(x1: Tensor, x2: Tensor) -> Tensor:
    return matvec(x2.mT, x1)


@implements("linalg.multi_dot")
def multi_dot(arrays: Tensors, *, out: Operand = None) -> Tensor:
    return reduce(matmul, arrays)


@implements("kron")
def kron(a: Tensor, b: Tensor) -> Tensor:
    ndim = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (ndim - x.ndim)] for x in (a, b))
    product = contract([(a, range(0, 2 * ndim, 2)), (b, range(1, 2 * ndim, 2))], range(2 * ndim))
    return product.reshape([m * n for m, n in zip(a.shape, b.shape)])


@implements("linalg.cross")
def linalg_cross(x1: Tensor, x2: Tensor, *, axis: int = -1) -> Tensor:
    return cross(x1, x2, axis=axis)


@implements("cross")
def cross(
    a: Tensor, b: Tensor, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = list(np.moveaxis(a, axisa, 0)), list(np.moveaxis(b, axisb, 0))
    if not len(u) == len(v) == 3:
        raise ValueError(f"the vectors have {len(u)} and {len(v)} components, not 3")
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in [(1, 2), (2, 0), (0, 1)]], axisc)


def _subscripts(text: str) -> list[Any]:
    before, dots, after = text.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise ValueError(f"the subscripts {text!r} are not letters with at most one '...'")
    return [*before, *([...] if dots else []), *after]


def _spelled(labels: Sequence[Any], hidden: int) -> list[Hashable]:
    """The labels, with `hidden` of them for an ellipsis."""
    return [k for label in labels for k in (_batch(hidden) if label is ... else [label])]


@implements("einsum")
def einsum(
    *operands: Operand,
    out: Operand = None,
    dtype: Any = None,
    order: str = "K",
) -> Tensor:
    if order != "K":
        return np.copy(einsum(*operands, dtype=dtype), order)
    if isinstance(operands[0], str):
        inputs, arrow, result = operands[0].replace(" ", "").partition("->")
        arrays, given = operands[1:], list(map(_subscripts, inputs.split(",")))
        output = _subscripts(result) if arrow else None
    else:
        arrays, given = operands[:-1:2], list(operands[1::2])
        output = operands[-1] if len(operands) % 2 else None
    tensors = [as_tensor(x) if dtype is None else as_tensor(x).astype(dtype) for x in arrays]
    hidden = [t.ndim - len(labels) + (... in labels) for t, labels in zip(tensors, given)]
    if len(given) != len(tensors) or any(
        n < 0 or (n and ... not in labels) for n, labels in zip(hidden, given)
    ):
        raise ValueError(f"the subscripts do not match the shapes {[t.shape for t in tensors]}")
    counts = Counter(label for labels in given for label in labels if label is not ...)
    if output is None:
        output = [..., *sorted(label for label in counts if counts[label] == 1)]
    if len(set(output)) < len(output) or not set(output) <= {..., *counts}:
        raise ValueError("each subscript of the output must come from an input, and only once")
    if max(hidden) and ... not in output:
        raise ValueError("the output needs '...' for the axes that the inputs leave unnamed")
    factors = [(t, _spelled(labels, n)) for t, labels, n in zip(tensors, given, hidden)]
    for tensor, labels in factors:
        if len(set(zip(labels, tensor.shape))) > len(set(labels)):
            raise _mismatch(tensor)
    output = _spelled(output, max(hidden))
    if len(factors) == 1 and set(output) == set(factors[0][1]):  # Nothing is summed: a view.
        ((tensor, labels),) = factors
        shape = tuple(tensor.shape[labels.index(label)] for label in output)
        places = tuple(identity(shape)[output.index(label)] for label in labels)
        return tensor.window(Region(places, shape)).sparse_like(tensor)
    return contract(factors, output, stretch=True)
