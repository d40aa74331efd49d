"""The native back end: the kernels in C, built by the system's compiler and called in-process."""

import _ctypes
import ctypes
import itertools
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath as numpy_core  # type: ignore[attr-defined]

from derivant.backends import memory, threads
from derivant.backends.binding import binding, exported, has_direct
from derivant.backends.c_dialect import C
from derivant.backends.module import Action, HostLoop, Launch, Module, launches, unrolled
from derivant.backends.runtime import BYTE
from derivant.expressions import timing
from derivant.expressions.errors import DerivantError
from derivant.optimize.schedule.target import Target

_FLAGS = ["-fPIC", "-pipe", "-w", "-fwrapv", "-ffp-contract=off", "-fno-math-errno", "-pthread"]
_FLAGS += ["-fno-trapping-math", "-fopenmp-simd"]
# Unbounded, GCC's register allocator takes quadratic time on long straight-line code.
_FLAGS += ["--param=lra-max-considered-reload-pseudos=10"]
_FLAGS += ["-march=native" if "86" in platform.machine() else "-mcpu=native"]
# Apple's linker must be told that Python's symbols come later.
_LINK_FLAGS = ["-shared", *(["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else [])]
# Kernels are vectorised already and run no faster for -O2. Past this length, -O1 takes minutes.
_MAX_OPTIMISED_LINES = 30_000
# The binding, and the threads, each take as long to compile as this many lines of kernels.
_GLUE_LINES = 150

# The first library that has tasks to spread is never closed: its threads serve all the others.
_with_threads: list[ctypes.PyDLL] = []


def _has_tasks(module: Module) -> bool:
    return "spread(tasks_" in module.source


def _spreader(module: Module, path: Path) -> Any:
    if not _has_tasks(module):
        return None
    if not _with_threads:
        library = ctypes.PyDLL(str(path))
        ctypes.c_int.in_dll(library, "helpers").value = threads.helper_count(_cores())
        _with_threads.append(library)
    return _with_threads[0].share_out


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _shares(module: Module, cores: int) -> list[str]:
    """Translation units of about equal work, which together define all of the library."""
    glue = [binding(module), *[threads.SOURCE] * _has_tasks(module)]
    jobs = [(_GLUE_LINES, False, text) for text in glue]
    jobs += [(x.lines, True, exported(x.name)) for x in launches(module)]
    total = sum(lines for lines, _, _ in jobs)
    shares: list[list] = [[] for _ in range(min(cores, len(jobs), 1 + total // _GLUE_LINES))]
    for job in sorted(jobs, reverse=True):
        min(shares, key=lambda share: sum(lines for lines, _, _ in share)).append(job)
    return [
        "\n".join(
            [module.source if any(needs_kernels for _, needs_kernels, _ in share) else C.interface]
            + [text for _, _, text in share]
        )
        for share in shares
    ]


def _closer(library: ctypes.PyDLL) -> object:
    """An object whose death closes the library.

    It is an array because the cycle collector, which finalises too early, does not track those.
    """
    token = np.empty(0)
    weakref.finalize(token, _ctypes.dlclose, library._handle).atexit = False
    return token


class NativeExecutable:
    def __init__(self, module: Module, path: Path) -> None:
        self.module, self.source = module, module.source
        self.workspace_bytes = module.workspace_bytes
        library, spread = ctypes.PyDLL(str(path)), _spreader(module, path)
        bind = library.bind
        bind.restype, bind.argtypes = (
            ctypes.py_object,
            [ctypes.py_object, ctypes.c_void_p, ctypes.c_int],
        )
        dtypes = [np.dtype(dtype.name) for _, dtype in (*module.inputs, *module.outputs)]
        context = (numpy_core._ARRAY_API, np.ndarray, np.float64, module.constants, *dtypes)
        context += (_closer(library),)
        self._launch = bind(context, spread, 0)
        self.direct: Callable[..., Any] | None = None
        if has_direct(module):
            self.direct = bind(context, spread, 1)
        self._numbers = {x.name: k for k, x in enumerate(launches(module))}
        self._steps = self._joined(module.actions)

    def run(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        workspace = memory.POOL.empty((self.workspace_bytes,), BYTE)
        blocks = [*inputs, *outputs, self.module.constants, workspace]
        if timing.collectors:
            for action in unrolled(self.module.actions):
                if isinstance(action, Launch):
                    with timing.span(action.label, "kernel", id(action)):
                        self._launch(
                            self._numbers[action.name], self._numbers[action.name] + 1, *blocks
                        )
                else:
                    action(blocks)
        else:
            self._perform(self._steps, blocks)

    def _joined(self, actions: Sequence[Action]) -> list:
        """The actions, with each run of launches as a range of entry points."""
        steps: list = []
        for is_launch, run in itertools.groupby(actions, lambda action: isinstance(action, Launch)):
            if is_launch:
                numbers = [self._numbers[x.name] for x in run if isinstance(x, Launch)]
                steps.append(range(numbers[0], numbers[-1] + 1))
            else:
                steps += [
                    HostLoop(x.times, self._joined(x.actions)) if isinstance(x, HostLoop) else x
                    for x in run
                ]
        return steps

    def _perform(self, steps: Sequence[Any], blocks: list[np.ndarray]) -> None:
        for step in steps:
            if type(step) is range:
                self._launch(step.start, step.stop, *blocks)
            elif type(step) is HostLoop:
                for _ in range(step.times):
                    self._perform(step.actions, blocks)
            else:
                step(blocks)


class Native:
    name = "native"

    def __init__(self, compiler: list[str]) -> None:
        self.compiler = compiler
        features = tuple(name for name, has in numpy_core.__cpu_features__.items() if has)
        lanes = 8 if "AVX512_SKX" in features else 4 if "AVX2" in features else 2
        cores = _cores()
        self.target = Target(cores, lanes, 2**17, has_fma="FMA3" in features, registers=4 * lanes)
        self.device = f"{cores} {platform.machine()} cores with {64 * lanes}-bit vectors"
        program = os.stat(compiler[0])
        self.key: tuple = (self.target, features, compiler, program.st_mtime, platform.libc_ver())
        self.key += (sys.implementation.cache_tag, sys.abiflags)

    def dialect(self) -> C:
        return C()

    def _run(self, *arguments: Any, source: str | None = None) -> None:
        command = [*self.compiler, *_FLAGS, *map(str, arguments)]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        if result.returncode:
            raise DerivantError(
                f"The C compiler {self.compiler[0]} failed:\n{result.stderr[:4000]}",
                'Set CC to GCC or Clang, or use backend="opencl" or "numpy".',
            )

    def build(self, module: Module) -> tuple[NativeExecutable, bytes]:
        """Each core compiles a share of the module, as the compiler itself uses only one."""
        is_optimised = module.source.count("\n") <= _MAX_OPTIMISED_LINES
        # Without optimisation, each share would compile the functions of all the others too.
        level, cores = ("-O1", self.target.cores) if is_optimised else ("-O0", 1)
        sources = _shares(module, cores)
        with tempfile.TemporaryDirectory(prefix="derivant-") as folder:
            path = Path(folder, "kernels.so")
            parts = [Path(folder, f"{k}.o") for k in range(len(sources))]

            def translate(source: str, part: Path) -> None:
                self._run(level, "-c", "-x", "c", "-", "-o", part, source=source)

            with ThreadPoolExecutor(len(sources)) as pool:
                list(pool.map(translate, sources, parts))
            self._run(*_LINK_FLAGS, *parts, "-o", path, "-lm")
            return NativeExecutable(module, path), path.read_bytes()

    def load(self, module: Module, binary: bytes) -> NativeExecutable:
        with tempfile.TemporaryDirectory(prefix="derivant-") as folder:
            Path(folder, "kernels.so").write_bytes(binary)
            return NativeExecutable(module, Path(folder, "kernels.so"))


@cache
def _native(command: str, search_path: str | None) -> Native | None:
    name, *options = shlex.split(command)
    path = shutil.which(name, path=search_path)
    return Native([path, *options]) if path and os.name == "posix" else None


def native() -> Native | None:
    """The back end, if there is a C compiler."""
    return _native(os.environ.get("CC") or "cc", os.environ.get("PATH"))
