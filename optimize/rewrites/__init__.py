"""Graph-to-graph rules, and the driver that applies them until none fires."""

from collections.abc import Collection, Iterator, Sequence

from derivant.computations.build import rebuild
from derivant.computations.nodes import Node, visiting
from derivant.expressions.rules import RuleSet


def _step(node: Node, rule_sets: Sequence[RuleSet]) -> Node:
    for rules in rule_sets:
        for kind in (node.function, type(node)):
            if kind in rules.by_kind and (result := rules.rewrite(kind, node)) is not node:
                return result
    return node


def fixed_point(
    roots: Sequence[Node], rule_sets: Sequence[RuleSet], keep: Collection[Node] = ()
) -> list[Node]:
    """Rewrite from the leaves up; what a rule builds is rewritten in turn."""
    done = {node: node for node in keep}
    replaced: dict[Node, Node] = {}
    stack = list(roots)

    def ready() -> Iterator[Node]:
        while stack:
            node = stack[-1]
            if node in done:
                stack.pop()
            elif node in replaced:
                done[node] = done.get(replaced[node], node)
            elif missing := [operand for operand in node.operands if operand not in done]:
                stack.extend(missing)
            else:
                yield node

    for node in visiting(ready()):
        result = rebuild(node, [done[operand] for operand in node.operands])
        if result is node:
            result = _step(node, rule_sets)
        if result is node:
            done[node] = node
        else:
            replaced[node] = result
            stack.append(result)
    return [done[root] for root in roots]
