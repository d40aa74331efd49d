"""Calls that need not wait: `submit` and its handles, and arrays that stay on a device.

One thread starts all submitted calls, in order. On an OpenCL device it only enqueues them, and
their results carry the events that later calls wait for.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from derivant import trees
from derivant.arrays.constants import graph_dtype
from derivant.backends import Program, choice, memory
from derivant.backends.opencl import drivers
from derivant.backends.settling import Settler
from derivant.calling import nans, shortcuts
from derivant.calling.arguments import clean
from derivant.calling.compiled import Compiled
from derivant.calling.shortcut_source import Writer
from derivant.calling.specialisation import Specialisation
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import Shape

# Importing pyopencl is slow, and calls on the host do without it.
lazy from derivant.backends.opencl.nan_search import nan_search
lazy from derivant.backends.opencl.queueing import device_memory

if TYPE_CHECKING:
    from derivant.backends.opencl.device_memory import DeviceMemory


class DeviceCSR(NamedTuple):
    """A sparse result on a device, as three `pyopencl.array.Array`s."""

    data: Any
    indices: Any
    indptr: Any
    shape: Shape

    def get(self) -> Any:
        from scipy.sparse import csr_array

        return csr_array(tuple(map(_on_host, self[:3])), self.shape)


@dataclass
class _Later:
    """An argument whose value is on a device, or not yet computed. Pinning it waits for it."""

    shape: Shape
    dtype: np.dtype
    home: DeviceMemory | None
    value: Callable[[], Any]

    def copy(self) -> np.ndarray:
        return _on_host(self.value()).copy()

    def item(self) -> Any:
        return self.copy().item()

    def tobytes(self) -> bytes:
        return self.copy().tobytes()


def _is_device_array(leaf: Any) -> bool:
    return trees.is_remote(leaf) and not isinstance(leaf, Handle)


def _home(array: Any) -> DeviceMemory:
    device = array.queue.device if array.queue else array.context.devices[0]
    return device_memory(drivers.described(device), array.context)


def _on_host(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else _home(array).fetch(array)


def _on_device(array: Any) -> Any:
    if trees.is_remote(array):
        return array
    device = max(choice.matching_devices(), key=lambda device: device.kind == "gpu")
    return device_memory(device).copy_of(array)


def to_device(value: Any) -> Any:
    """The array, or each in a nest of them, as a `pyopencl.array.Array`; on a GPU if there is one.

    A compiled function runs where such arguments are, and leaves its results there.
    """
    return trees.map_leaves(lambda x: x if trees.is_remote(x) else _on_device(clean(x)), value)


def _nested(found: Specialisation, arrays: Iterator) -> Any:
    """The device arrays that a program wrote, as the function returns them."""
    leaves = [
        DeviceCSR(next(arrays), next(arrays), next(arrays), shape) if shape else next(arrays)
        for shape in found.program.signature.matrices
    ]
    return trees.unflatten(found.result_form, leaves)


class Handle:
    """A call that has been submitted. It can stand for its result in another call."""

    def __init__(self, found: Specialisation, future: Future[list]) -> None:
        self._found, self._future, self._process = found, future, os.getpid()
        self._ended: list | None = None
        future.add_done_callback(self._keep)

    def _keep(self, future: Future[list]) -> None:
        self._ended = None if future.exception() else future.result()

    def _outputs(self) -> list:
        """Wait for the arrays that the program writes."""
        if self._ended is None:
            self._refuse_after_fork()
            self._ended = self._future.result()
        return self._ended

    def _refuse_after_fork(self) -> None:
        if self._process != os.getpid():
            raise DerivantError(
                "This call had no result yet when the process was forked, so it never will here.",
                "Wait for its result() before the fork, or submit it again.",
            )

    def done(self) -> bool:
        """Whether the call has ended, well or badly."""
        if self._ended is None:
            self._refuse_after_fork()
            if not self._future.done() or self._future.exception():
                return self._future.done()
        arrays = [x for x in self._outputs() if not isinstance(x, np.ndarray)]
        return all(event.command_execution_status <= 0 for x in arrays for event in x.events)

    def result(self) -> Any:
        """Wait, and return what a plain call would. It raises what this or an earlier call did."""
        arrays = []
        for x in self._outputs():
            arrays.append(memory.results.get().empty(x.shape, x.dtype))
            if isinstance(x, np.ndarray):
                arrays[-1][...] = x
            else:
                _home(x).fetch(x, arrays[-1])
        leaves = [y if y.shape else y[()] for y in self._found.program.results(arrays)]
        return trees.unflatten(self._found.result_form, leaves)

    def on_device(self) -> Any:
        """The result as `pyopencl.array.Array`s, which may still be being computed."""
        return _nested(self._found, map(_on_device, self._outputs()))

    def _array(self, position: int) -> Any:
        return self._outputs()[position]

    def _as_argument(self) -> tuple[list, trees.Structure]:
        signature, home = self._found.program.signature, _memory_of(self._found)
        if any(signature.matrices):  # A sparse argument is a constant, so it must be known now.
            return trees.flatten(self.result())
        arrays = enumerate(signature.arrays[: len(signature.matrices) - bool(self._found.assumed)])
        leaves = [_Later(*kind, home, partial(self._array, k)) for k, kind in arrays]
        return leaves, self._found.result_form


def _opened(form: trees.Structure, given: Iterator, leaves: list) -> trees.Structure:
    """The structure with that of its result in place of each handle; its leaves join `leaves`."""
    if isinstance(form, trees.Branch):
        return form._replace(children=tuple([_opened(x, given, leaves) for x in form.children]))
    if form is None:
        leaf = next(given)
        own, form = leaf._as_argument() if isinstance(leaf, Handle) else ([leaf], None)
        leaves += own
    return form


def _memory_of(found: Specialisation) -> DeviceMemory | None:
    runtime = getattr(found.program.executable, "runtime", None)
    return runtime and runtime.memory


def _can_stay(array: Any) -> bool:
    return array.flags.c_contiguous and graph_dtype(array.dtype) == array.dtype


def _argument(leaf: Any) -> Any:
    if isinstance(leaf, _Later):
        return leaf
    if not trees.is_remote(leaf):
        return clean(leaf)
    if _can_stay(leaf):
        return _Later(leaf.shape, leaf.dtype, _home(leaf), lambda: leaf)
    array = clean(_on_host(leaf))
    return _Later(array.shape, array.dtype, _home(leaf), lambda: array)


def specialise(
    function: Compiled, leaves: list, form: trees.Structure
) -> tuple[Specialisation, list, list | None]:
    """The function compiled for where its arguments are, and those that it takes at run time.

    If only a run can tell which program suits them, the outputs of that run come last.
    """
    given, leaves = iter(leaves), []
    form = _opened(form, given, leaves)
    arrays = [*map(_argument, leaves)]
    home = next((x.home for x in arrays if isinstance(x, _Later) and x.home), None)
    if home:
        twins = vars(function).setdefault("_on_devices", {})
        function = twins.get(home) or twins.setdefault(home, type(function)(*function._recipe))
    place = (drivers.described(home.device), home.queue.context) if home else None
    token = choice.resident.set(place)
    try:
        found, outputs = function._select(form, leaves, arrays, partial(_attempt, arrays))
    finally:
        choice.resident.reset(token)
    return found, [arrays[k] for k in found.free], outputs


def _attempt(arrays: list, found: Specialisation, checks_path: bool) -> Any:
    if not found.may_diverge:
        return None
    arguments = [arrays[k] for k in found.free]
    outputs = _run(found.program, *_placed(found, arguments))
    if checks_path and not _keeps_path(found, outputs):
        return NotImplemented
    return _start(found, arguments) if nans.watchers else outputs


def _keeps_path(found: Specialisation, outputs: list) -> bool:
    """Whether the program's assumptions held. Their flag is its last result."""
    return not found.assumed or bool(_on_host(outputs[-1 - bool(found.program.signature.checks)]))


