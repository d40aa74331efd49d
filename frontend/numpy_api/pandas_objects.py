"""pandas' series and frames: operands align by label, and statistics skip NaN.

Whatever only rearranges entries is done by pandas itself, on a table of their positions.
"""

import sys
from collections.abc import Sequence
from typing import Any

from derivant.arrays.records import Refusal
from derivant.arrays.table import IMPLEMENTATIONS, Function
from derivant.computations.nodes import Node
from derivant.numpy_api.registry import RULES, Rules, is_known, np, unsupported
from derivant.numpy_api.selection import Selection
from derivant.numpy_api.ufuncs import COMPARISONS, call_ufunc
from derivant.tensor import Tensor, as_tensor, holds_tensor

_REARRANGING = {"head", "tail", "shift", "reindex", "sort_index", "drop", "take", "transpose"}
# NumPy hands these functions to the method of the same name, with its own defaults.
_REDUCTIONS = {"sum", "prod", "mean", "var", "std", "max", "min", "any", "all"}
_METHODS = {"cumsum", "cumprod", "clip", "round", "take", "transpose", "argmax", "argmin"}
_REFUSED = {"argsort", "repeat", "squeeze", "searchsorted", "nonzero", "swapaxes", "reshape"}


def _pandas() -> Any:
    return sys.modules["pandas"]


