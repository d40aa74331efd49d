"""scipy.special, and the sigmoid cross-entropy."""

import math
from typing import Any

from derivant.expressions import functions as fn
from derivant.expressions import special as sf
from derivant.expressions.formula import Formula
from derivant.expressions.functions import exp, log, log1p, where
from derivant.numpy_api.elementwise import floating, held_constant
from derivant.numpy_api.registry import Axes, implements, np, unsupported
from derivant.numpy_api.ufuncs import elementwise
from derivant.tensor import Tensor, as_tensor, holds_tensor

_ROOT_HALF = math.sqrt(0.5)


def _logit(p: Formula) -> Formula:
    return where(abs(p - 0.5) < 0.2, 2 * fn.arctanh(2 * p - 1), log(p / (1 - p)))


def _log_ndtr(x: Formula) -> Formula:
    u = x * _ROOT_HALF
    return where(x < -1, log(0.5 * sf.erfcx(-u)) - 0.5 * x * x, log1p(-0.5 * sf.erfc(u)))


def _exprel(x: Formula) -> Formula:
    near_zero = sf.series([1 / math.factorial(k + 1) for k in range(18)], x)
    return where(abs(x) < 0.5, near_zero, where(x == math.inf, x, fn.expm1(x) / x))


def _scaled_expm1(x: Formula, scale: Formula) -> Formula:
    """expm1(scale * x) / scale, which is x at a scale of 0."""
    product = where((scale == 0) & fn.is_infinite(x), 0, scale * x)
    return where(abs(product) < 0.5, x * _exprel(product), fn.expm1(product) / scale)


def _entropy_term(x: Formula, y: Formula, inside: Formula, at_zero: Formula | float) -> Formula:
    edge = where((x == 0) & (y >= 0), at_zero, x.lift(math.inf))
    return where(((x > 0) & (y > 0)) | (x != x) | (y != y), inside, edge)


def _betaln(a: Formula, b: Formula) -> Formula:
    # With one large argument two terms nearly cancel, so Stirling's series gives their difference.
    large, small = where(a < b, b, a), where(a < b, a, b)

    def correction(z: Formula) -> Formula:
        return sf.series([1 / 12, -1 / 360, 1 / 1260], 1 / (z * z)) / z

    total = large + small
    stirling = small - (large - 0.5) * log1p(small / large) - small * log(total)
    stirling = stirling + (correction(large) - correction(total))
    is_lopsided = (large > 100) & (large < math.inf) & (small > 0)
    return sf.gammaln(small) + where(is_lopsided, stirling, sf.gammaln(large) - sf.gammaln(total))


def _gamma_sign(x: Formula) -> Formula:
    return where((x < 0) & (fn.remainder(fn.floor(x), 2) == 1), -1, x.lift(1))


def _huber(delta: Formula, r: Formula) -> Formula:
    loss = where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return where(delta < 0, math.inf, loss)


def _pseudo_huber(delta: Formula, r: Formula) -> Formula:
    near, far = r * r / (fn.hypot(1, r / delta) + 1), delta * (fn.hypot(delta, r) - delta)
    loss = where(delta == 0, 0, where(abs(r) < delta, near, far))
    return where(delta < 0, math.inf, loss)


elementwise(
    "scipy.special",
    **{f.name: f for f in (sf.erf, sf.erfc, sf.erfcx, sf.erfinv, sf.ndtri, sf.xlogy, sf.xlog1py)},
    **{f.name: f for f in (sf.gamma, sf.gammaln, sf.digamma)},
    **{f.name: f for f in (fn.expit, fn.expm1, fn.log1p, fn.exp2, fn.cbrt)},
    logit=_logit,
    log_expit=lambda x: -fn.logaddexp(0, -x),
    ndtr=lambda x: 0.5 * sf.erfc(-_ROOT_HALF * x),
    log_ndtr=_log_ndtr,
    erfcinv=lambda x: -_ROOT_HALF * sf.ndtri(0.5 * x),
    loggamma=lambda x: where(x < 0, math.nan, sf.gammaln(x)),
    betaln=_betaln,
    beta=lambda a, b: _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * exp(_betaln(a, b)),
    exp10=lambda x: fn.power(10, x),
    exprel=_exprel,
    cosm1=lambda x: -2 * fn.sin(0.5 * x) * fn.sin(0.5 * x),
    boxcox=lambda x, power: _scaled_expm1(log(x), power),
    boxcox1p=lambda x, power: _scaled_expm1(log1p(x), power),
    entr=lambda x: where(x < 0, -math.inf, -sf.xlogy(x, x)),
    rel_entr=lambda x, y: _entropy_term(x, y, x * log(x / y), 0),
    kl_div=lambda x, y: _entropy_term(x, y, x * log(x / y) - x + y, y),
    huber=_huber,
    pseudo_huber=_pseudo_huber,
)


@implements("scipy.special.polygamma")
def polygamma(n: Any, x: Tensor) -> Tensor:
    if np.ndim(n):
        raise unsupported("polygamma with an array of orders")
    return Tensor(sf.polygamma(int(n))(Formula(x.astype(float).node)).expression)


@implements("scipy.special.softplus")
def softplus(x: Tensor) -> Tensor:
    return np.logaddexp(0, x)


@implements("scipy.special.factorial")
def factorial(n: Tensor) -> Tensor:
    x = Formula(n.astype(float).node)
    return Tensor(where(x < 0, 0, sf.gamma(x + 1)).expression)


def _shift(x: Tensor, axis: Axes) -> Tensor:
    """What to subtract before `exp`. The result does not depend on it, so it has no derivative."""
    return held_constant(np.max(x, axis, keepdims=True, initial=None if x.size else -np.inf))


def _finite_shift(x: Tensor, axis: Axes) -> Tensor:
    shift = _shift(x, axis)
    # With the mark outermost, the rules for stability see that no further shift is needed.
    return held_constant(np.where(abs(shift) < np.inf, shift, 0))


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Tensor,
    axis: Axes = None,
    b: Tensor | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    a = np.atleast_1d(floating(a))
    shift = _finite_shift(a if b is None else np.where(b == 0, -np.inf, a), axis)
    terms = np.exp(a - shift)
    if b is not None:
        terms = np.where((b == 0) & ~np.isfinite(terms), 0, b * terms)
    total = np.sum(terms, axis, keepdims=keepdims)
    result = np.log(abs(total) if return_sign else total) + shift.reshape(total.shape)
    return (result, np.sign(total)) if return_sign else result


@implements("scipy.special.softmax")
def softmax(x: Tensor, axis: Axes = None) -> Tensor:
    terms = np.exp(floating(x) - _shift(floating(x), axis))
    return terms / np.sum(terms, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Tensor, axis: Axes = None) -> Tensor:
    shifted = floating(x) - _finite_shift(floating(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


def sigmoid_cross_entropy(
    logits: Any, labels: Any, ignore_index: float = -100, normalize: bool = False
) -> Any:
    """The cross-entropy of each label with the sigmoid of its logit, in the logits' precision.

    It is 0, with slope 0, where the label is `ignore_index`. With `normalize` it is divided by the
    number of the other labels.
    """
    convert: Any = as_tensor if holds_tensor([logits, labels]) else np.asarray
    x, z = np.broadcast_arrays(convert(logits), convert(labels))
    x = x if x.dtype.kind == "f" else x.astype(float)
    is_kept = z != ignore_index
    with np.errstate(invalid="ignore"):
        loss = np.where(is_kept, np.logaddexp(0, x) - x * z.astype(x.dtype), 0)
    return loss / np.maximum(np.sum(is_kept), 1).astype(x.dtype) if normalize else loss
