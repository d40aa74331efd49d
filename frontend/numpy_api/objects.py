"""Stand-ins for objects that are not functions, such as np.r_ and np.c_."""

from typing import Any

from derivant.arrays.pairs import as_array
from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api.registry import np, real_function, unsupported
from derivant.numpy_api.ufuncs import common_dtype
from derivant.tensor import holds_tensor


class StandIn:
    """Whatever it does not define itself is the real object's."""

    def __init__(self, name: str) -> None:
        self._name = name
        IMPLEMENTATIONS.add(name, self)  # type: ignore[arg-type]

    def __getattr__(self, attribute: str) -> Any:
        return getattr(real_function(self._name), attribute)


class _Joiner(StandIn):
    def __getitem__(self, key: Any) -> Any:
        if not holds_tensor(key):
            return getattr(np, self._name.removeprefix("numpy."))[key]
        items = (
            [np.r_[k] if isinstance(k, slice) else k for k in key] if type(key) is tuple else [key]
        )
        if isinstance(items[0], str):
            raise unsupported("np.r_ or np.c_ with a string")
        parts = [np.atleast_1d(as_array(item).astype(common_dtype(*items))) for item in items]
        if self._name == "numpy.r_":
            return np.concatenate(parts)
        return np.concatenate([part[:, None] if part.ndim == 1 else part for part in parts], -1)


_Joiner("numpy.r_")
_Joiner("numpy.c_")
