"""How CPython and NumPy lay out the objects that compiled code reads, checked once."""

import ctypes
from ctypes import POINTER, Structure, c_char, c_double, c_int, c_int64, c_void_p
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy._core import _multiarray_umath as numpy_core  # type: ignore[attr-defined]

from derivant.expressions.errors import DerivantError

CONTIGUOUS_AND_ALIGNED = 0x101
# Places in the table of NumPy's C functions, which are fixed within a major version of it.
_VERSION, _ARRAY_TYPE, _RETURN, _NEW_FROM_DESCR = 0, 2, 76, 94


class ObjectLayout(Structure):
    _fields_: ClassVar[Any] = (("header", c_char * (object.__basicsize__ - 8)), ("type", c_void_p))


class FloatLayout(ObjectLayout):
    _fields_ = (("value", c_double),)


class ArrayLayout(ObjectLayout):
    _fields_ = (
        ("data", c_void_p),
        ("rank", c_int),
        ("shape", POINTER(c_int64)),
        ("strides", c_void_p),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int),
    )


def _holds(table: ctypes._Pointer) -> bool:
    sample, numbers = np.zeros((2, 3)), [1.5, np.float64(1.5)]
    array = ArrayLayout.from_address(id(sample))
    found = (array.type, array.data, array.rank, array.dtype, array.flags)
    return (
        found == (id(np.ndarray), sample.ctypes.data, 2, id(sample.dtype), sample.flags.num)
        and array.shape[:2] == [2, 3]
        and array.flags & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED
        and all(FloatLayout.from_address(id(x)).value == x for x in numbers)
        and table[_ARRAY_TYPE] == id(np.ndarray)
        and ctypes.CFUNCTYPE(ctypes.c_uint)(table[_VERSION])() >> 24 == 2
    )


@cache
def numpy_functions() -> dict[str, int]:
    unwrap = ctypes.PYFUNCTYPE(POINTER(c_void_p), ctypes.py_object, c_void_p)
    table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(numpy_core._ARRAY_API, None)
    if not _holds(table):
        raise DerivantError(
            f"The native back end does not know how this Python and NumPy {np.__version__} "
            "lay out their objects.",
            'Upgrade Derivant, or use backend="opencl" or "numpy".',
        )
    return {"PyArray_Return": table[_RETURN], "PyArray_NewFromDescr": table[_NEW_FROM_DESCR]}
