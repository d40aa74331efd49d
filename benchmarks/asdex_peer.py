"""asdex 0.5, which imports a private class that JAX has since merged into another."""

import importlib

from jax._src import core

core.ClosedJaxpr = core.Jaxpr
asdex = importlib.import_module("asdex")
