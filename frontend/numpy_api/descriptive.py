"""The descriptive statistics of `scipy.stats`."""

lazy import scipy.special

from derivant.numpy_api.elementwise import floating
from derivant.numpy_api.registry import Axes, Operand, implements, np
from derivant.tensor import Tensor


def _standardised(a: Tensor, power: int, axis: Axes, keepdims: bool) -> Tensor:
    """That central moment in units of the deviation, which is NaN if it is only rounding."""
    centre = np.mean(floating(a), axis, keepdims=True)
    second, wanted = (np.mean((a - centre) ** k, axis, keepdims=keepdims) for k in (2, power))
    is_flat = second <= (np.finfo(second.dtype).eps * centre.reshape(second.shape)) ** 2
    return np.where(is_flat, np.nan, wanted / second ** (power / 2))[()]


@implements("scipy.stats.skew")
def skew(a: Tensor, axis: Axes = 0, bias: bool = True, keepdims: bool = False) -> Tensor:
    n, biased = np.size(a, axis), _standardised(a, 3, axis, keepdims)
    return biased if bias or n < 3 else biased * (((n - 1) * n) ** 0.5 / (n - 2))


@implements("scipy.stats.kurtosis")
def kurtosis(
    a: Tensor, axis: Axes = 0, fisher: bool = True, bias: bool = True, keepdims: bool = False
) -> Tensor:
    n, result = np.size(a, axis), _standardised(a, 4, axis, keepdims)
    if not bias and n > 3:
        result = ((n * n - 1) * result - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return result - 3 * fisher


@implements("scipy.stats.zscore")
def zscore(a: Tensor, axis: Axes = 0, ddof: int = 0) -> Tensor:
    centre, spread = np.mean(a, axis, keepdims=True), np.std(a, axis, ddof=ddof, keepdims=True)
    return (a - centre) / np.where(
        spread <= abs(np.finfo(spread.dtype).eps * centre), np.nan, spread
    )


@implements("scipy.stats.gmean")
def gmean(
    a: Tensor, axis: Axes = 0, weights: Tensor | None = None, keepdims: bool = False
) -> Tensor:
    return np.exp(np.average(np.log(a), axis, weights, keepdims=keepdims))


@implements("scipy.stats.entropy")
def entropy(
    pk: Tensor,
    qk: Tensor | None = None,
    base: Operand = None,
    axis: Axes = 0,
    keepdims: bool = False,
) -> Tensor:
    given = np.broadcast_arrays(*[x for x in (pk, qk) if x is not None])
    shares = [x / np.sum(x, axis, keepdims=True) for x in given]
    terms = (scipy.special.entr if qk is None else scipy.special.rel_entr)(*shares)
    total = np.sum(terms, axis, keepdims=keepdims)
    return total if base is None else total / np.log(base)
