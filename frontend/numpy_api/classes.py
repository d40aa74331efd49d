"""Objects of NumPy, SciPy and pandas whose methods convert their arguments to plain arrays.

Once such a conversion has failed, the next trace sees subclasses whose methods also take tensors.
"""

import copy
import inspect
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from derivant.arrays.pairs import as_array
from derivant.numpy_api import sparse, splines
from derivant.numpy_api.distributions import family_of, multivariate_normal
from derivant.numpy_api.pandas_objects import product
from derivant.numpy_api.polynomials import ascending_polyval
from derivant.numpy_api.registry import is_known, run_in_numpy, unsupported
from derivant.numpy_api.rotations import Rotation
from derivant.numpy_api.selection import over_selection
from derivant.tensor import Tensor

Method = Callable[..., Any]


def _power_series(series: Any, arg: Any) -> Tensor:
    offset, scale = series.mapparms()
    return ascending_polyval(offset + scale * as_array(arg), series.coef)


def _of_frozen(method: str, frozen: Any, *x: Any, **named: Any) -> Tensor:
    family = family_of(frozen.dist)
    if family is None or method not in family.methods:
        raise unsupported(f"scipy.stats.{frozen.dist.name}.{method}")
    return getattr(family, method)(*x, *named.values(), *frozen.args, **frozen.kwds)


def _of_normal(method: str, frozen: Any, x: Any) -> Tensor:
    return getattr(multivariate_normal, method)(x, frozen.mean, frozen.cov, frozen.allow_singular)


def _operator(kind: type, *arguments: Any, **options: Any) -> Any:
    """Without a dtype, SciPy would call `matvec` and make a plain array of the result."""
    is_typed = len(arguments) > 4 or options.get("dtype") is not None
    return kind(*arguments, **options | ({} if is_typed else {"dtype": float}))


def _methods(meaning: Method, names: str) -> dict[str, Method]:
    return {name: partial(meaning, name) for name in names.split()}


def _seen_as(convert: Method, names: str) -> dict[str, Method]:
    """Methods that the object's traceable equivalent has."""
    return _methods(
        lambda name, x, *given, **named: getattr(convert(x), name)(*given, **named), names
    )


def _built_by(maker: Method) -> dict[str, Method]:
    return {"__new__": lambda _, *arguments, **options: maker(*arguments, **options)}


_PPOLY = _seen_as(splines.of_ppoly, "__call__ integrate")
_SPARSE: dict[str, Method] = {
    "__new__": sparse.construct,
    "multiply": lambda matrix, other: as_array(matrix).multiply(other),
}

# By the package and the name of a class: what its methods do with traced values.
_ON_TENSORS: dict[str, dict[str, Method]] = {
    "numpy Polynomial": {"__call__": _power_series},
    "pandas DataFrame": {"dot": product},
    "pandas Series": {"dot": product},
    "scipy LinearOperator": {"__new__": _operator},
    "scipy sparray": _SPARSE,
    "scipy spmatrix": _SPARSE,
    "scipy CubicSpline": _PPOLY | _built_by(splines.cubic),
    "scipy PchipInterpolator": _PPOLY | _built_by(splines.pchip),
    "scipy Akima1DInterpolator": _PPOLY,
    "scipy CubicHermiteSpline": _PPOLY | _built_by(splines.hermite),
    "scipy PPoly": _PPOLY,
    "scipy BSpline": _seen_as(splines.of_b_spline, "__call__ integrate"),
    "scipy InterpolatedUnivariateSpline": {"__call__": splines.univariate}
    | _built_by(splines.interpolating),
    "scipy RectBivariateSpline": {"__call__": splines.bivariate} | _built_by(splines.Surface),
    "scipy UnivariateSpline": {"__call__": splines.univariate},
    "scipy interp1d": _seen_as(splines.of_interp1d, "__call__") | _built_by(splines.table),
    "scipy BivariateSpline": {"__call__": splines.bivariate},
    "scipy RegularGridInterpolator": _seen_as(splines.Grid.of, "__call__")
    | _built_by(splines.Grid),
    "scipy Rotation": _seen_as(Rotation.of, "apply")
    | {
        x: getattr(Rotation, x)
        for x in ("from_quat", "from_rotvec", "from_mrp", "from_euler", "from_matrix")
    },
    "scipy rv_frozen": _methods(_of_frozen, "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf"),
    "scipy multivariate_normal_frozen": _methods(_of_normal, "pdf logpdf"),
}


def _either(kind: type, name: str, on_tensors: Method) -> Method:
    def static(*arguments: Any, **options: Any) -> Any:
        if not is_known((arguments, options)):
            return on_tensors(*arguments, **options)
        return extended(run_in_numpy(getattr(kind, name), arguments, options))

    def method(first: Any, *arguments: Any, **options: Any) -> Any:
        is_blank = name == "__new__" and sparse.is_to_be_filled(kind, *arguments[:1])
        if is_blank or on_tensors is _operator or not is_known((arguments, options)):
            bound = partial(on_tensors, kind if name == "__new__" else first)
            if name == "__call__" and len(arguments) == 1:
                return over_selection(bound, 0, arguments, options)
            return bound(*arguments, **options)
        if name == "__new__":
            return object.__new__(first)
        return getattr(kind, name)(first, *arguments, **options)

    is_static = name != "__new__" and isinstance(inspect.getattr_static(kind, name), staticmethod)
    return staticmethod(static) if is_static else method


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
    kind = extended_class(own)
    if kind is None:
        return value
    twin = copy.copy(value)
    object.__setattr__(twin, "__class__", kind)
    return twin
