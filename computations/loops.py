"""Building loops. A `Scan` is closed; a `Loop` is the open form in which one is made or changed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from derivant.computations import build, layout
from derivant.computations.batching import batch
from derivant.computations.checkpoints import captured, dependents
from derivant.computations.nodes import Body, Node, Part, Scan, Variable, visiting, walk
from derivant.expressions import functions as fn

# (carries, a row of each sequence) -> (the next carries, a row of each stacked result)
StepFunction = Callable[[list[Node], list[Node]], tuple[Sequence[Node], Sequence[Node]]]


def _depth(outputs: Sequence[Node]) -> int:
    """How deeply loops nest in a graph."""
    bodies = [node.body for node in walk(outputs) if isinstance(node, Scan)]
    return max([1 + _depth(body.outputs) for body in bodies], default=0)


def swap_leading(node: Node) -> Node:
    return layout.transpose(node, (1, 0, *range(2, node.ndim)))


class Loop:
    """A loop whose step is an ordinary graph, over placeholders and any nodes from outside."""

    def __init__(self, length: int, reverse: bool) -> None:
        self.length, self.reverse = length, reverse
        self.starts: dict[Node, Node] = {}  # of each carry
        self.updates: dict[Node, Node] = {}  # each carry's next value
        self.stacks: dict[Node, Node] = {}  # what each row is a row of
        self.fixed: dict[Node, Node] = {}  # placeholders that stand for a node from outside
        self._rows: dict[Node, Node] = {}

    def carry(self, start: Node) -> Node:
        """A new carry, whose next value the caller puts in `updates`."""
        carry = build.placeholder(start.shape, start.dtype)
        self.starts[carry] = start
        return carry

    def new_row(self, stack: Node) -> Node:
        row = build.placeholder(stack.shape[1:], stack.dtype)
        self.stacks[row] = stack
        return row

    def new_fixed(self, value: Node) -> Node:
        placeholder = build.placeholder(value.shape, value.dtype)
        self.fixed[placeholder] = value
        return placeholder

    def row(self, stack: Node) -> Node:
        """The current row of a stack, which is not stored along the axes it is broadcast on."""
        axes = sorted(build.varying(stack))
        stored = build.keep_axes(stack, axes)
        if 0 in axes:
            stored = self._rows.get(stored) or self._rows.setdefault(stored, self.new_row(stored))
        return build.spread(stored, [k - 1 for k in axes if k], stack.shape[1:])

    def include(self, node: Scan, *, distinct: bool = False) -> tuple[list[Node], list[Node]]:
        """Add the step of a closed loop. Returns its inputs and its outputs here.

        With `distinct`, each input is a placeholder of its own, to differentiate by.
        """
        body, first_fixed = node.body, node.body.carries + node.body.sequences
        inputs = [self.carry(x) for x in node.operands[: body.carries]]
        inputs += map(
            self.new_row if distinct else self.row, node.operands[body.carries : first_fixed]
        )
        inputs += [self.new_fixed(x) if distinct else x for x in node.operands[first_fixed:]]
        outputs = build.rewrite(body.outputs, replaced=dict(zip(body.inputs, inputs)))
        self.updates.update(zip(inputs, outputs[: body.carries]))
        return inputs, outputs

    def substitute(self, values: Mapping[Node, Node], roots: Sequence[Node]) -> list[Node]:
        """Replace nodes in the step and in `roots`, which it returns. Replaced carries go."""
        kept = [carry for carry in self.starts if carry not in values]
        done = build.rewrite([*[self.updates[x] for x in kept], *roots], replaced=values)
        self.starts, self.updates = {x: self.starts[x] for x in kept}, dict(zip(kept, done))
        return done[len(kept) :]

    def needed(self, roots: Iterable[Node]) -> list[Node]:
        """The carries that the roots are computed from, in this step or through earlier ones."""
        seen: set[Node] = set()
        pending = list(roots)
        while pending:
            found = [node for node in walk(pending, seen.__contains__) if node not in seen]
            seen.update(found)
            pending = [self.updates[node] for node in found if node in self.updates]
        return [carry for carry in self.starts if carry in seen]

    def reached(
        self,
        sources: Iterable[Node],
        reach: Callable[[list[Node], set[Node]], Iterable[Node]] | None = None,
    ) -> set[Node]:
        """The given inputs, and the carries that they come to affect in any number of steps."""
        found, updates = set(sources), list(self.updates.values())
        while True:
            affected = set(reach(updates, found) if reach else dependents(walk(updates), found))
            more = {carry for carry, update in self.updates.items() if update in affected}
            if more <= found:
                return found
            found |= more

    def close(
        self,
        finals: Sequence[Node],
        stacked: Sequence[Node],
        finish: Callable[[list[Node]], list[Node]] = list,
    ) -> list[Node]:
        """The last value of the carries `finals`, then every step's value of each of `stacked`.

        `finish` is a pass over the closed step, which cannot touch what lies outside.
        """
        if not self.length:
            return [self.starts[x] for x in finals] + batch(stacked, {}, 0)
        carries = self.needed([*finals, *stacked])
        kept = [y for y in dict.fromkeys(stacked) if y.size]
        outputs = [self.updates[carry] for carry in carries] + kept
        plain = {row: self.row(stack) for row, stack in list(self.stacks.items())}
        outputs = build.rewrite(outputs, replaced=self.fixed | plain)
        rows = {node: self.stacks[node] for node in walk(outputs) if node in self.stacks}
        fixed = captured(outputs, [*carries, *rows])
        # Inputs are named by position, so that equal loops are one node.
        depth, inputs = _depth(outputs), [*carries, *rows, *fixed]
        names = ["carry"] * len(carries) + ["row"] * len(rows) + ["fixed"] * len(fixed)
        # A node keeps the line that first made it, so steps from other lines must not share any.
        inside = set(walk(outputs, set(inputs).__contains__)).difference(inputs)
        lines = frozenset([node.line for node in inside if not node.is_static])
        variables = tuple(
            Variable((), f"{name}{k}", x.shape, x.dtype, ("loop", depth, lines))
            for k, (name, x) in enumerate(zip(names, inputs))
        )
        outputs = finish(build.rewrite(outputs, replaced=dict(zip(inputs, variables))))
        body = Body(variables, tuple(outputs), len(carries), len(rows))
        operands = (*[self.starts[carry] for carry in carries], *rows.values(), *fixed)
        node = Scan(operands, body, self.length, self.reverse)
        return [Part((node,), carries.index(x)) if x.size else self.starts[x] for x in finals] + [
            Part((node,), len(carries) + kept.index(y))
            if y.size
            else build.zeros((self.length, *y.shape), y.dtype)
            for y in stacked
        ]


def scan(
    step: StepFunction,
    starts: Sequence[Node],
    stacks: Sequence[Node],
    length: int,
    reverse: bool = False,
) -> list[Node]:
    """The final carries, then the stacked results, of running `step` over the rows of `stacks`."""
    loop = Loop(length, reverse)
    carries = [loop.carry(start) for start in starts]
    updates, results = step(carries, [loop.new_row(stack) for stack in stacks])
    loop.updates.update(zip(carries, updates))
    return loop.close(carries, results)


def parts(node: Scan) -> list[Node]:
    return [Part((node,), position) for position in range(len(node.body.outputs))]


def _batched(node: Scan, batched: Mapping[Node, Node], size: int) -> list[Node]:
    """Every result with a new first axis. Carries that all inputs share are computed once."""
    single, loop = Loop(node.length, node.reverse), Loop(node.length, node.reverse)
    inputs, outputs = single.include(node, distinct=True)
    wide = single.reached([x for x, operand in zip(inputs, node.operands) if operand in batched])
    given: dict[Node, Node] = {}
    for x, operand in zip(inputs, node.operands):
        if x in wide:
            operand = batched.get(operand) or layout.broadcast_to(operand, (size, *operand.shape))
        if x in single.starts:
            given[x] = loop.carry(operand)
        elif x in single.stacks:
            given[x] = loop.row(swap_leading(operand) if x in wide else operand)
        else:
            given[x] = operand
    stand_ins = {x: build.placeholder(given[x].shape, x.dtype) for x in wide}
    varies = dependents(walk(outputs), wide)
    is_wide = [x in wide for x in single.starts]
    is_wide += [y in varies for y in outputs[len(is_wide) :]]
    both = zip(is_wide, batch(outputs, stand_ins, size), outputs)
    outputs = build.rewrite(
        [many if flag else one for flag, many, one in both],
        replaced={stand_ins.get(x, x): value for x, value in given.items()},
    )
    count = node.body.carries
    loop.updates.update(zip(loop.starts, outputs))
    results = loop.close(list(loop.starts), outputs[count:])
    return [
        (swap_leading(y) if k >= count else y) if flag else layout.broadcast_to(y, (size, *y.shape))
        for k, (y, flag) in enumerate(zip(results, is_wide))
    ]


def batch_loop(node: Scan | Part, batched: Mapping[Node, Node], size: int) -> Node:
    """A loop or one of its results, run on `size` inputs at once."""
    if isinstance(node, Part):
        return batched[node.scan].operands[node.position]
    results = tuple(_batched(node, batched, size))
    return Node(results, (), node.dtype)  # only a holder, from which each Part takes its own


def index_checks(roots: Sequence[Node]) -> list[Node]:
    """The `wrap_index` nodes of a graph. One in a loop gives its lowest and highest operand."""
    checks = []
    for node in walk(roots):
        if node.function is fn.wrap_index:
            checks.append(node)
        elif isinstance(node, Scan) and index_checks(node.body.outputs):
            checks += _checks_of_loop(node)
    return checks


def _checks_of_loop(node: Scan) -> list[Node]:
    loop, checked = Loop(node.length, node.reverse), {}
    _, outputs = loop.include(node, distinct=True)
    for check in index_checks(outputs):
        index = check.operands[0]
        for combine in (fn.minimum, fn.maximum):
            extreme = loop.carry(index.literal(0, index.dtype))
            found = build.reduce(combine, index, range(index.ndim))
            loop.updates[extreme], checked[extreme] = build.apply(combine, extreme, found), check
    return [
        build.apply(fn.wrap_index, extreme, check.operands[1])
        for check, extreme in zip(visiting(checked.values()), loop.close(list(checked), []))
    ]
