"""Groups of stores that share a kernel, and the order in which groups must run."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from derivant.computations.nodes import Node
from derivant.expressions.formula import ScalarFunction
from derivant.expressions.index import Shape
from derivant.optimize.schedule.assembly import Piece
from derivant.optimize.schedule.kernel import Location, Step

# Compile time grows faster than a kernel's length. A loop may be longer, since cutting it sends
# whole arrays through memory.
_MAX_STATEMENTS = 4000
_MAX_LOOP_STATEMENTS = 8000
_SMALL_POINTS = 1024


@dataclass(eq=False)
class Group:
    """A kernel in the making; or, with no domain, a step that `make` builds."""

    bit: int
    domain: Shape | None
    make: Callable[[], list[Step]] | None = None
    # Set once something accumulates in it.
    tasks: int | None = None
    writes: list[tuple[Location, Piece, ScalarFunction | None]] = field(default_factory=list)
    private: dict = field(default_factory=dict)
    nodes: dict[Node, None] = field(default_factory=dict)
    statements: int = 0
    is_closed: bool = False
    # The bits of all the groups that must run after it.
    before: int = 0

    @property
    def is_full(self) -> bool:
        return self.statements > (_MAX_LOOP_STATEMENTS if self.domain else _MAX_STATEMENTS)


class Groups:
    def __init__(self) -> None:
        self.all: list[Group] = []
        self._open: dict[Shape, list[Group]] = {}
        self._large = 0

    def new(self, domain: Shape | None, make: Callable[[], list[Step]] | None = None) -> Group:
        self.all.append(Group(1 << len(self.all), domain, make))
        if domain is not None:
            self._open.setdefault(domain, []).append(self.all[-1])
            self._large |= self.all[-1].bit * (math.prod(domain) >= _SMALL_POINTS)
        return self.all[-1]

    def find(self, domain: Shape, tasks: int | None, readers: Callable[[Group], int]) -> Group:
        """The last group to run that can take a store, given the bits of what must follow it."""
        candidates = self._open[domain] = [
            g for g in self._open.get(domain, []) if not (g.is_full or g.is_closed)
        ]
        for group in candidates:
            followers = readers(group)
            # Joining a small kernel orders its readers after its other inputs. That could keep
            # two large kernels from fusing, which costs more than the small one saves.
            ties = math.prod(domain) < _SMALL_POINTS and (followers ^ group.before) & self._large
            if (tasks is None or group.tasks in (None, tasks)) and not (
                followers & group.bit or ties
            ):
                return group
        return self.new(domain)

    def precede(self, group: Group, followers: int) -> None:
        if followers & ~group.before:
            for other in self.all:
                if other is group or other.before & group.bit:
                    other.before |= followers

    def in_order(self) -> list[Group]:
        return sorted(self.all[::-1], key=lambda group: -group.before.bit_count())


def onward(groups: Iterable[Group]) -> int:
    """The bits of the groups, and of all that run after them."""
    bits = 0
    for group in groups:
        bits |= group.bit | group.before
    return bits
