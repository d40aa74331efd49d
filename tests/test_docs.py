"""Every Python block in the manual runs. The blocks of a page share a namespace."""

import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_a_page_runs(page, tmp_path, monkeypatch):
    text, code = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        if ".ipyopt(" in block[1] and not find_spec("ipyopt"):  # CI installs it
            continue
        # Each line keeps its number, for the traceback.
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code, "utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
