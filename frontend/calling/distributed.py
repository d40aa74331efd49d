"""Compiled functions on the row blocks of Dask arrays. Dask is the extra `derivant[dask]`."""

import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from derivant import trees
from derivant.expressions.errors import DerivantError
from derivant.transforms.derivatives import hessian, jit, value_and_grad

# How many partial sums one task adds. The tree is fixed, so a sum repeats bit for bit.
_FAN_IN = 8


@lru_cache(maxsize=32)
def _compiled(pickled: bytes) -> Callable[..., Any]:
    """A worker compiles a function once, however many blocks and calls it comes with."""
    return jit(pickle.loads(pickled))


def _call(pickled: bytes, form: trees.Structure, *leaves: Any) -> Any:
    return _compiled(pickled)(*trees.unflatten(form, leaves))


def _is_blocked(value: Any) -> bool:
    import dask.array

    return isinstance(value, dask.array.Array)


def _tasks(f: Callable[..., Any], args: Sequence[Any]) -> tuple[list, tuple[int, ...]]:
    """A delayed call of `f` on each block of rows, and the number of rows in each."""
    import cloudpickle
    import dask

    leaves, form = trees.flatten(tuple(args))
    arrays = [x for x in leaves if _is_blocked(x)]
    lengths = [x.shape[0] if x.ndim else None for x in arrays]
    if len(set(lengths)) != 1 or not all(x.ndim and np.isfinite(x.shape).all() for x in arrays):
        raise DerivantError(
            f"Expected Dask arrays with one known number of rows, but found {lengths or 'none'}.",
            "Pass the data as Dask arrays; compute_chunk_sizes() finds unknown lengths.",
        )
    rows = arrays[0].chunks[0]
    given: list = [cloudpickle.dumps(f), form, *leaves]
    columns = [
        x.rechunk((rows, *[-1] * (x.ndim - 1))).to_delayed().ravel()
        if _is_blocked(x)
        else [dask.delayed(x, traverse=False)] * len(rows)
        for x in given
    ]
    return [dask.delayed(_call)(*block) for block in zip(*columns)], rows


def map_blocks(f: Callable[..., Any], *args: Any) -> Any:
    """The lazy Dask array of `f` on each block of rows, for an `f` that keeps the rows.

    Dask arrays in `args`, at any depth, are cut into rows alike; every block gets the rest whole.
    """
    import dask.array

    tasks, rows = _tasks(f, args)
    # The results' shapes and dtypes come from tracing each distinct block size here.
    models, (leaves, form) = {}, trees.flatten(args)
    for count in set(rows):
        blocks = [np.zeros((count, *x.shape[1:]), x.dtype) if _is_blocked(x) else x for x in leaves]
        outputs = jit(f).program(*trees.unflatten(form, blocks)).graph
        if len(outputs) != 1 or outputs[0].shape[:1] != (count,):
            raise DerivantError(
                f"map_blocks needs one array with a row for each of a block's {count} rows, "
                f"but the function returns shapes {[y.shape for y in outputs]}.",
                "Use dv.sum_blocks for what is summed over the rows.",
            )
        models[count] = outputs[0].shape, outputs[0].dtype
    return dask.array.concatenate(
        [dask.array.from_delayed(task, *models[count]) for task, count in zip(tasks, rows)]
    )


def _add(first: Any, *rest: Any) -> Any:
    """Add arrays and sparse matrices, in their tuples, lists and dicts."""
    if isinstance(first, dict):
        return {key: _add(x, *[other[key] for other in rest]) for key, x in first.items()}
    if isinstance(first, tuple | list):
        return getattr(first, "_make", type(first))(map(_add, first, *rest))
    return None if first is None else sum(rest, first)


def sum_blocks(f: Callable[..., Any], *args: Any) -> Any:
    """The sum of what `f` returns on each block of rows, computed on Dask's current scheduler."""
    import dask

    tasks, _ = _tasks(f, args)
    while len(tasks) > 1:
        groups = [tasks[k : k + _FAN_IN] for k in range(0, len(tasks), _FAN_IN)]
        tasks = [dask.delayed(_add)(*group) for group in groups]
    return tasks[0].compute()


def _second_order(loss: Callable[..., Any], *args: Any) -> tuple:
    return *value_and_grad(loss)(*args), hessian(loss)(*args)


def sum_derivatives(loss: Callable[..., Any], parameters: Any, *args: Any) -> tuple:
    """The value, gradient and Hessian of `loss(parameters, *args)`, summed over blocks of rows."""
    return sum_blocks(partial(_second_order, loss), parameters, *args)
