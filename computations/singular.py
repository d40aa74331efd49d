"""Where the chain rule can fail at a point, and the marks that a derivative keeps of it.

The chain rule gives NaN where it meets 0 * inf, and a convention where a function switches between
formulas. A convention is right for a lone kink, but not where kinks combine into something smooth,
or where a test patches a hole. So at those ties a compiled derivative gives NaN as well, and
`backends.settling` replaces each NaN with the limit from nearby points.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from derivant.computations import build
from derivant.computations.nodes import (
    Call,
    Constant,
    Custom,
    Gather,
    Map,
    Node,
    Reduction,
    Scan,
    Tag,
)
from derivant.expressions import functions as fn
from derivant.expressions import special as sf
from derivant.expressions.formula import BOOL, Formula
from derivant.expressions.interning import postorder

MARKS = (fn.moving, fn.doubtful, fn.unresolved, fn.outside)
COMPARISONS = (fn.less, fn.less_equal, fn.equal, fn.not_equal)

_NORMS = {fn.root_of_squares, fn.hypot}
_KINKS = {fn.absolute, fn.maximum, fn.minimum, fn.copysign} | _NORMS
# These have a finite value at a point where their slope is not finite.
_STEEP = {fn.sqrt, fn.cbrt, fn.power, fn.arcsin, fn.arccos, fn.arccosh, fn.arctan2} | _NORMS
_STEEP |= {sf.xlogy, sf.xlog1py}
# These have an infinite value at a finite point.
_POLES = {fn.log, fn.log2, fn.log10, fn.log1p, fn.arctanh, sf.erfinv, sf.ndtri}
_POLES |= {sf.gamma, sf.gammaln}
# These have a finite value at an infinite point, as a quotient has.
_SATURATING = {fn.exp, fn.exp2, fn.expm1, fn.expit, fn.logaddexp, fn.tanh, fn.arctan}
_SATURATING |= {fn.sech_squared, fn.logistic_density, sf.erf, sf.erfc, sf.erfcx}
_SINGULAR = _STEEP | _POLES | _SATURATING | {fn.divide, fn.sign, *COMPARISONS}
_MAX_SOURCES = 4
_MAX_MEETING = 4


class Point:
    """The token of a `Tag` that a derivative was asked by, and that a limit may therefore move."""


def is_point(node: Node) -> bool:
    return isinstance(node, Tag) and isinstance(node.fields[1], Point)


def may_be_singular(node: Node) -> bool:
    return node.function in _SINGULAR or isinstance(node, Call | Custom | Scan) or _is_kink(node)


def nan_where(condition: Formula, like: Formula) -> Formula:
    """A factor that is 1 elsewhere."""
    return fn.where(condition, math.nan, like.lift(1))


def is_refusal(node: Node) -> bool:
    """Whether `nan_where` made it."""
    numbers = [x.number for x in node.operands]
    return node.function is fn.where and numbers[1] != numbers[1] and numbers[2] == 1


def _is_finite_constant(node: Node) -> bool:
    source = node.source if isinstance(node, Gather) else node
    return isinstance(source, Constant) and bool((abs(source.array) < math.inf).all())


def _holds_zero(node: Node) -> bool:
    source = node.source if isinstance(node, Gather) else node
    return isinstance(source, Constant) and not source.array.all()


def _is_positive(node: Node) -> bool:
    """Whether its form keeps it away from 0, as that of 1 + x * x does."""
    if node.function is fn.add:
        a, b = node.operands
        return (_is_positive(a) and _is_at_least_zero(b)) or (
            _is_at_least_zero(a) and _is_positive(b)
        )
    if isinstance(node, Gather) or node.function is fn.sqrt:
        return _is_positive(node.operands[0])
    return (node.number or 0) > 0


def _is_at_least_zero(node: Node) -> bool:
    if node.function is fn.multiply and node.operands[0] is node.operands[1]:
        return True
    return node.function in (fn.exp, fn.absolute) or (node.number or 0) > 0


class Hazards:
    """What may go wrong at each node of a graph that is being differentiated.

    `order` has operands first. `is_derived` tells whether the graph holds a derivative already.
    """

    def __init__(self, order: Sequence[Node], inputs: Collection[Node], is_derived: bool) -> None:
        self.is_derived = is_derived
        # Each node that has a derivative, with the arrays that it is an elementwise function of.
        self.sources: dict[Node, frozenset[Node]] = {x: frozenset([x]) for x in inputs}
        # Those that follow a kink with no matrix product between, which would mix in other
        # directions. A second kink may undo the first, even in a later step of a loop.
        self.bent = {x for x in inputs if not is_point(x)}
        # Those that follow a pole or a root; those that follow data, which may be infinite; and
        # those whose derivatives may be infinite.
        self.after_pole: set[Node] = set()
        self.after_data: set[Node] = set()
        self.unbounded = {x for x in inputs if not is_point(x)}
        # Values that jump: signs and comparisons, with their sources, and what is made of those.
        self.jumps: dict[Node, frozenset[Node]] = {}
        self.switches: defaultdict[frozenset[Node], list[Node]] = defaultdict(list)
        if any(map(may_be_singular, order)):
            for node in order:
                if node not in inputs:
                    self._visit(node)

    def _visit(self, node: Node) -> None:
        varied = [x for x in node.operands if x in self.sources]
        function = node.function
        if not varied:
            if function not in MARKS and any([x in self.jumps for x in node.operands]):
                self.jumps[node] = frozenset()
            return
        source = frozenset[Node]().union(*[self.sources[x] for x in varied if function])
        source = source if 0 < len(source) <= _MAX_SOURCES else frozenset([node])
        if function in _KINKS or function is fn.sign or function in COMPARISONS:
            self.switches[source].append(node)
        if function is fn.sign or function in COMPARISONS:
            self.jumps[node] = source
        if node.dtype.kind != "f" or (function and not function.partials):
            return
        self.sources[node] = source
        is_product = build.is_total(node) and varied[0].function is fn.multiply
        is_kinked = _is_kink(node) or (
            isinstance(node, Scan) and any(map(_is_kink, with_steps(node.body.outputs)))
        )
        if is_kinked or not (is_product or self.bent.isdisjoint(varied)):
            self.bent.add(node)
        if self._is_steep(node) or self._has_pole(node) or not self.after_pole.isdisjoint(varied):
            self.after_pole.add(node)
        others = [x for x in node.operands if x not in varied and x.dtype.kind == "f"]
        is_endless = function is fn.divide and _holds_zero(node.operands[1])
        if is_endless or self.after_data & {*varied} or not all(map(_is_finite_constant, others)):
            self.after_data.add(node)
        is_scaled = function in (fn.multiply, fn.divide) and node in self.after_data
        is_opaque = isinstance(node, Scan | Custom)
        if is_scaled or is_opaque or node in self.after_pole or self.unbounded & {*varied}:
            self.unbounded.add(node)

    def _is_steep(self, node: Node) -> bool:
        if node.function not in _STEEP:
            return False
        if node.function is fn.power and (n := node.operands[1].number) is not None and n % 1 == 0:
            return False
        is_root = node.function in (fn.sqrt, fn.cbrt, fn.power, fn.hypot)
        return not (is_root and _is_positive(node.operands[0]))

    def _has_pole(self, node: Node) -> bool:
        if node.function is fn.divide:
            return node.operands[1] in self.sources and not _is_positive(node.operands[1])
        if node.function is fn.power:
            return (node.operands[1].number or 0) < 0 and not _is_positive(node.operands[0])
        return node.function in _POLES and not _is_positive(node.operands[0])

    def gate(self, node: Map, k: int, partial: Formula) -> Formula | None:
        """A factor for the partial by operand k, if it may take part in a product 0 * inf."""
        if node not in self.sources:
            return None
        if self._is_steep(node):
            # A norm has a convention for its slope at 0, so only its curvature is infinite.
            slope = 1 / Formula(node) if node.function in _NORMS else partial
            return fn.moving(slope, Formula(node))
        saturates = node.function in _SATURATING and node.operands[k] in self.unbounded
        if saturates or self._has_pole(node):
            return fn.moving(partial, partial)
        return None

    def is_in_doubt(self, node: Node) -> bool:
        """Whether it has a kink whose side may come to be multiplied by that of another."""
        is_nested = self.is_derived or not self.bent.isdisjoint(node.operands)
        return _is_kink(node) and (is_nested or node.function is fn.copysign)

    def doubt(self, node: Map) -> Formula | None:
        """Where the node is at a tie, at which its usual partials may give a wrong number."""
        if node not in self.sources:
            return None
        ties = [tie for x in node.operands if x in self.jumps if (tie := self._jump(x, node))]
        if self.is_in_doubt(node):
            ties.append(self._double_kink(node))
        doubts = [fn.doubtful(Formula(_any(ties))).expression] if ties else []
        if node.function is fn.where and node.operands[0] in self.jumps:
            condition, a, b = map(Formula, node.operands)
            if a.number != a.number or b.number != b.number:
                doubts.append(
                    fn.outside(condition if b.number == b.number else ~condition).expression
                )
        return Formula(_any(doubts)) if doubts else None

    def _double_kink(self, node: Map) -> Node:
        """Its kink; or, right after a lone one, as in `clip`, where the two coincide."""
        inner, *others = [x for x in node.operands if x in self.bent] or [node]
        is_lone = _is_kink(inner) and not self.is_in_doubt(inner)
        if isinstance(inner, Map) and is_lone and not others and node.function is not fn.copysign:
            return build.apply(fn.bitwise_and, _kink(node), _kink(inner))
        return _kink(node)

    def _jump(self, root: Node, user: Map) -> Node | None:
        """Where `root` is at a jump that matters to its `user`."""

        def parts(node: Node) -> list[Node]:
            is_passing = not self.jumps[node] and isinstance(node, Map | Gather)
            return [x for x in node.operands if x in self.jumps] if is_passing else []

        found: dict[Node, Node | None] = {}
        for node in postorder([root], parts):
            ties = [tie for x in parts(node) if (tie := found[x])]
            if any([x in self.sources for x in node.operands]):
                found[node] = self._tie(node, user)
            elif isinstance(node, Gather) and (tie := found.get(node.source)):
                whole = build.spread(tie, range(tie.ndim), node.source.shape)
                found[node] = build.gather(whole, node.index, node.shape)
            else:
                found[node] = _any(ties) if ties and isinstance(node, Map) else None
        return found[root]

    def _tie(self, switch: Node, user: Map) -> Node | None:
        if switch.function is fn.sign:
            return (Formula(switch.operands[0]) == 0).expression
        if switch.function not in COMPARISONS:
            return None
        a, b = switch.operands
        if a is b or math.inf in (abs(a.number or 0), abs(b.number or 0)):
            # A test for NaN or for a finite value, which may patch 0 / 0.
            x = Formula(a if a in self.sources else b)
            return (x != x).expression if x.expression in self.after_pole else None
        is_inequality = switch.function in (fn.less, fn.less_equal)
        # A mask comes from a first derivative, which has already looked at its inequalities.
        if is_inequality and user.function is fn.mask:
            return None
        if is_inequality and user not in self.after_pole:
            # The branch that is taken holds on one side, unless another switch meets this one.
            others = [x for x in self.switches[self.jumps[switch]] if x is not switch]
            if not others:
                return None
            is_plain = [
                x.shape == switch.shape and x.function not in (fn.copysign, *_NORMS) for x in others
            ]
            if len(others) <= _MAX_MEETING and all(is_plain) and not self.is_derived:
                return build.apply(fn.bitwise_and, _kink(switch), _any([*map(_kink, others)]))
        return _kink(switch)


def _is_kink(node: Node) -> bool:
    if isinstance(node, Reduction):
        return node.combine is not fn.add
    if node.function in _NORMS:
        return not any(map(_is_positive, node.operands))
    return node.function in _KINKS


def _kink(node: Node) -> Node:
    """Where it switches."""
    if node.function in (fn.maximum, fn.minimum, *COMPARISONS):
        a, b = node.operands
    else:
        a, b = node if node.function in _NORMS else node.operands[0], node.literal(0, node.dtype)
    return _unless_known_zero(Formula(a) == Formula(b), a, b)


def _any(conditions: Sequence[Node]) -> Node:
    result = conditions[0]
    for condition in conditions[1:]:
        result = build.apply(fn.bitwise_or, result, condition)
    return result


def _unless_known_zero(tie: Formula, a: Node, b: Node) -> Node:
    known = known_zeros(a) if b.number == 0 else known_zeros(b) if a.number == 0 else None
    return (tie if known is None else tie & ~Formula(known)).expression


def known_zeros(node: Node, reach: int = 12) -> Node | None:
    """Where it is 0 for all inputs, as a distance is on the diagonal of a table of pairs."""
    if not reach or not node.shape:
        return None
    if node.function is fn.subtract:
        a, b = node.operands
        if not (isinstance(a, Gather) and isinstance(b, Gather) and a.operands == b.operands):
            return None
        gaps = [Formula(build.coordinate(i - j, node.shape)) for i, j in zip(a.index, b.index)]
        if a.read == b.read or len(a.operands) > 1:
            return None
        return (~Formula(_any([(gap != 0).expression for gap in gaps]))).expression
    if node.function is fn.multiply:
        a, b = node.operands
        return known_zeros(a, reach - 1) or (None if a is b else known_zeros(b, reach - 1))
    is_power = node.function is fn.power and (node.operands[1].number or 0) > 0
    if is_power or node.function in (fn.divide, fn.absolute, fn.sqrt, fn.root_of_squares):
        return known_zeros(node.operands[0], reach - 1)
    if node.function in (fn.add, fn.hypot):
        a, b = node.operands
        if (left := known_zeros(a, reach - 1)) and (right := known_zeros(b, reach - 1)):
            return build.apply(fn.bitwise_and, left, right)
    elif isinstance(node, Reduction) and (inner := known_zeros(node.source, reach - 1)):
        return build.reduce(fn.minimum, inner, node.axes)
    return None


def with_steps(roots: Sequence[Node]) -> list[Node]:
    """The graph, and the steps of its loops."""
    return postorder(
        roots, lambda x: (*x.operands, *x.body.outputs) if isinstance(x, Scan) else x.operands
    )


def is_marked(roots: Sequence[Node]) -> bool:
    """Whether a NaN in these results may stand for a derivative that exists."""
    return any([node.function in MARKS for node in with_steps(roots)])


def without_mark(node: Node, doubts: bool = False) -> Node:
    """What a kernel computes for a mark. With `doubts` it gives NaN in place of a convention."""
    if node.function is fn.moving:
        return build.full(node.shape, 1, node.dtype)
    if node.function is fn.outside or (node.function is fn.doubtful and not doubts):
        return build.full(node.shape, False, BOOL)
    return node.operands[0 if doubts else -1] if node.function in MARKS else node


def unmarked(roots: Sequence[Node], doubts: bool = False) -> list[Node]:
    """The graph `without_mark`s, in its loops too."""

    def change(node: Node) -> Node:
        if isinstance(node, Scan):
            return node.with_step(unmarked(node.body.outputs, doubts))
        return without_mark(node, doubts)

    return build.rewrite(roots, change) if is_marked(roots) else list(roots)
