"""Rewriting a function's syntax so that both arms of a branch can run, one after the other.

First `return`, `break` and `continue` become flags, which guard the statements after them. Then
each branch becomes a call of `arms`, which on plain values does just what Python would.
"""

import ast
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

# The names that rewritten code uses. No class mangles them.
RUNTIME, LOOPS = "__arms__", "__merged_loops__"
RESULT, RETURNED, TEMPORARY = "__result__", "__returned__", "__temporary"
ADDED = "__added__"  # a parameter that marks the lambdas which the rewriting adds

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While)
# Each `elif` nests a `with` block, and Python compiles only 21 nested blocks.
_MAX_ARMS = 14
_REPORTERS = {"print", "warn", "warnings", "logging", "logger", "_logger", "LOGGER"}


def _filled(template: str, at: ast.AST, **parts: Any) -> list[ast.stmt]:
    """The statements of the template, with each name in `parts` replaced by syntax."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            return (part or ast.Pass()) if isinstance(part, list) else self.generic_visit(node)

    tree = ast.parse(template)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
        if isinstance(node, ast.Lambda):
            node.args.vararg = ast.copy_location(ast.arg(ADDED), at)
    return Filler().visit(tree).body


def _is_added(node: ast.AST) -> bool:
    return isinstance(node, ast.Lambda) and getattr(node.args.vararg, "arg", "") == ADDED


def _expression(template: str, at: ast.AST, **parts: Any) -> ast.expr:
    return _filled(template, at, **parts)[0].value  # type: ignore[attr-defined]


def _own(node: ast.AST, closed: tuple = _SCOPES) -> Iterator[ast.AST]:
    """The node and those under it, but not what is inside the `closed` ones."""
    yield node
    for child in ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, closed) else _own(child, closed)


def _leaves(node: ast.AST) -> bool:
    """Whether control can jump out of the statement."""
    jumps = (ast.Break, ast.Continue)
    return any(isinstance(x, ast.Return) for x in _own(node)) or (
        not isinstance(node, _LOOPS)
        and any(isinstance(x, jumps) for x in _own(node, _SCOPES + _LOOPS))
    )


def _can_move(node: ast.AST) -> bool:
    """Whether it means the same inside a nested function."""
    tied = (ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr, ast.Global, ast.Nonlocal)
    return not any(isinstance(x, tied) or getattr(x, "id", "") == "super" for x in ast.walk(node))


def _names(node: ast.AST, kind: type = ast.expr_context) -> list[str]:
    return [x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, kind)]


def _stored(node: ast.AST) -> set[str]:
    own = _own(node, _SCOPES + _COMPREHENSIONS)
    return {x.id for x in own if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load)}


def _elif_chain(node: ast.If) -> list[ast.If]:
    chain = [node]
    while len(rest := chain[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        chain.append(rest[0])
    return chain


class _Flags:
    """Replaces the jumps of one function. `loops` names the two flags of each enclosing loop."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self.numbers = numbers
        self.items = ""  # the variable that holds the iterable of the innermost `for` loop

    def block(self, body: list[ast.stmt], loops: list[tuple[str, str]]) -> list[ast.stmt]:
        flag = loops[-1][1] if loops else RETURNED
        groups: list[list[ast.stmt]] = [[]]
        for node in body:
            jumps = _leaves(node)
            groups[-1] += self.statement(node, loops)
            groups += [[]] * jumps
        guard = f"if not {flag}:\n {flag} = False\n REST\nelse:\n {flag} = True"
        rests = [_filled(guard, group[0], REST=group) for group in groups[1:] if group]
        return [*groups[0], *itertools.chain(*rests)]

    def statement(self, node: ast.stmt, loops: list[tuple[str, str]]) -> list[ast.stmt]:
        match node:
            case ast.Return():
                flags = " = ".join([RETURNED, *itertools.chain(*loops)])
                value = node.value or ast.Constant(None)
                return _filled(f"{RESULT} = VALUE\n{flags} = True", node, VALUE=value)
            case ast.Break():
                return _filled(f"{' = '.join(loops[-1])} = True", node)
            case ast.Continue():
                return _filled(f"{loops[-1][1]} = True", node)
            case ast.If():
                if self.items and any(isinstance(x, ast.Break | ast.Return) for x in _own(node)):
                    node.cuts_short = self.items  # type: ignore[attr-defined]
                node.body, node.orelse = (
                    self.block(node.body, loops),
                    self.block(node.orelse, loops),
                )
            case ast.With() if any("suppress" in ast.dump(x) for x in node.items):
                pass
            case ast.With():
                node.body = self.block(node.body, loops)
            case ast.Match():
                for case in node.cases:
                    case.body = self.block(case.body, loops)
            case ast.For() | ast.While():
                return self.loop(node, loops)
        return [node]  # Jumps inside a `try` are not replaced.

    def loop(self, node: ast.For | ast.While, loops: list[tuple[str, str]]) -> list[ast.stmt]:
        jumps = [x for x in _own(node) if isinstance(x, ast.Try | ast.TryStar | ast.With)]
        if any(map(_leaves, jumps)):
            return [node]
        if not any(map(_leaves, node.body)) and not node.orelse:
            node.body = self.block(node.body, loops)
            return [node]
        k = next(self.numbers)
        ended, skipped, item = f"__ended{k}__", f"__skipped{k}__", f"{TEMPORARY}{k}__"
        items = f"{TEMPORARY}{k}_items__"
        outer, self.items = self.items, items if isinstance(node, ast.For) else ""
        parts = {"BODY": self.block(node.body, [*loops, (ended, skipped)])}
        self.items = outer
        if isinstance(node, ast.While):
            template = f"while not {ended} and TEST:\n {ended} = {skipped} = False\n BODY"
            parts["TEST"] = node.test  # type: ignore[assignment]
        else:
            sources = (
                getattr(node.iter, "args", [node.iter])
                if isinstance(node.iter, ast.Call | ast.Name)
                else []
            )
            named = ", ".join(x.id for x in sources if isinstance(x, ast.Name))
            template = (
                f"{items} = ITEMS\n"
                f"for {item} in {LOOPS}.until({items}, lambda: {ended}, {named}):\n"
                f" if not {ended}:\n  {ended} = {skipped} = False\n  TARGET = {item}\n  BODY"
            )
            parts |= {"ITEMS": node.iter, "TARGET": node.target}  # type: ignore[dict-item]
        template = f"{ended} = {skipped} = False\n{template}"
        if node.orelse:
            template += f"\nif not {ended}:\n ELSE"
            parts["ELSE"] = self.block(node.orelse, loops)
        return _filled(template, node, **parts)


