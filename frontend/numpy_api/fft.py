"""`numpy.fft` and `scipy.fft`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

lazy from scipy.fft import next_fast_len

from derivant.arrays.pairs import Complex, paired
from derivant.computations import fourier
from derivant.expressions.index import Shape
from derivant.numpy_api.complex_arrays import takes_complex
from derivant.numpy_api.complex_functions import as_complex
from derivant.numpy_api.elementwise import floating
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.numpy_api.shapes import along, axes_in
from derivant.tensor import Tensor, as_tensor

# (array, lengths, axes, norm) -> its transform
Transform = Callable[[Tensor, Any, Any, Any], Tensor]


def _resized(a: Tensor, shape: Shape) -> Tensor:
    """With its last axes cut, or padded with zeros."""
    a = a[(..., *map(slice, shape))]
    missing = [(0, 0)] * (a.ndim - len(shape)) + [
        (0, n - m) for n, m in zip(shape, a.shape[-len(shape) :])
    ]
    return np.pad(a, missing) if any(after for _, after in missing) else a


def _routine(kind: str, shape: Shape, numbers: Tensor) -> Tensor:
    columns = (
        numbers.reshape(*numbers.shape[: numbers.ndim - len(shape)], -1, 1)
        if numbers.size
        else numbers
    )
    return Tensor(fourier.transform(kind, shape, columns.node)).reshape(numbers.shape)


def _interleaved(z: Tensor) -> Tensor:
    return np.stack([z.real, z.imag], -1).reshape(*z.shape[:-1], 2 * z.shape[-1])


def _separated(numbers: Tensor) -> Tensor:
    pairs = numbers.reshape(*numbers.shape[:-1], numbers.shape[-1] // 2, 2)
    return paired(pairs[..., 0].copy(), pairs[..., 1].copy())


def _scale(norm: str | None, size: int, is_inverse: bool) -> float:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"the norm is 'backward', 'ortho' or 'forward', not {norm!r}")
    return size**-0.5 if norm == "ortho" else 1 / size if (norm == "forward") != is_inverse else 1


def _lengths(a: Tensor, s: Any, axes: Any, is_half: bool = False) -> tuple[Shape, Sequence[int]]:
    s = None if s is None else np.ravel(s).tolist()
    axes = axes_in(range(-len(s), 0) if axes is None and s is not None else axes, a.ndim)
    given = [a.shape[k] for k in axes]
    if s is None:
        s = [*given[:-1], 2 * (given[-1] - 1)] if is_half else given
    shape = tuple(own if n == -1 else n for n, own in zip(s, given, strict=True))
    if not shape or min(shape) < 1:
        raise ValueError(f"the number of points must be positive, not {shape}")
    return shape, axes


def _fourier(kind: str) -> Transform:
    def transform(a: Tensor, s: Any, axes: Any, norm: Any) -> Tensor:
        shape, axes = _lengths(a, s, axes, kind == "irfftn")
        last, half = range(-len(axes), 0), fourier.spectrum_shape(shape)
        a = np.moveaxis(a, axes, last)
        if kind == "rfftn":
            result = _separated(_routine(kind, shape, _resized(_resized(floating(a), shape), half)))
        elif kind == "irfftn":
            numbers = _interleaved(_resized(as_complex(a), (*half[:-1], half[-1] // 2)))
            result = _routine(kind, shape, numbers)[..., : shape[-1]]
        else:
            result = _separated(_routine(kind, shape, _interleaved(_resized(as_complex(a), shape))))
        return np.moveaxis(result, last, axes) * _scale(norm, math.prod(shape), kind[0] == "i")

    return transform


def _opposite(norm: Any) -> Any:
    return {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)


_TRANSFORMS = {kind[:-1]: _fourier(kind) for kind in ("fftn", "ifftn", "rfftn", "irfftn")}
_TRANSFORMS["hfft"] = lambda a, s, axes, norm: _TRANSFORMS["irfft"](
    a.conj(), s, axes, _opposite(norm)
)
_TRANSFORMS["ihfft"] = lambda a, s, axes, norm: _TRANSFORMS["rfft"](
    a, s, axes, _opposite(norm)
).conj()


def _enter(name: str, transform: Transform) -> None:
    def along_one(
        a: Tensor, n: Any = None, axis: int = -1, norm: Any = None, out: Operand = None
    ) -> Tensor:
        return transform(a, n, [axis], norm)

    def along_two(
        a: Tensor, s: Any = None, axes: Axes = (-2, -1), norm: Any = None, out: Operand = None
    ) -> Tensor:
        return transform(a, s, axes, norm)

    def along_any(
        a: Tensor, s: Any = None, axes: Axes = None, norm: Any = None, out: Operand = None
    ) -> Tensor:
        return transform(a, s, axes, norm)

    forms = {"": along_one} if "h" in name else {"": along_one, "2": along_two, "n": along_any}
    for suffix, form in forms.items():
        names = f"fft.{name}{suffix}", f"scipy.fft.{name}{suffix}"
        implements(*names)(form)
        takes_complex(*names)


for _name, _transform in _TRANSFORMS.items():
    _enter(_name, _transform)


def _shift(sign: int) -> Callable[..., Tensor]:
    def shift(x: Tensor, axes: Axes = None) -> Tensor:
        axes = axes_in(axes, x.ndim)
        return np.roll(x, [sign * (x.shape[k] // 2) for k in axes], axes)

    return shift


for _name, _sign in (("fftshift", 1), ("ifftshift", -1)):
    implements(f"fft.{_name}", f"scipy.fft.{_name}")(_shift(_sign))
    takes_complex(f"fft.{_name}", f"scipy.fft.{_name}")


@implements("fft.fftfreq", "scipy.fft.fftfreq")
def fftfreq(n: int, d: Operand = 1.0) -> Tensor:
    return as_tensor(np.fft.fftfreq(n)) / d


@implements("fft.rfftfreq", "scipy.fft.rfftfreq")
def rfftfreq(n: int, d: Operand = 1.0) -> Tensor:
    return as_tensor(np.fft.rfftfreq(n)) / d


# The entries of the input and of the output that an orthogonal transform weights by root 2.
_ENDS = {"dct1": ([0, -1], [0, -1]), "dct2": ([], [0]), "dct3": ([0], [])}
_ENDS |= {"dst2": ([], [-1]), "dst3": ([-1], [])}


def _trigonometric(
    name: str, x: Any, type: int, s: Any, axes: Any, norm: Any, orthogonalize: Any
) -> Any:
    if isinstance(x, Complex):
        return x.each(lambda part: _trigonometric(name, part, type, s, axes, norm, orthogonalize))
    if type not in (1, 2, 3, 4):
        raise ValueError(f"the type is 1, 2, 3 or 4, not {type}")
    is_inverse, x = name[0] == "i", floating(x)
    kind = f"{name[-3:]}{5 - type if is_inverse and type in (2, 3) else type}"
    is_orthogonal = norm == "ortho" if orthogonalize is None else orthogonalize
    for n, axis in zip(*_lengths(x, s, axes)):
        weights = np.ones((2, n), x.dtype)
        for row, ends, power in zip(weights, _ENDS.get(kind, ()), (-0.5, 0.5)):
            row[ends] = 1 if is_orthogonal else 2**power
        size = 2 * (n + {"dct1": -1, "dst1": 1}.get(kind, 0))
        y = _routine(kind, (n,), _resized(np.moveaxis(x, axis, -1), (n,)) * weights[0]) * weights[1]
        x = np.moveaxis(y * (size**0.5 * _scale(norm, size, is_inverse)), -1, axis)
    return x


def _enter_trigonometric(name: str) -> None:
    @implements(f"scipy.fft.{name}")
    def along_one(
        x: Tensor,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        orthogonalize: Any = None,
    ) -> Tensor:
        return _trigonometric(name, x, type, n, [axis], norm, orthogonalize)

    @implements(f"scipy.fft.{name}n")
    def along_any(
        x: Tensor,
        type: int = 2,
        s: Any = None,
        axes: Axes = None,
        norm: Any = None,
        orthogonalize: Any = None,
    ) -> Tensor:
        return _trigonometric(name, x, type, s, axes, norm, orthogonalize)

    takes_complex(f"scipy.fft.{name}", f"scipy.fft.{name}n")


for _name in ("dct", "idct", "dst", "idst"):
    _enter_trigonometric(_name)


@implements("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def fftconvolve(in1: Tensor, in2: Tensor, mode: str = "full", axes: Axes = None) -> Tensor:
    if in1.ndim != in2.ndim or mode not in ("full", "same", "valid"):
        raise ValueError("it takes arrays of one rank, and the mode 'full', 'same' or 'valid'")
    axes = axes_in(axes, in1.ndim)
    pairs = [(in1.shape[k], in2.shape[k]) for k in axes]
    is_real = "c" not in (in1.dtype.kind, in2.dtype.kind)
    sizes = [next_fast_len(m + n - 1, is_real) for m, n in pairs]
    there, back = (_TRANSFORMS[x] for x in (("rfft", "irfft") if is_real else ("fft", "ifft")))
    result = back(there(in1, sizes, axes, None) * there(in2, sizes, axes, None), sizes, axes, None)
    for axis, (m, n) in zip(axes, pairs):
        length = {"full": m + n - 1, "same": m, "valid": abs(m - n) + 1}[mode]
        start = (m + n - 1 - length) // 2
        result = result[along(axis, slice(start, start + length))]
    return result.copy()


takes_complex("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
