"""Objects of NumPy, SciPy and pandas whose methods convert their arguments to plain arrays.

Once such a conversion has failed, the next trace sees subclasses whose methods also take tensors.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from derivant.arrays.pairs import as_array
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api import sparse
from derivant.numpy_api.elementwise import polynomial
from derivant.numpy_api.labelled import product
from derivant.numpy_api.objects import Distribution, multivariate_normal
from derivant.numpy_api.polynomials import ascending_polyval
from derivant.numpy_api.registry import is_known, np, real_function, unsupported
from derivant.numpy_api.selection import over_selection
from derivant.tensor import Tensor, as_tensor

Method = Callable[..., Any]


def _piecewise_polynomial(spline: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Tensor:
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    spline, x, knots = spline.derivative(nu), as_tensor(x).astype(float), as_tensor(spline.x)
    if spline.axis or spline.x[0] > spline.x[-1]:
        raise unsupported("A spline along a later axis, or with descending knots,")
    if extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
    columns = (..., *[None] * (spline.c.ndim - 2))
    y = polynomial([row[piece] for row in as_tensor(spline.c)], (x - knots[piece])[columns])
    return y if extrapolate else np.where(((x >= knots[0]) & (x <= knots[-1]))[columns], y, np.nan)


def _b_spline(spline: Any, x: Any, *arguments: Any, **options: Any) -> Tensor:
    if spline.c.size != len(spline.c):
        raise unsupported("A B-spline with several components")
    ppoly, k = real_function("scipy.interpolate.PPoly"), spline.k
    full = ppoly.from_spline((spline.t, spline.c.ravel(), k))
    inner = ppoly(full.c[:, k : len(full.x) - k - 1], full.x[k : len(full.x) - k])
    inner.extrapolate = spline.extrapolate
    return _piecewise_polynomial(inner, x, *arguments, **options)


def _interpolated(table: Any, x: Any) -> Tensor:
    if table.y.ndim != 1 or table._kind not in ("linear", "spline", "quadratic", "cubic"):
        raise unsupported("interp1d of this kind, or with several components,")
    x, line = as_tensor(x), real_function("scipy.interpolate.make_interp_spline")
    y = _b_spline(line(table.x, table.y, 1) if table._kind == "linear" else table._spline, x)
    if isinstance(table.fill_value, str):  # "extrapolate"
        return y
    below, above = np.ravel(table._fill_value_below)[0], np.ravel(table._fill_value_above)[0]
    return np.where(x < table.x[0], below, np.where(x > table.x[-1], above, y))


def _power_series(series: Any, arg: Any) -> Tensor:
    offset, scale = series.mapparms()
    return ascending_polyval(offset + scale * as_array(arg), series.coef)


def _of_frozen(method: str, frozen: Any, *x: Any, **named: Any) -> Tensor:
    family = IMPLEMENTATIONS.by_name.get(f"scipy.stats.{frozen.dist.name}")
    if not isinstance(family, Distribution) or method not in family.methods:
        raise unsupported(f"scipy.stats.{frozen.dist.name}.{method}")
    return getattr(family, method)(*x, *named.values(), *frozen.args, **frozen.kwds)


def _of_normal(method: str, frozen: Any, x: Any) -> Tensor:
    return getattr(multivariate_normal, method)(x, frozen.mean, frozen.cov, frozen.allow_singular)


def _methods(meaning: Method, names: str) -> dict[str, Method]:
    return {name: partial(meaning, name) for name in names.split()}


_SPARSE: dict[str, Method] = {
    "__new__": sparse.construct,
    "multiply": lambda matrix, other: as_array(matrix).multiply(other),
}
_NUMBER: dict[str, Method] = {"__new__": lambda kind, x: as_array(x).astype(kind)}

# By the package and the name of a class: what its methods do with traced values.
_ON_TENSORS: dict[str, dict[str, Method]] = {
    "numpy complex64": _NUMBER,
    "numpy complex128": _NUMBER,
    "numpy float32": _NUMBER,
    "numpy float64": _NUMBER,
    "numpy Polynomial": {"__call__": _power_series},
    "pandas DataFrame": {"dot": product},
    "pandas Series": {"dot": product},
    "scipy sparray": _SPARSE,
    "scipy spmatrix": _SPARSE,
    "scipy PPoly": {"__call__": _piecewise_polynomial},
    "scipy BSpline": {"__call__": _b_spline},
    "scipy interp1d": {"__call__": _interpolated},
    "scipy rv_frozen": _methods(_of_frozen, "pdf logpdf pmf logpmf cdf logcdf sf logsf"),
    "scipy multivariate_normal_frozen": _methods(_of_normal, "pdf logpdf"),
}


def _either(kind: type, name: str, on_tensors: Method) -> Method:
    def method(first: Any, *arguments: Any, **options: Any) -> Any:
        is_blank = name == "__new__" and sparse.is_to_be_filled(kind, *arguments[:1])
        if is_blank or not is_known((arguments, options)):
            bound = partial(on_tensors, kind if name == "__new__" else first)
            if name == "__call__":
                return over_selection(bound, 0, arguments, options)
            return bound(*arguments, **options)
        if name == "__new__" and issubclass(kind, np.generic):
            return kind(*arguments)
        if name == "__new__":
            return object.__new__(first)
        return getattr(kind, name)(first, *arguments, **options)

    return method


@cache
def extended_class(kind: type) -> type | None:
    """The subclass whose methods take tensors, if the class has such methods."""
    names = [f"{base.__module__.partition('.')[0]} {base.__name__}" for base in kind.__mro__]
    methods = next(filter(None, map(_ON_TENSORS.get, names)), None)
    if methods is None or "_extends" in vars(kind):
        return None
    members: dict[str, Any] = {"__module__": kind.__module__, "__slots__": (), "_extends": kind}
    members |= {x: _either(kind, x, methods[x]) for x in methods if hasattr(kind, x)}
    for maker in ("_constructor", "_constructor_sliced"):  # how pandas makes derived objects
        if hasattr(kind, maker):
            members[maker] = property(partial(_extended_maker, maker))
    return type(kind)(kind.__name__, (kind,), members)


def _extended_maker(maker: str, table: Any) -> type | None:
    return extended_class(getattr(super(type(table), table), maker))


def extended(value: Any) -> Any:
    """A shallow copy whose methods take tensors, or the value itself."""
    own: Any = type(value)
    kind = None if isinstance(value, np.generic) else extended_class(own)
    if kind is None:
        return value
    twin = copy.copy(value)
    object.__setattr__(twin, "__class__", kind)
    return twin