def _placed(found: Specialisation, arguments: Sequence) -> tuple[DeviceMemory | None, list]:
    """Where the program runs, and its arguments, each of them there or on the host."""
    home = _memory_of(found)
    arrays = [x.value() if isinstance(x, _Later) else x for x in arguments]
    stay = [isinstance(x, _Later) and home is not None and x.home is home for x in arguments]
    return home, [x if stays else _on_host(x) for x, stays in zip(arrays, stay)]


def _start(found: Specialisation, arguments: Sequence) -> list:
    """The arrays that the program writes. Only host libraries and checks make it wait."""
    home, arrays = _placed(found, arguments)
    if nans.watchers:
        nans.inspect(found.program, [*map(_on_host, arrays)])
    return _run(found.program, home, arrays)


def _run(program: Program, home: DeviceMemory | None, arrays: Sequence) -> list:
    if home:
        outputs = program.executable.enqueue(arrays)  # type: ignore[attr-defined]
    else:
        outputs = [memory.POOL.empty(shape, dtype) for shape, dtype in program.signature.arrays]
        program.executable.run(arrays, outputs)
    if program.settle:
        outputs = _settled(program.settle, home, arrays, outputs)
    if program.signature.checks:
        program.check(_on_host(outputs[-1]))
    return outputs


