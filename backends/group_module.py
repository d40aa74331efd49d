"""A module for a GPU: each kernel with work for several items is a launch of work-groups."""

from collections.abc import Sequence
from functools import cached_property

from derivant.backends.group_printer import GroupPrinter
from derivant.backends.module import Action, Launch, ModulePrinter
from derivant.optimize.schedule.gpu.work_groups import Tiling, tile
from derivant.optimize.schedule.kernel import Kernel, Step, leaves


class GroupModulePrinter(ModulePrinter):
    @cached_property
    def tilings(self) -> dict[Kernel, Tiling]:
        found = {x: tile(x, self.target) for x in self.numbers if isinstance(x, Kernel)}
        return {kernel: tiling for kernel, tiling in found.items() if tiling}

    def _has_own_printer(self, kernel: Kernel) -> bool:
        return kernel in self.tilings

    def _source(self, kernel: Kernel, name: str, blocks: Sequence[int]) -> str:
        if kernel not in self.tilings:
            return super()._source(kernel, name, blocks)
        # A third at first, which lets a compute unit hold several groups.
        room, addresses = self.target.local_bytes // 3, self.schedule.addresses
        while True:
            printer = GroupPrinter(kernel, self.dialect, addresses, self.tilings[kernel], room)
            body = printer.body()
            if printer.local_bytes <= self.target.local_bytes or not room:
                break
            room //= 2
        size = f"__attribute__((reqd_work_group_size({self.target.group_size}, 1, 1)))"
        head = f"__kernel void {name}({', '.join(self._parameters(blocks))}) {{"
        return "\n".join([size, head, *body, "}"])

    def _is_parallel(self, step: Step) -> bool:
        return super()._is_parallel(step) or any(x in self.tilings for x in leaves([step]))

    def _own_action(self, step: Step) -> Action | None:
        if not isinstance(step, Kernel) or step not in self.tilings:
            return super()._own_action(step)
        name = self.kernels[self.numbers[step]].name
        groups = step.tasks if step.private else self.tilings[step].tiles
        return Launch(name, groups, self._blocks([step]), name, self.target.group_size)
