"""Recursive filters and frequency responses, from `scipy.signal`."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

lazy import scipy.signal

from derivant.computations.nodes import Node, Routine
from derivant.computations.routines import call
from derivant.numpy_api.complex_arrays import takes_complex
from derivant.numpy_api.polynomials import ascending_polyval
from derivant.numpy_api.registry import Operand, implements, np, unsupported
from derivant.numpy_api.shapes import sliding_window_view
from derivant.tensor import Tensor, as_tensor


def _recursion(direction: int, a: Any, columns: Any) -> Any:
    result = np.empty_like(columns)
    for k in np.ndindex(a.shape[:-1]):
        result[k][::direction] = scipy.signal.lfilter([1], a[k], columns[k][::direction], 0)
    return result


def _weighted_history(taps: Tensor, columns: Tensor) -> Tensor:
    """The sum of taps[k] * columns[t - k] down each column."""
    count = taps.shape[-1]
    padded = np.pad(columns, [(0, 0)] * (columns.ndim - 2) + [(count - 1, 0), (0, 0)])
    return np.sum(sliding_window_view(padded, count, -2) * taps[..., None, None, ::-1], -1)


def _filtered(direction: int, a: Node, columns: Node) -> Node:
    """The y whose weighted history, in that direction of time, is the columns."""
    return call(_RECURSIONS[direction], (a, columns), columns.shape, columns.dtype)


def _routine(direction: int) -> Routine:
    def tangent(y: Node, inputs: Sequence[Node], tangents: Sequence[Node]) -> Node:
        change = _weighted_history(Tensor(tangents[0]), Tensor(y)[..., ::direction, :])
        return _filtered(direction, inputs[0], (-change[..., ::direction, :]).node)

    name = "lfilter" if direction == 1 else "lfilter_from_end"
    transposed = partial(_filtered, -direction)
    return Routine(name, partial(_recursion, direction), tangent, transposed, direction=direction)


_RECURSIONS = {direction: _routine(direction) for direction in (1, -1)}


@implements("scipy.signal.lfilter")
def lfilter(b: Tensor, a: Tensor, x: Tensor, axis: int = -1, zi: Tensor | None = None) -> Any:
    dtype = np.result_type(*[v.dtype for v in (b, a, x, zi) if v is not None], 1.0)
    b, a = (np.atleast_1d(v).astype(dtype) for v in (b, a))
    if b.ndim != 1 or a.ndim != 1:
        raise ValueError("the coefficients are vectors")
    b, a, x = b / a[0], a / a[0], np.moveaxis(x.astype(dtype), axis, 0)
    n, memory = len(x), max(len(a), len(b)) - 1
    # Steps past the end, with no input, tell the final state.
    columns = np.pad(x.reshape(n, math.prod(x.shape[1:])), [(0, memory * (zi is not None)), (0, 0)])
    forcing = _weighted_history(b, columns)
    if zi is not None:
        start = np.broadcast_to(np.moveaxis(zi, axis, 0), (memory, *x.shape[1:]))
        forcing[:memory] += start.reshape(memory, -1)
    y = forcing[:n] if len(a) == 1 else Tensor(_filtered(1, a.node, forcing[:n].node))
    result = np.moveaxis(y.reshape(x.shape), 0, axis)
    if zi is None:
        return result
    state = (forcing - _weighted_history(a, np.pad(y, [(0, memory), (0, 0)])))[n:]
    return result, np.moveaxis(state.reshape(memory, *x.shape[1:]), 0, axis)


@implements("scipy.signal.sosfilt")
def sosfilt(sos: Tensor, x: Tensor, axis: int = -1) -> Tensor:
    for section in np.atleast_2d(sos):
        x = lfilter(section[:3], section[3:], x, axis)
    return x


@implements("scipy.signal.filtfilt")
def filtfilt(b: Any, a: Any, x: Tensor, axis: int = -1, padlen: int | None = None) -> Tensor:
    x, edge = (
        np.moveaxis(x, axis, -1),
        3 * max(np.size(a), np.size(b)) if padlen is None else padlen,
    )
    if x.shape[-1] <= edge:
        raise ValueError(f"the signal must be longer than padlen, which is {edge}")
    y = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(edge, edge)], "reflect", reflect_type="odd")
    for _ in range(2):
        y = lfilter(b, a, y, zi=scipy.signal.lfilter_zi(b, a) * y[..., :1])[0][..., ::-1]
    return np.moveaxis(y[..., edge : edge + x.shape[-1]], -1, axis)


@implements("scipy.signal.hilbert")
def hilbert(x: Tensor, N: int | None = None, axis: int = -1) -> Tensor:
    spectrum = np.fft.rfft(np.moveaxis(x, axis, -1), n := N or x.shape[axis])
    spectrum[..., 1 : (n + 1) // 2] *= 2
    return np.moveaxis(np.fft.ifft(spectrum, n), -1, axis)


def _frequencies(worN: Any, whole: bool, fs: Any, include_nyquist: bool) -> Tensor:
    if worN is not None and (np.ndim(worN) or as_tensor(worN).dtype.kind == "f"):
        return np.atleast_1d(as_tensor(worN)).astype(float)
    count = 512 if worN is None else int(worN)
    return as_tensor(np.linspace(0, 1 if whole else 0.5, count, include_nyquist and not whole)) * fs


@implements("scipy.signal.freqz")
def freqz(
    b: Tensor,
    a: Operand = 1,
    worN: Operand = 512,
    whole: bool = False,
    fs: Operand = 2 * np.pi,
    include_nyquist: bool = False,
) -> tuple[Tensor, Tensor]:
    w = _frequencies(worN, whole, fs, include_nyquist)
    delay = np.exp(-2j * np.pi / fs * w)
    above, below = (ascending_polyval(delay, c, False) for c in (b, a))
    return w, above / below


@implements("scipy.signal.freqz_sos")
def freqz_sos(sos: Tensor, **options: Operand) -> tuple[Tensor, Tensor]:
    grids, responses = zip(*[freqz(row[:3], row[3:], **options) for row in np.atleast_2d(sos)])
    return grids[0], reduce(np.multiply, responses)


@implements("scipy.signal.sosfreqz")
def sosfreqz(*args: Operand, **kwargs: Operand) -> tuple[Tensor, Tensor]:
    return freqz_sos(*args, **kwargs)


@implements("scipy.signal.freqs")
def freqs(b: Tensor, a: Tensor, worN: Operand = 200) -> tuple[Tensor, Tensor]:
    if worN is None or not (np.ndim(worN) or as_tensor(worN).dtype.kind == "f"):
        raise unsupported("freqs at frequencies that it chooses from the coefficients")
    w = np.atleast_1d(as_tensor(worN))
    return w, np.polyval(np.atleast_1d(b), 1j * w) / np.polyval(np.atleast_1d(a), 1j * w)


takes_complex("scipy.signal.freqz", "scipy.signal.freqs")
