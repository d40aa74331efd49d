"""The functions through which Python calls native code, at the cost of a built-in."""

import ctypes
import math
from collections.abc import Callable, Collection, Sequence
from ctypes import Structure, c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np

from derivant.backends.module import HostLoop, Module, every_action
from derivant.backends.native import layouts
from derivant.backends.native.call_code import PYTHON_FUNCTIONS, SOURCE, Form, Plan
from derivant.backends.native.gate_code import GATE_FUNCTIONS, GATE_SOURCE
from derivant.backends.native.machine_code import Code, shared_code
from derivant.backends.native.object_facts import Fact
from derivant.backends.native.watching import nan_search

# Larger results come from the pool, and a larger workspace does not belong on the stack.
_MAX_DIRECT_BYTES = 2**16
# Less work than this is done before another thread could take the interpreter's lock.
_MAX_LOCKED_OPERATIONS = 2**14
_FASTCALL, _KEYWORDS = 0x80, 0x2
_CONVENTIONS = {
    "perform": _FASTCALL,
    "hold": _FASTCALL,
    "copy_floats": _FASTCALL,
    "direct": _FASTCALL | _KEYWORDS,
    "gate": _FASTCALL | _KEYWORDS,
}
_new_built_in = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_SEARCHED_BY_A_TASK = 2**15


class _Method(Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p))


class _Holder(np.ndarray):
    """An array that keeps alive what its entries point to."""

    kept: tuple


class Facts:
    """Rows of `object_facts`. `subjects` holds all the objects that they speak of."""

    def __init__(self, rows: Sequence[Fact], subjects: tuple) -> None:
        self.table = np.array(rows, np.int64).reshape(-1, 3).view(_Holder)
        self.table.kept = subjects
        self.hold: Callable[[], int] = binding().built_in("hold", self.table)

    def before(self, function: Callable[..., Any]) -> Route:
        """The route that calls `function` while they hold."""
        return Route(function, self.table.ctypes.data, len(self.table), self)


class Route(NamedTuple):
    """A function that a gate may call, and the address and length of the facts that it needs."""

    function: Callable[..., Any]
    facts: int = 0
    length: int = 0
    kept: object = None


class Binding:
    def __init__(self) -> None:
        names = PYTHON_FUNCTIONS | GATE_FUNCTIONS
        imports = {name: getattr(ctypes.pythonapi, name) for name in names}
        code = shared_code(SOURCE + GATE_SOURCE, imports | layouts.numpy_functions())
        self._methods = {
            name: _Method(name.encode(), code.address(name), convention)
            for name, convention in _CONVENTIONS.items()
        }
        # Null, or a function that runs an entry point's tasks on all cores and says if it could.
        self.share_out = c_void_p.from_address(code.address("share_out"))
        self.perform = self.built_in("perform", None)
        known = np.array([*map(id, (list, float, np.float64, None))], np.int64)
        self.copy_floats = self.built_in("copy_floats", known)

    def built_in(self, name: str, owner: object) -> Callable[..., Any]:
        return _new_built_in(ctypes.addressof(self._methods[name]), owner, None)

    def gate(
        self, routes: Sequence[Route], fallback: Callable[..., Any], closers: list
    ) -> Callable[..., Any]:
        """A function that gives the first answer of the routes that is not NotImplemented.

        It calls `fallback` if there is none, and at once while `closers` is not empty.
        """
        # The words of a `GatePlan`, and of a `RoutePlan` for each route.
        plan = [id(closers), id(fallback), id(NotImplemented), len(routes)]
        for route in routes:
            plan += id(route.function), route.facts, route.length
        holder = np.array(plan, np.int64).view(_Holder)
        holder.kept = (closers, fallback, *routes)
        return self.built_in("gate", holder)

    def direct(
        self, module: Module, table: np.ndarray, code: Code, watched: Collection[int]
    ) -> Callable[..., Any] | None:
        """From the arguments themselves to the results, if those are small."""
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in module.outputs]
        if not sizes or max(module.workspace_bytes, *sizes) >= _MAX_DIRECT_BYTES:
            return None
        arrays = [*module.inputs, *module.outputs]
        shapes = [(c_int64 * len(shape))(*shape) for shape, _ in arrays]
        forms = (Form * len(arrays))()
        for form, shape, (_, dtype) in zip(forms, shapes, arrays):
            # NumPy's one object for each built-in dtype lives as long as the process.
            form.dtype, form.rank = id(np.dtype(dtype.name)), len(shape)
            form.shape = ctypes.addressof(shape)
            if not shape and dtype == np.float64:
                form.float, form.float64 = id(float), id(np.float64)
            if not shape and dtype == np.int64:
                form.int = id(int)
        for k in watched:
            form, (extents, dtype) = forms[len(module.inputs) + k], module.outputs[k]
            form.finds_nan, form.size = nan_search(dtype).address("find"), math.prod(extents)
        is_open = any(isinstance(x, HostLoop) and x.condition for x in every_action(module.actions))
        plan = Plan(
            inputs=len(module.inputs),
            outputs=len(module.outputs),
            forms=ctypes.addressof(forms),
            rows=table.ctypes.data,
            length=len(table),
            constants=module.constants.ctypes.data,
            workspace=module.workspace_bytes,
            unlocks=is_open or module.operations > _MAX_LOCKED_OPERATIONS,
            ndarray=id(np.ndarray),
            refusal=id(NotImplemented),
        )
        holder = np.frombuffer(plan, np.uint8).view(_Holder)
        holder.kept = (forms, shapes, table, module.constants, code.token)
        return self.built_in("direct", holder)

    def has_nan(self, values: np.ndarray) -> bool:
        """Whether a contiguous array does, on the threads that have just written it."""
        job = np.array([values.size, _SEARCHED_BY_A_TASK, 0], np.int64)
        tasks = -(-values.size // _SEARCHED_BY_A_TASK)
        row = nan_search(values.dtype).address("search"), tasks, 0, 0, 0
        self.perform(np.array([row], np.int64), values, job)
        return bool(job[2])


_bindings: list[Binding] = []


def binding() -> Binding:
    """The first that was made. Threads may race to make one, and functions point into each."""
    if not _bindings:
        _bindings.append(Binding())
    return _bindings[0]
