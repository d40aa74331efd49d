"""Proof that a counter, a log or the clock plays no part in a result."""

from typing import Any

# The key that stands for the clock in a trace's `hidden` places.
CLOCK = (0, "clock")


class Looked(BaseException):
    """The function used a tally for more than keeping count."""


class Tally:
    """Stands for a number or a list that may be added to and printed, but never looked at."""

    __slots__ = ("is_used",)
    __array_ufunc__ = None  # arrays leave their operators to it

    def __init__(self) -> None:
        self.is_used = False

    def _absorb(self, *_: Any) -> Tally:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb
    __truediv__ = __rtruediv__ = __round__ = _absorb

    def append(self, item: Any) -> None:
        pass

    extend = appendleft = add = update = append

    def __format__(self, specification: str) -> str:
        return repr(self)

    def _refuse(self, *_: Any) -> Any:
        self.is_used = True
        raise Looked

    __bool__ = __eq__ = __ne__ = __hash__ = __getattr__ = __getitem__ = __len__ = _refuse
    __float__ = __index__ = __lt__ = __le__ = __gt__ = __ge__ = __mod__ = _refuse
