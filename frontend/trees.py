"""Nested arguments and results: their numeric leaves, and the hashable structure around them."""

import array
import dataclasses
import enum
import gc
import itertools
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from derivant.arrays import pairs
from derivant.arrays.assumptions import current_path
from derivant.expressions.errors import DerivantError
from derivant.tensor import Tensor, has_own_arithmetic

ATOMS = (types.NoneType, types.EllipsisType, bool, int, str, bytes, range, enum.Enum, np.dtype)
_NUMBERS = (float, int, complex, np.number, np.bool_)
_REALS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_DICTS = (dict, OrderedDict, frozendict)


class Identity:
    """Keeps an object alive, so that no other takes its id."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


def attributes(record: Any) -> dict[str, Any]:
    """The fields of a dataclass, and whatever else it has stored."""
    names = [field.name for field in dataclasses.fields(record) if hasattr(record, field.name)]
    return {name: getattr(record, name) for name in names} | getattr(record, "__dict__", {})


def static_key(value: Any) -> Any:
    """Equal for values that trace alike. What can change is keyed by identity, and guarded."""
    kind = type(value)
    if isinstance(value, ATOMS):
        return kind, value
    if isinstance(value, _NUMBERS):
        return kind, repr(value)
    if isinstance(value, tuple | list | frozenset):
        return kind, *map(static_key, value)
    if kind in _DICTS:
        return kind, *map(static_key, value.items())
    if kind is slice:
        return kind, static_key((value.start, value.stop, value.step))
    if kind is types.MethodType:
        return Identity(value.__self__), value.__func__
    if kind is np.ndarray:
        return value.shape, value.dtype, value.tobytes()
    if kind is types.FunctionType and not value.__dict__:
        # A lambda that a loop makes again and again is the same function.
        parts = (value.__code__, value.__globals__, *(value.__closure__ or ()))
        return static_key((value.__defaults__, value.__kwdefaults__)), *map(Identity, parts)
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return kind, static_key(attributes(value))
    return Identity(value)


class Static:
    """A value that the traced function sees as it is."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self.key = value, static_key(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Static and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Point(NamedTuple):
    """Marks a value to differentiate by. Its dataclasses are taken apart, but for `int` fields."""

    value: Any


class Branch(NamedTuple):
    kind: type
    keys: tuple | None
    children: tuple


# None stands for a leaf.
Structure = Branch | Static | None


def holds_only_reals(items: list) -> bool:
    """A quick test, for the commonest kinds of number, all at one depth of lists and tuples."""
    while (kinds := {*map(type, items)}) and kinds <= {list, tuple}:
        items = [*itertools.chain.from_iterable(items)]
    return kinds <= _REALS


def _shape_of_list(value: Any) -> tuple[int, ...] | None:
    """The shape of a scalar or of nested lists of scalars, or None if it is neither."""
    if isinstance(value, _NUMBERS) or (isinstance(value, Tensor) and not value.shape):
        return ()
    if type(value) is not list and type(value) is not tuple:
        return None
    if all(issubclass(kind, _NUMBERS) for kind in {*map(type, value)}):
        return (len(value),)
    first, *others = set(map(_shape_of_list, value))
    return None if others or first is None else (len(value), *first)


def is_remote(value: Any) -> bool:
    """Whether it is a `pyopencl.array.Array` or the handle of a call, without importing either."""
    return hasattr(type(value), "with_queue") or hasattr(type(value), "_as_argument")


def is_leaf(value: Any) -> bool:
    """Whether it is a number or an array, as opposed to a container or a static value."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind not in "SUVTMm" and not has_own_arithmetic(type(value))
    if type(value) is list:
        return _shape_of_list(value) is not None
    if isinstance(value, int):
        return type(value) is int and abs(value) <= 2**53  # so that sums of them fit 64 bits
    if isinstance(value, (*_NUMBERS, Tensor, array.array, memoryview)):
        return True
    return (hasattr(type(value), "__array__") and hasattr(value, "dtype")) or is_remote(value)


def is_record(kind: type) -> bool:
    return hasattr(kind, "__dataclass_fields__")


def _is_traced(value: Any, depth: int = 8) -> bool:
    """The collector's view tells no trace that attributes were read. `depth` ends any cycle."""
    if issubclass(type(value), tuple | list | dict) or is_record(type(value)):
        return depth > 0 and any(_is_traced(x, depth - 1) for x in gc.get_referents(value))
    return issubclass(type(value), Tensor)


