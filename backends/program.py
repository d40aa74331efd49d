"""A compiled graph: arrays in, arrays and sparse matrices out."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from derivant.backends import memory
from derivant.backends.generation import Generated, KernelInfo
from derivant.backends.runtime import Executable
from derivant.backends.settling import Settler
from derivant.computations.nodes import Node, Variable
from derivant.expressions import timing
from derivant.expressions.errors import DerivantError
from derivant.expressions.index import Shape


class Signature(NamedTuple):
    """What an executable writes.

    `arrays` has one entry for a dense result and three for a sparse one: values, indices and row
    pointers. If there are `checks`, a last array flags those of the index checks that failed.
    """

    arrays: Sequence[tuple[Shape, np.dtype]]
    matrices: list[Shape | None]
    checks: list[str]


class Description(NamedTuple):
    """How a program came about. After a cache hit, the last two are worked out only on demand."""

    backend: str
    device: str
    reason: str
    optimized: Callable[[], list[Node]]
    # None on NumPy, which has no kernels.
    generated: Callable[[], Generated] | None


class Program:
    def __init__(
        self,
        inputs: Sequence[Variable],
        graph: Sequence[Node],
        signature: Signature,
        executable: Executable,
        description: Description,
        settle: Settler | None = None,
    ) -> None:
        self.settle = settle
        self.inputs, self.graph, self.signature = list(inputs), list(graph), signature
        self.backend, self.device, self.reason, self._optimized, self._generated = description
        self.executable, self.workspace_bytes = executable, executable.workspace_bytes
        self._is_plain = not signature.checks and not any(signature.matrices)
        # For each result that is sparse, a function from its three arrays to the matrix.
        self.matrix_makers = [
            shape and partial(_matrix, _empty_matrix(shape)) for shape in signature.matrices
        ]

    @property
    def direct(self) -> Callable[..., Any] | None:
        """From the arguments themselves to the arrays of the signature, or NotImplemented.

        The caller looks at the flags of the index checks.
        """
        return self.executable.direct(self.settle.derivatives if self.settle else ())

    @property
    def optimized(self) -> list[Node]:
        return self._optimized()

    @property
    def kernels(self) -> list[KernelInfo]:
        return self._generated().kernels if self._generated else []

    @property
    def source(self) -> str:
        return self._generated().source if self._generated else ""

    def __call__(self, arrays: Sequence[np.ndarray], out: Sequence[Any] | None = None) -> list:
        if timing.collectors:
            with timing.span("call", "call", id(self)):
                return self._call(arrays, out)
        return self._call(arrays, out)

    def _call(self, arrays: Sequence[np.ndarray], out: Sequence[Any] | None) -> list:
        if out is not None:
            return self._call_into(arrays, out)
        provider = memory.results.get()
        originals = self.executable.originals if provider is memory.POOL else {}
        outputs = [
            provider.empty((0,) if k in originals else shape, dtype)
            for k, (shape, dtype) in enumerate(self.signature.arrays)
        ]
        self._run(arrays, outputs, originals)
        return outputs if self._is_plain else self.results(outputs)

    def _run(self, arrays: Sequence[np.ndarray], outputs: list, originals: Mapping) -> None:
        finite = self.executable.run(arrays, outputs)
        for position, original in originals.items():
            outputs[position] = original.copy()
        if self.settle:
            self.settle(arrays, outputs, finite or ())

    def check(self, flags: np.ndarray) -> None:
        if flags.any():
            raise IndexError(self.signature.checks[flags.argmax()])

    def results(self, outputs: list[np.ndarray]) -> list:
        """The arrays that the executable wrote, checked, and joined into matrices."""
        if self.signature.checks:
            self.check(outputs[-1])
        rest = iter(outputs)
        return [make(*islice(rest, 3)) if make else next(rest) for make in self.matrix_makers]

    def _call_into(self, arrays: Sequence[np.ndarray], out: Sequence[Any]) -> list:
        targets: list[Any] = []
        for shape, given in zip(self.signature.matrices, out):
            if shape and given is not None:
                if getattr(given, "format", None) != "csr" or given.shape != shape:
                    raise _unfit(f"a CSR matrix of shape {shape}, such as an earlier result")
                targets += [given.data, given.indices, given.indptr]
            else:
                targets += [None] * 3 if shape else [given]
        targets += [None] * bool(self.signature.checks)
        outputs, taken = [], list(arrays)
        for target, (shape, dtype) in zip(targets, self.signature.arrays):
            if target is not None and not _fits(target, shape, dtype):
                raise _unfit(f"a writeable array of shape {shape} and dtype {dtype}")
            # A failed index check must leave the caller's buffer as it was.
            if target is not None and not self.signature.checks and _is_safe(target, taken):
                taken.append(target)
                outputs.append(target)
            else:
                provider = memory.results.get() if target is None else memory.POOL
                outputs.append(provider.empty(shape, dtype))
        self._run(arrays, outputs, {})
        results = self.results(outputs)
        for target, output in zip(targets, outputs):
            if target is not None and target is not output:
                target[...] = output
        return [result if given is None else given for result, given in zip(results, out)]

    def explain(self) -> str:
        """The back end and why, and each kernel with its cost and the user's lines in it."""
        lines = [
            f"Back end: {self.backend} on {self.device} ({self.reason}).",
            f"Workspace: {self.workspace_bytes:,} bytes.",
        ]
        for kernel in self.kernels:
            lines += [
                "",
                f"{kernel.name}({', '.join(kernel.arguments)}): "
                f"{kernel.operations:,} operations, {kernel.bytes:,} bytes",
                *[f"  {line}" for line in kernel.lines],
                kernel.source,
            ]
        return "\n".join(lines)


def _fits(target: Any, shape: Shape, dtype: np.dtype) -> bool:
    is_array = isinstance(target, np.ndarray) and target.flags.writeable
    return is_array and target.shape == shape and target.dtype == dtype


def _is_safe(target: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    return target.flags.carray and not any(np.may_share_memory(target, x) for x in others)


def _unfit(expected: str) -> DerivantError:
    return DerivantError("out= does not fit the result.", f"Pass {expected}.")


def _empty_matrix(shape: Shape) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array(shape)
    matrix.has_canonical_format = True
    matrix.indptr = None
    return matrix


def _matrix(like: Any, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray) -> Any:
    """A CSR matrix made without SciPy's checks, which cost more than a small kernel."""
    matrix = object.__new__(type(like))
    matrix.__dict__ = like.__dict__.copy()
    matrix.data, matrix.indices, matrix.indptr = data, indices, indptr
    return matrix
