"""From a graph to a better graph, and from there to a plan of kernels.

`rewrites` holds the named rules, `contraction` orders products, `sparsity` finds patterns and lays
out CSR results, and `schedule` decides what is stored and what is fused.
"""

from derivant.optimize.pipeline import optimize, simplify, stabilise

__all__ = ["optimize", "simplify", "stabilise"]
