import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs_to_its_pictures(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=300).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    # A view that fails to draw is reported in its cell, but does not stop the notebook.
    assert not [output for output in outputs if output.output_type == "error"]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    # A solver that fails gives NaN.
    assert not [x.text for x in outputs if re.search(r"\bnan\b", x.get("text", ""))]
