from pathlib import Path

from derivant.numpy_api.listing import tables


def test_the_manual_lists_what_is_supported():
    page = Path(__file__).parents[3] / "docs" / "numpy.md"
    assert page.read_text().endswith(tables() + "\n"), "run python -m derivant.numpy_api.listing"
