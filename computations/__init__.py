"""The tensor graph and its derivatives.

`nodes` defines the producers, `build` and `layout` construct them, and `evaluate` gives their
NumPy meaning. `terms` is the scatter normal form that holds a derivative's structure, which
`merging` and `collapsing` keep small; `strategies` says how it passes through each producer, and
`delta` drives it through a graph. `singular` marks where the chain rule may fail at a point, and
`probing`, `precise` and `decisions` serve the slow path that takes the limit there.
A graph goes in, and the graph of its derivative comes out.
"""
