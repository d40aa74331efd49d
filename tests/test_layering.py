import ast
from collections import Counter
from pathlib import Path

import networkx as nx
import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = ["expressions", "computations", "optimize", "backends", "frontend"]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_a_folder_imports_only_from_those_above_it(layer):
    allowed = tuple(f"derivant.{name}." for name in LAYERS[: LAYERS.index(layer) + 1])
    paths = list((ROOT / layer).rglob("*.py"))
    assert paths
    for path in paths:
        ours = [f"{name}." for name in imported_names(path) if f"{name}.".startswith("derivant.")]
        assert [name for name in ours if not name.startswith(allowed)] == [], path


def source_files():
    """By the names under which they are imported."""
    found = {}
    for layer in LAYERS:
        for path in (ROOT / layer).rglob("*.py"):
            parts = ["derivant", *path.relative_to(ROOT).with_suffix("").parts]
            found[".".join(part for part in parts if part not in ("frontend", "__init__"))] = path
    return found


def import_graph():
    """Imports inside functions, lazy ones and those for type checkers all count."""
    files, graph = source_files(), nx.DiGraph()
    for module, path in files.items():
        for name in imported_names(path):
            if (target := name if name in files else name.rpartition(".")[0]) in files:
                graph.add_edge(module, target)
    return graph


def test_no_import_circle_has_more_than_three_files():
    circles = nx.strongly_connected_components(import_graph())
    assert [sorted(circle) for circle in circles if len(circle) > 3] == []


def test_no_file_name_is_used_twice():
    counts = Counter(path.name for path in source_files().values())
    assert [name for name, count in counts.items() if count > 1] == ["__init__.py"]


def test_the_front_end_has_at_most_five_loose_files():
    assert len(list((ROOT / "frontend").glob("*.py"))) <= 5
