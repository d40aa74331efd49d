"""Reductions of SciPy's older sparse classes, which give an `np.matrix`."""

from typing import Any

from derivant.arrays.records import Refusal
from derivant.arrays.table import IMPLEMENTATIONS, Function
from derivant.numpy_api.registry import RULES, Rules, np, replaced
from derivant.numpy_api.ufuncs import call_ufunc
from derivant.tensor import Tensor

_REDUCTIONS = {f"numpy.{name}" for name in ("sum", "mean", "max", "min", "argmax", "argmin")}
_AS_ARRAY = {f"numpy.{name}" for name in ("array", "asarray", "ravel", "shape", "ndim", "size")}


def _refusal() -> Refusal:
    return Refusal(
        "This is an np.matrix, as SciPy's older sparse classes give, with rules of its own.",
        "Convert it with np.asarray, or use a sparse array (scipy.sparse.csr_array).",
    )


class Matrix(Tensor):
    """A dense result that stays 2-D. It can be converted, returned, or used elementwise."""

    __slots__ = ()

    A = property(lambda self: Tensor(self.node))
    A1 = property(lambda self: self.A.ravel())
    T = property(lambda self: Matrix(self.A.T.node))  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        if (entry := self.A[key]).shape:
            raise _refusal()
        return entry

    def __mul__(self, other: Any) -> Any:
        return (np.matmul if np.ndim(other) else np.multiply)(self, other)

    def __rmul__(self, other: Any) -> Any:
        return (np.matmul if np.ndim(other) else np.multiply)(other, self)

    def ravel(self) -> Matrix:  # type: ignore[override]
        return Matrix(self.A.reshape(1, -1).node)

    flatten = ravel  # type: ignore[assignment]

    def __pow__(self, other: Any) -> Any:
        raise _refusal()

    __imul__ = __ipow__ = __pow__


def _plain(value: Any) -> Any:
    return replaced(value, Matrix, lambda matrix: matrix.A)


def _function(name: str, plain: Function, arguments: tuple, options: dict) -> Any:
    if name in _REDUCTIONS and options.get("axis") is not None:
        return Matrix(plain(_plain(arguments[0]), **options | {"keepdims": True}).node)
    if name in _AS_ARRAY or name in _REDUCTIONS:
        return IMPLEMENTATIONS.by_name[name](*_plain(arguments), **options)
    if name == "numpy.matmul":
        return _ufunc(np.matmul, "__call__", arguments, options)
    raise _refusal()


def _ufunc(ufunc: np.ufunc, method: str, operands: tuple, options: dict) -> Any:
    if method != "__call__" or options or ufunc.nout > 1:
        raise _refusal()
    return Matrix(np.atleast_2d(call_ufunc(ufunc, method, _plain(operands), {})).node)


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Matrix) or (
        type(value) in (list, tuple) and Matrix in map(type, value)
    )


RULES.append(Rules(_is_matrix, _function, _ufunc))
