"""Indexing by a boolean mask whose value comes at run time.

`x[mask]` has a length that depends on the data, so it is held as all of x beside the mask. That is
enough to compute with it elementwise, to reduce it, and to assign it through the same mask. For
anything else, the program is made for the mask at hand.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from derivant.arrays import indexing
from derivant.arrays.pairs import as_array
from derivant.arrays.records import Untraceable
from derivant.arrays.surface import ArraySurface
from derivant.arrays.table import Function
from derivant.computations import build
from derivant.computations.nodes import Node
from derivant.expressions import functions as fn
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import identity
from derivant.expressions.scalar import neutral
from derivant.numpy_api.registry import (
    RULES,
    Rules,
    call_function,
    implements,
    is_known,
    np,
    real_function,
    replaced,
    require,
    store,
)
from derivant.numpy_api.shapes import along, axes_in
from derivant.numpy_api.ufuncs import call_ufunc
from derivant.tensor import Tensor, fitted

_REDUCTIONS = {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all}
_VIEWS = {np.reshape, np.ravel, np.transpose, np.squeeze, np.flip, np.split, np.atleast_2d}
_WRITERS = {np.put, np.putmask, np.copyto, np.put_along_axis, np.fill_diagonal}
_EXTREMA = {np.max: fn.maximum, np.amax: fn.maximum, np.min: fn.minimum, np.amin: fn.minimum}
_ELEMENTWISE = {np.where, np.clip, np.round, np.sinc, np.copy, np.astype, np.nan_to_num}
_ELEMENTWISE |= {np.zeros_like, np.ones_like, np.full_like, np.empty_like}
_ELEMENTWISE |= {np.real, np.imag, np.angle}
# Functions that are elementwise in one argument, by its position.
_IN_ONE = {"numpy.interp": 0, "numpy.polyval": 1, "scipy.special.polygamma": 1}
_IN_ONE |= {
    f"numpy.polynomial.{x}val": 0 for x in ("polynomial.poly", "chebyshev.cheb", "legendre.leg")
}
_IN_ONE |= {"scipy.special.softplus": 0, "scipy.special.factorial": 0}


_NEED = "The length of x[mask], which depends on the data,"
_WAY_OUT = (
    "Keep the shape fixed with np.where(mask, x, 0), or pass the mask through static_argnums."
)


class _NeedsLength(DerivantError):
    pass


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise _NeedsLength(
        "The length of x[mask] depends on the data, so it can only be used elementwise, reduced "
        "(sum, mean, max ...), or assigned through the same mask.",
        _WAY_OUT,
    )


def _at_hand(value: Any) -> Any:
    """Each selection in it as a plain tensor, for this call's mask. Another mask traces again."""

    def compacted(x: Selection) -> Tensor:
        if x.is_labelled:
            _refuse()
        return x.values[along(x.axis, Tensor(x.mask).value(_NEED, _WAY_OUT))]

    return replaced(value, Selection, compacted)


