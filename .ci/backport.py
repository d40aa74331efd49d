"""Rewrites a folder that holds a copy of the package, so that it runs on Python 3.14.

conda-forge has no Python 3.15 for Windows yet. Delete this once it has.
"""

import ast
import sys
from collections import defaultdict
from pathlib import Path

# Stand-ins for the names that are new in 3.15.
PRELUDE = """
import builtins, types
builtins.frozendict = type("frozendict", (dict,), {"__hash__": lambda x: hash(frozenset(x))})
builtins.sentinel = type("sentinel", (), {"__init__": lambda self, name: None})
types.LazyImportType = type("lazy_import", (), {})
"""


class Backport(ast.NodeTransformer):
    def __init__(self, module):
        # What to evaluate in place of each name that is imported lazily.
        self.imports = defaultdict(list)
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


folder = Path(sys.argv[1])
for path in folder.rglob("*.py"):
    module = ast.parse(path.read_text(encoding="utf-8"))
    prelude = PRELUDE if path == folder / "derivant" / "__init__.py" else ""
    path.write_text(prelude + ast.unparse(Backport(module).visit(module)), encoding="utf-8")
