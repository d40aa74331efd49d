"""`scipy.spatial.transform.Rotation` on traced values, as unit quaternions with the scalar last."""

import math
from functools import reduce
from typing import Any

from derivant.numpy_api.elementwise import polynomial
from derivant.numpy_api.registry import np, require, unsupported
from derivant.tensor import Tensor, as_tensor

_TERMS = 10


def _vectors(x: Any, length: int, degrees: bool = False) -> Tensor:
    x = as_tensor(x).astype(float)
    if x.shape[-1:] != (length,):
        raise ValueError(f"Expected a last axis of length {length}, but the shape is {x.shape}.")
    return np.deg2rad(x) if degrees else x


def _squared(x: Tensor) -> Tensor:
    return np.sum(x * x, -1, keepdims=True)


def _half_angle_series(square: Tensor, offset: int) -> Tensor:
    """cos(t / 2) with offset 0, and sin(t / 2) / t with offset 1, in the square of t."""
    terms = [(-0.25) ** k / math.factorial(2 * k + offset) / 2**offset for k in range(_TERMS)]
    return polynomial(terms[::-1], square)


class Rotation:
    # NumPy's operators must not take it for an array.
    __array_ufunc__ = None

    def __init__(self, quaternion: Tensor) -> None:
        self._quaternion = quaternion

    @staticmethod
    def of(rotation: Any) -> Rotation:
        return (
            rotation if isinstance(rotation, Rotation) else Rotation(as_tensor(rotation.as_quat()))
        )

    @staticmethod
    def from_quat(quat: Any, *, scalar_first: bool = False) -> Rotation:
        q = _vectors(quat, 4)
        require(_squared(q) != 0, "Found zero norm quaternions in `quat`.")
        return Rotation((np.roll(q, -1, -1) if scalar_first else q) / np.sqrt(_squared(q)))

    @staticmethod
    def from_rotvec(rotvec: Any, degrees: bool = False) -> Rotation:
        v = _vectors(rotvec, 3, degrees)
        # The series have every derivative right at the identity, where fits start.
        square, angle = _squared(v), np.sqrt(_squared(v))
        sine = np.where(square < 1, _half_angle_series(square, 1), np.sin(angle / 2) / angle)
        cosine = np.where(square < 1, _half_angle_series(square, 0), np.cos(angle / 2))
        return Rotation(np.concatenate([sine * v, cosine], -1))

    @staticmethod
    def from_mrp(mrp: Any) -> Rotation:
        v = _vectors(mrp, 3)
        return Rotation(np.concatenate([2 * v, 1 - _squared(v)], -1) / (1 + _squared(v)))

    @staticmethod
    def from_euler(seq: str, angles: Any, degrees: bool = False) -> Rotation:
        if not (0 < len(seq) < 4 and (set(seq) <= set("xyz") or set(seq) <= set("XYZ"))):
            raise ValueError(f"Expected up to three axes from 'xyz' or 'XYZ', not {seq!r}.")
        halves, steps = _vectors(np.atleast_1d(as_tensor(angles)), len(seq), degrees) / 2, []
        for k, axis in enumerate(seq.lower()):
            q = np.zeros_like(halves, shape=(*halves.shape[:-1], 4))
            q[..., "xyz".index(axis)], q[..., 3] = np.sin(halves[..., k]), np.cos(halves[..., k])
            steps.append(Rotation(q))
        return reduce(Rotation.__mul__, steps if seq.isupper() else steps[::-1])

    @staticmethod
    def from_matrix(matrix: Any, *, assume_valid: bool = False) -> Rotation:
        m = _vectors(matrix, 3)
        if not assume_valid:
            is_valid = np.all(abs(m @ m.mT - np.eye(3)) < 1e-9, (-2, -1)) & (np.linalg.det(m) > 0)
            require(is_valid, "A traced matrix must be a rotation already: it is not projected.")
        # Each row of this matrix is a multiple of the quaternion, and the best is taken.
        trace, axial = np.linalg.trace(m)[..., None, None], (m - m.mT)[..., [2, 0, 1], [1, 2, 0]]
        top = np.concatenate([m + m.mT + (1 - trace) * np.eye(3), axial[..., None]], -1)
        rows = np.concatenate([top, np.concatenate([axial[..., None, :], 1 + trace], -1)], -2)
        best = np.argmax(np.linalg.diagonal(rows), -1)[..., None, None]
        return Rotation.from_quat(np.take_along_axis(rows, best, -2)[..., 0, :])

    @property
    def _parts(self) -> tuple[Tensor, Tensor]:
        return self._quaternion[..., :3], self._quaternion[..., 3:]

    def _canonical(self) -> Tensor:
        """With the first of w, x, y and z that is not 0 positive."""
        x, y, z, w = np.unstack(self._quaternion[..., None], axis=-2)
        first = np.select([w != 0, x != 0, y != 0], [w, x, y], z)
        return np.where(first < 0, -self._quaternion, self._quaternion)

    def as_quat(self, canonical: bool = False, *, scalar_first: bool = False) -> Tensor:
        q = self._canonical() if canonical else self._quaternion.copy()
        return np.roll(q, 1, -1) if scalar_first else q

    def as_matrix(self) -> Tensor:
        return Rotation(self._quaternion[..., None, :]).apply(np.eye(3)).mT.copy()

    def as_rotvec(self, degrees: bool = False) -> Tensor:
        v, w = Rotation(self._canonical())._parts
        ratio, size = _squared(v) / (w * w), np.sqrt(_squared(v))
        series = polynomial([(-1) ** k / (2 * k + 1) for k in range(_TERMS)][::-1], ratio) / w
        radians = 2 * v * np.where(ratio < 0.01, series, np.arctan2(size, w) / size)
        return np.rad2deg(radians) if degrees else radians

    def as_euler(self, seq: str, degrees: bool = False) -> Tensor:
        """By the method of Bernardes and Viollet. In gimbal lock the third angle is 0."""
        i, j, k = ("xyz".index(axis) for axis in (seq if seq.islower() else seq.lower()[::-1]))
        q, is_proper = np.unstack(self._quaternion, axis=-1), i == k
        k = 3 - i - j
        sign = (i - j) * (j - k) * (k - i) // 2
        a, b, c, d = q[3], q[i], q[j], sign * q[k]
        if not is_proper:
            a, b, c, d = a - c, b + d, c + a, d - b
        middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
        plus, minus, side = np.arctan2(b, a), np.arctan2(d, c), 1 if seq.islower() else -1
        minus = np.where(middle <= 1e-7, -side * plus, minus)
        plus = np.where(middle >= np.pi - 1e-7, -side * minus, plus)
        last, tilt = (1, 0) if is_proper else (sign, np.pi / 2)
        angles = np.stack([plus - minus, middle - tilt, last * (plus + minus)][::side], -1)
        angles = angles - 2 * np.pi * np.rint(angles / (2 * np.pi))
        return np.rad2deg(angles) if degrees else angles

    def magnitude(self) -> Tensor:
        v, w = self._parts
        return 2 * np.arctan2(np.linalg.norm(v, axis=-1), abs(w[..., 0]))

    def inv(self) -> Rotation:
        v, w = self._parts
        return Rotation(np.concatenate([-v, w], -1))

    def apply(self, vectors: Any, inverse: bool = False) -> Tensor:
        (v, w), p = (self.inv() if inverse else self)._parts, _vectors(vectors, 3)
        twice = 2 * np.cross(v, p)
        return p + w * twice + np.cross(v, twice)

    def __mul__(self, other: Any) -> Rotation:
        (u, a), (v, b) = self._parts, Rotation.of(other)._parts
        scalar = a * b - np.sum(u * v, -1, keepdims=True)
        return Rotation(np.concatenate([a * v + b * u + np.cross(u, v), scalar], -1))

    def __rmul__(self, other: Any) -> Rotation:
        return Rotation.of(other) * self

    def __len__(self) -> int:
        if self._quaternion.ndim == 1:
            raise TypeError("Single rotation has no len().")
        return len(self._quaternion)

    def __getitem__(self, key: Any) -> Rotation:
        len(self)  # A single one has no items.
        return Rotation(self._quaternion[key])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"Rotation.{name}")