def _settled(settle: Settler, home: DeviceMemory | None, arrays: Sequence, outputs: list) -> list:
    """The outputs, with limits in place of the NaNs at singular points. That is the host's work."""
    if home and not nan_search(home)([outputs[k] for k in settle.derivatives]):
        return outputs
    written = [*map(_on_host, outputs)]
    settle([*map(_on_host, arrays)], written)
    return [*map(home.copy_of, written)] if home else written


@cache
def _starter(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "derivant")


def submit(function: Compiled, leaves: list, form: trees.Structure) -> Handle:
    found, arguments, outputs = specialise(function, leaves, form)
    if outputs is not None or any(map(_is_device_array, leaves)):
        return _started(found, arguments, outputs)
    # The caller may go on to change its arrays.
    arguments = [x if isinstance(x, _Later) else x.copy() for x in arguments]
    return Handle(found, _starter(os.getpid()).submit(_start, found, arguments))


def _started(found: Specialisation, arguments: Sequence, outputs: list | None) -> Handle:
    """In this thread, so that what the caller enqueues next on its arrays comes after the call."""
    future: Future[list] = Future()
    try:
        future.set_result(_start(found, arguments) if outputs is None else outputs)
    except Exception as error:
        future.set_exception(error)
    return Handle(found, future)


def call(function: Compiled, leaves: list, form: trees.Structure, out: Any) -> Any:
    """A plain call with handles or device arrays. The latter keep the results on the device."""
    if out is not None:
        raise DerivantError(
            "out= is for calls on NumPy arrays.", "Use the result that is returned."
        )
    found, arguments, outputs = specialise(function, leaves, form)
    handle = _started(found, arguments, outputs)
    if not any(map(_is_device_array, leaves)):
        return handle.result()
    if shortcut := _shortcut(found, leaves):
        function._prefer(shortcut)
    return handle.on_device()


def _shortcut(found: Specialisation, leaves: list) -> shortcuts.Shortcuts | None:
    """From arguments like these straight to the result, if those on the device can stay there."""
    if "_on_device" in vars(found):
        return vars(found)["_on_device"]
    home = _memory_of(found)
    if not home or not shortcuts.can_repeat(found) or any(isinstance(x, Handle) for x in leaves):
        return None
    writer = Writer(found)
    writer.check("out is None")
    for k, leaf in enumerate(leaves):
        x = writer.places[k]
        if not trees.is_remote(leaf):
            writer.check_leaf(k)
            writer.convert(k, clean)
        elif k in found.pinned or not _can_stay(leaf) or _home(leaf) is not home:
            return None
        else:
            facts = f"(type({x}), {x}.shape, {x}.strides, {x}.dtype)"
            writer.check(f"{facts} == {{0}}", (type(leaf), leaf.shape, leaf.strides, leaf.dtype))
            writer.check(f"{x}.queue in {{0}}", (home.queue, leaf.queue or home.queue))

    def run(*arrays: Any) -> Any:
        outputs = _run(found.program, home, arrays)
        return _nested(found, iter(outputs)) if _keeps_path(found, outputs) else NotImplemented

    call = f"return {writer.name(run)}({writer.free_places()})"
    general = writer.finished(call, is_sure=not found.may_diverge)
    vars(found)["_on_device"] = made = shortcuts.Shortcuts(found, general=general, on_device=True)
    return made
