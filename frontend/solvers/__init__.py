"""Derivatives in the forms that solvers ask for, and derivatives of what a solver finds.

`scipy_forms` has operators, constraints and curve Jacobians; `nonlinear` has the problem object
for IPOPT; `roots` differentiates roots and fixed points. `routing` sends SciPy's own solvers, such
as those of `ode`, into the graph.
"""