class _Branches(ast.NodeTransformer):
    """Replaces the branches of one function, whose jumps are flags by now."""

    def __init__(self, function: ast.FunctionDef | ast.Lambda, rewriter: _Functions) -> None:
        self.rewriter, self.depth = rewriter, 0
        self.loads = Counter(_names(function, ast.Load))
        declared = [x for x in ast.walk(function) if isinstance(x, ast.Global | ast.Nonlocal)]
        self.loads.update(name for x in declared for name in x.names)
        self.globals = {name for x in declared if isinstance(x, ast.Global) for name in x.names}

    def site(self, node: Any) -> str:
        return repr((self.rewriter.file, node.lineno, node.col_offset, next(self.rewriter.numbers)))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, _SCOPES) and not _is_added(node):
            return self.rewriter.visit(node)
        return super().visit(node)

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return self.generic_visit(ast.Module(body, [])).body  # type: ignore[attr-defined]

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            node.is_test = True  # type: ignore[attr-defined]
        return _expression(f"{RUNTIME}.truth(X)", node, X=self.visit(node))

    def visit_If(self, node: ast.If) -> Any:
        if _leaves(node) or any(isinstance(x, ast.Yield | ast.YieldFrom) for x in _own(node)):
            return self.generic_visit(node)
        if len(chain := _elif_chain(node)) > _MAX_ARMS:
            return self.block(self.cut_after(chain[_MAX_ARMS - 1], node))
        inside = Counter(_names(node, ast.Load))
        dead = [] if self.depth else [x for x in _stored(node) if self.loads[x] == inside[x]]
        is_long = f"{LOOPS}.is_long({node.cuts_short})" if hasattr(node, "cuts_short") else False
        facts = f"{self.site(node)}, {(*inside,)}, {(*dead,)}, {is_long}"
        first, second = (f"{TEMPORARY}{next(self.rewriter.numbers)}__" for _ in range(2))
        template = (
            f"{first}, {second} = {RUNTIME}.fork(TEST, {facts})\n"
            f"with {first} as {first}:\n if {first}:\n  BODY\n"
            f"with {second} as {second}:\n if {second}:\n  ELSE"
        )
        test = self.test(node.test)
        return _filled(
            template, node, TEST=test, BODY=self.block(node.body), ELSE=self.block(node.orelse)
        )

    def cut_after(self, last: ast.If, head: ast.If) -> list[ast.stmt]:
        """An `elif` chain as two statements: its arms up to `last`, then the rest under a flag."""
        flag, rest = f"__unmatched{next(self.rewriter.numbers)}__", last.orelse
        self.loads[flag] += 1
        last.orelse = _filled(f"{flag} = True", last)
        return _filled(f"{flag} = False\nHEAD\nif {flag}:\n REST", head, HEAD=[head], REST=rest)

    def visit_For(self, node: ast.For) -> Any:
        self.depth += 1
        self.generic_visit(node)
        self.depth -= 1
        return node

    def visit_While(self, node: ast.While) -> Any:
        stored = _stored(node)
        is_plain = node.orelse or any(map(_leaves, node.body)) or not _can_move(node)
        defines = (*_SCOPES[:2], ast.ClassDef, ast.Import, ast.ImportFrom, ast.AnnAssign, ast.Match)
        if is_plain or stored & self.globals or any(isinstance(x, defines) for x in _own(node)):
            return self.visit_For(node)  # type: ignore[arg-type]
        filled = [
            x.value
            for x in ast.walk(node)
            if isinstance(x, ast.Subscript)
            if type(x.ctx) is ast.Store
        ]
        changed = sorted(stored | {x.id for x in filled if isinstance(x, ast.Name)})
        name = f"{TEMPORARY}{next(self.rewriter.numbers)}__"
        shared = sorted(stored) or [name]
        template = (
            f"if False:\n {' = '.join(shared)} = None\n"
            f"def {name}():\n nonlocal {', '.join(shared)}\n BODY\n"
            f"{LOOPS}.repeat(lambda: TEST, {name}, {self.site(node)}, {(*changed,)})"
        )
        self.depth += 1
        parts = {"TEST": self.test(node.test), "BODY": self.block(node.body)}
        self.depth -= 1
        return _filled(template, node, **parts)

    def visit_Assert(self, node: ast.Assert) -> Any:
        template = "if not TEST:\n raise AssertionError" + ("(MESSAGE)" if node.msg else "")
        return (
            self.visit(_filled(template, node, TEST=node.test, MESSAGE=node.msg)[0])
            if __debug__
            else node
        )

    def visit_Expr(self, node: ast.Expr) -> Any:
        called = getattr(node.value, "func", None)
        if getattr(getattr(called, "value", called), "id", "") not in _REPORTERS:
            return self.generic_visit(node)
        return _filled(f"if {RUNTIME}.is_taken():\n BODY", node, BODY=[node])

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_move(node):
            return self.generic_visit(node)
        template = f"{RUNTIME}.choose(TEST, lambda: A, lambda: B, {self.site(node)})"
        test, first, second = self.test(node.test), self.visit(node.body), self.visit(node.orelse)
        return _expression(template, node, TEST=test, A=first, B=second)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        if not _can_move(node):
            return self.generic_visit(node)
        values = list(map(self.test if hasattr(node, "is_test") else self.visit, node.values))
        result, is_and = values.pop(), isinstance(node.op, ast.And)
        for value in reversed(values):
            template = f"{RUNTIME}.connect({is_and}, A, lambda: B, {self.site(node)})"
            result = _expression(template, node, A=value, B=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return _expression(f"{RUNTIME}.negated(X)", node, X=self.test(node.operand))

    def visit_Compare(self, node: ast.Compare) -> Any:
        (first, *others), (middle, *rest) = node.ops, node.comparators
        if others and _can_move(node):
            left, right = (f"{TEMPORARY}{next(self.rewriter.numbers)}__" for _ in range(2))
            a, b = (ast.copy_location(ast.Name(x), node) for x in (left, right))
            pair = [ast.Compare(a, [first], [b]), ast.Compare(b, others, rest)]
            both = ast.BoolOp(ast.And(), [ast.copy_location(x, node) for x in pair])
            parts = {"A": node.left, "B": middle, "BOTH": ast.copy_location(both, node)}
            return self.visit(_expression(f"(lambda {left}, {right}: BOTH)(A, B)", node, **parts))
        self.generic_visit(node)
        wanted = getattr(middle, "value", None) if isinstance(middle, ast.Constant) else None
        if others or not isinstance(first, ast.Is | ast.IsNot) or type(wanted) is not bool:
            return node
        template = f"{RUNTIME}.is_exactly(X, {wanted}, {isinstance(first, ast.Is)})"
        return _expression(template, node, X=node.left)

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if node.args or node.keywords or isinstance(node.func, ast.Attribute):
            node.func = _expression(f"{RUNTIME}.callee(F)", node.func, F=node.func)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        is_fixed = isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple | ast.Starred)
        if is_fixed or not isinstance(node.ctx, ast.Load):
            return node
        return _expression(f"{RUNTIME}.item(A, K)", node, A=node.value, K=node.slice)


class _Functions(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self.file, self.numbers = file, itertools.count()

    def visit_Lambda(self, node: ast.Lambda) -> Any:
        node.body = _Branches(node, self).visit(node.body)
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.decorator_list = list(map(self.visit, node.decorator_list))  # for their lambdas
        node.args = self.visit(node.args)
        if not any(isinstance(x, ast.Yield | ast.YieldFrom) for x in _own(node)):
            ending = f"return {RUNTIME}.returned({RESULT})"
            start = _filled(f"{RESULT}, {RETURNED} = {RUNTIME}.MISSING, False", node.body[0])
            body = _Flags(self.numbers).block(
                [*node.body, *_filled(f"return {RUNTIME}.NOTHING", node.body[-1])], []
            )
            node.body = [*start, *body, *_filled(ending, node.body[-1])]
        node.body = _Branches(node, self).block(node.body)
        return node


def rewrite(module: ast.Module, file: str) -> ast.Module:
    return _Functions(file).visit(module)
