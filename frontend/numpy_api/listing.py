"""The tables of docs/numpy.md. Print them with `python -m derivant.numpy_api.listing`."""

from collections import defaultdict
from typing import Any, cast

from derivant.arrays.table import IMPLEMENTATIONS
from derivant.numpy_api.ufuncs import METHODS, Elementwise


def tables() -> str:
    groups: dict[str, list[str]] = defaultdict(list)
    distributions: dict[str, list[str]] = defaultdict(list)
    for name, implementation in sorted(IMPLEMENTATIONS.by_name.items()):
        module, _, function = name.rpartition(".")
        if hasattr(implementation, "formulas"):
            distributions[_code([*cast(Any, implementation).formulas])].append(function)
        elif module != "numpy":
            groups[f"`{module}`"].append(function)
        elif isinstance(implementation, Elementwise):
            groups["`numpy`: ufuncs"].append(function)
        else:
            topic = implementation.__module__.rpartition(".")[2]
            groups[f"`numpy`: {topic}"].append(function)
    groups["`numpy`: ufuncs' methods"] = sorted(METHODS)
    lines = ["| where | functions |", "|---|---|"]
    lines += [f"| {group} | {_code(groups[group])} |" for group in sorted(groups, key=_order)]
    lines += ["", "| `scipy.stats` | has a formula for |", "|---|---|"]
    lines += [f"| {_code(names)} | {methods} |" for methods, names in distributions.items()]
    return "\n".join(lines)


def _code(names: list[str]) -> str:
    return ", ".join("the density" if x == "density" else f"`{x}`" for x in names)


def _order(group: str) -> tuple[bool, str]:
    return ":" not in group, group


if __name__ == "__main__":
    print(tables())
