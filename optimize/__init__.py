"""From a graph to a better graph, and from there to a plan of kernels.

`rewrites` holds the named rules, `rerolling`, `ragged` and `recurrences` make arrays and loops of
what Python unrolled, `contraction` and `sparse_products` arrange products, `sparsity` finds
patterns and lays out CSR results, and `schedule` decides what is stored and what is fused.
"""

from derivant.optimize.pipeline import optimize, simplify, stabilise, textbook
from derivant.optimize.rerolling import reroll

__all__ = ["optimize", "reroll", "simplify", "stabilise", "textbook"]
