"""An array's `flags`, which libraries read before they work in place."""

from typing import Any

from derivant.arrays.memory_order import is_contiguous
from derivant.arrays.regions import Region
from derivant.arrays.storage import Storage
from derivant.arrays.views import Window
from derivant.numpy_api.signatures import unsupported
from derivant.tensor import Tensor

_LETTERS = {"C": "c_contiguous", "F": "f_contiguous", "W": "writeable", "O": "owndata"}


def _is_writeable(place: Any) -> bool:
    if isinstance(place, Storage):
        return True
    return getattr(place, "is_writeable", True) and _is_writeable(place.parent)


class Flags:
    __slots__ = ("_array", "_parts")
    aligned = True

    def __init__(self, array: Tensor) -> None:
        self._array, self._parts = array, getattr(array, "parts", [array])

    c_contiguous = contiguous = property(lambda self: is_contiguous(self._array, "C"))
    f_contiguous = fortran = property(lambda self: is_contiguous(self._array, "F"))
    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    owndata = property(lambda self: isinstance(self._parts[0].place, Storage))

    @property
    def writeable(self) -> bool:
        is_array = bool(self._array.shape) or self._array.is_allocated
        return is_array and _is_writeable(self._parts[0].place)

    @writeable.setter
    def writeable(self, wanted: bool) -> None:
        if wanted and not self.writeable:
            raise unsupported("Making a read-only array writeable")
        for part in () if wanted else self._parts:
            part._place = Window(part.place, Region.whole(part.shape), is_writeable=False)

    def __getitem__(self, key: str) -> bool:
        return getattr(self, _LETTERS.get(key, key.lower()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"An array's flag `{name}`")
