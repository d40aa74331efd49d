"""Showing what Derivant holds: formulas, sparsity, graphs, rewrites, kernels and time.

Each view is an object whose `str` is plain text, and which a notebook shows as HTML or LaTeX.
"""

from derivant.display.formulas import latex, text

__all__ = ["latex", "text"]
