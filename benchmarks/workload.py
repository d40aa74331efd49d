"""What a workload is, and the peers that several families share.

A model takes its array module first, so NumPy, JAX and torch run the same formula. Libraries
are imported where they are used, so that a contender's process holds no other contender.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np


class Contender(NamedTuple):
    """`fn(*args)` is timed. `read` turns its result into comparable arrays, off the clock."""

    fn: Callable
    args: tuple
    read: Callable = lambda result: result


@dataclass
class Workload:
    args: tuple
    derive: Callable[[Any], Callable]  # from the derivant module to the function to compile
    peers: dict[str, Callable[[], Contender]]  # by "library" or "library-formulation"
    operations: float = 0  # the least floating-point work known, where that sets the floor

    def derivant(self, backend: str | None = None) -> tuple[Callable, tuple]:
        import derivant as dv

        backend = None if backend == "default" else backend
        return dv.jit(self.derive(dv), backend=backend), self.args


def normal(*shapes, dtype=np.float64) -> list[np.ndarray]:
    """Standard normal arrays, the same in every process."""
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, dtype) for shape in shapes]


def logsumexp(xp, z):
    """Over the last axis."""
    top = xp.amax(z, axis=-1, keepdims=True)
    return top[..., 0] + xp.log(xp.sum(xp.exp(z - top), axis=-1))


def rk4(rate, y, dt):
    k1 = rate(y)
    k2 = rate(y + dt / 2 * k1)
    k3 = rate(y + dt / 2 * k2)
    k4 = rate(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def jax_contender(fn, args, **options) -> Contender:
    """`fn` compiled, its arguments on the device already, and its result waited for."""
    import jax

    compiled = jax.jit(fn)
    return Contender(
        lambda *a: jax.block_until_ready(compiled(*a)), jax.device_put(args), **options
    )


def jax_gradient(model, args, argnums, value) -> Contender:
    import jax

    transform = jax.value_and_grad if value else jax.grad
    return jax_contender(transform(partial(model, jax.numpy), argnums), args)


def torch_gradient(model, args, argnums, value) -> Contender:
    import torch

    transform = torch.func.grad_and_value if value else torch.func.grad
    fn = torch.compile(transform(lambda *a: model(torch, *a), argnums), fullgraph=True)
    tensors = tuple(map(torch.from_numpy, args))
    return Contender(fn, tensors, lambda result: result[::-1] if value else result)


def gradient_workload(model, args, argnums=0, *, value, operations=0, **formulas) -> Workload:
    """A gradient, with the value if asked, against JAX and torch.compile.

    `formulas` adds or replaces a peer's formula: `jax_planar=f` enters f as "jax-planar", and
    `torch=None` leaves torch out.
    """
    builders = {"jax": jax_gradient, "torch": torch_gradient}
    peers = {
        name.replace("_", "-"): partial(builders[name.split("_")[0]], f, args, argnums, value)
        for name, f in ({"jax": model, "torch": model} | formulas).items()
        if f
    }
    return Workload(
        args,
        lambda dv: (dv.value_and_grad if value else dv.grad)(partial(model, np), argnums),
        peers,
        operations,
    )


CASADI_JIT = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O3", "-march=native"]}}


def casadi_symbols(size: int):
    """A vector of SX symbols, and the same as an object array on which NumPy code can run."""
    import casadi as ca

    vector, entries = ca.SX.sym("x", size), np.empty(size, object)
    for k in range(size):
        entries[k] = vector[k]
    return vector, entries


def casadi_contender(function, args, read=lambda outputs: outputs) -> Contender:
    """CasADi's fastest call: no conversion or allocation. `read` gets the outputs' nonzeros."""
    buffer, call = function.buffer()
    inputs = [np.ravel(a, order="F") for a in args]
    outputs = [np.zeros(function.nnz_out(k)) for k in range(function.n_out())]
    for k, array in enumerate(inputs):
        buffer.set_arg(k, memoryview(array))
    for k, array in enumerate(outputs):
        buffer.set_res(k, memoryview(array))
    call.owners = function, buffer, inputs  # the call itself holds bare pointers
    return Contender(call, (), lambda _: read(outputs))
