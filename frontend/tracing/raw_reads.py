"""Reads that go straight to the storage of a dict or an object, such as `dict.get(d, k)`.

A mirror hears of a read through its stand-in's own methods. These calls skip those methods, so
they are wrapped to tell the mirror first.
"""

import inspect
import types
from collections.abc import Callable
from typing import Any

from derivant.arrays import frames
from derivant.tracing.mirrors import DICTS, READ_ALL, READ_ONE
from derivant.tracing.trace import Trace

_CLASSES = (*DICTS, object)
_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_READ_ONE = {*READ_ONE, "__getattribute__", "getattr_static"}
_READERS = {*_READ_ONE, *READ_ALL, "__getstate__", "__reduce_ex__"}


def reporting(trace: Trace, reader: Callable[..., Any], *bound: Any) -> Callable[..., Any]:
    """The reader, which now reports what it reads. `bound` is its `self`, if it has one."""

    def read(*args: Any, **kwargs: Any) -> Any:
        given = (*bound, *args)
        is_one = reader.__name__ in _READ_ONE and len(given) > 1 and given[1] != "__dict__"
        for holder in given[: 1 if is_one else 2]:  # a comparison reads both sides
            is_dict = getattr(type(holder), "_stands_for", None) in DICTS
            if mirror := holder.mirror if is_dict else trace.attributes.get(id(holder)):
                mirror.load(given[1]) if is_one else mirror.load_all()
        return reader(*args, **kwargs)

    return read


def is_reader(value: Any) -> bool:
    if type(value) in _DESCRIPTORS:
        return value.__objclass__ in _CLASSES and value.__name__ in _READERS
    return value is inspect.getattr_static


def when_loaded(trace: Trace, value: Any, frame: types.FrameType) -> Any:
    """The value itself, unless it is a class from which the frame is about to take a reader."""
    if type(value) is type and value in _CLASSES:
        name = frames.next_attribute(frame)
        reader: Any = getattr(value, name, None)
        if is_reader(reader):
            return type("Reader", (), {name: reporting(trace, reader)})
    return value
