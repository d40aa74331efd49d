"""A contraction of vectors and matrices as matrix products, where it is one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from derivant.display import forms
from derivant.display.forms import Form, form
from derivant.display.sums_and_products import multiplied

Labels = tuple[int, ...]


class Factor(NamedTuple):
    value: Form
    labels: Labels
    is_symmetric: bool = False

    def other(self, label: int) -> int:
        return self.labels[self.labels[0] == label]

    def starting(self, label: int) -> Form:
        """The matrix, with that label on its rows."""
        is_upright = self.is_symmetric or self.labels[0] == label
        return self.value if is_upright else forms.transposed(self.value)


def _matmul(*parts: Form, rank: int) -> Form:
    result = parts[-1]
    for part in parts[-2::-1]:
        result = form(forms.MATMUL, part, result, rank=rank)
    return result


def _dot(left: Form, right: Form) -> Form:
    """(A.T @ x) @ y -> x @ A @ y"""
    if left.notation is forms.MATMUL and left.parts[0].notation is forms.TRANSPOSE:
        left, right = left.parts[1], _matmul(forms.transposed(left.parts[0]), right, rank=1)
    return form(forms.DOT, left, right, rank=0)


def _entrywise(factors: Sequence[Factor]) -> Form:
    labels = factors[0].labels
    return multiplied([], [x.starting(labels[0]) for x in factors], len(labels))


def _diagonal(vectors: Sequence[Factor]) -> list[Form]:
    return [form(forms.DIAGONAL, _entrywise(vectors), rank=2)] if vectors else []


def _split(factors: Sequence[Factor], label: int) -> tuple[list[Factor], list[Factor]]:
    """The vectors along a label, and its matrices, multiplied entrywise where they coincide."""
    groups: dict[int, list[Factor]] = {}
    for factor in factors:
        if label in factor.labels and len(factor.labels) == 2:
            groups.setdefault(factor.other(label), []).append(factor)
    matrices = [
        Factor(_entrywise(group), group[0].labels, all(x.is_symmetric for x in group))
        for group in groups.values()
    ]
    return [x for x in factors if x.labels == (label,)], matrices


def _summed_out(factors: Sequence[Factor], label: int) -> Factor:
    """The product of the factors that have the label, summed over it."""
    vectors, matrices = _split(factors, label)
    if len(matrices) == 2:
        a, b = matrices
        parts = [a.starting(a.other(label)), *_diagonal(vectors), b.starting(label)]
        return Factor(_matmul(*parts, rank=2), (a.other(label), b.other(label)))
    if matrices:
        (matrix,) = matrices
        kept = matrix.other(label)
        if vectors:
            return Factor(_matmul(matrix.starting(kept), _entrywise(vectors), rank=1), (kept,))
        notation = forms.ROW_SUMS if matrix.labels[0] == kept else forms.COLUMN_SUMS
        return Factor(form(notation, matrix.value, rank=1), (kept,))
    if len(vectors) == 1:
        return Factor(forms.total(vectors[0].value), ())
    return Factor(_dot(vectors[0].value, _entrywise(vectors[1:])), ())


def _placed(factors: Sequence[Factor], output: Labels, extents: Mapping[int, int]) -> list[Form]:
    """The product of factors that have no label left to sum, unless it has none at all."""

    def along(label: int) -> Form:
        vectors = _split(factors, label)[0]
        ones = form(forms.ONES, forms.number(extents[label]), rank=1)
        return _entrywise(vectors) if vectors else ones

    if len(output) < 2:
        return [along(label) for label in output]
    (left, matrices), (right, _) = (_split(factors, label) for label in output)
    if not matrices:
        return [form(forms.OUTER, *map(along, output), rank=2)]
    return [_matmul(*_diagonal(left), matrices[0].starting(output[0]), *_diagonal(right), rank=2)]


def matrix_form(
    factors: Sequence[Factor], output: Labels, extents: Mapping[int, int]
) -> Form | None:
    if len(output) > 2 or any(len(x.labels) > 2 for x in factors):
        return None
    factors = [
        Factor(form(forms.DIAGONAL, x.value, rank=1), x.labels[:1])
        if len(set(x.labels)) < len(x.labels)
        else x
        for x in factors
    ]
    # Sorted so that products run from the right, as they are read.
    while summed := sorted({k for x in factors for k in x.labels if k not in output}, reverse=True):
        label = min(summed, key=lambda label: len(_split(factors, label)[1]))
        if len(_split(factors, label)[1]) > 2:
            return None
        inside = [k for k, x in enumerate(factors) if label in x.labels]
        merged = _summed_out(factors, label)
        if merged.labels == output[::-1] and len(output) == 2:
            merged = _summed_out(factors[::-1], label)
        factors = [
            merged if k == inside[0] else x for k, x in enumerate(factors) if k not in inside[1:]
        ]
    scalars = [x.value for x in factors if not x.labels]
    return multiplied(scalars, _placed(factors, output, extents), len(output))