class Selection(ArraySurface):
    """`values` where `mask` holds. The mask's axes stand for the one axis of unknown length, and
    are followed by `trailing` others."""

    # Whether it comes from a pandas column, whose statistics differ.
    is_labelled = False

    def __init__(self, values: Tensor, mask: Node, trailing: int) -> None:
        self.values, self.mask, self.trailing, self.dtype = values, mask, trailing, values.dtype

    @property
    def ndim(self) -> int:
        return self.values.ndim - self.mask.ndim + 1

    @property
    def axis(self) -> int:
        return self.ndim - 1 - self.trailing

    @property
    def condition(self) -> Tensor:
        return Tensor(self.mask)[(..., *[None] * self.trailing)]

    @property
    def size(self) -> Any:
        return np.sum(np.broadcast_to(self.condition, self.values.shape))

    @property
    def shape(self) -> Any:  # type: ignore[override]
        before, after = self.values.shape[: self.axis], self.values.shape[::-1][: self.trailing]
        return (*before, np.sum(Tensor(self.mask)), *after[::-1])

    def example(self) -> Any:
        return np.empty((0,) * self.ndim)

    def lined_up(self, operand: Any) -> Any:
        """The operand, to be broadcast against `values`."""
        if not isinstance(operand, Selection):
            is_array = isinstance(operand, Tensor | np.ndarray | list | tuple)
            outer = as_array(operand).shape[::-1][self.trailing :] if is_array else ()
            return _refuse() if any(n != 1 for n in outer) else operand
        is_alike = operand.mask is self.mask and operand.trailing == self.trailing
        return operand.values if is_alike else _refuse()

    def mapped(self, function: Function, operands: Sequence[Any], options: dict) -> Any:
        options = {key: self.lined_up(value) for key, value in options.items()}
        kinds = [x for x in operands if isinstance(x, Selection) and x.is_labelled] or [self]
        return kinds[0].holding(function(*map(self.lined_up, operands), **options))

    def holding(self, values: Tensor) -> Selection:
        """The same selection of other values, which may have more axes at the end."""
        other = Selection(values, self.mask, self.trailing + max(values.ndim - self.values.ndim, 0))
        other.is_labelled = self.is_labelled
        return other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        try:
            return self._ufunc(ufunc, method, *operands, **options)
        except _NeedsLength:
            if _holds(options.get("out")) or (method == "at" and _holds(operands[0])):
                raise
        return call_ufunc(ufunc, method, _at_hand(operands), _at_hand(options))

    def __array_function__(
        self, function: Function, _: Any, arguments: tuple, options: dict
    ) -> Any:
        try:
            return self._function(function, arguments, options)
        except _NeedsLength:
            if (function in _WRITERS and _holds(arguments[0])) or _holds(options.get("out")):
                raise
        result = call_function(function, _at_hand(arguments), _at_hand(options))
        return _read_only(result) if function in _VIEWS else result

    def _ufunc(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if ufunc is np.matmul and all(np.ndim(x) == 1 for x in operands):
            products = operands[0] * operands[1]
            return np.sum(products, dtype=products.dtype)
        (out,) = options.pop("out", [None])
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or "where" in options:
            _refuse()
        result = self.mapped(ufunc, operands, options)
        if out is None:
            return result
        store(result.values, self.lined_up(out))
        return out

    def _function(self, function: Function, arguments: tuple, options: dict) -> Any:
        if function in _ELEMENTWISE:
            return self.mapped(function, arguments, options)
        if function is np.dot:
            return np.matmul(*arguments)
        if function in (np.ndim, np.size, np.shape) and len(arguments) + len(options) == 1:
            return getattr(self, function.__name__)
        if function is np.count_nonzero:
            return np.sum(self != 0, *arguments[1:], **options)
        if function is np.linalg.norm and len(arguments) == 1 and "ord" not in options:
            return np.sqrt(np.sum(self * self, **options))
        if arguments[0] is self and (function in _REDUCTIONS or function in _EXTREMA):
            return (
                self._reduced(function, *arguments[1:2], **options)
                if len(arguments) < 3
                else _refuse()
            )
        return _refuse()

    def _reduced(self, function: Any, axis: Any = None, **options: Any) -> Any:
        axes, extra = axes_in(axis, self.ndim), self.mask.ndim - 1
        inner = tuple(k + extra * (k > self.axis) for k in axes)
        if self.axis not in axes:
            dropped = 0 if options.get("keepdims") else sum(k > self.axis for k in axes)
            return Selection(
                function(self.values, inner, **options), self.mask, self.trailing - dropped
            )
        if options.keys() & {"keepdims", "where"}:
            _refuse()
        inner += tuple(range(self.axis + 1, self.axis + 1 + extra))
        kept = self.condition & (self.values == self.values) if self.is_labelled else self.condition
        if function in _EXTREMA and "initial" not in options:
            loser = neutral(build.for_dtype(_EXTREMA[function], self.dtype), self.dtype)
            best = function(self.values, inner, where=kept, initial=loser, **options)
            if self.is_labelled:
                return np.where(np.any(kept), best, np.nan)
            require(np.any(kept), f"The {function.__name__} of an empty selection has no value.")
            return best
        return function(self.values, inner, where=kept, **options)

    def var(self, *arguments: Any, **options: Any) -> Any:
        return np.var(self, *arguments, **({"ddof": 1} if self.is_labelled else {}) | options)

    def std(self, *arguments: Any, **options: Any) -> Any:
        return np.sqrt(self.var(*arguments, **options))

    def _narrowed(self, key: Any) -> Node | None:
        """The mask of `self[key]`, if the key is a test of this very selection's rows."""
        is_test = isinstance(key, Selection) and key.dtype.kind == "b" and key.ndim == 1
        if not is_test or key.mask is not self.mask or self.axis or self.is_labelled:
            return None
        return (Tensor(self.mask) & key.values).node

    def __getitem__(self, key: Any) -> Any:
        if (mask := self._narrowed(key)) is not None:
            return Selection(self.values.copy(), mask, self.trailing)
        first, *rest = key if isinstance(key, tuple) else (key,)
        is_basic = all(k is None or isinstance(k, int | np.integer | slice) for k in rest)
        if self.axis or not is_basic or not (isinstance(first, slice) and first == slice(None)):
            return _read_only(_at_hand(self)[key])
        values = self.values[(*[first] * self.mask.ndim, *rest)]
        return Selection(values, self.mask, values.ndim - self.mask.ndim)

    def __setitem__(self, key: Any, value: Any) -> None:
        mask = self._narrowed(key)
        self.values[Tensor(_refuse() if mask is None else mask)] = value

    def __len__(self) -> int:
        return len(_at_hand(self))

    def __iter__(self) -> Any:
        return map(_read_only, _at_hand(self))

    def __bool__(self) -> bool:
        return bool(_at_hand(self))

    __array__ = __float__ = _refuse


def _read_only(value: Any) -> Any:
    """A view of the array at hand, since a write to it would not reach the selection."""

    def locked(x: Tensor) -> Tensor:
        return np.broadcast_to(x, x.shape) if x.shape and hasattr(x._place, "parent") else x

    return replaced(value, Tensor, locked)


def _holds(value: Any) -> bool:
    if type(value) in (list, tuple):
        return Selection in map(type, value) or _Positions in map(type, value)
    return isinstance(value, Selection)


def _first(operands: Sequence[Any]) -> Selection:
    found = next(x for x in operands if _holds(x))
    return found if isinstance(found, Selection) else _first(found)


def _function(name: str, plain: Function, arguments: tuple, options: dict) -> Any:
    if name in _IN_ONE and not _holds([x for k, x in enumerate(arguments) if k != _IN_ONE[name]]):
        return over_selection(plain, _IN_ONE[name], arguments, options)
    if name == "numpy.asarray" and isinstance(x := arguments[0], Selection) and not x.is_labelled:
        return x.holding(plain(x.values, **options))
    selection = _first([*arguments, *options.values()])
    if isinstance(real_function(name), np.ufunc):
        return _ufunc(real_function(name), "__call__", arguments, options)
    return selection.__array_function__(real_function(name), (), arguments, options)


def over_selection(function: Function, k: int, arguments: tuple, options: dict) -> Any:
    """A function that is elementwise in argument k, which may be a selection."""
    if len(arguments) <= k or not isinstance(x := arguments[k], Selection):
        return function(*arguments, **options)
    return x.holding(function(*arguments[:k], x.values, *arguments[k + 1 :], **options))


def _ufunc(ufunc: np.ufunc, method: str, operands: tuple, options: dict) -> Any:
    selection = _first([*operands, *options.values()])
    return selection.__array_ufunc__(ufunc, method, *operands, **options)


RULES.insert(0, Rules(_holds, _function, _ufunc))


class _Positions(Selection):
    """Where a mask holds, along one of its dimensions."""

    def __init__(self, mask: Node, dimension: int) -> None:
        super().__init__(
            Tensor(build.coordinate(identity(mask.shape)[dimension], mask.shape)), mask, 0
        )
        self.dimension, self._original = dimension, self.values.node

    def is_of(self, mask: Node, dimension: int) -> bool:
        return (self.mask, self.dimension, self.values.node) == (mask, dimension, self._original)


@implements("nonzero")
def nonzero(a: Tensor) -> tuple[Selection, ...]:
    if is_known(a) or not a.ndim:
        raise Untraceable("np.nonzero takes an array with at least one dimension.")
    return tuple(_Positions((a if a.dtype.kind == "b" else a != 0).node, k) for k in range(a.ndim))


@implements("flatnonzero")
def flatnonzero(a: Tensor) -> Any:
    return nonzero(a.ravel())[0]


def with_masks(key: tuple) -> tuple:
    """The key, with the mask itself in place of what np.nonzero made of one."""
    start = next(k for k, entry in enumerate(key) if isinstance(entry, Selection))
    mask = key[start].mask
    given = [entry for entry in key[start : start + mask.ndim] if isinstance(entry, _Positions)]
    if len(given) < mask.ndim or not all(entry.is_of(mask, k) for k, entry in enumerate(given)):
        return _at_hand(key)
    return (*key[:start], Tensor(mask), *key[start + mask.ndim :])


def _view(x: Tensor, key: Sequence[indexing.Entry]) -> Selection:
    """The selection, on a view of x."""
    key = indexing.spelled_out(key, x.ndim)
    masks = [k for k, entry in enumerate(key) if indexing.is_array(entry)]
    advanced = [k for k, entry in enumerate(key) if indexing.is_array(entry) or type(entry) is int]
    if len(masks) > 1 or advanced[-1] - advanced[0] >= len(advanced):
        _refuse()
    before, (mask, *after) = key[: masks[0]], key[masks[0] :]
    start = sum(map(indexing.dimensions_used, before))
    indexing.check_mask(mask, x.shape[start : start + mask.ndim])
    rest = [] if any(entry is ... for entry in key) else [...]  # a view, even with no axes
    trailing = sum(entry is None or isinstance(entry, slice) for entry in after)
    masked: list = [slice(None)] * mask.ndim
    if not mask.ndim:  # A scalar mask adds an axis, of length 0 or 1.
        masked, mask = [None], Tensor(mask)[None].node
    return Selection(x[(*before, *masked, *after, *rest)], mask, trailing)


def select(x: Tensor, key: Sequence[indexing.Entry]) -> Selection:
    return _view(x.copy(), key)


def assign(x: Tensor, key: Sequence[indexing.Entry], value: Any) -> None:
    target = _view(x, key)
    try:
        values = Tensor(fitted(target.lined_up(value), target.values.shape, x.dtype))
    except _NeedsLength:
        mask = Tensor(target.mask).value(_NEED, _WAY_OUT)
        target.values[along(target.axis, mask)] = _at_hand(value)
        return
    target.values[...] = np.where(target.condition, values, target.values)
