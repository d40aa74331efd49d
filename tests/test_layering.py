import ast
from pathlib import Path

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
