"""Showing what Derivant holds: formulas, sparsity, graphs, rewrites, kernels and time.

Each view is an object whose `str` is plain text, and which a notebook shows as HTML or LaTeX.

`formulas` takes a graph through three passes that serve only the reader: `familiar` replaces
methods by what they compute, `cases` sorts out choices, and `collecting` does the algebra. Then
`matrices` and `indices` read the graph into `forms`, which `spelling` names and writes.
"""

from derivant.display.formulas import formula_of

__all__ = ["formula_of"]
