"""What is installed and what is documented both match the source."""

import re
import tomllib
from pathlib import Path

import derivant as dv

ROOT = Path(__file__).parents[1]


def test_every_source_folder_is_a_listed_package():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in settings["package-dir"].items()
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(settings["packages"])


def test_every_public_name_is_on_the_api_page():
    names = re.findall(r"`(?:with )?(\w+)[(`]", (ROOT / "docs" / "api.md").read_text())
    assert not set(dv.__all__).difference(names)


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [x.name for x in (ROOT / "docs").glob("*.md") if f"(docs/{x.name})" not in readme]
