"""Initial value problems, integrated inside the graph.

`ivp` takes SciPy's calls and hands back a `solution`. A `problem` closes the user's function into a
`system`, which `integration` advances with one of the `steppers`: `runge_kutta`, `rosenbrock` or
`bdf`. `sensitivities` gives the result its derivatives.
"""
