"""Functions in, functions out: derivatives, batches, loops and custom rules.

Each traces the user's function, changes the graph, and hands it to `calling`.
"""
