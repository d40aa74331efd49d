"""Having kernels notice whether what they write to a result is finite.

Each task adds up the values that it stores. If all those totals are finite, so is the result, and
nobody need read it again to look for NaN.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from derivant.expressions import functions as fn
from derivant.expressions.scalar import fold_all
from derivant.optimize.schedule.assembly import TileSum
from derivant.optimize.schedule.kernel import (
    Address,
    Buffer,
    Kernel,
    Schedule,
    Step,
    Store,
    leaves,
    task_axis,
)
from derivant.optimize.schedule.target import Target


def _watching(kernel: Kernel, result: Buffer, totals: Buffer) -> Kernel:
    def with_total(stores: Sequence[Store]) -> list[Store]:
        values = list(dict.fromkeys(x.value for x in stores if x.buffer is result))
        return [
            *stores,
            Store(totals, task_axis(totals.size).index, fold_all(fn.add, values), fn.add),
        ]

    inside = kernel.interior and kernel.interior._replace(stores=with_total(kernel.interior.stores))
    private = kernel.private | {totals: fn.add}
    return replace(kernel, stores=with_total(kernel.stores), interior=inside, private=private)


def _suits(step: Step, result: Buffer) -> bool:
    """A tile of a product has no register to spare."""
    if not isinstance(step, Kernel) or result in step.private:
        return False
    return not any(isinstance(x, TileSum) for x in step.nodes)


def with_sentinels(
    plan: Schedule, results: Collection[int], target: Target
) -> tuple[Schedule, dict[int, list[Buffer]]]:
    """The plan, and for those of the `results` that it now watches, the buffers of totals."""
    steps, addresses, end = list(plan.steps), dict(plan.addresses), plan.workspace_bytes
    sentinels: dict[int, list[Buffer]] = {}
    for position in results:
        result = plan.arguments[plan.inputs + position]
        users = [k for k, x in enumerate(steps) if any(result in y.memories() for y in leaves([x]))]
        is_large = result.size * result.dtype.itemsize > target.near_bytes
        if not is_large or not all(_suits(steps[k], result) for k in users):
            continue
        sentinels[position] = []
        for k in users:
            kernel = steps[k]
            assert isinstance(kernel, Kernel)
            if any(store.buffer is result for store in kernel.stores):
                totals = Buffer(kernel.tasks, result.dtype, -len(addresses))
                addresses[totals] = Address(len(plan.arguments) + 1, end := end + -end % 64)
                end += totals.size * totals.dtype.itemsize
                sentinels[position].append(totals)
                steps[k] = _watching(kernel, result, totals)
    return plan._replace(steps=steps, addresses=addresses, workspace_bytes=end), sentinels
