"""NumPy's functions on complex arrays. Most follow from the real ones, by their linearity."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from derivant.arrays.pairs import (
    Complex,
    as_array,
    dropping_imaginary,
    holds_complex,
    paired,
    parts_of,
)
from derivant.arrays.table import Function
from derivant.numpy_api.complex_functions import complex_ufunc, real_dtype
from derivant.numpy_api.registry import RULES, Rules, np, store, unsupported
from derivant.tensor import Tensor

# (what the function does on real tensors, arguments, options) -> result
Meaning = Callable[[Function, tuple, dict], Any]
MEANINGS: dict[str, Meaning] = {}

# Options that hold values, as the arrays do.
_VALUES = {"initial", "prepend", "append", "to_begin", "to_end", "constant_values", "end_values"}
_VALUES |= {"left", "right", "default", "cval"}


def _is_complex_dtype(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, complex | np.complexfloating)
    if isinstance(value, str):
        return value in ("complex", "complex64", "complex128", "cdouble", "c8", "c16", "D")
    return isinstance(value, np.dtype) and value.kind == "c"


def _enter(meaning: Meaning, names: str) -> None:
    for name in names.split():
        MEANINGS[name if name.startswith("scipy.") else f"numpy.{name}"] = meaning


def _split(value: Any) -> tuple[Any, Any]:
    """The two parts of an array, or of each in a list of arrays."""
    if isinstance(value, list | tuple) and value:
        real, imaginary = zip(*map(_split, value))
        return type(value)(real), type(value)(imaginary)
    return (None, None) if value is None else parts_of(value)


def _paired(real: Any, imaginary: Any) -> Any:
    if isinstance(real, list | tuple):
        return type(real)(map(_paired, real, imaginary))
    return None if real is None else paired(real, imaginary)


def _narrowed(dtype: Any, values: Any) -> Any:
    """The dtype of each part."""
    if dtype is not None and not _is_complex_dtype(dtype) and holds_complex(values):
        raise dropping_imaginary()
    return dtype and real_dtype(dtype)


def _linear(places: slice, plain: Function, arguments: tuple, options: dict) -> Any:
    """A function that is linear in the arguments at `places` together, with real weights."""
    if "dtype" in options:
        options = options | {"dtype": _narrowed(options["dtype"], arguments[places])}
    if options.get("mode") in ("maximum", "minimum", "median"):
        raise unsupported(f"np.pad of complex values in mode {options['mode']!r}")
    named = {key: _split(value) for key, value in options.items() if key in _VALUES}
    results = []
    for k, values in enumerate(_split(arguments[places])):
        given = list(arguments)
        given[places] = values
        results.append(plain(*given, **options | {key: x[k] for key, x in named.items()}))
    return _paired(*results)


def _multilinear(plain: Function, arguments: tuple, options: dict) -> Any:
    """A function that is linear in each of its arrays."""
    k = next((k for k, x in enumerate(arguments) if holds_complex(x)), None)
    if k is None:
        return plain(*arguments, **options)
    real, imaginary = (
        _multilinear(plain, (*arguments[:k], x, *arguments[k + 1 :]), options)
        for x in parts_of(arguments[k])
    )
    if isinstance(real, Complex):
        return paired(real.real - imaginary.imag, real.imag + imaginary.real)
    return paired(real, imaginary)


def _conjugating(k: int, plain: Function, arguments: tuple, options: dict) -> Any:
    conjugated = np.conjugate(as_array(arguments[k]))
    return _multilinear(plain, (*arguments[:k], conjugated, *arguments[k + 1 :]), options)


def _as_written(plain: Function, arguments: tuple, options: dict) -> Any:
    return plain(*arguments, **options)


def _created(plain: Function, arguments: tuple, options: dict) -> Any:
    """An array of real numbers in a complex dtype, which may be that of a model."""
    model = as_array(arguments[0]) if holds_complex(arguments[0]) else None
    dtype = np.dtype(
        model.dtype if model is not None and "dtype" not in options else options["dtype"]
    )
    arguments = arguments if model is None else (model.real, *arguments[1:])
    real = plain(
        *arguments, **options | {"dtype": real_dtype(dtype) if dtype.kind == "c" else dtype}
    )
    return paired(real, np.zeros_like(real)) if dtype.kind == "c" else real


def _filled(plain: Function, arguments: tuple, options: dict, is_like: bool = False) -> Any:
    source = as_array(arguments[0 if is_like else 1])
    result = _created(plain, (arguments[0], 0), {"dtype": source.dtype} | options)
    result[...] = as_array(arguments[1])
    return result


def _converted(plain: Function, arguments: tuple, options: dict) -> Any:
    x = as_array(arguments[0])
    dtype = arguments[1] if len(arguments) > 1 else options.get("dtype")
    if dtype is not None and np.dtype(dtype).kind == "b":
        return x != 0
    precision = _narrowed(x.dtype if dtype is None else dtype, x)
    options = {key: value for key, value in options.items() if key != "dtype"}
    # Copy a real array, so that writes to the complex result do not reach it.
    parts = (
        x.parts if isinstance(x, Complex) else (np.copy(x, "K"), np.zeros_like(x).sparse_like(x))
    )
    return paired(*[plain(part, precision, **options) for part in parts])


def _variance(plain: Function, arguments: tuple, options: dict) -> Any:
    real, imaginary = parts_of(arguments[0])
    return plain(real, **options) + plain(imaginary, **options)


def _without_nan(name: str, plain: Function, arguments: tuple, options: dict) -> Any:
    z = as_array(arguments[0])
    return getattr(np, name)(z, **options | {"where": ~np.isnan(z) & options.get("where", True)})


def _each(plain: Function, arguments: tuple, options: dict) -> Any:
    return as_array(arguments[0]).each(lambda part: plain(part, **options))  # type: ignore[attr-defined]


def _separately(plain: Function, arguments: Sequence, options: dict) -> Any:
    results = [
        _linear(slice(1), plain, (x,), options) if holds_complex(x) else plain(x) for x in arguments
    ]
    return results[0] if len(results) == 1 else tuple(results)


_enter(
    partial(_linear, slice(1)),
    """concatenate stack hstack vstack dstack column_stack block delete array_split split hsplit
    vsplit dsplit unstack copy reshape ravel transpose moveaxis rollaxis swapaxes matrix_transpose
    expand_dims squeeze broadcast_to flip flipud fliplr rot90 diagonal roll tile repeat resize diag
    diagflat tril triu pad take take_along_axis sum mean cumsum cumulative_sum trace diff ediff1d
    gradient lib.stride_tricks.sliding_window_view linalg.matrix_transpose linalg.diagonal
    linalg.trace scipy.ndimage.laplace""",
)
_enter(partial(_linear, slice(2)), "append")
_enter(partial(_linear, slice(1, 3)), "where")
_enter(partial(_linear, slice(1, 2)), "select choose compress extract")
_enter(partial(_linear, slice(2, 3)), "interp")
_enter(partial(_linear, slice(0, 3, 2)), "insert")
_enter(partial(_linear, slice(None)), "scipy.linalg.block_diag")
_enter(
    _multilinear,
    """matmul dot inner outer tensordot kron einsum convolve matvec linalg.matmul linalg.outer
    linalg.tensordot scipy.signal.convolve scipy.signal.convolve2d scipy.ndimage.convolve""",
)
_enter(partial(_conjugating, 0), "vdot vecdot vecmat linalg.vecdot")
_enter(partial(_conjugating, 1), "correlate scipy.signal.correlate")
_enter(
    _as_written,
    """shape ndim size isscalar angle isreal iscomplex iscomplexobj isrealobj result_type
    prod cumprod cumulative_prod any all count_nonzero nonzero flatnonzero isclose allclose
    array_equal average cov cross polyval polyder vander sinc meshgrid broadcast_arrays put require
    put_along_axis putmask copyto fill_diagonal apply_along_axis fromiter linspace trapezoid
    polynomial.polynomial.polyval polynomial.chebyshev.chebval polynomial.legendre.legval
    linalg.cross linalg.multi_dot linalg.matrix_power scipy.integrate.trapezoid
    scipy.integrate.cumulative_trapezoid lib.scimath.sqrt lib.scimath.log lib.scimath.log2
    lib.scimath.log10 lib.scimath.arcsin lib.scimath.arccos lib.scimath.arctanh lib.scimath.power
    lib.scimath.logn common_type""",
)
_enter(_created, "zeros empty ones eye identity tri arange zeros_like empty_like ones_like")
_enter(lambda _, arguments, options: as_array(arguments[0]).real, "real")
_enter(lambda _, arguments, options: as_array(arguments[0]).imag, "imag")
_enter(_filled, "full")
_enter(partial(_filled, is_like=True), "full_like")
_enter(_converted, "astype array asarray asanyarray ascontiguousarray asfortranarray")
_enter(_variance, "var")
_enter(lambda _, arguments, options: np.sqrt(np.var(as_array(arguments[0]), **options)), "std")
_enter(_each, "round around nan_to_num")
_enter(_separately, "atleast_1d atleast_2d atleast_3d")
for _name in ("sum", "prod", "mean"):
    _enter(partial(_without_nan, _name), f"nan{_name}")


def takes_complex(*names: str) -> None:
    """Mark implementations that are written for complex arrays too."""
    _enter(_as_written, " ".join(names))


def _function(name: str, plain: Function, arguments: tuple, options: dict) -> Any:
    options = dict(options)
    out = options.pop("out", None)
    if not any(map(_holds, (*arguments, *options.values()))):
        result = plain(*arguments, **options)
    elif name in MEANINGS:
        result = MEANINGS[name](plain, arguments, options)
    else:
        raise unsupported(f"{name} of complex values")
    return result if out is None else store(result, out)


def _holds(value: Any) -> bool:
    return holds_complex(value) or _is_complex_dtype(value)


RULES.append(Rules(_holds, _function, complex_ufunc))


def embedded(a: Tensor) -> Tensor:
    """The real matrix of twice the size that multiplies as the complex one does."""
    rows = [a.real, -a.imag], [a.imag, a.real]
    return np.concatenate([np.concatenate(row, -1) for row in rows], -2)


def one_above_other(z: Tensor) -> Tensor:
    """The columns that an embedded matrix acts on."""
    return np.concatenate([z.real, z.imag], -2)


def from_halves(x: Tensor) -> Tensor:
    """The inverse of `one_above_other`."""
    return paired(*np.split(x, 2, -2))


def from_embedded(a: Tensor) -> Tensor:
    return from_halves(a[..., : a.shape[-1] // 2])
