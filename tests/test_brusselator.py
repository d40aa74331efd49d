import re
import runpy
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "brusselator.py"


def test_brusselator(backend, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["brusselator.py", "--size", "6", "--backend", backend])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    assert f"({backend})" in printed and "72 unknowns, 432 entries" in printed
    assert float(re.search(r"at most (\S+)\.", printed)[1]) < 1e-3
