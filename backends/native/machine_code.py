"""From LLVM IR to an object file, and from that to code in this process."""

import ctypes
import os
import weakref
from collections.abc import Mapping, Sequence

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from derivant.backends import cache
from derivant.backends.native.processor import processor

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# Calls out of an object go through its offset table, as the linker reserves no room for a PLT.
_THROUGH_GOT = '\n!llvm.module.flags = !{!0}\n!0 = !{i32 7, !"RtLibUseGOT", i32 1}'

# A fork waits for any compile, since the child could not go on with LLVM's state half changed.
# The lock is llvmlite's own, which its finalizers and its other users take too.
_lock = llvm.ffi.lib._lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def _machine(level: int) -> llvm.TargetMachine:
    triple, name, features = processor()
    # The features give every instruction. A recent x86 model's name would add a second pass of
    # instruction scheduling, which is slow, and which the processor does by itself.
    name = "x86-64" if triple.startswith("x86_64") else name
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, level, "pic", "small", jit=True)


_machines: dict[int, llvm.TargetMachine] = {}


def assemble(source: str, level: int = 2, thorough: Sequence[str] = ()) -> bytes:
    """The object file. Lowering leaves little to simplify, except in the `thorough` functions."""
    source += _THROUGH_GOT
    with _lock, llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        machine = _machines.get(level) or _machines.setdefault(level, _machine(level))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        for function in module.functions:
            if function.is_declaration:
                function.add_function_attribute("nonlazybind")
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False
        with llvm.create_pass_builder(machine, options) as builder:
            with llvm.create_new_module_pass_manager() as passes:
                passes.add_always_inliner_pass()
                passes.add_global_dead_code_eliminate_pass()
                passes.add_sroa_pass()
                passes.run(module, builder)
            for name in thorough:
                with builder.getFunctionPassManager() as passes:
                    passes.run(module.get_function(name), builder)
        return machine.emit_object(module)


def _unload(engine: llvm.ExecutionEngine) -> None:
    with _lock:
        engine.close()


class Code:
    """Linked code, which is freed once its `token` is."""

    def __init__(self, binary: bytes, imports: Mapping[str, object] = frozendict()) -> None:
        with _lock:
            for name, function in imports.items():
                llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)  # type: ignore[arg-type]
            empty = llvm.parse_assembly("")
            empty.triple = processor().triple
            # llvmlite's own allocator keeps an object's sections within reach of each other.
            self._engine = llvm.create_mcjit_compiler(empty, _machine(0), use_lmm=True)
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
            self._engine.finalize_object()
        # An array, because the cycle collector finalises other objects while they are in reach.
        self.token = np.empty(0)
        weakref.finalize(self.token, _unload, self._engine).atexit = False

    def address(self, name: str) -> int:
        with _lock:
            return self._engine.get_global_value_address(name)


_shared: list[Code] = []


def shared_code(source: str, imports: Mapping[str, object]) -> Code:
    """Code that serves all programs. It is kept in the disk cache, and is never freed.

    Optimising it would add 30 ms to a first result, and save nothing that shows in a call.
    """
    key = cache.fingerprint([], source, processor(), llvmlite.__version__)
    if not (binary := cache.read(key)):
        cache.write(key, binary := assemble(source, 0))
    _shared.append(code := Code(binary, imports))
    return code
