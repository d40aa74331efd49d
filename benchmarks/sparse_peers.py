"""The peers of the sparse family."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from .workload import CASADI_JIT, Contender, casadi_contender, casadi_symbols, jax_contender


@dataclass
class Elements:
    """A model as a sum of like elements, for the peers that map a small function.

    Element e reads x[columns[e]] and row e of the model's other argument, if it has one. It adds
    `function(xp, x, *data)` to the outputs rows[e], or with no rows to a scalar energy.
    """

    function: Callable
    columns: np.ndarray
    rows: np.ndarray | None = None

    def positions(self, i, j):
        """Where the entries (i, j) of each element's derivative lie in the whole matrix."""
        rows = self.columns if self.rows is None else self.rows
        return rows[:, i].ravel(), self.columns[:, j].ravel()

    def symbolic(self, data):
        """One element in CasADi: its inputs and its output."""
        import casadi as ca

        sizes = [a[0].size for a in (self.columns, *data)]
        inputs, entries = zip(*map(casadi_symbols, sizes))
        output = self.function(np, *entries)
        return inputs, output if self.rows is None else ca.vcat(list(output))

    def differentiate(self, y, x):
        import casadi as ca

        return ca.hessian(y, x)[0] if self.rows is None else ca.jacobian(y, x)

    def apply(self, mapped, kind, args):
        """Symbols of `kind` for the model's arguments, and a mapped function of them."""
        count, width = self.columns.shape
        x, *data = inputs = [kind.sym("x", a.size) for a in args]
        gathered = x[self.columns.ravel().tolist()].reshape((width, count))
        return inputs, mapped(gathered, *(d.reshape((-1, count)) for d in data))


def casadi_sum(targets, values):
    """out[targets[k]] += values[k]"""
    import casadi as ca

    n = len(targets)
    adder = sp.csc_matrix((np.ones(n), targets, np.arange(n + 1)))
    return ca.mtimes(ca.DM(adder), ca.vec(values))


def casadi_matrix(function, args, rows, columns, shape) -> Contender:
    flat = [a.ravel() for a in args]
    return casadi_contender(
        function, flat, lambda out: sp.coo_array((out[0], (rows, columns)), shape)
    )


def casadi_sx(elements, args, shape) -> Contender:
    """The whole model as scalar expressions, differentiated and interpreted by CasADi."""
    import casadi as ca

    inputs, output = elements.symbolic(args[1:])
    mapped = ca.Function("element", inputs, [output]).map(len(elements.columns))
    inputs, y = elements.apply(mapped, ca.SX, args)
    y = ca.sum2(y) if elements.rows is None else casadi_sum(elements.rows.ravel(), y)
    matrix = elements.differentiate(y, inputs[0])
    function = ca.Function("derivative", inputs, [matrix])
    return casadi_matrix(function, args, *matrix.sparsity().get_triplet(), shape)


def casadi_map(elements, args, shape) -> Contender:
    """One element's derivative, mapped and compiled; entries that collide are then summed.

    This needs no colouring, and keeps the index tables away from the C compiler.
    """
    import casadi as ca

    inputs, output = elements.symbolic(args[1:])
    block = elements.differentiate(output, inputs[0])
    element = ca.Function("element", inputs, [ca.vcat(block.nonzeros())], {"cse": True})
    loop = element.map(len(elements.columns))
    compiled = ca.Function("loop", inputs := loop.mx_in(), loop.call(inputs), CASADI_JIT)
    inputs, values = elements.apply(compiled, ca.MX, args)
    rows, columns = elements.positions(*block.sparsity().get_triplet())
    keys, slots = np.unique(rows * shape[1] + columns, return_inverse=True)
    if len(keys) < len(slots):
        values, (rows, columns) = casadi_sum(slots, values), np.divmod(keys, shape[1])
    return casadi_matrix(ca.Function("derivative", inputs, [values]), args, rows, columns, shape)


def jax_asdex(model, args, shape, hessian) -> Contender:
    """Sparsity detection, colouring, and one product for each colour."""
    import jax.numpy as jnp

    from .asdex_peer import asdex

    def read(matrix):
        return sp.coo_array((np.asarray(matrix.data), np.asarray(matrix.indices).T), shape)

    transform = asdex.hessian if hessian else asdex.jacobian
    return jax_contender(transform(partial(model, jnp), *args), args, read=read)


def jax_blocks(elements, args, shape) -> Contender:
    """A dense Jacobian for each element, unassembled: for models whose blocks never overlap."""
    import jax

    height, width = elements.rows.shape[1], elements.columns.shape[1]
    block = (jax.jacrev if height < width / 4 else jax.jacfwd)(
        partial(elements.function, jax.numpy)
    )

    def read(blocks):
        positions = elements.positions(*np.indices((height, width)))
        return sp.coo_array((np.ravel(blocks), positions), shape)

    return jax_contender(lambda x, *d: jax.vmap(block)(x[elements.columns], *d), args, read=read)