def _record(value: Any, kind: type, leaves: list, opens: type | bool) -> Branch:
    items = attributes(value)
    for field in dataclasses.fields(value) if opens is Point else ():
        if field.type in (int, "int") and type(items.get(field.name)) is int:
            items[field.name] = Static(items[field.name])
    return Branch(kind, tuple(items), tuple([_collect(x, leaves, opens) for x in items.values()]))


def _collect(value: Any, leaves: list, opens: type | bool) -> Structure:
    kind = type(value)
    if kind is Point:
        return _collect(value.value, leaves, Point)
    if kind is list and {*map(type, value)} <= _REALS:
        leaves.append(value)
        return None
    if kind not in (float, tuple, dict) and pairs.is_complex_array(value):
        parts = pairs.parts_of(value)  # Those of a list stay lists, whose `+` joins.
        leaves += [x.tolist() if kind is list and type(x) is np.ndarray else x for x in parts]
        return Branch(complex, None, (None, None))
    if kind is float or (kind is not tuple and kind is not dict and is_leaf(value)):
        leaves.append(value)
        return None
    if kind is not tuple and kind is not dict:
        # While tracing, a subclass stands in for the class of a dict or a named tuple.
        kind = vars(kind).get("_stands_for", kind)
    if kind in _DICTS:
        return Branch(
            kind, tuple(value), tuple([_collect(x, leaves, opens) for x in value.values()])
        )
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return Branch(kind, None, tuple([_collect(x, leaves, opens) for x in value]))
    if is_record(kind) and (opens or (current_path() and _is_traced(value))):
        return _record(value, kind, leaves, opens)
    return value if kind is Static else Static(value)


def flatten(value: Any, opens_records: bool = False) -> tuple[list, Structure]:
    """A dataclass is a static value, unless it holds tensors or `opens_records` is set."""
    leaves: list = []
    return leaves, _collect(value, leaves, opens_records)


def _as_is(value: Any) -> Any:
    return value


def rebuilt(kind: Any, keys: tuple | None, items: list) -> Any:
    """The container that a `Branch` of this kind and keys describes."""
    if keys is None:
        return kind(items) if kind is tuple or kind is list else kind._make(items)
    if not is_record(kind):
        return kind(zip(keys, items))
    record = object.__new__(kind)  # __post_init__ has had its turn
    for key, item in zip(keys, items):
        object.__setattr__(record, key, item)
    return record


def _assemble(structure: Structure, leaves: Iterator, convert: Callable[[Any], Any]) -> Any:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Static):
        return convert(structure.value)
    kind, keys, children = structure
    items = [next(leaves) if x is None else _assemble(x, leaves, convert) for x in children]
    if kind is complex:
        return pairs.assembled(*items)
    is_built_in = kind is tuple or kind is list or kind in _DICTS
    return rebuilt(kind if is_built_in else convert(kind), keys, items)


def unflatten(
    structure: Structure, leaves: Iterable, convert: Callable[[Any], Any] = _as_is
) -> Any:
    """The nested value with these leaves. `convert` is applied to static values and to classes."""
    return _assemble(structure, iter(leaves), convert)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    leaves, structure = flatten(value)
    return unflatten(structure, map(function, leaves))


def statics(structure: Structure) -> list:
    if isinstance(structure, Branch):
        return [value for child in structure.children for value in statics(child)]
    return [] if structure is None else [structure.value]


def leaves_like(structure: Structure, value: Any, what: str, shared: tuple[type, ...] = ()) -> list:
    """What `value` holds at each leaf of `structure`. A value of a `shared` type fills a branch."""
    if not isinstance(structure, Branch):
        return [value] if structure is None else []
    kind, keys, children = structure
    value = attributes(value) if is_record(type(value)) else value
    if isinstance(value, shared):
        items = [value] * len(children)
    elif kind is complex:
        items = list(pairs.parts_of(value))
    elif keys is not None and isinstance(value, _DICTS) and set(value) == set(keys):
        items = [value[key] for key in keys]
    elif keys is None and isinstance(value, tuple | list) and len(value) == len(children):
        items = list(value)
    else:
        wanted = f"the keys {list(keys)}" if keys is not None else f"{len(children)} items"
        raise DerivantError(
            f"The form of {what} does not match: expected a {kind.__name__} with {wanted}.",
            "Nest it in the same way as the values that it belongs to.",
        )
    return [
        x for child, item in zip(children, items) for x in leaves_like(child, item, what, shared)
    ]
