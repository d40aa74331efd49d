"""The bridge to SymPy: its expressions become graph nodes, and a graph becomes its expressions.

`recipes` reads an expression once into a list of steps, which `operations` gives their meaning.
"""

from derivant.symbolic.entries import to_sympy
from derivant.symbolic.lambdas import from_sympy, lambdify

__all__ = ["from_sympy", "lambdify", "to_sympy"]