def is_labelled(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return isinstance(value, (Labelled, pandas.Series, pandas.DataFrame) if pandas else Labelled)


def _lifted(value: Any) -> Any:
    if isinstance(value, Labelled) or not is_labelled(value):
        return value
    return Labelled(as_tensor(value.to_numpy()), tuple(value.axes))


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return _lifted(value).values if is_labelled(value) else value


def _with_labels(values: Any, axes: Sequence[Any]) -> Any:
    if isinstance(values, tuple):
        return tuple(_with_labels(x, axes) for x in values)
    if axes and values.shape != tuple(map(len, axes)):
        raise ValueError(
            f"A result of shape {values.shape} does not fit the labels of its operand."
        )
    return Labelled(values, tuple(axes)) if axes else values


def _picked(values: Tensor, places: Any, axis: int) -> Tensor:
    """Entries along an axis, and NaN where the place is -1."""
    is_there = (places >= 0)[(..., *[None] * (values.ndim - 1 - axis))]
    taken = np.take(values, np.maximum(places, 0), axis)
    return taken if is_there.all() else np.where(is_there, taken, np.nan)


def _reduction(function: Function, skipping: Function | None, **defaults: Any) -> Function:
    def method(self: Labelled, axis: Any = 0, skipna: bool = True, **options: Any) -> Any:
        if options.keys() - defaults.keys():
            raise unsupported(f"pandas' {function.__name__} with `{', '.join(options)}`")
        axis = self._axis(axis)
        chosen = skipping if skipna and skipping and self.dtype.kind == "f" else function
        kept = [x for k, x in enumerate(self.axes) if axis not in (k, None)]
        return _with_labels(chosen(self.values, axis=axis, **defaults | options), kept)

    return method


def _running(function: Function, neutral: int) -> Function:
    def method(self: Labelled, axis: Any = 0, skipna: bool = True) -> Labelled:
        x, axis = self.values, self._axis(axis) or 0
        is_kept = (x == x) | (not skipna)
        return self._holding(np.where(is_kept, function(np.where(is_kept, x, neutral), axis), x))

    return method


def _any_number(x: Tensor, axis: Any) -> Tensor:
    return np.any(x, axis, where=x == x)


class _Indexer:
    """`.loc`, `.iloc`, `.at` or `.iat` of a table. With no name, `table[key]` itself."""

    def __init__(self, table: Labelled, name: str | None) -> None:
        self.table, self.name = table, name

    def _places(self, key: Any) -> Any:
        if holds_tensor(key):
            if not is_known(key):
                raise unsupported("Selecting from a pandas object with this traced key")
            key = tuple(map(_constant, key)) if isinstance(key, tuple) else _constant(key)
        positions = self.table._positions()
        return (getattr(positions, self.name) if self.name else positions)[key]

    def _mask(self, key: Any) -> Tensor | None:
        if not (isinstance(key, Tensor) and key.dtype.kind == "b" and key.ndim == 1):
            return None
        if is_labelled(key) and not key.axes[0].equals(self.table.axes[0]):
            key = key.reindex(self.table.axes[0])
        return None if is_known(key) else _plain(key)

    def __getitem__(self, key: Any) -> Any:
        if (mask := self._mask(key)) is not None and self.table.ndim == 1:
            selection: Selection = self.table.values[mask]
            selection.is_labelled = True
            return selection
        if self.name in ("iloc", "iat") and isinstance(key, Tensor) and not key.shape:
            return _with_labels(self.table.values[key], self.table.axes[1:])
        return self.table._at(self._places(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if (mask := self._mask(key)) is not None:
            self.table._writeable()[mask] = value
            return
        places = self._places(key)
        if is_labelled(value) and not all(map(lambda a, b: a.equals(b), value.axes, places.axes)):
            raise unsupported("Assigning a pandas object with other labels")
        self.table._writeable().flat[np.asarray(places)] = _plain(value)


def _constant(key: Any) -> Any:
    if isinstance(key, Labelled):
        return _table(np.asarray(key.values), key.axes)
    return np.asarray(key)[()] if isinstance(key, Tensor) else key


def _table(array: Any, axes: Sequence[Any]) -> Any:
    return (_pandas().Series if array.ndim == 1 else _pandas().DataFrame)(array, *axes)


class Labelled(Tensor):
    """A series or a frame with one dtype. `axes` are its pandas indexes."""

    __slots__ = ("axes",)

    def __init__(self, values: Tensor, axes: tuple) -> None:
        super().__init__(values.node)
        self.axes = axes

    def to_numpy(self, dtype: Any = None) -> Tensor:
        return Tensor(self.node).astype(dtype or self.dtype)

    values = property(to_numpy)
    index = property(lambda self: self.axes[0])
    T = property(lambda self: self.transpose())  # type: ignore[assignment]
    loc, iloc = property(lambda x: _Indexer(x, "loc")), property(lambda x: _Indexer(x, "iloc"))
    at, iat = property(lambda x: _Indexer(x, "at")), property(lambda x: _Indexer(x, "iat"))

    def _writeable(self) -> Tensor:
        return Tensor.over(self.place, self.dtype)

    def _holding(self, values: Tensor) -> Labelled:
        return _with_labels(values, self.axes)

    def _axis(self, axis: Any) -> int | None:
        return {"index": 0, "columns": 1}.get(axis, axis)

    def _positions(self) -> Any:
        return _table(np.arange(self.size).reshape(self.shape), self.axes)

    def _at(self, positions: Any) -> Any:
        places = np.nan_to_num(np.asarray(positions), nan=-1).astype(int)
        picked = _picked(self.values.ravel(), places.ravel(), 0).reshape(places.shape)
        return _with_labels(picked.copy(), getattr(positions, "axes", ()))

    def _rearranged(self, method: str, *arguments: Any, **options: Any) -> Any:
        if options.keys() & {"fill_value", "inplace"}:
            raise unsupported(f"pandas' {method} with `fill_value` or `inplace`")
        return self._at(getattr(self._positions(), method)(*arguments, **options))

    def __getattr__(self, name: str) -> Any:
        if name in _REARRANGING:
            return lambda *arguments, **options: self._rearranged(name, *arguments, **options)
        if name.startswith("_") or name in self.__slots__:
            raise AttributeError(name)
        if self.ndim == 2 and name == "columns":
            return self.axes[1]
        if hasattr(_pandas().Series if self.ndim == 1 else _pandas().DataFrame, name):
            raise Refusal(
                f"pandas' `{name}` cannot be traced.", "Take .to_numpy(), and go on with NumPy."
            )
        if name in self.axes[-1]:
            return self[name]
        raise AttributeError(f"a pandas object has no attribute {name!r}")

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self, None)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _Indexer(self, None)[key] = value

    def __iter__(self) -> Any:
        return iter(self.values if self.ndim == 1 else self.axes[1])

    def __contains__(self, label: Any) -> bool:
        return label in self.axes[-1]

    def like(self, node: Node) -> Labelled:
        return Labelled(Tensor(node), self.axes)

    def copy(self, deep: bool = True) -> Labelled:  # type: ignore[override]
        return self._holding(self)

    def astype(self, dtype: Any) -> Labelled:  # type: ignore[override]
        return self._holding(self.values.astype(dtype))

    def transpose(self, *_: None) -> Any:
        return self._rearranged("transpose")

    def take(self, indices: Any, axis: Any = 0) -> Any:  # type: ignore[override]
        return self._rearranged("take", indices, axis or 0)

    def tolist(self) -> Any:
        return self.values.tolist()

    sum, prod = _reduction(np.sum, np.nansum), _reduction(np.prod, np.nanprod)
    max, min = _reduction(np.max, np.nanmax), _reduction(np.min, np.nanmin)
    mean = _reduction(np.mean, np.nanmean)
    var, std = _reduction(np.var, np.nanvar, ddof=1), _reduction(np.std, np.nanstd, ddof=1)
    any, all = _reduction(np.any, _any_number), _reduction(np.all, None)
    cumsum, cumprod = _running(np.cumsum, 0), _running(np.cumprod, 1)
    count = _reduction(lambda x, axis: np.sum(x == x, axis), None)

    def argmax(self, axis: Any = None) -> Any:  # type: ignore[override]
        return np.argmax(self.fillna(-np.inf).values, axis)

    def argmin(self, axis: Any = None) -> Any:  # type: ignore[override]
        return np.argmin(self.fillna(np.inf).values, axis)

    def abs(self) -> Labelled:
        return np.absolute(self)

    def pow(self, other: Any) -> Labelled:
        return self**other

    def isna(self) -> Labelled:
        return self != self

    def notna(self) -> Labelled:
        return self == self

    def fillna(self, value: Any) -> Labelled:
        if np.ndim(value):
            raise unsupported("fillna with several values")
        return self._holding(np.where(self.notna(), self, value))

    def dropna(self) -> Any:
        return self[self.notna()]

    def diff(self, periods: int = 1, axis: Any = 0) -> Labelled:
        return self - self.shift(periods, axis=axis)

    def clip(self, lower: Any = None, upper: Any = None) -> Labelled:  # type: ignore[override]
        result = self
        for bound, limit in ((lower, np.fmax), (upper, np.fmin)):
            result = result if bound is None else limit(result, bound)
        if not result.axes[0].equals(self.axes[0]):
            raise unsupported("clip with bounds that have other labels")
        return self._holding(np.where(self.notna(), result, self))

    def round(self, decimals: int = 0) -> Labelled:  # type: ignore[override]
        return self._holding(np.round(self.values, decimals))

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return product(self, other)


def product(a: Any, b: Any) -> Any:
    a, b = _lifted(a), _lifted(b)
    right = _plain(b)
    if is_labelled(a) and is_labelled(b) and not a.axes[-1].equals(b.axes[0]):
        places = b.axes[0].get_indexer(a.axes[-1])
        if len(places) != len(b) or (places < 0).any():
            raise ValueError("matrices are not aligned")
        right = right[places]
    result, axes = np.matmul(as_tensor(_plain(a)), right), []
    if is_labelled(a) and a.ndim == 2:
        axes = [a.axes[0], *(b.axes[1:] if is_labelled(b) else _counted(result.shape[1:]))]
    elif is_labelled(b) and b.ndim == 2:
        axes = [*_counted(result.shape[:-1]), b.axes[1]]
    return _with_labels(result, axes)


def _counted(shape: Sequence[int]) -> list:
    return [_pandas().RangeIndex(n) for n in shape]


def _aligned(a: Labelled, b: Labelled, may_join: bool) -> tuple[Labelled, Labelled]:
    """Both on the union of their labels. A series lines up with a frame's columns."""
    for k in range(1, min(a.ndim, b.ndim) + 1):
        if a.axes[-k].equals(b.axes[-k]):
            continue
        if not may_join:
            raise ValueError("Can only compare or combine identically-labeled objects")
        union, *places = a.axes[-k].join(b.axes[-k], how="outer", return_indexers=True)
        a, b = (
            Labelled(
                x if p is None else _picked(x.values, p, x.ndim - k),
                tuple(union if j == x.ndim - k else own for j, own in enumerate(x.axes)),
            )
            for x, p in zip((a, b), places)
        )
    return a, b


def _ufunc(ufunc: np.ufunc, method: str, operands: tuple, options: dict) -> Any:
    if method != "__call__":
        raise unsupported(f"{ufunc.__name__}.{method} of a pandas object")
    if ufunc is np.matmul and not options:
        return product(*operands)
    given, options = [*map(_lifted, operands)], dict(options)
    tables = [k for k, x in enumerate(given) if is_labelled(x)]
    if len(tables) == 2:
        may_join = ufunc not in COMPARISONS and given[tables[0]].dtype.kind != "b"
        given[tables[0]], given[tables[1]] = _aligned(*[given[k] for k in tables], may_join)  # type: ignore[call-arg]
    out = options.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    options = {key: _plain(value) for key, value in options.items()}
    if out is not None and not is_labelled(out):
        options["out"] = out
    result = call_ufunc(ufunc, method, tuple(map(_plain, given)), options)
    result = _with_labels(result, max([given[k].axes for k in tables], key=len, default=()))
    if not is_labelled(out):
        return result
    if not isinstance(out, Labelled) or "where" in options:
        raise unsupported("Writing into this pandas object")
    # In place, pandas keeps the labels of the left operand, and may change its dtype.
    for axis, labels in enumerate(out.axes):
        if not result.axes[axis].equals(labels):
            result = result.reindex(labels, axis=axis)
    out.__init__(result, out.axes)  # type: ignore[misc]
    return out


def _function(name: str, plain: Function, arguments: tuple, options: dict) -> Any:
    method = name.removeprefix("numpy.").replace("amax", "max").replace("amin", "min")
    method = "round" if method == "around" else method
    if arguments and is_labelled(arguments[0]):
        first, *rest = arguments
        if method in _REFUSED:
            raise unsupported(f"{name} of a pandas object")
        if method in _REDUCTIONS:
            own = {"axis": None} | ({"ddof": 0} if method in ("var", "std") else {})
            return getattr(_lifted(first), method)(**own | options)
        if method == "clip":
            bounds = (options.get(f"a_{end}", options.get(end)) for end in ("min", "max"))
            return _lifted(first).clip(*bounds)
        if method in _METHODS:
            return getattr(_lifted(first), method)(*rest, **options)
    if method in ("matmul", "linalg.matmul"):
        return product(*arguments)
    options = {key: _plain(value) for key, value in options.items()}
    result = IMPLEMENTATIONS.by_name[name](*_plain(arguments), **options)
    # These are ufuncs underneath, which keep the labels.
    keeps_labels = method in ("fix", "scipy.special.softplus")
    return _with_labels(result, arguments[0].axes) if keeps_labels else result


def _holds(value: Any) -> bool:
    return any(map(is_labelled, value)) if type(value) in (list, tuple) else is_labelled(value)


RULES.insert(1, Rules(_holds, _function, _ufunc))
