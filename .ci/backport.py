"""Rewrites the Python files under some folders in the syntax of Python 3.14.

conda-forge has no Python 3.15 for Windows yet. Delete this once it has.
"""

import ast
import sys
from collections import defaultdict
from pathlib import Path


class Backport(ast.NodeTransformer):
    def __init__(self, module):
        # What to evaluate in place of each name that is new, or is imported lazily.
        self.imports = defaultdict(list)
        self.imports["frozendict"].append("dict")
        for node in ast.walk(module):
            for alias in node.names if getattr(node, "is_lazy", False) else ():
                if isinstance(node, ast.ImportFrom):
                    call = f"__import__({node.module!r}, fromlist=[{alias.name!r}]).{alias.name}"
                else:
                    call = f"__import__({alias.name!r}, fromlist={['_'] * bool(alias.asname)})"
                self.imports[alias.asname or alias.name.partition(".")[0]].append(call)

    def visit_Import(self, node):
        return ast.Pass() if node.is_lazy else node

    visit_ImportFrom = visit_Import

    def visit_Name(self, node):
        if node.id in self.imports and isinstance(node.ctx, ast.Load):
            return ast.parse(f"[{', '.join(self.imports[node.id])}][0]", mode="eval").body
        return node

    def visit_ListComp(self, node):
        self.generic_visit(node)
        if isinstance(node.elt, ast.Starred):
            node.generators.append(ast.comprehension(ast.Name("_item"), node.elt.value, [], 0))
            node.elt = ast.Name("_item")
        return node

    visit_SetComp = visit_GeneratorExp = visit_ListComp

    def visit_DictComp(self, node):
        self.generic_visit(node)
        if node.value is None:
            items = ast.Call(ast.Attribute(node.key, "items"))
            node.generators.append(ast.comprehension(ast.Name("_key, _value"), items, [], 0))
            node.key, node.value = ast.Name("_key"), ast.Name("_value")
        return node


for folder in sys.argv[1:]:
    for path in Path(folder).rglob("*.py"):
        module = ast.parse(path.read_text(encoding="utf-8"))
        path.write_text(ast.unparse(Backport(module).visit(module)), encoding="utf-8")
