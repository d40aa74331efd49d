"""Initial value problems, integrated inside the graph.

`ivp` takes SciPy's calls and hands back SciPy's results. It closes the user's function into a
`system`, which `integration` advances with one of the `steppers`. `sensitivities` gives the result
its derivatives.
"""
