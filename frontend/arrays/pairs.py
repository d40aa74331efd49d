"""Complex arrays, as pairs of real tensors. The graph under them has real numbers only."""

import copy
import sys
from typing import Any

import numpy as np

from derivant.arrays import constants
from derivant.arrays.records import Refusal
from derivant.tensor import Tensor, as_tensor, holds_tensor

_NUMBERS = (float, int, complex, np.number, np.bool_)


def dropping_imaginary() -> Refusal:
    return Refusal(
        "A complex value is used where a real one is needed, which would drop its imaginary part.",
        "Take .real or abs() first, or make the array that receives it with dtype=complex.",
    )


class Complex(Tensor):
    """`parts` are two tensors of one shape and dtype. Views and writes go through both."""

    __slots__ = ("parts",)

    def __init__(self, real: Tensor, imaginary: Tensor) -> None:
        self.parts = real, imaginary
        self.dtype = np.result_type(real.dtype, np.complex64)

    def __getattr__(self, name: str) -> Any:
        # Its shape and its marks, such as `sparse` and `weak`, are those of the parts.
        if name in Tensor.__slots__:
            return getattr(self.parts[0], name)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise Refusal(f"The attribute `{name}` of a complex array cannot be traced.")
        raise AttributeError(f"a complex array has no attribute {name!r}")

    @property
    def node(self) -> Any:
        raise dropping_imaginary()

    place = node

    def each(self, function: Any) -> Any:
        """A function that is linear over the reals, on both parts."""
        return paired(*map(function, self.parts))

    def _set_part(self, k: int, value: Any) -> None:
        self.parts[k][...] = value

    real = property(lambda z: z.parts[0], lambda z, value: z._set_part(0, value))  # type: ignore[assignment]
    imag = property(lambda z: z.parts[1], lambda z, value: z._set_part(1, value))  # type: ignore[assignment]

    def __getitem__(self, key: Any) -> Any:
        return self.each(lambda part: part[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        # Copies, since the value and the key may be views of the part that is written first.
        values = [x.copy() if isinstance(x, Tensor) else x for x in parts_of(value)]
        for part, given in zip(self.parts, values):
            part[key] = given

    def window(self, *region: Any, **options: Any) -> Tensor:
        return self.each(lambda part: part.window(*region, **options))

    def toarray(self) -> Tensor:
        return self.each(Tensor.toarray)

    def tocsr(self) -> Tensor:
        return self.each(Tensor.tocsr)

    tocsc = tocoo = tolil = tocsr

    def sparse_like(self, *sources: Tensor) -> Tensor:
        return self.each(lambda part: part.sparse_like(*sources))

    def value(self, *need: str) -> np.ndarray:
        return np.asarray(joined(*[part.value(*need) for part in self.parts]))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __float__(self) -> float:
        raise dropping_imaginary()

    __int__ = __float__  # type: ignore[assignment]

    def __complex__(self) -> complex:
        return complex(*map(float, self.parts))

    def item(self, *position: Any) -> Any:
        return self.each(lambda part: part.item(*position))

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.shape else self.item()

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or dtype is np.ndarray:
            return self[...]
        raise Refusal("A complex array cannot be viewed as another dtype.", "Use .real and .imag.")

    def __hash__(self) -> int:
        return id(self)

    def __copy__(self) -> Tensor:
        return self.each(copy.copy)

    def __reduce__(self) -> tuple:
        return Complex, self.parts

    def __str__(self) -> str:
        return "({}) + 1j * ({})".format(*self.parts)

    __repr__ = __str__

    def __format__(self, specification: str) -> str:
        return str(self)

    def _repr_latex_(self) -> str:
        return r"{} $+\,i\,(${}$)$".format(*[part._repr_latex_() for part in self.parts])


def holds_complex(value: Any) -> bool:
    """Whether it is a complex number or array, or nested lists and tuples with one in them."""
    if isinstance(value, list | tuple):
        kinds = {*map(type, value)}
        return not kinds <= {float, int, Tensor} and any(map(holds_complex, value))
    if isinstance(value, complex):
        return True
    return isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.kind == "c"


def _is_scalar_or_list(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_scalar_or_list, value))
    return isinstance(value, _NUMBERS) or (isinstance(value, Tensor) and not value.shape)


def is_complex_array(value: Any) -> bool:
    """Whether it counts as one complex array or number. A list of numbers does."""
    if isinstance(value, list):
        return holds_complex(value) and _is_scalar_or_list(value)
    return not isinstance(value, tuple | dict | type) and holds_complex(value)


def parts_of(value: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of any number, array or nested list, traced or not."""
    if isinstance(value, list | tuple) and holds_tensor(value):
        real, imaginary = zip(*map(parts_of, value))
        return as_tensor(real), as_tensor(imaginary)
    constants.refuse_masked_and_matrix(value)
    if not (hasattr(value, "real") and hasattr(value, "imag")):
        value = np.asarray(value)
    return value.real, value.imag


def as_array(value: Any) -> Tensor:
    """`as_tensor`, for complex values too."""
    if isinstance(value, Tensor) or not holds_complex(value):
        return as_tensor(value)
    return paired(*map(as_tensor, parts_of(value)))


def paired(real: Any, imaginary: Any) -> Any:
    """The complex value with these parts, which are alike: tensors, selections or numbers."""
    if isinstance(real, Tensor) or isinstance(imaginary, Tensor):
        return Complex(as_tensor(real), as_tensor(imaginary))
    if hasattr(real, "holding"):
        return real.holding(Complex(real.values, imaginary.values))
    return complex(real, imaginary) if type(real) is float else joined(real, imaginary)


def joined(real: Any, imaginary: Any) -> Any:
    """The NumPy array or sparse matrix with these parts. Infinities stay in their own part."""
    if constants.is_scipy_sparse(real):
        return _joined_sparse(real, imaginary)
    result = np.empty(np.shape(real), np.result_type(real, imaginary, np.complex64))
    result.real, result.imag = real, imaginary
    return result[()] if not result.ndim else result


def _joined_sparse(real: Any, imaginary: Any) -> Any:
    """It stores what either part does, zeros too, so that its pattern is the same on each call."""
    if np.array_equal(real.indptr, imaginary.indptr) and np.array_equal(
        real.indices, imaginary.indices
    ):
        real.data = joined(real.data, imaginary.data)
        return real
    a, b = real.tocoo(), imaginary.tocoo()
    values = np.concatenate(
        [joined(a.data, a.dtype.type(0)), joined(np.zeros_like(b.data), b.data)]
    )
    places = tuple(map(np.concatenate, zip(a.coords, b.coords)))
    return sys.modules["scipy.sparse"].csr_array((values, places), a.shape)


def assembled(real: Any, imaginary: Any) -> Any:
    """Join what was computed for the two parts of a complex value, such as their derivatives."""
    if not all(isinstance(x, (Tensor, np.ndarray, *_NUMBERS)) for x in (real, imaginary)):
        if constants.is_scipy_sparse(real):
            return joined(real, imaginary)
        # The derivatives of the two parts by several arguments.
        if isinstance(real, dict):
            return type(real)({key: assembled(x, imaginary[key]) for key, x in real.items()})
        if isinstance(real, tuple | list):
            return getattr(real, "_make", type(real))(map(assembled, real, imaginary))
    elif not holds_complex(real):
        return paired(real, imaginary)
    raise Refusal(
        "The derivative of a complex value by a complex argument is not one complex array.",
        "Pass the real and imaginary parts as real arguments, or take a product with dv.jvp.",
    )
